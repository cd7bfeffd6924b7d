//! A bundle has nothing that only timing links to the call, no key and no name of a file.

use std::collections::BTreeMap;

use mountscope::bundle::Bundle;
use mountscope_core::engine::Engine;
use mountscope_core::input::journal::{Entry, Recording};
use mountscope_core::output::Output;
use mountscope_core::{api, replay};
use serde_json::{Value, json};

/// Each event of a run, with the recording that its incident had by then.
fn explanations(run: &str) -> Vec<api::Explanation> {
    let with_journal = |settings| {
        let mut engine = Engine::new(settings);
        engine.keep_journal();
        engine
    };
    let (mut events, mut recordings) = (Vec::new(), BTreeMap::new());
    let take = |output| match output {
        Output::Event { event, .. } => events.push(*event),
        Output::Journal(entry) => {
            if let Entry::Recording(recording) = *entry {
                recordings.insert(recording.incident.clone(), json!(recording).to_string());
            }
        }
        _ => {}
    };
    replay::replay_with(run.as_bytes(), with_journal, take).unwrap();
    let explanation = |event: api::Event| api::Explanation {
        recordings: Vec::from_iter(recordings.get(&event.incident).cloned()),
        events: vec![event],
        ..Default::default()
    };
    events.into_iter().map(explanation).collect()
}

fn bundle(found: api::Explanation) -> BTreeMap<String, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(Bundle::new(found, Err(anyhow::anyhow!("no cluster")))).unwrap().files
}

/// A stage that fails after these observations, and with `succeeds` is then tried again.
fn failed_stage(during: &[Value], succeeds: bool) -> String {
    let process = json!({"id": 2, "pid": 20, "mount_namespace": 1});
    let request =
        json!({"volume_id": "vol-1", "path": "/k/plugins/kubernetes.io/csi/d/h/globalmount"});
    let call = |call: u32| json!({"is": "call_began", "call": call, "plugin": 1, "method": "NodeStageVolume", "caller": process, "request": request});
    let reply = |call: u32, code: u32, message: &str| json!({"is": "call_ended", "call": call, "outcome": {"replied": {"code": code, "message": message}}});
    let mut lines = vec![
        json!({"is": "plugin_found", "plugin": 1, "socket": "/k/plugins/d/csi.sock"}),
        json!({"is": "plugin_named", "plugin": 1, "driver": "d"}),
        json!({"is": "plugin_serving", "plugin": 1, "process": process}),
        call(1),
    ];
    lines.extend(during.iter().cloned());
    lines.push(reply(1, 13, "internal error"));
    let failed = lines.len();
    lines.push(json!({"is": "tick"}));
    if succeeds {
        lines.extend([call(90), reply(90, 0, ""), json!({"is": "tick"}), json!({"is": "tick"})]);
    }
    let mut run = json!({"mountscope_recording": 1, "settings": {"node": "n", "stall_after": {"secs": 30, "nanos": 0}, "minimal": false}}).to_string();
    for (index, mut line) in lines.into_iter().enumerate() {
        line["at"] = json!(index * 1_000_000 + (index + 1).saturating_sub(failed) * 10_000_000_000);
        run += &format!("\n{line}");
    }
    run + "\n"
}

fn logged(name: &str, text: &str) -> Value {
    json!({"is": "logged", "plugin": 2, "name": name, "is_alone": true, "severity": "error", "text": text})
}

#[test]
fn what_may_be_another_tenants_is_in_no_file_and_the_calls_own_line_stays() {
    let ours = logged("vol-1", "cannot attach vol-1");
    let process = json!({"id": 7, "pid": 70, "mount_namespace": 1});
    let action = json!({"exec": {"program": "lvchange", "args": ["-ay", "/dev/acme/payroll"]}});
    let helper = [
        json!({"is": "step_began", "step": 5, "process": process, "plugin": 2, "action": action}),
        json!({"is": "step_ended", "step": 5, "ending": {"exited": 5}, "output": "payroll is locked"}),
    ];
    let line = [logged("", "cannot renew the lease of acme/payroll")];
    for theirs in [&line[..], &helper] {
        let found =
            explanations(&failed_stage(&[std::slice::from_ref(&ours), theirs].concat(), true));
        assert!(found.iter().any(|found| found.events[0].kind == "resolved"));
        for (found, has_recording) in found.iter().flat_map(|found| [(found, true), (found, false)])
        {
            let mut found = found.clone();
            assert!(found.events[0].summary.contains("payroll"), "{found:?}");
            found.recordings.retain(|_| has_recording);
            let is_failure = found.events[0].kind == "failed";
            let files = bundle(found);
            for (name, text) in &files {
                assert!(!text.contains("payroll") && !text.contains("lvchange"), "{name}: {text}");
                assert!(!is_failure || text.contains("cannot attach vol-1"), "{name}: {text}");
            }
            assert_eq!(files.len(), 2 + usize::from(has_recording));
        }
    }
}

