//! kubelet gave up before it called the plugin, for example because a Secret is missing. The summary quotes its event.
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
    could_not_dial || !(complaint.contains("rpc error") || is_passing)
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
        advice,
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
