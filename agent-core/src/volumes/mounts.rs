//! The paths at which an operation has succeeded, and what the node shows at each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::api;
use crate::calls::operations::{Operation, Source};
use crate::cause::Cause;
use crate::csi::{OperationKind, Request};
use crate::ids::OperationId;
use crate::input::facts::{self, Content, Facts, Holder, retry_delay};
use crate::input::journal::MountedPath;
use crate::input::key::Key;
use crate::input::orchestrator::place;
use crate::time::{Moment, nanos};
use crate::words::Text;

const MAX_MOUNTS: usize = 8192;
/// A wrong state is checked again this often at first, and later less often.
const AUDIT: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));
/// A container that was starting during the unmount drops its copy of the node's mounts by then.
const LEAK_GRACE: Duration = Duration::from_secs(1);
const LEAK_CHECKS: Duration = Duration::from_millis(500);
/// About ten minutes of looks at a path that has been unmounted.
const MAX_TRIES_AFTER_UNMOUNT: u32 = 24;
/// For how long a mount is looked at again and again for what its checks lack.
pub const AWAIT_EVIDENCE: Duration = Duration::from_mins(10);
/// After this long without a chown, kubelet has finished applying fsGroup.
pub const CHOWN_SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MountState {
    /// No look has succeeded since the last change. It counts those that have failed.
    Verifying(u32),
    Healthy,
    Wrong(Cause),
    /// An unmount has been asked for. It keeps what was wrong, in case that fails.
    Unmounting(Option<Cause>),
}

/// How a pod's wait for a volume went on the node. A pair is a beginning and an end.
#[derive(Clone)]
pub struct Start {
    pub arrived: Moment,
    pub stage: Option<(Moment, Moment)>,
    pub publish: (Moment, Moment),
    pub owners: Option<(Moment, Moment)>,
    pub tools: [Duration; 2],
    /// The metrics have it.
    pub is_counted: bool,
}

impl Start {
    pub fn first_call(&self) -> Moment {
        self.stage.unwrap_or(self.publish).0
    }

    pub fn ready(&self) -> Moment {
        self.owners.unwrap_or(self.publish).1
    }
}

pub struct Mount {
    /// The last operation that succeeded here, which may be an unmount.
    pub by: Operation,
    pub state: MountState,
    /// How many looks have succeeded since that operation, and when the last did.
    pub checks: u32,
    pub checked: Moment,
    /// The same had succeeded before, as it does every minute for some inline volumes.
    pub is_repeat: bool,
    /// The opposite operation was asked for since, so what is at the path may be its doing.
    pub is_countermanded: bool,
    /// What was last seen mounted.
    pub seen: Option<facts::Mount>,
    /// What the first look after its operation saw.
    pub first_seen: Option<facts::Mount>,
    /// The mount allows writes, and its filesystem does not.
    pub is_read_only_below: bool,
    /// Where the path is for the caller, if that is elsewhere.
    pub host_path: String,
    pub daemons: Vec<Holder>,
    pub exited_daemon: Option<Holder>,
    /// The plugin's own process, which may hold a FUSE connection that it has passed to another.
    pub plugin_pid: Option<u32>,
    /// Its daemon has exited, and an unmount is awaited until then.
    pub grace_until: Moment,
    /// Its FUSE daemon has been seen to answer.
    pub is_served: bool,
    /// Since when a request has been waiting at each look, with none seen to be answered.
    unserved_since: Option<Moment>,
    /// When the operation ran mkfs.
    pub formatted: Option<Moment>,
    /// The checks that had not passed in the last note about it.
    pub noted: Option<Vec<String>>,
    /// The error of a statistics call that found the mount dead.
    pub symptom: Option<Text>,
    /// When kubelet was first and last seen to change owners in it.
    pub chowning: Option<(Moment, Moment)>,
    /// Since when no pod has needed it.
    pub unwanted_since: Option<Moment>,
    /// Another volume that was mounted here when the operation came.
    pub taken_from: Option<String>,
    /// When its pod came to the node, until the volume is known to be ready for it.
    pub pod_arrived: Option<Moment>,
    pub start: Option<Box<Start>>,
    /// How long the operation's fsck and mkfs took.
    pub tools: [Duration; 2],
    /// It is from the journal, and discovery has not found it yet.
    pub is_restored: bool,
}

