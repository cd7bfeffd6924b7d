//! A node has stopped reporting while volumes are attached to it. Kubernetes cannot know that its pods have stopped writing, so a
//! StatefulSet's pod stays `Terminating`, and no replacement gets the volume. It is one incident for the node, which names the pods.
//!
//! - **Confirm:** `kubectl get node NODE` shows `NotReady`.
//! - **Fix:** Bring the node back. If you cannot, first make sure that it is powered off, because the taint evicts its pods and
//!   detaches all its volumes. Then run `kubectl taint node NODE node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`, and again
//!   with `-` at its end once the volumes have moved and the node is repaired. Do not force-delete its pods.

use crate::causes::prelude::*;
use crate::causes::shared::controller::put_out_of_service;

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Stuck(node_lost))], reporter: Reporter::Cluster, ..DEFAULT };

const MAX_NAMED: usize = 12;

fn node_lost(stuck: &Examined) -> Option<Finding> {
    let Stall::LostNode { volumes, pods } = &stuck.stall else { return None };
    let finding = Finding::confirmed(
        format!(
            "The node {} has been NotReady and silent for {}, and {volumes} volume(s) are still attached to it. Their pods cannot start elsewhere.",
            stuck.node(),
            format_duration(stuck.age)
        ),
        remedy![
            change(
                "If the node can be brought back, do that and stop here. Do not force-delete its pods: it may still be writing."
            ),
            put_out_of_service(stuck.node()),
        ],
    );
    let more = (pods.len() > MAX_NAMED).then(|| "others".to_owned());
    let named = (!pods.is_empty()).then(|| {
        format!("It blocks {}.", listed(pods.iter().take(MAX_NAMED).cloned().chain(more)))
    });
    Some(finding.detail(named).of_kind(Kind::Failed))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(if hit {
            Stall::LostNode { volumes: 1, pods: Vec::new() }
        } else {
            Stall::Idle
        });
        None
    }
}
