//! The laptop's verdicts, from what `explain` fetched on a real cluster.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mountscope_core::api::{Event, Volume};
use mountscope_core::doctor::{Line, Severity};
use mountscope_core::input::cluster::{
    Attachment, ClusterView, Container, NodePlugin, Trouble, fingerprint,
};
use mountscope_core::input::workload::Pod;
use mountscope_core::remote::context::{bring_up_to_date, reach};
use mountscope_core::remote::fleet::Fleet;
use mountscope_core::remote::name::Resource;
use mountscope_core::remote::objects::{Objects, Other};
use mountscope_core::remote::{Question, View, explain, missed_plugin, warnings_wanted};
use mountscope_core::time::unix_seconds;
use serde_json::json;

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

/// Each file with that ending whose name has a dash, with what comes before that.
pub fn labelled(ending: &str) -> Vec<(String, String)> {
    let labelled = |path: PathBuf| {
        let (label, _) = path.file_name()?.to_str()?.strip_suffix(ending)?.split_once('-')?;
        Some((label.to_owned(), std::fs::read_to_string(&path).unwrap()))
    };
    std::fs::read_dir(format!("{CORPUS}/cluster"))
        .unwrap()
        .filter_map(|entry| labelled(entry.unwrap().path()))
        .collect()
}

#[test]
fn each_view_gives_the_cause_in_its_name_with_a_remedy() {
    let views = labelled(".view");
    assert!(views.len() > 30);
    for (cause, text) in views.iter().filter(|(label, _)| label != "reach") {
        let (question, view): (Question, View) = serde_json::from_str(text).unwrap();
        let events = explain(&view, &question).events;
        assert!(
            events.iter().any(|event| event.cause == *cause && !event.remedy.is_empty()),
            "{cause}: {events:#?}"
        );
        assert!(events.iter().all(|event| event.kind != "healthy"), "{cause}: {events:#?}");
    }
}

#[test]
fn the_first_event_tells_a_rollout_a_node_and_a_volume_apart() {
    for (name, reach) in [
        ("rollout", "since its rollout to plugin:v2"),
        ("bad-node", "Only this node fails"),
        ("bad-volume", "Only this volume fails, on both nodes"),
    ] {
        let (question, view) = load(&format!("reach-{name}"));
        let first = &explain(&view, &question).events[0];
        assert!(first.reach.contains(reach), "{first:#?}");
    }
}

#[test]
fn a_start_counts_from_the_pods_creation_and_has_what_is_usual() {
    let (question, view) = load("reach-slow-attacher");
    let start = explain(&view, &question)
        .events
        .into_iter()
        .find(|event| event.operation == "start")
        .unwrap();
    let longest = start.steps.iter().max_by(|a, b| a.seconds().total_cmp(&b.seconds())).unwrap();
    assert!(
        longest.text == "attaching"
            && longest.seconds() > 12.0
            && longest.usual_seconds.unwrap() < 8.0,
        "{start:#?}"
    );
}

#[test]
fn of_a_pods_incidents_the_one_that_blocks_it_comes_first() {
    let (question, mut view) = load("failing_pod");
    let blocker = explain(&view, &question).events.remove(0);
    let other = |(kind, operation): (&str, &str)| Event {
        incident: operation.into(),
        kind: kind.into(),
        operation: operation.into(),
        call: None,
        ..blocker.clone()
    };
    view.lines.splice(
        ..0,
        [("warning", "format"), ("failed", "expand"), ("stalled", "unstage")].map(other),
    );
    let events = explain(&view, &question).events;
    assert_eq!((events.len(), &events[0].incident), (4, &blocker.incident));
}

