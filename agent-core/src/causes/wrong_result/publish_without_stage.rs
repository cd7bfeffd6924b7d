//! The plugin bind-mounted a staging directory on which nothing is mounted. The workload writes to the node's disk.
//!
//! - **Confirm:** `findmnt TARGET` shows the node's own filesystem.
//! - **Fix:** Pause the workload's writes, and copy what it has written to a place outside the volume. Do so for every workload
//!   that uses the volume on this node. Then stop them all, so that it is staged again.

use crate::causes::prelude::*;
use crate::causes::shared::mounted::{ON_NODE_DISK, container_started_earlier, is_open, rescue};
use crate::input::facts::Content;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Succeeded(publish_without_stage)),
        rule(Test::Succeeded(|case| container_started_earlier(case, Cause::PublishWithoutStage))),
    ],
    yields_to: &[Cause::StaleMount],
    endangers_data: true,
    bypasses_volume: true,
    ..DEFAULT
};

fn publish_without_stage(case: &Case) -> Option<Finding> {
    // A driver may fill the staging directory instead of mounting on it. But so does the workload, later.
    case.facts.bound_staging.filter(|content| {
        is_open(case, Cause::PublishWithoutStage) || *content != Content::Present
    })?;
    Some(Finding::confirmed(
        format!(
            "The plugin bind-mounted {} into the workload, but the volume is not mounted there. \
             {ON_NODE_DISK}",
            case.request.staging
        ),
        rescue(case, Remedy::default()),
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.bound_staging = Some(if hit { Content::Empty } else { Content::Present });
        node.publish("v").mount(&staging("v")).succeed();
        None
    }
}
