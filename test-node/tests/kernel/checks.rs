//! Volumes whose calls were all answered OK, and which are HEALTHY only if every check passes.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::{Disk, DriverSpec, Node, SHARED};
use test_node::plugin::{Lookup, Source};
use test_node::process::{Process, run};
use tonic::Code;

use crate::harness::*;

fn disk(volume: &Volume) -> Result<&Disk> {
    Ok(volume.disk.as_ref().context("no disk")?)
}

fn names(event: &Event, result: &str) -> Vec<String> {
    let checks = event.checks.iter().filter(|check| check.result == result);
    checks.map(|check| check.name.clone()).collect()
}

fn unstaged_driver() -> DriverSpec {
    DriverSpec { stages: false, ..DriverSpec::default() }
}

#[test]
fn each_kind_of_ordinary_volume_passes_its_own_checks() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let of_disk = "mounted writable device size filesystem";
        let raw = Volume { block: true, ..blank_volume(node, "raw")? };
        let volumes = [
            (blank_volume(node, "ext4")?, of_disk, true),
            (blank_volume(node, "xfs")?.fs_type("xfs"), of_disk, true),
            (volume_on("used", node.formatted_image("btrfs")?)?.fs_type("btrfs"), of_disk, false),
            (raw, "mounted writable device size", false),
            (fuse_volume("bucket")?, "mounted writable daemon", false),
        ];
        for (volume, checks, is_new) in &volumes {
            rig.kubelet.mount(volume)?;
            let verdict = rig.await_verdict(volume, "healthy")?;
            assert_eq!(names(&verdict, "passed").join(" "), *checks);
            assert_eq!(verdict.names("formatted"), *is_new, "{}", verdict.summary);
        }
        let text = rig.ask(&["explain", &volumes[0].0.id])?;
        assert!(text.starts_with("HEALTHY") && text.contains("ok writable"), "{text}");
        rig.assert_quiet()
    });
}

#[test]
fn a_bare_directory_with_files_is_unknown_until_a_workload_has_it() {
    isolated(|node| {
        let mut rig = Rig::with(node, &unstaged_driver(), &[])?;
        let volume = blank_volume(node, "quick")?.quirk(|q| q.publish_mounts_nothing = true);
        rig.agent.process.signal(Signal::SIGSTOP)?;
        rig.kubelet.publish(&volume)?;
        fs::write(rig.kubelet.target_path(&volume).join("table"), "rows")?;
        rig.agent.process.signal(Signal::SIGCONT)?;
        assert_eq!(names(&rig.await_verdict(&volume, "unknown")?, "not_checked"), ["mounted"]);
        let container = workload(node, &rig, &volume)?;
        let incident = rig.first_event(&volume, "failed", "mount_missing")?;
        assert_summary_names_sleeper(&incident, &container);
        assert_eq!(incident.confidence, "confirmed");
        Ok(())
    });
}

#[test]
fn a_mount_that_fell_back_to_read_only_is_device_read_only() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let on_protected_disk = |name| {
            let disk = node.formatted_image("xfs")?.attach_read_only()?;
            anyhow::Ok(Volume::new(name)?.on(disk, Lookup::Path)?.fs_type("xfs"))
        };
        let (reader, writer) =
            (on_protected_disk("reader")?.flag("ro"), on_protected_disk("writer")?);
        rig.kubelet.mount(&reader)?;
        rig.await_verdict(&reader, "healthy")?;
        rig.kubelet.mount(&writer)?;
        assert!(fs::write(rig.kubelet.target_path(&writer).join("table"), "rows").is_err());
        assert_summary_names(
            &rig.first_event(&writer, "failed", "device_read_only")?,
            writer.device(),
        );
        assert_eq!(rig.settled_events()?.len(), 1);
        Ok(())
    });
}

/// A process that has a file of the staged volume open for writing.
fn writer(node: &Node, directory: &Path) -> Result<Process> {
    let script = format!("exec 3> {}/log; exec \"$@\"", text(directory));
    sleeper(node, Command::new("sh").args(["-c", &script, "writer"]))
}

