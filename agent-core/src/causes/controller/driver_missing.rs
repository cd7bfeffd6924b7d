//! A claim, a PV or an attachment waits for a driver of which the cluster has no trace: no CSIDriver, no pod and no Lease. The summary
//! names an installed driver that is spelled almost the same.
//!
//! - **Confirm:** `kubectl get csidrivers`.
//! - **Fix:** Install the driver. If the class misspells it, [correct the claim](#correcting-a-pending-claim).

use crate::causes::prelude::*;
use crate::causes::shared::claims::correct_class;
use crate::causes::shared::controller::STALLS;
use crate::cluster::Goal;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(driver_missing)).rules_out(STALLS)],

    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn driver_missing(stuck: &Examined) -> Option<Finding> {
    let task = stuck.drivers_task().filter(|task| task.deployment.is_absent && task.is_silent())?;
    let nearest =
        task.deployment.nearest.as_ref().map(|name| format!(" The nearest name is {name}."));
    let finding = Finding::confirmed(
        format!(
            "No driver named {} is installed: no CSIDriver, pod or Lease has that name.{} {}",
            task.driver,
            nearest.unwrap_or_default(),
            stuck.describe(task)
        ),
        remedy![
            inspect("See which drivers are installed.").run(sh!("kubectl get csidrivers")),
            change("If the name is right, install that driver and stop here."),
            task.is_standing.then(|| change("A class cannot be edited, so create it anew with the right name. That leaves its volumes as they are.")),
            (matches!(task.goal, Goal::Provision) && !task.is_standing).then(correct_class),
        ],
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_task(Goal::Provision, |task| {
            task.deployment = Deployment { is_absent: hit, ..Deployment::default() }
        });
        Some(ProvisioningStalled)
    }
}
