//! A pod cannot be scheduled, because the nodes that would take it cannot have its volume. The summary says where each PV is, and what
//! is wrong with the nodes there. A pod that only waits for CPU or memory is not reported.
//!
//! - **Confirm:** `kubectl describe pv NAME` shows its node affinity; `kubectl get nodes -l SELECTOR` the nodes.
//! - **Fix:** Give that place a node that takes the pod, or loosen the pod's own selector. A volume cannot move: to use its data
//!   elsewhere, restore a snapshot there. Give new volumes a class with `volumeBindingMode: WaitForFirstConsumer`.

use crate::causes::prelude::*;
use crate::input::cluster::Placement;
use crate::words::{clip, some_of};

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Standing(stranded)),
        rule(Test::Stuck(misplaced)),
        rule(Test::Stuck(no_place)),
    ],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

const MAX_NODES: usize = 3;

fn describe(Placement { pv, selectors, nodes, has_more }: &Placement) -> String {
    let state = |(name, obstacle): &(String, Option<String>)| match obstacle {
        Some(obstacle) => format!("{name}, which {obstacle}"),
        None => name.clone(),
    };
    let more = (*has_more || nodes.len() > MAX_NODES).then(|| "others".to_owned());
    let nodes = match nodes.is_empty() {
        true => "the cluster has no such node".to_owned(),
        false => format!("that is {}", listed(nodes.iter().take(MAX_NODES).map(state).chain(more))),
    };
    format!(" The PV {pv} needs a node with {}, and {nodes}.", clip(&selectors.join(" or "), 200))
}

fn misplaced(stuck: &Examined) -> Option<Finding> {
    let Stall::Misplaced { placements, message } = &stuck.stall else { return None };
    let places: String = placements.iter().map(describe).collect();
    let nodes = placements.first().and_then(|place| place.selectors.first()).map(|selector| {
        inspect("See the nodes that can have the volume.")
            .run(sh!("kubectl get nodes -l {}", argument(selector, "SELECTOR")))
    });
    let finding = Finding::confirmed(
        format!(
            "The pod cannot be scheduled, because no node that would take it can have its volumes.{places} {}",
            quote("The scheduler said", message)
        ),
        remedy![
            nodes,
            change(
                "Add a node there, or put one back into service, or loosen the pod's own selector and tolerations so that it fits one."
            ),
            inspect(
                "A volume cannot move, and deleting its claim deletes its data. To run elsewhere, restore a snapshot there into a new claim."
            ),
        ],
    );
    Some(finding)
}

fn no_place(stuck: &Examined) -> Option<Finding> {
    let Stall::NoPlace { claim, is_static, message } = &stuck.stall else { return None };
    let (why, fix) = match is_static {
        true => (
            "each free PV that fits its claim is on a node that does not take it",
            "Create a PV on a node that takes the pod, or let the pod run where a free PV is.",
        ),
        false => (
            "its claim's class allows no volume on a node that takes it",
            "Add a node within the class's allowedTopologies, or use a class that allows the pod's nodes.",
        ),
    };
    let summary = format!(
        "The pod cannot be scheduled, because {why}. The claim is {claim}. {}",
        quote("The scheduler said", message)
    );
    Some(Finding::new(summary, change(fix)))
}

fn stranded(standing: &Standing) -> Option<Finding> {
    let State::Stranded { pvs, selector } = standing.state else { return None };
    let finding = Finding::confirmed(
        format!(
            "The cluster has no node with {}, so no pod can use {}.",
            clip(selector, 200),
            some_of(pvs)
        ),
        change(
            "Add a node there, unless an autoscaler does that on demand. A volume cannot move: to run elsewhere, restore a snapshot there into a new claim.",
        ),
    );
    Some(finding.of_kind(Kind::Warning))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(if hit {
            Stall::Misplaced { placements: Vec::new(), message: "no zone".into() }
        } else {
            Stall::Idle
        });
        None
    }
}
