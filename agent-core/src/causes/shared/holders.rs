//! Who keeps a device or a mount busy.

use crate::causes::prelude::*;

pub fn users(case: &Case, request: &mut FactsRequest) {
    let is_busy = |step: &Step| {
        step.errno() == Some(Errno::EBUSY) || (step.failed() && step.output.has(Sign::Busy))
    };
    request.find_users |= case.steps.iter().any(is_busy);
}
