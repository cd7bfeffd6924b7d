//! A claim or an attachment that waits for a driver's controller.

use tracing::debug;

use super::Node;
use crate::api;
use crate::cause::Diagnosis;
use crate::causes;
use crate::causes::cluster::{PendingClaim, StuckAttachment, StuckResize, UnpopulatedClaim};
use crate::cluster::{Examined, Stall};
use crate::csi::OperationKind;
use crate::incidents::{Condition, Incident, Report};
use crate::input::cluster::Subject;
use crate::input::key::{Key, Origin, Target};
use crate::input::workload::Object;
use crate::time::Since;

const NO_LONGER_WAITS: &str = "it no longer waits for this";
const HAS_SUCCEEDED: &str = "the operation has succeeded";

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let (cluster, name) = (&node.cluster, incident.scope.place.clone());
    if !cluster.is_current() {
        return Condition::not_known("the Kubernetes API does not answer, or is being listed");
    }
    let subject = match key.operation {
        // An inline volume has no PV, and goes by its attachment's name.
        OperationKind::Detach if key.volume == name => Subject::Attachment { pv: "".into(), name },
        OperationKind::Detach => Subject::Attachment { pv: key.volume.clone(), name },
        _ => Subject::Claim(name),
    };
    if cluster.awaited_by(&subject).as_ref() == Some(key) {
        return Condition::not_known("it still waits");
    }
    match &subject {
        Subject::Attachment { pv, name } if cluster.has_attachment(pv, name) => {
            Condition::cleared(NO_LONGER_WAITS)
        }
        Subject::Attachment { .. } => Condition::succeeded(HAS_SUCCEEDED),
        Subject::Claim(name) => match cluster.claim(name).filter(|it| it.uid == key.workload) {
            Some(claim) if claim.is_deleted => Condition::Gone,
            Some(claim) if !claim.pv.is_empty() => Condition::succeeded(HAS_SUCCEEDED),
            Some(claim) if claim.request.is_some() => Condition::cleared(NO_LONGER_WAITS),
            _ => Condition::Gone,
        },
    }
}

pub fn moved(node: &mut Node, key: &Key) {
    if let Some(incident) = node.incidents.get(key) {
        node.incidents.sync(key, condition(node, key, incident), node.now);
    }
}

pub fn examined(node: &mut Node, examined: &Examined) {
    let (Examined { key, subject, age, stall, .. }, now) = (examined, node.now);
    let Some(diagnosis) = diagnose(examined) else {
        debug!("{}: no fault of the driver's: {stall:?}", key.volume);
        // A claim is no less short because its class has changed, or an Event has expired.
        if !matches!(stall, Stall::Resizer { .. } | Stall::Populator { .. }) {
            node.incidents.sync(key, Condition::cleared(NO_LONGER_WAITS), now);
        }
        return;
    };
    let targets = targets(examined);
    let mut event = node.incidents.event(now, targets[0].1.clone(), &diagnosis);
    if let Stall::Attachment { attachment, .. } = stall {
        event.node.clone_from(&attachment.node);
    }
    let mut report =
        Report::new(diagnosis, event, Since { at: now, before: *age }, Origin::Cluster);
    let (Subject::Claim(name) | Subject::Attachment { name, .. }) = subject;
    report.scope.place.clone_from(name);
    node.incidents.sync(key, report.into(), now);
    node.incidents.post(key, targets, now);
}

fn diagnose(Examined { key, object, age, stall, sidecar, .. }: &Examined) -> Option<Diagnosis> {
    use causes::Subject::*;
    let (age, sidecar) = (*age, sidecar.as_ref());
    match stall {
        Stall::Provisioner { driver, progress, .. } => {
            causes::diagnose(Claim(&PendingClaim { driver, age, progress, sidecar }))
        }
        &Stall::Populator { ref kind, is_unrecognised } => {
            causes::diagnose(Population(&UnpopulatedClaim { kind, age, is_unrecognised }))
        }
        Stall::Resizer { driver, progress, capacity, asked, is_allowed } => {
            let is_allowed = *is_allowed;
            let resize =
                StuckResize { driver, capacity, asked, is_allowed, age, progress, sidecar };
            causes::diagnose(Resize(&resize))
        }
        Stall::Attachment { attachment, is_orphan, blocked } => {
            let blocked: Vec<String> =
                blocked.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
            causes::diagnose(Attachment(&StuckAttachment {
                name: &object.name,
                pv: &key.volume,
                node: &attachment.node,
                age,
                error: attachment.detach_error.as_deref(),
                blocked: &blocked,
                is_orphan: *is_orphan,
            }))
        }
        Stall::FirstConsumer => None,
    }
}

/// The subject's own object comes first, and its names are the event's.
fn targets(Examined { key, object, stall, details, .. }: &Examined) -> Vec<Target> {
    let driver = match stall {
        Stall::Resizer { driver, .. } => driver.clone(),
        _ => key.driver.clone(),
    };
    let names = api::Volume { driver, ..details.names.clone() };
    let Stall::Attachment { blocked, .. } = stall else {
        let (namespace, pvc) = (object.namespace.clone(), object.name.clone());
        return vec![(object.clone(), api::Volume { namespace, pvc, ..names })];
    };
    let of_pod = |pod: &Object| api::Volume {
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        ..names.clone()
    };
    let mut targets = vec![(object.clone(), blocked.first().map_or(names.clone(), of_pod))];
    targets.extend(blocked.iter().map(|pod| (pod.clone(), of_pod(pod))));
    if blocked.is_empty() {
        targets.extend(details.claim.clone().map(|claim| (claim, names.clone())));
    }
    targets
}
