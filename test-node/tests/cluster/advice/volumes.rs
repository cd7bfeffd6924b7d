//! Remedies that change a PV.

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::Object;
use test_node::plugin::Prelude;
use tonic::Code;

use super::{Administrator, ensure_shows, ensure_whole, incident_of, read, with_data};
use crate::rig::{PLAIN, Rig};

pub fn a_recreated_pv_goes_to_its_claim_and_not_to_a_rival(rig: &Rig) -> Result<()> {
    let (cluster, api, class) = (&rig.cluster, &rig.cluster.api, "recreated.example.org");
    let (owner, rival) = (cluster.tenant("rightful")?, cluster.tenant("rival")?);
    let volume = with_data(rig, "rightful")?.fs_type("xfs");
    let claim = owner.provide(owner.pending_claim("data", class)?, PLAIN, volume)?;
    let pv = Object::new("v1", "PersistentVolume", "", &claim.volume.pv);
    api.patch(&pv, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
    let waiting = rival.pending_claim("data", class)?;
    let pod = owner.pod("app", &[&claim.object])?;
    let event = rig.expect_on_pod(&pod, &claim, "failed", "filesystem_mismatch")?.event;

    // The line that the agent wrote, which must have the names too.
    let administrator = Administrator { rig, reporter: Some(&rig.agent), event, variables: &[] };
    let pod = administrator.follow("filesystem_mismatch", |reader| {
        ensure_shows(&reader.runs("See what is on it")?, "ext4")?;
        reader.does("Stop the claim's pods", || cluster.remove(&pod))?;
        reader.edits("to ext4", "pv.yaml", &[("fsType: xfs", "fsType: ext4")])?;
        reader.runs("Create the PV again")?;
        // The binder looks at a rival while the PV has no claim.
        api.await_state(&pv, "settled", |pv| pv["status"]["phase"] != "Pending")?;
        api.await_event(&rival.pending_claim("more", class)?, "ProvisioningFailed", "")?;
        reader.runs("Create the claim again")?;
        reader.does("Start the workload", || owner.pod("app-again", &[&claim.object]))
    })?;

    ensure_whole(rig, &pod, &claim)?;
    let spec = &read(rig, &pv)?["spec"];
    ensure!(spec["claimRef"]["uid"] == *api.uid(&claim.object)?, "{spec}");
    ensure!(spec["persistentVolumeReclaimPolicy"] == "Retain", "{spec}");
    ensure!(read(rig, &waiting)?["status"]["phase"] == "Pending", "the rival has a volume");
    Ok(())
}

pub fn a_mount_option_is_corrected(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("optioned")?;
    let claim = tenant.claim(PLAIN, with_data(rig, "optioned")?.flag("turbo"))?;
    let pod = tenant.pod("app", &[&claim.object])?;
    let variables = &[("KUBE_EDITOR", "sed -i s/turbo/noatime/")];
    let administrator = Administrator { variables, ..incident_of(rig, &pod, "bad_mount_option")? };
    let pod = administrator.follow("bad_mount_option", |reader| {
        reader.does("Replace the pod", || {
            rig.cluster.remove(&pod)?;
            tenant.pod("app-again", &[&claim.object])
        })
    })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_secrets_value_is_corrected(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("misspelled")?;
    let secret =
        tenant.create("v1", "Secret", "login", json!({"stringData": {"realm": "stroage"}}))?;
    let check = Prelude::Run(["test", "{secret:realm}", "=", "storage"].map(Into::into).into());
    let text = "invalid argument: realm".into();
    let refusal = Prelude::FailWith { code: Code::InvalidArgument.into(), text };
    let volume = with_data(rig, "misspelled")?;
    let volume = volume.quirk(|q| q.prelude = Some(Prelude::FirstOf(vec![check, refusal])));
    let claim = tenant.claim_with(PLAIN, volume, |spec| {
        spec["csi"]["nodeStageSecretRef"] =
            json!({"namespace": secret.namespace, "name": secret.name});
    })?;
    let pod = tenant.pod("app", &[&claim.object])?;
    incident_of(rig, &pod, "bad_parameter")?.follow("bad_parameter", |reader| {
        let corrected = json!({"stringData": {"realm": "storage"}});
        reader.does("If it is a secret's", || rig.cluster.api.patch(&secret, &corrected))?;
        ensure_shows(&reader.runs("know the PV to be wrong")?, &claim.volume.id)
    })?;
    ensure_whole(rig, &pod, &claim)
}
