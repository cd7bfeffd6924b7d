//! What can be found of a subject that waits. The causes go by these types.

use std::time::Duration;

use super::binding::Unbound;
use super::deployment::Deployment;
use super::scheduling::FullNode;
use crate::input::cluster::{Job, LogLine, Placement, Source, SourceState, Stage, Subject};
use crate::input::key::{Key, Target};
use crate::input::workload::Object;
use crate::words::Text;

/// What Events and statuses show of a sidecar.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Silent,
    Working,
    Failing(Text),
}

/// What a driver's controller is to do.
#[derive(Clone, Debug)]
pub enum Goal {
    Provision,
    Resize {
        capacity: String,
        asked: String,
    },
    Attach {
        node: String,
    },
    /// `blocked` are the pods that wait for the volume on other nodes.
    Detach {
        node: String,
        is_orphan: bool,
        blocked: Vec<String>,
    },
    Delete,
    Snapshot {
        has_content: bool,
    },
}

impl Goal {
    pub fn job(&self) -> Job {
        match self {
            Self::Provision | Self::Delete => Job::Provisioner,
            Self::Resize { .. } => Job::Resizer,
            Self::Attach { .. } | Self::Detach { .. } => Job::Attacher,
            Self::Snapshot { .. } => Job::Snapshotter,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Task {
    pub goal: Goal,
    pub driver: String,
    pub progress: Progress,
    pub deployment: Deployment,
    /// The lines that matter of the controller's logs, if they were read.
    pub log: Vec<LogLine>,
    /// Nothing waits for it yet.
    pub is_standing: bool,
}

/// What keeps an object that is being deleted.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub finalizers: Vec<String>,
    /// For a claim.
    pub pods: Vec<(String, Stage)>,
    /// For a PV.
    pub claim: Option<String>,
    pub attached_to: Vec<String>,
    /// For a pod: its node, and whether that is silent.
    pub node: Option<(String, bool)>,
}

#[derive(Clone, Debug)]
pub enum Stall {
    Controller(Box<Task>),
    Populator {
        kind: String,
        is_unrecognised: bool,
    },
    Source(Source, SourceState),
    Unbound(Unbound),
    /// These keep a pod from being scheduled. `message` is the scheduler's.
    NoClaim {
        claim: String,
        nearest: Option<String>,
        is_deleted: bool,
    },
    Taken {
        claim: String,
        user: String,
        node: String,
    },
    NoSlot {
        nodes: Vec<FullNode>,
        message: String,
    },
    Misplaced {
        placements: Vec<Placement>,
        message: String,
    },
    NoPlace {
        claim: String,
        is_static: bool,
        message: String,
    },
    NoCapacity {
        claim: String,
        driver: String,
        bytes: u64,
    },
    /// With kubelet's reason for a container that it cannot create.
    Refused(Text),
    Held(Held),
    LostNode {
        volumes: usize,
        pods: Vec<String>,
    },
    /// It can last for hours with nothing wrong.
    Idle,
}

/// All that is known of a subject that waits.
#[derive(Clone, Debug)]
pub struct Examined {
    pub key: Key,
    pub subject: Subject,
    pub age: Duration,
    pub stall: Stall,
    /// Where its Events go. Its own object comes first, and the names beside that are the event's.
    pub targets: Vec<Target>,
}

impl Examined {
    pub fn object(&self) -> &Object {
        &self.targets[0].0
    }

    pub fn task(&self) -> Option<&Task> {
        if let Stall::Controller(task) = &self.stall { Some(task) } else { None }
    }

    /// Empty unless it is about one node.
    pub fn node(&self) -> &str {
        match (&self.subject, self.task().map(|task| &task.goal)) {
            (Subject::Node(node), _)
            | (_, Some(Goal::Attach { node } | Goal::Detach { node, .. })) => node,
            _ => "",
        }
    }
}
