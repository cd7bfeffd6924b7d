//! Mounts and unmounts for which kubelet never makes the call.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::Component;
use test_node::kubelet::Volume;
use test_node::lab::eventually;
use test_node::node::KUBELET_ROOT;

use crate::rig::{PLAIN, Rig};

pub fn two_volumes_with_one_handle(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let tenant = cluster.tenant("twins")?;
    let volume = rig.blank_volume("castor")?;
    let twin = Volume { pv: "pv-pollux".into(), ..volume.clone() };
    let claims = [tenant.claim(PLAIN, volume)?, tenant.claim(PLAIN, twin)?];
    let pod = tenant.pod("app", &[&claims[0].object, &claims[1].object])?;
    let incident = rig.expect_on_pod_alone(&pod, "failed", "duplicate_volume_handle")?;
    let incident = incident.naming(&[&claims[0].volume.pv, &claims[1].volume.pv])?;
    rig.outwait_the_threshold();
    cluster
        .api
        .await_state(&pod.object, "still pending", |pod| pod["status"]["phase"] == "Pending")?;

    cluster.remove(&pod)?;
    incident.expect_abandoned()
}

pub fn volume_metadata_that_is_gone(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let (claim, pod) = rig.sound_workload("amnesia", PLAIN)?;
    cluster.await_running(&pod)?;
    let folder =
        format!("{KUBELET_ROOT}/pods/{}/volumes/kubernetes.io~csi/{}", pod.uid, claim.volume.pv);
    let file = format!("{folder}/vol_data.json");
    let metadata = fs::read(&file)?;
    fs::remove_file(&file)?;
    cluster.api.delete(&pod.object)?;
    let complaint = format!("open {file}: no such file");
    let node = &cluster.lab.node;
    eventually::holds("kubelet to miss the file", || {
        Ok(node.read_log("kubelet")?.contains(&complaint))
    })?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "volume_metadata_missing")?;
    let incident = incident.naming(&["vol_data.json"])?;

    fs::write(&file, metadata)?;
    cluster.api.await_gone(&pod.object)?;
    incident.expect_ended()
}

pub fn a_secret_that_is_missing(rig: &Rig) -> Result<()> {
    let (cluster, secret) = (&rig.cluster, "storage-login");
    let tenant = cluster.tenant("keyless")?;
    let claim = tenant.claim_with(PLAIN, rig.blank_volume("keyless")?, |spec| {
        spec["csi"]["nodeStageSecretRef"] = json!({"namespace": tenant.namespace, "name": secret});
    })?;
    let pod = tenant.pod("app", &[&claim.object])?;
    cluster.api.await_event(&pod.object, "FailedMount", "fetching NodeStageSecretRef")?;
    let incident =
        rig.expect_on_pod(&pod, &claim, "failed", "kubelet_refused")?.naming(&[secret])?;

    let password = "correct-horse-battery";
    tenant.create("v1", "Secret", secret, json!({"stringData": {"password": password}}))?;
    cluster.await_running(&pod)?;
    incident.expect_resolved()?;
    let explanation = rig.explain(&pod.object.full_name()).output()?;
    ensure!(!format!("{explanation:?}").contains(password), "{explanation:?}");
    rig.agent.ensure_silent(|event| event.line.contains(password))
}

pub fn a_wait_that_nothing_explains(rig: &Rig) -> Result<()> {
    let (pod, incident) = rig.cluster.freezing(&[Component::Kubelet], || {
        let (claim, pod) = rig.sound_workload("mystery", PLAIN)?;
        let incident = rig.expect_on_pod(&pod, &claim, "stalled", "unknown")?;
        Ok((pod, incident))
    })?;
    rig.cluster.await_running(&pod)?;
    incident.expect_resolved()
}
