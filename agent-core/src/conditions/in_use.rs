//! A volume while it is mounted.

use std::time::Duration;

use tracing::debug;

use super::{Node, journal};
use crate::api;
use crate::cause::{Cause, Confidence, Diagnosis};
use crate::causes::{self, InUse, Recovery, Subject, about};
use crate::csi::OperationKind;
use crate::ids::OperationId;
use crate::incidents::{Condition, Incident, Report};
use crate::input::facts::Facts;
use crate::input::key::{Key, Origin};
use crate::input::workload::PodState;
use crate::report::{events, status};
use crate::volumes::health::Watched;
use crate::volumes::mounts::{Mount, MountState, next_audit};

/// A fault that no evidence of this run either shows or disproves pages for this long.
const PATIENCE: Duration = Duration::from_mins(10);

/// What a restored incident needs, or `None` if its filesystem has been replaced since.
fn needs(incident: &Incident, watched: &Watched) -> Option<Recovery> {
    match (watched.is_same_as_before_restart(), about(incident.cause).recovery) {
        (Some(false), _) => None,
        (None, Recovery::Remount) => Some(Recovery::Activity),
        (_, recovery) => Some(recovery),
    }
}

/// For a volume in which a look has found no fault.
fn has_recovered(incident: &Incident, watched: &Watched) -> bool {
    let has_answered = watched.answered > Some(incident.as_of);
    match needs(incident, watched).filter(|_| incident.is_restored) {
        None | Some(Recovery::Look) => true,
        Some(Recovery::Statistics) => has_answered,
        Some(Recovery::Activity) => has_answered || watched.has_completed_requests(),
        Some(Recovery::Remount) => false,
    }
}

/// `Gone` once the volume has no mount left, and a look has confirmed each unmount.
pub(super) fn unmounted(node: &Node, key: &Key) -> Option<Condition> {
    let mut paths =
        node.volumes.mounts().paths_of(&key.volume).filter(|mount| mount.by.driver() == key.driver);
    let is_left = paths.any(|mount| mount.by.kind.mounts() || mount.state != MountState::Healthy);
    (!is_left).then_some(Condition::Gone)
}

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let watched = node.volumes.health().get(key).filter(|_| incident.is_restored);
    unmounted(node, key).unwrap_or(match watched.and_then(|watched| needs(incident, watched)) {
        Some(Recovery::Statistics) => {
            Condition::not_known("no call for its statistics has succeeded")
        }
        Some(Recovery::Remount) => Condition::not_known("the same filesystem is still mounted"),
        Some(Recovery::Activity) => Condition::NotKnown {
            why: "nothing has shown the volume at work",
            patience: Some(PATIENCE),
        },
        Some(Recovery::Look) | None => Condition::not_known("the volume could not be checked"),
    })
}

