//! An agent that starts from the journal of the one before it.

use mountscope_core::cause::Cause;
use mountscope_core::csi::{Code, Statistics};
use mountscope_core::input::facts::Mount;
use mountscope_core::input::journal::Entry;
use mountscope_core::input::observation::Observation;
use nix::errno::Errno;

use crate::node::*;
use crate::timers::under_nomad;

fn fail_to_stage(node: &mut Node) -> &mut Node {
    node.stage("v").probe(DISK, GPT).fail_mount(DISK, Errno::EINVAL).fail().wait(1)
}

#[test]
fn a_failure_keeps_its_id_age_and_steps_and_ends_with_the_next_success() {
    let mut node = Node::new();
    let before = fail_to_stage(&mut node).gives(Cause::PartitionedDevice).clone();
    let after = node.restart(false).gives(Cause::PartitionedDevice).clone();
    assert_eq!(
        (after.incident, after.since, after.steps),
        (before.incident, before.since, before.steps)
    );
    assert_eq!(node.engine.status(node.now).1[0].as_secs(), 63);
    assert_eq!(node.wait(60).explained(), ["failed"]);
    assert_eq!(node.stage("v").mount(DISK).succeed().ends(), ["succeeded"]);
}

#[test]
fn a_mount_that_succeeded_meanwhile_is_resolved() {
    let mut node = Node::new();
    node.stage_with("v", under_nomad).fail().wait(1);
    node.mounts.insert(node.task.request.path.clone(), vec![mount_of("ext4")]);
    assert_eq!(node.restart(false).wait(2).ends(), ["succeeded"]);
}

#[test]
fn a_failure_whose_pod_went_meanwhile_is_resolved_and_one_whose_pod_waits_is_not() {
    for (is_there, expected) in [(true, &[][..]), (false, &["workload_gone"])] {
        let mut node = Node::new();
        fail_to_stage(node.pod(&[("v", "v")], |_| {})).restart(false);
        if is_there {
            node.pod(&[("v", "v")], |_| {});
        }
        assert_eq!(node.see(Observation::PodsListed).wait(10).ends(), expected);
    }
}

#[test]
fn a_stuck_unmount_is_not_healthy_until_it_is_unmounted() {
    let mut node = Node::new();
    node.bring_up().unpublish("v").start_unmount().refuse(Errno::EBUSY).fail().wait(1);
    assert_eq!(node.restart(false).wait(10).explained(), ["failed"]);
    node.mounts.remove(&target("v"));
    assert_eq!(node.restart(false).wait(2).ends(), ["succeeded"]);
}

#[test]
fn retries_that_are_turned_away_leave_a_hang_its_cause() {
    let mut node = Node::new();
    node.stage("v").start_mount(DISK, |_| {}).wait(31).restart(false);
    node.stage("v").reply(Code::ABORTED, "an operation is in progress");
    assert_eq!(node.gives(Cause::MountStalled).kind, "stalled");
}

#[test]
fn a_mount_that_outlived_its_unmount_stays_an_incident_until_it_is_gone() {
    let mut node = Node::new();
    node.bring_up().unpublish("v").succeed().gives(Cause::StillMounted);
    assert!(node.restart(false).wait(400).ends().is_empty());
    assert_eq!(node.causes("v"), [Cause::StillMounted]);
    node.mounts.remove(&target("v"));
    assert_eq!(node.wait(40).ends(), ["cleared"]);
}

#[test]
fn an_abort_outlasts_its_line_in_the_kernels_log_but_not_a_new_mount_or_a_reboot() {
    let xfs = |instance| Mount { device: DISK.into(), instance, ..mount_of("xfs") };
    for (instance, has_rebooted, expected) in [(7, false, 0), (8, false, 1), (7, true, 1)] {
        let mut node = Node::new();
        node.bring_up_as(xfs(7))
            .log("XFS (sdc): Filesystem has been shut down due to log error (0x2).");
        node.gives(Cause::FilesystemAborted);
        node.mounts.values_mut().for_each(|mounts| *mounts = vec![xfs(instance)]);
        assert_eq!(node.restart(has_rebooted).wait(600).ends().len(), expected);
    }
}

#[test]
fn what_only_statistics_show_is_not_resolved_before_the_next_ones() {
    let abnormal = || Statistics { abnormal: Some(text("degraded")), ..Statistics::default() };
    let mut node = Node::new();
    node.bring_up_on_disk("ext4").give_statistics(abnormal()).gives(Cause::VolumeAbnormal);
    assert!(node.restart(false).wait(100).give_statistics(abnormal()).wait(200).ends().is_empty());
    assert_eq!(node.give_statistics(Statistics::default()).wait(1).ends(), ["cleared"]);
}

#[test]
fn every_format_is_journalled_once_with_its_volume_if_that_is_known() {
    let mut node = Node::new();
    node.stage("v")
        .probe(DISK, "")
        .run(&format!("mkfs.ext4 -F {DISK}"), 0, "")
        .mount(DISK)
        .succeed();
    node.wait(5).switch(Task::default());
    node.run("mkfs.xfs /dev/sdd", 1, "").wait(60);
    let formats = node.journal.iter().filter_map(|entry| match entry {
        Entry::Formatted { event } => event.volume.as_ref(),
        _ => None,
    });
    let named: Vec<_> = formats.map(|own| (&*own.driver, &*own.id, &*own.device)).collect();
    assert_eq!(named, [("d", "v", DISK), ("d", "", "/dev/sdd")]);
}
