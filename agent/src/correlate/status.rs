//! The engine's state, for the API and the gauges.

use std::collections::BTreeMap;
use std::time::Duration;

use super::work::Work;
use super::{Engine, select};
use crate::api;
use crate::model::csi::Operation;
use crate::model::time::{Moment, seconds};
use crate::model::workload::PodState;

impl Engine {
    pub(super) fn mounted(&self) -> impl Iterator<Item = &Work> {
        self.works.settled().filter(|work| work.operation.mounts())
    }

    pub fn status(&self, now: Moment) -> api::Status {
        let plugins = self.plugins.0.values().map(|plugin| api::Plugin {
            driver: plugin.best_name(),
            socket: plugin.socket.clone(),
            pid: plugin.process.map_or(0, |process| process.pid),
        });
        let mut volumes: BTreeMap<(&str, &str), api::VolumeStatus> = BTreeMap::new();
        for work in self.mounted() {
            let status = volumes.entry((&work.driver, work.volume())).or_default();
            if status.state != "published" {
                status.state =
                    if work.operation == Operation::Publish { "published" } else { "staged" }
                        .to_owned();
                let device = status
                    .volume
                    .take()
                    .map(|staged| staged.device)
                    .filter(|_| work.device.is_empty());
                status.volume = Some(api::Volume {
                    device: device.unwrap_or(work.device.clone()),
                    ..self.volume_of(work)
                });
            }
            status.paths.push(
                if work.host_path.is_empty() { &work.request.path } else { &work.host_path }
                    .clone(),
            );
        }
        let calls = self.calls.values().map(|call| {
            let (volume, shown) = self.call_status(call, None);
            api::CallStatus {
                volume: Some(volume),
                call: Some(api::Call { seconds: Some(seconds(now - call.began)), ..shown }),
            }
        });
        api::Status {
            node: self.settings.node.clone(),
            version: crate::VERSION.to_owned(),
            plugins: plugins.collect(),
            volumes: volumes.into_values().collect(),
            calls: calls.collect(),
            registrations: self.registrations(),
            incidents: self
                .ledger
                .open
                .values()
                .map(|incident| api::Event { steps: Vec::new(), ..incident.event.clone() })
                .collect(),
            ..api::Status::default()
        }
    }

    /// In the order of the status's incidents.
    pub fn incident_ages(&self, now: Moment) -> Vec<Duration> {
        self.ledger.open.values().map(|incident| incident.since.age(now)).collect()
    }

    pub fn explain(&self, name: &str) -> api::Explanation {
        let open = self.ledger.open.values().map(|incident| incident.event.clone());
        let unseen = self
            .mounted()
            .filter(|work| work.method.is_empty() && work.after.cause.is_none())
            .map(|work| api::Event {
                operation: work.operation.name().to_owned(),
                summary: format!(
                    "It is mounted at {}, and was before the agent started.",
                    work.request.path
                ),
                ..self.blank_event("healthy", self.volume_of(work))
            });
        let under_way =
            self.works.active().filter(|work| !work.is_judged && !work.method.is_empty()).map(
                |work| api::Event {
                    operation: work.operation.name().to_owned(),
                    summary: format!(
                        "{} is under way, and not yet slow enough to be reported.",
                        work.method
                    ),
                    call: self.call_of(work),
                    ..self.blank_event("healthy", self.volume_of(work))
                },
            );
        // A pod has no event of its own while it waits for a stage that it shares with others.
        let pods = self
            .pods
            .by_uid
            .values()
            .map(|tracked| &tracked.pod)
            .filter(|pod| pod.state != PodState::Gone);
        let quiet = pods
            .flat_map(|pod| pod.volumes().iter().map(move |volume| pod.names(volume)))
            .map(|volume| api::Event {
                summary: "Nothing has gone wrong with it, and no call has been seen for it."
                    .to_owned(),
                ..self.blank_event("healthy", volume)
            });
        let past = self.history.events().map(|mut event| {
            event
                .volume
                .iter_mut()
                .filter(|volume| volume.pvc.is_empty())
                .for_each(|volume| self.pods.name(volume));
            event
        });
        let mut found =
            select(name, open.chain(unseen).chain(past).chain(under_way).chain(quiet).collect());
        let ids = |event: &api::Event| {
            event.volume.as_ref().map(|volume| (volume.driver.clone(), volume.id.clone()))
        };
        let told: Vec<_> =
            found.events.iter().filter(|event| !event.operation.is_empty()).map(ids).collect();
        found.events.retain(|event| !event.operation.is_empty() || !told.contains(&ids(event)));
        // Only the node's calls have paths, and only those hold Nomad's names.
        let named: Vec<api::Volume> = found
            .events
            .iter()
            .filter_map(|event| event.volume.clone())
            .filter(|volume| !volume.nomad_volume.is_empty() && !volume.namespace.is_empty())
            .collect();
        for volume in found.events.iter_mut().filter_map(|event| event.volume.as_mut()) {
            if let Some(known) = named.iter().find(|known| known.id == volume.id) {
                (volume.namespace, volume.nomad_volume) =
                    (known.namespace.clone(), known.nomad_volume.clone());
            }
        }
        found
    }
}
