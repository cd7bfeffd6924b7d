//! The node's pods: they give volumes their names, and say when nobody wants one any more.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::{Key, Origin, Reason};
use super::work::WorkId;
use super::{Engine, Timer};
use crate::api;
use crate::model::csi::Operation;
use crate::model::layout::{self, CSI_PLUGIN, CSI_STAGING};
use crate::model::time::{Moment, Since};
use crate::model::workload::{Object, ObjectKind, Pod, PodState, PodVolume};

const MAX_PODS: usize = 4096;
/// An unmount can follow a pod's deletion, and should still have its names.
const KEEP_GONE: Duration = Duration::from_mins(10);
const MAX_TARGETS: usize = 16;
/// An API that is slower than this to give names does not hold events back.
const WAIT_FOR_NAMES: Duration = Duration::from_secs(3);

pub struct Tracked {
    pub pod: Pod,
    pub since: Since,
    changed: Moment,
    pub next_look: Option<Moment>,
}

#[derive(Default)]
pub struct Pods {
    pub by_uid: BTreeMap<String, Tracked>,
    /// From when the API is used until the first list of pods has come.
    pub awaited_since: Option<Moment>,
    is_listed: bool,
}

impl Pods {
    /// Those that need the volume most come first.
    pub fn using(&self, driver: &str, handle: &str) -> Vec<(&Tracked, &PodVolume)> {
        let of = |tracked| {
            own_volume(tracked, |volume| {
                volume.handle == handle && volume.driver == driver && !handle.is_empty()
            })
        };
        let mut users: Vec<_> = self.by_uid.values().filter_map(of).collect();
        users.sort_by_key(|(tracked, _)| tracked.pod.state);
        users
    }

    fn of_key(&self, key: &Key) -> Vec<(&Tracked, &PodVolume)> {
        match self.by_uid.get(&key.workload) {
            Some(tracked) => {
                own_volume(tracked, |volume| [&volume.handle, &volume.name].contains(&&key.volume))
                    .into_iter()
                    .collect()
            }
            None if key.workload.is_empty() => self.using(&key.driver, &key.volume),
            None => Vec::new(),
        }
    }

    /// Fills in what the API knows.
    pub fn name(&self, volume: &mut api::Volume) {
        let found = match self.by_uid.get(&volume.pod_uid) {
            Some(tracked) => {
                (volume.namespace, volume.pod) =
                    (tracked.pod.namespace.clone(), tracked.pod.name.clone());
                own_volume(tracked, |own| own.name == volume.pv)
            }
            None if volume.pod_uid.is_empty() => {
                self.using(&volume.driver, &volume.id).into_iter().next()
            }
            None => None,
        };
        if let Some((tracked, own)) = found {
            let names = tracked.pod.names(own);
            let (id, driver) = if volume.id.is_empty() && !own.handle.is_empty() {
                (names.id.clone(), names.driver.clone())
            } else {
                (volume.id.clone(), volume.driver.clone())
            };
            *volume =
                api::Volume { id, driver, device: std::mem::take(&mut volume.device), ..names };
        }
    }

