//! mkfs refuses a device of this size, the device is smaller than the filesystem on it, or it shrank while it was mounted.
//!
//! - **Confirm:** `blockdev --getsize64 DEVICE`. XFS needs 300 MiB.
//! - **Fix:** Request a larger volume, or use ext4. If the device is smaller than a filesystem that is already on it, expand it;
//!   a repair at that size discards data.

use crate::causes::prelude::*;
use crate::words::format_size;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(device_too_small)),
        rule(Test::InUse(shrunk)).ruled_out_by(&[Cause::DeviceMissing]).rules_out(&[
            Cause::DeviceIoError,
            Cause::FilesystemCorrupt,
            Cause::VolumeAbnormal,
            Cause::NotExpanded,
        ]),
    ],
    recovery: Recovery::Remount,
    yields_to: &[Cause::UnformattedReadOnly],
    can_be_taught: true,
    ..DEFAULT
};

fn shrunk(volume: &InUse) -> Option<Finding> {
    let (block, before) = (volume.watched.block.as_ref()?, volume.watched.shrunk_from()?);

    let finding = Finding::new(
        format!(
            "{} has shrunk from {} to {} while the volume is mounted. What was stored beyond its \
             new end cannot be read or written.",
            volume.device(),
            format_size(before),
            format_size(block.bytes)
        ),
        remedy![
            change(
                "Pause the workload's writes, and do not repair the filesystem at this size: that discards data."
            ),
            change(format!(
                "Give the disk its {} back at the provider, and rescan it on the node.",
                format_size(before)
            )),
            inspect("Check its size, and then the workload's data.")
                .run(sh!("lsblk -bs {}", volume.device_argument())),
        ],
    );
    Some(finding.confirmed_if(volume.watched.total_bytes() > block.bytes))
}

fn device_too_small(case: &Case) -> Option<Finding> {
    if let Some(said) = case.fault.and(case.shown(Sign::Truncated)) {
        let finding = Finding::new(
            format!("{} is smaller than the filesystem on it.", capitalised(&case.device())),
            remedy![
                inspect(
                    "Do not repair it at this size: that discards data. Compare its size with that of \
                     the volume that it was restored or cloned from."
                )
                .run(sh!("lsblk -bs {}", case.device_argument())),
                change("Expand it to at least the size of its source, or rescan the disk if it has grown already."),
            ],
        );
        return Some(finding.detail(said).confirmed_if(case.is_sure() && case.block().is_some()));
    }
    let mkfs = case.failed_tool(Role::Format)?;
    let said = case.printed(Sign::TooSmall)?;
    let size = case.block().map(|block| format!(", at {},", format_size(block.bytes)));
    let finding = Finding::new(
        format!(
            "{}{} is too small for {}.",
            capitalised(&case.device()),
            size.unwrap_or_default(),
            mkfs.name()
        ),
        change(
            "Expand the volume, or use a larger one: XFS needs 300 MiB, btrfs about 110 MiB, and ext4 about 2 MiB.",
        ),
    );
    Some(finding.detail(said).confirmed_if(case.is_sure() && case.block().is_some()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let output =
            if hit { "Filesystem must be larger than 300MB." } else { "Illegal value for -b" };
        node.stage_as("xfs").probe(DISK, "").run("mkfs.xfs /dev/sdc", 1, output).fail();
        Some(FormatFailed)
    }
}
