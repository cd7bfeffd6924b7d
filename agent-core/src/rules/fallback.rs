//! No rule knows why, so the event says which step failed and how.

use super::case::{capitalised, quote};
use super::hang::helper_stalled;
use super::network::is_network_mount;
use super::probe::{Content, Probe};
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::csi::{Code, Outcome};
use crate::evidence::tools::{Role, Tool};
use crate::input::step::{Effect, Step};
use crate::words::listed;

pub const RULES: &[Rule] = &[
    // The plugin gave up on a helper, and killed it.
    rule(Cause::HelperStalled, helper_stalled),
    rule(Cause::MountFailed, mount_failed),
    rule(Cause::HelperFailed, helper_failed),
    rule(Cause::PluginError, plugin_error),
];

const MAX_LISTED: usize = 4;

/// Adds what every fallback has to say: the plugin's own error, and what is not known.
pub fn complete(case: &Case, cause: Cause, mut finding: Finding) -> Finding {
    let error = case.own_error();
    let logged = case.last_logged().filter(|line| case.fault.is_none() && !line.text.is_empty());
    finding = if cause == Cause::PluginError { finding.lead(error) } else { finding.detail(error) };
    finding = finding.detail(logged.map(|line| quote("The plugin logged", &line.text)));
    let is_telling = |step: &Step| step.ended.is_none() || !case.operation.is_active();
    let mut unplaced: Vec<String> = Vec::new();
    for steps in &case.unplaced {
        let step =
            steps.iter().rfind(|step| is_telling(step) && step.action.devices().next().is_some());
        let step = step.or_else(|| steps.iter().find(|step| is_telling(step)));
        unplaced.extend(step.map(|step| match step.action.devices().next() {
            Some(device) => format!("{} on {device}", step.name()),
            None => step.name().to_owned(),
        }));
    }
    unplaced.dedup();
    let more = unplaced.split_off(unplaced.len().min(MAX_LISTED)).len();
    unplaced.extend((more > 0).then(|| format!("{more} more")));
    let verb = if case.operation.is_active() { "runs" } else { "ran" };
    let sentence = format!(
        "The plugin {verb} {} while it served other calls; the agent cannot tell which of these steps \
         belong to this call.",
        listed(&unplaced)
    );
    finding.detail((!unplaced.is_empty()).then_some(sentence))
}

fn mount_failed(case: &Case) -> Option<Finding> {
    let (fault, (syscall, _)) = case.fault.zip(case.failed_syscall())?;
    let subject = match (&*syscall.source, &*syscall.fstype, &*syscall.target) {
        ("", "", "") => String::new(),
        ("", name, "") | ("", _, name) | (name, "", _) => format!(" for {name}"),
        (source, fstype, _) => format!(" for {source} as {fstype}"),
    };
    let advice = match syscall.effect {
        Effect::Unmount => {
            "Run findmnt to see what is mounted there. Do not delete the directory while \
             anything is mounted in it."
        }
        Effect::Bind | Effect::Change => {
            "Check that the source and the target exist for the plugin, and that both are directories or both are files."
        }
        _ if is_network_mount(case, fault) => {
            "Check the share's path and the mount options against the server's settings, and try \
             the same mount manually on this node, read-only and on an empty directory of your \
             own."
        }
        _ if fault.action.devices().next().is_some() => {
            "Do not format the volume to make the error go away. blkid -p shows what the device \
             contains. To try the mount manually, use an empty directory of your own and the \
             options ro,norecovery: ro alone still writes, to replay the journal."
        }
        _ => "This event's steps show the syscall's arguments and what the kernel logged.",
    };
    let doubt = match Probe::of(case) {
        Some(Probe { step, content: Content::NotKnown }) => {
            format!(" The agent does not know what {} found on the device.", step.name())
        }
        _ => String::new(),
    };
    let summary =
        format!("The {} syscall{subject} {}.{doubt}", syscall.name, fault.ending()?.describe());
    Some(Finding::new(summary, advice).lead(case.telling_line()))
}

/// As in "iscsiadm exited with code 20 (iscsid is not running)".
pub fn outcome(step: &Step) -> Option<String> {
    let meaning = step.exit_code().and_then(|code| Tool::of(step.name()).meaning(code));
    let meaning = meaning.map(|meaning| format!(" ({meaning})")).unwrap_or_default();
    Some(format!("{}{meaning}", step.ending()?.describe()))
}

fn helper_failed(case: &Case) -> Option<Finding> {
    let fault = case.fault?;
    // Running it again by hand is safe only if it changes nothing.
    let advice = match fault.role {
        Some(Role::Probe | Role::Query) => {
            "This event's steps show its arguments and output. To reproduce the error, run the \
             same command where the plugin runs it."
        }
        _ => "This event's steps show its arguments and output. Fix the error that it reports.",
    };
    let summary =
        format!("{} ran {}, which {}.", capitalised(case.actor()), fault.name(), outcome(fault)?);
    Some(Finding::new(summary, advice).lead(case.telling_line()))
}

fn plugin_error(case: &Case) -> Option<Finding> {
    let seen = match case.steps.failures().last() {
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
            "The plugin is busy with another call for this volume, and a later attempt usually \
             succeeds. If none does, look for a long-running helper process of the plugin.",
        ),
        Outcome::Replied { code, .. } if case.unplaced.is_empty() => (
            code.name(),
            "The failure is inside the plugin or its backend. Start from the plugin's error \
             message, and read its log for this volume at the event's time.",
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
                "Check whether the plugin, or a proxy in front of it, is shutting down or recovering from a crash.",
            ));
        }
    };
    Some(Finding::new(
        format!("The plugin answered {} with {answer}.{seen}", case.method()),
        advice,
    ))
}
