//! The open incidents, and when a line is written or an Event is posted about each.
//!
//! This part stands alone: `mountscope cluster` uses it without an engine.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::debug;

use crate::api;
use crate::cause::{Cause, Confidence, Diagnosis, Kind};
use crate::csi::OperationKind;
use crate::history::History;
use crate::ids::Process;
use crate::journal::{Entry, OpenIncident};
use crate::loss::Loss;
use crate::output::{Output, Post};
use crate::time::{Calendar, Moment, Since, format_duration};
use crate::words::{clip, clip_advice, hex};
use crate::workload::Object;

const MAX_INCIDENTS: usize = 32768;
/// Beyond this many, an incident keeps its verdict but not its steps.
const MAX_WITH_STEPS: usize = 512;
const MAX_SUMMARY_BYTES: usize = 1536;
const REMINDER: Duration = Duration::from_mins(5);
/// The API server keeps an Event for an hour.
const POST_AGAIN: Duration = Duration::from_mins(40);

/// In a resolved incident's summary, this leads to its last one.
pub const IT_WAS: &str = " It was: ";

/// What makes retries one incident. It has nothing that a restart of the agent changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub driver: String,
    pub volume: String,
    pub operation: OperationKind,
    /// A pod's UID or a node's name, if the operation is done once for each.
    pub workload: String,
}

impl Key {
    pub fn is_for_volume(&self, other: &Self) -> bool {
        self.driver == other.driver && self.volume == other.volume
    }

    /// The key of an operation that is done once for this volume.
    pub fn for_volume(&self, operation: OperationKind) -> Self {
        Self { operation, workload: String::new(), ..self.clone() }
    }
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Succeeded,
    WorkloadGone,
    NoRetry,
    Cleared,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A call or a mount that is retried.
    Call,
    /// How things stand.
    #[default]
    State,
    /// A pod waits, and no call is made.
    Wait,
}

/// Where an Event goes, with only the names that its readers may know.
pub type Target = (Object, api::Volume);

/// What decides when an incident ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub origin: Origin,
    pub place: String,
    /// `None` for an incident that something else ends.
    pub expires_after: Option<Duration>,
    /// The directory that goes with the workload, and a process that sees it.
    pub workload_directory: Option<(String, Process)>,
    /// By this a restarted agent can tell that the operation succeeded meanwhile.
    pub left: Option<PathState>,
}

/// How a failed call left its path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathState {
    pub path: String,
    pub caller: Process,
    pub is_mounted: bool,
}

pub struct Report {
    pub key: Key,
    pub diagnosis: Diagnosis,
    /// From [`Incidents::event`], with the evidence added.
    pub event: api::Event,
    pub since: Since,
    pub new_attempts: u32,
    /// Records were lost, or the node could not be looked at.
    pub lacks_evidence: bool,
    pub scope: Scope,
}

impl Report {
    pub fn new(
        key: Key,
        diagnosis: Diagnosis,
        event: api::Event,
        since: Since,
        origin: Origin,
    ) -> Self {
        let scope = Scope { origin, ..Scope::default() };
        Self { key, diagnosis, event, since, new_attempts: 0, lacks_evidence: false, scope }
    }

    /// Whether it says less than the incident does, and nothing against it.
    fn is_weaker_than(&self, open: &Incident) -> bool {
        let Diagnosis { cause, kind, finding, also_possible } = &self.diagnosis;
        let allows_it =
            also_possible.contains(&open.cause) || (self.lacks_evidence && open.cause < *cause);
        // A hang changes as it goes on, and its latest state is the one to show.
        *kind == open.kind
            && *kind != Kind::Stalled
            && if *cause == open.cause {
                finding.confidence < open.confidence
            } else {
                cause.is_fallback() && allows_it
            }
    }
}

pub struct Incident {
    /// The latest, whether or not it was written.
    pub event: api::Event,
    pub cause: Cause,
    kind: Kind,
    confidence: Confidence,
    for_tenant: String,
    pub since: Since,
    pub scope: Scope,
    pub last_seen: Moment,
    last_written: Moment,
    /// The workload's directory has been seen to exist.
    had_directory: bool,
    posted: Vec<(Target, Moment)>,
    /// When it was taken from the journal, for as long as its evidence is from there.
    pub restored: Option<Moment>,
}

#[derive(Default)]
pub struct Incidents {
    node: String,
    pub calendar: Calendar,
    open: BTreeMap<Key, Incident>,
    pub(crate) history: History,
    outputs: Vec<Output>,
    pub(crate) keeps_journal: bool,
    /// Those that have changed since the journal was last told.
    unsaved: BTreeSet<Key>,
    last_sequence: u64,
}

