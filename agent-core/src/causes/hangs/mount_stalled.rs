//! A mount or unmount syscall has not returned. The event's steps include its kernel stack.
//!
//! - **Confirm:** `cat /proc/PID/stack` of the mounting process.
//! - **Fix:** Restore the server, daemon or device that it waits for. Restarting the plugin does not
//!   end it.

use crate::causes::prelude::*;
use crate::causes::shared::hang::stalled;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Hanging(mount_stalled)).needs(stacks)],
    is_fallback: true,
    ..DEFAULT
};

const MAX_STACKS: usize = 16;

fn stacks(case: &Case, request: &mut FactsRequest) {
    let running = case.steps.blocking().rev().take(MAX_STACKS);
    request.running =
        running.map(|step| (step.id, step.process.pid, step.syscall().is_some())).collect();
}

fn mount_stalled(case: &Case) -> Option<Finding> {
    let step = case.stuck_step()?;
    let syscall = step.syscall()?;
    let path = if syscall.source.is_empty() { &syscall.target } else { &syscall.source };
    let advice = "Restore what the syscall is waiting for: the server, the FUSE daemon or the \
                  connection to the device. Restarting the plugin does not end a syscall that is \
                  stuck in the kernel, and retries only queue behind it. This event's steps \
                  include the kernel stack.";
    Some(stalled(case, step, &format!("The {} syscall for {path}", syscall.name), change(advice)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").start_mount(DISK, |_| {}).wait(if hit { 31 } else { 25 });
        node.finish_mount("ext4").succeed();
        None
    }
}
