//! A path at which a call has succeeded.

use tracing::debug;

use super::examine::{self, Draft};
use super::{Node, expansion, formats, in_use, journal};
use crate::calls::Probe;
use crate::calls::operations::{Operation, Source};
use crate::cause::{Cause, Kind};
use crate::causes::{self, Subject};
use crate::csi::{OperationKind, Request};
use crate::evidence::tools::Role;
use crate::ids::{OperationId, Process};
use crate::incidents::{Condition, Incident};
use crate::input::facts::{Content, Facts};
use crate::input::key::{Key, Origin};
use crate::input::observation::VolumeFound;
use crate::input::orchestrator;
use crate::input::step::{Effect, Step};
use crate::output::Output;
use crate::report::events;
use crate::usage::needs_of;
use crate::volumes::mounts::{CHOWN_SILENCE, Mount, MountState};

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let (mounts, unchecked) =
        (node.volumes.mounts(), Condition::not_known("the path could not be checked"));
    // Under Nomad, several paths share an incident.
    if mounts.paths_of(&key.volume).any(|mount| mount.cause().is_some() && mount.by.key() == *key) {
        return unchecked;
    }
    match mounts.at(&incident.scope.place) {
        Some(mount) if node.is_pending(&mount.by) => unchecked,
        Some(mount) if mount.by.key() == *key => match (mount.state, mount.checks) {
            (MountState::Healthy, 1) => Condition::succeeded("the operation has succeeded"),
            (MountState::Healthy, _) => {
                Condition::cleared("a check of the path finds the problem gone")
            }
            _ => unchecked,
        },
        _ => Condition::Gone,
    }
}

/// `None` while kubelet may still be changing owners.
pub(super) fn ownership_condition(node: &Node, incident: &Incident) -> Option<Condition> {
    let mount =
        node.volumes.mounts().at(&incident.scope.place).filter(|mount| mount.by.kind.mounts())?;
    let last = mount.chowning.map_or(incident.as_of, |(_, last)| last);
    (node.now - last >= CHOWN_SILENCE)
        .then(|| Condition::succeeded("kubelet has stopped changing owners"))
}

/// Follows the path of an operation that has succeeded.
pub fn enter(node: &mut Node, id: OperationId) {
    let has_path = |operation: &&Operation| {
        operation.kind.opposite().is_some() && !operation.request.path.is_empty()
    };
    let called =
        node.calls.operations().get(id).filter(|operation| operation.source != Source::InTree);
    let Some(operation) = called.filter(has_path).cloned() else { return };
    if node.volumes.mounts().has_room_for(&operation.request.path) {
        node.calls.hold(&operation);
        node.volumes.handle_success(operation);
    } else {
        node.calls.table_is_full();
    }
}

/// Follows a path whose call was not seen, unless a call is about to say what is there.
pub fn found(node: &mut Node, found: VolumeFound) {
    let path = &found.request.path;
    if node.volumes.mounts().at(path).is_some()
        || node.calls.operations().active_at(path).next().is_none()
    {
        node.volumes.handle_found(node.calls.presume(found));
        note_unwanted(node);
    }
}

/// For a call that shows a volume to be mounted at its path.
pub(super) fn found_by_call(node: &mut Node, driver: &str, request: &Request, caller: Process) {
    let request = Request { capacity: 0, ..request.clone() }.into();
    found(
        node,
        VolumeFound {
            driver: driver.to_owned(),
            operation: OperationKind::Publish,
            request,
            caller,
        },
    );
}

pub fn probed(node: &mut Node, probe: Probe) {
    if probe.finds_it_dead() {
        found_by_call(node, &probe.driver, &probe.call.request, probe.call.caller);
    }
    let volume = node.volumes.mounts().made_by(&probe.call.request.path).map(Operation::use_key);
    node.volumes.handle_probe(probe);
    volume.inspect(|volume| journal::save_changed_checks(node, volume));
}

pub(super) fn note_unwanted(node: &mut Node) {
    let pods = node.waits.pods();
    node.volumes.note_unwanted(|by| pods.has_left(&by.key(), &by.request.path));
}

