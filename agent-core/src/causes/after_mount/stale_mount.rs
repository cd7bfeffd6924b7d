//! The mount is there, and dead. Its FUSE daemon has exited, a step or a reply shows ENOTCONN or ESTALE, Ceph has evicted the
//! client, the directory that it binds has been deleted, or a share was mounted in the network namespace of a plugin's pod that has been replaced. When the dead file is outside
//! the volume's directories, the mount is usually one that the plugin keeps for itself.
//!
//! - **Confirm:** `timeout 5 stat PATH` says that the endpoint is not connected, or that the handle is
//!   stale.
//! - **Fix:** Stop every workload that uses the volume on this node, and start them again. Drain a node before upgrading a
//!   plugin that runs the daemons, and run one that mounts shares in the node's network namespace.
//!   If the mount is the plugin's own, first [restart the plugin](#changing-the-plugin), on this
//!   node only. After Ceph has evicted a client, check the workload's data. `recover_session=clean` reconnects by itself, but
//!   drops unwritten data and file locks at each eviction.

use crate::causes::prelude::*;

use crate::causes::shared::advice::remount;
use crate::causes::shared::case::printed_by;
use crate::causes::shared::daemon::gone_after_reply;
use crate::causes::shared::mounted::{callers_mounts, is_bare, is_open};
use crate::csi::OperationKind;
use crate::filesystems::is_fuse;
use crate::input::facts::{Holder, Mount};
use crate::input::orchestrator;
use crate::input::step::Effect;
use crate::paths::is_at_or_below;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(plugins_mount_is_dead)),
        rule(Test::Failed(stale_mount)),
        rule(Test::Failed(stage_is_dead)),
        rule(Test::Succeeded(dead_after_reply)).needs(daemons),
        rule(Test::Succeeded(unmounted_by_its_daemon)),
        rule(Test::Succeeded(binds_what_is_deleted)),
        rule(Test::InUse(network_gone)),
        rule(Test::InUse(stale_mount_in_use))
            .ruled_out_by(&[Cause::DeviceMissing, Cause::FilesystemAborted]),
    ],
    yields_to: &[Cause::MountNotPropagated, Cause::ExpandFailed],
    can_be_taught: true,
    recovery: Recovery::Statistics,
    ..DEFAULT
};

/// A query, such as `ls` or `stat`, that met a dead mount before the plugin gave up. Any other step that
/// fails is the call's fault.
fn failed_query<'a>(case: &Case<'a>) -> Option<&'a Step> {
    if case.fault.is_some() || case.error_points_elsewhere() {
        return None;
    }
    let is_last =
        |step: &&Step| step.is(Role::Query) && step.failed() && case.steps.ends_with(step);
    case.steps.iter().filter(is_last).rfind(|step| step.output.has(Sign::DeadMount))
}

/// Nothing can be published from a dead mount, whatever the plugin says of it.
fn stage_is_dead(case: &Case) -> Option<Finding> {
    case.staged
        .filter(|staged| staged.is_dead() && case.operation.kind == OperationKind::Publish)?;
    let finding = dead_mount(case, &case.request.staging).detail(case.quoted_error());
    Some(finding.only_possible_if(case.error_points_elsewhere()))
}

fn network_gone(volume: &InUse) -> Option<Finding> {
    if !volume.has_lost_its_network() {
        return None;
    }
    let finding = Finding::new(
        "The share was mounted in the plugin's own network namespace, and that has gone with the \
         plugin's pod. The mount cannot reach its server from there, even if the server is well.",
        remedy![
            remount(),
            change_plugin(
                "So that it does not recur, run the plugin in the node's network namespace \
                 (hostNetwork: true)."
            ),
        ],
    );
    let line = volume.silence().map(|silence| logged(&silence.first));
    Some(finding.confirmed_if(line.is_some() && volume.facts.networks.is_some()).detail(line))
}

