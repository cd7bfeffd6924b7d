//! The FUSE daemon that a call has started.

use std::time::Duration;

use crate::causes::prelude::*;
use crate::causes::shared::case::printed_by;
use crate::evidence::telling_line;
use crate::evidence::tools::Tool;
use crate::filesystems::is_fuse;
use crate::paths::is_at_or_below;

/// A daemon that mounts first and then asks its server has given up by then.
const START_UP: Duration = Duration::from_secs(3);

fn mounts_fuse(step: &Step) -> bool {
    match step.syscall() {
        Some(syscall) => is_fuse(&syscall.fstype),
        None => step.name().starts_with("fusermount") && step.is(Role::Mount),
    }
}

pub fn is_mount_by_plugin(step: &Step) -> bool {
    step.parent.is_none() && step.attached() && mounts_fuse(step)
}

/// The last program that was started to serve a FUSE mount.
pub fn daemon<'a>(case: &Case<'a>) -> Option<&'a Step> {
    let is_daemon = |step: &&Step| {
        let has_path =
            step.action.paths().iter().any(|path| is_at_or_below(path, &case.request.path));
        let serves_fuse = Tool::of(step.name()).serves_fuse;
        let is_known = serves_fuse || is_fuse(&case.request.fs_type);
        // A plugin that mounts by itself gives the daemon a descriptor in place of the path.
        let has_descriptor = serves_fuse
            && case.steps.iter().any(|earlier| earlier.id < step.id && is_mount_by_plugin(earlier));
        step.is(Role::Other)
            && ((is_known && has_path)
                || has_descriptor
                || case.steps.children(step).any(mounts_fuse))
    };
    case.steps.iter().filter(|_| case.operation.kind.mounts()).rfind(is_daemon)
}

pub fn has_unmounted(case: &Case, daemon: &Step) -> bool {
    case.steps.group(daemon).any(|step| step.unmounts() && step.succeeded())
}

pub fn ended_at_start_up(case: &Case, daemon: &Step) -> bool {
    daemon.end().is_some_and(|end| end - case.now < START_UP)
}

/// A daemon that has left nothing mounted, though the plugin answered OK.
pub fn gone_after_reply<'a>(case: &Case<'a>) -> Option<&'a Step> {
    let (mount, daemon) = case.mount.zip(daemon(case))?;
    let is_bare = case.facts.for_caller.as_ref()?.is_empty()
        && case.facts.for_plugin.as_ref().is_none_or(Vec::is_empty);
    let has_given_up = !mount.was_checked()
        || daemon.failed()
        || has_unmounted(case, daemon)
        || (mount.exited_daemon.is_some() && ended_at_start_up(case, daemon))
        || matches!(mount.cause(), Some(Cause::DaemonFailed | Cause::MountMissing));
    (is_bare && has_given_up && !mount.is_countermanded).then_some(daemon)
}

/// How it ended, what it said last, and how to learn why.
pub fn describe_end(daemon: &Step) -> (String, Option<String>, Remedy) {
    let end = match daemon.ending().filter(|ending| ending.is_failure()) {
        Some(ending) => ending.describe(),
        None => "exited or unmounted".to_owned(),
    };
    let last_words = printed_by(daemon, telling_line(&daemon.output.text));
    let read = inspect(match last_words {
        Some(_) => "Read the daemon's output in this event's steps.",
        None => {
            "The daemon printed nothing. Read its own log, or syslog, or have the driver run it in \
             the foreground with its debug option."
        }
    });
    let correct =
        change("Correct what it reports: usually a wrong option, endpoint or credential.");
    let summary = format!("The FUSE daemon {} {end} before it served the volume.", daemon.name());
    (summary, last_words, remedy![read, correct])
}
