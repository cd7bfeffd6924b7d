//! SMB shares, mounted as csi-driver-smb mounts them.

use anyhow::Result;
use test_node::kubelet::Volume;
use test_node::plugin::{Quirks, Source};

use crate::driver::{self, script};
use crate::host;
use crate::scene::Scene;
use crate::servers::samba::{self, ADDRESS, PASSWORD, SHARE, USER};

fn volume(scene: &Scene, name: &str, share: &str) -> Result<Volume> {
    samba::start(&scene.node)?;
    let source = format!("//{ADDRESS}/{share}");
    let volume = driver::volume(name, &[("source", &source)])?.fs_type("cifs");
    let own_flags = vec![format!("username={USER}"), "password={secret:password}".into()];
    script(&volume, Quirks { source: Source::Named(source), own_flags, ..Quirks::default() })?;
    Ok(driver::with_secret(volume, "password", PASSWORD))
}

pub fn a_healthy_life(scene: &mut Scene) -> Result<()> {
    scene.quiet_life(&volume(scene, "share", SHARE)?)
}

pub fn a_wrong_password(scene: &mut Scene) -> Result<()> {
    let volume = volume(scene, "wrong-password", SHARE)?;
    let wrong = driver::with_secret(volume.clone(), "password", "b9fe46ucn13y");
    let event = scene.failed_mount(&wrong, "access_denied")?;
    scene.follow("access_denied", (wrong, event), |reader, volume| {
        reader.does("the password", || driver::correct_secret(volume, PASSWORD))
    })
}

pub fn no_filesystem_module(scene: &mut Scene) -> Result<()> {
    let volume = volume(scene, "no-cifs", SHARE)?;
    host::make_unloadable("cifs")?;
    let event = scene.failed_mount(&volume, "filesystem_unsupported")?;
    scene.follow("filesystem_unsupported", (volume, event), |reader, _| {
        reader.does("Install the kernel module", host::make_all_loadable)
    })
}

pub fn no_such_share(scene: &mut Scene) -> Result<()> {
    let event = scene.failed_mount(&volume(scene, "no-share", "archive")?, "share_missing")?;
    scene.check_summary_names(&event, &["archive"]);
    Ok(())
}

pub fn an_unknown_user_in_an_option(scene: &mut Scene) -> Result<()> {
    let volume = volume(scene, "bad-uid", SHARE)?;
    let event = scene.failed_mount(&volume.clone().flag("uid=nobodyhere"), "bad_mount_option")?;
    scene.check_summary_names(&event, &["uid"]);
    scene.recovers(&volume.flag("uid=1000"), &event)
}
