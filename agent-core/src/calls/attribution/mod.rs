//! Whose step is it? Ancestry gives the plugin, and this part finds the call.
//!
//! A step that names a call's path is linked when it begins. Any other waits until its call is
//! evaluated, since a later step or the reply may tell; `placement` has those rules.

mod groups;
mod kernel_lines;
mod placement;
mod steps;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tracing::debug;

use self::groups::{StepGroup, StepGroups};
pub use self::kernel_lines::KernelLines;
use self::placement::{Claimant, Placement, Placer};
pub use self::steps::Steps;
use self::workers::Workers;
use crate::csi::Request;
use crate::evidence::tools::Role;
use crate::evidence::{self, Evidence};
use crate::ids::{OperationId, Owner, PluginId, ProcessId, StepId, Worker};
use crate::input::facts::Facts;
use crate::input::observation::{Signals, StepBegan, StepEnded};
use crate::input::step::{Link, Step};
use crate::time::Moment;
use crate::words::{Text, mentions};

const MAX_CANDIDATES: usize = 256;
/// Of a plugin that loops, an operation keeps the first quarter of these and the latest rounds.
const MAX_GROUPS: usize = 64;
/// While a call hangs, other processes' steps are not kept for ever.
const OUTSIDE_LIFETIME: Duration = Duration::from_mins(2);

/// An operation's steps.
#[derive(Default)]
pub struct Attributed<'a> {
    pub own: Steps<'a>,
    /// Steps that may be its own or another call's, in a set for each device.
    pub unplaced: Vec<Steps<'a>>,
    /// How many open calls, this one included, may be waiting for those of them that still run.
    pub waiting_calls: usize,
    /// Some of them could be placed if the plugin's use of paths were traced.
    pub needs_paths: bool,
}

#[derive(Default)]
pub struct Attribution {
    groups: StepGroups,
    workers: Workers,
    claimants: BTreeMap<Owner, Claimant>,
    /// The claimants that can still start steps.
    open: BTreeSet<Owner>,
    next_step: StepId,
}

impl Attribution {
    pub fn open(
        &mut self,
        owner: Owner,
        request: Arc<Request>,
        plugin: Option<(PluginId, Option<ProcessId>)>,
    ) {
        let (plugin, process) = plugin.map_or((None, None), |(id, process)| (Some(id), process));
        let claimant = Claimant {
            request,
            plugin,
            process,
            first_step: self.next_step,
            ..Claimant::default()
        };
        self.claimants.insert(owner, claimant);
        self.open.insert(owner);
    }

    /// A request can be written before its connection is accepted, and a plugin can restart.
    pub fn serving(&mut self, plugin: PluginId, process: ProcessId) {
        for claimant in self.claimants.values_mut().filter(|own| own.plugin == Some(plugin)) {
            claimant.process = Some(process);
        }
    }

    pub fn abandon(&mut self, id: OperationId, at: Moment) {
        if let Some(claimant) = self.claimants.get_mut(&Owner::Operation(id)) {
            claimant.abandoned.get_or_insert(at);
        }
    }

    /// A call that `is_complete` has been answered in good order, and so is not waiting for any
    /// tool that still runs.
    pub fn close(&mut self, owner: Owner, at: Moment, is_complete: bool) {
        self.open.remove(&owner);
        let Some(claimant) = self.claimants.get_mut(&owner) else { return };
        claimant.ended = Some(at);
        if is_complete && claimant.is_candidate {
            let awaited = self.groups.running().filter(|group| group.is_awaited());
            for id in awaited.map(|group| group.first().id).collect::<Vec<_>>() {
                self.exclude_candidate(id, owner);
            }
        }
    }

    pub fn forget(&mut self, owner: Owner) {
        self.open.remove(&owner);
        for id in self.claimants.remove(&owner).into_iter().flat_map(|own| own.groups) {
            self.groups.remove(id);
        }
    }

    pub fn plugin_exited(&mut self, process: ProcessId) {
        self.workers.event_loops.remove(&process);
    }

    pub fn step(&self, id: StepId) -> Option<&Step> {
        self.groups.step(id)
    }

    /// The plugin that the step, or an ancestor of it, is a step of.
    pub fn plugin_of(&self, id: StepId) -> Option<ProcessId> {
        self.groups.of_step(id)?.plugin
    }

    /// The step's operation, or the only one that can have run it.
    pub fn operation_of(&self, id: StepId) -> Option<OperationId> {
        let group = self.groups.of_step(id)?;
        match group.candidates[..] {
            [Owner::Operation(only)] => Some(only),
            _ => group.owner,
        }
    }

