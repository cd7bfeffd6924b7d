//! What real drivers were seen to do, re-enacted.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::{Code, Request};
use mountscope_core::input::facts::{Disk, Facts};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::step::Ending;
use nix::errno::Errno;

use crate::node::*;

const IQN: &str = "iqn.2026-01.test:v";
const NO_DISK: &str = "failed to find device path";

fn iscsi(request: &mut Request) {
    (request.clues, request.lun) = (vec![text(IQN)], Some(1));
}

#[test]
fn the_session_that_a_failed_attempt_left_does_not_replace_its_cause() {
    let mut node = Node::new();
    let disk = Disk { name: "sda".into(), lun: Some(1), target: IQN.into(), ..Disk::default() };
    node.facts.disks = Some(vec![disk]);
    let login = format!("iscsiadm -m node -T {IQN} -p nas.test:3260 -l");
    node.stage_with("v", iscsi).run(&login, 0, "").reply(Code::INTERNAL, NO_DISK).wait(1);
    node.stage_with("v", iscsi).run(&login, 15, "1 session requested, but 1 already present.");
    let event =
        node.reply(Code::INTERNAL, &format!("{NO_DISK}: exit status 15")).gives(DeviceMissing);
    assert!(event.summary.contains("present on the node as sda"), "{}", event.summary);
    assert!(event.advice.contains("portal's address"), "{}", event.advice);
}

#[test]
fn a_plugin_that_tried_no_portal_sends_nobody_to_the_server() {
    let mut node = Node::new();
    node.stage_with("v", iscsi).run("iscsiadm -m iface -o show -I default", 0, "");
    let event = node.reply(Code::INTERNAL, NO_DISK).gives(DeviceMissing);
    assert!(event.summary.contains("not tried to log in"), "{}", event.summary);
    assert!(!event.advice.contains("map the volume"), "{}", event.advice);
}

#[test]
fn nfs_without_an_address_in_the_nodes_namespace_lacks_its_helper() {
    for (options, cause) in [("vers=4.1", HelperMissing), ("vers=4.1,addr=10.0.0.2", MountFailed)] {
        let mut node = Node::new();
        node.stage_as("nfs").start("nsenter --mount=/proc/1/ns/mnt -- mount");
        node.start_mount("10.0.0.2:/v", |syscall| syscall.options = text(options));
        node.refuse(Errno::EINVAL).end(Ending::Exited(32), "").fail().gives(cause);
    }
}

#[test]
fn a_later_look_that_misses_the_device_does_not_undo_its_growth() {
    let mut node = Node::new();
    node.bring_up_on_disk("ext4").attach(DISK).bytes = 256 << 20;
    node.expand("v", 256 << 20).run("resize2fs /dev/sdc", 0, "").succeed().wait(1);
    node.unanswered = Some(Vec::new());
    node.see(Observation::DisksRemoved { names: vec!["sdc".into()] }).wait(1);
    let asked = node.unanswered.take().unwrap();
    assert!(!asked.is_empty());
    for (subject, _) in asked {
        let mounts = node.mounts.get(&subject.path).cloned();
        let facts = Facts { for_caller: mounts.clone(), for_plugin: mounts, ..Default::default() };
        node.see(Observation::Answered { subject, facts: facts.into() });
    }
    assert_eq!(node.wait(1).causes("v"), []);
}
