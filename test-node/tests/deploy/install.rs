//! The chart's pods as neighbours and as tenants of the cluster.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};
use nix::libc::O_EXCL;
use serde_json::json;
use test_node::cluster::NODE;
use test_node::lab::eventually;
use test_node::process::run;

use crate::DEPLOY;
use crate::rig::{NAMESPACE, Rig};

const COMPONENTS: [&str; 2] = ["agent", "cluster"];

/// With no setting, the agent has the kernel's log and kubelet's folder.
pub fn nothing_is_blind_and_nothing_alerts(rig: &Rig) -> Result<()> {
    let prometheus = &rig.prometheus;
    for seen in [
        r#"up{job="mountscope", node=""} == 1"#.to_owned(),
        format!(r#"mountscope_volumes{{node="{NODE}", state="published"}} == 1"#),
    ] {
        eventually::holds(&seen, || Ok(prometheus.query(&seen)?.len() == 1))?;
    }
    let granted = r#"mountscope_blind_spots{reason=~"kernel_log|plugin_folder|journal"} == 0"#;
    eventually::holds(granted, || Ok(prometheus.query(granted)?.len() == 3))?;
    let blind = prometheus.query("mountscope_blind_spots != 0")?;
    ensure!(blind.is_empty(), "{blind:?}");
    // The holds here are shorter than a start.
    prometheus.await_no_alert(&json!({}))
}

pub fn a_volume_from_before_the_agent_can_be_detached(rig: &Rig) -> Result<()> {
    let (claim, pod) = rig.elder.lock().unwrap().take().context("it is gone already")?;
    let device = claim.volume.device().to_owned();
    // The kernel refuses this while the device is mounted in any namespace.
    let is_free = || File::options().read(true).custom_flags(O_EXCL).open(&device).is_ok();
    let backing = || fs::read(device.replace("/dev", "/sys/block") + "/loop/backing_file").ok();
    let attached = backing();
    ensure!(!is_free() && attached.is_some(), "{device} is not in use");

    rig.cluster.remove(&pod)?;
    eventually::holds("the last mount of the device to go", || Ok(is_free()))?;
    drop(claim);
    // Its number may go to another disk at once.
    eventually::holds("the device to be detached", || Ok(backing() != attached))
}

pub fn the_metrics_pass_promtool(rig: &Rig) -> Result<()> {
    let lab = &rig.cluster.lab;
    for component in COMPONENTS {
        let pod = rig.ready_pod(component)?;
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod}:9847/proxy/metrics");
        let metrics = rig.kubectl(&["get", "--raw", &path])?;
        ensure!(metrics.contains("mountscope_build_info"), "{metrics}");
        fs::write(lab.file("metrics"), metrics)?;
        let scrape = File::open(lab.file("metrics"))?;
        run(lab.command("promtool")?.args(["check", "metrics"]).stdin(scrape))?;
    }
    Ok(())
}

pub fn the_rights_are_enough_and_no_more(rig: &Rig) -> Result<()> {
    let askers = "group by (pod) (mountscope_kubernetes_requests_total)";
    eventually::holds("both to have asked", || Ok(rig.prometheus.query(askers)?.len() == 2))?;
    let refused = rig.prometheus.history(r#"mountscope_kubernetes_requests_total{code="403"}"#)?;
    ensure!(refused.is_empty(), "refused: {refused:?}");
    for component in COMPONENTS {
        let account = format!("--as=system:serviceaccount:{NAMESPACE}:mountscope-{component}");
        let rights = rig.kubectl(&["auth", "can-i", "--list", "--no-headers", &account])?;
        let writes = |line: &&str| {
            ["create", "update", "patch", "delete", "*]"]
                .iter()
                .any(|verb| line.rsplit_once('[').is_some_and(|(_, verbs)| verbs.contains(verb)))
        };
        // A review changes nothing.
        let written = rights.lines().filter(writes).filter_map(|line| line.split(' ').next());
        let written: BTreeSet<_> = written
            .filter(|it| !it.starts_with("selfsubject") && !it.starts_with("subjectaccessreviews"))
            .collect();
        ensure!(written == ["configmaps", "events"].into(), "{rights}");
        ensure!(!rights.contains("secrets") && !rights.contains("pods/log"), "{rights}");
        let other = rig.kubectl(&["create", "configmap", "coredns", &account]);
        let refusal = format!("{other:?}");
        ensure!(
            refusal.contains("only snapshots") || refusal.contains("cannot create"),
            "{refusal}"
        );
    }
    Ok(())
}

/// After the chart has been uninstalled.
pub fn the_plain_manifest_runs_too(rig: &Rig) -> Result<()> {
    rig.kubectl(&["apply", "--filename", &format!("{DEPLOY}/mountscope.yaml")])?;
    rig.ready_pod("cluster")?;
    let report = rig.kubectl(&["exec", &rig.ready_pod("agent")?, "--", "mountscope", "status"])?;
    ensure!(report.contains(NODE), "{report}");
    Ok(())
}
