//! How long a pod has waited for a volume that works.

use super::Node;
use super::mounts::history_slot;
use crate::calls::operations::Operation;
use crate::cause::Kind;
use crate::ids::OperationId;
use crate::input::orchestrator::kubelet;
use crate::output::{Output, Phase};
use crate::report::start::Account;
use crate::time::Moment;
use crate::volumes::mounts::Start;

/// The volume is ready for the pod that came to the node then.
pub fn ready(node: &mut Node, id: OperationId, arrived: Moment) {
    let mounts = node.volumes.mounts();
    let Some(mount) = mounts.get(id) else { return };
    let is_for_it =
        |by: &Operation| by.kind.mounts() && by.ended() > Some(arrived) && by.method().is_some();
    let stage = mounts.at(&mount.by.request.staging).filter(|staged| is_for_it(&staged.by));
    let start = Start {
        arrived,
        stage: stage.map(|stage| (stage.by.first_attempt, stage.by.last_call)),
        publish: (mount.by.first_attempt, mount.by.last_call),
        owners: mount.chowning,
        tools: stage.unwrap_or(mount).tools,
        is_counted: false,
    };
    for (phase, at) in [(Phase::Attach, start.first_call()), (Phase::Total, start.ready())] {
        node.outputs.push(Output::Ready {
            driver: mount.by.driver().to_owned(),
            phase,
            took: at - arrived,
        });
    }
    note(node, id, start);
}

/// The time of a volume's attachment is looked up only once its pod has started.
pub(super) fn pod_changed(node: &mut Node, uid: &str) {
    let volumes = node.waits.pods().get(uid).map_or(&[][..], |tracked| tracked.pod.volumes());
    let targets = volumes
        .iter()
        .filter(|volume| volume.attached_at.is_some())
        .flat_map(|volume| kubelet::targets(uid, &volume.name));
    let uncounted = |path: String| {
        let mount = node.volumes.mounts().at(&path)?;
        Some((mount.by.id, mount.start.as_deref().filter(|start| !start.is_counted)?.clone()))
    };
    for (id, start) in Vec::from_iter(targets.filter_map(uncounted)) {
        note(node, id, start);
    }
}

fn note(node: &mut Node, id: OperationId, start: Start) {
    let Some(publish) = node.volumes.mounts().get(id).map(|mount| &mount.by) else { return };
    let account = Account::of(&start, publish, node.waits.pods());
    if account.is_final {
        let driver = publish.driver().to_owned();
        node.outputs.extend(account.parts.iter().map(|&(part, took)| Output::Started {
            driver: driver.clone(),
            part,
            took,
        }));
    }
    let blank = node.incidents.blank_event(node.now, Kind::Healthy, node.view().names(publish));
    let (event, slot) = (
        account.event(blank, node.incidents.calendar()),
        format!("{} start", history_slot(node, publish)),
    );
    node.incidents.remember(&slot, event);
    node.volumes.set_start(id, Start { is_counted: account.is_final, ..start });
}
