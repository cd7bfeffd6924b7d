//! What a plugin logs and waits for, when it runs no helper that tells.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::Code;
use mountscope_core::ids::Worker;
use mountscope_core::input::facts::{Connection, Disk, Holder};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::step::{Action, Effect, Ending, Syscall};

use crate::node::*;

const REFUSAL: &str = "E1225 10:00:00.000001 7 node.go:10] the array said: 403 Forbidden";

fn logged(node: &Node, volume: &str) -> Vec<String> {
    let steps = node.events_of(volume).flat_map(|event| &event.steps);
    steps.filter(|step| step.r#type == "plugin_log").map(|step| step.text.clone()).collect()
}

#[test]
fn the_reason_that_the_plugin_logged_is_a_step_and_can_be_the_cause() {
    let mut node = Node::new();
    let event = node.stage("v").plugin_logs(REFUSAL).fail().gives(AccessDenied);
    assert_eq!(event.confidence, "likely");
    assert_eq!(logged(&node, "v"), [REFUSAL]);
}

#[test]
fn a_complaint_that_the_plugin_got_past_is_not_the_cause() {
    let mut node = Node::new();
    node.stage("v").plugin_logs(REFUSAL).probe(DISK, "TYPE=ext4").fail().gives(PluginError);
}

#[test]
fn a_complaint_is_not_the_cause_if_the_plugin_says_that_it_goes_on_or_rejects_the_request() {
    let mut node = Node::new();
    node.stage("v").plugin_logs("no multipath map found, falling back to one path");
    node.fail().gives(PluginError);
    let mut node = Node::new();
    node.stage("v").plugin_logs("no multipath map found");
    node.reply(Code::INVALID_ARGUMENT, "the tier must be gold or silver").gives(BadParameter);
}

#[test]
fn another_calls_line_is_not_evidence() {
    let mut node = Node::new();
    let task = node.stage("v").mention(Worker::Goroutine(1)).switch(Task::default());
    node.stage("w").mention(Worker::Goroutine(2)).plugin_logs(REFUSAL).switch(task);
    node.fail().gives(PluginError);
    assert_eq!(logged(&node, "v"), [""; 0]);
}

#[test]
fn of_a_long_log_the_gravest_lines_are_kept() {
    let mut node = Node::new();
    node.stage("v").plugin_logs(REFUSAL);
    for _ in 0..50 {
        node.plugin_logs("I1225 10:00:00.000002 7 node.go:20] cleaning up");
    }
    let lines = logged(node.fail().wait(1), "v");
    assert!(lines.len() <= 6 && lines[0] == REFUSAL, "{lines:?}");
}

#[test]
fn a_connection_that_gets_no_answer_is_named_and_an_open_one_is_only_listed() {
    for (is_unanswered, cause) in [(true, ServerUnreachable), (false, PluginStalled)] {
        let (mut node, peer) = (Node::new(), "192.0.2.7:8443".parse().unwrap());
        node.facts.connections = vec![Connection { peer, step: None, is_unanswered }];
        assert_quotes(node.stage("v").wait(31).gives(cause), "192.0.2.7:8443");
    }
}

#[test]
fn errors_of_libraries_and_clouds_are_understood() {
    for (error, cause) in [
        ("exec: \"\": executable file not found in $PATH", HelperMissing),
        ("operation error STS: AssumeRole, StatusCode: 403, api error AccessDenied", AccessDenied),
        ("rpc error: code = InvalidArgument desc = pool is empty", BadParameter),
        ("dial tcp 192.0.2.7:443: connect: connection refused", ServerUnreachable),
        ("googleapi: Error 429: rateLimitExceeded", BackendError),
        ("NoSuchBucket: status code: 404", ShareMissing),
        ("metadata store: WRONGPASS invalid username-password pair", AccessDenied),
        ("cannot list the bucket inputs: Forbidden", AccessDenied),
        ("the disk is still published on another node", VolumeLockedElsewhere),
    ] {
        Node::new().stage("v").reply(Code::INTERNAL, error).gives(cause);
    }
}

#[test]
fn a_login_that_brings_another_lun_than_the_volumes_is_device_missing() {
    for (lun, cause) in [(1, DeviceMissing), (2, PluginError)] {
        let (mut node, target) = (Node::new(), "iqn.2026-12.example:array");
        let disk = Disk { target: target.into(), lun: Some(lun), ..Disk::default() };
        node.facts.disks = Some(vec![disk]);
        node.stage_with("v", |own| own.lun = Some(2));
        node.run(&format!("iscsiadm -m node -T {target} --login"), 0, "").fail().gives(cause);
    }
}

#[test]
fn a_listing_of_sessions_does_not_hide_the_login_that_failed_before_it() {
    let mut node = Node::new();
    node.stage("v").run("iscsiadm -m node --login", 19, "").run("iscsiadm -m session", 21, "");
    node.reply(Code::INTERNAL, "timeout waiting for device /dev/disk/by-path/a")
        .gives(SessionFailed);
}

#[test]
fn a_disk_that_lvm_cannot_scan_is_not_the_volumes() {
    let output = "/dev/sdc: read failed after 0 of 4096 at 0: Input/output error\n\
                  Volume group \"data\" has insufficient free space (10 extents)";
    let mut node = Node::new();
    node.stage("v").run("lvcreate -L 1g data", 5, output).reply(Code::INTERNAL, output);
    node.gives(BackendError);
}

#[test]
fn a_daemon_that_fails_just_after_the_reply_never_served_and_a_later_one_left_a_stale_mount() {
    for (seconds, cause) in [(1, DaemonFailed), (60, StaleMount)] {
        let mut node = Node::new();
        node.facts.daemons =
            Some(vec![Holder { pid: 77, name: "goofys".into(), ..Holder::default() }]);
        node.stage_as("fuse").start(&format!("goofys bucket {}", staging("v")));
        node.start_mount("bucket", |_| {}).finish_mount("fuse").succeed().wait(seconds);
        node.end(Ending::Exited(1), "init failed").facts.daemons = Some(Vec::new());
        node.see(Observation::DaemonExited { pid: 77 }).wait(6).gives(cause);
    }
}

#[test]
fn a_daemon_that_fails_with_a_connection_that_only_the_plugin_still_has_never_served() {
    for (holder, causes) in [(PLUGIN.pid, &[DaemonFailed][..]), (77, &[])] {
        let mut node = Node::new();
        node.facts.daemons = Some(vec![Holder { pid: holder, ..Holder::default() }]);
        let (name, effect) = ("mount".into(), Effect::Mount);
        let (target, fstype) = (text(&staging("v")), text("fuse"));
        let mount = Syscall { name, effect, target, fstype, ..Syscall::default() };
        node.stage_as("").begin(Action::Syscall(mount)).end(Ending::Returned, "");
        node.mounts.insert(staging("v"), vec![mount_of("fuse")]);
        node.run("mount-s3 bucket /dev/fd/3", 1, "init failed").succeed().wait(10);
        assert_eq!(node.causes("v"), causes);
    }
}