    /// Where an incident's Events go, each with only the names that its readers may know.
    pub fn targets(&self, key: &Key, volume: &api::Volume) -> Vec<(Object, api::Volume)> {
        let users = self.of_key(key);
        let present = users.iter().filter(|(tracked, _)| tracked.pod.state != PodState::Gone);
        let mut targets: Vec<_> = present
            .map(|(tracked, own)| (tracked.pod.object(), tracked.pod.names(own)))
            .take(MAX_TARGETS)
            .collect();
        if let Some((tracked, own)) =
            users.first().filter(|(_, own)| targets.is_empty() && !own.claim.is_empty())
        {
            let claim = Object {
                kind: ObjectKind::PersistentVolumeClaim,
                name: own.claim.clone(),
                uid: own.claim_uid.clone(),
                ..tracked.pod.object()
            };
            targets.push((claim, tracked.pod.names(own)));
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

fn own_volume(
    tracked: &Tracked,
    wanted: impl Fn(&PodVolume) -> bool,
) -> Option<(&Tracked, &PodVolume)> {
    tracked.pod.volumes().iter().find(|volume| wanted(volume)).map(|volume| (tracked, volume))
}

/// Where kubelet publishes a volume for a pod, as a filesystem or as a block device.
pub fn places(pod: &Pod, volume: &PodVolume) -> [String; 2] {
    let (uid, name) = (&pod.uid, &volume.name);
    [
        format!("/pods/{uid}/volumes/{CSI_PLUGIN}/{name}/mount"),
        format!("{CSI_STAGING}volumeDevices/publish/{name}/{uid}"),
    ]
}

impl Engine {
    pub(super) fn pod_seen(&mut self, pod: Pod, age: Duration) {
        let (uid, state, now) = (pod.uid.clone(), pod.state, self.now);
        self.forget_gone_pods();
        if self.pods.by_uid.len() >= MAX_PODS {
            self.pods.by_uid.retain(|_, tracked| tracked.pod.state != PodState::Gone);
        }
        let before = self.pods.by_uid.remove(&uid);
        let since = before.as_ref().map_or(Since { at: now, before: age }, |before| before.since);
        let changed = before
            .as_ref()
            .filter(|before| before.pod.state == state)
            .map_or(now, |before| before.changed);
        self.pods.by_uid.insert(
            uid.clone(),
            Tracked { pod, since, changed, next_look: before.and_then(|before| before.next_look) },
        );
        match state {
            PodState::Waiting => self
                .look_at_pod(&uid, now + self.settings.stall_after.saturating_sub(since.age(now))),
            PodState::Started => self.end_waits(&uid, Reason::Succeeded),
            PodState::Leaving | PodState::Gone => {
                self.end_waits(&uid, Reason::WorkloadGone);
                self.note_unwanted_mounts();
            }
        }
        let own = |key: &Key| {
            self.pods.of_key(key).iter().any(|(tracked, _)| tracked.pod.uid == uid)
                || key.workload == uid
        };
        for key in self.ledger.keys_where(|key, _| own(key)) {
            self.rename_and_post(&key);
        }
        self.resolve_unwanted();
        self.settle_all();
    }

    pub(super) fn pods_listed(&mut self) {
        (self.pods.awaited_since, self.pods.is_listed) = (None, true);
        self.note_unwanted_mounts();
        self.settle_all();
    }

    pub(super) fn look_at_pod(&mut self, uid: &str, at: Moment) {
        if let Some(tracked) = self
            .pods
            .by_uid
            .get_mut(uid)
            .filter(|tracked| tracked.next_look.is_none_or(|next| at < next))
        {
            if let Some(later) = tracked.next_look.replace(at) {
                self.timers.remove(&(later, Timer::Pod(uid.to_owned())));
            }
            self.timers.insert((at, Timer::Pod(uid.to_owned())));
        }
    }

    fn end_waits(&mut self, uid: &str, reason: Reason) {
        let waits = self
            .ledger
            .keys_where(|key, incident| key.workload == uid && incident.origin == Origin::Wait);
        waits.iter().for_each(|key| self.resolve(key, reason, None));
    }

    /// kubelet should now unmount these. If it does not, a look finds out why.
    pub(super) fn note_unwanted_mounts(&mut self) {
        let is_unwanted = |state| state >= PodState::Leaving;
        let unwanted = self.works.settled().filter(|work| {
            let Some(path) = layout::parse(&work.request.path).filter(|_| self.pods.is_listed)
            else {
                return false;
            };
            let is_left = match work.operation {
                Operation::Publish => self
                    .pods
                    .by_uid
                    .get(path.pod_uid)
                    .is_none_or(|tracked| is_unwanted(tracked.pod.state)),
                Operation::Stage => self
                    .pods
                    .using(&work.driver, &work.request.volume_id)
                    .first()
                    .is_some_and(|(tracked, _)| is_unwanted(tracked.pod.state)),
                _ => false,
            };
            is_left && !work.request.block && work.after.unwanted_since.is_none()
        });
        for id in unwanted.map(|work| work.id).collect::<Vec<WorkId>>() {
            let Some(work) = self.works.get_mut(id) else { continue };
            work.after.unwanted_since = Some(self.now);
            if work.next_look.is_none() {
                self.look_at(id, self.now + self.settings.stall_after);
            }
        }
    }

    /// A failed mount is no longer a problem once all its pods are gone.
    pub(super) fn resolve_unwanted(&mut self) {
        if !self.pods.has_gone_ones() {
            return;
        }
        let unwanted = self.ledger.keys_where(|key, incident| {
            let is_for_a_pod = key.operation.mounts()
                || [Operation::Expand, Operation::ChangeOwnership].contains(&key.operation);
            let is_left = || match self.pods.by_uid.get(&key.workload) {
                Some(tracked) => tracked.pod.state == PodState::Gone,
                None => {
                    self.pods
                        .of_key(key)
                        .first()
                        .is_some_and(|(tracked, _)| tracked.pod.state == PodState::Gone)
                        && !self.pods.are_coming(self.now)
                }
            };
            let is_still_asked_for =
                || self.works.active_at(&incident.place).any(|work| !work.open_calls.is_empty());
            incident.origin == Origin::Call && is_for_a_pod && is_left() && !is_still_asked_for()
        });
        unwanted.iter().for_each(|key| self.workload_gone(key));
    }

    pub(super) fn forget_gone_pods(&mut self) {
        let (now, works) = (self.now, &self.works);
        self.pods.by_uid.retain(|_, Tracked { pod, changed, .. }| {
            let is_mounted = || {
                pod.volumes()
                    .iter()
                    .flat_map(|volume| places(pod, volume))
                    .any(|place| works.settled_at(&place).is_some())
            };
            pod.state != PodState::Gone || now - *changed < KEEP_GONE || is_mounted()
        });
    }
}
