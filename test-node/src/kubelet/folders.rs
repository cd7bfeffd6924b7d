//! Kubelet's folders for a volume, and the `vol_data.json` it keeps beside them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Kubelet, Volume};

const METADATA: &str = "vol_data.json";

/// Where volumes are staged.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Since Kubernetes 1.24.
    ByDriver,
    ByPv,
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

impl Kubelet {
    pub fn staging_path(&self, volume: &Volume) -> PathBuf {
        self.csi_folder().join(match self.layout {
            _ if volume.block => format!("volumeDevices/staging/{}", volume.pv),
            Layout::ByDriver => format!("{}/{}/globalmount", self.driver, sha256(&volume.id)),
            Layout::ByPv => format!("pv/{}/globalmount", volume.pv),
        })
    }

    pub fn target_path(&self, volume: &Volume) -> PathBuf {
        let Volume { pv, pod_uid, .. } = volume;
        if volume.block {
            self.csi_folder().join(format!("volumeDevices/publish/{pv}/{pod_uid}"))
        } else {
            self.pod_folder(volume).join(format!("volumes/kubernetes.io~csi/{pv}/mount"))
        }
    }

    pub fn pod_folder(&self, volume: &Volume) -> PathBuf {
        self.root.join("pods").join(&volume.pod_uid)
    }

    fn csi_folder(&self) -> PathBuf {
        self.root.join("plugins/kubernetes.io/csi")
    }

    pub(super) fn prepare_staging(&self, volume: &Volume) -> io::Result<()> {
        let staging = self.staging_path(volume);
        fs::create_dir_all(&staging)?;
        if volume.block {
            return Ok(());
        }
        let metadata = json!({"volumeHandle": volume.id, "driverName": self.driver});
        fs::write(staging.with_file_name(METADATA), metadata.to_string())
    }

    /// The target itself is the plugin's to create.
    pub(super) fn prepare_target(&self, volume: &Volume) -> io::Result<()> {
        let target = self.target_path(volume);
        fs::create_dir_all(target.with_file_name(""))?;
        let folder = if volume.block {
            self.csi_folder().join(format!("volumeDevices/{}/data", volume.pv))
        } else {
            target.with_file_name("")
        };
        fs::create_dir_all(&folder)?;
        fs::create_dir_all(self.pod_folder(volume))?;
        let node = "test-node";
        let metadata = json!({
            "specVolID": volume.pv,
            "volumeHandle": volume.id,
            "driverName": self.driver,
            "nodeName": node,
            "attachmentID": format!("csi-{}", sha256(&format!("{}{}{node}", volume.id, self.driver))),
            "volumeLifecycleMode": if volume.inline { "Ephemeral" } else { "Persistent" },
        });
        fs::write(folder.join(METADATA), metadata.to_string())
    }

    /// Removes a staging or target folder with its metadata, unless it is mounted or not empty.
    pub(super) fn clean_up(&self, path: &Path) {
        if self.keeps_folders {
            return;
        }
        let gone =
            fs::remove_dir(path).map_or_else(|e| e.kind() == io::ErrorKind::NotFound, |()| true);
        if gone && fs::remove_file(path.with_file_name(METADATA)).is_ok() {
            let _ = fs::remove_dir(path.with_file_name(""));
        }
    }
}
