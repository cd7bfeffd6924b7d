//! A warning: the driver's statistics show no free space or no free inode in a volume that is writable. It never pages.
//!
//! - **Confirm:** `df -h PATH`; `df -i PATH`.
//! - **Fix:** Expand the volume, or have its owner delete files. The next statistics end the incident.

use crate::causes::prelude::*;
use crate::csi::Statistics;
use crate::words::format_size;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::InUse(volume_full)).ruled_out_by(&[
        Cause::DeviceMissing,
        Cause::DeviceTooSmall,
        Cause::FilesystemAborted,
        Cause::StaleMount,
        Cause::ServerUnreachable,
        Cause::DeviceIoError,
        Cause::VolumeUnresponsive,
        Cause::FilesystemCorrupt,
        Cause::VolumeAbnormal,
        Cause::NotExpanded,
    ])],
    recovery: Recovery::Statistics,
    ..DEFAULT
};

fn volume_full(volume: &InUse) -> Option<Finding> {
    let statistics = volume.watched.fullness()?;
    let Statistics { total_bytes, used_bytes, .. } = *statistics;
    if volume.mount.by.request.read_only || volume.mount.by.request.block {
        return None;
    }
    let used = format!("{} of {} are used", format_size(used_bytes), format_size(total_bytes));
    let (summary, report) = match statistics.is_out_of_space() {
        true => (format!("The volume is full: {used}."), sh!("df -h {}", path(volume))),
        false => (
            format!("The volume has no free inode, so no file can be created, though only {used}."),
            sh!("df -i {}", path(volume)),
        ),
    };
    let remedy = remedy![
        inspect("See on the node how full it is now.").run(report),
        change(
            "Expand the volume, or have its owner delete files that the workload no longer needs."
        ),
    ];
    Some(Finding::confirmed(summary, remedy).of_kind(Kind::Warning))
}

fn path(volume: &InUse) -> Argument {
    argument(volume.mount.callers_path(), "MOUNT_POINT")
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let (total_bytes, used_bytes) = (60 << 20, if hit { 60 << 20 } else { 50 << 20 });
        node.bring_up_on_disk("ext4").give_statistics(Statistics {
            total_bytes,
            used_bytes,
            ..Statistics::default()
        });
        None
    }
}
