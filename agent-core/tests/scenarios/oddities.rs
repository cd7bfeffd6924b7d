//! What is healthy and looks wrong, where the node cannot settle it.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::Code;
use mountscope_core::ids::PluginId;
use mountscope_core::input::facts::{Holder, Mount};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::workload::{Attachment, PodState};

use crate::node::*;

fn served_by(daemon: Holder) -> Node {
    let (mut node, pid) = (Node::new(), daemon.pid);
    node.facts.daemons = Some(vec![daemon]);
    node.publish("v").start_mount("bucket", |_| {}).finish_mount("fuse").succeed().wait(5);
    node.facts.daemons = None;
    node.see(Observation::DaemonExited { pid });
    node
}

#[test]
fn where_the_kernel_names_no_daemon_the_plugins_exit_proves_nothing() {
    let mut node = served_by(Holder { pid: PLUGIN.pid, ..Holder::default() });
    assert_eq!(node.wait(60).events, []);
    assert_eq!(node.explained(), ["unknown"]);
    served_by(Holder { pid: 77, ..Holder::default() }).wait(60).gives(StaleMount);
}

#[test]
fn a_daemon_in_the_volumes_own_pod_may_stop_well_before_the_unpublish() {
    let sidecar = Holder { pid: 77, pod_uid: "uid".into(), ..Holder::default() };
    let mut node = served_by(sidecar.clone());
    assert_eq!(node.wait(20).events, []);
    node.wait(20).gives(StaleMount);
    let mut node = served_by(sidecar);
    node.register(&["d"]).pod(&[("v", "v")], |pod| pod.state = PodState::Leaving);
    assert_eq!(node.wait(40).causes("v"), []);
}

#[test]
fn a_wait_is_not_blamed_on_kubelet_when_the_drivers_calls_cannot_be_seen() {
    let mut node = Node::new();
    node.inquiry.attachment = Attachment::NotNeeded;
    node.see(Observation::PluginRemoved { plugin: PluginId(1) });
    node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(60);
    assert_eq!(node.events, []);
    assert_eq!(node.engine.unseen_drivers().collect::<Vec<_>>(), ["d"]);
}

#[test]
fn an_in_tree_pv_whose_csi_name_is_not_known_is_named_if_no_other_can_be_meant() {
    for (is_in_tree, claim) in [(false, "claim-old"), (true, "")] {
        let mut node = Node::new();
        node.see(Observation::PluginNamed {
            plugin: PluginId(1),
            driver: Some("ebs.csi.aws.com".into()),
        });
        node.pod(&[("old", "")], |pod| {
            let volume = &mut pod.volumes.as_mut().unwrap()[0];
            (volume.driver, volume.is_in_tree) = (String::new(), is_in_tree);
        });
        assert_eq!(node.stage("v").fail().gives(PluginError).volume.as_ref().unwrap().pvc, claim);
    }
}

#[test]
fn a_holder_is_named_by_its_pod() {
    let mut node = Node::new();
    node.facts.users =
        vec![Holder { pid: 77, name: "tar".into(), pod_uid: "uid".into(), ..Holder::default() }];
    node.bring_up()
        .pod(&[], |_| {})
        .unpublish("v")
        .start_unmount()
        .refuse(nix::errno::Errno::EBUSY)
        .fail();
    let summary = &node.gives(TargetBusy).summary;
    assert!(summary.contains("tar (pid 77, in the pod prod/db)"), "{summary}");
}

#[test]
fn statistics_that_never_work_for_a_raw_block_volume_say_nothing_of_it() {
    for (fstype, causes) in [("devtmpfs", &[][..]), ("ext4", &[VolumeAbnormal])] {
        let mut node = Node::new();
        node.bring_up_as(Mount { device: DISK.into(), ..mount_of(fstype) });
        for _ in 0..5 {
            node.statistics("v").reply(Code::INTERNAL, "no such luck").wait(60);
        }
        assert_eq!(node.causes("v"), causes);
    }
}

#[test]
fn a_dead_daemon_is_one_incident_though_the_publish_came_before_the_stage_was_checked() {
    let mut node = Node::new();
    node.facts.daemons = Some(vec![Holder { pid: 77, ..Holder::default() }]);
    node.unanswered = Some(Vec::new());
    node.stage("v").start_mount("bucket", |_| {}).finish_mount("fuse").succeed();
    node.publish("v").start_mount(&staging("v"), |_| {}).finish_mount("fuse").succeed();
    for (subject, asked) in node.unanswered.take().unwrap() {
        node.answer(subject, &asked);
    }
    node.wait(5).facts.daemons = Some(Vec::new());
    node.see(Observation::DaemonExited { pid: 77 }).wait(60);
    let operations: Vec<_> = node.events.iter().map(|own| &own.operation).collect();
    assert_eq!(operations, ["stage"]);
}

#[test]
fn a_plugin_that_serves_before_it_is_named_has_not_left() {
    let (mut node, plugin) = (Node::new(), SOCKET);
    node.register(&["d"]).see(Observation::PluginRemoved { plugin });
    node.see(Observation::PluginFound { plugin, socket: "/k/plugins/d/csi.sock".into() });
    node.see(Observation::PluginServing { plugin, process: PLUGIN });
    node.see(Observation::PluginNamed { plugin, driver: Some("d".into()) });
    assert_eq!(node.bring_up().wait(120).causes("v"), []);
}
