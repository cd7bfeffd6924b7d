//! Where something can be missed: the `stage` label of `mountscope_lost_total`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Ring,
    NodeQuota,
    Unreadable,
    KernelMap,
    Hook,
    Connection,
    Message,
    KernelLog,
    PluginLog,
    Table,
    Survey,
    Stdout,
    Recording,
    KubernetesEvent,
    Journal,
    JournalDamage,
}

impl Loss {
    pub const ALL: [Self; 16] = [
        Self::Ring,
        Self::NodeQuota,
        Self::Unreadable,
        Self::KernelMap,
        Self::Hook,
        Self::Connection,
        Self::Message,
        Self::KernelLog,
        Self::PluginLog,
        Self::Table,
        Self::Survey,
        Self::Stdout,
        Self::Recording,
        Self::KubernetesEvent,
        Self::Journal,
        Self::JournalDamage,
    ];

    /// The label, and what was missed.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Ring => ("ring", "records of CSI sockets and plugins, as the ring was full"),
            Self::NodeQuota => {
                ("node_quota", "records of other processes and of plugins' logs, over their quota")
            }
            Self::Unreadable => ("unreadable", "reads of a process's memory"),
            Self::KernelMap => ("kernel_map", "entries of full kernel maps"),
            Self::Hook => ("hook", "runs of a hook that the kernel skipped"),
            Self::Connection => ("connection", "connections that could not be decoded"),
            Self::Message => {
                ("message", "requests that were too large, compressed, malformed or not seen")
            }
            Self::KernelLog => ("kernel_log", "lines of the kernel's log"),
            Self::PluginLog => ("plugin_log", "stretches of a plugin's log, over its share"),
            Self::Table => ("table", "entries of the agent's full tables and queues"),
            Self::Survey => ("survey", "checks of the node that timed out and were repeated"),
            Self::Stdout => ("stdout", "events that stdout did not take"),
            Self::Recording => ("recording", "observations that were not recorded"),
            Self::KubernetesEvent => ("kubernetes_event", "Kubernetes Events that were not posted"),
            Self::Journal => ("journal", "lines of the journal that were not written"),
            Self::JournalDamage => ("journal_damage", "lines of the journal that were damaged"),
        }
    }

    /// Whether a call's steps may be missing because of it.
    pub fn hides_steps(self) -> bool {
        matches!(self, Self::Ring | Self::KernelMap | Self::Hook | Self::Table)
    }
}
