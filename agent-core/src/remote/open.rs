//! One list of what is open, from the reporters' lines and from what `explain` has found itself.

use super::View;
use super::slice::Verdict;
use crate::api;
use crate::cause::Kind;
use crate::causes::{Reporter, about};
use crate::health::is_about;

fn names(event: &api::Event) -> api::Volume {
    event.volume.clone().unwrap_or_default()
}

/// An agent sees the calls of a controller whose socket is on its node. A provisioner names the
/// volume after its claim's UID.
fn is_call_for(event: &api::Event, claim_uid: &str) -> bool {
    event.operation == "provision"
        && event.call.is_some()
        && !claim_uid.is_empty()
        && names(event).id.ends_with(claim_uid)
}

/// Those that `view.lines` has too are replaced, if the user could read all that their reporter can.
pub(super) fn incidents(view: &View) -> Vec<api::Event> {
    let View { objects, lines, slice, .. } = view;
    let is_open = |line: &&api::Event| Kind::is_open(&line.kind);
    let mut open: Vec<_> =
        lines.iter().filter(is_open).filter(|line| objects.concerns(line)).cloned().collect();
    for Verdict { event, is_whole } in slice.verdicts(|names| objects.has_volume(names)) {
        let (ours, is_of_controller) = (names(&event), event.operation == "attach");
        let is_same = |other: &api::Event| match &*event.phase {
            "" => {
                other.incident == event.incident
                    || (is_of_controller && other.phase == "attach" && is_about(&ours, other))
            }
            _ => is_about(&ours, other),
        };
        match open.iter().position(is_same) {
            Some(at) if is_whole => {
                open[at] = api::Event { incident: open[at].incident.clone(), ..event }
            }
            Some(_) => {}
            // The agent has said why the pod stays.
            None if event.operation == "delete"
                && !ours.pod.is_empty()
                && open.iter().any(|other| names(other).pod_uid == ours.pod_uid) => {}
            None => open.push(event),
        }
    }
    for denial in &slice.denials {
        let Some(pod) = objects.pods.iter().find(|pod| pod.summary.uid == denial.pod_uid) else {
            continue;
        };
        let volume = objects.volumes_of(pod).into_iter().find(|volume| volume.pvc == denial.claim);
        let volume = volume.filter(|volume| !open.iter().any(|event| is_about(volume, event)));
        open.extend(volume.and_then(|volume| slice.of_denial(denial, &pod.node, volume)));
    }
    for claim in &objects.claims {
        let Some(call) = lines.iter().filter(is_open).find(|line| is_call_for(line, &claim.uid))
        else {
            continue;
        };
        match open
            .iter_mut()
            .find(|event| event.operation == "provision" && names(event).pvc == claim.name)
        {
            Some(event) => *event = with_evidence_of(event, call),
            None => open.push(call.clone()),
        }
    }
    // The rest follows from a node that is lost, or from a controller that is broken.
    let is_first_link = |event: &api::Event| {
        event.cause == "node_lost" || (event.operation == "attach" && event.phase.is_empty())
    };
    let first_links: Vec<_> = open.iter().filter(|event| is_first_link(event)).map(names).collect();
    let follows = |event: &api::Event| {
        event.cause == "attach_stalled"
            || (event.cause == "deletion_blocked" && !names(event).pod.is_empty())
    };
    let shares = |link: &api::Volume, event: &api::Event| {
        is_about(link, event) || link.pod_uid == names(event).pod_uid
    };
    open.retain(|event| !follows(event) || !first_links.iter().any(|link| shares(link, event)));
    open
}

/// The node has seen the call itself, so its cause is the better one if it says why.
fn with_evidence_of(claims: &api::Event, nodes: &api::Event) -> api::Event {
    let says_why = nodes
        .cause
        .parse()
        .is_ok_and(|cause| !about(cause).is_fallback && about(cause).reporter == Reporter::Node);
    let base = if says_why && claims.cause == "provisioning_stalled" { nodes } else { claims };
    api::Event {
        incident: claims.incident.clone(),
        volume: claims.volume.clone(),
        node: nodes.node.clone(),
        call: nodes.call.clone(),
        steps: [nodes.steps.clone(), claims.steps.clone()].concat(),
        ..base.clone()
    }
}

/// For a list of incidents: the claim's own stands for the call that an agent has seen fail.
pub fn drop_calls_for_claims<T>(lines: &mut Vec<T>, event_of: fn(&T) -> &api::Event) {
    let is_claims = |event: &&api::Event| event.operation == "provision" && event.call.is_none();
    let uids: std::collections::BTreeSet<String> =
        lines.iter().map(event_of).filter(is_claims).map(|event| names(event).pvc_uid).collect();
    let uid_of = |event: &api::Event| {
        names(event).id.get(names(event).id.len().saturating_sub(36)..).map(str::to_owned)
    };
    lines.retain(|line| {
        !uid_of(event_of(line))
            .is_some_and(|uid| uids.contains(&uid) && is_call_for(event_of(line), &uid))
    });
}
