//! The unmount failed with EBUSY. The summary names the processes that use the mount, or the mounts nested under it.
//! Or the plugin tried to remove the directory while something was still mounted on it.
//!
//! - **Confirm:** The holders in the summary, which tenants do not see, and `findmnt -R PATH`. Do not go by `fuser -m` or
//!   `lsof`: they list every user of the filesystem, healthy pods too.
//! - **Fix:** Have the owners of those processes, and of no others, close their files or stop them.
//!   [Unmount](#unmounting-manually) what is left below the path, the deepest first. The next attempt succeeds.

use crate::causes::prelude::*;
use crate::causes::shared::holders::users;
use crate::paths::is_at_or_below;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(target_busy)).needs(users),
        rule(Test::Failed(removed_while_mounted)),
    ],
    yields_to: &[Cause::NodeDiskFull],
    can_be_taught: true,
    ..DEFAULT
};

fn target_busy(case: &Case) -> Option<Finding> {
    let is_busy = |fault: &&Step| {
        fault.errno().map_or(case.shown(Sign::Busy).is_some(), |errno| errno == Errno::EBUSY)
    };
    case.fault.filter(|fault| fault.unmounts()).filter(is_busy)?;
    let mounts = case.facts.for_caller.iter().flatten().filter(|mount| !mount.below.is_empty());
    let below: Vec<String> =
        mounts.map(|mount| format!("{}{}", case.path(), mount.below)).collect();
    let advice = match (&case.facts.users[..], &below[..]) {
        ([], []) => {
            "Look for what holds this very path: `findmnt -R PATH`, `losetup -l`, and the \
             path in /proc/PID/maps and /proc/PID/fd. Stop nothing until you know."
        }
        ([], _) => {
            "Find out what made the mounts below it, which `findmnt -R PATH` lists. Once \
             nothing uses them, unmount them, the deepest first."
        }
        _ => {
            "The summary that operators see names the processes that hold this mount. Have their \
             owners close the files or stop those processes, and no others."
        }
    };
    let holders = match (&case.facts.users[..], &below[..]) {
        ([], []) if case.facts.for_caller.is_none() => "The agent could not determine what is \
             using it."
            .to_owned(),
        ([], []) => {
            "No process was found using it; a loop device or a memory-mapped file can also keep \
             it busy."
                .to_owned()
        }
        ([], _) => format!("Something is still mounted at {}.", listed(&below)),
        (users, _) => format!("It is in use by {}.", listed(users)),
    };
    let finding = Finding::new(
        format!("{} cannot be unmounted, because it is in use.", case.path()),
        format!(
            "Do not go by fuser -m or lsof: they list every user of the filesystem, healthy \
             workloads too. {advice} The next attempt then succeeds. Avoid umount --lazy: it hides \
             the mount while the device stays in use."
        ),
    );
    Some(
        finding
            .detail(holders)
            .confirmed_if(case.is_sure() && !(below.is_empty() && case.facts.users.is_empty())),
    )
}

/// rmdir gives EBUSY for a mount point.
fn removed_while_mounted(case: &Case) -> Option<Finding> {
    let is_mounted = case.facts.for_caller.as_ref().is_some_and(|mounts| !mounts.is_empty());
    let is_refused = case.about(Sign::Busy).any(|path| is_at_or_below(path, &case.request.path));
    let is_removal = case.fault.is_none_or(|fault| fault.is(Role::CleanUp));
    if !case.operation.kind.unmounts() || !is_mounted || !is_refused || !is_removal {
        return None;
    }
    let finding = Finding::new(
        format!("The plugin tried to remove {}, where something is still mounted.", case.path()),
        "Delete nothing in the directory, because that deletes the volume's data. The plugin took \
         it for unmounted, or unmounted only one of several mounts on it. Once no workload uses \
         that path, unmount it manually, without --lazy or --force, until findmnt shows nothing \
         there; the next attempt then succeeds.",
    );
    Some(finding.detail(case.said(Sign::Busy)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.users = vec![holder()];
        node.bring_up()
            .unpublish("v")
            .start_unmount()
            .refuse(if hit { EBUSY } else { EPERM })
            .fail();
        Some(MountFailed)
    }
}
