//! A volume that was to grow.

use std::time::Duration;

use super::examine::Draft;
use super::{Node, in_use, mounts};
use crate::causes::{self, Sizes, Subject};
use crate::csi::OperationKind;
use crate::evidence::tools::Role;
use crate::ids::OperationId;
use crate::incidents::{Condition, Incident};
use crate::input::facts::Facts;
use crate::input::key::{Key, Scope};
use crate::input::step::Step;
use crate::volumes::health::Watched;

/// Two checks of a volume that is short are at most this far apart, unless they fail.
const CHECKED_WITHIN: Duration = Duration::from_mins(1);
const HAS_GROWN: &str = "the volume has the size that was asked for";

/// Whether a look since the incident has found every layer large enough.
fn has_grown(watched: &Watched, incident: &Incident) -> bool {
    let is_enough = |asked| {
        Sizes::new(asked, watched.block.as_ref(), watched.filesystem_bytes).stuck_layer().is_none()
    };
    let has_a_size =
        watched.block.is_some() || watched.resized.max(watched.answered) > Some(incident.as_of);
    has_a_size && watched.checked > incident.as_of && watched.owed_bytes.is_some_and(is_enough)
}

/// For an expansion that was answered OK.
pub(super) fn condition(node: &Node, key: &Key, incident: &Incident) -> Condition {
    let watched = node.volumes.health().get(&key.for_volume(OperationKind::Use));
    in_use::unmounted(node, key).unwrap_or(match watched {
        Some(Watched { owed_bytes: None, .. }) => {
            Condition::succeeded("the operation has succeeded")
        }
        Some(watched) if has_grown(watched, incident) => Condition::cleared(HAS_GROWN),
        Some(watched) if node.now - watched.checked < CHECKED_WITHIN => {
            Condition::StillHolds { attempts: 0, call: None }
        }
        _ => Condition::not_known("its size could not be checked"),
    })
}

/// For one that was refused. kubelet does not retry every refusal, and the claim stays short.
pub(super) fn refusal_condition(node: &Node, key: &Key, incident: &Incident) -> Option<Condition> {
    let volume = key.for_volume(OperationKind::Use);
    let (watched, mount) =
        (node.volumes.health().get(&volume)?, node.volumes.mounts().of_volume(&volume).next()?);
    let was_resized = mount.by.request.block || watched.resized > Some(incident.as_of);
    Some(match was_resized && has_grown(watched, incident) {
        true => Condition::cleared(HAS_GROWN),
        false => Condition::not_known(
            "nothing has been tried since, and the volume has not been seen to grow",
        ),
    })
}

/// Has the volume's size followed until it is `owed`. Its mount may be older than the agent.
fn follow(node: &mut Node, id: OperationId, facts: &Facts, owed: Option<u64>, most: Option<u64>) {
    let Some(operation) = node.operation(id).cloned() else { return };
    mounts::found_by_call(node, operation.driver(), &operation.request, operation.caller);
    node.volumes.handle_expansion(&operation, facts, owed, most);
}

pub(super) fn note_failure(node: &mut Node, id: OperationId, facts: &Facts) {
    let Some(case) =
        node.case(id, facts).filter(|case| case.operation.kind == OperationKind::Expand)
    else {
        return;
    };
    if facts.for_caller.as_ref().is_some_and(|mounts| !mounts.is_empty()) {
        // A raw volume that is large enough already must not end the incident of its next refusal.
        let is_short = !case.request.block || Sizes::of(&case).stuck_layer().is_some();
        let owed = Some(case.request.capacity).filter(|_| is_short);
        follow(node, id, facts, owed, None);
    }
}

/// Returns whether the operation has left the volume as large as it asked.
pub(super) fn examine_success(node: &mut Node, id: OperationId, facts: &Facts) -> bool {
    if let Some(operation) = node.calls.operations().get(id) {
        node.volumes.note_expansion(operation);
    }
    let Some(case) = node.case(id, facts).filter(|case| case.request.capacity > 0) else {
        return true;
    };
    let Some(diagnosis) = causes::diagnose(Subject::Expansion(&case)) else {
        if facts.for_caller.is_some() {
            let (volume, block) = (case.operation.use_key(), case.block().cloned());
            node.volumes.handle_full_size(&volume, block);
        }
        return true;
    };
    // Without a size to go by, it is short until a resize is seen to succeed.
    let most = case.steps.last(Role::Resize).is_some_and(Step::failed).then_some(0);
    let (owed, mut draft) = (case.request.capacity, Draft::new(node, &case, None, diagnosis));
    draft.report.scope = Scope::default();
    follow(node, id, facts, Some(owed), most);
    draft.submit(node);
    false
}
