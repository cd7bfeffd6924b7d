//! A warning: the volume is mounted on the same path more than once, and NodeUnpublishVolume removes only one mount.
//!
//! - **Confirm:** `findmnt PATH` lists it several times.
//! - **Fix:** Leave the mounts while the workload runs. Afterwards [unmount it manually](#unmounting-manually), until `findmnt`
//!   shows nothing.

use crate::causes::prelude::*;
use crate::causes::shared::advice::unmount_by_hand;
use crate::causes::shared::mounted::{callers_mounts, is_open};
use crate::input::facts::Mount;

pub const CAUSE: Definition = Definition {
    rules: &[
        // A dead mount is the greater trouble, however sure this one is.
        rule(Test::Succeeded(stacked_mounts)).ruled_out_by(&[Cause::StaleMount]),
    ],
    yields_to: &[Cause::MountMissing],
    ..DEFAULT
};

fn stacked_mounts(case: &Case) -> Option<Finding> {
    let repeats = callers_mounts(case)?.iter().filter(|mount| mount.repeats).count();
    // A driver cannot unmount a dead FUSE mount under a running pod, so it covers it with a new one.
    let is_recovery = callers_mounts(case)?.iter().any(Mount::is_fuse)
        && !is_open(case, Cause::StackedMounts)
        && (case.mount?.was_checked() || !case.steps.iter().any(Step::attached));
    if repeats == 0 || is_recovery {
        return None;
    }
    let finding = Finding::confirmed(
        format!("The volume is mounted {} times at {}.", repeats + 1, case.path()),
        remedy![
            change(
                "Leave the mounts while the workload runs. NodeUnpublishVolume removes only one, and \
                 the rest keep the volume from being detached, so go on when the workload has stopped."
            ),
            unmount_by_hand(&case.path_argument()),
            report_to_maintainers("it mounts without checking first"),
        ],
    );
    Some(finding.of_kind(Kind::Warning))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.publish("v").mount(&staging("v"));
        let above = Mount { repeats: hit, ..mount_of("ext4") };
        node.mounts.get_mut(&target("v")).unwrap().push(above);
        node.succeed();
        None
    }
}
