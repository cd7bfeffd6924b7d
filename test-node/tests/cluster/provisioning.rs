//! Claims that wait for a provisioner or a resizer.

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::controller::sidecar_image;
use test_node::cluster::{Object, Tenant};
use test_node::lab::image::IMAGE;

use crate::rig::{PLAIN, Rig};

/// A class, and a controller pod that holds the provisioner's lease and does nothing. Gives the pod.
pub fn deploy_idle_provisioner(rig: &Rig, provisioner: &str) -> Result<Object> {
    let lease = provisioner.replace('.', "-");
    rig.add_class(provisioner, "Immediate")?;
    let operator = rig.cluster.tenant(&lease)?;
    let account = format!("--serviceaccount={lease}:default");
    rig.cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        &lease,
        "--clusterrole=cluster-admin",
        &account,
    ])?;
    let mut spec = Tenant::pod_spec(&[]);
    spec["containers"] = json!([{"name": "plugin", "image": IMAGE}, {"name": "csi-provisioner", "image": sidecar_image("provisioner")}]);
    let pod = operator.pod_from(&format!("{lease}-controller-0"), spec)?;
    let holder = json!({"spec": {"holderIdentity": pod.object.name, "leaseDurationSeconds": 15}});
    operator.create("coordination.k8s.io/v1", "Lease", &lease, holder)?;
    rig.cluster.await_running(&pod)?;
    Ok(pod.object)
}

pub fn a_provisioner_that_fails(rig: &Rig) -> Result<()> {
    let (api, provisioner, complaint) = (&rig.cluster.api, "full.example.org", "the array said no");
    let controller = deploy_idle_provisioner(rig, provisioner)?;
    let tenant = rig.cluster.tenant("over-quota")?;
    let claim = tenant.pending_claim("archive", provisioner)?;
    let failure = json!({
        "type": "Warning",
        "reason": "ProvisioningFailed",
        "message": format!("failed to provision volume: rpc error: code = Internal desc = {complaint}"),
        "source": {"component": format!("{provisioner}_{}_6f1c2a52-0d3b-4e57-9a41-7c8e5b2d9f10", controller.name)},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": claim.kind,
            "namespace": claim.namespace,
            "name": claim.name,
            "uid": api.uid(&claim)?,
        },
    });
    tenant.create("v1", "Event", "archive.1", failure)?;
    api.await_event(&claim, "ExternalProvisioning", provisioner)?;
    let incident =
        rig.expect_pending(&claim)?.naming(&[provisioner, complaint, &controller.name])?;

    api.delete(&claim)?;
    api.await_gone(&claim)?;
    incident.expect_abandoned()
}

pub fn waiting_for_a_first_consumer_is_no_fault(rig: &Rig) -> Result<()> {
    let provisioner = "lazy.example.org";
    rig.add_class(provisioner, "WaitForFirstConsumer")?;
    let tenant = rig.cluster.tenant("unused")?;
    let claim = tenant.pending_claim("spare", provisioner)?;
    rig.cluster.api.await_event(&claim, "WaitForFirstConsumer", "")?;
    rig.outwait_the_threshold();
    rig.checks.ensure_silent(|event| event.volume.namespace == tenant.namespace)?;

    // From here on it is the provisioner's turn.
    tenant.pod("consumer", &[&claim])?;
    rig.cluster.api.await_event(&claim, "ExternalProvisioning", provisioner)?;
    rig.expect_pending(&claim)?.naming(&[provisioner]).map(drop)
}

pub fn a_claim_that_no_resizer_takes_up(rig: &Rig) -> Result<()> {
    let (cluster, class, cause) = (&rig.cluster, "growing.example.org", "resize_stalled");
    rig.add_class(class, "WaitForFirstConsumer")?;
    let patch = |object: &str, flags: &[&str], change: serde_json::Value| {
        let change = format!("--patch={change}");
        let args = ["patch", object, "--namespace=growing", "--type=merge", &change];
        cluster.kubectl(&[&args, flags].concat())
    };
    patch(&format!("storageclass/{class}"), &[], json!({"allowVolumeExpansion": true}))?;
    let tenant = cluster.tenant("growing")?;
    let request = tenant.pending_claim("data", class)?;
    let claim = tenant.provide(request, PLAIN, rig.blank_volume("growing")?)?;
    patch("pvc/data", &[], json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}))?;
    let event = rig.checks.await_cause(cause, |event| event.volume.pv == claim.volume.pv)?;
    ensure!(event.names("from 1Gi to 2Gi") && event.names("csi-resizer"), "{}", event.line);
    rig.expect_in_description(&claim.object, cause)?;

    // A resizer has done its part, and the rest waits for a pod.
    let pending = json!([{"type": "FileSystemResizePending", "status": "True"}]);
    patch("pvc/data", &["--subresource=status"], json!({"status": {"conditions": pending}}))?;
    let end = rig.checks.await_resolution(&event)?;
    ensure!(end.reason == "cleared" && end.names("kubelet"), "{}", end.line);
    Ok(())
}

pub fn waiting_for_a_populator_is_no_fault(rig: &Rig) -> Result<()> {
    let class = "populated.example.org";
    rig.add_class(class, "Immediate")?;
    let tenant = rig.cluster.tenant("importing")?;
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "dataSourceRef": {"apiGroup": "cdi.kubevirt.io", "kind": "VolumeImportSource", "name": "disk"},
    });
    let claim = tenant.create("v1", "PersistentVolumeClaim", "disk", json!({"spec": spec}))?;
    rig.cluster.api.await_event(&claim, "ExternalProvisioning", class)?;
    // The populator's own claim is checked like any other.
    rig.expect_pending(&tenant.pending_claim("prime", class)?)?;
    rig.outwait_the_threshold();
    rig.checks.ensure_silent(|event| event.volume.pvc == claim.name)
}
