//! Plays the fault and the near miss in each cause's file.

use mountscope_core::cause::Cause::{self, *};
use mountscope_core::causes::all_where;
use mountscope_core::csi::Code;
use nix::errno::Errno::*;

use crate::node::*;

/// The causes whose fault, or near miss, gives something else than it should.
fn wrong_answers(hit: bool) -> Vec<String> {
    let wrong = |cause: Cause| {
        let mut node = Node::new();
        let of_near_miss = play(cause, &mut node, hit);
        let expected = Vec::from_iter(if hit { Some(cause) } else { of_near_miss });
        let found = node.wait(1).causes("v");
        (found != expected).then(|| format!("{cause}: expected {expected:?}, found {found:?}"))
    };
    all_where(|_| true).filter_map(wrong).collect()
}

#[test]
fn each_fault_gives_its_cause() {
    assert_eq!(wrong_answers(true), [""; 0]);
}

#[test]
fn no_near_miss_gives_the_cause() {
    assert_eq!(wrong_answers(false), [""; 0]);
}

#[test]
fn what_puts_data_at_risk_is_confirmed_when_nothing_was_lost() {
    for cause in all_where(|cause| cause.endangers_data) {
        let mut node = Node::new();
        play(cause, &mut node, true);
        assert_eq!(node.gives(cause).confidence, "confirmed", "{cause}");
    }
}

#[test]
fn what_bypasses_the_volume_endangers_data_and_no_signature_can_page_for_that() {
    let contradictory =
        all_where(
            |cause| if cause.endangers_data { cause.can_be_taught } else { cause.bypasses_volume },
        );
    assert_eq!(Vec::from_iter(contradictory), []);
}

#[test]
fn the_cause_with_the_better_evidence_wins_and_the_other_is_also_possible() {
    let mut node = Node::new();
    node.stage("v").probe(DISK, GPT).start_mount(DISK, |_| {}).refuse(EINVAL);
    let event =
        node.reply(Code::INTERNAL, "it is attached to another node").gives(PartitionedDevice);
    assert_eq!(event.confidence, "confirmed");
    assert_eq!(event.also_possible, ["volume_locked_elsewhere"]);
}
