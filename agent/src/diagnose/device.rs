//! The block device is at fault.

use nix::errno::Errno;

use super::case::{capitalised, quote};
use super::probe::Probe;
use super::{Case, Finding, Rule, Step};
use crate::model::signs::Sign;
use crate::model::step::Tool;
use crate::model::words::{listed, mentions};

pub const RULES: &[Rule] = &[
    ("device_missing", device_missing),
    ("volume_locked_elsewhere", volume_locked_elsewhere),
    ("device_io_error", device_io_error),
    ("device_busy", device_busy),
    ("device_read_only", device_read_only),
];

/// A path that is gone proves little alone: plugins detach after a failure, and on some clouds
/// the path in the request never exists.
pub fn device_missing(case: &Case) -> Option<Finding> {
    let path = case.device_path().filter(|_| !case.operation.unmounts())?;
    let is_gone = case.facts.device(path).is_some_and(|device| device.block.is_none());
    let says_so = |line: &str| Sign::NoSuchFile.is_in(line) && mentions(line, path);
    let probe = Probe::of(case);
    let is_missing = match case.fault() {
        Some(fault) if fault.syscall().is_some() => {
            (is_gone && case.failed_with(&[Errno::ENOENT, Errno::ENXIO]))
                || case.printed().any(says_so)
        }
        Some(fault) => {
            let misses_it =
                |line: &str| Sign::NoSuchFile.is_in(line) || line.contains("not a block device");
            let used_it = case
                .trail
                .family(fault)
                .any(|step| step.failed() && step.action.devices().any(|own| own == path));
            used_it
                && fault.exit_code() != Some(127)
                && case.printed().any(|line| says_so(line) || (is_gone && misses_it(line)))
        }
        None if probe.is_some() => probe.is_some_and(|probe| {
            probe.found_no_device(case)
                || (is_gone && probe.found_nothing() && case.trail.ends_with(probe.0))
        }),
        None => {
            let message = case.message().to_ascii_lowercase();
            let is_about_it = mentions(case.message(), path)
                || ["device", "disk"].iter().any(|word| message.contains(word));
            let only_looked =
                case.trail.steps().all(|step| step.is(Tool::Query) || step.is(Tool::Other));
            is_gone
                && only_looked
                && (is_about_it || (path.starts_with("/dev/disk/") && case.facts.hidden.is_none()))
        }
    };
    is_missing.then(|| {
        Finding::new(
            format!("The device {path} does not exist for {}.", case.actor()),
            "Check with the storage provider that the volume is attached to this node, and look for it \
             with lsblk. If the disk is there but the link is not, udev has not made it: check its \
             rules and run udevadm trigger. If the node has both, mount the node's /dev into the \
             plugin's container.",
        )
    })
}

fn volume_locked_elsewhere(case: &Case) -> Option<Finding> {
    let sign = Sign::LockedElsewhere;
    let said = case.evidence(sign).or(Some(case.message()).filter(|message| sign.is_in(message)))?;
    let finding = Finding::new(
        "The storage backend says that another client holds the volume.",
        "Find the other client, usually the node that ran the workload before, and make sure that it \
         is shut down or fenced before you break its lock. Two writers corrupt the filesystem.",
    );
    (!case.operation.unmounts()).then(|| finding.detail(quote("It", said)))
}

fn device_io_error(case: &Case) -> Option<Finding> {
    case.device_path()?;
    // XFS calls a bad checksum an I/O error too.
    let is_corrupt = case.failed_with(&[Errno::EUCLEAN, Errno::EBADMSG])
        || case.logged().any(|line| Sign::Corrupt.is_in(line));
    let from_block_layer =
        case.logged().find(|line| Sign::IoError.is_in(line) && line.contains(", dev "));
    let probed = Probe::of(case)
        .and_then(|probe| probe.trouble(case))
        .filter(|line| Sign::IoError.is_in(line));
    let said = from_block_layer.or(case.evidence(Sign::IoError).or(probed).filter(|_| !is_corrupt));
    if said.is_none() && !case.failed_with(&[Errno::EIO]) {
        return None;
    }
    let finding = Finding::new(
        format!("{} gives I/O errors.", capitalised(&case.device())),
        "The fault is below the filesystem: check the volume's health at the provider, and the paths, \
         sessions and maps that lead to it. Do not format or repair it until it reads without errors.",
    );
    Some(finding.detail(said.map(|line| quote("The node", line))))
}

fn device_busy(case: &Case) -> Option<Finding> {
    let fault = case.fault().filter(|fault| !fault.unmounts())?;
    case.trail.family(fault).find(|step| step.action.devices().next().is_some())?;
    let says_so = fault.syscall().is_none() && case.printed().any(|line| Sign::Busy.is_in(line));
    if !says_so && !case.failed_with(&[Errno::EBUSY]) {
        return None;
    }
    if case.block().is_some_and(|block| block.suspended) {
        return Some(Finding::new(
            format!(
                "{} is a device-mapper device that is suspended, and cannot be mounted until it is resumed.",
                capitalised(&case.device())
            ),
            "Find out what suspended it, such as a snapshot or a resize that was interrupted, and then run dmsetup resume on it.",
        ));
    }
    let holder = case.block().and_then(|block| match block {
        _ if !block.claimed_by.is_empty() => {
            Some(format!("It is claimed by {}.", listed(&block.claimed_by)))
        }
        _ if !block.mounted_at.is_empty() => {
            Some(format!("It is mounted at {}.", listed(&block.mounted_at)))
        }
        _ if !block.opened_by.is_empty() => {
            Some(format!("It is held open by {}.", listed(&block.opened_by)))
        }
        _ => None,
    });
    let finding = Finding::new(
        format!(
            "{} is in exclusive use by something else on the node.",
            capitalised(&case.device())
        ),
        "Release it. If multipath has claimed it, blacklist the device in multipath.conf and flush the \
         map with multipath -f; if LVM or RAID has, deactivate that; otherwise stop the process or \
         remove the mount that holds it.",
    );
    let unseen = "No map or process holds it now; it may be mounted in another namespace.";
    Some(finding.detail(holder.or(case.block().map(|_| unseen.to_owned()))))
}

fn device_read_only(case: &Case) -> Option<Finding> {
    case.block().filter(|block| block.read_only)?;
    let needs_to_write =
        |step: &Step| step.is(Tool::Format) || step.is(Tool::Resize) || step.is(Tool::Check);
    let refused = case.failed_with(&[Errno::EROFS, Errno::EACCES])
        || (case.fault().is_some_and(needs_to_write) && !case.request.read_only);
    refused.then(|| {
        Finding::new(
            format!("{} is read-only, and {} needs to write to it.", capitalised(&case.device()), case.actor()),
            "Attach the volume read-write, or mount it read-only. If it is already mounted read-only, its \
             journal needs replaying: attach it read-write once, or add the option norecovery.",
        )
    })
}
