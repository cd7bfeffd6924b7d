//! Remedies for a volume that fails under its workload.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use test_node::kubelet::ownership;
use test_node::node::SHARED;
use test_node::plugin::{MountApi, Source};
use test_node::process::run;
use test_node::wait;

use super::drill::*;
use crate::harness::*;

#[test]
fn an_xfs_that_has_shut_down_is_mounted_again() {
    isolated(|node| {
        let drill = Drill::running(node, "xfs")?;
        run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(drill.target()))?;
        drill.follow("filesystem_aborted", Drill::idle, |drill, reader| {
            reader.does("Snapshot", || drill.snapshot())?;
            reader.does("mount the volume again", || drill.restart())
        })
    });
}

#[test]
fn a_dead_fuse_mount_is_mounted_again() {
    isolated(|node| {
        let mut drill = Drill::new(node)?.of_a_bucket()?;
        drill.quirk(|q| q.source = Source::Fuse);
        drill.start()?;
        fs::metadata(drill.target())?;
        drill.rig.driver.kill_fuse_daemons()?;
        drill.follow("stale_mount", Drill::idle, |drill, reader| {
            reader.does("mount the volume again", || drill.restart())
        })
    });
}

#[test]
fn a_full_volume_is_given_room() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.start()?;
        let log = drill.data()?.join("log");
        assert!(fs::write(&log, vec![1; usize::try_from(MEBIBYTES << 20)?]).is_err());
        drill.ask_for_statistics()?;
        drill.follow("volume_full", Drill::ask_for_statistics, |_, reader| {
            assert_shows(&reader.runs("how full it is")?, "100%");
            reader.does("delete files", || Ok(fs::remove_file(log)?))
        })
    });
}

#[test]
fn what_the_driver_complains_of_is_fixed() {
    isolated(|node| {
        let (mut drill, condition) = (Drill::new(node)?, Path::new(SHARED).join("condition"));
        drill.quirk(|q| q.condition_file = Some(condition.clone()));
        drill.start()?;
        fs::write(&condition, "two replicas of three are lost")?;
        drill.ask_for_statistics()?;
        drill.follow("volume_abnormal", Drill::ask_for_statistics, |_, reader| {
            reader.does("the driver's message", || Ok(fs::remove_file(condition)?))
        })
    });
}

#[test]
fn a_disk_that_has_shrunk_gets_its_size_back() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.start()?;
        drill.ask_for_statistics()?;
        drill.rig.assert_quiet_through_an_audit()?;
        drill.disk()?.grow_to(MEBIBYTES - 7)?;
        drill.follow("device_too_small", Drill::idle, |drill, reader| {
            // The workload only sleeps.
            reader.does("Pause the workload's writes", || Ok(()))?;
            reader.does("back at the provider", || drill.disk()?.grow_to(MEBIBYTES))?;
            assert_shows(&reader.runs("Check its size")?, &(MEBIBYTES << 20).to_string());
            Ok(())
        })
    });
}

#[test]
fn a_daemon_that_has_stopped_answering_is_restored() {
    isolated(|node| {
        let (mut drill, root) = (Drill::impatient(node)?.of_a_bucket()?, format!("{SHARED}/pool"));
        let daemon = node.mount_fuse(root.as_ref())?;
        drill.volume.fs_type.clear();
        drill.quirk(|q| (q.source, q.mount_api) = (Source::Named(root), MountApi::Classic));
        drill.start_healthy()?;
        daemon.freeze()?;
        let kubelet = &drill.rig.kubelet;
        let call = kubelet.begin(|kubelet, volume| kubelet.stats(volume).map(drop), &drill.volume);
        drill.follow("volume_unresponsive", Drill::idle, |_, reader| {
            reader
                .does("Restore what the I/O is waiting for", || daemon.signal(Signal::SIGCONT))?;
            Ok(finish(call)?)
        })
    });
}

/// The cluster's tests run the command that this one leaves out.
#[test]
fn a_slow_change_of_ownership_is_left_to_finish() {
    isolated(|node| {
        let drill = Drill::impatient(node)?;
        drill.rig.kubelet.mount(&drill.volume)?;
        let target = drill.target();
        (0..1000).try_for_each(|index| File::create(target.join(index.to_string())).map(drop))?;
        let pause = wait::scaled(Duration::from_millis(3));
        let walk = thread::spawn(move || ownership::hand_to_group(&target, 2000, pause));
        drill.follow("ownership_change_slow", Drill::start, |_, reader| {
            reader.does("Let it finish", || Ok(walk.join().unwrap()?))?;
            reader.skips("fsGroupChangePolicy")
        })
    });
}
