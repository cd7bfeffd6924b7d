//! An XFS filesystem with the same UUID is mounted on this node: a clone, a restored snapshot, or the same disk through another
//! device path.
//!
//! - **Confirm:** Tell a copy from a second path. Compare the two devices in `lsblk -o NAME,UUID,WWN,SERIAL,MOUNTPOINT`,
//!   `losetup -l` or `rbd showmapped`, and at the provider. The summary says so if the agent found two disks with one WWID or
//!   serial number.
//! - **Fix:** Never mount a second path: two mounts of one disk corrupt it. Check that no two volumes name the disk, and that
//!   the driver mounts a multipath device. Only for a copy, add `nouuid` to that PV's `mountOptions`. Or snapshot the copy and
//!   give it a new UUID. `xfs_admin` refuses the dirty log of a fresh snapshot, so mount it once first; never use
//!   `xfs_repair -L`, which discards the latest writes.
//!
//!   ```sh
//!   dir=$(mktemp -d) && mount -t xfs -o nouuid DEVICE $dir && umount $dir && xfs_admin -U generate DEVICE
//!   ```

use crate::causes::prelude::*;
use crate::input::facts::Disk;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(duplicate_uuid)).needs(disks)],
    yields_to: &[Cause::BadMountOption],
    can_be_taught: true,
    ..DEFAULT
};

fn disks(case: &Case, request: &mut FactsRequest) {
    request.list_disks |= case.shown(Sign::DuplicateUuid).is_some();
}

/// Another disk of the node with the WWID or serial number of the volume's.
fn second_path<'a>(case: &Case<'a>) -> Option<&'a Disk> {
    let (block, disks) = (case.block()?, case.facts.disks.as_ref()?);
    let disk = disks.iter().find(|disk| disk.name == block.name && !disk.id.is_empty())?;
    disks.iter().find(|other| other.id == disk.id && other.name != disk.name)
}

fn new_uuid(case: &Case) -> Irreversible {
    const TELL_APART: &str = "First tell a copy from a second path, because two mounts of one disk \
         corrupt it. Compare the two devices that have this UUID. Unless they and the provider show \
         two different disks, stop here and find out why it is attached twice.";
    let compare = sh!("lsblk -o NAME,UUID,WWN,SERIAL,MOUNTPOINT; losetup -l");
    let device = case.device_argument();
    Irreversible {
        protect: change("Snapshot the volume at the provider."),
        prepare: Remedy::default(),
        check: inspect(TELL_APART).run(compare.clone()),
        text:
            "Only for a copy: mount it once to replay its log, and give it a new UUID. Never run \
               xfs_repair -L for this, as it discards the latest writes. To leave the copy as it \
               is, add nouuid to this volume's own mount options instead."
                .into(),
        command: Some(sh!(
            r#"dir=$(mktemp -d) && mount -t xfs -o nouuid {} "$dir" && umount "$dir" && rmdir "$dir" && xfs_admin -U generate {}"#,
            device,
            device
        )),
        afterwards: Remedy::default(),
        otherwise: inspect(format!(
            "{TELL_APART} Only for a copy, add nouuid to this volume's own mount options."
        ))
        .run(compare),
    }
}

/// XFS's refusal is all that keeps one disk from being mounted twice. Ids that differ do not prove a
/// copy, as one disk can come by two transports, so the reader always checks.
fn duplicate_uuid(case: &Case) -> Option<Finding> {
    case.shown(Sign::DuplicateUuid).filter(|_| case.mount_failed())?;
    let summary = format!(
        "{} has the same XFS UUID as a filesystem that is already mounted on this node.",
        capitalised(&case.device())
    );
    let finding = match second_path(case) {
        Some(other) => Finding::new(
            format!("{summary} The node has a second path to the same disk."),
            remedy![
                inspect(
                    "Do not get past this check with a mount option or a new UUID: two mounts of \
                     one disk corrupt it. Find the other mount, and leave it while a workload uses it."
                )
                .run(sh!("lsblk -o NAME,WWN,SERIAL,MOUNTPOINT")),
                change(
                    "Make sure that no two volumes name this disk, and that the driver mounts a \
                     multipath device instead of single paths."
                ),
            ],
        )
        .detail(format!("/dev/{} has the same WWID or serial number.", other.name)),
        None => Finding::new(
            format!("{summary} It is either a copy of that one, or a second path to its disk."),
            new_uuid(case),
        ),
    };
    Some(finding.confirmed_if(case.is_attested(Sign::DuplicateUuid)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let device = if hit { "sdc" } else { "sdd" };
        node.stage_as("xfs").probe(DISK, "TYPE=xfs").start_mount(DISK, |_| {});
        node.log(&format!("XFS ({device}): Filesystem has duplicate UUID 1f"))
            .refuse(EINVAL)
            .fail();
        Some(MountFailed)
    }
}
