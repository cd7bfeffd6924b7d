//! Volumes that nothing can unmount, because their driver has left the node.

use std::collections::BTreeMap;

use super::{Node, in_use, pods};
use crate::causes::{self, Departure, Subject};
use crate::csi::OperationKind;
use crate::incidents::{Condition, Incident, Report};
use crate::input::key::{Key, Origin};
use crate::input::orchestrator::kubelet;

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let (drivers, plugins) = (node.waits.drivers(), node.calls.plugins());
    // kubelet keeps a driver registered whose plugin was killed, which a new run cannot have seen.
    let has_plugin = !incident.is_restored || plugins.is_running(&key.driver);
    let is_back =
        drivers.is_listed() && drivers.away_since(&key.driver, plugins).is_none() && has_plugin;
    in_use::unmounted(node, key).unwrap_or(match is_back {
        true => Condition::cleared("the driver is back"),
        false => pods::unanswered(incident),
    })
}

pub fn examine(node: &mut Node) {
    let mut away = BTreeMap::new();
    for by in node.volumes.mounts().mounted().map(|mount| &mount.by) {
        let is_kubelets = kubelet::parse(&by.request.path).is_some() && !by.driver().is_empty();
        if let Some(left) = node
            .waits
            .drivers()
            .away_since(by.driver(), node.calls.plugins())
            .filter(|_| is_kubelets)
        {
            let key = by.key().for_volume(OperationKind::Register);
            away.entry(key).or_insert_with(|| (node.view().names(by), left));
        }
    }
    node.review(|key, _| key.operation == OperationKind::Register);
    for (key, (names, left)) in away {
        let departure =
            Departure { driver: &key.driver, node: &node.settings.node, away: node.now - left };
        if node.waits.follow_absence(left)
            && let Some(diagnosis) = causes::diagnose(Subject::Departure(&departure))
        {
            let event = node.incidents.event(node.now, names, &diagnosis);
            node.sync(&key, Report::new(diagnosis, event, left.into(), Origin::State).into());
        }
    }
}
