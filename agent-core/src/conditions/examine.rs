//! Looks at an operation or at the mount that it made: from the request for facts to the report.

use std::time::Duration;

use tracing::debug;

use super::{Node, expansion, failures, formats, in_use, journal, mounts};
use crate::api;
use crate::calls::attribution::Attributed;
use crate::calls::operations::{Conclusion, Operation, Source, State};
use crate::cause::{Cause, Diagnosis};
use crate::causes::{self, Case};
use crate::evidence::tools::Role;
use crate::ids::OperationId;
use crate::incidents::Report;
use crate::input::facts::{Facts, FactsRequest, Subject};
use crate::input::key::{Key, Origin, PathState, Scope};
use crate::input::loss::Loss;
use crate::looks::{Look, Purpose};
use crate::output::Output;
use crate::report::events;

impl Node {
    /// One that is still to be examined, or that left a mount.
    pub(super) fn operation(&self, id: OperationId) -> Option<&Operation> {
        self.calls.operations().get(id).or_else(|| Some(&self.volumes.mounts().get(id)?.by))
    }

    /// Whether its end has yet to be examined.
    pub(super) fn is_pending(&self, operation: &Operation) -> bool {
        self.calls.operations().get(operation.id).is_some()
    }

    /// All that is known of an operation.
    pub(super) fn case<'a>(&'a self, id: OperationId, facts: &'a Facts) -> Option<Case<'a>> {
        let (operation, mounts) = (self.operation(id)?, self.volumes.mounts());
        let Attributed { own: steps, unplaced, waiting_calls, .. } =
            self.calls.steps_of(operation, facts);
        let mount = mounts.get(id);
        let watched = self.volumes.health().get(&operation.use_key());
        let open = self.incidents.get(&operation.key());
        let repeats_last_error = open.is_some_and(|open| {
            let earlier = open.event.call.as_ref().map(|call| &*call.message);
            open.cause == Cause::PluginError && earlier == Some(&operation.error.text)
        });
        let has_formatted = steps.last(Role::Format).is_some();
        let users =
            if has_formatted { self.waits.pods().of_key(&operation.key()) } else { Vec::new() };
        Some(Case {
            claim: users.first().map(|(tracked, volume)| (&tracked.pod, *volume)),
            operation,
            request: &operation.request,
            mount,
            staged: mounts.at(&operation.request.staging).filter(|staged| staged.by.kind.mounts()),
            mounts,
            filesystem_bytes: watched.and_then(|watched| watched.filesystem_bytes),
            now: operation.ended().unwrap_or(self.now),
            stall_after: self.settings.stall_after,
            // A second look that finds the same confirms it, whatever was lost.
            incomplete: mount.is_none_or(|mount| !mount.was_checked())
                && self.calls.lost_since(operation.began),
            repeats_last_error,
            earlier_cause: open.map(|open| open.cause),
            fault: steps.fault(operation.kind.unmounts(), &operation.error),
            lines: self.calls.kernel_lines_of(operation, &steps, facts),
            logs: self.calls.log_of(operation),
            steps,
            unplaced,
            waiting_calls,
            facts,
        })
    }

    /// The attempts that no line has counted yet.
    pub(super) fn take_attempts(&mut self, id: OperationId) -> u32 {
        self.calls.take_attempts(id).or_else(|| self.volumes.take_attempts(id)).unwrap_or(0)
    }
}

pub(super) fn request_for(node: &Node, case: &Case) -> FactsRequest {
    let (operation, plugins) = (case.operation, node.calls.plugins());
    let plugin = match operation.source {
        Source::InTree => None,
        _ => operation
            .plugin()
            .and_then(|id| plugins.get(id))
            .or_else(|| plugins.of_driver(operation.driver())),
    };
    let unwanted_since = case.mount.and_then(|mount| mount.unwanted_since);
    let mut request = FactsRequest {
        caller: Some(operation.caller),
        plugin: match plugin {
            Some(plugin) => plugin.process,
            None => operation.method().is_none().then_some(operation.caller),
        },
        backends: plugin.map(|plugin| plugin.backends.clone()).unwrap_or_default(),
        path: operation.request.path.clone(),
        staging: operation.request.staging.clone(),
        directories: operation.volume.workload_directory.iter().cloned().collect(),
        check_metadata: unwanted_since
            .is_some_and(|since| node.now - since >= node.settings.stall_after),
        ..FactsRequest::default()
    };
    causes::request_facts(
        case,
        node.calls.attribution().unlinked_devices(operation.id),
        &mut request,
    );
    request
}

