//! The public bug reports that mountscope was built to explain, re-enacted.

use anyhow::{Result, ensure};
use test_node::cluster::{CsiDriver, NODE};
use test_node::founding::{self, OLD_STAGING_FOLDER};
use test_node::lab::http::text;
use test_node::plugin::Lookup;

use crate::rig::{self, ATTACHING, Rig};

pub fn azure_blank_disk_mounted_read_only(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let volume = rig.keep(founding::blank_read_only(&cluster.lab.node, "blank", Lookup::Lun)?);
    let (claim, pod) = rig.workload("blank", ATTACHING, volume)?;
    cluster.attachment(&claim, NODE).grant()?;
    cluster.api.await_event(&pod.object, "FailedMount", "could not format")?;

    let incident = rig.expect_on_pod(&pod, &claim, "failed", "unformatted_read_only")?;
    let incident = incident.naming(&[claim.volume.device()])?;
    // A stage call names no pod, so the names can only have come from the API.
    ensure!(incident.event.call()?.method == "NodeStageVolume");
    let workload = [
        ("workload_namespace", &*pod.object.namespace),
        ("workload_pod", &pod.object.name),
        ("workload_pvc", &claim.object.name),
    ];
    rig.agent.await_metric("incident_age_seconds", &workload, |age| age > 0.0)?;
    let posted = incident.posted()?;
    for part in [&incident.event.summary, &incident.event.advice] {
        ensure!(text(&posted["message"]).contains(part), "no {part:?} in {posted}");
    }

    rig::format(&claim.volume)?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn azure_disk_partitioned_by_hand(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let volume = rig.keep(founding::partitioned(&cluster.lab.node, "split", Lookup::Lun)?);
    let (claim, pod) = rig.workload("split", ATTACHING, volume)?;
    let attachment = cluster.attachment(&claim, NODE);
    attachment.grant()?;
    cluster.api.await_event(&pod.object, "FailedMount", "could not format")?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "partitioned_device")?;
    let incident = incident.naming(&[claim.volume.device()])?;

    cluster.remove(&pod)?;
    attachment.release()?;
    incident.expect_abandoned()
}

pub fn beegfs_staging_folder_not_in_the_container(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let driver = CsiDriver::new("beegfs.example.org");
    let kubelet_folders = vec![OLD_STAGING_FOLDER, "pods"];
    let outdated = CsiDriver { kubelet_folders, ..driver.clone() }.install(cluster)?;
    let (claim, pod) = rig.sound_workload("beegfs", &driver.name)?;
    cluster.api.await_event(&pod.object, "FailedMount", "could not stage")?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "path_not_visible")?;
    let incident = incident.naming(&[OLD_STAGING_FOLDER])?;

    outdated.stop(cluster)?;
    driver.run(cluster)?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()
}

pub fn spectrum_scale_driver_not_on_the_node(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let driver = CsiDriver::new("scale.example.org");
    driver.declare(cluster)?;
    let (claim, pod) = rig.sound_workload("scale", &driver.name)?;
    cluster.api.await_event(&pod.object, "FailedMount", "not found in the list of registered")?;
    let incident = rig.expect_on_pod(&pod, &claim, "stalled", "driver_not_registered")?;
    let incident = incident.naming(&[&driver.name])?;

    driver.run(cluster)?;
    cluster.await_running(&pod)?;
    rig.agent
        .await_metric("driver_registered", &[("driver", &driver.name)], |value| value == 1.0)?;
    incident.expect_resolved()
}

pub fn vsphere_plugin_leaves_before_its_volumes(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let driver = CsiDriver::attaching("vsphere.example.org").install(cluster)?;
    let (claim, pod) = rig.sound_workload("left-behind", &driver.name)?;
    cluster.attachment(&claim, NODE).grant()?;
    cluster.await_running(&pod)?;
    let registered = |value| {
        rig.agent.await_metric("driver_registered", &[("driver", &driver.name)], |it| it == value)
    };
    registered(1.0)?;

    driver.stop(cluster)?;
    let incident = rig.expect_on_pod(&pod, &claim, "warning", "volumes_outlive_driver")?;
    let incident = incident.naming(&[&driver.name])?;
    registered(0.0)?;

    driver.run(cluster)?;
    incident.expect_resolved()
}

pub fn vsphere_node_deleted_before_its_volumes_detach(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let node = cluster.add_phantom_node("deleted-worker")?;
    let tenant = cluster.tenant("orphan")?;
    let claim = tenant.claim(ATTACHING, rig.blank_volume("orphan")?)?;
    let first = tenant.pod_on(&node.name, "first", &[&claim.object])?;
    let orphan = cluster.attachment(&claim, &node.name);
    orphan.grant()?;
    cluster.api.await_event(&first.object, "SuccessfulAttachVolume", "")?;

    let replacement = tenant.pod("replacement", &[&claim.object])?;
    cluster.api.await_event(&replacement.object, "FailedAttachVolume", "Multi-Attach")?;
    cluster.api.delete(&node)?;
    cluster.api.force_delete(&first.object)?;
    orphan.await_deletion()?;
    let incident =
        rig.expect_on_attachment(&orphan.object, &claim, "failed", "attachment_orphaned")?;
    let incident = incident.naming(&[&node.name, &replacement.object.name])?;
    rig.expect_in_description(&replacement.object, "attachment_orphaned")?;
    rig.expect_from_laptop(&replacement, "attachment_orphaned")?;

    orphan.release()?;
    cluster.attachment(&claim, NODE).grant()?;
    cluster.await_running(&replacement)?;
    incident.expect_ended()
}

pub fn a_migrated_in_tree_volume_is_named_like_any_other(rig: &Rig) -> Result<()> {
    let driver = CsiDriver::new("ebs.csi.aws.com").install(&rig.cluster)?;
    let (tenant, volume) = (rig.cluster.tenant("migrated")?, rig.unformatted_volume("migrated")?);
    let source = serde_json::json!({"volumeID": format!("aws://eu-west-1a/{}", volume.id), "fsType": "ext4"});
    let claim = tenant.claim_with(&driver.name, volume, |spec| {
        (spec["csi"], spec["awsElasticBlockStore"]) = (serde_json::Value::Null, source);
    })?;
    let pod = tenant.pod("migrated-0", &[&claim.object])?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "unformatted_read_only")?;
    rig.cluster.remove(&pod)?;
    incident.expect_abandoned()
}
