//! Takes in a step, and links it at once if it names a call's path or its parent is linked.

use std::time::Duration;

use super::work::{Phase, Work, WorkId};
use super::{Engine, Output};
use crate::diagnose::{Step, Trail};
use crate::model::loss::Loss;
use crate::model::observation::{StepBegan, StepEnded, StepId};
use crate::model::step::{Action, Tool};
use crate::model::time::Moment;
use crate::model::{layout, words};

const MAX_FAMILIES: usize = 64;
const MAX_SUSPECTS: usize = 16;
/// A plugin that goes on alone starts its next step well within this.
const NEXT_STEP: Duration = Duration::from_millis(300);

/// The paths that a step names, its target first.
pub fn paths(action: &Action) -> Vec<&str> {
    let whole = action.operands().filter(|operand| operand.starts_with('/'));
    let in_commands = action
        .args()
        .iter()
        .filter(|arg| arg.contains([' ', '=']))
        .flat_map(|arg| words::paths(arg));
    let mut paths: Vec<&str> = in_commands.chain(whole).collect();
    paths.reverse();
    paths
}

impl Engine {
    pub(super) fn active_works(&self, wanted: impl Fn(&Work) -> bool) -> Vec<WorkId> {
        self.works.active().filter(|work| wanted(work)).map(|work| work.id).collect()
    }

