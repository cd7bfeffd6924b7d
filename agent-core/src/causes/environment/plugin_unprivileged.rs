//! The kernel refused the plugin with EPERM, and its process lacks CAP_SYS_ADMIN.
//!
//! - **Confirm:** `grep CapEff /proc/PID/status` for the plugin.
//! - **Fix:** This [changes the plugin](#changing-the-plugin). Run it as root in a privileged container.

use crate::causes::prelude::*;
use crate::input::orchestrator::kubelet::KUBELET;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Standing(cannot_mount))
            .rules_out(&[Cause::PropagationMissing, Cause::PathNotVisible]),
        rule(Test::Failed(plugin_unprivileged)),
    ],
    yields_to: &[Cause::NotIdempotent],
    can_be_taught: true,
    ..DEFAULT
};

fn plugin_unprivileged(case: &Case) -> Option<Finding> {
    case.operation.method()?;
    let refused = case.failed_syscall().filter(|(_, errno)| *errno == Errno::EPERM);
    let of_syscall = refused.and_then(|(syscall, _)| syscall.is_privileged);
    // A runtime's seccomp profile refuses the syscall before any hook sees it.
    let denied = case
        .printed(Sign::Denied)
        .filter(|_| case.mount_failed() && case.failed_syscall().is_none());
    let said = case.said(Sign::NotPermitted).or(denied);
    let lacks_it = !of_syscall.or(case.facts.plugin_is_privileged)?;
    if !lacks_it || (refused.is_none() && said.is_none()) {
        return None;
    }
    let finding = Finding::new(
        "The kernel refused the plugin with EPERM, because its process lacks CAP_SYS_ADMIN.",
        change_plugin(format!(
            "Run the plugin as root, and set {}.",
            case.orchestrator().privileged_setting
        )),
    );
    Some(finding.detail(said).confirmed_if(refused.is_some() && case.is_sure()))
}

fn cannot_mount(standing: &Standing) -> Option<Finding> {
    let State::Plugin { view, .. } = standing.state else { return None };
    let finding = Finding::confirmed(
        format!(
            "The plugin of {} is not privileged, so it cannot mount a volume, and no mount of its could reach the node.",
            standing.driver
        ),
        change_plugin(format!(
            "Run the plugin as root, and set {}. {}",
            KUBELET.privileged_setting,
            (KUBELET.how_to_share_directory)(&view.kubelet_root)
        )),
    );
    (view.is_privileged == Some(false)).then_some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").start_mount(DISK, |syscall| syscall.is_privileged = Some(!hit));
        node.refuse(EPERM).fail();
        Some(MountFailed)
    }
}
