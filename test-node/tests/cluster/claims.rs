//! What only a pod's claim shows of its volume.

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::{Object, Tenant};

use crate::rig::{PLAIN, Rig};

pub fn a_claim_in_two_volumes_of_one_pod(rig: &Rig) -> Result<()> {
    let (cluster, tenant) = (&rig.cluster, rig.cluster.tenant("twice")?);
    let claim = tenant.claim(PLAIN, rig.blank_volume("twice")?)?;
    let pod = tenant.pod("app", &[&claim.object, &claim.object])?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "claim_named_twice")?;
    let mut shell = cluster.client("sh")?;
    let volumes =
        test_node::process::run(shell.args(["-c", incident.event.advised("kubectl get pod")?]))?;
    ensure!(volumes.matches(&claim.object.name).count() == 2, "{volumes}");

    cluster.remove(&pod)?;
    let mut spec = Tenant::pod_spec(&[&claim.object, &claim.object]);
    spec["volumes"] = json!([spec["volumes"][0]]);
    spec["containers"][0]["volumeMounts"][1]["name"] = spec["volumes"][0]["name"].clone();
    cluster.await_running(&tenant.pod_from("app-mended", spec)?)?;
    incident.expect_abandoned()
}

pub fn a_claim_that_is_used_in_the_wrong_mode(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("moded")?;
    let claim = tenant.claim(PLAIN, rig.blank_volume("moded")?)?;
    let mut spec = Tenant::pod_spec(&[&claim.object]);
    spec["containers"][0]["volumeMounts"] = json!([]);
    spec["containers"][0]["volumeDevices"] =
        json!([{"name": spec["volumes"][0]["name"], "devicePath": "/dev/data"}]);
    let pod = tenant.pod_from("app", spec)?;
    let is_refusal = |event: &test_node::agent::Event| {
        event.volume.pod_uid == pod.uid && event.names("volumeMode")
    };
    rig.agent.await_cause("kubelet_refused", is_refusal)?;
    rig.cluster.remove(&pod)
}

pub fn a_clone_that_is_formatted_and_a_disk_that_is_smaller_than_its_claim(
    rig: &Rig,
) -> Result<()> {
    let (cluster, class) = (&rig.cluster, "cloning.example.org");
    let tenant = cluster.tenant("cloned")?;
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "dataSource": {"kind": "PersistentVolumeClaim", "name": "original"},
    });
    let object = tenant.create("v1", "PersistentVolumeClaim", "copy", json!({"spec": spec}))?;
    let claim = tenant.provide(object, PLAIN, rig.blank_volume("cloned")?)?;
    let pv = Object::new("v1", "PersistentVolume", "", &claim.volume.pv);
    cluster.api.patch(
        &pv,
        &json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": class}}}),
    )?;
    let pod = tenant.pod("app", &[&claim.object])?;
    let is_its = |event: &test_node::agent::Event| event.volume.id == claim.volume.id;
    let loss = rig.agent.await_cause("formatted_after_failed_probe", is_its)?;
    ensure!(loss.confidence == "confirmed" && loss.names("clone"), "{}", loss.line);
    let shortfall = rig.agent.await_cause("not_expanded", is_its)?;
    ensure!(shortfall.kind == "warning" && shortfall.names("16 MiB"), "{}", shortfall.line);
    cluster.remove(&pod)
}
