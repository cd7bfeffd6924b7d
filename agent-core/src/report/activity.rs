//! Calls and steps as they happen, for `watch`.

use super::events;
use super::status::View;
use crate::api;
use crate::calls::operations::Call;
use crate::csi::Outcome;
use crate::ids::StepId;
use crate::output::Output;
use crate::time::{Moment, seconds};

fn stamped(view: &View, activity: api::Activity) -> Output {
    let time = view.incidents.calendar().date(view.now);
    Output::Activity(api::Activity { time, ..activity }.into())
}

pub fn of_call(view: &View, call: &Call, end: Option<(Moment, Outcome)>) -> Output {
    let (at, outcome) = end.unzip();
    let (volume, call) =
        (Some(view.names_of_call(call)), Some(events::call(call, at, outcome.as_ref())));
    stamped(view, api::Activity { volume, call, ..Default::default() })
}

pub fn of_step(view: &View, id: StepId) -> Option<Output> {
    let attribution = view.calls.attribution();
    let step = attribution.step(id)?;
    let operation = attribution.operation_of(id).and_then(|id| view.calls.operations().get(id));
    let at = operation.map(|operation| seconds(step.began - operation.began));
    let step = Some(api::Step { at, ..events::step(step, step.began, view.now) });
    let volume = operation.map(|operation| view.names(operation));
    Some(stamped(view, api::Activity { volume, step, ..Default::default() }))
}
