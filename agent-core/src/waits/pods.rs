//! The node's pods: they give volumes their names, and say when nobody wants one any more.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api;
use crate::csi::OperationKind;
use crate::input::facts::Facts;
use crate::input::key::{Key, Target};
use crate::input::orchestrator::kubelet;
use crate::input::workload::{Object, ObjectKind, Pod, PodState, PodVolume};
use crate::time::{Moment, Since};

pub const MAX_PODS: usize = 4096;
/// An unmount can follow a pod's deletion, and should still have its names.
const KEEP_GONE: Duration = Duration::from_mins(10);
const MAX_TARGETS: usize = 16;
/// An API that is slower than this to give names does not hold events back.
const WAIT_FOR_NAMES: Duration = Duration::from_secs(3);

pub struct Tracked {
    pub pod: Pod,
    pub since: Since,
    changed: Moment,
}

#[derive(Default)]
pub struct Pods {
    by_uid: BTreeMap<String, Tracked>,
    /// From when the API is used until the first list of pods has come.
    awaited_since: Option<Moment>,
    is_listed: bool,
}

impl Pods {
    pub(super) fn awaited(&mut self, now: Moment) {
        self.awaited_since = Some(now);
    }

    pub(super) fn listed(&mut self) {
        (self.awaited_since, self.is_listed) = (None, true);
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// Whether the API shows that no pod needs what is mounted for the key at this path.
    pub fn has_left(&self, key: &Key, path: &str) -> bool {
        if !self.is_listed || kubelet::parse(path).is_none() {
            return false;
        }
        match self.need_for(key) {
            Some(state) => state >= PodState::Leaving,
            None => key.operation == OperationKind::Publish,
        }
    }

    pub fn get(&self, uid: &str) -> Option<&Tracked> {
        self.by_uid.get(uid)
    }

    /// The driver's own pod. In a rollout that is the one which stays.
    pub fn plugin_of(&self, driver: &str) -> Option<&Pod> {
        let is_its = |pod: &&Pod| {
            pod.plugin.as_ref().is_some_and(|plugin| plugin.traits.names_driver(driver))
        };
        self.present().filter(is_its).min_by_key(|pod| pod.state >= PodState::Leaving)
    }

    /// Those that have not gone.
    pub fn present(&self) -> impl Iterator<Item = &Pod> {
        self.by_uid.values().map(|tracked| &tracked.pod).filter(|pod| pod.state != PodState::Gone)
    }

    /// `age` is how long it had been on the node when it was first seen. Returns since when that
    /// is, or `None` if there is no room.
    pub(super) fn seen(&mut self, pod: Pod, age: Duration, now: Moment) -> Option<Since> {
        if self.by_uid.len() >= MAX_PODS && !self.by_uid.contains_key(&pod.uid) {
            self.by_uid.retain(|_, tracked| tracked.pod.state != PodState::Gone);
            if self.by_uid.len() >= MAX_PODS {
                return None;
            }
        }
        let before = self.by_uid.get(&pod.uid);
        let since = before.map_or(Since { at: now, before: age }, |before| before.since);
        let changed = before
            .filter(|before| before.pod.state == pod.state)
            .map_or(now, |before| before.changed);
        self.by_uid.insert(pod.uid.clone(), Tracked { pod, since, changed });
        Some(since)
    }

    /// Keeps those with a volume for which `is_mounted` holds at one of its targets.
    pub fn forget_gone(&mut self, now: Moment, is_mounted: impl Fn(&str) -> bool) {
        self.by_uid.retain(|uid, Tracked { pod, changed, .. }| {
            let mut targets =
                pod.volumes().iter().flat_map(|volume| kubelet::targets(uid, &volume.name));
            pod.state != PodState::Gone
                || now - *changed < KEEP_GONE
                || targets.any(|target| is_mounted(&target))
        });
    }

    /// The state of the pod that most needs what the key is about.
    pub fn need_for(&self, key: &Key) -> Option<PodState> {
        let tracked = self.get(&key.workload).or_else(|| Some(self.of_key(key).first()?.0));
        tracked.map(|tracked| tracked.pod.state)
    }

    /// Those that need the volume most come first.
    fn using(&self, driver: &str, handle: &str) -> Vec<(&Tracked, &PodVolume)> {
        let of = |tracked| {
            volume_of(tracked, |volume| {
                volume.handle == handle && volume.driver == driver && !handle.is_empty()
            })
        };
        let mut users: Vec<_> = self.by_uid.values().filter_map(of).collect();
        if users.is_empty() && kubelet::MIGRATION_DRIVERS.contains(&driver) {
            users = self.waiting_for_untranslated();
        }
        users.sort_by_key(|(tracked, _)| tracked.pod.state);
        users
    }

    /// An in-tree PV whose CSI name is not known may still be a migrated one. If it is the only such PV
    /// that pods wait for, a call that fits no other is for it.
    fn waiting_for_untranslated(&self) -> Vec<(&Tracked, &PodVolume)> {
        let waiting = self.by_uid.values().filter(|tracked| tracked.pod.state == PodState::Waiting);
        let all = waiting
            .flat_map(|tracked| tracked.pod.volumes().iter().map(move |volume| (tracked, volume)));
        let users: Vec<_> =
            all.filter(|(_, volume)| volume.driver.is_empty() && !volume.is_in_tree).collect();
        let is_one = users.windows(2).all(|pair| pair[0].1.name == pair[1].1.name);
        if is_one { users } else { Vec::new() }
    }

    pub fn name_holders(&self, facts: &mut Facts) {
        for holder in facts.holders() {
            if let Some(Tracked { pod, .. }) = self.get(&holder.pod_uid) {
                holder.pod = format!("{}/{}", pod.namespace, pod.name);
            }
        }
    }

    pub fn of_key(&self, key: &Key) -> Vec<(&Tracked, &PodVolume)> {
        match self.by_uid.get(&key.workload) {
            Some(tracked) => {
                volume_of(tracked, |volume| [&volume.handle, &volume.name].contains(&&key.volume))
                    .into_iter()
                    .collect()
            }
            None if key.workload.is_empty() => self.using(&key.driver, &key.volume),
            None => Vec::new(),
        }
    }

    pub fn named(&self, mut volume: api::Volume) -> api::Volume {
        self.name(&mut volume);
        volume
    }

    /// Fills in what the API knows.
    pub fn name(&self, volume: &mut api::Volume) {
        let found = match self.by_uid.get(&volume.pod_uid) {
            Some(tracked) => {
                (volume.namespace, volume.pod) =
                    (tracked.pod.namespace.clone(), tracked.pod.name.clone());
                volume_of(tracked, |pod_volume| pod_volume.name == volume.pv)
            }
            None if volume.pod_uid.is_empty() => {
                self.using(&volume.driver, &volume.id).into_iter().next()
            }
            None => None,
        };
        if let Some((tracked, pod_volume)) = found {
            let names = tracked.pod.names(pod_volume);
            let (id, driver) = if volume.id.is_empty() && !pod_volume.handle.is_empty() {
                (names.id.clone(), names.driver.clone())
            } else {
                (volume.id.clone(), volume.driver.clone())
            };
            let api::Volume { device, driver_version, .. } = std::mem::take(volume);
            *volume = api::Volume { id, driver, device, driver_version, ..names };
        }
    }

    /// Where an incident's Events go, each with only the names that its readers may know.
    pub fn targets(&self, key: &Key, volume: &api::Volume) -> Vec<Target> {
        let users = self.of_key(key);
        let present = users.iter().filter(|(tracked, _)| tracked.pod.state != PodState::Gone);
        let mut targets: Vec<_> = present
            .map(|(tracked, pod_volume)| (tracked.pod.object(), tracked.pod.names(pod_volume)))
            .take(MAX_TARGETS)
            .collect();
        if let Some((tracked, pod_volume)) = users
            .first()
            .filter(|(_, pod_volume)| targets.is_empty() && !pod_volume.claim.is_empty())
        {
            let claim = Object {
                kind: ObjectKind::PersistentVolumeClaim,
                name: pod_volume.claim.clone(),
                uid: pod_volume.claim_uid.clone(),
                ..tracked.pod.object()
            };
            targets.push((claim, tracked.pod.names(pod_volume)));
        }
        // An in-tree volume or a subPath has no claim of that name.
        if let Some(tracked) = self
            .by_uid
            .get(&key.workload)
            .filter(|tracked| users.is_empty() && tracked.pod.state != PodState::Gone)
        {
            targets.push((tracked.pod.object(), volume.clone()));
        }
        targets
    }

    /// Whether names for a volume that has none may be about to come.
    pub fn are_coming(&self, now: Moment) -> bool {
        let is_fresh = |since: Moment| now - since < WAIT_FOR_NAMES;
        self.awaited_since.is_some_and(is_fresh)
            || self
                .by_uid
                .values()
                .any(|tracked| tracked.pod.volumes.is_none() && is_fresh(tracked.since.at))
    }

    pub fn has_gone_ones(&self) -> bool {
        self.by_uid.values().any(|tracked| tracked.pod.state == PodState::Gone)
    }
}

fn volume_of(
    tracked: &Tracked,
    wanted: impl Fn(&PodVolume) -> bool,
) -> Option<(&Tracked, &PodVolume)> {
    tracked.pod.volumes().iter().find(|volume| wanted(volume)).map(|volume| (tracked, volume))
}
