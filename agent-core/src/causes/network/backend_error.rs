//! The backend answered with a 5xx status or throttled the plugin, or a quota or a pool is exhausted.
//!
//! - **Confirm:** The backend's health and its log at the event's time.
//! - **Fix:** Repair the backend, or raise its limit. The call is retried automatically.

use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::FailedOrHanging(backend_error))],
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

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let error = format!("the array answered with status {}", if hit { "503" } else { "302" });
        node.stage("v").reply(Code::INTERNAL, &error);
        Some(PluginError)
    }
}