/// What to do with a mount after a look.
pub enum Next {
    LookAt(Moment),
    Rest,
    Remove,
}

/// Looks that fall together share one reading of the mount tables.
pub(super) fn aligned(at: Moment, to: Duration) -> Moment {
    Moment(at.0.div_ceil(nanos(to)).saturating_mul(nanos(to)))
}

/// When to look again at something that has been wrong for so long.
pub fn next_audit(now: Moment, age: Duration) -> Moment {
    aligned(now + AUDIT.0 / 2, if age < AUDIT.1 * 4 { AUDIT.0 } else { AUDIT.1 })
}

impl Mount {
    pub fn was_checked(&self) -> bool {
        self.checks > 0
    }

    pub fn callers_path(&self) -> &str {
        if self.host_path.is_empty() { &self.by.request.path } else { &self.host_path }
    }

    pub fn unserved_for(&self) -> Option<Duration> {
        self.unserved_since.filter(|_| !self.is_served).map(|since| self.checked - since)
    }

    /// When to look again for a FUSE daemon's first answer, or for a container that starts with
    /// the bare directory of a persistent volume.
    fn await_evidence(&self, facts: &Facts, now: Moment) -> Option<Moment> {
        let age = now - self.by.ended().unwrap_or(now);
        let Request { inline, read_only, .. } = *self.by.request;
        let awaits_container = self.by.kind == OperationKind::Publish
            && facts.content == Some(Content::Present)
            && facts.searched_for_bare_binds
            && !(inline || read_only);
        let awaits_daemon = !self.is_served && facts.filesystem.is_served == Some(false);
        let next = next_audit(now, age).min(now + retry_delay(self.checks.saturating_sub(1)));
        ((awaits_container || awaits_daemon) && age < AWAIT_EVIDENCE).then_some(next)
    }

    /// Its workload's mount was there, and has gone with no call that asked for that.
    pub fn was_unmounted(&self) -> bool {
        let has_gone = self.first_seen.is_some() && self.seen.is_none();
        has_gone && self.by.kind == OperationKind::Publish && !self.is_countermanded
    }

    pub fn is_dead(&self) -> bool {
        self.cause() == Some(Cause::StaleMount)
    }

    pub fn cause(&self) -> Option<Cause> {
        match self.state {
            MountState::Wrong(cause) => Some(cause),
            MountState::Unmounting(cause) => cause,
            MountState::Verifying(_) | MountState::Healthy => None,
        }
    }

    pub fn shows_same_device_as(&self, other: &Self) -> bool {
        let device = |mount: &Self| mount.seen.as_ref().map(|seen| seen.device_number);
        device(self).is_some() && device(self) == device(other)
    }

    pub fn save(&self, is_wrong: bool) -> MountedPath {
        MountedPath {
            operation: self.by.kind,
            request: Request::clone(&self.by.request),
            caller: self.by.caller,
            is_wrong,
            seen: self.seen.clone(),
            taken_from: self.taken_from.clone(),
            symptom: self.symptom.clone(),
        }
    }

    /// Something may have changed, so what was healthy is not known to be any more.
    pub(super) fn doubt(&mut self) {
        if self.state == MountState::Healthy {
            self.state = MountState::Verifying(0);
        }
    }

    fn next_audit(&self, now: Moment) -> Next {
        Next::LookAt(next_audit(now, now - self.by.ended().unwrap_or(now)))
    }

    pub(super) fn look_failed(&mut self, now: Moment) -> Next {
        self.doubt();
        match &mut self.state {
            MountState::Verifying(MAX_TRIES_AFTER_UNMOUNT..) if self.by.kind.unmounts() => {
                Next::Remove
            }
            MountState::Verifying(failures) => {
                *failures = failures.saturating_add(1);
                Next::LookAt(now + retry_delay(*failures - 1))
            }
            _ => self.next_audit(now),
        }
    }

