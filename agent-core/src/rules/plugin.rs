//! The plugin trips over its own earlier work, its rights, its directories or its parameters.

use linux_errnos::x86_64::Errno;

use super::advice::{SPARE_THE_PLUGIN, SPARE_THE_SECRET};
use super::case::printed_by;
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::csi::{Code, OperationKind, Outcome};
use crate::evidence::tools::{Role, Tool};
use crate::evidence::{Sign, Signal, telling_line};
use crate::input::facts::{Content, FactsRequest};
use crate::input::orchestrator;
use crate::input::step::Step;
use crate::paths::is_at_or_below;
use crate::words::format_size;

pub const RULES: &[Rule] = &[
    rule(Cause::NotIdempotent, not_idempotent),
    rule(Cause::PluginUnprivileged, plugin_unprivileged),
    rule(Cause::NodeDiskFull, node_disk_full).needs(free_space),
    rule(Cause::TargetNotEmpty, target_not_empty),
    rule(Cause::BadParameter, |case| empty_device_path(case).or_else(|| bad_parameter(case))),
];

/// The words of a tool, or the exit code, for work that was done already. For most callers that code
/// is an answer, so it counts only if the plugin stopped there.
fn redundant_step<'a>(case: &Case<'a>) -> Option<&'a Step> {
    let sign = if case.operation.kind.unmounts() { Sign::AlreadyGone } else { Sign::AlreadyDone };
    let says_so = |step: &&Step| {
        let by_code = step.exit_code().and_then(|code| Tool::of(step.name()).sign(code));
        let is_open_already = step.name() == "cryptsetup"
            && step.exit_code() == Some(5)
            && case.operation.kind.mounts()
            && !step.output.has(Sign::Busy);
        step.failed()
            && !step.mounts()
            && (step.output.has(sign) || by_code == Some(sign) || is_open_already)
    };
    let is_cited = |step: &Step| {
        let code = step.exit_code().map(Signal::ExitStatus);
        step.is_quoted_in(case.error())
            || code.is_some_and(|own| case.error().signals.contains(&own))
    };
    let stopped_there = |step: &&Step| {
        is_cited(step)
            || (case.steps.iter().all(|own| own.group <= step.group)
                && case.error().signals.is_empty())
    };
    match case.fault {
        Some(_) => case.complaints().find(says_so),
        None => case.steps.iter().filter(says_so).find(stopped_there),
    }
}

/// A mount hides what is in the directory, and the clean-up that follows may delete it.
fn give_something_to_unmount(content: Option<Content>) -> &'static str {
    match content {
        Some(Content::Present) => {
            "The directory is not empty. Its files are on the node's own disk, and may be the \
             only copy of what a workload wrote: move them somewhere safe, and mount nothing over \
             them."
        }
        Some(Content::Empty | Content::Missing) => {
            "The agent found no files at that path. If it still has none, give the driver \
             something to clean up: mount an empty, read-only tmpfs there."
        }
        None => {
            "First look into the directory with ls -A, and move any files somewhere safe: \
             they may be the only copy. Only once it has none, give the driver something to clean \
             up: mount an empty, read-only tmpfs there."
        }
    }
}

