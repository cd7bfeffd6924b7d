//! Answers the engine's questions about the node.

use std::collections::HashSet;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use mountscope_core::filesystems::{is_network_filesystem, server_of};
use mountscope_core::input::facts::{
    Content, Facts, FactsRequest, FilesystemState, Holder, LeakSearch, Mount, Networks,
};
use mountscope_core::input::orchestrator::{kubelet, nomad};
use mountscope_core::paths;
use mountscope_core::time::{Moment, nanos};

use super::leaks::Namespaces;
use super::mount_table::Entry;
use super::open_files::OpenFiles;
use super::propagation::Pair;
use super::shared::Reading;
use super::superblocks::Fate;
use super::view::{Tables, View, network_namespace};
use super::{detached, devices, fuse, hangs, processes, superblocks, sysfs, volumes, waits};

const MAX_MOUNTS: usize = 16;
/// How old a search for daemons may be, for a mount that is known to be dead.
const DEAD_FOR: Duration = Duration::from_secs(20);
/// A driver leaves a directory here, named after the target, for a volume that the sandbox mounts.
const DIRECT_VOLUMES: &str = "/run/kata-containers/shared/direct-volumes";

#[derive(Default)]
pub struct Inspector {
    tables: Tables,
    open_files: OpenFiles,
    namespaces: Namespaces,
    process_names: Reading<HashSet<String>>,
}

impl Inspector {
    pub fn release_memory(&self) {
        self.tables.clear();
    }

    /// The time spent on mount tables since the last time.
    pub fn take_cost(&self) -> Duration {
        self.tables.take_cost()
    }

    /// Has the next searches of the node look for what this request wants. It never blocks.
    pub fn expect(&self, request: &FactsRequest) {
        if request.find_users {
            self.open_files.expect(&request.path);
        }
        self.namespaces.expect(request);
    }

    fn runs(&self, service: &str, asked: Moment) -> bool {
        // The kernel keeps 15 bytes of a name.
        let names = self.process_names.since(asked, || Some(processes::names()));
        names.is_some_and(|all| all.contains(&service[..service.floor_char_boundary(15)]))
    }

    /// Reads procfs and sysfs, so it belongs on a thread that may block.
    pub fn answer(&self, request: &FactsRequest, asked: Moment) -> Facts {
        let view = |process| self.tables.view_of(process, asked);
        let (caller, plugin) = (request.caller.and_then(view), request.plugin.and_then(view));
        let backends = request.backends.iter().filter_map(|pid| self.tables.view(*pid, asked));
        // Behind a proxy it is the backend that mounts, and the proxy may have none of the folders.
        let mut workers: Vec<View> = backends.chain(plugin).collect();
        let has_mount = |view: &View| !mounts(view, &view.mount_point(&request.path)).is_empty();
        let has_folder =
            |view: &View| view.resolve(paths::parent(&request.path)).exists == Some(true);
        if workers.len() > 1 {
            workers.sort_by_cached_key(|view| (!has_mount(view), !has_folder(view)));
        }
        let worker = workers.first();

        let mut facts = Facts {
            waits: request
                .running
                .iter()
                .filter_map(|(step, pid, in_mount)| waits::of_step(*step, *pid, *in_mount))
                .collect(),
            missing_programs: worker
                .map(|view| processes::missing_programs(view, &request.programs))
                .unwrap_or_default(),
            has_busybox_blkid: !request.programs.is_empty()
                && worker.is_some_and(processes::has_busybox_blkid),
            services: request
                .services
                .iter()
                .map(|own| (own.clone(), self.runs(own, asked)))
                .collect(),
            modules: request
                .modules
                .iter()
                .map(|own| (own.clone(), sysfs::has_module(own)))
                .collect(),
            disks: request.list_disks.then(devices::disks),
            sleepers: if request.find_sleepers { waits::sleepers() } else { Vec::new() },
            lacks_hung_task_warnings: !sysfs::warns_of_hung_tasks(),
            ..Facts::default()
        };
        // A view may be another process's in the same namespace, which is not the plugin.
        let own_pids = || request.backends.iter().copied().chain(request.plugin.map(|own| own.pid));
        if request.check_privileges {
            facts.plugin_is_privileged = own_pids().filter_map(processes::is_privileged).max();
        }
        if request.check_waits {
            facts.plugin_wait = own_pids().find_map(waits::of_plugin);
            let of_steps =
                request.running.iter().map(|(step, pid, in_mount)| (*pid, Some(*step), *in_mount));
            let all = own_pids().map(|pid| (pid, None, false)).chain(of_steps);
            facts.connections = all
                .flat_map(|(pid, step, in_mount)| waits::connections(pid, step, in_mount))
                .collect();
        }
        let tables: Vec<&View> = caller.iter().chain(&workers).collect();
        for (path, user) in &request.devices {
            let own = user.filter(|user| {
                Some(user.mount_namespace) != request.plugin.map(|plugin| plugin.mount_namespace)
            });
            let seen_from = own.and_then(view).or_else(|| worker.or(caller.as_ref()).cloned());
            let Some(seen_from) = seen_from else { continue };
            let mut device = devices::describe(&seen_from, path, &tables);
            if let Some((device, caller)) =
                device.as_mut().zip(caller.as_ref()).filter(|_| request.check_privileges)
            {
                devices::compare(device, &seen_from, caller);
            }
            facts.devices.extend(device);
        }
        for block in facts
            .devices
            .iter_mut()
            .filter_map(|own| own.block.as_mut())
            .filter(|_| request.find_users)
        {
            block.opened_by = self.open_files.of_device(&block.name, asked);
        }
        let exists =
            |folder: &String| Some((folder.clone(), caller.as_ref()?.resolve(folder).exists?));
        facts.directories = request.directories.iter().filter_map(exists).collect();
        if request.count_mounts {
            let most = tables.iter().map(|view| view.table.entries().len()).max();
            let limit = std::fs::read_to_string("/proc/sys/fs/mount-max").ok();
            facts.mount_count = most.zip(limit.and_then(|limit| limit.trim().parse().ok()));
        }
        if let Some(caller) = &caller
            && request.path.starts_with('/')
        {
            self.look_at_path(request, asked, &tables, Pair { caller, plugin: worker }, &mut facts);
        }
        facts
    }