#[test]
fn a_lazy_unmount_under_a_writer_is_mount_leaked_and_holds_the_node() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let lazy = |name, fs_type| {
            anyhow::Ok(
                blank_volume(node, name)?.fs_type(fs_type).quirk(|q| q.unmounts_lazily = true),
            )
        };
        let volumes = [lazy("idle", "ext4")?, lazy("ext4", "ext4")?, lazy("btrfs", "btrfs")?];
        volumes.iter().try_for_each(|volume| rig.kubelet.mount(volume))?;
        rig.assert_quiet()?;
        let writers = [
            writer(node, &rig.kubelet.target_path(&volumes[1]))?,
            writer(node, &rig.kubelet.staging_path(&volumes[2]))?,
        ];
        volumes.iter().try_for_each(|volume| rig.kubelet.unmount(volume))?;
        let mut incidents = Vec::new();
        for (volume, writer) in volumes[1..].iter().zip(&writers) {
            incidents.push(rig.first_event(volume, "failed", "mount_leaked")?);
            assert_summary_names_sleeper(&incidents[incidents.len() - 1], writer);
        }
        assert_eq!(rig.settled_events()?.len(), 2);
        complaint(&mut rig.mountscope.command(&["drain-check"]), 1)?;
        drop(writers);
        incidents.iter().try_for_each(|incident| rig.assert_resolved(incident, "cleared"))?;
        rig.ask(&["drain-check"]).map(drop)
    });
}

#[test]
fn a_fuse_mount_that_nothing_has_served_is_unknown_and_then_daemon_failed() {
    isolated(|node| {
        let mut rig = Rig::with(node, &unstaged_driver(), &["--stall-after", "3s"])?;
        let (sidecar, Source::FuseSidecar(socket)) = node.start_fuse_sidecar("late")? else {
            unreachable!()
        };
        sidecar.freeze()?;
        let volume = Volume::new("bucket")?.quirk(|q| q.source = Source::FuseSidecarLater(socket));
        rig.kubelet.publish(&volume)?;
        assert_eq!(names(&rig.await_verdict(&volume, "unknown")?, "not_checked"), ["daemon"]);
        let incident = rig.first_event(&volume, "stalled", "daemon_failed")?;
        sidecar.signal(Signal::SIGCONT)?;
        rig.assert_resolved(&incident, "cleared")?;
        rig.await_verdict(&volume, "healthy").map(drop)
    });
}

#[test]
fn a_device_that_shrinks_under_its_filesystem_is_device_too_small() {
    isolated(|node| {
        let (mut rig, volume) = (Rig::start(node)?, volume_on("shrunk", node.image(256)?)?);
        rig.kubelet.mount(&volume)?;
        rig.kubelet.stats(&volume)?;
        rig.assert_quiet_through_an_audit()?;
        disk(&volume)?.grow_to(200)?;
        let incident = rig.first_event(&volume, "failed", "device_too_small")?;
        assert_summary_names(&incident, "from 256 MiB to 200 MiB");
        disk(&volume)?.grow_to(256)?;
        rig.assert_resolved(&incident, "cleared")
    });
}

#[test]
fn an_xfs_whose_past_the_log_has_lost_is_healthy_only_once_it_writes() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let [dead, alive] =
            ["dead", "alive"].map(|name| anyhow::Ok(blank_volume(node, name)?.fs_type("xfs")));
        let (dead, alive) = (dead?, alive?);
        rig.restart_agent(|rig| {
            [&dead, &alive].iter().try_for_each(|volume| Ok(rig.kubelet.mount(volume)?))
        })?;
        rig.await_verdict(&alive, "healthy")?;
        rig.restart_agent(|rig| {
            run(Command::new("xfs_io")
                .args(["-x", "-c", "shutdown"])
                .arg(rig.kubelet.target_path(&dead)))?;
            // The machine's log is not this test's to flood, so the agent gets an empty one.
            let empty = Path::new(SHARED).join("kmsg");
            nix::unistd::mkfifo(&empty, nix::sys::stat::Mode::S_IRUSR)?;
            std::mem::forget(File::options().read(true).write(true).open(&empty)?);
            Ok(mount(Some(&empty), "/dev/kmsg", None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
        })?;
        for volume in [&dead, &alive] {
            assert_eq!(
                names(&rig.await_verdict(volume, "unknown")?, "not_checked"),
                ["filesystem"]
            );
        }
        File::create(rig.kubelet.target_path(&alive).join("table"))?.sync_all()?;
        rig.kubelet.stats(&alive)?;
        let _ = rig.kubelet.stats(&dead);
        rig.await_verdict(&alive, "healthy")?;
        rig.await_verdict(&dead, "unknown").map(drop)
    });
}

