//! The operation has not finished.

use super::device::device_missing;
use super::{Case, Rule, rule};
use crate::calls::operations::State;
use crate::cause::{Cause, Finding};
use crate::csi::Outcome;
use crate::evidence::tools::Role;
use crate::input::facts::{FactsRequest, Wait};
use crate::input::step::Step;
use crate::time::format_duration;
use crate::words::listed;

pub const RULES: &[Rule] = &[
    rule(Cause::MountStalled, mount_stalled).needs(stacks),
    rule(Cause::HelperStalled, helper_stalled),
    rule(Cause::DeviceMissing, |case| device_missing(case).filter(|_| case.stuck_step().is_none())),
    rule(Cause::PluginStalled, plugin_stalled),
];

const MAX_STACKS: usize = 16;

/// Parts of the names of kernel functions, and what a task in one of them waits for.
const WAITS: &[(&[&str], &str)] = &[
    (&["fuse_", "request_wait_answer"], "a FUSE daemon"),
    (&["rpc_", "nfs"], "an NFS server"),
    (&["cifs", "smb2"], "an SMB server"),
    (&["ceph_", "rbd_"], "a Ceph cluster"),
    (&["percpu_rwsem_wait", "sb_start_write"], "a frozen filesystem to be thawed"),
    (&["super_lock", "grab_super", "rwsem_", "mutex_lock"], "a lock in the kernel"),
    (
        &[
            "submit_bio",
            "io_schedule",
            "blk",
            "folio_wait",
            "wait_on_page",
            "wait_on_buffer",
            "xfs_buf",
            "jbd2",
            "xlog",
        ],
        "disk I/O",
    ),
    (&["locks_lock", "flock", "fcntl_setlk"], "a file lock"),
    (&["do_wait", "kernel_wait"], "a child process"),
    (&["pipe_", "fifo_open", "wait_for_partner"], "a pipe"),
    (&["tcp_", "inet_", "sk_wait"], "the network"),
    (&["unix_"], "a local socket"),
    (&["nanosleep"], "a timer"),
];

fn stacks(case: &Case, request: &mut FactsRequest) {
    let running = case.steps.blocking().rev().take(MAX_STACKS);
    request.running =
        running.map(|step| (step.id, step.process.pid, step.syscall().is_some())).collect();
}

/// What a running step waits for, in words.
pub fn waiting_on(case: &Case, step: &Step) -> Option<String> {
    let wait = case.facts.waits.iter().find(|wait| wait.step == step.id && step.ended.is_none())?;
    describe(case, wait)
}

fn describe(case: &Case, wait: &Wait) -> Option<String> {
    waits_for(wait, case.block().is_some_and(|block| block.suspended))
}

pub fn waits_for(wait: &Wait, is_suspended: bool) -> Option<String> {
    let is_in =
        |parts: &[&str]| wait.stack.iter().any(|name| parts.iter().any(|part| name.contains(part)));
    Some(match wait.state {
        'R' => return None,
        'T' | 't' => "SIGCONT, because it is stopped".to_owned(),
        _ if is_suspended => "a suspended device-mapper device".to_owned(),
        _ => match WAITS.iter().find(|(parts, _)| is_in(parts)) {
            Some((_, what)) => (*what).to_owned(),
            None => format!("something in the kernel function {}", wait.stack.first()?),
        },
    })
}

fn caller_left(case: &Case) -> &'static str {
    match case.operation.outcome {
        Some(Outcome::Abandoned { past_deadline: true }) => " The caller's deadline has passed.",
        Some(Outcome::Abandoned { past_deadline: false }) => " The caller has cancelled the call.",
        _ => "",
    }
}

fn stalled(case: &Case, step: &Step, subject: &str, advice: &str) -> Finding {
    let took = format_duration(step.took(case.now));
    let progress = match (step.ended, waiting_on(case, step)) {
        (Some(_), _) => format!("ran for {took} without finishing, and was then stopped"),
        (None, Some(what)) => format!("has run for {took}, and is waiting for {what}"),
        (None, None) => format!("has run for {took}"),
    };
    let was_found = case.facts.waits.iter().any(|wait| wait.step == step.id);
    Finding::new(format!("{subject} {progress}.{}", caller_left(case)), advice)
        .confirmed_if(was_found && step.is_surely_the_calls())
}

fn mount_stalled(case: &Case) -> Option<Finding> {
    let step = case.stuck_step()?;
    let syscall = step.syscall()?;
    let path = if syscall.source.is_empty() { &syscall.target } else { &syscall.source };
    let advice = "Restore what the syscall is waiting for: the server, the FUSE daemon or the \
                  connection to the device. Restarting the plugin does not end a syscall that is \
                  stuck in the kernel, and retries only queue behind it. This event's steps \
                  include the kernel stack.";
    Some(stalled(case, step, &format!("The {} syscall for {path}", syscall.name), advice))
}

fn helper_advice(step: &Step) -> &'static str {
    match step.role {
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
    }
}

/// One stuck helper from each set of steps that may be this call's.
fn unplaced_helpers<'a>(case: &Case<'a>) -> Vec<&'a Step> {
    let is_known = |step: &&Step| !matches!(step.role, Some(Role::Other | Role::Wrapper));
    let stuck = case.unplaced.iter().filter_map(|steps| {
        steps.blocking().filter(|step| case.is_slow(step)).min_by_key(|step| !is_known(step))
    });
    stuck.collect()
}

pub fn helper_stalled(case: &Case) -> Option<Finding> {
    if let Some(step) = case.stuck_step() {
        let on = step.action.devices().next().map(|_| format!(" on {}", case.device()));
        let subject = format!("{}{}", step.name(), on.unwrap_or_default());
        return step
            .syscall()
            .is_none()
            .then(|| stalled(case, step, &subject, helper_advice(step)));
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

fn plugin_stalled(case: &Case) -> Option<Finding> {
    let operation = Some(case.operation).filter(|own| own.method().is_some())?;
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
    let running = match () {
        _ if case.incomplete => {
            ". The agent lost some trace records, so it may have missed a helper or the reply"
        }
        _ if !unplaced_helpers(case).is_empty() => "",
        _ => ", and is not running a helper program or a mount for this call",
    };
    let last = last.map(|step| format!(" Its last step was {}.", step.name())).unwrap_or_default();
    let waited = format_duration(case.now - operation.began);
    let thread = case.facts.plugin_wait.as_ref().and_then(|wait| {
        let stack = wait.stack.join(" < ");
        Some(format!("One of its threads is waiting for {}, in {stack}.", describe(case, wait)?))
    });
    let peers = case.facts.connections.iter().filter(|own| own.step.is_none()).map(|own| own.peer);
    let peers = Some(listed(peers)).filter(|own| !own.is_empty());
    let finding = Finding::new(
        format!(
            "The plugin has not answered {} for {waited}{running}.{last}{}",
            case.method(),
            caller_left(case)
        ),
        "The plugin may be waiting for its backend's API, for a device to appear, or for its \
         turn behind other volumes; its log should say which. Restarting the plugin would \
         interrupt any mkfs or fsck that it is running for other volumes, and break the FUSE \
         mounts that it serves.",
    );
    Some(
        finding
            .detail(thread)
            .detail(peers.map(|own| format!("It has connections open to {own}."))),
    )
}
