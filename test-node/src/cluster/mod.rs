//! A real Kubernetes cluster in a [`Lab`].

mod access;
mod admission;
mod api;
mod attacher;
mod audit;
mod components;
pub mod controller;
mod driver;
mod pki;
mod sidecars;
mod tenant;
mod worker;

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

pub use self::access::{HOME, Rights};
pub use self::api::{Api, Object};
pub use self::attacher::Attachment;
pub use self::audit::Request;
pub use self::components::Component;
use self::components::Components;
pub use self::controller::Controller;
pub use self::driver::{CsiDriver, Registration};
pub use self::sidecars::{HANGS, Sidecars};
pub use self::tenant::{Claim, Pod, Tenant};
pub use self::worker::{SECOND_NODE, Worker};
use crate::lab::http::items;
use crate::lab::{HOST_NAME, Lab, eventually};
use crate::process::{Process, run};

/// The name of the Node that every cluster has.
pub const NODE: &str = HOST_NAME;

const PROGRAMS: [&str; 12] = [
    "busybox",
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubelet",
    "openssl",
    "runc",
];

pub struct Cluster {
    pub lab: Lab,
    /// With an administrator's rights.
    pub api: Api,
    components: Components,
    _proxy: Process,
}

impl Cluster {
    /// Once per lab. Returns when a pod could run.
    pub fn start(lab: &Lab) -> Result<Self> {
        PROGRAMS.iter().try_for_each(|program| lab.locate(program).map(drop))?;
        pki::create(lab)?;
        access::write_admin_kubeconfig(lab)?;
        let components = Components::configure(lab)?;
        let (api, proxy) = Api::through_proxy(lab)?;
        let cluster = Self { lab: lab.clone(), api, components, _proxy: proxy };
        for component in Component::ALL {
            cluster.start_component(component)?;
        }
        cluster.import_image(&lab.build_image()?)?;
        cluster.await_node()?;
        Ok(cluster)
    }

    /// `kubectl` or `helm`, as the administrator.
    pub fn client(&self, program: &str) -> Result<Command> {
        let mut command = self.lab.command(program)?;
        command.env("KUBECONFIG", self.lab.file(access::ADMIN_KUBECONFIG));
        Ok(command)
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        run(self.client("kubectl")?.args(args))
    }

    /// Gives kubelet the images of an OCI or Docker archive, whose path must be absolute.
    pub fn import_image(&self, archive: &Path) -> Result<()> {
        run(self.images()?.arg("import").arg(archive)).map(drop)
    }

    pub fn tag_image(&self, image: &str, tag: &str) -> Result<()> {
        run(self.images()?.args(["tag", "--force", image, tag])).map(drop)
    }

    /// A Node with no machine behind it. The controllers attach volumes to it all the same.
    pub fn add_phantom_node(&self, name: &str) -> Result<Object> {
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        self.api.create(&json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"unschedulable": true},
        }))
    }

    fn images(&self) -> Result<Command> {
        let mut command = self.lab.command("ctr")?;
        command.args(["--namespace", "k8s.io", "images"]);
        Ok(command)
    }

    fn await_node(&self) -> Result<()> {
        eventually::holds("the node to be ready and untainted", || {
            self.components.ensure_running()?;
            self.is_ready(NODE)
        })
    }

    fn is_ready(&self, node: &str) -> Result<bool> {
        let node = self.api.get(&Object::new("v1", "Node", "", node))?.unwrap_or_default();
        let mut conditions = items(&node["status"]["conditions"]).iter();
        let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        Ok(ready && items(&node["spec"]["taints"]).is_empty())
    }
}
