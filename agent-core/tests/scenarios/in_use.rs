//! Volumes that fail while they are mounted, and the normal things that look like it.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::{Code, Statistics};
use mountscope_core::input::facts::{Holder, Layer, Mount, Outage, Sleeper, Wait};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::Observation;
use mountscope_core::input::workload::PodState;
use nix::errno::Errno;

use crate::node::*;

const ABORT: &str = "EXT4-fs (sdc): Remounting filesystem read-only";
const WRITE_ERROR: &str = "I/O error, dev sdc, sector 2048 op 0x1:(WRITE)";
const PATH_LOST: &str = " connection1:0: detected conn error (1020)";
const SILENT: &str = "nfs: server files.example not responding, still trying";

fn on_disk(fstype: &str) -> Node {
    let mut node = Node::new();
    node.register(&["d"]).pod(&[("v", "v")], |pod| pod.state = PodState::Started);
    node.bring_up_on_disk(fstype);
    node
}

fn on_nfs() -> Node {
    let mut node = Node::new();
    node.bring_up_as(Mount { server: "files.example".into(), ..mount_of("nfs4") });
    node
}

fn kinds(node: &Node) -> Vec<&str> {
    node.events.iter().map(|event| &*event.kind).collect()
}

#[test]
fn each_filesystem_is_reported_with_its_pod_and_resolves_at_its_unmount() {
    for (fstype, line) in [
        ("ext4", ABORT),
        ("xfs", "XFS (sdc): Filesystem has been shut down due to log error (0x2)."),
        ("btrfs", "BTRFS info (device sdc: state E): forced readonly"),
        ("btrfs", "BTRFS critical (device sdc state E): emergency shutdown"),
    ] {
        let mut node = on_disk(fstype);
        let event = node.log(line).gives(FilesystemAborted);
        let volume = event.volume.as_ref().unwrap();
        assert_eq!(
            [&*event.operation, &volume.pod, &volume.pvc, &volume.device],
            ["use", "db", "claim-v", DISK]
        );
        assert_eq!(node.wait(3600).explained(), ["failed"]);
        node.unpublish("v").unmount().succeed().wait(5);
        assert!(!kinds(&node).contains(&"resolved"), "it is still staged");
        node.unstage("v").unmount().succeed().wait(1);
        assert_eq!(kinds(&node).last(), Some(&"resolved"));
    }
}

#[test]
fn a_full_thin_pool_under_the_device_is_what_came_first() {
    let mut node = Node::new();
    let pool = Layer { name: "dm-2".into(), number: "253:2".into(), is_essential: true, bytes: 0 };
    node.attach(DISK).layers = vec![pool];
    node.bring_up_on_disk("ext4");
    node.log("device-mapper: thin: 253:2: switching pool to out-of-data-space (error IO) mode");
    let event = node.log(WRITE_ERROR).log(ABORT).gives(FilesystemAborted);
    assert!(event.summary.contains("First the storage under it ran out of space"), "{event:#?}");
    assert!(event.advice.starts_with("Grow the thin pool"), "{}", event.advice);
}

#[test]
fn a_storm_of_lines_is_one_event_that_says_when_some_are_missing() {
    let mut node = on_disk("ext4");
    for _ in 0..2000 {
        node.log(WRITE_ERROR);
    }
    let event = node.see(Observation::Lost { loss: Loss::KernelLog }).gives(DeviceIoError);
    assert!(event.incomplete && event.summary.contains("messages are missing"), "{event:#?}");
    assert_eq!(event.steps.len(), 1);
    assert_eq!(kinds(node.wait(20)), ["failed"]);
}

/// Under device-mapper the block layer logs nothing, and a repair would do harm.
#[test]
fn a_block_that_ext4_cannot_read_is_an_io_error_and_no_corruption() {
    let error = "EXT4-fs error (device sdc): ext4_read_inode_bitmap:201: comm dd:";
    on_disk("ext4").log(&format!("{error} Cannot read inode bitmap")).gives(DeviceIoError);
    on_disk("ext4").log(&format!("{error} Corrupt inode bitmap")).gives(FilesystemCorrupt);
}

#[test]
fn io_errors_are_over_only_once_the_device_has_worked_again() {
    let mut node = on_disk("ext4");
    node.log(WRITE_ERROR).gives(DeviceIoError);
    assert_eq!(node.wait(600).explained(), ["failed"]);
    node.log(WRITE_ERROR).wait(1).attach(DISK).requests += 10;
    assert_eq!(node.wait(120).explained(), ["failed"]);
    assert_eq!(kinds(node.wait(600)).last(), Some(&"resolved"));
}

#[test]
fn a_disk_that_is_pulled_is_missing_and_one_that_is_detached_after_the_unmount_is_not() {
    let pull = |node: &mut Node| {
        node.disks.clear();
        node.see(Observation::DisksRemoved { names: vec!["sdc".into()] }).wait(1);
    };
    let mut node = on_disk("ext4");
    pull(&mut node);
    assert_eq!(node.gives(DeviceMissing).operation, "use");

    let mut node = on_disk("ext4");
    node.unpublish("v").unmount().succeed().unstage("v").unmount().succeed();
    pull(node.log(WRITE_ERROR));
    assert_eq!(node.wait(60).causes("v"), []);
}