/// Some plugins mount a share once, in a directory of their own, and bind each volume from there.
fn plugins_mount_is_dead(case: &Case) -> Option<Finding> {
    let said = case.printed(Sign::DeadFile).or_else(|| case.replied(Sign::DeadFile))?;
    // A plugin may reach the node's paths through a prefix.
    let is_the_volumes = |path: &str| {
        let of_request = [&*case.request.path, &case.request.staging];
        orchestrator::parse(path).is_some()
            || of_request.iter().any(|requested| !requested.is_empty() && path.contains(requested))
    };
    if case.about(Sign::DeadFile).any(is_the_volumes) {
        return None;
    }
    let finding = Finding::new(
        "A mount outside the volume's directories, probably the plugin's own, is dead: its daemon \
         has exited, or its file handle is stale on the server.",
        remedy![
            change_plugin(
                "Restart the daemon that serves that path, or else the plugin on this node only, so \
                 that it is mounted again."
            ),
            change("Restart the workloads whose volumes come from that mount."),
        ],
    );
    Some(finding.detail(said))
}

/// Sockets fail with the same words as dead mounts, so something has to be mounted.
fn stale_mount(case: &Case) -> Option<Finding> {
    let said = case.printed(Sign::DeadMount).or_else(|| case.replied(Sign::DeadMount));
    let query = failed_query(case);
    let said = said.or(query
        .map(|step| printed_by(step, step.output.line_with(Sign::DeadMount)).unwrap_or_default()));
    let is_new_mount =
        case.failed_syscall().is_some_and(|(syscall, _)| syscall.effect == Effect::Mount);
    let by_errno = case.failed_with(&[Errno::ESTALE])
        || (!is_new_mount && case.failed_with(&[Errno::ENOTCONN]));
    if !by_errno && (said.is_none() || is_new_mount) {
        return None;
    }
    let mut named = case
        .complaints()
        .chain(query)
        .map(|step| &step.output)
        .chain([case.error()])
        .flat_map(|evidence| evidence.about(Sign::DeadMount));
    let staging = &*case.request.staging;
    let names_staging = !staging.is_empty() && named.any(|path| is_at_or_below(path, staging));
    let is_mounted =
        case.facts.for_caller.iter().chain(&case.facts.for_plugin).any(|mounts| !mounts.is_empty());
    let is_staged = case.staged.is_some_and(|staged| staged.seen.is_some());
    // A publish usually stumbles over the mount that it is to bind.
    let path = if names_staging || (is_staged && !is_mounted) { staging } else { case.path() };
    let has_mount = is_mounted || is_staged || names_staging;
    let is_unchecked = case.facts.for_caller.is_none() && !case.operation.kind.is_controllers();
    if !by_errno && !has_mount && !is_unchecked {
        return None;
    }
    let finding =
        dead_mount(case, path).detail(said).confirmed_if(by_errno && has_mount && case.is_sure());
    Some(finding.only_possible_if(!by_errno && !has_mount))
}

/// The kernel's line does not say which of several mounts it is about, but their statistics do.
fn stale_mount_in_use(volume: &InUse) -> Option<Finding> {
    let line = volume.troubles().into_iter().find(|trouble| trouble.sign == Sign::Evicted)?;
    let has_answered = volume.watched.statistics.as_ref().is_some_and(|(at, _)| *at > line.last);
    let is_only_one = volume.health.keys_where(|watched| watched.mount.fstype == "ceph").len() == 1;
    if volume.watched.statistics_failures.0 == 0 && (!is_only_one || has_answered) {
        return None;
    }
    let finding = Finding::new(
        "The Ceph cluster has evicted this node's client, and the mount no longer works.",
        remedy![
            remount(),
            inspect(
                "Writes that had not reached the cluster are lost, so check the workload's data. Do \
                 not set recover_session=clean unless the workload can bear it: at each eviction \
                 that drops unwritten data and file locks, and carries on."
            ),
        ],
    );
    Some(finding.detail(logged(&line.first)))
}

fn dead_mount(case: &Case, path: &str) -> Finding {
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
        remedy![
            remount(),
            inspect(
                "Find out what ended it. A daemon that runs in the plugin's container dies with \
                 each restart of the plugin, so drain the node before an upgrade."
            ),
        ],
    )
}

