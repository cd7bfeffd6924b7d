//! The VolumeAttachment for this node is missing, failing or unanswered, or the volume is attached to
//! another node.
//!
//! - **Confirm:** `kubectl get volumeattachment | grep PV`.
//! - **Fix:** Repair the attacher, or fix the error that the provider reports. Only a driver whose manual says that it has no
//!   attach step gets `attachRequired: false`; that field cannot be edited, so replace the CSIDriver with the advice's commands.
//!   If a pod on the other node still needs the volume, run this pod there. If that node is down, first make sure that it is
//!   powered off, because the taint evicts its pods and detaches all its volumes. Then run
//!   `kubectl taint node NODE node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`, and again with `-` at its end once the
//!   volumes have moved and the node is repaired.

use crate::causes::prelude::*;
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
            "The attach controller in kube-controller-manager creates it: check that the \
             controller is running, and that the node has the annotation \
             volumes.kubernetes.io/controller-managed-attach-detach."
                .to_owned(),
        ),
        Attachment::HeldElsewhere(node) => (
            format!(
                "it is still attached to {}, and can be attached to only one node",
                node.as_deref().unwrap_or("another node")
            ),
            format!(
                "If a pod there still needs the volume, run this pod on that node. If that node \
                 is down, first make sure that it is powered off: the taint evicts its pods and \
                 detaches all its volumes. Only then run `kubectl taint node {} \
                 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`. Once the volumes have \
                 moved and the node is repaired, run that again with a - at its end.",
                argument(node.as_deref().unwrap_or_default(), "NODE")
            ),
        ),
        Attachment::Unanswered => (
            format!("the attacher of {driver} has not answered its VolumeAttachment"),
            format!(
                "Check that the driver's controller and its csi-attacher sidecar are running. \
                 Only if the driver's manual says that it has no attach step, it needs a \
                 CSIDriver object with attachRequired: false; any other driver's volumes would no \
                 longer mount. That field cannot be edited, so replace an existing object: \
                 `kubectl patch --dry-run=client -o yaml csidriver {} -p \
                 '{{\"spec\":{{\"attachRequired\":false}}}}' > driver.yaml`, then `kubectl \
                 replace --force -f driver.yaml`.",
                argument(driver, "DRIVER")
            ),
        ),
        Attachment::Failed(error) => (
            format!("the attacher of {driver} fails with \"{}\"", clip(error, QUOTE_BYTES)),
            "The error comes from the storage provider. Check the node's limit of attached \
             volumes, the volume's zone and state, and the controller's credentials."
                .to_owned(),
        ),
        Attachment::Detaching => (
            "its previous attachment to this node is still being deleted".to_owned(),
            "Look at that VolumeAttachment's detachError with kubectl describe volumeattachment."
                .to_owned(),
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
