//! Whether a FUSE connection is served, from the kernel's count of its requests.

use std::fs::File;
use std::io::read_to_string;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use mountscope_core::input::facts::Holder;
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::processes;

const SAMPLES: usize = 4;

/// A container has no fusectl. This one is attached nowhere, so no mount table changes.
static CONTROL: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
    let context = fsopen("fusectl", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
    fsconfig_create(&context).ok()?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()
});

pub fn connection((major, minor): (u32, u32)) -> u32 {
    major << 20 | minor
}

fn waiting_requests(device: (u32, u32)) -> Option<u64> {
    let path = format!("{}/waiting", connection(device));
    let file = openat(CONTROL.as_ref()?, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    read_to_string(File::from(file.ok()?)).ok()?.trim().parse().ok()
}

fn reads_requests(pid: u32) -> bool {
    let Some(process) = processes::open(pid) else { return false };
    let mut threads = process.tasks().into_iter().flatten().flatten();
    threads.any(|thread| {
        processes::read_text(&process, &format!("task/{}/wchan", thread.tid))
            .starts_with("fuse_dev")
    })
}

/// The kernel's first request counts as waiting from the mount until a daemon answers it. That
/// answer may be a refusal, after which a plugin that only passed the connection on still holds it.
pub fn is_served(
    device: (u32, u32),
    holders: Option<&[Holder]>,
    plugin: Option<u32>,
) -> Option<bool> {
    for _ in 0..SAMPLES {
        if waiting_requests(device)? == 0 {
            let serves = |holder: &Holder| Some(holder.pid) != plugin || reads_requests(holder.pid);
            return holders.is_none_or(|all| all.iter().any(serves)).then_some(true);
        }
        sleep(Duration::from_millis(1));
    }
    Some(false)
}
