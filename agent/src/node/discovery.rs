//! Works out which folders and sockets the kernel programs are to watch, as they come and go.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use bytemuck::Zeroable;
use mountscope_core::ids::Process;
use mountscope_core::input::observation::VolumeFound;
use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use mountscope_core::time::Moment;
use mountscope_core::words::listed;
use mountscope_ebpf::state::{WATCH_NAME_BYTES, Watch, WatchKey, action};
use nix::dir::Type;
use nix::fcntl::{AtFlags, OFlag};
use nix::libc::{S_IFMT, S_IFSOCK};
use nix::sys::stat::{FileStat, fstat, fstatat, major, minor};

use super::orchestrators::{Kind, Orchestrators};
use super::registrations::Registrations;
use super::view::{list, mount_namespace, open_as, read_table};
use super::volumes;

const THOROUGH_EVERY: Duration = Duration::from_secs(30);

/// Where the flags say to look. With none, kubelet and Nomad are looked for.
#[derive(Clone, Default)]
pub struct Places {
    pub kubelet_roots: Vec<String>,
    pub nomad_dirs: Vec<String>,
    pub sockets: Vec<String>,
    /// These leave the search on.
    pub extra_sockets: Vec<String>,
    pub excluded_drivers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub path: String,
    /// A process in whose mount namespace the path is.
    pub viewer: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scan {
    pub watches: HashMap<WatchKey, Watch>,
    pub sites: HashMap<u32, Site>,
    /// The sockets that are named as plugins' are, each with what tells it from its predecessor.
    pub sockets: BTreeSet<(String, u64)>,
    pub kubelet_roots: Vec<String>,
    /// The mount namespaces in which kubelet may run.
    pub namespaces: Vec<u32>,
    /// What a flag names and the node does not have.
    pub missing: Vec<String>,
    /// What `--kubelet-root` names, and has none of kubelet's directories.
    false_roots: Vec<String>,
    /// The drivers that have a registration socket, each with its own socket if that is not watched.
    pub registered: BTreeMap<String, Option<String>>,
    /// The names in `--exclude-driver` that a directory or a registration has.
    pub excluded: BTreeSet<String>,
}

impl Scan {
    pub fn blind_spot(&self) -> Option<String> {
        if !self.missing.is_empty() {
            return Some(format!(
                "{} does not exist, and is not watched until it does",
                listed(&self.missing)
            ));
        }
        if let Some(root) = self.false_roots.first() {
            return Some(format!(
                "{root} is not kubelet's root, as it has no pods, plugins or plugins_registry directory: \
                 correct --kubelet-root, or leave it out"
            ));
        }
        let advice = "if there is one, share its PID namespace, or give --kubelet-root, --nomad-dir or --socket";
        self.sites
            .is_empty()
            .then(|| format!("no kubelet, Nomad or socket has been found yet: {advice}"))
    }

    /// `unseen` are registered drivers whose plugins the engine does not know.
    pub fn unwatched_drivers<'a>(
        &'a self,
        unseen: impl Iterator<Item = &'a String>,
    ) -> Option<String> {
        let refused = self
            .registered
            .iter()
            .filter_map(|(name, socket)| Some(format!("{name} (at {})", socket.as_ref()?)));
        let all: Vec<String> = refused
            .chain(unseen.filter(|name| !self.registered.contains_key(*name)).cloned())
            .collect();
        (!all.is_empty()).then(|| {
            format!(
                "kubelet has registered {}, but no call to it is seen, as its socket is unknown, missing or in \
                 a pod's directory: give it with --extra-socket, or --exclude-driver",
                listed(all)
            )
        })
    }

    pub fn viewer_of(&self, socket: &str) -> Option<u32> {
        self.sites
            .values()
            .find(|site| paths::is_at_or_below(socket, &site.path))
            .map(|site| site.viewer)
    }
}

struct Folder {
    descriptor: OwnedFd,
    key: WatchKey,
    viewer: u32,
}

impl Folder {
    fn key_for(&self, name: &str) -> WatchKey {
        let mut key = self.key;
        let len = name.len().min(WATCH_NAME_BYTES - 1);
        key.name[..len].copy_from_slice(&name.as_bytes()[..len]);
        key
    }
}