fn not_idempotent(case: &Case) -> Option<Finding> {
    const REPORT: &str = "CSI requires a plugin to succeed when the work is already done: upgrade the driver, or report this to its maintainers.";
    if let Some(step) = redundant_step(case) {
        let finding = Finding::new(
            format!(
                "{} failed because its work was already done, and the plugin treated that as an \
                 error.",
                step.name()
            ),
            match case.operation.kind.mounts() {
                true => format!(
                    "An earlier attempt left a storage session (such as iSCSI) or a device \
                     mapping behind. One session can carry other volumes' disks, and a raw block \
                     volume is in use without a mount. Close it manually only if it has this \
                     volume alone (`iscsiadm -m session -P 3` or lsblk shows that) and nothing \
                     has that mounted or open. {REPORT}"
                ),
                false => REPORT.to_owned(),
            },
        );
        return Some(finding.detail(printed_by(step, telling_line(&step.output.text))));
    }
    let is_mounted = case.facts.for_caller.as_ref()?.iter().any(|mount| mount.below.is_empty());
    let is_bare = case.facts.for_caller.iter().chain(&case.facts.for_plugin).all(Vec::is_empty);
    let has_changed_it =
        case.steps.iter().any(|step| step.attached() || (step.unmounts() && step.succeeded()));
    let (is_so, state, remedy) = match case.operation.kind {
        kind if kind.mounts() => {
            let is_busy = case.mount_failed() && case.failed_with(&[Errno::EBUSY]);
            let says_so =
                [Sign::AlreadyDone, Sign::Exists].iter().any(|own| case.said(*own).is_some());
            (
                is_mounted && (is_busy || says_so) && case.said(Sign::DeadMount).is_none(),
                "the volume is mounted there already",
                "Only if no workload uses the volume on this node, unmount that path manually, \
                 without --lazy or --force; the next attempt then succeeds.",
            )
        }
        kind if kind.unmounts() => {
            let is_not_found = matches!(
                case.operation.outcome,
                Some(Outcome::Replied { code: Code::NOT_FOUND, .. })
            );
            let is_gone = case.about(Sign::NoSuchFile).any(|path| {
                is_at_or_below(&case.request.path, path) || is_at_or_below(path, &case.request.path)
            });
            let stops_at_unmount =
                case.steps.iter().next_back().is_some_and(|own| own.unmounts() && own.failed())
                    && !case.repeats_own_error
                    && case
                        .error()
                        .signs()
                        .all(|sign| [Sign::NotMounted, Sign::NoSuchFile].contains(&sign));
            (
                is_bare
                    && case.fault.is_none()
                    && (is_not_found
                        || is_gone
                        || stops_at_unmount
                        || case.error().has(Sign::NotMounted)),
                "nothing is mounted there any more",
                give_something_to_unmount(case.facts.content),
            )
        }
        _ => return None,
    };
    let finding = Finding::new(
        format!("The plugin fails {} for {}, though {state}.", case.method(), case.path()),
        format!("{remedy} {REPORT}"),
    );
    (is_so && !has_changed_it)
        .then(|| finding.detail(case.own_error()).confirmed_if(case.is_sure()))
}

fn plugin_unprivileged(case: &Case) -> Option<Finding> {
    case.operation.method()?;
    let refused = case.failed_syscall().filter(|(_, errno)| *errno == Errno::EPERM);
    let of_syscall = refused.and_then(|(syscall, _)| syscall.is_privileged);
    // A runtime's seccomp profile refuses the syscall before any hook sees it.
    let denied = case
        .printed(Sign::Denied)
        .filter(|_| case.mount_failed() && case.failed_syscall().is_none());
    let said = case.said(Sign::NotPermitted).or(denied);
    let lacks_it = !of_syscall.or(case.facts.plugin_is_privileged)?;
    let finding = Finding::new(
        "The kernel refused the plugin with EPERM, because its process lacks CAP_SYS_ADMIN.",
        format!(
            "{SPARE_THE_PLUGIN} Run the plugin as root, and set {}.",
            case.orchestrator().privileged_setting
        ),
    );
    (lacks_it && (refused.is_some() || said.is_some()))
        .then(|| finding.detail(said).confirmed_if(refused.is_some() && case.is_sure()))
}

fn free_space(case: &Case, request: &mut FactsRequest) {
    request.measure_node_disk =
        [Sign::NoSpace, Sign::ReadOnly].iter().any(|own| case.said(*own).is_some());
}

