//! What waits in the Kubernetes API: a claim, a pod, a snapshot, a PV, an attachment or a node.

use tracing::debug;

use super::Node;
use crate::causes::{self, Reporter, about};
use crate::cluster::{End, Examined, Stall};
use crate::csi::OperationKind;
use crate::incidents::{Condition, Incident, Report};
use crate::input::key::{Key, Origin};
use crate::time::Since;

const NO_LONGER_WAITS: &str = "it no longer waits for this";

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let subject = serde_json::from_str(&incident.scope.place).ok();
    let Some(subject) = subject.filter(|_| node.cluster.is_current()) else {
        return Condition::not_known("the Kubernetes API does not answer, or is being listed");
    };
    match node.cluster.end_of(&subject, key) {
        None => Condition::not_known("it still waits"),
        Some(End::Succeeded) => Condition::succeeded("the operation has succeeded"),
        Some(End::NoLongerWaits) => Condition::cleared(NO_LONGER_WAITS),
        Some(End::NodesTurn) => Condition::cleared(
            "the controller has done its part, and the claim grows once kubelet has done the node's",
        ),
        Some(End::Gone) => Condition::Gone,
    }
}

pub fn moved(node: &mut Node, key: &Key) {
    if let Some(incident) = node.incidents.get(key) {
        node.incidents.sync(key, condition(node, key, incident), node.now);
    }
}

pub fn examined(node: &mut Node, examined: &Examined) {
    let (Examined { key, subject, age, stall, targets }, now) = (examined, node.now);
    // The node's agent reports an attachment that does not come. Only a broken controller is news to it.
    let diagnosis = causes::diagnose(causes::Subject::Stuck(examined)).filter(|found| {
        key.operation != OperationKind::Attach || about(found.cause).reporter == Reporter::Cluster
    });
    let Some(diagnosis) = diagnosis else {
        debug!("{}: no fault of a volume's: {stall:?}", key.volume);
        // A claim is no less short because its class has changed, or an Event has expired.
        if key.operation != OperationKind::Expand && !matches!(stall, Stall::Populator { .. }) {
            node.incidents.sync(key, Condition::cleared(NO_LONGER_WAITS), now);
        }
        return;
    };
    let mut event = node.incidents.event(now, targets[0].1.clone(), &diagnosis);
    event.node = examined.node().to_owned();
    let mut report =
        Report::new(diagnosis, event, Since { at: now, before: *age }, Origin::Cluster);
    report.scope.place = serde_json::to_string(subject).unwrap_or_default();
    node.incidents.sync(key, report.into(), now);
    node.incidents.post(key, targets.clone(), now);
}
