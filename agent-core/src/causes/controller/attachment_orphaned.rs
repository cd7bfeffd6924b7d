//! A VolumeAttachment's node no longer exists. The summary names the pods that it blocks.
//!
//! - **Confirm:** `kubectl get node NODE` finds nothing.
//! - **Fix:** Confirm at the provider that the machine is gone and the volume is detached. Then delete the VolumeAttachment, and
//!   remove its finalizer only if that hangs. Use `drain-check` before deleting nodes.

use crate::causes::prelude::*;
use crate::causes::shared::controller::blocks;
use crate::cluster::{Goal, Progress};

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Stuck(orphaned))], reporter: Reporter::Cluster, ..DEFAULT };

fn orphaned(stuck: &Examined) -> Option<Finding> {
    let task = stuck.task()?;
    let Goal::Detach { node, is_orphan: true, blocked } = &task.goal else { return None };
    let mut summary = format!(
        "{} is still attached to {node}, a node that no longer exists.{}",
        stuck.key.volume,
        blocks(blocked)
    );
    if let Progress::Failing(error) = &task.progress {
        summary += &format!(" {}", quote("The attacher said", error));
    }
    let name = argument(&stuck.object().name, "ATTACHMENT");
    let advice = Irreversible {
        protect: change("Make sure at the storage provider that the machine is gone and the volume is detached."),
        prepare: Remedy::default(),
        check: inspect("Go on only if this prints nothing.")
            .run(sh!("kubectl get node {} --ignore-not-found", argument(node, "NODE"))),
        text: "Delete the VolumeAttachment.".into(),
        command: Some(sh!("kubectl delete volumeattachment {} --wait=false", name)),
        afterwards: remedy![
            change("Only if it is still there after some minutes, remove its finalizer.")
                .run(sh!(r#"kubectl patch volumeattachment {} --type=merge -p '{{"metadata":{{"finalizers":null}}}}'"#, name)),
            inspect("Before you delete another node, use mountscope drain-check to wait until its volumes are released."),
        ],
        otherwise: inspect("Check that the node is gone."),
    };
    Some(Finding::confirmed(summary, advice).of_kind(Kind::Failed))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_task(
            Goal::Detach { node: "n2".into(), is_orphan: hit, blocked: Vec::new() },
            |_| {},
        );
        Some(DetachStalled)
    }
}
