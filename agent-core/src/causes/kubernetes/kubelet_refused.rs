//! kubelet gave up before it called the plugin, for example because a Secret is missing, the claim is being
//! deleted, or its `volumeMode` is not what the container asks for. The summary quotes its event.
//!
//! - **Confirm:** `kubectl describe pod`.
//! - **Fix:** Fix the problem named in kubelet's event.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::{QUOTE_BYTES, Wait};
use crate::input::orchestrator::kubelet::LONGEST_RETRY;
use crate::words::clip;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Wait(kubelet_refused))],
    yields_to: &[Cause::AttachStalled],
    is_quiet: true,
    ..DEFAULT
};

/// Whether kubelet's event is about a call that reached the plugin, or only repeats what it waits for.
fn is_refusal(complaint: &str) -> bool {
    let could_not_dial = complaint.contains("connection error") || complaint.contains("dial unix");
    let is_passing = ["not found in the list of registered", "unmounted volumes", "WaitForAttach"]
        .iter()
        .any(|phrase| complaint.contains(phrase));
    // It lists there the volumes that it could not even make sense of, and then says why.
    let could_not_process = complaint.contains("failed to process volumes=[")
        && !complaint.contains("failed to process volumes=[]");
    could_not_dial || could_not_process || !(complaint.contains("rpc error") || is_passing)
}

fn kubelet_refused(wait: &Wait) -> Option<Finding> {
    let (complaint, _) = wait
        .inquiry?
        .complaint
        .as_ref()
        .filter(|(text, age)| is_refusal(text) && *age < LONGEST_RETRY * 4)?;
    let advice = if complaint.contains("dial unix") {
        "The driver is registered, but nothing listens on its socket: check the plugin's container on this node."
    } else {
        "Fix the problem named in kubelet's event, such as a missing Secret. kubelet tries \
             again within two minutes."
    };
    let finding = Finding::new(
        format!(
            "kubelet gave up before it called the plugin. Its event says: \"{}\"",
            clip(complaint, QUOTE_BYTES)
        ),
        remedy![
            inspect("Read kubelet's events.").run(sh!(
                "kubectl describe pod -n {} {}",
                NAMESPACE,
                POD
            )),
            change(advice)
        ],
    );
    Some(finding.of_kind(Kind::Failed))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let words =
            if hit { "secret \"key\" not found" } else { "rpc error: code = Internal desc = no" };
        node.inquiry.complaint = Some((text(words), Default::default()));
        node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
        None
    }
}
