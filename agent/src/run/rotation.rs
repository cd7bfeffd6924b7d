//! Notices that the log of the agent's pod has been rotated.
//!
//! The API then serves only the new file, which lacks the notes that a laptop goes by. The bytes
//! written do not tell when that is: the size limit is kubelet's setting, and kubelet looks only now
//! and then. But under any runtime it is kubelet that names the file, so the agent watches that.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use mountscope_core::input::workload::Object;
use nix::dir::Dir;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::sys::stat::fstat;

/// The runtime writes the logs in the node's own mount namespace.
const NODE_ROOT: &str = "/proc/1/root";
/// kubelet's `podLogsDir` can move this.
const POD_LOGS: &str = "/var/log/pods";
/// Wherever the logs are, kubelet keeps a link to each here.
const LINKS: &str = "/var/log/containers";
const LOOK_EVERY: Duration = Duration::from_millis(500);
const SEARCH_EVERY: Duration = Duration::from_secs(10);

/// The node's file tree. Its symlinks are followed as the node would follow them.
struct Tree(OwnedFd);

impl Tree {
    fn at(root: &Path) -> Option<Self> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        nix::fcntl::open(root, flags, nix::sys::stat::Mode::empty()).ok().map(Self)
    }

    fn open(&self, path: &Path, flags: OFlag) -> Option<OwnedFd> {
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC);
        openat2(&self.0, path, how.resolve(ResolveFlag::RESOLVE_IN_ROOT)).ok()
    }

    fn names_in(&self, directory: &Path) -> Vec<String> {
        let opened = self.open(directory, OFlag::O_DIRECTORY).and_then(|fd| Dir::from_fd(fd).ok());
        let entries = opened.into_iter().flat_map(|dir| dir.into_iter().map_while(Result::ok));
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        names.filter(|name| !name.starts_with('.')).collect()
    }

    /// It has a directory for each container, with a file such as `0.log` for each of its runs.
    fn log_directory(&self, Object { namespace, name, uid, .. }: &Object) -> Option<PathBuf> {
        let directory_name = format!("{namespace}_{name}_{uid}");
        let usual = Path::new(POD_LOGS).join(&directory_name);
        if self.open(&usual, OFlag::O_PATH).is_some() {
            return Some(usual);
        }
        let directory_of = |link: &String| {
            let link =
                self.open(&Path::new(LINKS).join(link), OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
            let file = PathBuf::from(readlinkat(link, "").ok()?);
            file.ancestors().find(|above| above.ends_with(&directory_name)).map(Path::to_owned)
        };
        let (links, start) = (self.names_in(Path::new(LINKS)), format!("{name}_{namespace}_"));
        links.iter().filter(|link| link.starts_with(&start)).find_map(directory_of)
    }
}

#[derive(Clone, Copy)]
struct LogFile {
    inode: u64,
    bytes: i64,
}

struct PodLog {
    root: PathBuf,
    pod: Object,
    directory: Option<PathBuf>,
    has_searched: bool,
    /// As each was last seen. One is missing for a moment while it is rotated.
    files: BTreeMap<PathBuf, LogFile>,
}

impl PodLog {
    fn new(root: &Path, pod: Object) -> Self {
        Self {
            root: root.to_owned(),
            pod,
            directory: None,
            has_searched: false,
            files: BTreeMap::new(),
        }
    }

    /// Whether a file has been replaced, or cut as logrotate does it, since the last look.
    fn has_started_anew(&mut self) -> bool {
        let Some(tree) = Tree::at(&self.root) else { return false };
        let (mut files, mut is_new) = (BTreeMap::new(), false);
        if self.directory.is_none() {
            self.directory = tree.log_directory(&self.pod);
            // kubelet makes the link after the agent has started, and may have rotated the file since.
            is_new = std::mem::replace(&mut self.has_searched, true);
        }
        let Some(directory) = &self.directory else { return false };
        for container in tree.names_in(directory).iter().map(|name| directory.join(name)) {
            for name in tree.names_in(&container) {
                // A rotated file has the time after this, and stands for the one that is to come.
                let Some((run, _)) = name.split_once(".log") else { continue };
                let path = container.join(format!("{run}.log"));
                let status = tree.open(&path, OFlag::O_PATH).and_then(|file| fstat(file).ok());
                let now =
                    status.map(|status| LogFile { inode: status.st_ino, bytes: status.st_size });
                let before = self.files.get(&path).copied();
                if let Some((before, now)) = before.zip(now) {
                    is_new |= now.inode != before.inode || now.bytes < before.bytes;
                }
                files.extend(now.or(before).map(|file| (path, file)));
            }
        }
        self.files = files;
        is_new
    }
}

/// Calls `rotated` from a thread of its own, as the node's disk may be slow.
pub fn watch(pod: Object, rotated: impl Fn() + Send + 'static) {
    let mut log = PodLog::new(Path::new(NODE_ROOT), pod);
    thread::spawn(move || {
        loop {
            if log.has_started_anew() {
                rotated();
            }
            thread::sleep(if log.directory.is_some() { LOOK_EVERY } else { SEARCH_EVERY });
        }
    });
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use mountscope_core::input::workload::ObjectKind;

    use super::*;

    /// `prepare` links what is under the root to `/disk/pods`, where the logs are.
    fn each_rotation_is_noticed_once(prepare: impl Fn(&Path)) {
        let root = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["ns_agent-x_1/agent", "ns_agent-y_2/agent"]
            .map(|container| root.path().join("disk/pods").join(container));
        for directory in [&ours, &theirs, &root.path().join("var/log/containers")] {
            fs::create_dir_all(directory).unwrap();
        }
        prepare(root.path());
        let [namespace, name, uid] = ["ns", "agent-x", "1"].map(String::from);
        let mut log =
            PodLog::new(root.path(), Object { kind: ObjectKind::Pod, namespace, name, uid });
        let mut after_writing = |directory: &Path, text: &str| {
            fs::write(directory.join("3.log"), text).unwrap();
            log.has_started_anew()
        };
        let move_away = |directory: &Path| {
            fs::rename(directory.join("3.log"), directory.join("3.log.20270131-090000")).unwrap();
        };

        assert!(!after_writing(&ours, "one\n") && !after_writing(&ours, "one\ntwo\n"));
        assert!(!after_writing(&theirs, "one\n"));
        move_away(&theirs);
        assert!(!after_writing(&theirs, ""));
        // kubelet renames the file, and only then has the runtime open a new one.
        move_away(&ours);
        assert!(!after_writing(&theirs, "one\n"));
        assert!(after_writing(&ours, "already longer than the last\n"));
        assert!(!after_writing(&theirs, "two\n"));
        assert!(after_writing(&ours, "cut\n"));
    }

    #[test]
    fn a_rotation_is_noticed_through_an_absolute_symlink() {
        each_rotation_is_noticed_once(|root| {
            symlink("/disk/pods", root.join("var/log/pods")).unwrap()
        });
    }

    #[test]
    fn a_rotation_is_noticed_where_kubelet_keeps_its_logs_elsewhere() {
        each_rotation_is_noticed_once(|root| {
            let link = root.join("var/log/containers/agent-x_ns_agent-0abc.log");
            symlink("/disk/pods/ns_agent-x_1/agent/3.log", link).unwrap();
        });
    }
}