/// Returns whether the path is no longer to be followed.
pub(super) fn examine_success(
    node: &mut Node,
    id: OperationId,
    facts: &Facts,
    is_current: bool,
) -> bool {
    let Some(operation) = node.calls.operations().get(id) else { return false };
    let failing =
        node.incidents.get(&operation.key()).filter(|open| open.scope.origin == Origin::Call);
    let first_attempt = failing.map_or(operation.first_attempt, |open| open.since.at);
    let is_repeat = node.volumes.mounts().get(id).map(|mount| mount.is_repeat);
    if let Some(phase) = operation.phase().filter(|_| is_repeat != Some(true)) {
        let (driver, took) = (operation.driver().to_owned(), operation.last_call - first_attempt);
        node.outputs.push(Output::Ready { driver, phase, took });
    }
    // With no mount to check, the reply and the volume's size are all there is to know.
    let has_no_mount = operation.kind.opposite().is_none() || operation.request.path.is_empty();
    if has_no_mount && expansion::examine_success(node, id, facts) {
        note_healthy(node, id, facts);
    }
    let Some(mut operation) = node.calls.examined_success(id, is_repeat.is_some()) else {
        return false;
    };
    operation.first_attempt = first_attempt;
    node.volumes.adopt(operation);
    examine(node, id, facts, is_current)
}

/// `is_current`: the look succeeded, and nothing has touched the path since it was asked for.
/// Returns whether the path is no longer to be followed.
pub(super) fn examine(node: &mut Node, id: OperationId, facts: &Facts, is_current: bool) -> bool {
    let Some((case, mount)) = node.case(id, facts).zip(node.volumes.mounts().get(id)) else {
        return false;
    };
    if matches!(mount.state, MountState::Unmounting(_)) {
        return false;
    }
    let diagnosis = if is_current { causes::diagnose(Subject::Call(&case)) } else { None };
    let cause = diagnosis.as_ref().map(|diagnosis| diagnosis.cause);
    let is_later_calls = is_current && is_later_calls(node, mount, facts);
    // A leak from before still needs its remedy.
    if is_later_calls && mount.cause() != Some(Cause::MountLeaked) {
        return true;
    }
    let plugin =
        node.calls.plugins().of_driver(mount.by.driver()).and_then(|plugin| plugin.process);
    let plugin_pid = plugin.map(|process| process.pid);
    if !is_current || is_later_calls {
        let (volume, path) = (mount.by.volume_id(), &mount.by.request.path);
        debug!("{volume}: no verdict on {path}, as the check failed or the path changed meanwhile");
        return node.volumes.examined(id, None, plugin_pid);
    }
    let (was_wrong, is_news) = (mount.cause().is_some(), !mount.was_checked() && !mount.is_repeat);
    let mounts_filesystem = |step: &Step| {
        step.attached() && step.syscall().is_some_and(|syscall| syscall.effect == Effect::Mount)
    };
    let is_new_filesystem = is_news && case.steps.iter().any(mounts_filesystem);
    // The kernel keeps a share's connection in the network namespace of whoever mounted it.
    let is_plugins = |step: &Step| {
        plugin.is_some_and(|plugin| plugin.mount_namespace == step.process.mount_namespace)
    };
    let is_in_plugins_network = is_new_filesystem
        && case
            .steps
            .iter()
            .all(|step| is_plugins(step) && !["nsenter", "systemd-run"].contains(&step.name()));
    let mkfs = case.steps.iter().rfind(|step| step.is(Role::Format) && step.succeeded());
    let (formatted, volume) = (mkfs.and_then(Step::end).filter(|_| is_news), mount.by.use_key());
    let is_spared = is_new_filesystem
        && !case.incomplete
        && case.unplaced.is_empty()
        && case.steps.last(Role::Format).is_none();
    let began = case.operation.began;
    let took = |role| {
        case.steps
            .iter()
            .filter(|step| step.is(role))
            .map(|step| step.took(node.now))
            .max()
            .unwrap_or_default()
    };
    let tools = [Role::Check, Role::Format].map(took);
    let has_worked = is_news
        && diagnosis.is_none()
        && mount.by.kind.mounts()
        && mount.by.source != Source::Found;
    let is_for_workload = mount.by.kind == OperationKind::Publish
        && facts.for_caller.as_ref().is_some_and(|mounts| !mounts.is_empty());
    let needs = |step: &Step| {
        needs_of(
            step,
            is_plugins(step) && case.steps.group(step).all(|other| other.name() != "chroot"),
        )
    };
    let needs = Vec::from_iter(
        case.steps
            .iter()
            .filter(|step| has_worked && step.succeeded() && step.link.is_some())
            .flat_map(needs),
    );
    if has_worked {
        node.volumes.set_tools(id, tools);
        node.usage.handle_use(&volume.driver, needs);
        if is_for_workload {
            let at = node.incidents.calendar().unix_micros(node.now).div_ceil(1_000_000);
            node.usage.handle_success(&volume.driver, &volume.volume, at);
        }
    }
    match diagnosis {
        Some(diagnosis) => examine::report(node, id, facts, diagnosis),
        None if is_news => note_healthy(node, id, facts),
        None => {}
    }
    let is_over = node.volumes.examined(id, Some((facts, cause)), plugin_pid);
    if let Some(at) = formatted {
        node.volumes.note_format(id, at);
    }
    if is_spared {
        formats::spared(node, &volume, began);
    }
    in_use::examine(node, id, facts, is_new_filesystem);
    if is_in_plugins_network {
        node.volumes.note_network(&volume, facts);
    }
    if (is_news || was_wrong) && !is_over {
        journal::save_check(node, id);
    }
    journal::save_changed_checks(node, &volume);
    is_over
}

