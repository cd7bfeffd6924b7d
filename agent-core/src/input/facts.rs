//! What the engine asks about the node, and the answers.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{Process, ProcessId, StepId};
use crate::is_default;
use crate::time::Moment;

/// After this, an operation is evaluated on its steps alone, and the node is asked again.
pub const FACTS_TIMEOUT: Duration = Duration::from_secs(2);

/// What a request for facts is about. It is named by content, not by a counter, so that the answers
/// in a recording still fit when a later release asks at other times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub volume: String,
    pub path: String,
    pub asked: Moment,
}

/// Which part a request is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    /// An operation, or the mount that it made.
    Operation,
    /// The directories of workloads that have incidents.
    Directories,
    Sleepers,
    /// The path of a failure whose next attempt may not have been seen.
    UnseenPath,
    /// The devices of an operation that has run mkfs.
    Format,
}

/// In recordings, these stand in place of a path or a volume.
const DIRECTORIES: &str = "pods";
const SLEEPERS: &str = "sleepers";
const FORMAT: &str = "(format)";
const UNSEEN: &str = "(restored)";

impl Subject {
    /// `name` is the path or the volume, if the topic has one.
    pub fn new(topic: Topic, name: &str, asked: Moment) -> Self {
        let (volume, path) = match topic {
            Topic::Operation => (name, ""),
            Topic::Directories => ("", DIRECTORIES),
            Topic::Sleepers => ("", SLEEPERS),
            Topic::UnseenPath => (UNSEEN, name),
            Topic::Format => (name, FORMAT),
        };
        Self { volume: volume.to_owned(), path: path.to_owned(), asked }
    }

    pub fn topic(&self) -> Topic {
        match (&*self.volume, &*self.path) {
            (UNSEEN, _) => Topic::UnseenPath,
            (_, DIRECTORIES) => Topic::Directories,
            (_, SLEEPERS) => Topic::Sleepers,
            (_, FORMAT) => Topic::Format,
            _ => Topic::Operation,
        }
    }
}