    /// Takes in a look that succeeded, and the cause that the rules found in it.
    pub(super) fn checked(
        &mut self,
        facts: &Facts,
        cause: Option<Cause>,
        now: Moment,
        stall_after: Duration,
    ) -> Next {
        let is_first = !self.was_checked();
        (self.checks, self.checked) = (self.checks.saturating_add(1), now);
        let was_expected =
            self.seen.is_some() || self.by.source == Source::Found || self.is_countermanded;
        self.state = cause.map_or(MountState::Healthy, MountState::Wrong);
        self.host_path.clone_from(&facts.host_path);
        self.is_served |= facts.filesystem.is_served == Some(true);
        // A mount that is older than the agent may only be busy.
        if facts.filesystem.is_served == Some(false) && self.by.source != Source::Found {
            self.unserved_since.get_or_insert(now);
        }
        if let Some(daemons) = facts.daemons.as_ref().filter(|daemons| !daemons.is_empty()) {
            (self.daemons, self.exited_daemon) = (daemons.clone(), None);
        }
        if self.by.kind.mounts() || self.seen.is_none() {
            let mounts = || facts.for_caller.iter().flatten();
            self.seen = mounts().rfind(|mount| mount.below.is_empty()).or(mounts().next()).cloned();
        }
        if is_first {
            self.first_seen.clone_from(&self.seen);
        }
        self.is_read_only_below = facts.filesystem.is_read_only_below;
        // A container that starts now gets the bare directory.
        let is_exposed = self.was_unmounted()
            && self.unwanted_since.is_none()
            && facts.content.is_some_and(|content| content != Content::Missing);
        let unwanted =
            self.unwanted_since.map(|since| since + stall_after).filter(|due| *due > now);
        let due = self.chowning.map(|(_, last)| last + CHOWN_SILENCE).or(unwanted);
        match due.into_iter().chain(self.await_evidence(facts, now)).min() {
            _ if cause.is_some() || is_exposed => self.next_audit(now),
            _ if self.by.kind.unmounts() && is_first => {
                Next::LookAt(aligned(now + LEAK_GRACE, LEAK_CHECKS))
            }
            _ if self.by.kind.unmounts() || (was_expected && self.seen.is_none()) => Next::Remove,
            due => due.map_or(Next::Rest, Next::LookAt),
        }
    }
}

#[derive(Default)]
pub struct Mounts {
    by_id: BTreeMap<OperationId, Mount>,
    by_place: BTreeMap<String, OperationId>,
    by_volume: BTreeSet<(String, OperationId)>,
    /// Hashes of the volumes that have had a filesystem on a device, and when that was first seen.
    with_filesystem: VecDeque<(u64, Moment)>,
    /// The same for those that have been expanded, and to what size.
    expanded: VecDeque<(u64, u64)>,
}

fn volume_hash(operation: &Operation) -> u64 {
    let mut hasher = DefaultHasher::new();
    (operation.driver(), operation.volume_id()).hash(&mut hasher);
    hasher.finish()
}

impl Mounts {
    pub fn get(&self, id: OperationId) -> Option<&Mount> {
        self.by_id.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: OperationId) -> Option<&mut Mount> {
        self.by_id.get_mut(&id)
    }

    pub fn at(&self, path: &str) -> Option<&Mount> {
        self.get(*self.by_place.get(place(path))?)
    }

    pub(super) fn get_at_mut(&mut self, path: &str) -> Option<&mut Mount> {
        self.by_id.get_mut(self.by_place.get(place(path))?)
    }

    /// The last operation that succeeded at the path.
    pub fn made_by(&self, path: &str) -> Option<&Operation> {
        self.at(path).map(|mount| &mount.by)
    }

