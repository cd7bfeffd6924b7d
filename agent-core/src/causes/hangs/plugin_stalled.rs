//! The call is still in progress, or its caller gave up on it, and the agent sees no helper or mount running for it. The summary
//! lists the plugin's connections, and any of its threads that is blocked in the kernel.
//!
//! - **Confirm:** `mountscope status` shows the call; the plugin's log shows its last line for the
//!   volume.
//! - **Fix:** Check that the plugin reaches its backend. A restart interrupts any mkfs or fsck that it runs for other volumes,
//!   and breaks the FUSE mounts that it serves: rule out both first.

use crate::calls::operations::State;
use crate::causes::prelude::*;
use crate::causes::shared::hang::{caller_left, describe, unplaced_helpers};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Hanging(plugin_stalled))],
    yields_to: &[Cause::HelperStalled],
    is_fallback: true,
    ..DEFAULT
};

fn plugin_stalled(case: &Case) -> Option<Finding> {
    let operation = case.operation;
    operation.method()?;
    let last = case.steps.iter().rfind(|step| step.ended.is_some() && step.id == step.group);
    let last_end = case.steps.iter().filter_map(Step::end).max();
    // With its caller gone, a plugin that has finished looks like one that is stuck, until a retry.
    let may_be_done = operation.state == State::Abandoned
        && operation.open_calls.is_empty()
        && (last_end > Some(operation.last_call)
            || operation.abandoned == Some(operation.last_call));
    let has_just_moved = last_end.is_some_and(|end| case.now - end < case.stall_after);
    if operation.evaluations > 0 && (may_be_done || has_just_moved) {
        return None;
    }
    let running = if case.incomplete {
        ". The agent lost some trace records, so it may have missed a helper or the reply"
    } else if unplaced_helpers(case).is_empty() {
        ", and is not running a helper program or a mount for this call"
    } else {
        ""
    };
    let last = last.map(|step| format!(" Its last step was {}.", step.name())).unwrap_or_default();
    let waited = format_duration(case.now - operation.began);
    let thread = case.facts.plugin_wait.as_ref().and_then(|wait| {
        let stack = wait.stack.join(" < ");
        Some(format!("One of its threads is waiting for {}, in {stack}.", describe(case, wait)?))
    });
    let peers = case
        .facts
        .connections
        .iter()
        .filter(|connection| connection.step.is_none())
        .map(|connection| connection.peer);
    let peers = Some(listed(peers)).filter(|peers| !peers.is_empty());
    let finding = Finding::new(
        format!(
            "The plugin has not answered {} for {waited}{running}.{last}{}",
            case.method(),
            caller_left(case)
        ),
        inspect(
            "Read the plugin's log. It may be waiting for its backend's API, for a device to appear, \
             or for its turn behind other volumes. Restarting the plugin would interrupt any mkfs \
             or fsck that it is running for other volumes, and break the FUSE mounts that it serves.",
        ),
    );
    Some(
        finding
            .detail(thread)
            .detail(peers.map(|peers| format!("It has connections open to {peers}."))),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").wait(if hit { 31 } else { 25 }).mount(DISK).succeed();
        None
    }
}
