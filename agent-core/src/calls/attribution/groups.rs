//! The steps that may yet be evidence, in groups: a helper with all that it starts, or the syscalls
//! that make one mount.

use std::collections::{BTreeMap, BTreeSet};

use crate::evidence::tools::Role;
use crate::ids::{OperationId, Owner, ProcessId, StepId, Worker};
use crate::input::step::{Link, Step};
use crate::time::Moment;

const MAX_STEPS: usize = 16384;
const MAX_UNOWNED: usize = 2048;
const MAX_MEMBERS: usize = 128;

#[derive(Default)]
pub struct StepGroup {
    /// Never empty.
    pub steps: Vec<Step>,
    /// `None` for a process that is no plugin's.
    pub plugin: Option<ProcessId>,
    pub worker: Option<Worker>,
    pub owner: Option<OperationId>,
    /// What the plugin was working on when the group began, less what has since been ruled out.
    pub candidates: Vec<Owner>,
    /// The candidates whose requests share the longest name with it, and that name's length.
    pub best_match: (usize, Vec<Owner>),
    /// The plugin does this when it has no call, too.
    pub is_background: bool,
}

impl StepGroup {
    pub fn first(&self) -> &Step {
        &self.steps[0]
    }

    /// `None` while any of its steps runs.
    pub fn end(&self) -> Option<Moment> {
        self.steps.iter().try_fold(Moment(0), |latest, step| Some(latest.max(step.end()?)))
    }

    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().flat_map(|step| step.action.devices())
    }

    /// It runs a tool that no plugin leaves running, as one does a tunnel or a FUSE daemon.
    pub fn is_awaited(&self) -> bool {
        self.steps.iter().any(|step| step.ended.is_none() && is_awaited(step))
    }
}

fn is_awaited(step: &Step) -> bool {
    matches!(step.role, Some(Role::Probe | Role::Format | Role::Check | Role::Resize))
}

#[derive(Default)]
pub struct StepGroups {
    by_id: BTreeMap<StepId, StepGroup>,
    group_of: BTreeMap<StepId, StepId>,
    unowned: BTreeSet<StepId>,
    /// Those of them that are no plugin's.
    unowned_outside: BTreeSet<StepId>,
    running: BTreeSet<StepId>,
}

impl StepGroups {
    pub fn get(&self, id: StepId) -> Option<&StepGroup> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: StepId) -> Option<&mut StepGroup> {
        self.by_id.get_mut(&id)
    }

    pub fn of_step(&self, id: StepId) -> Option<&StepGroup> {
        self.get(*self.group_of.get(&id)?)
    }

    pub fn step(&self, id: StepId) -> Option<&Step> {
        self.of_step(id)?.steps.iter().rfind(|step| step.id == id)
    }

    pub fn step_mut(&mut self, id: StepId) -> Option<&mut Step> {
        self.by_id.get_mut(self.group_of.get(&id)?)?.steps.iter_mut().rfind(|step| step.id == id)
    }

    pub fn unowned_since(&self, first: StepId) -> impl Iterator<Item = &StepGroup> {
        self.unowned.range(first..).filter_map(|id| self.get(*id))
    }

    pub fn running(&self) -> impl DoubleEndedIterator<Item = &StepGroup> {
        self.running.iter().filter_map(|id| self.get(*id))
    }

    /// Adds the step to its group, which `new` makes if there is none. `None` if there is no room.
    pub fn add(&mut self, mut step: Step, new: StepGroup) -> Option<&mut StepGroup> {
        if self.group_of.len() >= MAX_STEPS || self.group_of.contains_key(&step.id) {
            return None;
        }
        let id = step.group;
        if !self.by_id.contains_key(&id) {
            self.make_room();
            self.unowned.insert(id);
            self.unowned_outside.extend(new.plugin.is_none().then_some(id));
        }
        let group = self.by_id.entry(id).or_insert(new);
        if group.steps.len() >= MAX_MEMBERS {
            let ended = group.steps.iter().skip(1).position(|step| step.ended.is_some())?;
            self.group_of.remove(&group.steps.remove(ended + 1).id);
        }
        step.link = group.steps.first().and_then(|first| first.link);
        self.group_of.insert(step.id, id);
        self.running.insert(id);
        group.steps.push(step);
        Some(group)
    }

    /// A storm of other processes' helpers must not push out a plugin's, nor polling a stuck helper.
    fn make_room(&mut self) {
        if self.unowned.len() >= MAX_UNOWNED {
            let ended = || self.unowned.iter().find(|id| !self.running.contains(id));
            let oldest = self.unowned_outside.first().or_else(ended).or(self.unowned.first());
            self.remove(oldest.copied().unwrap_or_default());
        }
    }

    /// To be called when a step has ended. One that is not `wanted` is taken out of its group.
    pub fn ended(&mut self, step: StepId, wanted: bool) {
        let Some(&id) = self.group_of.get(&step) else { return };
        let Some(group) = self.by_id.get_mut(&id) else { return };
        if group.end().is_some() {
            self.running.remove(&id);
        }
        if !wanted && step == id {
            self.remove(id);
        } else if !wanted {
            group.steps.retain(|own| own.id != step);
            self.group_of.remove(&step);
        }
    }

    pub fn assign(&mut self, id: StepId, owner: OperationId, link: Link) {
        let Some(group) = self.by_id.get_mut(&id) else { return };
        (group.owner, group.candidates, group.best_match) = (Some(owner), vec![], (0, vec![]));
        for step in &mut group.steps {
            step.link = Some(link);
        }
        self.unowned.remove(&id);
        self.unowned_outside.remove(&id);
    }

    pub fn remove(&mut self, id: StepId) {
        for index in [&mut self.unowned, &mut self.unowned_outside, &mut self.running] {
            index.remove(&id);
        }
        for step in self.by_id.remove(&id).into_iter().flat_map(|group| group.steps) {
            self.group_of.remove(&step.id);
        }
    }
}
