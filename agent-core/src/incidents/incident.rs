//! One incident, and the forms in which it is shown and saved.

use std::time::Duration;

use super::Report;
use crate::api;
use crate::cause::{Cause, Confidence, Diagnosis, Kind};
use crate::causes::{about, rank};
use crate::csi::OperationKind;
use crate::input::journal::OpenIncident;
use crate::input::key::{Key, Origin, Scope, Target};
use crate::time::{Calendar, Moment, Since, format_duration};

/// Longer than kubelet waits between two attempts.
const UNSEEN_AFTER: Duration = Duration::from_secs(150);

/// Only [`Incidents`](super::Incidents) changes one.
pub struct Incident {
    /// The latest, whether or not it was written.
    pub event: api::Event,
    pub cause: Cause,
    pub kind: Kind,
    pub since: Since,
    pub scope: Scope,
    /// When the fault was last known to be there. Only later evidence can clear it.
    pub as_of: Moment,
    /// It is from the journal, and this run of the agent has not diagnosed it.
    pub is_restored: bool,
    /// The workload's directory has been seen to exist.
    pub had_directory: bool,
    pub(super) confidence: Confidence,
    pub(super) lacks_evidence: bool,
    pub(super) for_tenant: String,
    /// Its steps are those that an earlier run saw.
    pub(super) has_old_steps: bool,
    /// Why it is not known whether it still holds.
    pub(super) doubt: &'static str,
    pub(super) last_seen: Moment,
    pub(super) last_written: Moment,
    pub(super) posted: Vec<(Target, Moment)>,
}

impl Incident {
    /// `None` if a later release has saved something that this one does not know.
    pub(super) fn restore(saved: &OpenIncident, calendar: &Calendar, now: Moment) -> Option<Self> {
        let event = &saved.event;
        Some(Self {
            event: event.clone(),
            cause: event.cause.parse().ok()?,
            kind: event.kind.parse().ok()?,
            since: calendar.since(&event.since, now),
            scope: saved.scope.clone(),
            as_of: now,
            is_restored: true,
            had_directory: saved.had_directory,
            confidence: event.confidence.parse().ok()?,
            lacks_evidence: false,
            for_tenant: saved.for_tenant.clone(),
            has_old_steps: true,
            doubt: "",
            last_seen: now,
            last_written: now,
            posted: Vec::new(),
        })
    }

    /// Without its volume's paths, which are another part's.
    pub(super) fn save(&self, key: Key, has_lapsed: bool) -> OpenIncident {
        OpenIncident {
            key,
            event: self.event.clone(),
            for_tenant: self.for_tenant.clone(),
            scope: self.scope.clone(),
            had_directory: self.had_directory,
            targets: self.posted.iter().map(|(target, _)| target.clone()).collect(),
            has_lapsed,
            paths: Vec::new(),
            sizes: None,
        }
    }

    /// Whether this run of the agent has seen it since it last saw the other.
    pub fn was_seen_after(&self, other: &Self) -> bool {
        !self.is_restored && self.last_seen > other.last_seen
    }

    /// Whether the report says less than the incident does, and nothing against it.
    pub(super) fn outweighs(&self, report: &Report) -> bool {
        let Diagnosis { cause, kind, finding, also_possible } = &report.diagnosis;
        // A hang changes as it goes on, and its latest state is the one to show.
        if *kind != self.kind || *kind == Kind::Stalled {
            return false;
        }
        if *cause == self.cause {
            return finding.confidence < self.confidence;
        }
        let is_allowed = also_possible.contains(&self.cause)
            || (report.lacks_evidence && rank(self.cause) < rank(*cause));
        about(*cause).is_fallback && is_allowed
    }

    /// On a busy node, the first diagnosis can come before the node's answer.
    pub(super) fn knows_more_than(&self, before: &Self) -> bool {
        self.confidence > before.confidence || (before.lacks_evidence && !self.lacks_evidence)
    }

    /// Takes over what stays the same for an incident's life.
    pub(super) fn continue_from(&mut self, before: Self, new_attempts: u32, is_as_posted: bool) {
        let (event, last) = (&mut self.event, before.event);
        (event.since, event.sequence) = (last.since, last.sequence);
        event.attempts = last.attempts.saturating_add(new_attempts).max(1);
        (self.since, self.had_directory) = (before.since, before.had_directory);
        if is_as_posted {
            self.posted = before.posted;
        }
        // The steps that led to a wrong state cannot be seen again.
        let is_same_state = self.cause == before.cause && self.scope.origin == Origin::State;
        self.has_old_steps = before.has_old_steps && is_same_state && event.steps.is_empty();
        if self.has_old_steps {
            (event.steps, event.call) = (last.steps, last.call);
        }
    }

    /// For `explain`: it says since when the fault has not been seen.
    pub(super) fn shown(&self, now: Moment) -> api::Event {
        let mut event = self.event.clone();
        let unseen = now - self.last_seen;
        let can_pass = event.operation != OperationKind::Format.as_ref();
        if can_pass && !self.doubt.is_empty() && (self.is_restored || unseen >= UNSEEN_AFTER) {
            let since = match self.is_restored {
                true => "since the agent started".to_owned(),
                false => format!("for {}", format_duration(unseen)),
            };
            event.summary += &format!(" This has not been seen {since}: {}.", self.doubt);
        }
        event
    }
}

/// The event as it is kept in the Kubernetes API, where tenants can read it.
pub(super) fn without_evidence(
    event: &api::Event,
    names: api::Volume,
    summary: &str,
) -> api::Event {
    let call = event.call.as_ref().map(|call| api::Call {
        method: call.method.clone(),
        code: call.code.clone(),
        ..api::Call::default()
    });
    // The commands have the names of one pod's claim, which another namespace must not learn.
    let is_for_them = event.volume.as_ref().is_some_and(|named| named.namespace == names.namespace);
    api::Event {
        summary: summary.to_owned(),
        remedy: if is_for_them { event.remedy.clone() } else { Vec::new() },
        volume: Some(names),
        call,
        steps: Vec::new(),
        steps_omitted: 0,
        ..event.clone()
    }
}
