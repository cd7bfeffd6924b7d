//! No rule knows why, so the event says which step failed and how.

use super::case::{capitalised, quote};
use super::hang::helper_stalled;
use super::{Case, Finding, Rule};
use crate::model::csi::{Code, Outcome};

pub const RULES: &[Rule] = &[
    // The plugin gave up on a helper, and killed it.
    ("helper_stalled", helper_stalled),
    ("mount_failed", mount_failed),
    ("helper_failed", helper_failed),
    ("plugin_error", plugin_error),
];

fn mount_failed(case: &Case) -> Option<Finding> {
    let fault = case.fault()?;
    let syscall = fault.syscall()?;
    let subject = match (&*syscall.source, &*syscall.fstype) {
        ("", _) => syscall.target.to_string(),
        (source, "") => source.to_owned(),
        (source, fstype) => format!("{source} as {fstype}"),
    };
    let finding = Finding::new(
        format!("The {} syscall for {subject} {}.", syscall.name, fault.ending()?.spoken()),
        "The steps give the syscall's arguments and what the kernel logged. For a block device, blkid -p \
         shows what it holds. Try the same mount by hand, read-only, and do not format the volume to make the error go away.",
    );
    Some(finding.detail(case.last_words()))
}

fn helper_failed(case: &Case) -> Option<Finding> {
    let fault = case.fault()?;
    let finding = Finding::new(
        format!(
            "{} ran {}, which {}.",
            capitalised(case.actor()),
            fault.name(),
            fault.ending()?.spoken()
        ),
        "The steps give its arguments and what it printed. Run it the same way where the plugin runs it.",
    );
    Some(finding.detail(case.last_words()))
}

fn plugin_error(case: &Case) -> Option<Finding> {
    let seen = if case.incomplete {
        "Records were lost, so a step that failed may be missing."
    } else {
        "No step of it failed."
    };
    let Outcome::Replied { code, message } = case.outcome? else {
        return Some(Finding::new(
            format!("The plugin closed the connection without answering {}. {seen}", case.method),
            "Check whether the plugin, or a proxy in front of it, is shutting down or recovering from a crash.",
        ));
    };
    let advice = match *code {
        Code::ABORTED => {
            "The plugin is still at work on an earlier call for this volume, which began before the agent \
             was watching. Look for a helper of the plugin's that has run for long."
        }
        _ => {
            "The failure is inside the plugin or its backend, and its own text is the evidence: check the \
             volume's parameters and secrets, and that the plugin can reach the backend."
        }
    };
    let code = if *code == Code::UNREAD {
        "an error that it had sent before the agent started, and now only refers to"
    } else {
        code.name()
    };
    let finding =
        Finding::new(format!("The plugin answered {} with {code}. {seen}", case.method), advice);
    Some(finding.detail((!message.is_empty()).then(|| quote("It", message))))
}