    /// A worker has named the owner's path or volume.
    pub fn mentioned(
        &mut self,
        at: Moment,
        (plugin, worker): (ProcessId, Worker),
        owner: Owner,
        is_logged: bool,
    ) {
        self.check_for_event_loop(plugin, worker);
        // A thread that logs a call only after working on it says nothing of its next step, which
        // can be for its next call even before this one's reply is written.
        let ran_unnamed = |group: &StepGroup| {
            let named_last =
                || self.workers.owner((plugin, worker), group.first().began, |_| false);
            (group.plugin, group.worker) == (Some(plugin), Some(worker))
                && group.candidates.contains(&owner)
                && named_last().is_none_or(|(last, _)| !group.candidates.contains(&last))
        };
        let first = self.claimants.get(&owner).map_or(self.next_step, |own| own.first_step);
        let is_late = is_logged
            && matches!(worker, Worker::Thread(_))
            && self.groups.unowned_since(first).any(ran_unnamed);
        if !is_late {
            self.tie(at, plugin, worker, owner);
        }
    }

    fn tie(&mut self, at: Moment, plugin: ProcessId, worker: Worker, owner: Owner) {
        let Some(claimant) = self.claimants.get_mut(&owner) else { return };
        claimant.worker.get_or_insert(worker);
        self.workers.tie(at, plugin, worker, owner);
    }

    /// Whether a plugin's worker was working for the owner at that time. `None` if nothing tells.
    pub fn is_working_for(
        &self,
        owner: Owner,
        (plugin, worker): (ProcessId, Option<Worker>),
        at: Moment,
    ) -> Option<bool> {
        let Some(claimant) = self.claimants.get(&owner).filter(|own| own.process == Some(plugin))
        else {
            return Some(false);
        };
        let is_open = |other| {
            self.claimants.get(&other).is_some_and(|own| own.ended.is_none_or(|end| at <= end))
        };
        let tied =
            self.workers.owner((plugin, worker?), at, is_open).filter(|(own, _)| is_open(*own));
        // A goroutine that the call's own has started is a younger one.
        let is_older = matches!((claimant.worker, worker), (Some(own @ Worker::Goroutine(_)), Some(other)) if other < own);
        tied.map(|(other, _)| other == owner).or(is_older.then_some(false))
    }

    /// A thread that has one call to serve does nothing while it waits for a tool.
    fn check_for_event_loop(&mut self, plugin: ProcessId, worker: Worker) {
        let is_its =
            |group: &StepGroup| (group.plugin, group.worker) == (Some(plugin), Some(worker));
        if matches!(worker, Worker::Thread(_))
            && self.groups.running().any(|group| is_its(group) && group.is_awaited())
            && self.workers.event_loops.insert(plugin)
        {
            debug!("threads of process {} link no steps: one serves several calls", plugin.0);
        }
    }

    /// `named` is the operation whose path the step names. Returns whether there was room.
    pub fn add(&mut self, at: Moment, began: StepBegan, named: Option<OperationId>) -> bool {
        // An earlier step only, so that the parents in a damaged recording cannot form a ring.
        let parent =
            began.parent.filter(|parent| *parent < began.step).or_else(|| self.wrapper_of(&began));
        let joined =
            parent.and_then(|id| self.groups.of_step(id)).filter(|own| self.continues(own, named));
        let joined = joined.map(|group| group.first().id);
        self.next_step = self.next_step.max(StepId(began.step.0.saturating_add(1)));
        let mut new = StepGroup { plugin: began.plugin, ..StepGroup::default() };
        if let Some(plugin) = began.plugin.filter(|_| joined.is_none()) {
            // The worker of a helper's child is that of a fork that may be long past.
            new.worker = began.worker.filter(|_| parent.is_none());
            if let Some(worker) = new.worker {
                self.check_for_event_loop(plugin, worker);
            }
            if named.is_none() {
                new.candidates = self.enter_candidates(plugin);
                new.is_background = self.workers.is_background(at, &began);
                if new.candidates.is_empty() {
                    self.workers.saw_in_background(at, &began);
                }
            }
        }
        let StepBegan { step: id, process, action, .. } = began;
        let (group, role, output) = (joined.unwrap_or(id), action.role(), Evidence::default());
        let step = Step {
            id,
            parent,
            group,
            process,
            action,
            role,
            began: at,
            ended: None,
            output,
            read_nothing: false,
            link: None,
        };
        let Some(own) = self.groups.add(step, new) else { return false };
        match named {
            Some(operation) if own.owner.is_none() => self.assign(group, operation, Link::Path, at),
            _ => placement::update_best_match(own, &self.claimants),
        }
        true
    }

