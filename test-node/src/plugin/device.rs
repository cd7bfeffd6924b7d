//! How a driver finds a volume's device, and so how much the request gives away.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub(crate) const PATH_KEY: &str = "devicePath";
pub(crate) const LUN_KEY: &str = "LUN";

#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    /// `publish_context` holds the device's path.
    Path,
    /// Helpers get a link whose name holds the volume id.
    ById,
    /// `publish_context` holds a number, and only an error's text names the device.
    Lun,
}

pub fn by_id_link(volume_id: &str) -> PathBuf {
    Path::new("/dev/disk/by-id").join(format!("virtio-{volume_id}"))
}

pub(crate) fn lun_link(lun: &str) -> PathBuf {
    Path::new("/dev/disk/scsi").join(format!("lun{lun}"))
}

pub(super) fn find(volume_id: &str, publish_context: &HashMap<String, String>) -> Result<String> {
    let path = match (publish_context.get(PATH_KEY), publish_context.get(LUN_KEY)) {
        (Some(path), _) => path.into(),
        (None, Some(lun)) => fs::canonicalize(lun_link(lun))?,
        (None, None) => by_id_link(volume_id),
    };
    Ok(path.display().to_string())
}
