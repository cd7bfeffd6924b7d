//! NodePublishVolume returned OK, but nothing is mounted at the target path, and the workload writes to the node's disk. If the
//! directory has files in it, as some drivers leave on purpose, it is reported once a container has that directory for a
//! persistent volume that is writable. The summary says so if a FUSE daemon gave up after the reply.
//!
//! - **Confirm:** `findmnt TARGET` prints nothing.
//! - **Fix:** Pause the workload's writes, and copy what it has written to a place outside the volume. Then restart it, and
//!   report it to the driver's maintainers.

use crate::calls::operations::Source;
use crate::causes::prelude::*;
use crate::causes::shared::daemon::{describe_end, gone_after_reply};
use crate::causes::shared::mounted::{
    ON_NODE_DISK, container_started_earlier, is_bare, is_open, rescue,
};
use crate::causes::shared::views;
use crate::csi::OperationKind;
use crate::input::facts::Content;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Succeeded(daemon_left_it_bare)).rules_out(&[Cause::DaemonFailed]),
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
    let may_have_workload = case.operation.kind == OperationKind::Publish && !case.request.inline;
    request.find_bare_binds = may_have_workload || is_open(case, Cause::PublishWithoutStage);
    request.find_covered_binds = case
        .mount
        .and_then(|mount| mount.cause())
        .is_some_and(|cause| about(cause).bypasses_volume);
}

fn daemon_left_it_bare(case: &Case) -> Option<Finding> {
    let is_written = case.operation.kind == OperationKind::Publish && !case.request.read_only;
    let (summary, last_words, fix) = describe_end(gone_after_reply(case).filter(|_| is_written)?);
    let summary = format!(
        "{summary} The plugin answered OK, but nothing is mounted at {}. {ON_NODE_DISK}",
        case.path()
    );
    Some(Finding::confirmed(summary, rescue(case, fix)).detail(last_words))
}

fn mount_missing(case: &Case) -> Option<Finding> {
    // One that was there and has been unmounted from outside is still the running container's.
    let was_there = case.mount?.seen.is_some() || case.mount?.was_unmounted();
    let is_missed =
        !was_there || case.facts.bare_bind.is_some() || is_open(case, Cause::MountMissing);
    if case.operation.kind != OperationKind::Publish
        || !is_bare(case, Cause::MountMissing)
        || !is_missed
        || (is_open(case, Cause::StaleMount) && case.facts.bare_bind.is_none())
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
        // A driver may put files or a symlink there instead of a mount. But so does a workload that
        // starts before the check, and what it writes there goes with its pod, whoever came first.
        let is_staged = case.staged.is_some_and(|staged| staged.seen.is_some());
        let is_in_use = case.facts.bare_bind.is_some() && (is_staged || !case.request.read_only);
        let is_known = is_in_use || is_open(case, Cause::MountMissing);
        case.facts.content.filter(|content| is_known || *content != Content::Present)?;
        "The plugin answered OK"
    };
    let holder =
        case.facts.bare_bind.as_ref().map(|holder| format!("The workload's process is {holder}."));
    if holder.is_none() && case.operation.source == Source::Found {
        return None;
    }
    let (summary, report) = match case.mount?.first_seen {
        Some(_) => (
            format!(
                "The volume was unmounted from {} with no call, and a container has started since.",
                case.path()
            ),
            inspect("Find what unmounted it, such as a script that cleans up the node."),
        ),
        None => (
            format!("{what}, but nothing is mounted at {}.", case.path()),
            report_to_maintainers("it answers OK without a mount, as some do after a restart"),
        ),
    };
    let finding = if case.request.read_only {
        Finding::new(
            format!("{summary} The workload reads an empty directory."),
            remedy![change("Restart the workload."), report],
        )
    } else {
        Finding::confirmed(
            format!("{summary} {ON_NODE_DISK}"),
            remedy![rescue(case, Remedy::default()), report],
        )
    };
    Some(finding.detail(views::path_difference(case)).detail(holder))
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
