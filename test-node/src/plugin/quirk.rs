//! The ways in which real drivers differ, or go wrong, chosen for each volume.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::node::SHARED;

const CONTEXT_KEY: &str = "quirks";

/// Who makes the mount syscalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MountApi {
    /// mount(8) and umount(8).
    #[default]
    Helper,
    /// The plugin, with mount(2).
    Classic,
    /// The plugin, with fsopen(2) and its kin.
    New,
}

/// How helpers are started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Launcher {
    /// Looked up on PATH first, as Go does: a missing program leaves no execve.
    #[default]
    LookPath,
    /// Straight from `/usr/sbin`, if it is not found.
    Unchecked,
    /// In the node's mount namespace.
    Nsenter,
    SystemdRun,
    /// Below the container's `/host`.
    Chroot,
}

/// What is mounted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The volume's device, probed and formatted first.
    #[default]
    Device,
    /// This, as it is: a server's export, a folder to bind.
    Named(String),
    /// A FUSE daemon that runs for as long as the mount lives.
    Fuse,
    /// The same with this command line, in which `{target}` is the mount point.
    Daemon(Vec<String>),
    /// A FUSE connection that the plugin opens, and passes to the daemon at this socket.
    FuseSidecar(PathBuf),
    /// The same, and the plugin keeps the connection open and answers without waiting for the daemon.
    FuseSidecarLater(PathBuf),
}

/// How the plugin tells whether a device is blank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Probing {
    /// It asks blkid for the filesystem and the partition table.
    #[default]
    Tags,
    /// The same, and as the Azure Disk driver does, it has fsck and wipefs confirm that a device is
    /// blank, and does not try to mount one that has another format.
    Cautious,
    /// It asks blkid for the filesystem alone, as a bare value.
    TypeOnly,
    /// It tries to mount the device, and formats it if that fails.
    Mounting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Staging {
    #[default]
    AtPath,
    /// In a folder named after the volume, as Ceph RBD does.
    BelowPath,
    /// Stage succeeds without a mount, and publish does all the work.
    Nothing,
}

/// What the plugin does besides its usual work.
///
/// In a helper's arguments and input, `{secret:KEY}` is that secret of the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Prelude {
    /// Blocks on a gate, with no helper running.
    Wait(PathBuf),
    /// Runs a helper, and fails if that does.
    Run(Vec<String>),
    /// Runs a helper, and goes on whatever it answers.
    Ask(Vec<String>),
    /// The same, and neither the command nor its output reaches the plugin's log.
    Discreetly(Vec<String>),
    /// Runs a helper with this on its stdin, and fails if that does.
    Feed {
        argv: Vec<String>,
        stdin: String,
    },
    /// Runs a helper, and if that fails, fails with its exit status and output.
    Quote(Vec<String>),
    /// Polls for a path. Fails after the timeout, or without one hangs until the path is there.
    AwaitPath {
        path: PathBuf,
        timeout: Option<Duration>,
    },
    /// Opens a path for reading and writing, and fails in Go's words.
    Open(PathBuf),
    /// Connects to `HOST:PORT` over TCP, and fails in Go's words.
    Connect(String),
    /// Writes a line to the plugin's stderr.
    Log(String),
    /// The same from a thread that serves no call.
    LogInBackground(String),
    Sleep(Duration),
    /// Starts a helper that runs until the volume is unstaged, like a tunnel.
    Companion(Vec<String>),
    /// Gives a helper every secret, context value and mount flag, and quotes it all on failure.
    Leak(String),
    /// Fails with this text.
    Fail(String),
    /// The same with this gRPC code, such as `Code::NotFound.into()`.
    FailWith {
        code: i32,
        text: String,
    },
    /// Fills this many mebibytes of memory.
    Allocate(usize),
    /// Each of these in turn, until one fails.
    Sequence(Vec<Prelude>),
    /// Each of these in turn, until one succeeds. Fails as the last does.
    FirstOf(Vec<Prelude>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quirks {
    pub mount_api: MountApi,
    pub launcher: Launcher,
    pub source: Source,
    pub staging: Staging,
    pub probing: Probing,
    /// The device's path, for a driver that works it out and is not told.
    pub device: Option<PathBuf>,
    /// Before the source is mounted.
    pub prelude: Option<Prelude>,
    pub before_publish: Option<Prelude>,
    pub before_unpublish: Option<Prelude>,
    pub after_unpublish: Option<Prelude>,
    pub before_unstage: Option<Prelude>,
    pub after_unstage: Option<Prelude>,
    pub before_expand: Option<Prelude>,
    /// A gate between blkid and whatever follows it.
    pub wait_after_probe: Option<PathBuf>,
    /// So many calls wait for each other before blkid and after it, so that they surely overlap.
    pub probes_together: Option<usize>,
    /// NodeGetVolumeStats runs blkid on the device.
    pub probes_for_stats: bool,
    /// While this file exists, NodeGetVolumeStats calls the volume abnormal, with the file's text.
    pub condition_file: Option<PathBuf>,
    /// The gRPC code of a NodeGetVolumeStats that fails, in place of Internal.
    pub statistics_code: Option<i32>,
    /// Errors name no device, path or volume.
    pub vague_errors: bool,
    pub mkfs_options: Vec<String>,
    /// Mount options that the plugin adds. `{secret:KEY}` is as in a [`Prelude`].
    pub own_flags: Vec<String>,
    /// A mount option to try first, and to do without if the mount fails.
    pub optional_flag: Option<String>,
    pub expands_nothing: bool,
    pub publish_mounts_nothing: bool,
    /// Publish leaves the mount to a Kata sandbox, and records it for that.
    pub publishes_direct_volume: bool,
    /// Publish does not check whether the target is mounted already.
    pub publish_mounts_again: bool,
    /// Unpublish and unstage use `umount -l`.
    pub unmounts_lazily: bool,
    /// Unpublish and unstage answer OK and do nothing.
    pub never_unmounts: bool,
}

impl Quirks {
    pub fn write_to(&self, context: &mut HashMap<String, String>) -> serde_json::Result<()> {
        if *self != Self::default() {
            context.insert(CONTEXT_KEY.into(), serde_json::to_string(self)?);
        }
        Ok(())
    }

    /// Hands them to the plugin outside the request, which then gives away none of their paths.
    pub fn save_for(&self, volume_id: &str) -> io::Result<()> {
        fs::write(saved_path(volume_id), serde_json::to_string(self)?)
    }

    pub(super) fn take_from(
        context: &mut HashMap<String, String>,
        volume_id: &str,
    ) -> serde_json::Result<Self> {
        let text = context.remove(CONTEXT_KEY).or_else(|| saved_for(volume_id));
        text.map_or_else(|| Ok(Self::default()), |text| serde_json::from_str(&text))
    }
}

fn saved_path(volume_id: &str) -> PathBuf {
    Path::new(SHARED).join(format!("quirks-{}", hex::encode(volume_id)))
}

fn saved_for(volume_id: &str) -> Option<String> {
    fs::read_to_string(saved_path(volume_id)).ok()
}
