//! A VolumeAttachment is stuck in deletion, its node still exists, and no other cause says why.
//!
//! - **Confirm:** `kubectl describe volumeattachment NAME`.
//! - **Fix:** Repair the attacher, or correct what it reports. Do not remove the finalizer while the volume is attached.

use crate::causes::prelude::*;
use crate::cluster::Goal;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(detach_stalled))],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn detach_stalled(stuck: &Examined) -> Option<Finding> {
    let task = stuck.drivers_task().filter(|task| matches!(task.goal, Goal::Detach { .. }))?;
    let fix = change(
        "Fix the error that the storage provider reports; the attacher retries \
         automatically. Do not remove the finalizer while the volume is attached.",
    );
    Some(task.stalled(stuck, fix.into()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_task(
            Goal::Detach { node: "n2".into(), is_orphan: !hit, blocked: Vec::new() },
            |_| {},
        );
        Some(AttachmentOrphaned)
    }
}
