//! The device returned I/O errors while it was probed, formatted, mounted or [in use](#while-mounted).
//!
//! - **Confirm:** `dmesg` for the device; `dd if=DEVICE of=/dev/null bs=4k count=256 iflag=direct`.
//! - **Fix:** Check the volume at the provider, and any multipath, iSCSI or device-mapper layer under it.
//!   Do not format or repair it until it reads cleanly.

use crate::causes::prelude::*;
use crate::causes::shared::advice::read_test;
use crate::causes::shared::in_use::IO_ERRORS;
use crate::input::facts::Outage;
use crate::volumes::health::{Trouble, Watched};

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(device_io_error)),
        rule(Test::InUse(device_io_error_in_use)).ruled_out_by(&[
            Cause::DeviceMissing,
            Cause::FilesystemAborted,
            Cause::StaleMount,
            Cause::ServerUnreachable,
        ]),
    ],
    yields_to: &[Cause::VolumeLockedElsewhere],
    can_be_taught: true,
    ..DEFAULT
};

/// A full or failing device still completes some requests, so its errors must have stopped for this
/// many times `stall_after`.
const QUIET_PERIODS: u32 = 10;

fn device_io_error_in_use(volume: &InUse) -> Option<Finding> {
    let Watched { block, since, requests_at_error, .. } = volume.watched;
    let block = block.as_ref()?;
    // Errors further down may be made good by another path, or be another volume's.
    let is_its_alone = |name: &&str| {
        volume.health.keys_where(|watched| watched.subjects().any(|subject| subject == *name)).len()
            == 1
    };
    let below = block.layers.iter().filter(|layer| layer.is_essential).map(|layer| &*layer.name);
    let errors = |name: &str| {
        volume.trouble(name, Sign::TransferFailed).filter(|trouble| trouble.last > *since)
    };
    let of_layer =
        || below.filter(|name| errors(name).is_some()).find(is_its_alone).and_then(errors);
    let has_recovered = |error: &&Trouble| {
        volume.now - error.last >= volume.stall_after * QUIET_PERIODS
            && requests_at_error.is_some_and(|(_, then)| block.requests > then)
    };
    let line = errors(&block.name).or_else(of_layer).filter(|error| !has_recovered(error));
    let is_offline = block.outage == Some(Outage::Offline);
    let (first, remedy) = volume.first_cause();
    let first = first.map(|sentence| sentence.replace(&format!("First {IO_ERRORS}. "), ""));
    let finding = Finding::new(
        format!("{} returns I/O errors while the volume is in use.", volume.device()),
        remedy![
            remedy,
            inspect(
                "Writes that failed are lost: check the workload's data, and do not repair the \
                 filesystem until the errors have stopped."
            ),
        ],
    );
    if line.is_none() && !is_offline {
        return None;
    }
    Some(finding.detail(first).confirmed_if(is_offline || errors(&block.name).is_some()))
}

fn device_io_error(case: &Case) -> Option<Finding> {
    // A connection that fails gives EIO too.
    case.device_path().filter(|_| case.failed_tool(Role::Connect).is_none())?;
    // XFS calls a bad checksum an I/O error too.
    let is_corrupt = case.failed_with(&[Errno::EUCLEAN, Errno::EBADMSG])
        || case.logged(Sign::Corrupt).or(case.logged(Sign::Truncated)).is_some();
    let from_block_layer = case.lines.iter().find(|line| line.evidence.has(Sign::BlockIoError));
    // btrfs answers EIO for metadata that it has read and found damaged.
    let is_damaged = case.logged(Sign::Damaged).and(case.logged(Sign::Corrupt)).is_some();
    if is_damaged && from_block_layer.is_none() {
        return None;
    }
    let probe = Probe::of(case);
    let is_sure = case.is_sure() || probe.as_ref().is_some_and(|probe| probe.is_sure(case));
    let probed = match probe.map(|probe| probe.content) {
        Some(Probed::Unreadable(Sign::IoError, why)) => Some(why),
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
        remedy![
            inspect("The fault is below the filesystem. See the layers under it.")
                .run(sh!("lsblk -s {}", case.device_argument())),
            change(
                "Restore the volume at the provider, or the multipath, iSCSI or device-mapper layer that fails."
            ),
            read_test(
                "Do not format or repair it until it reads without errors.",
                &case.device_argument()
            ),
        ],
    );
    if said.is_none() && !case.failed_with(&[Errno::EIO]) {
        return None;
    }
    Some(finding.detail(said).confirmed_if(is_sure && from_block_layer.is_some()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let status = if hit { "critical medium" } else { "operation not supported" };
        node.stage("v").start_mount(DISK, |_| {});
        node.log(&format!("{status} error, dev sdc, sector 2 op 0x0")).refuse(EINVAL).fail();
        Some(MountFailed)
    }
}
