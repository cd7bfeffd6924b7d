//! What is known of each volume while it is mounted: from the kernel's log, from looks at the node
//! and from the statistics calls that kubelet makes. Nothing here touches a volume.

mod trouble;
mod watched;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub use self::trouble::{Backlog, NODE, Trouble, Troubles, subjects};
pub use self::watched::{SERVER_HEARD_WITHIN, Suspicion, Watched, is_surely_below};
use crate::calls::operations::{Operation, Source};
use crate::csi::{Code, Outcome, Statistics};
use crate::evidence::{Evidence, Sign};
use crate::input::facts::{Block, Facts, Mount, Sleeper};
use crate::input::key::Key;
use crate::time::{Moment, nanos};
use crate::words::Text;

/// Errors that are further apart than this are not one episode.
const EPISODE: Duration = Duration::from_mins(10);

const MAX_DAMAGED: usize = 256;

#[derive(Default)]
pub struct Health {
    volumes: BTreeMap<Key, Watched>,
    pub troubles: Troubles,
    /// Each with its device. Only ext4 keeps a record of damage that outlasts its mount.
    damaged: VecDeque<(Key, String)>,
    /// When lines of the kernel's log were last overwritten before they were read.
    pub lines_lost: Option<Moment>,
    last_sleepers: Vec<Sleeper>,
    /// The tasks that were in uninterruptible sleep at the last round of the watchdog, and its time.
    watchdog: (Moment, Vec<Sleeper>),
    /// How many more searches a suspicion that has found nothing is worth.
    searches_left: u32,
}

impl Health {
    pub fn get(&self, key: &Key) -> Option<&Watched> {
        self.volumes.get(key)
    }

    fn get_mut(&mut self, key: &Key) -> Option<&mut Watched> {
        self.volumes.get_mut(key)
    }

    fn found(&mut self, key: Key, now: Moment) -> &mut Watched {
        self.volumes.entry(key).or_insert_with(|| Watched {
            since: now,
            was_found: true,
            ..Watched::default()
        })
    }

    pub fn restored(&mut self, key: Key, seen: &Mount, now: Moment) {
        let watched = self.found(key, now);
        watched.before_restart = Some(seen.clone());
        if watched.checked == Moment::default() {
            watched.mount = seen.clone();
        }
    }

    /// `most` is what its filesystem has at most, if nothing better is known.
    pub fn owe(&mut self, key: Key, owed: Option<u64>, most: Option<u64>, now: Moment) {
        let watched = self.found(key, now);
        (watched.owed_bytes, watched.filesystem_bytes) = (owed, watched.filesystem_bytes.or(most));
    }

    /// Its unmount was not seen. What the driver said was said of the filesystem before.
    pub fn remounted(&mut self, key: &Key) {
        if let Some(watched) = self.get_mut(key) {
            (watched.statistics, watched.ill_health, watched.statistics_hang_since) =
                (None, None, None);
            watched.statistics_failures = Default::default();
            (watched.network, watched.most_bytes) = (None, 0);
        }
    }

    pub fn note_damage(&mut self, key: &Key) {
        self.forget_damage(key);
        let watched = self.get(key).filter(|watched| !watched.mount.fstype.starts_with("ext"));
        let device =
            watched.and_then(|watched| Some(format!("/dev/{}", watched.block.as_ref()?.name)));
        self.damaged.extend(device.map(|device| (key.clone(), device)));
        self.damaged.drain(..self.damaged.len().saturating_sub(MAX_DAMAGED));
    }

    pub fn forget_damage(&mut self, key: &Key) {
        self.damaged.retain(|(volume, _)| volume != key);
    }

    pub fn note_repair(&mut self, devices: &[String]) {
        self.damaged.retain(|(_, device)| !devices.contains(device));
    }

    pub fn was_damaged(&self, key: &Key) -> bool {
        self.damaged.iter().any(|(volume, _)| volume == key)
    }

    pub fn note_network(&mut self, key: &Key, network: u64) {
        if let Some(watched) = self.get_mut(key) {
            watched.network = Some(network);
        }
    }

    /// Whether the kernel would have told the agent, had this XFS shut down.
    pub fn is_known_to_run(&self, watched: &Watched) -> bool {
        let is_logged =
            watched.block.as_ref().is_some_and(|block| self.troubles.is_logged_whole(&block.name));
        watched.mount.fstype != "xfs" || is_logged || watched.logged_since > self.lines_lost
    }

