//! The filesystem or the RBD image uses features that this kernel lacks, often because the plugin's mkfs is newer than
//! the node.
//!
//! - **Confirm:** The kernel log message in the steps; `xfs_db -r -c version DEVICE` or `dumpe2fs -h DEVICE`.
//! - **Fix:** Do not format or repair it. Use a node with a newer kernel. If the plugin has only just formatted a volume that
//!   never held data, you can instead make the driver disable those features, and create the volume again. If it is the plugin's
//!   fsck or resize tool that refuses, use a newer plugin image. For RBD, `rbd feature disable` on that image also helps, but
//!   mirroring needs `journaling` and `exclusive-lock`, and some features cannot be turned on again.

use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(unsupported_features))],
    yields_to: &[Cause::DuplicateUuid],
    can_be_taught: true,
    ..DEFAULT
};

fn unsupported_features(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::UnknownFeatures)?;
    if case.failed_tool(Role::Connect).is_some() || case.steps.devices().next().is_none() {
        let finding = Finding::new(
            "The volume's image has features that this node's kernel cannot map.",
            change(
                "Run the workload on a node with a newer kernel. Otherwise first check that nothing \
                 needs the features, as mirroring needs journaling and exclusive-lock, and some \
                 cannot be turned on again. Only then run rbd feature disable, on this image alone. \
                 For new volumes, request fewer image features.",
            ),
        );
        return Some(finding.detail(said));
    }
    // Only the formats that XFS has retired are named.
    let is_retired = case.about(Sign::UnknownFeatures).next().is_some();
    let (reason, advice) = match case.steps.last(Role::Format).is_some_and(Step::succeeded) {
        _ if is_retired => (
            " It is in an old XFS format that this kernel was built without.",
            change(
                "Do not format or repair the volume. Run the workload on a node whose kernel has \
                 CONFIG_XFS_SUPPORT_V4 and CONFIG_XFS_SUPPORT_ASCII_CI, and copy the data to a new \
                 volume there.",
            )
            .into(),
        ),
        _ if case.logged(Sign::UnknownFeatures).is_none() && !case.mount_failed() => (
            " The filesystem tools are too old for these features.",
            change_plugin(
                "Do not format or repair the volume. Use a plugin image, or node, with filesystem \
                 tools as new as those that made the filesystem.",
            ),
        ),
        true => (
            " The plugin's mkfs is newer than the kernel.",
            change(
                "Run the workload on a node with a newer kernel, or make the driver pass mkfs options \
                 that disable the new features. Those apply only to a new volume: replace this one \
                 only if it never held data.",
            )
            .into(),
        ),
        false => (
            "",
            change(
                "Do not format or repair the volume. Run the workload on a node with a kernel like \
                 the one that made or last used the filesystem.",
            )
            .into(),
        ),
    };
    let summary = format!(
        "The filesystem on {} uses features that this node does not support.{reason}",
        case.device()
    );
    Some(
        Finding::new(summary, advice)
            .detail(said)
            .confirmed_if(case.is_attested(Sign::UnknownFeatures)),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let device = if hit { "sdc" } else { "sdd" };
        node.stage_as("xfs").probe(DISK, "TYPE=xfs").start_mount(DISK, |_| {});
        node.log(&format!("XFS ({device}): Superblock has unknown incompatible features"))
            .refuse(EINVAL)
            .fail();
        Some(MountFailed)
    }
}
