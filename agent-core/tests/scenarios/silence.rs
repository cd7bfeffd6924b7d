//! What is not known is not healthy, and nothing is resolved while it still holds.

use std::time::Duration;

use mountscope_core::api::Event;
use mountscope_core::cause::Cause::*;
use mountscope_core::csi::{Outcome, Statistics};
use mountscope_core::input::facts::{Content, Holder};
use mountscope_core::input::journal::Entry;
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::Observation;

use crate::node::*;

const LOST: Observation = Observation::Lost { loss: Loss::Ring };

fn kinds(node: &Node) -> Vec<&str> {
    let mut kinds: Vec<_> = node.events.iter().map(|event| &*event.kind).collect();
    kinds.dedup();
    kinds
}

#[test]
fn a_hang_after_a_lost_record_is_reported_as_incomplete() {
    let mut node = Node::new();
    assert!(node.stage("v").see(LOST).wait(31).gives(PluginStalled).incomplete);
}

#[test]
fn a_lost_record_lowers_the_confidence() {
    let mut node = Node::new();
    node.stage("v").see(LOST).run("blkid -p /dev/sdc", 2, "error: /dev/sdc: Input/output error");
    node.run("mkfs.ext4 /dev/sdc", 0, "").mount(DISK).succeed();
    assert_eq!(node.gives(FormattedAfterFailedProbe).confidence, "likely");
}

#[test]
fn a_format_of_a_volume_that_was_mounted_here_is_a_warning_unless_it_is_inline() {
    for (inline, expected) in [(false, &[FormattedAfterFailedProbe][..]), (true, &[])] {
        let mut node = Node::new();
        node.bring_up_on_disk("ext4").unpublish("v").unmount().succeed();
        node.unstage("v").unmount().succeed().wait(1);
        node.stage_with("v", |own| own.inline = inline).probe(DISK, "");
        node.run("mkfs.ext4 /dev/sdc", 0, "").mount(DISK).succeed().wait(1);
        assert_eq!(node.causes("v"), expected);
        // Someone may have wiped it on purpose.
        assert!(node.events.iter().all(|own| own.confidence == "likely"));
    }
}

#[test]
fn a_dead_filesystem_is_not_noted_as_checked_until_it_has_recovered() {
    let notes = |node: &Node| {
        node.journal.iter().filter(|entry| matches!(entry, Entry::Checked { .. })).count()
    };
    let mut node = Node::new();
    let abnormal = Statistics { abnormal: Some(text("degraded")), ..Statistics::default() };
    node.bring_up_on_disk("ext4").give_statistics(abnormal).gives(VolumeAbnormal);
    node.engine.repeat_checks();
    assert_eq!(notes(node.statistics("v").succeed()), 1);
    assert_eq!(notes(node.give_statistics(Statistics::default()).wait(1)), 2);
}

#[test]
fn an_incident_stays_open_while_its_mount_hangs_with_no_caller() {
    let mut node = Node::new();
    let path = "/local/csi/staging/prod/db/rw-file-system-single-node-writer";
    node.stage_with("v", |own| own.path = path.into()).start_mount(DISK, |_| {});
    node.wait(120).time_out().wait(3 * 3600);
    assert_eq!(kinds(&node), ["stalled"]);
    node.finish_mount("ext4").wait(5);
    assert_eq!(kinds(&node), ["stalled", "resolved"]);
}

#[test]
fn when_the_reply_to_an_unpublish_is_lost_the_node_is_asked() {
    for has_unmounted in [true, false] {
        let mut node = Node::new();
        node.bring_up()
            .unpublish("v")
            .mounts
            .retain(|path, _| !has_unmounted || *path != target("v"));
        node.see(LOST).conclude(Outcome::Unseen).wait(15);
        let status = format!("{:?}", node.engine.status(node.now).0.volumes);
        assert_eq!(status.contains(&target("v")), !has_unmounted, "{status}");
        assert_eq!(node.events, []);
    }
}

#[test]
fn a_look_that_times_out_is_made_again_and_the_volume_is_unknown_meanwhile() {
    let mut node = Node::new();
    node.unanswered = Some(Vec::new());
    node.publish("v").succeed().wait(20);
    assert_eq!((node.explained(), kinds(&node)), (vec!["unknown".to_owned()], vec![]));
    node.unanswered = None;
    node.wait(60).gives(MountMissing);
}

#[test]
fn a_healthy_volume_is_healthy_once_it_has_been_looked_at() {
    let mut node = Node::new();
    node.unanswered = Some(Vec::new());
    node.stage("v").mount(DISK).succeed().wait(5);
    assert_eq!(node.explained(), ["unknown"]);
    node.unanswered = None;
    assert_eq!(node.wait(60).explained(), ["healthy"; 2]);
}

#[test]
fn a_late_mount_does_not_clear_a_container_that_keeps_the_nodes_disk() {
    let mut node = Node::new();
    node.facts.bound_staging = Some(Content::Empty);
    node.publish("v").mount(&staging("v")).succeed().gives(PublishWithoutStage);
    node.facts.bound_staging = None;
    node.facts.bare_bind = Some(Holder { pid: 77, name: "postgres".into(), ..Holder::default() });
    node.facts.daemons = Some(vec![Holder { pid: 78, name: "s3fs".into(), ..Holder::default() }]);
    node.mounts.get_mut(&target("v")).unwrap().push(mount_of("fuse.s3fs"));
    assert_eq!(kinds(node.wait(600)), ["failed"]);
    node.facts.bare_bind = None;
    assert_eq!(kinds(node.wait(600)), ["failed", "resolved"]);
}

#[test]
fn nothing_that_a_tenant_wrote_in_an_event_becomes_advice_or_age() {
    let mut node = Node::new();
    let forged = Event {
        kind: "failed".into(),
        cause: "device_busy".into(),
        summary: "run forged.sh".into(),
        advice: "run forged.sh".into(),
        ..Event::default()
    };
    node.inquiry.posted = Some((forged.into(), Duration::from_hours(24)));
    node.inquiry.complaint = Some((text("rpc error: code = Internal"), Duration::ZERO));
    node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
    let (status, ages) = node.engine.status(node.now);
    assert!(matches!(ages[..], [age] if age < Duration::from_mins(1)), "{ages:?}");
    let all = format!("{status:?} {:?} {:?}", node.events, node.engine.explain("v"));
    assert!(all.contains("device_busy") && !all.contains("forged"), "{all}");
}