/// Asks the node, and examines the answer no sooner than after `wait`.
pub fn look(node: &mut Node, id: OperationId, purpose: Purpose, wait: Duration) {
    node.calls.begin_look(id);
    let none = Facts::default();
    let Some(case) = node.case(id, &none) else { return };
    let (operation, request) = (case.operation, request_for(node, &case));
    let subject = Subject {
        volume: operation.volume_id().to_owned(),
        path: request.path.clone(),
        asked: node.now,
    };
    let has_nothing_to_check =
        case.mount.is_none() && operation.request.capacity == 0 && operation.has_succeeded();
    let look = Look {
        about: id,
        purpose,
        subject: subject.clone(),
        place: operation.place().to_owned(),
        not_before: node.now + wait,
        facts: has_nothing_to_check.then(Box::default),
        is_outdated: node.calls.operations().active_at(&subject.path).any(|other| other.id != id),
    };
    if node.looks.push(look) {
        node.outputs.push(Output::Ask(subject.clone(), request.into()));
    }
    ready_looks(node, &subject.volume);
}

pub fn answered(node: &mut Node, subject: Subject, facts: Facts) {
    let volume = subject.volume.clone();
    node.looks.answer(subject, facts, node.now);
    ready_looks(node, &volume);
}

pub fn all_ready_looks(node: &mut Node) {
    node.looks.volumes().iter().for_each(|volume| ready_looks(node, volume));
}

/// Examines the volume's looks in order, as far as they have their facts and their names.
pub fn ready_looks(node: &mut Node, volume: &str) {
    loop {
        let about = node.looks.first(volume).and_then(|look| node.operation(look.about));
        let lacks_names = about.is_some_and(|operation| lacks_names(node, operation));
        match node.looks.pop_ready(volume, node.now, lacks_names) {
            Some(look) => examine(node, look),
            None => return,
        }
    }
}

/// Also those that would have waited for more.
pub fn answered_looks(node: &mut Node) {
    for volume in node.looks.volumes() {
        while let Some(look) = node.looks.pop_answered(&volume) {
            examine(node, look);
        }
    }
}

/// Whether its driver's or its claim's name may be about to come.
fn lacks_names(node: &Node, operation: &Operation) -> bool {
    let plugin = operation.plugin().and_then(|id| node.calls.plugins().get(id));
    plugin.is_some_and(|plugin| plugin.driver.is_none())
        || (node.waits.pods().are_coming(node.now) && node.view().names(operation).pvc.is_empty())
}

/// Takes in which device the operation is about.
pub(super) fn take_facts(node: &mut Node, id: OperationId, facts: &Facts) {
    node.calls.attribute(id, facts);
    // A bind of the bare staging directory shows the node's own disk.
    let case = node.case(id, facts).filter(|_| facts.bound_staging.is_none());
    if let Some(device) = case.and_then(|case| case.device_path()).map(|path| facts.real_path(path))
    {
        node.calls.set_device(id, &device);
        node.volumes.set_device(id, &device);
    }
    formats::save_claimed(node, id, facts);
}

