//! The agent waits for no volume, and no volume waits for the agent.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::libc::O_EXCL;
use nix::sys::signal::Signal;
use test_node::kubelet::Kubelet;
use test_node::node::DriverSpec;
use test_node::plugin::{Lookup, MountApi};
use test_node::{founding, wait};

use crate::harness::*;

/// The mount hangs for ever, so this only has to tell waiting for it from a busy machine.
const NOT_HUNG: Duration = Duration::from_secs(10);

fn promptly<T>(what: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = action()?;
    let taken = start.elapsed();
    ensure!(taken < wait::scaled(NOT_HUNG), "{what} took {taken:?}");
    Ok(result)
}

#[test]
fn a_hung_mount_delays_neither_metrics_nor_api_nor_other_events_nor_the_exit() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let (daemon, folder) = frozen_folder(node)?;
        // A published volume on which any stat would hang, beside the call that does.
        daemon.signal(Signal::SIGCONT)?;
        rig.kubelet.mount(&bound_volume("published", &folder)?)?;
        daemon.freeze()?;
        let hung = bound_volume("hung", &folder)?;
        let call = rig.kubelet.begin(Kubelet::stage, &hung);
        rig.first_event(&hung, "stalled", "mount_stalled")?;

        let split = founding::partitioned(node, "split", Lookup::Path)?;
        promptly("a scrape", || rig.agent.metrics())?;
        promptly("status", || rig.ask(&["status"]))?;
        promptly("explain", || rig.explain(&hung.id))?;
        promptly("another volume's event", || rig.failed_mount(&split, "partitioned_device"))?;
        promptly("the exit", || rig.agent.stop())?;

        // The next agent meets the frozen volume while it rebuilds its state.
        rig.agent = rig.mountscope.start(&[])?;
        rig.agent.await_metric("volumes", &[("state", "published")], 1)?;
        promptly("another volume's event", || rig.failed_mount(&split, "partitioned_device"))?;
        promptly("the exit", || rig.agent.stop())?;
        assert!(!call.is_finished());
        Ok(())
    });
}

#[test]
fn no_unmount_fails_however_soon_it_follows_the_mount() {
    const ROUNDS: u32 = 100;
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        // umount(8) would take longer to start than the agent takes to look.
        let volume =
            volume_on("brief", node.image(16)?)?.quirk(|q| q.mount_api = MountApi::Classic);
        for round in 0..ROUNDS {
            rig.kubelet.mount(&volume)?;
            // Sweeps over the moments at which the agent checks a reply.
            thread::sleep(wait::scaled(Duration::from_micros(200)) * round);
            rig.kubelet.unmount(&volume)?;
        }
        rig.await_calls("NodeUnstageVolume", "OK", ROUNDS)?;
        rig.assert_quiet()
    });
}

#[test]
fn the_agent_does_not_keep_a_dead_plugins_mounts_alive() {
    isolated(|node| {
        // Only the plugin's namespace has this mount, so it must end with the plugin.
        let spec =
            DriverSpec { kubelet_folders: Vec::new(), stages: false, ..DriverSpec::default() };
        let mut rig = Rig::with(node, &spec, &[])?;
        let volume = blank_volume(node, "orphan")?;
        rig.kubelet.mount(&volume)?;
        rig.first_event(&volume, "failed", "mount_not_propagated")?;
        let claim = || File::options().read(true).custom_flags(O_EXCL).open(volume.device());
        assert!(claim().is_err());

        drop(rig.driver);
        wait::until("the device to be free", || Ok(claim().is_ok()))?;
        rig.agent.process.ensure_running()
    });
}