    /// Also the paths at which the volume has just been unmounted.
    pub fn paths_of(&self, volume: &str) -> impl Iterator<Item = &Mount> + use<'_> {
        let key = |id| (volume.to_owned(), OperationId(id));
        self.by_volume.range(key(0)..=key(u64::MAX)).filter_map(|(_, id)| self.get(*id))
    }

    /// In the order of their paths.
    pub fn all(&self) -> impl Iterator<Item = &Mount> {
        self.by_place.values().filter_map(|id| self.get(*id))
    }

    pub fn mounted(&self) -> impl Iterator<Item = &Mount> {
        self.all().filter(|mount| mount.by.kind.mounts())
    }

    pub(super) fn mounted_mut(&mut self) -> impl Iterator<Item = &mut Mount> {
        self.by_id.values_mut().filter(|mount| mount.by.kind.mounts())
    }

    pub fn stage_of(&self, driver: &str, volume: &str) -> Option<&Mount> {
        self.paths_of(volume)
            .find(|Mount { by, .. }| by.kind == OperationKind::Stage && by.driver() == driver)
    }

    /// The paths at which the key's volume is mounted.
    pub fn of_volume<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Mount> {
        self.paths_of(&key.volume)
            .filter(|Mount { by, .. }| by.kind.mounts() && by.driver() == key.driver)
    }

    /// Whether a staging path has this mount's filesystem, or had it until it was just unmounted.
    pub fn is_staged(&self, mount: &Mount) -> bool {
        self.by_id.values().any(|other| {
            matches!(other.by.kind, OperationKind::Stage | OperationKind::Unstage)
                && other.shows_same_device_as(mount)
        })
    }

    pub(super) fn note_filesystem(&mut self, id: OperationId, now: Moment) {
        if let Some(mount) = self.get(id).filter(|mount| !self.had_filesystem_by(&mount.by, now)) {
            self.with_filesystem.push_back((volume_hash(&mount.by), now));
            self.with_filesystem.drain(..self.with_filesystem.len().saturating_sub(MAX_MOUNTS));
        }
    }

    pub fn had_filesystem_by(&self, operation: &Operation, then: Moment) -> bool {
        let wanted = volume_hash(operation);
        self.with_filesystem.iter().any(|(volume, seen)| *volume == wanted && *seen <= then)
    }

    pub(super) fn note_expansion(&mut self, operation: &Operation) {
        let bytes = operation.request.capacity;
        if operation.kind == OperationKind::Expand && bytes > self.expanded_to(operation) {
            self.expanded.push_back((volume_hash(operation), bytes));
            self.expanded.drain(..self.expanded.len().saturating_sub(MAX_MOUNTS));
        }
    }

    /// 0 if this agent has seen no expansion of the operation's volume.
    pub fn expanded_to(&self, operation: &Operation) -> u64 {
        let wanted = volume_hash(operation);
        self.expanded.iter().rfind(|(volume, _)| *volume == wanted).map_or(0, |(_, bytes)| *bytes)
    }

    /// A volume that is formatted may be a new one with an old id.
    pub(super) fn note_format(&mut self, id: OperationId, at: Moment) {
        if let Some(mount) = self.by_id.get_mut(&id) {
            let formatted = volume_hash(&mount.by);
            mount.formatted = Some(at);
            self.expanded.retain(|(volume, _)| *volume != formatted);
        }
    }

    /// The volume has given its statistics.
    pub(super) fn note_served(&mut self, volume: &Key) {
        for id in self.of_volume(volume).map(|mount| mount.by.id).collect::<Vec<_>>() {
            self.by_id.entry(id).and_modify(|mount| mount.is_served = true);
        }
    }

    pub fn has_room_for(&self, path: &str) -> bool {
        self.by_id.len() < MAX_MOUNTS || self.at(path).is_some()
    }

    /// Enters an operation that has succeeded, and returns the one that it replaces.
    pub(super) fn enter(&mut self, mut by: Operation) -> Option<Operation> {
        let before = self.by_place.get(by.place()).copied().and_then(|id| self.remove(id));
        let replaced = before.as_ref().map(|before| before.by.clone());
        self.by_place.insert(by.place().to_owned(), by.id);
        self.by_volume.insert((by.volume_id().to_owned(), by.id));
        if let Some(before) = &before {
            by.volume.names.device.clone_from(&before.by.volume.names.device);
        }
        let mount = match before {
            Some(before) if before.by.kind == by.kind => {
                let state = before.cause().map_or(MountState::Verifying(0), MountState::Wrong);
                let is_repeat = !before.is_countermanded && before.was_checked();
                let earlier = &before.by.request.volume_id;
                let is_taken = is_repeat
                    && before.seen.is_some()
                    && !earlier.is_empty()
                    && !earlier.eq_ignore_ascii_case(&by.request.volume_id);
                Mount {
                    taken_from: is_taken.then(|| earlier.clone()).or(before.taken_from),
                    by,
                    state,
                    checks: 0,
                    is_repeat,
                    is_countermanded: false,
                    unwanted_since: None,
                    ..before
                }
            }
            before => Mount {
                // An unmount has to know what to look for in other namespaces.
                seen: before.and_then(|before| before.seen).filter(|_| by.kind.unmounts()),
                by,
                state: MountState::Verifying(0),
                checks: 0,
                checked: Moment::default(),
                is_repeat: false,
                is_countermanded: false,
                first_seen: None,
                is_read_only_below: false,
                host_path: String::new(),
                daemons: Vec::new(),
                exited_daemon: None,
                plugin_pid: None,
                grace_until: Moment::default(),
                is_served: false,
                unserved_since: None,
                formatted: None,
                noted: None,
                symptom: None,
                chowning: None,
                unwanted_since: None,
                taken_from: None,
                pod_arrived: None,
                start: None,
                tools: Default::default(),
                is_restored: false,
            },
        };
        self.by_id.insert(mount.by.id, mount);
        replaced
    }

    /// Enters a path from the journal. If the incident is about it, it has that cause.
    pub(super) fn restore(&mut self, by: Operation, saved: MountedPath, cause: Cause) {
        let id = by.id;
        self.enter(by);
        let Some(mount) = self.get_mut(id) else { return };
        mount.is_restored = true;
        if saved.is_wrong {
            (mount.state, mount.checks) = (MountState::Wrong(cause), 1);
            (mount.seen, mount.taken_from, mount.symptom) =
                (saved.seen, saved.taken_from, saved.symptom);
        }
    }

    pub(super) fn remove(&mut self, id: OperationId) -> Option<Mount> {
        let mount = self.by_id.remove(&id)?;
        self.by_place.remove(mount.by.place());
        self.by_volume.remove(&(mount.by.volume_id().to_owned(), id));
        Some(mount)
    }

    /// Returns the mounts that the daemon served. A daemon exits when its pod ends, or when it hands
    /// over to its successor, so each gets some time. One in the volume's own pod gets the longer.
    pub(super) fn daemon_exited(&mut self, pid: u32, grace_until: [Moment; 2]) -> Vec<OperationId> {
        let served = self.mounted_mut().filter_map(|mount| {
            let at = mount.daemons.iter().position(|daemon| daemon.pid == pid)?;
            let daemon = mount.daemons.remove(at);
            let is_sidecar =
                !daemon.pod_uid.is_empty() && daemon.pod_uid == mount.by.volume.workload;
            (mount.exited_daemon, mount.grace_until) =
                (Some(daemon), grace_until[usize::from(is_sidecar)]);
            mount.doubt();
            Some(mount.by.id)
        });
        served.collect()
    }

    /// Adds the names that only the volume's other paths give: kubelet's staging path lacks the PV,
    /// and Nomad's targets lack the namespace.
    pub fn name(&self, names: &mut api::Volume) {
        let id = names.id.clone();
        let all = self.paths_of(&id).map(|mount| &mount.by.volume.names);
        for other in all.filter(|other| other.id == id && !id.is_empty()) {
            if names.pv.is_empty() {
                names.pv.clone_from(&other.pv);
            }
            if names.namespace.is_empty() && !other.nomad_volume.is_empty() {
                names.namespace.clone_from(&other.namespace);
            }
        }
    }
}
