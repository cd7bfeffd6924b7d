//! The plugin or one of its helpers was killed.

use super::{Case, Finding, Rule};
use crate::model::step::Ending;

pub const RULES: &[Rule] = &[("out_of_memory", out_of_memory), ("plugin_died", plugin_died)];

fn out_of_memory(case: &Case) -> Option<Finding> {
    let helper = case.faults.iter().find(|step| step.ending() == Some(Ending::OomKilled));
    let victim = match (case.plugin_exit, helper) {
        (Some(Ending::OomKilled), _) => "the plugin",
        (_, helper) => helper?.name(),
    };
    Some(Finding::new(
        format!("The kernel killed {victim} for lack of memory."),
        "Raise the memory limit of the plugin's container. mkfs and fsck count against it, and need \
         more for a larger volume. If the container has no limit, the node itself ran out.",
    ))
}

fn plugin_died(case: &Case) -> Option<Finding> {
    Some(Finding::new(
        format!("The plugin {} while {} was open.", case.plugin_exit?.spoken(), case.method),
        "If the plugin was being restarted or upgraded, the next attempt will do. Otherwise read the \
         log of its previous run for a crash, and check whether its liveness probe is killing it.",
    ))
}
