//! The cluster's claims, attachments, nodes and pending pods, with only the fields that are needed.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use kube_quantity::ParsedQuantity;
use mountscope_core::input::workload::{Object, PodState};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::client::Kubernetes;
use crate::cluster::watch::{Change, Scope, follow};
use crate::cluster::{events, node};
use crate::report::health::Health;

const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub enum Claim {
    Bound {
        pv: String,
        resize: Option<Box<Resize>>,
    },
    /// A provisioner has been asked for a volume.
    Requested(Box<Request>),
    Other,
}

#[derive(Clone, PartialEq)]
pub struct Request {
    pub uid: String,
    pub provisioner: String,
    pub class: String,
    pub has_node: bool,
    /// The kind of its data source, if a volume populator and not the provisioner is to fill it.
    pub populator: String,
    pub since: SystemTime,
}

/// A claim asks for more than it has, and it is the resizer's turn.
#[derive(Clone, PartialEq)]
pub struct Resize {
    pub uid: String,
    /// Empty if no provisioner made the volume.
    pub provisioner: String,
    pub class: String,
    pub asked: String,
    pub capacity: String,
    pub since: SystemTime,
}

#[derive(Clone, PartialEq)]
pub struct Attachment {
    pub uid: String,
    pub driver: String,
    pub node: String,
    pub pv: String,
    pub deleted: Option<SystemTime>,
    pub error: Option<String>,
}

/// A pod that has a node and claims, and has not started.
pub struct WaitingPod {
    pub object: Object,
    pub node: String,
    pub claims: Vec<String>,
    pub since: SystemTime,
}

pub struct Table<T> {
    /// By `namespace/name`, or by name.
    pub rows: HashMap<String, T>,
    pub is_listed: bool,
}

pub struct Shared<T>(Arc<Mutex<Table<T>>>);

impl<T: Send + 'static> Shared<T> {
    fn follow<K>(
        kubernetes: &Kubernetes,
        health: &Arc<Health>,
        fields: &'static str,
        keep: fn(K) -> Option<T>,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let shared = Self(Arc::new(Mutex::new(Table { rows: HashMap::new(), is_listed: false })));
        let table = Self(shared.0.clone());
        let key = |object: &K| {
            object.namespace().map_or_else(
                || object.name_any(),
                |namespace| format!("{namespace}/{}", object.name_any()),
            )
        };
        let take = move |change| match change {
            Change::Set { key, object, .. } => match keep(object) {
                Some(row) => drop(table.lock().rows.insert(key, row)),
                None => drop(table.lock().rows.remove(&key)),
            },
            Change::Removed { key } => drop(table.lock().rows.remove(&key)),
            Change::Listed => table.lock().is_listed = true,
        };
        health.spawn(
            "watch",
            follow(Api::all(kubernetes.client.clone()), Scope::Cluster(fields), key, take),
        );
        shared
    }

    pub fn lock(&self) -> MutexGuard<'_, Table<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Store {
    pub claims: Shared<Claim>,
    pub attachments: Shared<Attachment>,
    pub nodes: Shared<()>,
    pub pods: Shared<WaitingPod>,
}

impl Store {
    pub fn follow(kubernetes: &Kubernetes, health: &Arc<Health>) -> Self {
        Self {
            claims: Shared::follow(kubernetes, health, "", |object| Some(claim(&object))),
            attachments: Shared::follow(kubernetes, health, "", |object| Some(attachment(object))),
            nodes: Shared::follow(kubernetes, health, "", |_: PartialObjectMeta<core::Node>| {
                Some(())
            }),
            pods: Shared::follow(kubernetes, health, "status.phase=Pending", |object| {
                waiting_pod(&object)
            }),
        }
    }

    /// Those that have attachments, or claims to provision or resize.
    pub fn drivers(&self) -> BTreeSet<String> {
        let (claims, attachments) = (self.claims.lock(), self.attachments.lock());
        let asked = claims.rows.values().filter_map(|claim| match claim {
            Claim::Requested(request) => Some(&request.provisioner),
            Claim::Bound { resize, .. } => resize.as_ref().map(|own| &own.provisioner),
            Claim::Other => None,
        });
        let all: BTreeSet<_> =
            asked.chain(attachments.rows.values().map(|own| &own.driver)).collect();
        all.into_iter().cloned().collect()
    }
}

/// When one of these fields was last set, or else when the claim was made.
fn set_at(claim: &core::PersistentVolumeClaim, has_field: fn(&Value) -> bool) -> SystemTime {
    let has_set_it =
        |entry: &&ManagedFieldsEntry| entry.fields_v1.as_ref().is_some_and(|own| has_field(&own.0));
    let times =
        claim.managed_fields().iter().filter(has_set_it).filter_map(|own| own.time.as_ref());
    let times = times.chain(&claim.metadata.creation_timestamp);
    times.map(|time| SystemTime::from(time.0)).max().unwrap_or_else(SystemTime::now)
}

