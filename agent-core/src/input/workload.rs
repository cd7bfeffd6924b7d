//! What Kubernetes says of a node's pods and their volumes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cluster::NodePlugin;
use crate::api;
use crate::words::Text;

/// What a Kubernetes Event is posted on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Object {
    pub kind: ObjectKind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ObjectKind {
    Pod,
    PersistentVolumeClaim,
    VolumeAttachment,
    PersistentVolume,
    VolumeSnapshot,
    Node,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PodState {
    /// No container of it has started.
    #[default]
    Waiting,
    Started,
    /// It has finished or is being deleted.
    Leaving,
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub state: PodState,
    pub of_daemon_set: bool,
    /// kubelet's reason for a container that it cannot create, such as `CreateContainerConfigError`.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub creation_error: String,
    /// In seconds since 1970, by the API server's clock.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub created: i64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub scheduled: i64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub plugin: Option<Box<NodePlugin>>,
    /// `None` while its claims are being looked up.
    pub volumes: Option<Vec<PodVolume>>,
}

impl Pod {
    pub fn volumes(&self) -> &[PodVolume] {
        self.volumes.as_deref().unwrap_or_default()
    }

    pub fn object(&self) -> Object {
        Object {
            kind: ObjectKind::Pod,
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
        }
    }

    pub fn names(&self, volume: &PodVolume) -> api::Volume {
        api::Volume {
            id: volume.handle.clone(),
            driver: volume.driver.clone(),
            pv: volume.name.clone(),
            pvc: volume.claim.clone(),
            storage_class: volume.class.clone(),
            namespace: self.namespace.clone(),
            pod: self.name.clone(),
            pod_uid: self.uid.clone(),
            ..api::Volume::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodVolume {
    /// As in kubelet's paths: the PV's name, or the pod's name for an inline volume.
    pub name: String,
    /// Empty for an inline volume.
    pub claim: String,
    pub claim_uid: String,
    /// Both are empty for a volume that is not CSI's.
    pub driver: String,
    pub handle: String,
    /// It is known to be mounted by kubelet itself, as an `nfs` or a `local` PV is.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub is_in_tree: bool,
    /// What the pod's `volumes` call its claim.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub names_in_pod: Vec<String>,
    /// The claim's capacity if a provisioner made the PV. One that was written by hand may say anything.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub provisioned_bytes: u64,
    /// Its claim is a clone, or is restored from a snapshot.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub is_copy: bool,
    /// When a provisioner made its PV, as [`Pod::created`] counts.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub provisioned_at: Option<i64>,
    /// That was put off until a pod with the claim was scheduled.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub waited_for_pod: bool,
    /// When the provisioner was asked for it.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub requested_at: i64,
    /// When it was attached for this pod, or 0 if that took no time. `None` until the pod has started.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub attached_at: Option<i64>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub class: String,
}

impl PodVolume {
    /// Whether it was provisioned for a pod, and this one came later.
    pub fn had_pod_before(&self, pod: &Pod) -> bool {
        // A pod that was replaced sooner than this has hardly written anything.
        const SECONDS: i64 = 60;
        // A StatefulSet creates a claim together with its pod, and names it after that.
        let was_for_pod = self.waited_for_pod || self.claim.ends_with(&format!("-{}", pod.name));
        was_for_pod
            && self.provisioned_at.is_some_and(|at| at.saturating_add(SECONDS) < pod.created)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    NotNeeded,
    Missing,
    /// It is missing because the volume is attached elsewhere: to this node, if that is known.
    HeldElsewhere(Option<String>),
    Unanswered,
    Failed(Text),
    /// The last one has to go before there can be a new one.
    Detaching,
    Attached,
}

/// What the API says of one volume for which a pod waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inquiry {
    pub volume: String,
    pub attachment: Attachment,
    /// The pods that use it on the node that holds it, if that is known.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub holders: Option<Vec<String>>,
    /// kubelet's latest event about it, and that event's age.
    pub complaint: Option<(Text, Duration)>,
    /// An incident that was open in the snapshot of the agent's last run, and its age.
    pub posted: Option<(Box<api::Event>, Duration)>,
}

impl Inquiry {
    /// All in it that may be a plugin's words.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut Text> {
        let error = match &mut self.attachment {
            Attachment::Failed(error) => Some(error),
            _ => None,
        };
        error.into_iter().chain(self.complaint.as_mut().map(|(text, _)| text))
    }
}