    /// Whether a step is part of its parent's group. A helper that outlives its call, such as a
    /// shell that takes orders, works for later calls too.
    fn continues(&self, group: &StepGroup, named: Option<OperationId>) -> bool {
        let began_after = |id| {
            self.claimants
                .get(&Owner::Operation(id))
                .is_some_and(|own| own.first_step <= group.first().id)
        };
        match (group.owner, named) {
            (Some(owner), Some(named)) => owner == named,
            (Some(owner), None) => self.open.contains(&Owner::Operation(owner)),
            (None, Some(named)) => began_after(named),
            (None, None) => {
                group.candidates.is_empty()
                    || group.candidates.iter().any(|own| self.open.contains(own))
            }
        }
    }

    /// The plugin's step, such as `systemd-run`, that has asked the node to run this very program.
    fn wrapper_of(&self, step: &StepBegan) -> Option<StepId> {
        let action =
            Some(&step.action).filter(|own| step.plugin.is_none() && own.role().is_some())?;
        let paths = action.paths();
        let asks_for_it = |own: &&Step| {
            let has = |word: &str| own.action.args().iter().any(|arg| mentions(arg, word));
            let is_launcher = own.is(Role::Wrapper) || own.is(Role::Other);
            is_launcher
                && own.ended.is_none()
                && has(action.name())
                && paths.iter().all(|path| has(path))
        };
        let of_plugins = self.groups.running().filter(|group| group.plugin.is_some());
        let mut asking = of_plugins.filter_map(|group| group.steps.iter().rfind(asks_for_it));
        asking.next().filter(|_| asking.next().is_none()).map(|wrapper| wrapper.id)
    }

    /// What the plugin is working on. A call that is waiting for a tool starts nothing else.
    fn enter_candidates(&mut self, plugin: ProcessId) -> Vec<Owner> {
        let is_its = |owner: &Owner| {
            self.claimants.get(owner).is_some_and(|own| own.process == Some(plugin))
        };
        let mut candidates: Vec<Owner> =
            self.open.iter().copied().filter(is_its).take(MAX_CANDIDATES).collect();
        let awaited =
            self.groups.running().filter(|group| group.is_awaited() && !group.is_background);
        let waiting: Vec<OperationId> = awaited.filter_map(|group| group.owner).collect();
        let is_free =
            |owner: &Owner| !matches!(owner, Owner::Operation(id) if waiting.contains(id));
        if candidates.iter().any(is_free) {
            candidates.retain(is_free);
        }
        for owner in &candidates {
            self.claimants.entry(*owner).and_modify(|own| own.is_candidate = true);
        }
        candidates
    }

    fn exclude_candidate(&mut self, id: StepId, owner: Owner) {
        if let Some(group) = self.groups.get_mut(id).filter(|group| group.candidates.len() > 1) {
            group.candidates.retain(|own| *own != owner);
        }
    }

    fn assign(&mut self, id: StepId, operation: OperationId, link: Link, at: Moment) {
        let owner = Owner::Operation(operation);
        let Some((claimant, group)) = self.claimants.get_mut(&owner).zip(self.groups.get(id))
        else {
            return;
        };
        debug!(
            "{}: step {} ({}) belongs to its call: {link}",
            claimant.name(),
            id.0,
            group.first().name()
        );
        // A thread is tied only by what it names before it starts a step.
        let goroutine = group.worker.filter(|worker| matches!(worker, Worker::Goroutine(_)));
        let tie = group
            .plugin
            .zip(goroutine)
            .filter(|_| matches!(link, Link::Path | Link::Name) && !group.is_background);
        let own = &mut claimant.groups;
        own.insert(own.partition_point(|earlier| *earlier < id), id);
        self.groups.assign(id, operation, link);
        if own.len() > MAX_GROUPS {
            let has_ended =
                |id: &StepId| self.groups.get(*id).is_none_or(|group| group.end().is_some());
            let middle = own.iter().skip(MAX_GROUPS / 4).position(has_ended).unwrap_or(0);
            self.groups.remove(own.remove(MAX_GROUPS / 4 + middle));
        }
        if let Some((plugin, worker)) = tie {
            self.tie(at, plugin, worker, owner);
        }
    }

    pub fn printed(&mut self, id: StepId, text: Text, signals: Signals) {
        if let Some(step) = self.groups.step_mut(id) {
            let classify = || evidence::classify_output(step.name(), step.action.args(), &text);
            step.output = Evidence { signals: signals.unwrap_or_else(classify), text };
        }
    }