#[derive(Default)]
pub struct Discovery {
    places: Places,
    orchestrators: Orchestrators,
    registrations: Registrations,
    now: Moment,
    next_thorough: Moment,
    pub excluded_sockets: BTreeSet<String>,
    /// All plugins are kubelet's. It calls each that registers, also after its own restart, and that is seen.
    pub hears_of_changes: bool,
    viewers: Vec<u32>,
    ids: HashMap<String, u32>,
    last_id: u32,
    /// From the device number that stat gives to the superblock's, which on btrfs is another.
    superblocks: HashMap<u64, u64>,
    rebuilt: HashSet<WatchKey>,
    scan: Scan,
    volumes: Vec<VolumeFound>,
}

impl Discovery {
    pub fn new(places: Places) -> Self {
        Self { places, ..Self::default() }
    }

    /// Also gives the volumes under each kubelet root that is seen for the first time.
    pub fn scan(&mut self, now: Moment) -> (Scan, Vec<VolumeFound>) {
        let Places { kubelet_roots, nomad_dirs, sockets, extra_sockets, .. } = self.places.clone();
        self.now = now;
        let unaided = kubelet_roots.is_empty() && nomad_dirs.is_empty() && sockets.is_empty();
        let thorough = now >= self.next_thorough;
        if thorough {
            self.next_thorough = now + THOROUGH_EVERY;
        }
        if unaided {
            self.orchestrators.look(thorough);
        }
        // Mount tables are long, and tell nothing new while kubelet's plugins are where they were found.
        if thorough && !self.hears_of_changes {
            self.superblocks.clear();
            if unaided {
                self.orchestrators.look_at_mounts();
            }
        }
        self.viewers =
            self.orchestrators.running.keys().copied().chain([std::process::id(), 1]).collect();
        self.scan.namespaces =
            self.viewers.iter().filter_map(|pid| mount_namespace(*pid)).collect();

        for (kind, folder) in self.orchestrators.by_preference() {
            let _ = match kind {
                Kind::Kubelet => self.kubelet(&folder),
                Kind::Nomad => self.nomad(&folder),
            };
        }
        for root in kubelet_roots {
            let mut parts = ["pods", "plugins", "plugins_registry"].into_iter();
            if self.kubelet(&root).is_none() {
                self.scan.missing.push(root);
            } else if parts.all(|name| self.open(&format!("{root}/{name}")).is_none()) {
                self.scan.false_roots.push(root);
            }
        }
        for folder in &nomad_dirs {
            // The flag may give the data folder, or the client's own.
            let found = self.nomad(&format!("{folder}/client")).or_else(|| self.nomad(folder));
            self.scan.missing.extend(found.is_none().then(|| folder.clone()));
        }
        sockets.iter().chain(&extra_sockets).for_each(|pattern| self.sockets(pattern));
        for socket in self.excluded_sockets.clone() {
            if let Some(folder) = self.open(paths::parent(&socket)) {
                self.exclude(&folder, paths::file_name(&socket));
            }
        }
        self.hears_of_changes = [nomad_dirs, sockets, extra_sockets].iter().all(Vec::is_empty)
            && self.orchestrators.running.values().all(|kind| *kind == Kind::Kubelet)
            && !self.scan.registered.is_empty()
            && self.scan.registered.values().all(Option::is_none);
        self.ids.retain(|_, id| self.scan.sites.contains_key(id));
        (std::mem::take(&mut self.scan), std::mem::take(&mut self.volumes))
    }

    fn kubelet(&mut self, root: &str) -> Option<()> {
        let folder = self.open(root)?;
        self.scan.kubelet_roots.push(root.to_owned());
        if self.scan.watches.contains_key(&folder.key_for("plugins")) {
            // Another name for a root that is watched already.
            return Some(());
        }
        let excluded = self.places.excluded_drivers.clone();
        // These are watched before any registration, so that a plugin's very first call is seen.
        for name in ["plugins", "csi-plugins"] {
            let Some(plugins) = self.watch_folder(&folder, root, name, action::PLUGIN) else {
                continue;
            };
            excluded.iter().for_each(|driver| self.exclude(&plugins, driver));
            for (driver, _) in list(&plugins.descriptor, ".").into_iter().flatten() {
                if excluded.contains(&driver) {
                    self.scan.excluded.insert(driver);
                } else if driver != "kubernetes.io" {
                    self.list_sockets(&plugins, &format!("{root}/{name}"), &driver);
                }
            }
        }
        if let Some(registry) =
            self.watch_folder(&folder, root, "plugins_registry", action::REGISTRATION)
        {
            excluded
                .iter()
                .for_each(|driver| self.exclude(&registry, &format!("{driver}-reg.sock")));
            self.registered(&registry, root);
        }
        if self.rebuilt.insert(folder.key) {
            let kubelet = Process {
                pid: folder.viewer,
                mount_namespace: mount_namespace(folder.viewer)?,
                ..Process::default()
            };
            let found = volumes::find(root, kubelet).into_iter();
            self.volumes.extend(found.filter(|volume| !excluded.contains(&volume.driver)));
        }
        Some(())
    }

