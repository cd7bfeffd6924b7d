//! The steps that may yet be evidence, in families: a helper with all that it starts, or the
//! syscalls that make one mount.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::work::WorkId;
use crate::diagnose::{KernelLine, Step};
use crate::model::observation::{ProcessId, StepBegan, StepEnded, StepId};
use crate::model::time::Moment;
use crate::redact::Text;

const MAX_STEPS: usize = 16384;
const MAX_UNCLAIMED: usize = 2048;
const MAX_MEMBERS: usize = 128;
const MAX_LINES: usize = 1024;
/// While a call hangs, steps that nothing ties to it are not kept for ever.
const UNCLAIMED_LIFETIME: Duration = Duration::from_mins(2);

pub struct Family {
    pub members: Vec<StepId>,
    pub plugin: Option<ProcessId>,
    pub owner: Option<WorkId>,
    /// The works that the plugin had in hand when the family began, if they were few, less those
    /// that have since been seen to use another device.
    pub suspects: Vec<WorkId>,
    /// Two works had the same claim on it, so it is left out of both.
    pub is_contested: bool,
}

impl Family {
    pub fn sole_suspect(&self) -> Option<WorkId> {
        self.suspects.first().copied().filter(|_| self.suspects.len() == 1)
    }
}

#[derive(Default)]
pub struct Steps {
    by_id: BTreeMap<StepId, Step>,
    families: BTreeMap<StepId, Family>,
    unclaimed: BTreeSet<StepId>,
    /// Those of them that are no plugin's.
    unclaimed_foreign: BTreeSet<StepId>,
    pub lines: VecDeque<KernelLine>,
    pub next_id: StepId,
}

impl Steps {
    pub fn get(&self, id: StepId) -> Option<&Step> {
        self.by_id.get(&id)
    }

    pub fn family(&self, id: StepId) -> Option<&Family> {
        self.families.get(&id)
    }

    pub fn members(&self, family: StepId) -> impl DoubleEndedIterator<Item = &Step> + Clone {
        self.family(family)
            .into_iter()
            .flat_map(|family| &family.members)
            .filter_map(|id| self.get(*id))
    }

    pub fn unclaimed_since(&self, first: StepId) -> impl Iterator<Item = (StepId, &Family)> {
        self.unclaimed.range(first..).filter_map(|id| Some((*id, self.family(*id)?)))
    }

    pub fn has_unclaimed(&self) -> bool {
        !self.unclaimed.is_empty() || !self.lines.is_empty()
    }

    /// Returns the step's family, or `None` if there was no room.
    pub fn add(
        &mut self,
        at: Moment,
        began: StepBegan,
        kin: Option<StepId>,
        suspects: Vec<WorkId>,
    ) -> Option<StepId> {
        let StepBegan { step: id, parent, process, plugin, action } = began;
        self.next_id = StepId(id.0.saturating_add(1));
        if self.unclaimed.len() >= MAX_UNCLAIMED {
            // A storm of others' helpers must not push out a plugin's.
            let oldest = *self.unclaimed_foreign.first().or(self.unclaimed.first())?;
            self.release(&[oldest]);
        }
        if self.by_id.len() >= MAX_STEPS {
            return None;
        }
        let root = kin.unwrap_or(id);
        let family = self.families.entry(root).or_insert_with(|| {
            self.unclaimed.insert(root);
            self.unclaimed_foreign.extend(plugin.is_none().then_some(root));
            Family { members: Vec::new(), plugin, owner: None, suspects, is_contested: false }
        });
        if family.members.len() >= MAX_MEMBERS {
            let ended = family
                .members
                .iter()
                .skip(1)
                .position(|id| self.by_id.get(id).is_some_and(|step| step.ended.is_some()))?;
            self.by_id.remove(&family.members.remove(ended + 1));
        }
        family.members.push(id);
        let by_timing = self.by_id.get(&root).is_some_and(|first| first.by_timing);
        let output = Text::default();
        self.by_id.insert(
            id,
            Step {
                id,
                parent,
                family: root,
                process,
                action,
                began: at,
                ended: None,
                output,
                read_nothing: false,
                by_timing,
            },
        );
        Some(root)
    }

    pub fn printed(&mut self, id: StepId, output: Text) {
        if let Some(step) = self.by_id.get_mut(&id) {
            step.output = output;
        }
    }

    pub fn end(&mut self, at: Moment, ended: StepEnded) {
        if let Some(step) = self.by_id.get_mut(&ended.step) {
            (step.ended, step.output) = (Some((at, ended.ending)), ended.output);
            step.read_nothing = ended.read_nothing;
            if let Some(action) = ended.amended {
                step.action = action;
            }
        }
    }

    /// Returns whether the family was nobody's. A better link replaces one by timing.
    pub fn claim(&mut self, id: StepId, owner: WorkId, by_timing: bool) -> bool {
        let Some(family) = self.families.get_mut(&id) else { return false };
        family.owner = Some(owner);
        for member in &family.members {
            self.by_id.entry(*member).and_modify(|step| step.by_timing = by_timing);
        }
        self.unclaimed_foreign.remove(&id);
        self.unclaimed.remove(&id)
    }

    pub fn acquit(&mut self, id: StepId, work: WorkId) {
        self.families
            .entry(id)
            .and_modify(|family| family.suspects.retain(|suspect| *suspect != work));
    }

    pub fn contest(&mut self, id: StepId) {
        self.families.entry(id).and_modify(|family| family.is_contested = true);
    }

    pub fn release(&mut self, families: &[StepId]) {
        for id in families {
            self.unclaimed.remove(id);
            self.unclaimed_foreign.remove(id);
            for member in self.families.remove(id).into_iter().flat_map(|family| family.members) {
                self.by_id.remove(&member);
            }
        }
    }

    pub fn log(&mut self, at: Moment, text: Text) {
        if self.lines.len() >= MAX_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(KernelLine { at, text });
    }

    /// Nothing from before `horizon` can belong to a work that is still to be judged.
    pub fn sweep(&mut self, horizon: Moment, now: Moment) {
        let is_useless = |id: &StepId| {
            let is_old = |step: &Step| step.end().is_some_and(|end| now - end > UNCLAIMED_LIFETIME);
            self.get(*id).is_none_or(|first| first.began < horizon || is_old(first))
        };
        let useless: Vec<StepId> = self.unclaimed.iter().copied().filter(is_useless).collect();
        self.release(&useless);
        self.lines.retain(|line| line.at >= horizon);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::Process;
    use crate::model::step::{Action, Syscall};

    #[test]
    fn a_full_table_drops_the_oldest_of_others_steps_before_any_of_a_plugins() {
        let mut steps = Steps::default();
        for id in 0..MAX_UNCLAIMED as u64 + 2 {
            let began = StepBegan {
                step: StepId(id),
                parent: None,
                process: Process::default(),
                plugin: (![5, 7].contains(&id)).then_some(ProcessId(1)),
                action: Action::Syscall(Syscall::default()),
            };
            steps.add(Moment(id), began, None, Vec::new());
        }
        let dropped = (0..10).filter(|id| steps.get(StepId(*id)).is_none());
        assert_eq!(dropped.collect::<Vec<_>>(), [5, 7]);
    }
}
