//! Phrases that show what went wrong: the C library's for each errno, and those of the kernel and
//! the standard tools. None is any driver's own.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    NoSuchFile,
    Busy,
    ReadOnly,
    IoError,
    Denied,
    Unreachable,
    DeadMount,
    TooSmall,
    Corrupt,
    LockedElsewhere,
    NoSuchProgram,
    NoSuchFilesystem,
    BadOption,
    UnknownFeatures,
    DuplicateUuid,
}

/// In lower case.
const PHRASES: &[(Sign, &[&str])] = &[
    (
        Sign::NoSuchFile,
        &["no such file or directory", "does not exist", "no such device or address"],
    ),
    (
        Sign::Busy,
        &[
            "resource busy",
            "is apparently in use",
            "is in use",
            "target is busy",
            "device is busy",
            "is mounted; will not",
            "contains a mounted filesystem",
        ],
    ),
    (Sign::ReadOnly, &["read-only file system", "write-protected", "write access unavailable"]),
    (
        Sign::IoError,
        &["input/output error", "i/o error", "critical medium error", "critical target error"],
    ),
    (Sign::Denied, &["permission denied", "access denied", "operation not permitted"]),
    (
        Sign::Unreachable,
        &[
            "connection refused",
            "connection timed out",
            "no route to host",
            "network is unreachable",
            "host is down",
            "failed to resolve server",
            "could not resolve address",
            "name or service not known",
            "failure in name resolution",
            "not responding",
        ],
    ),
    (
        Sign::DeadMount,
        &[
            "transport endpoint is not connected",
            "stale file handle",
            "stale nfs file handle",
            "socket not connected",
        ],
    ),
    (Sign::TooSmall, &["too small", "must be larger than", "not enough space to build"]),
    (
        Sign::Corrupt,
        &[
            "structure needs cleaning",
            "unexpected inconsistency",
            "corruption detected",
            "metadata crc error",
            "run xfs_repair",
            "run e2fsck",
            "group descriptors corrupted",
            "root inode unallocated",
            "get root inode failed",
        ],
    ),
    (
        Sign::LockedElsewhere,
        &[
            "is still being used",
            "has watchers",
            "has a watcher",
            "reservation conflict",
            "locked by another",
            "held by another",
            "in use by another",
            "attached to another",
            "failed to request exclusive lock",
            "device is currently active on another node",
        ],
    ),
    (
        Sign::NoSuchProgram,
        &["executable file not found", "command not found", "might need a /sbin/mount."],
    ),
    (
        Sign::NoSuchFilesystem,
        &["unknown filesystem type", "filesystem not supported by the system"],
    ),
    (
        Sign::BadOption,
        &[
            "unknown parameter",
            "bad value for",
            "unexpected value for",
            "unrecognized mount option",
            "unknown mount option",
            "incorrect mount option",
            "unknown option",
        ],
    ),
    (
        Sign::UnknownFeatures,
        &[
            "unsupported optional features",
            "unknown incompatible features",
            "unknown read-only compatible features",
            "unknown incompatible log features",
            "unknown incompat features",
            "unknown compat_ro features",
            "unsupported feature(s)",
        ],
    ),
    (Sign::DuplicateUuid, &["duplicate uuid"]),
];

/// Every known phrase in `text`.
pub fn phrases(text: &str) -> Vec<(Sign, &'static str)> {
    let text = text.to_ascii_lowercase();
    let all =
        PHRASES.iter().flat_map(|(sign, phrases)| phrases.iter().map(|phrase| (*sign, *phrase)));
    all.filter(|(_, phrase)| text.contains(phrase)).collect()
}

impl Sign {
    pub fn is_in(self, text: &str) -> bool {
        if text.is_empty() {
            return false;
        }
        let text = text.to_ascii_lowercase();
        let mut own = PHRASES.iter().filter(|(sign, _)| *sign == self);
        own.any(|(_, phrases)| phrases.iter().any(|phrase| text.contains(phrase)))
    }
}
