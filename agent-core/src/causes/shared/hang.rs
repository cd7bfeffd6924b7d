//! What an operation that has not finished waits for.

use crate::causes::prelude::*;
use crate::csi::Outcome;
use crate::input::facts::Wait;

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

/// What a running step waits for, in words.
pub fn waiting_on(case: &Case, step: &Step) -> Option<String> {
    let wait = case.facts.waits.iter().find(|wait| wait.step == step.id && step.ended.is_none())?;
    describe(case, wait)
}

pub fn describe(case: &Case, wait: &Wait) -> Option<String> {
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

pub fn caller_left(case: &Case) -> &'static str {
    match case.operation.outcome {
        Some(Outcome::Abandoned { past_deadline: true }) => " The caller's deadline has passed.",
        Some(Outcome::Abandoned { past_deadline: false }) => " The caller has cancelled the call.",
        _ => "",
    }
}

pub fn stalled(case: &Case, step: &Step, subject: &str, advice: impl Into<Remedy>) -> Finding {
    let took = format_duration(step.took(case.now));
    let progress = match (step.ended, waiting_on(case, step)) {
        (Some(_), _) => format!("ran for {took} without finishing, and was then stopped"),
        (None, Some(what)) => format!("has run for {took}, and is waiting for {what}"),
        (None, None) => format!("has run for {took}"),
    };
    let was_found = case.facts.waits.iter().any(|wait| wait.step == step.id);
    let watch = was_found.then(|| {
        inspect("On the node, see whether it still waits.")
            .run(sh!("ps -o pid,stat,etime,wchan:30,comm -p {}", Argument::from(step.process.pid)))
    });
    Finding::new(
        format!("{subject} {progress}.{}", caller_left(case)),
        remedy![watch, advice.into()],
    )
    .confirmed_if(was_found && step.is_surely_the_calls())
}

/// One stuck helper from each set of steps that may be this call's.
pub fn unplaced_helpers<'a>(case: &Case<'a>) -> Vec<&'a Step> {
    let is_known = |step: &&Step| !matches!(step.role, Some(Role::Other | Role::Wrapper));
    let stuck = case.unplaced.iter().filter_map(|steps| {
        steps.blocking().filter(|step| case.is_slow(step)).min_by_key(|step| !is_known(step))
    });
    stuck.collect()
}
