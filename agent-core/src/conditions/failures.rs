//! A call that fails or hangs.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::debug;

use super::{Node, examine, expansion, mounts};
use crate::calls::operations::{Conclusion, Operation, Source, State};
use crate::cause::Kind;
use crate::causes::{self, about};
use crate::csi::{Code, OperationKind, Outcome};
use crate::ids::{OperationId, Process};
use crate::incidents::{Condition, Incident};
use crate::input::facts::{Facts, FactsRequest, Subject, Topic};
use crate::input::key::{Key, Origin, PathState};
use crate::input::orchestrator::kubelet;
use crate::input::workload::PodState;
use crate::output::Output;
use crate::report::events;
use crate::volumes::mounts::MountState;

const PATH_CHECKS: Duration = Duration::from_secs(4);
const NO_ATTEMPT: &str = "nothing has been tried since";

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    if is_unwanted(node, key, incident) {
        return Condition::Gone;
    }
    let is_under_way = |operation: &Operation| operation.evaluations > 0 && operation.key() == *key;
    if node.calls.operations().active_at(&incident.scope.place).any(is_under_way) {
        return Condition::NotKnown {
            why: "no step of it has been seen",
            patience: incident.scope.expires_after,
        };
    }
    let special = || match key.operation {
        OperationKind::ChangeOwnership => mounts::ownership_condition(node, incident),
        OperationKind::Expand => expansion::refusal_condition(node, key, incident),
        _ => None,
    };
    let found = after_replies(node, key, incident)
        .or_else(|| after_gap(node, key, incident))
        .or_else(special);
    found.unwrap_or(Condition::NotKnown { why: NO_ATTEMPT, patience: incident.scope.expires_after })
}

/// The calls for its volume or at its place that have succeeded since the incident was last seen.
fn later_successes<'a>(
    node: &'a Node,
    key: &'a Key,
    incident: &'a Incident,
) -> impl Iterator<Item = &'a Operation> {
    let mounts = node.volumes.mounts();
    let paths = mounts.paths_of(&key.volume).chain(mounts.at(&incident.scope.place));
    let called =
        paths.map(|mount| &mount.by).filter(|by| by.outcome.is_some() && !node.is_pending(by));
    called
        .chain(node.calls.successes())
        .filter(|operation| operation.ended() > Some(incident.as_of))
}

/// A later call has done what failed, or has undone it.
pub(super) fn after_replies(node: &Node, key: &Key, incident: &Incident) -> Option<Condition> {
    let place = &incident.scope.place;
    let is_the_same = |later: &&Operation| {
        // A failure that was seen without its call is known only by its path.
        let id = incident.event.volume.as_ref().map_or("", |names| &names.id);
        let is_here = !place.is_empty()
            && later.place() == place
            && (id.is_empty() || id == later.volume_id());
        later.kind == key.operation && (is_here || later.key() == *key)
    };
    if let Some(success) = later_successes(node, key, incident).find(is_the_same) {
        return Some(Condition::succeeded_in(
            events::call_of(success, node.now),
            success.unreported_attempts,
        ));
    }
    let mut later = later_successes(node, key, incident);
    later.any(|later| later.undoes(key, &incident.scope)).then_some(Condition::Gone)
}

/// Whether a call could have come and gone without being seen.
fn has_gap(node: &Node, incident: &Incident) -> bool {
    incident.is_restored || node.calls.lost_since(incident.as_of)
}

/// What is mounted now shows that the call succeeded while the agent could not see.
fn after_gap(node: &Node, key: &Key, incident: &Incident) -> Option<Condition> {
    if !has_gap(node, incident) {
        return None;
    }
    let is_publish =
        |later: &Operation| later.kind == OperationKind::Publish && later.key().is_for_volume(key);
    let is_published = later_successes(node, key, incident).any(is_publish);
    if key.operation == OperationKind::Stage && is_published {
        return Some(Condition::succeeded("the volume has been published"));
    }
    // kubelet asks for statistics only of a volume that a pod uses.
    let watched = node.volumes.health().get(&key.for_volume(OperationKind::Use));
    let is_in_use = watched.is_some_and(|watched| watched.answered > Some(incident.as_of));
    if key.operation == OperationKind::Unstage && (is_published || is_in_use) {
        return Some(Condition::Gone);
    }
    let mount = node.volumes.mounts().at(&incident.scope.place)?;
    let is_found_well = mount.by.source == Source::Found
        && mount.state == MountState::Healthy
        && mount.seen.is_some();
    let was_bare = incident.scope.left.as_ref().is_some_and(|left| !left.is_mounted);
    let is_new = was_bare && mount.by.kind == key.operation && mount.checked > incident.as_of;
    (is_found_well && is_new).then(|| Condition::succeeded("the volume is mounted"))
}

