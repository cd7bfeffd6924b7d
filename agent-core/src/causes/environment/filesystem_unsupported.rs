//! The kernel does not support this filesystem type, and could not load a module for it.
//!
//! - **Confirm:** `grep TYPE /proc/filesystems`; `modprobe -n -v TYPE`.
//! - **Fix:** Correct the type, install the module, or schedule the workload only on nodes that have it.

use crate::causes::prelude::*;
use crate::causes::shared::modules::is_transport;
use crate::causes::shared::programs::{
    IN_KERNEL_WITH_HELPER, ONLY_BY_HELPER, missing_mount_helper, where_helpers_run,
};
use crate::filesystems::{is_fuse, known_filesystem};
use crate::input::survey::Need;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Standing(not_in_kernel)), rule(Test::Failed(filesystem_unsupported))],
    yields_to: &[Cause::PathNotVisible],
    can_be_taught: true,
    ..DEFAULT
};

fn filesystem_unsupported(case: &Case) -> Option<Finding> {
    let fault = case.fault?;
    let by_text = fault.syscall().is_none() && case.shown(Sign::NoSuchFilesystem).is_some();
    let is_refused = fault.mounts() && (by_text || case.failed_with(&[Errno::ENODEV]));
    let module = fault.action.args().last().filter(|_| fault.name() == "modprobe");
    let name = module.map(|module| &**module).or(is_refused.then(|| case.fs_type()))?;
    if is_fuse(name) || (module.is_some() && is_transport(name)) {
        return None;
    }
    let helper = missing_mount_helper(case);
    if helper.is_some() && ONLY_BY_HELPER.contains(&name) {
        return None;
    }
    let place = where_helpers_run(case);
    let helper = helper.filter(|_| IN_KERNEL_WITH_HELPER.contains(&name));
    let lack = helper.as_ref().map(|helper| format!(" {helper} is not installed {place} either."));
    let is_known = known_filesystem(name).is_some() || module.is_some();
    let remedy = remedy![
        (!is_known).then(|| inspect(
            "Check the spelling of the filesystem type. A FUSE filesystem needs its mount helper \
             instead of a module."
        )),
        install(name),
        helper.map(|helper| change_plugin(format!("Install {helper} {place} too."))),
    ];
    let summary = format!(
        "This node's kernel has no support for {name}, and could not load it.{}",
        lack.unwrap_or_default()
    );
    Some(Finding::new(summary, remedy))
}

fn not_in_kernel(standing: &Standing) -> Option<Finding> {
    let (name, asker, is_sure) =
        standing.lacks(|need| if let Need::Filesystem(name) = need { Some(name) } else { None })?;
    Some(
        Finding::new(
            format!("The kernel has no support for {name}, which {asker}."),
            install(name),
        )
        .confirmed_if(is_sure),
    )
}

fn install(module: &str) -> Remedy {
    remedy![
        change(
            "Install the kernel module on the node, or schedule the workload only on nodes that have it."
        ),
        change("Load it.").run(sh!("modprobe {}", argument(module, "MODULE"))),
    ]
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage_as("btrfs").fail_mount(DISK, if hit { ENODEV } else { ENOMEM }).fail();
        Some(MountFailed)
    }
}
