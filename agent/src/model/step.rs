//! What a plugin does for a call: the programs it runs and the mount syscalls it makes.

use nix::errno::Errno;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::layout;
use crate::is_default;
use crate::redact::Text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Exec { program: Text, args: Vec<Text> },
    Syscall(Syscall),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Syscall {
    pub name: String,
    pub effect: Effect,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub target: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub fstype: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub options: Text,
}

/// What a syscall does, whichever mount API it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Works on a filesystem or a mount that is not attached yet.
    #[default]
    Prepare,
    /// Passes one option to a filesystem.
    SetOption,
    Mount,
    Bind,
    /// Changes a mount's flags or propagation.
    Change,
    Unmount,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    OomKilled,
    /// The process went on as another program, as nsenter does.
    Replaced,
    Returned,
    /// A syscall failed, or the execve that was to start a program.
    Errno(i32),
    /// The record of its end was lost.
    Unseen,
}

impl Ending {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Exited(0) | Self::Replaced | Self::Returned | Self::Unseen)
    }

    pub fn errno(self) -> Option<Errno> {
        // A signal leaves one of the kernel's own restart codes, which the process never sees.
        const RESTART: std::ops::RangeInclusive<i32> = 512..=516;
        match self {
            Self::Errno(number) if RESTART.contains(&number) => Some(Errno::EINTR),
            Self::Errno(number) => Some(Errno::from_raw(number)),
            _ => None,
        }
    }

    pub fn errno_name(self) -> Option<String> {
        self.errno().map(|errno| format!("{errno:?}"))
    }

    pub fn signal_name(self) -> Option<String> {
        match self {
            Self::Killed(number) => Some(
                Signal::try_from(number).map_or_else(|_| number.to_string(), |s| s.to_string()),
            ),
            Self::OomKilled => Some(Signal::SIGKILL.to_string()),
            _ => None,
        }
    }

    /// Completes "mkfs …".
    pub fn spoken(self) -> String {
        match (self, self.errno(), self.signal_name()) {
            (Self::Exited(code), ..) => format!("exited with code {code}"),
            (_, Some(errno), _) => format!("failed with {errno:?} ({})", errno.desc()),
            (_, _, Some(signal)) => format!("was killed by {signal}"),
            _ => "ended".to_owned(),
        }
    }
}

/// What a program is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Probe,
    Format,
    Check,
    Resize,
    Mount,
    Unmount,
    /// Answers a question, for which any exit code is an answer.
    Query,
    Other,
}

impl Tool {
    pub fn of(program: &str) -> Self {
        match program.split('.').next().unwrap_or(program) {
            "blkid" => Self::Probe,
            "mkfs" | "mke2fs" => Self::Format,
            "fsck" | "e2fsck" | "xfs_repair" => Self::Check,
            "resize2fs" | "xfs_growfs" => Self::Resize,
            "mount" => Self::Mount,
            "umount" | "fusermount" | "fusermount3" => Self::Unmount,
            "findmnt" | "mountpoint" | "lsblk" | "grep" | "egrep" | "pgrep" | "pidof" | "test"
            | "[" | "which" | "stat" | "ls" | "readlink" | "lsof" | "fuser" | "lsmod" | "df"
            | "selinuxenabled" | "udevadm" => Self::Query,
            _ => Self::Other,
        }
    }
}

impl Action {
    pub fn tool(&self) -> Option<Tool> {
        match self {
            Self::Exec { program, .. } => Some(Tool::of(program)),
            Self::Syscall(_) => None,
        }
    }

    pub fn syscall(&self) -> Option<&Syscall> {
        match self {
            Self::Exec { .. } => None,
            Self::Syscall(syscall) => Some(syscall),
        }
    }

    pub fn unmounts(&self) -> bool {
        self.tool() == Some(Tool::Unmount)
            || self.syscall().is_some_and(|syscall| syscall.effect == Effect::Unmount)
    }

