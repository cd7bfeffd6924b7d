//! `explain` on the node, and the notes by which a laptop can give the same answer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::status::View;
use super::{checks, events};
use crate::api;
use crate::calls::operations::{Operation, Source};
use crate::cause::Kind;
use crate::csi::OperationKind;
use crate::health::{Check, Health, health, is_about, review};
use crate::incidents::history::select;
use crate::input::workload::PodState;
use crate::time::{format_date, format_duration};
use crate::volumes::health::Watched;
use crate::volumes::mounts::{Mount, MountState};

/// Once a mount has been looked at, its volume's incident says more than its checks, and a
/// publish's checks say all that its stage's would.
fn checks_to_show(view: &View, mount: &Mount) -> Option<Vec<api::Check>> {
    let key = mount.by.use_key();
    let is_published = || {
        view.volumes.mounts().of_volume(&key).any(|other| other.by.kind == OperationKind::Publish)
    };
    let is_settled = mount.state == MountState::Healthy && mount.exited_daemon.is_none();
    let has_incident = view.incidents.get(&key).is_some() && mount.by.kind.mounts();
    if is_settled && (has_incident || (mount.by.kind == OperationKind::Stage && is_published())) {
        return None;
    }
    checks::of_mount(view, mount)
}

/// A new filesystem passes every check, so this is said whatever they come to.
fn formatted(view: &View, mount: &Mount) -> String {
    let key = mount.by.use_key();
    let Some(at) = view.volumes.mounts().of_volume(&key).find_map(|other| other.formatted) else {
        return String::new();
    };
    let date = format_date(&view.incidents.calendar().date(at));
    format!(" The plugin formatted the volume for this start, at {date}.")
}

fn unresolved<'a>(view: &View<'a>) -> impl Iterator<Item = &'a api::Event> {
    view.incidents.unresolved().map(|(_, incident)| &incident.event)
}

fn source(watched: &Watched) -> String {
    match (&watched.block, &*watched.mount.server) {
        (Some(block), _) => format!(" from /dev/{}", block.name),
        (None, "") => String::new(),
        (None, server) => format!(" from {server}"),
    }
}

/// What a look has found of a workload's mount, in words that stay true in a log.
pub fn note(view: &View, mount: &Mount) -> Option<api::Event> {
    if mount.by.kind != OperationKind::Publish || mount.state != MountState::Healthy {
        return None;
    }
    let names = view.names(&mount.by);
    let checks = checks::of_mount(view, mount)?;
    let verdict = health(&names, Check::of_all(&checks), unresolved(view));
    if matches!(verdict, Health::Unresolved(_)) {
        return None;
    }
    let from = view.volumes.health().get(&mount.by.use_key()).map(source).unwrap_or_default();
    let mut event = verdict.apply(api::Event {
        operation: OperationKind::Use.to_string(),
        summary: format!("It was mounted{from}, and passed every check."),
        checks,
        ..view.incidents.blank_event(view.now, Kind::Unknown, names)
    });
    event.summary += &formatted(view, mount);
    Some(event)
}

fn about(view: &View, operation: &Operation, kind: Kind, summary: String) -> api::Event {
    let names = view.waits.pods().named(operation.volume.names.clone());
    api::Event {
        operation: operation.kind.to_string(),
        summary,
        call: events::call_of(operation, view.now),
        ..view.incidents.blank_event(view.now, kind, names)
    }
}

/// The mounts and operations of which nothing can be said yet.
fn doubts(view: &View) -> Vec<api::Event> {
    let (mounts, mut doubts) = (view.volumes.mounts(), Vec::new());
    for mount in mounts.all() {
        let checks = checks_to_show(view, mount).unwrap_or_default();
        if let Check::Inconclusive(why) = Check::of_all(&checks) {
            let event = about(view, &mount.by, Kind::Unknown, why + &formatted(view, mount));
            doubts.push(api::Event { checks, ..event });
        }
    }
    for operation in view.calls.operations().all() {
        if mounts.get(operation.id).is_none() && view.incidents.get(&operation.key()).is_none() {
            let kind = operation.kind;
            let why = format!("Its {kind} is under way, and not yet slow enough to be reported.");
            doubts.push(about(view, operation, Kind::Unknown, why));
        }
    }
    doubts
}

