//! A mount namespace has reached `fs.mount-max`.
//!
//! - **Confirm:** `wc -l /proc/1/mountinfo`; `sysctl fs.mount-max`.
//! - **Fix:** Raise `fs.mount-max` to gain time, and fix what creates the duplicates: usually a restarting container with
//!   overlapping Bidirectional mounts. Unmounting them propagates to the mounts that workloads use, so drain the node and then
//!   reboot it.

use crate::causes::prelude::*;
use crate::input::step::Effect;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(mount_limit_reached)).needs(mount_count)],
    yields_to: &[Cause::FilesystemUnsupported],
    can_be_taught: true,
    ..DEFAULT
};

fn mount_count(case: &Case, request: &mut FactsRequest) {
    request.count_mounts |= case.steps.iter().any(|step| step.errno() == Some(Errno::ENOSPC));
}

fn mount_limit_reached(case: &Case) -> Option<Finding> {
    let (syscall, _) = case.failed_syscall().filter(|(_, errno)| *errno == Errno::ENOSPC)?;
    // A filesystem can be short of space too, but not while it is only being attached.
    let only_attaches = syscall.effect == Effect::Bind
        || ["move_mount", "fsmount", "open_tree"].contains(&&*syscall.name);
    let is_near = case.facts.mount_count.is_some_and(|(count, limit)| count >= limit / 2);
    if !only_attaches && !is_near {
        return None;
    }
    let figures = case
        .facts
        .mount_count
        .map(|(count, limit)| format!(": the node has {count}, and fs.mount-max is {limit}"));
    let finding = Finding::new(
        format!("The kernel allows no more mounts{}.", figures.unwrap_or_default()),
        remedy![
            change("Raise the limit to gain time.")
                .run(sh!("sysctl -w fs.mount-max=$((2 * $(sysctl -n fs.mount-max)))")),
            inspect("Find the duplicated mounts.")
                .run(sh!("cut -d ' ' -f 5 /proc/1/mountinfo | sort | uniq -c | sort -n | tail")),
            change(
                "If there are any, fix what makes them: usually a container that has overlapping shared mounts and keeps restarting."
            ),
            change(
                "Do not unmount the duplicates under running workloads, because an unmount \
                 propagates to the mounts that they use. If they have to go, drain the node, and then reboot it."
            ),
        ],
    );
    Some(finding.confirmed_if(is_near && case.is_sure()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.mount_count = Some((if hit { 99_999 } else { 200 }, 100_000));
        node.stage("v").fail_mount(DISK, ENOSPC).fail();
        Some(MountFailed)
    }
}
