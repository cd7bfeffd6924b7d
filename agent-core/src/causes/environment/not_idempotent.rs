//! The call fails although the node is already in the requested state, or a helper fails because its work is already done. CSI
//! requires success in both cases.
//!
//! - **Confirm:** `findmnt PATH`, or look for the storage session or device mapping that the helper's output names.
//! - **Fix:** Upgrade the driver. Meanwhile, for a leftover mount, [unmount it manually](#unmounting-manually). Close a leftover
//!   session or mapping only if it has this volume alone (`iscsiadm -m session -P 3`, `lsblk`) and nothing has that mounted or
//!   open. If the driver wants something to unmount, look into the directory first and move any files somewhere safe: they may
//!   be the only copy. Then mount an empty, read-only tmpfs there.

use crate::causes::prelude::*;
use crate::causes::shared::advice::{move_files_away, unmount_by_hand};
use crate::causes::shared::case::printed_by;
use crate::csi::{Code, Outcome};
use crate::evidence::tools::Tool;
use crate::evidence::{Signal, telling_line};
use crate::input::facts::Content;
use crate::paths::is_at_or_below;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(not_idempotent))],
    yields_to: &[Cause::WrongDevice],
    can_be_taught: true,
    ..DEFAULT
};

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
            || code.is_some_and(|signal| case.error().signals.contains(&signal))
    };
    let stopped_there = |step: &&Step| {
        is_cited(step)
            || (case.steps.iter().all(|other| other.group <= step.group)
                && case.error().signals.is_empty())
    };
    match case.fault {
        Some(_) => case.complaints().find(says_so),
        None => case.steps.iter().filter(says_so).find(stopped_there),
    }
}

/// A mount hides what is in the directory, and the clean-up that follows may delete it.
fn give_something_to_unmount(case: &Case) -> Remedy {
    let path = case.path_argument();
    let (first, condition) = match case.facts.content {
        Some(Content::Present) => return move_files_away(case).into(),
        Some(Content::Empty | Content::Missing) => (None, "The agent found no files at that path. If it still has none"),
        None => (
            Some(inspect("First look into the directory, and move any files somewhere safe: they may be the only copy.").run(sh!("ls -A {}", path))),
            "Only once it has none",
        ),
    };
    let mount = change(format!(
        "{condition}, give the driver something to clean up: mount an empty, read-only tmpfs there."
    ))
    .run(sh!(
        r#"mkdir -p {} && test -z "$(ls -A {})" && mount -t tmpfs -o ro none {}"#,
        path,
        path,
        path
    ));
    remedy![first, mount]
}

fn not_idempotent(case: &Case) -> Option<Finding> {
    let report = inspect(
        "CSI requires a plugin to succeed when the work is already done: upgrade the driver, or \
         report this to its maintainers.",
    );
    if let Some(step) = redundant_step(case) {
        let finding = Finding::new(
            format!(
                "{} failed because its work was already done, and the plugin treated that as an \
                 error.",
                step.name()
            ),
            remedy![
                case.operation.kind.mounts().then(|| remedy![
                    inspect(
                        "An earlier attempt left a storage session or a device mapping behind. See \
                         what it has: one session can carry other volumes' disks, and a raw block \
                         volume is in use without a mount."
                    )
                    .run(if step.name() == "iscsiadm" { sh!("iscsiadm -m session -P 3") } else { sh!("lsblk") }),
                    change("Close it manually only if it has this volume alone, and nothing has that mounted or open."),
                ]),
                report,
            ],
        );
        // An attempt that fails after its login leaves the session, so closing that mends nothing.
        let is_left_by_first_fault =
            case.earlier_cause == Some(Cause::DeviceMissing) && case.error().has(Sign::NoSuchDisk);
        let finding = finding.detail(printed_by(step, telling_line(&step.output.text)));
        return Some(finding.only_possible_if(is_left_by_first_fault));
    }
    let is_mounted = case.facts.for_caller.as_ref()?.iter().any(|mount| mount.below.is_empty());
    let is_bare = case.facts.for_caller.iter().chain(&case.facts.for_plugin).all(Vec::is_empty);
    let has_changed_it =
        case.steps.iter().any(|step| step.attached() || (step.unmounts() && step.succeeded()));
    let (is_already_done, state, remedy) = match case.operation.kind {
        kind if kind.mounts() => {
            let is_busy = case.mount_failed() && case.failed_with(&[Errno::EBUSY]);
            let says_so =
                [Sign::AlreadyDone, Sign::Exists].iter().any(|sign| case.said(*sign).is_some());
            (
                is_mounted && (is_busy || says_so) && case.said(Sign::DeadMount).is_none(),
                "the volume is mounted there already",
                unmount_by_hand(&case.path_argument()).into(),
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
                case.steps.iter().next_back().is_some_and(|step| step.unmounts() && step.failed())
                    && !case.repeats_last_error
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
                give_something_to_unmount(case),
            )
        }
        _ => return None,
    };
    if !is_already_done || has_changed_it {
        return None;
    }
    let finding = Finding::new(
        format!("The plugin fails {} for {}, though {state}.", case.method(), case.path()),
        remedy![remedy, report],
    );
    Some(finding.detail(case.quoted_error()).confirmed_if(case.is_sure()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up().mounts.retain(|_, _| !hit);
        node.unpublish("v").reply(Code::NOT_FOUND, "it went wrong");
        Some(PluginError)
    }
}
