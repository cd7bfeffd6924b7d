//! A FUSE daemon exited or unmounted before it served the volume, or failed within 3 s of the plugin's reply. If the plugin
//! answered OK and nothing is mounted, the workload writes to the node's disk.
//!
//! - **Confirm:** The daemon's last output, in the steps.
//! - **Fix:** Fix the error that it reports: usually a wrong option, endpoint or credential.

use std::time::Duration;

use crate::causes::prelude::*;
use crate::causes::shared::case::printed_by;
use crate::causes::shared::daemon::{daemon, has_unmounted, is_mount_by_plugin};
use crate::evidence::telling_line;
use crate::input::facts::Holder;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(failed_in_call)), rule(Test::Succeeded(failed_after_reply))],
    yields_to: &[Cause::SessionFailed],
    outranks: &[Cause::VolumeMetadataMissing],
    can_be_taught: true,
    ..DEFAULT
};

/// A daemon that mounts first and then asks its server has given up by then.
const START_UP: Duration = Duration::from_secs(3);

fn finding(daemon: &Step, consequence: &str) -> Finding {
    let end = match daemon.ending().filter(|ending| ending.is_failure()) {
        Some(ending) => ending.describe(),
        None => "exited or unmounted".to_owned(),
    };
    let last_words = printed_by(daemon, telling_line(&daemon.output.text));
    let advice = match last_words {
        Some(_) => {
            "Read the daemon's output in this event's steps. The cause is usually a wrong \
             option, endpoint or credential."
        }
        None => {
            "The daemon printed nothing. Read its own log, or syslog, or have the driver run it in the foreground with its debug option."
        }
    };
    let summary = format!(
        "The FUSE daemon {} {end} before it served the volume.{consequence}",
        daemon.name()
    );
    Finding::new(summary, advice).detail(last_words)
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
    let (mount, daemon) = case.mount.zip(daemon(case))?;
    let is_bare = case.facts.for_caller.as_ref()?.is_empty()
        && case.facts.for_plugin.as_ref().is_none_or(Vec::is_empty);
    let has_given_up = !mount.was_checked()
        || daemon.failed()
        || has_unmounted(case, daemon)
        || mount.cause() == Some(Cause::DaemonFailed);
    let is_plugin = |holder: &Holder| {
        case.steps.iter().any(|step| is_mount_by_plugin(step) && step.process.pid == holder.pid)
    };
    // Its mount stays, and is dead. A restart would only do the same again.
    let is_stillborn = daemon.exit_code().is_some_and(|code| code != 0)
        && daemon.end().is_some_and(|end| end - case.now < START_UP)
        && case.facts.daemons.as_ref().is_some_and(|all| all.iter().all(is_plugin));
    if is_stillborn && !is_bare && !mount.is_countermanded {
        let consequence = " The plugin answered OK, but the mount is dead.";
        return Some(finding(daemon, consequence).confirmed_if(true));
    }
    if !is_bare || !has_given_up || mount.is_countermanded {
        return None;
    }
    let consequence = " The plugin answered OK, but nothing is mounted, so the workload's writes \
                       go to the node's own disk.";
    Some(finding(daemon, consequence).confirmed_if(true))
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
