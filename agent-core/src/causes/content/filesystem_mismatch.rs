//! The device contains a different filesystem from the one that the volume requests, or a layer such as LUKS or LVM.
//!
//! - **Confirm:** Compare `blkid -p DEVICE` with the PV's `fsType`.
//! - **Fix:** [Recreate the volume's definition](#recreating-a-volumes-definition) with the filesystem type that is on the device. Do not format it.

use crate::causes::prelude::*;
use crate::causes::shared::content::if_stopped_by_content;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(filesystem_mismatch))],
    yields_to: &[Cause::PartitionedDevice],
    can_be_taught: true,
    ..DEFAULT
};

/// What drivers use when the request names no type.
const DEFAULT_FS_TYPE: &str = "ext4";

fn filesystem_mismatch(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case)?;
    let Probed::Filesystem(found) = probe.content else { return None };
    let is_asked_for = !case.fs_type().is_empty();
    let wanted = if is_asked_for || case.mount_failed() { case.fs_type() } else { DEFAULT_FS_TYPE };
    let fits =
        [found, "", "auto"].contains(&wanted) || (wanted == "ext4" && found.starts_with("ext"));
    let is_layer = found.starts_with("crypto_") || found.ends_with("_member");
    // A plugin that opens encrypted volumes finds a layer there every time, and is not stopped by it.
    // Some plugins want the very type, or take it from a parameter of their own.
    let complaint = case.told(Sign::OtherFormat).filter(|_| case.fault.is_none());
    if (fits && complaint.is_none()) || (is_layer && !case.mount_failed()) {
        return None;
    }
    let is_named =
        case.error().about(Sign::OtherFormat).any(|named| named.eq_ignore_ascii_case(found));
    let orchestrator = case.orchestrator();
    let remedy = match is_layer {
        _ if found == "swap" => inspect("Check that this is the right disk.").into(),
        true if found.starts_with("crypto_") => {
            change("The volume is encrypted: configure the driver to unlock it before mounting.")
                .into()
        }
        true => change(
            "The device is a member of an LVM group, a RAID array or a pool. Make sure that it is \
             the right disk, and that no other node has it active. Then activate that, and mount \
             its volume instead.",
        )
        .into(),
        false if fits => (orchestrator.redefine_volume)(&format!(
            "correct the parameter that asks for something other than plain {found}, such as encryption"
        )),
        false => (orchestrator.redefine_volume)(&format!(
            "set the {} to {found}",
            orchestrator.fs_type_setting
        )),
    };
    let has_data = inspect("The device contains data: do not format it. See what is on it.")
        .run(sh!("blkid -p {}", case.device_argument()));
    let request = match is_asked_for {
        _ if wanted == found => "has a parameter that requests another type".to_owned(),
        true => format!("is to be mounted as {wanted}"),
        false => format!("specifies no filesystem type, so drivers default to {wanted}"),
    };
    let finding = Finding::new(
        format!("{} has {found} on it, but the volume {request}.", capitalised(&case.device())),
        remedy![has_data, remedy],
    );
    if_stopped_by_content(
        case,
        Some(&probe),
        finding.detail(complaint).confirmed_if((is_asked_for || is_named) && probe.is_sure(case)),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let found = if hit { "TYPE=xfs" } else { "TYPE=ext3" };
        node.stage("v").probe(DISK, found).fail_mount(DISK, EINVAL).fail();
        Some(MountFailed)
    }
}
