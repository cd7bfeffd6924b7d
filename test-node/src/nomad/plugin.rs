//! The test plugin as a system job, serving both the node's calls and the controller's.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::Nomad;
use crate::lab::eventually;
use crate::lab::image::{IMAGE, PLUGIN};
use crate::node::SHARED;

/// Nomad's name for the plugin, which is not the driver's own.
pub const PLUGIN_ID: &str = "disks";

impl Nomad {
    /// The plugin can open only these devices: Docker's privileged mode asks for capabilities that
    /// not every root has.
    pub fn run_plugin(&self, driver: &str, devices: &[&str]) -> Result<()> {
        fs::create_dir_all("/dev/disk")?;
        let devices: Vec<_> =
            devices.iter().map(|path| json!({"host_path": path, "container_path": path})).collect();
        let task = json!({
            "Name": "plugin",
            "Driver": "docker",
            "Config": {
                "image": IMAGE,
                "command": PLUGIN,
                "args": ["plugin", driver, "/csi/csi.sock", "--controller"],
                "network_mode": "host",
                "cap_add": ["sys_admin"],
                "security_opt": ["apparmor=unconfined"],
                "devices": devices,
                "volumes": [
                    "/usr:/usr:ro",
                    "/dev/disk:/dev/disk:ro",
                    format!("{SHARED}:{SHARED}"),
                    format!("{}:{PLUGIN}:ro", self.lab.node.binary().display()),
                ],
            },
            "CSIPluginConfig": {"ID": PLUGIN_ID, "Type": "monolith", "MountDir": "/csi"},
        });
        let groups = json!([{"Name": "plugin", "Tasks": [task]}]);
        let job = json!({"ID": "csi", "Type": "system", "TaskGroups": groups});
        self.api.send("PUT", "/v1/jobs", &json!({"Job": job}))?;
        eventually::holds("the plugin to be healthy", || {
            let plugin = self.api.get(&format!("/v1/plugin/csi/{PLUGIN_ID}")).unwrap_or_default();
            Ok(plugin["NodesHealthy"] == 1 && plugin["ControllersHealthy"] == 1)
        })
    }
}