fn provisioner(claim: &core::PersistentVolumeClaim) -> Option<&String> {
    PROVISIONER.iter().find_map(|name| claim.annotations().get(*name))
}

pub(super) fn claim(claim: &core::PersistentVolumeClaim) -> Claim {
    let spec = claim.spec.as_ref();
    if let Some(pv) = spec.and_then(|spec| spec.volume_name.clone()).filter(|pv| !pv.is_empty()) {
        return Claim::Bound { pv, resize: resize(claim).map(Box::new) };
    }
    // The annotation is set once a provisioner is to act, so not while a first consumer is awaited.
    let provisioner = provisioner(claim).filter(|_| claim.metadata.deletion_timestamp.is_none());
    let Some(provisioner) = provisioner else { return Claim::Other };
    let since = set_at(claim, |fields| {
        let names = fields.pointer("/f:metadata/f:annotations").and_then(Value::as_object);
        let mut names = names.into_iter().flat_map(|names| names.keys());
        names.any(|name| name.ends_with("/storage-provisioner") || name.ends_with(SELECTED_NODE))
    });
    let source = spec.and_then(|spec| spec.data_source_ref.as_ref());
    let is_populated = |own: &&core::TypedObjectReference| {
        !["", "snapshot.storage.k8s.io"].contains(&own.api_group.as_deref().unwrap_or_default())
    };
    Claim::Requested(Box::new(Request {
        populator: source.filter(is_populated).map(|own| own.kind.clone()).unwrap_or_default(),
        uid: claim.uid().unwrap_or_default(),
        provisioner: provisioner.clone(),
        class: spec.and_then(|spec| spec.storage_class_name.clone()).unwrap_or_default(),
        has_node: claim.annotations().contains_key(SELECTED_NODE),
        since,
    }))
}

fn resize(claim: &core::PersistentVolumeClaim) -> Option<Resize> {
    let (spec, status) = claim.spec.as_ref().zip(claim.status.as_ref())?;
    let asked = spec.resources.as_ref()?.requests.as_ref()?.get("storage")?;
    let capacity = status.capacity.as_ref()?.get("storage")?;
    let bytes = |own| ParsedQuantity::try_from(own).ok()?.to_bytes_f64();
    // The rest is done by kubelet once a pod has the volume, and that node's agent watches it.
    let is_nodes_turn =
        status.conditions.iter().flatten().any(|own| own.type_ == "FileSystemResizePending")
            || status
                .allocated_resource_statuses
                .iter()
                .flatten()
                .any(|(_, own)| own.starts_with("Node"));
    let is_waiting = bytes(asked)? > bytes(capacity)?
        && !is_nodes_turn
        && claim.metadata.deletion_timestamp.is_none();
    is_waiting.then(|| Resize {
        uid: claim.uid().unwrap_or_default(),
        provisioner: provisioner(claim).cloned().unwrap_or_default(),
        class: spec.storage_class_name.clone().unwrap_or_default(),
        asked: asked.0.clone(),
        capacity: capacity.0.clone(),
        since: set_at(claim, |own| {
            own.pointer("/f:spec/f:resources/f:requests/f:storage").is_some()
        }),
    })
}

fn attachment(attachment: VolumeAttachment) -> Attachment {
    let error = attachment.status.and_then(|status| status.detach_error?.message);
    Attachment {
        uid: attachment.metadata.uid.unwrap_or_default(),
        driver: attachment.spec.attacher,
        node: attachment.spec.node_name,
        pv: attachment.spec.source.persistent_volume_name.unwrap_or_default(),
        deleted: attachment.metadata.deletion_timestamp.map(|time| time.0.into()),
        error: error.map(|error| events::redacted(&error).to_string()),
    }
}

fn waiting_pod(pod: &core::Pod) -> Option<WaitingPod> {
    let (own, (claims, _)) = (node::summary(pod), node::volumes_of(pod));
    let node = pod
        .spec
        .as_ref()?
        .node_name
        .clone()
        .filter(|_| own.state == PodState::Waiting && !claims.is_empty())?;
    Some(WaitingPod {
        object: own.object(),
        node,
        claims,
        since: SystemTime::now() - node::scheduled_for(pod),
    })
}

#[cfg(test)]
impl Store {
    /// Listed, and empty.
    pub fn empty() -> Self {
        fn table<T>() -> Shared<T> {
            Shared(Arc::new(Mutex::new(Table { rows: HashMap::new(), is_listed: true })))
        }
        Self { claims: table(), attachments: table(), nodes: table(), pods: table() }
    }
}
