//! `drain-check` with no Kubernetes API, where only the agent's own view can say "safe".

use std::fs;

use nix::mount::{MsFlags, mount, umount};
use test_node::node::{DriverSpec, SHARED};

use crate::harness::*;

#[test]
fn a_mounted_volume_holds_the_node() {
    isolated(|node| {
        let (rig, volume) = (Rig::start(node)?, blank_volume(node, "data")?);
        rig.kubelet.mount(&volume)?;
        rig.agent.await_metric("volumes", &[("state", "published")], 1)?;
        complaint(&mut rig.mountscope.command(&["drain-check"]), 1)?;
        rig.kubelet.unmount(&volume)?;
        rig.ask(&["drain-check", "--wait", "10s"]).map(drop)
    });
}

#[test]
fn an_agent_that_lacks_a_folder_cannot_tell() {
    isolated(|node| {
        let rig = Rig::with(node, &DriverSpec::default(), &["--nomad-dir", "/run/mistyped"])?;
        let doubt = complaint(&mut rig.mountscope.command(&["drain-check"]), 3)?;
        assert!(doubt.contains("/run/mistyped"), "{doubt}");
        Ok(())
    });
}

#[test]
fn an_agent_that_excludes_a_driver_can_tell_only_of_others() {
    isolated(|node| {
        let rig = Rig::with(node, &DriverSpec::default(), &["--exclude-driver", "shy.example"])?;
        let doubt = complaint(&mut rig.mountscope.command(&["drain-check"]), 3)?;
        assert!(doubt.contains("shy.example"), "{doubt}");
        rig.ask(&["drain-check", "--driver", &rig.driver.name]).map(drop)
    });
}

#[test]
fn an_agent_that_is_younger_than_a_mount_of_nomads_cannot_tell() {
    isolated(|node| {
        let point = format!("{SHARED}/csi/node/disk/staging/default/db/rw-file-system-writer");
        fs::create_dir_all(&point)?;
        mount(Some("tmpfs"), &*point, Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
        let rig = Rig::start(node)?;
        let doubt = complaint(&mut rig.mountscope.command(&["drain-check"]), 3)?;
        assert!(doubt.contains(&point), "{doubt}");
        umount(&*point)?;
        rig.ask(&["drain-check"]).map(drop)
    });
}
