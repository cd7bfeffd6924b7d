//! Work that is not done by the process behind the socket, or not in its container.

use anyhow::Result;
use test_node::founding;
use test_node::node::{DriverSpec, Node};
use test_node::plugin::{Launcher, Lookup};

use crate::harness::*;

fn assert_followed(node: &Node, spec: &DriverSpec, launcher: Launcher) -> Result<()> {
    let mut rig = Rig::with(node, spec, &[])?;
    let healthy = blank_volume(node, "healthy")?.quirk(|q| q.launcher = launcher);
    rig.kubelet.mount(&healthy)?;

    let split =
        founding::partitioned(node, "split", Lookup::ById)?.quirk(|q| q.launcher = launcher);
    let event = rig.failed_mount(&split, "partitioned_device")?;
    assert_summary_names_device(&event, &split);
    assert!(event.exec("blkid")?.output.contains("PTTYPE=gpt"));
    assert_eq!(event.exec("mount")?.exit_code, Some(32));
    event.syscall("mount", Some("EINVAL"))?;

    rig.kubelet.unmount(&healthy)?;
    assert_eq!(rig.settled_events()?.len(), 1);
    Ok(())
}

#[test]
fn helpers_that_leave_through_nsenter_are_followed() {
    isolated(|node| assert_followed(node, &DriverSpec::default(), Launcher::Nsenter));
}

#[test]
fn helpers_that_a_service_of_the_node_starts_are_followed() {
    isolated(|node| {
        let _systemd = node.start_spawner()?;
        assert_followed(node, &DriverSpec::default().with_systemd_run(), Launcher::SystemdRun)
    });
}

#[test]
fn a_plugin_behind_a_socket_proxy_is_followed() {
    isolated(|node| {
        let spec = DriverSpec { behind_proxy: true, ..DriverSpec::default() };
        assert_followed(node, &spec, Launcher::LookPath)
    });
}

#[test]
fn a_call_through_a_socket_proxy_is_counted_once() {
    isolated(|node| {
        let spec = DriverSpec { behind_proxy: true, ..DriverSpec::default() };
        let mut rig = Rig::with(node, &spec, &[])?;
        let volume = founding::blank_read_only(node, "relayed", Lookup::Path)?;
        assert_eq!(rig.failed_mount(&volume, "unformatted_read_only")?.attempts, 1);
        assert_eq!(rig.settled_events()?.len(), 1);
        rig.agent.await_metric("csi_calls_total", &[("method", "NodeStageVolume")], 1)
    });
}
