//! The node's state after a call was answered OK, which confirms what a cause finds in it.

use crate::causes::prelude::*;
use crate::input::facts::Mount;

pub const ON_NODE_DISK: &str = "The workload's writes go to the node's own disk.";

pub const RESCUE: &str = "First pause the workload's writes, and copy what it has written to a place \
    outside the volume: a restart can delete or hide that data.";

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
        format!("{RESCUE} Then restart the workload to give it the volume."),
    );
    Some(finding.detail(holder).confirmed_if(case.facts.bare_bind.is_some()))
}
