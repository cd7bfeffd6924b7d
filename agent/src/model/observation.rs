//! Everything that the engine is told. Observations are redacted, and can be recorded.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::csi::{Operation, Outcome, Request};
use super::facts::{Facts, Subject};
use super::loss::Loss;
use super::step::{Action, Ending};
use super::time::Moment;
use super::workload::{Inquiry, Pod};
use crate::is_default;
use crate::redact::Text;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $number);
    )*};
}

ids! {
    /// A plugin's socket path, which outlasts its restarts.
    PluginId(u32);
    CallId(u64);
    /// Rises with the time at which a step began.
    StepId(u64);
    /// A process's id in the initial PID namespace, which procfs may not show.
    ProcessId(u32);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    /// Its id in the agent's PID namespace, or 0.
    pub pid: u32,
    pub mount_namespace: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub node: String,
    pub stall_after: Duration,
    pub minimal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamped {
    pub at: Moment,
    #[serde(flatten)]
    pub what: Observation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Observation {
    /// The wall clock, at the start and whenever it has stepped.
    Clock {
        unix_nanos: u64,
    },
    /// Time passed, and timers were due.
    Tick,
    /// `namespaces` are the mount namespaces in which kubelet may do its own mounts.
    KubeletRoots {
        roots: Vec<String>,
        namespaces: Vec<u32>,
    },
    /// A registration socket told kubelet of a driver.
    Registering {
        driver: String,
    },
    Registered {
        driver: String,
        refusal: Option<Text>,
    },
    PluginFound {
        plugin: PluginId,
        socket: String,
    },
    /// `None` when the plugin was asked and did not say.
    PluginNamed {
        plugin: PluginId,
        driver: Option<String>,
    },
    PluginServing {
        plugin: PluginId,
        process: Process,
    },
    /// The process speaks HTTP/2 to another, for which it may be a proxy.
    PluginRelays {
        process: ProcessId,
        backend: u32,
    },
    PluginExited {
        process: ProcessId,
        ending: Ending,
    },
    /// The socket is gone, belongs to an excluded driver, or is the far side of a proxy.
    PluginRemoved {
        plugin: PluginId,
    },
    CallBegan(CallBegan),
    CallEnded {
        call: CallId,
        outcome: Outcome,
        /// The method, if only the reply has told it.
        #[serde(default, skip_serializing_if = "is_default")]
        method: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        inferred: bool,
    },
    StepBegan(StepBegan),
    /// All that a helper that is still running has printed.
    StepPrinted {
        step: StepId,
        output: Text,
    },
    StepEnded(StepEnded),
    KernelLine {
        text: Text,
    },
    /// A caller changed the owner of a file below this mount point.
    Chowned {
        path: String,
    },
    VolumeFound(VolumeFound),
    /// A process that the engine asked to have watched has exited.
    DaemonExited {
        pid: u32,
    },
    /// The Kubernetes API is used, and will list the node's pods.
    PodsAwaited,
    /// `age` is how long it had been on the node, the first time that it is seen.
    PodSeen {
        pod: Box<Pod>,
        age: Duration,
    },
    PodsListed,
    PodInquired {
        uid: String,
        inquiries: Vec<Inquiry>,
    },
    /// The drivers in the node's CSINode.
    DriversListed {
        drivers: Vec<String>,
    },
    Answered {
        subject: Subject,
        facts: Box<Facts>,
    },
    Lost {
        loss: Loss,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallBegan {
    pub call: CallId,
    pub plugin: PluginId,
    pub method: String,
    pub caller: Process,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Box<Request>,
    /// The method was worked out from the request's shape.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepBegan {
    pub step: StepId,
    /// The helper that made this step, or the syscall that opened its descriptor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<StepId>,
    pub process: Process,
    /// The plugin's process, if the step is its or a descendant's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plugin: Option<ProcessId>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepEnded {
    pub step: StepId,
    pub ending: Ending,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Text,
    /// A program read no more than it takes to start, so it cannot have read a device.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_nothing: bool,
    /// A syscall's arguments, if they could not all be read at its entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub amended: Option<Action>,
}

impl StepEnded {
    pub fn new(step: StepId, ending: Ending) -> Self {
        Self { step, ending, output: Text::default(), read_nothing: false, amended: None }
    }
}

/// A path that kubelet had prepared for a volume before the agent started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeFound {
    pub driver: String,
    pub operation: Operation,
    pub request: Box<Request>,
    pub caller: Process,
}
