//! Ordinary life, of which nothing must be reported.

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::agent::Event;
use test_node::cluster::controller::JOBS;
use test_node::cluster::{Controller, Object};
use test_node::cluster::{CsiDriver, NODE, Pod};
use test_node::lab::eventually;
use test_node::lab::http::text;
use test_node::process::run;

use crate::rig::{AGENT_ACCOUNT, ATTACHING, CHECKS_ACCOUNT, PLAIN, Rig};

pub fn twenty_pods_start_and_stop(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let tenant = cluster.tenant("fleet")?;
    let (mut pods, mut attachments) = (Vec::new(), Vec::new());
    for (index, driver) in [PLAIN, ATTACHING].into_iter().cycle().take(20).enumerate() {
        let name = format!("ship-{index}");
        let claim = tenant.claim(driver, rig.blank_volume(&name)?)?;
        pods.push(tenant.pod(&name, &[&claim.object])?);
        if driver == ATTACHING {
            let attachment = cluster.attachment(&claim, NODE);
            attachment.grant()?;
            attachments.push(attachment);
        }
    }
    pods.iter().try_for_each(|pod| cluster.await_running(pod))?;
    pods.iter().try_for_each(|pod| expect_timeline(rig, pod))?;
    let driver = [("driver", ATTACHING)];
    rig.agent
        .await_metric("volume_ready_duration_seconds_count", &driver, |count| count >= 10.0)?;

    pods.iter().try_for_each(|pod| cluster.api.delete(&pod.object))?;
    attachments.iter().try_for_each(|attachment| attachment.release())?;
    pods.iter().try_for_each(|pod| cluster.api.await_gone(&pod.object))?;
    let unstaged = [("method", "NodeUnstageVolume"), ("code", "OK")];
    rig.agent.await_metric("csi_calls_total", &unstaged, |calls| calls >= 20.0)?;
    expect_silence(rig)
}

pub fn a_volume_lives_through_a_rollout_and_goes_with_its_namespace(rig: &Rig) -> Result<()> {
    let (cluster, driver) =
        (&rig.cluster, CsiDriver::attaching("whole.example.org").install(&rig.cluster)?);
    let controller = Controller::deploy(cluster, &driver.name, &JOBS, |_| {})?;
    let tenant = cluster.tenant("whole-life")?;
    let claim = tenant.pending_claim("data", &controller.namespace)?;
    let pod = tenant.pod("app", &[&claim])?;
    cluster.await_running(&pod)?;

    controller.kubectl(cluster, &["rollout", "restart", "deployment/controller"])?;
    cluster.api.patch(&claim, &json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}))?;
    cluster.api.await_state(&claim, "half grown", |claim| {
        claim["status"]["allocatedResources"]["storage"] == "2Gi"
    })?;
    // kubelet looks at a claim's size when its pod changes.
    cluster.api.patch(&pod.object, &json!({"metadata": {"annotations": {"touched": "yes"}}}))?;
    let grown = cluster
        .api
        .await_state(&claim, "grown", |claim| claim["status"]["capacity"]["storage"] == "2Gi")?;

    cluster.api.delete(&Object::new("v1", "Namespace", "", &tenant.namespace))?;
    cluster.api.await_gone(&Object::new(
        "v1",
        "PersistentVolume",
        "",
        text(&grown["spec"]["volumeName"]),
    ))?;
    expect_silence(rig)
}

pub fn a_plugin_restarts_in_good_time(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let driver = CsiDriver::new("upgraded.example.org").install(cluster)?;
    let tenant = cluster.tenant("upgrade")?;
    let [old, new] =
        ["before", "during"].map(|name| tenant.claim(&driver.name, rig.blank_volume(name)?));
    let before = tenant.pod("before", &[&old?.object])?;
    cluster.await_running(&before)?;

    driver.stop(cluster)?;
    let during = tenant.pod("during", &[&new?.object])?;
    // Kubelet complains at once, which must not be taken for its giving up.
    cluster.api.await_event(
        &during.object,
        "FailedMount",
        "not found in the list of registered",
    )?;
    driver.run(cluster)?;
    cluster.await_running(&during)?;
    rig.agent
        .await_metric("driver_registered", &[("driver", &driver.name)], |value| value == 1.0)?;
    rig.outwait_the_threshold();
    expect_silence(rig)
}

/// `explain` must have the time of each call, and of the helper that took most of it.
fn expect_timeline(rig: &Rig, pod: &Pod) -> Result<()> {
    // The answer is rightly unknown until the agent has looked at the mount.
    let text = eventually::some("the mount to be checked", || {
        let text = run(&mut rig.explain(&pod.object.full_name()))?;
        Ok(Event::parse_lines(&text)?.iter().all(|own| own.kind != "unknown").then_some(text))
    })?;
    let events = Event::parse_lines(&text)?;
    ensure!(
        events.iter().all(|event| event.kind == "healthy" && event.volume.pod_uid == pod.uid),
        "{text}"
    );
    for method in ["NodeStageVolume", "NodePublishVolume"] {
        let mut calls = events.iter().filter_map(|event| event.call.as_ref());
        ensure!(
            calls.any(|call| call.method == method && call.seconds > Some(0.0)),
            "no {method}: {text}"
        );
    }
    let mut formats = events.iter().filter_map(|event| event.exec("mkfs.ext4").ok());
    ensure!(formats.any(|step| step.seconds > Some(0.0)), "no mkfs: {text}");
    Ok(())
}

fn expect_silence(rig: &Rig) -> Result<()> {
    for (reporter, account) in [(&rig.agent, AGENT_ACCOUNT), (&rig.checks, CHECKS_ACCOUNT)] {
        reporter.ensure_silent(|_| true)?;
        // Its snapshot is written also when nothing is open, to show that it is alive.
        let mut requests = rig.cluster.requests_of(account)?.into_iter();
        let write = requests.find(|request| request.is_write() && request.resource != "configmaps");
        ensure!(write.is_none(), "{account} wrote: {write:?}");
    }
    Ok(())
}
