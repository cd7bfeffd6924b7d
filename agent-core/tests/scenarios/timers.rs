//! What takes minutes on a node, on the engine's own clock.

use std::time::Duration;

use mountscope_core::csi::Request;
use mountscope_core::incidents::search::Search;
use mountscope_core::input::observation::Observation;
use mountscope_core::time::nanos;

use crate::node::*;

pub fn under_nomad(request: &mut Request) {
    request.path = "/local/csi/staging/prod/db/rw-file-system-single-node-writer".into();
}

fn lines(node: &Node) -> Vec<(&str, &str, u32)> {
    node.events.iter().map(|event| (&*event.kind, &*event.reason, event.attempts)).collect()
}

#[test]
fn retries_give_a_reminder_every_five_minutes_and_end_ten_minutes_after_the_last() {
    let mut node = Node::new();
    for _ in 0..7 {
        node.stage("v").fail();
        node.wait(122);
    }
    node.wait(470);
    assert_eq!(lines(&node), [("failed", "", 1), ("failed", "", 4), ("failed", "", 7)]);
    node.wait(20);
    assert_eq!(lines(&node)[3..], [("resolved", "no_retry", 7)]);
    assert_eq!(node.engine.next_timer(), None, "an idle engine keeps no timer");
}

#[test]
fn under_nomad_the_first_back_offs_are_one_incident_and_a_stopped_job_ends_it_in_minutes() {
    let mut node = Node::new();
    for back_off in [30, 60, 120, 240, 260] {
        node.stage_with("v", under_nomad).fail().wait(back_off);
    }
    assert!(lines(&node).iter().all(|(kind, ..)| *kind == "failed"), "{:?}", lines(&node));
    assert_eq!(lines(node.wait(20)).last(), Some(&("resolved", "no_retry", 5)));
}

#[test]
fn a_call_with_no_deadline_stays_an_incident_for_as_long_as_it_hangs() {
    let mut node = Node::new();
    node.stage("v");
    node.wait(29);
    assert_eq!(lines(&node), []);
    node.wait(3600);
    assert!(
        node.events.iter().all(|event| event.cause == "plugin_stalled" && event.kind == "stalled")
    );
    assert!((11..=13).contains(&node.events.len()), "{:?}", lines(&node));
    node.mount(DISK).succeed();
    assert_eq!(lines(&node).last(), Some(&("resolved", "succeeded", 1)));
}

#[test]
fn a_step_of_the_wall_clock_changes_dates_and_no_duration() {
    let mut node = Node::new();
    node.stage("v");
    node.wait(10);
    node.see(Observation::Clock { unix_nanos: NEW_YEAR + nanos(Duration::from_hours(24)) });
    node.wait(19);
    assert_eq!(lines(&node), []);
    node.wait(2);
    let event = &node.events[0];
    assert_eq!(
        (&*event.time, event.call.as_ref().unwrap().seconds.map(f64::round)),
        ("2027-01-02T00:00:20.000Z", Some(30.0))
    );
}

#[test]
fn a_log_shows_the_last_state_of_an_incident_though_the_clock_was_set_back_before_it() {
    let set_back = |node: &mut Node, hours| {
        node.see(Observation::Clock { unix_nanos: NEW_YEAR - nanos(Duration::from_hours(hours)) });
    };
    let shown = |node: &Node| {
        let mut search = Search::new([]);
        node.events.iter().rev().for_each(|event| search.add(event));
        search.events().into_iter().map(|event| event.kind).collect::<Vec<_>>()
    };
    let mut node = Node::new();
    node.stage("v").fail().wait(1);
    set_back(&mut node, 1);
    node.stage("v").mount(DISK).succeed().unstage("v").unmount().succeed().wait(1);
    assert_eq!(shown(&node), ["resolved"]);
    set_back(&mut node, 2);
    node.stage("v").fail().wait(1);
    assert_eq!(shown(&node), ["failed"]);
}
