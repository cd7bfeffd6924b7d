//! Making a device fit to mount, in the sequence of Kubernetes' mount-utils and with its flaws.

use std::fs;

use anyhow::{Result, bail, ensure};

use super::{Probing, Quirks};

/// Also what blkid answers when it cannot open or read the device.
const BLKID_FOUND_NOTHING: i32 = 2;
const FSCK_LEFT_ERRORS: i32 = 4;

pub(super) fn prepare(device: &str, fs_type: &str, read_only: bool, quirks: &Quirks) -> Result<()> {
    let launcher = quirks.launcher;
    let wanted: &[&str] = match quirks.probing {
        Probing::TypeOnly => &["-s", "TYPE", "-o", "value"],
        _ => &["-s", "TYPE", "-s", "PTTYPE", "-o", "export"],
    };
    let probe = launcher.run("blkid", &[&["-p"], wanted, &[device]].concat())?;
    if let Some(gate) = &quirks.wait_after_probe {
        fs::read(gate)?;
    }
    match probe.status.code() {
        Some(0) if read_only => Ok(()),
        Some(0) => {
            let check = launcher.run("fsck", &["-a", device]);
            let hopeless = check.is_ok_and(|check| check.status.code() == Some(FSCK_LEFT_ERRORS));
            ensure!(!hopeless, "fsck could not correct the errors");
            Ok(())
        }
        Some(BLKID_FOUND_NOTHING) if read_only => bail!("unformatted and read-only"),
        Some(BLKID_FOUND_NOTHING) => make_filesystem(device, fs_type, quirks),
        _ => bail!("blkid failed"),
    }
}

pub(super) fn make_filesystem(device: &str, fs_type: &str, quirks: &Quirks) -> Result<()> {
    let mut args: Vec<_> = quirks.mkfs_options.iter().map(String::as_str).collect();
    match fs_type {
        "ext3" | "ext4" => args.extend(["-F", "-m0"]),
        "xfs" => args.push("-f"),
        _ => {}
    }
    args.push(device);
    quirks.launcher.check(&format!("mkfs.{fs_type}"), &args)
}
