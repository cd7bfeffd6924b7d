//! The commands that advice prints, run on real devices.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::Disk;
use test_node::plugin::Lookup;
use test_node::process::run;

use crate::harness::*;

fn shell(command: &str) -> Result<String> {
    run(Command::new("sh").args(["-c", command]))
}

/// Whether the advice's check shows one disk behind both volumes.
fn are_one_disk(event: &Event, volumes: [&Volume; 2]) -> Result<bool> {
    let table = shell(event.advised("losetup")?)?;
    let [first, second] = volumes.map(|volume| {
        let row = table.lines().find(|row| row.split(' ').next() == Some(volume.device()))?;
        row.split_whitespace().skip(1).find(|cell| cell.starts_with('/'))
    });
    Ok(first.context("no backing file")? == second.context("no backing file")?)
}

#[test]
fn a_snapshot_with_a_dirty_log_gets_a_new_uuid_and_keeps_its_files() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let original = volume_on("original", node.formatted_image("xfs")?)?.fs_type("xfs");
        let copy = blank_volume(node, "copy")?.fs_type("xfs");
        rig.kubelet.mount(&original)?;
        let file = rig.kubelet.target_path(&original).join("ledger");
        fs::write(&file, "paid")?;
        fs::File::open(&file)?.sync_all()?;
        let (from, to) = (original.device(), copy.device());
        shell(&format!("dd if={from} of={to} bs=1M iflag=direct conv=sparse,fsync"))?;

        let incident = rig.failed_mount(&copy, "duplicate_uuid")?;
        assert!(!are_one_disk(&incident, [&original, &copy])?);
        let refusal = shell(&format!("xfs_admin -U generate {to} 2>&1 || true"))?;
        assert!(refusal.contains("replay"), "the log is not dirty: {refusal}");
        shell(incident.advised("xfs_admin")?)?;

        rig.kubelet.mount(&copy)?;
        for volume in [&original, &copy] {
            assert_eq!(fs::read_to_string(rig.kubelet.target_path(volume).join("ledger"))?, "paid");
        }
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn the_check_before_nouuid_shows_a_second_path() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let backing = NamedTempFile::new()?;
        backing.as_file().set_len(320 << 20)?;
        run(Command::new("mkfs.xfs").arg("-q").arg(backing.path()))?;
        let path_to_it = |name| {
            let disk = Disk::attach(node, backing.path(), true)?;
            anyhow::Ok(Volume::new(name)?.on(disk, Lookup::Path)?.fs_type("xfs"))
        };
        let (first, second) = (path_to_it("first")?, path_to_it("second")?);
        rig.kubelet.mount(&first)?;
        let incident = rig.failed_mount(&second, "duplicate_uuid")?;
        shell(incident.advised("lsblk")?)?;
        assert!(are_one_disk(&incident, [&first, &second])?);
        Ok(())
    });
}
