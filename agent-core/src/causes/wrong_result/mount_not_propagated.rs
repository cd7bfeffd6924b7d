//! The plugin mounted the volume only in its own mount namespace. The workload writes to the node's disk.
//!
//! - **Confirm:** `findmnt PATH` finds it in the plugin's container and not on the node.
//! - **Fix:** Pause the workload's writes, and copy what it has written to a place outside the volume. Mount kubelet's actual
//!   root directory into the plugin's container with `mountPropagation: Bidirectional`, which
//!   [changes the plugin](#changing-the-plugin). Then restart the workload.

use crate::causes::prelude::*;
use crate::causes::shared::mounted::{
    ON_NODE_DISK, RESCUE, container_started_earlier, is_bare, is_open,
};
use crate::csi::OperationKind;
use crate::input::orchestrator::kubelet;
use crate::paths::parent;

pub const CAUSE: Definition = Definition {
    rules: &[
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
    let root = kubelet::parse(&case.request.path).map_or(parent(case.path()), |volume| volume.root);
    let (reason, directory) = match case
        .facts
        .barrier
        .as_ref()
        .map(|barrier| (&barrier.mount_point, barrier.same_directory))
    {
        Some((point, false)) => (
            format!(
                " In the plugin's container that path is under {point}, which is not the node's directory."
            ),
            root,
        ),
        Some((point, true)) => (
            format!(" Mounts under {point} do not propagate out of the plugin's container."),
            point.as_str(),
        ),
        None => (String::new(), root),
    };
    Some(Finding::confirmed(
        format!(
            "The plugin mounted the volume at {}, but only in its own mount namespace.{reason} \
             {ON_NODE_DISK}",
            case.path()
        ),
        format!(
            "{RESCUE} {SPARE_THE_PLUGIN} {} Then restart the workload.",
            (case.orchestrator().how_to_share_directory)(directory)
        ),
    ))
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
