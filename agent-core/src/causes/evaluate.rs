//! Runs every cause's rules on a subject, and chooses among those that match.

use std::cmp::Reverse;

use strum::VariantArray;
use tracing::debug;

use super::definition::{Rule, Test};
use super::shared::failure::Failure;
use super::shared::{fallback, taught};
use super::{Case, Subject, about, rank};
use crate::calls::operations::{Conclusion, State};
use crate::cause::{Cause, Confidence, Diagnosis, Finding, Kind};
use crate::input::facts::FactsRequest;
use crate::paths::parent;
use crate::words::REDACTED;

const MAX_DEVICES: usize = 64;
const MAX_ALSO_POSSIBLE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum CallState {
    Succeeded,
    Failed,
    /// The plugin tries a step that fails again and again.
    Retrying,
    /// A step holds it up.
    Stuck,
    Polling,
}

impl CallState {
    fn of(case: &Case) -> Self {
        let failed_after_caller_left =
            |end| case.operation.abandoned.is_some_and(|left| end > Some(left));
        match (case.operation.state, case.fault) {
            (State::Done(_, Conclusion::Succeeded), _) => Self::Succeeded,
            (State::Done(..), _) => Self::Failed,
            _ if case.stuck_step().is_some() => Self::Stuck,
            (_, Some(fault)) if failed_after_caller_left(fault.end()) => Self::Failed,
            (_, Some(fault)) if case.steps.ends_with(fault) => Self::Retrying,
            _ => Self::Polling,
        }
    }

    /// The test's function, if it is for a call in this state.
    fn select(self, test: Test) -> Option<fn(&Case) -> Option<Finding>> {
        use CallState::*;
        match (test, self) {
            (Test::Failed(test), Failed | Retrying)
            | (Test::Hanging(test), Stuck | Polling)
            | (Test::FailedOrHanging(test), Failed | Retrying | Stuck | Polling)
            | (Test::FailedOrPolling(test), Failed | Retrying | Polling)
            | (Test::Succeeded(test), Succeeded) => Some(test),
            _ => None,
        }
    }
}

impl Subject<'_> {
    fn call_state(self) -> Option<CallState> {
        if let Self::Call(case) = self { Some(CallState::of(case)) } else { None }
    }

    fn run(self, test: Test, state: Option<CallState>) -> Option<Finding> {
        match (self, test) {
            (Self::Call(case), _) => run_on_case(state?.select(test)?, case),
            (Self::Format(case), Test::Format(test))
            | (Self::Expansion(case), Test::Expansion(test))
            | (Self::Ownership(case), Test::Ownership(test)) => run_on_case(test, case),
            (Self::InUse(volume), Test::InUse(test)) => Some(volume.complete(test(volume)?)),
            (Self::Wait(wait), Test::Wait(test)) => test(wait),
            (Self::Departure(departure), Test::Departure(test)) => test(departure),
            (Self::Stuck(stuck), Test::Stuck(test)) => test(stuck),
            (Self::Stuck(stuck), Test::Failure(test)) => test(&Failure::of_task(stuck)?),
            (Self::Wait(wait), Test::Failure(test)) => test(&Failure::of_wait(wait)?),
            (Self::Denial(denial), Test::Denial(test)) => test(denial),
            (Self::Standing(standing), Test::Standing(test)) => test(standing),
            _ => None,
        }
    }

    /// For a finding that names none.
    fn usual_kind(self) -> Kind {
        match self {
            Self::Call(case) => match CallState::of(case) {
                CallState::Succeeded | CallState::Failed => Kind::Failed,
                _ => Kind::Stalled,
            },
            Self::Expansion(_) | Self::InUse(_) | Self::Denial(_) | Self::Standing(_) => {
                Kind::Failed
            }
            Self::Format(_) | Self::Departure(_) => Kind::Warning,
            _ => Kind::Stalled,
        }
    }

    /// For `replay --why`.
    fn name(self) -> String {
        match self {
            Self::Call(case)
            | Self::Format(case)
            | Self::Expansion(case)
            | Self::Ownership(case) => case.operation.volume_id().to_owned(),
            Self::InUse(volume) => volume.device(),
            Self::Wait(wait) => wait.volume.name.clone(),
            Self::Departure(departure) => departure.driver.to_owned(),
            Self::Stuck(stuck) => stuck.key.volume.clone(),
            Self::Denial(denial) => denial.claim.clone(),
            Self::Standing(standing) => standing.driver.to_owned(),
        }
    }
}

fn run_on_case(test: fn(&Case) -> Option<Finding>, case: &Case) -> Option<Finding> {
    let mut finding = test(case)?;
    if case.incomplete {
        finding.confidence = finding.confidence.min(Confidence::Likely);
    }
    Some(finding)
}