    /// `block` is its device as the expansion has left it.
    pub fn paid(&mut self, key: &Key, block: Option<Block>) {
        if let Some(watched) = self.get_mut(key) {
            watched.owed_bytes = None;
            let is_same = |old: &&mut Block| block.as_ref().is_some_and(|new| new.name == old.name);
            if let Some((old, new)) = watched.block.as_mut().filter(is_same).zip(block.clone()) {
                *old = new;
            }
        }
    }

    pub fn set_audited(&mut self, key: &Key, is_audited: bool) {
        if let Some(watched) = self.get_mut(key) {
            watched.is_audited = is_audited;
        }
    }

    pub fn remove(&mut self, key: &Key) {
        self.volumes.remove(key);
    }

    pub fn keys_where(&self, wanted: impl Fn(&Watched) -> bool) -> Vec<Key> {
        self.volumes
            .iter()
            .filter(|(_, watched)| wanted(watched))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Takes in a look that found the volume mounted by this operation. `is_new`: that has mounted
    /// its filesystem just now.
    pub fn checked(
        &mut self,
        by: &Operation,
        mount: &Mount,
        facts: &Facts,
        is_new: bool,
        now: Moment,
    ) {
        let (since, was_found) = (by.ended().unwrap_or(now), by.source == Source::Found);
        let watched = self.volumes.entry(by.use_key()).or_insert_with(|| Watched {
            since,
            was_found,
            ..Watched::default()
        });
        // The mount table does not always show which device a raw volume's bind is of.
        let is_unnamed = mount.device.is_empty() && by.request.block;
        let device = if is_unnamed { &by.volume.names.device } else { &mount.device };
        let block = facts.device(device).and_then(|device| device.block.as_ref());
        if is_new {
            watched.filesystem_bytes = block.map(|block| block.bytes);
        }
        // What a disk that has gone was called is still needed to find its lines.
        watched.block = block.cloned().or(watched.block.take());
        watched.first_requests = watched.first_requests.or(block.map(|block| block.requests));
        watched.take_state_from(facts, now);
        (watched.mount, watched.checked) = (mount.clone(), now);
        let is_down = block.is_some_and(|block| block.outage.is_some());
        watched.down_since = watched.down_since.or(Some(now)).filter(|_| is_down);
        let errors = watched.subjects().flat_map(|name| self.troubles.of(name));
        let last = errors
            .filter(|trouble| trouble.sign == Sign::TransferFailed)
            .map(|trouble| trouble.last)
            .max();
        if watched.requests_at_error.map(|(at, _)| at) != last {
            watched.requests_at_error = last.zip(block.map(|block| block.requests));
        }
    }

    /// Returns the volumes that the line may be about.
    pub fn logged(&mut self, at: Moment, evidence: &Evidence) -> Vec<Key> {
        let forget_before = Moment(at.0.saturating_sub(nanos(EPISODE)));
        self.troubles.take_in(at, evidence, forget_before);
        let mut keys = Vec::new();
        for (sign, name) in subjects(&evidence.signals) {
            let about = self.keys_where(|watched| match sign {
                Sign::PathChanged => watched.block.as_ref().is_some_and(|block| block.is_remote),
                Sign::Evicted => watched.mount.fstype == "ceph",
                _ => watched.subjects().any(|subject| subject == name),
            });
            match sign {
                Sign::HungTask => self
                    .suspect(&self.keys_where(|watched| watched.since <= at), Suspicion::HungTask),
                Sign::Resized => {
                    for key in &about {
                        self.resized(key, None, at);
                    }
                }
                _ => {}
            }
            keys.extend(about);
        }
        keys
    }

    pub fn resized(&mut self, key: &Key, bytes: Option<u64>, at: Moment) {
        if let Some(watched) = self.get_mut(key) {
            (watched.filesystem_bytes, watched.resized) = (bytes, Some(at));
        }
    }

    /// Returns whether that is news.
    pub fn statistics_ended(
        &mut self,
        key: &Key,
        (began, now): (Moment, Moment),
        outcome: &Outcome,
        (statistics, error): (Option<Statistics>, Evidence),
    ) -> bool {
        let Some(watched) = self.get_mut(key) else { return false };
        let state = |watched: &Watched| {
            (
                watched.abnormality().cloned(),
                watched.statistics_hang_since,
                watched.statistics_failures.0,
                watched.fullness().is_some(),
                watched.shrunk_from().is_some(),
                watched
                    .block
                    .as_ref()
                    .is_some_and(|block| is_surely_below(watched.total_bytes(), block.bytes)),
                watched.has_server()
                    && watched.heard().is_none_or(|at| now - at >= SERVER_HEARD_WITHIN),
            )
        };
        let before = state(watched);
        match outcome {
            Outcome::Replied { code: Code::OK, .. } => {
                let statistics = statistics.unwrap_or_default();
                watched.take_size_from(&statistics);
                watched.answered = Some(now);
                (watched.statistics, watched.statistics_failures) =
                    (Some((now, statistics)), Default::default());
                watched.statistics_hang_since = None;
            }
            // These say that the plugin does not want the call, and nothing of the volume.
            Outcome::Replied { code: Code::UNIMPLEMENTED | Code::ABORTED, .. } => {}
            // Plugins give this code for a failed stat too, and one that was content with the same request before means that.
            Outcome::Replied { code: Code::INVALID_ARGUMENT, .. }
                if watched.statistics.is_none() && error.has(Sign::BadParameter) => {}
            Outcome::Replied { .. } => {
                watched.statistics_failures =
                    (watched.statistics_failures.0.saturating_add(1), error);
                watched.statistics_hang_since = None;
            }
            Outcome::Abandoned { past_deadline: true } => self.statistics_hang(key, began),
            _ => {}
        }
        let awaits_proof =
            |watched: &Watched| !watched.log_head.is_empty() && !self.is_known_to_run(watched);
        self.get(key).is_some_and(|watched| {
            watched.is_audited || awaits_proof(watched) || state(watched) != before
        })
    }

    /// Returns whether that is news.
    pub fn health_reported(&mut self, key: &Key, abnormal: Option<Text>, now: Moment) -> bool {
        let Some(watched) = self.get_mut(key) else { return false };
        watched.answered = Some(now);
        std::mem::replace(&mut watched.ill_health, abnormal) != watched.ill_health
            || watched.is_audited
    }

    pub fn statistics_hang(&mut self, key: &Key, began: Moment) {
        if let Some(watched) = self.get_mut(key) {
            watched.statistics_hang_since.get_or_insert(began);
            self.suspect(std::slice::from_ref(key), Suspicion::StatisticsHang);
        }
    }

    pub fn suspect(&mut self, keys: &[Key], why: Suspicion) {
        for key in keys {
            if let Some(watched) = self.volumes.get_mut(key) {
                (watched.suspicion, self.searches_left) = (watched.suspicion.or(Some(why)), 2);
            }
        }
    }

    /// Does what the kernel's detector of hung tasks does: it finds those that have not run for a `period`.
    pub fn watch_over(&mut self, found: &[Sleeper], period: Duration, now: Moment) {
        if now - self.watchdog.0 < period / 2 {
            return;
        }
        let asleep = found.iter().filter(|sleeper| sleeper.wait.state == 'D').cloned().collect();
        let (_, before) = std::mem::replace(&mut self.watchdog, (now, asleep));
        for hung in found.iter().filter(|sleeper| before.contains(sleeper)) {
            self.suspect(
                &self.keys_where(|watched| watched.has_sleeper(hung)),
                Suspicion::HungTask,
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.volumes.is_empty()
    }

    pub fn wants_sleepers(&self) -> bool {
        self.searches_left > 0 || self.volumes.values().any(|watched| watched.sleeper.is_some())
    }

    /// Returns the volumes for which the search has changed something.
    pub fn sleepers_found(&mut self, found: Vec<Sleeper>) -> Vec<Key> {
        let before = std::mem::replace(&mut self.last_sleepers, found.clone());
        let mut stuck = BTreeMap::new();
        for sleeper in found.into_iter().filter(|sleeper| before.contains(sleeper)) {
            // One that has files on several volumes may be waiting for any of them.
            if let [only] = &self.keys_where(|watched| watched.has_sleeper(&sleeper))[..] {
                let is_kernels = |known: &Sleeper| known.devices.is_empty();
                let known = stuck.remove(only).filter(|known| !is_kernels(known));
                stuck.insert(only.clone(), known.unwrap_or(sleeper));
            }
        }
        self.searches_left = self.searches_left.saturating_sub(1);
        let mut changed = Vec::new();
        for (key, watched) in
            self.volumes.iter_mut().filter(|(_, watched)| watched.suspicion.is_some())
        {
            let sleeper = stuck.remove(key);
            changed.extend((sleeper.is_some() != watched.sleeper.is_some()).then(|| key.clone()));
            watched.suspicion =
                watched.suspicion.filter(|_| sleeper.is_some() || self.searches_left > 0);
            watched.sleeper = sleeper;
        }
        if !self.wants_sleepers() {
            self.last_sleepers.clear();
        }
        changed
    }
}
