//! What procfs says of processes. Links are read and never followed, so no volume is touched.

use std::collections::HashSet;
use std::io::Read;

use mountscope_core::input::facts::Holder;
use mountscope_core::paths;
use procfs::process::{FDTarget, Process, all_processes};

use super::view::{Resolved, View};
use super::{hangs, sysfs};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// mount(8) looks for its helpers here, whatever PATH says.
const MOUNT_HELPER_PATH: &str = "/sbin:/sbin/fs.d:/sbin/fs";

pub fn pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn others() -> impl Iterator<Item = Process> {
    all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|process| process.pid as u32 != std::process::id())
}

pub fn open(pid: u32) -> Option<Process> {
    Process::new(pid.try_into().ok()?).ok()
}

pub fn read(process: &Process, file: &str) -> Option<Vec<u8>> {
    const MAX_BYTES: u64 = 256 << 10;
    let mut bytes = Vec::new();
    let read = || process.open_relative(file).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok();
    // Its arguments and environment are in its memory, which may wait for a filesystem.
    hangs::guarded(process.pid as u32, file, read)??;
    Some(bytes)
}

pub fn read_text(process: &Process, file: &str) -> String {
    String::from_utf8_lossy(&read(process, file).unwrap_or_default()).into_owned()
}

fn name(process: &Process) -> String {
    read_text(process, "comm").trim_end().to_owned()
}

pub fn holder(process: &Process) -> Holder {
    let (pod_uid, unit) = owner(&read_text(process, "cgroup"));
    Holder { pid: process.pid as u32, name: name(process), pod_uid, unit, ..Holder::default() }
}

/// The pod's UID, or else the systemd unit, in a process's cgroups.
fn owner(cgroups: &str) -> (String, String) {
    let names = || cgroups.lines().flat_map(|line| line.split('/').skip(1));
    // `podUID`, or under systemd `kubepods-burstable-podUID.slice` with underscores in the UID.
    let pod = names().find_map(|name| {
        let uid = name.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
        (uid.len() >= 32 && uid.bytes().all(|own| own.is_ascii_hexdigit() || own == b'-'))
            .then_some(uid)
    });
    let unit = names().filter(|name| name.ends_with(".service") || name.ends_with(".scope")).last();
    let unit = unit.filter(|_| pod.is_none()).unwrap_or_default().to_owned();
    (pod.unwrap_or_default(), unit)
}

pub fn open_files(process: &Process) -> impl Iterator<Item = (i32, std::path::PathBuf)> + use<> {
    process.fd().into_iter().flatten().flatten().filter_map(|file| match file.target {
        FDTarget::Path(path) => Some((file.fd, path)),
        _ => None,
    })
}

/// The names of all processes, as far as the kernel keeps them.
pub fn names() -> HashSet<String> {
    pids().filter_map(|pid| sysfs::read(format!("/proc/{pid}/comm"))).collect()
}

pub fn is_privileged(pid: u32) -> Option<bool> {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    Some(open(pid)?.status().ok()?.capeff & CAP_SYS_ADMIN != 0)
}

/// Of the environment, nothing but PATH leaves this function.
fn search_path(view: &View) -> Option<String> {
    let environment = read(&open(view.pid)?, "environ")?;
    let own = environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(b"PATH="));
    Some(own.map_or(DEFAULT_PATH.into(), |path| String::from_utf8_lossy(path).into_owned()))
}

/// Those of a search path that may exist, each once: /bin and /sbin are often links into /usr.
fn directories(view: &View, search_path: &str) -> Vec<String> {
    let mut found = Vec::new();
    for directory in search_path.split(':').filter(|directory| directory.starts_with('/')) {
        let Resolved { path, exists } = view.resolve(directory);
        if exists != Some(false) && !found.contains(&path) {
            found.push(path);
        }
    }
    found
}

fn locations(view: &View, directories: &[String], program: &str) -> impl Iterator<Item = Resolved> {
    directories.iter().map(move |directory| view.resolve(&format!("{directory}/{program}")))
}

/// Those of `programs` that are sure not to be on the process's PATH.
pub fn missing_programs(view: &View, programs: &[String]) -> Vec<String> {
    let Some(path) = programs.first().and_then(|_| search_path(view)) else { return Vec::new() };
    let [usual, of_mount] =
        [&path, &format!("{path}:{MOUNT_HELPER_PATH}")].map(|path| directories(view, path));
    let is_missing = |program: &&String| {
        let searched = if program.starts_with("mount.") { &of_mount } else { &usual };
        locations(view, searched, program).all(|file| file.exists == Some(false))
    };
    programs.iter().filter(is_missing).cloned().collect()
}

pub fn has_busybox_blkid(view: &View) -> bool {
    let searched = directories(view, &search_path(view).unwrap_or_default());
    let blkid = locations(view, &searched, "blkid").find(|own| own.exists == Some(true));
    blkid.is_some_and(|own| paths::file_name(&own.path).starts_with("busybox"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_gives_the_pod_under_either_driver_or_else_the_unit() {
        let uid = "0b1f2c3d-1111-2222-3333-444455556666";
        let sliced = uid.replace('-', "_");
        for (cgroups, pod, unit) in [
            (format!("0::/kubepods/burstable/pod{uid}/ab12"), uid, ""),
            (
                format!(
                    "0::/../../kubepods-besteffort-pod{sliced}.slice/cri-containerd-ab12.scope"
                ),
                uid,
                "",
            ),
            (format!("3:cpu:/\n2:memory:/kubepods/pod{uid}/ab12\n0::/"), uid, ""),
            ("0::/system.slice/backup.service".into(), "", "backup.service"),
            ("0::/podman/init".into(), "", ""),
        ] {
            assert_eq!(owner(&cgroups), (pod.into(), unit.into()), "{cgroups}");
        }
    }
}
