//! What points to a mounted volume, so that it is checked again.

use std::time::Duration;

use super::health::{Health, SERVER_HEARD_WITHIN, Suspicion};
use super::mounts::{AWAIT_EVIDENCE, Mount, MountState, aligned, next_audit};
use super::{Change, Timer, Volumes};
use crate::calls::Probe;
use crate::calls::operations::{Call, Operation};
use crate::csi::{Code, Method, OperationKind};
use crate::evidence::Evidence;
use crate::ids::OperationId;
use crate::input::facts::{Block, Facts, FactsRequest, Subject, Topic};
use crate::input::key::Key;
use crate::output::Output;
use crate::time::Moment;

/// A filesystem that is going to abort does so within this of its first I/O error.
const WAIT_FOR_LINES: Duration = Duration::from_millis(300);
/// Between two searches for sleeping tasks: to confirm one, and to see whether it has woken.
const SLEEPER_SEARCHES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));

/// Nothing tells of a directory that is deleted under its bind, or of a disk that is set read-only. So
/// a look this old is repeated when kubelet asks for statistics, together with others within a minute.
const LOOK_AGAIN: (Duration, Duration) = (Duration::from_mins(10), Duration::from_mins(1));

/// The watchdog's period, in times `stall_after`. The kernel's own is two minutes.
const WATCHDOG_PERIODS: u32 = 4;

