//! ext4 or btrfs went read-only, or XFS shut down. The summary names the original failure: a full thin pool or btrfs, a lost path, I/O
//! errors, or filesystem corruption.
//!
//! - **Confirm:** `dmesg` for the device; a write in the pod fails. Since Linux 6.12 an aborted ext4 mount still shows `rw`.
//! - **Fix:** Fix the original failure, and snapshot the volume. Then stop every workload that uses the volume on this node, so
//!   that it is unmounted, and start them again. If it does not mount, [repair it](#repairing-a-filesystem); do not format it.

use crate::causes::prelude::*;
use crate::causes::shared::advice::remount;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::InUse(filesystem_aborted)).ruled_out_by(&[Cause::DeviceMissing])],
    recovery: Recovery::Remount,
    ..DEFAULT
};

fn filesystem_aborted(volume: &InUse) -> Option<Finding> {
    let (state, fstype, line) =
        (&volume.facts.filesystem, &*volume.watched.mount.fstype, volume.abort());
    // Somebody may have remounted it read-only on purpose, by another of its paths.
    let by_flags = state.is_aborted || (state.is_read_only_below && state.has_errors);
    if line.is_none() && !by_flags {
        return None;
    }
    let is_shut_down =
        fstype == "xfs" || line.is_some_and(|abort| abort.first.evidence.text.contains("shut"));
    let what = if is_shut_down {
        "has shut down, and can no longer be used"
    } else {
        "has gone read-only, and every write fails"
    };
    let (first, remedy) = volume.first_cause();

    let finding = Finding::new(
        format!("The {fstype} filesystem on {} {what}.", volume.device()),
        remedy![
            remedy,
            change(
                "Snapshot the volume, and do not format it. The filesystem does not recover by itself."
            ),
            remount(),
        ],
    );
    // The kernel's line names the very device that the node shows to be mounted.
    let last = line.map(|abort| {
        quote(
            if first.is_some() { "Then it logged" } else { "The kernel logged" },
            &abort.first.evidence.text,
        )
    });
    Some(finding.detail(first).detail(last).confirmed_if(true))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let line = format!(
            "EXT4-fs ({}): Remounting filesystem read-only",
            if hit { "sdc" } else { "sdd" }
        );
        node.bring_up_on_disk("ext4").log(&line);
        None
    }
}
