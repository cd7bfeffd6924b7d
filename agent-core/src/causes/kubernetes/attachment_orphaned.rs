//! A VolumeAttachment's node no longer exists. The summary names the pods that it blocks.
//!
//! - **Confirm:** `kubectl get node NODE` finds nothing.
//! - **Fix:** Confirm at the provider that the machine is gone and the volume is detached. Then delete the VolumeAttachment, and
//!   remove its finalizer only if that hangs. Use `drain-check` before deleting nodes.

use crate::causes::prelude::*;
use crate::causes::shared::cluster::StuckAttachment;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Attachment(orphaned))],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn orphaned(attachment: &StuckAttachment) -> Option<Finding> {
    if !attachment.is_orphan {
        return None;
    }
    let summary = format!(
        "{} is still attached to {}, a node that no longer exists.{}",
        attachment.pv,
        attachment.node,
        attachment.consequences()
    );
    let advice = format!(
        "Make sure at the storage provider that the machine is gone and the volume is \
         detached. Then delete the VolumeAttachment {}, and remove its finalizer if the \
         deletion hangs. Before you delete a node, use mountscope drain-check to wait until \
         its volumes are released.",
        attachment.name
    );
    Some(Finding::confirmed(summary, advice).of_kind(Kind::Failed))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge(Subject::Attachment(&StuckAttachment { is_orphan: hit, ..ATTACHMENT }));
        Some(DetachStalled)
    }
}
