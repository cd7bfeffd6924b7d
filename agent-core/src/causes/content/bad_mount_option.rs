//! The filesystem or its mount helper rejected an option. The summary names it.
//!
//! - **Confirm:** The message from the kernel or from `mount` in the steps.
//! - **Fix:** Correct it in the PV's and the StorageClass's `mountOptions`, or in Nomad's
//!   `mount_flags`. Then replace the pod that waits, or kubelet goes on with the old options
//!   for minutes.

use crate::causes::prelude::*;
use crate::causes::shared::content::option_names;
use crate::causes::shared::daemon::daemon;
use crate::input::step::Effect;
use crate::words;
use crate::words::mentions;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(rejected)),
        // Each of these explains better why the kernel refused the device.
        rule(Test::Failed(disputed)).doubted_by(&[
            Cause::DuplicateUuid,
            Cause::UnsupportedFeatures,
            Cause::PartitionedDevice,
            Cause::FilesystemMismatch,
            Cause::FilesystemCorrupt,
            Cause::UnformattedReadOnly,
        ]),
    ],
    yields_to: &[Cause::TargetNotEmpty],
    can_be_taught: true,
    ..DEFAULT
};

fn is_daemon(case: &Case, step: &Step) -> bool {
    daemon(case).is_some_and(|daemon| daemon.id == step.id)
}

fn failed_mount<'a>(case: &Case<'a>) -> Option<&'a Step> {
    case.fault.filter(|fault| fault.mounts() || is_daemon(case, fault))
}

/// The option was set by a syscall of its own, or somebody has said that one is bad.
fn rejected(case: &Case) -> Option<Finding> {
    let fault = failed_mount(case)?;
    let said = case.shown(Sign::BadOption);
    if let Some(syscall) = fault.syscall().filter(|syscall| syscall.effect == Effect::SetOption) {
        return Some(finding(case, fault, Some(words::option_name(&syscall.options)), said));
    }
    said.as_ref()?;
    let names = option_names(case);
    let logged = case.lines.iter().map(|line| &line.evidence);
    let speakers = logged.chain(case.complaints().map(|step| &step.output));
    let named = speakers.flat_map(|evidence| evidence.about(Sign::BadOption)).find_map(|name| {
        // mount.nfs calls nfsvers by its other name.
        names
            .iter()
            .copied()
            .find(|given| *given == name || given.strip_prefix("nfs") == Some(name))
    });
    let option = named.or_else(|| Some(objection(case, fault)?.0));
    Some(finding(case, fault, option, said))
}

fn disputed(case: &Case) -> Option<Finding> {
    let fault = failed_mount(case)?;
    let (option, said) = objection(case, fault)?;
    Some(finding(case, fault, Some(option), Some(said)))
}

fn is_notice(line: &str) -> bool {
    ["deprecated", "will be removed", "EXPERIMENTAL"].iter().any(|words| line.contains(words))
}

/// Filesystems word their other objections freely, but name the option in them. Returns the option
/// and a sentence that quotes the objection.
fn objection<'a>(case: &Case<'a>, fault: &Step) -> Option<(&'a str, String)> {
    let names = option_names(case);
    if case.failed_with(&[Errno::EINVAL]) {
        let names = || names.iter().copied().filter(|name| name.len() >= 3);
        // Notices about other options come first, and the objection ends the mount.
        for line in case.lines.iter().rev().filter(|line| !is_notice(&line.evidence.text)) {
            if let Some(name) = names().find(|name| mentions(&line.evidence.text, name)) {
                return Some((name, logged(line)));
            }
        }
        if let Some(name) =
            names().find(|name| fault.output.about(Sign::BadOption).any(|it| it == *name))
        {
            return Some((name, case.telling_line().unwrap_or_default()));
        }
    }
    // mount.nfs says this of a version that it does not know, and makes no syscall.
    if case.incomplete || case.steps.group(fault).any(|step| step.syscall().is_some()) {
        return None;
    }
    let version = names.into_iter().find(|name| ["vers", "nfsvers"].contains(name));
    version.zip(case.printed(Sign::MountCallFailed))
}

fn finding(case: &Case, fault: &Step, option: Option<&str>, said: Option<String>) -> Finding {
    let what = option.map_or("one of the mount options".to_owned(), |name| {
        format!("the mount option {name}, or its value")
    });
    let finding = Finding::new(
        if is_daemon(case, fault) {
            format!("{} does not accept {what}.", fault.name())
        } else {
            format!("The {} filesystem does not accept {what}.", case.fs_type())
        },
        remedy![
            (case.orchestrator().change_mount_options)(&format!(
                "correct or remove {}",
                option.map_or("that option".to_owned(), |name| format!("the option {name}"))
            )),
            inspect(
                "Correct it where new volumes get it too, such as the StorageClass. If it is not \
                 there, the driver adds it. If it is valid elsewhere, this node's kernel or the \
                 server may be too old or too new to support it."
            ),
        ],
    );
    finding.detail(said).confirmed_if(case.is_attested(Sign::BadOption))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let device = if hit { "sdc" } else { "sdd" };
        node.stage_as("ext4")
            .probe(DISK, "TYPE=ext4")
            .start_mount(DISK, |syscall| syscall.options = text("comit=5"));
        node.log(&format!("EXT4-fs ({device}): Unknown parameter 'comit'")).refuse(EINVAL).fail();
        Some(MountFailed)
    }
}
