//! The device's path does not resolve for the plugin, or the plugin cannot find the disk with the request's LUN, WWN or serial
//! number. The summary lists the node's disks, or says that only the plugin lacks the device.
//! For a [mounted volume](#while-mounted), the disk was removed.
//!
//! - **Confirm:** `lsblk` on the node; `ls -l` on the path, on the node and in the plugin's container.
//! - **Fix:** If the node has no such disk, check the attachment at the provider. If it has the disk but not the symlink, check
//!   the udev rules and run `udevadm trigger --name-match=DEVICE`. If the node has both but the plugin does not see them, its
//!   container needs the node's `/dev`; that [changes the plugin](#changing-the-plugin).

use crate::causes::prelude::*;
use crate::causes::shared::advice::{activate_logical_volume, remount, unmount_by_hand};
use crate::causes::shared::layers::unmapped_paths;
use crate::causes::shared::modules::{control_device, wanted_module};
use crate::causes::shared::views::device_difference;
use crate::evidence::Evidence;
use crate::input::facts::{Disk, Outage};
use crate::paths::logical_volume;
use crate::words::{format_size, mentions};

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::FailedOrPolling(device_missing)).doubted_by(&[Cause::VolumeInactive]),
        rule(Test::FailedOrPolling(needed_for_unmount)),
        rule(Test::Failed(control_device_missing)),
        rule(Test::InUse(device_missing_in_use)),
    ],
    yields_to: &[Cause::EncryptionKeyRejected],
    can_be_taught: true,
    recovery: Recovery::Look,
    ..DEFAULT
};

const MAX_DISKS: usize = 8;

fn device_missing_in_use(volume: &InUse) -> Option<Finding> {
    let block = volume.watched.block.as_ref();
    let is_gone = volume.facts.is_absent(&volume.watched.mount.device)
        || block.is_some_and(|block| block.outage == Some(Outage::Removed) || block.bytes == 0);
    if !is_gone {
        return None;
    }
    let finding = Finding::new(
        format!(
            "The disk under {} was removed from this node while the volume was mounted.",
            volume.device()
        ),
        remedy![
            inspect(
                "Find out at the provider what detached it. The mount does not recover even if the disk comes back."
            ),
            remount(),
        ],
    );
    Some(finding.confirmed_if(true))
}

fn control_device_missing(case: &Case) -> Option<Finding> {
    let (path, (module, said)) = control_device(case).zip(wanted_module(case))?;
    if case.facts.has_module(&module) != Some(true) || !case.facts.is_absent(path) {
        return None;
    }
    let finding = Finding::new(
        format!("The kernel module {module} is loaded, but {path} does not exist for the plugin."),
        change_plugin(format!(
            "Mount the node's /dev, or at least {path}, into the plugin's container. If the module \
             was loaded after the plugin started, restarting the plugin is enough."
        )),
    );
    Some(finding.detail(said))
}

/// The disks that did arrive, as a sentence.
fn disks_present(case: &Case) -> Option<String> {
    let disks = case.facts.disks.as_ref()?;
    let describe = |disk: &Disk| {
        let lun = disk.lun.map(|lun| format!(", LUN {lun}")).unwrap_or_default();
        let id = if disk.id.is_empty() { String::new() } else { format!(", {}", disk.id) };
        format!("{} ({}{lun}{id})", disk.name, format_size(disk.bytes))
    };
    let more = (disks.len() > MAX_DISKS).then(|| format!("{} older ones", disks.len() - MAX_DISKS));
    let names = listed(disks.iter().take(MAX_DISKS).map(describe).chain(more));
    Some(if disks.is_empty() {
        "The node has no disks.".to_owned()
    } else {
        format!("The node's disks are {names}.")
    })
}

