//! NFS mounts that the server, the helper or the node's services refuse.

use std::fs;

use anyhow::Result;
use test_node::kubelet::Volume;
use test_node::plugin::{Quirks, Source};

use crate::driver::{self, script};
use crate::scene::Scene;
use crate::servers::nfsd::{self, ADDRESS, EXPORT};
use crate::{host, remedy};

/// For version 4, [`EXPORT`] is the root.
pub fn volume(name: &str, share: &str) -> Result<Volume> {
    let volume = driver::volume(name, &[("server", ADDRESS), ("share", share)])?.fs_type("nfs");
    let source = Source::Named(format!("{ADDRESS}:{share}"));
    script(&volume, Quirks { source, ..Quirks::default() })?;
    Ok(volume)
}

pub fn no_such_export(scene: &mut Scene) -> Result<()> {
    nfsd::start(scene)?;
    let volume = volume("no-export", "/archive")?.flag("nfsvers=4.2");
    let event = scene.failed_mount(&volume, "share_missing")?;
    scene.check_summary_names(&event, &["archive"]);
    scene.follow("share_missing", (volume, event), |reader, _| {
        reader.does("Restore it there", || {
            fs::create_dir(format!("{EXPORT}/archive"))?;
            remedy::fill(format!("{EXPORT}/archive"))
        })
    })
}

pub fn an_unknown_version(scene: &mut Scene) -> Result<()> {
    nfsd::start(scene)?;
    let volume = volume("version-9", "/")?;
    let event = scene.failed_mount(&volume.clone().flag("nfsvers=9"), "bad_mount_option")?;
    scene.check_summary_names(&event, &["nfsvers", "vers"]);
    scene.recovers(&volume.flag("nfsvers=4.2"), &event)
}

/// mount.nfs tries to start it, which fails in a container that has no `/var/lib/nfs`.
pub fn version_3_without_statd(scene: &mut Scene) -> Result<()> {
    nfsd::start(scene)?;
    let volume = volume("no-statd", EXPORT)?.flag("nfsvers=3");
    let event = scene.failed_mount(&volume, "node_service_down")?;
    scene.check_summary_names(&event, &["statd"]);
    let answers = || host::run("rpcinfo -T udp localhost status").is_ok();
    scene.daemon("rpc.statd --foreground --no-notify", answers)?;
    scene.recovers(&volume, &event)
}