    /// Watches the socket that each registration names.
    fn registered(&mut self, registry: &Folder, root: &str) {
        let directory = format!("{root}/plugins_registry/");
        let socket = |name: String| {
            let file = fstatat(&registry.descriptor, &*name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
            (file.st_mode & S_IFMT == S_IFSOCK)
                .then(|| (format!("{directory}{name}"), generation(&file)))
        };
        // kubelet also looks in the directories there, and skips names that start with a dot.
        let names = |within: &str| {
            let all = list(&registry.descriptor, within).into_iter().flatten();
            all.filter(|(name, _)| !name.starts_with('.')).collect::<Vec<_>>()
        };
        let expand = |(name, entry): (String, nix::dir::Entry)| match entry.file_type() {
            Some(Type::Directory) => {
                names(&name).iter().map(|(own, _)| format!("{name}/{own}")).collect()
            }
            _ => vec![name],
        };
        let sockets: Vec<_> = names(".").into_iter().flat_map(expand).filter_map(socket).collect();
        for own in self.registrations.of(&directory, &sockets, registry.viewer, self.now) {
            let is_excluded = self.places.excluded_drivers.contains(&own.driver);
            let is_watched =
                self.endpoint(&own.socket, root, registry.viewer, is_excluded).is_some();
            if is_excluded {
                self.scan.excluded.insert(own.driver);
            } else {
                self.scan.registered.insert(own.driver, (!is_watched).then_some(own.socket));
            }
        }
    }

    /// `None` if there is no such socket, or if it is among pods' volumes and so may be a tenant's.
    fn endpoint(&mut self, socket: &str, root: &str, viewer: u32, is_excluded: bool) -> Option<()> {
        if let Some((usual, _)) = self.scan.sockets.range((socket.to_owned(), 0)..).next()
            && usual == socket
            && !is_excluded
        {
            return Some(());
        }
        let real =
            |file: &OwnedFd| std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
        let is_volumes = |path: &str| {
            orchestrator::parse(path).is_some() || path.starts_with(&format!("{root}/pods/"))
        };
        let file = Some(socket)
            .filter(|own| own.starts_with('/') && !is_volumes(own))
            .and_then(|own| open_as(viewer, own, OFlag::O_PATH).ok())?;
        let pods =
            self.open_as(viewer, &format!("{root}/pods")).and_then(|own| real(&own.descriptor));
        let path = real(&file).filter(|path| pods.is_none_or(|pods| !path.starts_with(pods)))?;
        let (path, file) = (path.to_str().filter(|own| !is_volumes(own))?, fstat(&file).ok()?);
        let folder = self
            .open_as(viewer, paths::parent(path))
            .filter(|_| file.st_mode & S_IFMT == S_IFSOCK)?;
        if is_excluded {
            self.exclude(&folder, paths::file_name(path));
            return Some(());
        }
        // Under the name by which the kernel programs already report it, if they do.
        let known = self.scan.sites.values().find_map(|site| {
            let rest = path
                .strip_prefix(real(&open_as(viewer, &site.path, OFlag::O_PATH).ok()?)?.to_str()?)?;
            rest.starts_with('/').then(|| format!("{}{rest}", site.path))
        });
        let name = known.as_deref().unwrap_or(path);
        self.watch(folder.key_for(paths::file_name(path)), name, viewer, action::PLUGIN);
        self.scan.sockets.insert((name.to_owned(), generation(&file)));
        Some(())
    }

    fn nomad(&mut self, client: &str) -> Option<()> {
        let folder = self.open(client)?;
        if let Some(csi) = self.watch_folder(&folder, client, "csi", action::PLUGIN) {
            for (allocation, _) in list(&csi.descriptor, "plugins").into_iter().flatten() {
                self.list_sockets(&csi, &format!("{client}/csi"), &format!("plugins/{allocation}"));
            }
        }
        Some(())
    }

    fn sockets(&mut self, pattern: &str) {
        let name = paths::file_name(pattern);
        let is_literal = |text: &str| glob::Pattern::escape(text) == text;
        let paths = match (is_literal(paths::parent(pattern)), is_literal(name)) {
            (true, true) => vec![pattern.to_owned()],
            // Watching the name in each folder catches the first call of a socket that is not there yet.
            (false, true) => self
                .expand(paths::parent(pattern))
                .iter()
                .map(|folder| format!("{folder}/{name}"))
                .collect(),
            (_, false) => self.expand(pattern),
        };
        for path in paths {
            let Some(folder) = self.open(paths::parent(&path)) else {
                self.scan.missing.extend(is_literal(pattern).then_some(path));
                continue;
            };
            self.watch(
                folder.key_for(paths::file_name(&path)),
                &path,
                folder.viewer,
                action::PLUGIN,
            );
            if let Ok(file) = open_as(folder.viewer, &path, OFlag::O_PATH).and_then(fstat) {
                self.scan.sockets.insert((path, generation(&file)));
            }
        }
    }

    fn expand(&self, pattern: &str) -> Vec<String> {
        let seen_by = |viewer: &u32| {
            let root = format!("/proc/{viewer}/root");
            let paths = glob::glob(&format!("{root}{pattern}")).into_iter().flatten().flatten();
            let own = paths.filter_map(|path| Some(path.to_str()?.strip_prefix(&root)?.to_owned()));
            Some(own.collect::<Vec<_>>()).filter(|paths| !paths.is_empty())
        };
        self.viewers.iter().find_map(seen_by).unwrap_or_default()
    }

    /// Other sockets are not asked for a name unless they are seen to carry CSI.
    fn list_sockets(&mut self, folder: &Folder, path: &str, within: &str) {
        for (name, entry) in list(&folder.descriptor, within).into_iter().flatten() {
            if name.starts_with("csi")
                && name.ends_with(".sock")
                && matches!(entry.file_type(), None | Some(Type::Socket))
            {
                let file = fstatat(
                    &folder.descriptor,
                    &*format!("{within}/{name}"),
                    AtFlags::AT_SYMLINK_NOFOLLOW,
                );
                self.scan.sockets.extend(
                    file.map(|file| (format!("{path}/{within}/{name}"), generation(&file))),
                );
            }
        }
    }

    /// By name, for a folder that is yet to be made; by inode, for a mount point or a symlink.
    fn watch_folder(
        &mut self,
        parent: &Folder,
        parent_path: &str,
        name: &str,
        action: u32,
    ) -> Option<Folder> {
        let path = format!("{parent_path}/{name}");
        self.watch(parent.key_for(name), &path, parent.viewer, action);
        self.open_as(parent.viewer, &path)
            .inspect(|folder| self.watch(folder.key, &path, folder.viewer, action))
    }

    fn watch(&mut self, key: WatchKey, path: &str, viewer: u32, action: u32) {
        let id = *self.ids.entry(path.to_owned()).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        self.scan.watches.entry(key).or_insert(Watch { id, action });
        self.scan.sites.insert(id, Site { path: path.to_owned(), viewer });
    }

    fn exclude(&mut self, folder: &Folder, name: &str) {
        self.scan.watches.insert(folder.key_for(name), Watch { id: 0, action: action::EXCLUDE });
    }

    /// The agent's pod mounts none of the node's folders, and finds them through the node's processes.
    fn open(&mut self, path: &str) -> Option<Folder> {
        self.viewers.clone().into_iter().find_map(|viewer| self.open_as(viewer, path))
    }

    fn open_as(&mut self, viewer: u32, path: &str) -> Option<Folder> {
        let descriptor = open_as(viewer, path, OFlag::O_PATH | OFlag::O_DIRECTORY).ok()?;
        let file = fstat(&descriptor).ok()?;
        let device = *self.superblocks.entry(file.st_dev).or_insert_with(|| {
            let given = (major(file.st_dev) as u32, minor(file.st_dev) as u32);
            let (major, minor) =
                if given.0 == 0 { superblock(viewer, &descriptor).unwrap_or(given) } else { given };
            u64::from(major << 20 | minor)
        });
        Some(Folder {
            descriptor,
            key: WatchKey { inode: file.st_ino, device, ..WatchKey::zeroed() },
            viewer,
        })
    }
}

/// An inode's number is often used again at once.
fn generation(socket: &FileStat) -> u64 {
    socket.st_ino ^ (socket.st_mtime as u64) << 32 ^ socket.st_mtime_nsec as u64
}

fn superblock(viewer: u32, folder: &OwnedFd) -> Option<(u32, u32)> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", folder.as_raw_fd())).ok()?;
    let id: u32 =
        info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()?;
    read_table(viewer)?.entries().iter().find(|mount| mount.id == id).map(|mount| mount.device)
}
