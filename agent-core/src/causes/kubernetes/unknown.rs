//! A pod waits for a volume and no other cause fits. `phase` and the summary say how far it got.
//!
//! - **Confirm:** kubelet's log, searched for the PV's name.
//! - **Fix:** Check that kubelet runs and has admitted the pod.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::Wait;
use crate::input::orchestrator::kubelet::LONGEST_RETRY;
use crate::input::workload::Attachment;

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Wait(unknown))], is_fallback: true, ..DEFAULT };

fn unknown(wait: &Wait) -> Option<Finding> {
    let inquiry = wait.inquiry.filter(|_| wait.is_watched && !wait.is_published)?;
    // A call that failed before the agent started will be made again, and then explained.
    if inquiry
        .complaint
        .as_ref()
        .is_some_and(|(text, age)| *age < LONGEST_RETRY && !text.contains("unmounted volumes"))
    {
        return None;
    }
    let reached = match inquiry.attachment {
        _ if wait.incomplete => {
            "The agent lost some trace records, so it may have missed a call for the volume"
        }
        _ if wait.is_staged => "It is staged, but kubelet has not called NodePublishVolume",
        Attachment::Attached => {
            "It is attached, but kubelet has not called NodeStageVolume or NodePublishVolume"
        }
        _ => {
            "It needs no attachment and its driver is registered, but kubelet has not called the plugin for it"
        }
    };
    Some(Finding::new(
        format!(
            "The pod has waited {} for {}. {reached}.",
            format_duration(wait.age),
            wait.volume.name
        ),
        inspect("Check that kubelet is running and has admitted the pod, and search its log on the node for the PV's name.")
            .run(sh!("journalctl -u kubelet --since -15min | grep -F {}", PV)),
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(20);
        if hit { node } else { node.bring_up() }.wait(20);
        None
    }
}
