//! A step's beginning and its end, and the mounts that kubelet makes without a call.

use std::sync::Arc;
use std::time::Duration;

use super::operations::{Call, Conclusion, Operation, Source, State};
use super::replies::WAIT_FOR_CONTEXT;
use super::{Calls, Change, Timer};
use crate::csi::{Method, OperationKind, Request};
use crate::evidence::tools::Role;
use crate::ids::{OperationId, Owner, ProcessId, StepId, Worker};
use crate::input::facts::Facts;
use crate::input::observation::{Signals, StepBegan, StepEnded};
use crate::input::orchestrator;
use crate::input::step::{Ending, Step};
use crate::looks::Purpose;
use crate::paths::is_at_or_below;
use crate::time::Moment;
use crate::words::Text;

/// A plugin that goes on alone starts its next step well within this.
const NEXT_STEP: Duration = Duration::from_millis(300);
/// Placing a step by elimination costs each call a pass over all steps, and seldom works among many.
const MAX_CANDIDATES: usize = 8;

/// Gives the last operation that succeeded at a path.
pub type Mounted<'a> = &'a dyn Fn(&str) -> Option<&'a Operation>;

impl Calls {
    /// Most of what runs on a node has nothing to do with any volume.
    pub fn concerns_step(&self, step: &StepBegan, mounted: Mounted) -> bool {
        let StepBegan { action, plugin, parent, .. } = step;
        let is_volumes = |path| orchestrator::parse(path).is_some() || mounted(path).is_some();
        let may_be_asked_for = || action.role().is_some() || action.devices().next().is_some();
        plugin.is_some()
            || matches!(action.role(), Some(Role::Resize | Role::Check))
            || parent.is_some_and(|parent| self.attribution.step(parent).is_some())
            || action.target().is_some_and(is_volumes)
            || (self.operations.any_active()
                && (may_be_asked_for() || self.operations.named_by(action).is_some()))
    }

    pub fn handle_mention(
        &mut self,
        at: Moment,
        by: (ProcessId, Worker),
        name: &str,
        is_logged: bool,
    ) {
        if let Some(owner) = self.operations.owner_of(name) {
            self.attribution.mentioned(at, by, owner, is_logged);
        }
    }

    pub fn handle_step_began(&mut self, at: Moment, step: StepBegan, mounted: Mounted) {
        if let Some(target) = step.action.target() {
            if step.action.syscall().is_some() {
                self.changes.push_back(Change::Touching(target.to_owned(), None));
            }
            if step.plugin.is_some() && step.action.unmounts() {
                self.recognise_unmount(target, mounted);
            }
        }
        let (id, is_format) = (step.step, step.action.role() == Some(Role::Format));
        let named = self.operations.named_by(&step.action);
        let named = named.or_else(|| self.begin_in_tree_mount(at, &step, mounted));
        if !self.attribution.add(at, step, named) {
            self.table_is_full();
        } else if is_format {
            self.changes.push_back(Change::FormatBegan(id));
        }
    }

    pub fn handle_step_printed(&mut self, id: StepId, output: Text, signals: Signals) {
        self.attribution.printed(id, output, signals);
    }

    pub fn handle_step_ended(&mut self, at: Moment, ended: StepEnded) {
        let id = ended.step;
        self.attribution.ended(at, ended);
        let Some(step) = self.attribution.step(id) else { return };
        let operation = self.attribution.operation_of(id).and_then(|id| self.operations.get(id));
        let is_outside_calls = operation.is_none_or(|operation| operation.source == Source::InTree);
        if let Some(syscall) =
            step.syscall().filter(|_| step.succeeded() && (step.unmounts() || is_outside_calls))
        {
            self.changes.push_back(Change::Remounted(syscall.target.to_string()));
        }
        // fsck only hands on to a helper, which for XFS and btrfs does nothing.
        if step.is(Role::Check) && step.succeeded() && !step.name().starts_with("fsck") {
            let devices = step.action.devices().map(str::to_owned).collect();
            self.changes.push_back(Change::Checked(devices));
        }
        if step.is(Role::Format) && step.ending() != Some(Ending::Replaced) {
            self.formats.ended(step, self.driver_of_step(id));
            self.timers.set(Timer::Format(id), at + NEXT_STEP);
        }
        if step.is(Role::Resize) && step.succeeded() {
            let paths = step.action.paths().into_iter().map(str::to_owned).collect();
            self.changes.push_back(Change::Resized(paths, step.output.filesystem_bytes()));
        }
        if self.is_watched {
            self.changes.push_back(Change::StepEnded(id));
        }
        let Some(operation) =
            self.attribution.operation_of(id).and_then(|id| self.operations.get(id))
        else {
            return;
        };
        let timer = Timer::Operation(operation.id);
        match operation.state {
            // Not while it polls, which would be a look for each of its own.
            State::Abandoned if !step.is(Role::Query) && operation.evaluations > 0 => {
                self.timers.set(timer, at + NEXT_STEP)
            }
            State::InFlight
                if operation.source == Source::InTree && !self.is_held_up(operation) =>
            {
                // kubelet may try a second way of mounting.
                let wait = if step.failed() { WAIT_FOR_CONTEXT } else { Duration::ZERO };
                self.timers.set_at_latest(timer, at + wait);
            }
            _ => {}
        }
    }

