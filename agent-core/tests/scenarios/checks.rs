//! Verdicts on mounted volumes that take time, a server or the Kubernetes API to make.

use mountscope_core::api::Event;
use mountscope_core::cause::Cause::*;
use mountscope_core::csi::{Code, Statistics};
use mountscope_core::input::facts::{Mount, Networks};
use mountscope_core::input::journal::Entry;
use mountscope_core::input::observation::Observation;
use mountscope_core::input::step::{Action, Ending};
use mountscope_core::input::workload::{Pod, PodState};
use nix::errno::Errno;

use crate::node::*;

const TIMED_OUT: &str = "nfs: server files not responding, timed out";

fn share(server: &str) -> Mount {
    Mount { server: server.into(), ..mount_of("nfs4") }
}

fn not_passed(event: &Event) -> Vec<&str> {
    event.checks.iter().filter(|check| check.result != "passed").map(|check| &*check.name).collect()
}

/// The node's verdict, which the last note for the laptop must agree with.
#[track_caller]
fn assert_checks(node: &Node, lacking: &[&str]) {
    let events = node.engine.explain("v").events;
    let kind = if lacking.is_empty() { "healthy" } else { "unknown" };
    assert!(events.iter().all(|event| [kind, "resolved"].contains(&&*event.kind)), "{events:#?}");
    let note = node.journal.iter().rev().find_map(|entry| match entry {
        Entry::Checked { event } => Some(event),
        _ => None,
    });
    for event in [&events[0], note.unwrap()] {
        assert_eq!((&*event.kind, not_passed(event)), (kind, lacking.to_vec()));
        assert!(!event.checks.is_empty());
    }
}

#[test]
fn a_share_is_healthy_only_while_its_server_is_heard_from() {
    let mut node = Node::new();
    assert_checks(node.bring_up_as(share("files")).wait(290), &[]);
    assert_checks(node.give_statistics(Statistics::default()).wait(290), &[]);
    assert_checks(node.wait(20), &["server"]);
    assert_checks(node.give_statistics(Statistics::default()).wait(1), &[]);
    assert_eq!(node.events, []);
}

#[test]
fn a_pod_is_healthy_only_once_kubelet_has_gone_on_to_its_containers() {
    let mut node = Node::new();
    let started = |pod: &mut Pod| pod.state = PodState::Started;
    node.register(&["d"]).pod(&[("v", "v")], |_| {});
    assert_checks(node.bring_up_on_disk("ext4"), &["containers"]);
    assert_checks(node.pod(&[("v", "v")], started), &[]);
    node.pod(&[("v", "v")], |pod| {
        started(pod);
        pod.creation_error = "CreateContainerConfigError".into();
    });
    assert_checks(&node, &["containers"]);
}

#[test]
fn a_read_only_mount_that_nothing_explains_is_not_healthy() {
    let mut node = Node::new();
    node.bring_up_as(Mount { device: DISK.into(), is_read_only: true, ..mount_of("ext4") });
    assert_checks(&node, &["writable"]);
    assert_eq!(node.events, []);
}

#[test]
fn a_soft_mount_stops_paging_when_its_timeouts_stop_and_ends_only_with_an_answer() {
    let mut node = Node::new();
    node.bring_up_as(share("files")).log(TIMED_OUT).wait(20).gives(ServerUnreachable);
    assert_eq!(node.wait(180).log(TIMED_OUT).wait(180).ends(), [""; 0]);
    assert_eq!(node.wait(120).ends(), ["no_retry"]);
    assert!(!node.explained().contains(&"healthy".to_owned()));
    assert_eq!(node.give_statistics(Statistics::default()).wait(1).ends(), ["no_retry", "cleared"]);
}

#[test]
fn a_timeout_from_before_the_agent_opens_nothing() {
    let mut node = Node::new();
    node.mounts.insert(target("v"), vec![share("files")]);
    assert_eq!(node.log(TIMED_OUT).wait(1).discover("v").wait(60).events, []);
}

