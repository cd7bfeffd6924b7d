//! Takes out what only timing links to a call. It may be another tenant's, in words that no alias covers.

use std::collections::BTreeSet;

use mountscope_core::ids::Worker;
use mountscope_core::incidents::IT_WAS;
use mountscope_core::input::journal::Recording;
use mountscope_core::words::mentions;
use mountscope_core::{api, replay};
use serde_json::{Value, json};

const NO_SUMMARY: &str = "The summary is left out, because it tells of steps or log lines that only timing links to the call.";
/// How a summary says that it lists steps which may be other calls'.
const UNPLACED: &str = "while it served other calls";
/// A quote is compared by this many characters, as it may be shortened after them.
const QUOTE_START: usize = 120;

fn is_linked(step: &api::Step) -> bool {
    step.link.is_empty()
}

fn is_action(step: &api::Step) -> bool {
    ["exec", "syscall"].contains(&&*step.r#type)
}

fn strings(json: &Value) -> Vec<&str> {
    match json {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn replayed(lines: &[Value]) -> Vec<api::Event> {
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    let mut events = Vec::new();
    // What cannot be read vouches for no step, and the bundle notes a recording that does not replay.
    replay::replay(text.as_bytes(), |event| events.push(event)).ok();
    events
}

/// Whether an event's step shows this action of a recording's.
fn shows(step: &api::Step, action: &Value) -> bool {
    let field = |name: &str| action["syscall"][name].as_str().unwrap_or_default();
    match action.get("exec") {
        Some(exec) => exec["program"] == step.program && exec["args"] == json!(step.args),
        None => {
            [field("name"), field("source"), field("target")]
                == [&step.name, &step.source, &step.target]
        }
    }
}

/// A recording does not say that a thread or an earlier attempt linked a step, so its replay would
/// put that down to timing. A thread's link is as strong.
fn restate_links(lines: &mut Vec<Value>, again: &[api::Event]) {
    let Some(at) = lines.iter().position(|line| line["is"] == "mentioned") else { return };
    let thread = json!(Worker::Thread(1));
    let mut mention = lines[at].clone();
    mention["worker"] = thread.clone();
    let mut is_needed = false;
    for line in lines.iter_mut().filter(|line| line["is"] == "step_began") {
        let mut steps = again.iter().flat_map(|event| &event.steps);
        if steps.any(|step| !is_linked(step) && shows(step, &line["action"]))
            && line.get("worker").is_none()
        {
            line["worker"] = thread.clone();
            is_needed = true;
        }
    }
    if is_needed {
        lines.insert(at + 1, mention);
    }
}

/// Returns the lines that it has taken out.
fn clean_recording(lines: &mut Vec<Value>, event: &api::Event) -> Vec<Value> {
    let again = replayed(lines);
    let steps = again.iter().chain([event]).flat_map(|event| &event.steps);
    let linked: Vec<&api::Step> = steps.filter(|step| is_linked(step)).collect();
    // An incident's recording gives a worker to the steps that are surely the call's.
    let (mut kept, mut dropped) = (BTreeSet::new(), BTreeSet::new());
    for line in lines.iter().filter(|line| line["is"] == "step_began") {
        let is_kept = line.get("worker").is_some()
            || kept.contains(&line["parent"].as_u64())
            || (!dropped.contains(&line["parent"].as_u64())
                && linked.iter().any(|step| shows(step, &line["action"])));
        if is_kept { &mut kept } else { &mut dropped }.insert(line["step"].as_u64());
    }
    let is_by_timing = |line: &mut Value| match line["is"].as_str() {
        Some("logged") => line["name"].as_str().is_none_or(str::is_empty),
        Some("step_began" | "step_printed" | "step_ended") => {
            !kept.contains(&line["step"].as_u64())
        }
        _ => false,
    };
    let mut removed: Vec<Value> = lines.extract_if(.., is_by_timing).collect();
    restate_links(lines, &again);
    if dropped.is_empty() {
        return removed;
    }

    // The kernel's lines and the facts of devices came with those steps.
    let is_of_call = |line: &&Value| line["is"] != "answered" && line["is"] != "kernel_line";
    let named: BTreeSet<&str> = lines.iter().filter(is_of_call).flat_map(strings).collect();
    let foreign: BTreeSet<String> =
        removed.iter().flat_map(strings).filter(|s| !named.contains(s)).map(Into::into).collect();
    for line in lines.iter_mut() {
        if let Some(Value::Array(devices)) = line.pointer_mut("/facts/devices") {
            devices.retain(|device| device["path"].as_str().is_none_or(|p| !foreign.contains(p)));
        }
        if let Some(Value::Array(waits)) = line.pointer_mut("/facts/waits") {
            waits.retain(|wait| !dropped.contains(&wait["step"].as_u64()));
        }
    }
    let shown: Vec<api::Step> = replayed(lines).into_iter().flat_map(|event| event.steps).collect();
    removed.extend(lines.extract_if(.., |line| {
        line["is"] == "kernel_line" && shown.iter().all(|step| line["text"] != step.text)
    }));
    removed
}

/// Whether the summary quotes words that are in nothing that stays.
fn has_foreign_quote(summary: &str, kept: &str, has_lost_actions: bool) -> bool {
    summary.match_indices(": \"").any(|(at, mark)| {
        let is_the_kernels = summary[..at].ends_with("kernel logged");
        let rest = &summary[at + mark.len()..];
        let quote = rest.split("\".").next().and_then(|quote| quote.split(" … ").next());
        let start: String = quote.unwrap_or(rest).chars().take(QUOTE_START).collect();
        (has_lost_actions || !is_the_kernels) && !kept.contains(&start)
    })
}

/// Cleans an event and its recording. Returns whether anything was left out.
pub fn remove(event: &mut api::Event, recording: Option<&mut Recording>) -> bool {
    let mut no_lines = Vec::new();
    let lines = recording.map_or(&mut no_lines, |recording| &mut recording.lines);
    let removed_lines = clean_recording(lines, event);
    let again = replayed(lines);

    let mut removed_steps: Vec<_> = event.steps.extract_if(.., |step| !is_linked(step)).collect();
    let mut actions: Vec<Value> = Vec::new();
    for step in removed_steps.iter().filter(|step| is_action(step)) {
        actions.push(json!([step.program, step.args, step.name, step.source, step.target]));
    }
    actions.extend(removed_lines.iter().filter_map(|line| line.get("action").cloned()));
    if !actions.is_empty() {
        let is_backed = |text: &str| lines.iter().any(|line| line["text"] == text);
        removed_steps.extend(
            event
                .steps
                .extract_if(.., |step| step.r#type == "kernel_log" && !is_backed(&step.text)),
        );
    }
    event.steps_omitted += removed_steps.len() as u32;

    // It is the last sentence.
    let unplaced = event.summary.rfind(UNPLACED);
    if let Some(end) = unplaced.and_then(|at| event.summary[..at].rfind(". ")) {
        event.summary.truncate(end + 1);
    }

    let kept = json!([event.steps, event.call, lines]);
    let kept = on_one_line(&strings(&kept).join(" "));
    let is_foreign = |name: &&str| name.len() > 1 && !mentions(&kept, name);
    let foreign: Vec<&str> = actions.iter().flat_map(strings).filter(is_foreign).collect();
    let tells_of_them = |text: &str| foreign.iter().any(|name| mentions(text, name));
    let substitute =
        again.iter().rfind(|other| other.cause == event.cause && other.kind != "resolved");

    let has_call = event.call.is_some() || !removed_steps.is_empty() || !removed_lines.is_empty();
    // A resolved event repeats the last summary, without the steps that it rested on.
    let is_unbacked =
        event.kind == "resolved" && lines.is_empty() && event.confidence != "confirmed";
    let is_summary_foreign = (has_call && is_unbacked)
        || tells_of_them(&event.summary)
        || (has_call && has_foreign_quote(&event.summary, &kept, !actions.is_empty()));
    if is_summary_foreign {
        let end_of_lead = event.summary.find(IT_WAS).filter(|_| event.kind == "resolved");
        event.summary.truncate(end_of_lead.map_or(0, |at| at + IT_WAS.len()));
        event.summary += substitute.map_or(NO_SUMMARY, |other| &other.summary);
    }
    if tells_of_them(&event.advice) || strings(&json!(event.remedy)).into_iter().any(tells_of_them)
    {
        event.remedy = substitute.map(|other| other.remedy.clone()).unwrap_or_default();
        event.advice = substitute.map(|other| other.advice.clone()).unwrap_or_default();
    }
    if let Some(volume) = &mut event.volume
        && (is_summary_foreign || !actions.is_empty())
        && !mentions(&kept, &volume.device)
    {
        volume.device.clear();
    }
    is_summary_foreign || !removed_steps.is_empty() || !removed_lines.is_empty()
}
