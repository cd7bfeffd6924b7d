//! Reduces the objects that are watched to the fields that the engine needs.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, Time};
use kube::ResourceExt;
use kube_quantity::ParsedQuantity;
use mountscope_core::input::cluster::{Attachment, Claim, Request, WaitingPod, Work};
use mountscope_core::input::workload::PodState;
use serde_json::Value;

use crate::cluster::{events, node};

const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn seconds(time: &Time) -> u64 {
    time.0.as_second().try_into().unwrap_or_default()
}

/// When one of these fields was last set, or else when the claim was made.
fn set_at(claim: &core::PersistentVolumeClaim, has_field: fn(&Value) -> bool) -> u64 {
    let has_set_it = |entry: &&ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|fields| has_field(&fields.0))
    };
    let entries = claim.managed_fields().iter().filter(has_set_it);
    let times = entries.filter_map(|entry| entry.time.as_ref());
    times.chain(&claim.metadata.creation_timestamp).map(seconds).max().unwrap_or_default()
}

pub fn claim(claim: core::PersistentVolumeClaim) -> Claim {
    let spec = claim.spec.clone().unwrap_or_default();
    let pv = spec.volume_name.clone().unwrap_or_default();
    let provisioner = PROVISIONER.iter().find_map(|name| claim.annotations().get(*name));
    // The annotation is set once a provisioner is to act, so not while a first consumer is awaited.
    let work = match (&*pv, provisioner) {
        ("", None) => None,
        ("", Some(_)) => Some(provisioning(&claim, &spec)),
        _ => resizing(&claim, &spec),
    };
    let request = work.map(|(work, since)| {
        let provisioner = provisioner.cloned().unwrap_or_default();
        let class = spec.storage_class_name.unwrap_or_default();
        Box::new(Request { provisioner, class, since, work })
    });
    let is_deleted = claim.metadata.deletion_timestamp.is_some();
    Claim { uid: claim.uid().unwrap_or_default(), pv, is_deleted, request }
}

fn provisioning(
    claim: &core::PersistentVolumeClaim,
    spec: &core::PersistentVolumeClaimSpec,
) -> (Work, u64) {
    let since = set_at(claim, |fields| {
        let names = fields.pointer("/f:metadata/f:annotations").and_then(Value::as_object);
        let mut names = names.into_iter().flat_map(|names| names.keys());
        names.any(|name| name.ends_with("/storage-provisioner") || name.ends_with(SELECTED_NODE))
    });
    let needs_populator = |source: &&core::TypedObjectReference| {
        !["", "snapshot.storage.k8s.io"].contains(&source.api_group.as_deref().unwrap_or_default())
    };
    let work = match spec.data_source_ref.as_ref().filter(needs_populator) {
        Some(source) => Work::Populate { kind: source.kind.clone() },
        None => Work::Provision { has_node: claim.annotations().contains_key(SELECTED_NODE) },
    };
    (work, since)
}

fn resizing(
    claim: &core::PersistentVolumeClaim,
    spec: &core::PersistentVolumeClaimSpec,
) -> Option<(Work, u64)> {
    let status = claim.status.as_ref()?;
    let asked = spec.resources.as_ref()?.requests.as_ref()?.get("storage")?;
    let capacity = status.capacity.as_ref()?.get("storage")?;
    let bytes = |quantity| ParsedQuantity::try_from(quantity).ok()?.to_bytes_f64();
    // The rest is done by kubelet once a pod has the volume, and that node's agent watches it.
    let mut conditions = status.conditions.iter().flatten();
    let mut stages = status.allocated_resource_statuses.iter().flatten();
    let is_nodes_turn = conditions.any(|condition| condition.type_ == "FileSystemResizePending")
        || stages.any(|(_, stage)| stage.starts_with("Node"));
    if is_nodes_turn || bytes(asked)? <= bytes(capacity)? {
        return None;
    }
    let since = set_at(claim, |fields| {
        fields.pointer("/f:spec/f:resources/f:requests/f:storage").is_some()
    });
    Some((Work::Resize { capacity: capacity.0.clone(), asked: asked.0.clone() }, since))
}

pub fn attachment(attachment: VolumeAttachment) -> Attachment {
    let error = attachment.status.and_then(|status| status.detach_error?.message);
    Attachment {
        uid: attachment.metadata.uid.unwrap_or_default(),
        driver: attachment.spec.attacher,
        node: attachment.spec.node_name,
        deleted: attachment.metadata.deletion_timestamp.as_ref().map(seconds),
        detach_error: error.as_deref().map(events::redacted),
    }
}

pub fn waiting_pod(pod: core::Pod) -> Option<WaitingPod> {
    let (summary, (claims, _)) = (node::summary(&pod), node::volumes_of(&pod));
    if summary.state != PodState::Waiting || claims.is_empty() {
        return None;
    }
    let since = node::scheduled_at(&pod).map(seconds)?;
    Some(WaitingPod { object: summary.object(), node: pod.spec?.node_name?, claims, since })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resize_is_requested_only_while_it_is_the_resizers_turn() {
        let is_requested = |asked: &str, mut status: Value| {
            status["capacity"] = json!({"storage": "1Gi"});
            let spec = json!({"volumeName": "pv", "resources": {"requests": {"storage": asked}}});
            let object = json!({"metadata": {}, "spec": spec, "status": status});
            claim(serde_json::from_value(object).unwrap()).request.is_some()
        };
        for more in ["2Gi", "1100M", "2e9", "1288490188800m"] {
            assert!(is_requested(more, json!({})), "{more}");
        }
        for no_more in ["1Gi", "1024Mi", "1G", "900Mi"] {
            assert!(!is_requested(no_more, json!({})), "{no_more}");
        }
        let waits_for_pod = json!([{"type": "FileSystemResizePending", "status": "True"}]);
        assert!(!is_requested("2Gi", json!({"conditions": waits_for_pod})));
        let on_node = json!({"storage": "NodeResizeInProgress"});
        assert!(!is_requested("2Gi", json!({"allocatedResourceStatuses": on_node})));
    }
}
