//! The Events that mountscope posts, and how they are read back.
//!
//! An Event is for one object and cause. Its annotations hold each incident's line, without evidence.

use heck::ToUpperCamelCase;
use k8s_openapi::api::core::v1::Event;
use mountscope_core::api;
use mountscope_core::input::workload::{Object, ObjectKind};
use mountscope_core::output::Post;
use mountscope_core::remote::name::is_object_name;
use mountscope_core::words::{clip, clip_advice, listed};
use sha2::{Digest, Sha256};

use crate::report::terminal::printable;
use crate::report::text;

const INCIDENT_PREFIX: &str = "mountscope-incident-";
const HOLDER_PREFIX: &str = "mountscope-holder-";
pub const RESOLVED: &str = "MountscopeResolved";
/// The API's limit for an Event's note.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Note {
    pub object: Object,
    pub reason: String,
    pub message: String,
    pub annotation: (String, String),
    /// What tells its Event from the object's others.
    pub topic: String,
    /// The workload has gone, so no Event is created. One that exists must stop showing the incident as open.
    pub only_withdraws: bool,
}

pub fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

impl From<Post> for Note {
    fn from(Post { object, event }: Post) -> Self {
        let (summary, advice) = (printable(&event.summary), printable(&event.advice));
        let (reason, mut message) = match &*event.kind {
            "resolved" => (RESOLVED.to_owned(), format!("{}: {summary}", event.cause)),
            _ => {
                // The advice is ours and short; a summary can quote anything.
                let advice = clip_advice(&advice, MAX_MESSAGE_BYTES / 2);
                (
                    event.cause.to_upper_camel_case(),
                    format!("{} {advice}", clip(&summary, MAX_MESSAGE_BYTES - advice.len() - 1)),
                )
            }
        };
        let annotation = (
            format!("{INCIDENT_PREFIX}{}", event.incident),
            serde_json::to_string(&event).unwrap_or_default(),
        );
        let only_withdraws = event.reason == "workload_gone";
        let mut topic =
            if only_withdraws { event.cause.to_upper_camel_case() } else { reason.clone() };
        if object.kind == ObjectKind::Pod && !is_about(&event, &object.uid) {
            // One Event could not take all of a node's incidents.
            topic += &event.incident;
            let volume = event.volume.as_ref().map(text::volume).unwrap_or_default();
            message = clip(&format!("On {}: {message}", printable(&volume)), MAX_MESSAGE_BYTES);
        }
        Self { object, reason, message, annotation, topic, only_withdraws }
    }
}

/// False for the agent's own pod, which takes the Events of incidents that have no other object.
fn is_about(event: &api::Event, pod_uid: &str) -> bool {
    event.volume.as_ref().is_some_and(|own| own.pod_uid == pod_uid)
}

impl Note {
    /// For the agent of the pod's node, which does not see other nodes' attachments.
    pub fn held_elsewhere(pod: Object, pv: &str, node: &str, pods: &[String]) -> Self {
        let users = if pods.is_empty() {
            String::new()
        } else {
            format!(", where {} uses it", listed(pods))
        };
        Self {
            object: pod,
            reason: "VolumeHeldElsewhere".to_owned(),
            message: format!("{pv} is attached to {node}{users}."),
            annotation: (
                format!("{HOLDER_PREFIX}{}", short_hash(pv)),
                format!("{node} {}", pods.join(" ")),
            ),
            topic: "VolumeHeldElsewhere".to_owned(),
            only_withdraws: false,
        }
    }
}

fn annotations(all: &[Event]) -> impl Iterator<Item = (&String, &String)> {
    all.iter().flat_map(|event| event.metadata.annotations.iter().flatten())
}

/// The node, and the pods that use the volume there.
pub fn holder(all: &[Event], pv: &str) -> Option<(String, Vec<String>)> {
    let wanted = format!("{HOLDER_PREFIX}{}", short_hash(pv));
    let (_, names) = annotations(all).find(|(name, _)| **name == wanted)?;
    let mut names =
        names.split_whitespace().take(9).filter(|name| is_object_name(name)).map(str::to_owned);
    Some((names.next()?, names.collect()))
}

pub fn lines(event: &Event) -> impl Iterator<Item = api::Event> {
    let lines = annotations(std::slice::from_ref(event))
        .filter(|(name, _)| name.starts_with(INCIDENT_PREFIX));
    lines.filter_map(|(_, line)| serde_json::from_str(line).ok())
}
