//! Mounts that kubelet makes by itself.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::Result;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, SHARED};
use test_node::process::run;

use crate::harness::*;

const MOUNT_FAILURE: i32 = 32;

fn in_tree_folder(rig: &Rig, volume: &Volume, plugin: &str) -> Result<PathBuf> {
    let relative = format!("volumes/kubernetes.io~{plugin}/{}", volume.pv);
    let folder = rig.kubelet.pod_folder(volume).join(relative);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn mount(args: &[&str], target: &Path) -> Command {
    let mut command = Command::new("mount");
    command.arg("--no-canonicalize").args(args).arg(target);
    command
}

fn event_of_pod(rig: &mut Rig, volume: &Volume, kind: &str, cause: &str) -> Result<Event> {
    let event = rig.agent.await_event(cause, |event| event.volume.pod_uid == volume.pod_uid)?;
    assert_verdict(&event, kind, cause);
    assert!(event.call.is_none() && event.volume.pv == volume.pv, "{}", event.line);
    Ok(event)
}

#[test]
fn a_failed_in_tree_mount_is_an_incident_until_it_succeeds() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = volume_on("in-tree", node.formatted_image("ext4")?)?;
        let target = in_tree_folder(&rig, &volume, "iscsi")?;
        let with = |options| mount(&["-t", "ext4", "-o", options, volume.device()], &target);
        for _ in 0..2 {
            complaint(&mut with("turbo"), MOUNT_FAILURE)?;
        }
        let incident = event_of_pod(&mut rig, &volume, "failed", "bad_mount_option")?;
        assert_eq!(incident.volume.driver, "kubernetes.io/iscsi");
        assert_summary_names(&incident, "turbo");
        assert_eq!(incident.syscall("mount", Some("EINVAL"))?.target, text(&target));

        run(&mut with("defaults"))?;
        rig.assert_resolved(&incident, "succeeded")?;
        assert_eq!(rig.agent.stop()?.len(), 2);
        Ok(())
    });
}

#[test]
fn a_hung_in_tree_mount_is_mount_stalled() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let volume = Volume::new("share")?;
        let target = in_tree_folder(&rig, &volume, "nfs")?;
        let (_daemon, folder) = frozen_folder(node)?;
        // Not through mount(8), which would hang on a look at the folder before its syscall.
        thread::spawn(move || rustix::mount::mount_bind(folder, target));
        let event = event_of_pod(&mut rig, &volume, "stalled", "mount_stalled")?;
        assert_eq!(event.volume.driver, "kubernetes.io/nfs");
        assert!(event.syscall("mount", None)?.running);
        Ok(())
    });
}

#[test]
fn a_failed_sub_path_bind_is_an_incident() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "config")?;
        rig.kubelet.mount(&volume)?;
        let file = rig.kubelet.target_path(&volume).join("app.conf");
        fs::write(&file, "")?;
        // A folder left from when the sub-path was one.
        let target =
            rig.kubelet.pod_folder(&volume).join(format!("volume-subpaths/{}/app/0", volume.pv));
        fs::create_dir_all(&target)?;
        complaint(&mut mount(&["-o", "bind", &text(&file)], &target), MOUNT_FAILURE)?;
        let event = event_of_pod(&mut rig, &volume, "failed", "mount_failed")?;
        assert_eq!(event.syscall("mount", Some("ENOTDIR"))?.target, text(&target));
        Ok(())
    });
}

#[test]
fn a_good_mount_for_a_pod_and_a_failed_one_elsewhere_raise_nothing() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let target = in_tree_folder(&rig, &Volume::new("token")?, "projected")?;
        run(&mut mount(&["-t", "tmpfs", "tmpfs"], &target))?;
        run(Command::new("umount").arg(&target))?;
        let elsewhere = Path::new(SHARED);
        complaint(&mut mount(&["-t", "tmpfs", "-o", "turbo", "tmpfs"], elsewhere), MOUNT_FAILURE)?;
        rig.assert_quiet()
    });
}
