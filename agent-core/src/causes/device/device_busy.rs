//! Something has the device in exclusive use, or it is a suspended device-mapper device. The summary names the device-mapper
//! device, mount or process that uses it.
//!
//! After an unmount, it means that a tool such as `rbd unmap` or `cryptsetup close` found the device still open. The summary then
//! names no holder. `grep -l DEVICE /proc/*/mountinfo` finds a container that has kept a copy of the mount.
//!
//! - **Confirm:** `ls /sys/class/block/NAME/holders`, `fuser -v DEVICE`, `findmnt DEVICE`.
//! - **Fix:** If it is a path of a multipath device, find out at the storage how many paths the volume should have. If several,
//!   make the driver mount the multipath device. Only if it should have one, and nothing uses the map, blacklist that WWID alone
//!   in `multipath.conf` and run `multipath -f MAP`. Deactivate an LVM or RAID device on it by name, and only if nothing uses
//!   that. A process or a mount may be a healthy workload's, or a mkfs that must finish: have its owner release the device. Run
//!   `dmsetup resume NAME` on a suspended device only if the snapshot or resize that suspended it is no longer running.

use crate::causes::prelude::*;
use crate::causes::shared::holders::{show_holders, users};
use crate::evidence::tools::Tool;
use crate::input::facts::Block;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Standing(would_be_claimed)),
        rule(Test::Failed(still_open)),
        // ext4 gives EBUSY for a filesystem that another node has mounted.
        rule(Test::Failed(device_busy)).needs(users).doubted_by(&[Cause::VolumeLockedElsewhere]),
    ],
    yields_to: &[Cause::DeviceIoError],
    can_be_taught: true,
    ..DEFAULT
};

/// The volume is unmounted, and its mapping or session cannot be closed.
fn still_open(case: &Case) -> Option<Finding> {
    let closes = |step: &&Step| {
        let is_known = Tool::of(step.name()).is_known();
        is_known && !step.unmounts() && !["rm", "rmdir"].contains(&step.name())
    };
    let fault = case.fault.filter(closes).filter(|_| case.operation.kind.unmounts())?;
    let device = match case.device_path() {
        Some(_) => case.device_argument(),
        None => argument(&case.operation.volume.names.device, "DEVICE"),
    };
    // A mount table may have the device by any of its names, but always by its number.
    let finding = Finding::new(
        format!("{} cannot release the volume's device, because it is still open.", fault.name()),
        remedy![
            inspect(
                "Do not force it, because unwritten data can be lost. Find what has it open: a device \
                 that is stacked on it, a process, or a container that has kept a copy of the mount."
            )
            .run(sh!(
                r#"lsblk {}; fuser -v {}; grep -ls " $(lsblk -dnro MAJ:MIN {}) " /proc/[0-9]*/mountinfo"#,
                device,
                device,
                device
            )),
            change("That may be a healthy workload, so have its owner release the device."),
        ],
    );
    case.printed(Sign::Busy).map(|said| finding.detail(said))
}

fn release(case: &Case) -> Remedy {
    let device = case.device_argument();
    match case.block() {
        Some(Block { multipath: Some((map, _)), .. }) => remedy![
            inspect(
                "multipath has claimed the device, and has one path to it now. First check at the \
                 storage how many paths the volume should have. If more, restore them, make the \
                 driver mount the multipath device, and stop here."
            )
            .run(sh!("multipath -ll {}", argument(map, "MAP"))),
            change(
                "Only if it should have just one, and nothing uses the map, blacklist this disk's \
                 WWID alone in multipath.conf. A wider entry ends other volumes' failover."
            ),
            change("Remove the map, and have multipathd read the blacklist, or it claims the disk again.")
                .run(sh!("multipath -f {} && multipathd reconfigure", argument(map, "MAP"))),
        ],
        Some(block) if !block.claimed_by.is_empty() => remedy![
            inspect("See what is stacked on the device, and leave whatever is mounted or open.")
                .run(sh!("lsblk {}", device)),
            change(
                "If the node has activated an LVM volume or a RAID array inside the volume and \
                 nothing uses it, deactivate that one by name, and filter out this device alone in \
                 lvm.conf or mdadm.conf."
            ),
        ],
        block => {
            let who = inspect(
                "First find out whose process or mount uses the device: it may be a healthy \
                 workload's, or a mkfs or fsck that must finish.",
            )
            .run(sh!("lsblk {}", device));
            remedy![
                show_holders(who, block.map_or(&[], |block| &block.opened_by)),
                change("Have its owner release the device."),
            ]
        }
    }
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
    if let Some(block) = case.block().filter(|block| block.suspended) {
        let finding = Finding::new(
            format!(
                "{device} is a device-mapper device that is suspended, and cannot be mounted until it is resumed."
            ),
            remedy![
                inspect(
                    "Find out what suspended it, and let a snapshot or a resize that is still running finish."
                ),
                change("Only if that was interrupted, resume the device.")
                    .run(sh!("dmsetup resume {}", argument(&block.map, "MAP"))),
            ],
        );
        return Some(finding.confirmed_if(case.is_sure()));
    }
    if let Some((map, paths @ 2..)) = case.block().and_then(|block| block.multipath.as_ref()) {
        let finding = Finding::new(
            format!(
                "{device} is one of {paths} paths of the multipath device {map}. The plugin used \
                 this single path instead of the multipath device."
            ),
            remedy![
                inspect(
                    "Do not remove the multipath device, because the volume's failover depends on it."
                ),
                change_plugin(format!(
                    "Make the plugin mount /dev/mapper/{map}: enable the driver's multipath \
                     support, and mount the node's /dev into its container."
                )),
            ],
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
        release(case),
    );
    let unseen = "No device-mapper device or process is using it now; it may be mounted in \
                  another mount namespace.";
    Some(
        finding
            .confirmed_if(case.is_sure() && holder.is_some())
            .detail(holder.or(case.block().map(|_| unseen.to_owned()))),
    )
}

fn would_be_claimed(standing: &Standing) -> Option<Finding> {
    let finding = Finding::new(
        format!(
            "multipathd takes every new disk, even with one path, and {} has not been seen to use multipath. It could not mount a disk that multipathd has taken.",
            standing.driver
        ),
        remedy![
            inspect("See which disks it has taken.").run(sh!("multipath -ll")),
            change(
                "If this driver's disks have one path, blacklist them in multipath.conf by their vendor and product. A wider entry ends other volumes' failover."
            ),
        ],
    );
    matches!(standing.state, State::ClaimsEveryDisk).then_some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.attach(DISK).claimed_by = vec!["mpatha".into()];
        node.stage("v").fail_mount(DISK, if hit { EBUSY } else { ENOMEM }).fail();
        Some(MountFailed)
    }
}
