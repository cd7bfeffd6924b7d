//! A call's beginning and its end.

use std::time::Duration;

use super::attribution::Attributed;
use super::operations::{Call, Conclusion, Progress, Source, State, Turn};
use super::{Calls, Change, Probe, Timer};
use crate::csi::{Code, Method, OperationKind, Outcome};
use crate::evidence::Evidence;
use crate::evidence::tools::Role;
use crate::ids::{CallId, OperationId, Owner};
use crate::input::facts::Facts;
use crate::input::observation::{CallBegan, CallEnded};
use crate::input::step::Step;
use crate::looks::Purpose;
use crate::time::Moment;

/// A plugin that closes its connections as it crashes has exited by then.
const WAIT_FOR_EXIT: Duration = Duration::from_millis(200);
/// A plugin's or kubelet's next move follows within this, and a retry does not.
pub(super) const WAIT_FOR_CONTEXT: Duration = Duration::from_millis(150);

impl Calls {
    pub fn handle_call_began(&mut self, at: Moment, began: CallBegan) {
        let CallBegan { call: id, plugin, method, caller, request, inferred: is_inferred } = began;
        let Some(known) = self.plugins.get_mut(plugin) else { return };
        known.called_for(&request.path);
        self.in_tree.called(&request.path, caller.mount_namespace);
        let request = request.into();
        let call = Call { plugin, method, began: at, caller, request, is_inferred, attempt: None };
        if call.method == Method::NodeGetVolumeStats {
            self.timers.set(Timer::Statistics(id), at + self.stall_after);
        }
        if self.is_watched {
            self.changes.push_back(Change::Call(call.clone().into(), None));
        }
        self.enter_call(id, call, at);
    }

    pub(super) fn enter_call(&mut self, id: CallId, mut call: Call, at: Moment) {
        let plugin = self.plugins.get(call.plugin);
        let (socket, process) =
            plugin.map(|plugin| (plugin.socket.clone(), plugin.process)).unwrap_or_default();
        let mut owner = Some(Owner::Call(id));
        if let Some(kind) = call.method.operation() {
            let path = &call.request.path;
            self.changes.push_back(Change::Touching(path.clone(), Some(kind)));
            let in_tree = self
                .operations
                .active_at(path)
                .filter(|operation| operation.source == Source::InTree);
            for mistaken in in_tree.map(|operation| operation.id).collect::<Vec<_>>() {
                self.drop_operation(mistaken);
            }
            self.operations.attempt(id, &mut call, kind, &socket, at);
            owner = None;
            match call.attempt {
                Some((new, false)) => {
                    owner = Some(Owner::Operation(new));
                    self.name_driver(new);
                    self.timers.set(Timer::Operation(new), at + self.stall_after);
                }
                Some(_) => {}
                None => self.table_is_full(),
            }
        }
        let (request, plugin) =
            (call.request.clone(), (call.plugin, process.map(|process| process.id)));
        if !self.operations.enter_call(id, call) {
            self.table_is_full();
        } else if let Some(owner) = owner {
            self.attribution.open(owner, request, Some(plugin));
        }
    }

    pub fn handle_call_ended(&mut self, at: Moment, ended: CallEnded) {
        let CallEnded { call: id, outcome, signals, statistics, method, inferred } = ended;
        let Some(mut call) = self.operations.take_call(id) else { return };
        call.is_inferred |= inferred;
        if let Some(method) = method.filter(|_| call.attempt.is_none()) {
            call.method = method;
        }
        let error = match &outcome {
            Outcome::Replied { code, message } => {
                Evidence::of_reply(*code, message.clone(), signals)
            }
            _ => Evidence::default(),
        };
        // The reply may be what was lost, and the close that follows it then looks like giving up.
        let is_closed =
            matches!(outcome, Outcome::Abandoned { past_deadline: false } | Outcome::Dropped);
        let outcome =
            if is_closed && self.lost_since(call.began) { Outcome::Unseen } else { outcome };
        if let Some((plugin, code)) = self.plugins.get_mut(call.plugin).zip(outcome.code()) {
            let counted = plugin.count(call.method.clone(), code, at - call.began);
            self.changes.extend(counted.map(Change::Output));
        }
        if self.is_watched {
            self.changes.push_back(Change::Call(call.clone().into(), Some((at, outcome.clone()))));
        }
        if let Some((operation, _)) = call.attempt {
            return self.attempt_ended(operation, (id, &call), at, outcome, error);
        }
        self.attribution.close(Owner::Call(id), at, matches!(outcome, Outcome::Replied { .. }));
        self.attribution.forget(Owner::Call(id));
        self.timers.cancel(Timer::Statistics(id));
        if call.method == Method::NodeGetVolumeStats || statistics.is_some() {
            let driver = self.plugins.driver(call.plugin);
            self.changes.push_back(Change::Probed(
                Probe { call, driver, outcome, statistics, error }.into(),
            ));
        }
    }