/// The wait before a request that has failed so often is made again.
pub fn retry_delay(failures: u32) -> Duration {
    (Duration::from_millis(500) * 2_u32.pow(failures.min(8))).min(Duration::from_secs(30))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FactsRequest {
    pub caller: Option<Process>,
    pub plugin: Option<Process>,
    /// Other processes that may do the plugin's work.
    pub backends: Vec<u32>,
    pub path: String,
    pub staging: String,
    /// Each with the process that used it, which may have left the plugin's namespace.
    pub devices: Vec<(String, Option<Process>)>,
    /// To look for on the plugin's PATH.
    pub programs: Vec<String>,
    /// Running steps: the pid, and whether the step is a mount syscall.
    pub running: Vec<(StepId, u32, bool)>,
    /// The searches below go through every process, so each is made only when evidence calls for it.
    pub find_users: bool,
    /// For containers that have the node's own directory in place of the volume: the first if
    /// nothing is mounted at the path, and the second if something has been mounted there since.
    pub find_bare_binds: bool,
    pub find_covered_binds: bool,
    pub count_mounts: bool,
    pub check_metadata: bool,
    /// Pods' directories, to see which of them the caller still has.
    pub directories: Vec<String>,
    pub find_leaks: Option<LeakSearch>,
    /// Processes that may be the daemon of a FUSE mount at `path`.
    pub find_daemons: Option<Vec<u32>>,
    /// The mount is known to have no daemon. It cannot get one back, so an older search will do.
    pub is_dead: bool,
    /// An unmount has succeeded, so why a mount would not reach the caller is of no interest.
    pub is_unmounted: bool,
    /// Processes and kernel modules, by name.
    pub services: Vec<String>,
    pub modules: Vec<String>,
    pub list_disks: bool,
    pub measure_node_disk: bool,
    /// The call has failed or hangs. So the plugin's rights matter, and the look is urgent.
    pub check_privileges: bool,
    /// The call hangs, so what the plugin and its running steps wait on matters.
    pub check_waits: bool,
    /// For tasks that are asleep in a filesystem, on the whole node.
    pub find_sleepers: bool,
    /// Pass on what this plugin has logged since then. That is no look at the node.
    pub log: Option<(ProcessId, Moment)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeakSearch {
    /// What was mounted at the path.
    pub mount: Option<Mount>,
    /// It was unmounted with MNT_DETACH.
    pub was_lazy: bool,
}

/// `None` and empty mean that it was not asked, or could not be found out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// Where the path is for the caller, if the request gave the container's.
    #[serde(skip_serializing_if = "is_default")]
    pub host_path: String,
    /// The mounts at the path, lowest first, then those below it.
    #[serde(skip_serializing_if = "is_default")]
    pub for_caller: Option<Vec<Mount>>,
    #[serde(skip_serializing_if = "is_default")]
    pub for_plugin: Option<Vec<Mount>>,
    /// What the caller has at the path, when nothing is mounted there.
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<Content>,
    /// The plugin has left the mounting to a sandbox's own kernel, as for Kata Containers.
    #[serde(skip_serializing_if = "is_default")]
    pub is_direct_volume: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: Option<Hidden>,
    /// The plugin's mount that holds the path, if mounts in it cannot reach the caller.
    #[serde(skip_serializing_if = "is_default")]
    pub barrier: Option<Barrier>,
    /// Whether the plugin's mounts in pods' directories would reach the caller.
    #[serde(skip_serializing_if = "is_default")]
    pub pods_propagate: bool,
    /// Set when the mount at the path is a bind of the unmounted staging directory.
    #[serde(skip_serializing_if = "is_default")]
    pub bound_staging: Option<Content>,
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<Device>,
    #[serde(skip_serializing_if = "is_default")]
    pub missing_programs: Vec<String>,
    /// The plugin's blkid is BusyBox's, which is silent about a blank disk too.
    #[serde(skip_serializing_if = "is_default")]
    pub has_busybox_blkid: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub waits: Vec<Wait>,
    /// Processes that use the mount at the path.
    #[serde(skip_serializing_if = "is_default")]
    pub users: Vec<Holder>,
    /// One process for each other namespace in which the volume is still mounted.
    #[serde(skip_serializing_if = "is_default")]
    pub leaks: Vec<Holder>,
    /// Set if the filesystem that was unmounted lives on in no mount table. These have files open in it.
    #[serde(skip_serializing_if = "is_default")]
    pub detached_users: Option<Vec<Holder>>,
    /// A container that has the node's own directory where the volume should be.
    #[serde(skip_serializing_if = "is_default")]
    pub bare_bind: Option<Holder>,
    /// Every mount namespace was searched for such a container.
    #[serde(skip_serializing_if = "is_default")]
    pub searched_for_bare_binds: bool,
    /// Empty when the FUSE mount at the path is sure to have no daemon.
    #[serde(skip_serializing_if = "is_default")]
    pub daemons: Option<Vec<Holder>>,
    /// kubelet's `vol_data.json` beside the path is gone, or names no volume.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_metadata: bool,
    /// Whether each of the directories exists.
    #[serde(rename = "folders", skip_serializing_if = "is_default")]
    pub directories: Vec<(String, bool)>,
    /// The fuller of the two mount tables, and `fs.mount-max`.
    #[serde(skip_serializing_if = "is_default")]
    pub mount_count: Option<(usize, usize)>,
    /// Whether each runs, or is loaded.
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<(String, bool)>,
    #[serde(skip_serializing_if = "is_default")]
    pub modules: Vec<(String, bool)>,
    /// The node's disks, the last to arrive first.
    #[serde(skip_serializing_if = "is_default")]
    pub disks: Option<Vec<Disk>>,
    /// The filesystem that has the orchestrator's directory.
    #[serde(skip_serializing_if = "is_default")]
    pub node_disk: Option<Space>,
    /// Whether the plugin has CAP_SYS_ADMIN.
    #[serde(skip_serializing_if = "is_default")]
    pub plugin_is_privileged: Option<bool>,
    /// The TCP connections that the plugin and its running steps have made.
    #[serde(skip_serializing_if = "is_default")]
    pub connections: Vec<Connection>,
    /// A thread of the plugin's that is blocked on something other than its next work.
    #[serde(skip_serializing_if = "is_default")]
    pub plugin_wait: Option<Wait>,
    /// The state of what is mounted at the path.
    #[serde(skip_serializing_if = "is_default")]
    pub filesystem: FilesystemState,
    #[serde(skip_serializing_if = "is_default")]
    pub sleepers: Vec<Sleeper>,
    /// The kernel has no detector of hung tasks, or has used up the lines that it logs for them.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_hung_task_warnings: bool,
    /// Only where a network filesystem is mounted at the path.
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Option<Networks>,
}

/// Network namespaces, by their inodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Networks {
    pub caller: u64,
    pub plugin: u64,
}

