//! A PV is `Released` and its reclaim policy is `Delete`, but the provisioner has not deleted the volume, and no other cause says why.
//! The volume may still be paid for.
//!
//! - **Confirm:** `kubectl describe pv NAME` shows `VolumeFailedDelete`.
//! - **Fix:** Fix what the provider reports, such as a snapshot that depends on the volume. Deleting the PV only hides the volume.

use crate::causes::prelude::*;
use crate::cluster::Goal;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(delete_stalled))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn delete_stalled(stuck: &Examined) -> Option<Finding> {
    let task = stuck.task().filter(|task| matches!(task.goal, Goal::Delete))?;
    let fix = change(
        "Fix what the provider reports, such as a snapshot or a clone that depends on the volume; the provisioner retries \
         automatically. Do not delete the PV or its finalizer instead: the volume would stay, and nothing would point to it.",
    );
    Some(task.stalled(stuck, fix.into()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_task(if hit { Goal::Delete } else { Goal::Provision }, |_| {});
        Some(ProvisioningStalled)
    }
}