#[test]
fn a_summary_that_quotes_the_calls_own_line_stays() {
    let during = [logged("", "renewing acme/payroll"), logged("vol-1", "cannot attach vol-1")];
    let found = explanations(&failed_stage(&during, false)).remove(0);
    let summary = found.events[0].summary.clone();
    let event: api::Event = serde_json::from_str(&bundle(found)["events.jsonl"]).unwrap();
    assert!(summary.contains("cannot attach vol-1") && event.summary == summary, "{event:?}");
}

#[test]
fn keys_and_files_that_were_stored_are_in_no_file_and_the_cause_stays() {
    const KEY: &str = "Bv7Nq2Xk9Lz4Wm8Tr3Yp";
    const ID: &str = "vol-0a1b2c3d4e5f67890";
    let error = format!(
        "login to vol-1 with {KEY} failed; open /k/plugins/kubernetes.io/csi/d/h/globalmount/judy.pdf: input/output error"
    );
    let process = json!({"id": 7, "pid": 70, "mount_namespace": 1});
    let action = json!({"exec": {"program": "vendorctl", "args": ["vol-1", KEY]}});
    let during = [
        logged("vol-1", &format!("vol-1: map[passphrase:<redacted> horse staple] {KEY}")),
        json!({"is": "step_began", "step": 5, "process": process, "plugin": 2, "action": action}),
        json!({"is": "step_ended", "step": 5, "ending": {"exited": 5}, "output": error}),
    ];
    let run = failed_stage(&during, true).replace("internal error", &error).replace("vol-1", ID);
    let found = explanations(&run);
    assert!(
        found[0].recordings[0].contains(KEY) && json!(found[0].events).to_string().contains(KEY)
    );
    for found in found {
        let event = found.events[0].clone();
        let files = bundle(found);
        for (name, text) in &files {
            assert!(
                [KEY, "judy", "horse"].iter().all(|lost| !text.contains(lost)),
                "{name}: {text}"
            );
            let shown = format!("login to {ID} with <redacted> failed");
            assert!(event.kind != "failed" || text.contains(&shown), "{name}: {text}");
        }
        assert!(replays_to(&files[&format!("{}.recording", event.incident)], &event.cause));
    }
}

fn replays_to(recording: &str, cause: &str) -> bool {
    let mut gives_cause = false;
    replay::replay(recording.as_bytes(), |event| gives_cause |= event.cause == cause).unwrap();
    gives_cause
}

#[test]
fn a_bundle_of_the_corpus_loses_what_timing_links_and_otherwise_keeps_its_cause() {
    const EVENTS_PER_RUN: usize = 3;
    let is_by_timing = |event: &api::Event| {
        event.steps.iter().any(|step| step.link == "timing")
            || event.summary.contains("cannot tell which of these steps")
    };
    let (mut cleaned, mut lost_causes) = (0, Vec::new());
    for file in glob::glob("../agent-core/tests/corpus/*/*.recording").unwrap().flatten() {
        let run = std::fs::read_to_string(&file).unwrap();
        for found in explanations(&run).into_iter().take(EVENTS_PER_RUN) {
            cleaned += usize::from(is_by_timing(&found.events[0]));
            let cause = found.events[0].cause.clone();
            let stored = found.recordings.first().map(|json| serde_json::from_str(json).unwrap());
            let stored = stored.map_or(Vec::new(), |recording: Recording| recording.lines);
            let files = bundle(found);
            // A subPath of the corpus.
            assert!(files.values().all(|text| !text.contains("mount/app.conf")), "{files:?}");
            let mut events: Vec<api::Event> = Vec::new();
            for (_, text) in files.iter().filter(|(name, _)| name.ends_with(".recording")) {
                replay::replay(text.as_bytes(), |event| events.push(event)).unwrap();
                let is_whole = text.lines().count() >= stored.len();
                if is_whole && events.iter().all(|event| event.cause != cause) {
                    let unmasked: String = stored.iter().map(|line| format!("{line}\n")).collect();
                    if replays_to(&unmasked, &cause) {
                        lost_causes.push(format!("{}: {cause}", file.display()));
                    }
                }
            }
            events.push(serde_json::from_str(&files["events.jsonl"]).unwrap());
            let stray = events.iter().find(|event| is_by_timing(event));
            assert!(stray.is_none(), "{}: {:?}", file.display(), stray.map(|event| &event.steps));
        }
    }
    assert!(lost_causes.is_empty(), "{lost_causes:#?}");
    assert!(cleaned > 20, "{cleaned}");
}
