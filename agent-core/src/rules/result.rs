//! Every call was answered OK, and yet the result is wrong for the caller. These rules read the
//! node's state after the reply, which confirms what they find.

use super::advice::SPARE_THE_PLUGIN;
use super::case::quote;
use super::{Case, Rule, rule};
use crate::calls::operations::Source;
use crate::cause::{Cause, Finding};
use crate::csi::OperationKind;
use crate::input::facts::{Content, FactsRequest, Holder, LeakSearch, Mount};
use crate::input::orchestrator::kubelet;
use crate::input::step::Step;
use crate::paths::parent;
use crate::time::format_duration;
use crate::words::listed;

pub const RULES: &[Rule] = &[
    rule(Cause::VolumeMetadataMissing, volume_metadata_missing),
    rule(Cause::MountNotPropagated, |case| {
        bypass(case, Cause::MountNotPropagated, mount_not_propagated)
    }),
    rule(Cause::StaleMount, stale_mount).needs(daemons),
    rule(Cause::PublishWithoutStage, |case| {
        bypass(case, Cause::PublishWithoutStage, publish_without_stage)
    }),
    rule(Cause::MountMissing, |case| bypass(case, Cause::MountMissing, mount_missing))
        .needs(bare_binds),
    rule(Cause::StackedMounts, stacked_mounts),
    rule(Cause::StillMounted, still_mounted),
    rule(Cause::MountLeaked, mount_leaked).needs(leaks),
];

pub const OWNERSHIP: Rule = rule(Cause::OwnershipChangeSlow, ownership_change_slow);

const ON_NODE_DISK: &str = "The workload's writes go to the node's own disk.";
const RESCUE: &str = "First pause the workload's writes, and copy what it has written to a place \
    outside the volume: a restart can delete or hide that data.";

fn confirmed(summary: String, advice: impl Into<String>) -> Finding {
    Finding::new(summary, advice).confirmed_if(true)
}

/// The caller's mounts after a call that was to make one.
fn mounted<'a>(case: &Case<'a>) -> Option<&'a [Mount]> {
    case.facts.for_caller.as_deref().filter(|_| case.operation.kind.mounts())
}

fn is_open(case: &Case, cause: Cause) -> bool {
    case.mount.is_some_and(|mount| mount.cause() == Some(cause))
}

/// Nothing is mounted, and no unmount explains that.
fn is_bare(case: &Case, cause: Cause) -> bool {
    let may_be_unmounted = case.mount.is_some_and(|mount| mount.is_countermanded);
    mounted(case).is_some_and(<[Mount]>::is_empty) && (is_open(case, cause) || !may_be_unmounted)
}

fn volume_metadata_missing(case: &Case) -> Option<Finding> {
    mounted(case).filter(|mounts| !mounts.is_empty() && case.facts.lacks_metadata)?;
    Some(confirmed(
        format!(
            "No pod needs the volume any more, but {}/vol_data.json is missing or empty. Without it kubelet \
             never asks for the unmount.",
            parent(case.path())
        ),
        "Never delete the directory while the volume is mounted in it: that deletes its data. \
         Recreate the file, with driverName and volumeHandle as in the PV. Or, once no workload \
         uses that path, unmount it manually, without --lazy or --force.",
    ))
}

fn bare_binds(case: &Case, request: &mut FactsRequest) {
    let is_found =
        case.operation.source == Source::Found && case.operation.kind == OperationKind::Publish;
    request.find_bare_binds = is_found || is_open(case, Cause::PublishWithoutStage);
    request.find_covered_binds =
        case.mount.and_then(|mount| mount.cause()).is_some_and(Cause::bypasses_volume);
}

