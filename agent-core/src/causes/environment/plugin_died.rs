//! The plugin exited while the call was in progress.
//!
//! - **Confirm:** `kubectl logs --previous` of the plugin's container.
//! - **Fix:** None is needed if the plugin was being restarted or upgraded. Otherwise fix the crash, or the liveness probe that
//!   kills it.

use crate::causes::prelude::*;
use crate::input::step::Ending;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::FailedOrHanging(plugin_died))],
    yields_to: &[Cause::OutOfMemory],
    can_be_taught: true,
    ..DEFAULT
};

fn plugin_died(case: &Case) -> Option<Finding> {
    let ending = case.operation.plugin_exit.filter(|ending| *ending != Ending::OomKilled)?;
    let finding = Finding::new(
        format!("The plugin {} while {} was in progress.", ending.describe(), case.method()),
        inspect(
            "If the plugin was being restarted or upgraded, the next attempt should succeed. \
             Otherwise read the log of its previous run for a crash, and check whether a health \
             check is killing it.",
        ),
    );
    Some(finding.confirmed_if(true))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").conclude(Outcome::Dropped).wait(u64::from(!hit));
        node.see(Observation::PluginExited { process: PLUGIN.id, ending: Ending::Exited(2) });
        Some(PluginError)
    }
}