fn examine(
    node: &mut Node,
    Look { about: id, purpose, subject, place, facts, is_outdated, .. }: Look,
) {
    if facts.is_none() {
        debug!("{}: the check of {} timed out", subject.volume, subject.path);
        node.outputs.push(Output::Lost(Loss::Survey));
    }
    let has_no_path = !subject.path.starts_with('/');
    let has_seen_path =
        facts.as_ref().is_some_and(|facts| facts.for_caller.is_some() || has_no_path);
    let (facts, is_current) = (facts.unwrap_or_default(), has_seen_path && !is_outdated);
    take_facts(node, id, &facts);
    let state = node.calls.operations().get(id).map(|operation| operation.state);
    let is_active = matches!(state, Some(State::InFlight | State::Abandoned));
    // It has ended since, and the look at its end follows.
    if purpose == Purpose::Progress && !is_active {
        return;
    }
    if state.is_some() {
        formats::examine(node, id, &facts);
    }
    let mut is_over = false;
    match state {
        Some(State::InFlight | State::Abandoned) => failures::examine_hang(node, id, &facts),
        Some(State::Done(at, Conclusion::Unseen))
            if is_current && is_as_asked(node, id, &facts) =>
        {
            debug!(
                "{}: the reply was lost, and the mount is in the requested state",
                subject.volume
            );
            node.calls.conclude_unseen(id, at);
            mounts::enter(node, id);
            is_over = mounts::examine_success(node, id, &facts, true);
        }
        Some(State::Done(_, Conclusion::Succeeded)) => {
            is_over = mounts::examine_success(node, id, &facts, is_current)
        }
        Some(State::Done(..)) => {
            expansion::note_failure(node, id, &facts);
            failures::examine(node, id, &facts, has_seen_path);
        }
        None => is_over = mounts::examine(node, id, &facts, is_current),
    }
    node.review_volume(&subject.volume, &place);
    if is_over {
        node.volumes.remove(id);
        node.review_volume(&subject.volume, &place);
    }
    failures::directories_found(node, &facts);
}

fn is_as_asked(node: &Node, id: OperationId, facts: &Facts) -> bool {
    let Some((operation, mounts)) = node.operation(id).zip(facts.for_caller.as_ref()) else {
        return false;
    };
    operation.kind.leaves_mounted() == Some(!mounts.is_empty())
}

/// A diagnosis of an operation, with its evidence, on its way to an incident.
pub(super) struct Draft {
    id: OperationId,
    pub key: Key,
    pub report: Report,
    /// The incident's own recording, if its cause is new.
    recording: Option<Output>,
}

impl Draft {
    /// For the incident with this key, or with `None` for the operation's own.
    pub fn new(node: &Node, case: &Case, key: Option<Key>, diagnosis: Diagnosis) -> Self {
        let Case { operation, facts, incomplete, .. } = *case;
        let (key, now) = (key.unwrap_or_else(|| operation.key()), node.now);
        let event = node.incidents.event(now, node.view().names(operation), &diagnosis);
        let mut event = api::Event { call: events::call_of(operation, now), incomplete, ..event };
        events::add_steps(&mut event, case, now);
        let (path, caller) = (&operation.request.path, operation.caller);
        let scope = Scope {
            origin: if case.mount.is_some() { Origin::State } else { Origin::Call },
            place: operation.place().to_owned(),
            expires_after: Some(operation.volume.orchestrator.no_retry_after),
            workload_directory: operation
                .volume
                .workload_directory
                .clone()
                .map(|path| (path, caller)),
            left: (facts.for_caller.as_ref()).map(|mounts| PathState {
                path: path.clone(),
                caller,
                is_mounted: !mounts.is_empty(),
            }),
        };
        let recording =
            journal::recording(node, &key, &diagnosis, |excerpt| excerpt.of_case(case, now));
        let report = Report {
            diagnosis,
            event,
            since: if case.mount.is_some() { now } else { operation.began }.into(),
            as_of: case.mount.is_none().then(|| operation.ended().unwrap_or(operation.began)),
            new_attempts: 0,
            lacks_evidence: incomplete || (facts.for_caller.is_none() && !path.is_empty()),
            scope,
        };
        Self { id: operation.id, key, report, recording }
    }

    pub fn submit(self, node: &mut Node) {
        let Self { id, key, mut report, recording } = self;
        if node.operation(id).is_some_and(|operation| operation.kind == key.operation) {
            report.new_attempts = node.take_attempts(id);
        }
        let cause = report.diagnosis.cause;
        node.sync(&key, report.into());
        if node.incidents.get(&key).is_some_and(|open| open.cause == cause) {
            node.outputs.extend(recording);
        }
    }
}

/// Reports a call's or a mount's own fault, unless it only shows what is wrong with its mounted volume.
pub(super) fn report(node: &mut Node, id: OperationId, facts: &Facts, diagnosis: Diagnosis) {
    if in_use::takes_over(node, id, &diagnosis) {
        return;
    }
    if let Some(draft) = node.case(id, facts).map(|case| Draft::new(node, &case, None, diagnosis)) {
        draft.submit(node);
    }
}