impl Volumes {
    /// One of the volume's paths will do, but a raw block volume has nothing at its staging path.
    pub fn look_at(&mut self, volume: &Key, wait: Duration) {
        let rank = |mount: &&Mount| {
            (mount.seen.is_none(), matches!(mount.state, MountState::Unmounting(_)))
        };
        if let Some(mount) = self.mounts.of_volume(volume).min_by_key(rank) {
            self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now + wait);
        }
    }

    /// What one path has shown of the volume's filesystem or device holds for them too.
    pub(super) fn look_at_others(&mut self, volume: &Key, seen_at: OperationId) {
        for mount in self.mounts.of_volume(volume).filter(|mount| mount.by.id != seen_at) {
            self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now);
        }
    }

    fn look_at_all(&mut self, volumes: &[Key], wait: Duration) {
        volumes.iter().for_each(|volume| self.look_at(volume, wait));
    }

    /// The path that was being looked at may be the one that has gone.
    pub(super) fn path_has_gone(&mut self, volume: &Key) {
        if self.mounts.of_volume(volume).next().is_none() {
            self.health.remove(volume);
            self.timers.cancel(Timer::Server(volume.clone()));
        } else if self.health.get(volume).is_some_and(|watched| watched.is_audited) {
            self.look_at(volume, WAIT_FOR_LINES);
        }
    }

    /// Has the volume checked again at that time, and whenever its statistics come. `None` ends that.
    pub fn audit(&mut self, volume: &Key, next: Option<Moment>) {
        self.health.set_audited(volume, next.is_some());
        if let Some(next) = next {
            self.look_at(volume, next - self.now);
        }
    }

    /// Takes in a look that found the path as it is now. `is_new`: its filesystem has just been mounted.
    pub fn watch(
        &mut self,
        id: OperationId,
        facts: &Facts,
        is_new: bool,
        is_pod_leaving: bool,
    ) -> Option<Key> {
        let mount = self.mounts.get(id).filter(|mount| mount.by.kind.mounts())?;
        let (seen, key, now) = (mount.seen.as_ref()?, mount.by.use_key(), self.now);
        let has_filesystem = !seen.device.is_empty() && !mount.by.request.block;
        let is_protected = |health: &Health| Some(health.get(&key)?.block.as_ref()?.read_only);
        let was_protected = is_protected(&self.health);
        self.health.checked(&mount.by, seen, facts, is_new, now);
        let has_other_flag = was_protected.is_some() && was_protected != is_protected(&self.health);
        if is_pod_leaving
            && mount.unwanted_since.is_some_and(|since| now - since >= self.stall_after)
        {
            self.health.suspect(std::slice::from_ref(&key), Suspicion::PodStays);
            self.timers
                .set_at_latest(Timer::Mount(id), now + self.stall_after.max(SLEEPER_SEARCHES.1));
            self.search_for_sleepers();
        }
        if has_other_flag {
            self.look_at_others(&key, id);
        }
        if has_filesystem {
            self.mounts.note_filesystem(id, now);
        }
        let watched = self.health.get(&key)?;
        let (age, awaits_log) = (now - watched.since, !facts.filesystem.log_head.is_empty());
        if awaits_log && age < AWAIT_EVIDENCE && !self.health.is_known_to_run(watched) {
            self.timers.set_at_latest(Timer::Mount(id), next_audit(now, age));
        }
        self.expect_server(&key);
        self.start_watchdog(facts);
        Some(key)
    }

    /// Has the volume checked when its server's last answer has become too old to go by.
    fn expect_server(&mut self, volume: &Key) {
        let heard = self
            .health
            .get(volume)
            .filter(|watched| watched.has_server())
            .and_then(|watched| watched.heard());
        if let Some(until) =
            heard.map(|at| at + SERVER_HEARD_WITHIN).filter(|until| *until > self.now)
        {
            self.timers.set(Timer::Server(volume.clone()), until);
        }
    }

    fn start_watchdog(&mut self, facts: &Facts) {
        if facts.lacks_hung_task_warnings && !self.health.is_empty() {
            self.timers
                .set_at_latest(Timer::Watchdog, self.now + self.stall_after * WATCHDOG_PERIODS);
        }
    }

    /// The share has just been mounted by the plugin itself.
    pub fn note_network(&mut self, volume: &Key, facts: &Facts) {
        if let Some(networks) = facts.networks.filter(|networks| networks.plugin != networks.caller)
        {
            self.health.note_network(volume, networks.plugin);
        }
    }

    pub fn handle_plugin_change(&mut self, driver: &str) {
        let mut volumes = self.health.keys_where(|watched| watched.network.is_some());
        volumes.retain(|volume| volume.driver == driver);
        self.look_at_all(&volumes, WAIT_FOR_LINES);
    }

    pub fn handle_kernel_line(&mut self, at: Moment, evidence: &Evidence) {
        let volumes = self.health.logged(at, evidence);
        self.look_at_all(&volumes, WAIT_FOR_LINES);
        self.search_for_sleepers();
    }

    pub fn handle_lost_lines(&mut self) {
        self.health.lines_lost = Some(self.now);
        self.health.troubles.lines_lost();
        self.handle_loss();
    }

    pub fn built_on(&self, devices: &[String]) -> Vec<Key> {
        self.health.keys_where(|watched| {
            watched.subjects().any(|name| devices.iter().any(|device| device == name))
        })
    }

    pub fn handle_removed_disks(&mut self, devices: &[String]) {
        self.look_at_all(&self.built_on(devices), Duration::ZERO);
    }

    pub fn handle_resize(&mut self, paths: &[String], bytes: Option<u64>) {
        for Mount { by, .. } in self.mounts.mounted() {
            if paths.contains(&by.request.path) || paths.contains(&by.volume.names.device) {
                self.health.resized(&by.use_key(), bytes, self.now);
            }
        }
    }

    /// An expansion has left the volume short of `owed` bytes. `most` is what its filesystem has at
    /// most, if nothing better is known.
    pub fn handle_expansion(
        &mut self,
        by: &Operation,
        facts: &Facts,
        owed: Option<u64>,
        most: Option<u64>,
    ) {
        if let Some(mount) = facts.for_caller.iter().flatten().next_back() {
            self.health.checked(by, mount, facts, false, self.now);
        }
        self.health.owe(by.use_key(), owed, most, self.now);
        self.look_at(&by.use_key(), SLEEPER_SEARCHES.0);
    }

    pub fn handle_full_size(&mut self, volume: &Key, block: Option<Block>) {
        self.health.paid(volume, block);
    }

    /// kubelet's own probe of a volume, which the agent must not make itself.
    pub fn handle_probe(&mut self, probe: Probe) {
        let is_dead = probe.finds_it_dead();
        let Probe { call, driver, outcome, statistics, error } = probe;
        if call.method != Method::NodeGetVolumeStats {
            let (volume, workload) = (call.request.volume_id.clone(), String::new());
            let key = Key { driver, volume, operation: OperationKind::Use, workload };
            if self.health.health_reported(
                &key,
                statistics.and_then(|health| health.abnormal),
                self.now,
            ) {
                self.look_at(&key, Duration::ZERO);
            }
            return;
        }
        let Some(mount) = self.mounts.at(&call.request.path).filter(|mount| mount.by.kind.mounts())
        else {
            return;
        };
        let (id, key) = (mount.by.id, mount.by.use_key());
        if mount.was_checked() && self.now - mount.checked >= LOOK_AGAIN.0 {
            self.timers.set_at_latest(Timer::Mount(id), aligned(self.now, LOOK_AGAIN.1));
        }
        let symptom = is_dead.then(|| error.text.clone());
        let is_reported =
            is_dead && self.mounts.at(&mount.by.request.staging).is_some_and(Mount::is_dead);
        let has_changed =
            (is_dead || outcome.code() == Some(Code::OK)) && mount.symptom.is_some() != is_dead;
        if self.health.statistics_ended(&key, (call.began, self.now), &outcome, (statistics, error))
        {
            self.look_at(&key, Duration::ZERO);
            self.search_for_sleepers();
        }
        if outcome.code() == Some(Code::OK) {
            self.expect_server(&key);
            self.mounts.note_served(&key);
        }
        if let Some(mount) = self.mounts.get_mut(id).filter(|_| has_changed && !is_reported) {
            mount.symptom = symptom;
            mount.doubt();
            self.timers.set(Timer::Mount(id), self.now);
        }
    }

    pub fn handle_statistics_hang(&mut self, call: &Call) {
        if let Some(key) = self.mounts.at(&call.request.path).map(|mount| mount.by.use_key()) {
            self.health.statistics_hang(&key, call.began);
            self.search_for_sleepers();
            self.look_at(&key, SLEEPER_SEARCHES.0 + WAIT_FOR_LINES);
        }
    }

    fn search_for_sleepers(&mut self) {
        if self.health.wants_sleepers() && !self.timers.is_set(&Timer::Sleepers) {
            self.timers.set(Timer::Sleepers, self.now);
        }
    }

    /// One search serves all volumes.
    pub(super) fn ask_for_sleepers(&mut self) {
        let request = FactsRequest { find_sleepers: true, ..FactsRequest::default() };
        let subject = Subject::new(Topic::Sleepers, "", self.now);
        self.changes.push_back(Change::Output(Output::Ask(subject, request.into())));
    }

    pub(super) fn sleepers_are_due(&mut self) {
        if self.health.wants_sleepers() {
            self.ask_for_sleepers();
            let has_found_one =
                !self.health.keys_where(|watched| watched.sleeper.is_some()).is_empty();
            let wait = if has_found_one { SLEEPER_SEARCHES.1 } else { SLEEPER_SEARCHES.0 };
            self.timers.set(Timer::Sleepers, self.now + wait);
        }
    }

    pub fn handle_sleepers(&mut self, facts: Facts) {
        self.start_watchdog(&facts);
        if facts.lacks_hung_task_warnings {
            self.health.watch_over(&facts.sleepers, self.stall_after * WATCHDOG_PERIODS, self.now);
        }
        let changed = self.health.sleepers_found(facts.sleepers);
        self.search_for_sleepers();
        self.look_at_all(&changed, Duration::ZERO);
    }
}
