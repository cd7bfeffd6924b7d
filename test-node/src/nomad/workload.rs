//! Volumes, and jobs that use them.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Nomad, PLUGIN_ID};
use crate::kubelet::Volume;
use crate::lab::eventually;
use crate::lab::http::{items, text};
use crate::lab::image::IMAGE;

/// Holds every volume and every job but the plugin's.
pub const NAMESPACE: &str = "shop";
/// The shortest that Nomad accepts.
const RESCHEDULE_DELAY: Duration = Duration::from_secs(5);
const ACCESS_MODE: &str = "single-node-writer";
const ATTACHMENT_MODE: &str = "file-system";

pub struct Job<'a> {
    nomad: &'a Nomad,
    id: String,
}

#[derive(Clone, Debug)]
pub struct Allocation {
    pub id: String,
    pub status: String,
    /// What Nomad tells the user of its tasks.
    pub messages: String,
}

impl Nomad {
    pub(super) fn create_namespace(&self) -> Result<()> {
        self.api.send("PUT", "/v1/namespace", &json!({"Name": NAMESPACE})).map(drop)
    }

    /// Tells Nomad of a volume that exists. `id` is Nomad's id for it.
    pub fn register_volume(&self, id: &str, volume: &Volume) -> Result<()> {
        let mut context = volume.stage_context()?;
        context.extend(volume.publish_context.clone());
        let mut spec = volume_spec(id);
        spec["ExternalID"] = json!(volume.id);
        spec["Context"] = json!(context);
        spec["Secrets"] = json!(volume.secrets);
        spec["MountOptions"] = json!({"FSType": volume.fs_type, "MountFlags": volume.mount_flags});
        self.submit_volume(id, spec)
    }

    /// Has the controller make a volume, whose name is `id` too.
    pub fn create_volume(&self, id: &str) -> Result<()> {
        self.submit_volume(&format!("{id}/create"), volume_spec(id))
    }

    /// A sleeping service that mounts the volume, and is placed anew whenever it fails.
    pub fn run_job(&self, volume: &str) -> Result<Job<'_>> {
        let id = format!("uses-{volume}");
        let group = json!({
            "Name": "app",
            "Volumes": {"data": {
                "Name": "data",
                "Type": "csi",
                "Source": volume,
                "AccessMode": ACCESS_MODE,
                "AttachmentMode": ATTACHMENT_MODE,
            }},
            "ReschedulePolicy": {
                "Unlimited": true,
                "DelayFunction": "constant",
                "Delay": RESCHEDULE_DELAY.as_nanos(),
            },
            // A deployment would hold back the replacements.
            "Update": {"MaxParallel": 0},
            "Tasks": [{
                "Name": "app",
                "Driver": "docker",
                "Config": {"image": IMAGE, "network_mode": "host"},
                "VolumeMounts": [{"Volume": "data", "Destination": "/data"}],
            }],
        });
        let job = json!({"ID": id, "Namespace": NAMESPACE, "TaskGroups": [group]});
        self.api.send("PUT", &in_namespace("jobs"), &json!({"Job": job}))?;
        Ok(Job { nomad: self, id })
    }

    fn submit_volume(&self, path: &str, spec: Value) -> Result<()> {
        let path = in_namespace(&format!("volume/csi/{path}"));
        self.api.send("PUT", &path, &json!({"Volumes": [spec]})).map(drop)
    }
}

impl Job<'_> {
    /// Oldest first.
    pub fn allocations(&self) -> Result<Vec<Allocation>> {
        let list = self.nomad.api.get(&in_namespace(&format!("job/{}/allocations", self.id)))?;
        let mut list = items(&list).to_vec();
        list.sort_by_key(|allocation| allocation["CreateIndex"].as_u64());
        let read = |allocation: &Value| {
            let events = items(&allocation["TaskStates"]["app"]["Events"]).iter();
            Allocation {
                id: text(&allocation["ID"]).into(),
                status: text(&allocation["ClientStatus"]).into(),
                messages: events
                    .map(|event| text(&event["DisplayMessage"]))
                    .collect::<Vec<_>>()
                    .join("\n"),
            }
        };
        Ok(list.iter().map(read).collect())
    }

    /// Waits until `count` allocations have this status, and gives the last of them.
    pub fn await_allocations(&self, count: usize, status: &str) -> Result<Allocation> {
        eventually::some(&format!("{count} {status} allocations of {}", self.id), || {
            Ok(self.allocations()?.into_iter().filter(|it| it.status == status).nth(count - 1))
        })
        .with_context(|| format!("it has {:#?}", self.allocations().unwrap_or_default()))
    }

    pub fn stop(&self) -> Result<()> {
        let path = in_namespace(&format!("job/{}", self.id));
        self.nomad.api.send("DELETE", &path, &Value::Null).map(drop)
    }
}

fn in_namespace(path: &str) -> String {
    format!("/v1/{path}?namespace={NAMESPACE}")
}

fn volume_spec(id: &str) -> Value {
    json!({
        "ID": id,
        "Name": id,
        "Namespace": NAMESPACE,
        "PluginID": PLUGIN_ID,
        "RequestedCapabilities": [{"AccessMode": ACCESS_MODE, "AttachmentMode": ATTACHMENT_MODE}],
    })
}
