//! Remedies for a call that was answered OK, and has not done its job.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use test_node::ledger;
use test_node::node::DriverSpec;
use test_node::node::container::Propagation;
use test_node::process::run;
use test_node::reader::Reader;

use super::drill::*;
use crate::harness::*;

const STRAY: &str = "written to the node's disk";

/// The workload writes to what it takes for its volume.
fn write_astray(drill: &Drill) -> Result<()> {
    let folder = drill.data()?.join("new");
    fs::create_dir(&folder)?;
    ledger::write(&folder, STRAY)
}

/// Gives the folder that has the copy.
fn copy_what_was_written(reader: &mut Reader) -> Result<String> {
    // The workload only sleeps, so there is nothing to pause.
    let copy = reader.runs("copy what it has written")?.trim().to_owned();
    let top = Path::new(&copy).ancestors().find(|path| path.parent() == Some("/var/tmp".as_ref()));
    let mode = fs::metadata(top.context("not in /var/tmp")?)?.permissions().mode();
    assert_eq!(mode & 0o077, 0, "other users of the node can read a tenant's files");
    Ok(copy)
}

fn restart_and_merge(drill: &mut Drill, reader: &mut Reader, copy: &str) -> Result<()> {
    // kubelet tries the unmount again until it works.
    reader.does("is then lost", || end(drill.stop()))?;
    reader.runs("keep the directory from being removed")?;
    let staging = drill.rig.kubelet.staging_path(&drill.volume);
    drill.stop()?;
    assert!(!drill.target().exists() && !staging.exists(), "kubelet cannot remove a directory");
    reader.does("merge the copy", || {
        drill.start()?;
        run(Command::new("cp").arg("-a").arg(format!("{copy}/.")).arg(drill.data()?)).map(drop)
    })?;
    ledger::ensure_whole(&drill.data()?.join("new"), STRAY)
}

#[test]
fn writes_to_a_target_with_no_mount_are_rescued() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.quirk(|q| q.publish_mounts_nothing = true);
        drill.start()?;
        drill.read("mount_missing")?;
        write_astray(&drill)?;
        drill.quirk(|q| q.publish_mounts_nothing = false);
        drill.follow("mount_missing", Drill::idle, |drill, reader| {
            let copy = copy_what_was_written(reader)?;
            restart_and_merge(drill, reader, &copy)
        })
    });
}

#[test]
fn writes_to_a_bare_staging_folder_are_rescued() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        fs::create_dir_all(drill.rig.kubelet.staging_path(&drill.volume))?;
        drill.rig.kubelet.publish(&drill.volume)?;
        drill.pod = Some(workload(node, &drill.rig, &drill.volume)?);
        drill.read("publish_without_stage")?;
        write_astray(&drill)?;
        drill.follow("publish_without_stage", Drill::idle, |drill, reader| {
            let copy = copy_what_was_written(reader)?;
            restart_and_merge(drill, reader, &copy)
        })
    });
}

#[test]
fn writes_beside_a_mount_that_only_the_plugin_has_are_rescued() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        let propagation = Propagation::HostToContainer;
        drill.deploy(&DriverSpec { propagation, ..DriverSpec::default() })?;
        drill.start()?;
        write_astray(&drill)?;
        drill.rig.agent.await_event("the publish", |event| event.operation == "publish")?;
        drill.follow("mount_not_propagated", Drill::idle, |drill, reader| {
            let copy = copy_what_was_written(reader)?;
            reader.does("Bidirectional", || drill.deploy(&DriverSpec::default()))?;
            restart_and_merge(drill, reader, &copy)
        })
    });
}

#[test]
fn stacked_mounts_are_taken_off_and_another_pod_keeps_the_volume() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.quirk(|q| q.publish_mounts_again = true);
        drill.start()?;
        drill.rig.kubelet.publish(&drill.volume)?;
        let sibling = for_another_pod(&drill.volume)?;
        drill.rig.kubelet.publish(&sibling)?;
        drill.follow("stacked_mounts", Drill::unpublish, |drill, reader| {
            reader.does("when the workload has stopped", || end(drill.pod.take()))?;
            reader.runs("unmount it manually")?;
            ledger::ensure_whole(&drill.rig.kubelet.target_path(&sibling), &sibling.id)
        })
    });
}