fn node_disk_full(case: &Case) -> Option<Finding> {
    let is_on_device =
        |fault: &Step| fault.syscall().is_some() || fault.action.devices().next().is_some();
    if case.fault.is_some_and(is_on_device) {
        return None;
    }
    let (sign, said) =
        [Sign::NoSpace, Sign::ReadOnly].into_iter().find_map(|own| Some((own, case.said(own)?)))?;
    let root = orchestrator::parse(&case.request.path)?.root;
    let has_mounted = case.steps.iter().any(Step::attached)
        || case.facts.for_caller.iter().flatten().next().is_some();
    let is_in_volume = |path: &str| {
        (has_mounted && is_at_or_below(path, &case.request.path))
            || (case.staged.is_some_and(|own| own.seen.is_some())
                && is_at_or_below(path, &case.request.staging))
    };
    let disk = case.facts.node_disk.as_ref();
    let is_so =
        disk.is_some_and(|own| if sign == Sign::NoSpace { own.is_full() } else { own.read_only });
    // The line may also have the path of the program that printed it.
    let paths: Vec<&str> = case.about(sign).filter(|path| !path.contains("bin/")).collect();
    let is_there = match paths.first() {
        Some(path) => is_at_or_below(path, root) && !is_in_volume(path),
        None => is_so,
    };
    let (state, advice) = match sign {
        Sign::NoSpace => (
            "has no space left",
            "Delete nothing in a volume's directory: that deletes the volume's data. Free space \
             or inodes (df -h and df -i show which) by pruning images and logs, or grow the \
             filesystem."
                .to_owned(),
        ),
        _ => (
            "is read-only",
            format!(
                "If it is read-only on the node too, look in dmesg for the disk error that \
                 caused that, and drain and repair the node. Otherwise the plugin's container \
                 needs the directory mounted read-write. {SPARE_THE_PLUGIN}"
            ),
        ),
    };
    let figures = disk.filter(|_| sign == Sign::NoSpace).map(|own| {
        format!(
            "It now has {} and {} inodes free.",
            format_size(own.free_bytes),
            own.free_inodes.map_or("enough".to_owned(), |own| own.to_string())
        )
    });
    let finding = Finding::new(format!("The node's filesystem under {root} {state}."), advice);
    is_there.then(|| finding.detail(said).detail(figures).confirmed_if(is_so))
}

fn target_not_empty(case: &Case) -> Option<Finding> {
    let is_bare = case.facts.for_caller.as_ref().map(Vec::is_empty);
    let said = case.said(Sign::NotEmpty);
    let has_files = case.facts.content == Some(Content::Present);
    let has_unmounted = case.steps.iter().any(|step| step.unmounts() && step.succeeded());
    let is_unexplained =
        case.fault.is_none_or(|own| own.is(Role::CleanUp)) && case.error().signs().next().is_none();
    let is_shown = said.is_some()
        || (has_files && is_unexplained && case.operation.kind == OperationKind::Unpublish);
    if !case.operation.kind.unmounts() || is_bare == Some(false) || !is_shown {
        return None;
    }
    let finding = Finding::new(
        format!(
            "Nothing is mounted at {} any more, but files in that directory keep it from being removed.",
            case.path()
        ),
        "The files were written to the node's own disk while the volume was not mounted there, \
         and may be the only copy. Check with findmnt that nothing is mounted, and move them \
         somewhere safe; the next attempt then succeeds.",
    );
    let is_loose = said.is_none() && !has_unmounted;
    Some(finding.confirmed_if(has_files && said.is_some()).detail(said).only_possible_if(is_loose))
}

fn empty_device_path(case: &Case) -> Option<Finding> {
    let step = case.step_without_device().filter(|_| !case.has_lead_to_device())?;
    let finding = Finding::new(
        format!(
            "The plugin ran {} with an empty path for the device, and the request names no device.",
            step.name()
        ),
        "The plugin may expect the path in the attachment's publish context, which an older \
         version of the driver did not fill in. Stop the workload until the volume is detached, \
         then start it to attach the volume again. If that does not help, check with lsblk that \
         the disk is on the node.",
    );
    Some(finding.detail(case.telling_line()))
}

fn bad_parameter(case: &Case) -> Option<Finding> {
    let by_code = matches!(
        case.operation.outcome,
        Some(Outcome::Replied { code: Code::INVALID_ARGUMENT, .. })
    );
    // Plugins pass a failed step on under this code too.
    let said =
        case.told(Sign::BadParameter).or(by_code.then(|| case.own_error().unwrap_or_default()));
    let orchestrator = case.orchestrator();
    let finding = Finding::new(
        "The plugin rejects the request, because a parameter or a secret is missing or invalid.",
        format!(
            "Change nothing until the error or the plugin's log names the value that is wrong. A \
             secret's value is in {}. {SPARE_THE_SECRET} Only for a parameter that you know to be \
             wrong: {}",
            orchestrator.secrets_setting, orchestrator.how_to_change_volume
        ),
    );
    let is_loose = match by_code {
        true => case.told(Sign::BadParameter).is_none() && !case.error().has(Sign::FaultyValue),
        false => case.operation.kind.unmounts(),
    };
    said.filter(|_| case.fault.is_none())
        .map(|said| finding.detail(said).only_possible_if(is_loose))
}