/// A failure to mount is no longer a problem once all its pods are gone.
fn is_unwanted(node: &Node, key: &Key, incident: &Incident) -> bool {
    use OperationKind::*;
    let pods = node.waits.pods();
    let may_be = pods.has_gone_ones() || (incident.is_restored && pods.is_listed());
    if !may_be || !matches!(key.operation, Stage | Publish | Expand | ChangeOwnership) {
        return false;
    }
    let had_pod = incident.event.volume.as_ref().is_some_and(|names| !names.pod_uid.is_empty());
    let have_gone = match pods.need_for(key) {
        Some(state) => {
            state == PodState::Gone && !(key.workload.is_empty() && pods.are_coming(node.now))
        }
        // They went while no agent ran.
        None => incident.is_restored && had_pod && pods.is_listed() && !pods.are_coming(node.now),
    };
    have_gone
        && node
            .calls
            .operations()
            .active_at(&incident.scope.place)
            .all(|operation| operation.open_calls.is_empty())
}

pub(super) fn examine_hang(node: &mut Node, id: OperationId, facts: &Facts) {
    let Some(case) = node.case(id, facts) else { return };
    let operation = case.operation;
    let is_late = |end| operation.abandoned.is_some_and(|left| end > Some(left));
    let has_mounted_late = facts.for_caller.as_ref().is_some_and(|mounts| !mounts.is_empty())
        && case.steps.iter().any(|step| step.attached() && is_late(step.end()))
        && case.stuck_step().is_none()
        && operation.open_calls.is_empty();
    let key = operation.key();
    if has_mounted_late {
        let success = Condition::succeeded_in(
            events::call_of(operation, node.now),
            operation.unreported_attempts,
        );
        node.sync(&key, success);
    } else if let Some(diagnosis) = causes::diagnose(causes::Subject::Call(&case)) {
        examine::report(node, id, facts, diagnosis);
    } else {
        debug!("{}: no verdict, as the plugin may have moved on", key.volume);
    }
    node.calls.examined_hang(id, has_mounted_late);
}

/// Also for an operation whose reply was lost.
pub(super) fn examine(node: &mut Node, id: OperationId, facts: &Facts, has_seen_path: bool) {
    let Some(case) = node.case(id, facts) else { return };
    let (operation, key) = (case.operation, case.operation.key());
    let open = node.incidents.get(&key);
    let is_unseen = matches!(operation.state, State::Done(_, Conclusion::Unseen));
    let is_superseded =
        node.calls.operations().all().any(|later| later.id > id && later.key() == key);
    let is_over = operation.evaluations > 0 && (is_superseded || (!is_unseen && open.is_none()));
    let has_evidence = !is_unseen || case.fault.is_some() || operation.plugin_exit.is_some();
    // The call that hangs began before the agent did, and its retries are turned away.
    let still_hangs = operation.outcome.as_ref().and_then(Outcome::code) == Some(Code::ABORTED)
        && case.fault.is_none()
        && open.is_some_and(|open| open.is_restored && open.kind == Kind::Stalled);
    let (path, is_placed) = (operation.request.path.clone(), case.unplaced.is_empty());
    match causes::diagnose(causes::Subject::Call(&case)).filter(|_| has_evidence && !is_over) {
        Some(_) if still_hangs => turned_away(node, id),
        Some(diagnosis) => {
            if is_placed || !about(diagnosis.cause).is_fallback {
                node.calls.stop_tracing(&path);
            }
            examine::report(node, id, facts, diagnosis);
        }
        None => {
            debug!("{}: no verdict, as the reply was lost or a later attempt has come", key.volume)
        }
    }
    node.calls.examined_failure(id, !has_seen_path && !is_over);
}

pub fn turned_away(node: &mut Node, id: OperationId) {
    if let Some(key) =
        node.operation(id).map(Operation::key).filter(|key| node.incidents.get(key).is_some())
    {
        let attempts = node.take_attempts(id);
        node.sync(&key, Condition::StillHolds { attempts, call: None });
    }
}

