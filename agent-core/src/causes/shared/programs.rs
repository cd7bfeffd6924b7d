//! The helpers that a mount needs, and where they run.

use crate::causes::prelude::*;

/// Types that the kernel has to know, and that mount(8) needs a helper for as well.
pub const IN_KERNEL_WITH_HELPER: [&str; 5] = ["nfs", "nfs4", "cifs", "smb3", "lustre"];

/// Types that only their helper knows.
pub const ONLY_BY_HELPER: [&str; 7] =
    ["glusterfs", "efs", "aznfs", "s3fs", "juicefs", "ntfs-3g", "davfs"];

pub fn mount_helper(case: &Case) -> String {
    format!("mount.{}", case.fs_type().split(['.', '/']).next().unwrap_or_default())
}

/// mount(8) has passed the mount to the kernel by itself, for lack of this helper.
pub fn missing_mount_helper(case: &Case) -> Option<String> {
    let by_mount = case.failed_tool(Role::Mount).is_some_and(|step| step.name() == "mount");
    Some(mount_helper(case))
        .filter(|helper| by_mount && case.facts.missing_programs.contains(helper))
}

pub fn where_helpers_run(case: &Case) -> &'static str {
    let leaves_it = |step: &Step| ["nsenter", "chroot", "systemd-run"].contains(&step.name());
    let is_inside = case.operation.method().is_some() && !case.around_fault().any(leaves_it);
    if is_inside { "in the plugin's container" } else { "on the node" }
}
