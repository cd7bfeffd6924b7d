//! What goes wrong with a volume that did mount.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::libc::EPROTO;
use nix::mount::{MsFlags, mount, umount};
use test_node::kubelet::{Volume, ownership};
use test_node::mount_table::count_for;
use test_node::node::{DriverSpec, Node, SHARED};
use test_node::plugin::{Prelude, Staging};
use test_node::process::Process;
use test_node::wait;
use tonic::Code;

use crate::harness::*;

const FS_GROUP: u32 = 2000;

fn copy_of_the_mount_table(node: &Node, propagation: &str) -> Result<Process> {
    sleeper(node, Command::new("unshare").args(["--mount", "--propagation", propagation]))
}

fn mount_with_files(node: &Node, rig: &Rig, files: u32) -> Result<(Volume, PathBuf)> {
    let volume = blank_volume(node, "crowded")?;
    rig.kubelet.mount(&volume)?;
    let target = rig.kubelet.target_path(&volume);
    (0..files).try_for_each(|index| File::create(target.join(index.to_string())).map(drop))?;
    Ok((volume, target))
}

#[test]
fn a_dead_fuse_daemon_is_stale_mount_with_no_call_in_flight() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = fuse_volume("bucket")?;
        rig.kubelet.mount(&volume)?;
        rig.assert_quiet()?;
        rig.driver.kill_fuse_daemons()?;
        let incident = rig.first_event(&volume, "failed", "stale_mount")?;
        assert_summary_names(&incident, "bucketfs");

        rig.kubelet.unmount(&volume)?;
        rig.agent.await_metric("incidents_open", &[], 0)
    });
}

#[test]
fn a_new_stage_does_not_mend_a_pod_that_has_the_dead_fuse_mount() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, fuse_volume("bucket")?);
        rig.kubelet.mount(&volume)?;
        rig.assert_quiet()?;
        rig.driver.kill_fuse_daemons()?;
        let of_stage = rig.first_event(&volume, "failed", "stale_mount")?;
        umount(&rig.kubelet.staging_path(&volume))?;
        rig.kubelet.mount(&for_another_pod(&volume)?)?;
        rig.assert_resolved(&of_stage, "succeeded")?;

        let target = rig.kubelet.target_path(&volume);
        assert!(fs::metadata(&target).is_err());
        wait::until("the pod's own incident", || {
            let answer = rig.explain(&volume.pod_uid)?;
            Ok(answer[0].kind == "failed" && answer[0].summary.contains(&text(&target)))
        })?;
        assert!(rig.explain(&volume.id)?.iter().all(|event| event.kind != "healthy"));
        rig.kubelet.unpublish(&volume)?;
        rig.agent.await_metric("incidents_open", &[], 0)
    });
}

#[test]
fn a_publish_from_a_dead_fuse_mount_is_stale_mount() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = fuse_volume("bucket")?;
        rig.kubelet.stage(&volume)?;
        rig.driver.kill_fuse_daemons()?;
        let staging = rig.kubelet.staging_path(&volume);
        wait::until("the mount to die", || Ok(fs::metadata(&staging).is_err()))?;
        let status = refusal(rig.kubelet.publish(&volume), Code::Internal)?;
        assert!(status.message().contains("not connected"), "{status}");
        rig.first_event(&volume, "failed", "stale_mount")?;
        for event in rig.settled_events()? {
            assert_verdict(&event, "failed", "stale_mount");
        }
        Ok(())
    });
}

#[test]
fn a_dead_mount_of_the_plugins_own_is_stale_mount() {
    isolated(|node| {
        let (mut rig, pool) = (Rig::start(node)?, Path::new(SHARED).join("pool"));
        drop(node.mount_fuse(&pool)?);
        let lock = Prelude::Open(pool.join("lock"));
        let volume = Volume::new("pooled")?.quirk(|q| q.prelude = Some(lock));
        let event = rig.failed_mount(&volume, "stale_mount")?;
        assert!(event.summary.contains("the plugin's own"), "{}", event.summary);
        Ok(())
    });
}

#[test]
fn a_directory_that_the_staged_share_lacks_is_share_missing() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, fuse_volume("whole")?);
        rig.kubelet.stage(&volume)?;
        let source = text(&rig.kubelet.staging_path(&volume).join("team"));
        let target = text(&rig.kubelet.target_path(&volume));
        let bind =
            Prelude::Quote(strings(&["mount", "-t", "none", "-o", "bind", &source, &target]));
        let volume = volume.quirk(|q| (q.staging, q.prelude) = (Staging::Nothing, Some(bind)));
        refusal(rig.kubelet.publish(&volume), Code::Internal)?;
        assert_summary_names(&rig.first_event(&volume, "failed", "share_missing")?, &source);
        Ok(())
    });
}