    pub(super) fn trail(&self, id: WorkId) -> Trail<'_> {
        let families = self.works.get(id).into_iter().flat_map(|work| &work.families);
        let mut steps: Vec<&Step> =
            families.flat_map(|family| self.steps.members(*family)).collect();
        steps.sort_by_key(|step| step.id);
        Trail(steps)
    }

    pub(super) fn concerns_step(&self, step: &StepBegan) -> bool {
        let may_be_linked = step.plugin.is_some()
            || step.action.devices().next().is_some()
            || step.action.syscall().is_some_and(|call| call.is_network());
        let is_at_known_place =
            |path: &str| layout::is_in_volume(path) || self.works.settled_at(path).is_some();
        step.parent.is_some_and(|parent| self.steps.get(parent).is_some())
            || (self.works.any_active() && (may_be_linked || self.work_by_path(step).is_some()))
            || self.target_of(&step.action).is_some_and(is_at_known_place)
    }

    /// The place that a mount or unmount acts on.
    pub(super) fn target_of<'a>(&self, action: &'a Action) -> Option<&'a str> {
        match action {
            Action::Syscall(syscall) => Some(&*syscall.target).filter(|target| !target.is_empty()),
            Action::Exec { .. } if matches!(action.tool(), Some(Tool::Mount | Tool::Unmount)) => {
                paths(action).into_iter().next()
            }
            Action::Exec { .. } => None,
        }
    }

    fn work_by_path(&self, step: &StepBegan) -> Option<WorkId> {
        let unmounts = step.action.unmounts();
        // A bind's source is the volume of another call, or is taken by a container runtime.
        let named =
            self.target_of(&step.action).map_or_else(|| paths(&step.action), |target| vec![target]);
        let mut places = named.into_iter().flat_map(layout::ancestors);
        places.find_map(|place| {
            let fitting = self
                .works
                .active_at(place)
                .max_by_key(|work| (work.operation.unmounts() == unmounts, work.id));
            fitting.map(|work| work.id)
        })
    }

    fn suspects(&self, step: &StepBegan) -> Vec<WorkId> {
        let is_its_plugins = |work: &&Work| {
            step.plugin.is_some() && work.plugin_process.map(|own| own.id) == step.plugin
        };
        let own: Vec<&Work> =
            self.works.active().filter(is_its_plugins).take(MAX_SUSPECTS + 1).collect();
        // A work whose caller has left is stuck on something, unless that has just ended.
        let is_stirring = |work: &&&Work| {
            let just_ended = |step: &Step| step.end().is_some_and(|end| self.now - end < NEXT_STEP);
            work.phase == Phase::Open
                || own.len() == 1
                || self.trail(work.id).steps().any(just_ended)
        };
        own.iter()
            .filter(|_| own.len() <= MAX_SUSPECTS)
            .filter(is_stirring)
            .map(|work| work.id)
            .collect()
    }

    pub(super) fn step_began(&mut self, at: Moment, step: StepBegan) {
        if let Some(target) = step.action.syscall().map(|syscall| &*syscall.target) {
            self.outdate_reviews(target);
        }
        if let Some(target) =
            self.target_of(&step.action).filter(|_| step.plugin.is_some() && step.action.unmounts())
        {
            self.recognise_unmount(target);
        }
        let family =
            step.parent.and_then(|parent| self.steps.get(parent)).map(|parent| parent.family);
        let owner = family
            .and_then(|family| self.steps.family(family)?.owner)
            .and_then(|owner| self.works.get(owner));
        let owner = owner.map(|work| (work.id, work.is_active()));
        let linked = self.work_by_path(&step).or_else(|| {
            owner.is_none_or(|(_, active)| !active).then(|| self.begin_uncalled(at, &step))?
        });
        // A helper that outlives its call, such as a shell that takes orders, works for later ones too.
        let kin = family.filter(|family| match (owner, linked) {
            (Some((owner, active)), linked) => linked.map_or(active, |linked| linked == owner),
            (None, linked) => linked
                .and_then(|work| self.works.get(work))
                .is_none_or(|work| *family >= work.first_step),
        });
        let suspects = if kin.or(linked.and(Some(step.step))).is_some() {
            Vec::new()
        } else {
            self.suspects(&step)
        };
        match (self.steps.add(at, step, kin, suspects), linked) {
            (Some(family), Some(work)) => self.claim(work, family, false),
            (Some(_), None) => {}
            (None, _) => {
                self.last_loss = Some(self.now);
                self.outputs.push(Output::Lost(Loss::Table));
            }
        }
    }

    pub(super) fn step_ended(&mut self, at: Moment, ended: StepEnded) {
        let id = ended.step;
        self.steps.end(at, ended);
        let Some(step) = self.steps.get(id) else { return };
        let family = self.steps.family(step.family);
        let work =
            family.and_then(|family| self.works.get(family.owner.or(family.sole_suspect())?));
        if self.is_watched {
            let activity = self.step_activity(step, work);
            self.outputs.push(Output::Activity(activity.into()));
        }
        // Unmounted by hand: what is known of the place has to be checked.
        let unmounted = step
            .syscall()
            .filter(|_| step.unmounts() && step.succeeded())
            .and_then(|call| self.works.settled_at(&call.target));
        let (unmounted, work) = (
            unmounted.filter(|settled| settled.is_judged).map(|settled| settled.id),
            work.map(|work| work.id),
        );
        let is_query = step.is(Tool::Query);
        unmounted.into_iter().for_each(|settled| self.look_at(settled, at + NEXT_STEP));
        match work.and_then(|work| self.works.get(work)) {
            // Not while it polls, which would be a survey for every look it takes.
            Some(work) if work.phase == Phase::Abandoned && !is_query => {
                self.look_at(work.id, at + NEXT_STEP)
            }
            Some(work) if work.is_active() && work.method.is_empty() => {
                self.uncalled_step_ended(at, work.id)
            }
            _ => {}
        }
    }

    pub(super) fn claim(&mut self, id: WorkId, family: StepId, by_timing: bool) {
        if !self.steps.claim(family, id, by_timing) {
            return;
        }
        let Some(work) = self.works.get_mut(id) else { return };
        work.families.insert(work.families.partition_point(|own| *own < family), family);
        if work.families.len() > MAX_FAMILIES {
            // Of a plugin that loops, the start and the latest rounds are kept.
            let is_over =
                |family: &StepId| self.steps.members(*family).all(|step| step.ended.is_some());
            let middle = work.families.iter().skip(MAX_FAMILIES / 4).position(is_over).unwrap_or(0);
            self.steps.release(&[work.families.remove(MAX_FAMILIES / 4 + middle)]);
        }
    }
}