/// A mount that comes late does not reach a container that has started, so a cause that sent a
/// workload to the node's disk holds until no container is found to have that directory.
fn bypass(case: &Case, cause: Cause, test: fn(&Case) -> Option<Finding>) -> Option<Finding> {
    if let Some(finding) = test(case) {
        return Some(finding);
    }
    let is_mounted = !mounted(case).filter(|_| is_open(case, cause))?.is_empty();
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

fn mount_not_propagated(case: &Case) -> Option<Finding> {
    // The mount goes with the plugin's container, and the workload is no better off for that.
    let plugin_has_it = case.facts.for_plugin.as_ref().is_some_and(|mounts| !mounts.is_empty());
    // A stage that only the plugin sees does no harm if the binds that it makes from it get out.
    let is_harmless = case.operation.kind == OperationKind::Stage && case.facts.pods_propagate;
    if is_harmless
        || !is_bare(case, Cause::MountNotPropagated)
        || !(plugin_has_it || is_open(case, Cause::MountNotPropagated))
    {
        return None;
    }
    let root = kubelet::parse(&case.request.path).map_or(parent(case.path()), |volume| volume.root);
    let (reason, directory) = match case
        .facts
        .barrier
        .as_ref()
        .map(|own| (&own.mount_point, own.same_directory))
    {
        Some((point, false)) => (
            format!(
                " In the plugin's container that path is under {point}, which is not the node's directory."
            ),
            root,
        ),
        Some((point, true)) => (
            format!(" Mounts under {point} do not propagate out of the plugin's container."),
            point.as_str(),
        ),
        None => (String::new(), root),
    };
    Some(confirmed(
        format!(
            "The plugin mounted the volume at {}, but only in its own mount namespace.{reason} \
             {ON_NODE_DISK}",
            case.path()
        ),
        format!(
            "{RESCUE} {SPARE_THE_PLUGIN} {} Then restart the workload.",
            (case.orchestrator().how_to_share_directory)(directory)
        ),
    ))
}

pub fn dead_mount(case: &Case, path: &str) -> Finding {
    let reason = match case.mount.and_then(|mount| mount.exited_daemon.as_ref()) {
        // Its pod may be another tenant's.
        Some(Holder { name, pid, .. }) => {
            format!("its FUSE daemon, {name} (pid {pid}), has exited")
        }
        None if case.facts.daemons.is_some() => "no process serves its FUSE connection".to_owned(),
        None => {
            "its daemon has exited or failed to start, or its file handle is stale on the server"
                .to_owned()
        }
    };
    Finding::new(
        format!("The mount of {path} is dead: {reason}."),
        "Every access fails until the volume is mounted again: stop all workloads that use the \
         volume on this node, then start them again. A daemon that runs in the plugin's \
         container dies with each restart of the plugin, so drain the node before an upgrade.",
    )
}

/// Not for a bind of a staged FUSE mount, whose daemon is followed at the staging path.
fn daemons(case: &Case, request: &mut FactsRequest) {
    let known = case.mount.map_or(&[][..], |mount| &mount.daemons);
    let mounted_fuse = case
        .steps
        .iter()
        .any(|step| step.syscall().is_some_and(|own| own.fstype.starts_with("fuse")));
    let binds_fuse =
        case.staged.and_then(|staged| staged.seen.as_ref()).is_some_and(Mount::is_fuse);
    let hints =
        known.iter().map(|daemon| daemon.pid).chain(case.steps.iter().map(|step| step.process.pid));
    let is_followed_here = mounted_fuse || !known.is_empty() || !binds_fuse;
    request.is_dead =
        is_open(case, Cause::StaleMount) && case.mount.is_some_and(|own| own.was_checked());
    request.find_daemons =
        (case.operation.kind.mounts() && is_followed_here).then(|| hints.collect());
}

fn stale_mount(case: &Case) -> Option<Finding> {
    let (mount, is_fuse) =
        (case.mount?, mounted(case).filter(|own| !own.is_empty())?.iter().any(Mount::is_fuse));
    // A daemon that runs in the workload's pod stops with it.
    if mount.unwanted_since.is_some() && !is_open(case, Cause::StaleMount) {
        return None;
    }
    let has_exited =
        mount.exited_daemon.as_ref().is_some_and(|own| Some(own.pid) != mount.plugin_pid);
    // A publish that came before the stage was checked has learnt of the stage's daemon too.
    let is_the_stages = case.operation.kind == OperationKind::Publish
        && !is_open(case, Cause::StaleMount)
        && case.staged.is_some_and(|staged| {
            staged.shows_same_device_as(mount)
                && (staged.exited_daemon.is_some() || !staged.daemons.is_empty())
        });
    let has_no_daemon =
        is_fuse && !is_the_stages && case.facts.daemons.as_ref().map_or(has_exited, Vec::is_empty);
    let symptom = mount.symptom.as_ref().map(|text| quote("NodeGetVolumeStats failed with", text));
    let is_sure = has_no_daemon && case.facts.daemons.is_some();
    (has_no_daemon || symptom.is_some())
        .then(|| dead_mount(case, case.path()).detail(symptom).confirmed_if(is_sure))
}

fn publish_without_stage(case: &Case) -> Option<Finding> {
    // A driver may fill the staging directory instead of mounting on it. But so does the workload, later.
    case.facts
        .bound_staging
        .filter(|own| is_open(case, Cause::PublishWithoutStage) || *own != Content::Present)?;
    Some(confirmed(
        format!(
            "The plugin bind-mounted {} into the workload, but the volume is not mounted there. \
             {ON_NODE_DISK}",
            case.request.staging
        ),
        format!(
            "{RESCUE} Do so for each workload that uses the volume on this node. Then stop \
             them all, so that it is staged again. NodeStageVolume was skipped or its mount was \
             lost, for example after a restart of the node or the plugin."
        ),
    ))
}

fn mount_missing(case: &Case) -> Option<Finding> {
    // One that was there and has been unmounted from outside is still the running container's.
    let was_never_there = case.mount?.seen.is_none() || is_open(case, Cause::MountMissing);
    let is_elsewhere = mount_not_propagated(case).is_some();
    if case.operation.kind != OperationKind::Publish
        || !is_bare(case, Cause::MountMissing)
        || !was_never_there
        || is_elsewhere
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
        // A driver may put files or a symlink there instead of a mount. But so does the workload, later.
        case.facts
            .content
            .filter(|own| is_open(case, Cause::MountMissing) || *own != Content::Present)?;
        "The plugin answered OK"
    };
    let holder =
        case.facts.bare_bind.as_ref().map(|holder| format!("The workload's process is {holder}."));
    let (summary, advice) = (
        format!("{what}, but nothing is mounted at {}.", case.path()),
        "Report this to the driver's maintainers; it often follows a restart of the plugin.",
    );
    let finding = match case.request.read_only {
        true => Finding::new(format!("{summary} The workload reads an empty directory."), advice),
        false => confirmed(
            format!("{summary} {ON_NODE_DISK}"),
            format!("{RESCUE} Then restart the workload. {advice}"),
        ),
    };
    (holder.is_some() || case.operation.source != Source::Found).then(|| finding.detail(holder))
}

