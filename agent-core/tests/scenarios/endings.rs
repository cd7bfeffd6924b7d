//! An incident ends when evidence shows its fault gone: no sooner, and no later.

use std::time::Duration;

use mountscope_core::cause::Cause;
use mountscope_core::csi::{Code, Statistics};
use mountscope_core::incidents::search::Search;
use mountscope_core::input::journal::Entry;
use mountscope_core::input::observation::Observation;
use mountscope_core::input::step::Ending;
use mountscope_core::input::workload::PodState;
use mountscope_core::output::Output;
use mountscope_core::remote::context::bring_up_to_date;
use mountscope_core::time::unix_seconds;
use nix::errno::Errno::EDOM;

use crate::node::*;
use crate::timers::under_nomad;

const HOUR: u64 = 3600;
const FAILED_PRECONDITION: Code = Code(9);
const LARGER: u64 = 256 << 20;

/// The kinds that a reader of these lines is shown, with or without the journal's.
fn from_log(node: &Node, with_journal: bool) -> Vec<String> {
    let mut search = Search::new(["v".to_owned()]);
    let saved =
        node.journal.iter().filter(|entry| with_journal && !matches!(entry, Entry::Open(_)));
    node.events.iter().chain(saved.filter_map(Entry::event)).for_each(|event| search.add(event));
    search.events().into_iter().map(|event| event.kind).collect()
}

fn open(node: &Node) -> usize {
    node.engine.incidents().all().count()
}

fn format_over_data(node: &mut Node) -> &mut Node {
    node.stage("v").run("blkid -p /dev/sdc", 2, "error: /dev/sdc: Input/output error");
    node.run("mkfs.ext4 /dev/sdc", 0, "")
}

#[test]
fn a_stall_that_outlasts_a_restart_ends_when_its_mount_is_seen() {
    let mut node = Node::new();
    node.stage("v").start_mount(DISK, |_| {}).wait(31).restart(false);
    assert!(node.wait(40).ends().is_empty());
    node.mounts.insert(staging("v"), vec![mount_of("ext4")]);
    assert_eq!(node.wait(7).ends(), ["succeeded"]);
}

#[test]
fn a_stall_that_had_mounted_before_a_restart_ends_with_the_publish_that_follows() {
    let mut node = Node::new();
    node.stage("v").mount(DISK).start("resize2fs /dev/sdc").wait(31).restart(false);
    assert!(node.wait(40).ends().is_empty());
    assert_eq!(node.publish("v").mount(&staging("v")).succeed().ends(), ["succeeded"]);
}

#[test]
fn what_a_failed_stage_has_mounted_is_not_the_fault_of_the_unstage_before_it() {
    let mut node = Node::new();
    node.stage("v").mount(DISK).succeed().unstage("v").unmount().succeed();
    node.stage("v").mount(DISK).fail().wait(60);
    assert_eq!(node.causes("v"), [Cause::PluginError]);
}

#[test]
fn a_failure_that_is_not_retried_stops_paging_and_is_still_explained_until_it_succeeds() {
    let mut node = Node::new();
    node.stage_with("v", under_nomad).fail().wait(HOUR);
    assert_eq!((node.ends(), open(&node)), (vec!["no_retry"], 0));
    assert_eq!([node.explained(), from_log(&node, false)], [["failed"], ["failed"]]);
    let summary = node.engine.explain("v").events.remove(0).summary;
    assert!(summary.ends_with("nothing has been tried since."), "{summary}");

    assert_eq!(node.restart(false).wait(10).explained(), ["failed"]);
    assert_eq!((open(&node), from_log(&node, true)), (0, vec!["failed".to_owned()]));
    node.stage_with("v", under_nomad).mount(DISK).succeed();
    assert_eq!(node.ends(), ["succeeded"]);
    assert!(![node.explained(), from_log(&node, true)].concat().contains(&"failed".to_owned()));
}

