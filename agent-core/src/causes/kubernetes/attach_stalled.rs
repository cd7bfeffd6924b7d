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

fn take_from_node(node: &str) -> Remedy {
    const ONLY_IF_DOWN: &str =
        "If a pod on that node still needs the volume, run this pod there, and stop here.";
    let node = argument(node, "OTHER_NODE");
    let taint = Irreversible {
        protect: change(
            "Go on only if that node is down. Make sure at the provider that it is powered off, so that it \
             cannot write again.",
        ),
        prepare: Remedy::default(),
        check: inspect("Go on only if it is NotReady.").run(sh!("kubectl get node {}", node)),
        text: "Put it out of service. That evicts its pods, and detaches all its volumes.".into(),
        command: Some(sh!(
            "kubectl taint node {} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
            node
        )),
        afterwards: change(
            "Once the volumes have moved and the node is repaired, take the taint off.",
        )
        .run(sh!("kubectl taint node {} node.kubernetes.io/out-of-service-", node))
        .into(),
        otherwise: inspect("Otherwise find out why that node keeps it."),
    };
    remedy![inspect(ONLY_IF_DOWN), taint]
}

fn skip_attachment(driver: &str) -> Irreversible {
    let driver = argument(driver, "DRIVER");
    Irreversible {
        protect: change(
            "Go on only if the driver's manual says that it has no attach step: any other driver's \
             volumes would no longer mount. Its CSIDriver then needs attachRequired: false, which \
             cannot be edited. Keep a copy of that object.",
        )
        .run(sh!("kubectl get csidriver {} -o yaml > driver-before.yaml", driver)),
        prepare: inspect("Write the new one.")
            .run(sh!(
                r#"kubectl patch --dry-run=client -o yaml csidriver {} -p '{{"spec":{{"attachRequired":false}}}}' > driver.yaml"#,
                driver
            ))
            .into(),
        check: inspect("Check that nothing else changes.").run(sh!("diff driver-before.yaml driver.yaml")),
        text: "Replace it.".into(),
        command: Some(sh!("kubectl replace --force -f driver.yaml")),
        afterwards: Remedy::default(),
        otherwise: inspect("Check in the driver's manual whether it has an attach step."),
    }
}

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
        Attachment::HeldElsewhere(node) => (
            format!(
                "it is still attached to {}, and can be attached to only one node",
                node.as_deref().unwrap_or("another node")
            ),
            take_from_node(node.as_deref().unwrap_or_default()),
        ),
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
