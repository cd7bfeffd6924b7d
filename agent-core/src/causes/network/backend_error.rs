//! The backend answered with a 5xx status or throttled the plugin, or a quota or a pool is exhausted.
//!
//! - **Confirm:** The backend's health and its log at the event's time.
//! - **Fix:** Repair the backend, or raise its limit. The call is retried automatically.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::failure::{Failure, has_code};
use crate::evidence::Evidence;
use crate::words::format_size;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::FailedOrHanging(backend_error)),
        rule(Test::Failure(in_controller)).rules_out(STALLS),
        rule(Test::Stuck(no_capacity)),
    ],
    yields_to: &[Cause::ServerUnreachable],
    can_be_taught: true,
    ..DEFAULT
};

fn backend_error(case: &Case) -> Option<Finding> {
    if let Some(said) = case.said(Sign::UsedUp) {
        let finding = Finding::new(
            "A quota or a storage pool on the backend is exhausted.",
            change(
                "Raise the quota or grow the pool that the error names. Delete no volume or snapshot \
                 for room unless its owner agrees. The call is retried automatically.",
            ),
        );
        return Some(finding.detail(said));
    }
    let said = case.said(Sign::BackendFailure)?;
    let finding = Finding::new(
        "The backend returned a server error to the plugin, or is throttling it.",
        remedy![
            inspect("Check the backend's health, and its log at the event's time."),
            change(
                "Repair it. If it throttles, raise its limit or start fewer workloads at once. The call is retried automatically."
            ),
        ],
    );
    Some(finding.detail(said))
}

fn in_controller(failure: &Failure) -> Option<Finding> {
    let is_used_up = |error: &Evidence| {
        let by_code = has_code(error, "ResourceExhausted") && error.signs().next().is_none();
        error.has(Sign::UsedUp) || error.has(Sign::NoSpace) || by_code
    };
    let grow = change(format!(
        "Raise the quota or grow the pool that the error names, so that the controller can {}. Delete no volume or snapshot for \
         room unless its owner agrees. It retries automatically.",
        failure.action()
    ));
    let repair = change(
        "Check the backend's health and repair it. If it throttles, raise its limit. The controller retries automatically.",
    );
    failure.finding(is_used_up, "A quota or a storage pool on the backend is exhausted.", grow).or_else(|| {
        let verdict = "The backend returned a server error to the driver's controller, or is throttling it.";
        failure.finding(|error| error.has(Sign::BackendFailure), verdict, repair)
    })
}

fn no_capacity(stuck: &Examined) -> Option<Finding> {
    let Stall::NoCapacity { claim, driver, bytes } = &stuck.stall else { return None };
    let finding = Finding::new(
        format!("The pod cannot be scheduled, because {driver} reports no room for the {} of its claim {claim} on any node that would take it.", format_size(*bytes)),
        remedy![
            inspect("See what the driver reports.").run(sh!("kubectl get csistoragecapacities -A -o custom-columns=CLASS:.storageClassName,FREE:.capacity,WHERE:.nodeTopology.matchLabels")),
            change("Grow the pool or add a node with room, or ask for less. Delete no volume for room unless its owner agrees."),
        ],
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let error = format!("the array answered with status {}", if hit { "503" } else { "302" });
        node.stage("v").reply(Code::INTERNAL, &error);
        Some(PluginError)
    }
}
