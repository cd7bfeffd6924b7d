//! What the engine is told of the Kubernetes API, and what it asks of it.
//!
//! Times are the API's: whole seconds since 1970.

mod deployed;
mod details;
mod rows;

use serde::{Deserialize, Serialize};

pub use self::deployed::*;
pub use self::details::*;
pub use self::rows::*;

/// A change to the view, in which `None` is a removal, or an answer, in which it is a failure.
/// An object in a namespace is named `namespace/name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterView {
    Claim {
        name: String,
        claim: Option<Claim>,
    },
    Volume {
        name: String,
        volume: Option<Volume>,
    },
    /// `pv` is empty for an inline volume.
    Attachment {
        pv: String,
        name: String,
        attachment: Option<Attachment>,
    },
    Node {
        name: String,
        node: Option<Node>,
    },
    Pod {
        name: String,
        pod: Option<Pod>,
    },
    Snapshot {
        name: String,
        snapshot: Option<Snapshot>,
    },
    Class {
        name: String,
        class: Option<Class>,
    },
    /// A CSIDriver object.
    Driver {
        name: String,
        exists: bool,
    },
    Controller {
        name: String,
        pod: Option<ControllerPod>,
    },
    /// A namespace with a pod that reaches its node, and the kinds of node plugin that it has.
    Privileged {
        namespace: String,
        plugins: Option<Vec<Traits>>,
    },
    /// The table is incomplete until it is `Listed`.
    Listing(Table),
    Listed(Table),
    Reachable(bool),
    Details {
        subject: Subject,
        details: Option<Box<Details>>,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Claims,
    Volumes,
    Attachments,
    Nodes,
    /// Those with claims.
    Pods,
    /// The drivers' pods.
    Controllers,
    Classes,
    Drivers,
    Snapshots,
}

/// What can be stuck.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Claim(String),
    Pod(String),
    Snapshot(String),
    Volume(String),
    Attachment { pv: String, name: String },
    Node(String),
}
