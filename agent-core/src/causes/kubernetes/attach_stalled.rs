//! The VolumeAttachment for this node is missing, failing or unanswered, or the volume is attached to
//! another node.
//!
//! - **Confirm:** `kubectl get volumeattachment | grep PV`.
//! - **Fix:** Repair the attacher, or fix the error that the provider reports. Only a driver whose manual says that it has no
//!   attach step gets `attachRequired: false`; that field cannot be edited, so replace the CSIDriver with the advice's commands.
//!   If a pod on the other node still needs the volume, run this pod there. If that node is down, see [`node_lost`](#node_lost).

use crate::causes::prelude::*;
use crate::causes::shared::controller::{put_out_of_service, skip_attachment};
use crate::causes::shared::waiting::{QUOTE_BYTES, Wait};
use crate::input::workload::Attachment;
use crate::output::Phase;
use crate::words::clip;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Wait(attach_stalled))],
    yields_to: &[Cause::DriverNotRegistered],
    phase: Some(Phase::Attach),
    ..DEFAULT
};

fn attach_stalled(wait: &Wait) -> Option<Finding> {
    let driver = &wait.volume.driver;
    let (reason, advice) = match &wait.inquiry.filter(|_| !wait.is_staged)?.attachment {
        Attachment::NotNeeded | Attachment::Attached => return None,
        Attachment::Missing => (
            "no VolumeAttachment has been created for it".to_owned(),
            inspect(
                "The attach controller in kube-controller-manager creates it: check that the \
                 controller is running, and that the node has the annotation \
                 volumes.kubernetes.io/controller-managed-attach-detach.",
            )
            .run(sh!("kubectl get node {} -o jsonpath='{{.metadata.annotations}}'", argument(wait.node, "NODE")))
            .into(),
        ),
        Attachment::HeldElsewhere(node) => {
            let is_unused = wait.inquiry?.holders.as_ref().is_some_and(Vec::is_empty);
            let (users, first) = match is_unused {
                true => (". No pod is known to run with it there", "If that node is up, its unmount or its detach has yet to finish: explain the PV, and stop here."),
                false => ("", "If a pod on that node still needs the volume, run this pod there, and stop here."),
            };
            (
                format!(
                    "it is still attached to {}, and can be attached to only one node{users}",
                    node.as_deref().unwrap_or("another node")
                ),
                remedy![inspect(first), put_out_of_service(node.as_deref().unwrap_or_default())],
            )
        }
        Attachment::Unanswered => (
            format!("the attacher of {driver} has not answered its VolumeAttachment"),
            remedy![
                change("If the driver has an attach step, get its controller and its csi-attacher sidecar running, and stop here."),
                skip_attachment(driver),
            ],
        ),
        Attachment::Failed(error) => (
            format!("the attacher of {driver} fails with \"{}\"", clip(error, QUOTE_BYTES)),
            change(
                "Fix what the storage provider reports. Check the node's limit of attached volumes, \
                 the volume's zone and state, and the controller's credentials.",
            )
            .into(),
        ),
        Attachment::Detaching => (
            "its previous attachment to this node is still being deleted".to_owned(),
            inspect("Find that VolumeAttachment, and read its detachError with kubectl describe.")
                .run(sh!("kubectl get volumeattachments | grep -wF {}", PV))
                .into(),
        ),
    };
    Some(Finding::confirmed(
        format!(
            "{} is not attached to {} after {}: {reason}.",
            wait.volume.name,
            wait.node,
            format_duration(wait.age)
        ),
        advice,
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.inquiry.attachment = if hit { Attachment::Unanswered } else { Attachment::NotNeeded };
        node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
        Some(Unknown)
    }
}
