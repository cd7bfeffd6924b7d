//! What the engine puts out.

use std::time::Duration;

use crate::api;
use crate::csi::{Code, Method};
use crate::input::cluster::Question;
use crate::input::facts::{FactsRequest, Subject};
use crate::input::journal::Entry;
use crate::input::loss::Loss;
use crate::input::workload::{Object, Pod};

pub enum Output {
    Event {
        event: Box<api::Event>,
        /// The incident is new, or has a new cause.
        is_new_failure: bool,
    },
    Post(Box<Post>),
    /// Only if the engine keeps a journal.
    Journal(Box<Entry>),
    /// Ask Kubernetes why the pod waits for these volumes.
    Inquire(Box<Pod>),
    Ask(Subject, Box<FactsRequest>),
    AskCluster(Box<Question>),
    /// Tell the pod's agent that this other node has the pod's volume.
    HeldElsewhere {
        pod: Box<Object>,
        pv: String,
        node: String,
        /// Those that use it there.
        pods: Vec<String>,
    },
    /// Tell the engine when this process exits.
    WatchDaemon(u32),
    CallEnded {
        driver: String,
        method: Method,
        code: Code,
        took: Duration,
    },
    Ready {
        driver: String,
        phase: Phase,
        took: Duration,
    },
    Started {
        driver: String,
        part: Part,
        took: Duration,
    },
    /// Only while somebody watches.
    Activity(Box<api::Activity>),
    Lost(Loss),
}

/// An event for Kubernetes to show on an object. Tenants read it, so it has no evidence.
pub struct Post {
    pub object: Object,
    pub event: api::Event,
}

/// A part of the way from a pod's arrival on the node to its volume being ready.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Register,
    Attach,
    Stage,
    Publish,
    ChangeOwnership,
    Total,
}

/// A part of the time from a pod's creation to its volume being ready. No two overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    Scheduling,
    Provisioning,
    Attaching,
    Kubelet,
    Stage,
    Fsck,
    Mkfs,
    Publish,
    FsGroup,
}
