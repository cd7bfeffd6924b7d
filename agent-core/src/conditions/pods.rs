//! A pod that waits for a volume while no call is made.

use std::time::Duration;

use tracing::debug;

use super::{Node, examine, failures, journal, mounts, starts};
use crate::api;
use crate::cause::Cause;
use crate::causes::{self, Subject, Wait};
use crate::csi::OperationKind;
use crate::incidents::{Condition, Incident, Report};
use crate::input::key::{Key, Origin};
use crate::input::loss::Loss;
use crate::input::orchestrator::kubelet::{self, LONGEST_RETRY};
use crate::input::workload::{Inquiry, Pod, PodState, PodVolume};
use crate::output::Output;
use crate::time::Since;

/// For what only the API can show. A restarted agent that has no API would page for ever.
pub(super) fn unanswered(incident: &Incident) -> Condition {
    let patience = incident.is_restored.then(|| LONGEST_RETRY * 4);
    Condition::NotKnown { why: "the Kubernetes API has not shown it again", patience }
}

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let pods = node.waits.pods();
    let stage = node.incidents.get(&key.for_volume(OperationKind::Stage));
    let is_staging = stage
        .is_some_and(|stage| stage.scope.origin == Origin::Call && stage.was_seen_after(incident));
    let of_pod = || match pods.get(&key.workload).map(|tracked| tracked.pod.state) {
        Some(PodState::Started) => Condition::succeeded("the pod has started"),
        Some(PodState::Leaving | PodState::Gone) => Condition::Gone,
        None if pods.is_listed() => Condition::Gone,
        _ if is_staging => {
            Condition::cleared("kubelet now calls the plugin, and that call has its own incident")
        }
        _ => unanswered(incident),
    };
    failures::after_replies(node, key, incident).unwrap_or_else(of_pod)
}

pub fn listed(node: &mut Node) {
    node.waits.handle_pods_listed();
    mounts::note_unwanted(node);
    examine::all_ready_looks(node);
}

pub fn seen(node: &mut Node, pod: Pod, age: Duration) {
    let (uid, state) = (pod.uid.clone(), pod.state);
    forget_gone(node);
    if !node.waits.handle_pod(pod, age) {
        return node.outputs.push(Output::Lost(Loss::Table));
    }
    if state >= PodState::Leaving {
        mounts::note_unwanted(node);
    }
    starts::pod_changed(node, &uid);
    let pods = node.waits.pods();
    let volumes = pods.get(&uid).map_or(&[][..], |tracked| tracked.pod.volumes());
    // A migrated volume may be known under another name than its calls have.
    let may_be_its = |key: &Key| {
        volumes.iter().any(|volume| volume.handle == key.volume || volume.driver.is_empty())
    };
    let is_its = |key: &Key| pods.of_key(key).iter().any(|(tracked, _)| tracked.pod.uid == uid);
    let keys = node.keys_where(|key, _| key.workload == uid || (may_be_its(key) && is_its(key)));
    let of_volume = |volume: &PodVolume| Key {
        driver: volume.driver.clone(),
        volume: volume.handle.clone(),
        operation: OperationKind::Use,
        workload: String::new(),
    };
    for volume in volumes.iter().map(of_volume).collect::<Vec<_>>() {
        journal::save_changed_checks(node, &volume);
    }
    node.review(|key, _| keys.contains(key));
    keys.iter().for_each(|key| node.post(key));
    examine::all_ready_looks(node);
}

pub(super) fn forget_gone(node: &mut Node) {
    let mounts = node.volumes.mounts();
    node.waits.forget_gone_pods(|target| mounts.at(target).is_some());
}

/// Explains the volumes for which a pod waits. `inquiries` is what the API has said, if it has been asked.
pub fn examine(node: &mut Node, uid: &str, inquiries: Option<&[Inquiry]>) {
    let Some(tracked) =
        node.waits.pods().get(uid).filter(|tracked| tracked.pod.state == PodState::Waiting)
    else {
        return;
    };
    let (pod, since, mut unexplained) = (tracked.pod.clone(), tracked.since, Vec::new());
    for volume in pod.volumes().iter().filter(|volume| !volume.driver.is_empty()) {
        let inquiry = inquiries.into_iter().flatten().find(|inquiry| inquiry.volume == volume.name);
        if !explain_wait(node, (&pod, volume), since, inquiry) {
            unexplained.push(volume.clone());
        }
    }
    if inquiries.is_none() && !unexplained.is_empty() {
        node.outputs.push(Output::Inquire(Pod { volumes: Some(unexplained), ..pod }.into()));
    }
}

