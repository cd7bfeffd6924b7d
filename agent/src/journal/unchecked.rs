//! Lines without a checksum. Their text was not masked, and some of their advice does harm.

use mountscope_core::time::Moment;
use serde_json::Value;

use crate::redact::Redactor;

/// The fields of events and observations whose values are shown as they are.
const NAMES: [&str; 14] = [
    "id",
    "volume",
    "volume_id",
    "driver",
    "device",
    "path",
    "pv",
    "pvc",
    "namespace",
    "pod",
    "pod_uid",
    "nomad_volume",
    "allocation",
    "message",
];
const FREE_TEXT: [&str; 5] = ["summary", "for_tenant", "output", "text", "symptom"];

fn each_string(value: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, visit)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::String(text) => visit(name, text),
                    other => each_string(other, visit),
                }
            }
        }
        _ => {}
    }
}

pub fn make_safe(line: &mut Value) {
    let mut redactor = Redactor::default();
    each_string(line, &mut |field, text| {
        if NAMES.contains(&field) {
            redactor.note_published(text, Moment::default());
        }
    });
    let cause = line["event"]["cause"].as_str().unwrap_or_default().to_owned();
    each_string(line, &mut |field, text| {
        if FREE_TEXT.contains(&field) {
            *text = redactor.mask(text);
        } else if field == "message" {
            *text = redactor.without_file_names(text);
        } else if field == "advice" {
            *text = format!(
                "See {cause} on the Causes page of mountscope's manual. An earlier release reported this, and its advice is not repeated."
            );
        }
    });
}
