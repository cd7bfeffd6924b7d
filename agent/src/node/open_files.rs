//! Which processes use a mount or a device, or serve a FUSE mount. One pass over the node's
//! descriptors answers for every volume. Links are read and never followed, so no volume is touched.

use std::collections::{BTreeSet, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use mountscope_core::input::facts::Holder;
use mountscope_core::input::orchestrator;
use mountscope_core::time::Moment;
use mountscope_core::{paths, words};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir, StatxFlags, openat, readlinkat_raw, statx};

use super::processes;
use super::shared::{Reading, Sought};
use super::view::{Tables, View};

const MAX_HOLDERS: usize = 8;
const MAX_KEPT: usize = 16384;
const FUSE_DEVICE: (u32, u32) = (10, 229);

#[derive(Default)]
struct Found {
    /// A process, and a device of its or the start of a path as far as a sought name.
    paths: BTreeSet<(u32, String)>,
    /// A process with the FUSE device open. Since Linux 6.16 the kernel says for which connection.
    channels: BTreeSet<(u32, Option<u32>)>,
}

impl Found {
    fn add_process(&mut self, pid: u32, names: &HashSet<String>) -> Option<()> {
        let directory = |at: &dyn std::os::fd::AsFd, path: &str| {
            openat(at.as_fd(), path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
        };
        let process = directory(&CWD, &format!("/proc/{pid}"))?;
        let mut link = [0; 4096];
        for name in [c"cwd", c"root", c"exe"].into_iter().filter(|_| !names.is_empty()) {
            let len = readlinkat_raw(&process, name, &mut link[..]).unwrap_or(0);
            self.add_path(pid, &String::from_utf8_lossy(&link[..len]), names);
        }
        let (descriptors, mut listing) =
            (directory(&process, "fd")?, [MaybeUninit::uninit(); 8192]);
        let mut entries = RawDir::new(&descriptors, &mut listing);
        while let Some(Ok(entry)) = entries.next() {
            let len = readlinkat_raw(&descriptors, entry.file_name(), &mut link[..]).unwrap_or(0);
            let path = String::from_utf8_lossy(&link[..len]);
            // Once the container that opened it has gone, the link reads /fuse.
            if path.trim_end_matches(" (deleted)").ends_with("/fuse") {
                self.add_channel(pid, &descriptors, &entry.file_name().to_string_lossy());
            }
            self.add_path(pid, &path, names);
        }
        Some(())
    }

    fn add_path(&mut self, pid: u32, path: &str, names: &HashSet<String>) {
        let is_sought = |own: &&str| names.contains(paths::file_name(own));
        let kept = paths::ancestors(path)
            .filter(is_sought)
            .chain(Some(path).filter(|own| paths::is_device(own)));
        for own in kept.take(if self.paths.len() < MAX_KEPT { 4 } else { 0 }) {
            self.paths.insert((pid, own.to_owned()));
        }
    }

    fn add_channel(&mut self, pid: u32, descriptors: &OwnedFd, number: &str) {
        let info =
            std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).unwrap_or_default();
        let connection = info
            .lines()
            .find_map(|line| line.strip_prefix("fuse_connection:")?.trim().parse().ok());
        // This asks no server, should it be a tenant's file of that name.
        let is_fuse = || {
            statx(descriptors, number, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())
                .is_ok_and(|file| (file.stx_rdev_major, file.stx_rdev_minor) == FUSE_DEVICE)
        };
        if self.channels.len() < MAX_KEPT && (connection.is_some() || is_fuse()) {
            self.channels.insert((pid, connection));
        }
    }

