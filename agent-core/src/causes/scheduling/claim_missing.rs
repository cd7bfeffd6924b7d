//! A pod cannot be scheduled, because a claim that it names does not exist in its namespace, or is being deleted.
//!
//! - **Confirm:** `kubectl get pvc -n NAMESPACE`.
//! - **Fix:** Correct the name in the workload, or create the claim. A new claim gets an empty volume, so if the old one had data,
//!   first look for its PV.

use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(claim_missing))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn claim_missing(stuck: &Examined) -> Option<Finding> {
    let Stall::NoClaim { claim, nearest, is_deleted } = &stuck.stall else { return None };
    let state = if *is_deleted { "is being deleted" } else { "does not exist in its namespace" };
    let nearest = nearest.as_ref().map(|name| format!(" The nearest name is {name}."));
    let finding = Finding::confirmed(
        format!(
            "The pod cannot be scheduled, because its claim {claim} {state}.{}",
            nearest.unwrap_or_default()
        ),
        remedy![
            inspect("See the namespace's claims.").run(sh!("kubectl get pvc -n {}", NAMESPACE)),
            change(if *is_deleted {
                "A deletion cannot be taken back. If the data is needed, have the PV's reclaim policy set to Retain now. Create the claim again once it has gone."
            } else {
                "Correct the name in the workload, or create the claim. A new claim gets an empty volume, so if an earlier one had data, first have its PV looked for."
            }),
        ],
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(if hit {
            Stall::NoClaim { claim: "data".into(), nearest: None, is_deleted: false }
        } else {
            Stall::Idle
        });
        None
    }
}
