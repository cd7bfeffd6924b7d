//! A VolumeAttachment is stuck in deletion, and its node still exists.
//!
//! - **Confirm:** `kubectl describe volumeattachment NAME`.
//! - **Fix:** Repair the attacher, or correct what it reports. Do not remove the finalizer while the volume is attached.

use crate::causes::prelude::*;
use crate::causes::shared::cluster::StuckAttachment;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Attachment(detach_stalled))],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn detach_stalled(attachment: &StuckAttachment) -> Option<Finding> {
    if attachment.is_orphan {
        return None;
    }
    let summary = format!(
        "{} has not been detached from {} after {}.{}",
        attachment.pv,
        attachment.node,
        format_duration(attachment.age),
        attachment.consequences()
    );
    let advice = match attachment.error {
        Some(_) => {
            "Fix the error that the storage provider reports; the attacher retries \
             automatically. Do not remove the finalizer while the volume is attached."
        }
        None => {
            "The attacher has not answered: check that the driver's controller and its csi-attacher sidecar are running."
        }
    };
    let describe = inspect("See its state.")
        .run(sh!("kubectl describe volumeattachment {}", argument(attachment.name, "ATTACHMENT")));
    Some(Finding::confirmed(summary, remedy![describe, change(advice)]))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge(Subject::Attachment(&StuckAttachment { is_orphan: !hit, ..ATTACHMENT }));
        Some(AttachmentOrphaned)
    }
}
