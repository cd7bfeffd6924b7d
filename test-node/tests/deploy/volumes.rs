//! From a real fault to the alert, and from the alert to the diagnosis.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{CsiDriver, NODE};
use test_node::lab::eventually;
use test_node::lab::http::text;
use test_node::plugin::Prelude;
use test_node::process::run;

use crate::rig::{DRIVER, NAMESPACE, RUNBOOKS, Rig, blank_volume, workload};

/// Waits for an alert with the cause, does what it tells its reader to do, and expects that to name
/// the cause too.
fn follow_the_advice(rig: &Rig, labels: &Value, cause: &str) -> Result<Value> {
    let alert = rig.prometheus.await_annotated(labels, "cause", cause)?;
    let annotations = &alert["annotations"];
    ensure!(annotations["runbook_url"] == format!("{RUNBOOKS}/causes.md#{cause}"), "{alert}");
    let (_, command) =
        text(&annotations["description"]).split_once("run: ").context("no advice")?;
    rig.viewer.expect(command, &[cause])?;
    Ok(alert)
}

pub fn a_failing_mount_is_diagnosed_and_alerts_until_it_is_fixed(rig: &Rig) -> Result<()> {
    let (cluster, prometheus, cause) = (&rig.cluster, &rig.prometheus, "unformatted_read_only");
    let volume = blank_volume(cluster, "blank")?.flag("ro");
    let (claim, pod) = workload(cluster, "shop", DRIVER, volume)?;
    cluster.api.await_event(&pod.object, "UnformattedReadOnly", claim.volume.device())?;
    let explain = ["exec", &rig.ready_pod("agent")?, "--", "mountscope", "explain", "shop/shop-0"];
    let explanation = rig.kubectl(&explain)?;
    ensure!(explanation.contains(cause) && explanation.contains("blkid"), "{explanation}");

    let page = json!({"alertname": "MountscopeDriverFailing", "driver": DRIVER, "namespace": NAMESPACE, "severity": "critical"});
    let counts = format!("{cause}: 1. Nodes: 1.");
    let paged = prometheus.await_annotated(&page, "description", &counts)?;
    ensure!(paged["labels"] == page, "{paged}");
    ensure!(text(&paged["annotations"]["description"]).starts_with(&counts), "{paged}");
    let ticket = json!({
        "alertname": "MountscopeVolumeStuck",
        "severity": "warning",
        "node": NODE,
        "driver": DRIVER,
        "operation": "stage",
        "volume": claim.volume.id,
        "workload_namespace": "shop",
        "workload_pvc": claim.object.name,
    });
    let ticket = follow_the_advice(rig, &ticket, cause)?;
    let summary = text(&ticket["annotations"]["summary"]);
    ensure!([cause, "shop/shop-0", NODE].iter().all(|it| summary.contains(it)), "{summary}");

    // Another failure, while that page still fires.
    let age = format!(r#"mountscope_incident_age_seconds{{driver="{DRIVER}"}} > 6"#);
    eventually::holds("the gap to pass", || Ok(!prometheus.query(&age)?.is_empty()))?;
    let (_later_claim, later) =
        workload(cluster, "later", DRIVER, blank_volume(cluster, "later")?.flag("nonsense"))?;
    let again = json!({"alertname": "MountscopeNewFailure", "driver": DRIVER});
    prometheus.await_annotated(&again, "command", "-n later")?;
    cluster.remove(&later)?;

    run(Command::new("mkfs.ext4").args(["-q", claim.volume.device()]))?;
    cluster.await_running(&pod)?;
    prometheus.await_no_alert(&json!({"driver": DRIVER}))?;
    cluster.remove(&pod)
}

pub fn a_publish_that_mounts_nothing_pages(rig: &Rig) -> Result<()> {
    let (cluster, prometheus) = (&rig.cluster, &rig.prometheus);
    let driver = CsiDriver::new("hollow.example.org").install(cluster)?.name;
    let volume = blank_volume(cluster, "hollow")?.quirk(|it| it.publish_mounts_nothing = true);
    let (_claim, pod) = workload(cluster, "hollow", &driver, volume)?;
    let page =
        json!({"alertname": "MountscopeDataAtRisk", "driver": driver, "severity": "critical"});
    prometheus.await_alert(&page)?;
    let ticket = json!({"alertname": "MountscopeVolumeUnsafe", "workload_namespace": "hollow"});
    follow_the_advice(rig, &ticket, "mount_missing")?;

    cluster.remove(&pod)?;
    prometheus.await_no_alert(&json!({"driver": driver}))
}

pub fn a_dead_filesystem_under_a_running_pod_pages(rig: &Rig) -> Result<()> {
    let (cluster, prometheus) = (&rig.cluster, &rig.prometheus);
    let driver = CsiDriver::new("brittle.example.org").install(cluster)?.name;
    let volume = blank_volume(cluster, "brittle")?.flag("errors=remount-ro");
    let (claim, pod) = workload(cluster, "brittle", &driver, volume)?;
    cluster.await_running(&pod)?;
    claim.volume.disk.as_ref().context("no disk")?.trigger_ext4_error()?;
    let page = prometheus.await_alert(&json!({"driver": driver, "severity": "critical"}))?;
    ensure!(page["labels"]["alertname"] == "MountscopeVolumesFailedInUse", "{page}");
    let ticket = json!({"alertname": "MountscopeVolumeStuck", "workload_namespace": "brittle"});
    follow_the_advice(rig, &ticket, "filesystem_aborted")?;

    cluster.remove(&pod)?;
    prometheus.await_no_alert(&json!({"driver": driver}))
}

pub fn a_signature_in_the_values_gives_its_cause(rig: &Rig) -> Result<()> {
    let (cluster, error) = (&rig.cluster, Prelude::Fail("array error E17".into()));
    let driver = CsiDriver::new("taught.example.org").install(cluster)?.name;
    let volume = blank_volume(cluster, "taught")?.quirk(|it| it.prelude = Some(error));
    let (_claim, pod) = workload(cluster, "taught", &driver, volume)?;
    cluster.api.await_event(&pod.object, "BackendError", "signature")?;
    cluster.remove(&pod)
}

pub fn a_driver_that_is_gone_alerts(rig: &Rig) -> Result<()> {
    let (cluster, prometheus) = (&rig.cluster, &rig.prometheus);
    let driver = CsiDriver::new("fickle.example.org").install(cluster)?;
    let (_claim, pod) =
        workload(cluster, "fickle", &driver.name, blank_volume(cluster, "fickle")?)?;
    cluster.await_running(&pod)?;
    driver.stop(cluster)?;
    let alert =
        json!({"alertname": "MountscopeDriverNotRegistered", "driver": driver.name, "node": NODE});
    prometheus.await_alert(&alert)?;

    driver.run(cluster)?;
    // A second mount, so that there is a latency to show.
    let volume = blank_volume(cluster, "second")?;
    let (_second_claim, second) = workload(cluster, "second", &driver.name, volume)?;
    cluster.await_running(&second)?;
    prometheus.await_no_alert(&json!({"driver": driver.name}))?;
    cluster.remove(&second)?;
    cluster.remove(&pod)
}

pub fn an_orphaned_attachment_alerts(rig: &Rig) -> Result<()> {
    let (cluster, prometheus, cause) = (&rig.cluster, &rig.prometheus, "attachment_orphaned");
    let driver = CsiDriver::attaching("attaching.example.org");
    driver.declare(cluster)?;
    let node = cluster.add_phantom_node("deleted-worker")?;
    let tenant = cluster.tenant("orphan")?;
    let claim = tenant.claim(&driver.name, blank_volume(cluster, "orphan")?)?;
    let pod = tenant.pod_on(&node.name, "first", &[&claim.object])?;
    let attachment = cluster.attachment(&claim, &node.name);
    attachment.grant()?;
    cluster.api.await_event(&pod.object, "SuccessfulAttachVolume", "")?;
    cluster.api.delete(&node)?;
    cluster.api.force_delete(&pod.object)?;

    let alert = |name: &str| json!({"alertname": name, "driver": driver.name});
    prometheus.await_alert(&alert("MountscopeAttachmentsOrphaned"))?;
    let ticket = follow_the_advice(rig, &alert("MountscopeVolumeStuck"), cause)?;
    ensure!(ticket["labels"]["node"].is_null(), "it blames the node of the checks: {ticket}");
    // The alert names the claim, so its owner may ask about that, with only the API at hand.
    rig.viewer.expect("mountscope explain orphan/claim-orphan", &[cause])?;

    attachment.release()?;
    prometheus.await_no_alert(&json!({"driver": driver.name}))
}

pub fn a_claim_that_nobody_provisions_alerts(rig: &Rig) -> Result<()> {
    let (cluster, prometheus, provisioner) = (&rig.cluster, &rig.prometheus, "silent.example.org");
    cluster.api.create(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": provisioner},
        "provisioner": provisioner,
    }))?;
    let claim = cluster.tenant("hopeful")?.pending_claim("scratch", provisioner)?;
    let ticket = json!({"alertname": "MountscopeVolumeStuck", "workload_pvc": claim.name});
    follow_the_advice(rig, &ticket, "driver_missing")?;

    cluster.api.delete(&claim)?;
    prometheus.await_no_alert(&json!({"driver": provisioner}))
}
