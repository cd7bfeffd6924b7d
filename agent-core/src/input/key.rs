//! What an incident is about. These types are also part of the journal's format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::workload::Object;
use crate::api;
use crate::csi::OperationKind;
use crate::ids::Process;

/// What makes retries one incident. It has nothing that a restart of the agent changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub driver: String,
    pub volume: String,
    pub operation: OperationKind,
    /// A pod's UID or a node's name, if the operation is done once for each.
    pub workload: String,
}

impl Key {
    pub fn is_for_volume(&self, other: &Self) -> bool {
        self.driver == other.driver && self.volume == other.volume
    }

    /// The key of an operation that is done once for this volume.
    pub fn for_volume(&self, operation: OperationKind) -> Self {
        Self { operation, workload: String::new(), ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A call or a mount that is retried.
    Call,
    /// How things stand.
    #[default]
    State,
    /// A pod waits, and no call is made.
    Wait,
    /// A claim or an attachment waits for a driver's controller.
    Cluster,
}

/// Where an Event goes, with only the names that its readers may know.
pub type Target = (Object, api::Volume);

/// Where to look for evidence that an incident is over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub origin: Origin,
    pub place: String,
    /// A failed call stops paging when it has not been tried for this long.
    pub expires_after: Option<Duration>,
    /// The directory that goes with the workload, and a process that sees it.
    pub workload_directory: Option<(String, Process)>,
    /// By this the agent can tell that the operation succeeded while it could not see.
    pub left: Option<PathState>,
}

/// How a failed call left its path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathState {
    pub path: String,
    pub caller: Process,
    pub is_mounted: bool,
}
