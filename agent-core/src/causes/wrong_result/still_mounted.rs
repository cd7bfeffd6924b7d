//! NodeUnpublishVolume or NodeUnstageVolume returned OK, but the volume is still mounted.
//!
//! - **Confirm:** `findmnt PATH` on the node.
//! - **Fix:** Before the volume is detached, [unmount it manually](#unmounting-manually). Check the mount propagation of the
//!   plugin's container, and whether the volume was mounted more than once.

use crate::causes::prelude::*;
use crate::causes::shared::advice::{show_mounts, unmount_by_hand};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Succeeded(still_mounted))],
    yields_to: &[Cause::PublishWithoutStage],
    ..DEFAULT
};

fn still_mounted(case: &Case) -> Option<Finding> {
    let mount =
        case.facts.for_caller.as_ref().filter(|_| case.operation.kind.unmounts())?.first()?;
    let reason = match &case.facts.for_plugin {
        Some(mounts) if mounts.is_empty() => {
            " It is unmounted in the plugin's container, so the unmount did not propagate to the \
             node."
        }
        _ => "",
    };
    Some(Finding::confirmed(
        format!(
            "The plugin answered {} with OK, but {}{} is still mounted.{reason}",
            case.method(),
            case.path(),
            mount.below
        ),
        remedy![
            show_mounts(
                "Do not detach the volume while it is mounted, or its unwritten data is lost. See \
                 whether it was mounted more than once.",
                &case.path_argument()
            ),
            unmount_by_hand(&argument(&format!("{}{}", case.path(), mount.below), "MOUNT_POINT")),
            inspect("Check that the plugin's unmounts propagate from its container to the node."),
        ],
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up().unpublish("v");
        if hit { node } else { node.unmount() }.succeed();
        None
    }
}
