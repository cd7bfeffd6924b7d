//! The unmount failed with EBUSY. The summary names the processes that use the mount, or the mounts nested under it.
//! Or the plugin tried to remove the directory while something was still mounted on it.
//!
//! - **Confirm:** The holders in the summary, which tenants do not see, and `findmnt -R PATH`. Do not go by `fuser -m` or
//!   `lsof`: they list every user of the filesystem, healthy pods too.
//! - **Fix:** Have the owners of those processes, and of no others, close their files or stop them.
//!   [Unmount](#unmounting-manually) what is left below the path, unless those mounts are nested: an unmount within a
//!   recursive bind propagates to the original. The next attempt succeeds.

use crate::causes::prelude::*;
use crate::causes::shared::advice::{show_mounts, unmount_by_hand};
use crate::causes::shared::holders::{show_holders, users};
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

/// The next attempt gives the steps for the rest.
const MAX_UNMOUNTS: usize = 3;

fn is_nested(points: &[String]) -> bool {
    let is_in_another =
        |point: &String| points.iter().any(|outer| outer != point && is_at_or_below(point, outer));
    points.iter().any(is_in_another)
}

fn target_busy(case: &Case) -> Option<Finding> {
    let is_busy = |fault: &&Step| {
        fault.errno().map_or(case.shown(Sign::Busy).is_some(), |errno| errno == Errno::EBUSY)
    };
    case.fault.filter(|fault| fault.unmounts()).filter(is_busy)?;
    let mounts = case.facts.for_caller.iter().flatten().filter(|mount| !mount.below.is_empty());
    let below: Vec<String> =
        mounts.map(|mount| format!("{}{}", case.path(), mount.below)).collect();
    const NOT_BY_FUSER: &str = "Do not go by fuser -m or lsof: they list every user of the filesystem, healthy workloads too.";
    let path = case.path_argument();
    let advice = match (&case.facts.users[..], &below[..]) {
        ([], []) => remedy![
            inspect(format!(
                "{NOT_BY_FUSER} Look for a loop device or a mapped file at this very path. Stop \
                 nothing until you know."
            ))
            .run(sh!(
                "losetup -l | grep -F {} || grep -lsF {} /proc/[0-9]*/maps",
                path,
                path
            )),
            change(
                "Have its owner release it. Do not unmount lazily: the device would stay in use."
            ),
        ],
        ([], _) if is_nested(&below) => remedy![
            show_mounts(&format!("{NOT_BY_FUSER} Find out what made the mounts below it."), &path),
            change(
                "Have that remove them. They are nested, as after a recursive bind, so unmounting \
                 one can unmount the original too, which may be another workload's volume."
            ),
        ],
        ([], _) => {
            let unmount = |point: &String| unmount_by_hand(&argument(point, "MOUNT_POINT"));
            let find = format!("{NOT_BY_FUSER} Find out what made the mounts below it.");
            let deepest_first = below.iter().rev().take(MAX_UNMOUNTS).map(unmount);
            deepest_first.fold(show_mounts(&find, &path).into(), Remedy::then)
        }
        (users, _) => remedy![
            show_holders(
                inspect(format!("{NOT_BY_FUSER} See whose processes hold this mount.")),
                users
            ),
            change(
                "Have their owners close the files or stop those processes, and no others. Do not \
                 unmount lazily: the device would stay in use."
            ),
        ],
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
    let finding =
        Finding::new(format!("{} cannot be unmounted, because it is in use.", case.path()), advice);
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
        remedy![
            show_mounts(
                "Delete nothing in the directory, because that deletes the volume's data. See what \
                 is mounted there.",
                &case.path_argument()
            ),
            unmount_by_hand(&case.path_argument()),
        ],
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
