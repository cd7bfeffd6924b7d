//! The journal: what outlasts the agent. `docs/events.md` has the format.
//!
//! Later releases must read today's lines: add variants and defaulted fields, and rename or remove nothing.

use serde::{Deserialize, Serialize};

use crate::csi::{OperationKind, Request};
use crate::ids::Process;
use crate::input::facts;
use crate::input::key::{Key, Scope, Target};
use crate::words::Text;
use crate::{api, is_default};

pub const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub mountscope_journal: u32,
    /// The kernel's id for the boot during which it was written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot: String,
    /// It was written under `--evidence minimal`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub minimal: bool,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Entry {
    Open(Box<OpenIncident>),
    /// With the advice and the steps that it had last.
    Resolved {
        event: api::Event,
    },
    /// An operation that went well, or a volume's whole start.
    Succeeded {
        event: api::Event,
    },
    /// A workload's mount was checked, or an incident that has lapsed is still not resolved.
    Checked {
        event: api::Event,
    },
    /// A run of mkfs has begun.
    Formatting {
        event: api::Event,
    },
    Formatted {
        event: api::Event,
    },
    Recording(Recording),
    /// The greatest `sequence` that any event has had.
    Sequence {
        last: u64,
    },
}

/// All that a later run of the agent needs to go on with an incident.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenIncident {
    pub event: api::Event,
    pub key: Key,
    pub for_tenant: String,
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "is_default")]
    pub had_directory: bool,
    /// Where its Events are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub targets: Vec<Target>,
    /// It no longer pages, though nothing has shown it to be over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_lapsed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<MountedPath>,
    /// What an expansion asked for, and the most that the filesystem has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizes: Option<(u64, Option<u64>)>,
}

/// A path at which an operation on the incident's volume had succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MountedPath {
    pub operation: OperationKind,
    pub request: Request,
    pub caller: Process,
    /// The incident is about this very path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_wrong: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: Option<facts::Mount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken_from: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub symptom: Option<Text>,
}

/// The observations from which an incident got its cause.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    pub incident: String,
    pub time: String,
    /// As `uname -r` prints it.
    pub kernel: String,
    /// A recording's header and observations. They are not typed, so that any release can pass them on.
    pub lines: Vec<serde_json::Value>,
}

impl Entry {
    pub fn event(&self) -> Option<&api::Event> {
        match self {
            Self::Open(open) => Some(&open.event),
            Self::Resolved { event }
            | Self::Succeeded { event }
            | Self::Checked { event }
            | Self::Formatting { event }
            | Self::Formatted { event } => Some(event),
            Self::Recording(_) | Self::Sequence { .. } => None,
        }
    }

    /// For an agent under `--evidence minimal`, which must not repeat what an earlier run was allowed to keep.
    pub fn without_evidence(mut self) -> Option<Self> {
        const WITHHELD: &str = "The details are withheld, because they were recorded before --evidence minimal was set.";
        let event = match &mut self {
            Self::Recording(_) => return None,
            Self::Sequence { .. } => return Some(self),
            Self::Open(open) => {
                (open.for_tenant, open.event.summary) = (WITHHELD.to_owned(), WITHHELD.to_owned());
                for path in &mut open.paths {
                    path.request.clues.clear();
                    path.symptom = path.symptom.take().map(|_| Text::default());
                }
                &mut open.event
            }
            Self::Resolved { event } => {
                event.summary = WITHHELD.to_owned();
                event
            }
            Self::Succeeded { event }
            | Self::Checked { event }
            | Self::Formatting { event }
            | Self::Formatted { event } => event,
        };
        event.steps_omitted += std::mem::take(&mut event.steps).len() as u32;
        if let Some(call) = &mut event.call {
            call.message.clear();
        }
        Some(self)
    }
}