/// Whether what is at the path may be the work of a later call, and so says nothing of its own.
fn is_later_calls(node: &Node, mount: &Mount, facts: &Facts) -> bool {
    let has_gap =
        mount.is_restored || mount.by.ended().is_some_and(|end| node.calls.lost_since(end));
    if mount.by.kind.mounts() {
        // An unpublish removes the directory too.
        let is_removed =
            facts.content == Some(Content::Missing) && facts.for_plugin.iter().all(Vec::is_empty);
        return has_gap && is_removed && !mount.was_checked();
    }
    let Some(found) = facts.for_caller.iter().flatten().next() else { return false };
    if mount.cause() == Some(Cause::StillMounted) {
        return has_gap
            && mount.seen.as_ref().and_then(|before| before.is_same_filesystem(found))
                == Some(false);
    }
    mount.is_countermanded || mount.was_checked() || has_gap
}

pub(super) fn history_slot(node: &Node, operation: &Operation) -> String {
    let workload = orchestrator::parse(&operation.request.path).unwrap_or_default().workload;
    format!("{} {workload}", node.incidents.id(&operation.key()))
}

/// Keeps where the time went, for `explain`.
fn note_healthy(node: &mut Node, id: OperationId, facts: &Facts) {
    let Some(case) = node.case(id, facts).filter(|case| case.operation.method().is_some()) else {
        return;
    };
    let operation = case.operation;
    let blank = node.incidents.blank_event(node.now, Kind::Healthy, node.view().names(operation));
    let (event, slot) =
        (events::healthy(blank, &case, node.incidents.calendar()), history_slot(node, operation));
    // How long a pod had been here before the agent started is not known well enough.
    let pod =
        node.waits.pods().get(&operation.volume.workload).filter(|pod| pod.since.before.is_zero());
    let arrived = pod
        .filter(|_| operation.kind == OperationKind::Publish)
        .map(|pod| pod.since.at.min(operation.began));
    node.incidents.remember(&slot, event);
    if let Some(arrived) = arrived {
        node.volumes.await_ready(id, arrived);
    }
}

pub fn chowning(node: &mut Node, id: OperationId) {
    let facts = Facts::default();
    let Some(case) = node.case(id, &facts) else { return };
    let key = Key { operation: OperationKind::ChangeOwnership, ..case.operation.key() };
    let (Some((first, _)), Some(diagnosis)) =
        (case.mount.and_then(|mount| mount.chowning), causes::diagnose(Subject::Ownership(&case)))
    else {
        return node.review(|other, _| *other == key);
    };
    let mut draft = Draft::new(node, &case, Some(key), diagnosis);
    (draft.report.since, draft.report.scope.origin) = (first.into(), Origin::Call);
    draft.submit(node);
}
