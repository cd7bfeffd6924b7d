//! A node takes no more volumes of the driver: the scheduler finds no node with a free slot, or the provider refuses the attachment.
//! The summary says which pods have the slots of the fullest nodes.
//!
//! - **Confirm:** `kubectl get csinode NODE -o yaml` shows the limit.
//! - **Fix:** Add a node, or use a machine type that takes more disks. If the provider refuses below the driver's limit, other disks
//!   or network interfaces use slots: lower the limit in the driver's settings.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::failure::{Failure, has_code};
use crate::cluster::FullNode;
use crate::csi::OperationKind;
use crate::evidence::Evidence;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Stuck(no_slot)),
        rule(Test::Failure(refused_by_provider)).rules_out(STALLS),
    ],
    outranks: &[Cause::BackendError],
    ..DEFAULT
};

const MAX_NAMED: usize = 6;

fn some_of(names: &[String]) -> String {
    let more = (names.len() > MAX_NAMED).then(|| format!("{} more", names.len() - MAX_NAMED));
    listed(names.iter().take(MAX_NAMED).cloned().chain(more))
}

fn no_slot(stuck: &Examined) -> Option<Finding> {
    let Stall::NoSlot { nodes, message } = &stuck.stall else { return None };
    let mut finding = Finding::confirmed(
        format!(
            "The pod cannot be scheduled, because the nodes that would take it have no room for another volume. {}",
            quote("The scheduler said", message)
        ),
        change(
            "Add a node, or use a machine type that takes more disks. Stop a workload that has a slot only if its owner agrees.",
        ),
    );
    for FullNode { limit, pods, unused } in nodes {
        let users = (!pods.is_empty()).then(|| format!(" They are used by {}.", some_of(pods)));
        let unused = (!unused.is_empty())
            .then(|| format!(" No pod there uses the VolumeAttachment {}.", some_of(unused)));
        let holders: String = users.into_iter().chain(unused).collect();
        finding = finding.detail(format!(
            "{} has all the {} volume(s) of {} that it takes.{holders}",
            limit.node, limit.volumes, limit.driver
        ));
    }
    Some(finding)
}

/// CSI gives ControllerPublishVolume this code for nothing else, but drivers use it for throttling too.
fn refused_by_provider(failure: &Failure) -> Option<Finding> {
    let is_full = |error: &Evidence| {
        let by_code = has_code(error, "ResourceExhausted") && !error.has(Sign::BackendFailure);
        failure.operation == OperationKind::Attach
            && (by_code || error.text.contains("AttachmentLimitExceeded"))
    };
    let fix = change(
        "Let the pod run on another node. Other disks or network interfaces can use this node's slots, so lower the \
         driver's limit of volumes for a node in its settings.",
    );
    failure.finding(is_full, "The provider attaches no more volumes to this node.", fix)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let error = format!(
            "rpc error: code = {} desc = no",
            if hit { "ResourceExhausted" } else { "Internal" }
        );
        node.inquiry.attachment = Attachment::Failed(text(&error));
        node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
        Some(AttachStalled)
    }
}
