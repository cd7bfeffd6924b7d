//! A warning: the plugin stopped running on this node and has not come back, but its volumes are still mounted.
//!
//! - **Confirm:** `mountscope status` on the node.
//! - **Fix:** Bring the plugin back before the workloads stop or the node is deleted.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::Departure;

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Departure(volumes_outlive_driver))], ..DEFAULT };

fn volumes_outlive_driver(&Departure { driver, node, away }: &Departure) -> Option<Finding> {
    Some(Finding::confirmed(
        format!(
            "The plugin of {driver} has not run on {node} for {}, but this volume is still \
             mounted there. Nothing can unmount it.",
            format_duration(away)
        ),
        remedy![
            change(
                "Bring the plugin back before the workload is stopped or the node is deleted, or the \
                 volume's attachment will be left behind."
            ),
            inspect(
                "Drain a node while its plugin runs, and wait with mountscope drain-check until its volumes are released."
            ),
        ],
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.register(&["d"]).bring_up();
        node.see(Observation::PluginExited { process: PLUGIN.id, ending: Ending::Exited(0) });
        node.register(&[]).wait(if hit { 40 } else { 20 });
        None
    }
}
