//! Filesystems that fail under a running workload, and the normal things that look like it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, Node, SHARED};
use test_node::process::run;
use test_node::wait;

use crate::harness::*;

fn ext4_volume(node: &Node, name: &str) -> Result<Volume> {
    Ok(blank_volume(node, name)?.flag("errors=remount-ro"))
}

fn break_ext4(volume: &Volume) -> Result<()> {
    volume.disk.as_ref().context("no disk")?.trigger_ext4_error()
}

fn shut_down_xfs(rig: &Rig, volume: &Volume) -> Result<()> {
    let target = rig.kubelet.target_path(volume);
    run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(target)).map(drop)
}

/// Its sparse backing file is on a filesystem with room for little more than mkfs writes.
fn overcommitted_volume(node: &Node, fs_type: &str) -> Result<Volume> {
    let pool = Path::new(SHARED).join("pool");
    fs::create_dir(&pool)?;
    mount(Some("tmpfs"), &pool, Some("tmpfs"), MsFlags::empty(), Some("size=16m"))?;
    Ok(volume_on("thin", node.image_in(&pool, 320)?)?.fs_type(fs_type))
}

/// Returns once a write has failed, with what the summary must say. The kernel prints only ten
/// errors of disks in five seconds, and other tests may have used those up.
fn fill(rig: &Rig, volume: &Volume) -> Result<&'static str> {
    let line =
        format!("space allocation error, dev {},", volume.device().trim_start_matches("/dev/"));
    let last_line = || {
        anyhow::Ok(
            run(&mut Command::new("dmesg"))?
                .lines()
                .rfind(|own| own.contains(&line))
                .map(str::to_owned),
        )
    };
    let before = last_line()?;
    let mut files = (0..).map(|index| rig.kubelet.target_path(volume).join(format!("file{index}")));
    wait::until("the filesystem to refuse a new file", || {
        let file = files.next().unwrap_or_default();
        let mut dd = Command::new("dd");
        dd.args(["if=/dev/zero", "bs=1M", "count=8", "conv=fsync"])
            .arg(format!("of={}", text(&file)));
        Ok(run(&mut dd).is_err() && run(Command::new("sync").arg("-f").arg(&file)).is_err())
    })?;
    Ok(if last_line()? == before {
        "The kernel logged"
    } else {
        "First the storage under it ran out of space"
    })
}

fn await_abort(rig: &mut Rig, volume: &Volume) -> Result<Event> {
    let event = rig.agent.await_event("the abort", |own| own.cause == "filesystem_aborted")?;
    assert_verdict(&event, "failed", "filesystem_aborted");
    assert_eq!([&*event.operation, &event.volume.id], ["use", &volume.id]);
    assert_eq!([&event.volume.pod_uid, &event.volume.device], [&volume.pod_uid, volume.device()]);
    assert!(rig.explain(&volume.id)?.iter().all(|own| own.kind != "healthy"));
    Ok(event)
}

fn ends_with_its_unmount(rig: &mut Rig, volume: &Volume, incident: &Event) -> Result<()> {
    rig.kubelet.unmount(volume)?;
    rig.assert_resolved(incident, "workload_gone")
}

#[test]
fn an_ext4_that_goes_read_only_is_reported_for_its_own_pod_alone() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let (volume, other) = (ext4_volume(node, "db")?, ext4_volume(node, "other")?);
        rig.kubelet.mount(&volume)?;
        rig.kubelet.mount(&other)?;
        break_ext4(&volume)?;
        let incident = await_abort(&mut rig, &volume)?;
        incident.kernel_line("Aborting journal")?;
        assert_summary_names(&incident, "shop/db-0");
        rig.agent.await_metric("incidents_in_use", &[("cause", "filesystem_aborted")], 1)?;
        ends_with_its_unmount(&mut rig, &volume, &incident)?;

        // The next mount starts with a clean slate.
        rig.kubelet.mount(&volume)?;
        assert_eq!(rig.settled_events()?.len(), 2);
        Ok(())
    });
}

#[test]
fn an_xfs_that_shuts_down_stays_failed_through_a_publish_that_is_ok() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "db")?.fs_type("xfs");
        rig.kubelet.mount(&volume)?;
        shut_down_xfs(&rig, &volume)?;
        let incident = await_abort(&mut rig, &volume)?;
        assert!(!incident.names("First"), "the device is blamed: {}", incident.summary);
        rig.kubelet.publish(&volume)?;
        assert_eq!(rig.settled_events()?.len(), 1);
        assert!(rig.explain(&volume.id)?.iter().all(|own| own.kind != "healthy"));

        // A second pod cannot have it, which is no new incident.
        let second = Volume { pod_uid: "second".into(), ..volume.clone() };
        assert!(rig.kubelet.publish(&second).is_err());
        assert!(rig.settled_events()?.iter().all(|own| own.incident == incident.incident));
        Ok(())
    });
}

#[test]
fn a_btrfs_whose_backing_store_fills_says_what_came_first() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, overcommitted_volume(node, "btrfs")?);
        rig.kubelet.mount(&volume)?;
        let first = fill(&rig, &volume)?;
        let incident = await_abort(&mut rig, &volume)?;
        assert_summary_names(&incident, first);
        ends_with_its_unmount(&mut rig, &volume, &incident)
    });
}

