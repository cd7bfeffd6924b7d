//! The test plugin, deployed and scripted as drivers of these stacks are.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use test_node::kubelet::Volume;
use test_node::node::DriverSpec;
use test_node::node::container::Propagation;
use test_node::plugin::{Prelude, Quirks};
use test_node::wait;

use crate::host::words;

/// The tools' locks, and udev's database.
const HOST_FOLDERS: [&str; 4] = ["/run/udev", "/run/lock", "/run/lvm", "/run/cryptsetup"];
/// For a device that is on its way.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(10);
/// For one that the test knows will not come.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn spec() -> DriverSpec {
    let mut spec = DriverSpec::default();
    for folder in HOST_FOLDERS.map(Path::new) {
        spec.container.bind(folder, folder, Propagation::None);
    }
    spec
}

/// A volume whose request has only this context.
pub fn volume(name: &str, context: &[(&str, &str)]) -> Result<Volume> {
    let mut volume = Volume::new(name)?;
    volume.volume_context.extend(context.iter().map(|&(key, value)| (key.into(), value.into())));
    Ok(volume)
}

pub fn with_secret(mut volume: Volume, key: &str, value: &str) -> Volume {
    volume.secrets.insert(key.into(), value.into());
    volume
}

/// Of a volume that has one secret.
pub fn correct_secret(volume: &mut Volume, value: &str) -> Result<()> {
    *volume.secrets.values_mut().next().context("no secret")? = value.into();
    Ok(())
}

/// Tells the plugin how to treat the volume, outside the request. Its errors name nothing.
pub fn script(volume: &Volume, quirks: Quirks) -> Result<()> {
    Ok(Quirks { vague_errors: true, ..quirks }.save_for(&volume.id)?)
}

/// Attaches a device with these steps, mounts it, and detaches it after the unmount.
pub fn attaching(steps: Vec<Prelude>, device: impl Into<PathBuf>, detach: Prelude) -> Quirks {
    Quirks {
        prelude: Some(Prelude::Sequence(steps)),
        device: Some(device.into()),
        after_unstage: Some(detach),
        ..Quirks::default()
    }
}

pub fn must(line: &str) -> Prelude {
    Prelude::Run(words(line))
}

pub fn ask(line: &str) -> Prelude {
    Prelude::Ask(words(line))
}

pub fn nothing() -> Prelude {
    Prelude::Sequence(Vec::new())
}

pub fn device_timeout() -> Duration {
    wait::scaled(DEVICE_TIMEOUT)
}

pub fn await_link(path: impl Into<PathBuf>, timeout: Duration) -> Prelude {
    Prelude::AwaitPath { path: path.into(), timeout: Some(timeout) }
}

pub fn unless_present(path: impl Into<PathBuf>, steps: Vec<Prelude>) -> Prelude {
    Prelude::FirstOf(vec![await_link(path, Duration::ZERO), Prelude::Sequence(steps)])
}