    fn look_at_path(
        &self,
        request: &FactsRequest,
        asked: Moment,
        tables: &[&View],
        pair: Pair,
        facts: &mut Facts,
    ) {
        let Pair { caller, plugin } = pair;
        let Some(path) = pair.callers_path(&request.path) else { return };
        if hangs::is_stuck(caller.pid, &path) {
            return;
        }
        let own = mounts(caller, &path);
        let root = if own.is_empty() && !request.is_unmounted {
            pair.plugins_root(&request.path)
        } else {
            String::new()
        };
        facts.for_plugin =
            plugin.map(|view| mounts(view, &view.mount_point(&format!("{root}{}", request.path))));
        let differs = facts.for_plugin.as_ref().is_some_and(|plugins| plugins.len() != own.len());
        if differs || (own.is_empty() && !request.is_unmounted) {
            facts.barrier = pair.barrier(&root, &request.path);
        }
        if !own.is_empty() {
            facts.bound_staging = pair.bound_staging(&path, &request.staging);
            facts.searched_for_bare_binds =
                request.find_covered_binds && facts.bound_staging.is_none();
        } else if !request.is_unmounted {
            facts.content = caller.content(&path);
            let record = format!("{DIRECT_VOLUMES}/{}", URL_SAFE.encode(&request.path));
            facts.is_direct_volume =
                tables.iter().any(|view| view.resolve(&record).exists == Some(true));

            let pods =
                kubelet::parse(&request.path).map(|volume| format!("{}/pods/any", volume.root));
            facts.pods_propagate =
                plugin.is_some() && pods.is_some_and(|pods| pair.barrier(&root, &pods).is_none());
            facts.hidden =
                [&request.path, &request.staging].into_iter().find_map(|path| pair.hidden(path));
            facts.searched_for_bare_binds = request.find_bare_binds
                && facts.content.is_some_and(|content| content != Content::Missing);
        }
        if facts.searched_for_bare_binds {
            // A driver may have filled the staging directory on purpose, unless that is the trouble.
            let is_trouble = request.find_covered_binds && request.staging.starts_with('/');
            let staging = pair.callers_path(&request.staging).filter(|_| is_trouble);
            let paths: Vec<&str> = staging.iter().chain([&path]).map(String::as_str).collect();
            facts.bare_bind = self.namespaces.bare_bind(&self.tables, asked, caller, &paths);
        }
        if request.measure_node_disk {
            facts.node_disk = caller.space(paths::parent(&path));
        }
        if let Some(top) = caller.table.at(&path).pop().or_else(|| caller.table.below(&path).next())
        {
            look_at_filesystem(top, tables, facts);
        }
        facts.lacks_metadata =
            request.check_metadata && volumes::lacks_metadata(caller.pid, paths::parent(&path));
        if request.find_users {
            facts.users = self.open_files.of_mount(&self.tables, caller, &path, asked);
        }
        if let Some(search) = request.find_leaks.as_ref().filter(|_| own.is_empty()) {
            facts.leaks =
                self.namespaces.leaks(&self.tables, asked, &pair, &path, search.mount.as_ref());
            if facts.leaks.is_empty() {
                facts.detached_users = self.detached_users(search, tables);
            }
        }
        if own.iter().any(|mount| is_network_filesystem(&mount.fstype)) {
            let both = network_namespace(caller.pid)
                .zip(request.plugin.and_then(|plugin| network_namespace(plugin.pid)));
            facts.networks = both.map(|(caller, plugin)| Networks { caller, plugin });
        }
        if let Some(hints) = &request.find_daemons
            && let Some(fuse) = own.iter().rfind(|mount| mount.is_fuse())
        {
            let since =
                Moment(asked.0.saturating_sub(if request.is_dead { nanos(DEAD_FOR) } else { 0 }));
            let search = |since| {
                self.open_files.fuse_daemons(fuse.device_number, &request.path, hints, since)
            };
            // An old search may have the daemon that has since died.
            facts.daemons = search(since).filter(Vec::is_empty).or_else(|| search(asked));
            let plugin = request.plugin.map(|plugin| plugin.pid);
            let is_served = |daemons: &Option<Vec<Holder>>| {
                fuse::is_served(fuse.device_number, daemons.as_deref(), plugin)
            };
            // The hints may have led only to a plugin that has passed the connection on.
            let of_node =
                || self.open_files.fuse_daemons(fuse.device_number, &request.path, &[], asked);
            facts.filesystem.is_served =
                is_served(&facts.daemons).or_else(|| is_served(&Some(of_node()?)));
        }
        if nomad::parse(&request.path).is_some() {
            facts.host_path = path;
        }
        facts.for_caller = Some(own);
    }

