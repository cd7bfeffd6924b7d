//! Drivers that look wrong and are healthy.

use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, SHARED};
use test_node::plugin::{MountApi, Prelude, Staging};

use crate::harness::*;

#[test]
fn no_staging() {
    isolated(|node| {
        let spec = DriverSpec { stages: false, ..DriverSpec::default() };
        Rig::with(node, &spec, &[])?.assert_quiet_life(&[blank_volume(node, "direct")?])
    });
}

#[test]
fn a_stage_that_mounts_nothing() {
    isolated(|node| {
        let volume = blank_volume(node, "lazy")?.quirk(|q| q.staging = Staging::Nothing);
        Rig::start(node)?.assert_quiet_life(&[volume])
    });
}

#[test]
fn a_mount_below_the_staging_path() {
    isolated(|node| {
        let volume = blank_volume(node, "nested")?.quirk(|q| q.staging = Staging::BelowPath);
        Rig::start(node)?.assert_quiet_life(&[volume])
    });
}

#[test]
fn a_folder_of_the_node_bound_as_the_volume() {
    isolated(|node| {
        let folder = format!("{SHARED}/local-volume");
        std::fs::create_dir(&folder)?;
        Rig::start(node)?.assert_quiet_life(&[sourced_volume("local", "", &folder)?])
    });
}

#[test]
fn an_inline_volume_that_is_published_again_and_again() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = Volume { inline: true, ..sourced_volume("certificates", "tmpfs", "tmpfs")? };
        (0..5).try_for_each(|_| rig.kubelet.mount(&volume))?;
        rig.await_calls("NodePublishVolume", "OK", 5)?;
        rig.assert_quiet()?;
        rig.kubelet.unmount(&volume)?;
        rig.assert_quiet()
    });
}

#[test]
fn helpers_that_run_for_the_volumes_life() {
    isolated(|node| {
        let fuse = fuse_volume("bucket")?;
        let tunnel = Prelude::Companion(strings(&["sleep", "infinity"]));
        let tunnelled =
            sourced_volume("tunnelled", "tmpfs", "tmpfs")?.quirk(|q| q.prelude = Some(tunnel));
        Rig::impatient(node, &DriverSpec::default())?.assert_quiet_life(&[fuse, tunnelled])
    });
}

#[test]
fn a_first_mount_that_fails_inside_a_call_that_succeeds() {
    isolated(|node| {
        let volume = |name, mount_api| {
            anyhow::Ok(blank_volume(node, name)?.quirk(|q| {
                q.optional_flag = Some("turbo".into());
                q.mount_api = mount_api;
            }))
        };
        // Here the failed mount is on the pod's own folder.
        let direct = volume("direct", MountApi::Helper)?.quirk(|q| q.staging = Staging::Nothing);
        let volumes = [volume("old", MountApi::Helper)?, volume("new", MountApi::New)?, direct];
        Rig::start(node)?.assert_quiet_life(&volumes)
    });
}