#[test]
fn a_lost_filesystem_stops_paging_and_is_explained_for_good() {
    let mut node = Node::new();
    format_over_data(&mut node).mount(DISK).succeed().publish("v").mount(&staging("v")).succeed();
    assert_eq!(node.wait(2 * HOUR).ends(), ["no_retry"]);
    assert_eq!(open(&node), 0);
    for _ in 0..2 {
        for kinds in [node.explained(), from_log(&node, true)] {
            assert!(kinds[0] == "warning" && !kinds.contains(&"resolved".to_owned()), "{kinds:?}");
        }
        node.restart(true).discover("v").wait(HOUR);
    }
}

#[test]
fn a_short_volume_is_an_incident_for_exactly_as_long_as_it_is_short() {
    for is_older_than_the_agent in [false, true] {
        let mut node = Node::new();
        node.is_deaf = is_older_than_the_agent;
        node.bring_up_on_disk("ext4").is_deaf = false;
        node.expand("v", LARGER).succeed().gives(Cause::NotExpanded);
        let usage = || Statistics { total_bytes: 55 << 20, ..Statistics::default() };
        node.give_statistics(usage()).wait(HOUR).restart(false).wait(HOUR).give_statistics(usage());
        assert_eq!(node.wait(60).explained(), ["failed"]);
        node.attach(DISK).bytes = LARGER;
        node.task.is_outside_plugin = true;
        assert_eq!(node.run("resize2fs /dev/sdc", 0, "").wait(60).ends(), ["cleared"]);
    }
}

#[test]
fn statistics_do_not_make_good_a_resize_that_failed() {
    let usage = |total_bytes| Statistics { total_bytes, ..Statistics::default() };
    let mut node = Node::new();
    node.bring_up_on_disk("ext4").restart(false).discover("v").wait(2).attach(DISK).bytes = LARGER;
    node.expand("v", LARGER).run("resize2fs /dev/sdc", 1, "").succeed().gives(Cause::NotExpanded);
    assert!(node.give_statistics(usage(55 << 20)).wait(60).ends().is_empty());
    assert_eq!(node.give_statistics(usage(230 << 20)).wait(60).ends(), ["cleared"]);
}

#[test]
fn a_refused_expansion_stays_open_until_the_volume_has_grown_or_is_unmounted() {
    let refused = || {
        let mut node = Node::new();
        node.bring_up_on_disk("ext4").attach(DISK).bytes = LARGER;
        node.expand("v", LARGER).reply(FAILED_PRECONDITION, "the volume is in use");
        node.wait(HOUR).restart(false).wait(HOUR);
        assert_eq!((open(&node), node.ends().len()), (1, 0));
        node
    };
    assert_eq!(
        refused().expand("v", LARGER).run("resize2fs /dev/sdc", 0, "").succeed().ends(),
        ["succeeded"]
    );
    assert_eq!(
        refused().unpublish("v").unmount().succeed().unstage("v").unmount().succeed().ends(),
        ["workload_gone"]
    );
}

#[test]
fn an_open_incident_is_posted_again_before_kubernetes_forgets_its_event() {
    let mut node = Node::new();
    node.pod(&[("v", "v")], |pod| pod.state = PodState::Started);
    node.bring_up_on_disk("ext4").expand("v", LARGER).succeed();
    assert_eq!((node.posts, node.wait(HOUR).posts), (1, 2));
}

#[test]
fn an_event_from_before_a_busy_node_answered_is_posted_again_with_what_it_showed() {
    let blank: fn(&mut Node) -> &mut Node =
        |node| node.stage_with("v", |request| request.read_only = true).probe(DISK, "").fail();
    let unexplained: fn(&mut Node) -> &mut Node =
        |node| node.stage("v").fail_mount(DISK, EDOM).fail();
    for attempt in [blank, unexplained] {
        let mut node = Node::new();
        node.register(&["d"]).pod(&[("v", "v")], |_| {}).unanswered = Some(Vec::new());
        let without_facts = attempt(&mut node).wait(3).posts;
        assert!(without_facts > 0);
        assert_eq!(node.answer_all().posts, 2 * without_facts);
        assert_eq!(attempt(&mut node).wait(3).posts, 2 * without_facts);
    }
}

