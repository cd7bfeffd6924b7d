//! What `explain` can still show of operations that are over, and how a name picks events.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use crate::api;

const MAX_BYTES: usize = 2 << 20;
const MAX_CANDIDATES: usize = 20;
/// Nomad's commands show this much of an allocation's id.
const SHORT_ID: usize = 8;

/// The last healthy and the last resolved event of each operation. Encoded, they are a fifth the size.
#[derive(Default)]
pub(crate) struct History {
    by_age: BTreeMap<u64, (String, Vec<u8>)>,
    ages: BTreeMap<String, u64>,
    bytes: usize,
    last_age: u64,
}

impl History {
    /// It replaces the last event of its kind that had this id.
    pub fn keep(&mut self, id: &str, event: &api::Event) {
        let (key, encoded) = (format!("{} {id}", event.kind), event.encode_to_vec());
        self.last_age += 1;
        self.bytes += encoded.len();
        let replaced =
            self.ages.insert(key.clone(), self.last_age).and_then(|age| self.by_age.remove(&age));
        self.bytes -= replaced.map_or(0, |(_, encoded)| encoded.len());
        self.by_age.insert(self.last_age, (key, encoded));
        while self.bytes > MAX_BYTES
            && let Some((_, (key, encoded))) = self.by_age.pop_first()
        {
            self.ages.remove(&key);
            self.bytes -= encoded.len();
        }
    }

    /// Oldest first.
    pub fn events(&self) -> impl Iterator<Item = api::Event> {
        self.by_age.values().filter_map(|(_, encoded)| api::Event::decode(&**encoded).ok())
    }
}

fn qualified(scope: &str, name: &str) -> String {
    if name.is_empty() || scope.is_empty() { name.to_owned() } else { format!("{scope}/{name}") }
}

pub(crate) fn volume_name(volume: &api::Volume) -> String {
    let best = [&volume.snapshot, &volume.id, &volume.pv, &volume.pvc]
        .into_iter()
        .find(|name| !name.is_empty());
    qualified(&volume.driver, best.unwrap_or(&volume.pod_uid))
}

/// Each name that the event answers to, and the full name of what that stands for.
fn names(event: &api::Event) -> Vec<(String, String)> {
    let Some(volume) = &event.volume else { return Vec::new() };
    let whole = volume_name(volume);
    let pod = if volume.pod.is_empty() {
        volume.pod_uid.clone()
    } else {
        qualified(&volume.namespace, &volume.pod)
    };
    let (claim, nomads) = (
        qualified(&volume.namespace, &volume.pvc),
        qualified(&volume.namespace, &volume.nomad_volume),
    );
    let snapshot = qualified(&volume.namespace, &volume.snapshot);
    let of_volume = [
        &whole,
        &volume.id,
        &volume.pv,
        &claim,
        &volume.pvc,
        &nomads,
        &volume.nomad_volume,
        &event.incident,
        &snapshot,
    ];
    let of_pod = [&pod, &volume.pod, &volume.pod_uid];
    let short = volume.allocation.get(..SHORT_ID).unwrap_or_default().to_owned();
    let groups = [
        (&of_volume[..], &whole),
        (&of_pod, &pod),
        (&[&volume.allocation, &short], &volume.allocation),
    ];
    let all = groups
        .into_iter()
        .flat_map(|(names, full)| names.iter().map(move |name| ((*name).clone(), full.clone())));
    all.filter(|(name, _)| !name.is_empty()).collect()
}

pub fn answers_to(event: &api::Event, wanted: &[String]) -> bool {
    names(event).iter().any(|(name, _)| wanted.contains(name))
}

/// Whether it is about what is done once for a volume, however many workloads use that.
pub fn is_shared(event: &api::Event) -> bool {
    !["publish", "unpublish", "change_ownership", "start", ""].contains(&&*event.operation)
}

/// The events that `name` asks for, in their order, or the names that could have been meant.
pub fn select(name: &str, events: Vec<api::Event>) -> api::Explanation {
    let named: Vec<_> = events.iter().map(names).collect();
    let meant = |names: &Vec<(String, String)>| {
        names
            .iter()
            .filter(|(known, _)| known == name)
            .map(|(_, full)| full.clone())
            .min_by_key(|full| full != name)
    };
    let meanings: BTreeSet<String> = named.iter().filter_map(meant).collect();
    // A pod and its claim often have one name, and then both are wanted.
    let is_ambiguous = meanings.len() > 1 && !meanings.contains(name);
    if meanings.is_empty() || is_ambiguous {
        let known = || {
            events
                .iter()
                .filter_map(|event| event.volume.as_ref())
                .flat_map(|volume| {
                    [
                        volume.id.clone(),
                        volume.pv.clone(),
                        qualified(&volume.namespace, &volume.pvc),
                        qualified(&volume.namespace, &volume.pod),
                        volume.nomad_volume.clone(),
                    ]
                })
                .filter(|known| !known.is_empty())
        };
        let similar: BTreeSet<String> =
            known().filter(|known| known.contains(name) || name.contains(known.as_str())).collect();
        let candidates = [meanings, similar]
            .into_iter()
            .find(|names| !names.is_empty())
            .unwrap_or_else(|| known().collect());
        return api::Explanation {
            candidates: candidates.into_iter().take(MAX_CANDIDATES).collect(),
            ambiguous: is_ambiguous,
            ..Default::default()
        };
    }

    let matching = || {
        events
            .iter()
            .zip(&named)
            .filter(|(_, names)| meant(names).is_some())
            .filter_map(|(event, _)| event.volume.as_ref())
    };
    let volumes: BTreeSet<String> = matching().map(volume_name).collect();
    let workload = |volume: &api::Volume| format!("{}{}", volume.pod_uid, volume.allocation);
    let workloads: BTreeSet<String> = matching().map(workload).collect();
    let names_volume = meanings.iter().any(|full| volumes.contains(full));
    // A PV can pass to another claim, and so to another tenant.
    let claim = |volume: &api::Volume| qualified(&volume.namespace, &volume.pvc);
    let claims: BTreeSet<String> =
        matching().map(claim).filter(|claim| !claim.is_empty()).collect();
    // What is done once for a volume belongs to the story of each of its workloads.
    let is_wanted = |event: &&api::Event| {
        event.volume.as_ref().is_some_and(|volume| {
            volumes.contains(&volume_name(volume))
                && (claims.is_empty() || volume.pvc.is_empty() || claims.contains(&claim(volume)))
                && (names_volume || is_shared(event) || workloads.contains(&workload(volume)))
        })
    };
    let events = events.iter().filter(is_wanted).cloned().collect();
    api::Explanation { events, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pv_that_went_to_another_claim_has_two_stories() {
        let stage_for = |namespace: &str| api::Event {
            operation: "stage".into(),
            volume: Some(api::Volume {
                pv: "disk".into(),
                namespace: namespace.into(),
                pvc: "data".into(),
                pod: "db".into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let events = vec![stage_for("bank"), stage_for("shop")];
        for name in ["bank/db", "bank/data"] {
            assert_eq!(select(name, events.clone()).events, events[..1]);
        }
        assert_eq!(select("disk", events.clone()).events, events);
    }
}
