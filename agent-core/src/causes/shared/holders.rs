//! Who keeps a device or a mount busy.

use crate::causes::prelude::*;
use crate::input::facts::Holder;

/// Gives the step a command that lists these processes, if there are any.
pub fn show_holders(step: Inspection, holders: &[Holder]) -> Inspection {
    if holders.is_empty() {
        return step;
    }
    let pids: Vec<String> = holders.iter().map(|holder| holder.pid.to_string()).collect();
    step.run(sh!("ps -o pid,user,etime,comm,cgroup -p {}", argument(&pids.join(" "), "PID")))
}

pub fn users(case: &Case, request: &mut FactsRequest) {
    let is_busy = |step: &Step| {
        step.errno() == Some(Errno::EBUSY) || (step.failed() && step.output.has(Sign::Busy))
    };
    request.find_users |= case.steps.iter().any(is_busy);
}
