//! The backend reports that another client is using the volume. The only evidence is a message from the kernel, a helper or the
//! plugin, so the confidence is at most `likely`.
//!
//! - **Confirm:** The backend's own tool, such as `rbd status`, `drbdadm status` or `sg_persist -r`.
//! - **Fix:** Make sure that the other client is shut down or fenced, and only then break its lock.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::failure::Failure;
use crate::csi::OperationKind;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(volume_locked_elsewhere)),
        rule(Test::Failure(in_controller)).rules_out(STALLS),
    ],
    yields_to: &[Cause::DeviceMissing],
    can_be_taught: true,
    ..DEFAULT
};

fn volume_locked_elsewhere(case: &Case) -> Option<Finding> {
    // DRBD refuses a reader so while another node is primary.
    let is_drbd = case.device().contains("/dev/drbd");
    let by_drbd = is_drbd && case.failed_with(&[Errno::EMEDIUMTYPE]);
    let said = case.said(Sign::LockedElsewhere).or(by_drbd.then(String::new))?;
    if case.operation.kind.unmounts() {
        return None;
    }
    let finding = Finding::new(
        "The storage backend reports that another client is using the volume.",
        remedy![
            is_drbd.then(|| inspect("DRBD gives the same error to a node that reaches no up-to-date replica, so see its state first.")
                .run(sh!("drbdadm status"))),
            inspect("Find the other client with the backend's own tool. It is usually the node that ran the workload before."),
            change(
                "Make sure that it is shut down or fenced before you break its lock. Two writers \
                 corrupt the filesystem."
            ),
        ],
    );
    Some(finding.detail(said))
}

fn in_controller(failure: &Failure) -> Option<Finding> {
    let steps = remedy![
        inspect("Find the machine that has the volume, with the backend's own tool."),
        change(
            "Make sure that it is shut down or fenced before you detach the volume there. Two writers corrupt the filesystem."
        ),
    ];
    let finding = failure.finding(
        |error| error.has(Sign::LockedElsewhere),
        "The backend says that another machine has the volume.",
        steps,
    );
    finding.filter(|_| failure.operation == OperationKind::Attach)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let error = format!("it is held by another {}", if hit { "node" } else { "request" });
        node.stage("v").reply(Code::INTERNAL, &error);
        Some(PluginError)
    }
}
