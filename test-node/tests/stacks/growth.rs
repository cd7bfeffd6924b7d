//! Expansions that are answered OK, though a layer of the stack has not grown.

use anyhow::Result;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::reader::Reader;

use crate::iscsi::{self, Login};
use crate::scene::Scene;
use crate::servers::tgt::{self, PORTAL};
use crate::{driver, host, luks, lvm, multipath, remedy};

const MEBIBYTES: u64 = 56;

/// Mounts the volume, has its provider grow it, and asks the plugin to follow.
fn not_expanded(
    scene: &mut Scene,
    volume: Volume,
    grow: impl FnOnce() -> Result<()>,
) -> Result<(Volume, Event)> {
    scene.rig.kubelet.mount(&volume)?;
    grow()?;
    scene.rig.kubelet.expand(&volume, MEBIBYTES.cast_signed())?;
    let event = scene.first_event(&volume)?;
    Ok((volume, event))
}

fn grow_the_filesystem(reader: &mut Reader, _: &mut Volume) -> Result<()> {
    let output = reader.runs("Grow the filesystem")?;
    anyhow::ensure!(output.contains("is now"), "{output}");
    Ok(())
}

pub fn a_logical_volume(scene: &mut Scene) -> Result<()> {
    lvm::create_group(scene)?;
    let volume = lvm::with_data("growing")?;
    let fault = not_expanded(scene, volume, || Ok(()))?;
    scene.follow("not_expanded", fault, grow_the_filesystem)
}

pub fn an_encrypted_volume(scene: &mut Scene) -> Result<()> {
    let volume = luks::with_data(scene, "growing", luks::KEY)?;
    let device = volume.publish_context["devicePath"].clone();
    let fault = not_expanded(scene, volume, || {
        let image = host::run(&format!("losetup -nO BACK-FILE {device}"))?;
        host::run_all(&[
            &format!("truncate -s {MEBIBYTES}M {image}"),
            &format!("losetup -c {device}"),
        ])
    })?;
    scene.follow("not_expanded", fault, grow_the_filesystem)
}

pub fn an_iscsi_disk(scene: &mut Scene) -> Result<()> {
    remedy::format(&iscsi::start(scene, &[PORTAL])?)?;
    let fault = not_expanded(scene, Login::at(PORTAL).volume("growing")?, || tgt::grow(MEBIBYTES))?;
    scene.follow("not_expanded", fault, grow_the_filesystem)
}

pub fn a_multipath_device(scene: &mut Scene) -> Result<()> {
    remedy::format(&multipath::start(scene, &multipath::PORTALS, "yes")?)?;
    let logins = multipath::PORTALS.map(Login::at);
    let quirks = multipath::through_the_map(&logins, Some(driver::device_timeout()));
    let fault =
        not_expanded(scene, multipath::volume("growing", quirks)?, || tgt::grow(MEBIBYTES))?;
    scene.follow("not_expanded", fault, grow_the_filesystem)
}
