//! Remedies for what is on the disk.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use test_node::kubelet::Volume;
use test_node::ledger;
use test_node::node::{Disk, DriverSpec};
use test_node::plugin::Lookup;
use test_node::process::run;

use super::drill::*;
use crate::harness::*;

fn shell(command: &str) -> Result<String> {
    run(Command::new("sh").args(["-c", command]))
}

/// Whether the table that losetup printed shows one file behind both volumes.
fn are_one_disk(table: &str, volumes: [&Volume; 2]) -> Result<bool> {
    let [first, second] = volumes.map(|volume| {
        let row = table.lines().find(|row| row.split(' ').next() == Some(volume.device()))?;
        row.split_whitespace().skip(1).find(|cell| cell.starts_with('/'))
    });
    Ok(first.context("no backing file")? == second.context("no backing file")?)
}

#[test]
fn a_snapshot_with_a_dirty_log_gets_a_new_uuid_and_keeps_its_files() {
    isolated(|node| {
        let mut drill = Drill::blank(node, "xfs", 320)?;
        let original = blank_volume(node, "original")?.fs_type("xfs");
        drill.rig.kubelet.mount(&original)?;
        let originals_data = drill.rig.kubelet.target_path(&original);
        ledger::write(&originals_data, &drill.volume.id)?;
        let (from, to) = (original.device(), drill.volume.device());
        shell(&format!("dd if={from} of={to} bs=1M iflag=direct conv=sparse,fsync"))?;
        assert_shows(&shell(&format!("xfs_admin -U generate {to} 2>&1 || true"))?, "replay");
        drill.fail_to(Drill::start)?;
        drill.expect_data();
        drill.follow("duplicate_uuid", Drill::start, |drill, reader| {
            reader.does("Snapshot", || drill.snapshot())?;
            assert!(!are_one_disk(&reader.runs("second path")?, [&original, &drill.volume])?);
            reader.runs("new UUID")?;
            ledger::ensure_whole(&originals_data, &drill.volume.id)
        })
    });
}

#[test]
fn the_check_before_a_new_uuid_shows_a_second_path() {
    isolated(|node| {
        let mut drill = Drill::running(node, "xfs")?;
        let disk = Disk::attach(node, drill.backing.path(), true)?;
        let second = Volume::new("second")?.fs_type("xfs").on(disk, Lookup::Path)?;
        let first = std::mem::replace(&mut drill.volume, second);
        assert!(drill.rig.kubelet.mount(&drill.volume).is_err());
        let (_, mut reader) = drill.read("duplicate_uuid")?;
        reader.does("Snapshot", || drill.snapshot())?;
        let table = reader.stops_at("second path")?;
        assert!(are_one_disk(&table, [&first, &drill.volume])?);
        ledger::ensure_whole(&drill.data()?, &first.id)
    });
}

#[test]
fn an_ext4_that_fsck_gives_up_on_is_repaired() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        let requests = r"write /proc/self/exe stray\nunlink stray\nssv state 2\n";
        shell(&format!("printf '{requests}' | debugfs -w -f - {}", drill.volume.device()))?;
        drill.fail_to(Drill::start)?;
        drill.follow("filesystem_corrupt", Drill::start, |drill, reader| {
            reader.does("Snapshot", || drill.snapshot())?;
            reader.does("Stop the workload", || drill.stop())?;
            assert_shows(&reader.sees_failure("what a repair would change")?, "Unattached inode");
            reader.does("Let the workload start", || drill.start())
        })
    });
}

#[test]
fn an_xfs_that_the_kernel_refuses_is_repaired() {
    isolated(|node| {
        let mut drill = Drill::running(node, "xfs")?;
        drill.stop()?;
        let damage = "-c 'agi 0' -c 'write -d magicnum 0' -c 'agf 0' -c 'write -d magicnum 0'";
        shell(&format!("xfs_db -x {damage} {}", drill.volume.device()))?;
        drill.fail_to(Drill::start)?;
        drill.follow("filesystem_corrupt", Drill::start, |drill, reader| {
            reader.does("Snapshot", || drill.snapshot())?;
            reader.does("Stop the workload", || drill.stop())?;
            assert_shows(&reader.sees_failure("what a repair would change")?, "bad magic");
            reader.does("Let the workload start", || drill.start())
        })
    });
}

#[test]
fn a_new_volume_is_mounted_read_write_once() {
    isolated(|node| {
        let mut drill = Drill::blank(node, "ext4", MEBIBYTES)?;
        drill.volume.mount_flags = strings(&["ro"]);
        drill.fail_to(Drill::start)?;
        drill.follow("unformatted_read_only", Drill::start, |drill, reader| {
            reader.does("mount it read-write once", || {
                let flags = std::mem::take(&mut drill.volume.mount_flags);
                drill.start()?;
                drill.write_data()?;
                drill.volume.mount_flags = flags;
                drill.stop()
            })
        })
    });
}

#[test]
fn the_options_of_mkfs_are_corrected() {
    isolated(|node| {
        let mut drill = Drill::blank(node, "ext4", MEBIBYTES)?;
        drill.quirk(|q| q.mkfs_options = strings(&["-O", "time_travel"]));
        drill.fail_to(Drill::start)?;
        drill.follow("format_failed", Drill::start, |drill, reader| {
            assert_eq!(reader.runs("existing data")?, "");
            let correct = || end(std::mem::take(&mut drill.volume.quirks.mkfs_options));
            reader.does("Correct the options", correct)
        })
    });
}

#[test]
fn the_data_of_a_partition_is_copied_to_a_new_volume() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        // Only a publish names its pod, with which the old volume's incident goes.
        drill.deploy(&DriverSpec { stages: false, ..DriverSpec::default() })?;
        drill.snapshot()?;
        drill.disk()?.grow_to(MEBIBYTES + 2)?;
        let old = drill.volume.clone();
        let device = old.device();
        shell(&format!(
            "dd if=/dev/zero of={device} bs=1M count=1 && dd if=/run/snapshot of={device} bs=1M seek=1 \
             && echo 2048,{MEBIBYTES}M | sfdisk --no-reread --no-tell-kernel {device}"
        ))?;
        drill.fail_to(Drill::start)?;
        drill.follow("partitioned_device", Drill::start, |drill, reader| {
            assert_shows(&reader.runs("its partitions")?, &format!("{MEBIBYTES}M"));
            reader.does("Copy the data to a new volume", || {
                let new = volume_on("whole", node.image(MEBIBYTES)?)?;
                shell(&format!(
                    "dd if={device} of={} bs=1M skip=1 count={MEBIBYTES}",
                    new.device()
                ))?;
                drill.volume = new;
                Ok(fs::remove_dir_all(drill.rig.kubelet.pod_folder(&old))?)
            })
        })
    });
}

#[test]
fn a_plugin_that_takes_data_for_blank_is_kept_from_it() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.start_healthy()?;
        drill.stop()?;
        drill.deploy(&DriverSpec::default().with_program("blkid", "exit 2"))?;
        drill.quirk(|q| q.mkfs_options = strings(&["-O", "time_travel"]));
        drill.fail_to(Drill::start)?;
        drill.follow("format_attempted", Drill::idle, |drill, reader| {
            reader.does("Stop the workload now", || drill.stop())?;
            reader.does("Snapshot", || drill.snapshot())?;
            assert_shows(&reader.runs("treats it as blank")?, "ext4");
            reader.does("Fix that", || drill.deploy(&DriverSpec::default()))?;
            reader.does("Only then start", || drill.start())
        })
    });
}