    /// `None` for a step outside every plugin.
    pub fn driver_of_step(&self, id: StepId) -> Option<String> {
        Some(self.plugins.of_process(self.attribution.plugin_of(id)?)?.best_name())
    }

    /// The unfinished operation that a step belongs to, as far as is known by now.
    pub fn operation_of_step(&self, id: StepId) -> Option<&Operation> {
        if let Some(linked) = self.attribution.operation_of(id) {
            return self.operations.get(linked);
        }
        let mounting = |operation: &&Operation| operation.is_active() && operation.kind.mounts();
        let candidates = self.operations.all().filter(mounting);
        let (candidates, facts): (Vec<_>, _) = (candidates.collect(), Facts::default());
        if candidates.len() > MAX_CANDIDATES {
            return None;
        }
        candidates
            .into_iter()
            .find(|operation| self.steps_of(operation, &facts).own.iter().any(|step| step.id == id))
    }

    /// After a late start, an unmount and a call for statistics look alike. An umount of the path decides.
    fn recognise_unmount(&mut self, target: &str, mounted: Mounted) {
        let is_for_target = |call: &Call| {
            let path = &call.request.path;
            call.method == Method::Unknown && path.starts_with('/') && is_at_or_below(target, path)
        };
        let Some((id, call)) = self.operations.calls().find(|(_, call)| is_for_target(call)) else {
            return;
        };
        let is_staging =
            match (mounted(&call.request.path), orchestrator::parse(&call.request.path)) {
                (Some(last), _) => last.kind == OperationKind::Stage,
                (None, Some(path)) => path.workload.is_empty(),
                (None, None) => return,
            };
        let Some(call) = self.operations.take_call(id) else { return };
        let method =
            if is_staging { Method::NodeUnstageVolume } else { Method::NodeUnpublishVolume };
        self.attribution.forget(Owner::Call(id));
        let began = call.began;
        self.enter_call(id, Call { method, is_inferred: true, ..call }, began);
    }

    fn begin_in_tree_mount(
        &mut self,
        at: Moment,
        step: &StepBegan,
        mounted: Mounted,
    ) -> Option<OperationId> {
        // A plugin's mount with no call is for one that began before the agent did.
        let target = step.action.target().filter(|_| step.plugin.is_none())?;
        let plugin = self.in_tree.plugin_at(target, step.process.mount_namespace)?;
        let (driver, volume_id) = match mounted(target) {
            Some(last) => (last.driver().to_owned(), last.request.volume_id.clone()),
            None => (plugin, String::new()),
        };
        let kind =
            if step.action.unmounts() { OperationKind::Unpublish } else { OperationKind::Publish };
        let request =
            Arc::new(Request { volume_id, path: target.to_owned(), ..Request::default() });
        let mut operation = self.operations.draft(at, kind, request.clone(), step.process, "");
        (operation.source, operation.volume.names.driver) = (Source::InTree, driver);
        let id = self.operations.enter(operation)?;
        self.attribution.open(Owner::Operation(id), request, None);
        self.timers.set(Timer::Operation(id), at + self.stall_after);
        Some(id)
    }

    /// With no reply to go by, such a mount is over when its steps are.
    pub(super) fn in_tree_mount_is_due(&mut self, id: OperationId) {
        let Some(operation) = self.operations.get(id) else { return };
        let threshold = operation.began + self.stall_after;
        if self.is_held_up(operation) {
            return match self.now < threshold {
                true => self.timers.set(Timer::Operation(id), threshold),
                false => self.due(id, Purpose::Progress),
            };
        }
        let facts = Facts::default();
        let steps = self.steps_of(operation, &facts).own;
        let ended = steps.iter().filter_map(Step::end).max().unwrap_or(self.now);
        let conclusion = match steps.fault(operation.kind.unmounts(), &operation.error) {
            Some(_) => Conclusion::Failed,
            None => Conclusion::Succeeded,
        };
        self.operations.finish(id, ended, conclusion);
        self.attribution.close(Owner::Operation(id), ended, false);
        self.due(id, Purpose::Result);
    }
}