    pub fn ended(&mut self, at: Moment, ended: StepEnded) {
        let StepEnded { step: id, ending, output, signals, read_nothing, amended } = ended;
        let Some(step) = self.groups.step_mut(id) else { return };
        (step.ended, step.read_nothing) = (Some((at, ending)), read_nothing);
        if let Some(action) = amended {
            step.action = action;
        }
        let is_wanted = !step.syscall().is_some_and(|syscall| syscall.is_feature_test(ending));
        self.printed(id, output, signals);
        self.groups.ended(id, is_wanted);
    }

    fn placer<'a>(
        &'a self,
        id: OperationId,
        error: &'a Evidence,
        facts: &'a Facts,
    ) -> Option<Placer<'a>> {
        Placer::new(
            Owner::Operation(id),
            &self.claimants,
            &self.groups,
            &self.workers,
            error,
            facts,
        )
    }

    /// Links what can be linked by now. The facts tell which paths lead to one device.
    pub fn attribute(&mut self, id: OperationId, error: &Evidence, facts: &Facts, now: Moment) {
        // One link can give the device or the goroutine for the next.
        while let Some(placer) = self.placer(id, error, facts) {
            let links = placer.links();
            if links.is_empty() {
                for group in placer.on_other_devices() {
                    self.exclude_candidate(group, Owner::Operation(id));
                }
                return;
            }
            for (group, link) in links {
                self.assign(group, id, link, now);
            }
        }
    }

    /// With the steps that only timing gives it. Those are never assigned, as more may be learnt.
    pub fn steps_of<'a>(
        &'a self,
        id: OperationId,
        error: &'a Evidence,
        facts: &'a Facts,
    ) -> Attributed<'a> {
        let Some(placer) = self.placer(id, error, facts) else { return Attributed::default() };
        let (mut by_timing, mut by_device) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (group, placement) in placer.all() {
            match placement {
                Placement::Elsewhere => {}
                Placement::Timing | Placement::Linked(_) => by_timing.push(group),
                Placement::Unplaced => {
                    let device = group.devices().next().map(|path| facts.real_path(path));
                    by_device.entry(device.ok_or(group.first().id)).or_default().push(group);
                }
            }
        }
        if by_timing.len() > MAX_GROUPS {
            let middle = MAX_GROUPS / 4..by_timing.len() - MAX_GROUPS * 3 / 4;
            by_timing.extract_if(middle, |group| group.end().is_some()).for_each(drop);
        }
        let unplaced = || by_device.values().flatten();
        let running = unplaced().filter(|group| group.end().is_none());
        let waiting =
            running.flat_map(|group| &group.candidates).filter(|own| self.open.contains(own));
        Attributed {
            own: placer.owned().chain(by_timing).flat_map(|group| &group.steps).collect(),
            waiting_calls: waiting.collect::<BTreeSet<_>>().len(),
            needs_paths: unplaced().any(|group| group.worker.is_some()),
            unplaced: by_device
                .values()
                .take(MAX_GROUPS)
                .map(|set| set.iter().flat_map(|group| &group.steps).collect())
                .collect(),
        }
    }

    /// The devices of steps that may be the operation's under another name.
    pub fn unlinked_devices(&self, id: OperationId) -> impl Iterator<Item = &str> {
        let first =
            self.claimants.get(&Owner::Operation(id)).map_or(self.next_step, |own| own.first_step);
        self.groups.unowned_since(first).flat_map(StepGroup::devices)
    }

    pub fn has_something_to_sweep(&self) -> bool {
        self.workers.has_ties() || self.groups.unowned_since(StepId(0)).next().is_some()
    }

    /// No operation that is still to be evaluated began before `horizon`.
    pub fn sweep(&mut self, horizon: Moment, now: Moment) {
        let is_useless = |group: &&StepGroup| {
            let is_wanted = group.candidates.iter().any(|own| self.claimants.contains_key(own));
            let is_old = group.end().is_some_and(|end| now - end > OUTSIDE_LIFETIME);
            group.first().began < horizon || (is_old && !is_wanted)
        };
        let useless = self.groups.unowned_since(StepId(0)).filter(is_useless);
        for id in useless.map(|group| group.first().id).collect::<Vec<_>>() {
            self.groups.remove(id);
        }
        // A tie still tells another call whose steps those are.
        let unowned = self.groups.unowned_since(StepId(0));
        let wanted: BTreeSet<&Owner> =
            unowned.flat_map(|group| &group.candidates).chain(&self.open).collect();
        self.workers.sweep(|owner| wanted.contains(&owner));
    }
}
