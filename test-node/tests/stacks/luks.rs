//! Encrypted volumes, which the plugin opens with the key on cryptsetup's stdin.

use anyhow::{Result, ensure};
use test_node::kubelet::Volume;
use test_node::plugin::Prelude;

use crate::driver::{self, ask, attaching, must, script};
use crate::harness::workload;
use crate::host::{self, words};
use crate::remedy;
use crate::scene::Scene;

pub const KEY: &str = "w4hj97qcx2lb60ne";
pub const KEY_FILE: &str = "/run/images/key";
/// A small header and a cheap key derivation, for an emulated CPU.
const FORMAT: &str = "cryptsetup luksFormat --batch-mode --type luks2 --offset 4096 \
                      --pbkdf pbkdf2 --pbkdf-force-iterations 1000";

fn with_key(volume: Volume, key: &str) -> Volume {
    driver::with_secret(volume, "encryptionPassphrase", key)
}

fn map_name(volume: &Volume) -> String {
    format!("luks-{}", volume.id)
}

fn volume(scene: &mut Scene, name: &str, key: &str) -> Result<Volume> {
    let device = scene.loop_device(10)?;
    host::write(KEY_FILE, KEY)?;
    host::run(&format!("{FORMAT} {device} {KEY_FILE}"))?;
    let mut volume = driver::volume(name, &[("encrypted", "true")])?;
    volume.publish_context.insert("devicePath".into(), device.clone());
    let map = map_name(&volume);
    let steps = vec![
        ask(&format!("cryptsetup isLuks {device}")),
        ask(&format!("cryptsetup status {map}")),
        Prelude::Feed {
            argv: words(&format!("cryptsetup luksOpen {device} {map} -d -")),
            stdin: "{secret:encryptionPassphrase}".into(),
        },
    ];
    let close = format!("cryptsetup luksClose {map}");
    scene.defer(&close);
    script(&volume, attaching(steps, format!("/dev/mapper/{map}"), must(&close)))?;
    Ok(with_key(volume, key))
}

pub fn with_data(scene: &mut Scene, name: &str, key: &str) -> Result<Volume> {
    let volume = volume(scene, name, key)?;
    let map = open(&volume)?;
    remedy::format(&format!("/dev/mapper/{map}"))?;
    host::run_all(&["udevadm settle", &format!("cryptsetup luksClose {map}")]).map(|()| volume)
}

/// Gives the map's name.
fn open(volume: &Volume) -> Result<String> {
    let (device, map) = (&volume.publish_context["devicePath"], map_name(volume));
    host::run(&format!("cryptsetup luksOpen {device} {map} -d {KEY_FILE}")).map(|_| map)
}

pub fn a_healthy_life(scene: &mut Scene) -> Result<()> {
    let volume = volume(scene, "encrypted", KEY)?;
    scene.quiet_life(&volume)
}

fn a_rejected_key(scene: &mut Scene, key: &str) -> Result<()> {
    let volume = with_data(scene, "locked", key)?;
    let event = scene.failed_mount(&volume, "encryption_key_rejected")?;
    scene.follow("encryption_key_rejected", (volume, event), |reader, volume| {
        reader.does("a new secret", || driver::correct_secret(volume, KEY))?;
        // The guest has no PV: its volume has the secret itself.
        reader.skips("name the new secret")
    })
}

pub fn a_wrong_key(scene: &mut Scene) -> Result<()> {
    a_rejected_key(scene, "d8ms31vyr5tk72ug")
}

pub fn no_key(scene: &mut Scene) -> Result<()> {
    a_rejected_key(scene, "")
}

pub fn a_map_that_is_open_already(scene: &mut Scene) -> Result<()> {
    let volume = with_data(scene, "open", KEY)?;
    let map = open(&volume)?;
    let event = scene.failed_mount(&volume, "not_idempotent")?;
    scene.follow("not_idempotent", (volume, event), |reader, _| {
        ensure!(reader.runs("See what it has")?.contains(&map), "the map is not shown");
        reader.does("Close it", || host::run(&format!("cryptsetup luksClose {map}")).map(drop))
    })
}

pub fn a_map_that_a_container_keeps_open(scene: &mut Scene) -> Result<()> {
    let (volume, kubelet) = (with_data(scene, "kept", KEY)?, scene.rig.kubelet.clone());
    kubelet.mount(&volume)?;
    let holder = workload(&scene.node, &scene.rig, &volume)?;
    scene.check_quiet()?;
    ensure!(kubelet.unmount(&volume).is_err(), "the map was closed");
    let event = scene.rig.agent.await_event("device_busy", |event| event.cause == "device_busy")?;
    scene.follow("device_busy", (volume, event), |reader, volume| {
        let found = reader.runs("Find what has it open")?;
        ensure!(found.contains(&format!("/proc/{}/", holder.pid())), "no holder in: {found}");
        reader.does("release the device", || {
            drop(holder);
            Ok(kubelet.unstage(volume)?)
        })
    })
}

pub fn no_crypt_module(scene: &mut Scene) -> Result<()> {
    let volume = with_data(scene, "no-dm-crypt", KEY)?;
    host::make_unloadable("dm_crypt")?;
    let event = scene.failed_mount(&volume, "module_missing")?;
    scene.check_summary_names(&event, &["dm-crypt", "dm_crypt"]);
    scene.follow("module_missing", (volume, event), remedy::load_the_module)
}
