//! Runs of mkfs, from their end until it is known which volume each was for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ids::StepId;
use crate::input::step::Step;
use crate::time::Moment;

const MAX_WAITING: usize = 1024;
/// By then its call has ended or has been examined as a hang, at the default threshold.
const LONGEST_WAIT: Duration = Duration::from_secs(45);

/// Each with the driver of the plugin that ran it, or `None` for a step outside every plugin.
#[derive(Default)]
pub struct Formats(BTreeMap<StepId, (Step, Option<String>)>);

impl Formats {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ended(&mut self, step: &Step, driver: Option<String>) {
        self.0.insert(step.id, (step.clone(), driver));
    }

    pub fn take(&mut self, id: StepId) -> Option<Step> {
        self.0.remove(&id).map(|(step, _)| step)
    }

    /// The plugins' runs that no call has claimed in time. `is_last`: none will any more.
    pub fn take_unclaimed(&mut self, now: Moment, is_last: bool) -> Vec<(Step, String)> {
        let is_last = is_last || self.0.len() > MAX_WAITING;
        let is_due = |step: &Step| step.end().is_some_and(|end| now - end >= LONGEST_WAIT);
        let due = self.0.extract_if(.., |_, (step, _)| is_last || is_due(step));
        due.filter_map(|(_, (step, driver))| Some((step, driver?))).collect()
    }
}
