//! A rule for each cause: the facts that it needs, its test and its text.
//!
//! Every rule is run, and the findings are ranked: a cause that says why before one that says only
//! where, then by confidence, then in the order of [`Cause`].

mod advice;
mod case;
pub mod cluster;
mod daemon;
mod device;
mod environment;
mod expansion;
mod fallback;
mod filesystem;
mod hang;
mod identity;
mod in_use;
mod layers;
mod network;
mod plugin;
mod probe;
mod process;
mod result;
mod taught;
mod transport;
pub(crate) mod waiting;

use std::cmp::Reverse;

use tracing::debug;

pub(crate) use self::case::Case;
pub(crate) use self::expansion::Sizes;
pub(crate) use self::hang::waiting_on;
pub(crate) use self::in_use::InUse;
use crate::calls::operations::{Conclusion, State};
use crate::cause::{Cause, Confidence, Diagnosis, Finding, Kind};
use crate::input::facts::FactsRequest;
use crate::paths::parent;
use crate::words::REDACTED;

const MAX_DEVICES: usize = 64;
const MAX_ALSO_POSSIBLE: usize = 4;

struct Rule {
    cause: Cause,
    test: fn(&Case) -> Option<Finding>,
    /// Asks for the facts that are too costly to get for every case.
    needs: fn(&Case, &mut FactsRequest),
}

const fn rule(cause: Cause, test: fn(&Case) -> Option<Finding>) -> Rule {
    Rule { cause, test, needs: |_, _| {} }
}

impl Rule {
    const fn needs(self, needs: fn(&Case, &mut FactsRequest)) -> Self {
        Self { needs, ..self }
    }
}

type Rules = &'static [&'static [Rule]];

const FAILED: Rules = &[
    process::RULES,
    device::RULES,
    environment::RULES,
    filesystem::RULES,
    network::RULES,
    transport::RULES,
    layers::RULES,
    plugin::RULES,
    &[daemon::IN_CALL, identity::IN_CALL, expansion::FAILED],
    fallback::RULES,
];
const HANGING: Rules = &[process::RULES, network::RULES, layers::WHILE_HANGING, hang::RULES];
const SUCCEEDED: Rules = &[result::RULES, &[daemon::AFTER_REPLY, identity::AFTER_REPLY]];

fn rules_for(case: &Case) -> (Rules, Kind) {
    match (case.operation.state, case.fault.filter(|_| case.stuck_step().is_none())) {
        (State::Done(_, Conclusion::Succeeded), _) => (SUCCEEDED, Kind::Failed),
        (State::Done(..), _) => (FAILED, Kind::Failed),
        // It failed after its caller had left.
        (_, Some(fault)) if case.operation.abandoned.is_some_and(|at| fault.end() > Some(at)) => {
            (FAILED, Kind::Failed)
        }
        // The plugin tries again and again.
        (_, Some(fault)) if case.steps.ends_with(fault) => (FAILED, Kind::Stalled),
        _ => (HANGING, Kind::Stalled),
    }
}

/// What to ask the node about a case. `unlinked` devices may be the case's under another name.
pub(crate) fn request_facts<'a>(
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
        if request.devices.len() < MAX_DEVICES && request.devices.iter().all(|(own, _)| own != path)
        {
            request.devices.push((path.to_owned(), user));
        }
    }
    // What hangs now may have failed by the time of the answer.
    let has_succeeded = matches!(case.operation.state, State::Done(_, Conclusion::Succeeded));
    let sets = if has_succeeded { SUCCEEDED.to_vec() } else { [FAILED, HANGING].concat() };
    request.check_privileges = !has_succeeded;
    request.check_waits = case.operation.is_active();
    request.log =
        request.plugin.filter(|_| !has_succeeded).map(|own| (own.id, case.operation.began));
    for rule in sets.into_iter().flatten() {
        (rule.needs)(case, request);
    }
}

/// The best comes first.
fn findings(case: &Case) -> (Vec<(Cause, Finding)>, Kind) {
    let (rules, kind) = rules_for(case);
    let matches =
        rules.iter().copied().flatten().filter_map(|rule| Some((rule.cause, apply(rule, case)?)));
    let mut found: Vec<_> = matches.collect();
    found.sort_by_key(|(cause, _)| *cause);
    // A vendor knows its driver's words best.
    found.splice(..0, taught::finding(case));
    found.sort_by_key(|(cause, Finding { confidence, .. })| {
        let strength = Some(Reverse(*confidence)).filter(|_| !cause.is_fallback());
        (*confidence == Confidence::Possible, cause.is_fallback(), strength)
    });
    (found, kind)
}

fn apply(rule: &Rule, case: &Case) -> Option<Finding> {
    let mut finding = (rule.test)(case)?;
    if case.incomplete {
        finding.confidence = finding.confidence.min(Confidence::Likely);
    }
    Some(finding)
}

/// `None` when there is nothing to report.
pub(crate) fn diagnose(case: &Case) -> Option<Diagnosis> {
    let (found, kind) = findings(case);
    for (cause, finding) in &found {
        debug!(
            "{}: the rule for {cause} matches, as {}",
            case.operation.volume_id(),
            finding.confidence
        );
    }
    let mut found = found.into_iter();
    let (cause, mut finding) =
        found.next().filter(|(_, best)| best.confidence > Confidence::Possible)?;
    let mut others: Vec<Cause> =
        found.map(|(other, _)| other).filter(|other| !other.is_fallback()).collect();
    if cause.is_fallback() {
        // What would the cause be if these steps were its own?
        for steps in &case.unplaced {
            others.extend(findings(&case.assuming(steps)).0.first().map(|(other, _)| *other));
        }
        finding = fallback::complete(case, cause, finding);
    }
    others.sort();
    others.dedup();
    let also_possible =
        others.into_iter().filter(|other| *other != cause).take(MAX_ALSO_POSSIBLE).collect();
    let is_harmless =
        cause == Cause::StackedMounts || (cause == Cause::MountMissing && case.request.read_only);
    let kind = if is_harmless { Kind::Warning } else { kind };
    Some(Diagnosis { cause, kind, finding, also_possible })
}

fn apart(rule: &Rule, kind: Kind, case: &Case) -> Option<Diagnosis> {
    let finding = apply(rule, case)?;
    debug!(
        "{}: the rule for {} matches, as {}",
        case.operation.volume_id(),
        rule.cause,
        finding.confidence
    );
    Some(Diagnosis::new(rule.cause, kind, finding))
}

/// Apart from the call's own verdict, because success does not undo it.
pub(crate) fn risky_format(case: &Case) -> Option<Diagnosis> {
    probe::RISKY_FORMATS.iter().find_map(|rule| apart(rule, Kind::Warning, case))
}

pub(crate) fn not_expanded(case: &Case) -> Option<Diagnosis> {
    apart(&expansion::NOT_EXPANDED, Kind::Failed, case)
}

pub(crate) fn slow_ownership_change(case: &Case) -> Option<Diagnosis> {
    apart(&result::OWNERSHIP, Kind::Stalled, case)
}
