//! NodeGetVolumeStats calls hang, a task is hung on the volume, or a pod cannot stop because one of its
//! processes is blocked on it. The summary names the process and what it waits for.
//!
//! - **Confirm:** `cat /proc/PID/stack`.
//! - **Fix:** Do not force-delete the pod while it can still write. Restore the server, the FUSE daemon or the connection to the
//!   device. Thaw a frozen filesystem only if no snapshot or backup is running.

use crate::causes::prelude::*;
use crate::causes::shared::hang::waits_for;
use crate::volumes::health::{Suspicion, Watched};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::InUse(volume_unresponsive)).ruled_out_by(&[
        Cause::DeviceMissing,
        Cause::FilesystemAborted,
        Cause::StaleMount,
        Cause::ServerUnreachable,
        Cause::DeviceIoError,
    ])],
    ..DEFAULT
};

fn volume_unresponsive(volume: &InUse) -> Option<Finding> {
    let Watched { sleeper, suspicion, statistics_hang_since, block, .. } = volume.watched;
    let is_suspended = block.as_ref().is_some_and(|block| block.suspended);
    let what = sleeper
        .as_ref()
        .and_then(|sleeper| waits_for(&sleeper.wait, is_suspended))
        .map(|what| format!(", waiting for {what}"));
    let what = what.unwrap_or_default();
    let summary =
        match (statistics_hang_since.filter(|_| !volume.has_other_incident), sleeper, suspicion) {
            (_, Some(_), Some(Suspicion::PodStays)) => format!(
                "The workload cannot stop, because one of its processes is blocked on the \
                 volume{what}."
            ),
            (Some(since), ..) => format!(
                "NodeGetVolumeStats calls for the volume have hung for {}{what}.",
                format_duration(volume.now - since)
            ),
            (None, Some(_), _) => format!("A task is hung on the volume{what}."),
            (None, None, _) => return None,
        };
    let task = sleeper.as_ref().map(|sleeper| {
        format!("The blocked task is {}, in {}.", sleeper.holder, sleeper.wait.stack.join(" < "))
    });
    let finding = Finding::new(
        summary,
        change(
            "Do not force-delete the workload while it can still write. Restore what the I/O is \
             waiting for: the server, the FUSE daemon or the connection to the device. If the \
             filesystem is frozen, let the snapshot or backup that froze it finish, and thaw it only \
             if none is running.",
        ),
    );
    let finding = finding.detail(task).detail(volume.first_cause().0);
    Some(finding.of_kind(Kind::Stalled).confirmed_if(sleeper.is_some()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up_on_disk("ext4").statistics("v").wait(if hit { 35 } else { 25 }).succeed();
        None
    }
}
