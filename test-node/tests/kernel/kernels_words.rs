//! Faults that only the kernel's own words tell from others with the same errno.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use anyhow::{Result, ensure};
use test_node::process::run;

use crate::harness::*;

/// Changes a byte in each of a new btrfs's tree blocks. They begin as its superblock does, with a
/// checksum and the filesystem's id.
fn damage_btrfs_trees(device: &str) -> Result<()> {
    const SUPERBLOCK: u64 = 64 << 10;
    const SECOND_SUPERBLOCK: u64 = 64 << 20;
    const BLOCK: usize = 16 << 10;
    let disk = File::options().read(true).write(true).open(device)?;
    let id_at = |block: u64| {
        let mut id = [0; 16];
        disk.read_exact_at(&mut id, block + 32).map(|()| id)
    };
    let (id, mut damaged) = (id_at(SUPERBLOCK)?, 0);
    for block in (SUPERBLOCK..SECOND_SUPERBLOCK).step_by(BLOCK).skip(1) {
        if id_at(block)? == id {
            disk.write_all_at(b"damage", block + 4096)?;
            damaged += 1;
        }
    }
    ensure!(damaged > 0, "{device} has no tree block");
    Ok(disk.sync_all()?)
}

#[test]
fn a_btrfs_with_damaged_metadata_is_filesystem_corrupt_and_no_io_error() {
    isolated(|node| {
        let volume = volume_on("damaged", node.formatted_image("btrfs")?)?.fs_type("btrfs");
        damage_btrfs_trees(volume.device())?;
        let event = Rig::start(node)?.failed_mount(&volume, "filesystem_corrupt")?;
        event.syscall("mount", Some("EIO"))?;
        event.kernel_line("checksum verify failed").map(drop)
    });
}

#[test]
fn an_xfs_of_version_4_is_unsupported_features_on_a_kernel_without_it() {
    isolated(|node| {
        let volume = blank_volume(node, "old")?.fs_type("xfs");
        run(Command::new("mkfs.xfs").args(["-q", "-m", "crc=0", volume.device()]))?;
        let mut rig = Rig::start(node)?;
        // Whether the kernel has it is a choice of its build.
        if rig.kubelet.mount(&volume).is_ok() {
            return rig.assert_quiet();
        }
        let event = rig.first_event(&volume, "failed", "unsupported_features")?;
        event.kernel_line("V4 format").map(drop)
    });
}