    /// `None` unless the filesystem lives on, with no mount in the caller's or the plugin's table.
    fn detached_users(&self, search: &LeakSearch, tables: &[&View]) -> Option<Vec<Holder>> {
        let unmounted = search.mount.as_ref()?;
        let has_it = |view: &View| {
            view.table.entries().iter().any(|mount| mount.device == unmounted.device_number)
        };
        let may_live = || match superblocks::fate(unmounted) {
            Fate::Lives => true,
            Fate::NotKnown => search.was_lazy,
            Fate::Gone => false,
        };
        if !may_live() || tables.iter().any(|view| has_it(view)) {
            return None;
        }
        let users = detached::users(tables.first()?, unmounted);
        // The search takes time, in which the volume may have been released or mounted again.
        let is_mounted_again = has_it(&self.tables.unshared_view(tables.first()?.pid)?);
        // A share's superblock may serve another mount of the same server.
        let is_on_disk =
            unmounted.device_number.0 != 0 && superblocks::fate(unmounted) == Fate::Lives;
        (may_live() && !is_mounted_again && (is_on_disk || !users.is_empty())).then_some(users)
    }
}

fn look_at_filesystem(mount: &Entry, tables: &[&View], facts: &mut Facts) {
    let path = device_of(mount);
    if let Some(device) = Some(&path)
        .filter(|own| !own.is_empty())
        .and_then(|own| devices::of_mount(mount, own, tables))
    {
        facts.devices.retain(|own| own.path != path);
        facts.devices.push(device);
    }
    let name = facts.device(&path).and_then(|own| own.block.as_ref()).map_or("", |own| &own.name);
    let is_ext = mount.fstype.starts_with("ext");
    let errors =
        is_ext.then(|| sysfs::number(format!("/sys/fs/ext4/{name}/errors_count"))).flatten();
    let log_head = (&*mount.fstype == "xfs")
        .then(|| sysfs::read(format!("/sys/fs/xfs/{name}/log/log_head_lsn")));
    let is_smb = ["cifs", "smb3"].contains(&&*mount.fstype);
    facts.filesystem = FilesystemState {
        is_read_only_below: mount.is_read_only_below,
        is_aborted: mount.is_aborted && is_ext,
        has_errors: errors > Some(0),
        is_disconnected: is_smb.then(|| sysfs::is_share_disconnected(&mount.source)).flatten(),
        log_head: log_head.flatten().unwrap_or_default(),
        is_served: None,
    };
}

/// The block device that is mounted or bound, if any.
fn device_of(mount: &Entry) -> String {
    let device = mount.bound_device().map_or(mount.source.to_string(), |own| format!("/dev{own}"));
    // A link to a device need not be in /dev.
    let is_link = mount.device.0 != 0 && device.starts_with('/');
    if paths::is_device(&device) || is_link { device } else { String::new() }
}

/// The mounts at a path, lowest first, and then those below it.
fn mounts(view: &View, path: &str) -> Vec<Mount> {
    let stack = view.table.at(path);
    let covered = std::iter::once(None).chain(stack.iter().map(Some));
    let at =
        stack.iter().zip(covered).map(|(entry, covered)| describe(entry, path, covered.copied()));
    let below = view.table.below(path).map(|entry| describe(entry, path, None));
    at.chain(below).take(MAX_MOUNTS).collect()
}

fn describe(entry: &Entry, path: &str, covered: Option<&Entry>) -> Mount {
    let server = server_of(&entry.source).filter(|_| is_network_filesystem(&entry.fstype));
    // Each mount of a network or FUSE filesystem can have a device number of its own.
    let is_same = |lower: &Entry| {
        lower.root == entry.root && lower.fstype == entry.fstype && lower.source == entry.source
    };
    Mount {
        below: entry.point[path.len()..].to_owned(),
        fstype: entry.fstype.to_string(),
        device_number: entry.device,
        device: device_of(entry),
        // What comes before an @ is a user's name.
        server: server.and_then(|own| own.rsplit('@').next()).unwrap_or_default().to_owned(),
        repeats: covered.is_some_and(is_same),
        instance: superblocks::instance(entry),
        id: entry.id,
        is_read_only: !entry.is_writable || entry.is_read_only_below,
        is_deleted: entry.root.ends_with("//deleted") && entry.bound_device().is_none(),
    }
}
