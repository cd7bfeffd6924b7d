//! What takes minutes on a node, on the engine's own clock.

use std::time::Duration;

use mountscope::api::Event;
use mountscope::correlate::{Engine, Output};
use mountscope::model::observation::Settings;
use mountscope::model::time::nanos;
use serde_json::{Value, json};

const STAGING: &str = "/k/plugins/kubernetes.io/csi/d/h/globalmount";
const NOMADS: &str = "/local/csi/staging/prod/db/rw-file-system-single-node-writer";
const NEW_YEAR: u64 = 1_798_761_600_000_000_000;

/// A node of which every survey finds nothing.
struct Node {
    engine: Engine,
    now: u64,
    calls: u64,
    events: Vec<Event>,
}

impl Node {
    fn new() -> Self {
        let settings =
            Settings { node: "n".into(), stall_after: Duration::from_secs(30), minimal: false };
        let mut node = Self { engine: Engine::new(settings), now: 1, calls: 0, events: Vec::new() };
        node.see(json!({"is": "clock", "unix_nanos": NEW_YEAR}));
        node.see(json!({"is": "plugin_found", "plugin": 1, "socket": "/k/plugins/d/csi.sock"}));
        node.see(json!({"is": "plugin_named", "plugin": 1, "driver": "d"}));
        node
    }

    fn see(&mut self, mut observation: Value) {
        observation["at"] = self.now.into();
        self.engine.handle(serde_json::from_value(observation).unwrap());
        for output in self.engine.outputs() {
            match output {
                Output::Event(report) => self.events.push(report.event),
                Output::Ask(subject, _) => {
                    self.see(json!({"is": "answered", "subject": subject, "facts": {}}))
                }
                _ => {}
            }
        }
    }

    fn wait(&mut self, seconds: u64) {
        let until = self.now + nanos(Duration::from_secs(seconds));
        while let Some(due) = self.engine.next_timer().filter(|due| due.0 <= until) {
            self.now = self.now.max(due.0);
            self.see(json!({"is": "tick"}));
        }
        self.now = until;
    }

    fn stage(&mut self, path: &str) -> u64 {
        self.calls += 1;
        let caller = json!({"id": 1, "pid": 1, "mount_namespace": 1});
        let request = json!({"volume_id": "v", "path": path});
        self.see(json!({"is": "call_began", "call": self.calls, "plugin": 1, "method": "NodeStageVolume", "caller": caller, "request": request}));
        self.calls
    }

    fn reply(&mut self, call: u64, code: u8) {
        self.see(json!({"is": "call_ended", "call": call, "outcome": {"replied": {"code": code}}}));
    }

    fn fail(&mut self, path: &str) {
        let call = self.stage(path);
        self.reply(call, 13);
    }

    fn lines(&self) -> Vec<(&str, &str, u32)> {
        self.events.iter().map(|event| (&*event.kind, &*event.reason, event.attempts)).collect()
    }
}

#[test]
fn retries_give_a_reminder_every_five_minutes_and_end_ten_minutes_after_the_last() {
    let mut node = Node::new();
    for _ in 0..7 {
        node.fail(STAGING);
        node.wait(122);
    }
    node.wait(470);
    assert_eq!(node.lines(), [("failed", "", 1), ("failed", "", 4), ("failed", "", 7)]);
    node.wait(20);
    assert_eq!(node.lines()[3..], [("resolved", "no_retry", 7)]);
    assert_eq!(node.engine.next_timer(), None, "an idle engine keeps no timer");
}

#[test]
fn under_nomad_an_hours_back_off_does_not_end_the_incident() {
    let mut node = Node::new();
    node.fail(NOMADS);
    node.wait(3660);
    assert_eq!(node.lines(), [("failed", "", 1)]);
    node.wait(1800);
    assert_eq!(node.lines()[1..], [("resolved", "no_retry", 1)]);
}

#[test]
fn a_call_with_no_deadline_stays_an_incident_for_as_long_as_it_hangs() {
    let mut node = Node::new();
    let call = node.stage(STAGING);
    node.wait(29);
    assert_eq!(node.lines(), []);
    node.wait(3600);
    assert!(
        node.events.iter().all(|event| event.cause == "plugin_stalled" && event.kind == "stalled")
    );
    assert!((11..=13).contains(&node.events.len()), "{:?}", node.lines());
    node.reply(call, 0);
    assert_eq!(node.lines().last(), Some(&("resolved", "succeeded", 1)));
}

#[test]
fn a_step_of_the_wall_clock_changes_dates_and_no_duration() {
    let mut node = Node::new();
    node.stage(STAGING);
    node.wait(10);
    node.see(json!({"is": "clock", "unix_nanos": NEW_YEAR + nanos(Duration::from_hours(24))}));
    node.wait(19);
    assert_eq!(node.lines(), []);
    node.wait(2);
    let event = &node.events[0];
    assert_eq!(
        (&*event.time, event.call.as_ref().unwrap().seconds),
        ("2027-01-02T00:00:20.000Z", Some(30.0))
    );
}
