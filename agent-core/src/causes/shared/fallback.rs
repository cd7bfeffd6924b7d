//! The wording of the causes that say which step failed and how, but not why.

use crate::causes::prelude::*;
use crate::causes::shared::views;
use crate::evidence::tools::Tool;

const MAX_LISTED: usize = 4;

/// Adds what every fallback has to say: the plugin's own error, and what is not known.
pub fn complete(case: &Case, cause: Cause, mut finding: Finding) -> Finding {
    let error = case.quoted_error();
    let logged = case.last_logged().filter(|line| case.fault.is_none() && !line.text.is_empty());
    finding = if cause == Cause::PluginError { finding.lead(error) } else { finding.detail(error) };
    finding = finding.detail(logged.map(|line| quote("The plugin logged", &line.text)));
    finding = finding.detail(views::path_difference(case)).detail(views::contradiction(case));
    let is_telling = |step: &Step| step.ended.is_none() || !case.operation.is_active();
    let mut unplaced: Vec<String> = Vec::new();
    for steps in &case.unplaced {
        let step =
            steps.iter().rfind(|step| is_telling(step) && step.action.devices().next().is_some());
        let step = step.or_else(|| steps.iter().find(|step| is_telling(step)));
        unplaced.extend(step.map(|step| match step.action.devices().next() {
            Some(device) => format!("{} on {device}", step.name()),
            None => step.name().to_owned(),
        }));
    }
    unplaced.dedup();
    let more = unplaced.split_off(unplaced.len().min(MAX_LISTED)).len();
    unplaced.extend((more > 0).then(|| format!("{more} more")));
    let verb = if case.operation.is_active() { "runs" } else { "ran" };
    let sentence = format!(
        "The plugin {verb} {} while it served other calls; the agent cannot tell which of these steps \
         belong to this call.",
        listed(&unplaced)
    );
    finding.detail((!unplaced.is_empty()).then_some(sentence))
}

/// As in "iscsiadm exited with code 20 (it cannot connect to iscsid)".
pub fn outcome(step: &Step) -> Option<String> {
    let meaning = step.exit_code().and_then(|code| Tool::of(step.name()).meaning(code));
    let meaning = meaning.map(|meaning| format!(" ({meaning})")).unwrap_or_default();
    Some(format!("{}{meaning}", step.ending()?.describe()))
}