#[test]
fn a_process_inside_the_volume_is_target_busy_until_it_leaves() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "occupied")?;
        rig.kubelet.mount(&volume)?;
        let target = rig.kubelet.target_path(&volume);
        let user = sleeper(node, Command::new("env").current_dir(&target))?;
        let bystander = sleeper(node, Command::new("env").current_dir(target.with_file_name("")))?;
        refusal(rig.kubelet.unpublish(&volume), Code::Internal)?;
        let incident = rig.first_event(&volume, "failed", "target_busy")?;
        assert_summary_names_sleeper(&incident, &user);
        assert!(!mentions(&incident.summary, &bystander.pid().to_string()), "{}", incident.summary);
        assert_eq!(incident.syscall("umount2", Some("EBUSY"))?.target, text(&target));

        drop(user);
        rig.kubelet.unmount(&volume)?;
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn removing_a_target_that_is_still_mounted_is_target_busy() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, blank_volume(node, "hasty")?);
        let remove = strings(&["rmdir", &text(&rig.kubelet.target_path(&volume))]);
        let volume = volume.quirk(|q| q.before_unpublish = Some(Prelude::Quote(remove)));
        rig.kubelet.mount(&volume)?;
        refusal(rig.kubelet.unpublish(&volume), Code::Internal)?;
        assert_summary_names(&rig.first_event(&volume, "failed", "target_busy")?, "still mounted");
        Ok(())
    });
}

/// Mounts FUSE, and answers the kernel's first request with an error.
fn mount_and_fail_the_handshake(path: &Path) -> Result<File> {
    let mut device = File::options().read(true).write(true).open("/dev/fuse")?;
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    mount(Some("bucket"), path, Some("fuse"), MsFlags::empty(), Some(&*options))?;
    let mut request = vec![0; 1 << 20];
    ensure!(device.read(&mut request)? >= 16, "no request");
    let (length, error, id) = (16u32.to_ne_bytes(), (-EPROTO).to_ne_bytes(), &request[8..16]);
    device.write_all(&[&length, &error, id].concat())?;
    Ok(device)
}

#[test]
fn a_fuse_mount_whose_handshake_failed_is_stale_mount_and_no_server_is_blamed() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, Volume::new("refusing")?);
        let staging = rig.kubelet.staging_path(&volume);
        let mut gate = node.gate("mounted")?;
        let steps = vec![Prelude::Wait(gate.path()), Prelude::Open(staging.join("file"))];
        let volume = volume.quirk(|q| q.prelude = Some(Prelude::Sequence(steps)));
        let call = rig.stage_up_to(&mut gate, &volume)?;
        let _connection = mount_and_fail_the_handshake(&staging)?;
        gate.open()?;
        let status = refusal(finish(call), Code::Internal)?;
        assert!(status.message().contains("connection refused"), "{status}");
        rig.first_event(&volume, "failed", "stale_mount").map(drop)
    });
}

#[test]
fn a_private_copy_of_the_mount_table_is_mount_leaked_until_its_process_ends() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        // Removing a mount point would detach its mounts in every namespace.
        rig.kubelet.keeps_folders = true;
        let volume = blank_volume(node, "copied")?;
        rig.kubelet.mount(&volume)?;
        let holder = copy_of_the_mount_table(node, "private")?;
        rig.kubelet.unmount(&volume)?;
        assert_eq!(count_for(holder.pid(), &rig.kubelet.staging_path(&volume))?, 1);
        let incident = rig.first_event(&volume, "failed", "mount_leaked")?;
        assert_summary_names_sleeper(&incident, &holder);

        drop(holder);
        rig.assert_resolved(&incident, "cleared")
    });
}

#[test]
fn a_container_that_keeps_the_volume_at_a_path_of_its_own_is_mount_leaked() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "kept")?;
        rig.kubelet.mount(&volume)?;
        let holder = workload(node, &rig, &volume)?;
        rig.kubelet.unmount(&volume)?;
        assert_eq!(count_for(holder.pid(), "/data".as_ref())?, 1);
        let event = rig.first_event(&volume, "failed", "mount_leaked")?;
        assert_summary_names_sleeper(&event, &holder);
        Ok(())
    });
}

#[test]
fn copies_that_go_with_the_unmount_or_with_its_folder_are_no_leak() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "copied")?;
        rig.kubelet.mount(&volume)?;
        let holders =
            [copy_of_the_mount_table(node, "slave")?, copy_of_the_mount_table(node, "private")?];
        rig.kubelet.unmount(&volume)?;
        for holder in &holders {
            assert_eq!(count_for(holder.pid(), &rig.kubelet.staging_path(&volume))?, 0);
        }
        rig.await_calls("NodeUnstageVolume", "OK", 1)?;
        rig.assert_quiet()
    });
}

#[test]
fn a_long_walk_for_fs_group_is_ownership_change_slow_while_it_lasts() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let (volume, target) = mount_with_files(node, &rig, 2000)?;
        let pause = wait::scaled(Duration::from_millis(2));
        let walk = thread::spawn(move || ownership::hand_to_group(&target, FS_GROUP, pause));
        let incident = rig.first_event(&volume, "stalled", "ownership_change_slow")?;
        assert!(!walk.is_finished());
        assert!(incident.advice.contains("fsGroupChangePolicy"), "{}", incident.advice);

        walk.join().unwrap()?;
        rig.agent.await_metric("incidents_open", &[], 0)
    });
}

#[test]
fn a_short_walk_for_fs_group_raises_nothing() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let (_volume, target) = mount_with_files(node, &rig, 200)?;
        ownership::hand_to_group(&target, FS_GROUP, Duration::ZERO)?;
        rig.await_calls("NodePublishVolume", "OK", 1)?;
        rig.assert_quiet()
    });
}
