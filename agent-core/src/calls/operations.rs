//! The calls that are open, and the operations that they are attempts at.
//!
//! An operation outlasts its call when the caller gives up, and retries that arrive meanwhile join
//! it. It stays here until its end has been evaluated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::csi::{Code, Method, OperationKind, Outcome, Request};
use crate::evidence::Evidence;
use crate::ids::{CallId, OperationId, Owner, PluginId, Process};
use crate::input::key::{Key, Origin, Scope};
use crate::input::orchestrator::{self, VolumeRef, place};
use crate::input::step::{Action, Ending};
use crate::output::Phase;
use crate::time::Moment;
use crate::{api, paths};

const MAX_CALLS: usize = 16384;
/// A node has at most a few hundred volumes.
const MAX_OPERATIONS: usize = 8192;

#[derive(Clone)]
pub struct Call {
    pub plugin: PluginId,
    pub method: Method,
    pub began: Moment,
    pub caller: Process,
    pub request: Arc<Request>,
    pub is_inferred: bool,
    /// Its operation, and whether that was already in flight when the call came.
    pub attempt: Option<(OperationId, bool)>,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Call {
        plugin: PluginId,
        method: Method,
        is_inferred: bool,
    },
    /// kubelet mounts by itself, for an in-tree volume or a subPath.
    InTree,
    /// Its result was found on the node, and no call was seen.
    Found,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    InFlight,
    /// The caller has left, and the plugin may still be at work.
    Abandoned,
    Done(Moment, Conclusion),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conclusion {
    Succeeded,
    Failed,
    /// The reply was lost, so the node has to tell.
    Unseen,
}

#[derive(Clone)]
pub struct Operation {
    pub id: OperationId,
    pub kind: OperationKind,
    pub source: Source,
    pub request: Arc<Request>,
    pub volume: VolumeRef,
    pub caller: Process,
    pub state: State,
    pub began: Moment,
    /// When the first of the attempts that led up to it began.
    pub first_attempt: Moment,
    /// When one of its calls last began or ended.
    pub last_call: Moment,
    pub abandoned: Option<Moment>,
    pub outcome: Option<Outcome>,
    pub error: Evidence,
    pub plugin_exit: Option<Ending>,
    pub open_calls: Vec<CallId>,
    pub unreported_attempts: u32,
    /// How often it has been evaluated in its present state.
    pub evaluations: u32,
    /// Another call for the volume was open beside it.
    overlapped: bool,
}

impl Operation {
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::InFlight | State::Abandoned)
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.state, State::Done(_, Conclusion::Succeeded))
    }

    pub fn ended(&self) -> Option<Moment> {
        if let State::Done(at, _) = self.state { Some(at) } else { None }
    }

    pub fn method(&self) -> Option<&Method> {
        if let Source::Call { method, .. } = &self.source { Some(method) } else { None }
    }

    pub fn plugin(&self) -> Option<PluginId> {
        if let Source::Call { plugin, .. } = self.source { Some(plugin) } else { None }
    }

    pub fn driver(&self) -> &str {
        &self.volume.names.driver
    }

    pub fn place(&self) -> &str {
        place(&self.request.path)
    }

    /// The volume's id, or its name if there was no call to give the id.
    pub fn volume_id(&self) -> &str {
        let api::Volume { id, pv, .. } = &self.volume.names;
        if id.is_empty() { pv } else { id }
    }

    pub fn key(&self) -> Key {
        let (driver, volume) = (self.driver().to_owned(), self.volume_id().to_owned());
        Key { driver, volume, operation: self.kind, workload: self.volume.workload.clone() }
    }

    /// The key of what happens to its volume while that is mounted.
    pub fn use_key(&self) -> Key {
        self.key().for_volume(OperationKind::Use)
    }

    /// The part of a volume's way to being ready that it is, if its reply was seen.
    pub fn phase(&self) -> Option<Phase> {
        match (self.kind, self.outcome.as_ref()?.code()?) {
            (OperationKind::Stage, _) => Some(Phase::Stage),
            (OperationKind::Publish, _) => Some(Phase::Publish),
            _ => None,
        }
    }

    /// Whether its success shows that what an incident is about is no longer wanted.
    pub fn undoes(&self, other: &Key, scope: &Scope) -> bool {
        use OperationKind::*;
        let is_here = scope.place == self.place();
        // There an unmount only makes way for the next attempt, at a path of its own.
        let is_replaced =
            self.volume.orchestrator.replaces_workloads && scope.origin != Origin::State;
        let is_undone = match (self.kind, other.operation) {
            (Unpublish, ChangeOwnership) | (Attach, Detach) => {
                other.workload == self.volume.workload
            }
            (Detach, Attach) => other.workload == self.volume.workload && !is_replaced,
            (Unstage, Expand) => !is_replaced,
            (kind, other) => {
                kind.opposite() == Some(other) && if is_replaced { kind.mounts() } else { is_here }
            }
        };
        let is_for_volume = other.driver == self.driver() && other.volume == self.volume_id();
        is_undone && (is_for_volume || (is_here && !scope.place.is_empty()))
    }
}