pub(super) fn rules() -> impl Iterator<Item = (Cause, &'static Rule)> {
    Cause::VARIANTS
        .iter()
        .flat_map(|&cause| about(cause).rules.iter().map(move |rule| (cause, rule)))
}

/// What to ask the node about a case. `unlinked` devices may be the case's under another name.
pub fn request_facts<'a>(
    case: &Case<'a>,
    unlinked: impl Iterator<Item = &'a str>,
    request: &mut FactsRequest,
) {
    let used = case.steps.devices().map(|(path, step)| (path, Some(step.process)));
    let links = unlinked.filter(|path| parent(path) != "/dev");
    let unplaced = case.unplaced.iter().flat_map(|steps| steps.devices()).map(|(path, _)| path);
    let others = case.named_devices().chain(links).chain(unplaced).map(|path| (path, None));
    // A path that redaction has changed would seem not to exist.
    for (path, user) in used.chain(others).filter(|(path, _)| !path.contains(REDACTED)) {
        let is_new = request.devices.iter().all(|(asked, _)| asked != path);
        if is_new && request.devices.len() < MAX_DEVICES {
            request.devices.push((path.to_owned(), user));
        }
    }
    request.check_waits = case.operation.is_active();
    let states: &[CallState] = if CallState::of(case) == CallState::Succeeded {
        &[CallState::Succeeded]
    } else {
        request.check_privileges = true;
        request.log = request.plugin.map(|plugin| (plugin.id, case.operation.began));
        // What hangs now may have failed by the time of the answer.
        &[CallState::Failed, CallState::Stuck]
    };
    for (_, rule) in rules() {
        if states.iter().any(|state| state.select(rule.test).is_some()) {
            (rule.needs)(case, request);
        }
    }
}

/// One finding for each cause that matches and that no rival rules out.
fn matches(subject: Subject) -> Vec<(Cause, Finding)> {
    let state = subject.call_state();
    let run =
        |(cause, rule): (_, &'static Rule)| Some((cause, rule, subject.run(rule.test, state)?));
    let all: Vec<(Cause, &Rule, Finding)> = rules().filter_map(run).collect();
    let is_overruled = |cause| all.iter().any(|(_, rival, _)| rival.rules_out.contains(cause));
    let has_any = |rivals: &[Cause]| all.iter().any(|(rival, ..)| rivals.contains(rival));
    let mut found: Vec<(Cause, Finding)> = Vec::new();
    for (cause, rule, finding) in &all {
        if is_overruled(cause) || has_any(rule.ruled_out_by) {
            continue;
        }
        let finding = finding.clone().only_possible_if(has_any(rule.doubted_by));
        match found.iter_mut().find(|(other, _)| other == cause) {
            Some((_, earlier)) if earlier.confidence == Confidence::Possible => *earlier = finding,
            Some(_) => {}
            None => found.push((*cause, finding)),
        }
    }
    found
}

/// The best comes first: a cause that says why before one that says only where, then by confidence,
/// then by precedence.
fn ranked(subject: Subject) -> Vec<(Cause, Finding)> {
    let mut found = matches(subject);
    found.sort_by_key(|(cause, _)| rank(*cause));
    if let Subject::Call(case) = subject {
        // A vendor knows its driver's words best.
        found.splice(..0, taught::finding(case));
    }
    found.sort_by_key(|&(cause, Finding { confidence, .. })| {
        let is_fallback = about(cause).is_fallback;
        let strength = if is_fallback { None } else { Some(Reverse(confidence)) };
        (confidence == Confidence::Possible, is_fallback, strength)
    });
    found
}

/// `None` when there is nothing to report.
pub fn diagnose(subject: Subject) -> Option<Diagnosis> {
    let found = ranked(subject);
    for (cause, finding) in &found {
        debug!("{}: the rule for {cause} matches, as {}", subject.name(), finding.confidence);
    }
    let mut found = found.into_iter();
    let (cause, mut finding) = found.next()?;
    if finding.confidence == Confidence::Possible {
        return None;
    }
    let mut also_possible: Vec<Cause> =
        found.map(|(other, _)| other).filter(|other| !about(*other).is_fallback).collect();
    if let Subject::Call(case) = subject
        && about(cause).is_fallback
    {
        // What would the cause be if these steps were its own?
        for steps in &case.unplaced {
            let assumed = ranked(Subject::Call(&case.assuming(steps)));
            also_possible.extend(assumed.first().map(|(other, _)| *other));
        }
        finding = fallback::complete(case, cause, finding);
    }
    also_possible.retain(|other| *other != cause);
    also_possible.sort_by_key(|other| rank(*other));
    also_possible.dedup();
    also_possible.truncate(MAX_ALSO_POSSIBLE);
    let kind = finding.kind.unwrap_or_else(|| subject.usual_kind());
    Some(Diagnosis { cause, kind, finding, also_possible })
}
