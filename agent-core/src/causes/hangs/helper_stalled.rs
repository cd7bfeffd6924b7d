//! A helper is still running, or was killed for taking too long. The summary says how long it has run and what it is waiting
//! for. If several calls each wait for a helper and the agent cannot tell which helper belongs to which call, the summary says
//! so.
//!
//! - **Confirm:** `ps -o pid,stat,etime,wchan:30,args -C PROGRAM`; `iostat -x 1` for its device.
//! - **Fix:** Let mkfs, fsck or a resize finish if the device shows I/O. Otherwise restore what it waits for.

use crate::causes::prelude::*;
use crate::causes::shared::hang::{caller_left, stalled, unplaced_helpers};

pub const CAUSE: Definition = Definition {
    rules: &[
        // The call has failed if the plugin gave up on the helper, and killed it.
        rule(Test::FailedOrHanging(helper_stalled)),
    ],
    yields_to: &[Cause::MountStalled],
    is_fallback: true,
    ..DEFAULT
};

fn helper_advice(step: &Step) -> Inspection {
    inspect(match step.role {
        Some(Role::Format | Role::Check | Role::Resize) => {
            "On a large or slow volume this can take longer than the caller's timeout, and the \
             mount then succeeds on a later attempt. Let it finish: interrupting it can damage \
             the filesystem. If iostat shows no I/O on the device, check the device and its \
             connection to the storage."
        }
        _ => {
            "Check what the process is waiting for, and read its output. Retries cannot succeed \
             until it ends."
        }
    })
}

fn helper_stalled(case: &Case) -> Option<Finding> {
    if let Some(step) = case.stuck_step() {
        if step.syscall().is_some() {
            return None;
        }
        let on = step.action.devices().next().map(|_| format!(" on {}", case.device()));
        let subject = format!("{}{}", step.name(), on.unwrap_or_default());
        return Some(stalled(case, step, &subject, helper_advice(step)));
    }
    // With a stuck helper for each waiting call, one of them is this call's.
    let helpers = unplaced_helpers(case);
    let first = helpers.first().filter(|_| case.operation.is_active())?;
    let name = if helpers.iter().all(|step| step.name() == first.name()) {
        first.name()
    } else {
        "a helper"
    };
    let summary = format!(
        "{} has been running for {}, and the plugin is waiting for {name}.{}",
        case.method(),
        format_duration(case.now - case.operation.began),
        caller_left(case)
    );
    Some(
        Finding::new(summary, helper_advice(first))
            .only_possible_if(helpers.len() < case.waiting_calls),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").probe(DISK, "").start("mkfs.ext4 /dev/sdc");
        if hit { node } else { node.end(Ending::Exited(0), "") }.wait(31);
        Some(PluginStalled)
    }
}
