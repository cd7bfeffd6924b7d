//! Faults of device-mapper, on which multipath, LVM and encrypted volumes are built.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::stat::minor;
use test_node::kubelet::Volume;
use test_node::mount_table::is_mounted;
use test_node::node::Node;
use test_node::plugin::MountApi;
use test_node::plugin::device::by_id_link;
use test_node::process::run;
use test_node::wait;

use crate::everyday::{SMALL_MEBIBYTES, small_ext4};
use crate::hang::{abandoned_stage, something_waits_in};
use crate::harness::*;

const SECTORS: u64 = SMALL_MEBIBYTES << 11;

/// A mapped device, removed on drop.
struct Map {
    name: &'static str,
    /// Such as `/dev/dm-0`.
    device: String,
}

fn dmsetup(args: &[&str]) -> Result<()> {
    run(Command::new("dmsetup").args(args).env("DM_DISABLE_UDEV", "1")).map(drop)
}

impl Map {
    fn create(name: &'static str, target: &str) -> Result<Self> {
        dmsetup(&["create", name, "--table", &format!("0 {SECTORS} {target}")])?;
        // As udev would have it.
        let link = format!("/dev/mapper/{name}");
        let device = format!("/dev/dm-{}", minor(fs::metadata(&link)?.rdev()));
        fs::rename(&link, &device)?;
        symlink(&device, link)?;
        Ok(Self { name, device })
    }

    fn over(name: &'static str, volume: &Volume) -> Result<Self> {
        Self::create(name, &format!("linear {} 0", volume.device()))
    }

    /// Mounted with no probe first, which would hang before the mount does.
    fn volume(&self) -> Result<Volume> {
        Ok(sourced_volume(self.name, "ext4", &self.device)?
            .quirk(|q| q.mount_api = MountApi::Classic))
    }
}

impl Drop for Map {
    /// Nothing can kill a process that waits for a suspended map.
    fn drop(&mut self) {
        let _ = dmsetup(&["resume", self.name]);
        let _ = dmsetup(&["remove", "--deferred", self.name]);
    }
}

pub fn a_map_that_fails_every_read(_: &Node, rig: &mut Rig) -> Result<()> {
    let map = Map::create("pathless", "error")?;
    let volume = Volume::new("pathless")?.flag("ro");
    let link = by_id_link(&volume.id);
    fs::create_dir_all(link.parent().context("no folder")?)?;
    symlink(&map.device, &link)?;
    let event = rig.failed_mount(&volume, "device_io_error")?;
    assert!(event.names(&map.device) || event.names(&text(&link)), "{}", event.line);
    event.kernel_line("I/O error").map(drop)
}

/// As when multipath has claimed the path that the driver mounts.
pub fn a_device_that_a_map_holds(node: &Node, rig: &mut Rig) -> Result<()> {
    let volume = small_ext4(node, "claimed")?;
    let map = Map::over("mpatha", &volume)?;
    let event = rig.failed_mount(&volume, "device_busy")?;
    assert_summary_names_device(&event, &volume);
    assert_summary_names(&event, map.name);
    event.syscall("mount", Some("EBUSY")).map(drop)
}

/// The kernel refuses the mount with EBUSY, though nothing holds the device.
pub fn a_map_suspended_with_its_filesystem_frozen(node: &Node, rig: &mut Rig) -> Result<()> {
    let below = small_ext4(node, "below")?;
    let map = Map::over("frozen", &below)?;
    dmsetup(&["suspend", map.name])?;
    let event = rig.failed_mount(&map.volume()?, "device_busy")?;
    assert!(event.names("suspended"), "{}", event.line);
    Ok(())
}

/// Suspended as multipath does it.
pub fn a_map_that_queues_its_reads(node: &Node, rig: &mut Rig) -> Result<()> {
    let below = small_ext4(node, "below")?;
    let map = Map::over("paused", &below)?;
    dmsetup(&["suspend", "--nolockfs", map.name])?;
    let volume = map.volume()?;
    let incident = abandoned_stage(rig, &volume, "mount_stalled", |_| something_waits_in("ext4"))?;
    let mount = incident.syscall("mount", None)?;
    assert!(mount.running && mount.source == map.device, "{mount:?}");
    assert!(mount.stack.iter().any(|function| function.contains("ext4")), "{mount:?}");

    dmsetup(&["resume", map.name])?;
    let staging = rig.kubelet.staging_path(&volume);
    wait::until("the mount", || Ok(is_mounted(&staging)?))?;
    wait::until("a retry to succeed", || Ok(rig.kubelet.stage(&volume).is_ok()))?;
    rig.assert_resolved(&incident, "succeeded")?;
    Ok(rig.kubelet.unstage(&volume)?)
}
