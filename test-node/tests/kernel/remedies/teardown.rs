//! Remedies for a volume that is not let go.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::mount::{MsFlags, mount, umount};
use test_node::ledger;
use test_node::node::Node;
use test_node::plugin::Prelude;
use test_node::process::Process;

use super::drill::*;
use crate::harness::*;

fn running(node: &Node) -> Result<Drill> {
    let mut drill = Drill::new(node)?;
    drill.start_healthy()?;
    Ok(drill)
}

#[test]
fn only_the_process_in_a_busy_mount_is_stopped() {
    isolated(|node| {
        let mut drill = running(node)?;
        // It uses the same filesystem, so fuser -m would list it too.
        let volume = for_another_pod(&drill.volume)?;
        drill.rig.kubelet.publish(&volume)?;
        let place = drill.rig.kubelet.target_path(&volume);
        let mut sibling = sleeper(node, Command::new("env").current_dir(place))?;
        let user = sleeper(node, Command::new("env").current_dir(drill.target()))?;
        drill.fail_to(Drill::stop)?;
        drill.follow("target_busy", Drill::unpublish, |_, reader| {
            assert_lists_only(&reader.runs("whose processes")?, &user);
            reader.does("stop those processes", || end(user))
        })?;
        sibling.ensure_running()
    });
}

#[test]
fn mounts_below_a_busy_one_are_taken_off() {
    isolated(|node| {
        let mut drill = running(node)?;
        for folder in ["cache", "spool"].map(|name| drill.target().join(name)) {
            fs::create_dir(&folder)?;
            mount(Some("tmpfs"), &folder, Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
        }
        drill.fail_to(Drill::stop)?;
        drill.follow("target_busy", Drill::stop, |_, reader| {
            assert_shows(&reader.runs("the mounts below it")?, "spool");
            Ok(())
        })
    });
}

#[test]
fn files_that_keep_a_directory_are_moved_and_kept() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        fs::create_dir_all(drill.target())?;
        ledger::write(&drill.target(), "an earlier pod")?;
        fs::write(drill.target().join(".hidden file"), "")?;
        drill.start()?;
        drill.fail_to(Drill::stop)?;
        drill.follow("target_not_empty", Drill::stop, |_, reader| {
            let place = reader.runs("Move them somewhere safe")?;
            ledger::ensure_whole(Path::new(place.trim()), "an earlier pod")
        })
    });
}

#[test]
fn no_file_is_moved_out_of_a_volume_that_has_been_mounted_again() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        fs::create_dir_all(drill.target())?;
        ledger::write(&drill.target(), "an earlier pod")?;
        drill.start()?;
        drill.fail_to(Drill::stop)?;
        let (_, reader) = drill.read("target_not_empty")?;
        drill.start()?;
        assert_shows(&format!("{:?}", reader.finish()), "success is false");
        ledger::ensure_whole(&drill.data()?, &drill.volume.id)
    });
}

#[test]
fn a_plugin_that_must_unmount_something_is_given_a_tmpfs() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        let unmount = Prelude::Quote(strings(&["umount", &text(&drill.target())]));
        drill.quirk(|q| q.before_unpublish = Some(unmount));
        drill.start()?;
        umount(&drill.target())?;
        drill.fail_to(Drill::stop)?;
        drill.follow("not_idempotent", Drill::stop, |_, _| Ok(()))
    });
}

#[test]
fn what_the_plugin_left_mounted_is_unmounted_once_it_is_not_used() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        drill.quirk(|q| q.never_unmounts = true);
        drill.start()?;
        drill.unpublish()?;
        let user = sleeper(node, Command::new("env").current_dir(drill.target()))?;
        // An unmount that is refused must not pass for done.
        let (_, hasty_reader) = drill.read("still_mounted")?;
        assert_shows(&format!("{:?}", hasty_reader.finish()), "target is busy");
        drill.follow("still_mounted", Drill::idle, |_, reader| {
            reader.does("Once no workload uses that path", || end(user))
        })
    });
}

#[test]
fn a_container_that_has_kept_the_mount_is_restarted() {
    isolated(|node| {
        let mut drill = running(node)?;
        let holder = workload(node, &drill.rig, &drill.volume)?;
        drill.stop()?;
        drill.follow("mount_leaked", Drill::idle, |_, reader| {
            assert_lists_only(&reader.runs("whose process")?, &holder);
            reader.does("restart it", || end(holder))
        })
    });
}

#[test]
fn a_writer_that_outlived_a_lazy_unmount_is_stopped() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        let staging = drill.rig.kubelet.staging_path(&drill.volume);
        drill.quirk(|q| q.unmounts_lazily = true);
        drill.start_healthy()?;
        let log = File::create(staging.join("log"))?;
        let writer = Process::spawn(Command::new("sleep").arg("infinity").stdout(log))?;
        drill.stop()?;
        drill.follow("mount_leaked", Drill::idle, |_, reader| {
            assert_lists_only(&reader.runs("whose process")?, &writer);
            reader.does("close its files or stop it", || end(writer))
        })
    });
}
