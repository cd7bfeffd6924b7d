//! All nodes' snapshots, reduced to what shows how far a fault goes and what came before it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api;
use crate::cause::Kind;
use crate::input::survey::{DriverReport, Machine, NodeReport};

/// Of each phase of each driver.
const MAX_SAMPLES: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fleet {
    /// Those whose agents report now.
    pub nodes: BTreeMap<String, Member>,
    /// How many nodes do not report. `None` if that is not known.
    pub silent: Option<usize>,
    /// `mountscope cluster` reports, and every incident and volume is in its snapshot.
    pub is_whole: bool,
    /// They keep a claim or an attachment waiting, though not yet for too long.
    pub awaited_drivers: BTreeSet<String>,
    /// By driver and node, the volumes that fail, each with its cause. Those that wait for a controller have no node.
    pub failing: BTreeMap<String, BTreeMap<String, BTreeMap<String, String>>>,
    /// By driver, the starts of some of its volumes: the id, and each phase's seconds.
    pub starts: BTreeMap<String, Vec<(String, Phases)>>,
    /// Of the volumes of the node, the driver, the class or the namespace that was asked about.
    pub verdicts: BTreeMap<String, usize>,
}

pub type Phases = BTreeMap<String, f64>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub report: NodeReport,
    pub zone: String,
    /// When its Node was created.
    pub joined: u64,
    /// No map, which would take ten times the room for each of thousands of nodes.
    pub volumes: Vec<Tally>,
}

/// A driver's volumes on one node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub driver: String,
    pub healthy: usize,
    /// Those that are not known to be healthy, and have no failure.
    pub others: usize,
}

/// What tells volumes apart, also before they have an id.
pub(super) fn volume_key(names: &api::Volume) -> String {
    match [&names.id, &names.pv].into_iter().find(|name| !name.is_empty()) {
        Some(name) => name.clone(),
        None => format!("{}/{}{}", names.namespace, names.pvc, names.snapshot),
    }
}

pub(super) fn is_failure(kind: &str) -> bool {
    matches!(kind.parse(), Ok(Kind::Failed | Kind::Stalled))
}

impl Fleet {
    /// Keeps only the drivers that `is_wanted`, and nothing that only `doctor` needs.
    pub fn add_node(
        &mut self,
        node: &str,
        mut report: NodeReport,
        is_wanted: impl Fn(&str) -> bool,
    ) {
        report.machine = Machine { lacks: BTreeSet::new(), ..report.machine };
        report.drivers.retain(|name, _| is_wanted(name));
        for driver in report.drivers.values_mut() {
            (driver.plugin, driver.used) = (None, BTreeSet::new());
        }
        self.nodes.entry(node.to_owned()).or_default().report = report;
    }

    pub fn add_volume(&mut self, row: &api::VolumeStatus) {
        let Some((names, member)) = row.volume.as_ref().zip(self.nodes.get_mut(&row.node)) else {
            return;
        };
        let tallies = &mut member.volumes;
        let at = tallies.iter().position(|it| it.driver == names.driver).unwrap_or_else(|| {
            tallies.reserve_exact(1);
            tallies.push(Tally { driver: names.driver.clone(), ..Tally::default() });
            tallies.len() - 1
        });
        let Tally { healthy, others, .. } = &mut tallies[at];
        match row.verdict.parse() {
            Ok(Kind::Healthy) => *healthy += 1,
            _ => *others += usize::from(!is_failure(&row.verdict)),
        }
        let starts = self.starts.entry(names.driver.clone()).or_default();
        if !row.start.is_empty() && starts.len() < MAX_SAMPLES {
            starts.push((
                names.id.clone(),
                row.start.iter().map(|step| (step.text.clone(), step.seconds())).collect(),
            ));
        }
    }

    pub fn add_incident(&mut self, event: &api::Event) {
        if let Some(names) = event.volume.as_ref().filter(|_| is_failure(&event.kind)) {
            self.failing
                .entry(names.driver.clone())
                .or_default()
                .entry(event.node.clone())
                .or_default()
                .insert(volume_key(names), event.cause.clone());
        }
    }

    pub(super) fn driver_on(&self, node: &str, driver: &str) -> Option<&DriverReport> {
        self.nodes.get(node)?.report.drivers.get(driver).map(Box::as_ref)
    }

    /// Gives each phase of a start the median of the driver's other volumes.
    pub(super) fn add_usual(&self, start: &mut api::Event) {
        let Some(names) = &start.volume else { return };
        let others = Vec::from_iter(
            self.starts.get(&names.driver).into_iter().flatten().filter(|(id, _)| *id != names.id),
        );
        for step in &mut start.steps {
            let mut samples = Vec::from_iter(
                others
                    .iter()
                    .map(|(_, phases)| phases.get(&step.text).copied().unwrap_or_default()),
            );
            samples.sort_by(f64::total_cmp);
            step.usual_seconds = samples.get(samples.len().saturating_sub(1) / 2).copied();
        }
    }
}
