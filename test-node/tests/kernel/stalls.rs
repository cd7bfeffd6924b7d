//! Calls that hang, and callers that give up.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use test_node::kubelet::{Connections, Kubelet, Relay};
use test_node::node::{DriverSpec, Implementation};
use test_node::wait;
use tonic::Code;

use crate::harness::*;

#[test]
fn an_open_call_with_nothing_running_is_plugin_stalled() {
    isolated(|node| {
        let mut gate = node.gate("plugin")?;
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let volume = held_volume(node, &gate)?;
        let call = rig.stage_up_to(&mut gate, &volume)?;
        let incident = rig.first_event(&volume, "stalled", "plugin_stalled")?;
        assert_eq!(incident.call()?.method, "NodeStageVolume");
        assert!(!incident.steps.iter().any(|step| step.running));
        rig.agent.await_metric("csi_calls_in_flight", &[("method", "NodeStageVolume")], 1)?;

        gate.open()?;
        finish(call)?;
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn a_slow_call_below_the_threshold_raises_nothing() {
    isolated(|node| {
        let mut gate = node.gate("mkfs")?;
        let mut rig = Rig::with(node, &DriverSpec::default().with_slow_mkfs(&gate), &[])?;
        let volume = blank_volume(node, "slow")?;
        let call = rig.stage_up_to(&mut gate, &volume)?;
        rig.assert_quiet()?;
        gate.open()?;
        finish(call)?;
        rig.await_calls("NodeStageVolume", "OK", 1)?;
        assert!(rig.agent.stop()?.is_empty());
        Ok(())
    });
}

#[test]
fn a_helper_that_hangs_is_named_while_it_hangs() {
    isolated(|node| {
        let mut gate = node.gate("mkfs")?;
        let mut rig = Rig::impatient(node, &DriverSpec::default().with_slow_mkfs(&gate))?;
        let volume = blank_volume(node, "slow")?;
        let _call = rig.stage_up_to(&mut gate, &volume)?;
        let event = rig.first_event(&volume, "stalled", "helper_stalled")?;
        assert_summary_names(&event, "mkfs.ext4");
        let mkfs = event.exec("mkfs.ext4")?;
        assert!(
            mkfs.running && mkfs.exit_code.is_none() && !mkfs.waiting_on.is_empty(),
            "{mkfs:?}"
        );
        assert!(!event.exec("blkid")?.running);
        Ok(())
    });
}

#[test]
fn a_cancelled_call_is_reported_without_waiting_for_the_threshold() {
    isolated(|node| {
        let mut gate = node.gate("mkfs")?;
        let mut rig = Rig::with(
            node,
            &DriverSpec::default().with_slow_mkfs(&gate),
            &["--stall-after", "1h"],
        )?;
        let volume = blank_volume(node, "cancelled")?;
        let call = rig.stage_up_to(&mut gate, &volume)?;
        rig.kubelet.cancel();
        refusal(finish(call), Code::Cancelled)?;
        let event = rig.first_event(&volume, "stalled", "helper_stalled")?;
        assert_eq!(event.call()?.code, "Canceled");
        rig.agent.await_metric("csi_calls_in_flight", &[], 0)
    });
}

#[test]
fn a_grpc_go_deadline_is_seen_though_no_status_crosses_the_socket() {
    isolated(|node| {
        let gate = node.gate("mkfs")?;
        let spec = DriverSpec {
            implementation: Implementation::GrpcGo,
            ..DriverSpec::default().with_slow_mkfs(&gate)
        };
        let mut rig = Rig::with(node, &spec, &["--stall-after", "1h"])?;
        let relay = Relay::start(node, Implementation::GrpcGo, Connections::OnePerCall)?;
        rig.kubelet.relay = Some(Arc::new(relay));
        rig.kubelet.deadline = wait::scaled(Duration::from_secs(1));
        let volume = blank_volume(node, "late")?;
        refusal(rig.kubelet.stage(&volume), Code::DeadlineExceeded)?;
        let event = rig.first_event(&volume, "stalled", "helper_stalled")?;
        assert_eq!(event.call()?.code, "DeadlineExceeded");
        Ok(())
    });
}

#[test]
fn retries_that_are_aborted_fold_into_the_hang_which_ends_when_the_volume_mounts() {
    isolated(|node| {
        let mut gate = node.gate("mkfs")?;
        let mut rig = Rig::impatient(node, &DriverSpec::default().with_slow_mkfs(&gate))?;
        let volume = blank_volume(node, "slow")?;
        let call = rig.stage_up_to(&mut gate, &volume)?;
        let incident = rig.first_event(&volume, "stalled", "helper_stalled")?;
        rig.kubelet.cancel();
        refusal(finish(call), Code::Cancelled)?;
        for _ in 0..3 {
            refusal(rig.kubelet.stage(&volume), Code::Aborted)?;
        }
        rig.await_calls("NodeStageVolume", "Aborted", 3)?;
        let latest = &rig.explain(&volume.id)?[0];
        assert_verdict(latest, "stalled", "helper_stalled");
        assert_eq!(latest.attempts, 4);
        assert!(latest.exec("mkfs.ext4")?.running);

        gate.open()?;
        wait::until("a retry to succeed", || Ok(rig.kubelet.stage(&volume).is_ok()))?;
        rig.assert_resolved(&incident, "succeeded")?;
        rig.agent.await_metric("failures_total", &[], 1)?;
        assert_eq!(rig.agent.stop()?.len(), 2);
        Ok(())
    });
}

#[test]
fn a_hang_ends_when_its_pod_is_given_up() {
    isolated(|node| {
        let mut gate = node.gate("mkfs")?;
        let spec = DriverSpec { stages: false, ..DriverSpec::default().with_slow_mkfs(&gate) };
        let mut rig = Rig::with(node, &spec, &[])?;
        let volume = blank_volume(node, "unwanted")?;
        let call = rig.kubelet.begin(Kubelet::publish, &volume);
        gate.await_arrival()?;
        rig.kubelet.cancel();
        refusal(finish(call), Code::Cancelled)?;
        let incident = rig.first_event(&volume, "stalled", "helper_stalled")?;
        fs::remove_dir_all(rig.kubelet.pod_folder(&volume))?;
        rig.assert_resolved(&incident, "workload_gone")
    });
}

#[test]
fn a_mount_syscall_that_hangs_is_mount_stalled_with_its_kernel_stack() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let (daemon, folder) = frozen_folder(node)?;
        let volume = bound_volume("frozen", &folder)?;
        let call = rig.kubelet.begin(Kubelet::stage, &volume);
        let incident = rig.first_event(&volume, "stalled", "mount_stalled")?;
        let mount = incident.syscall("mount", None)?;
        assert!(mount.running && mount.source == folder, "{mount:?}");
        assert!(mount.stack.iter().any(|function| function.contains("fuse")), "{mount:?}");

        daemon.signal(Signal::SIGCONT)?;
        finish(call)?;
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn a_mount_helper_that_hangs_before_its_syscall_is_helper_stalled() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let (_daemon, folder) = frozen_folder(node)?;
        let volume = sourced_volume("frozen", "", &folder)?;
        let _call = rig.kubelet.begin(Kubelet::stage, &volume);
        let event = rig.first_event(&volume, "stalled", "helper_stalled")?;
        assert!(event.exec("mount")?.running && event.syscall("mount", None).is_err());
        Ok(())
    });
}
