//! The node's state after a call was answered OK, which confirms what a cause finds in it.

use crate::causes::prelude::*;
use crate::causes::shared::advice::move_files;
use crate::input::facts::Mount;

/// One that stays keeps the volume staged as it is.
const STOP: &str = "Stop every workload that uses the volume on this node.";
pub const ON_NODE_DISK: &str = "The workload's writes go to the node's own disk.";

/// Saves what the workload has written to the node's disk, which its restart deletes or hides.
/// `fix` comes before the workload is stopped.
pub fn rescue(case: &Case, fix: Remedy) -> Remedy {
    // A mount that came later hides the directory from all but the container.
    let is_covered = case.facts.for_caller.iter().flatten().next().is_some()
        && case.facts.bound_staging.is_none();
    let source = match (&case.facts.bare_bind, is_covered) {
        (Some(holder), true) if !holder.path.is_empty() => {
            argument(&format!("/proc/{}/root{}/.", holder.pid, holder.path), "WORKLOADS_DIRECTORY")
        }
        (_, true) => variable("WORKLOADS_DIRECTORY"),
        (_, false) => argument(&format!("{}/.", case.path()), "MOUNT_POINT"),
    };
    let directory = match case.facts.bound_staging {
        Some(_) => argument(&case.request.staging, "STAGING_DIRECTORY"),
        None => case.path_argument(),
    };
    // The copy gets the mode of its source, so it goes into a directory that only root can enter.
    let steps = Irreversible {
        protect: change(
            "First pause the workload's writes. Then, on the node, copy what it has written to a \
             place outside the volume: a restart can delete or hide that data.",
        )
        .run(sh!(r#"rescued=$(mktemp -d /var/tmp/rescued.XXXXXX)/files && cp -a {} "$rescued" && echo "$rescued""#, source)),
        prepare: fix,
        check: inspect("Go on only if the copy is whole, and so this prints nothing.")
            .run(sh!(r#"! LC_ALL=C diff -r --no-dereference {} "$rescued" 2>&1 | grep -vE 'is a (socket|fifo) while file .* is a (socket|fifo)$'"#, source)),
        text: format!("{STOP} What they wrote to the node's disk is then lost, but for your copy."),
        command: None,
        afterwards: remedy![
            change(
                "Files that are left on the node's disk keep the directory from being removed, and \
                 the volume from being released. Move them away."
            )
            .run(move_files(&directory)),
            change(
                "When the volume has been released, start the workload again, and merge the copy \
                 into the volume without overwriting what that has."
            ),
        ],
        otherwise: inspect(
            "Check on the node that the volume is not mounted for the workload. If so, pause its \
             writes and copy what it has written to a place outside the volume, before anything \
             restarts it.",
        )
        .run(sh!("findmnt -T {}", case.path_argument())),
    };
    steps.into()
}

/// The caller's mounts after a call that was to make one.
pub fn callers_mounts<'a>(case: &Case<'a>) -> Option<&'a [Mount]> {
    case.facts.for_caller.as_deref().filter(|_| case.operation.kind.mounts())
}

pub fn is_open(case: &Case, cause: Cause) -> bool {
    case.mount.is_some_and(|mount| mount.cause() == Some(cause))
}

/// Nothing is mounted, and no unmount explains that.
pub fn is_bare(case: &Case, cause: Cause) -> bool {
    let may_be_unmounted = case.mount.is_some_and(|mount| mount.is_countermanded);
    callers_mounts(case).is_some_and(<[Mount]>::is_empty)
        && (is_open(case, cause) || !may_be_unmounted)
}

/// A mount that comes late does not reach a container that has started, so a cause that sent a
/// workload to the node's disk holds until no container is found to have that directory.
pub fn container_started_earlier(case: &Case, cause: Cause) -> Option<Finding> {
    let is_mounted = !callers_mounts(case).filter(|_| is_open(case, cause))?.is_empty();
    let holder = match &case.facts.bare_bind {
        Some(holder) => format!("That container runs {holder}."),
        None if is_mounted && !case.facts.searched_for_bare_binds => {
            "The agent does not know whether that container is still running.".to_owned()
        }
        None => return None,
    };
    let finding = Finding::new(
        format!(
            "The mounts at {} have changed, but a container that started earlier does not see \
             the change. {ON_NODE_DISK}",
            case.path()
        ),
        rescue(case, Remedy::default()),
    );
    Some(finding.detail(holder).confirmed_if(case.facts.bare_bind.is_some()))
}