    /// The program's or the syscall's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Exec { program, .. } => program,
            Self::Syscall(syscall) => &syscall.name,
        }
    }

    pub fn args(&self) -> &[Text] {
        match self {
            Self::Exec { args, .. } => args,
            Self::Syscall(_) => &[],
        }
    }

    /// The strings that say what the step acts on.
    pub fn operands(&self) -> impl Iterator<Item = &str> {
        let of_syscall = self.syscall().into_iter().flat_map(|s| [&s.source, &s.target]);
        self.args().iter().chain(of_syscall).map(|text| &**text).filter(|text| !text.is_empty())
    }

    /// The devices that the step uses. Links to them need not be in `/dev`.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        let mut absolute = self.operands().filter(|operand| operand.starts_with('/'));
        let by_position = match (self.tool(), self.syscall()) {
            (Some(Tool::Probe | Tool::Format | Tool::Check), _) => absolute.last(),
            (Some(Tool::Mount), _) if !self.args().iter().any(|arg| arg.contains("bind")) => {
                absolute.next().filter(|_| absolute.next().is_some())
            }
            (_, Some(syscall)) if syscall.uses_filesystem() => Some(&*syscall.source),
            _ => None,
        };
        let outside_dev = by_position.filter(|path| {
            path.starts_with('/')
                && !["//", "/dev/", "/proc/"].iter().any(|start| path.starts_with(start))
                && !layout::is_in_volume(path)
        });
        self.operands().filter(|operand| layout::is_device(operand)).chain(outside_dev)
    }
}

impl Syscall {
    fn uses_filesystem(&self) -> bool {
        !matches!(self.effect, Effect::Bind | Effect::Change)
            && !["", "none", "tmpfs", "overlay"].contains(&&*self.fstype)
            && !self.fstype.starts_with("fuse")
    }

    pub fn attaches(&self) -> bool {
        matches!(self.effect, Effect::Mount | Effect::Bind)
    }

    pub fn is_network(&self) -> bool {
        is_network_filesystem(&self.fstype)
    }

    /// The host in `host:/export`, `[::1]:/export` or `//host/share`.
    pub fn server(&self) -> Option<&str> {
        server_of(&self.source).filter(|_| self.is_network())
    }
}

pub fn server_of(source: &str) -> Option<&str> {
    let host = match source.strip_prefix("//") {
        Some(rest) => rest.split('/').next()?,
        None => source.split_once(":/")?.0,
    };
    Some(host).filter(|host| !host.is_empty())
}

const NETWORK_FILESYSTEMS: [&str; 13] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "ceph",
    "glusterfs",
    "lustre",
    "beegfs",
    "gpfs",
    "9p",
    "afs",
    "efs",
    "aznfs",
];

pub fn is_network_filesystem(fstype: &str) -> bool {
    NETWORK_FILESYSTEMS.contains(&fstype.strip_prefix("fuse.").unwrap_or(fstype))
}

/// The programs that are traced on the whole node, by their names up to the first dot.
pub const STORAGE_HELPERS: [&str; 30] = [
    "blkid",
    "blockdev",
    "btrfs",
    "cryptsetup",
    "dmsetup",
    "dumpe2fs",
    "e2fsck",
    "fsck",
    "fusermount",
    "fusermount3",
    "iscsiadm",
    "losetup",
    "lsblk",
    "mke2fs",
    "mkfs",
    "mount",
    "multipath",
    "nvme",
    "rbd",
    "rbd-nbd",
    "resize2fs",
    "sfdisk",
    "tune2fs",
    "umount",
    "wipefs",
    "xfs_admin",
    "xfs_growfs",
    "xfs_io",
    "xfs_repair",
    "zfs",
];

/// The filesystem types that may be labels. Any process can pass any string to mount.
pub fn known_filesystem(fstype: &str) -> Option<&'static str> {
    const LOCAL: [&str; 27] = [
        "bpf", "btrfs", "cgroup", "cgroup2", "devpts", "erofs", "exfat", "ext2", "ext3", "ext4",
        "f2fs", "fuse", "fuseblk", "gfs2", "iso9660", "mqueue", "ntfs", "ntfs3", "ocfs2",
        "overlay", "proc", "squashfs", "sysfs", "tmpfs", "vfat", "xfs", "zfs",
    ];
    let stem = fstype.split('.').next()?;
    LOCAL.into_iter().chain(NETWORK_FILESYSTEMS).find(|known| *known == stem)
}
