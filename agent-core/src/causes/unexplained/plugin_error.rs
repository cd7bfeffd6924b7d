//! The plugin returned an error, and the agent found no step that explains it. The event has the plugin's error and what it
//! logged. The summary says which case applies: no helper or mount syscall failed, the plugin continued after one failed, the
//! agent lost trace records, or some steps [could not be attributed to a call](maintainers/architecture.md#whose-step-is-it).
//!
//! - **Confirm:** The plugin's log at the event's time.
//! - **Fix:** Start from the plugin's error message. If steps could not be
//!   attributed, the next attempt usually gives a more specific cause. A [signature](events.md#signatures) can map a recurring error
//!   message to a cause.

use crate::causes::prelude::*;
use crate::causes::shared::fallback::outcome;
use crate::csi::{Code, Outcome};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(plugin_error))],
    yields_to: &[Cause::HelperFailed],
    is_fallback: true,
    ..DEFAULT
};

fn plugin_error(case: &Case) -> Option<Finding> {
    let failures = case.steps.failures();
    let first = failures.iter().find(|step| !step.is(Role::CleanUp)).or(failures.first());
    let seen = match first {
        Some(step) => {
            format!(
                " Earlier in the call {} {}, but the plugin continued.",
                step.name(),
                outcome(step)?
            )
        }
        None if case.incomplete => {
            " The agent lost some trace records, so it may have missed a failed step.".to_owned()
        }
        None if case.steps.iter().any(Step::failed) => {
            " The steps that ended with an error do not explain it: they were only checks, or a \
             later step succeeded."
                .to_owned()
        }
        None if case.unplaced.is_empty() => " The agent saw no helper program or mount syscall \
             fail during the call."
            .to_owned(),
        None => String::new(),
    };
    let (answer, advice) = match *case.operation.outcome.as_ref()? {
        Outcome::Replied { code: Code::UNREAD, .. } => (
            "an error that the agent cannot decode, because the gRPC connection was opened before \
             the agent started",
            "Read the plugin's log for this volume at the event's time.",
        ),
        Outcome::Replied { code: Code::ABORTED, .. } => (
            Code::ABORTED.name(),
            "Start from the plugin's error message. If it speaks of another operation on this \
             volume, a later attempt usually succeeds.",
        ),
        Outcome::Replied { code, .. } if case.unplaced.is_empty() => (
            code.name(),
            "Start from the plugin's error message, and read its log for this volume at the event's time.",
        ),
        Outcome::Replied { code, .. } => (
            code.name(),
            "The next attempt usually shows which steps belong to this call. Until then, start \
             from the plugin's error message.",
        ),
        _ => {
            return Some(Finding::new(
                format!(
                    "The plugin closed the connection without answering {}.{seen}",
                    case.method()
                ),
                inspect(
                    "Check whether the plugin, or a proxy in front of it, is shutting down or recovering from a crash.",
                ),
            ));
        }
    };
    Some(Finding::new(
        format!("The plugin answered {} with {answer}.{seen}", case.method()),
        inspect(advice),
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").conclude(if hit { Outcome::Dropped } else { Outcome::Unseen });
        None
    }
}
