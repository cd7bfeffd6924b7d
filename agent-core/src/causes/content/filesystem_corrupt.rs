//! fsck left errors uncorrected, or the kernel found the structure damaged. If the filesystem is mounted and still running, the
//! event is a warning.
//!
//! - **Confirm:** `fsck -n DEVICE` or `xfs_repair -n DEVICE`, while it is mounted nowhere.
//! - **Fix:** [Snapshot and repair it](#repairing-a-filesystem), or restore a backup to a new volume.

use crate::causes::prelude::*;
use crate::causes::shared::advice::repair_filesystem;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(filesystem_corrupt)).ruled_out_by(&[Cause::DeviceTooSmall]),
        rule(Test::InUse(filesystem_corrupt_in_use)).ruled_out_by(&[
            Cause::DeviceMissing,
            Cause::FilesystemAborted,
            Cause::StaleMount,
            Cause::ServerUnreachable,
            Cause::DeviceIoError,
            Cause::VolumeUnresponsive,
        ]),
    ],
    yields_to: &[Cause::FilesystemMismatch],
    can_be_taught: true,
    recovery: Recovery::Remount,
    ..DEFAULT
};

const FSCK_LEFT_ERRORS: i32 = 4;

fn filesystem_corrupt_in_use(volume: &InUse) -> Option<Finding> {
    // A line from before the agent started may be about an earlier disk with this name.
    let is_on_record = volume.watched.was_found && volume.facts.filesystem.has_errors;
    let line = volume
        .of_device(Sign::Damaged)
        .filter(|damage| damage.last > volume.watched.since || is_on_record)?;
    let finding = Finding::new(
        format!(
            "The filesystem on {} has detected corruption, but is still running.",
            volume.device()
        ),
        repair_filesystem(
            &volume.watched.mount.fstype,
            &volume.device_argument(),
            change("Stop the workload before the damage spreads, and keep its disk attached."),
        ),
    );
    Some(finding.detail(logged(&line.first)).of_kind(Kind::Warning))
}

fn filesystem_corrupt(case: &Case) -> Option<Finding> {
    case.fault?;
    let gave_up = |step: &&Step| step.is(Role::Check) && step.exit_code() == Some(FSCK_LEFT_ERRORS);
    let by_code = case.steps.failures().iter().any(gave_up)
        || case.failed_with(&[Errno::EUCLEAN, Errno::EBADMSG]);
    let said = case.shown(Sign::Corrupt);
    if !by_code && said.is_none() {
        return None;
    }
    let finding = Finding::new(
        format!(
            "The filesystem on {} is damaged, and was not repaired automatically.",
            case.device()
        ),
        repair_filesystem(
            case.fs_type(),
            &case.device_argument(),
            change(
                "Stop the workload, so that the plugin stays off the device, and keep its disk attached.",
            ),
        ),
    );
    // A device that cannot be read looks damaged too, and a repair would then do harm.
    let is_readable = case.block().is_some() && case.logged(Sign::BlockIoError).is_none();
    Some(
        finding
            .detail(said.or_else(|| case.telling_line()))
            .confirmed_if(by_code && is_readable && case.is_sure()),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let code = if hit { 4 } else { 1 };
        node.stage("v").probe(DISK, "TYPE=ext4").run("fsck -a /dev/sdc", code, "").fail();
        Some(PluginError)
    }
}