/// Each volume with a mount that has passed its check, and each such mount that is older than the agent.
fn passed_checks(view: &View) -> Vec<api::Event> {
    let (mut in_use, mut found) = (BTreeMap::new(), Vec::new());
    for mount in view.volumes.mounts().mounted() {
        let has_passed = |checks: &Vec<_>| Check::of_all(checks) == Check::Passed;
        let (Some(checks), by) = (checks_to_show(view, mount).filter(has_passed), &mount.by) else {
            continue;
        };
        if let Some(watched) = view.volumes.health().get(&by.use_key()) {
            let ago = format_duration((view.now - watched.checked).max(Duration::from_secs(1)));
            let (from, formatted) = (source(watched), formatted(view, mount));
            let summary =
                format!("It is mounted{from}, and passed every check {ago} ago.{formatted}");
            let (event, operation) =
                (about(view, by, Kind::Healthy, summary), OperationKind::Use.to_string());
            in_use.insert(by.use_key(), api::Event { operation, checks, call: None, ..event });
        }
        if by.source == Source::Found {
            let path = &by.request.path;
            let summary =
                format!("It is mounted at {path}, and was already mounted when the agent started.");
            found.push(about(view, by, Kind::Healthy, summary));
        }
    }
    in_use.into_values().chain(found).collect()
}

/// A pod has no event of its own while it waits for a stage that it shares with others.
fn placeholders(view: &View) -> Vec<api::Event> {
    let mut events = Vec::new();
    for pod in view.waits.pods().present() {
        let summary = match pod.state {
            PodState::Waiting => {
                "The pod has not started, and no call has been seen for this volume yet."
            }
            _ => "No call has been seen for this volume, and its mount has not been checked.",
        };
        for volume in pod.volumes() {
            let blank = view.incidents.blank_event(view.now, Kind::Unknown, pod.names(volume));
            events.push(api::Event { summary: summary.to_owned(), ..blank });
        }
    }
    events
}

fn drop_needless_placeholders(events: &mut Vec<api::Event>) {
    let told = events.iter().filter(|event| !event.operation.is_empty());
    let told: Vec<api::Volume> = told.filter_map(|event| event.volume.clone()).collect();
    events.retain(|it| !it.operation.is_empty() || !told.iter().any(|names| is_about(names, it)));
}

/// A controller's calls have no paths, and so lack the names that only paths give.
fn share_nomad_names(events: &mut [api::Event]) {
    let mut named: Vec<_> = events.iter().filter_map(|event| event.volume.clone()).collect();
    named.retain(|names| !names.nomad_volume.is_empty() && !names.namespace.is_empty());
    for volume in events.iter_mut().filter_map(|event| event.volume.as_mut()) {
        if let Some(known) = named.iter().find(|known| known.id == volume.id) {
            volume.namespace.clone_from(&known.namespace);
            volume.nomad_volume.clone_from(&known.nomad_volume);
        }
    }
}

/// Open incidents come first, then what is not known, then what is well or over.
pub fn explain(view: &View, name: &str) -> api::Explanation {
    let (incidents, mut past) = view.incidents.shown(view.now);
    for names in past.iter_mut().filter_map(|event| event.volume.as_mut()) {
        if names.pvc.is_empty() {
            view.waits.pods().name(names);
        }
    }
    let all = [incidents, doubts(view), passed_checks(view), past, placeholders(view)];
    let mut found = select(name, all.into_iter().flatten().collect());
    drop_needless_placeholders(&mut found.events);
    found.events = review(found.events, &Vec::from_iter(unresolved(view)));
    share_nomad_names(&mut found.events);
    found
}
