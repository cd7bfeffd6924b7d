//! CSI calls: which work each belongs to, and what its end means for that work.

use std::time::Duration;

use super::work::{Phase, WorkId};
use super::{Engine, Output};
use crate::diagnose::{State, Step};
use crate::model::csi::{Code, Operation, Outcome, Request, UNKNOWN_METHOD};
use crate::model::layout;
use crate::model::loss::Loss;
use crate::model::observation::{CallBegan, CallId, PluginId, Process};
use crate::model::step::Tool;
use crate::model::time::Moment;

const MAX_CALLS: usize = 16384;
/// A plugin that closes its connections as it crashes has exited by then.
const WAIT_FOR_EXIT: Duration = Duration::from_millis(200);

const WAIT_FOR_CONTEXT: Duration = Duration::from_millis(150);

pub struct Call {
    pub plugin: PluginId,
    pub method: String,
    pub began: Moment,
    pub caller: Process,
    pub request: Box<Request>,
    work: Option<WorkId>,
    is_retry: bool,
    pub is_inferred: bool,
}

impl Engine {
    pub(super) fn call_began(&mut self, at: Moment, began: CallBegan) {
        let CallBegan { call: id, plugin, method, caller, request, inferred } = began;
        if self.calls.len() >= MAX_CALLS {
            return self.outputs.push(Output::Lost(Loss::Table));
        }
        let Some(known) = self.plugins.0.get_mut(&plugin) else { return };
        if let Some(path) = layout::parse(&request.path) {
            self.kubelet.called(path.root, caller);
            if known.driver.is_none() && !path.driver.is_empty() {
                known.driver_in_path =
                    crate::wire::messages::valid_driver_name(path.driver.as_bytes());
            }
        }
        let mut call = Call {
            plugin,
            method,
            began: at,
            caller,
            request,
            work: None,
            is_retry: false,
            is_inferred: inferred,
        };
        if let Some(operation) = Operation::of(&call.method) {
            self.assign(id, &mut call, operation);
        }
        if self.is_watched {
            let activity = self.call_activity(&call, None);
            self.outputs.push(Output::Activity(activity.into()));
        }
        self.calls.insert(id, call);
    }

    fn assign(&mut self, id: CallId, call: &mut Call, operation: Operation) {
        let request = &call.request;
        self.outdate_reviews(&request.path);
        if operation.unmounts() {
            self.mark_leaving(&request.path);
        }
        let uncalled: Vec<WorkId> = self
            .works
            .active_at(&request.path)
            .filter(|work| work.method.is_empty())
            .map(|work| work.id)
            .collect();
        uncalled.into_iter().for_each(|work| self.drop_work(work));

        self.learn_allocation(request);
        let process = self.plugins.get(Some(call.plugin)).and_then(|plugin| plugin.process);
        let same = self.works.active_at(&request.path).find(|work| {
            work.operation == operation
                && work.request.volume_id == request.volume_id
                && work.request.node == request.node
                && !request.volume_id.is_empty()
        });
        if let Some(work) = same.map(|work| work.id).and_then(|work| self.works.get_mut(work)) {
            (work.plugin, work.caller, work.last_call) =
                (Some(call.plugin), call.caller, call.began);
            work.plugin_process = process.or(work.plugin_process);
            work.open_calls.push(id);
            work.unreported_attempts += 1;
            (call.work, call.is_retry) = (Some(work.id), true);
            return;
        }
        if self.works.is_full() {
            return self.outputs.push(Output::Lost(Loss::Table));
        }
        let is_for_volume = |other: &Call| {
            other.plugin == call.plugin && other.request.volume_id == request.volume_id
        };
        let others = self.active_works(|work| work.request.volume_id == request.volume_id);
        let overlapped = !others.is_empty() || self.calls.values().any(is_for_volume);
        // A plugin can take two calls in another order than they were written.
        others.into_iter().for_each(|other| {
            self.works.get_mut(other).into_iter().for_each(|other| other.overlapped = true)
        });
        let work = self.works.begin(
            call.began,
            operation,
            (**request).clone(),
            call.caller,
            self.steps.next_id,
        );
        (work.plugin, work.plugin_process, work.overlapped) =
            (Some(call.plugin), process, overlapped);
        work.method.clone_from(&call.method);
        work.is_inferred = call.is_inferred;
        work.is_nomads |= self
            .plugins
            .get(Some(call.plugin))
            .is_some_and(|plugin| plugin.socket.contains("/csi/plugins/"));
        work.open_calls.push(id);
        let work = work.id;
        call.work = Some(work);
        self.look_at(work, call.began + self.settings.stall_after);
    }