#[test]
fn of_two_tunnels_to_one_address_only_the_one_that_fails_is_blamed() {
    let mut node = Node::new();
    node.bring_up_as(share("127.0.0.1"));
    node.stage("w").mount("127.0.0.1:/").mounts.insert(staging("w"), vec![share("127.0.0.1")]);
    node.succeed().wait(1).log("nfs: server 127.0.0.1 not responding, still trying").wait(60);
    assert_eq!(node.events, []);
    node.statistics("v").wait(40).gives(ServerUnreachable);
    assert_eq!(node.causes("w"), []);
}

#[test]
fn a_share_dies_with_the_network_of_its_plugins_pod_but_not_with_its_container() {
    for (network, cause) in [(3, StaleMount), (2, ServerUnreachable)] {
        let mut node = Node::new();
        node.facts.networks = Some(Networks { caller: 1, plugin: 2 });
        node.bring_up_as(share("files")).facts.networks =
            Some(Networks { caller: 1, plugin: network });
        node.see(Observation::PluginExited { process: PLUGIN.id, ending: Ending::Exited(0) })
            .wait(1);
        node.log("nfs: server files not responding, still trying").wait(20).gives(cause);
    }
}

#[test]
fn a_full_btrfs_is_not_called_damaged() {
    let mut node = Node::new();
    node.bring_up_on_disk("btrfs");
    node.log("BTRFS: error (device sdc state A) in do_free_extent_accounting:2970: errno=-28 No space left");
    let event =
        node.log("BTRFS info (device sdc state EA): forced readonly").gives(FilesystemAborted);
    assert!(
        event.summary.contains("ran out of space") && !event.summary.contains("corrupt"),
        "{}",
        event.summary
    );
}

#[test]
fn a_format_is_a_loss_by_what_the_claim_shows_of_the_volumes_past() {
    type Change = fn(&mut Pod);
    fn volume(pod: &mut Pod) -> &mut mountscope_core::input::workload::PodVolume {
        &mut pod.volumes.as_mut().unwrap()[0]
    }
    let cases: [(Change, Option<&str>); 5] = [
        (|pod| volume(pod).is_copy = true, Some("confirmed")),
        (|pod| (pod.created, volume(pod).waited_for_pod) = (9000, true), Some("likely")),
        (|pod| (pod.created, volume(pod).claim) = (9000, "data-db".into()), Some("likely")),
        // It was provisioned for this very pod, or ahead of any.
        (|pod| (pod.created, volume(pod).waited_for_pod) = (990, true), None),
        (|pod| pod.created = 9000, None),
    ];
    for (change, confidence) in cases {
        let mut node = Node::new();
        node.register(&["d"]).pod(&[("v", "v")], |pod| {
            volume(pod).provisioned_at = Some(1000);
            change(pod);
        });
        node.stage("v")
            .probe(DISK, "")
            .run("mkfs.ext4 /dev/sdc", 0, "")
            .mount(DISK)
            .succeed()
            .wait(1);
        let found = node.events.first().map(|event| (&*event.cause, &*event.confidence));
        assert_eq!(found, confidence.map(|sure| ("formatted_after_failed_probe", sure)));
    }
}

#[test]
fn a_probe_of_another_disk_in_the_background_says_nothing_of_a_slow_volume() {
    let mut node = Node::new();
    node.stage("v").run("blkid /dev/sdz", 2, "error: /dev/sdz: No such file or directory").wait(35);
    assert_eq!(node.causes("v"), [PluginStalled]);
}

#[test]
fn the_plugins_own_failure_to_open_the_fabrics_device_is_module_missing_where_the_node_agrees() {
    let mut node = Node::new();
    node.facts.modules = vec![("nvme-fabrics".into(), false)];
    node.stage("v")
        .reply(Code::INTERNAL, "cannot open /dev/nvme-fabrics, No such file or directory");
    node.gives(ModuleMissing);
}

