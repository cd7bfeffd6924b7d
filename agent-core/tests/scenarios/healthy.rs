//! `explain` and the notes in the log agree on when a volume is HEALTHY.

use mountscope_core::csi::{Method, Request};
use mountscope_core::input::journal::Entry;
use mountscope_core::output::Output;

use crate::node::*;

fn is_healthy_note(entry: &Entry) -> bool {
    matches!(entry, Entry::Checked { event } if event.kind == "healthy")
}

/// By `explain`, and by the notes that the agent repeats for a laptop.
fn is_called_healthy(node: &mut Node) -> [bool; 2] {
    node.engine.repeat_checks();
    let is_note = |output: &Output| matches!(output, Output::Journal(it) if is_healthy_note(it));
    [node.explained().contains(&"healthy".into()), node.engine.outputs().iter().any(is_note)]
}

#[test]
fn a_volume_that_was_formatted_over_its_data_is_never_healthy() {
    assert_eq!(is_called_healthy(Node::new().bring_up()), [true; 2]);
    let mut node = Node::new();
    node.stage("v").run("blkid -p /dev/sdc", 2, "error: /dev/sdc: Input/output error");
    node.run("mkfs.ext4 /dev/sdc", 0, "").mount(DISK).succeed();
    node.publish("v").mount(&staging("v")).succeed();
    assert_eq!(is_called_healthy(node.wait(1)), [false; 2]);
    assert_eq!(node.wait(7200).ends(), ["no_retry"]);
    assert_eq!(is_called_healthy(&mut node), [false; 2]);
    assert!(!node.journal.iter().any(is_healthy_note));
}

#[test]
fn another_pods_failure_keeps_a_volume_from_being_healthy_until_it_ends() {
    let path = target("v").replace("/uid/", "/second/");
    let request =
        Request { volume_id: "v".into(), path, staging: staging("v"), ..Request::default() };
    let mut node = Node::new();
    node.bring_up().call(Method::NodePublishVolume, request.clone()).fail().wait(1);
    assert_eq!(is_called_healthy(&mut node), [false; 2]);
    let [event] = &node.engine.explain("uid").events[..] else { panic!("not one event") };
    assert!(event.kind == "unknown" && event.summary.contains(&node.events[0].incident));

    node.journal.clear();
    node.call(Method::NodeUnpublishVolume, request).succeed().wait(3);
    assert!(node.journal.iter().any(is_healthy_note), "{:#?}", node.events);
    assert_eq!(is_called_healthy(&mut node), [true; 2]);
}
