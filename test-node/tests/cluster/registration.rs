//! The ways in which a driver fails to be registered.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{CsiDriver, NODE, Registration};
use test_node::lab::eventually;
use test_node::wait;

use crate::rig::{MARGIN, Rig};

const CAUSE: &str = "driver_not_registered";

/// Kubernetes says nothing for two minutes, and then blames the attacher.
pub fn a_driver_with_no_csidriver_object_is_named_in_time(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let driver = CsiDriver::attaching("undeclared.example.org");
    let (claim, pod) = rig.sound_workload("undeclared", &driver.name)?;
    let attachment = cluster.attachment(&claim, NODE);
    attachment.await_request()?;
    let waiting = Instant::now();
    rig.agent.await_cause(CAUSE, |event| event.volume.pod_uid == pod.uid)?;
    let took = waiting.elapsed();
    ensure!(took < rig.stall_after + wait::scaled(MARGIN), "named only after {took:?}");
    ensure!(cluster.api.events(&pod.object, "FailedAttachVolume")?.is_empty());
    let incident = rig.expect_on_pod(&pod, &claim, "stalled", CAUSE)?.naming(&[&driver.name])?;
    rig.agent.ensure_silent(|event| event.volume.pod_uid == pod.uid && event.cause != CAUSE)?;

    attachment.grant()?;
    driver.run(cluster)?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn a_socket_that_was_never_registered(rig: &Rig) -> Result<()> {
    let driver = CsiDriver::new("unannounced.example.org");
    let broken = CsiDriver { registration: Registration::Absent, ..driver.clone() };
    blame_and_mend(rig, "unannounced", &broken.install(&rig.cluster)?, &driver.socket())
}

pub fn a_registration_that_kubelet_refused(rig: &Rig) -> Result<()> {
    let complaint = "no instance has this serial number";
    let registration = Registration::Refused(complaint.into());
    let broken = CsiDriver { registration, ..CsiDriver::new("refused.example.org") };
    let broken = broken.install(&rig.cluster)?;
    let node = &rig.cluster.lab.node;
    eventually::holds("kubelet's refusal", || Ok(node.read_log("kubelet")?.contains(complaint)))?;
    blame_and_mend(rig, "refused", &broken, complaint)
}

/// Its registrar lives on, so kubelet never stops listing it.
pub fn a_killed_plugin_is_missed_and_seen_to_return_whatever_its_socket_is_called(
    rig: &Rig,
) -> Result<()> {
    let adjust = |container: &mut Value| {
        let script = r#""$@" & until [ -e /csi/down ]; do sleep 0.2; done; kill -9 $!
            while [ -e /csi/down ]; do sleep 0.2; done; exec "$@""#;
        container["args"] = container["command"].take();
        container["command"] = json!(["/busybox/sh", "-c", script, "sh"]);
    };
    let driver =
        CsiDriver { socket_name: "endpoint", adjust, ..CsiDriver::new("killed.example.org") };
    let driver = driver.install(&rig.cluster)?;
    let (claim, pod) = rig.sound_workload("killed", &driver.name)?;
    rig.cluster.await_running(&pod)?;

    let down = Path::new(&driver.socket()).with_file_name("down");
    fs::write(&down, "")?;
    let incident = rig.expect_on_pod(&pod, &claim, "warning", "volumes_outlive_driver")?;
    driver.await_registered(&rig.cluster, true)?;
    fs::remove_file(down)?;
    incident.expect_resolved()
}

fn blame_and_mend(rig: &Rig, namespace: &str, broken: &CsiDriver, culprit: &str) -> Result<()> {
    let cluster = &rig.cluster;
    let (claim, pod) = rig.sound_workload(namespace, &broken.name)?;
    cluster.api.await_event(&pod.object, "FailedMount", "not found in the list of registered")?;
    let incident = rig.expect_on_pod(&pod, &claim, "stalled", CAUSE)?;
    let incident = incident.naming(&[&broken.name, culprit])?;

    broken.stop(cluster)?;
    CsiDriver::new(&broken.name).run(cluster)?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()
}
