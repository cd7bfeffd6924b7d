//! What is on the device, and the options with which it was to be mounted.

use crate::causes::prelude::*;
use crate::words;

pub fn option_names<'a>(case: &Case<'a>) -> Vec<&'a str> {
    let lists = case.around_fault().flat_map(|step| {
        let given =
            step.action.args().windows(2).filter(|pair| &*pair[0] == "-o").map(|pair| &*pair[1]);
        step.syscall().map(|syscall| &*syscall.options).into_iter().chain(given)
    });
    lists.flat_map(words::options).map(words::option_name).collect()
}

/// Keeps a finding about what is on the device if that is what stopped the plugin: the mount was
/// refused as not of this type, or the plugin went no further than its probe.
pub fn if_stopped_by_content(
    case: &Case,
    probe: Option<&Probe>,
    finding: Finding,
) -> Option<Finding> {
    let was_stopped = match case.fault {
        Some(fault) => {
            fault.mounts() && (fault.syscall().is_none() || case.failed_with(&[Errno::EINVAL]))
        }
        None => {
            probe.is_some_and(|probe| case.steps.ends_with(probe.step))
                && !case.steps.iter().any(Step::attached)
        }
    };
    let has_other_reason = case.failed_syscall().is_none() && case.error_points_elsewhere();
    // A raw block volume may have anything on it.
    let wants_filesystem = case.operation.kind.mounts() && !case.request.block;
    (was_stopped && wants_filesystem).then(|| finding.only_possible_if(has_other_reason))
}
