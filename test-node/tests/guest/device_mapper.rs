//! Faults of device-mapper, on which multipath, LVM and encrypted volumes are built.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::stat::minor;
use test_node::kubelet::{Kubelet, Volume};
use test_node::node::Node;
use test_node::plugin::MountApi;
use test_node::plugin::device::by_id_link;
use test_node::process::run;

use crate::harness::*;

/// 320 MiB, as the node's images are.
const SECTORS: u64 = 320 << 11;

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
    let volume = volume_on("claimed", node.formatted_image("ext4")?)?;
    let map = Map::over("mpatha", &volume)?;
    let event = rig.failed_mount(&volume, "device_busy")?;
    assert_summary_names_device(&event, &volume);
    assert_summary_names(&event, map.name);
    event.syscall("mount", Some("EBUSY")).map(drop)
}

pub fn a_suspended_map(node: &Node, rig: &mut Rig) -> Result<()> {
    let below = volume_on("below", node.formatted_image("ext4")?)?;
    let map = Map::over("paused", &below)?;
    dmsetup(&["suspend", map.name])?;
    let volume = sourced_volume("paused", "ext4", &map.device)?;
    let volume = volume.quirk(|q| q.mount_api = MountApi::Classic);
    let call = rig.kubelet.begin(Kubelet::stage, &volume);
    let incident = rig.first_event(&volume, "stalled", "mount_stalled")?;
    let mount = incident.syscall("mount", None)?;
    assert!(mount.running && mount.source == map.device, "{mount:?}");
    assert!(mount.stack.iter().any(|function| function.contains("ext4")), "{mount:?}");

    dmsetup(&["resume", map.name])?;
    finish(call)?;
    rig.assert_resolved(&incident, "succeeded")?;
    Ok(rig.kubelet.unstage(&volume)?)
}
