//! Objects of the API, reduced to what the causes need.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::words::Text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub uid: String,
    /// Empty until it is bound.
    pub pv: String,
    /// Empty unless one has been asked for its volume.
    pub provisioner: String,
    /// Its access mode is ReadWriteOncePod.
    pub is_for_one_pod: bool,
    /// It has less than it asks for.
    pub is_short: bool,
    pub deletion: Option<Box<Deletion>>,
    pub request: Option<Box<Request>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deletion {
    /// For a pod, the end of its grace period.
    pub since: u64,
    pub finalizers: Vec<String>,
}

/// What a claim waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub class: String,
    pub since: u64,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// No provisioner has been asked.
    Bind(Needs),
    /// `has_node`: the scheduler has chosen one for it.
    Provision {
        has_node: bool,
        source: Option<Source>,
    },
    /// A volume populator is to fill it from a source of this kind.
    Populate {
        kind: String,
    },
    Resize {
        capacity: String,
        asked: String,
    },
}

/// What a claim asks of a PV.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub shape: Shape,
    /// It names no class, not even the empty one.
    pub wants_default: bool,
    pub selector: Vec<Requirement>,
    /// The one that it names.
    pub pv: String,
    /// It was bound to that.
    pub is_lost: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub bytes: u64,
    pub access_modes: Vec<String>,
    pub is_block: bool,
}

/// The label has one of the values, or with none any value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub label: String,
    pub values: Vec<String>,
    pub is_negated: bool,
}

/// What a new volume is to be a copy of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub is_snapshot: bool,
    pub namespace: String,
    pub name: String,
}

/// A PV that is not bound, or is being deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub uid: String,
    pub class: String,
    pub shape: Shape,
    pub labels: BTreeMap<String, String>,
    /// The one that it has, had or is reserved for.
    pub claim: String,
    /// When that claim was deleted.
    pub released: Option<u64>,
    /// Who is to delete it then. Empty if it is retained.
    pub deleter: String,
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attachment {
    pub uid: String,
    pub driver: String,
    pub node: String,
    /// When it was asked for, until it is attached.
    pub requested: Option<u64>,
    pub deleted: Option<u64>,
    /// Of the attach or the detach, whichever it waits for.
    pub error: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub uid: String,
    /// When its kubelet was found silent.
    pub lost: Option<u64>,
    /// It has the taint by which its volumes are detached without it.
    pub is_out_of_service: bool,
}

/// One that has claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub uid: String,
    pub node: String,
    pub claims: Vec<String>,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// With the scheduler's reasons, if it has given any.
    Unscheduled {
        since: u64,
        message: Text,
    },
    /// It has a node, and no container of it has started.
    Waiting {
        since: u64,
    },
    /// With kubelet's reason for a container that it cannot create.
    Refused {
        since: u64,
        message: Text,
    },
    Started,
    Finished,
    /// `has_stopped`: no container of it runs.
    Terminating {
        deletion: Box<Deletion>,
        has_stopped: bool,
    },
}

/// A VolumeSnapshot that is not ready, or is being deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub uid: String,
    pub since: u64,
    pub claim: String,
    /// The snapshot controller has made its VolumeSnapshotContent.
    pub has_content: bool,
    /// The backend has taken it, and may be copying it for hours.
    pub is_taken: bool,
    pub error: Option<Text>,
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Class {
    /// Empty for one whose PVs are made by hand.
    pub provisioner: String,
    pub waits_for_consumer: bool,
    pub allows_expansion: bool,
    pub is_default: bool,
    /// Empty unless its parameters name one.
    pub fs_type: String,
}