impl Facts {
    pub(crate) fn holders(&mut self) -> impl Iterator<Item = &mut Holder> {
        let blocks = self.devices.iter_mut().filter_map(|device| device.block.as_mut());
        let lists = [&mut self.users, &mut self.leaks]
            .into_iter()
            .chain(&mut self.daemons)
            .chain(&mut self.detached_users);
        lists
            .chain(blocks.map(|block| &mut block.opened_by))
            .flatten()
            .chain(&mut self.bare_bind)
            .chain(self.sleepers.iter_mut().map(|sleeper| &mut sleeper.holder))
    }

    pub fn device(&self, path: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.path == path)
    }

    /// `None` if it was not looked for.
    pub fn runs(&self, service: &str) -> Option<bool> {
        self.services.iter().find(|(name, _)| name == service).map(|(_, runs)| *runs)
    }

    pub fn has_module(&self, module: &str) -> Option<bool> {
        self.modules.iter().find(|(name, _)| name == module).map(|(_, is_loaded)| *is_loaded)
    }

    /// The path was looked up, and leads to no device.
    pub fn is_absent(&self, path: &str) -> bool {
        self.device(path).is_some_and(|device| device.block.is_none())
    }

    /// The kernel's name for a device, as a path. Links to one device all give the same.
    pub fn real_path(&self, path: &str) -> String {
        let block = self.device(path).and_then(|device| device.block.as_ref());
        block
            .filter(|block| !block.name.is_empty())
            .map_or(path.to_owned(), |block| format!("/dev/{}", block.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    /// The rest of the mount point, if it is below the path.
    #[serde(skip_serializing_if = "is_default")]
    pub below: String,
    pub fstype: String,
    pub device_number: (u32, u32),
    /// The block device that it is mounted from, or that it binds.
    #[serde(skip_serializing_if = "is_default")]
    pub device: String,
    /// The host in the source of a network filesystem.
    #[serde(skip_serializing_if = "is_default")]
    pub server: String,
    /// It mounts the same thing as the mount that it covers.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: bool,
    /// Tells its filesystem from a later one that gets the same device number.
    #[serde(skip_serializing_if = "is_default")]
    pub instance: u32,
    /// Its id in the mount table.
    #[serde(skip_serializing_if = "is_default")]
    pub id: u32,
    /// By the mount's flags, or by its filesystem's.
    #[serde(skip_serializing_if = "is_default")]
    pub is_read_only: bool,
    /// The directory that it binds has been deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub is_deleted: bool,
}

impl Mount {
    /// Whether both are mounts of one filesystem, with no unmount of it in between. `None` if that cannot be told.
    pub fn is_same_filesystem(&self, other: &Self) -> Option<bool> {
        let can_tell = self.instance & 0xffff != 0;
        can_tell
            .then(|| (self.device_number, self.instance) == (other.device_number, other.instance))
    }

    pub fn is_fuse(&self) -> bool {
        crate::filesystems::is_fuse(&self.fstype)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Missing,
    Empty,
    Present,
}

/// A path of the request whose directory the plugin does not have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hidden {
    pub path: String,
    /// The plugin's mount that comes closest, and whether it is the right directory in a wrong place.
    pub nearest: Option<(String, bool)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Barrier {
    pub mount_point: String,
    /// It shows the caller's directory, but does not propagate. Otherwise it is another directory.
    #[serde(rename = "same_folder")]
    pub same_directory: bool,
    /// The directory that the plugin has made its mount below, as with chroot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub root: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub path: String,
    /// `None` when the path does not resolve.
    pub block: Option<Block>,
    /// It does not, and LVM's records have a logical volume of that name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_inactive: bool,
    /// If the node has another device at this path than the plugin: its name, and the plugin's
    /// mount that holds the path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_node: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Block {
    /// The kernel's name, such as `sdc`.
    pub name: String,
    pub bytes: u64,
    pub read_only: bool,
    /// A device-mapper device that holds all I/O back.
    pub suspended: bool,
    pub partitions: Vec<String>,
    /// Maps and arrays built on it.
    pub claimed_by: Vec<String>,
    pub mounted_at: Vec<String>,
    pub opened_by: Vec<Holder>,
    /// `loop`, `part`, or how device-mapper's UUID starts: `LVM`, `CRYPT`, `mpath`.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// Its name in device-mapper.
    #[serde(skip_serializing_if = "is_default")]
    pub map: String,
    /// The devices that it is built on, from the top down.
    #[serde(skip_serializing_if = "is_default")]
    pub layers: Vec<Layer>,
    /// The multipath map that has claimed it, and how many paths that has.
    #[serde(skip_serializing_if = "is_default")]
    pub multipath: Option<(String, usize)>,
    /// The volumes' paths that show all of it, and not just one directory.
    #[serde(skip_serializing_if = "is_default")]
    pub mounted_whole_at: Vec<String>,
    /// It is reached over a network, or is built on a disk that is.
    #[serde(skip_serializing_if = "is_default")]
    pub is_remote: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub outage: Option<Outage>,
    /// How many reads and writes it has completed.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: u64,
}

/// A device cannot do I/O, as all its paths or one of its parts cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outage {
    /// I/O is held back while the kernel tries to connect again.
    Reconnecting,
    Offline,
    Removed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilesystemState {
    /// The mount allows writes, and the filesystem does not.
    #[serde(skip_serializing_if = "is_default")]
    pub is_read_only_below: bool,
    /// Since Linux 6.15 ext4 says so among its options.
    #[serde(skip_serializing_if = "is_default")]
    pub is_aborted: bool,
    /// ext4 has recorded errors since it was last checked.
    #[serde(skip_serializing_if = "is_default")]
    pub has_errors: bool,
    /// Known only for SMB.
    #[serde(skip_serializing_if = "is_default")]
    pub is_disconnected: Option<bool>,
    /// For FUSE: a daemon has answered every request so far, or one is waiting.
    #[serde(skip_serializing_if = "is_default")]
    pub is_served: Option<bool>,
    /// For XFS: where its log ends, which stays put once it has shut down.
    #[serde(skip_serializing_if = "is_default")]
    pub log_head: String,
}

/// A task that waits in the kernel, for something other than its next work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sleeper {
    pub holder: Holder,
    pub wait: Wait,
    /// How often it has run, which stays the same for as long as it sleeps.
    pub runs: u64,
    /// The numbers of the filesystems that it may be waiting for.
    pub devices: Vec<(u32, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub name: String,
    /// As `MAJOR:MINOR`, by which device-mapper's lines name it.
    pub number: String,
    pub bytes: u64,
    /// No other path or mirror can stand in for it, and it is not just the home of a backing file.
    pub is_essential: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    pub name: String,
    pub bytes: u64,
    /// Its WWID or serial number, which all paths to one disk share.
    #[serde(skip_serializing_if = "is_default")]
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub lun: Option<u32>,
    /// The name of its iSCSI target.
    #[serde(skip_serializing_if = "is_default")]
    pub target: String,
    /// A map or an array is built on it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_claimed: bool,
}

impl Disk {
    /// Whether a name from a request has this disk's id in it, in any of its spellings.
    pub fn answers_to(&self, name: &str) -> bool {
        const SHORTEST: usize = 8;
        let plain = |text: &str| text.to_ascii_lowercase().replace('-', "");
        let id = plain(self.id.rsplit(['.', ' ']).next().unwrap_or_default());
        id.len() >= SHORTEST && plain(name).contains(&id)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Space {
    pub free_bytes: u64,
    /// `None` for a filesystem that has no fixed number.
    pub free_inodes: Option<u64>,
    pub read_only: bool,
}

impl Space {
    /// Other processes free and take a little all the time.
    pub fn is_full(&self) -> bool {
        self.free_bytes < 1 << 20 || self.free_inodes.is_some_and(|free| free < 16)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub peer: SocketAddr,
    /// The running step that has it, or `None` for the plugin itself.
    pub step: Option<StepId>,
    /// The peer has not answered its opening.
    pub is_unanswered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub pid: u32,
    pub name: String,
    /// From its cgroup: its pod's UID, or else its systemd unit.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub unit: String,
    /// Where it has the node's own directory in place of a volume.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// As `namespace/name`, which the engine fills in.
    #[serde(skip)]
    pub pod: String,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let owners = [("pod", &self.pod), ("pod", &self.pod_uid), ("unit", &self.unit)];
        match owners.into_iter().find(|(_, name)| !name.is_empty()) {
            Some((kind, name)) => {
                write!(f, "{} (pid {}, in the {kind} {name})", self.name, self.pid)
            }
            None => write!(f, "{} (pid {})", self.name, self.pid),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    pub step: StepId,
    /// The state letter of proc_pid_stat(5).
    pub state: char,
    pub stack: Vec<String>,
}
