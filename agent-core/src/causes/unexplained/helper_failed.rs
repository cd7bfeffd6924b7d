//! A helper failed. The event has its output and its exit code, with that code's meaning for a known tool.
//!
//! - **Confirm:** Its arguments and output in the steps. Run it again manually only if it changes nothing.
//! - **Fix:** Fix the error that its output reports.

use crate::causes::prelude::*;
use crate::causes::shared::fallback::outcome;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(helper_failed))],
    yields_to: &[Cause::MountFailed],
    is_fallback: true,
    ..DEFAULT
};

fn helper_failed(case: &Case) -> Option<Finding> {
    let fault = case.fault?;
    // Running it again by hand is safe only if it changes nothing.
    let advice = match fault.role {
        Some(Role::Probe | Role::Query) => inspect(
            "This event's steps show its arguments and output. To reproduce the error, run the \
             same command where the plugin runs it.",
        ),
        _ => inspect("This event's steps show its arguments and output."),
    };
    let summary =
        format!("{} ran {}, which {}.", capitalised(case.actor()), fault.name(), outcome(fault)?);
    Some(
        Finding::new(summary, remedy![advice, change("Fix the error that it reports.")])
            .lead(case.telling_line()),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").run("vendorctl map v", 3, "");
        if hit { node } else { node.probe(DISK, "TYPE=ext4") }.fail();
        Some(PluginError)
    }
}
