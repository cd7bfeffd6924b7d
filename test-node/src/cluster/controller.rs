//! A driver's controller as it is deployed: a Deployment of a plugin and its sidecars, with their rights.
//!
//! Its containers only print their logs. [`Sidecars`](super::Sidecars) does their work while they run.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cluster, NODE, Object};
use crate::lab::eventually;
use crate::lab::http::text;
use crate::lab::image::IMAGE;
use crate::node::SHARED;

pub const JOBS: [&str; 3] = ["provisioner", "attacher", "resizer"];
/// The label that has the driver's name.
pub(super) const LABEL: &str = "example.org/controller-of";
/// A provisioner that needs `selfLink`.
pub const OLD_PROVISIONER: &str = "localhost/csi-provisioner:v1.3.0";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[derive(Clone)]
pub struct Controller {
    pub driver: String,
    /// Also the name of its ClusterRole, and of the driver's StorageClass.
    pub namespace: String,
}

pub fn sidecar_image(job: &str) -> String {
    format!("localhost/csi-{job}:v5.0.0")
}

pub(super) fn log_file(pod: &str, container: &str) -> String {
    format!("{SHARED}/{pod}-{container}.log")
}

fn container(name: &str, image: &str, flags: &[&str]) -> Value {
    let script = format!("trap exit TERM; : >> $LOG; tail -n +1 -f $LOG & wait # {name}");
    let pod = json!({"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    json!({
        "name": name,
        "image": image,
        "command": ["/busybox/sh", "-c", script, "sh"],
        "args": flags,
        "env": [pod, {"name": "LOG", "value": log_file("$(POD)", name)}],
        "volumeMounts": [{"name": "socket", "mountPath": "/csi"}, {"name": "logs", "mountPath": SHARED}],
    })
}

impl Cluster {
    /// The images of the sidecars are the lab's own under other names.
    pub fn add_sidecar_images(&self) -> Result<()> {
        JOBS.map(sidecar_image)
            .iter()
            .map(String::as_str)
            .chain([OLD_PROVISIONER])
            .try_for_each(|tag| self.tag_image(IMAGE, tag))
    }
}

impl Controller {
    /// With a StorageClass. `adjust` may change the pods' spec, whose first container is the plugin.
    pub fn deploy(
        cluster: &Cluster,
        driver: &str,
        jobs: &[&str],
        adjust: impl FnOnce(&mut Value),
    ) -> Result<Self> {
        let namespace = driver.split('.').next().unwrap_or_default().to_owned();
        let (api, operator) = (&cluster.api, cluster.tenant(&namespace)?);
        operator.create("v1", "ServiceAccount", "csi", json!({}))?;
        let rule = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["*"]});
        let rules = [
            rule("", &["persistentvolumes"]),
            rule("", &["persistentvolumeclaims", "events"]),
            rule("storage.k8s.io", &["*"]),
            rule("coordination.k8s.io", &["leases"]),
        ];
        let metadata = json!({"name": namespace});
        api.create(&json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))?;
        api.create(&json!({
            "apiVersion": RBAC,
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": namespace},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": "csi"}],
        }))?;
        api.create(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": driver, "allowVolumeExpansion": true}))?;

        let mut containers = vec![container("plugin", IMAGE, &[&format!("--drivername={driver}")])];
        containers.extend(jobs.iter().map(|job| Self::sidecar(job)));
        let mut spec = json!({
            "nodeSelector": {"kubernetes.io/hostname": NODE},
            "hostNetwork": true,
            "serviceAccountName": "csi",
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "containers": containers,
            "volumes": [{"name": "socket", "emptyDir": {}}, {"name": "logs", "hostPath": {"path": SHARED}}],
        });
        adjust(&mut spec);
        let labels = json!({LABEL: driver});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
        operator.create("apps/v1", "Deployment", "controller", json!({"spec": spec}))?;
        Ok(Self { driver: driver.to_owned(), namespace })
    }

    pub fn sidecar(job: &str) -> Value {
        container(
            &format!("csi-{job}"),
            &sidecar_image(job),
            &["--csi-address=/csi/csi.sock", "--leader-election"],
        )
    }

    pub fn deployment(&self) -> Object {
        Object::new("apps/v1", "Deployment", &self.namespace, "controller")
    }

    pub fn class(&self) -> Object {
        Object::new("storage.k8s.io/v1", "StorageClass", "", &self.namespace)
    }

    /// Has its plugin fail an operation: `provision`, `attach`, `detach`, `resize` or `delete`.
    pub fn set_fault(&self, cluster: &Cluster, operation: &str, error: Option<&str>) -> Result<()> {
        let annotations = json!({format!("example.org/fail-{operation}"): error});
        cluster.api.patch(&self.class(), &json!({"metadata": {"annotations": annotations}}))
    }

    pub fn kubectl(&self, cluster: &Cluster, args: &[&str]) -> Result<String> {
        cluster.kubectl(&[&["--namespace", &self.namespace], args].concat())
    }

    /// The name of its pod, once there is only one and that runs.
    pub fn await_pod(&self, cluster: &Cluster) -> Result<String> {
        eventually::some(&format!("the controller of {} to run", self.driver), || {
            Ok(match &cluster.api.list("v1", "Pod", &self.namespace)?[..] {
                [pod]
                    if pod["status"]["phase"] == "Running"
                        && pod["metadata"]["deletionTimestamp"].is_null() =>
                {
                    Some(text(&pod["metadata"]["name"]).to_owned())
                }
                _ => None,
            })
        })
    }
}
