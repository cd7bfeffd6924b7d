//! The open incidents, and when a line is written about each.

use std::collections::BTreeMap;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::work::{Phase, Work, WorkId};
use super::{Engine, Output, Report};
use crate::api;
use crate::diagnose::{State, Verdict};
use crate::model::csi::Operation;
use crate::model::facts::{Facts, Subject, Survey};
use crate::model::layout;
use crate::model::loss::Loss;
use crate::model::observation::Process;
use crate::model::time::{Moment, spoken};
use crate::model::words::hex;

const MAX_INCIDENTS: usize = 32768;
/// Beyond this many, an incident keeps its verdict but not its steps.
const MAX_WITH_STEPS: usize = 512;
const REMINDER: Duration = Duration::from_mins(5);
/// kubelet's longest back-off is two minutes, the sidecars' five, and Nomad's an hour.
const NO_RETRY: Duration = Duration::from_mins(10);
const NO_RETRY_UNDER_NOMAD: Duration = Duration::from_mins(90);
/// Nothing can undo a format, so its warning stays for long enough to be seen.
const FORMAT_WARNING: Duration = Duration::from_hours(1);

/// What makes retries one incident. It holds nothing that a restart of the agent changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub driver: String,
    pub volume: String,
    pub operation: Operation,
    /// The pod's UID. Nomad retries with a new allocation, so that is no part of it.
    pub workload: String,
}

impl Key {
    pub fn of(work: &Work) -> Self {
        let workload =
            layout::parse(&work.request.path).map(|path| path.pod_uid).unwrap_or_default();
        Self {
            driver: work.driver.clone(),
            volume: work.volume().to_owned(),
            operation: work.operation,
            workload: workload.to_owned(),
        }
    }

    pub fn is_for_volume(&self, other: &Self) -> bool {
        self.driver == other.driver && self.volume == other.volume
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Succeeded,
    WorkloadGone,
    NoRetry,
    Cleared,
}

impl Reason {
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Succeeded => ("succeeded", "the operation has succeeded"),
            Self::WorkloadGone => ("workload_gone", "nothing wants it any more"),
            Self::NoRetry => ("no_retry", "it has not been tried again"),
            Self::Cleared => ("cleared", "the wrong state no longer holds"),
        }
    }
}

pub struct Incident {
    /// The latest, whether or not it was written.
    pub event: api::Event,
    pub since: Moment,
    pub place: String,
    /// It is about how things stand, and not about a call that is retried.
    pub is_state: bool,
    /// `None` for one that something else ends.
    expires_after: Option<Duration>,
    last_seen: Moment,
    last_written: Moment,
    /// The folder that kubelet removes with the pod, who sees it, and whether it has been seen.
    pod_folder: Option<(String, Process, bool)>,
}

/// A verdict as an event that lacks only what the ledger knows.
pub struct Entry {
    pub key: Key,
    pub event: api::Event,
    pub public_summary: String,
    pub since: Moment,
    pub new_attempts: u32,
    pub place: String,
    pub is_state: bool,
    pub expires_after: Option<Duration>,
    pub pod_folder: Option<(String, Process)>,
}

pub struct Ledger {
    node: String,
    open: BTreeMap<Key, Incident>,
}

