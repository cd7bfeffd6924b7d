//! The open incidents, and when a line is written or an Event is posted about each.
//!
//! [`Incidents::sync`] is the one place where an incident opens, changes or ends.

mod condition;
pub mod history;
mod incident;
pub mod search;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tracing::debug;

pub use self::condition::{Condition, Proof, Report};
use self::history::History;
pub use self::incident::Incident;
use self::incident::without_evidence;
use crate::api;
use crate::cause::{Cause, Diagnosis, Kind};
use crate::causes::about;
use crate::csi::OperationKind;
use crate::input::journal::{Entry, OpenIncident};
use crate::input::key::{Key, Origin, Target};
use crate::input::loss::Loss;
use crate::output::{Output, Post};
use crate::time::{Calendar, Moment, format_duration};
use crate::words::{clip, clip_advice};

const MAX_INCIDENTS: usize = 32768;
/// Beyond this many, an incident keeps its verdict but not its steps.
const MAX_WITH_STEPS: usize = 512;
const MAX_LAPSED: usize = 256;
const MAX_SUMMARY_BYTES: usize = 1536;
const REMINDER: Duration = Duration::from_mins(5);
/// The API server keeps an Event for an hour.
const POST_AGAIN: Duration = Duration::from_mins(40);

/// In a resolved incident's summary, this leads to its last one.
pub const IT_WAS: &str = " It was: ";

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Succeeded,
    WorkloadGone,
    NoRetry,
    Cleared,
}

/// `reporter` is a node's name, or empty for `mountscope cluster`.
pub(crate) fn incident_id(reporter: &str, key: &Key) -> String {
    let parts = [reporter, &key.driver, &key.volume, key.operation.as_ref(), &key.workload];
    hex::encode(&Sha256::digest(parts.join("\0"))[..8])
}

/// Without its time and its node.
pub(crate) fn event_of(diagnosis: &Diagnosis, volume: api::Volume) -> api::Event {
    let (remedy, advice) = diagnosis.finding.remedy(&volume);
    api::Event {
        schema: api::SCHEMA,
        kind: diagnosis.kind.to_string(),
        cause: diagnosis.cause.to_string(),
        confidence: diagnosis.finding.confidence.to_string(),
        also_possible: diagnosis.also_possible.iter().map(Cause::to_string).collect(),
        summary: clip(&diagnosis.finding.for_operator, MAX_SUMMARY_BYTES),
        advice: clip_advice(&advice, MAX_SUMMARY_BYTES),
        remedy,
        volume: Some(volume),
        ..api::Event::default()
    }
}

#[derive(Default)]
pub struct Incidents {
    node: String,
    calendar: Calendar,
    open: BTreeMap<Key, Incident>,
    /// These no longer page, but nothing has shown them to be over.
    lapsed: BTreeMap<Key, Incident>,
    history: History,
    outputs: Vec<Output>,
    keeps_journal: bool,
    /// Those that have changed since the journal was last told.
    unsaved: BTreeSet<Key>,
    last_sequence: u64,
}

impl Incidents {
    pub fn new(node: String) -> Self {
        Self { node, ..Self::default() }
    }

