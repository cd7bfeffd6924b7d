//! Plugins that see a path or a device otherwise than the node does.

use std::fs;
use std::path::Path;

use anyhow::Result;
use test_node::agent::Event;
use test_node::csi::{Empty, PublishRequest};
use test_node::kubelet::{Outcome, Volume};
use test_node::node::container::Propagation;
use test_node::node::{DriverSpec, SHARED};
use test_node::plugin::{Launcher, Prelude, Quirks};

use crate::harness::*;

const NOMAD_TARGET: &str = "/local/csi/per-alloc/a1/db/rw-file-system-single-node-writer";

#[test]
fn a_mount_below_a_one_way_chroot_is_mount_not_propagated() {
    isolated(|node| {
        let mut spec = DriverSpec { stages: false, ..DriverSpec::default() };
        spec.container.bind("/".as_ref(), "/host".as_ref(), Propagation::HostToContainer);
        let mut rig = Rig::with(node, &spec, &[])?;
        let volume = blank_volume(node, "rooted")?.quirk(|q| q.launcher = Launcher::Chroot);
        rig.kubelet.publish(&volume)?;
        let event = rig.first_event(&volume, "failed", "mount_not_propagated")?;
        assert_summary_names(&event, "below /host");
        assert!(event.advice.contains("the plugin's /host"), "{}", event.advice);
        Ok(())
    });
}

#[test]
fn a_device_that_only_the_plugin_lacks_is_said_to_be_on_the_node() {
    isolated(|node| {
        let mut spec = DriverSpec::default();
        let disk = node.formatted_image("ext4")?.attach()?;
        let link = Path::new("/run/links/data");
        disk.link(link)?;
        // A copy of the links from before the disk came, as a container's own /dev is.
        let copy = Path::new(SHARED).join("links");
        fs::create_dir(&copy)?;
        spec.container.bind(&copy, "/run/links".as_ref(), Propagation::None);
        let mut rig = Rig::with(node, &spec, &[])?;
        let event = rig.failed_mount(
            &Volume::new("late")?.quirk(|q| q.device = Some(link.into())),
            "device_missing",
        )?;
        assert_summary_names(
            &event,
            &format!("the node has {}", disk.path().trim_start_matches("/dev/")),
        );
        assert_summary_names(&event, "its mount at /run/links");
        assert!(!event.advice.contains("provider"), "{}", event.advice);
        Ok(())
    });
}

/// A plugin's task under Nomad. `local` is the task's own directory, mounted after Nomad's if at all.
fn nomad_task(propagation: Propagation, local: Option<&Path>) -> Result<DriverSpec> {
    let directory = Path::new("/run/nomad/client/csi/node/disk");
    fs::create_dir_all(directory.join("per-alloc/a1/db"))?;
    let mut spec = DriverSpec { stages: false, ..DriverSpec::default() };
    spec.container.bind(directory, "/local/csi".as_ref(), propagation);
    if let Some(local) = local {
        fs::create_dir_all(local)?;
        spec.container.bind(local, "/local".as_ref(), Propagation::None);
    }
    Ok(spec)
}

fn publish_for_nomad(rig: &Rig, volume: &Volume, quirks: Quirks) -> Outcome {
    quirks.save_for(&volume.id).unwrap();
    let request = PublishRequest {
        volume_id: volume.id.clone(),
        publish_context: volume.publish_context.clone(),
        target_path: NOMAD_TARGET.into(),
        volume_capability: Some(volume.capability()),
        ..PublishRequest::default()
    };
    rig.kubelet.call("/csi.v1.Node/NodePublishVolume", request).map(|Empty {}| ())
}

fn failing_with(text: &str) -> Quirks {
    Quirks { before_publish: Some(Prelude::Fail(text.into())), ..Quirks::default() }
}

#[test]
fn a_tasks_own_local_that_hides_nomads_directory_is_named() {
    isolated(|node| {
        let spec = nomad_task(
            Propagation::Bidirectional,
            Some("/run/nomad/alloc/a0/plugin/local".as_ref()),
        )?;
        let (mut rig, volume) = (Rig::with(node, &spec, &[])?, blank_volume(node, "db")?);
        assert!(publish_for_nomad(&rig, &volume, failing_with("it went wrong")).is_err());
        assert_summary_names(
            &rig.first_event(&volume, "failed", "path_not_visible")?,
            "under /local, which",
        );
        publish_for_nomad(&rig, &volume, Quirks::default())?;
        let event = rig
            .agent
            .await_event("the private mount", |event| event.cause == "mount_not_propagated")?;
        assert_summary_names(&event, "under /local, which");
        Ok(())
    });
}

#[test]
fn a_failure_over_mounts_that_only_the_plugin_has_says_how_the_views_differ() {
    isolated(|node| {
        let mut rig = Rig::with(node, &nomad_task(Propagation::None, None)?, &[])?;
        let volume = blank_volume(node, "db")?;
        let again = || Quirks { publish_mounts_again: true, ..Quirks::default() };
        let volume = Volume { fs_type: "tmpfs".into(), ..volume };
        let in_memory =
            || Quirks { source: test_node::plugin::Source::Named("tmpfs".into()), ..again() };
        rig.restart_agent(|rig| {
            (0..2).try_for_each(|_| Ok(publish_for_nomad(rig, &volume, in_memory())?))
        })?;
        assert!(publish_for_nomad(&rig, &volume, failing_with("expected one mount")).is_err());
        let event: Event = rig.agent.await_event("the failure", |event| event.kind == "failed")?;
        assert_eq!(event.cause, "mount_not_propagated", "{}", event.line);
        assert_summary_names(&event, "the plugin has 2 mounts, and the node nothing mounted");
        assert_summary_names(&event, "under /local/csi do not propagate");
        Ok(())
    });
}