    /// `None` when that cannot be told.
    fn daemons(&self, connection: u32, path: &str, hints: &[u32]) -> Option<Vec<Holder>> {
        // A kernel that names connections leaves out only those that are not mounted.
        let is_named = self.channels.iter().any(|(_, own)| own.is_some());
        let unnamed = || self.channels.iter().filter(|_| !is_named).map(|(pid, _)| *pid);
        let names_path = |pid: u32| {
            processes::open(pid)
                .is_some_and(|own| words::mentions(&processes::read_text(&own, "cmdline"), path))
        };
        let named =
            self.channels.iter().filter(|(_, own)| *own == Some(connection)).map(|(pid, _)| *pid);
        let daemons =
            holders(named.chain(unnamed().filter(|pid| hints.contains(pid) || names_path(*pid))));
        (!daemons.is_empty() || unnamed().next().is_none()).then_some(daemons)
    }
}

fn holders(pids: impl Iterator<Item = u32>) -> Vec<Holder> {
    let mut seen = HashSet::new();
    let processes = pids.filter(|pid| seen.insert(*pid)).filter_map(processes::open);
    processes.map(|process| processes::holder(&process)).take(MAX_HOLDERS).collect()
}

#[derive(Default)]
pub struct OpenFiles {
    /// The last parts of mount points. Another container may have them under any prefix.
    names: Sought<String>,
    found: Reading<Found>,
}

impl OpenFiles {
    pub fn expect(&self, mount_point: &str) {
        self.names.add(paths::file_name(mount_point).to_owned());
    }

    fn search(&self, asked: Moment) -> Arc<Found> {
        let read = || {
            let (mut found, names) = (Found::default(), self.names.all());
            for pid in processes::pids().filter(|pid| *pid != std::process::id()) {
                found.add_process(pid, &names);
            }
            Some(found)
        };
        self.found.since(asked, read).unwrap_or_default()
    }

    pub fn of_device(&self, name: &str, asked: Moment) -> Vec<Holder> {
        let (found, path) = (self.search(asked), format!("/dev/{name}"));
        holders(found.paths.iter().filter(|(_, own)| *own == path).map(|(pid, _)| *pid))
    }

    /// The processes that have something open in the caller's mount at `path`, or in a copy of it.
    pub fn of_mount(
        &self,
        tables: &Tables,
        caller: &View,
        path: &str,
        asked: Moment,
    ) -> Vec<Holder> {
        let (found, own) = (self.search(asked), caller.table.underneath(path));
        let device = caller.table.at(path).last().map(|mount| mount.device);
        // Many processes can share a namespace, and its table is not kept.
        let mut verdicts = std::collections::HashMap::new();
        let is_inside = |(pid, point): &&(u32, String)| {
            if paths::file_name(point) != paths::file_name(path) {
                return false;
            }
            // Kubelet's paths are told apart by their last parts, which a container seldom changes.
            if orchestrator::parse(point).is_some() || point.ends_with(path) {
                return point.ends_with(orchestrator::place(path));
            }
            *verdicts.entry((super::view::mount_namespace(*pid), point.clone())).or_insert_with(
                || {
                    tables.unshared_view(*pid).is_some_and(|view| {
                        let mounted = view.table.at(point).last().map(|mount| mount.device);
                        mounted.is_some()
                            && mounted == device
                            && view.table.underneath(point).is_none_or(|place| Some(place) == own)
                    })
                },
            )
        };
        holders(found.paths.iter().filter(is_inside).map(|(pid, _)| *pid))
    }

    /// The processes that serve a FUSE mount. `None` when that cannot be told.
    pub fn fuse_daemons(
        &self,
        device: (u32, u32),
        path: &str,
        hints: &[u32],
        asked: Moment,
    ) -> Option<Vec<Holder>> {
        let (connection, mut of_hints) = (super::fuse::connection(device), Found::default());
        for pid in hints.iter().collect::<BTreeSet<_>>() {
            of_hints.add_process(*pid, &HashSet::new());
        }
        // Any one will do. When it exits, the rest of the node is searched.
        let is_sure = of_hints.channels.iter().any(|(_, own)| *own == Some(connection));
        match is_sure {
            true => of_hints.daemons(connection, path, hints),
            false => self.search(asked).daemons(connection, path, hints),
        }
    }
}