#[test]
fn a_wait_is_as_long_as_it_is_now() {
    let (question, view) = load("sidecar_too_old-persistentvolumeclaim-fsx-user");
    let mut event = explain(&view, &question).events.remove(0);
    let later = unix_seconds(&event.since).unwrap() + 600;
    bring_up_to_date(&mut event, later);
    assert!(event.summary.contains("has waited 10 min"), "{}", event.summary);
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
    assert_unknown(&load("unused_claim"), &["is Pending, and no pod uses it"]);
    let (question, mut view) = load("unplaced_pod");
    assert_eq!(warnings_wanted(&view, &question).len(), 2);
    let parts = ["Insufficient cpu", "The claim unbound is not bound"];
    assert_unknown(&(question.clone(), view.clone()), &parts);
    (view.objects, view.slice) = Default::default();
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

#[test]
fn a_driver_a_class_and_a_node_are_not_healthy_once_the_plugin_has_left_or_is_waited_for() {
    let (question, mut view) = load("reach-slow-attacher");
    let driver = "slow.example.org";
    (view.lines, view.slice) = Default::default();
    view.fleet.verdicts = [("healthy".to_owned(), 2)].into();
    for (resource, name, driver_of_it) in [
        (Resource::Driver, driver, driver),
        (Resource::Class, "slow", driver),
        (Resource::Node, "worker-1", ""),
    ] {
        let [namespace, name, own, state] = ["", name, driver_of_it, ""].map(String::from);
        let (is_well, findings) = (true, Vec::new());
        let other = Other { resource, namespace, name, driver: own, state, is_well, findings };
        view.objects = Objects { other: Some(other), ..Objects::default() };
        let mut asked = (question.clone(), view.clone());
        assert_eq!(kinds(&asked), ["healthy"], "{resource:?}");
        if !driver_of_it.is_empty() {
            let mut awaited = asked.clone();
            awaited.1.fleet.awaited_drivers.insert(driver.to_owned());
            assert_unknown(&awaited, &["waits for its controller"]);
        }
        let report = &mut asked.1.fleet.nodes.get_mut("worker-1").unwrap().report;
        report.drivers.get_mut(driver).unwrap().is_registered = false;
        assert_unknown(&asked, &["not registered"]);
    }
}

#[test]
fn a_fault_of_a_drivers_controller_is_shown_with_its_remedy_unless_an_incident_has_it() {
    let (question, mut view) = load("failing_pod");
    let incident = explain(&view, &question).events.remove(0);
    let name = incident.volume.as_ref().unwrap().driver.clone();
    let found =
        |check| Line { remedy: incident.remedy.clone(), ..Line::new(check, Severity::Error, "") };
    let findings = Vec::from_iter(
        ["controller_down", &incident.cause].map(found).iter().flat_map(Line::as_event),
    );
    let (resource, driver, [namespace, state]) =
        (Resource::Driver, name.clone(), Default::default());
    let other = Other { resource, namespace, name, driver, state, is_well: false, findings };
    view.objects = Objects { other: Some(other), ..Objects::default() };
    let events = explain(&view, &question).events;
    let shown = Vec::from_iter(events.iter().map(|event| (&*event.kind, &*event.cause)));
    assert_eq!(
        shown,
        [("overview", ""), ("failed", &*incident.cause), ("failed", "controller_down")]
    );
    assert_eq!(events[2].remedy, incident.remedy);
}

#[test]
fn only_a_pending_claim_is_said_to_wait_for_a_pv() {
    let (question, mut view) = load("unused_claim");
    assert_unknown(&(question.clone(), view.clone()), &["waits for a PV"]);
    view.objects.claims[0].phase = "Terminating".into();
    assert!(!explain(&view, &question).events[0].summary.contains("waits"));
}

#[test]
fn a_pod_whose_wait_is_no_incident_yet_is_pointed_to_doctor() {
    let (question, mut view) = load("failing_pod");
    (view.lines, view.slice) = Default::default();
    assert!(explain(&view, &question).events[0].advice.contains("mountscope doctor"));
}

#[test]
fn a_volume_is_not_healthy_while_its_claim_asks_for_more_than_it_has() {
    let (question, mut view) = checked_pod();
    view.objects.claims[0].shortfall = Some(("32Mi".into(), "64Mi".into()));
    let (owed, uid) =
        ("asks for 64Mi, and still has 32Mi", view.objects.pods[0].summary.uid.clone());
    for (reason, part) in [("Unhealthy", "two minutes"), ("VolumeResizeFailed", "no Secret")] {
        let warning =
            json!({"age": {"secs": 1, "nanos": 0}, "reason": reason, "message": "no Secret"});
        view.warnings.insert(uid.clone(), serde_json::from_value(warning).unwrap());
        assert_unknown(&(question.clone(), view.clone()), &[owed, part]);
    }
}

#[test]
fn a_plugins_log_is_wanted_and_shown_only_if_it_has_crashed() {
    let (question, mut view) = load("driver_not_registered-pod-agentless");
    assert_eq!(missed_plugin(&explain(&view, &question).events[0]), None);

    let wait = &mut view.slice.waits[0];
    let trouble = Some(Trouble { last_end: Some(("Error".into(), 1)), ..Trouble::default() });
    let broken = Some(Container { trouble, ..Container::default() });
    let mut plugin = NodePlugin { broken, ..NodePlugin::default() };
    plugin.traits.names.insert(fingerprint(&wait.pod.volumes()[0].driver));
    wait.plugins.push(Pod { plugin: Some(plugin.into()), ..Pod::default() });
    let line = json!({"source": {"pod": "a/plugin"}, "text": "no settings"});
    view.last_words = vec![serde_json::from_value(line).unwrap()];
    let event = explain(&view, &question).events.remove(0);
    assert!(missed_plugin(&event).is_some() && event.steps[0].text == "no settings", "{event:?}");
}

#[test]
fn a_sidecars_error_is_in_the_summary_once_though_it_has_logged_it_too() {
    let (question, mut view) = load("delete_stalled-persistentvolume");
    let answer = &mut view.slice.subjects[0];
    let text = answer.details.events[0].message.clone();
    answer.log = vec![serde_json::from_value(json!({"text": text})).unwrap()];
    let summary = explain(&view, &question).events.remove(0).summary;
    let end = text.rsplit("desc = ").next().unwrap();
    assert_eq!(summary.matches(end).count(), 1, "{summary}");
}

#[test]
fn a_claim_that_a_pod_holds_is_not_said_to_wait_for_the_controller() {
    let (question, view) = load("failing_pod");
    let fleet = Fleet { is_whole: true, ..Fleet::default() };
    let incident = explain(&view, &question).events.remove(0);
    for (cause, is_for_controller) in [("delete_stalled", true), ("deletion_blocked", false)] {
        let [node, operation, cause] = ["", "delete", cause].map(String::from);
        let event = Event { node, operation, cause, ..incident.clone() };
        assert_eq!(reach(&fleet, &event, 0).is_some(), is_for_controller);
    }
}

#[test]
fn a_wait_for_an_attachment_that_has_since_been_made_says_so() {
    for (requested, is_attached) in [(None, true), (Some(u64::MAX), false)] {
        let (question, mut view) = load("failing_pod");
        let mut wait =
            Event { phase: "attach".into(), ..explain(&view, &question).events.remove(0) };
        (wait.call, wait.cause) = (None, "attach_stalled".into());
        let attachment =
            Some(Attachment { node: wait.node.clone(), requested, ..Attachment::default() });
        let (pv, name) = (view.objects.claims[0].pv.clone(), "a".to_owned());
        view.slice.rows.push(ClusterView::Attachment { pv, name, attachment });
        view.lines = vec![wait];
        let event = explain(&view, &question).events.remove(0);
        assert_eq!(event.summary.contains("is attached now"), is_attached, "{event:?}");
    }
}
