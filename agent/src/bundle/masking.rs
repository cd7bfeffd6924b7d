//! Masks a bundle's free text. The agent leaves tokens in a plugin's error, and what it stored may be
//! from a release that masked less.

use mountscope_core::ids::PluginId;
use mountscope_core::time::Moment;
use serde_json::Value;

use crate::redact::Redactor;

/// The fields of events and observations that name a volume, its workload or where it is.
const NAMES: [&str; 16] = [
    "id",
    "volume",
    "volume_id",
    "clues",
    "driver",
    "device",
    "node",
    "incident",
    "pv",
    "pvc",
    "claim",
    "namespace",
    "pod",
    "pod_uid",
    "nomad_volume",
    "allocation",
];
/// What a plugin, a helper or the kernel wrote, and the sentences that quote it.
const PROSE: [&str; 10] = [
    "message",
    "output",
    "text",
    "refusal",
    "abnormal",
    "failed",
    "complaint",
    "summary",
    "for_tenant",
    "symptom",
];
/// These are not redacted again: in advice, `the Secret: …` assigns nothing.
const OTHER_TEXT: [&str; 5] = ["advice", REMEDY, "args", "options", "about"];
const REMEDY: &str = "remedy";

/// Visits each string with the name of the field that it, or its list, is in.
fn visit_strings(field: &str, json: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    match json {
        Value::String(text) => visit(field, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_strings(field, item, visit)),
        Value::Object(fields) if field == REMEDY => {
            fields.values_mut().for_each(|value| visit_strings(REMEDY, value, visit));
        }
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| visit_strings(name, value, visit));
        }
        _ => {}
    }
}

/// An event and its recording are masked alike, so that the one still replays to the other.
pub fn apply(event: &mut Value, recording: &mut [Value]) {
    let (mut redactor, now) = (Redactor::default(), Moment::default());
    let mut documents: Vec<&mut Value> = recording.iter_mut().chain([event]).collect();
    for document in &mut documents {
        for place in ["/call/path", "/request/path", "/request/staging"] {
            if let Some(path) = document.pointer(place).and_then(Value::as_str) {
                redactor.learner(PluginId::default(), now).public(path);
            }
        }
        visit_strings("", document, &mut |field, name| {
            if NAMES.contains(&field) {
                redactor.note_public([name.as_str()].into_iter(), now);
            }
        });
    }
    for document in documents {
        visit_strings("", document, &mut |field, text| {
            if PROSE.contains(&field) {
                *text = redactor.mask(&redactor.prose(text.as_bytes(), usize::MAX));
            } else if OTHER_TEXT.contains(&field) {
                *text = redactor.mask(text);
            } else if text.starts_with('/') {
                // Such as the source of a subPath's bind mount.
                *text = redactor.without_file_names(text);
            }
        });
    }
}