/// `arrived` is the node's disk that has the volume's id.
fn find_the_disk(case: &Case, arrived: Option<&Disk>) -> Remedy {
    let rescan = case.steps.iter().any(|step| step.name() == "iscsiadm").then(|| {
        change(
            "Rescan the sessions: one that is logged in does not see a LUN that is mapped later.",
        )
        .run(sh!("iscsiadm -m session --rescan"))
    });
    let make_links = |disk: &str| {
        change("If the disk is there and its symlink is not, have udev make its links again.")
            .run(sh!("udevadm trigger --settle --name-match={}", argument(disk, "DISK")))
    };
    match arrived {
        Some(disk) => remedy![
            (!disk.target.is_empty()).then(|| {
                inspect(
                    "Compare the disk's links with the volume's portal. udev names an iSCSI disk by \
                     the portal's address, so a plugin that is given a host name may not find it.",
                )
                .run(sh!("udevadm info --query=symlink --name={}", argument(&disk.name, "DISK")))
            }),
            make_links(&format!("/dev/{}", disk.name)),
            share_devices("If the next attempt fails though the node has the link, ")
        ],
        None if has_skipped_login(case) => remedy![
            inspect("Compare the volume's portals with what the driver's manual asks for."),
            (case.orchestrator().redefine_volume)("give the portals in that form"),
        ],
        None => remedy![
            inspect("Look for the volume's disk on the node.")
                .run(sh!("lsblk -o NAME,SIZE,SERIAL,WWN,HCTL")),
            change(
                "If it is not there, attach or map the volume to this node at the provider. If it is \
                 there without its symlink, check the node's udev rules."
            ),
            rescan,
        ],
    }
}

fn share_devices(condition: &str) -> Remedy {
    change_plugin(capitalised(&format!(
        "{condition}mount the node's /dev into the plugin's container."
    )))
}

fn arrived<'a>(case: &Case<'a>) -> Option<&'a Disk> {
    let names = || case.request.clues.iter().map(|clue| &**clue).chain([&*case.request.volume_id]);
    let is_at_lun = |disk: &Disk| disk.lun.is_some() && disk.lun == case.request.lun;
    let is_named =
        |disk: &Disk, name| disk.answers_to(name) || (is_at_lun(disk) && disk.target == name);
    case.facts.disks.iter().flatten().find(|disk| names().any(|name| is_named(disk, name)))
}

/// The plugin uses iscsiadm, and has run it neither for the volume's target nor for a session.
fn has_skipped_login(case: &Case) -> bool {
    let runs = || case.steps.iter().filter(|step| step.name() == "iscsiadm");
    let is_about_interface = |step: &Step| step.action.args().iter().any(|arg| &**arg == "iface");
    !case.incomplete
        && case.unplaced.is_empty()
        && runs().next().is_some()
        && runs().all(is_about_interface)
}

/// The plugin got no further than an iSCSI login, which has not brought the volume's LUN.
fn logged_in_to_nothing(case: &Case) -> Option<String> {
    let last = case.steps.iter().rfind(|step| !step.is(Role::Query) && !step.is(Role::Wrapper));
    let login =
        last.filter(|step| step.name() == "iscsiadm" && step.succeeded() && step.makes_session())?;
    // A plugin looks for a map once it has the paths.
    let seeks_map = |step: &Step| {
        step.id > login.id && step.action.operands().any(|arg| arg.starts_with("/dev/mapper"))
    };
    if case.steps.iter().any(seeks_map) {
        return None;
    }
    let target = login.action.operands().find(|arg| arg.contains("iqn."));
    let is_the_lun = |disk: &Disk| {
        !disk.target.is_empty()
            && target.is_none_or(|iqn| mentions(iqn, &disk.target))
            && case.request.lun.is_none_or(|lun| disk.lun == Some(lun))
    };
    let is_absent = !case.facts.disks.as_ref()?.iter().any(is_the_lun);
    is_absent.then(|| {
        "The iSCSI login succeeded, and no such disk of that target has appeared on the node."
            .to_owned()
    })
}

/// The request has only a LUN, a WWN or a serial number, so the plugin's words must tell.
fn disk_not_found(case: &Case) -> Option<Finding> {
    let by_step = case.step_without_device().filter(|_| case.has_lead_to_device());
    let said = case
        .told(Sign::NoSuchDisk)
        .filter(|_| case.fault.is_none() && case.operation.kind.mounts())
        .or(by_step
            .map(|step| format!("The plugin ran {} with an empty device path.", step.name())))
        .or_else(|| logged_in_to_nothing(case))?;
    let arrived = arrived(case);
    let lun = case.request.lun.map(|lun| format!(" at LUN {lun}")).unwrap_or_default();
    let finding = Finding::new(
        format!("The plugin cannot find the volume's disk{lun} on this node."),
        find_the_disk(case, arrived),
    )
    .detail(
        arrived
            .map(|disk| format!("The disk is present on the node as {}.", disk.name))
            .or_else(|| disks_present(case)),
    )
    .detail(has_skipped_login(case).then(|| "It has not tried to log in to any portal.".to_owned()))
    .detail(said);
    let has_other_reason = case.error_points_elsewhere() || case.said(Sign::BadParameter).is_some();
    Some(finding.only_possible_if(has_other_reason || !unmapped_paths(case).is_empty()))
}

