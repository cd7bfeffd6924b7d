//! The device is write-protected, and a format, a repair or the mount had to write.
//!
//! - **Confirm:** `blockdev --getro DEVICE` prints 1, or `drbdadm status` shows that another node is primary.
//! - **Fix:** First find out why: it may be a snapshot or a replica, or another node may be writing to it. Only if not, attach
//!   it read-write. Otherwise mount it read-only. With a dirty journal that takes `norecovery`, and files can then be out of
//!   date or look damaged.

use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[
        // A replica is read-only while another node has the volume.
        rule(Test::Failed(device_read_only)).ruled_out_by(&[Cause::VolumeLockedElsewhere]),
    ],
    yields_to: &[Cause::DeviceBusy],
    can_be_taught: true,
    ..DEFAULT
};

fn device_read_only(case: &Case) -> Option<Finding> {
    let has_flag = case.block()?.read_only;
    // Some drivers, such as DRBD, refuse a writer without setting the flag.
    let says_so = case.about(Sign::ReadOnly).any(|path| Some(path) == case.device_path());
    if !has_flag && !says_so {
        return None;
    }
    let needs_to_write =
        |step: &Step| matches!(step.role, Some(Role::Format | Role::Resize | Role::Check));
    let was_refused = case.failed_with(&[Errno::EROFS, Errno::EACCES])
        || (case.fault.is_some_and(needs_to_write) && !case.request.read_only);
    if !was_refused {
        return None;
    }
    let finding = Finding::new(
        format!(
            "{} is read-only, and {} needs to write to it.",
            capitalised(&case.device()),
            case.actor()
        ),
        "First find out why it is read-only: it may be a snapshot or a replica, or another node \
         may be writing to it. Only if it is not, attach it read-write. If it has a filesystem, \
         you can mount it read-only instead. If that is what failed, its journal needs a replay: \
         the mount option norecovery skips it, but then files can be out of date or look damaged.",
    );
    Some(finding.confirmed_if(has_flag && case.is_sure()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.attach(DISK).read_only = hit;
        node.stage("v").fail_mount(DISK, EACCES).fail();
        Some(MountFailed)
    }
}