    /// What a reply adds to a call on a connection that is older than the agent.
    pub(super) fn revise(&mut self, id: CallId, method: Option<String>, inferred: bool) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.is_inferred |= inferred;
        call.method =
            method.filter(|_| call.work.is_none()).unwrap_or(std::mem::take(&mut call.method));
        if let Some(work) = call.work.and_then(|work| self.works.get_mut(work)) {
            work.is_inferred = call.is_inferred;
        }
    }

    /// A call that could be an unmount or a question shows itself by unmounting.
    pub(super) fn recognise_unmount(&mut self, target: &str) {
        let is_for_it = |call: &Call| {
            call.method == UNKNOWN_METHOD
                && call.request.path.starts_with('/')
                && layout::is_at_or_below(target, &call.request.path)
        };
        let Some((id, mut call)) = self.calls.extract_if(.., |_, call| is_for_it(call)).next()
        else {
            return;
        };
        let is_staging = self
            .works
            .settled_at(&call.request.path)
            .map(|work| work.operation == Operation::Stage);
        let is_staging =
            is_staging.or(layout::parse(&call.request.path).map(|path| path.pod_uid.is_empty()));
        if let Some(method) = is_staging
            .map(|is_staging| if is_staging { "NodeUnstageVolume" } else { "NodeUnpublishVolume" })
        {
            (call.method, call.is_inferred) = (method.to_owned(), true);
            Operation::of(method)
                .into_iter()
                .for_each(|operation| self.assign(id, &mut call, operation));
        }
        self.calls.insert(id, call);
    }

    pub(super) fn call_ended(&mut self, at: Moment, id: CallId, outcome: Outcome) {
        let Some(call) = self.calls.remove(&id) else { return };
        // The reply may be what was lost, and the close that follows it then looks like giving up.
        let was_lossy = self.last_loss.is_some_and(|loss| loss >= call.began);
        let outcome = match outcome {
            Outcome::Abandoned { past_deadline: false } | Outcome::Dropped if was_lossy => {
                Outcome::Unseen
            }
            outcome => outcome,
        };
        if let Some(code) = outcome.code() {
            self.count_call(call.plugin, call.method.clone(), code.name(), at - call.began);
        }
        if self.is_watched {
            let activity = self.call_activity(&call, Some((at, &outcome)));
            self.outputs.push(Output::Activity(activity.into()));
        }
        match call.work.and_then(|work| self.works.get_mut(work)).filter(|work| work.is_active()) {
            Some(work) => {
                work.open_calls.retain(|open| *open != id);
                work.last_call = at;
                let work = work.id;
                self.conclude(at, work, &call, outcome);
            }
            None if call.method == "NodeGetVolumeStats" => self.stats_answered(&call, &outcome),
            None => {}
        }
    }

    fn conclude(&mut self, at: Moment, id: WorkId, call: &Call, outcome: Outcome) {
        let Some(work) = self.works.get_mut(id) else { return };
        let (others_are_open, overlapped) = (!work.open_calls.is_empty(), work.overlapped);
        let is_gone_already =
            work.is_nomads && work.operation.unmounts() && outcome.code() == Some(Code::NOT_FOUND);
        let outcome = if is_gone_already {
            Outcome::Replied { code: Code::OK, message: Default::default() }
        } else {
            outcome
        };
        let earlier = work.outcome.replace(outcome.clone());
        self.gather(id, None);
        let trail = self.likely_trail(id);
        let failed_itself = trail.faults().iter().any(|fault| fault.began >= call.began);
        let gave_up = matches!(outcome.code(), Some(Code::CANCELED | Code::DEADLINE_EXCEEDED));
        // Any other helper that still runs may be meant to, as a tunnel is.
        let holds_up = |step: &Step| {
            !step.is(Tool::Other) || gave_up || (call.is_retry && step.began < call.began)
        };
        let is_held_up = trail.blocking().any(holds_up);

        let phase = match outcome {
            Outcome::Replied { code: Code::OK, .. } => Phase::Succeeded,
            Outcome::Replied { code, .. } if !failed_itself => match call.is_retry {
                true if code == Code::ABORTED
                    || code == Code::UNREAD
                    || others_are_open
                    || is_held_up =>
                {
                    return self.fold(id, earlier);
                }
                _ if code == Code::ABORTED && others_are_open => return self.fold(id, earlier),
                _ if code == Code::ABORTED && overlapped => return self.drop_work(id),
                _ if is_held_up => Phase::Abandoned,
                _ => Phase::Failed,
            },
            Outcome::Replied { .. } => Phase::Failed,
            _ if others_are_open => return self.fold(id, earlier),
            Outcome::Dropped => Phase::Failed,
            Outcome::Abandoned { .. } => Phase::Abandoned,
            Outcome::Unseen => return self.drop_work(id),
        };
        if phase == Phase::Abandoned {
            let Some(work) = self.works.get_mut(id) else { return };
            (work.phase, work.mounted_late) = (phase, false);
            work.abandoned.get_or_insert(at);
            return self.review(id, State::Unfinished);
        }
        self.works.finish(id, at, phase);
        self.hand_over_open_calls(at, id);
        match (phase, outcome) {
            (_, Outcome::Dropped)
                if self.works.get(id).is_some_and(|work| work.plugin_exit.is_none()) =>
            {
                self.look_at(id, at + WAIT_FOR_EXIT);
            }
            (Phase::Failed, _) if self.awaits_context(id) => {
                self.look_at(id, at + WAIT_FOR_CONTEXT)
            }
            (Phase::Failed, _) => self.review(id, State::Failed),
            _ => self.succeeded(id),
        }
    }

    /// Nomad names the allocation only in the clean-up that follows a failed stage. And steps that
    /// could be of several calls can often be told apart once the others have ended.
    fn awaits_context(&self, id: WorkId) -> bool {
        self.works.get(id).is_some_and(|work| {
            let is_shared =
                |family| self.steps.family(family).is_some_and(|family| family.suspects.len() > 1);
            (work.is_nomads && work.operation == Operation::Stage)
                || (work.families.is_empty() && self.candidates(work).into_iter().any(is_shared))
        })
    }

    fn learn_allocation(&mut self, request: &Request) {
        let Some(path) = layout::nomad(&request.path).filter(|path| !path.allocation.is_empty())
        else {
            return;
        };
        let stages = self.works.recent().filter(|work| {
            work.operation == Operation::Stage && work.request.volume_id == request.volume_id
        });
        if let Some(work) = stages.last().map(|work| work.id).and_then(|id| self.works.get_mut(id))
        {
            work.allocation = path.allocation.to_owned();
        }
    }

    /// A retry was turned away, and what the first call is doing remains the cause.
    fn fold(&mut self, id: WorkId, earlier: Option<Outcome>) {
        let Some(work) = self.works.get_mut(id) else { return };
        work.outcome = earlier;
        if std::mem::take(&mut work.mounted_late) {
            self.look_at(id, self.now + self.settings.stall_after);
        } else if work.is_judged {
            let attempts = std::mem::take(&mut work.unreported_attempts);
            let key = super::ledger::Key::of(work);
            self.ledger.retried(&key, attempts, self.now);
        }
    }

    /// Calls that queued behind the one that has ended are a work of their own from now on.
    fn hand_over_open_calls(&mut self, at: Moment, from: WorkId) {
        let Some(work) = self.works.get_mut(from) else { return };
        let (open, operation) = (std::mem::take(&mut work.open_calls), work.operation);
        work.unreported_attempts = work.unreported_attempts.saturating_sub(open.len() as u32);
        for id in open {
            if let Some(mut call) = self.calls.remove(&id) {
                let began = std::mem::replace(&mut call.began, at);
                call.is_retry = false;
                self.assign(id, &mut call, operation);
                self.calls.insert(id, Call { began, ..call });
            }
        }
    }
}
