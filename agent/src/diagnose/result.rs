//! Every call was answered OK, and yet the result is wrong for the caller.

use super::case::quote;
use super::{Case, Finding, Rule};
use crate::model::csi::Operation;
use crate::model::facts::{Content, Mount};
use crate::model::layout;
use crate::model::time::spoken;
use crate::model::words::listed;

pub const RULES: &[Rule] = &[
    ("volume_metadata_missing", volume_metadata_missing),
    ("mount_not_propagated", mount_not_propagated),
    ("stale_mount", stale_mount),
    ("publish_without_stage", publish_without_stage),
    ("mount_missing", mount_missing),
    ("stacked_mounts", stacked_mounts),
    ("still_mounted", still_mounted),
    ("mount_leaked", mount_leaked),
];

pub const OWNERSHIP: Rule = ("ownership_change_slow", ownership_change_slow);

const ON_NODE_DISK: &str = "What the workload writes goes to the node's own disk.";
const RESCUE: &str = "Before the workload is restarted, copy out what it has written: it is deleted with its folder.";

/// The caller's mounts after a call that was to make one.
fn mounted<'a>(case: &Case<'a>) -> Option<&'a [Mount]> {
    case.facts.for_caller.as_deref().filter(|_| case.operation.mounts())
}

fn volume_metadata_missing(case: &Case) -> Option<Finding> {
    mounted(case).filter(|mounts| !mounts.is_empty() && case.facts.lacks_metadata)?;
    Some(Finding::new(
        format!(
            "No pod needs the volume any more, but {}/vol_data.json is missing or empty. Without it kubelet \
             never asks for the unmount.",
            layout::parent(case.path())
        ),
        "Write the file again, with driverName and volumeHandle as in the PV, or unmount the path by hand. \
         Never delete the folder while the volume is mounted in it: that deletes its data.",
    ))
}

fn mount_not_propagated(case: &Case) -> Option<Finding> {
    mounted(case).filter(|mounts| mounts.is_empty())?;
    let is_open = case.after.cause == Some("mount_not_propagated");
    // The mount goes with the plugin's container, and the workload is no better off for that.
    case.facts
        .for_plugin
        .as_ref()
        .filter(|mounts| !mounts.is_empty())
        .map(drop)
        .or(is_open.then_some(()))?;
    // A stage that only the plugin sees does no harm if the binds that it makes from it get out.
    if case.operation == Operation::Stage && case.facts.pods_propagate {
        return None;
    }
    let root =
        layout::parse(&case.request.path).map_or(layout::parent(case.path()), |volume| volume.root);
    let (reason, remedy) = match &case.facts.barrier {
        Some(barrier) if !barrier.same_folder => (
            format!(
                "In the plugin's container that path is under {}, which is not the node's folder.",
                barrier.mount_point
            ),
            format!(
                "Mount the node's {root} into the plugin's container at the same path, with mountPropagation: Bidirectional."
            ),
        ),
        Some(barrier) => (
            format!("Mounts under {} do not leave the plugin's container.", barrier.mount_point),
            format!(
                "Set mountPropagation: Bidirectional on the plugin's mount of {}.",
                barrier.mount_point
            ),
        ),
        None => (
            String::new(),
            format!(
                "Check that the plugin's container has {root} with mountPropagation: Bidirectional."
            ),
        ),
    };
    Some(Finding::new(
        format!(
            "The plugin mounted the volume at {}, but only for itself. {reason} {ON_NODE_DISK}",
            case.path()
        )
        .replace("  ", " "),
        format!("{remedy} {RESCUE}"),
    ))
}

pub fn dead_mount(case: &Case, path: &str) -> Finding {
    let reason = match &case.after.exited_daemon {
        Some(daemon) => format!("its FUSE daemon, {daemon}, has exited"),
        None if case.facts.daemons.is_some() => "no process serves its FUSE connection".to_owned(),
        None => "its daemon has exited, or its server no longer knows it".to_owned(),
    };
    Finding::new(
        format!("The mount of {path} is dead: {reason}."),
        "Every access fails until it is mounted afresh: stop all workloads that use the volume on this \
         node, then start them again. A daemon that runs in the plugin's container dies with each \
         restart of the plugin, so drain the node before an upgrade.",
    )
}