#[test]
fn a_server_is_unreachable_only_after_more_than_a_moment() {
    let mut node = on_nfs();
    node.log(SILENT).wait(10).log("nfs: server files.example OK");
    node.log("nfs: server other.example not responding, still trying");
    assert_eq!(node.wait(60).causes("v"), []);
    node.log(SILENT).wait(15).gives(ServerUnreachable);
    assert_eq!(kinds(node.log("nfs: server files.example OK").wait(1)), ["failed", "resolved"]);
}

#[test]
fn only_the_last_path_counts() {
    let mut node = Node::new();
    node.attach(DISK).is_remote = true;
    node.bring_up_on_disk("ext4").log(PATH_LOST).wait(60);
    assert_eq!(node.causes("v"), []);
    node.attach(DISK).outage = Some(Outage::Reconnecting);
    node.log(PATH_LOST).wait(16).gives(ServerUnreachable);
    node.attach(DISK).outage = None;
    assert_eq!(kinds(node.wait(60)), ["failed", "resolved"]);
}

#[test]
fn a_filesystem_that_is_made_read_only_on_purpose_is_no_fault() {
    let mut node = on_disk("ext4");
    node.facts.filesystem.is_read_only_below = true;
    node.log("EXT4-fs (sdc): re-mounted 1f ro.").publish("v").succeed();
    assert_eq!(node.wait(60).causes("v"), []);
    node.facts.filesystem.has_errors = true;
    node.publish("v").succeed().gives(FilesystemAborted);
}

#[test]
fn later_calls_on_a_dead_filesystem_belong_to_its_incident() {
    let mut node = on_disk("xfs");
    node.log("XFS (sdc): Filesystem has been shut down due to log error (0x2).").wait(1);
    assert_eq!(node.publish("v").succeed().wait(1).explained(), ["failed"]);
    node.unpublish("v").start_unmount().refuse(Errno::EIO).fail().gives(FilesystemAborted);
    assert_eq!(node.engine.status(node.now).0.incidents.len(), 1);
}

#[test]
fn statistics_must_keep_failing_to_be_reported() {
    let mut node = on_disk("ext4");
    for code in [
        Code::INTERNAL,
        Code::INTERNAL,
        Code::OK,
        Code::INTERNAL,
        Code::UNIMPLEMENTED,
        Code::INTERNAL,
    ] {
        node.statistics("v").reply(code, "").wait(60);
    }
    assert_eq!(node.causes("v"), []);
    assert_eq!(node.statistics("v").fail().gives(VolumeAbnormal).kind, "warning");
    assert_eq!(kinds(node.statistics("v").succeed().wait(1)).last(), Some(&"resolved"));
}

#[test]
fn a_driver_that_calls_a_mounted_volume_not_mounted_is_contradicted() {
    for (complaint, is_contradicted) in
        [("the volume is not mounted", true), ("a replica is lost", false)]
    {
        let mut node = on_disk("ext4");
        node.give_statistics(Statistics {
            abnormal: Some(text(complaint)),
            ..Statistics::default()
        });
        assert_eq!(
            node.gives(VolumeAbnormal).summary.contains("the agent sees it mounted"),
            is_contradicted
        );
    }
}

#[test]
fn a_pod_that_cannot_stop_is_explained_by_the_process_that_sleeps_on_its_volume() {
    let leave = |is_stuck: bool| {
        let mut node = on_disk("ext4");
        let wait = Wait { state: 'D', stack: vec!["percpu_rwsem_wait".into()], ..Wait::default() };
        let holder = Holder { pid: 77, name: "postgres".into(), ..Holder::default() };
        node.facts.sleepers = vec![Sleeper { holder, wait, runs: 1, devices: vec![(8, 32)] }];
        node.pod(&[("v", "v")], |pod| pod.state = PodState::Leaving);
        for _ in 0..60 {
            node.wait(1).facts.sleepers[0].runs += u64::from(!is_stuck);
        }
        node
    };
    let summary = leave(true).gives(VolumeUnresponsive).summary.clone();
    assert!(summary.contains("cannot stop") && summary.contains("postgres (pid 77)"), "{summary}");
    assert_eq!(leave(false).causes("v"), []);
}

#[test]
fn a_healthy_volume_is_explained_by_what_was_checked_and_its_capacity() {
    let mut node = on_disk("ext4");
    let statistics =
        Statistics { total_bytes: 60 << 20, used_bytes: 15 << 20, ..Default::default() };
    node.give_statistics(statistics).wait(5);
    let first = &node.engine.explain("v").events[0];
    assert_eq!([&*first.kind, &first.operation], ["healthy", "use"]);
    assert!(
        first.checks.iter().any(|check| check.summary.contains("15 MiB used of 60 MiB")),
        "{first:?}"
    );
}
