//! From the parts' state to the [`Condition`] of each subject.
//!
//! A fault is found when a look at the node or the API is [examined](examine). Whether it is over is
//! asked of the parts' present state, after each change and at each sweep, so that no transition
//! has to think of it. Each kind of subject has a module, whose `condition` answers that.

pub mod cluster;
pub mod drivers;
pub mod examine;
mod expansion;
pub mod failures;
pub mod formats;
mod in_use;
pub mod journal;
pub mod mounts;
pub mod plugins;
pub mod pods;
pub mod starts;

use crate::calls::Calls;
use crate::cause::Kind;
use crate::cluster::Cluster;
use crate::csi::OperationKind;
use crate::incidents::{Condition, Incident, Incidents};
use crate::input::key::{Key, Origin};
use crate::input::observation::Settings;
use crate::input::workload::Object;
use crate::looks::Looks;
use crate::output::Output;
use crate::report::status::View;
use crate::time::Moment;
use crate::usage::Usage;
use crate::volumes::Volumes;
use crate::waits::Waits;

/// The engine's parts. On a node `cluster` stays empty, and in `mountscope cluster` the others do.
pub struct Node {
    pub settings: Settings,
    pub now: Moment,
    pub calls: Calls,
    pub volumes: Volumes,
    pub waits: Waits,
    pub cluster: Cluster,
    pub usage: Usage,
    pub looks: Looks,
    pub incidents: Incidents,
    pub own_pod: Option<Object>,
    pub outputs: Vec<Output>,
    next_path_check: Moment,
}

impl Node {
    pub fn new(settings: Settings) -> Self {
        Self {
            now: Moment::default(),
            calls: Calls::new(settings.stall_after),
            volumes: Volumes::new(&settings),
            waits: Waits::new(settings.stall_after),
            cluster: Cluster::new(settings.stall_after),
            usage: Usage::default(),
            looks: Looks::default(),
            incidents: Incidents::new(settings.node.clone()),
            own_pod: None,
            outputs: Vec::new(),
            next_path_check: Moment::default(),
            settings,
        }
    }

    pub fn advance(&mut self, at: Moment) {
        self.now = self.now.max(at);
        self.calls.advance(self.now);
        self.volumes.advance(self.now);
        self.waits.advance(self.now);
        self.cluster.advance(self.now);
    }

    pub fn view(&self) -> View<'_> {
        let Self { calls, volumes, waits, incidents, now, .. } = self;
        View { calls, volumes, waits, incidents, now: *now }
    }

    /// What is true now of the subject of an incident that has not been resolved.
    fn condition(&self, key: &Key, incident: &Incident) -> Condition {
        match (key.operation, incident.scope.origin) {
            (_, Origin::Cluster) => cluster::condition(self, key, incident),
            (OperationKind::Format, _) => formats::condition(),
            (OperationKind::Register, _) if key.volume.is_empty() => {
                plugins::condition(self, key, incident)
            }
            (OperationKind::Register, _) => drivers::condition(self, key, incident),
            (OperationKind::Use, _) => in_use::condition(self, key, incident),
            (OperationKind::Expand, Origin::State) => expansion::condition(self, key, incident),
            (_, Origin::State) => mounts::condition(self, key, incident),
            (_, Origin::Call) => failures::condition(self, key, incident),
            (_, Origin::Wait) => pods::condition(self, key, incident),
        }
    }

    fn keys_where(&self, wanted: impl Fn(&Key, &Incident) -> bool) -> Vec<Key> {
        let all = self.incidents.unresolved().filter(|(key, incident)| wanted(key, incident));
        all.map(|(key, _)| key.clone()).collect()
    }

    /// Brings these incidents in line with the parts' state.
    fn review(&mut self, wanted: impl Fn(&Key, &Incident) -> bool) {
        let all = self.incidents.unresolved().filter(|(key, incident)| wanted(key, incident));
        let conditions: Vec<_> =
            all.map(|(key, incident)| (key.clone(), self.condition(key, incident))).collect();
        for (key, condition) in conditions {
            self.sync(&key, condition);
        }
    }

    /// A failure that was seen without its call is known only by its place.
    fn review_volume(&mut self, volume: &str, place: &str) {
        self.review(|key, incident| {
            key.volume == volume || (!place.is_empty() && incident.scope.place == place)
        });
    }

    fn sync(&mut self, key: &Key, mut condition: Condition) {
        let is_seen = match &mut condition {
            Condition::Holds(report) => {
                if let Some(names) = &mut report.event.volume {
                    names.driver_version = self.calls.plugins().version(&key.driver);
                }
                if let Some(pod) = self.waits.pods().plugin_of(&key.driver) {
                    report.event.plugin_pod = format!("{}/{}", pod.namespace, pod.name);
                    report.event.plugin_restarts =
                        pod.plugin.as_ref().map_or(0, |plugin| plugin.release.restarts);
                }
                true
            }
            Condition::Gone => {
                if key.operation.mounts()
                    && self.incidents.get(key).is_some_and(|open| open.kind != Kind::Warning)
                {
                    self.usage.handle_given_up(&key.driver, &key.volume, self.now);
                }
                self.calls.drop_unwanted(|operation| operation.key() == *key);
                false
            }
            _ => false,
        };
        let was_unresolved = self.incidents.is_unresolved(key);
        self.incidents.sync(key, condition, self.now);
        if is_seen {
            self.post(key);
        } else if was_unresolved && !self.incidents.is_unresolved(key) {
            journal::save_checks(self, key);
        }
    }

    /// A pod may become known only after its volume has failed.
    fn post(&mut self, key: &Key) {
        let pods = self.waits.pods();
        let Some(names) = self.incidents.complete_names(key, |names| pods.name(names)) else {
            return;
        };
        let mut targets = pods.targets(key, names);
        if targets.is_empty() {
            targets.extend(self.own_pod.clone().map(|pod| (pod, names.clone())));
        }
        self.incidents.post(key, targets, self.now);
    }

    pub fn sweep(&mut self) {
        self.calls.sweep();
        self.review(|_, _| true);
        self.incidents.renew_posts(self.now);
        formats::save_unclaimed(self, false);
        pods::forget_gone(self);
        failures::ask_for_directories(self);
        failures::ask_for_unseen_paths(self);
    }
}
