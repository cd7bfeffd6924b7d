//! mkfs refuses a device of this size.
//!
//! - **Confirm:** `blockdev --getsize64 DEVICE`. XFS needs 300 MiB.
//! - **Fix:** Request a larger volume, or use ext4. If the device is smaller than a filesystem that is already on it, expand it;
//!   a repair at that size discards data.

use crate::causes::prelude::*;
use crate::words::format_size;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(device_too_small))],
    yields_to: &[Cause::UnformattedReadOnly],
    can_be_taught: true,
    ..DEFAULT
};

fn device_too_small(case: &Case) -> Option<Finding> {
    if let Some(said) = case.fault.and(case.shown(Sign::Truncated)) {
        let finding = Finding::new(
            format!("{} is smaller than the filesystem on it.", capitalised(&case.device())),
            "Do not repair it at this size: that discards data. The volume was restored or cloned \
             to a smaller size, or the node has not seen it grow. Expand it to at least the size \
             of its source, or rescan the disk.",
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
        "Use a larger volume: XFS needs 300 MiB, btrfs about 110 MiB, and ext4 about 2 MiB.",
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
