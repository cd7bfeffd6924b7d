//! The block device is at fault.

use linux_errnos::x86_64::Errno;

use super::advice::{SPARE_THE_PLUGIN, activate_logical_volume, argument};
use super::case::{capitalised, logged};
use super::probe::{Content, Probe};
use super::{Case, Rule, layers, rule};
use crate::cause::{Cause, Finding};
use crate::evidence::tools::{Role, Tool};
use crate::evidence::{Evidence, Sign};
use crate::input::facts::{Block, Disk, FactsRequest};
use crate::input::step::Step;
use crate::paths::logical_volume;
use crate::words::{format_size, listed, mentions};

pub const RULES: &[Rule] = &[
    rule(Cause::DeviceMissing, device_missing),
    rule(Cause::VolumeLockedElsewhere, volume_locked_elsewhere),
    rule(Cause::DeviceIoError, device_io_error),
    rule(Cause::DeviceBusy, |case| still_open(case).or_else(|| device_busy(case))).needs(users),
    rule(Cause::DeviceReadOnly, device_read_only),
];

const MAX_DISKS: usize = 8;

pub fn users(case: &Case, request: &mut FactsRequest) {
    let is_busy = |step: &Step| {
        step.errno() == Some(Errno::EBUSY) || (step.failed() && step.output.has(Sign::Busy))
    };
    request.find_users |= case.steps.iter().any(is_busy);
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

fn find_the_disk() -> String {
    format!(
        "Check with the storage provider that the volume is attached or mapped to this node, \
         and look for it with lsblk. If the disk is there but its symlink is missing, check the \
         udev rules and run `udevadm trigger --name-match=DEVICE`. If the node has both, the \
         plugin's container needs the node's /dev. {SPARE_THE_PLUGIN}"
    )
}

/// The plugin got no further than an iSCSI login, which has not brought the volume's LUN.
fn logged_in_to_nothing(case: &Case) -> Option<String> {
    let logs_in =
        |step: &&Step| step.action.args().iter().any(|arg| ["--login", "-l"].contains(&&**arg));
    let last = case.steps.iter().rfind(|step| !step.is(Role::Query) && !step.is(Role::Wrapper));
    let login =
        last.filter(|step| step.name() == "iscsiadm" && step.succeeded()).filter(logs_in)?;
    let target = login.action.operands().find(|arg| arg.contains("iqn."));
    let is_it = |disk: &Disk| {
        !disk.target.is_empty()
            && target.is_none_or(|own| mentions(own, &disk.target))
            && case.request.lun.is_none_or(|lun| disk.lun == Some(lun))
    };
    let is_absent = !case.facts.disks.as_ref()?.iter().any(is_it);
    is_absent.then(|| {
        "The iSCSI login succeeded, but the target does not export the LUN to this node.".to_owned()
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
    let names = || case.request.clues.iter().map(|clue| &**clue).chain([&*case.request.volume_id]);
    let arrived =
        case.facts.disks.iter().flatten().find(|disk| names().any(|own| disk.answers_to(own)));
    let lun = case.request.lun.map(|lun| format!(" at LUN {lun}")).unwrap_or_default();
    let finding = Finding::new(
        format!("The plugin cannot find the volume's disk{lun} on this node."),
        find_the_disk(),
    )
    .detail(
        arrived
            .map(|disk| format!("The disk is present on the node as {}.", disk.name))
            .or_else(|| disks_present(case)),
    )
    .detail(said);
    let has_other_reason = case.error_points_elsewhere() || case.said(Sign::BadParameter).is_some();
    Some(finding.only_possible_if(has_other_reason || layers::explain_absence(case)))
}

/// An unmount needs no device, but some plugins look it up first.
fn needed_for_unmount(case: &Case, path: &str) -> Option<Finding> {
    let is_mounted = case.facts.for_caller.iter().flatten().any(|mount| mount.device == path);
    let says_so = case.error().about(Sign::NoSuchFile).any(|own| own == path);
    let finding = Finding::new(
        format!(
            "The volume is mounted from {path}, which no longer exists for the plugin. The \
             plugin refuses to unmount without that device."
        ),
        "If lsblk does not show the disk, find out at the provider what detached it. Once no \
         workload uses that path, unmount it manually, without --lazy or --force; the next \
         attempt then usually succeeds.",
    );
    (is_mounted && says_so && case.fault.is_none()).then(|| finding.detail(case.own_error()))
}

/// A path that is absent proves little alone: plugins detach after a failure, and on some clouds
/// the path in the request never exists.
pub fn device_missing(case: &Case) -> Option<Finding> {
    let Some(path) = case.device_path() else { return disk_not_found(case) };
    if case.operation.kind.unmounts() {
        return needed_for_unmount(case, path);
    }
    let is_absent = case.facts.is_absent(path);
    let says_so = |said: &Evidence| said.about(Sign::NoSuchFile).any(|own| own == path);
    let printed_so = case.complaints().any(|step| says_so(&step.output));
    let (witness, is_missing, is_loose) = match (case.fault, Probe::of(case)) {
        (Some(fault), _) if fault.syscall().is_some() => (
            Some(fault),
            printed_so || (is_absent && case.failed_with(&[Errno::ENOENT, Errno::ENXIO])),
            false,
        ),
        (Some(fault), _) => {
            let used_it =
                case.complaints().any(|step| step.action.devices().any(|own| own == path));
            let missed_it = printed_so || (is_absent && case.printed(Sign::NoSuchFile).is_some());
            (Some(fault), used_it && missed_it && fault.exit_code() != Some(127), false)
        }
        (None, Some(Probe { step, content })) => {
            let was_not_there = matches!(content, Content::Unreadable(Sign::NoSuchFile, _));
            (
                Some(step),
                was_not_there
                    || (is_absent && content == Content::Blank && case.steps.ends_with(step)),
                false,
            )
        }
        (None, None) => {
            let error = case.error();
            let is_about_it = says_so(error)
                || (case.told(Sign::NoSuchDisk).is_some() && !case.error_points_elsewhere());
            // udev's links are there for as long as their disks are.
            let is_expected = error.devices().any(|own| own == path)
                || (path.starts_with("/dev/disk/") && case.facts.hidden.is_none());
            let has_other_reason = error.signs().any(|sign| sign != Sign::NoMultipathMap);
            let only_looked = case.steps.iter().all(|step| step.role.is_some() && !step.mounts());
            let is_open = is_about_it || !has_other_reason;
            (None, is_absent && only_looked && is_open, !is_about_it && !is_expected)
        }
    };
    let finding = Finding::new(
        format!("The device {path} does not exist for {}.", case.actor()),
        match logical_volume(path) {
            Some((group, volume)) if !volume.starts_with(char::is_numeric) => format!(
                "If lvs lists it, it is a logical volume. {} If not, it is a disk. {}",
                activate_logical_volume(&format!("{group}/{volume}")),
                find_the_disk()
            ),
            _ => find_the_disk(),
        },
    );
    is_missing.then(|| {
        finding
            .detail(disks_present(case))
            .confirmed_if(is_absent && witness.is_some_and(Step::is_surely_the_calls))
            .only_possible_if(is_loose || layers::explain_absence(case))
    })
}

const DRBD_WITHOUT_DATA: &str = "Run drbdadm status first, because DRBD gives the same error to \
     a node that reaches no up-to-date replica. ";

fn volume_locked_elsewhere(case: &Case) -> Option<Finding> {
    // DRBD refuses a reader so while another node is primary.
    let is_drbd = case.device().contains("/dev/drbd");
    let by_drbd = is_drbd && case.failed_with(&[Errno::EMEDIUMTYPE]);
    let said = case.said(Sign::LockedElsewhere).or(by_drbd.then(String::new))?;
    let finding = Finding::new(
        "The storage backend reports that another client is using the volume.",
        format!(
            "{}Find the other client, usually the node that ran the workload before, and make sure \
             that it is shut down or fenced before you break its lock. Two writers corrupt the \
             filesystem.",
            if is_drbd { DRBD_WITHOUT_DATA } else { "" }
        ),
    );
    (!case.operation.kind.unmounts()).then(|| finding.detail(said))
}

fn device_io_error(case: &Case) -> Option<Finding> {
    // A connection that fails gives EIO too.
    case.device_path().filter(|_| case.failed_tool(Role::Connect).is_none())?;
    // XFS calls a bad checksum an I/O error too.
    let is_corrupt = case.failed_with(&[Errno::EUCLEAN, Errno::EBADMSG])
        || case.logged(Sign::Corrupt).or(case.logged(Sign::Truncated)).is_some();
    let from_block_layer = case.lines.iter().find(|line| line.evidence.has(Sign::BlockIoError));
    let probe = Probe::of(case);
    let is_sure = case.is_sure() || probe.as_ref().is_some_and(|probe| probe.is_sure(case));
    let probed = match probe.map(|probe| probe.content) {
        Some(Content::Unreadable(Sign::IoError, why)) => Some(why),
        _ => None,
    };
    // LVM's tools complain of every disk that they scan.
    let uses_device = case
        .complaints()
        .any(|step| step.action.devices().next().is_some() || step.syscall().is_some());
    let printed = case.printed(Sign::IoError).filter(|_| uses_device);
    let said = case.logged(Sign::IoError).or(printed).or(probed).filter(|_| !is_corrupt);
    let is_sure = is_sure && (said.is_some() || case.failed_with(&[Errno::EIO]));
    let said = from_block_layer.map(|line| logged(line)).or(said);
    let finding = Finding::new(
        format!("{} returns I/O errors.", capitalised(&case.device())),
        "The fault is below the filesystem: check the volume's health at the provider, and any \
         multipath, iSCSI or device-mapper layer under it. Do not format or repair it until it reads \
         without errors.",
    );
    (said.is_some() || case.failed_with(&[Errno::EIO]))
        .then(|| finding.detail(said).confirmed_if(is_sure && from_block_layer.is_some()))
}

/// The volume is unmounted, and its mapping or session cannot be closed.
fn still_open(case: &Case) -> Option<Finding> {
    let closes = |step: &&Step| {
        let is_known = Tool::of(step.name()).is_known();
        is_known && !step.unmounts() && !["rm", "rmdir"].contains(&step.name())
    };
    let fault = case.fault.filter(closes).filter(|_| case.operation.kind.unmounts())?;
    let finding = Finding::new(
        format!("{} cannot release the volume's device, because it is still open.", fault.name()),
        "Do not force it, because unwritten data can be lost. Find what has it open: lsblk shows \
         what is stacked on it, `fuser -v DEVICE` a process, and `grep -l DEVICE \
         /proc/*/mountinfo` a container that has kept a copy of the mount. That may be a healthy \
         workload, so have its owner release the device; the next attempt then succeeds.",
    );
    case.printed(Sign::Busy).map(|said| finding.detail(said))
}

fn device_busy(case: &Case) -> Option<Finding> {
    let fault = case.fault.filter(|fault| !fault.unmounts())?;
    case.device_path()
        .and(case.around_fault().find(|step| step.action.devices().next().is_some()))?;
    let says_so = fault.syscall().is_none() && case.printed(Sign::Busy).is_some();
    if !says_so && !case.failed_with(&[Errno::EBUSY]) {
        return None;
    }
    let device = capitalised(&case.device());
    if case.block().is_some_and(|block| block.suspended) {
        let finding = Finding::new(
            format!(
                "{device} is a device-mapper device that is suspended, and cannot be mounted until it is resumed."
            ),
            "Find out what suspended it, and let a snapshot or a resize that is still running \
             finish. Only if that was interrupted, run dmsetup resume on this device.",
        );
        return Some(finding.confirmed_if(case.is_sure()));
    }
    if let Some((map, paths @ 2..)) = case.block().and_then(|block| block.multipath.as_ref()) {
        let finding = Finding::new(
            format!(
                "{device} is one of {paths} paths of the multipath device {map}. The plugin used \
                 this single path instead of the multipath device."
            ),
            format!(
                "Do not remove the multipath device, because the volume's failover depends on \
                 it. {SPARE_THE_PLUGIN} Make the plugin mount /dev/mapper/{map}: enable the \
                 driver's multipath support, and mount the node's /dev into its container."
            ),
        );
        return Some(finding.confirmed_if(case.is_sure()));
    }
    let holder = case.block().and_then(|block| match block {
        _ if !block.claimed_by.is_empty() => {
            Some(format!("It is claimed by {}.", listed(&block.claimed_by)))
        }
        _ if !block.mounted_at.is_empty() => {
            Some(format!("It is mounted at {}.", listed(&block.mounted_at)))
        }
        _ if !block.opened_by.is_empty() => {
            Some(format!("It has been opened by {}.", listed(&block.opened_by)))
        }
        _ => None,
    });
    let finding = Finding::new(
        format!("{device} is in exclusive use by something else on the node."),
        match case.block() {
            Some(Block { multipath: Some((map, _)), .. }) => format!(
                "multipath has claimed the device, and has one path to it now. First check at the \
                 storage how many paths the volume should have. If more, restore them, and make \
                 the driver mount the multipath device. Only if it should have just one, and \
                 nothing uses the map, blacklist this disk's WWID alone in multipath.conf and run \
                 `multipath -f {}`. A wider entry ends other volumes' failover.",
                argument(map, "MAP")
            ),
            Some(block) if !block.claimed_by.is_empty() => {
                "Run lsblk to see what is stacked on the device, and leave whatever is mounted or \
                 open. If the node has activated an LVM volume or a RAID array inside the volume \
                 and nothing uses it, deactivate that one by name, and filter out this device \
                 alone in lvm.conf or mdadm.conf."
                    .to_owned()
            }
            _ => "First find out whose process or mount uses the device: it may be a healthy \
                workload's, or a mkfs or fsck that must finish. If lsblk shows a multipath device \
                on top, the driver should probably mount that instead. Otherwise have the owner \
                release the device."
                .to_owned(),
        },
    );
    let unseen = "No device-mapper device or process is using it now; it may be mounted in \
                  another mount namespace.";
    Some(
        finding
            .confirmed_if(case.is_sure() && holder.is_some())
            .detail(holder.or(case.block().map(|_| unseen.to_owned()))),
    )
}

fn device_read_only(case: &Case) -> Option<Finding> {
    let has_flag = case.block()?.read_only;
    // Some drivers, such as DRBD, refuse a writer without setting the flag.
    let says_so = case.about(Sign::ReadOnly).any(|path| Some(path) == case.device_path());
    // A replica is read-only while another node has the volume.
    if !(has_flag || says_so) || volume_locked_elsewhere(case).is_some() {
        return None;
    }
    let needs_to_write =
        |step: &Step| matches!(step.role, Some(Role::Format | Role::Resize | Role::Check));
    let was_refused = case.failed_with(&[Errno::EROFS, Errno::EACCES])
        || (case.fault.is_some_and(needs_to_write) && !case.request.read_only);
    let finding = Finding::new(
        format!(
            "{} is read-only, and {} needs to write to it.",
            capitalised(&case.device()),
            case.actor()
        ),
        "First find out why it is read-only: it may be a snapshot or a replica, or another node \
         may be writing to it. Only if it is not, attach it read-write. If it has a filesystem, \
         you can mount it read-only instead. If that is what failed, its journal needs a replay: \
         the mount option norecovery skips it, but then files can be out of date or look damaged.",
    );
    was_refused.then(|| finding.confirmed_if(has_flag && case.is_sure()))
}