fn stale_mount(case: &Case) -> Option<Finding> {
    let is_fuse = mounted(case).filter(|mounts| !mounts.is_empty())?.iter().any(Mount::is_fuse);
    let has_no_daemon =
        case.facts.daemons.as_ref().map_or(case.after.exited_daemon.is_some(), Vec::is_empty);
    let symptom = case.after.symptom.as_ref().map(|text| quote("NodeGetVolumeStats", text));
    ((is_fuse && has_no_daemon) || symptom.is_some())
        .then(|| dead_mount(case, case.path()).detail(symptom))
}

fn publish_without_stage(case: &Case) -> Option<Finding> {
    // A driver may fill the staging folder instead of mounting on it. But so does the workload, later.
    let is_open = case.after.cause == Some("publish_without_stage");
    case.facts.bound_staging.filter(|content| is_open || *content != Content::Present)?;
    Some(Finding::new(
        format!(
            "The plugin bound {} into the workload, but the volume is not mounted there. {ON_NODE_DISK}",
            case.request.staging
        ),
        format!(
            "The stage was skipped or has been lost, as after a restart of the node or the plugin. {RESCUE} \
             Then stop all workloads that use the volume on this node, so that it is staged afresh."
        ),
    ))
}

fn mount_missing(case: &Case) -> Option<Finding> {
    mounted(case).filter(|mounts| mounts.is_empty() && case.operation == Operation::Publish)?;
    // One that was there and has been unmounted from outside is still the running container's.
    case.after.mount.is_none().then_some(())?;
    let what = if case.method.is_empty() {
        // Without its call, the target may as well be one that is still to be published.
        format!("The workload runs, as {}", case.facts.bare_bind.as_ref()?)
    } else {
        // A driver may put files or a symlink there instead of a mount. But so does the workload, later.
        let is_open = case.after.cause == Some("mount_missing");
        case.facts.content.filter(|content| is_open || *content != Content::Present)?;
        "The plugin answered OK".to_owned()
    };
    Some(Finding::new(
        format!("{what}, but nothing is mounted at {}. {ON_NODE_DISK}", case.path()),
        format!(
            "Report this to the driver's maintainers; it often follows a restart of the plugin. {RESCUE}"
        ),
    ))
}

fn stacked_mounts(case: &Case) -> Option<Finding> {
    let repeats = mounted(case)?.iter().filter(|mount| mount.repeats).count();
    let finding = Finding::new(
        format!("The volume is mounted {} times over at {}.", repeats + 1, case.path()),
        "An unpublish removes one mount, so the rest will keep the volume from being detached. Unmount \
         the extra ones, and report to the driver's maintainers that it mounts without checking first.",
    );
    (repeats > 0).then(|| finding.warning())
}

fn still_mounted(case: &Case) -> Option<Finding> {
    let mount = case.facts.for_caller.as_ref().filter(|_| case.operation.unmounts())?.first()?;
    let reason = match &case.facts.for_plugin {
        Some(own) if own.is_empty() => {
            " It is gone for the plugin, so the plugin's unmount did not propagate."
        }
        _ => "",
    };
    Some(Finding::new(
        format!(
            "The plugin answered {} with OK, but {}{} is still mounted.{reason}",
            case.method,
            case.path(),
            mount.below
        ),
        "Unmount it by hand before the volume is detached, or its unwritten data is lost. Check that the \
         plugin's container has the folder with Bidirectional propagation, and whether the volume was \
         mounted more than once.",
    ))
}

fn mount_leaked(case: &Case) -> Option<Finding> {
    let finding = Finding::new(
        format!(
            "{} is unmounted for the node, but still mounted in another mount namespace.",
            case.path()
        ),
        "The device stays in use, and detaching it can hang or lose data. Restart the process that holds \
         the copy. If it is a container that mounts the node's folders, give that mount \
         mountPropagation: HostToContainer.",
    );
    (!case.facts.leaks.is_empty())
        .then(|| finding.detail(format!("It is held by {}.", listed(&case.facts.leaks))))
}

fn ownership_change_slow(case: &Case) -> Option<Finding> {
    let (first, last) =
        case.after.chowning.filter(|(first, last)| *last - *first >= case.stall_after)?;
    Some(Finding::new(
        format!(
            "The volume is mounted, and kubelet has been changing the owner of every file in it for {}, to apply the pod's fsGroup.",
            spoken(last - first)
        ),
        "The pod starts when that is done, and deleting it only starts the walk again. Set \
         fsGroupChangePolicy: OnRootMismatch in the pod's securityContext, so that it is done only once.",
    ))
}
