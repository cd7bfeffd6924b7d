//! The work of each [`Controller`](super::Controller)'s sidecars, on loop devices, with the Leases, Events
//! and log lines that the real ones leave.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::controller::{JOBS, LABEL, OLD_PROVISIONER, log_file};
use super::{Api, Cluster, NODE, Object};
use crate::kubelet::Volume;
use crate::lab::Lab;
use crate::lab::http::{items, text};
use crate::plugin::Lookup;

const PAUSE: Duration = Duration::from_millis(700);
const LEASE_SECONDS: u32 = 8;
/// On a controller's pod: its sidecars stop, and their containers go on running.
pub const HANGS: &str = "example.org/hangs";

/// They work until this is dropped.
pub struct Sidecars(Option<(Sender<()>, JoinHandle<()>)>);

impl Sidecars {
    pub fn start(cluster: &Cluster) -> Self {
        let (stop, stopped) = mpsc::channel();
        let mut backend = Backend {
            api: cluster.api.clone(),
            lab: cluster.lab.clone(),
            disks: BTreeMap::new(),
            said: BTreeSet::new(),
        };
        let worker = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                // As the real ones do, it tries again.
                let _ = backend.pass();
            }
        });
        Self(Some((stop, worker)))
    }
}

impl Drop for Sidecars {
    fn drop(&mut self) {
        if let Some((stop, worker)) = self.0.take() {
            drop(stop);
            let _ = worker.join();
        }
    }
}

struct Backend {
    api: Api,
    lab: Lab,
    /// By PV.
    disks: BTreeMap<String, Volume>,
    /// The Events that have been posted.
    said: BTreeSet<String>,
}

/// A sidecar whose container runs beside its plugin.
struct Sidecar<'a> {
    pod: &'a Value,
    job: &'a str,
    driver: &'a str,
    classes: &'a [Value],
}

fn mebibytes(quantity: &Value) -> u64 {
    let (digits, unit) =
        text(quantity).split_at(text(quantity).find(char::is_alphabetic).unwrap_or(0));
    digits.parse::<u64>().unwrap_or(0) << if unit.starts_with('G') { 10 } else { 0 }
}

fn address(api_version: &str, kind: &str, object: &Value) -> Object {
    Object::new(
        api_version,
        kind,
        text(&object["metadata"]["namespace"]),
        text(&object["metadata"]["name"]),
    )
}

impl Sidecar<'_> {
    fn log(&self, container: &str, message: &str) -> Result<()> {
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(log_file(text(&self.pod["metadata"]["name"]), container))?;
        Ok(writeln!(file, "E0101 00:00:00.000000       1 controller.go:1] {message}")?)
    }

    fn complain(&self, message: &str) -> Result<()> {
        self.log(&format!("csi-{}", self.job), message)
    }

    /// What the plugin answers, if the driver's class says that it fails.
    fn fault(&self, operation: &str) -> Option<String> {
        let classes = self.classes.iter().filter(|class| class["provisioner"] == self.driver);
        let mut errors = classes.filter_map(|class| {
            class["metadata"]["annotations"][format!("example.org/fail-{operation}")].as_str()
        });
        errors.next().map(|error| format!("rpc error: code = Internal desc = {error}"))
    }
}

impl Backend {
    fn pass(&mut self) -> Result<()> {
        let pods = self.api.list_labelled("v1", "Pod", LABEL)?;
        if pods.is_empty() {
            return Ok(());
        }
        let classes = self.api.list("storage.k8s.io/v1", "StorageClass", "")?;
        let claims = self.api.list("v1", "PersistentVolumeClaim", "")?;
        let pvs = self.api.list("v1", "PersistentVolume", "")?;
        let attachments = self.api.list("storage.k8s.io/v1", "VolumeAttachment", "")?;
        for pod in &pods {
            let runs = |name: &str| {
                items(&pod["status"]["containerStatuses"])
                    .iter()
                    .any(|it| it["name"] == name && it["state"]["running"].is_object())
            };
            // One that crashes runs for a moment too, but never opens its log.
            let log = log_file(text(&pod["metadata"]["name"]), "plugin");
            let is_at_work = runs("plugin")
                && Path::new(&log).exists()
                && pod["metadata"]["deletionTimestamp"].is_null()
                && pod["metadata"]["annotations"][HANGS].is_null();
            for job in JOBS.into_iter().filter(|job| is_at_work && runs(&format!("csi-{job}"))) {
                let sidecar = Sidecar {
                    pod,
                    job,
                    driver: text(&pod["metadata"]["labels"][LABEL]),
                    classes: &classes,
                };
                self.lead(&sidecar)?;
                // One driver's trouble must not hold up the next.
                let _ = match job {
                    "provisioner" => self.provision(&sidecar, &claims, &pvs),
                    "attacher" => self.attach(&sidecar, &attachments),
                    _ => self.resize(&sidecar, &claims),
                };
            }
        }
        Ok(())
    }

