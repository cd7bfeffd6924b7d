//! Claims that get no PV, and pods that their volumes keep from every node.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{Claim, NODE, Object, Pod, Tenant};

use super::attachments::contested;
use super::{STORAGE, await_bound, ensure_whole, explained, incident_of, stuck, with_data};
use crate::rig::{ATTACHING, PLAIN, Rig};

pub(super) fn request(tenant: &Tenant, name: &str, mut spec: Value) -> Result<Object> {
    spec["resources"] = json!({"requests": {"storage": "1Gi"}});
    if spec["accessModes"].is_null() {
        spec["accessModes"] = json!(["ReadWriteOnce"]);
    }
    tenant.create("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

fn await_scheduled(rig: &Rig, pod: &Pod) -> Result<()> {
    rig.cluster
        .api
        .await_state(&pod.object, "scheduled", |pod| pod["spec"]["nodeName"].is_string())
        .map(drop)
}

/// A node without a machine that takes the pods of [`pod_for_phantoms`].
fn phantom(rig: &Rig, name: &str, labels: &Value) -> Result<Object> {
    let node = rig.cluster.add_phantom_node(name)?;
    rig.cluster.api.patch(&node, &json!({"metadata": {"labels": labels}}))?;
    rig.cluster
        .api
        .patch_status(&node, &json!({"allocatable": {"pods": "10"}, "capacity": {"pods": "10"}}))?;
    Ok(node)
}

fn pod_for_phantoms(tenant: &Tenant, name: &str, claim: &Object, labels: &Value) -> Result<Pod> {
    let mut spec = Tenant::pod_spec(&[claim]);
    (spec["nodeSelector"], spec["tolerations"]) = (labels.clone(), json!([{"operator": "Exists"}]));
    tenant.pod_from(name, spec)
}

pub fn a_claim_gets_a_class_that_exists(rig: &Rig) -> Result<()> {
    let controller = super::controllers::working(rig, "premium.example.org", &["provisioner"])?;
    let tenant = rig.cluster.tenant("classless")?;
    let claim = tenant.pending_claim("mistyped", "premum")?;
    let administrator = stuck(
        rig,
        &claim,
        "class_missing",
        &["StorageClass premum", "The nearest name is premium"],
    )?;
    // The `view` role shows no class, and Kubernetes' own Event says as much.
    let tenants = rig.laptop_of(&tenant.namespace, "view")?;
    tenants.await_printed(&["explain", &claim.full_name()], |printed| {
        printed.stdout.contains("class_missing")
    })?;
    administrator.follow("class_missing", |reader| {
        reader.skips("create that class")?;
        reader.edits(
            "set storageClassName",
            "claim.yaml",
            &[("storageClassName: premum", "storageClassName: premium")],
        )
    })?;
    await_bound(rig, &claim)?;

    let claim = request(&rig.cluster.tenant("defaultless")?, "data", json!({}))?;
    let mut administrator = stuck(rig, &claim, "class_missing", &["no default class"])?;
    let variables = [("CLASS", &*controller.namespace)];
    administrator.variables = &variables;
    administrator.follow("class_missing", |_| Ok(()))?;
    await_bound(rig, &claim)
}

pub fn a_claim_that_was_made_again_gets_its_released_pv(rig: &Rig) -> Result<()> {
    let (api, tenant) = (&rig.cluster.api, rig.cluster.tenant("static")?);
    let old = tenant.provide(
        tenant.pending_claim("data", "manual")?,
        PLAIN,
        with_data(rig, "static")?,
    )?;
    let small = tenant.offer("manual", PLAIN, &rig.blank_volume("small")?)?;
    api.patch(
        &small,
        &json!({"spec": {"capacity": {"storage": "16Mi"}, "accessModes": ["ReadOnlyMany"]}}),
    )?;
    api.delete(&old.object)?;
    let pv = Object::new("v1", "PersistentVolume", "", &old.volume.pv);
    api.await_state(&pv, "released", |pv| pv["status"]["phase"] == "Released")?;
    rig.laptop().await_printed(&["explain", &format!("pv/{}", pv.name)], |printed| {
        printed.stdout.contains("Released")
    })?;

    let claim = tenant.pending_claim("data", "manual")?;
    let parts = ["pv-static is Released", "pv-small has only 16 MiB and offers only ReadOnlyMany"];
    let administrator = stuck(rig, &claim, "no_matching_volume", &parts)?;
    // Another tenant is told of no PV, and is not offered this one's data.
    let rival = rig.cluster.tenant("static-rival")?.pending_claim("data", "manual")?;
    let posted = api.await_event(&rival, "NoMatchingVolume", "")?.to_string();
    ensure!(!posted.contains("pv-static") && !posted.contains("static/data"), "{posted}");
    administrator.follow("no_matching_volume", |_| Ok(()))?;
    ensure_whole(rig, &tenant.pod("app", &[&claim])?, &old)?;
    api.delete(&rival)
}

pub fn a_pod_gets_the_claim_that_it_names(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("unclaimed")?;
    tenant.claim(PLAIN, rig.blank_volume("unclaimed1")?)?;
    let pod =
        tenant.pod("app", &[&Object::new("v1", "PersistentVolumeClaim", "", "claim-unclaimed")])?;
    let parts = ["claim-unclaimed does not exist", "The nearest name is claim-unclaimed1"];
    let claim =
        stuck(rig, &pod.object, "claim_missing", &parts)?.follow("claim_missing", |reader| {
            reader.does("create the claim", || tenant.claim(PLAIN, with_data(rig, "unclaimed")?))
        })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_volume_in_a_zone_without_a_node_gets_one(rig: &Rig) -> Result<()> {
    let (tenant, zone) = (rig.cluster.tenant("zoned")?, "topology.kubernetes.io/zone");
    let claim = tenant.claim_with(PLAIN, rig.blank_volume("zoned")?, |spec| {
        let term =
            json!({"matchExpressions": [{"key": zone, "operator": "In", "values": ["east"]}]});
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
    })?;
    phantom(rig, "west-worker", &json!({zone: "west", "pool": "zoned"}))?;
    let pod = pod_for_phantoms(&tenant, "app", &claim.object, &json!({"pool": "zoned"}))?;
    let administrator = stuck(
        rig,
        &pod.object,
        "topology_conflict",
        &["zone=east, and the cluster has no such node"],
    )?;
    phantom(rig, "idle-worker", &json!({zone: "east"}))?;
    explained(rig, &pod.object, "topology_conflict", &["idle-worker, which is NotReady"])?;
    administrator.follow("topology_conflict", |reader| {
        reader.does("Add a node there", || {
            phantom(rig, "east-worker", &json!({zone: "east", "pool": "zoned"}))
        })
    })?;
    await_scheduled(rig, &pod)?;
    rig.cluster.api.force_delete(&pod.object)
}

pub fn a_pod_that_finds_no_slot_gets_a_node(rig: &Rig) -> Result<()> {
    let (cluster, labels) = (&rig.cluster, json!({"pool": "slots"}));
    let add_node = |name: &str| {
        let drivers = json!([{"name": ATTACHING, "nodeID": name, "allocatable": {"count": 1}}]);
        cluster.api.create(&json!({"apiVersion": STORAGE, "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}))?;
        phantom(rig, name, &labels)
    };
    let node = add_node("full-worker")?;
    let (other, tenant) = (cluster.tenant("has-the-slot")?, cluster.tenant("slotless")?);
    let taken = other.claim(ATTACHING, rig.blank_volume("slot")?)?;
    let holder = pod_for_phantoms(&other, "holder", &taken.object, &labels)?;
    cluster.attachment(&taken, &node.name).grant()?;
    let pod = pod_for_phantoms(
        &tenant,
        "app",
        &tenant.claim(ATTACHING, rig.blank_volume("slotless")?)?.object,
        &labels,
    )?;
    let administrator = stuck(
        rig,
        &pod.object,
        "attach_limit_reached",
        &["full-worker has all the 1 volume(s)", "has-the-slot/holder"],
    )?;
    let posted = cluster.api.await_event(&pod.object, "AttachLimitReached", "")?.to_string();
    ensure!(!posted.contains(&holder.object.namespace), "{posted}");
    administrator.follow("attach_limit_reached", |reader| {
        reader.does("Add a node", || add_node("spare-worker"))
    })?;
    await_scheduled(rig, &pod)
}

pub fn a_claim_for_one_pod_is_given_up(rig: &Rig) -> Result<()> {
    let (cluster, tenant, modes) =
        (&rig.cluster, rig.cluster.tenant("exclusive")?, json!(["ReadWriteOncePod"]));
    let volume = with_data(rig, "exclusive")?;
    cluster.api.patch(
        &tenant.offer("exclusive", PLAIN, &volume)?,
        &json!({"spec": {"accessModes": modes}}),
    )?;
    let object =
        request(&tenant, "data", json!({"storageClassName": "exclusive", "accessModes": modes}))?;
    let first = tenant.pod("first", &[&object])?;
    cluster.await_running(&first)?;
    let second = tenant.pod("second", &[&object])?;
    stuck(rig, &second.object, "volume_in_use", &["ReadWriteOncePod", "the pod first", NODE])?
        .follow("volume_in_use", |reader| {
            reader.does("stop that one", || cluster.remove(&first))
        })?;
    ensure_whole(rig, &second, &Claim { object, driver: PLAIN.into(), volume })
}

pub fn a_volume_on_another_node_is_named_with_its_pod_or_with_none(rig: &Rig) -> Result<()> {
    let (cluster, node) = (&rig.cluster, rig.cluster.add_phantom_node("busy-worker")?);
    let (claim, holder, pod) = contested(rig, "rolling", &node)?;
    explained(rig, &pod.object, "volume_in_use", &["busy-worker by the pod holder"])?;
    let administrator = incident_of(rig, &pod, "volume_in_use")?;
    cluster.api.delete(&holder.object)?;
    rig.expect_on_pod(&pod, &claim, "stalled", "attach_stalled")?
        .naming(&["No pod is known to run with it there"])?;
    cluster.api.force_delete(&holder.object)?;
    cluster.attachment(&claim, &node.name).release()?;
    cluster.attachment(&claim, NODE).grant()?;
    rig.agent.await_resolution(&administrator.event)?;
    ensure_whole(rig, &pod, &claim)
}
