//! A FUSE daemon gave up before it served its mount.

use std::time::Duration;

use super::case::printed_by;
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::evidence::tools::{Role, Tool};
use crate::evidence::{Sign, telling_line};
use crate::input::facts::Holder;
use crate::input::step::Step;
use crate::paths::is_at_or_below;

pub const IN_CALL: Rule = rule(Cause::DaemonFailed, failed_in_call);
pub const AFTER_REPLY: Rule = rule(Cause::DaemonFailed, failed_after_reply);

/// A daemon that mounts first and then asks its server has given up by then.
const START_UP: Duration = Duration::from_secs(3);

fn mounts_fuse(step: &Step) -> bool {
    match step.syscall() {
        Some(syscall) => syscall.fstype.starts_with("fuse"),
        None => step.name().starts_with("fusermount") && step.is(Role::Mount),
    }
}

fn is_mount_by_plugin(step: &Step) -> bool {
    step.parent.is_none() && step.attached() && mounts_fuse(step)
}

/// The last program that was started to serve a FUSE mount.
pub fn daemon<'a>(case: &Case<'a>) -> Option<&'a Step> {
    let is_it = |step: &&Step| {
        let has_path =
            step.action.paths().iter().any(|own| is_at_or_below(own, &case.request.path));
        let serves_fuse = Tool::of(step.name()).serves_fuse;
        let is_known = serves_fuse || case.request.fs_type.starts_with("fuse");
        // A plugin that mounts by itself gives the daemon a descriptor in place of the path.
        let has_descriptor =
            serves_fuse && case.steps.iter().any(|own| own.id < step.id && is_mount_by_plugin(own));
        step.is(Role::Other)
            && ((is_known && has_path)
                || has_descriptor
                || case.steps.children(step).any(mounts_fuse))
    };
    case.steps.iter().filter(|_| case.operation.kind.mounts()).rfind(is_it)
}

pub fn has_unmounted(case: &Case, daemon: &Step) -> bool {
    case.steps.group(daemon).any(|step| step.unmounts() && step.succeeded())
}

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
    has_given_up.then(|| finding(daemon, ""))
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
        case.steps.iter().any(|own| is_mount_by_plugin(own) && own.process.pid == holder.pid)
    };
    // Its mount stays, and is dead. A restart would only do the same again.
    let is_stillborn = daemon.exit_code().is_some_and(|code| code != 0)
        && daemon.end().is_some_and(|end| end - case.now < START_UP)
        && case.facts.daemons.as_ref().is_some_and(|all| all.iter().all(is_plugin));
    if is_stillborn && !is_bare && !mount.is_countermanded {
        let consequence = " The plugin answered OK, but the mount is dead.";
        return Some(finding(daemon, consequence).confirmed_if(true));
    }
    let consequence = " The plugin answered OK, but nothing is mounted, so the workload's writes \
                       go to the node's own disk.";
    (is_bare && has_given_up && !mount.is_countermanded)
        .then(|| finding(daemon, consequence).confirmed_if(true))
}
