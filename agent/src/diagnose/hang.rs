//! The work has not finished.

use super::case::capitalised;
use super::device::device_missing;
use super::{Case, Finding, Rule, Step};
use crate::model::csi::Outcome;
use crate::model::step::Tool;
use crate::model::time::spoken;

pub const RULES: &[Rule] = &[
    ("mount_stalled", mount_stalled),
    ("helper_stalled", helper_stalled),
    ("device_missing", device_missing),
    ("plugin_stalled", plugin_stalled),
];

/// Parts of the names of kernel functions, and what a task in one of them waits for.
const WAITS: &[(&[&str], &str)] = &[
    (&["fuse_", "request_wait_answer"], "a FUSE daemon"),
    (&["rpc_", "nfs"], "an NFS server"),
    (&["cifs", "smb2"], "an SMB server"),
    (&["ceph_", "rbd_"], "a Ceph cluster"),
    (&["super_lock", "grab_super", "rwsem_", "mutex_lock", "percpu_rwsem"], "a lock in the kernel"),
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

impl Case<'_> {
    /// What a running step waits for, in words.
    pub fn waiting_on(&self, step: &Step) -> Option<String> {
        let wait =
            self.facts.waits.iter().find(|wait| wait.step == step.id && step.ended.is_none())?;
        let is_in = |parts: &[&str]| {
            wait.stack.iter().any(|function| parts.iter().any(|part| function.contains(part)))
        };
        Some(match wait.state {
            'R' => return None,
            'T' | 't' => "a signal to continue, as it is stopped".to_owned(),
            _ if self.block().is_some_and(|block| block.suspended) => {
                "a suspended device-mapper device".to_owned()
            }
            _ => match WAITS.iter().find(|(parts, _)| is_in(parts)) {
                Some((_, what)) => (*what).to_owned(),
                None => format!("something in {}", wait.stack.first()?),
            },
        })
    }

    fn progress(&self, step: &Step) -> String {
        let took = spoken(step.took(self.now));
        match (step.ended, self.waiting_on(step)) {
            (Some(_), _) => format!("ran for {took} without finishing, and was then stopped"),
            (None, Some(what)) => format!("has run for {took}, and is waiting for {what}"),
            (None, None) => format!("has run for {took}"),
        }
    }

    fn caller_left(&self) -> &'static str {
        match self.outcome {
            Some(Outcome::Abandoned { past_deadline: true }) => {
                " The caller's deadline has passed."
            }
            Some(Outcome::Abandoned { past_deadline: false }) => {
                " The caller has cancelled the call."
            }
            _ => "",
        }
    }
}

fn mount_stalled(case: &Case) -> Option<Finding> {
    let step = case.stuck_step()?;
    let syscall = step.syscall()?;
    let subject = if syscall.source.is_empty() { &syscall.target } else { &syscall.source };
    Some(Finding::new(
        format!(
            "The {} syscall for {subject} {}.{}",
            syscall.name,
            case.progress(step),
            case.caller_left()
        ),
        "Restore what it waits for: the server, the daemon or the paths to the device. Restarting the \
         plugin does not end a syscall that is stuck in the kernel, and retries only queue behind it. \
         The step has the kernel's stack.",
    ))
}

pub fn helper_stalled(case: &Case) -> Option<Finding> {
    let step = case.stuck_step().filter(|step| step.syscall().is_none())?;
    let on = step.action.devices().next().map(|_| format!(" on {}", case.device()));
    let advice = match step.action.tool() {
        Some(Tool::Format | Tool::Check | Tool::Resize) => {
            "On a large or slow volume this can take longer than the caller waits, and the mount then \
             succeeds on a later attempt. Let it finish: interrupting it can damage the filesystem. If \
             iostat shows no I/O on the device, look at the device and its paths."
        }
        _ => {
            "Look at what it waits for, and at its output in the steps. Retries cannot succeed until it ends."
        }
    };
    let summary = format!(
        "{}{} {}.{}",
        step.name(),
        on.unwrap_or_default(),
        case.progress(step),
        case.caller_left()
    );
    Some(Finding::new(summary, advice))
}

fn plugin_stalled(case: &Case) -> Option<Finding> {
    let last = case.trail.steps().rfind(|step| step.ended.is_some() && step.id == step.family);
    let since = last.map_or(String::new(), |step| format!(" Its last step was {}.", step.name()));
    // With records lost, its reply may be what is missing.
    (!case.incomplete && !case.method.is_empty()).then(|| {
        Finding::new(
            format!(
                "{} has given no answer to {} in {}, and runs no helper or mount for it.{since}{}",
                capitalised(case.actor()),
                case.method,
                spoken(case.now - case.began),
                case.caller_left()
            ),
            "The plugin is waiting on something of its own: its backend's API, a device to appear or a \
             lock. Check that it can reach the backend. If it is stuck on a lock, restarting it is safe \
             for volumes that are not served by FUSE.",
        )
    })
}
