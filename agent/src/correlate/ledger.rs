//! The open incidents, and when a line is written about each.

use std::collections::BTreeMap;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::work::{Work, WorkId};
use super::{Engine, Output, Post, Report};
use crate::api;
use crate::diagnose::Verdict;
use crate::model::csi::Operation;
use crate::model::layout;
use crate::model::loss::Loss;
use crate::model::observation::Process;
use crate::model::time::{Moment, Since, spoken};
use crate::model::words::hex;
use crate::model::workload::Object;

const MAX_INCIDENTS: usize = 32768;
/// Beyond this many, an incident keeps its verdict but not its steps.
const MAX_WITH_STEPS: usize = 512;
const REMINDER: Duration = Duration::from_mins(5);
/// The API server keeps an Event for an hour.
const POST_AGAIN: Duration = Duration::from_mins(40);

/// In a resolved incident's summary, this leads to its last one.
pub const IT_WAS: &str = " It was: ";

/// What makes retries one incident. It holds nothing that a restart of the agent changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub driver: String,
    pub volume: String,
    pub operation: Operation,
    /// A pod's UID or a node's name. Nomad retries with a new allocation, so that is no part of it.
    pub workload: String,
}

impl Key {
    pub(super) fn of(work: &Work) -> Self {
        let workload =
            layout::parse(&work.request.path).map_or(&*work.request.node, |path| path.pod_uid);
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
            Self::Cleared => ("cleared", "what was reported no longer holds"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A call or a mount that is retried.
    Call,
    /// How things stand.
    State,
    /// A pod waits, and no call is made.
    Wait,
}

/// Where an Event goes, with only the names that its readers may know.
pub type Target = (Object, api::Volume);

pub struct Incident {
    /// The latest, whether or not it was written.
    pub event: api::Event,
    /// How much of its summary a tenant may read.
    public_len: usize,
    pub since: Since,
    pub place: String,
    pub origin: Origin,
    /// `None` for one that something else ends.
    pub expires_after: Option<Duration>,
    pub last_seen: Moment,
    last_written: Moment,
    /// The folder that kubelet removes with the pod, who sees it, and whether it has been seen.
    pub pod_folder: Option<(String, Process, bool)>,
    posted: Vec<(Target, Moment)>,
}

/// A verdict as an event that lacks only what the ledger knows.
pub struct Entry {
    pub key: Key,
    pub event: api::Event,
    pub public_len: usize,
    pub since: Since,
    pub origin: Origin,
    pub new_attempts: u32,
    pub place: String,
    pub expires_after: Option<Duration>,
    pub pod_folder: Option<(String, Process)>,
    /// Beside the pods that use the volume.
    pub targets: Vec<Target>,
}

impl Entry {
    /// `public_summary` is what the event's summary starts with.
    pub fn new(
        key: Key,
        event: api::Event,
        public_summary: String,
        since: Since,
        origin: Origin,
    ) -> Self {
        let public_len =
            event.summary.bytes().zip(public_summary.bytes()).take_while(|(a, b)| a == b).count();
        Self {
            key,
            event,
            public_len,
            since,
            origin,
            new_attempts: 0,
            place: String::new(),
            expires_after: None,
            pod_folder: None,
            targets: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub open: BTreeMap<Key, Incident>,
}

impl Ledger {
    pub fn get(&self, key: &Key) -> Option<&Incident> {
        self.open.get(key)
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
}

/// The event without its evidence.
fn post((object, volume): Target, event: &api::Event, summary: &str) -> Output {
    let call = event.call.as_ref().map(|call| api::Call {
        method: call.method.clone(),
        code: call.code.clone(),
        ..api::Call::default()
    });
    let event = api::Event {
        summary: summary.to_owned(),
        volume: Some(volume),
        call,
        steps: Vec::new(),
        steps_omitted: 0,
        ..event.clone()
    };
    Output::Post(Post { object, event }.into())
}

impl Engine {
    pub(super) fn enter(&mut self, entry: Entry) {
        let Entry { key, mut event, public_len, place, origin, expires_after, .. } = entry;
        let before = self.ledger.open.remove(&key);
        if self.ledger.open.len() >= MAX_INCIDENTS {
            return self.outputs.push(Output::Lost(Loss::Table));
        }
        let since = before.as_ref().map_or(entry.since, |before| before.since);
        let id =
            [&self.settings.node, &key.driver, &key.volume, key.operation.name(), &key.workload]
                .join("\0");
        event.incident = hex(&Sha256::digest(id)[..8]);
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
            self.outputs
                .push(Output::Event(Report { event: event.clone(), is_new_failure }.into()));
        }
        if self.ledger.open.len() >= MAX_WITH_STEPS {
            event.steps_omitted += std::mem::take(&mut event.steps).len() as u32;
        }
        // The advice changes with what is known, where the summary changes with every second.
        let is_as_posted = unchanged.is_some_and(|before| before.event.advice == event.advice);
        let (was_seen, posted) = before.map_or((false, Vec::new()), |before| {
            (before.pod_folder.is_some_and(|(.., seen)| seen), before.posted)
        });
        let incident = Incident {
            event,
            public_len,
            since,
            place,
            origin,
            expires_after,
            last_seen: self.now,
            last_written: last_written.unwrap_or(self.now),
            pod_folder: entry.pod_folder.map(|(folder, caller)| (folder, caller, was_seen)),
            posted: if is_as_posted { posted } else { Vec::new() },
        };
        self.ledger.open.insert(key.clone(), incident);
        self.post_to(&key, entry.targets);
    }

    /// A pod may become known after its volume has failed.
    pub(super) fn rename_and_post(&mut self, key: &Key) {
        if let Some(volume) =
            self.ledger.open.get_mut(key).and_then(|incident| incident.event.volume.as_mut())
        {
            self.pods.name(volume);
        }
        self.post_to(key, Vec::new());
    }

    fn post_to(&mut self, key: &Key, mut targets: Vec<Target>) {
        let Some(Incident { event, public_len, posted, .. }) = self.ledger.open.get_mut(key) else {
            return;
        };
        targets.extend(event.volume.iter().flat_map(|volume| self.pods.targets(key, volume)));
        posted.retain(|((object, _), at)| {
            self.now - *at < POST_AGAIN && targets.iter().any(|(own, _)| own == object)
        });
        for target in targets {
            if posted.iter().all(|((object, _), _)| *object != target.0) {
                posted.push((target.clone(), self.now));
                self.outputs.push(post(
                    target,
                    event,
                    &event.summary[..event.summary.floor_char_boundary(*public_len)],
                ));
            }
        }
    }

    /// `by` is the work whose success ends the incident.
    pub(super) fn resolve(&mut self, key: &Key, reason: Reason, by: Option<WorkId>) {
        let Some(Incident { event: last, since, posted, .. }) = self.ledger.open.remove(key) else {
            return;
        };
        let (name, why) = reason.describe();
        let summary = format!("Resolved after {}: {why}.", spoken(since.age(self.now)));
        let work = by.and_then(|id| self.works.get(id));
        let mut event = api::Event {
            time: self.calendar.date(self.now),
            kind: "resolved".to_owned(),
            reason: name.to_owned(),
            attempts: last.attempts.saturating_add(work.map_or(0, |work| work.unreported_attempts)),
            summary: format!("{summary}{IT_WAS}{}", last.summary),
            advice: String::new(),
            call: work.and_then(|work| self.call_of(work)),
            steps: Vec::new(),
            steps_omitted: 0,
            incomplete: false,
            ..last.clone()
        };
        self.outputs
            .push(Output::Event(Report { event: event.clone(), is_new_failure: false }.into()));
        self.outputs.extend(posted.into_iter().map(|(target, _)| post(target, &event, &summary)));
        // `explain` still shows what it was.
        (event.advice, event.call, event.steps) = (last.advice, last.call, last.steps);
        self.history.keep(key, &event);
    }

    /// For a problem that was found outside the engine. The first target's names are the event's.
    pub fn raise(
        &mut self,
        key: Key,
        node: &str,
        verdict: Verdict,
        age: Duration,
        targets: Vec<Target>,
    ) {
        let volume = targets.first().map(|(_, volume)| volume.clone()).unwrap_or_default();
        let event = api::Event { node: node.to_owned(), ..self.verdict_event(volume, &verdict) };
        let since = Since { at: self.now, before: age };
        self.enter(Entry {
            targets,
            ..Entry::new(key, event, verdict.finding.summary, since, Origin::State)
        });
    }

    pub fn clear(&mut self, key: &Key, reason: Reason) {
        self.resolve(key, reason, None);
    }
}