/// ext4 goes on after a failed write of data, for as long as its journal can be written.
#[test]
fn an_ext4_whose_backing_store_fills_has_io_errors() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, overcommitted_volume(node, "ext4")?);
        let volume = volume.flag("errors=remount-ro");
        rig.kubelet.mount(&volume)?;
        let first = fill(&rig, &volume)?;
        let incident = rig.first_event(&volume, "failed", "device_io_error")?;
        assert_summary_names(&incident, first);
        ends_with_its_unmount(&mut rig, &volume, &incident)
    });
}

#[test]
fn a_raw_block_volume_whose_backing_store_fills_has_io_errors() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = Volume { block: true, ..overcommitted_volume(node, "")? };
        rig.kubelet.mount(&volume)?;
        rig.assert_quiet()?;
        let mut dd = Command::new("dd");
        dd.args(["if=/dev/zero", "bs=1M", "count=32", "conv=fsync"]);
        assert!(run(dd.arg(format!("of={}", volume.device()))).is_err());
        let incident = rig.first_event(&volume, "failed", "device_io_error")?;
        ends_with_its_unmount(&mut rig, &volume, &incident)
    });
}

#[test]
fn an_agent_that_starts_later_finds_what_is_still_dead() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let (dead, revived) =
            (blank_volume(node, "dead")?.fs_type("xfs"), ext4_volume(node, "revived")?);
        rig.kubelet.mount(&dead)?;
        rig.kubelet.mount(&revived)?;
        rig.restart_agent(|rig| {
            shut_down_xfs(rig, &dead)?;
            break_ext4(&revived)?;
            rig.kubelet.unmount(&revived)?;
            Ok(rig.kubelet.mount(&revived)?)
        })?;
        let incident = await_abort(&mut rig, &dead)?;
        assert_eq!(rig.settled_events()?.len(), 1);
        ends_with_its_unmount(&mut rig, &dead, &incident)
    });
}

#[test]
fn read_only_on_purpose_and_a_disk_that_is_no_volume_raise_nothing() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let archive = volume_on("archive", node.formatted_image("ext4")?)?.flag("ro");
        let frozen = ext4_volume(node, "frozen")?;
        rig.kubelet.mount(&archive)?;
        rig.kubelet.mount(&frozen)?;
        run(Command::new("mount")
            .args(["-o", "remount,ro"])
            .arg(rig.kubelet.staging_path(&frozen)))?;
        rig.kubelet.publish(&frozen)?;

        let (disk, place) =
            (node.formatted_image("ext4")?.attach()?, Path::new(SHARED).join("own"));
        fs::create_dir(&place)?;
        mount(
            Some(disk.path()),
            &place,
            Some("ext4"),
            MsFlags::empty(),
            Some("errors=remount-ro"),
        )?;
        disk.trigger_ext4_error()?;
        rig.assert_quiet()
    });
}

#[test]
fn statistics_that_hang_are_reported_with_what_they_wait_for() {
    isolated(|node| {
        let mut rig = Rig::impatient(node, &DriverSpec::default())?;
        let (daemon, directory) = frozen_folder(node)?;
        daemon.signal(Signal::SIGCONT)?;
        let volume = bound_volume("bucket", &directory)?;
        rig.kubelet.mount(&volume)?;
        rig.assert_quiet()?;
        daemon.freeze()?;
        let call = rig.kubelet.begin(|kubelet, volume| kubelet.stats(volume).map(drop), &volume);
        let incident = rig.first_event(&volume, "stalled", "volume_unresponsive")?;
        wait::until("the wait to be named", || {
            Ok(rig.explain(&volume.id)?[0].names("FUSE daemon"))
        })?;
        daemon.signal(Signal::SIGCONT)?;
        drop(finish(call));
        rig.assert_resolved(&incident, "cleared")
    });
}

#[test]
fn the_drivers_own_word_is_passed_on_until_it_takes_it_back() {
    isolated(|node| {
        let (mut rig, file) = (Rig::start(node)?, PathBuf::from(SHARED).join("condition"));
        let volume = blank_volume(node, "db")?.quirk(|q| q.condition_file = Some(file.clone()));
        rig.kubelet.mount(&volume)?;
        rig.kubelet.stats(&volume)?;
        rig.assert_quiet()?;
        fs::write(&file, "two replicas of three are lost")?;
        rig.kubelet.stats(&volume)?;
        let incident = rig.first_event(&volume, "failed", "volume_abnormal")?;
        assert_summary_names(&incident, "two replicas of three are lost");
        fs::remove_file(&file)?;
        rig.kubelet.stats(&volume)?;
        rig.assert_resolved(&incident, "cleared")
    });
}

#[test]
fn a_healthy_volume_is_explained_in_a_few_lines_with_its_capacity() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, blank_volume(node, "db")?);
        rig.kubelet.mount(&volume)?;
        rig.assert_quiet()?;
        rig.kubelet.stats(&volume)?;
        rig.await_calls("NodeGetVolumeStats", "OK", 1)?;
        let text = rig.ask(&["explain", &volume.id])?;
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.starts_with("HEALTHY\n") && text.lines().count() <= 16, "{text}");
        assert!(words.contains("passed every check") && words.contains("MiB used of"), "{text}");
        assert!(rig.ask(&["explain", &volume.id, "--timeline"])?.contains("blkid -p"));
        Ok(())
    });
}
