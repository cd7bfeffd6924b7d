//! The plugin says that a parameter, a secret or a key of a secret is missing or invalid.
//!
//! - **Confirm:** Compare the plugin's error with the volume's attributes and its secret.
//! - **Fix:** Change nothing until you know which value is wrong. Then [change the secret](#changing-a-secret), or
//!   [recreate the volume's definition](#recreating-a-volumes-definition) with the right parameter. "Invalid argument" from a
//!   syscall, such as a write to `/dev/nvme-fabrics`, names no parameter and does not give this cause.

use crate::causes::prelude::*;
use crate::causes::shared::advice::SPARE_THE_SECRET;
use crate::causes::shared::claims::correct_class;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::failure::{Failure, has_code};
use crate::csi::OperationKind;
use crate::csi::{Code, Outcome};
use crate::evidence::Evidence;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(empty_device_path)),
        rule(Test::Failure(in_controller)).rules_out(STALLS),
        rule(Test::Failed(bad_parameter)).doubted_by(&[Cause::FilesystemMismatch]),
    ],
    yields_to: &[Cause::DaemonFailed],
    can_be_taught: true,
    ..DEFAULT
};

fn empty_device_path(case: &Case) -> Option<Finding> {
    let step = case.step_without_device().filter(|_| !case.has_lead_to_device())?;
    let finding = Finding::new(
        format!(
            "The plugin ran {} with an empty path for the device, and the request names no device.",
            step.name()
        ),
        remedy![
            change(
                "The plugin may expect the path in the attachment's publish context, which an older \
                 version of the driver did not fill in. Stop the workload until the volume is \
                 detached, then start it to attach the volume again."
            ),
            inspect("If that does not help, check that the disk is on the node.").run(sh!("lsblk")),
        ],
    );
    Some(finding.detail(case.telling_line()))
}

fn bad_parameter(case: &Case) -> Option<Finding> {
    let by_code = matches!(
        case.operation.outcome,
        Some(Outcome::Replied { code: Code::INVALID_ARGUMENT, .. })
    );
    // Plugins pass a failed step on under this code too.
    let said =
        case.told(Sign::BadParameter).or(by_code.then(|| case.quoted_error().unwrap_or_default()));
    let orchestrator = case.orchestrator();
    let finding = Finding::new(
        "The plugin rejects the request, because a parameter or a secret is missing or invalid.",
        remedy![
            inspect(
                "Change nothing until the error or the plugin's log names the value that is wrong."
            ),
            change(format!(
                "If it is a secret's, correct it in {}. {SPARE_THE_SECRET}",
                orchestrator.secrets_setting
            )),
            (orchestrator.redefine_volume)("correct that parameter"),
        ],
    );
    let is_loose = if by_code {
        case.told(Sign::BadParameter).is_none() && !case.error().has(Sign::FaultyValue)
    } else {
        case.operation.kind.unmounts()
    };
    said.filter(|_| case.fault.is_none())
        .map(|said| finding.detail(said).only_possible_if(is_loose))
}

fn in_controller(failure: &Failure) -> Option<Finding> {
    let is_rejected = |error: &Evidence| {
        let is_for_new =
            failure.operation == OperationKind::Provision && error.signs().next().is_none();
        error.has(Sign::BadParameter)
            || has_code(error, "OutOfRange")
            || (is_for_new && has_code(error, "InvalidArgument"))
    };
    let fix = change(format!(
        "Correct the value that the error names: in a Secret, or the size, access mode or volumeMode that is asked for. {SPARE_THE_SECRET}"
    ));
    let steps = remedy![fix, (failure.operation == OperationKind::Provision).then(correct_class)];
    let verdict = format!(
        "The request to {} is rejected, because a parameter, a size or a secret is missing or invalid.",
        failure.action()
    );
    failure.finding(is_rejected, &verdict, steps)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let error = if hit { "pool is empty" } else { "the volume is not attached yet" };
        node.stage("v").reply(Code::INVALID_ARGUMENT, error);
        Some(PluginError)
    }
}