/// The event as it is kept in the Kubernetes API, where tenants can read it.
fn without_evidence(event: &api::Event, volume: api::Volume, summary: &str) -> api::Event {
    let call = event.call.as_ref().map(|call| api::Call {
        method: call.method.clone(),
        code: call.code.clone(),
        ..api::Call::default()
    });
    let (summary, volume) = (summary.to_owned(), Some(volume));
    api::Event { summary, volume, call, steps: Vec::new(), steps_omitted: 0, ..event.clone() }
}

fn post((object, volume): Target, event: &api::Event, summary: &str) -> Output {
    Output::Post(Post { object, event: without_evidence(event, volume, summary) }.into())
}

impl Incidents {
    pub fn new(node: String) -> Self {
        Self { node, ..Self::default() }
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    pub fn get(&self, key: &Key) -> Option<&Incident> {
        self.open.get(key)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Incident> {
        self.open.values()
    }

    pub fn has(&self, key: &Key, origin: Origin) -> bool {
        self.get(key).is_some_and(|incident| incident.scope.origin == origin)
    }

    pub fn keys_where(&self, wanted: impl Fn(&Key, &Incident) -> bool) -> Vec<Key> {
        self.open.iter().filter(|(key, own)| wanted(key, own)).map(|(key, _)| key.clone()).collect()
    }

    /// Each one's latest event without its steps, and its age.
    pub fn list(&self, now: Moment) -> (Vec<api::Event>, Vec<Duration>) {
        let entry = |own: &Incident| {
            (api::Event { steps: Vec::new(), ..own.event.clone() }, own.since.age(now))
        };
        self.all().map(entry).unzip()
    }

    /// Each open incident without its evidence, once for each workload that it holds up. Data at
    /// risk comes first and then the oldest, for a reader that cannot take them all.
    pub fn for_snapshot(&self, now: Moment) -> Vec<api::Event> {
        let mut incidents: Vec<&Incident> = self.all().collect();
        incidents.sort_by_key(|open| (!open.cause.endangers_data(), Reverse(open.since.age(now))));
        let mut lines = Vec::new();
        for Incident { event, posted, for_tenant, .. } in incidents {
            let mut volumes: Vec<_> = posted.iter().map(|((_, names), _)| names.clone()).collect();
            volumes.dedup();
            if volumes.is_empty() {
                volumes.push(event.volume.clone().unwrap_or_default());
            }
            lines.extend(
                volumes.into_iter().map(|names| without_evidence(event, names, for_tenant)),
            );
        }
        lines
    }

    /// It follows the wall clock so that it also rises across a restart, but never steps back with it.
    fn next_sequence(&mut self, now: Moment) -> u64 {
        self.last_sequence =
            self.last_sequence.saturating_add(1).max(self.calendar.unix_micros(now));
        self.last_sequence
    }

    pub fn id(&self, key: &Key) -> String {
        let parts = [&self.node, &key.driver, &key.volume, key.operation.as_ref(), &key.workload];
        hex(&Sha256::digest(parts.join("\0"))[..8])
    }

    pub(crate) fn blank_event(&self, now: Moment, kind: Kind, volume: api::Volume) -> api::Event {
        let (time, node, kind) = (self.calendar.date(now), self.node.clone(), kind.to_string());
        api::Event {
            schema: api::SCHEMA,
            time,
            node,
            kind,
            volume: Some(volume),
            ..api::Event::default()
        }
    }

    pub fn event(&self, now: Moment, volume: api::Volume, diagnosis: &Diagnosis) -> api::Event {
        api::Event {
            cause: diagnosis.cause.to_string(),
            confidence: diagnosis.finding.confidence.to_string(),
            also_possible: diagnosis.also_possible.iter().map(Cause::to_string).collect(),
            summary: clip(&diagnosis.finding.for_operator, MAX_SUMMARY_BYTES),
            advice: clip_advice(&diagnosis.finding.advice, MAX_SUMMARY_BYTES),
            ..self.blank_event(now, diagnosis.kind, volume)
        }
    }

    /// Opens or updates an incident. Follow it with [`Self::post`].
    pub fn report(&mut self, now: Moment, mut report: Report) {
        if let Some(open) = self.open.get(&report.key).filter(|open| report.is_weaker_than(open)) {
            debug!(
                "{}: {} is withheld, as the incident has better evidence for {}",
                report.key.volume, report.diagnosis.cause, open.cause
            );
            report.event = api::Event { time: report.event.time, ..open.event.clone() };
            let Diagnosis { cause, finding, .. } = &mut report.diagnosis;
            (*cause, finding.confidence, finding.for_tenant) =
                (open.cause, open.confidence, open.for_tenant.clone());
        }
        let Report {
            key,
            diagnosis: Diagnosis { cause, kind, finding, .. },
            mut event,
            since,
            scope,
            ..
        } = report;
        let before = self.open.remove(&key);
        if self.open.len() >= MAX_INCIDENTS {
            return self.outputs.push(Output::Lost(Loss::Table));
        }
        let since = before.as_ref().map_or(since, |before| before.since);
        let earlier = before.as_ref().map(|before| &before.event);
        // The steps that led to a wrong state cannot be seen again.
        let inherits = |own: &&Incident| {
            own.restored.is_some() && own.cause == cause && scope.origin == Origin::State
        };
        let inherited = before.as_ref().filter(inherits).filter(|_| event.steps.is_empty());
        if let Some(Incident { event: own, .. }) = inherited {
            (event.steps, event.call) = (own.steps.clone(), own.call.clone());
        }
        let restored = inherited.and_then(|own| own.restored);
        (event.incident, event.operation) = (self.id(&key), key.operation.to_string());
        event.since = earlier.map_or_else(|| self.calendar.date(since), |own| own.since.clone());
        event.attempts =
            earlier.map_or(0, |own| own.attempts).saturating_add(report.new_attempts).max(1);

        let is_new_failure = before.as_ref().is_none_or(|before| before.cause != cause);
        // Confidence is news where it decides whether somebody is paged.
        let now_pages =
            |before: &Incident| cause.endangers_data() && before.confidence < finding.confidence;
        let unchanged =
            before.as_ref().filter(|own| !is_new_failure && own.kind == kind && !now_pages(own));
        let last_written = unchanged.map(|own| own.last_written).filter(|at| now - *at < REMINDER);
        // The advice changes with what is known, where the summary changes with every second.
        let is_as_posted = unchanged.is_some_and(|before| before.event.advice == event.advice);
        event.sequence = match earlier {
            Some(earlier) if last_written.is_some() && is_as_posted => earlier.sequence,
            _ => {
                self.note_unsaved(&key);
                self.next_sequence(now)
            }
        };
        if last_written.is_none() {
            self.outputs.push(Output::Event { event: event.clone().into(), is_new_failure });
        }
        if self.open.len() >= MAX_WITH_STEPS {
            event.steps_omitted += std::mem::take(&mut event.steps).len() as u32;
        }
        let (had_directory, posted) =
            before.map_or((false, Vec::new()), |own| (own.had_directory, own.posted));
        let incident = Incident {
            event,
            cause,
            kind,
            confidence: finding.confidence,
            for_tenant: clip(&finding.for_tenant, MAX_SUMMARY_BYTES),
            since,
            scope,
            last_seen: now,
            last_written: last_written.unwrap_or(now),
            had_directory,
            posted: if is_as_posted { posted } else { Vec::new() },
            restored,
        };
        self.open.insert(key, incident);
    }

    pub(crate) fn note_unsaved(&mut self, key: &Key) {
        if self.keeps_journal {
            self.unsaved.insert(key.clone());
        }
    }

    /// Without their volumes' paths, which this part does not know.
    pub(crate) fn take_unsaved(&mut self) -> Vec<OpenIncident> {
        let save = |key: Key| {
            let own = self.open.get(&key)?;
            Some(OpenIncident {
                key,
                event: own.event.clone(),
                for_tenant: own.for_tenant.clone(),
                scope: own.scope.clone(),
                had_directory: own.had_directory,
                targets: own.posted.iter().map(|(target, _)| target.clone()).collect(),
                paths: Vec::new(),
                sizes: None,
            })
        };
        std::mem::take(&mut self.unsaved).into_iter().filter_map(save).collect()
    }

    /// Opens it as it was, and writes its line again, since a new log does not have it. `None` if a
    /// later release has saved something that this one does not know.
    pub(crate) fn restore(&mut self, saved: &OpenIncident, now: Moment) -> Option<Cause> {
        let OpenIncident { key, event, .. } = saved;
        self.last_sequence = self.last_sequence.max(event.sequence);
        let (time, sequence) = (self.calendar.date(now), self.next_sequence(now));
        let incident = Incident {
            event: api::Event { time, sequence, ..event.clone() },
            cause: event.cause.parse().ok().filter(|_| self.open.len() < MAX_INCIDENTS)?,
            kind: event.kind.parse().ok()?,
            confidence: event.confidence.parse().ok()?,
            for_tenant: saved.for_tenant.clone(),
            since: self.calendar.since(&event.since, now),
            scope: saved.scope.clone(),
            last_seen: now,
            last_written: now,
            had_directory: saved.had_directory,
            posted: Vec::new(),
            restored: Some(now),
        };
        let (cause, event) = (incident.cause, incident.event.clone().into());
        self.outputs.push(Output::Event { event, is_new_failure: false });
        self.open.insert(key.clone(), incident);
        self.post(key, saved.targets.clone(), now);
        Some(cause)
    }

    pub(crate) fn journal(&mut self, entry: impl FnOnce() -> Entry) {
        if self.keeps_journal {
            self.outputs.push(Output::Journal(entry().into()));
        }
    }

    /// Keeps an operation that went well, for `explain`.
    pub(crate) fn remember(&mut self, slot: &str, event: api::Event) {
        self.history.keep(slot, &event);
        self.journal(|| Entry::Succeeded { event });
    }

    /// The incident goes on, with nothing new to say.
    pub(crate) fn prolong(&mut self, key: &Key, attempts: u32, now: Moment) {
        if let Some(incident) = self.open.get_mut(key) {
            incident.event.attempts = incident.event.attempts.saturating_add(attempts);
            incident.last_seen = now;
        }
    }

    /// A call that fails because of the incident becomes part of it.
    pub(crate) fn join(&mut self, key: &Key, call: Option<api::Call>, attempts: u32, now: Moment) {
        self.prolong(key, attempts, now);
        if let Some(incident) = self.open.get_mut(key) {
            incident.event.call = call;
        }
    }

    pub(crate) fn names_mut(&mut self, key: &Key) -> Option<&mut api::Volume> {
        self.open.get_mut(key)?.event.volume.as_mut()
    }

    /// Posts an Event on each target that does not have it yet.
    pub fn post(&mut self, key: &Key, targets: Vec<Target>, now: Moment) {
        let Some(Incident { event, for_tenant, posted, .. }) = self.open.get_mut(key) else {
            return;
        };
        posted.retain(|((object, _), at)| {
            now - *at < POST_AGAIN && targets.iter().any(|(own, _)| own == object)
        });
        for target in targets {
            if posted.iter().all(|((object, _), _)| *object != target.0) {
                posted.push((target.clone(), now));
                self.outputs.push(post(target, event, for_tenant));
                self.unsaved.extend(self.keeps_journal.then(|| key.clone()));
            }
        }
    }

    /// For an incident whose Event an earlier run of the agent has posted.
    pub(crate) fn note_posted(&mut self, key: &Key, targets: Vec<Target>, now: Moment) {
        if let Some(incident) = self.open.get_mut(key) {
            incident.posted.extend(targets.into_iter().map(|target| (target, now)));
        }
    }

    /// Takes in which directories exist, and returns the incidents whose workloads' have gone.
    pub(crate) fn directories_found(&mut self, found: &[(String, bool)]) -> Vec<Key> {
        let exists: BTreeMap<&String, bool> =
            found.iter().map(|(path, exists)| (path, *exists)).collect();
        let mut gone = Vec::new();
        for (key, own) in self.open.iter_mut().take_while(|_| !exists.is_empty()) {
            match own.scope.workload_directory.as_ref().and_then(|(path, _)| exists.get(path)) {
                Some(true) if !own.had_directory => {
                    own.had_directory = true;
                    self.unsaved.extend(self.keeps_journal.then(|| key.clone()));
                }
                Some(false) if own.had_directory => gone.push(key.clone()),
                _ => {}
            }
        }
        gone
    }

    pub fn resolve(&mut self, key: &Key, reason: Reason, now: Moment) {
        self.resolve_by(key, reason, now, None, 0);
    }

    /// With the call that ends the incident, and its attempts that no line has counted.
    pub(crate) fn resolve_by(
        &mut self,
        key: &Key,
        reason: Reason,
        now: Moment,
        call: Option<api::Call>,
        attempts: u32,
    ) {
        let Some(Incident { event: last, since, posted, .. }) = self.open.remove(key) else {
            return;
        };
        let why = match reason {
            Reason::Succeeded => "the operation has succeeded",
            Reason::WorkloadGone => "the workload has gone, or no longer waits for this",
            Reason::NoRetry => "the operation has not been retried",
            Reason::Cleared => "the problem is gone",
        };
        debug!("{}: {} is resolved, as {why}", key.volume, last.cause);
        let summary = format!("Resolved after {}: {why}.", format_duration(since.age(now)));
        let mut event = api::Event {
            time: self.calendar.date(now),
            sequence: self.next_sequence(now),
            kind: Kind::Resolved.to_string(),
            reason: reason.to_string(),
            attempts: last.attempts.saturating_add(attempts),
            summary: format!("{summary}{IT_WAS}{}", last.summary),
            advice: String::new(),
            call,
            steps: Vec::new(),
            steps_omitted: 0,
            incomplete: false,
            ..last.clone()
        };
        self.outputs.push(Output::Event { event: event.clone().into(), is_new_failure: false });
        self.outputs.extend(posted.into_iter().map(|(target, _)| post(target, &event, &summary)));
        // `explain` still shows what it was.
        (event.advice, event.call, event.steps) = (last.advice, last.call, last.steps);
        self.history.keep(&last.incident, &event);
        self.journal(|| Entry::Resolved { event });
    }
}
