//! Remedies for a pod whose volume kubelet does not mount, or does not unmount.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_node::agent::Event;
use test_node::cluster::Tenant;
use test_node::kubelet::Volume;
use test_node::process::run;

use super::{Administrator, ensure_shows, ensure_whole, folder_of, incident_of, read, with_data};
use crate::rig::{PLAIN, Rig};

const SLOW_FS_GROUP: &str = include_str!(
    "../../../../agent-core/tests/corpus/kernel/after_the_mount-a_long_walk_for_fs_group_is_ownership_change_slow_while_it_lasts.recording"
);

pub fn a_claim_is_named_once(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("repeated")?;
    let claim = tenant.claim(PLAIN, with_data(rig, "repeated")?)?;
    let pod = tenant.pod("app", &[&claim.object, &claim.object])?;
    let pod =
        incident_of(rig, &pod, "claim_named_twice")?.follow("claim_named_twice", |reader| {
            ensure_shows(&reader.runs("Find the two volumes")?, "data-1")?;
            reader.does("keep one of them", || {
                rig.cluster.remove(&pod)?;
                tenant.pod("app-again", &[&claim.object])
            })
        })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn one_of_two_claims_on_a_handle_is_used(rig: &Rig) -> Result<()> {
    let (tenant, volume) = (rig.cluster.tenant("doubled")?, with_data(rig, "doubled")?);
    let twin = tenant.claim(PLAIN, Volume { pv: "pv-double".into(), ..volume.clone() })?;
    let claim = tenant.claim(PLAIN, volume)?;
    let pod = tenant.pod("app", &[&claim.object, &twin.object])?;
    let administrator = incident_of(rig, &pod, "duplicate_volume_handle")?;
    let pod = administrator.follow("duplicate_volume_handle", |reader| {
        reader.does("one of the claims", || {
            rig.cluster.remove(&pod)?;
            let mut spec = Tenant::pod_spec(&[&claim.object]);
            let again = json!({"name": "data-0", "mountPath": "/data-1"});
            spec["containers"][0]["volumeMounts"].as_array_mut().context("no mounts")?.push(again);
            tenant.pod_from("app-again", spec)
        })
    })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_missing_secret_is_created(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("secretless")?;
    let claim = tenant.claim_with(PLAIN, with_data(rig, "secretless")?, |spec| {
        spec["csi"]["nodeStageSecretRef"] = json!({"namespace": tenant.namespace, "name": "login"});
    })?;
    let pod = tenant.pod("app", &[&claim.object])?;
    incident_of(rig, &pod, "kubelet_refused")?.follow("kubelet_refused", |reader| {
        ensure_shows(&reader.runs("Read kubelet's events")?, "NodeStageSecretRef")?;
        reader.does("a missing Secret", || {
            tenant.create("v1", "Secret", "login", json!({})).map(drop)
        })
    })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_pod_whose_volume_metadata_is_gone_is_let_go(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("forgotten")?;
    let claim = tenant.claim(PLAIN, with_data(rig, "forgotten")?)?;
    let pod = tenant.pod("app", &[&claim.object])?;
    rig.cluster.await_running(&pod)?;
    fs::remove_file(folder_of(&pod, &claim).join("vol_data.json"))?;
    rig.cluster.api.delete(&pod.object)?;
    incident_of(rig, &pod, "volume_metadata_missing")?
        .follow("volume_metadata_missing", |_| Ok(()))?;
    rig.cluster.api.await_gone(&pod.object)?;
    ensure_whole(rig, &tenant.pod("app-again", &[&claim.object])?, &claim)
}

/// A real walk that is slow enough takes too many files, so the event is from a recording.
pub fn a_workload_gets_a_policy_for_fs_group(rig: &Rig) -> Result<()> {
    let recording = rig.cluster.lab.file("slow-fs-group.recording");
    fs::write(&recording, SLOW_FS_GROUP)?;
    let lines = run(&mut rig.mountscope.command(&["replay", &recording, "--output", "json"]))?;
    let event = Event::parse_lines(&lines)?.into_iter().next().context("no event")?;

    let tenant = rig.cluster.tenant(&event.volume.namespace)?;
    let labels = json!({"app": "db"});
    let template = json!({"metadata": {"labels": labels}, "spec": Tenant::pod_spec(&[])});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    for (kind, name) in [("Deployment", "deployment/db"), ("StatefulSet", "statefulset/db")] {
        let workload = tenant.create("apps/v1", kind, "db", json!({"spec": spec}))?;
        let (event, variables) = (event.clone(), &[("WORKLOAD", name)]);
        Administrator { rig, reporter: Some(&rig.agent), event, variables }.reader()?.finish()?;
        let context = &read(rig, &workload)?["spec"]["template"]["spec"]["securityContext"];
        ensure!(context["fsGroupChangePolicy"] == "OnRootMismatch", "{context}");
    }
    Ok(())
}
