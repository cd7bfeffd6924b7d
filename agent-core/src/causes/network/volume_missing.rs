//! The plugin or a storage tool says that the backend has no such volume, image, dataset or pool.
//!
//! - **Confirm:** Look the PV's `volumeHandle` up with the backend's own tool, in the pool and cluster that the PV names.
//! - **Fix:** If it was deleted, restore it there from a snapshot or a backup. Do not create an empty one of that name, and do
//!   not delete the claim.

use crate::causes::prelude::*;
use crate::causes::shared::claims::correct_class;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::failure::Failure;
use crate::csi::OperationKind;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(volume_missing)),
        rule(Test::Failure(in_controller)).rules_out(STALLS),
    ],
    yields_to: &[
        Cause::ShareMissing,
        Cause::AccessDenied,
        Cause::ServerUnreachable,
        Cause::BackendError,
    ],
    outranks: &[Cause::SessionFailed, Cause::BadParameter],
    can_be_taught: true,
    ..DEFAULT
};

fn volume_missing(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::NoSuchVolume)?;
    // Of a volume that is being released, plugins say so when they have only forgotten it.
    if case.operation.kind.unmounts() || case.operation.kind == OperationKind::Detach {
        return None;
    }
    let is_on_node = case.block().is_some()
        || case.staged.is_some_and(|staged| staged.seen.is_some())
        || case.facts.for_caller.iter().flatten().next().is_some();
    let id = argument(&case.request.volume_id, "VOLUME_ID");
    let finding = Finding::new(
        "The plugin does not find the volume, or its pool, at the backend.",
        remedy![
            inspect(format!(
                "Look up {} with the backend's own tool, and check that the plugin is set up for \
                 the cluster and the pool that had it.",
                if id.as_str() == case.request.volume_id { id.as_str() } else { "the volume's id" }
            )),
            change(
                "If it was deleted, restore it there from a snapshot or a backup. An empty one of \
                 that name lets the workload start without its data. Do not delete the claim."
            ),
        ],
    );
    Some(finding.detail(said).only_possible_if(is_on_node))
}

fn in_controller(failure: &Failure) -> Option<Finding> {
    let (verdict, steps) = match failure.operation {
        OperationKind::Provision => (
            "The driver's controller does not find the pool, or the source, for the new volume.",
            remedy![
                change(
                    "If the error names the right pool, create it at the backend and stop here."
                ),
                correct_class()
            ],
        ),
        OperationKind::Attach | OperationKind::Expand | OperationKind::Snapshot => (
            "The driver's controller does not find the volume at the backend.",
            remedy![
                inspect(
                    "Look up the PV's volumeHandle with the backend's own tool, in the account and region that the driver is set up for."
                ),
                change(
                    "If it was deleted, restore it there from a snapshot or a backup. Do not delete the claim."
                ),
            ],
        ),
        _ => return None,
    };
    failure.finding(|error| error.has(Sign::NoSuchVolume), verdict, steps)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v");
        if !hit {
            node.probe(DISK, "TYPE=ext4");
        }
        node.reply(Code::INTERNAL, "error generating volume v: RBD image not found");
        Some(PluginError)
    }
}
