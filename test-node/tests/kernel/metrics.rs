//! What a scrape shows.

use test_node::csi::Empty;
use test_node::founding;
use test_node::kubelet::Volume;
use test_node::node::DriverSpec;
use test_node::plugin::Lookup;
use test_node::wait;
use tonic::Code;

use crate::harness::*;

#[test]
fn calls_helpers_syscalls_and_incidents_are_counted() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        rig.kubelet.mount(&blank_volume(node, "healthy")?)?;
        rig.failed_mount(
            &founding::partitioned(node, "split", Lookup::Path)?,
            "partitioned_device",
        )?;

        rig.await_calls("NodeStageVolume", "OK", 1)?;
        rig.await_calls("NodeStageVolume", "Internal", 1)?;
        rig.await_calls("NodeGetCapabilities", "OK", 3)?;
        let (driver, cause) = (("driver", &*rig.driver.name), ("cause", "partitioned_device"));
        let agent = &rig.agent;
        agent.await_metric(
            "csi_call_duration_seconds_count",
            &[("method", "NodeStageVolume")],
            2,
        )?;
        agent.await_metric("csi_calls_in_flight", &[], 0)?;
        agent.await_metric("failures_total", &[driver, cause], 1)?;
        agent.await_metric("incidents_open", &[driver, cause, ("kind", "failed")], 1)?;
        agent.await_metric("volumes", &[driver, ("state", "published")], 1)?;
        agent.await_metric("build_info", &[], 1)?;

        // These cover the whole kernel, on which other tests run too.
        let (mount, ext4) = (("syscall", "mount"), ("fstype", "ext4"));
        let counted: [(&str, &[_]); 7] = [
            ("mount_syscalls_total", &[mount, ext4, ("errno", "OK")]),
            ("mount_syscalls_total", &[mount, ext4, ("errno", "EINVAL")]),
            ("mount_syscall_duration_seconds_count", &[mount, ext4]),
            ("helper_runs_total", &[("program", "mkfs.ext4"), ("outcome", "ok")]),
            ("helper_runs_total", &[("program", "mount"), ("outcome", "error")]),
            ("helper_duration_seconds_count", &[("program", "blkid")]),
            ("incident_age_seconds", &[driver, cause]),
        ];
        for (name, labels) in counted {
            let present = || Ok(agent.metrics()?.sum(name, labels) > 0.0);
            wait::until(&format!("{name}{labels:?}"), present)?;
        }
        assert_eq!(agent.metrics()?.sum("lost_total", &[]), 0.0);
        Ok(())
    });
}

#[test]
fn unknown_methods_and_failing_stats_are_counted_but_not_reported() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let polish = rig.kubelet.call::<_, Empty>("/csi.v1.Node/NodePolishVolume", Empty {});
        refusal(polish, Code::Unimplemented)?;
        refusal(rig.kubelet.stats(&Volume::new("absent")?), Code::Internal)?;
        rig.await_calls("NodePolishVolume", "Unimplemented", 1)?;
        rig.await_calls("NodeGetVolumeStats", "Internal", 1)?;
        rig.assert_quiet()
    });
}

#[test]
fn two_drivers_with_the_same_socket_name_are_told_apart() {
    isolated(|node| {
        let rig = Rig::start(node)?;
        let other = DriverSpec::new("files.example.org").start(node)?;
        for kubelet in [&rig.kubelet, &other.kubelet(), &rig.kubelet] {
            let Empty {} = kubelet.call("/csi.v1.Identity/Probe", Empty {})?;
        }
        rig.await_calls("Probe", "OK", 2)?;
        rig.agent.await_metric(
            "csi_calls_total",
            &[("driver", &other.name), ("method", "Probe")],
            1,
        )
    });
}
