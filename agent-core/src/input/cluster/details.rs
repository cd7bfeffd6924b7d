//! What is fetched only for a subject that has waited too long.

use serde::{Deserialize, Serialize};

use super::{Source, Subject};
use crate::api;
use crate::input::workload::Object;
use crate::words::Text;

/// Each is answered exactly once.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub subject: Subject,
    pub wanted: Wanted,
}

/// What to fetch for [`Details`]. An empty name asks for nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub events_of: Option<Object>,
    pub pv: String,
    pub source: Option<Source>,
    /// The Leases of this name, and Kubernetes' version.
    pub lease: String,
    pub rights: Vec<Right>,
    /// PVs, for the nodes that can have them.
    pub placements_of: Vec<String>,
    /// Nodes, for how many volumes they take.
    pub limits_of: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The latest with each reason, newest first.
    pub events: Vec<ObjectEvent>,
    /// The names that the PV has for the volume and its claim.
    pub names: api::Volume,
    pub claim: Option<Object>,
    pub is_pv_missing: bool,
    pub source: Option<SourceState>,
    /// `None` if they may not be listed.
    pub leases: Option<Vec<Lease>>,
    /// The minor version, or 0.
    pub kubernetes: u32,
    pub denied: Vec<Right>,
    pub placements: Vec<Placement>,
    pub limits: Vec<Limit>,
    /// What the asker may not read, in words.
    pub unread: Vec<String>,
}

/// Whoever may write in the object's namespace can forge one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectEvent {
    pub reason: Reason,
    pub message: Text,
    /// A provisioner's is `DRIVER_HOSTNAME_ID`.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::EnumString)]
pub enum Reason {
    FailedBinding,
    Provisioning,
    ProvisioningFailed,
    UnrecognizedDataSourceKind,
    Resizing,
    VolumeResizeFailed,
    VolumeResizeSuccessful,
    FileSystemResizeRequired,
    FileSystemResizeSuccessful,
    VolumeFailedDelete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    Ready,
    Missing,
    Deleted,
    /// With a snapshot's own error.
    NotReady(Option<Text>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub namespace: String,
    pub holder: String,
    /// Unless it is renewed before.
    pub expires: Option<u64>,
    /// How long a renewal lasts.
    pub seconds: u64,
}

/// One that a ServiceAccount needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Right {
    /// As `namespace:name`.
    pub account: String,
    pub verb: String,
    /// As kubectl spells it: `resource.group/subresource`.
    pub resource: String,
    /// Each is empty for all.
    pub namespace: String,
    pub name: String,
}

/// Where a PV can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub pv: String,
    /// Its node affinity, as label selectors of which a node must match one.
    pub selectors: Vec<String>,
    /// Some of those nodes, the usable ones first, each with what makes it unusable.
    pub nodes: Vec<(String, Option<String>)>,
    pub has_more: bool,
}

/// How many volumes of a driver a node takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limit {
    pub node: String,
    pub driver: String,
    pub volumes: usize,
}

/// One of a container's log. Only `explain` reads those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogLine {
    pub source: LogSource,
    pub time: u64,
    pub text: Text,
    /// It names the subject.
    pub is_about_it: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct LogSource {
    /// As `namespace/name`.
    pub pod: String,
    pub container: String,
    /// The run that has crashed.
    pub is_previous: bool,
}
