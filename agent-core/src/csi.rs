//! CSI calls, as far as the agent knows them.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{AsRefStr, Display, EnumString};

use crate::is_default;
use crate::words::Text;

/// The methods about which the agent knows more than their name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, EnumString, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Method {
    NodeStageVolume,
    NodePublishVolume,
    NodeUnpublishVolume,
    NodeUnstageVolume,
    NodeExpandVolume,
    NodeGetVolumeStats,
    NodeGetVolumeHealth,
    CreateVolume,
    ControllerPublishVolume,
    ControllerUnpublishVolume,
    GetPluginInfo,
    /// The connection is older than the agent, and the request's shape does not tell.
    #[strum(serialize = "unknown")]
    Unknown,
    #[strum(default)]
    Other(String),
}

impl Method {
    /// The operation that a call is an attempt at, and the number of its request's `secrets` field.
    fn entry(&self) -> (Option<OperationKind>, Option<u32>) {
        use OperationKind::*;
        match self {
            Self::NodeStageVolume => (Some(Stage), Some(5)),
            Self::NodePublishVolume => (Some(Publish), Some(7)),
            Self::NodeUnpublishVolume => (Some(Unpublish), None),
            Self::NodeUnstageVolume => (Some(Unstage), None),
            Self::NodeExpandVolume => (Some(Expand), Some(6)),
            Self::CreateVolume => (Some(Provision), Some(5)),
            Self::ControllerPublishVolume => (Some(Attach), Some(5)),
            Self::ControllerUnpublishVolume => (Some(Detach), Some(3)),
            Self::NodeGetVolumeStats | Self::NodeGetVolumeHealth => (None, None),
            Self::GetPluginInfo | Self::Unknown => (None, None),
            Self::Other(name) => (None, secrets_field_of_other(name)),
        }
    }

    pub fn operation(&self) -> Option<OperationKind> {
        self.entry().0
    }

    pub fn secrets_field(&self) -> Option<u32> {
        self.entry().1
    }
}

fn secrets_field_of_other(method: &str) -> Option<u32> {
    match method {
        "NodeGetStorageHealth" => Some(1),
        "DeleteVolume" | "ControllerModifyVolume" | "DeleteSnapshot" | "GetSnapshot" => Some(2),
        "ControllerGetVolumeHealth" => Some(2),
        "ControllerExpandVolume" | "CreateSnapshot" | "ControllerListVolumeHealth" => Some(3),
        _ if method.ends_with("VolumeGroupSnapshot") => Some(3),
        "GetMetadataAllocated" => Some(4),
        "ValidateVolumeCapabilities" | "ListSnapshots" | "GetMetadataDelta" => Some(5),
        _ => None,
    }
}

impl From<String> for Method {
    fn from(name: String) -> Self {
        name.parse().unwrap_or(Self::Other(name))
    }
}

impl From<Method> for String {
    fn from(method: Method) -> Self {
        method.to_string()
    }
}

/// What an incident is about. A volume has at most one open incident for each, and each workload.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, AsRefStr, Display, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OperationKind {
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
    /// The time for which a volume is mounted.
    Use,
    /// These are seen only in the Kubernetes API.
    Bind,
    Schedule,
    Delete,
    Snapshot,
}

impl OperationKind {
    /// Whether its path has a mount once it has succeeded. `None` if it changes no mount.
    pub fn leaves_mounted(self) -> Option<bool> {
        (self.mounts() || self.unmounts()).then(|| self.mounts())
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
    pub const INVALID_ARGUMENT: Self = Self(3);
    pub const DEADLINE_EXCEEDED: Self = Self(4);
    pub const NOT_FOUND: Self = Self(5);
    pub const PERMISSION_DENIED: Self = Self(7);
    pub const ABORTED: Self = Self(10);
    pub const UNIMPLEMENTED: Self = Self(12);
    pub const INTERNAL: Self = Self(13);
    pub const UNAVAILABLE: Self = Self(14);
    pub const UNAUTHENTICATED: Self = Self(16);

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
    /// It is declared in its pod, and goes with it.
    #[serde(skip_serializing_if = "is_default")]
    pub inline: bool,
    /// Values from the contexts that may name the volume's device or server.
    #[serde(skip_serializing_if = "is_default")]
    pub clues: Vec<Text>,
    /// The disk's number on its SCSI target, if a context gives it.
    #[serde(skip_serializing_if = "is_default")]
    pub lun: Option<u32>,
    /// The bytes that an expansion asks for.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: u64,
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
}

/// A reply to NodeGetVolumeStats or NodeGetVolumeHealth.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistics {
    #[serde(skip_serializing_if = "is_default")]
    pub total_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub used_bytes: u64,
    /// A driver may leave it out, so 0 alone does not mean full.
    #[serde(skip_serializing_if = "is_default")]
    pub available_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub inodes_exhausted: bool,
    /// The driver's message, if it calls the volume abnormal.
    #[serde(skip_serializing_if = "is_default")]
    pub abnormal: Option<Text>,
}

impl Statistics {
    /// Filesystems refuse writes a little before the end, and keep up to a twelfth for root.
    pub fn is_out_of_space(&self) -> bool {
        let last_bytes =
            (self.total_bytes / 100).clamp(1 << 20, 16 << 20).min(self.total_bytes / 10);
        let unused = self.total_bytes.saturating_sub(self.used_bytes);
        let is_given = self.available_bytes > 0 || unused <= self.total_bytes / 12;
        let free = if is_given { self.available_bytes } else { unused };
        self.used_bytes > 0 && free < last_bytes
    }
}

/// The name, if the specification allows it.
pub fn valid_driver_name(name: &[u8]) -> Option<String> {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._/".contains(byte);
    ((1..=63).contains(&name.len()) && name.iter().all(allowed))
        .then(|| String::from_utf8_lossy(name).into_owned())
}