    pub fn handle_clock(&mut self, calendar: Calendar) {
        self.calendar = calendar;
    }

    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// The open one.
    pub fn get(&self, key: &Key) -> Option<&Incident> {
        self.open.get(key)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = (&Key, &Incident)> {
        self.open.iter()
    }

    /// The open ones and those that have lapsed: all that evidence can still end.
    pub fn unresolved(&self) -> impl Iterator<Item = (&Key, &Incident)> {
        self.open.iter().chain(&self.lapsed)
    }

    pub fn is_unresolved(&self, key: &Key) -> bool {
        self.open.contains_key(key) || self.lapsed.contains_key(key)
    }

    pub fn has(&self, key: &Key, origin: Origin) -> bool {
        self.get(key).is_some_and(|incident| incident.scope.origin == origin)
    }

    /// Each open one's latest event without its steps, and its age.
    pub fn list(&self, now: Moment) -> (Vec<api::Event>, Vec<Duration>) {
        let entry = |open: &Incident| {
            (api::Event { steps: Vec::new(), ..open.event.clone() }, open.since.age(now))
        };
        self.open.values().map(entry).unzip()
    }

    /// For `explain`: the unresolved ones, and what is over.
    pub(crate) fn shown(&self, now: Moment) -> (Vec<api::Event>, Vec<api::Event>) {
        let unresolved: Vec<_> =
            self.unresolved().map(|(_, incident)| incident.shown(now)).collect();
        let ids: BTreeSet<&String> = unresolved.iter().map(|event| &event.incident).collect();
        let past = self.history.events().filter(|event| !ids.contains(&event.incident)).collect();
        (unresolved, past)
    }

    /// Each open incident without its evidence, once for each workload that it holds up. For a reader
    /// that cannot take them all, data at risk comes first, and then each namespace's oldest in turn.
    pub fn for_snapshot(&self, now: Moment) -> Vec<api::Event> {
        let mut oldest_first: Vec<&Incident> = self.open.values().collect();
        oldest_first.sort_by_key(|open| Reverse(open.since.age(now)));
        let (mut counts, mut incidents) = (BTreeMap::new(), Vec::new());
        for open in oldest_first {
            let turn =
                counts.entry(open.event.volume.as_ref().map(|names| &names.namespace)).or_insert(0);
            *turn += 1;
            incidents.push((*turn, open));
        }
        incidents.sort_by_key(|(turn, open)| (!about(open.cause).endangers_data, *turn));
        let mut lines = Vec::new();
        for (_, Incident { event, posted, for_tenant, .. }) in incidents {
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

    /// A restored incident keeps its id, even if the node has been renamed.
    pub fn id(&self, key: &Key) -> String {
        if let Some(known) = self.open.get(key).or(self.lapsed.get(key)) {
            return known.event.incident.clone();
        }
        incident_id(&self.node, key)
    }

    pub(crate) fn blank_event(&self, now: Moment, kind: Kind, volume: api::Volume) -> api::Event {
        api::Event {
            schema: api::SCHEMA,
            time: self.calendar.date(now),
            node: self.node.clone(),
            kind: kind.to_string(),
            volume: Some(volume),
            ..api::Event::default()
        }
    }

    pub fn event(&self, now: Moment, volume: api::Volume, diagnosis: &Diagnosis) -> api::Event {
        api::Event {
            time: self.calendar.date(now),
            node: self.node.clone(),
            ..event_of(diagnosis, volume)
        }
    }

    /// Brings the subject's incident in line with its condition. Follow `Holds` with [`Self::post`].
    pub fn sync(&mut self, key: &Key, condition: Condition, now: Moment) {
        match condition {
            Condition::Holds(report) => self.update(key, *report, now),
            Condition::StillHolds { attempts, call } => {
                let Some(open) = self.open.get_mut(key) else { return };
                open.event.attempts = open.event.attempts.saturating_add(attempts);
                open.event.call = call.map(|call| *call).or(open.event.call.take());
                (open.last_seen, open.doubt) = (now, "");
            }
            Condition::Cleared(proof) => {
                let reason = if proof.has_succeeded { Reason::Succeeded } else { Reason::Cleared };
                self.end(key, reason, *proof, now);
            }
            Condition::Gone => {
                let by = "the workload has gone, or no longer waits for this";
                let proof = Proof { by, has_succeeded: false, call: None, attempts: 0 };
                self.end(key, Reason::WorkloadGone, proof, now);
            }
            Condition::NotKnown { why, patience } => {
                let Some(open) = self.open.get_mut(key) else { return };
                open.doubt = why;
                if patience.is_some_and(|patience| now - open.last_seen >= patience) {
                    self.lapse(key, now);
                }
            }
        }
    }

    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    pub(crate) fn resume_after(&mut self, sequence: u64) {
        self.last_sequence = self.last_sequence.max(sequence);
    }

    /// It follows the wall clock so that it rises even where there is no journal, but never steps back with it.
    fn next_sequence(&mut self, now: Moment) -> u64 {
        self.last_sequence =
            self.last_sequence.saturating_add(1).max(self.calendar.unix_micros(now));
        self.last_sequence
    }

    fn update(&mut self, key: &Key, mut report: Report, now: Moment) {
        if let Some(open) = self.open.get(key).filter(|open| open.outweighs(&report)) {
            debug!(
                "{}: {} is withheld, as the incident has better evidence for {}",
                key.volume, report.diagnosis.cause, open.cause
            );
            report.event = api::Event { time: report.event.time, ..open.event.clone() };
            let Diagnosis { cause, finding, .. } = &mut report.diagnosis;
            (*cause, finding.confidence) = (open.cause, open.confidence);
            finding.for_tenant.clone_from(&open.for_tenant);
            report.lacks_evidence = open.lacks_evidence;
        }
        let Report { diagnosis, mut event, since, as_of, new_attempts, lacks_evidence, scope } =
            report;
        let Diagnosis { cause, kind, finding, .. } = diagnosis;
        (event.incident, event.operation) = (self.id(key), key.operation.to_string());
        let before = self.open.remove(key);
        if self.open.len() >= MAX_INCIDENTS {
            return self.outputs.push(Output::Lost(Loss::Table));
        }
        self.lapsed.remove(key);
        (event.since, event.attempts) = (self.calendar.date(since), new_attempts.max(1));
        let mut incident = Incident {
            event,
            cause,
            kind,
            since,
            scope,
            as_of: as_of.unwrap_or(now),
            is_restored: false,
            had_directory: false,
            confidence: finding.confidence,
            lacks_evidence,
            for_tenant: clip(&finding.for_tenant, MAX_SUMMARY_BYTES),
            has_old_steps: false,
            doubt: "",
            last_seen: now,
            last_written: now,
            posted: Vec::new(),
        };
        let is_new_failure = before.as_ref().is_none_or(|before| before.cause != cause);
        let (mut is_written, mut is_news) = (true, true);
        if let Some(before) = before {
            // Confidence is news where it decides whether somebody is paged.
            let now_pages = about(cause).endangers_data && before.confidence < incident.confidence;
            let is_same = !is_new_failure && before.kind == kind && !now_pages;
            // The summary is not compared, as it changes with every second.
            let is_as_posted = is_same
                && before.event.advice == incident.event.advice
                && !incident.knows_more_than(&before);
            let has_new_names = before.event.remedy != incident.event.remedy;
            is_written = !is_same || now - before.last_written >= REMINDER;
            is_news = is_written || !is_as_posted || has_new_names;
            if !is_written {
                incident.last_written = before.last_written;
            }
            incident.continue_from(before, new_attempts, is_as_posted);
        }
        if is_news {
            incident.event.sequence = self.next_sequence(now);
            self.note_unsaved(key);
        }
        if is_written {
            self.outputs
                .push(Output::Event { event: incident.event.clone().into(), is_new_failure });
        }
        if self.open.len() >= MAX_WITH_STEPS {
            incident.event.steps_omitted += std::mem::take(&mut incident.event.steps).len() as u32;
        }
        self.open.insert(key.clone(), incident);
    }

    /// Writes and posts the `resolved` line, and returns it.
    fn announce_end(
        &mut self,
        incident: &Incident,
        reason: Reason,
        proof: Proof,
        now: Moment,
    ) -> api::Event {
        let (last, age) = (&incident.event, format_duration(incident.since.age(now)));
        let summary = match reason {
            Reason::NoRetry => format!("No longer reported after {age}: {}.", proof.by),
            _ => format!("Resolved after {age}: {}.", proof.by),
        };
        let event = api::Event {
            time: self.calendar.date(now),
            sequence: self.next_sequence(now),
            kind: Kind::Resolved.to_string(),
            reason: reason.to_string(),
            attempts: last.attempts.saturating_add(proof.attempts),
            summary: format!("{summary}{IT_WAS}{}", last.summary),
            advice: String::new(),
            remedy: Vec::new(),
            call: proof.call,
            steps: Vec::new(),
            steps_omitted: 0,
            incomplete: false,
            ..last.clone()
        };
        self.outputs.push(Output::Event { event: event.clone().into(), is_new_failure: false });
        for ((object, names), _) in incident.posted.iter().cloned() {
            let event = without_evidence(&event, names, &summary);
            self.outputs.push(Output::Post(Post { object, event }.into()));
        }
        event
    }

    fn end(&mut self, key: &Key, reason: Reason, proof: Proof, now: Moment) {
        let Some(incident) = self.open.remove(key).or_else(|| self.lapsed.remove(key)) else {
            return;
        };
        debug!("{}: {} is resolved, as {}", key.volume, incident.cause, proof.by);
        let end = self.announce_end(&incident, reason, proof, now);
        self.archive(incident, end);
    }

    /// With what it was, which `explain` still shows.
    fn archive(&mut self, Incident { event: last, .. }: Incident, end: api::Event) {
        let api::Event { advice, remedy, call, steps, incident, .. } = last;
        let event = api::Event { advice, remedy, call, steps, ..end };
        self.history.keep(&incident, &event);
        self.journal(|| Entry::Resolved { event });
    }

    fn lapse(&mut self, key: &Key, now: Moment) {
        let Some(incident) = self.open.remove(key) else { return };
        debug!("{}: {} stops paging, as {}", key.volume, incident.cause, incident.doubt);
        let proof = Proof { by: incident.doubt, has_succeeded: false, call: None, attempts: 0 };
        self.announce_end(&incident, Reason::NoRetry, proof, now);
        self.lapsed.insert(key.clone(), incident);
        self.note_unsaved(key);
        self.forget_oldest_lapsed(now);
    }

    /// A lost filesystem is the last to be forgotten.
    fn forget_oldest_lapsed(&mut self, now: Moment) {
        if self.lapsed.len() <= MAX_LAPSED {
            return;
        }
        let rank = |(key, lapsed): &(&Key, &Incident)| {
            (key.operation == OperationKind::Format, lapsed.last_seen)
        };
        let oldest = self.lapsed.iter().min_by_key(rank).map(|(key, _)| key.clone());
        if let Some(incident) = oldest.and_then(|key| self.lapsed.remove(&key)) {
            let event = self.lapse_line(&incident, now);
            self.journal(|| Entry::Resolved { event });
        }
    }

    /// The line that says of a lapsed incident all that a reader of a log needs.
    fn lapse_line(&mut self, incident: &Incident, now: Moment) -> api::Event {
        api::Event {
            sequence: self.next_sequence(now),
            kind: Kind::Resolved.to_string(),
            reason: Reason::NoRetry.to_string(),
            ..incident.event.clone()
        }
    }

    /// Says again which have lapsed, for a log that is new or may have been rotated.
    pub(crate) fn repeat_lapsed(&mut self, now: Moment) {
        for (key, incident) in std::mem::take(&mut self.lapsed) {
            let event = self.lapse_line(&incident, now);
            self.journal(|| Entry::Checked { event });
            self.lapsed.insert(key, incident);
        }
    }

    /// Takes it back as it was, and writes its line again, since a new log does not have it.
    pub(crate) fn restore(&mut self, saved: &OpenIncident, now: Moment) -> Option<Cause> {
        let mut incident = Incident::restore(saved, &self.calendar, now)?;
        let (key, cause) = (saved.key.clone(), incident.cause);
        self.resume_after(incident.event.sequence);
        if saved.has_lapsed {
            incident.doubt = "nothing has shown it to be over";
            incident.posted = saved.targets.iter().map(|target| (target.clone(), now)).collect();
            let event = self.lapse_line(&incident, now);
            self.journal(|| Entry::Checked { event });
            self.lapsed.insert(key, incident);
            self.forget_oldest_lapsed(now);
            return Some(cause);
        }
        if self.open.len() >= MAX_INCIDENTS {
            return None;
        }
        (incident.event.time, incident.event.sequence) =
            (self.calendar.date(now), self.next_sequence(now));
        self.outputs
            .push(Output::Event { event: incident.event.clone().into(), is_new_failure: false });
        self.open.insert(key.clone(), incident);
        self.post(&key, saved.targets.clone(), now);
        Some(cause)
    }

    /// Posts an Event on each target that does not have it yet.
    pub fn post(&mut self, key: &Key, targets: Vec<Target>, now: Moment) {
        let Some(Incident { event, for_tenant, posted, .. }) = self.open.get_mut(key) else {
            return;
        };
        posted.retain(|((object, _), at)| {
            now - *at < POST_AGAIN && targets.iter().any(|(target, _)| target == object)
        });
        for (object, names) in targets {
            if posted.iter().all(|((known, _), _)| *known != object) {
                posted.push(((object.clone(), names.clone()), now));
                let event = without_evidence(event, names, for_tenant);
                self.outputs.push(Output::Post(Post { object, event }.into()));
                self.unsaved.extend(self.keeps_journal.then(|| key.clone()));
            }
        }
    }

    /// For an incident whose Events an earlier run of the agent has posted.
    pub(crate) fn note_posted(&mut self, key: &Key, targets: Vec<Target>, now: Moment) {
        if let Some(incident) = self.open.get_mut(key) {
            incident.posted.extend(targets.into_iter().map(|target| (target, now)));
        }
    }

    /// Posts again the Events that the API server is about to forget.
    pub fn renew_posts(&mut self, now: Moment) {
        let is_old = |open: &Incident| open.posted.iter().any(|(_, at)| now - *at >= POST_AGAIN);
        let targets =
            |open: &Incident| open.posted.iter().map(|(target, _)| target.clone()).collect();
        let due = self.open.iter().filter(|(_, open)| is_old(open));
        for (key, targets) in
            due.map(|(key, open)| (key.clone(), targets(open))).collect::<Vec<_>>()
        {
            self.post(&key, targets, now);
        }
    }

    /// Adds names that have become known since the incident opened, and returns them all.
    pub(crate) fn complete_names(
        &mut self,
        key: &Key,
        add: impl FnOnce(&mut api::Volume),
    ) -> Option<&api::Volume> {
        let names = self.open.get_mut(key)?.event.volume.as_mut()?;
        add(names);
        Some(names)
    }

    pub(crate) fn note_directory(&mut self, key: &Key) {
        if let Some(open) = self.open.get_mut(key) {
            open.had_directory = true;
            self.note_unsaved(key);
        }
    }

    /// Keeps an operation that went well, for `explain`.
    pub(crate) fn remember(&mut self, slot: &str, event: api::Event) {
        self.history.keep(slot, &event);
        self.journal(|| Entry::Succeeded { event });
    }

    pub(crate) fn keep_journal(&mut self) {
        self.keeps_journal = true;
    }

    pub(crate) fn keeps_journal(&self) -> bool {
        self.keeps_journal
    }

    pub(crate) fn journal(&mut self, entry: impl FnOnce() -> Entry) {
        if self.keeps_journal {
            self.outputs.push(Output::Journal(entry().into()));
        }
    }

    fn note_unsaved(&mut self, key: &Key) {
        if self.keeps_journal {
            self.unsaved.insert(key.clone());
        }
    }

    pub(crate) fn save_all(&mut self) {
        let keys: Vec<Key> = self.unresolved().map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.note_unsaved(key));
    }

    pub(crate) fn take_unsaved(&mut self) -> Vec<OpenIncident> {
        let save = |key: Key| match self.open.get(&key) {
            Some(open) => Some(open.save(key, false)),
            None => Some(self.lapsed.get(&key)?.save(key, true)),
        };
        std::mem::take(&mut self.unsaved).into_iter().filter_map(save).collect()
    }
}

#[cfg(test)]
mod tests;