#[test]
fn a_volumes_incident_ends_with_its_unstage_though_the_socket_goes_at_once() {
    let mut node = Node::new();
    node.bring_up_on_disk("xfs")
        .log("XFS (sdc): Filesystem has been shut down due to log error (0x2).");
    node.gives(Cause::FilesystemAborted);
    node.unpublish("v").unmount().succeed().unanswered = Some(Vec::new());
    node.unstage("v").unmount().succeed().see(Observation::PluginRemoved { plugin: SOCKET });
    assert_eq!(node.answer_all().wait(3).ends(), ["workload_gone"]);
}

#[test]
fn an_abnormal_volume_is_cleared_after_a_restart_only_by_statistics() {
    let mut node = Node::new();
    node.settings.stall_after = Duration::from_secs(3);
    let abnormal = Statistics { abnormal: Some(text("degraded")), ..Statistics::default() };
    node.bring_up_on_disk("ext4").give_statistics(abnormal).gives(Cause::VolumeAbnormal);
    assert_eq!(node.restart(false).wait(HOUR).explained(), ["failed"]);
    assert!(node.statistics("v").fail().wait(60).ends().is_empty());
    assert_eq!(node.give_statistics(Statistics::default()).wait(1).ends(), ["cleared"]);
}

#[test]
fn errors_that_an_earlier_run_saw_are_cleared_by_io_and_not_by_time() {
    let mut node = Node::new();
    node.bring_up_on_disk("ext4").log("I/O error, dev sdc, sector 8 op 0x1:(WRITE)");
    node.gives(Cause::DeviceIoError);
    assert_eq!(node.restart(false).wait(HOUR).ends(), ["no_retry"]);
    assert_eq!(node.explained(), ["failed"]);
    node.attach(DISK).requests += 100;
    assert_eq!(node.wait(60).ends(), ["no_retry", "cleared"]);
}

#[test]
fn an_incident_that_was_resolved_under_a_new_node_name_stays_resolved() {
    let mut node = Node::new();
    node.stage("v").fail().wait(1).settings.node = "renamed".into();
    node.restart(false).stage("v").fail().stage("v").mount(DISK).succeed();
    assert!(node.restart(false).wait(5).events.is_empty());
}

#[test]
fn a_format_over_data_outlasts_a_kill_of_the_agent_during_its_call() {
    let mut node = Node::new();
    format_over_data(&mut node).wait(4).restart(false).gives(Cause::FormattedAfterFailedProbe);
    let mut search = Search::new(["v".to_owned()]);
    node.journal.iter().filter_map(Entry::event).for_each(|event| search.add(event));
    let formats: Vec<_> =
        search.events().into_iter().filter(|event| event.kind == "format").collect();
    assert!(formats.len() == 1 && formats[0].steps[0].exit_code == Some(0), "{formats:#?}");
}

#[test]
fn a_format_is_saved_with_its_volume_as_it_begins_and_when_the_agent_is_stopped() {
    let volume = |entry: &Entry| entry.event().unwrap().volume.clone().unwrap().id;
    let mut node = Node::new();
    node.stage("v").probe(DISK, "").start("mkfs.ext4 /dev/sdc");
    assert!(
        matches!(&node.journal[..], [entry @ Entry::Formatting { .. }] if volume(entry) == "v")
    );
    assert_eq!(from_log(&node, true), ["format"]);

    node.end(Ending::Exited(0), "").engine.save_all();
    let saved = node.engine.outputs();
    let is_whole = |entry: &Entry| matches!(entry, Entry::Formatted { .. }) && volume(entry) == "v";
    assert!(matches!(&saved[..], [Output::Journal(entry)] if is_whole(entry)));
}

#[test]
fn a_killed_plugin_is_away_for_as_long_as_it_is_now_though_kubelet_lists_it() {
    let mut node = Node::new();
    let is_registered = |node: &Node| node.engine.node_report().drivers["d"].is_registered;
    assert!(is_registered(node.register(&["d"]).bring_up()));
    node.see(Observation::PluginExited { process: PLUGIN.id, ending: Ending::Exited(137) });
    assert!(!is_registered(&node));
    let mut event = node.wait(40).gives(Cause::VolumesOutliveDriver).clone();
    let later = unix_seconds(&event.since).unwrap() + 600;
    bring_up_to_date(&mut event, later);
    assert!(event.summary.contains("for 10 min"), "{}", event.summary);
}
