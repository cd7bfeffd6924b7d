//! The plugin mounted the volume only in its own mount namespace, or below a chroot from which mounts do not propagate. The
//! workload writes to the node's disk. It is `likely` if a later attempt fails where the plugin has such a mount.
//!
//! - **Confirm:** `findmnt PATH` finds it in the plugin's container and not on the node.
//! - **Fix:** Pause the workload's writes, and copy what it has written to a place outside the volume. Mount kubelet's actual
//!   root directory into the plugin's container with `mountPropagation: Bidirectional`, which
//!   [changes the plugin](#changing-the-plugin). Then restart the workload.

use crate::causes::prelude::*;
use crate::causes::shared::advice::remount;
use crate::causes::shared::mounted::{
    ON_NODE_DISK, container_started_earlier, is_bare, is_open, rescue,
};
use crate::causes::shared::views;
use crate::csi::OperationKind;
use crate::input::facts::Barrier;
use crate::input::orchestrator::kubelet;
use crate::paths::parent;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(in_the_way)),
        rule(Test::Succeeded(mount_not_propagated)),
        rule(Test::Succeeded(|case| container_started_earlier(case, Cause::MountNotPropagated))),
    ],
    yields_to: &[Cause::VolumeMetadataMissing],
    endangers_data: true,
    bypasses_volume: true,
    ..DEFAULT
};

fn mount_not_propagated(case: &Case) -> Option<Finding> {
    // The mount goes with the plugin's container, and the workload is no better off for that.
    let plugin_has_it = case.facts.for_plugin.as_ref().is_some_and(|mounts| !mounts.is_empty());
    // A stage that only the plugin sees does no harm if the binds that it makes from it get out.
    let is_harmless = case.operation.kind == OperationKind::Stage && case.facts.pods_propagate;
    if is_harmless
        || !is_bare(case, Cause::MountNotPropagated)
        || !(plugin_has_it || is_open(case, Cause::MountNotPropagated))
    {
        return None;
    }
    let reason = views::barrier(case).map(|reason| format!(" {reason}")).unwrap_or_default();
    let summary = format!(
        "The plugin mounted the volume at {}, but only in its own mount namespace.{reason} {ON_NODE_DISK}",
        case.path()
    );
    // A stage has no workload yet, and its publish gets the steps that save the data.
    let remedy = match case.operation.kind {
        OperationKind::Publish => rescue(case, share_directory(case)),
        _ => remedy![
            change(
                "Pause the writes of any workload that has started with it, and copy what it has written."
            ),
            share_directory(case),
            remount(),
        ],
    };
    Some(Finding::confirmed(summary, remedy))
}

/// An earlier attempt has left mounts that only the plugin has. No workload starts meanwhile.
fn in_the_way(case: &Case) -> Option<Finding> {
    let is_private =
        case.facts.for_caller.as_ref()?.is_empty() && !case.facts.for_plugin.as_ref()?.is_empty();
    let is_harmless = case.operation.kind == OperationKind::Stage && case.facts.pods_propagate;
    if !case.operation.kind.mounts()
        || !is_private
        || is_harmless
        || case.steps.iter().any(Step::attached)
    {
        return None;
    }
    case.facts.barrier.as_ref()?;
    let summary = format!(
        "{} failed where the plugin has a mount that the node lacks. {}",
        case.method(),
        views::path_difference(case)?
    );
    let finding = Finding::new(summary, share_directory(case)).detail(case.quoted_error());
    Some(finding.only_possible_if(case.error_points_elsewhere()))
}

fn share_directory(case: &Case) -> Remedy {
    let root = kubelet::parse(&case.request.path).map_or(parent(case.path()), |volume| volume.root);
    change_plugin(match &case.facts.barrier {
        Some(Barrier { root: chroot, mount_point, .. }) if !chroot.is_empty() => format!(
            "Make mounts propagate from the plugin's {mount_point} to the node (mountPropagation: Bidirectional)."
        ),
        Some(Barrier { mount_point, same_directory: true, .. }) => {
            (case.orchestrator().how_to_share_directory)(mount_point)
        }
        _ => (case.orchestrator().how_to_share_directory)(root),
    })
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.pods_propagate = !hit;
        node.stage("v").mount(DISK);
        node.private_mounts = std::mem::take(&mut node.mounts);
        node.succeed();
        None
    }
}