#[test]
fn a_login_that_brings_no_disk_says_nothing_of_what_the_target_exports() {
    let mut node = Node::new();
    node.facts.disks = Some(Vec::new());
    node.stage("v").run("iscsiadm -m node -T iqn.2026-12.example:disk --login", 0, "").wait(31);
    let summary = &node.gives(DeviceMissing).summary;
    assert!(summary.contains("has appeared") && !summary.contains("export"), "{summary}");
}

#[test]
fn a_disk_that_is_set_read_only_later_is_found_with_kubelets_statistics() {
    let mut node = Node::new();
    node.bring_up_on_disk("ext4").attach(DISK).read_only = true;
    node.wait(600).give_statistics(Statistics::default()).wait(60).gives(DeviceReadOnly);
}

#[test]
fn damage_outlasts_a_remount_until_a_repair_is_seen() {
    let mut node = Node::new();
    let remount = |node: &mut Node| {
        node.unpublish("v").unmount().succeed().unstage("v").unmount().succeed().wait(5);
        node.log("XFS (sdc): Mounting V5 Filesystem").bring_up_on_disk("xfs");
    };
    node.bring_up_on_disk("xfs");
    node.log("XFS (sdc): Metadata corruption detected at xfs_dinode_verify+0xa0/0x740, inode 0x84 dinode");
    node.gives(FilesystemCorrupt);
    remount(&mut node);
    assert_checks(&node, &["filesystem"]);
    node.task.is_outside_plugin = true;
    remount(
        node.begin(Action::Exec { program: text("xfs_repair"), args: vec![text(DISK)] })
            .end(Ending::Exited(0), ""),
    );
    assert_checks(&node, &[]);
}

#[test]
fn a_small_expansion_that_does_nothing_is_not_expanded() {
    for (bytes, causes) in
        [(20 << 30, &[NotExpanded][..]), (21_000_000_000, &[]), (22_000_000_000, &[])]
    {
        let mut node = Node::new();
        node.attach(DISK).bytes = bytes;
        node.bring_up_on_disk("xfs").expand("v", 21 << 30).succeed().wait(1);
        assert_eq!(node.causes("v"), causes, "{bytes}");
    }
}

#[test]
fn nested_mounts_under_a_busy_target_get_no_command_that_unmounts() {
    for (below, has_command) in [(["/a", "/b"], true), (["/a", "/a/b"], false)] {
        let mut node = Node::new();
        let mounts = below.map(|below| Mount { below: below.into(), ..mount_of("ext4") });
        node.bring_up().mounts.get_mut(&target("v")).unwrap().extend(mounts);
        let event =
            node.unpublish("v").start_unmount().refuse(Errno::EBUSY).fail().gives(TargetBusy);
        assert_eq!(event.remedy.iter().any(|step| step.command.contains("umount")), has_command);
    }
}

#[test]
fn a_filesystem_that_protects_itself_from_a_second_node_is_locked_elsewhere() {
    let mut node = Node::new();
    node.stage("v").probe(DISK, "TYPE=ext4").start_mount(DISK, |_| {});
    node.log("EXT4-fs warning (device sdc): ext4_multi_mount_protect:339: Device is already active on another node.");
    node.refuse(Errno::EBUSY).fail().gives(VolumeLockedElsewhere);
}

#[test]
fn a_notice_about_one_option_is_not_the_objection_to_another() {
    let mut node = Node::new();
    node.stage_as("xfs")
        .probe(DISK, "TYPE=xfs")
        .start_mount(DISK, |syscall| syscall.options = text("attr2,logbufs=99"));
    node.log("XFS (sdc): attr2 mount option is deprecated.")
        .log("XFS (sdc): invalid logbufs value: 99 [not 2-8]");
    let summary = &node.refuse(Errno::EINVAL).fail().gives(BadMountOption).summary;
    assert!(summary.contains("option logbufs") && !summary.contains("attr2"), "{summary}");
}