/// Whether the volume's calls say why the pod waits, or are about to.
fn calls_tell(node: &Node, key: &Key) -> bool {
    let blocking =
        [key.clone(), key.for_volume(OperationKind::Stage), key.for_volume(OperationKind::Unstage)];
    // The next call follows the last within moments, unless kubelet is stuck between them.
    let stage = node.volumes.mounts().stage_of(&key.driver, &key.volume).map(|mount| &mount.by);
    blocking.iter().any(|key| node.incidents.has(key, Origin::Call))
        || node.calls.operations().all().any(|operation| operation.request.volume_id == key.volume)
        || stage.is_some_and(|stage| {
            stage.method().is_some() && node.now - stage.last_call < node.settings.stall_after
        })
}

/// Returns false if the API has to be asked.
fn explain_wait(
    node: &mut Node,
    (pod, volume): (&Pod, &PodVolume),
    since: Since,
    inquiry: Option<&Inquiry>,
) -> bool {
    let (PodVolume { driver, handle, name, .. }, mounts, now) =
        (volume, node.volumes.mounts(), node.now);
    let (operation, workload) = (OperationKind::Publish, pod.uid.clone());
    let key = Key { driver: driver.clone(), volume: handle.clone(), operation, workload };
    let has_mount = |volume: &PodVolume| {
        let targets = kubelet::targets(&pod.uid, &volume.name);
        targets.iter().any(|target| mounts.made_by(target).is_some_and(|by| by.kind.mounts()))
    };
    let is_published = has_mount(volume);
    let mut of_drivers = pod.volumes().iter().filter(|other| !other.driver.is_empty());
    let is_all_that_is_left = volume.names_in_pod.len() > 1 && of_drivers.all(has_mount);
    let (absence, left) = node.waits.drivers().absence(driver, node.calls.plugins()).unzip();
    let may_be_restarting =
        left.flatten().is_some_and(|left| now - left < node.settings.stall_after);
    if (is_published && !is_all_that_is_left)
        || may_be_restarting
        || (absence.is_none() && calls_tell(node, &key))
    {
        return true;
    }
    let twins = pod
        .volumes()
        .iter()
        .filter(|twin| twin.name != *name && (&twin.driver, &twin.handle) == (driver, handle));
    let wait = Wait {
        volume,
        twins: twins.map(|twin| &*twin.name).collect(),
        node: &node.settings.node,
        age: since.age(now),
        absence,
        plugin: node.waits.pods().plugin_of(driver),
        is_staged: mounts.stage_of(driver, handle).is_some(),
        is_published,
        incomplete: node.calls.lost_since(since.at),
        is_watched: node.calls.plugins().of_driver(driver).is_some(),
        inquiry,
    };
    let Some(diagnosis) = causes::diagnose(Subject::Wait(&wait)) else {
        if let Some((earlier, _)) = inquiry.and_then(|inquiry| inquiry.posted.as_ref()) {
            continue_earlier(node, key, pod.names(volume), since, earlier);
        }
        return inquiry.is_some();
    };
    // What it waited for has come, and kubelet has yet to try again.
    let open = node.incidents.get(&key).filter(|open| open.scope.origin == Origin::Wait);
    let is_recovering =
        open.is_some_and(|open| open.cause != Cause::Unknown && now - open.as_of < LONGEST_RETRY);
    if diagnosis.cause == Cause::Unknown && is_recovering {
        debug!("{name}: no verdict until kubelet has tried again");
        return true;
    }
    let event = api::Event {
        phase: wait.phase(diagnosis.cause).to_string(),
        incomplete: wait.incomplete && diagnosis.cause == Cause::Unknown,
        ..node.incidents.event(now, pod.names(volume), &diagnosis)
    };
    let recording =
        journal::recording(node, &key, &diagnosis, |excerpt| excerpt.of_wait(pod, &wait, now));
    node.sync(&key, Report::new(diagnosis, event, since, Origin::Wait).into());
    node.outputs.extend(recording);
    true
}

/// Without a journal, a failure of the last run stays open until kubelet's next attempt.
fn continue_earlier(
    node: &mut Node,
    mut key: Key,
    names: api::Volume,
    since: Since,
    earlier: &api::Event,
) {
    if earlier.operation == OperationKind::Stage.as_ref() {
        key = key.for_volume(OperationKind::Stage);
    }
    let Some(diagnosis) =
        causes::posted_earlier(earlier).filter(|_| node.incidents.get(&key).is_none())
    else {
        return;
    };
    let (targets, event) = (
        node.waits.pods().targets(&key, &names),
        node.incidents.event(node.now, names, &diagnosis),
    );
    let mut report = Report::new(diagnosis, event, since, Origin::Call);
    report.scope.expires_after = Some(LONGEST_RETRY * 2);
    node.incidents.sync(&key, report.into(), node.now);
    // Those Events have the advice, which this report lacks.
    node.incidents.note_posted(&key, targets, node.now);
}
