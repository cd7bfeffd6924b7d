//! A namespace, and the claims and pods in it.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cluster, NODE, Object};
use crate::kubelet::Volume;
use crate::lab::http::text;
use crate::lab::image::IMAGE;

const ACCESS_MODE: &str = "ReadWriteOnce";
const SIZE: &str = "1Gi";

pub struct Tenant<'a> {
    cluster: &'a Cluster,
    pub namespace: String,
}

/// A claim that is bound to a PersistentVolume.
#[derive(Clone)]
pub struct Claim {
    pub object: Object,
    pub driver: String,
    pub volume: Volume,
}

#[derive(Clone)]
pub struct Pod {
    pub object: Object,
    pub uid: String,
}

impl Cluster {
    pub fn tenant(&self, namespace: &str) -> Result<Tenant<'_>> {
        // The test pods use the host's network.
        let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        let metadata = json!({"name": namespace, "labels": labels});
        self.api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
        self.await_default_account(namespace)?;
        Ok(Tenant { cluster: self, namespace: namespace.into() })
    }

    /// Pods are refused until then.
    pub(super) fn await_default_account(&self, namespace: &str) -> Result<()> {
        let account = Object::new("v1", "ServiceAccount", namespace, "default");
        self.api.await_state(&account, "there", |_| true).map(drop)
    }

    pub fn await_running(&self, pod: &Pod) -> Result<()> {
        self.api
            .await_state(&pod.object, "running", |pod| pod["status"]["phase"] == "Running")
            .map(drop)
    }

    /// Returns once kubelet has unmounted its volumes.
    pub fn remove(&self, pod: &Pod) -> Result<()> {
        self.api.delete(&pod.object)?;
        self.api.await_gone(&pod.object)
    }
}

impl Tenant<'_> {
    /// Creates an object in this namespace. `rest` holds its other top-level fields.
    pub fn create(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        mut rest: Value,
    ) -> Result<Object> {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"]["namespace"] = self.namespace.as_str().into();
        rest["metadata"]["name"] = name.into();
        self.cluster.api.create(&rest)
    }

    /// The volume's PV, and a claim `claim-PV` on it.
    pub fn claim(&self, driver: &str, volume: Volume) -> Result<Claim> {
        self.claim_with(driver, volume, |_| {})
    }

    /// `adjust` may change the PV's spec.
    pub fn claim_with(
        &self,
        driver: &str,
        volume: Volume,
        adjust: impl FnOnce(&mut Value),
    ) -> Result<Claim> {
        let name = format!("claim-{}", volume.pv.trim_start_matches("pv-"));
        // The PV first: a claim that finds none waits for the controller's next round.
        self.add_volume(&name, "", driver, &volume, adjust)?;
        let object =
            self.request(&name, json!({"storageClassName": "", "volumeName": volume.pv}))?;
        self.await_bound(Claim { object, driver: driver.into(), volume })
    }

    /// A PV that any claim of the class can take.
    pub fn offer(&self, class: &str, driver: &str, volume: &Volume) -> Result<Object> {
        self.add_volume("", class, driver, volume, |spec| spec["claimRef"] = Value::Null)
    }

    /// A claim that waits for the provisioner of the class.
    pub fn pending_claim(&self, name: &str, class: &str) -> Result<Object> {
        self.request(name, json!({"storageClassName": class}))
    }

    /// Does a provisioner's part: makes a PV for the claim. Returns once they are bound.
    pub fn provide(&self, object: Object, driver: &str, volume: Volume) -> Result<Claim> {
        self.provide_with(object, driver, volume, |_| {})
    }

    /// `adjust` may change the PV's spec.
    pub fn provide_with(
        &self,
        object: Object,
        driver: &str,
        volume: Volume,
        adjust: impl FnOnce(&mut Value),
    ) -> Result<Claim> {
        let wanted = self.cluster.api.get(&object)?.unwrap_or_default();
        let class = text(&wanted["spec"]["storageClassName"]);
        self.add_volume(&object.name, class, driver, &volume, adjust)?;
        self.await_bound(Claim { object, driver: driver.into(), volume })
    }

    /// A sleeping pod, which the scheduler puts on the real node.
    pub fn pod(&self, name: &str, claims: &[&Object]) -> Result<Pod> {
        self.pod_from(name, Self::pod_spec(claims))
    }

    /// The same, bound to a node from the start.
    pub fn pod_on(&self, node: &str, name: &str, claims: &[&Object]) -> Result<Pod> {
        let mut spec = Self::pod_spec(claims);
        spec["nodeName"] = node.into();
        spec["nodeSelector"] = Value::Null;
        self.pod_from(name, spec)
    }

    pub fn pod_from(&self, name: &str, spec: Value) -> Result<Pod> {
        let object = self.create("v1", "Pod", name, json!({"spec": spec}))?;
        Ok(Pod { uid: self.cluster.api.uid(&object)?, object })
    }

    /// A pod with so many inline volumes of this CSI source.
    pub fn inline_pod_spec(source: &Value, count: usize) -> Value {
        let (mut spec, names) =
            (Self::pod_spec(&[]), (0..count).map(|index| format!("data-{index}")));
        spec["volumes"] = names.clone().map(|name| json!({"name": name, "csi": source})).collect();
        spec["containers"][0]["volumeMounts"] =
            names.map(|name| json!({"name": name, "mountPath": format!("/{name}")})).collect();
        spec
    }

    pub fn pod_spec(claims: &[&Object]) -> Value {
        let (volumes, mounts): (Vec<_>, Vec<_>) = (claims.iter().enumerate())
            .map(|(index, claim)| {
                let name = format!("data-{index}");
                let volume =
                    json!({"name": name, "persistentVolumeClaim": {"claimName": claim.name}});
                (volume, json!({"name": name, "mountPath": format!("/{name}")}))
            })
            .unzip();
        json!({
            "nodeSelector": {"kubernetes.io/hostname": NODE},
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "app", "image": IMAGE, "volumeMounts": mounts}],
            "volumes": volumes,
        })
    }

    fn add_volume(
        &self,
        claim: &str,
        class: &str,
        driver: &str,
        volume: &Volume,
        adjust: impl FnOnce(&mut Value),
    ) -> Result<Object> {
        let mut spec = json!({
            "accessModes": [ACCESS_MODE],
            "capacity": {"storage": SIZE},
            "storageClassName": class,
            "claimRef": {"namespace": self.namespace, "name": claim},
            "mountOptions": volume.mount_flags,
            "csi": {
                "driver": driver,
                "volumeHandle": volume.id,
                "fsType": volume.fs_type,
                "volumeAttributes": volume.stage_context()?,
            },
        });
        adjust(&mut spec);
        self.cluster.api.create(&json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume.pv},
            "spec": spec,
        }))
    }

    fn await_bound(&self, claim: Claim) -> Result<Claim> {
        let is_bound = |claim: &Value| claim["status"]["phase"] == "Bound";
        self.cluster.api.await_state(&claim.object, "bound", is_bound).map(|_| claim)
    }

    fn request(&self, name: &str, mut spec: Value) -> Result<Object> {
        spec["accessModes"] = json!([ACCESS_MODE]);
        spec["resources"] = json!({"requests": {"storage": SIZE}});
        self.create("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
    }
}
