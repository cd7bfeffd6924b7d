//! The plugin or one of its helpers was killed.

use super::advice::SPARE_THE_PLUGIN;
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::input::step::Ending;

pub const RULES: &[Rule] =
    &[rule(Cause::OutOfMemory, out_of_memory), rule(Cause::PluginDied, plugin_died)];

fn out_of_memory(case: &Case) -> Option<Finding> {
    let helper =
        || case.steps.failures().into_iter().find(|step| step.ending() == Some(Ending::OomKilled));
    let (victim, is_sure) = match case.operation.plugin_exit {
        Some(Ending::OomKilled) => ("the plugin", true),
        _ => helper().map(|step| (step.name(), step.is_surely_the_calls()))?,
    };
    let finding = Finding::new(
        format!("The kernel killed {victim} because it ran out of memory (OOM kill)."),
        format!(
            "mkfs and fsck count against the memory limit of the plugin's container, and need \
             more for a larger volume. {SPARE_THE_PLUGIN} Raise that limit. If the container has \
             none, the node itself ran out of memory."
        ),
    );
    Some(finding.confirmed_if(is_sure))
}

fn plugin_died(case: &Case) -> Option<Finding> {
    let ending = case.operation.plugin_exit.filter(|ending| *ending != Ending::OomKilled)?;
    let finding = Finding::new(
        format!("The plugin {} while {} was in progress.", ending.describe(), case.method()),
        "If the plugin was being restarted or upgraded, the next attempt should succeed. \
         Otherwise read the log of its previous run for a crash, and check whether a health \
         check is killing it.",
    );
    Some(finding.confirmed_if(true))
}
