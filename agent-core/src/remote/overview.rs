//! The state of a node, a driver, a class, a namespace or a workload as a whole.

use std::collections::BTreeSet;

use super::fleet::{Fleet, Member};
use super::name::Resource;
use super::objects::Other;
use super::{View, changes};
use crate::api;
use crate::cause::Kind;
use crate::time::unix_seconds;
use crate::words::{counted, listed, some_of};

const MAX_CHANGES: usize = 10;

/// Mounted volumes outlast their plugin, so their verdicts do not show that a new one would mount.
fn unregistered(fleet: &Fleet, other: &Other) -> Option<String> {
    let has_left = |node: &str, driver: &str| {
        fleet.driver_on(node, driver).is_some_and(|it| !it.is_registered)
    };
    if other.resource == Resource::Node {
        let in_use = fleet.nodes.get(&other.name)?.volumes.iter().map(|tally| &tally.driver);
        let drivers = Vec::from_iter(in_use.filter(|driver| has_left(&other.name, driver)));
        return (!drivers.is_empty()).then(|| {
            format!(
                "It has volumes of {}, whose plugin is down or not registered.",
                listed(drivers)
            )
        });
    }
    let nodes = Vec::from_iter(fleet.nodes.keys().filter(|node| has_left(node, &other.driver)));
    (!nodes.is_empty()).then(|| {
        format!(
            "The plugin is down or not registered on {}, so no volume can be mounted there.",
            some_of(nodes)
        )
    })
}

/// An incident with the same cause says as much, and names what waits.
pub(super) fn findings(view: &View, other: &Other, incidents: &[api::Event]) -> Vec<api::Event> {
    let is_new = |found: &&api::Event| incidents.iter().all(|event| event.cause != found.cause);
    let dated = |found: &api::Event| api::Event { time: view.time.clone(), ..found.clone() };
    other.findings.iter().filter(is_new).map(dated).collect()
}

/// With no `incidents`, it is HEALTHY only if every node that bears on it reports, and each of its volumes is.
pub(super) fn of(view: &View, other: &Other, incidents: &[api::Event]) -> api::Event {
    let (fleet, now) = (&view.fleet, unix_seconds(&view.time).unwrap_or_default());
    let is_node = other.resource == Resource::Node;
    let is_covered = fleet.is_whole
        && if is_node { fleet.nodes.contains_key(&other.name) } else { fleet.silent == Some(0) };
    let open = BTreeSet::from_iter(incidents.iter().map(|event| &event.incident)).len();
    let mut sentences = Vec::from_iter(Some(other.state.clone()).filter(|state| !state.is_empty()));
    if !other.findings.is_empty() {
        let causes = BTreeSet::from_iter(other.findings.iter().map(|found| &found.cause));
        let count = counted(causes.len(), "fault");
        sentences.push(format!("Its installation has {count}: {}.", listed(causes)));
    }
    let unregistered = unregistered(fleet, other);
    sentences.extend(unregistered.clone());
    let is_awaited = fleet.awaited_drivers.contains(&other.driver);
    if is_awaited {
        sentences.push("A claim or an attachment waits for its controller, but not yet for long enough to be an incident.".to_owned());
    }
    if other.resource != Resource::Snapshot {
        let verdicts = fleet.verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}"));
        sentences.push(match fleet.verdicts.values().sum() {
            0 if is_covered => "It has no mounted volume to check.".to_owned(),
            0 => "No agent reports a mounted volume of it.".to_owned(),
            count => format!("It has {}: {}.", counted(count, "mounted volume"), listed(verdicts)),
        });
        let causes = BTreeSet::from_iter(incidents.iter().map(|event| &event.cause));
        sentences.push(match open {
            0 if is_covered && !other.findings.is_empty() => "No volume has an incident yet.".to_owned(),
            0 if is_covered => "It has no open incident.".to_owned(),
            0 if fleet.nodes.is_empty() => "No agent was heard, so its incidents are not known.".to_owned(),
            0 => "No incident was found, but not every agent was heard, or `mountscope cluster` was not.".to_owned(),
            count => format!("It has {}: {}.", counted(count, "open incident"), some_of(causes)),
        });
    }
    if !other.driver.is_empty() {
        sentences.push(format!(
            "To check its node plugins, its logs and more of its permissions, run `mountscope doctor --driver {}`.",
            other.driver
        ));
    } else if is_node && fleet.verdicts.is_empty() {
        sentences
            .push(format!("To check its plugins, run `mountscope doctor --node {}`.", other.name));
    }
    let is_well = is_covered
        && other.is_well
        && unregistered.is_none()
        && !is_awaited
        && fleet.verdicts.keys().eq([&Kind::Healthy.to_string()]);
    let kind = match open {
        _ if !other.findings.is_empty() => Kind::Overview,
        0 if is_well => Kind::Healthy,
        0 => Kind::Unknown,
        _ => Kind::Overview,
    };
    let of_member = |(node, member): (&String, &Member)| {
        let driver = (other.resource == Resource::Driver).then_some(&*other.name);
        let all = changes::before(member, driver, now).into_iter();
        Vec::from_iter(all.map(|change| {
            if is_node {
                change
            } else {
                api::Change { summary: format!("On {node}: {}", change.summary), ..change }
            }
        }))
    };
    let concerned = |(node, member): &(&String, &Member)| match other.resource {
        Resource::Node => **node == other.name,
        Resource::Driver => member.report.drivers.contains_key(&other.name),
        _ => incidents.iter().take(MAX_CHANGES).any(|event| event.node == **node),
    };
    let mut changes = Vec::from_iter(fleet.nodes.iter().filter(concerned).flat_map(of_member));
    changes.sort_by(|a, b| a.time.cmp(&b.time));
    changes.drain(..changes.len().saturating_sub(MAX_CHANGES));
    api::Event {
        schema: api::SCHEMA,
        time: view.time.clone(),
        node: if is_node { other.name.clone() } else { String::new() },
        kind: kind.to_string(),
        summary: sentences.join(" "),
        volume: Some(other.names()),
        changes,
        ..api::Event::default()
    }
}

/// For a workload, whose pods each have their verdicts.
pub(super) fn of_workload(view: &View, state: &str, is_whole: bool) -> api::Event {
    let kind = if is_whole { Kind::Overview } else { Kind::Unknown };
    api::Event {
        schema: api::SCHEMA,
        time: view.time.clone(),
        kind: kind.to_string(),
        summary: state.to_owned(),
        ..api::Event::default()
    }
}