#[test]
fn no_space_and_no_inodes_are_each_volume_full_until_files_are_deleted() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let few_inodes = strings(&["-N", "32"]);
        let bytes = volume_on("bytes", node.image(16)?)?;
        let inodes = volume_on("inodes", node.image(16)?)?.quirk(|q| q.mkfs_options = few_inodes);
        for (volume, file_bytes, words) in
            [(&bytes, 1 << 20, "is full"), (&inodes, 0, "no free inode")]
        {
            rig.kubelet.mount(volume)?;
            rig.await_verdict(volume, "healthy")?;
            let files = rig.kubelet.target_path(volume).join("files");
            fs::create_dir(&files)?;
            let write = |number: u32| {
                File::create(files.join(number.to_string()))?.write_all(&vec![1; file_bytes])
            };
            assert!((0..100).try_for_each(write).is_err());
            rig.kubelet.stats(volume)?;
            let incident = rig.first_event(volume, "warning", "volume_full")?;
            assert_summary_names(&incident, words);
            fs::remove_dir_all(&files)?;
            run(Command::new("sync").arg("-f").arg(rig.kubelet.target_path(volume)))?;
            rig.kubelet.stats(volume)?;
            rig.assert_resolved(&incident, "cleared")?;
        }
        Ok(())
    });
}

#[test]
fn statistics_that_keep_failing_as_invalid_argument_are_volume_abnormal() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = Volume::new("evicted")?
            .in_memory()
            .quirk(|q| q.statistics_code = Some(Code::InvalidArgument.into()));
        rig.kubelet.mount(&volume)?;
        rig.await_verdict(&volume, "healthy")?;
        // Only the plugin loses the path, so the node's mount stays as it was.
        let (pid, target) =
            (rig.driver.process.pid().to_string(), rig.kubelet.target_path(&volume));
        let hide = format!(
            "mount --make-rprivate / && mount -t tmpfs none {}",
            text(target.parent().context("no parent")?)
        );
        run(Command::new("nsenter").args(["-t", &pid, "-m", "-r", "sh", "-c", &hide]))?;
        for _ in 0..3 {
            refusal(rig.kubelet.stats(&volume), Code::InvalidArgument)?;
        }
        rig.first_event(&volume, "warning", "volume_abnormal").map(drop)
    });
}

#[test]
fn a_raw_volume_that_has_not_grown_is_not_expanded() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = Volume { block: true, ..volume_on("raw", node.image(64)?)? };
        rig.kubelet.mount(&volume)?;
        rig.kubelet.expand(&volume, 256)?;
        let incident = rig.first_event(&volume, "failed", "not_expanded")?;
        disk(&volume)?.grow_to(256)?;
        rig.assert_resolved(&incident, "cleared")
    });
}

