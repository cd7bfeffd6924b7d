//! A warning, before any workload has met it: the plugin has kubelet's `pods` directory, but its mounts there stay in its own
//! container. A workload would get [`mount_not_propagated`](#mount_not_propagated), and write to the node's disk.
//!
//! - **Confirm:** `mountscope try CLASS`, or the `volumeMounts` of the plugin's container.
//! - **Fix:** Set `mountPropagation: Bidirectional` on that mount, which [changes the plugin](#changing-the-plugin).

use crate::causes::prelude::*;
use crate::input::orchestrator::kubelet::KUBELET;
use crate::input::survey::Access;

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Standing(propagation_missing))], is_ticket: true, ..DEFAULT };

fn propagation_missing(standing: &Standing) -> Option<Finding> {
    let State::Plugin { view, .. } = standing.state else { return None };
    let Access::Private(mount_point) = &view.pods else { return None };
    let unless = if view.can_leave {
        ", unless the plugin enters the node's namespace to mount"
    } else {
        ""
    };
    let finding = Finding::new(
        format!(
            "Mounts under {mount_point} do not propagate out of the container of {}. A workload would write to the node's own disk{unless}.",
            standing.driver
        ),
        change_plugin((KUBELET.how_to_share_directory)(mount_point)),
    );
    Some(finding.confirmed_if(!view.can_leave))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let pods = if hit { Access::Private("/k".into()) } else { Access::Shared };
        let view = &PluginView { pods, ..PluginView::default() };
        node.judge(Subject::Standing(&Standing {
            driver: "d",
            state: State::Plugin { view, is_seen: true },
        }));
        None
    }
}