/// Not for a bind of a staged FUSE mount, whose daemon is followed at the staging path.
fn daemons(case: &Case, request: &mut FactsRequest) {
    let known = case.mount.map_or(&[][..], |mount| &mount.daemons);
    let mounted_fuse = case
        .steps
        .iter()
        .any(|step| step.syscall().is_some_and(|syscall| is_fuse(&syscall.fstype)));
    let binds_fuse = case.staged.is_some_and(|staged| {
        let is_left_behind = case
            .mount
            .is_some_and(|mount| mount.seen.is_some() && !staged.shows_same_device_as(mount));
        staged.seen.as_ref().is_some_and(Mount::is_fuse) && !is_left_behind
    });
    let hints =
        known.iter().map(|daemon| daemon.pid).chain(case.steps.iter().map(|step| step.process.pid));
    let is_followed_here = mounted_fuse || !known.is_empty() || !binds_fuse;
    request.is_dead =
        is_open(case, Cause::StaleMount) && case.mount.is_some_and(|mount| mount.was_checked());
    request.find_daemons =
        (case.operation.kind.mounts() && is_followed_here).then(|| hints.collect());
}

fn dead_after_reply(case: &Case) -> Option<Finding> {
    let (mount, has_fuse) = (
        case.mount?,
        callers_mounts(case).filter(|mounts| !mounts.is_empty())?.iter().any(Mount::is_fuse),
    );
    // A daemon that runs in the workload's pod stops with it.
    if mount.unwanted_since.is_some() && !is_open(case, Cause::StaleMount) {
        return None;
    }
    let has_exited =
        mount.exited_daemon.as_ref().is_some_and(|daemon| Some(daemon.pid) != mount.plugin_pid);
    // A publish that came before the stage was checked has learnt of the stage's daemon too.
    let is_the_stages = case.operation.kind == OperationKind::Publish
        && !is_open(case, Cause::StaleMount)
        && case.staged.is_some_and(|staged| {
            staged.shows_same_device_as(mount)
                && (staged.exited_daemon.is_some() || !staged.daemons.is_empty())
        });
    let has_no_daemon =
        has_fuse && !is_the_stages && case.facts.daemons.as_ref().map_or(has_exited, Vec::is_empty);
    let symptom = mount.symptom.as_ref().map(|text| quote("NodeGetVolumeStats failed with", text));
    if !has_no_daemon && symptom.is_none() {
        return None;
    }
    let is_sure = has_no_daemon && case.facts.daemons.is_some();
    Some(dead_mount(case, case.path()).detail(symptom).confirmed_if(is_sure))
}

fn binds_what_is_deleted(case: &Case) -> Option<Finding> {
    let top = callers_mounts(case)?.iter().rfind(|mount| mount.below.is_empty())?;
    let finding = Finding::confirmed(
        format!(
            "The mount of {} is dead: the directory that it binds has been deleted.",
            case.path()
        ),
        remedy![
            inspect(
                "Find what deleted it, and stop that. The files that it had have gone with it."
            ),
            change("Restore the directory at the storage, from a backup if it had data."),
            remount(),
        ],
    );
    (top.is_deleted && !case.request.block && case.operation.kind == OperationKind::Publish)
        .then_some(finding)
}

/// libfuse unmounts when its daemon is told to stop, which does not reach a container's own bind.
fn unmounted_by_its_daemon(case: &Case) -> Option<Finding> {
    let mount = case.mount.filter(|mount| mount.exited_daemon.is_some())?;
    if mount.unwanted_since.is_some() && !is_open(case, Cause::StaleMount) {
        return None;
    }
    // Those have causes of their own.
    if gone_after_reply(case).is_some() || case.facts.bare_bind.is_some() {
        return None;
    }
    let finding = dead_mount(case, case.path())
        .detail(Some("It is gone from the node, but running containers still have it.".to_owned()));
    (case.operation.kind.mounts() && is_bare(case, Cause::StaleMount)).then_some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.daemons = Some(vec![holder()]);
        node.stage_as("fuse.s3").start_mount("bucket", |_| {}).finish_mount("fuse.s3");
        node.succeed().wait(5);
        // A daemon may hand its connection to a successor.
        node.facts.daemons = Some(Vec::from_iter((!hit).then(|| Holder { pid: 78, ..holder() })));
        node.see(Observation::DaemonExited { pid: holder().pid }).wait(5);
        None
    }
}
