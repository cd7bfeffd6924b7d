//! What is not deleted, snapshots that are not taken, and a node that is lost.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::{NODE, Object};
use test_node::lab::http::text;

use super::attachments::contested;
use super::controllers::{claim_on, working};
use super::scheduling::request;
use super::{Administrator, await_bound, ensure_whole, explained, read, stuck, with_data};
use crate::rig::{PLAIN, Rig};

const SNAPSHOTS: &str = "snapshot.storage.k8s.io";

pub fn what_holds_a_claim_a_pv_a_pod_and_a_namespace_is_named(rig: &Rig) -> Result<()> {
    let (api, (claim, pod)) =
        (&rig.cluster.api, rig.workload("held", PLAIN, with_data(rig, "held")?)?);
    let pv = Object::new("v1", "PersistentVolume", "", &claim.volume.pv);
    ensure_whole(rig, &pod, &claim)?;
    api.patch(&pod.object, &json!({"metadata": {"finalizers": ["backup.example.org/keep"]}}))?;
    api.delete(&claim.object)?;
    let administrator =
        stuck(rig, &claim.object, "deletion_blocked", &["the pod held/held-0 still has it"])?;
    administrator.reader()?.runs("keep the data first")?;
    api.delete(&pv)?;
    stuck(rig, &pv, "deletion_blocked", &["the claim held/claim-held is bound to it"])?;

    let namespace = Object::new("v1", "Namespace", "", "held");
    api.delete(&namespace)?;
    explained(
        rig,
        &pod.object,
        "deletion_blocked",
        &["The pod held-0", "backup.example.org/keep"],
    )?;
    explained(
        rig,
        &namespace,
        "deletion_blocked",
        &["The claim claim-held", "held-0 (Terminating)"],
    )?;
    administrator.follow("deletion_blocked", |reader| {
        reader.does("Delete those pods", || {
            api.patch(&pod.object, &json!({"metadata": {"finalizers": null}}))
        })
    })?;
    api.await_gone(&pv)
}

pub fn a_volume_that_cannot_be_deleted_is_freed(rig: &Rig) -> Result<()> {
    let (cluster, controller) =
        (&rig.cluster, working(rig, "billed.example.org", &["provisioner"])?);
    let claim = claim_on(rig, &controller)?;
    await_bound(rig, &claim)?;
    let pv =
        Object::new("v1", "PersistentVolume", "", text(&read(rig, &claim)?["spec"]["volumeName"]));
    controller.set_fault(cluster, "delete", Some("the volume has dependent snapshots"))?;
    cluster.api.delete(&claim)?;
    stuck(rig, &pv, "delete_stalled", &["dependent snapshots", "paid for"])?.follow(
        "delete_stalled",
        |reader| {
            reader.does("Fix what the provider", || controller.set_fault(cluster, "delete", None))
        },
    )?;
    cluster.api.await_gone(&pv)
}

pub fn a_snapshot_that_fails_holds_up_its_restore(rig: &Rig) -> Result<()> {
    let (api, class, version) = (&rig.cluster.api, "snaps.example.org", format!("{SNAPSHOTS}/v1"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = api.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("volumesnapshots.{SNAPSHOTS}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": SNAPSHOTS,
            "scope": "Namespaced",
            "names": {"kind": "VolumeSnapshot", "plural": "volumesnapshots"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }))?;
    api.await_state(&definition, "served", |it| {
        it["status"]["conditions"].to_string().contains("InitialNamesAccepted")
    })?;
    rig.add_class(class, "Immediate")?;
    let (tenant, error) = (rig.cluster.tenant("restoring")?, "the array has too many snapshots");
    tenant.provide(tenant.pending_claim("source", class)?, PLAIN, rig.blank_volume("snapped")?)?;
    let status = json!({"boundVolumeSnapshotContentName": "content", "readyToUse": false, "error": {"message": error}});
    let snapshot = tenant.create(
        &version,
        "VolumeSnapshot",
        "nightly",
        json!({"spec": {"source": {"persistentVolumeClaimName": "source"}}, "status": status}),
    )?;
    let source = json!({"apiGroup": SNAPSHOTS, "kind": "VolumeSnapshot", "name": "nightly"});
    let claim =
        request(&tenant, "restored", json!({"storageClassName": class, "dataSource": source}))?;
    let mut restore = stuck(
        rig,
        &claim,
        "source_not_ready",
        &["the snapshot nightly, which is not ready", error],
    )?;
    // The step runs `mountscope`, which is not on the reader's PATH.
    let explains = restore.event.remedy.remove(0).command;
    let name = explains.strip_prefix("mountscope explain ").unwrap_or_default();
    rig.laptop()
        .await_printed(&["explain", name], |printed| printed.stdout.contains("snapshot_stalled"))?;

    let ready = json!({"status": {"readyToUse": true, "error": null}});
    stuck(rig, &snapshot, "snapshot_stalled", &[error])?.follow("snapshot_stalled", |reader| {
        reader.does("Fix the error", || api.patch(&snapshot, &ready))
    })?;
    restore.follow("source_not_ready", |reader| {
        reader.does("Mend that", || tenant.provide(claim, PLAIN, rig.blank_volume("restored")?))
    })?;
    Ok(())
}

pub fn a_lost_node_is_one_incident_and_is_put_out_of_service(rig: &Rig) -> Result<()> {
    let (cluster, node) = (&rig.cluster, rig.cluster.add_phantom_node("lost-worker")?);
    let (claim, holder, pod) = contested(rig, "marooned", &node)?;
    let (other, neighbour) = (cluster.tenant("also-marooned")?, rig.blank_volume("also-marooned")?);
    let others = other.claim(&claim.driver, neighbour)?;
    other.pod_on(&node.name, "db-0", &[&others.object])?;
    cluster.attachment(&others, &node.name).grant()?;
    // As the node controller does when kubelet has been silent.
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let silent = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": now});
    cluster.api.patch_status(&node, &json!({"conditions": [silent]}))?;
    cluster.api.delete(&holder.object)?;

    let event = rig.checks.await_cause("node_lost", |event| event.node == node.name)?;
    let parts = ["2 volume(s)", "marooned/holder", "marooned/successor", "also-marooned/db-0"];
    ensure!(parts.iter().all(|part| event.names(part)), "{}", event.line);
    explained(rig, &holder.object, "node_lost", &parts)?;
    let posted = cluster.api.await_event(&pod.object, "NodeLost", "")?.to_string();
    ensure!(!posted.contains("also-marooned"), "{posted}");
    let name = pod.object.full_name();
    rig.laptop().await_printed(&["explain", &name], |it| {
        it.stdout.contains("node_lost") && !it.stdout.contains("STALLED")
    })?;
    rig.checks
        .ensure_silent(|other| other.node == node.name && other.incident != event.incident)?;

    Administrator::of_the_cluster(rig, event).follow("node_lost", |reader| {
        reader.skips("brought back")?;
        // It has no machine.
        reader.does("powered off", || Ok(()))?;
        reader.does("Once the volumes have moved", || {
            [&claim, &others]
                .into_iter()
                .try_for_each(|claim| cluster.attachment(claim, &node.name).release())?;
            cluster.attachment(&claim, NODE).grant()
        })
    })?;
    ensure_whole(rig, &pod, &claim)
}
