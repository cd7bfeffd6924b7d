//! Remedies for the block device, and for its size.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use anyhow::Result;
use nix::libc::O_EXCL;
use test_node::ledger;
use test_node::node::Node;
use test_node::plugin::device::by_id_link;
use test_node::plugin::{MountApi, Prelude};
use test_node::process::Process;

use super::drill::*;
use super::neighbour::data_of;
use crate::harness::*;

const GROWN: u64 = 640;

#[test]
fn a_missing_disk_is_attached() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.detach()?;
        drill.fail_to(Drill::start)?;
        drill.follow("device_missing", Drill::start, |drill, reader| {
            reader.does("attach or map the volume", || drill.attach(true))
        })
    });
}

#[test]
fn a_busy_disk_is_released_by_its_holder() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        let claim = File::options().read(true).custom_flags(O_EXCL).open(drill.volume.device())?;
        let holder = Process::spawn(Command::new("sleep").arg("infinity").stdin(claim))?;
        drill.fail_to(Drill::start)?;
        drill.follow("device_busy", Drill::start, |_, reader| {
            // The test has the loop device open too, to keep it attached.
            assert_shows(&reader.runs("whose process")?, &format!(" {} root", holder.pid()));
            reader.does("release the device", || end(holder))
        })
    });
}

#[test]
fn a_disk_that_cannot_be_mounted_is_attached_read_write() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.quirk(|q| q.mount_api = MountApi::Classic);
        drill.attach(false)?;
        drill.fail_to(Drill::start)?;
        drill.follow("device_read_only", Drill::start, |drill, reader| {
            reader.does("attach it read-write", || drill.attach(true))
        })
    });
}

#[test]
fn a_disk_that_was_silently_mounted_read_only_is_attached_read_write() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.attach(false)?;
        drill.start()?;
        drill.follow("device_read_only", Drill::write_data, |drill, reader| {
            reader.does("Stop every workload", || drill.stop())?;
            reader.does("attach it read-write", || drill.attach(true))?;
            reader.does("Start the workloads", || drill.start())
        })
    });
}

#[test]
fn a_disk_that_is_smaller_than_its_filesystem_is_expanded() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.disk()?.grow_to(MEBIBYTES - 2)?;
        drill.fail_to(Drill::start)?;
        drill.follow("device_too_small", Drill::start, |drill, reader| {
            assert_shows(&reader.runs("Compare its size")?, &((MEBIBYTES - 2) << 20).to_string());
            reader.does("Expand it", || drill.disk()?.grow_to(MEBIBYTES))
        })
    });
}

#[test]
fn two_volumes_on_one_disk_each_get_their_own() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        let other = volume_on("other", node.image(8)?)?;
        drill.rig.kubelet.mount(&other)?;
        let others_pod = workload(node, &drill.rig, &other)?;
        ledger::write(&data_of(&others_pod), &other.id)?;
        let link = by_id_link(&drill.volume.id);
        fs::remove_file(&link)?;
        std::os::unix::fs::symlink(other.device(), &link)?;
        drill.start()?;
        drill.follow("wrong_device", Drill::start, |drill, reader| {
            reader.does("Stop the workloads of both", || {
                drop(others_pod);
                drill.stop()?;
                drill.rig.kubelet.unmount(&other)?;
                drill.snapshot()
            })?;
            reader.does("its own disk", || drill.attach(true))?;
            drill.rig.kubelet.mount(&other)?;
            ledger::ensure_whole(&drill.rig.kubelet.target_path(&other), &other.id)
        })
    });
}

fn expand(drill: &mut Drill) -> Result<()> {
    Ok(drill.rig.kubelet.expand(&drill.volume, GROWN.cast_signed())?)
}

fn ensure_grown(drill: &mut Drill) -> Result<()> {
    let total = drill.rig.kubelet.stats(&drill.volume)?.usage[0].total;
    assert!(total > 500 << 20, "the filesystem has {total} bytes");
    Ok(())
}

/// The provider has grown the volume, and the node has not noticed.
fn grown_at_the_provider(node: &Node, fs_type: &str, check: Option<Prelude>) -> Result<Drill> {
    let mut drill = Drill::blank(node, fs_type, 320)?;
    drill.quirk(|q| (q.expands_nothing, q.before_expand) = (true, check));
    drill.start()?;
    drill.write_data()?;
    drill.backing.as_file().set_len(GROWN << 20)?;
    Ok(drill)
}

#[test]
fn a_disk_and_its_xfs_are_grown_after_an_ok_that_did_neither() {
    isolated(|node| {
        let mut drill = grown_at_the_provider(node, "xfs", None)?;
        expand(&mut drill)?;
        drill.follow("not_expanded", ensure_grown, |_, reader| {
            assert_shows(&reader.runs("backing file has grown")?, &(GROWN << 20).to_string());
            Ok(())
        })
    });
}

#[test]
fn a_disk_and_its_btrfs_are_grown_after_the_plugin_gave_up() {
    isolated(|node| {
        let size = "$(blockdev --getsize64 /dev/disk/by-id/virtio-*)";
        let check = strings(&["sh", "-c", &format!("test {size} = {}", GROWN << 20)]);
        let mut drill = grown_at_the_provider(node, "btrfs", Some(Prelude::Run(check)))?;
        drill.fail_to(expand)?;
        let retry = |drill: &mut Drill| expand(drill).and_then(|()| ensure_grown(drill));
        drill.follow("expand_failed", retry, |_, _| Ok(()))
    });
}
