//! Reduces objects of the API to the rows that the engine needs.

pub mod claims;
pub mod drivers;
pub mod manifest;
mod pods;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass, VolumeAttachment};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use mountscope_core::input::cluster::{Attachment, Class, ClusterView, Deletion, Node, Snapshot};
use mountscope_core::words::clip;
use serde_json::Value;

use super::events;

const MAX_NAME_BYTES: usize = 256;
const MAX_FINALIZERS: usize = 8;
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// A kind of object that gives one row.
pub trait Row: Sized {
    /// It stays the same for the object's life.
    fn key(&self) -> String;
    /// `None` is a removal.
    fn row(key: String, object: Option<&Self>) -> ClusterView;

    fn reduced(&self) -> ClusterView {
        Self::row(self.key(), Some(self))
    }
}

pub fn seconds(time: &Time) -> u64 {
    time.0.as_second().try_into().unwrap_or_default()
}

pub fn created(object: &impl ResourceExt) -> u64 {
    object.creation_timestamp().as_ref().map(seconds).unwrap_or_default()
}

pub fn qualified_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// For a value whose length the API does not limit.
fn short(text: &str) -> String {
    clip(text, MAX_NAME_BYTES)
}

fn deletion(object: &impl ResourceExt) -> Option<Deletion> {
    let since = seconds(object.meta().deletion_timestamp.as_ref()?);
    Some(Deletion {
        since,
        finalizers: object.finalizers().iter().take(MAX_FINALIZERS).cloned().collect(),
    })
}

/// When one of these fields was last set, or else when the object was made.
pub fn set_at(object: &impl ResourceExt, has_field: fn(&Value) -> bool) -> u64 {
    let entries = object
        .managed_fields()
        .iter()
        .filter(|entry| entry.fields_v1.as_ref().is_some_and(|fields| has_field(&fields.0)));
    entries.filter_map(|entry| entry.time.as_ref()).map(seconds).fold(created(object), u64::max)
}

impl Row for VolumeAttachment {
    fn key(&self) -> String {
        format!(
            "{}/{}",
            self.spec.source.persistent_volume_name.as_deref().unwrap_or_default(),
            self.name_any()
        )
    }

    fn row(key: String, object: Option<&Self>) -> ClusterView {
        let attachment = object.map(|object| {
            let (status, deleted) =
                (object.status.clone().unwrap_or_default(), deletion(object).map(|it| it.since));
            let error = if deleted.is_some() { status.detach_error } else { status.attach_error };
            Attachment {
                uid: object.uid().unwrap_or_default(),
                driver: object.spec.attacher.clone(),
                node: object.spec.node_name.clone(),
                requested: (!status.attached).then(|| created(object)),
                deleted,
                error: error.and_then(|error| error.message).as_deref().map(events::redacted),
            }
        });
        let (pv, name) = key.rsplit_once('/').unwrap_or_default();
        ClusterView::Attachment { pv: pv.to_owned(), name: name.to_owned(), attachment }
    }
}

pub fn readiness(node: &core::Node) -> Option<&core::NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

pub fn taints(node: &core::Node) -> impl Iterator<Item = &core::Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

impl Row for core::Node {
    fn key(&self) -> String {
        self.name_any()
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        let node = object.map(|node| {
            // One that says itself that it is not ready still unmounts, and one that never spoke has mounted nothing.
            let is_silent = |it: &&core::NodeCondition| {
                it.status == "Unknown" && it.reason.as_deref() != Some("NodeStatusNeverUpdated")
            };
            Node {
                uid: node.uid().unwrap_or_default(),
                lost: readiness(node)
                    .filter(is_silent)
                    .map(|it| it.last_transition_time.as_ref().map(seconds).unwrap_or_default()),
                is_out_of_service: taints(node)
                    .any(|taint| taint.key == "node.kubernetes.io/out-of-service"),
            }
        });
        ClusterView::Node { name, node }
    }
}

impl Row for StorageClass {
    fn key(&self) -> String {
        self.name_any()
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        let class = object.map(|class| Class {
            provisioner: if class.provisioner == NO_PROVISIONER {
                String::new()
            } else {
                class.provisioner.clone()
            },
            waits_for_consumer: class.volume_binding_mode.as_deref()
                == Some("WaitForFirstConsumer"),
            allows_expansion: class.allow_volume_expansion == Some(true),
            is_default: class.annotations().iter().any(|(name, value)| {
                name.ends_with("kubernetes.io/is-default-class") && value == "true"
            }),
            fs_type: (class.parameters.iter().flatten())
                .find(|(name, _)| {
                    name.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("fstype"))
                })
                .map(|(_, value)| short(&value.to_ascii_lowercase()))
                .unwrap_or_default(),
        });
        ClusterView::Class { name, class }
    }
}

impl Row for CSIDriver {
    fn key(&self) -> String {
        self.name_any()
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        ClusterView::Driver { name, exists: object.is_some() }
    }
}

/// A custom resource, which a cluster need not have.
pub fn snapshots() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", "VolumeSnapshot"))
}

/// `None` for one that is ready and stays.
pub fn snapshot(object: &DynamicObject) -> Option<Snapshot> {
    let (status, deletion) = (&object.data["status"], deletion(object));
    (status["readyToUse"] != true || deletion.is_some()).then(|| Snapshot {
        uid: object.uid().unwrap_or_default(),
        since: created(object),
        claim: short(
            object.data["spec"]["source"]["persistentVolumeClaimName"].as_str().unwrap_or_default(),
        ),
        has_content: status["boundVolumeSnapshotContentName"].is_string(),
        is_taken: status["creationTime"].is_string(),
        error: status["error"]["message"].as_str().map(events::redacted),
        deletion,
    })
}

impl Row for DynamicObject {
    fn key(&self) -> String {
        qualified_name(self)
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        ClusterView::Snapshot { name, snapshot: object.and_then(snapshot) }
    }
}
