//! Remedies for a volume that does not attach, or does not detach.

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::{Claim, CsiDriver, NODE, Object, Pod};

use super::{Administrator, STORAGE, ensure_refused, ensure_whole, incident_of, read, with_data};
use crate::rig::{ATTACHING, Rig};

/// A claim that is attached to the node for one pod, and that pod's successor on the real node.
pub(super) fn contested(rig: &Rig, namespace: &str, node: &Object) -> Result<(Claim, Pod, Pod)> {
    let (cluster, tenant) = (&rig.cluster, rig.cluster.tenant(namespace)?);
    let claim = tenant.claim(ATTACHING, with_data(rig, namespace)?)?;
    let holder = tenant.pod_on(&node.name, "holder", &[&claim.object])?;
    cluster.attachment(&claim, &node.name).grant()?;
    cluster.api.await_event(&holder.object, "SuccessfulAttachVolume", "")?;
    let successor = tenant.pod("successor", &[&claim.object])?;
    cluster.api.await_event(&successor.object, "FailedAttachVolume", "Multi-Attach")?;
    Ok((claim, holder, successor))
}

pub fn a_driver_stops_requiring_attachment(rig: &Rig) -> Result<()> {
    let name = CsiDriver::attaching("stepless.example.org").install(&rig.cluster)?.name;
    let (claim, pod) = rig.workload("stepless", &name, with_data(rig, "stepless")?)?;
    rig.cluster.attachment(&claim, NODE).await_request()?;
    let event = rig.agent.await_cause("attach_stalled", |event| {
        event.volume.pod_uid == pod.uid && event.names("attachRequired")
    })?;
    let driver = Object::new(STORAGE, "CSIDriver", "", &name);
    ensure_refused(rig, &driver, &json!({"spec": {"attachRequired": false}}))?;

    Administrator::on_the_node(rig, &event)?.follow("attach_stalled", |reader| {
        reader.skips("csi-attacher")?;
        let difference = reader.sees_failure("nothing else changes")?;
        let changes = difference.lines().filter(|line| line.starts_with(['<', '>']));
        let changes: Vec<_> = changes.collect();
        ensure!(
            changes == ["<   attachRequired: true", ">   attachRequired: false"],
            "{difference}"
        );
        Ok(())
    })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_node_is_put_out_of_service_and_back(rig: &Rig) -> Result<()> {
    let (cluster, node) = (&rig.cluster, rig.cluster.add_phantom_node("dead-worker")?);
    let (claim, holder, pod) = contested(rig, "stranded", &node)?;
    // It stays Terminating, as no kubelet confirms.
    cluster.api.delete(&holder.object)?;
    rig.expect_on_pod(&pod, &claim, "stalled", "attach_stalled")?.naming(&[&node.name])?;
    incident_of(rig, &pod, "attach_stalled")?.follow("attach_stalled", |reader| {
        // It has no machine.
        reader.does("powered off", || Ok(()))?;
        reader.does("Once the volumes have moved", || {
            cluster.attachment(&claim, &node.name).release()?;
            cluster.attachment(&claim, NODE).grant()
        })
    })?;
    ensure!(!read(rig, &node)?["spec"]["taints"].to_string().contains("out-of-service"));
    ensure_whole(rig, &pod, &claim)
}

pub fn an_attachment_to_a_deleted_node_is_removed(rig: &Rig) -> Result<()> {
    let (cluster, node) = (&rig.cluster, rig.cluster.add_phantom_node("scrapped-worker")?);
    let (claim, holder, pod) = contested(rig, "scrapped", &node)?;
    cluster.api.delete(&node)?;
    cluster.api.force_delete(&holder.object)?;
    let cause = "attachment_orphaned";
    let event = rig.checks.await_cause(cause, |event| event.volume.pv == claim.volume.pv)?;
    Administrator::of_the_cluster(rig, event).follow("attachment_orphaned", |reader| {
        reader.does("the machine is gone", || Ok(()))?;
        ensure!(reader.runs("prints nothing")?.is_empty());
        Ok(())
    })?;
    cluster.attachment(&claim, NODE).grant()?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_detachments_error_is_fixed(rig: &Rig) -> Result<()> {
    let (cluster, complaint) = (&rig.cluster, "a backup has the disk");
    let tenant = cluster.tenant("undetached")?;
    let claim = tenant.claim(ATTACHING, with_data(rig, "undetached")?)?;
    let (pod, attachment) =
        (tenant.pod("app", &[&claim.object])?, cluster.attachment(&claim, NODE));
    attachment.grant()?;
    cluster.await_running(&pod)?;
    cluster.api.delete(&pod.object)?;
    attachment.fail_to_detach(complaint)?;
    let event = rig.checks.await_cause("detach_stalled", |event| {
        event.volume.pv == claim.volume.pv && event.names(complaint)
    })?;
    Administrator::of_the_cluster(rig, event)
        .follow("detach_stalled", |reader| reader.does("Fix the error", || attachment.release()))?;
    let pod = tenant.pod("app-again", &[&claim.object])?;
    attachment.grant()?;
    ensure_whole(rig, &pod, &claim)
}
