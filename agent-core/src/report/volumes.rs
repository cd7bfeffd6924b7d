//! A row for each volume in use, and the rest of what a snapshot says of the node.

use std::collections::BTreeMap;

use super::checks;
use super::start::Account;
use super::status::{self, View};
use crate::api;
use crate::cause::Kind;
use crate::csi::OperationKind;
use crate::health::{Check, Health, health};
use crate::input::key::Key;
use crate::input::survey::{NodeReport, Release};
use crate::time::seconds;
use crate::usage::Usage;

pub fn rows(view: &View, node: &str) -> Vec<api::VolumeStatus> {
    let (mounts, pods) = (view.volumes.mounts(), view.waits.pods());
    let mut incidents: BTreeMap<&str, Vec<&api::Event>> = BTreeMap::new();
    for (key, incident) in view.incidents.unresolved() {
        incidents.entry(&key.volume).or_default().push(&incident.event);
    }
    let mut rows = status::volumes(mounts, pods);
    for row in &mut rows {
        let names = row.volume.clone().unwrap_or_default();
        let key = Key {
            driver: names.driver.clone(),
            volume: names.id.clone(),
            operation: OperationKind::Use,
            workload: String::new(),
        };
        let published =
            || mounts.of_volume(&key).filter(|mount| mount.by.kind == OperationKind::Publish);
        let has_passed = |mount| {
            checks::of_mount(view, mount)
                .is_some_and(|checks| Check::of_all(&checks) == Check::Passed)
        };
        let check = if published().count() > 0 && published().all(has_passed) {
            Check::Passed
        } else {
            Check::Inconclusive(String::new())
        };
        let mut events = incidents.get(&*names.id).cloned().unwrap_or_default();
        events.retain(|event| {
            event.volume.as_ref().is_some_and(|other| other.driver == names.driver)
        });
        (row.verdict, row.cause) =
            match events.iter().min_by_key(|event| event.kind == Kind::Warning.to_string()) {
                Some(event) => (event.kind.clone(), event.cause.clone()),
                None if health(&names, check, []) == Health::Healthy => {
                    (Kind::Healthy.to_string(), String::new())
                }
                None => (Kind::Unknown.to_string(), String::new()),
            };
        if let Some((_, statistics)) =
            view.volumes.health().get(&key).and_then(|watched| watched.statistics.as_ref())
        {
            (row.used_bytes, row.total_bytes) = (statistics.used_bytes, statistics.total_bytes);
        }
        let starts = published().filter_map(|mount| Some((mount.start.as_deref()?, &mount.by)));
        if let Some((start, publish)) = starts.max_by_key(|(start, _)| start.arrived) {
            let account = Account::of(start, publish, pods);
            (row.start_seconds, row.start) = (Some(seconds(account.total())), account.steps());
        }
        row.node = node.to_owned();
    }
    rows
}

pub fn node_report(view: &View, usage: &Usage) -> NodeReport {
    let of_driver = |name: &String| {
        let mut driver = usage.of_driver(name, view.now);
        let drivers = view.waits.drivers();
        driver.is_registered = drivers.registered().any(|other| other == name)
            && drivers.away_since(name, view.calls.plugins()).is_none();
        if let Some((pod, plugin)) =
            view.waits.pods().plugin_of(name).and_then(|pod| Some((pod, pod.plugin.as_ref()?)))
        {
            driver.release = Release {
                pod: format!("{}/{}", pod.namespace, pod.name),
                ..plugin.release.clone()
            };
        }
        (name.clone(), driver.into())
    };
    NodeReport {
        machine: usage.survey().map(|survey| survey.machine.clone()).unwrap_or_default(),
        drivers: view.waits.drivers().names().map(of_driver).collect(),
        ..NodeReport::default()
    }
}
