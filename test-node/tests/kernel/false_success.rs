//! Calls that answer OK and have not done their job.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::mount_table::{count_for, is_mounted};
use test_node::node::container::Propagation;
use test_node::node::{DriverSpec, KUBELET_ROOT, Node};
use test_node::services::fuse;
use test_node::wait;

use crate::harness::*;

#[track_caller]
fn assert_answered_ok(event: &Event, method: &str) -> Result<()> {
    assert_eq!((&*event.call()?.method, &*event.call()?.code), (method, "OK"));
    Ok(())
}

fn mount_for_the_plugin_alone(node: &Node, spec: &DriverSpec) -> Result<Event> {
    let mut rig = Rig::with(node, spec, &[])?;
    let volume = blank_volume(node, "lost")?;
    rig.kubelet.mount(&volume)?;
    let target = rig.kubelet.target_path(&volume);
    assert!(count_for(rig.driver.process.pid(), &target)? == 1 && !is_mounted(&target)?);
    let event = rig.first_event(&volume, "failed", "mount_not_propagated")?;
    assert_eq!(event.call()?.code, "OK");
    Ok(event)
}

fn sticky_volume(node: &Node) -> Result<Volume> {
    Ok(blank_volume(node, "sticky")?.quirk(|q| q.never_unmounts = true))
}

#[test]
fn a_container_mount_that_is_not_bidirectional_is_mount_not_propagated() {
    isolated(|node| {
        let spec =
            DriverSpec { propagation: Propagation::HostToContainer, ..DriverSpec::default() };
        let event = mount_for_the_plugin_alone(node, &spec)?;
        let verdict = format!("{} {}", event.summary, event.advice);
        assert!(verdict.contains(KUBELET_ROOT) && verdict.contains("Bidirectional"), "{verdict}");
        Ok(())
    });
}

#[test]
fn a_container_without_kubelets_root_is_mount_not_propagated() {
    isolated(|node| {
        let spec =
            DriverSpec { kubelet_folders: Vec::new(), stages: false, ..DriverSpec::default() };
        assert_answered_ok(&mount_for_the_plugin_alone(node, &spec)?, "NodePublishVolume")
    });
}

#[test]
fn a_bind_of_a_bare_staging_folder_is_publish_without_stage() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "hasty")?;
        let staging = rig.kubelet.staging_path(&volume);
        fs::create_dir_all(&staging)?;
        rig.kubelet.publish(&volume)?;
        let event = rig.first_event(&volume, "failed", "publish_without_stage")?;
        assert_eq!(event.syscall("mount", None)?.source, text(&staging));
        assert_answered_ok(&event, "NodePublishVolume")
    });
}

#[test]
fn a_late_mount_that_a_started_container_lacks_leaves_publish_without_stage_open() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = fuse_volume("hasty")?;
        let staging = rig.kubelet.staging_path(&volume);
        fs::create_dir_all(&staging)?;
        rig.kubelet.publish(&volume)?;
        let incident = rig.first_event(&volume, "failed", "publish_without_stage")?;
        let container = workload(node, &rig, &volume)?;

        let _daemon = node.mount_fuse(&staging)?;
        assert!(rig.kubelet.target_path(&volume).join(fuse::FOLDER).exists());
        assert!(!fs::exists(format!("/proc/{}/root/data/{}", container.pid(), fuse::FOLDER))?);
        let latest = wait::for_some("the agent's next look", || {
            Ok(rig.explain(&volume.id)?.into_iter().find(|own| own.summary != incident.summary))
        })?;
        assert_verdict(&latest, "failed", &incident.cause);
        assert_summary_names_sleeper(&latest, &container);
        assert!(rig.agent.stop()?.iter().all(|event| event.kind == "failed"));
        Ok(())
    });
}

#[test]
fn a_publish_that_mounts_nothing_is_mount_missing() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "hollow")?.quirk(|q| q.publish_mounts_nothing = true);
        rig.kubelet.mount(&volume)?;
        let event = rig.first_event(&volume, "failed", "mount_missing")?;
        assert_eq!(event.call()?.path, text(&rig.kubelet.target_path(&volume)));
        assert_answered_ok(&event, "NodePublishVolume")
    });
}

#[test]
fn a_second_publish_that_mounts_again_is_stacked_mounts() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "twice")?.quirk(|q| q.publish_mounts_again = true);
        rig.kubelet.mount(&volume)?;
        rig.kubelet.publish(&volume)?;
        let target = rig.kubelet.target_path(&volume);
        assert!(count_for(std::process::id(), &target)? > 1);
        let event = rig.first_event(&volume, "warning", "stacked_mounts")?;
        assert_eq!(event.call()?.path, text(&target));
        assert_answered_ok(&event, "NodePublishVolume")
    });
}

#[test]
fn one_volume_published_for_two_pods_is_not_stacked() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let first = blank_volume(node, "shared")?;
        let second = for_another_pod(&first)?;
        rig.kubelet.mount(&first)?;
        rig.kubelet.publish(&second)?;
        // Nor is it leaked, or still mounted, when only one of them leaves.
        rig.kubelet.unpublish(&first)?;
        rig.await_calls("NodeUnpublishVolume", "OK", 1)?;
        rig.assert_quiet()
    });
}

#[test]
fn an_unpublish_that_unmounts_nothing_is_still_mounted() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = sticky_volume(node)?;
        rig.kubelet.mount(&volume)?;
        rig.kubelet.unpublish(&volume)?;
        let event = rig.first_event(&volume, "failed", "still_mounted")?;
        assert_eq!(event.call()?.path, text(&rig.kubelet.target_path(&volume)));
        assert_answered_ok(&event, "NodeUnpublishVolume")
    });
}

#[test]
fn an_unstage_that_unmounts_nothing_is_still_mounted_until_someone_does() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = sticky_volume(node)?;
        rig.kubelet.stage(&volume)?;
        rig.kubelet.unstage(&volume)?;
        let incident = rig.first_event(&volume, "failed", "still_mounted")?;
        assert_answered_ok(&incident, "NodeUnstageVolume")?;

        nix::mount::umount(&rig.kubelet.staging_path(&volume))?;
        rig.assert_resolved(&incident, "cleared")
    });
}

#[test]
fn a_workload_that_writes_before_the_check_does_not_hide_a_missing_mount() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = blank_volume(node, "quick")?.quirk(|q| q.publish_mounts_nothing = true);
        rig.kubelet.stage(&volume)?;
        rig.assert_quiet()?;
        rig.agent.process.signal(Signal::SIGSTOP)?;
        rig.kubelet.publish(&volume)?;
        let container = workload(node, &rig, &volume)?;
        fs::write(format!("/proc/{}/root/data/table", container.pid()), "rows")?;
        rig.agent.process.signal(Signal::SIGCONT)?;
        assert_answered_ok(
            &rig.first_event(&volume, "failed", "mount_missing")?,
            "NodePublishVolume",
        )
    });
}
