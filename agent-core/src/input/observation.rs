//! Everything that the engine is told. Observations are redacted, and can be recorded.
//!
//! They and all that they hold are also the format of recordings. Later releases must read today's:
//! add variants and defaulted fields, and rename or remove nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::csi::{Method, OperationKind, Outcome, Request, Statistics};
use crate::evidence::{Severity, Signal};
use crate::ids::{CallId, PluginId, Process, ProcessId, StepId, Worker};
use crate::input::cluster::ClusterView;
use crate::input::facts::{Facts, Subject};
use crate::input::journal::OpenIncident;
use crate::input::loss::Loss;
use crate::input::step::{Action, Ending};
use crate::input::survey::Survey;
use crate::input::workload::{Inquiry, Pod};
use crate::is_default;
use crate::time::Moment;
use crate::words::Text;

/// What a text held before it was redacted. `None` leaves it to the engine to classify the text.
pub type Signals = Option<Vec<Signal>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub node: String,
    pub stall_after: Duration,
    pub minimal: bool,
    /// How long a FUSE mount may be without its daemon before the unmount. Older recordings have none.
    #[serde(default)]
    pub daemon_grace: Duration,
}

impl Settings {
    pub fn new(node: String, stall_after: Duration, minimal: bool) -> Self {
        Self { node, stall_after, minimal, daemon_grace: Duration::from_secs(5) }
    }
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
    /// The `vendor_version` that it gave with its name.
    PluginVersion {
        plugin: PluginId,
        version: String,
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
    CallEnded(CallEnded),
    /// A plugin's goroutine or thread logged or used a volume's path, or logged its id.
    Mentioned {
        plugin: ProcessId,
        worker: Worker,
        name: String,
        /// A log line can come at any point of the work, where a use of the path comes first.
        #[serde(default, skip_serializing_if = "is_default")]
        is_logged: bool,
    },
    /// Told only once a call has failed or hangs, with the time at which it was logged.
    Logged(Logged),
    StepBegan(StepBegan),
    /// All that a helper has printed: one that still runs, or whose output the plugin has published.
    StepPrinted {
        step: StepId,
        output: Text,
        #[serde(default, skip_serializing_if = "is_default")]
        signals: Signals,
    },
    StepEnded(StepEnded),
    KernelLine {
        text: Text,
        #[serde(default, skip_serializing_if = "is_default")]
        signals: Signals,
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
    /// Block devices have come, left or changed their size, by the kernel's names.
    DisksRemoved {
        names: Vec<String>,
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
    Surveyed {
        survey: Box<Survey>,
    },
    /// The greatest `sequence` that an earlier run of the agent gave an event.
    Resumed {
        last_sequence: u64,
    },
    /// Only `mountscope cluster` makes these.
    Cluster {
        view: Box<ClusterView>,
    },
    /// The journal has an incident that an earlier run of the agent left open.
    Restored {
        incident: Box<OpenIncident>,
        /// The node has booted since.
        has_rebooted: bool,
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
    pub method: Method,
    pub caller: Process,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Box<Request>,
    /// The method was worked out from the request's shape.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallEnded {
    pub call: CallId,
    pub outcome: Outcome,
    /// Those of the reply's message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signals: Signals,
    #[serde(default, skip_serializing_if = "is_default")]
    pub statistics: Option<Statistics>,
    /// The method, if only the reply has told it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<Method>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
}

impl CallEnded {
    pub fn new(call: CallId, outcome: Outcome) -> Self {
        Self { call, outcome, signals: None, statistics: None, method: None, inferred: false }
    }
}

/// What a plugin wrote to its stdout or stderr.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub plugin: ProcessId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker: Option<Worker>,
    /// The request's path or volume id that it has, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// The plugin had no more than one call open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_alone: bool,
    pub severity: Severity,
    /// Empty if the evidence is minimal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: Text,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signals: Signals,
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
    /// The plugin's goroutine or thread that made the syscall, or that forked the first helper.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker: Option<Worker>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepEnded {
    pub step: StepId,
    pub ending: Ending,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Text,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signals: Signals,
    /// A program read no more than it takes to start, so it cannot have read a device.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_nothing: bool,
    /// A syscall's arguments, if they could not all be read at its entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub amended: Option<Action>,
}

impl StepEnded {
    pub fn new(step: StepId, ending: Ending) -> Self {
        let output = Text::default();
        Self { step, ending, output, signals: None, read_nothing: false, amended: None }
    }
}

/// A path that kubelet had prepared for a volume before the agent started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeFound {
    pub driver: String,
    pub operation: OperationKind,
    pub request: Box<Request>,
    pub caller: Process,
}