/// An unmount needs no device, but some plugins look it up first.
fn needed_for_unmount(case: &Case) -> Option<Finding> {
    let path = case.device_path().filter(|_| case.operation.kind.unmounts())?;
    let is_mounted = case.facts.for_caller.iter().flatten().any(|mount| mount.device == path);
    let says_so = case.error().about(Sign::NoSuchFile).any(|named| named == path);
    if !is_mounted || !says_so || case.fault.is_some() {
        return None;
    }
    let finding = Finding::new(
        format!(
            "The volume is mounted from {path}, which no longer exists for the plugin. The \
             plugin refuses to unmount without that device."
        ),
        remedy![
            inspect("If the node lacks the disk, find out at the provider what detached it.")
                .run(sh!("lsblk")),
            unmount_by_hand(&case.path_argument()),
        ],
    );
    Some(finding.detail(case.quoted_error()))
}

/// A path that is absent proves little alone: plugins detach after a failure, and on some clouds
/// the path in the request never exists.
fn device_missing(case: &Case) -> Option<Finding> {
    let Some(path) = case.device_path() else { return disk_not_found(case) };
    if case.operation.kind.unmounts() {
        return None;
    }
    let is_absent = case.facts.is_absent(path);
    let says_so = |said: &Evidence| said.about(Sign::NoSuchFile).any(|named| named == path);
    let printed_so = case.complaints().any(|step| says_so(&step.output));
    let (witness, is_missing, is_loose) = match (case.fault, Probe::of(case)) {
        (Some(fault), _) if fault.syscall().is_some() => (
            Some(fault),
            printed_so || (is_absent && case.failed_with(&[Errno::ENOENT, Errno::ENXIO])),
            false,
        ),
        (Some(fault), _) => {
            let used_it =
                case.complaints().any(|step| step.action.devices().any(|used| used == path));
            let missed_it = printed_so || (is_absent && case.printed(Sign::NoSuchFile).is_some());
            (Some(fault), used_it && missed_it && fault.exit_code() != Some(127), false)
        }
        (None, Some(Probe { step, content })) => {
            let was_not_there = matches!(content, Probed::Unreadable(Sign::NoSuchFile, _));
            (
                Some(step),
                was_not_there
                    || (is_absent && content == Probed::Blank && case.steps.ends_with(step)),
                false,
            )
        }
        (None, None) => {
            let error = case.error();
            let is_about_it = says_so(error)
                || (case.told(Sign::NoSuchDisk).is_some() && !case.error_points_elsewhere());
            // udev's links are there for as long as their disks are.
            let is_expected = error.devices().any(|named| named == path)
                || (path.starts_with("/dev/disk/") && case.facts.hidden.is_none());
            let has_other_reason = error.signs().any(|sign| sign != Sign::NoMultipathMap);
            let only_looked = case.steps.iter().all(|step| step.role.is_some() && !step.mounts());
            let is_open = is_about_it || !has_other_reason;
            (None, is_absent && only_looked && is_open, !is_about_it && !is_expected)
        }
    };
    if !is_missing {
        return None;
    }
    let difference = device_difference(case, path);
    let remedy = match logical_volume(path) {
        _ if difference.is_some() => share_devices(""),
        Some((group, volume)) if !volume.starts_with(char::is_numeric) => remedy![
            inspect(
                "If the node has no logical volume of that name, check the disk at the provider and stop here."
            ),
            activate_logical_volume(&format!("{group}/{volume}")),
        ],
        _ => find_the_disk(case, arrived(case)),
    };
    Some(
        Finding::new(format!("The device {path} does not exist for {}.", case.actor()), remedy)
            .detail(difference.or_else(|| disks_present(case)))
            .confirmed_if(is_absent && witness.is_some_and(Step::is_surely_the_calls))
            .only_possible_if(is_loose || !unmapped_paths(case).is_empty()),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").fail_mount(if hit { "/dev/sdd" } else { DISK }, ENOENT).fail();
        Some(MountFailed)
    }
}
