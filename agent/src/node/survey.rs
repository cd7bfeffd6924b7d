//! The standing state of the node and its plugins. Something is lacking only if it is surely not there.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mountscope_core::input::orchestrator::kubelet::CSI_STAGING;
use mountscope_core::input::survey::{
    FILESYSTEMS, MODULES, Machine, Need, PROGRAMS, PluginView, SERVICES, Survey,
};
use nix::fcntl::OFlag;
use procfs::process::Process;

use super::orchestrators::{Kind, recognise};
use super::propagation::Pair;
use super::view::{View, mount_namespace, open_as, read_table};
use super::{processes, sysfs};

/// What to look at.
#[derive(Clone, PartialEq)]
pub struct Request {
    pub kubelet_root: String,
    /// A process that has kubelet's mounts.
    pub viewer: u32,
    /// Each driver, with the processes that serve it.
    pub plugins: Vec<(String, Vec<u32>)>,
}

/// It keeps what is costly to find and seldom changes.
#[derive(Default)]
pub struct Surveyor {
    kubelet: Option<Process>,
    /// The modules that can be loaded, by the time of the index that lists them.
    loadable: Option<(i64, HashSet<String>)>,
}

fn view(pid: u32) -> Option<View> {
    Some(View { pid, table: read_table(pid)?.into() })
}

/// In seconds since 1970.
fn started(process: &Process) -> Option<u64> {
    Some(
        procfs::boot_time_secs().ok()?
            + process.stat().ok()?.starttime / procfs::ticks_per_second(),
    )
}

fn missing_programs(view: &View) -> Vec<String> {
    processes::missing_programs(view, &PROGRAMS.map(str::to_owned))
}

fn plugin_view(caller: &View, root: &str, driver: &str, pid: u32) -> Option<PluginView> {
    let plugin = view(pid)?;
    let pair = Pair { caller, plugin: Some(&plugin) };
    let pid_namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let has_nodes_proc = plugin
        .table
        .entries()
        .iter()
        .any(|mount| &*mount.fstype == "proc" && !mount.point.starts_with("/proc"));
    let found = PluginView {
        kubelet_root: root.to_owned(),
        pods: pair.access(&format!("{root}/pods"))?,
        staging: pair.access(&format!("{root}{CSI_STAGING}{driver}"))?,
        is_privileged: processes::is_privileged(pid),
        can_leave: has_nodes_proc || pid_namespace(pid) == pid_namespace(caller.pid),
        lacks: missing_programs(&plugin).into_iter().collect(),
        started: started(&processes::open(pid)?)?,
    };
    // One that has exited meanwhile seems to lack everything.
    mount_namespace(pid).map(|_| found)
}

/// By its settings, multipathd makes a map even of a disk with one path.
fn claims_every_disk(settings: &str) -> bool {
    let lines = || {
        settings.lines().map(|line| {
            Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace())
        })
    };
    let is_greedy = |words: Vec<&str>| matches!(words[..], ["find_multipaths", value] if ["no", "off", "0", "greedy"].contains(&value.trim_matches('"')));
    lines().any(is_greedy)
        && !lines().any(|words| words.first().is_some_and(|word| word.starts_with("blacklist")))
}

impl Surveyor {
    /// `None` if that cannot be told.
    fn loadable(&mut self, viewer: u32, kernel: &str) -> Option<&HashSet<String>> {
        let file =
            match open_as(viewer, &format!("/lib/modules/{kernel}/modules.dep"), OFlag::O_RDONLY) {
                Ok(file) => fs::File::from(file),
                Err(_) if Path::new("/proc/modules").exists() => return None,
                Err(_) => return Some(&self.loadable.insert(Default::default()).1),
            };
        let changed = file.metadata().ok()?.mtime();
        if self.loadable.as_ref().is_none_or(|(read, _)| *read != changed) {
            let name = |line: String| {
                Some(
                    line.split(".ko")
                        .next()?
                        .rsplit('/')
                        .next()?
                        .replace('-', "_")
                        .replace("nfsv4", "nfs4"),
                )
            };
            let is_needed = |name: &String| {
                FILESYSTEMS.contains(&&**name) || MODULES.iter().any(|(module, ..)| module == name)
            };
            self.loadable = Some((
                changed,
                BufReader::new(file)
                    .lines()
                    .map_while(Result::ok)
                    .filter_map(name)
                    .filter(is_needed)
                    .collect(),
            ));
        }
        self.loadable.as_ref().map(|(_, names)| names)
    }

