//! `drain-check`, on the node and from anywhere.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{NODE, Object, Pod, Tenant};
use test_node::lab::eventually;
use test_node::lab::http::text;

use crate::rig::{ATTACHING, PLAIN, Rig};

const CLEAR: i32 = 0;
const VOLUMES_REMAIN: i32 = 1;
const CANNOT_TELL: i32 = 3;

type Ask = fn(&Rig, &[&str]) -> Command;

fn on_the_node(rig: &Rig, flags: &[&str]) -> Command {
    rig.mountscope.command(&[&["drain-check"], flags].concat())
}

fn from_anywhere(rig: &Rig, flags: &[&str]) -> Command {
    let args = ["drain-check", "--node", NODE, "--kubeconfig", &rig.laptop_kubeconfig];
    rig.away_from_the_node(&[&args, flags].concat())
}

/// The stdout of a command that must exit with this code.
fn expect_exit(mut command: Command, code: i32) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.code() == Some(code), "{command:?} should exit {code}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

pub fn drain_check_lists_what_remains_and_waits_for_it(rig: &Rig) -> Result<()> {
    let (cluster, both): (_, [Ask; 2]) = (&rig.cluster, [on_the_node, from_anywhere]);
    // A volume that is not attached does not hold the node back.
    let (_, bystander) = rig.sound_workload("bystander", PLAIN)?;
    cluster.await_running(&bystander)?;
    for ask in both {
        expect_exit(ask(rig, &["--wait", "10s"]), CLEAR)?;
    }

    let (claim, pod) = rig.sound_workload("evictee", ATTACHING)?;
    let tenant = cluster.tenant("collectors")?;
    let pinned = tenant.claim(ATTACHING, rig.blank_volume("pinned")?)?;
    let (collector, collector_pod) = one_pod_a_node(rig, &tenant, &pinned.object)?;
    let attachments = [&claim, &pinned].map(|claim| cluster.attachment(claim, NODE));
    attachments.iter().try_for_each(|attachment| attachment.grant())?;
    [&pod, &collector_pod].into_iter().try_for_each(|pod| cluster.await_running(pod))?;
    for ask in both {
        for format in ["text", "json"] {
            let list = expect_exit(ask(rig, &["--output", format]), VOLUMES_REMAIN)?;
            for name in
                [&claim.volume.pv, &pod.object.name, &pinned.volume.pv, &collector_pod.object.name]
            {
                ensure!(list.contains(name), "no {name} in {list}");
            }
            ensure!(!list.contains(&bystander.object.name), "{list}");
            ensure!(
                list.to_lowercase().contains("daemon"),
                "no DaemonSet's pod is set apart: {list}"
            );
        }
        expect_exit(ask(rig, &["--driver", ATTACHING]), VOLUMES_REMAIN)?;
        expect_exit(ask(rig, &["--driver", PLAIN]), CLEAR)?;
        let start = Instant::now();
        expect_exit(ask(rig, &["--wait", "1s"]), VOLUMES_REMAIN)?;
        ensure!(start.elapsed() >= Duration::from_secs(1), "it did not wait");
    }

    let wait = |ask: Ask| cluster.lab.node.spawn("drain-check", &mut ask(rig, &["--wait", "5m"]));
    let mut waiting = [wait(on_the_node)?, wait(from_anywhere)?];
    cluster.api.delete(&pod.object)?;
    cluster.api.delete(&collector)?;
    attachments.iter().try_for_each(|attachment| attachment.await_deletion())?;
    // Unmounted but still attached: this is when deleting the node orphans them.
    sleep(Duration::from_secs(2));
    waiting.iter_mut().try_for_each(|process| process.ensure_running())?;
    attachments.iter().try_for_each(|attachment| attachment.release())?;
    for mut process in waiting {
        ensure!(process.await_exit()?.code() == Some(CLEAR));
    }
    Ok(())
}

pub fn drain_check_says_when_it_cannot_tell(rig: &Rig) -> Result<()> {
    expect_exit(rig.away_from_the_node(&["drain-check"]), CANNOT_TELL)?;
    let powerless = rig.cluster.account("stranger", None)?;
    let args = ["drain-check", "--node", NODE, "--kubeconfig", &powerless];
    expect_exit(rig.away_from_the_node(&args), CANNOT_TELL).map(drop)
}

/// A DaemonSet and its pod.
fn one_pod_a_node(rig: &Rig, tenant: &Tenant, claim: &Object) -> Result<(Object, Pod)> {
    let labels = json!({"app": "collector"});
    let template = json!({"metadata": {"labels": labels}, "spec": Tenant::pod_spec(&[claim])});
    let spec = json!({"spec": {"selector": {"matchLabels": labels}, "template": template}});
    let set = tenant.create("apps/v1", "DaemonSet", "collector", spec)?;
    let pods = || rig.cluster.api.list("v1", "Pod", &tenant.namespace);
    let pod: Value = eventually::some("the DaemonSet's pod", || Ok(pods()?.pop()))?;
    let object = Object::new("v1", "Pod", &tenant.namespace, text(&pod["metadata"]["name"]));
    Ok((set, Pod { object, uid: text(&pod["metadata"]["uid"]).into() }))
}
