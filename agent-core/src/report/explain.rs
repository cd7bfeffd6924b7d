//! `explain` on the node, and the notes by which a laptop can give the same answer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::events;
use super::status::View;
use crate::api;
use crate::calls::operations::{Operation, Source};
use crate::cause::Kind;
use crate::csi::OperationKind;
use crate::health::{Check, Health, health, is_about, review};
use crate::incidents::history::select;
use crate::input::workload::PodState;
use crate::time::{Moment, format_duration};
use crate::volumes::health::Watched;
use crate::volumes::mounts::{Mount, MountState};
use crate::words::format_size;

/// `None` if the mount is wrong, which its incident says, or is not there.
fn check(mount: &Mount) -> Option<Check> {
    let path = &mount.by.request.path;
    let why = match mount.state {
        MountState::Verifying(_) | MountState::Healthy if mount.exited_daemon.is_some() => format!(
            "A process that served the FUSE mount at {path} has exited, and no other is known to serve it."
        ),
        MountState::Verifying(0) => {
            format!(
                "What is mounted at {path} has not been checked: the agent is about to check it."
            )
        }
        MountState::Verifying(failures) => format!(
            "What is mounted at {path} has not been checked: {failures} attempt(s) to read the \
             node's mounts were late or failed, and the agent keeps trying."
        ),
        MountState::Healthy if mount.is_empty => format!(
            "Nothing is mounted at {path} on the node. Drivers do that on purpose for Kata \
             Containers, and for some inline volumes."
        ),
        MountState::Healthy
            if mount.by.source == Source::Found && mount.unwanted_since.is_some() =>
        {
            format!(
                "It is still mounted at {path}, though no pod needs it. An unmount may have failed \
                 before the agent started."
            )
        }
        MountState::Healthy => return Some(Check::Passed),
        _ => return None,
    };
    Some(Check::Inconclusive(why))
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
    let verdict = health(&names, check(mount)?, unresolved(view));
    if matches!(verdict, Health::Unresolved(_)) {
        return None;
    }
    let from = view.volumes.health().get(&mount.by.use_key()).map(source).unwrap_or_default();
    Some(verdict.apply(api::Event {
        operation: OperationKind::Use.to_string(),
        summary: format!("It was mounted{from}, and the agent found nothing wrong with the mount."),
        ..view.incidents.blank_event(view.now, Kind::Unknown, names)
    }))
}

/// What has been checked of a volume that is well, and when.
fn describe_use(watched: &Watched, now: Moment) -> String {
    let ago = |at| format_duration((now - at).max(Duration::from_secs(1)));
    let capacity = match &watched.statistics {
        Some((at, statistics)) if statistics.total_bytes > 0 => format!(
            " The driver's statistics of {} ago show {} used of {}.",
            ago(*at),
            format_size(statistics.used_bytes),
            format_size(statistics.total_bytes)
        ),
        None if watched.mount.is_fuse() => {
            " The agent has not seen its FUSE daemon answer, as it never touches a volume.".into()
        }
        _ => String::new(),
    };
    format!(
        "It is mounted{}. Its mount and its device were checked {} ago, and the kernel has logged \
         no failure of it since.{capacity}",
        source(watched),
        ago(watched.checked)
    )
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
        if let Some(Check::Inconclusive(why)) = check(mount) {
            doubts.push(about(view, &mount.by, Kind::Unknown, why));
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
    for mount in view.volumes.mounts().mounted().filter(|it| check(it) == Some(Check::Passed)) {
        let by = &mount.by;
        if let Some(watched) = view.volumes.health().get(&by.use_key()) {
            let event = about(view, by, Kind::Healthy, describe_use(watched, view.now));
            let operation = OperationKind::Use.to_string();
            in_use.insert(by.use_key(), api::Event { operation, call: None, ..event });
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
