//! The test plugin as a pod, with its registrar beside it.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cluster, NODE, Object};
use crate::lab::http::items;
use crate::lab::image::{IMAGE, PLUGIN};
use crate::node::{KUBELET_ROOT, SHARED};

#[derive(Clone)]
pub enum Registration {
    Works,
    /// The pod has no registrar.
    Absent,
    /// NodeGetInfo fails with this text, so kubelet refuses the plugin.
    Refused(String),
}

/// How a driver is deployed. [`CsiDriver::new`] gives a correct one that needs no attachment.
#[derive(Clone)]
pub struct CsiDriver {
    pub name: String,
    pub attaches: bool,
    pub node: &'static str,
    pub namespace: &'static str,
    pub registration: Registration,
    pub socket_name: &'static str,
    /// The folders, relative to kubelet's root, that the plugin's container mounts.
    pub kubelet_folders: Vec<&'static str>,
    /// It may change the plugin's container.
    pub adjust: fn(&mut Value),
}

impl CsiDriver {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            attaches: false,
            node: NODE,
            namespace: "kube-system",
            registration: Registration::Works,
            socket_name: "csi.sock",
            kubelet_folders: vec![""],
            adjust: |_| {},
        }
    }

    pub fn attaching(name: &str) -> Self {
        Self { attaches: true, ..Self::new(name) }
    }

    /// As the node sees it.
    pub fn socket(&self) -> String {
        format!("{KUBELET_ROOT}/plugins/{}/{}", self.name, self.socket_name)
    }

    /// Declares the driver and runs it.
    pub fn install(self, cluster: &Cluster) -> Result<Self> {
        self.declare(cluster)?;
        self.run(cluster)?;
        Ok(self)
    }

    /// Creates only the CSIDriver object.
    pub fn declare(&self, cluster: &Cluster) -> Result<()> {
        cluster.api.create(&json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIDriver",
            "metadata": {"name": self.name},
            "spec": {"attachRequired": self.attaches, "volumeLifecycleModes": ["Persistent", "Ephemeral"]},
        }))?;
        Ok(())
    }

    /// Creates only the pod.
    pub fn start(&self, cluster: &Cluster) -> Result<Object> {
        cluster.await_default_account(self.namespace)?;
        cluster.api.create(&self.manifest(cluster))
    }

    /// Starts the pod, and waits until the plugin is registered, or else until it listens.
    pub fn run(&self, cluster: &Cluster) -> Result<()> {
        let pod = self.start(cluster)?;
        match self.registration {
            Registration::Works => self.await_registered(cluster, true),
            Registration::Absent | Registration::Refused(_) => {
                let listens = |_: &Value| Path::new(&self.socket()).exists();
                cluster.api.await_state(&pod, "listening", listens).map(drop)
            }
        }
    }

    /// Deletes the pod, and waits until kubelet has forgotten the driver.
    pub fn stop(&self, cluster: &Cluster) -> Result<()> {
        cluster.api.delete(&self.pod())?;
        cluster.api.await_gone(&self.pod())?;
        self.await_registered(cluster, false)
    }

    pub fn pod(&self) -> Object {
        let node = if self.node == NODE { "node" } else { self.node };
        Object::new("v1", "Pod", self.namespace, &format!("{}-{node}", self.name.replace('.', "-")))
    }

    /// Waits until the CSINode says so.
    pub fn await_registered(&self, cluster: &Cluster, registered: bool) -> Result<()> {
        let csi_node = Object::new("storage.k8s.io/v1", "CSINode", "", self.node);
        let state = format!("{} {}", if registered { "with" } else { "without" }, self.name);
        cluster.api.await_state(&csi_node, &state, |node| {
            items(&node["spec"]["drivers"]).iter().any(|driver| driver["name"] == *self.name)
                == registered
        })?;
        Ok(())
    }

    fn manifest(&self, cluster: &Cluster) -> Value {
        let mut volumes = Vec::new();
        let mut mount = |host: &str, inside: &str, kind: &str, propagation: &str| {
            let name = format!("host-{}", volumes.len());
            volumes.push(json!({"name": name, "hostPath": {"path": host, "type": kind}}));
            let read_only = ["/usr", PLUGIN].contains(&inside);
            json!({"name": name, "mountPath": inside, "mountPropagation": propagation, "readOnly": read_only})
        };
        let mut folder =
            |host: &str, inside: &str| mount(host, inside, "DirectoryOrCreate", "None");
        let usr = folder("/usr", "/usr");
        let sockets = folder(&format!("{KUBELET_ROOT}/plugins/{}", self.name), "/csi");
        let registry = folder(&format!("{KUBELET_ROOT}/plugins_registry"), "/registration");
        let mut plugin_mounts =
            vec![usr.clone(), sockets.clone(), folder("/dev", "/dev"), folder(SHARED, SHARED)];
        let binary =
            mount(&cluster.lab.node.binary().display().to_string(), PLUGIN, "File", "None");
        plugin_mounts.push(binary.clone());
        for folder in &self.kubelet_folders {
            let path = format!("{KUBELET_ROOT}/{folder}");
            let path = path.trim_end_matches('/');
            plugin_mounts.push(mount(path, path, "DirectoryOrCreate", "Bidirectional"));
        }

        let socket = format!("/csi/{}", self.socket_name);
        let mut command = vec![PLUGIN, "plugin", &self.name, &socket, "--controller"];
        if let Registration::Refused(text) = &self.registration {
            command.extend(["--node-info-error", text]);
        }
        let mut containers = vec![json!({
            "name": "plugin",
            "image": IMAGE,
            "command": command,
            "securityContext": {"privileged": true},
            "volumeMounts": plugin_mounts,
        })];
        (self.adjust)(&mut containers[0]);
        if !matches!(self.registration, Registration::Absent) {
            containers.push(json!({
                "name": "registrar",
                "image": IMAGE,
                "command": [PLUGIN, "registrar", socket, self.socket(), "/registration"],
                "volumeMounts": [usr, sockets, registry, binary],
            }));
        }
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": self.namespace, "name": self.pod().name},
            "spec": {
                "nodeName": self.node,
                "hostNetwork": true,
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 1,
                "containers": containers,
                "volumes": volumes,
            },
        })
    }
}
