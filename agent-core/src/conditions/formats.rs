//! Runs of mkfs. Nothing on the node shows one afterwards, so each is saved as it begins and ends.

use std::time::Duration;

use super::Node;
use super::examine::{self, Draft};
use crate::api;
use crate::cause::{Cause, Kind};
use crate::causes;
use crate::csi::OperationKind;
use crate::evidence::tools::Role;
use crate::ids::{OperationId, StepId};
use crate::incidents::{Condition, Incident};
use crate::input::facts::{Facts, FactsRequest, Subject, Topic};
use crate::input::journal::Entry;
use crate::input::key::{Key, Scope};
use crate::input::step::Step;
use crate::output::Output;
use crate::report::events;
use crate::time::Moment;

/// For long enough to be seen. `explain` shows it for good.
const PAGES_FOR: Duration = Duration::from_hours(1);

pub(super) fn condition() -> Condition {
    Condition::NotKnown { why: "nothing can undo it", patience: Some(PAGES_FOR) }
}

/// Apart from the call's own verdict, because success does not undo it.
pub(super) fn examine(node: &mut Node, id: OperationId, facts: &Facts) {
    let Some(case) = node.case(id, facts) else { return };
    let Some(diagnosis) = causes::diagnose(causes::Subject::Format(&case)) else { return };
    let key = case.operation.key().for_volume(OperationKind::Format);
    // That it was formatted stays the graver news.
    let was_formatted =
        node.incidents.get(&key).is_some_and(|open| open.cause == Cause::FormattedAfterFailedProbe);
    if !was_formatted || diagnosis.cause == Cause::FormattedAfterFailedProbe {
        let mut draft = Draft::new(node, &case, Some(key), diagnosis);
        let origin = draft.report.scope.origin;
        draft.report.scope = Scope { origin, expires_after: Some(PAGES_FOR), ..Scope::default() };
        draft.submit(node);
    }
}

/// The operation has mounted the volume's filesystem without mkfs, so no attempt threatens it now.
pub(super) fn spared(node: &mut Node, volume: &Key, began: Moment) {
    let key = volume.for_volume(OperationKind::Format);
    let was_attempted =
        |open: &Incident| open.cause == Cause::FormatAttempted && open.as_of < began;
    if node.incidents.get(&key).is_some_and(was_attempted) {
        node.sync(
            &key,
            Condition::cleared("a later attempt has mounted its filesystem, and ran no mkfs"),
        );
    }
}

/// The call goes on after its mkfs, and the agent may not live to see its end.
pub fn ask(node: &mut Node, step: StepId) {
    let none = Facts::default();
    let active = node.calls.operation_of_step(step).filter(|operation| operation.is_active());
    let Some(case) = active.and_then(|operation| node.case(operation.id, &none)) else { return };
    let FactsRequest { caller, plugin, path, devices, .. } = examine::request_for(node, &case);
    let request = FactsRequest { caller, plugin, path, devices, ..FactsRequest::default() };
    let subject = Subject::new(Topic::Format, case.operation.volume_id(), node.now);
    node.outputs.push(Output::Ask(subject, request.into()));
}

pub fn answered(node: &mut Node, volume: &str, facts: &Facts) {
    for id in node
        .calls
        .operations()
        .ids_where(|operation| operation.is_active() && operation.volume_id() == volume)
    {
        examine::take_facts(node, id, facts);
        examine(node, id, facts);
    }
}

fn event(node: &Node, step: &Step, names: api::Volume, facts: &Facts) -> api::Event {
    let device = facts.real_path(step.action.devices().next().unwrap_or_default());
    let blank = node.incidents.blank_event(node.now, Kind::Format, api::Volume { device, ..names });
    events::format(blank, step, node.incidents.calendar())
}

/// Those of the step's operation, as far as that is known, or else only its plugin's driver.
fn names(node: &Node, step: StepId, driver: Option<String>) -> Option<api::Volume> {
    match node.calls.operation_of_step(step) {
        Some(operation) => Some(node.view().names(operation)),
        None => Some(api::Volume { driver: driver?, ..api::Volume::default() }),
    }
}

pub fn began(node: &mut Node, id: StepId) {
    let step = node.calls.attribution().step(id).filter(|_| node.incidents.keeps_journal());
    let Some(step) = step else { return };
    if let Some(names) = names(node, id, node.calls.driver_of_step(id)) {
        let event = event(node, step, names, &Facts::default());
        node.incidents.journal(|| Entry::Formatting { event });
    }
}

/// Saves the runs that have ended among the operation's steps.
pub(super) fn save_claimed(node: &mut Node, id: OperationId, facts: &Facts) {
    let Some(operation) = node.operation(id).filter(|_| node.calls.has_formats()) else { return };
    let steps = node.calls.steps_of(operation, facts).own;
    let formats: Vec<StepId> =
        steps.iter().filter(|step| step.is(Role::Format)).map(|step| step.id).collect();
    let names = node.view().names(operation);
    for id in formats {
        if let Some(step) = node.calls.take_format(id) {
            let event = event(node, &step, names.clone(), facts);
            node.incidents.journal(|| Entry::Formatted { event });
        }
    }
}

/// `is_last`: no look will claim any of them.
pub fn save_unclaimed(node: &mut Node, is_last: bool) {
    for (step, driver) in node.calls.take_unclaimed_formats(is_last) {
        let event = event(
            node,
            &step,
            names(node, step.id, Some(driver)).unwrap_or_default(),
            &Facts::default(),
        );
        node.incidents.journal(|| Entry::Formatted { event });
    }
}
