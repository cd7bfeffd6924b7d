//! A claim is Pending, its provisioner has not responded, is still working or is failing, and no other cause says why. Also: no
//! volume populator is registered for its source. A claim that only waits for its first consumer is not reported.
//!
//! - **Confirm:** `mountscope explain pvc/NAME` reads the controller's logs.
//! - **Fix:** Fix what the provisioner reports. If a value in the class is wrong, [correct the claim](#correcting-a-pending-claim).

use crate::causes::prelude::*;
use crate::causes::shared::claims::{correct_class, replace_claim};
use crate::cluster::Goal;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(provisioning_stalled)), rule(Test::Stuck(populator_missing))],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn provisioning_stalled(stuck: &Examined) -> Option<Finding> {
    let task = stuck.task().filter(|task| matches!(task.goal, Goal::Provision))?;
    let check =
        inspect("Check the StorageClass's parameters, and the backend's quota and credentials.");
    Some(task.stalled(stuck, remedy![check, correct_class()]))
}

fn populator_missing(stuck: &Examined) -> Option<Finding> {
    let Stall::Populator { kind, is_unrecognised: true } = &stuck.stall else { return None };
    let finding = Finding::confirmed(
        format!(
            "The claim has waited {} to be populated from a {kind}, but no volume populator is \
             registered for that kind.",
            format_duration(stuck.age)
        ),
        remedy![
            change(
                "If the claim names the right kind, install the volume populator and stop here."
            ),
            replace_claim("correct dataSourceRef and remove dataSource"),
        ],
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(Stall::Populator { kind: "Import".into(), is_unrecognised: hit });
        None
    }
}
