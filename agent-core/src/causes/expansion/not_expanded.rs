//! NodeExpandVolume returned OK, but the device or the filesystem is smaller than requested. It is a warning if a volume is
//! mounted at less than an earlier expansion asked for, or than its provisioned claim has.
//! An expansion may fall short by 1%, or by 32 MiB for LVM and LUKS metadata. A claim's size, and one that a provider has counted
//! in GB rather than GiB, may by a twelfth.
//!
//! - **Confirm:** `lsblk -s DEVICE`; `df -h PATH`.
//! - **Fix:** The same as for `expand_failed`. Report it to the driver's maintainers.

use crate::causes::prelude::*;
use crate::causes::shared::fallback::outcome;
use crate::causes::shared::sizes::{FILESYSTEM, Sizes, fix_the_tool};
use crate::volumes::health::is_surely_below;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Expansion(not_expanded)),
        rule(Test::InUse(smaller_than_promised)).ruled_out_by(&[
            Cause::DeviceMissing,
            Cause::FilesystemAborted,
            Cause::ServerUnreachable,
            Cause::DeviceIoError,
            Cause::VolumeUnresponsive,
            Cause::FilesystemCorrupt,
            Cause::VolumeAbnormal,
        ]),
    ],
    recovery: Recovery::Statistics,
    ..DEFAULT
};

fn smaller_than_promised(volume: &InUse) -> Option<Finding> {
    let (watched, promised) = (volume.watched, volume.promised_bytes);
    // The expansion's own incident says so.
    let block = watched.block.as_ref().filter(|_| watched.owed_bytes.is_none())?;
    let counted = watched.statistics.as_ref().filter(|(at, _)| Some(*at) > watched.resized);
    let is_short = |total: &u64| is_surely_below(*total, promised);
    let filesystem = counted.map(|(_, statistics)| statistics.total_bytes).filter(is_short);
    let sizes = Sizes::promised(promised, block, filesystem);
    let layer = sizes.stuck_layer()?;
    let finding = Finding::confirmed(
        format!(
            "The volume is mounted, but {layer} is smaller than it should be.{}",
            sizes.describe()
        ),
        sizes.grow(Some(&watched.mount), volume.mount.callers_path()),
    );
    Some(finding.of_kind(Kind::Warning))
}

fn not_expanded(case: &Case) -> Option<Finding> {
    let sizes = Sizes::of(case);
    // Some plugins only log that the tool has failed.
    let tool = case.steps.last(Role::Resize).filter(|step| step.failed());
    let Some(layer) = sizes.stuck_layer().filter(|layer| tool.is_none() || layer != FILESYSTEM)
    else {
        let summary = format!(
            "The plugin answered the expansion with OK, but the filesystem has not grown: {} {}.{}",
            tool?.name(),
            outcome(tool?)?,
            sizes.describe()
        );
        return Some(Finding::new(summary, fix_the_tool()).detail(case.telling_line()));
    };
    let finding = Finding::new(
        format!(
            "The plugin answered the expansion with OK, but {layer} has not grown.{}",
            sizes.describe()
        ),
        remedy![
            sizes.grow(case.facts.for_caller.iter().flatten().next_back(), case.path()),
            report_to_maintainers("it does not check the size"),
        ],
    );
    Some(finding.confirmed_if(sizes.block.is_some_and(|block| sizes.is_short(block.bytes))))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        // A provider may count in GB.
        node.attach(DISK).bytes = if hit { 64 << 20 } else { 256_000_000 };
        node.bring_up_on_disk("ext4").expand("v", 256 << 20);
        node.run("resize2fs /dev/sdc", 0, "").succeed();
        None
    }
}
