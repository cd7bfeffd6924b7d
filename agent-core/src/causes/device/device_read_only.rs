//! The device is write-protected, and a format, a repair or the mount had to write. Or the plugin answered OK for a volume that
//! was to be writable: mount(8) falls back to a read-only mount of such a device.
//!
//! - **Confirm:** `blockdev --getro DEVICE` prints 1, or `drbdadm status` shows that another node is primary.
//! - **Fix:** First find out why: it may be a snapshot or a replica, or another node may be writing to it. Only if not, attach
//!   it read-write. Otherwise mount it read-only. With a dirty journal that takes `norecovery`, and files can then be out of
//!   date or look damaged.

use crate::calls::operations::Source;
use crate::causes::prelude::*;

use crate::csi::OperationKind;

pub const CAUSE: Definition = Definition {
    rules: &[
        // A replica is read-only while another node has the volume.
        rule(Test::Failed(device_read_only)).ruled_out_by(&[Cause::VolumeLockedElsewhere]),
        rule(Test::Succeeded(published_read_only)),
    ],
    yields_to: &[Cause::DeviceBusy],
    can_be_taught: true,
    ..DEFAULT
};

fn make_writable(device: &Argument, stop: Option<Change>) -> Remedy {
    remedy![
        inspect(
            "First find out why it is read-only: it may be a snapshot or a replica, or another \
             node may be writing to it. If so, have the workload ask for the volume read-only, and \
             stop here."
        )
        .run(sh!("lsblk -s -o NAME,RO,SERIAL,WWN {}", device)),
        stop,
        change("Otherwise attach it read-write at the provider, or undo a blockdev --setro."),
    ]
}

/// A stage does not say whether a workload will write.
fn published_read_only(case: &Case) -> Option<Finding> {
    let mount = case.facts.for_caller.as_ref()?.iter().rfind(|mount| mount.below.is_empty())?;
    let block = case.facts.device(&mount.device)?.block.as_ref()?;
    let is_for_writing = match case.operation.source {
        Source::Found => !mount.is_read_only && !case.request.block,
        _ => !case.request.read_only,
    };
    let cannot_be_written = ["squashfs", "erofs", "iso9660"].contains(&&*mount.fstype);
    if case.operation.kind != OperationKind::Publish
        || !block.read_only
        || !is_for_writing
        || cannot_be_written
    {
        return None;
    }
    let device = format!("/dev/{}", block.name);
    // A disk that is attached anew leaves its old mount dead.
    let stop = change(
        "Stop every workload that uses the volume on this node, and wait until it is unmounted.",
    );
    Some(Finding::confirmed(
        format!(
            "The volume was to be writable, but {device} is read-only. Every write of the workload fails."
        ),
        remedy![
            make_writable(&argument(&device, "DEVICE"), Some(stop)),
            change("Start the workloads again.")
        ],
    ))
}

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
        remedy![
            make_writable(&case.device_argument(), None),
            case.request.read_only.then(|| inspect(
                "A read-only mount fails so if the journal needs a replay. The mount option \
                 norecovery skips that, but then files can be out of date or look damaged."
            )),
        ],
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
