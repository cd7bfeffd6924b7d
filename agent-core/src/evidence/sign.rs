//! What a line of text can show. `signatures.yaml` has the patterns for each.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Sign {
    NoSuchFile,
    /// It is the source of a mount that is missing, and not its target.
    NoSuchSource,
    /// Loose words for a disk that is not there.
    NoSuchDisk,
    NoMultipathMap,
    /// A logical volume is not active.
    Inactive,
    Busy,
    ReadOnly,
    NoSpace,
    NotEmpty,
    Exists,
    IoError,
    /// The same from the kernel's block layer, which no damage to a filesystem causes.
    BlockIoError,
    /// EACCES, which can come from a server or from the node itself.
    Denied,
    NotPermitted,
    /// A server has refused a client or its credentials.
    Unauthorized,
    Unreachable,
    /// The client has refused the server's TLS.
    Untrusted,
    BackendFailure,
    /// A quota or a pool.
    UsedUp,
    NoSuchShare,
    /// The backend lacks the volume, or its pool.
    NoSuchVolume,
    BadParameter,
    /// Loose words for a value that is rejected. They count only with gRPC's InvalidArgument.
    FaultyValue,
    ServiceDown,
    NoSuchModule,
    /// Loose words for an iSCSI or NVMe session that did not come about.
    LoginFailed,
    /// iscsiadm has no interface of the name that it was given.
    NoSuchInterface,
    /// iscsiadm cannot parse a file of its database.
    BadRecord,
    KeyRejected,
    AlreadyDone,
    /// What was to be closed or disconnected already is.
    AlreadyGone,
    DeadMount,
    /// The same of a file, so that no socket can be meant.
    DeadFile,
    NotMounted,
    TooSmall,
    /// A device is smaller than the filesystem on it.
    Truncated,
    /// The plugin objects to the type that it has found.
    OtherFormat,
    Corrupt,
    LockedElsewhere,
    NoSuchProgram,
    NoSuchFilesystem,
    BadOption,
    /// A mount helper blames the syscall, whether or not it has made one.
    MountCallFailed,
    UnknownFeatures,
    DuplicateUuid,
    /// mkfs says what it is about to overwrite.
    HadFilesystem,
    /// blkid could not probe the device.
    ProbeError,
    // The rest are the kernel's, about what is mounted.
    /// A filesystem has gone read-only or shut down.
    Aborted,
    TransferFailed,
    Damaged,
    /// Or unmounted. Either way, its earlier trouble is over.
    MountedAfresh,
    Resized,
    PoolFull,
    /// A filesystem has given up for lack of its own space.
    FilesystemFull,
    ServerSilent,
    /// A soft mount has given up on a request. No line tells of the server's return.
    ServerTimedOut,
    ServerBack,
    /// Some session or path to a remote disk has failed or come back.
    PathChanged,
    Evicted,
    HungTask,
    Suppressed,
}

impl Sign {
    /// Whether a line with this sign is about the paths in it.
    pub(super) fn is_about_paths(self) -> bool {
        use Sign::*;
        matches!(self, NoSuchFile | Busy | DeadMount | NoSpace | ReadOnly | NotEmpty | Exists)
    }

    /// Whether it puts the fault in a server or in the request.
    pub(crate) fn is_beyond_the_node(self) -> bool {
        use Sign::*;
        matches!(
            self,
            Unauthorized | Unreachable | Untrusted | BackendFailure | UsedUp | BadParameter
        )
    }
}
