//! The kernel killed the plugin or one of its helpers because it ran out of memory.
//!
//! - **Confirm:** `dmesg | grep -i oom`.
//! - **Fix:** mkfs and fsck count against the memory limit of the plugin's container. Raising it
//!   [changes the plugin](#changing-the-plugin).

use crate::causes::prelude::*;
use crate::input::step::Ending;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::FailedOrHanging(out_of_memory))],
    can_be_taught: true,
    ..DEFAULT
};

fn out_of_memory(case: &Case) -> Option<Finding> {
    let helper =
        || case.steps.failures().into_iter().find(|step| step.ending() == Some(Ending::OomKilled));
    let (victim, is_sure) = match case.operation.plugin_exit {
        Some(Ending::OomKilled) => ("the plugin", true),
        _ => helper().map(|step| (step.name(), step.is_surely_the_calls()))?,
    };
    let finding = Finding::new(
        format!("The kernel killed {victim} because it ran out of memory (OOM kill)."),
        change_plugin(
            "mkfs and fsck count against the memory limit of the plugin's container, and need more \
             for a larger volume. Raise that limit. If the container has none, the node itself ran \
             out of memory.",
        ),
    );
    Some(finding.confirmed_if(is_sure))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let ending = if hit { Ending::OomKilled } else { Ending::Killed(9) };
        node.stage("v").probe(DISK, "").start("mkfs.ext4 /dev/sdc").end(ending, "").fail();
        Some(FormatFailed)
    }
}