    fn lead(&self, Sidecar { pod, job, driver, .. }: &Sidecar) -> Result<()> {
        let dashed = driver.replace('.', "-");
        // A provisioner's identity names no pod, and the others' is the host name.
        let (name, holder) = match *job {
            "provisioner" => (dashed.clone(), format!("1800000000000-4711-{dashed}")),
            "attacher" => (format!("external-attacher-leader-{dashed}"), NODE.to_owned()),
            _ => (format!("external-resizer-{dashed}"), NODE.to_owned()),
        };
        let (now, namespace) = (
            humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            text(&pod["metadata"]["namespace"]),
        );
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"namespace": namespace, "name": name}, "spec": spec});
        self.api
            .patch(&address("coordination.k8s.io/v1", "Lease", &lease), &lease)
            .or_else(|_| self.api.create(&lease).map(drop))
    }

    /// Once for each object, reason and message.
    fn post(
        &mut self,
        sidecar: &Sidecar,
        (kind, object): (&str, &Value),
        reason: &str,
        message: &str,
    ) -> Result<()> {
        let metadata = &object["metadata"];
        if !self.said.insert(format!("{}{reason}{message}", metadata["uid"])) {
            return Ok(());
        }
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        sidecar.complain(&format!("\"Failed\" object=\"{namespace}/{name}\" err={message:?}"))?;
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": if namespace.is_empty() { "default" } else { namespace }, "generateName": format!("{name}.")},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "uid": metadata["uid"]},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": format!("{}_{NODE}_1", sidecar.driver)},
        });
        self.api.create(&event).map(drop)
    }

    fn provision(&mut self, sidecar: &Sidecar, claims: &[Value], pvs: &[Value]) -> Result<()> {
        let is_asked = |claim: &&Value| {
            claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"]
                == sidecar.driver
                && claim["spec"]["volumeName"].is_null()
        };
        for claim in
            claims.iter().filter(is_asked).filter(|claim| claim["spec"]["dataSourceRef"].is_null())
        {
            let (metadata, account) = (
                &claim["metadata"],
                format!(
                    "system:serviceaccount:{}:csi",
                    text(&sidecar.pod["metadata"]["namespace"])
                ),
            );
            let name = format!("pvc-{}", text(&metadata["uid"]));
            if items(&sidecar.pod["spec"]["containers"])
                .iter()
                .any(|it| it["image"] == OLD_PROVISIONER)
            {
                sidecar.complain("provision: unexpected error getting claim reference: selfLink was empty, can't make reference")?;
            } else if !self.api.allows(&account, "list", "persistentvolumes")? {
                sidecar.complain(&format!(
                    "failed to list *v1.PersistentVolume: persistentvolumes is forbidden: User \"{account}\" cannot list resource \"persistentvolumes\" in API group \"\" at the cluster scope"
                ))?;
            } else if let Some(error) = sidecar.fault("provision") {
                self.post(sidecar, ("PersistentVolumeClaim", claim), "ProvisioningFailed", &error)?;
            } else if !self.disks.contains_key(&name) {
                self.create_volume(sidecar, claim, name)?;
            }
        }
        let is_due = |pv: &&Value| {
            pv["spec"]["csi"]["driver"] == sidecar.driver
                && pv["status"]["phase"] == "Released"
                && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        };
        for pv in pvs.iter().filter(is_due) {
            let is_attached =
                |it: &Value| it["spec"]["source"]["persistentVolumeName"] == pv["metadata"]["name"];
            if let Some(error) = sidecar.fault("delete") {
                self.post(sidecar, ("PersistentVolume", pv), "VolumeFailedDelete", &error)?;
            } else if !self
                .api
                .list("storage.k8s.io/v1", "VolumeAttachment", "")?
                .iter()
                .any(is_attached)
            {
                self.disks.remove(text(&pv["metadata"]["name"]));
                self.api.delete(&address("v1", "PersistentVolume", pv))?;
            }
        }
        Ok(())
    }

    fn create_volume(
        &mut self,
        Sidecar { driver, classes, .. }: &Sidecar,
        claim: &Value,
        name: String,
    ) -> Result<()> {
        let class = classes
            .iter()
            .find(|class| class["metadata"]["name"] == claim["spec"]["storageClassName"])
            .context("no class")?;
        let (metadata, wanted) = (&claim["metadata"], &claim["spec"]);
        let size = &wanted["resources"]["requests"]["storage"];
        let disk = self.lab.node.image(mebibytes(size).max(16))?.attach()?;
        // ext4 grows while it is mounted only with CAP_SYS_RESOURCE, which a lab may lack. XFS needs 300 MiB.
        let fs_type = if mebibytes(size) >= 300 { "xfs" } else { "ext4" };
        let volume = Volume::new(&name)?.on(disk, Lookup::ById)?;
        let spec = json!({
            "accessModes": wanted["accessModes"],
            "volumeMode": wanted["volumeMode"],
            "capacity": {"storage": size},
            "storageClassName": wanted["storageClassName"],
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            "mountOptions": class["mountOptions"],
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "csi": {"driver": driver, "volumeHandle": volume.id, "fsType": class["parameters"]["csi.storage.k8s.io/fstype"].as_str().unwrap_or(fs_type)},
        });
        let metadata =
            json!({"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": driver}});
        self.api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}))?;
        self.disks.insert(name, volume);
        Ok(())
    }

    /// Every disk is on every node already.
    fn attach(&self, sidecar: &Sidecar, attachments: &[Value]) -> Result<()> {
        for attachment in attachments.iter().filter(|it| it["spec"]["attacher"] == sidecar.driver) {
            let object = address("storage.k8s.io/v1", "VolumeAttachment", attachment);
            let is_deleted = attachment["metadata"]["deletionTimestamp"].is_string();
            let operation = if is_deleted { "detach" } else { "attach" };
            match sidecar.fault(operation) {
                _ if !is_deleted && attachment["status"]["attached"] == true => {}
                Some(error) => self.api.patch_status(
                    &object,
                    &json!({format!("{operation}Error"): {"message": error}}),
                )?,
                None if is_deleted => {
                    self.api.patch(&object, &json!({"metadata": {"finalizers": null}}))?
                }
                None => {
                    let finalizer =
                        format!("external-attacher/{}", sidecar.driver.replace('.', "-"));
                    self.api.patch(&object, &json!({"metadata": {"finalizers": [finalizer]}}))?;
                    self.api
                        .patch_status(&object, &json!({"attached": true, "attachError": null}))?;
                }
            }
        }
        Ok(())
    }

    fn resize(&mut self, sidecar: &Sidecar, claims: &[Value]) -> Result<()> {
        for claim in claims.iter().filter(|it| {
            it["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"]
                == sidecar.driver
        }) {
            let (pv, size, status) = (
                text(&claim["spec"]["volumeName"]),
                &claim["spec"]["resources"]["requests"]["storage"],
                &claim["status"],
            );
            let is_short = status["phase"] == "Bound"
                && mebibytes(size) > mebibytes(&status["capacity"]["storage"]);
            if !is_short || status["allocatedResources"]["storage"] == *size {
                continue;
            }
            if let Some(error) = sidecar.fault("resize") {
                self.post(sidecar, ("PersistentVolumeClaim", claim), "VolumeResizeFailed", &error)?;
                continue;
            }
            self.disks
                .get(pv)
                .and_then(|volume| volume.disk.as_ref())
                .context("no disk")?
                .grow_to(mebibytes(size))?;
            self.api.patch(
                &Object::new("v1", "PersistentVolume", "", pv),
                &json!({"spec": {"capacity": {"storage": size}}}),
            )?;
            let rest = json!({
                "allocatedResources": {"storage": size},
                "allocatedResourceStatuses": {"storage": "NodeResizePending"},
                "conditions": [{"type": "FileSystemResizePending", "status": "True"}],
            });
            self.api.patch_status(&address("v1", "PersistentVolumeClaim", claim), &rest)?;
        }
        Ok(())
    }
}
