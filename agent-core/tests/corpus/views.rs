//! The laptop's verdicts, from what `explain` fetched on a real cluster.

use std::collections::BTreeSet;

use mountscope_core::api::{Event, Volume};
use mountscope_core::remote::{Question, View, explain, warnings_wanted};

use crate::table::CORPUS;

fn load(name: &str) -> (Question, View) {
    let text = std::fs::read_to_string(format!("{CORPUS}/cluster/{name}.view")).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn kinds((question, view): &(Question, View)) -> Vec<String> {
    explain(view, question).events.into_iter().map(|event| event.kind).collect()
}

#[track_caller]
fn assert_unknown(asked: &(Question, View), parts: &[&str]) {
    assert_eq!(kinds(asked), ["unknown"]);
    let summary = &explain(&asked.1, &asked.0).events[0].summary;
    assert!(parts.iter().all(|part| summary.contains(part)), "{summary}");
}

/// The running pod, with an agent that is ready and has logged a check of its mount.
fn checked_pod() -> (Question, View) {
    let (question, mut view) = load("running_pod");
    let (pod, pv) = (&view.objects.pods[0], view.objects.claims[0].pv.clone());
    let volume =
        Volume { id: "v".into(), pv, pod_uid: pod.summary.uid.clone(), ..Volume::default() };
    let (time, node) = (view.time.clone(), pod.node.clone());
    let (kind, operation) = ("healthy".into(), "use".into());
    view.heard.insert(node.clone());
    view.lines =
        vec![Event { time, node, kind, operation, volume: Some(volume), ..Event::default() }];
    (question, view)
}

/// Of that pod's volume, and of another pod.
fn incident(view: &View, kind: &str, operation: &str, reason: &str) -> Event {
    let note = view.lines[0].clone();
    let volume = note.volume.clone().map(|names| Volume { pod_uid: "other".into(), ..names });
    let [incident, kind, operation, reason] = ["1f", kind, operation, reason].map(String::from);
    Event { incident, kind, operation, reason, volume, ..note }
}

#[test]
fn a_failing_pod_gets_its_incident_and_costs_no_request_for_warnings() {
    let (question, view) = load("failing_pod");
    let [event] = &explain(&view, &question).events[..] else { panic!("not one event") };
    assert_eq!((&*event.kind, &*event.cause), ("failed", "unformatted_read_only"));
    assert_eq!(warnings_wanted(&view, &question), BTreeSet::new());
    assert!(!view.objects.disprove(event) && load("running_pod").1.objects.disprove(event));
}

#[test]
fn an_incident_of_an_earlier_pod_and_claim_with_these_names_is_left_out() {
    let (question, mut view) = load("failing_pod");
    view.objects.pods[0].summary.uid = "later".into();
    view.objects.claims[0].created = "9999".into();
    assert_unknown(&(question, view), &["The pod is Pending", "no open incident"]);
}

#[test]
fn what_has_no_mount_is_unknown_with_kubernetes_last_warnings() {
    assert_unknown(&load("unused_claim"), &["is Pending, and no pod uses it", "no-such-class"]);
    let (question, mut view) = load("unplaced_pod");
    assert_eq!(warnings_wanted(&view, &question).len(), 2);
    let parts = ["FailedScheduling", "The claim unbound is not bound", "no-such-class"];
    assert_unknown(&(question.clone(), view.clone()), &parts);
    view.objects = Default::default();
    view.objects.pv = Some("spare".into());
    assert_unknown(&(question, view), &["The PV has no claim"]);
}

#[test]
fn a_running_pod_is_healthy_only_by_a_ready_agents_check_of_its_own_mount() {
    assert_unknown(&load("running_pod"), &["The pod is Running", "could not be checked"]);
    assert_eq!(kinds(&checked_pod()), ["healthy"]);
    let changed = |change: fn(&mut View)| {
        let (question, mut view) = checked_pod();
        change(&mut view);
        (question, view)
    };
    assert_unknown(&changed(|view| view.heard.clear()), &["could not be checked"]);
    assert_unknown(&changed(|view| view.lines[0].kind = "unknown".into()), &["Checked at"]);
    assert_unknown(&changed(|view| view.objects.pods[0].summary.uid.push('x')), &["does not show"]);
    let has_bad_subpath =
        changed(|view| view.objects.pods[0].waiting = vec!["CreateContainerConfigError".into()]);
    assert_unknown(&has_bad_subpath, &["(CreateContainerConfigError)"]);
}

#[test]
fn a_volume_is_not_healthy_until_each_of_its_incidents_was_seen_to_end() {
    for (kind, operation, reason, expected) in [
        ("warning", "format", "", "warning"),
        ("failed", "publish", "", "unknown"),
        ("resolved", "publish", "no_retry", "unknown"),
        ("resolved", "publish", "succeeded", "healthy"),
    ] {
        let (question, mut view) = checked_pod();
        view.lines.push(incident(&view, kind, operation, reason));
        assert_eq!(kinds(&(question, view)), [expected], "{kind} {operation} {reason}");
    }
}

#[test]
fn a_log_that_is_read_from_a_file_gets_the_same_verdict() {
    let (question, mut view) = checked_pod();
    let names = view.lines[0].volume.as_mut().unwrap();
    (names.namespace, names.pod) = ("judged".into(), "app".into());
    assert_eq!(question.select(&view.lines).events[0].kind, "healthy");
    let mut failure = incident(&view, "failed", "publish", "");
    failure.volume.as_mut().unwrap().pod = "other".into();
    view.lines.insert(0, failure);
    assert_eq!(question.select(&view.lines).events[0].kind, "unknown");
}

#[test]
fn a_neighbours_incident_leaves_a_volume_healthy() {
    let (question, mut view) = checked_pod();
    let volume = Some(Volume { id: "w".into(), pv: "another".into(), ..Volume::default() });
    view.lines.push(Event { volume, ..incident(&view, "failed", "stage", "") });
    assert_eq!(kinds(&(question, view)), ["healthy"]);
}