/// Follows each look that has found one of its paths as it is now.
pub(super) fn examine(node: &mut Node, id: OperationId, facts: &Facts, is_new: bool) {
    let mount = node.volumes.mounts().get(id).filter(|mount| mount.unwanted_since.is_some());
    let is_pod_leaving = mount.is_some_and(|mount| {
        node.waits.pods().need_for(&mount.by.key()) == Some(PodState::Leaving)
    });
    let Some(key) = node.volumes.watch(id, facts, is_new, is_pod_leaving) else { return };
    let paths: Vec<&Mount> = node.volumes.mounts().of_volume(&key).collect();
    let published = || paths.iter().filter(|mount| mount.by.kind == OperationKind::Publish);
    let Some((watched, mount)) =
        node.volumes.health().get(&key).zip(published().next().or(paths.first()))
    else {
        return;
    };
    let names = published().map(|mount| node.waits.pods().named(mount.by.volume.names.clone()));
    let claimed =
        node.waits.pods().of_key(&key).first().map(|(_, volume)| volume.provisioned_bytes);
    let volume = InUse {
        watched,
        mount,
        promised_bytes: node.volumes.mounts().expanded_to(&mount.by).max(claimed.unwrap_or(0)),
        health: node.volumes.health(),
        facts,
        workloads: names.map(status::workload).collect(),
        has_other_incident: paths.iter().any(|mount| mount.cause().is_some()),
        stall_after: node.settings.stall_after,
        now: node.now,
    };
    let undecided = volume.undecided_until();
    let known =
        node.incidents.unresolved().find(|(other, _)| **other == key).map(|(_, incident)| incident);
    // A filesystem does not recover from an abort, though the kernel's log may have lost the line.
    let is_still_aborted = known.is_some_and(|incident| {
        incident.cause == Cause::FilesystemAborted
            && incident.is_restored
            && needs(incident, watched) == Some(Recovery::Remount)
    });
    let is_graver =
        |found: &Diagnosis| matches!(found.cause, Cause::DeviceMissing | Cause::FilesystemAborted);
    if let Some(diagnosis) = causes::diagnose(Subject::InUse(&volume))
        .filter(|found| !is_still_aborted || is_graver(found))
    {
        let recording =
            journal::recording(node, &key, &diagnosis, |excerpt| excerpt.of_use(&volume, mount));
        let is_damaged = diagnosis.cause == Cause::FilesystemCorrupt;
        let report = report(node, &volume, mount, diagnosis);
        if is_damaged {
            node.volumes.note_damage(&key);
        }
        node.sync(&key, report.into());
        node.outputs.extend(recording);
    } else if undecided.is_none() && volume.timeout().is_some() {
        let why = "no more requests time out, and nothing has shown its server to answer";
        node.sync(&key, Condition::NotKnown { why, patience: Some(Duration::ZERO) });
    } else if undecided.is_none() && known.is_some_and(|incident| has_recovered(incident, watched))
    {
        node.sync(&key, Condition::cleared("a check of the volume finds the problem gone"));
    }
    let is_followed = |(other, _): &(&Key, &Incident)| {
        other.is_for_volume(&key)
            && matches!(other.operation, OperationKind::Use | OperationKind::Expand)
    };
    let ages = node
        .incidents
        .unresolved()
        .filter(is_followed)
        .map(|(_, incident)| incident.since.age(node.now));
    let next = ages.map(|age| next_audit(node.now, age)).chain(undecided).min();
    node.volumes.audit(&key, next);
}

fn report(node: &Node, volume: &InUse, mount: &Mount, diagnosis: Diagnosis) -> Report {
    let (troubles, mut names) = (volume.troubles(), node.view().names(&mount.by));
    if let Some(block) = &volume.watched.block {
        names.device = format!("/dev/{}", block.name);
    }
    let event = api::Event {
        steps: events::troubles(&troubles),
        incomplete: volume.lines_are_missing(),
        call: node.incidents.get(&mount.by.use_key()).and_then(|open| open.event.call.clone()),
        ..node.incidents.event(node.now, names, &diagnosis)
    };
    let first = troubles.first().map(|trouble| trouble.first.at);
    let since = first.or(volume.watched.statistics_hang_since).unwrap_or(node.now);
    Report::new(diagnosis, event, since.into(), Origin::State)
}

/// Makes a call's failure part of its mounted volume's incident, if it only shows that again.
pub(super) fn takes_over(node: &mut Node, id: OperationId, diagnosis: &Diagnosis) -> bool {
    let is_on_mount = |kind| matches!(kind, OperationKind::Publish | OperationKind::Unpublish);
    let failed =
        node.calls.operations().get(id).filter(|operation| {
            is_on_mount(operation.kind) && node.volumes.mounts().get(id).is_none()
        });
    let Some((operation, open)) =
        failed.and_then(|operation| Some((operation, node.incidents.get(&operation.use_key())?)))
    else {
        return false;
    };
    let stands_alone = diagnosis.finding.confidence == Confidence::Confirmed
        && !about(diagnosis.cause).is_fallback;
    let follows = match open.cause {
        // The filesystem still runs.
        Cause::FilesystemCorrupt => false,
        cause if cause == diagnosis.cause => true,
        Cause::VolumeAbnormal => false,
        _ => !stands_alone,
    };
    if follows {
        let (key, call) = (operation.use_key(), events::call_of(operation, node.now).map(Box::new));
        debug!("{}: its {} joins the incident of the mounted volume", key.volume, operation.kind);
        let attempts = node.take_attempts(id);
        node.sync(&key, Condition::StillHolds { attempts, call });
        node.post(&key);
    }
    follows
}
