//! Logical volumes, which local drivers mount as `/dev/GROUP/VOLUME`.

use anyhow::{Result, ensure};
use test_node::kubelet::Volume;
use test_node::plugin::{MountApi, Quirks, Source};
use test_node::process;

use crate::driver::{self, script};
use crate::scene::Scene;
use crate::{host, remedy};

pub const GROUP: &str = "data";

/// udev must not activate volumes behind a test's back. The guest has no dmeventd or thin_check.
const CONFIG: &str = "activation { monitoring = 0 auto_activation_volume_list = [] }\n\
                      global { thin_check_executable = \"\" }\n";

pub fn create_group(scene: &mut Scene) -> Result<()> {
    host::write("/etc/lvm/lvm.conf", CONFIG)?;
    let device = scene.loop_device(64)?;
    scene.defer(&format!("vgchange -an {GROUP}"));
    host::run(&format!("vgcreate {GROUP} {device}")).map(drop)
}

/// The logical volume is named after the volume's id, and the request names only the group.
pub fn request(name: &str) -> Result<Volume> {
    let volume = driver::volume(name, &[("volgroup", GROUP)])?;
    let device = Some(format!("/dev/{GROUP}/{}", volume.id).into());
    script(&volume, Quirks { device, ..Quirks::default() })?;
    Ok(volume)
}

pub fn create(volume: &Volume, options: &str) -> Result<()> {
    host::run(&format!("lvcreate --yes --name {} {options} {GROUP}", volume.id)).map(drop)
}

pub fn with_data(name: &str) -> Result<Volume> {
    let volume = request(name)?;
    create(&volume, "--size 8m")?;
    remedy::format(&format!("/dev/{GROUP}/{}", volume.id)).map(|()| volume)
}

pub fn a_healthy_life(scene: &mut Scene) -> Result<()> {
    create_group(scene)?;
    let volume = request("logical")?;
    create(&volume, "--size 8m")?;
    scene.quiet_life(&volume)
}

pub fn an_inactive_volume(scene: &mut Scene) -> Result<()> {
    create_group(scene)?;
    let (volume, unwanted) = (with_data("inactive")?, with_data("unwanted")?);
    host::run(&format!("vgchange -an {GROUP}"))?;
    scene.start_neighbour_on(with_data("next-door")?)?;
    let event = scene.failed_mount(&volume, "volume_inactive")?;
    scene.follow("volume_inactive", (volume, event), |_, _| Ok(()))?;
    let is_active = std::fs::exists(format!("/dev/{GROUP}/{}", unwanted.id))?;
    ensure!(!is_active, "a volume that another node may have was activated too");
    Ok(())
}

pub fn a_volume_that_cannot_be_read(scene: &mut Scene) -> Result<()> {
    create_group(scene)?;
    // Read-only, or the plugin would try to format it.
    let volume = with_data("unreadable")?.flag("ro");
    scene.start_neighbour_on(with_data("next-door")?)?;
    let device = format!("/dev/{GROUP}/{}", volume.id);
    let load = |table: &str| {
        process::run(host::command(&format!("dmsetup load {device} --table")).arg(table))?;
        host::run_all(&[&format!("dmsetup resume {device}"), "udevadm settle"])
    };
    let table = host::run(&format!("dmsetup table {device}"))?;
    load("0 16384 error")?;
    let event = scene.failed_mount(&volume, "device_io_error")?;
    scene.follow("device_io_error", (volume, event), |reader, _| {
        reader.does("Restore the volume", || load(table.trim()))
    })
}

pub fn a_volume_that_was_left_suspended(scene: &mut Scene) -> Result<()> {
    create_group(scene)?;
    let volume = with_data("suspended")?;
    scene.start_neighbour_on(with_data("next-door")?)?;
    let device = format!("/dev/{GROUP}/{}", volume.id);
    // With no probe first, which would hang.
    let (source, mount_api) = (Source::Named(device.clone()), MountApi::Classic);
    script(&volume, Quirks { source, mount_api, ..Quirks::default() })?;
    scene.defer(&format!("dmsetup resume {device}"));
    host::run_all(&["udevadm settle", &format!("dmsetup suspend {device}")])?;
    let event = scene.failed_mount(&volume, "device_busy")?;
    scene.follow("device_busy", (volume, event), |_, _| Ok(()))
}

pub fn no_such_volume(scene: &mut Scene) -> Result<()> {
    create_group(scene)?;
    create(&request("neighbour")?, "--size 8m")?;
    scene.failed_mount(&request("absent")?, "device_missing").map(drop)
}
