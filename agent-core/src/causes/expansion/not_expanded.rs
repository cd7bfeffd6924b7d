//! NodeExpandVolume returned OK, but the device or the filesystem is smaller than requested. The agent tolerates a shortfall of
//! one twelfth, for providers that count in GB rather than GiB, or of 32 MiB for LVM and LUKS metadata.
//!
//! - **Confirm:** `lsblk -s DEVICE`; `df -h PATH`.
//! - **Fix:** The same as for `expand_failed`. Report it to the driver's maintainers.

use crate::causes::prelude::*;
use crate::causes::shared::fallback::outcome;
use crate::causes::shared::sizes::{FILESYSTEM, FIX_THE_TOOL, Sizes};

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Expansion(not_expanded))], ..DEFAULT };

fn not_expanded(case: &Case) -> Option<Finding> {
    let sizes = Sizes::of(case);
    // Some plugins only log that the tool has failed.
    let tool = case.steps.last(Role::Resize).filter(|step| step.failed());
    let Some((layer, advice)) =
        sizes.stuck_layer().filter(|(layer, _)| tool.is_none() || layer != FILESYSTEM)
    else {
        let summary = format!(
            "The plugin answered the expansion with OK, but the filesystem has not grown: {} {}.{}",
            tool?.name(),
            outcome(tool?)?,
            sizes.describe()
        );
        return Some(Finding::new(summary, FIX_THE_TOOL).detail(case.telling_line()));
    };
    let finding = Finding::new(
        format!(
            "The plugin answered the expansion with OK, but {layer} has not grown.{}",
            sizes.describe()
        ),
        format!("{advice} Report to the driver's maintainers that it does not check the size."),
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