#[test]
fn a_volume_that_is_mounted_again_at_its_old_size_is_not_expanded() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume =
            blank_volume(node, "small")?.fs_type("xfs").quirk(|q| q.expands_nothing = true);
        rig.kubelet.mount(&volume)?;
        rig.await_verdict(&volume, "healthy")?;
        rig.kubelet.expand(&volume, 640)?;
        let first = rig.first_event(&volume, "failed", "not_expanded")?;
        rig.kubelet.unmount(&volume)?;
        rig.assert_resolved(&first, "workload_gone")?;
        rig.kubelet.mount(&volume)?;
        let is_again = |event: &Event| event.kind == "warning" && event.cause == "not_expanded";
        let again = rig.agent.await_event("the old size", is_again)?;
        assert_summary_names(&again, "the device has 320 MiB");

        disk(&volume)?.grow_to(640)?;
        rig.kubelet.stats(&volume)?;
        test_node::wait::until("the filesystem's turn", || {
            Ok(rig.explain(&volume.id)?[0].names("the filesystem is smaller"))
        })?;
        run(Command::new("xfs_growfs").arg(rig.kubelet.target_path(&volume)))?;
        rig.kubelet.stats(&volume)?;
        rig.assert_resolved(&again, "cleared")
    });
}

#[test]
fn a_task_that_hangs_is_found_though_the_kernel_warns_of_none() {
    isolated(|node| {
        // What the kernel shows once it has logged its ten.
        let (spent, setting) =
            (Path::new(SHARED).join("spent"), "/proc/sys/kernel/hung_task_warnings");
        if fs::exists(setting)? {
            fs::write(&spent, "0\n")?;
            mount(Some(&spent), setting, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        }
        let (mut rig, volume) =
            (Rig::impatient(node, &DriverSpec::default())?, volume_on("frozen", node.image(16)?)?);
        rig.kubelet.mount(&volume)?;
        let target = rig.kubelet.target_path(&volume);
        let mut file = File::create(target.join("table"))?;
        let freeze = |flag| run(Command::new("fsfreeze").arg(flag).arg(&target));
        freeze("--freeze")?;
        let writing = std::thread::spawn(move || file.write_all(b"rows"));
        let incident = rig.first_event(&volume, "stalled", "volume_unresponsive");
        freeze("--unfreeze")?;
        writing.join().unwrap()?;
        rig.assert_resolved(&incident?, "cleared")
    });
}

fn await_lack(rig: &Rig, volume: &Volume, check: &str) -> Result<()> {
    test_node::wait::until(&format!("the check {check} not to pass"), || {
        let events = rig.explain(&volume.id)?;
        let lacks =
            |event: &Event| event.checks.iter().any(|it| it.name == check && it.result != "passed");
        Ok(events.iter().any(lacks)
            && events.iter().all(|event| event.kind != "healthy" || event.checks.is_empty()))
    })
}

#[test]
fn a_mount_that_is_changed_by_hand_is_no_longer_healthy() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        for (name, command, check) in [
            ("read-only", "mount -o remount,ro $STAGING", "writable"),
            ("covered", "mount -t tmpfs none $TARGET", "mounted"),
            ("unmounted", "umount $TARGET", "mounted"),
        ] {
            let volume = blank_volume(node, name)?;
            rig.kubelet.mount(&volume)?;
            rig.await_verdict(&volume, "healthy")?;
            let (staging, target) =
                (rig.kubelet.staging_path(&volume), rig.kubelet.target_path(&volume));
            run(Command::new("sh")
                .args(["-c", command])
                .env("STAGING", staging)
                .env("TARGET", target))?;
            await_lack(&rig, &volume, check)?;
            if name == "unmounted" {
                rig.assert_quiet()?;
                let container = workload(node, &rig, &volume)?;
                assert_summary_names_sleeper(
                    &rig.first_event(&volume, "failed", "mount_missing")?,
                    &container,
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_bind_of_a_directory_that_has_been_deleted_is_stale_mount() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let directory = Path::new(SHARED).join("pool");
        fs::create_dir(&directory)?;
        let volume = bound_volume("deleted", &text(&directory))?;
        rig.kubelet.mount(&volume)?;
        rig.await_verdict(&volume, "healthy")?;
        rig.restart_agent(|_| Ok(fs::remove_dir(&directory)?))?;
        assert_summary_names(
            &rig.first_event(&volume, "failed", "stale_mount")?,
            "has been deleted",
        );
        Ok(())
    });
}