/// What an operation's steps show when one of its calls ends.
pub struct Progress {
    /// A step that began during this call has failed.
    pub has_failed: bool,
    /// The plugin is still waiting for a step.
    pub is_held_up: bool,
}

/// What the end of a call means for its operation.
pub enum Turn {
    Done,
    Abandoned,
    /// A retry was turned away, and what the first call is doing remains the story.
    TurnedAway,
    /// The call was turned away for another kind of call on the volume. That is no failure.
    Withdrawn,
}

#[derive(Default)]
pub struct Operations {
    calls: BTreeMap<CallId, Call>,
    by_id: BTreeMap<OperationId, Operation>,
    active: BTreeSet<(String, OperationId)>,
    last_id: u64,
}

impl Operations {
    pub fn get(&self, id: OperationId) -> Option<&Operation> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: OperationId) -> Option<&mut Operation> {
        self.by_id.get_mut(&id)
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &Operation> {
        self.by_id.values()
    }

    /// Notes the exit in the operations that it has cut off.
    pub fn plugin_exited(&mut self, plugin: PluginId, ending: Ending) {
        for operation in
            self.by_id.values_mut().filter(|operation| operation.plugin() == Some(plugin))
        {
            let is_unanswered =
                matches!(operation.outcome, Some(Outcome::Dropped | Outcome::Unseen));
            if !operation.open_calls.is_empty() || (is_unanswered && operation.evaluations == 0) {
                operation.plugin_exit = Some(ending);
            }
        }
    }

    pub fn ids_where(&self, wanted: impl Fn(&Operation) -> bool) -> Vec<OperationId> {
        self.all().filter(|operation| wanted(operation)).map(|operation| operation.id).collect()
    }

    pub fn any_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn active_at(&self, path: &str) -> impl Iterator<Item = &Operation> + use<'_> {
        let place = place(path);
        let key = |id| (place.to_owned(), OperationId(id));
        self.active.range(key(0)..=key(u64::MAX)).filter_map(|(_, id)| self.get(*id))
    }

    /// The operation whose path a step names.
    pub fn named_by(&self, action: &Action) -> Option<OperationId> {
        // A bind's source is the volume of another call, or is taken by a container runtime.
        let named = action.target().map_or_else(|| action.paths(), |target| vec![target]);
        named.into_iter().flat_map(paths::ancestors).find_map(|path| {
            let fits = |operation: &&Operation| {
                (operation.kind.unmounts() == action.unmounts(), operation.id)
            };
            self.active_at(path).max_by_key(fits).map(|operation| operation.id)
        })
    }

    /// The only operation or call that has this path, or this volume id.
    pub fn owner_of(&self, name: &str) -> Option<Owner> {
        let named = place(name);
        let has_it = |request: &Request| {
            request.volume_id == name
                || (request.path.ends_with(named) && place(&request.path) == named)
        };
        let operations =
            self.all().filter(|operation| operation.is_active() && has_it(&operation.request));
        let calls =
            self.calls.iter().filter(|(_, call)| call.attempt.is_none() && has_it(&call.request));
        let mut owners = operations
            .map(|operation| Owner::Operation(operation.id))
            .chain(calls.map(|(id, _)| Owner::Call(*id)));
        owners.next().filter(|_| owners.next().is_none())
    }

    pub fn calls(&self) -> impl Iterator<Item = (CallId, &Call)> {
        self.calls.iter().map(|(id, call)| (*id, call))
    }

    pub fn call(&self, id: CallId) -> Option<&Call> {
        self.calls.get(&id)
    }

    /// Returns whether there was room.
    pub fn enter_call(&mut self, id: CallId, call: Call) -> bool {
        self.calls.len() < MAX_CALLS && self.calls.insert(id, call).is_none()
    }

    pub fn take_call(&mut self, id: CallId) -> Option<Call> {
        self.calls.remove(&id)
    }

    /// An operation that is not entered here, and has no call.
    pub fn draft(
        &mut self,
        at: Moment,
        kind: OperationKind,
        request: Arc<Request>,
        caller: Process,
        socket: &str,
    ) -> Operation {
        self.last_id += 1;
        Operation {
            id: OperationId(self.last_id),
            kind,
            source: Source::Found,
            volume: VolumeRef::new(&request, socket),
            request,
            caller,
            state: State::InFlight,
            began: at,
            first_attempt: at,
            last_call: at,
            abandoned: None,
            outcome: None,
            error: Evidence::default(),
            plugin_exit: None,
            open_calls: Vec::new(),
            unreported_attempts: 1,
            evaluations: 0,
            overlapped: false,
        }
    }

    /// `None` if there is no room.
    pub fn enter(&mut self, operation: Operation) -> Option<OperationId> {
        let id = Some(operation.id).filter(|_| self.by_id.len() < MAX_OPERATIONS)?;
        self.active.insert((operation.place().to_owned(), id));
        self.by_id.insert(id, operation);
        Some(id)
    }

    /// Makes the call an attempt at the operation that is in flight for its path, or at a new one.
    pub fn attempt(
        &mut self,
        id: CallId,
        call: &mut Call,
        kind: OperationKind,
        socket: &str,
        at: Moment,
    ) {
        let request = call.request.clone();
        let source = Source::Call {
            plugin: call.plugin,
            method: call.method.clone(),
            is_inferred: call.is_inferred,
        };
        let is_for_volume =
            |other: &Request| other.volume_id == request.volume_id && !other.volume_id.is_empty();
        let is_same = |operation: &&Operation| {
            operation.kind == kind
                && is_for_volume(&operation.request)
                && operation.request.node == request.node
        };
        let earlier = self.active_at(&request.path).find(is_same).map(|operation| operation.id);
        if let Some(operation) = earlier.and_then(|id| self.get_mut(id)) {
            (operation.source, operation.caller, operation.last_call) = (source, call.caller, at);
            operation.open_calls.push(id);
            operation.unreported_attempts += 1;
            call.attempt = Some((operation.id, true));
            return;
        }
        let mut overlapped = self
            .calls
            .values()
            .any(|other| other.plugin == call.plugin && is_for_volume(&other.request));
        let workload = orchestrator::parse(&request.path).unwrap_or_default().workload;
        for other in self.by_id.values_mut().filter(|operation| is_for_volume(&operation.request)) {
            if other.is_active() {
                // A plugin can take two calls in another order than they were written.
                (other.overlapped, overlapped) = (true, true);
            } else if other.kind == OperationKind::Stage
                && other.volume.orchestrator.replaces_workloads
                && !workload.is_empty()
            {
                // A staging path names no workload, but the clean-up after a failed stage does.
                other.volume.names.allocation = workload.to_owned();
            }
        }
        let draft = self.draft(at, kind, request.clone(), call.caller, socket);
        let entered = self.enter(Operation { source, open_calls: vec![id], overlapped, ..draft });
        call.attempt = entered.map(|operation| (operation, false));
    }

    /// Takes in the end of one of an active operation's calls.
    pub fn conclude(
        &mut self,
        (id, call): (CallId, &Call),
        at: Moment,
        outcome: Outcome,
        error: Evidence,
        progress: Progress,
    ) -> Option<Turn> {
        let (attempted, is_retry) = call.attempt?;
        let operation = self.get_mut(attempted)?;
        operation.open_calls.retain(|open| *open != id);
        operation.last_call = at;
        if let Source::Call { is_inferred, .. } = &mut operation.source {
            *is_inferred = call.is_inferred;
        }
        let Progress { has_failed, is_held_up } = progress;
        let others_are_open = !operation.open_calls.is_empty();
        let may_be_gone =
            operation.kind.unmounts() && operation.volume.orchestrator.replaces_workloads;
        let conclusion = match outcome {
            Outcome::Replied { code: Code::OK, .. } => Some(Conclusion::Succeeded),
            Outcome::Replied { code: Code::NOT_FOUND, .. } if may_be_gone => {
                Some(Conclusion::Succeeded)
            }
            Outcome::Replied { code, .. } if !has_failed => match code {
                Code::ABORTED | Code::UNREAD if is_retry => return Some(Turn::TurnedAway),
                _ if is_retry && (others_are_open || is_held_up) => {
                    return Some(Turn::TurnedAway);
                }
                Code::ABORTED if others_are_open => return Some(Turn::TurnedAway),
                Code::ABORTED if operation.overlapped => return Some(Turn::Withdrawn),
                _ => (!is_held_up).then_some(Conclusion::Failed),
            },
            Outcome::Replied { .. } => Some(Conclusion::Failed),
            _ if others_are_open => return Some(Turn::TurnedAway),
            Outcome::Dropped => Some(Conclusion::Failed),
            Outcome::Abandoned { .. } => None,
            Outcome::Unseen => (!is_held_up).then_some(Conclusion::Unseen),
        };
        (operation.outcome, operation.error) = (Some(outcome), error);
        let Some(conclusion) = conclusion else {
            operation.state = State::Abandoned;
            operation.abandoned.get_or_insert(at);
            return Some(Turn::Abandoned);
        };
        self.finish(attempted, at, conclusion);
        Some(Turn::Done)
    }

    pub fn finish(&mut self, id: OperationId, at: Moment, conclusion: Conclusion) {
        let Some(operation) = self.by_id.get_mut(&id) else { return };
        (operation.state, operation.evaluations) = (State::Done(at, conclusion), 0);
        self.active.remove(&(operation.place().to_owned(), id));
    }

    /// The calls that queued behind the one that has ended. They start an operation of their own.
    pub fn take_queued_calls(&mut self, id: OperationId) -> Vec<(CallId, Call)> {
        let Some(operation) = self.by_id.get_mut(&id) else { return Vec::new() };
        let queued = std::mem::take(&mut operation.open_calls);
        operation.unreported_attempts =
            operation.unreported_attempts.saturating_sub(queued.len() as u32);
        queued.into_iter().filter_map(|id| Some((id, self.take_call(id)?))).collect()
    }

    pub fn remove(&mut self, id: OperationId) -> Option<Operation> {
        let operation = self.by_id.remove(&id)?;
        self.active.remove(&(operation.place().to_owned(), id));
        Some(operation)
    }
}
