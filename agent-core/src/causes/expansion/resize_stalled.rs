//! A claim requests more than its current capacity, its resizer has not responded, is still working or is failing, and no other cause
//! says why. A claim that only waits for a pod to start, so that the node can grow the filesystem, is not reported.
//!
//! - **Confirm:** `kubectl describe pvc`: if the only event is `ExternalExpanding`, no resizer is handling the claim.
//! - **Fix:** Fix what the resizer reports. If the driver cannot expand a volume that is in use, the pod has to be down until the
//!   resizer has finished: choose a time with its owner.

use crate::causes::prelude::*;
use crate::cluster::Goal;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(resize_stalled))],
    is_quiet: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn resize_stalled(stuck: &Examined) -> Option<Finding> {
    let task = stuck.task().filter(|task| matches!(task.goal, Goal::Resize { .. }))?;
    let fix = change(
        "Check the backend's quota and its maximum volume size. If the driver cannot expand a volume \
         that is in use, the pod has to be down until the resizer has finished: choose a time for \
         that with its owner. Meanwhile the volume stays usable at its current size.",
    );
    Some(task.stalled(stuck, fix.into()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let resize = Goal::Resize { capacity: "1Gi".into(), asked: "2Gi".into() };
        node.judge_task(if hit { resize } else { Goal::Provision }, |_| {});
        Some(ProvisioningStalled)
    }
}
