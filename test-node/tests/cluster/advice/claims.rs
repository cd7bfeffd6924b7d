//! Remedies for a claim that gets no volume, or no larger one.

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::cluster::Object;

use super::{
    Administrator, STORAGE, await_bound, ensure_refused, ensure_whole, read, stuck, with_data,
};
use crate::provisioning::deploy_idle_provisioner;
use crate::rig::{PLAIN, Rig};

pub fn a_claim_gets_another_data_source(rig: &Rig) -> Result<()> {
    let (api, class) = (&rig.cluster.api, "misfilled.example.org");
    rig.add_class(class, "Immediate")?;
    let tenant = rig.cluster.tenant("misfilled")?;
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "dataSourceRef": {"apiGroup": "example.org", "kind": "Improt", "name": "disk"},
    });
    let claim = tenant.create("v1", "PersistentVolumeClaim", "disk", json!({"spec": spec}))?;
    let about = json!({"kind": claim.kind, "namespace": claim.namespace, "name": claim.name, "uid": api.uid(&claim)?});
    let warning =
        json!({"type": "Warning", "reason": "UnrecognizedDataSourceKind", "involvedObject": about});
    tenant.create("v1", "Event", "disk.1", warning)?;
    let event = rig.expect_pending(&claim)?.event;
    ensure_refused(rig, &claim, &json!({"spec": {"dataSourceRef": {"kind": "Import"}}}))?;

    Administrator::of_the_cluster(rig, event).follow("provisioning_stalled", |reader| {
        reader.skips("install the volume populator")?;
        let source = "  dataSource:\n    apiGroup: example.org\n    kind: Improt\n    name: disk\n";
        reader.edits("correct dataSourceRef", "claim.yaml", &[(source, ""), ("Improt", "Import")])
    })?;
    ensure!(read(rig, &claim)?["spec"]["dataSourceRef"]["kind"] == "Import");
    Ok(())
}

pub fn a_claim_gets_a_corrected_class(rig: &Rig) -> Result<()> {
    let (right, wrong) = ("pools.example.org", "pols.example.org");
    let controller = super::controllers::working(rig, right, &["provisioner"])?;
    let class = json!({"apiVersion": STORAGE, "kind": "StorageClass", "metadata": {"name": "mistyped"}, "provisioner": wrong});
    let shared = rig.cluster.api.create(&class)?;
    let claim = rig.cluster.tenant("reclassed")?.pending_claim("data", "mistyped")?;
    let administrator =
        stuck(rig, &claim, "driver_missing", &[wrong, "The nearest name is pools.example.org"])?;
    ensure!(
        !administrator.event.names(&controller.await_pod(&rig.cluster)?),
        "{}",
        administrator.event.line
    );
    ensure_refused(rig, &shared, &json!({"provisioner": right}))?;

    administrator.follow("driver_missing", |reader| {
        reader.skips("install that driver")?;
        let changes = [("name: mistyped", "name: corrected"), (wrong, right)];
        reader.edits("a new name", "class.yaml", &changes)?;
        let change = ("storageClassName: mistyped", "storageClassName: corrected");
        reader.edits("set storageClassName", "claim.yaml", &[change])?;
        reader.runs("Replace the claim")
    })?;
    ensure!(read(rig, &shared)?["provisioner"] == wrong);
    await_bound(rig, &claim)
}

pub fn a_silent_provisioners_log_is_read(rig: &Rig) -> Result<()> {
    let class = "mute.example.org";
    deploy_idle_provisioner(rig, class)?;
    let tenant = rig.cluster.tenant("unprovided")?;
    let claim = tenant.pending_claim("data", class)?;
    let event = rig
        .checks
        .await_cause("provisioning_stalled", |event| event.volume.namespace == tenant.namespace)?;
    Administrator::of_the_cluster(rig, event).follow("provisioning_stalled", |reader| {
        reader.runs("Read the sidecar's log")?;
        reader.does("Fix what", || {
            tenant.provide(claim, PLAIN, rig.blank_volume("unprovided")?).map(drop)
        })
    })
}

pub fn a_resizer_is_brought_to_work(rig: &Rig) -> Result<()> {
    let (api, class) = (&rig.cluster.api, "enlarged.example.org");
    rig.add_class(class, "WaitForFirstConsumer")?;
    let class_object = Object::new(STORAGE, "StorageClass", "", class);
    api.patch(&class_object, &json!({"allowVolumeExpansion": true}))?;
    let tenant = rig.cluster.tenant("enlarged")?;
    let claim =
        tenant.provide(tenant.pending_claim("data", class)?, PLAIN, with_data(rig, "enlarged")?)?;
    let pod = tenant.pod("app", &[&claim.object])?;
    let size = json!({"storage": "2Gi"});
    api.patch(&claim.object, &json!({"spec": {"resources": {"requests": size}}}))?;
    let event =
        rig.checks.await_cause("resize_stalled", |event| event.volume.pv == claim.volume.pv)?;
    Administrator::of_the_cluster(rig, event).follow("resize_stalled", |reader| {
        reader.does("Fix what", || api.patch_status(&claim.object, &json!({"capacity": size})))
    })?;
    ensure_whole(rig, &pod, &claim)
}
