//! NodeExpandVolume failed. The summary gives the requested size, the size of each layer (disk, device-mapper device,
//! filesystem), and the layer that did not grow.
//!
//! - **Confirm:** `lsblk -s DEVICE`; `df -h PATH`.
//! - **Fix:** Grow the lowest layer that is too small, as the advice says, and then the filesystem.

use crate::causes::prelude::*;
use crate::causes::shared::fallback::outcome;
use crate::causes::shared::sizes::{FILESYSTEM, Sizes, fix_the_tool};
use crate::csi::OperationKind;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(expand_failed))],
    yields_to: &[Cause::BadParameter],
    can_be_taught: true,
    ..DEFAULT
};

fn expand_failed(case: &Case) -> Option<Finding> {
    let (sizes, tool) = (Sizes::of(case), case.failed_tool(Role::Resize));
    if case.operation.kind != OperationKind::Expand || (sizes.block.is_none() && tool.is_none()) {
        return None;
    }
    let grow = sizes.grow(case.facts.for_caller.iter().flatten().next_back(), case.path());
    let (what, advice) = match (sizes.stuck_layer(), tool) {
        (Some(layer), _) if tool.is_none() || layer != FILESYSTEM => (format!(": {layer} has not grown"), grow),
        (_, Some(tool)) => (
            format!(": the filesystem has not grown, because {} {}", tool.name(), outcome(tool)?),
            fix_the_tool().into(),
        ),
        (_, None) => (
            String::new(),
            inspect("Start from the plugin's error message. The volume stays usable at its current size.").into(),
        ),
    };
    let finding = Finding::new(
        format!("The volume could not be expanded{what}.{}", sizes.describe()),
        advice,
    );
    Some(finding.detail(case.telling_line()).detail(case.quoted_error()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up_on_disk("ext4").attach(DISK).bytes = 256 << 20;
        node.expand("v", 256 << 20).run("resize2fs /dev/sdc", i32::from(hit), "");
        node.reply(if hit { Code::INTERNAL } else { Code::OK }, "");
        None
    }
}
