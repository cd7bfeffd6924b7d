//! The volumes from before the agent started: kubelet's by their `vol_data.json`, Nomad's by their mounts.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use mountscope_core::csi::{OperationKind, Request, valid_driver_name};
use mountscope_core::ids::Process;
use mountscope_core::input::observation::VolumeFound;
use mountscope_core::input::orchestrator::kubelet::{CSI_PLUGIN, CSI_STAGING};
use mountscope_core::input::orchestrator::nomad;
use nix::fcntl::OFlag;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::view::{list, open_as, open_within, read_table};
use crate::redact::identifier;

const MAX_FILE_BYTES: u64 = 64 << 10;
const MAX_ID_BYTES: usize = 1024;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeData {
    driver_name: String,
    volume_lifecycle_mode: String,
    volume_handle: String,
}

fn names(folder: &OwnedFd, path: &str) -> Vec<String> {
    list(folder, path).into_iter().flatten().map(|(name, _)| name).collect()
}

/// Empty if the file is missing or unreadable.
fn read(folder: &OwnedFd, path: &str) -> VolumeData {
    let file =
        open_within(folder, &format!("{path}/vol_data.json"), OFlag::O_NONBLOCK).map(File::from);
    let mut bytes = Vec::new();
    let whole = file.is_ok_and(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).is_ok());
    serde_json::from_slice(&bytes).ok().filter(|_| whole).unwrap_or_default()
}

pub fn lacks_metadata(kubelet: u32, folder: &str) -> bool {
    open_as(kubelet, folder, OFlag::O_PATH)
        .is_ok_and(|folder| read(&folder, ".").volume_handle.is_empty())
}

/// Their mount points, which tell neither the driver nor the backend's id.
pub fn mounted_by_nomad() -> Vec<String> {
    let Some(table) = read_table(1) else { return Vec::new() };
    let points = table.entries().iter().map(|mount| &*mount.point);
    points.filter(|point| nomad::parse(point).is_some()).map(str::to_owned).collect()
}

/// Staged volumes first. `kubelet` is a process in kubelet's mount namespace.
pub fn find(root: &str, kubelet: Process) -> Vec<VolumeFound> {
    let mut found = Vec::new();
    let mut add = |operation, data: &VolumeData, path: String, staging: String, block| {
        let volume_id = identifier(data.volume_handle.as_bytes(), MAX_ID_BYTES);
        let driver = valid_driver_name(data.driver_name.as_bytes()).unwrap_or_default();
        let inline = data.volume_lifecycle_mode == "Ephemeral";
        let request =
            Request { volume_id, path, staging, block, inline, ..Request::default() }.into();
        found.push(VolumeFound { driver, operation, request, caller: kubelet });
    };
    let csi = format!("{root}{CSI_STAGING}");
    let mut staged = Vec::new();
    if let Ok(folder) = open_as(kubelet.pid, &csi, OFlag::O_PATH) {
        // Before Kubernetes 1.24 the first level is "pv", and since then it is the driver.
        for group in names(&folder, ".").iter().filter(|group| *group != "volumeDevices") {
            for volume in names(&folder, group) {
                let path = format!("{csi}{group}/{volume}/globalmount");
                add(
                    OperationKind::Stage,
                    &read(&folder, &format!("{group}/{volume}")),
                    path.clone(),
                    String::new(),
                    false,
                );
                staged.push(path);
            }
        }
        for pv in names(&folder, "volumeDevices/publish") {
            let data = read(&folder, &format!("volumeDevices/{pv}/data"));
            for pod in names(&folder, &format!("volumeDevices/publish/{pv}")) {
                add(
                    OperationKind::Publish,
                    &data,
                    format!("{csi}volumeDevices/publish/{pv}/{pod}"),
                    String::new(),
                    true,
                );
            }
        }
    }
    let Ok(pods) = open_as(kubelet.pid, &format!("{root}/pods"), OFlag::O_PATH) else {
        return found;
    };
    for pod in names(&pods, ".") {
        let volumes = format!("{pod}/volumes/{CSI_PLUGIN}");
        for name in names(&pods, &volumes) {
            let data = read(&pods, &format!("{volumes}/{name}"));
            let old = format!("{csi}pv/{name}/globalmount");
            let new = format!(
                "{csi}{}/{}/globalmount",
                data.driver_name,
                hex::encode(Sha256::digest(&data.volume_handle))
            );
            let staging = if staged.contains(&old) { old } else { new };
            add(
                OperationKind::Publish,
                &data,
                format!("{root}/pods/{volumes}/{name}/mount"),
                staging,
                false,
            );
        }
    }
    found
}