    fn machine(&mut self, caller: &View) -> Machine {
        let kernel = sysfs::read("/proc/sys/kernel/osrelease").unwrap_or_default();
        let mut lacks =
            BTreeSet::from_iter(missing_programs(caller).into_iter().map(Need::NodeProgram));
        if let Some((loadable, known)) =
            self.loadable(caller.pid, &kernel).zip(sysfs::read("/proc/filesystems"))
        {
            let is_absent = |name: &&str| {
                !loadable.contains(*name)
                    && !sysfs::has_module(name)
                    && known.split_whitespace().all(|word| word != *name)
            };
            lacks.extend(
                FILESYSTEMS
                    .into_iter()
                    .filter(is_absent)
                    .map(|name| Need::Filesystem(name.to_owned())),
            );
            lacks.extend(
                MODULES
                    .map(|(name, ..)| name)
                    .into_iter()
                    .filter(is_absent)
                    .map(|name| Need::Module(name.to_owned())),
            );
        }
        // systemd starts these when their sockets are first called.
        let (running, sockets) = (
            processes::names(),
            fs::read(format!("/proc/{}/net/unix", caller.pid))
                .unwrap_or_default()
                .to_ascii_lowercase(),
        );
        let listens = |words: [&str; 2]| {
            words.iter().any(|word| memchr::memmem::find(&sockets, word.as_bytes()).is_some())
        };
        let stopped = SERVICES.into_iter().filter(|(service, program)| {
            !running.contains(*service) && !listens([service, program])
        });
        lacks.extend(stopped.map(|(service, _)| Need::Service(service.to_owned())));
        if self.kubelet.as_ref().is_none_or(|kubelet| !kubelet.is_alive()) {
            self.kubelet = processes::pids()
                .filter_map(recognise)
                .find(|(_, kind)| *kind == Kind::Kubelet)
                .map(|(process, _)| process);
        }
        let settings = || {
            std::io::read_to_string(fs::File::from(
                open_as(caller.pid, "/etc/multipath.conf", OFlag::O_RDONLY).ok()?,
            ))
            .ok()
        };
        let has_more_settings = open_as(caller.pid, "/etc/multipath/conf.d", OFlag::O_PATH).is_ok();
        Machine {
            kernel,
            booted: procfs::boot_time_secs().unwrap_or_default(),
            kubelet_started: self.kubelet.as_ref().and_then(started).unwrap_or_default(),
            lacks,
            claims_every_disk: running.contains("multipathd")
                && !has_more_settings
                && settings().is_some_and(|text| claims_every_disk(&text)),
        }
    }

    pub fn survey(
        &mut self,
        Request { kubelet_root, viewer, plugins }: &Request,
    ) -> Option<Survey> {
        let caller = view(*viewer)?;
        // The one that serves the socket may pass the work on, so the best of a driver's processes counts.
        let of_driver = |(driver, pids): &(String, Vec<u32>)| {
            let views =
                pids.iter().filter_map(|pid| plugin_view(&caller, kubelet_root, driver, *pid));
            Some((
                driver.clone(),
                views.max_by_key(|view| (view.is_privileged, view.pods.clone()))?,
            ))
        };
        Some(Survey {
            plugins: plugins.iter().filter_map(of_driver).collect(),
            machine: self.machine(&caller),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multipathd_claims_every_disk_only_if_it_is_told_to_and_spares_none() {
        assert!(claims_every_disk("defaults {\n  find_multipaths \"no\" # as the array wants\n}"));
        assert!(!claims_every_disk("defaults {\n  # find_multipaths no\n}"));
        assert!(!claims_every_disk("defaults {\n  find_multipaths yes\n}"));
        assert!(!claims_every_disk(
            "defaults {\n  find_multipaths off\n}\nblacklist {\n  devnode \"^sd\"\n}"
        ));
    }
}
