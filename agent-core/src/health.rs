//! Whether a volume is HEALTHY: for the node's `explain`, the notes in its log, and the laptop.

use crate::api;
use crate::cause::Kind;
use crate::incidents::Reason;

/// What the last check of a mount came to.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Passed,
    /// With the reason, as a summary.
    Inconclusive(String),
}

const PASSED: &str = "passed";

fn check(name: &str, result: &str, summary: String) -> api::Check {
    api::Check { name: name.to_owned(), result: result.to_owned(), summary }
}

pub fn passed(name: &str, summary: impl Into<String>) -> api::Check {
    check(name, PASSED, summary.into())
}

/// It did not pass, and no cause says why.
pub fn failed(name: &str, summary: impl Into<String>) -> api::Check {
    check(name, "failed", summary.into())
}

pub fn not_checked(name: &str, summary: impl Into<String>) -> api::Check {
    check(name, "not_checked", summary.into())
}

pub fn has_passed(check: &api::Check) -> bool {
    check.result == PASSED
}

impl Check {
    /// One that has not passed is enough for a doubt.
    pub fn of_all(checks: &[api::Check]) -> Self {
        match checks.iter().find(|check| !has_passed(check)) {
            Some(check) => Self::Inconclusive(check.summary.clone()),
            None => Self::Passed,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// With the reason, as a summary.
    Unknown(String),
    /// With the id of an incident of the volume.
    Unresolved(String),
}

/// `incidents` can be any events, of any volumes, as long as each is the latest of its incident.
pub fn health<'a>(
    volume: &api::Volume,
    check: Check,
    incidents: impl IntoIterator<Item = &'a api::Event>,
) -> Health {
    if let Check::Inconclusive(why) = check {
        return Health::Unknown(why);
    }
    for event in incidents {
        let has_lapsed = || event.reason == Reason::NoRetry.to_string();
        if is_about(volume, event) && (Kind::is_open(&event.kind) || has_lapsed()) {
            return Health::Unresolved(event.incident.clone());
        }
    }
    Health::Healthy
}

impl Health {
    /// Gives an event that says what is well the kind that it has earned.
    pub fn apply(self, event: api::Event) -> api::Event {
        let summary = match self {
            Self::Healthy => return api::Event { kind: Kind::Healthy.to_string(), ..event },
            Self::Unknown(why) => why,
            Self::Unresolved(id) => format!(
                "Nothing was found wrong with this mount, but the volume's incident {id} has not \
                 been seen to end. `mountscope explain {id}` shows it."
            ),
        };
        api::Event { kind: Kind::Unknown.to_string(), summary, ..event }
    }
}

/// Keeps of an answer's HEALTHY events only those that still are, and says why if nothing else
/// does. The answer must have what is wrong or in doubt first.
pub fn review(answer: Vec<api::Event>, incidents: &[&api::Event]) -> Vec<api::Event> {
    let mut kept: Vec<api::Event> = Vec::new();
    for event in answer {
        if event.kind != Kind::Healthy.to_string() {
            kept.push(event);
            continue;
        }
        let names = event.volume.clone().unwrap_or_default();
        let doubt = kept.iter().find(|doubt| casts_doubt_on(doubt, &event));
        let check = doubt.map_or(Check::Passed, |doubt| Check::Inconclusive(doubt.summary.clone()));
        let verdict = health(&names, check, incidents.iter().copied());
        let says_why = |other: &api::Event| {
            let is_doubt = other.kind == Kind::Unknown.to_string();
            (is_doubt || Kind::is_open(&other.kind)) && is_about(&names, other)
        };
        if verdict == Health::Healthy || !kept.iter().any(says_why) {
            kept.push(verdict.apply(event));
        }
    }
    kept
}

/// A call that went well is put in doubt by another of its kind or by its mount's checks, and the
/// volume's state by any.
fn casts_doubt_on(doubt: &api::Event, passed: &api::Event) -> bool {
    let Some((doubted, names)) = doubt.volume.as_ref().zip(passed.volume.as_ref()) else {
        return false;
    };
    let is_same_workload = passed.operation.ends_with("stage")
        || (&doubted.pod_uid, &doubted.allocation) == (&names.pod_uid, &names.allocation);
    let is_same_call =
        is_same_workload && (doubt.operation == passed.operation || !doubt.checks.is_empty());
    doubt.kind == Kind::Unknown.to_string()
        && is_about(names, doubt)
        && (passed.call.is_none() || is_same_call)
}

/// By the surest name that both have.
pub fn is_about(volume: &api::Volume, event: &api::Event) -> bool {
    let Some(other) = &event.volume else { return false };
    let both_have = |ours: &str, theirs: &str| !ours.is_empty() && !theirs.is_empty();
    if both_have(&volume.id, &other.id) {
        let drivers_differ =
            both_have(&volume.driver, &other.driver) && volume.driver != other.driver;
        return volume.id == other.id && !drivers_differ;
    }
    if both_have(&volume.pv, &other.pv) {
        return volume.pv == other.pv;
    }
    !volume.pvc.is_empty() && (&volume.namespace, &volume.pvc) == (&other.namespace, &other.pvc)
}
