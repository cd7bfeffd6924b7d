//! `try` in namespaces that enforce the restricted Pod Security level.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use test_node::cluster::{NODE, SECOND_NODE};
use test_node::lab::eventually;

use crate::playground::{DRIVER, Playground};

/// Makes the namespace.
fn command(rig: &Playground, namespace: &str, args: &str) -> Result<String> {
    rig.cluster.tenant(namespace)?;
    rig.cluster.kubectl(&[
        "label",
        "--overwrite",
        "namespace",
        namespace,
        "pod-security.kubernetes.io/enforce=restricted",
    ])?;
    Ok(format!("mountscope try {args} -n {namespace} --timeout 100s"))
}

fn ensure_nothing_is_left(rig: &Playground, namespace: &str) -> Result<()> {
    let api = &rig.cluster.api;
    let mut left = api.list("v1", "PersistentVolume", "")?;
    left.retain(|pv| pv["spec"]["claimRef"]["namespace"] == namespace);
    left.extend(
        [api.list("v1", "Pod", namespace)?, api.list("v1", "PersistentVolumeClaim", namespace)?]
            .concat(),
    );
    ensure!(left.is_empty(), "{left:?}");
    Ok(())
}

pub fn expect_failure(rig: &Playground, namespace: &str, args: &str, cause: &str) -> Result<()> {
    let text = rig.admin.run(&format!("{}; echo exit $?", command(rig, namespace, args)?))?;
    ensure!(
        ["FAIL write", &format!("FAILED {cause}"), "exit 1"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    ensure_nothing_is_left(rig, namespace)
}

pub fn a_class_that_works_passes_and_a_retained_volume_is_removed(rig: &Playground) -> Result<()> {
    rig.add_class("kept", DRIVER, json!({"reclaimPolicy": "Retain", "allowVolumeExpansion": true, "volumeBindingMode": "WaitForFirstConsumer"}))?;
    command(rig, "trying", "kept")?;
    let text = rig.ensure_manual_shows("check.md", "mountscope try kept -n trying")?;
    let passed = Vec::from_iter(
        text.lines().filter_map(|line| line.strip_prefix("ok")?.split_whitespace().next()),
    );
    ensure!(passed == ["provision", "write", "read", "expand", "delete"], "{text}");
    ensure!([NODE, SECOND_NODE].iter().all(|part| text.contains(part)), "{text}");
    ensure_nothing_is_left(rig, "trying")
}

pub fn a_bad_mount_option_is_named(rig: &Playground) -> Result<()> {
    rig.add_class("mistyped", DRIVER, json!({"mountOptions": ["noatme"]}))?;
    expect_failure(rig, "mistyped", "mistyped", "bad_mount_option")
}

pub fn a_class_with_a_free_pv_is_refused(rig: &Playground) -> Result<()> {
    rig.add_class("stocked", DRIVER, json!({}))?;
    let line = command(rig, "stocked", "stocked")?;
    let pv = rig.cluster.tenant("stock")?.offer("stocked", DRIVER, &rig.blank_volume("stock")?)?;
    rig.admin.expect(&format!("{line}; echo exit $?"), &[&pv.name, "may have data", "exit 1"])?;
    rig.admin.expect(
        "mountscope try disk -n stocked --node nowhere; echo exit $?",
        &["no node nowhere", "exit 1"],
    )?;
    ensure_nothing_is_left(rig, "stocked")
}

fn interrupt_after(rig: &Playground, phases: usize) -> Result<()> {
    let namespace = format!("interrupted-{phases}");
    let line = command(rig, &namespace, if phases == 0 { "retained" } else { "disk" })?;
    let mut trial =
        rig.admin.shell(&format!("exec {line} -o json"))?.stdout(Stdio::piped()).spawn()?;
    eventually::holds("its claim", || {
        Ok(!rig.cluster.api.list("v1", "PersistentVolumeClaim", &namespace)?.is_empty())
    })?;
    // The reader goes too, as it does in a pipeline.
    let said: Vec<_> = BufReader::new(trial.stdout.take().context("no stdout")?)
        .lines()
        .take(phases)
        .collect::<Result<_, _>>()?;
    kill(Pid::from_raw(trial.id().try_into()?), Signal::SIGINT)?;
    let status = trial.wait()?;
    ensure!(
        (status.code() == Some(130) || phases == 4)
            && said.iter().all(|line| line.contains("passed")),
        "{status} after {said:?}"
    );
    ensure_nothing_is_left(rig, &namespace)
}

pub fn an_interruption_in_any_phase_leaves_nothing(rig: &Playground) -> Result<()> {
    rig.add_class("retained", DRIVER, json!({"reclaimPolicy": "Retain"}))?;
    std::thread::scope(|scope| {
        let trials =
            [0, 1, 2, 3, 4].map(|phases| scope.spawn(move || interrupt_after(rig, phases)));
        trials.into_iter().try_for_each(|trial| trial.join().ok().context("it has panicked")?)
    })
}
