//! A VolumeSnapshot has an error, or has not been taken, and no other cause says why. One that the backend has taken and is still
//! copying is not reported.
//!
//! - **Confirm:** `kubectl describe volumesnapshot NAME`.
//! - **Fix:** Fix what its error says. With no error and no VolumeSnapshotContent, install the cluster's snapshot controller, which is
//!   not part of a driver.

use crate::causes::prelude::*;
use crate::cluster::{Goal, Progress};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(snapshot_stalled))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn snapshot_stalled(stuck: &Examined) -> Option<Finding> {
    let task = stuck.task()?;
    let Goal::Snapshot { has_content } = task.goal else { return None };
    if has_content {
        let fix = change(
            "Fix the error that the storage provider reports; the snapshotter retries automatically.",
        );
        return Some(task.stalled(stuck, fix.into()));
    }
    let (why, fix) = match &task.progress {
        Progress::Failing(error) => (
            quote("The snapshot controller said", error),
            "Fix what it names: usually the source claim, or a VolumeSnapshotClass for that claim's driver.",
        ),
        _ => (
            "No VolumeSnapshotContent has been made for it, and no error is given.".to_owned(),
            "Get the cluster's snapshot controller running. It is installed once for all drivers, and is not their csi-snapshotter sidecar.",
        ),
    };
    Some(Finding::confirmed(format!("{} {why}", stuck.describe(task)), change(fix)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_task(
            if hit { Goal::Snapshot { has_content: false } } else { Goal::Delete },
            |_| {},
        );
        Some(DeleteStalled)
    }
}
