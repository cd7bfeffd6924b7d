//! Who has files open in a filesystem that has been unmounted lazily, and so is in no mount table.

use std::collections::HashSet;

use mountscope_core::input::facts::{Holder, Mount};
use procfs::process::Process;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::processes::{self, holder, open_files, read_text};
use super::view::{View, read_table};

const MAX_HOLDERS: usize = 8;

fn mount_id(process: &Process, descriptor: i32) -> Option<u32> {
    let info = read_text(process, &format!("fdinfo/{descriptor}"));
    info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()
}

/// Only a file on a mount that neither the caller nor its own process has is asked for its device,
/// so none in a volume that is in use. That is answered from memory.
pub fn users(caller: &View, unmounted: &Mount) -> Vec<Holder> {
    let attached: HashSet<u32> = caller.table.entries().iter().map(|mount| mount.id).collect();
    let is_user = |process: &Process| {
        let files = open_files(process)
            .filter_map(|(descriptor, _)| Some((descriptor, mount_id(process, descriptor)?)));
        let mut files: Vec<_> = files.filter(|(_, id)| !attached.contains(id)).collect();
        if let Some(table) = files.first().and_then(|_| read_table(process.pid as u32)) {
            files.retain(|(_, id)| table.entries().iter().all(|mount| mount.id != *id));
        }
        files.into_iter().any(|(descriptor, id)| {
            let link = format!("/proc/{}/fd/{descriptor}", process.pid);
            let file = statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::empty());
            // btrfs gives each subvolume a number of its own.
            (unmounted.fstype == "btrfs" && id == unmounted.id)
                || file.is_ok_and(|file| {
                    (file.stx_dev_major, file.stx_dev_minor) == unmounted.device_number
                })
        })
    };
    processes::others().filter(is_user).map(|process| holder(&process)).take(MAX_HOLDERS).collect()
}
