//! A FUSE daemon exited or unmounted before it served the volume, or failed within 3 s of the plugin's reply. Its kind is
//! `stalled` if the mount is there and no daemon has answered the kernel's first request. If a workload is left writing to the
//! node's disk, the cause is [`mount_missing`](#mount_missing).
//!
//! - **Confirm:** The daemon's last output, in the steps.
//! - **Fix:** Fix the error that it reports: usually a wrong option, endpoint or credential.

use crate::causes::prelude::*;
use crate::causes::shared::advice::remount;
use crate::causes::shared::daemon::{
    daemon, describe_end, ended_at_start_up, gone_after_reply, has_unmounted, is_mount_by_plugin,
};
use crate::input::facts::Holder;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(failed_in_call)),
        rule(Test::Succeeded(failed_after_reply)),
        rule(Test::Succeeded(never_served)).ruled_out_by(&[Cause::StaleMount]),
    ],
    yields_to: &[Cause::SessionFailed],
    outranks: &[Cause::VolumeMetadataMissing],
    can_be_taught: true,
    ..DEFAULT
};

/// `consequence` is what became of a call that was answered OK.
fn finding(daemon: &Step, consequence: &str) -> Finding {
    let (summary, last_words, remedy) = describe_end(daemon);
    let remedy = remedy![remedy, (!consequence.is_empty()).then(remount)];
    Finding::new(format!("{summary}{consequence}"), remedy).detail(last_words)
}

fn never_served(case: &Case) -> Option<Finding> {
    let mount = case.mount.filter(|_| case.facts.filesystem.is_served == Some(false))?;
    let waited = mount.unserved_for().filter(|waited| *waited >= case.stall_after)?;
    let finding = Finding::new(
        format!(
            "The plugin answered OK, but for {} no daemon has served the FUSE mount at {}. Every \
             access to it waits.",
            format_duration(waited),
            case.path()
        ),
        remedy![
            inspect(
                "Find the daemon that is to serve it, and read its log. It may run in a sidecar of \
                 the workload, or in a pod of its own that has not started."
            ),
            change("Get it running. The mount then works without a restart."),
        ],
    );
    let holders = case.facts.daemons.as_ref().filter(|holders| !holders.is_empty());
    let holders = holders.map(|holders| format!("The connection is held by {}.", listed(holders)));
    Some(finding.detail(holders).of_kind(Kind::Stalled))
}

fn failed_in_call(case: &Case) -> Option<Finding> {
    let daemon = daemon(case)?;
    let has_mounted = case.steps.iter().any(Step::attached);
    // A plugin that fails for another reason stops the daemon itself.
    let has_given_up = match case.fault {
        Some(fault) => fault.group == daemon.group && (fault.id == daemon.id || has_mounted),
        None if has_mounted => has_unmounted(case, daemon) || case.error().has(Sign::DeadMount),
        None => daemon.succeeded() && case.steps.ends_with(daemon),
    };
    if !has_given_up {
        return None;
    }
    Some(finding(daemon, ""))
}

/// A daemon that detaches from the plugin can fail after the plugin has answered OK.
fn failed_after_reply(case: &Case) -> Option<Finding> {
    if let Some(daemon) = gone_after_reply(case) {
        return Some(
            finding(daemon, " The plugin answered OK, but nothing is mounted.").confirmed_if(true),
        );
    }
    let (mount, daemon) = case.mount.zip(daemon(case))?;
    let is_plugin = |holder: &Holder| {
        case.steps.iter().any(|step| is_mount_by_plugin(step) && step.process.pid == holder.pid)
    };
    // Its mount stays, and is dead. A restart would only do the same again.
    let is_stillborn = daemon.exit_code().is_some_and(|code| code != 0)
        && ended_at_start_up(case, daemon)
        && case.facts.daemons.as_ref().is_some_and(|all| all.iter().all(is_plugin));
    if !is_stillborn || mount.is_countermanded {
        return None;
    }
    Some(finding(daemon, " The plugin answered OK, but the mount is dead.").confirmed_if(true))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let command = format!("{} bucket {}", if hit { "s3fs" } else { "vendorctl" }, staging("v"));
        node.stage("v").run(&command, 1, "it gives up").fail();
        Some(HelperFailed)
    }
}
