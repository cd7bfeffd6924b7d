//! The FUSE daemon that a call has started.

use crate::causes::prelude::*;
use crate::evidence::tools::Tool;
use crate::filesystems::is_fuse;
use crate::paths::is_at_or_below;

fn mounts_fuse(step: &Step) -> bool {
    match step.syscall() {
        Some(syscall) => is_fuse(&syscall.fstype),
        None => step.name().starts_with("fusermount") && step.is(Role::Mount),
    }
}

pub fn is_mount_by_plugin(step: &Step) -> bool {
    step.parent.is_none() && step.attached() && mounts_fuse(step)
}

/// The last program that was started to serve a FUSE mount.
pub fn daemon<'a>(case: &Case<'a>) -> Option<&'a Step> {
    let is_daemon = |step: &&Step| {
        let has_path =
            step.action.paths().iter().any(|path| is_at_or_below(path, &case.request.path));
        let serves_fuse = Tool::of(step.name()).serves_fuse;
        let is_known = serves_fuse || is_fuse(&case.request.fs_type);
        // A plugin that mounts by itself gives the daemon a descriptor in place of the path.
        let has_descriptor = serves_fuse
            && case.steps.iter().any(|earlier| earlier.id < step.id && is_mount_by_plugin(earlier));
        step.is(Role::Other)
            && ((is_known && has_path)
                || has_descriptor
                || case.steps.children(step).any(mounts_fuse))
    };
    case.steps.iter().filter(|_| case.operation.kind.mounts()).rfind(is_daemon)
}

pub fn has_unmounted(case: &Case, daemon: &Step) -> bool {
    case.steps.group(daemon).any(|step| step.unmounts() && step.succeeded())
}