/// Tracing paths costs the whole node, so it is not done for a failure whose cause is known.
pub fn unplaced(node: &mut Node, id: OperationId) {
    let open = node.operation(id).and_then(|operation| node.incidents.get(&operation.key()));
    if open.is_none_or(|open| about(open.cause).is_fallback) {
        node.calls.trace_paths_of(id);
    }
}

/// Its looks have kept the incident fresh, though nothing has been tried for as long as is allowed.
pub fn given_up(node: &mut Node, operation: &Operation) {
    if node.incidents.has(&operation.key(), Origin::Call) {
        node.sync(
            &operation.key(),
            Condition::NotKnown { why: NO_ATTEMPT, patience: Some(Duration::ZERO) },
        );
    }
}

/// Without the API, only its directory shows that a pod has gone.
pub(super) fn ask_for_directories(node: &mut Node) {
    let watched =
        node.incidents.all().filter_map(|(_, open)| open.scope.workload_directory.clone());
    let watched: BTreeMap<String, Process> = watched.collect();
    if let Some(caller) = watched.values().next_back().copied() {
        let request = FactsRequest {
            caller: Some(caller),
            directories: watched.into_keys().collect(),
            ..Default::default()
        };
        node.outputs
            .push(Output::Ask(Subject::new(Topic::Directories, "", node.now), request.into()));
    }
}

pub fn directories_found(node: &mut Node, facts: &Facts) {
    if facts.directories.is_empty() {
        return;
    }
    let found: BTreeMap<&String, bool> =
        facts.directories.iter().map(|(path, exists)| (path, *exists)).collect();
    let exists =
        |incident: &Incident| found.get(&incident.scope.workload_directory.as_ref()?.0).copied();
    for key in
        node.keys_where(|_, incident| exists(incident) == Some(true) && !incident.had_directory)
    {
        node.incidents.note_directory(&key);
    }
    for key in
        node.keys_where(|_, incident| exists(incident) == Some(false) && incident.had_directory)
    {
        // Nothing can be mounted in a directory that has gone.
        let mount =
            node.incidents.get(&key).and_then(|open| node.volumes.mounts().at(&open.scope.place));
        if let Some(by) =
            mount.map(|mount| &mount.by).filter(|by| by.kind.mounts() && !by.request.block)
        {
            node.volumes.remove(by.id);
        }
        node.sync(&key, Condition::Gone);
    }
}

/// How the call left its path, if the agent may have missed the next one and none is open now.
fn unseen_path<'a>(node: &Node, incident: &'a Incident) -> Option<&'a PathState> {
    let left = incident.scope.left.as_ref()?;
    let is_idle = node.calls.operations().active_at(&left.path).next().is_none();
    (incident.scope.origin == Origin::Call && has_gap(node, incident) && is_idle).then_some(left)
}

pub(super) fn ask_for_unseen_paths(node: &mut Node) {
    if node.now < node.next_path_check {
        return;
    }
    let mut requests = Vec::new();
    for (key, open) in node.incidents.all() {
        let Some(PathState { path, caller, is_mounted }) = unseen_path(node, open) else {
            continue;
        };
        let plugin = node.calls.plugins().of_driver(&key.driver).and_then(|plugin| plugin.process);
        // A path of the plugin's container means nothing without the plugin.
        let can_be_found = plugin.is_some() || kubelet::parse(path).is_some();
        if can_be_found && key.operation.leaves_mounted() == Some(!is_mounted) {
            let request = FactsRequest {
                caller: Some(*caller),
                plugin,
                path: path.clone(),
                ..Default::default()
            };
            requests
                .push(Output::Ask(Subject::new(Topic::UnseenPath, path, node.now), request.into()));
        }
    }
    if !requests.is_empty() {
        node.next_path_check = node.now + PATH_CHECKS;
    }
    node.outputs.append(&mut requests);
}

pub fn path_found(node: &mut Node, subject: &Subject, facts: &Facts) {
    let Some(is_mounted) = facts.for_caller.as_ref().map(|mounts| !mounts.is_empty()) else {
        return;
    };
    let has_changed = |left: &PathState| left.path == subject.path && left.is_mounted != is_mounted;
    for key in node.keys_where(|key, incident| {
        key.operation.leaves_mounted() == Some(is_mounted)
            && subject.asked > incident.as_of
            && unseen_path(node, incident).is_some_and(has_changed)
    }) {
        let by = if is_mounted { "the volume is mounted" } else { "the volume is unmounted" };
        node.sync(&key, Condition::succeeded(by));
    }
}
