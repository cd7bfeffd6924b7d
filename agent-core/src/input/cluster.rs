//! What `mountscope cluster` is told of the Kubernetes API, and what it asks of it.
//!
//! Times are the API's: whole seconds since 1970.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::workload::Object;
use crate::api;
use crate::words::Text;

/// A change to the view, in which `None` is a removal, or an answer, in which it is a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterView {
    /// `name` is `namespace/name`, as it is for a pod.
    Claim {
        name: String,
        claim: Option<Claim>,
    },
    /// `pv` is empty for an inline volume.
    Attachment {
        pv: String,
        name: String,
        attachment: Option<Attachment>,
    },
    Node {
        name: String,
        exists: bool,
    },
    Pod {
        name: String,
        pod: Option<WaitingPod>,
    },
    /// The table is incomplete until it is `Listed`.
    Listing(Table),
    Listed(Table),
    Reachable(bool),
    Details {
        subject: Subject,
        details: Option<Box<Details>>,
    },
    /// Each lease's holder, by its namespace.
    Leases {
        search: Search,
        holders: Option<BTreeMap<String, String>>,
    },
    Candidates {
        search: Search,
        namespaces: Option<Vec<Namespace>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Claims,
    Attachments,
    Nodes,
    Pods,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub uid: String,
    /// Empty until it is bound.
    pub pv: String,
    pub is_deleted: bool,
    pub request: Option<Box<Request>>,
}

/// What a claim asks of a driver's controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Empty for a resize of a volume that no provisioner made.
    pub provisioner: String,
    pub class: String,
    pub since: u64,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// `has_node`: the scheduler has chosen one for it.
    Provision {
        has_node: bool,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attachment {
    pub uid: String,
    pub driver: String,
    pub node: String,
    pub deleted: Option<u64>,
    pub detach_error: Option<Text>,
}

/// A pod that has a node and claims, and has not started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitingPod {
    pub object: Object,
    pub node: String,
    pub claims: Vec<String>,
    pub since: u64,
}

/// What can be stuck.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Claim(String),
    Attachment { pv: String, name: String },
}

/// Each is answered exactly once.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Details(Subject, Wanted),
    /// The leases that are named [`Search::lease`].
    Leases(Search),
    /// In one namespace, or in all.
    Candidates(Search, Option<String>),
}

/// What to fetch for [`Details`]. An empty name asks for nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub events_of: Option<Object>,
    pub class: String,
    pub pv: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The latest with each reason, newest first.
    pub events: Vec<ClaimEvent>,
    pub class: Option<Class>,
    /// The names that the PV has for the volume and its claim.
    pub names: api::Volume,
    pub claim: Option<Object>,
}

/// Whoever may write in the claim's namespace can forge one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClaimEvent {
    pub reason: Reason,
    pub message: Text,
    /// A provisioner's is `DRIVER_POD_ID`.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::EnumString)]
pub enum Reason {
    Provisioning,
    ProvisioningFailed,
    UnrecognizedDataSourceKind,
    Resizing,
    VolumeResizeFailed,
    VolumeResizeSuccessful,
    FileSystemResizeRequired,
    FileSystemResizeSuccessful,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Class {
    pub provisioner: String,
    pub waits_for_consumer: bool,
    pub allows_expansion: bool,
}

/// For the sidecar that does one job for a driver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Search {
    pub driver: String,
    pub job: Job,
}

/// Its name is in its container's name or image.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::AsRefStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Job {
    Provisioner,
    Resizer,
}

impl Search {
    /// The driver's name as the sidecars put it into an object's.
    pub fn dashed_driver(&self) -> String {
        self.driver.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    }

    pub fn lease(&self) -> String {
        match self.job {
            Job::Provisioner => self.dashed_driver(),
            Job::Resizer => format!("external-resizer-{}", self.dashed_driver()),
        }
    }
}

/// One that has pods which look as if they did the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Namespace {
    pub name: String,
    /// It has a pod that Pod Security's baseline level would refuse.
    pub reaches_nodes: bool,
    pub candidates: Vec<Candidate>,
}

impl Namespace {
    /// A tenant can make a pod and a Lease that look like the driver's, but not here.
    pub fn is_trusted(&self) -> bool {
        self.reaches_nodes || self.name == "kube-system"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Candidate {
    pub pod: String,
    pub container: String,
    pub image: String,
    pub is_running: bool,
    /// In its labels, arguments or environment. Those can hold secrets, so they are not kept.
    pub names_driver: bool,
}