impl Ledger {
    pub fn new(node: &str) -> Self {
        Self { node: node.to_owned(), open: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn incidents(&self) -> impl Iterator<Item = (&Key, &Incident)> {
        self.open.iter()
    }

    pub fn since(&self, key: &Key) -> Option<Moment> {
        self.open.get(key).map(|incident| incident.since)
    }

    pub fn keys_where(&self, wanted: impl Fn(&Key, &Incident) -> bool) -> Vec<Key> {
        self.open
            .iter()
            .filter(|(key, incident)| wanted(key, incident))
            .map(|(key, _)| key.clone())
            .collect()
    }

    pub fn retried(&mut self, key: &Key, attempts: u32, now: Moment) {
        if let Some(incident) = self.open.get_mut(key) {
            incident.event.attempts = incident.event.attempts.saturating_add(attempts);
            incident.last_seen = now;
        }
    }

    fn id(&self, key: &Key) -> String {
        let parts = [&self.node, &key.driver, &key.volume, key.operation.name(), &key.workload];
        hex(&Sha256::digest(parts.join("\0"))[..8])
    }
}

impl Engine {
    pub(super) fn report(
        &mut self,
        id: WorkId,
        operation: Operation,
        state: State,
        facts: &Facts,
        verdict: Verdict,
    ) {
        let Some(work) = self.works.get(id) else { return };
        let event = self.event(work, &self.case(work, state, facts), &verdict);
        let is_own = operation == work.operation;
        let mut key = Key { operation, ..Key::of(work) };
        if operation == Operation::Format {
            key.workload.clear();
        }
        let entry = Entry {
            key,
            event,
            public_summary: verdict.finding.summary,
            since: match state {
                State::Succeeded => {
                    work.after.chowning.filter(|_| !is_own).map_or(self.now, |(first, _)| first)
                }
                _ => work.began,
            },
            new_attempts: if is_own { work.unreported_attempts } else { 0 },
            place: work.place().to_owned(),
            is_state: state == State::Succeeded,
            expires_after: Some(match operation {
                Operation::Format => FORMAT_WARNING,
                _ if work.is_nomads() => NO_RETRY_UNDER_NOMAD,
                _ => NO_RETRY,
            }),
            pod_folder: work
                .pod_folder()
                .filter(|_| operation != Operation::Format)
                .map(|folder| (folder, work.caller)),
        };
        if let Some(work) = self.works.get_mut(id).filter(|_| is_own) {
            work.unreported_attempts = 0;
        }
        self.enter(entry);
        self.pod_folders_found(facts);
    }

    pub(super) fn enter(&mut self, entry: Entry) {
        let Entry { key, mut event, public_summary, place, is_state, expires_after, .. } = entry;
        let before = self.ledger.open.remove(&key);
        if self.ledger.open.len() >= MAX_INCIDENTS {
            return self.outputs.push(Output::Lost(Loss::Table));
        }
        let since = before.as_ref().map_or(entry.since, |before| before.since);
        event.incident = self.ledger.id(&key);
        event.operation = key.operation.name().to_owned();
        event.since = before
            .as_ref()
            .map_or_else(|| self.calendar.date(since), |before| before.event.since.clone());
        event.attempts = before
            .as_ref()
            .map_or(0, |before| before.event.attempts)
            .saturating_add(entry.new_attempts)
            .max(1);

        let is_new_failure = before.as_ref().is_none_or(|before| before.event.cause != event.cause);
        let unchanged =
            before.as_ref().filter(|before| !is_new_failure && before.event.kind == event.kind);
        let last_written = unchanged
            .map(|before| before.last_written)
            .filter(|written| self.now - *written < REMINDER);
        if last_written.is_none() {
            self.outputs.push(Output::Event(
                Report { event: event.clone(), public_summary, is_new_failure }.into(),
            ));
        }
        if self.ledger.open.len() >= MAX_WITH_STEPS {
            event.steps_omitted += std::mem::take(&mut event.steps).len() as u32;
        }
        let was_seen = before.and_then(|before| before.pod_folder).is_some_and(|(.., seen)| seen);
        let pod_folder = entry.pod_folder.map(|(folder, caller)| (folder, caller, was_seen));
        let (last_seen, last_written) = (self.now, last_written.unwrap_or(self.now));
        self.ledger.open.insert(
            key,
            Incident {
                event,
                since,
                place,
                is_state,
                expires_after,
                last_seen,
                last_written,
                pod_folder,
            },
        );
    }

    /// `by` is the work whose success ends the incident.
    pub(super) fn resolve(&mut self, key: &Key, reason: Reason, by: Option<WorkId>) {
        let Some(Incident { event: last, since, .. }) = self.ledger.open.remove(key) else {
            return;
        };
        let (name, why) = reason.describe();
        let summary = format!("Resolved after {}: {why}.", spoken(self.now - since));
        let work = by.and_then(|id| self.works.get(id));
        let mut event = api::Event {
            time: self.calendar.date(self.now),
            kind: "resolved".to_owned(),
            reason: name.to_owned(),
            attempts: last.attempts.saturating_add(work.map_or(0, |work| work.unreported_attempts)),
            summary: format!("{summary} It was: {}", last.summary),
            advice: String::new(),
            call: work.and_then(|work| self.call_of(work)),
            steps: Vec::new(),
            steps_omitted: 0,
            incomplete: false,
            ..last.clone()
        };
        self.outputs.push(Output::Event(
            Report { event: event.clone(), public_summary: summary, is_new_failure: false }.into(),
        ));
        // `explain` still shows what it was.
        (event.advice, event.call, event.steps) = (last.advice, last.call, last.steps);
        self.history.keep(key, &event);
    }

    pub(super) fn give_up_abandoned(&mut self) {
        let is_forgotten = |work: &Work| {
            work.phase == Phase::Abandoned
                && work.open_calls.is_empty()
                && self.now - work.last_call >= NO_RETRY
        };
        for id in self.active_works(is_forgotten) {
            let key = self.works.get(id).map(Key::of);
            self.drop_work(id);
            key.into_iter().for_each(|key| self.resolve(&key, Reason::NoRetry, None));
        }
    }

    pub(super) fn expire_incidents(&mut self) {
        let expired = self.ledger.keys_where(|_, incident| {
            incident.expires_after.is_some_and(|limit| self.now - incident.last_seen >= limit)
        });
        expired.iter().for_each(|key| self.resolve(key, Reason::NoRetry, None));
    }

    pub(super) fn ask_for_pod_folders(&mut self) {
        let watched =
            || self.ledger.open.values().filter_map(|incident| incident.pod_folder.as_ref());
        let Some((_, caller, _)) = watched().next_back() else { return };
        let mut folders: Vec<String> = watched().map(|(folder, ..)| folder.clone()).collect();
        folders.sort();
        folders.dedup();
        let subject = Subject { volume: String::new(), path: "pods".to_owned(), asked: self.now };
        self.outputs.push(Output::Ask(
            subject,
            Survey { caller: Some(*caller), folders, ..Survey::default() }.into(),
        ));
    }

    pub(super) fn pod_folders_found(&mut self, facts: &Facts) {
        let exists: BTreeMap<&str, bool> =
            facts.folders.iter().map(|(folder, exists)| (&**folder, *exists)).collect();
        let mut gone = Vec::new();
        for (key, incident) in &mut self.ledger.open {
            match incident
                .pod_folder
                .as_mut()
                .map(|(folder, _, seen)| (exists.get(&**folder), seen))
            {
                Some((Some(true), seen)) => *seen = true,
                Some((Some(false), true)) => gone.push(key.clone()),
                _ => {}
            }
        }
        gone.iter().for_each(|key| self.workload_gone(key));
    }

    pub(super) fn workload_gone(&mut self, key: &Key) {
        let unwanted =
            self.active_works(|work| work.open_calls.is_empty() && Key::of(work) == *key);
        unwanted.into_iter().for_each(|work| self.drop_work(work));
        self.resolve(key, Reason::WorkloadGone, None);
    }
}
