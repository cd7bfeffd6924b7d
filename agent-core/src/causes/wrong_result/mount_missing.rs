//! NodePublishVolume returned OK, but nothing is mounted at the target path, which is missing or empty. The workload writes to
//! the node's disk. An agent that starts after the call still reports a container that uses such a target, if the target is
//! empty or the volume is staged.
//!
//! - **Confirm:** `findmnt TARGET` prints nothing.
//! - **Fix:** Pause the workload's writes, and copy what it has written to a place outside the volume. Then restart it, and
//!   report it to the driver's maintainers.

use crate::calls::operations::Source;
use crate::causes::prelude::*;
use crate::causes::shared::mounted::{
    ON_NODE_DISK, RESCUE, container_started_earlier, is_bare, is_open,
};
use crate::csi::OperationKind;
use crate::input::facts::Content;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Succeeded(|case| Some(graded(case, mount_missing(case)?))))
            .needs(bare_binds)
            .ruled_out_by(&[Cause::MountNotPropagated]),
        rule(Test::Succeeded(|case| {
            Some(graded(case, container_started_earlier(case, Cause::MountMissing)?))
        })),
    ],
    yields_to: &[Cause::PublishWithoutStage],
    endangers_data: true,
    bypasses_volume: true,
    ..DEFAULT
};

fn bare_binds(case: &Case, request: &mut FactsRequest) {
    let may_have_workload = case.operation.kind == OperationKind::Publish
        && (case.operation.source == Source::Found || case.staged.is_some());
    request.find_bare_binds = may_have_workload || is_open(case, Cause::PublishWithoutStage);
    request.find_covered_binds = case
        .mount
        .and_then(|mount| mount.cause())
        .is_some_and(|cause| about(cause).bypasses_volume);
}

fn mount_missing(case: &Case) -> Option<Finding> {
    // One that was there and has been unmounted from outside is still the running container's.
    let was_never_there = case.mount?.seen.is_none() || is_open(case, Cause::MountMissing);
    if case.operation.kind != OperationKind::Publish
        || !is_bare(case, Cause::MountMissing)
        || !was_never_there
        || case.facts.is_direct_volume
        // It has no data to lose, and some drivers leave one empty on purpose.
        || case.request.inline
    {
        return None;
    }
    let what = if case.operation.source == Source::Found {
        // Without its call, the target may as well be one that is still to be published.
        "The workload is running"
    } else {
        // A driver may put files or a symlink there instead of a mount. But so does the workload,
        // which can start before the check, and then has the bare directory and not what was staged.
        let misses_stage = case.facts.bare_bind.is_some()
            && case.staged.is_some_and(|staged| staged.seen.is_some());
        let is_known = misses_stage || is_open(case, Cause::MountMissing);
        case.facts.content.filter(|content| is_known || *content != Content::Present)?;
        "The plugin answered OK"
    };
    let holder =
        case.facts.bare_bind.as_ref().map(|holder| format!("The workload's process is {holder}."));
    if holder.is_none() && case.operation.source == Source::Found {
        return None;
    }
    let (summary, advice) = (
        format!("{what}, but nothing is mounted at {}.", case.path()),
        "Report this to the driver's maintainers; it often follows a restart of the plugin.",
    );
    let finding = if case.request.read_only {
        Finding::new(format!("{summary} The workload reads an empty directory."), advice)
    } else {
        Finding::confirmed(
            format!("{summary} {ON_NODE_DISK}"),
            format!("{RESCUE} Then restart the workload. {advice}"),
        )
    };
    Some(finding.detail(holder))
}

/// A workload that only reads loses no data.
fn graded(case: &Case, finding: Finding) -> Finding {
    if case.request.read_only { finding.of_kind(Kind::Warning) } else { finding }
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.content = Some(if hit { Content::Empty } else { Content::Present });
        node.publish("v").succeed();
        None
    }
}
