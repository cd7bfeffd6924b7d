//! A plugin that is installed so that its mounts cannot reach a workload.

use super::{Node, pods};
use crate::api;
use crate::cause::{Confidence, Diagnosis, Kind};
use crate::causes::{self, Standing, State, Subject};
use crate::csi::OperationKind;
use crate::incidents::{Condition, Incident, Report};
use crate::input::key::{Key, Origin};
use crate::input::survey::{Access, PluginView};

/// A plugin that lacks only the staging directory fails its calls, and so puts no data at risk.
fn diagnose(node: &Node, driver: &str) -> Option<Diagnosis> {
    let report = node.usage.of_driver(driver, node.now);
    let view = report
        .plugin
        .as_deref()
        .filter(|view| !report.is_proven() && view.is_privileged == Some(true))?;
    let view = &PluginView { staging: Access::NotKnown, ..view.clone() };
    let found = causes::diagnose(Subject::Standing(&Standing {
        driver,
        state: State::Plugin { view, is_seen: true },
    }))?;
    (found.finding.confidence == Confidence::Confirmed)
        .then_some(Diagnosis { kind: Kind::Warning, ..found })
}

pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let (drivers, survey) = (node.waits.drivers(), node.usage.survey());
    if survey.is_some_and(|survey| survey.plugins.contains_key(&key.driver)) {
        return match diagnose(node, &key.driver) {
            Some(_) => Condition::StillHolds { attempts: 0, call: None },
            None => Condition::cleared("the plugin's mounts now reach the node"),
        };
    }
    let has_left = drivers.is_listed()
        && drivers.registered().all(|name| *name != key.driver)
        && node.waits.pods().is_listed()
        && node.waits.pods().plugin_of(&key.driver).is_none();
    if has_left { Condition::Gone } else { pods::unanswered(incident) }
}

pub fn examine(node: &mut Node) {
    let surveyed =
        node.usage.survey().into_iter().flat_map(|survey| survey.plugins.keys().cloned());
    for driver in Vec::from_iter(surveyed) {
        let Some(diagnosis) = diagnose(node, &driver) else { continue };
        let names = api::Volume { driver: driver.clone(), ..api::Volume::default() };
        let event = node.incidents.event(node.now, names, &diagnosis);
        let key = Key {
            driver,
            volume: String::new(),
            operation: OperationKind::Register,
            workload: String::new(),
        };
        node.sync(&key, Report::new(diagnosis, event, node.now.into(), Origin::State).into());
    }
    node.review(|key, _| key.operation == OperationKind::Register);
}