    fn attempt_ended(
        &mut self,
        id: OperationId,
        (call_id, call): (CallId, &Call),
        at: Moment,
        outcome: Outcome,
        error: Evidence,
    ) {
        let Some(kind) = self
            .operations
            .get(id)
            .filter(|operation| operation.is_active())
            .map(|operation| operation.kind)
        else {
            return;
        };
        let facts = Facts::default();
        self.attribution.attribute(id, &error, &facts, at);
        let Attributed { own: steps, unplaced, needs_paths, .. } =
            self.attribution.steps_of(id, &error, &facts);
        let gave_up =
            matches!(outcome.code(), None | Some(Code::CANCELED | Code::DEADLINE_EXCEEDED));
        // A helper of no known kind may be meant to run on, as a tunnel is.
        let holds_up = |step: &Step| {
            !matches!(step.role, Some(Role::Other | Role::Wrapper))
                || gave_up
                || step.began < call.began
        };
        let progress = Progress {
            has_failed: steps
                .fault(kind.unmounts(), &error)
                .is_some_and(|fault| fault.began >= call.began),
            is_held_up: steps.blocking().any(holds_up),
        };
        let (is_placed, is_unseen) = (unplaced.is_empty(), outcome == Outcome::Unseen);
        match self.operations.conclude((call_id, call), at, outcome, error, progress) {
            Some(Turn::Withdrawn) => drop(self.drop_operation(id)),
            Some(Turn::TurnedAway) => {
                self.changes.push_back(Change::TurnedAway(id));
                self.timers.set_at_latest(Timer::Operation(id), self.now + self.stall_after);
            }
            Some(Turn::Abandoned) => {
                self.attribution.abandon(id, at);
                // A reply that was lost is no reason to report a step that has only just begun.
                if !is_unseen {
                    self.due(id, Purpose::Progress);
                }
            }
            Some(Turn::Done) => self.operation_ended(id, at, is_placed, needs_paths),
            None => {}
        }
    }

    fn operation_ended(&mut self, id: OperationId, at: Moment, is_placed: bool, needs_paths: bool) {
        let Some(operation) = self.operations.get(id) else { return };
        let has_succeeded = operation.state == State::Done(at, Conclusion::Succeeded);
        let was_replied = matches!(operation.outcome, Some(Outcome::Replied { .. }));
        // The clean-up after a failed stage names the workload, and other calls that end show which
        // steps were theirs.
        let is_cleaned_up = operation.kind == OperationKind::Stage
            && operation.volume.orchestrator.replaces_workloads;
        let wait = if !was_replied && operation.plugin_exit.is_none() {
            WAIT_FOR_EXIT
        } else if !has_succeeded && (!is_placed || is_cleaned_up) {
            WAIT_FOR_CONTEXT
        } else {
            Duration::ZERO
        };
        if needs_paths && !has_succeeded {
            self.changes.push_back(Change::Unplaced(id));
        }
        self.attribution.close(Owner::Operation(id), at, has_succeeded);
        for (queued, call) in self.operations.take_queued_calls(id) {
            self.enter_call(queued, call, at);
        }
        if has_succeeded {
            self.changes.push_back(Change::Succeeded(id));
        }
        self.changes.push_back(Change::Due(id, Purpose::Result, wait));
    }
}
