//! What a trial's pods run.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::objects::MOUNT_PATH;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Action {
    Write,
    Read,
}

/// Whether the mount shows one of kubelet's own directories, on which the volume should have been.
fn is_nodes_directory(mountinfo: &str) -> bool {
    let mut mounts = mountinfo.lines().filter_map(|line| {
        Vec::from_iter(line.split(' ')).get(3..5).map(|fields| (fields[0], fields[1]))
    });
    mounts.rfind(|(_, point)| *point == MOUNT_PATH).is_some_and(|(root, _)| {
        root.contains("/volumes/kubernetes.io~csi/") || root.contains("/kubernetes.io/csi/")
    })
}

pub fn run(action: Action, token: &str) -> Result<()> {
    ensure!(
        !is_nodes_directory(&fs::read_to_string("/proc/self/mountinfo").unwrap_or_default()),
        "the pod has a directory of its node's own disk in place of the volume, so its data would be lost: the plugin's mount has not propagated (mount_not_propagated), or it has mounted nothing"
    );
    let (path, data) = (Path::new(MOUNT_PATH).join("mountscope-try"), token.repeat(4096));
    match action {
        Action::Write => {
            let write = File::create(&path).and_then(|mut file| {
                file.write_all(data.as_bytes()).and_then(|()| file.sync_all())
            });
            write.with_context(|| format!("cannot write {}", path.display()))
        }
        Action::Read => {
            let found = fs::read(&path).with_context(|| {
                format!("cannot read {}, which the first pod wrote", path.display())
            })?;
            ensure!(
                found == data.as_bytes(),
                "{} does not have what the first pod wrote",
                path.display()
            );
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_of_kubelets_directory_is_no_volume_and_a_drivers_own_is() {
        let is_bare = |root: &str| {
            is_nodes_directory(&format!(
                "1 0 0:1 / / rw - overlay o rw\n2 1 8:1 {root} /data rw - ext4 /dev/sda1 rw"
            ))
        };
        assert!(is_bare("/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount"));
        assert!(is_bare("/plugins/kubernetes.io/csi/d/ab/globalmount"));
        assert!(!is_bare("/") && !is_bare("/var/lib/csi-hostpath-data/ab"));
    }
}
