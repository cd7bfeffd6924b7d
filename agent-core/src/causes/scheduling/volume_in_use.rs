//! Another pod has the claim. Either its access mode is `ReadWriteOncePod`, or it is `ReadWriteOnce` and that pod runs on another node,
//! which Kubernetes calls a Multi-Attach error. The summary names the pod.
//!
//! - **Confirm:** `kubectl describe pvc NAME` lists it under `Used By`.
//! - **Fix:** Give each pod its own claim, as a StatefulSet does. If the new pod is to replace the old one, give the Deployment the
//!   strategy `Recreate`.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::Wait;
use crate::input::workload::Attachment;
use crate::output::Phase;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(for_one_pod)), rule(Test::Wait(on_another_node))],
    yields_to: &[Cause::DriverNotRegistered],
    outranks: &[Cause::AttachStalled],
    is_ticket: true,
    phase: Some(Phase::Attach),
    ..DEFAULT
};

fn share_or_replace() -> Remedy {
    remedy![
        inspect(
            "If both pods are meant to run, give each its own claim, as a StatefulSet does, and stop here."
        ),
        change(
            "If this pod is to replace the other, stop that one in the usual way, and never by force. A rolling \
             update waits for ever here, so give such a Deployment the strategy Recreate."
        ),
    ]
}

fn for_one_pod(stuck: &Examined) -> Option<Finding> {
    let Stall::Taken { claim, user, node } = &stuck.stall else { return None };
    let summary = format!(
        "The pod cannot be scheduled, because its claim {claim} is ReadWriteOncePod, and the pod {user} has it on {node}."
    );
    Some(Finding::confirmed(summary, share_or_replace()))
}

fn on_another_node(wait: &Wait) -> Option<Finding> {
    let inquiry = wait.inquiry.filter(|_| !wait.is_staged)?;
    let (Attachment::HeldElsewhere(Some(node)), Some(pods)) =
        (&inquiry.attachment, &inquiry.holders)
    else {
        return None;
    };
    let summary = format!(
        "{} can be attached to only one node, and is in use on {node} by the pod {}. This pod has waited {} on {}.",
        wait.volume.name,
        listed(pods),
        format_duration(wait.age),
        wait.node
    );
    (!pods.is_empty()).then(|| Finding::confirmed(summary, share_or_replace()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.inquiry.attachment = Attachment::HeldElsewhere(Some("n2".into()));
        node.inquiry.holders = Some(Vec::from_iter(hit.then(|| "db-old".into())));
        node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
        Some(AttachStalled)
    }
}