fn stacked_mounts(case: &Case) -> Option<Finding> {
    let repeats = mounted(case)?.iter().filter(|mount| mount.repeats).count();
    // A driver cannot unmount a dead FUSE mount under a running pod, so it covers it with a new one.
    let is_recovery = mounted(case)?.iter().any(Mount::is_fuse)
        && !is_open(case, Cause::StackedMounts)
        && (case.mount?.was_checked() || !case.steps.iter().any(Step::attached));
    // A dead mount is the greater trouble, however sure this one is.
    (repeats > 0 && !is_recovery && stale_mount(case).is_none()).then(|| {
        confirmed(
            format!("The volume is mounted {} times at {}.", repeats + 1, case.path()),
            "Leave the mounts while the workload runs. NodeUnpublishVolume removes only one, so \
             the rest will keep the volume from being detached. Once no workload uses that path, \
             unmount it manually, without --lazy or --force, until findmnt shows nothing there. \
             Report to the driver's maintainers that it mounts without checking first.",
        )
    })
}

fn still_mounted(case: &Case) -> Option<Finding> {
    let mount =
        case.facts.for_caller.as_ref().filter(|_| case.operation.kind.unmounts())?.first()?;
    let reason = match &case.facts.for_plugin {
        Some(own) if own.is_empty() => {
            " It is unmounted in the plugin's container, so the unmount did not propagate to the \
             node."
        }
        _ => "",
    };
    Some(confirmed(
        format!(
            "The plugin answered {} with OK, but {}{} is still mounted.{reason}",
            case.method(),
            case.path(),
            mount.below
        ),
        "Do not detach the volume while it is mounted, or its unwritten data is lost. Once no \
         workload uses that path, unmount it manually, without --lazy or --force. Check that the \
         plugin's unmounts propagate from its container to the node, and whether the volume was \
         mounted more than once.",
    ))
}

/// Not at the first look, as a container that is starting has a copy of the node's mounts for a moment.
fn leaks(case: &Case, request: &mut FactsRequest) {
    let unmounted = case.mount.filter(|mount| mount.by.kind.unmounts() && mount.was_checked());
    request.find_leaks = unmounted.map(|own| {
        // Copies of a staged filesystem at other paths are for the unstage to find.
        let is_staged = own.by.kind == OperationKind::Unpublish && case.mounts.is_staged(own);
        LeakSearch { mount: own.seen.clone().filter(|_| !is_staged) }
    });
    request.is_unmounted = case.operation.kind.unmounts();
}

fn mount_leaked(case: &Case) -> Option<Finding> {
    let finding = confirmed(
        format!(
            "{} is unmounted on the node, but still mounted in another mount namespace.",
            case.path()
        ),
        format!(
            "The device stays in use, and detaching it can hang or lose data. The process that \
             keeps it mounted may be a healthy workload, or a plugin that serves FUSE mounts: \
             have its owner restart it when that is safe. If it is a container that mounts the \
             node's directories, give that mount {}.",
            case.orchestrator().follow_mounts_setting
        ),
    );
    (!case.facts.leaks.is_empty())
        .then(|| finding.detail(format!("It is kept mounted by {}.", listed(&case.facts.leaks))))
}

fn ownership_change_slow(case: &Case) -> Option<Finding> {
    let took = case
        .mount?
        .chowning
        .map(|(first, last)| last - first)
        .filter(|took| *took >= case.stall_after)?;
    Some(confirmed(
        format!(
            "The volume is mounted, and kubelet has been changing the owner of every file in it for {}, to apply the pod's fsGroup.",
            format_duration(took)
        ),
        "Let it finish: deleting the pod only makes kubelet start over. So that it is done only \
         once, set fsGroupChangePolicy, which cannot be edited on a pod. For a Deployment or a \
         StatefulSet, wait until this pod has started and all its pods may be restarted, then run \
         `kubectl patch KIND NAME -n NAMESPACE -p \
         '{\"spec\":{\"template\":{\"spec\":{\"securityContext\":{\"fsGroupChangePolicy\":\"OnRootMismatch\"}}}}}'`. \
         For a Job or a bare pod, set it in the manifest for the next run.",
    ))
}
