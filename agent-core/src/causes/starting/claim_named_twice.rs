//! A pod names one claim in two of its `volumes`. kubelet mounts it once, and waits for the second for ever.
//!
//! - **Confirm:** `kubectl get pod POD -o jsonpath='{.spec.volumes}'`.
//! - **Fix:** Name the claim in one volume, and use that in each `volumeMounts` entry.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::Wait;
use crate::output::Phase;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Wait(claim_named_twice))],
    is_ticket: true,
    phase: Some(Phase::Publish),
    ..DEFAULT
};

fn claim_named_twice(wait: &Wait) -> Option<Finding> {
    if wait.volume.names_in_pod.len() < 2 || !wait.is_published {
        return None;
    }
    let finding = Finding::confirmed(
        "The pod names its claim in two volumes. kubelet mounts a claim once, and keeps waiting for the other.",
        remedy![
            inspect("Find the two volumes.").run(sh!(
                "kubectl get pod -n {} {} -o jsonpath='{{.spec.volumes}}'",
                NAMESPACE,
                POD
            )),
            change(
                "In the workload's manifest, keep one of them and name it in each volumeMounts \
                 entry. A pod's volumes cannot be edited, so then replace the pod."
            ),
        ],
    );
    Some(finding.of_kind(Kind::Failed))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let names = ["data", "logs"].map(String::from)[usize::from(!hit)..].to_vec();
        node.register(&["d"])
            .pod(&[("v", "v")], |pod| pod.volumes.as_mut().unwrap()[0].names_in_pod = names);
        node.bring_up().wait(70);
        None
    }
}
