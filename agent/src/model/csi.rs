//! CSI calls, as far as the agent knows them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::redact::Text;

/// The method of a call that could not be told.
pub const UNKNOWN_METHOD: &str = "unknown";

/// What an incident is about. A volume has at most one open incident for each, and each workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Stage,
    Publish,
    Unpublish,
    Unstage,
    Expand,
    Format,
    ChangeOwnership,
    Register,
    Provision,
    Attach,
    Detach,
}

impl Operation {
    pub fn of(method: &str) -> Option<Self> {
        Some(match method {
            "NodeStageVolume" => Self::Stage,
            "NodePublishVolume" => Self::Publish,
            "NodeUnpublishVolume" => Self::Unpublish,
            "NodeUnstageVolume" => Self::Unstage,
            "NodeExpandVolume" => Self::Expand,
            "CreateVolume" => Self::Provision,
            "ControllerPublishVolume" => Self::Attach,
            "ControllerUnpublishVolume" => Self::Detach,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stage => "stage",
            Self::Publish => "publish",
            Self::Unpublish => "unpublish",
            Self::Unstage => "unstage",
            Self::Expand => "expand",
            Self::Format => "format",
            Self::ChangeOwnership => "change_ownership",
            Self::Register => "register",
            Self::Provision => "provision",
            Self::Attach => "attach",
            Self::Detach => "detach",
        }
    }

    pub fn is_controllers(self) -> bool {
        matches!(self, Self::Provision | Self::Attach | Self::Detach)
    }

    pub fn mounts(self) -> bool {
        matches!(self, Self::Stage | Self::Publish)
    }

    pub fn unmounts(self) -> bool {
        matches!(self, Self::Unstage | Self::Unpublish)
    }

    /// The operation that undoes this one, or that this one undoes.
    pub fn opposite(self) -> Option<Self> {
        match self {
            Self::Stage => Some(Self::Unstage),
            Self::Unstage => Some(Self::Stage),
            Self::Publish => Some(Self::Unpublish),
            Self::Unpublish => Some(Self::Publish),
            Self::Attach => Some(Self::Detach),
            Self::Detach => Some(Self::Attach),
            _ => None,
        }
    }
}

/// A gRPC status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code(pub u8);

impl Code {
    pub const OK: Self = Self(0);
    pub const CANCELED: Self = Self(1);
    pub const UNKNOWN: Self = Self(2);
    pub const DEADLINE_EXCEEDED: Self = Self(4);
    pub const NOT_FOUND: Self = Self(5);
    pub const ABORTED: Self = Self(10);
    pub const INTERNAL: Self = Self(13);
    pub const UNAVAILABLE: Self = Self(14);

    pub const LAST: Self = Self(16);
    /// A failure whose code was sent as an index from before the agent.
    pub const UNREAD: Self = Self(255);

    /// As grpc-go spells them, so that they match kubelet's metrics and events.
    pub fn name(self) -> &'static str {
        const NAMES: [&str; 17] = [
            "OK",
            "Canceled",
            "Unknown",
            "InvalidArgument",
            "DeadlineExceeded",
            "NotFound",
            "AlreadyExists",
            "PermissionDenied",
            "ResourceExhausted",
            "FailedPrecondition",
            "Aborted",
            "OutOfRange",
            "Unimplemented",
            "Internal",
            "Unavailable",
            "DataLoss",
            "Unauthenticated",
        ];
        NAMES.get(usize::from(self.0)).unwrap_or(&"unknown")
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The harmless part of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    #[serde(skip_serializing_if = "is_default")]
    pub volume_id: String,
    /// The path that the call acts on, as the plugin is told it.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// The staging path of a call that acts on another.
    #[serde(skip_serializing_if = "is_default")]
    pub staging: String,
    #[serde(skip_serializing_if = "is_default")]
    pub fs_type: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub block: bool,
    /// By the `readonly` field, the access mode or a mount flag.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// Values from the contexts that may name the volume's device or server.
    #[serde(skip_serializing_if = "is_default")]
    pub clues: Vec<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub claim: String,
    /// The node that a controller is to attach to or detach from, by the plugin's id for it.
    #[serde(skip_serializing_if = "is_default")]
    pub node: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Replied {
        code: Code,
        #[serde(default, skip_serializing_if = "is_default")]
        message: Text,
    },
    /// The caller stopped waiting. The plugin may still be at work.
    Abandoned { past_deadline: bool },
    /// The plugin closed the stream or the connection without a reply.
    Dropped,
    /// Bytes were lost, so nothing is known.
    Unseen,
}

impl Outcome {
    /// The code that the caller got.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Replied { code, .. } => Some(*code),
            Self::Abandoned { past_deadline: true } => Some(Code::DEADLINE_EXCEEDED),
            Self::Abandoned { past_deadline: false } => Some(Code::CANCELED),
            Self::Dropped => Some(Code::UNAVAILABLE),
            Self::Unseen => None,
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Replied { message, .. } => message,
            _ => "",
        }
    }
}
