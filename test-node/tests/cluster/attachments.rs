//! Volumes that do not attach, or do not detach.

use anyhow::{Result, ensure};
use test_node::cluster::{Component, NODE};

use crate::rig::{ATTACHING, Rig};

const CAUSE: &str = "attach_stalled";

pub fn an_attachment_that_is_never_answered(rig: &Rig) -> Result<()> {
    let (claim, pod) = rig.sound_workload("unanswered", ATTACHING)?;
    let attachment = rig.cluster.attachment(&claim, NODE);
    attachment.await_request()?;
    let incident = rig.expect_on_pod(&pod, &claim, "stalled", CAUSE)?.naming(&[ATTACHING])?;

    attachment.grant()?;
    rig.cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn an_attachment_with_an_error(rig: &Rig) -> Result<()> {
    let complaint = "the instance has no free slot";
    let (claim, pod) = rig.sound_workload("no-slot", ATTACHING)?;
    let attachment = rig.cluster.attachment(&claim, NODE);
    attachment.fail_to_attach(complaint)?;
    rig.cluster.api.await_event(&pod.object, "FailedAttachVolume", complaint)?;
    let incident = rig.expect_on_pod(&pod, &claim, "stalled", CAUSE)?.naming(&[complaint])?;

    attachment.grant()?;
    rig.cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn an_attachment_that_is_never_requested(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let tenant = cluster.tenant("unrequested")?;
    let claim = tenant.claim(ATTACHING, rig.blank_volume("unrequested")?)?;
    let attachment = cluster.attachment(&claim, NODE);
    let (pod, incident) = cluster.freezing(&[Component::ControllerManager], || {
        let pod = tenant.pod("app", &[&claim.object])?;
        let incident = rig.expect_on_pod(&pod, &claim, "stalled", CAUSE)?;
        ensure!(cluster.api.get(&attachment.object)?.is_none());
        Ok((pod, incident))
    })?;

    attachment.grant()?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn a_volume_held_by_another_node(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let node = cluster.add_phantom_node("other-worker")?;
    let tenant = cluster.tenant("contested")?;
    let claim = tenant.claim(ATTACHING, rig.blank_volume("contested")?)?;
    let holder = tenant.pod_on(&node.name, "holder", &[&claim.object])?;
    let held = cluster.attachment(&claim, &node.name);
    held.grant()?;
    cluster.api.await_event(&holder.object, "SuccessfulAttachVolume", "")?;
    let pod = tenant.pod("latecomer", &[&claim.object])?;
    cluster.api.await_event(&pod.object, "FailedAttachVolume", "Multi-Attach")?;
    let incident = rig
        .expect_on_pod(&pod, &claim, "stalled", "volume_in_use")?
        .naming(&[&node.name, "pod holder"])?;

    cluster.api.force_delete(&holder.object)?;
    held.release()?;
    cluster.attachment(&claim, NODE).grant()?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn a_detachment_with_an_error(rig: &Rig) -> Result<()> {
    let (cluster, complaint) = (&rig.cluster, "the disk is locked by a snapshot");
    let (claim, pod) = rig.sound_workload("locked", ATTACHING)?;
    let attachment = cluster.attachment(&claim, NODE);
    attachment.grant()?;
    cluster.await_running(&pod)?;
    cluster.api.delete(&pod.object)?;
    attachment.fail_to_detach(complaint)?;
    let incident =
        rig.expect_on_attachment(&attachment.object, &claim, "stalled", "detach_stalled")?;
    let incident = incident.naming(&[NODE, complaint])?;

    attachment.release()?;
    cluster.api.await_gone(&attachment.object)?;
    incident.expect_ended()
}
