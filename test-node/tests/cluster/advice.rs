//! The commands that advice prints, run against the API server.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_node::agent::Event;
use test_node::cluster::{CsiDriver, NODE, Object, Tenant};
use test_node::process::run;

use crate::rig::{ATTACHING, PLAIN, Rig};

const STORAGE: &str = "storage.k8s.io/v1";
const SLOW_FS_GROUP: &str = include_str!(
    "../../../agent-core/tests/corpus/kernel/after_the_mount-a_long_walk_for_fs_group_is_ownership_change_slow_while_it_lasts.recording"
);

/// An administrator who follows an event's advice in a directory of their own.
struct Reader<'a> {
    rig: &'a Rig,
    event: &'a Event,
    /// What the commands' placeholders stand for.
    names: &'a [(&'a str, &'a str)],
    directory: TempDir,
}

impl<'a> Reader<'a> {
    fn new(rig: &'a Rig, event: &'a Event, names: &'a [(&'a str, &'a str)]) -> Result<Self> {
        Ok(Self { rig, event, names, directory: tempfile::tempdir_in(rig.cluster.lab.file(""))? })
    }

    fn run(&self, command: &str) -> Result<()> {
        let filled = command.split(' ').map(|word| {
            self.names
                .iter()
                .find(|(placeholder, _)| *placeholder == word)
                .map_or(word, |(_, name)| name)
        });
        let command = filled.collect::<Vec<_>>().join(" ");
        let mut shell = self.rig.cluster.client("sh")?;
        run(shell.current_dir(&self.directory).args(["-c", &command])).map(drop)
    }

    /// Runs the printed commands that have these parts.
    fn follow(&self, parts: &[&str]) -> Result<()> {
        parts.iter().try_for_each(|part| self.run(self.event.advised(part)?))
    }

    fn edit(&self, file: &str, old: &str, new: &str) -> Result<()> {
        let path = self.directory.path().join(file);
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(old), "no {old:?} in {text}");
        Ok(fs::write(path, text.replace(old, new))?)
    }
}

fn read(rig: &Rig, object: &Object) -> Result<Value> {
    rig.cluster.api.get(object)?.with_context(|| format!("{} is gone", object.name))
}

fn ensure_refused(rig: &Rig, object: &Object, edit: Value) -> Result<()> {
    ensure!(rig.cluster.api.patch(object, &edit).is_err(), "{edit} is a simpler way");
    Ok(())
}

pub fn a_recreated_pv_goes_to_its_claim_and_not_to_a_rival(rig: &Rig) -> Result<()> {
    let (cluster, api, class) = (&rig.cluster, &rig.cluster.api, "recreated.example.org");
    let (owner, rival) = (cluster.tenant("rightful")?, cluster.tenant("rival")?);
    let volume = rig.volume_on("rightful", cluster.lab.node.formatted_image("ext4")?)?;
    let claim = owner.provide(owner.pending_claim("data", class)?, PLAIN, volume.fs_type("xfs"))?;
    let pv = Object::new("v1", "PersistentVolume", "", &claim.volume.pv);
    api.patch(&pv, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
    let waiting = rival.pending_claim("data", class)?;
    let pod = owner.pod("app", &[&claim.object])?;
    let event = rig.expect_on_pod(&pod, &claim, "failed", "filesystem_mismatch")?.event;

    let names = [("PV", &*pv.name), ("NAMESPACE", "rightful"), ("CLAIM", "data")];
    let reader = Reader::new(rig, &event, &names)?;
    reader.follow(&["Retain"])?;
    cluster.remove(&pod)?;
    reader.follow(&["> pv.yaml", "> claim.yaml"])?;
    reader.edit("pv.yaml", "fsType: xfs", "fsType: ext4")?;
    reader.follow(&["kubectl delete"])?;

    // In two halves, so that the binder looks at a rival while the PV has no claim.
    let create = event.advised("kubectl create")?;
    reader.run(&create.replace(" -f claim.yaml", ""))?;
    api.await_state(&pv, "settled", |pv| pv["status"]["phase"] != "Pending")?;
    let latecomer = rival.pending_claim("more", class)?;
    api.await_event(&latecomer, "ProvisioningFailed", "")
        .context("the rival was not turned away")?;
    reader.run(&create.replace(" -f pv.yaml", ""))?;

    cluster.await_running(&owner.pod("app-again", &[&claim.object])?)?;
    let spec = &read(rig, &pv)?["spec"];
    ensure!(spec["claimRef"]["uid"] == *api.uid(&claim.object)?, "{spec}");
    ensure!(spec["persistentVolumeReclaimPolicy"] == "Retain", "{spec}");
    for claim in [waiting, latecomer] {
        ensure!(read(rig, &claim)?["status"]["phase"] == "Pending", "the rival has a volume");
    }
    Ok(())
}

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
    ensure_refused(rig, &claim, json!({"spec": {"dataSourceRef": {"kind": "Import"}}}))?;

    let reader = Reader::new(rig, &event, &[("NAMESPACE", "misfilled"), ("CLAIM", "disk")])?;
    reader.follow(&["> claim.yaml"])?;
    let source = "  dataSource:\n    apiGroup: example.org\n    kind: Improt\n    name: disk\n";
    reader.edit("claim.yaml", source, "")?;
    reader.edit("claim.yaml", "Improt", "Import")?;
    reader.follow(&["kubectl replace"])?;
    ensure!(read(rig, &claim)?["spec"]["dataSourceRef"]["kind"] == "Import");
    Ok(())
}

pub fn a_claim_gets_a_corrected_class(rig: &Rig) -> Result<()> {
    let shared = rig.cluster.api.create(&json!({
        "apiVersion": STORAGE,
        "kind": "StorageClass",
        "metadata": {"name": "mistyped"},
        "provisioner": "pools.example.org",
        "parameters": {"pool": "fsat"},
    }))?;
    let claim = rig.cluster.tenant("reclassed")?.pending_claim("data", "mistyped")?;
    let event = rig.expect_pending(&claim)?.event;
    ensure_refused(rig, &shared, json!({"parameters": {"pool": "fast"}}))?;

    let names = [("CLASS", "mistyped"), ("NAMESPACE", "reclassed"), ("CLAIM", "data")];
    let reader = Reader::new(rig, &event, &names)?;
    reader.follow(&["> class.yaml"])?;
    reader.edit("class.yaml", "name: mistyped", "name: corrected")?;
    reader.edit("class.yaml", "fsat", "fast")?;
    reader.follow(&["create -f class.yaml", "> claim.yaml"])?;
    reader.edit("claim.yaml", "storageClassName: mistyped", "storageClassName: corrected")?;
    reader.follow(&["kubectl replace"])?;

    let copy = Object::new(STORAGE, "StorageClass", "", "corrected");
    ensure!(read(rig, &copy)?["parameters"]["pool"] == "fast");
    ensure!(read(rig, &shared)?["parameters"]["pool"] == "fsat");
    ensure!(read(rig, &claim)?["spec"]["storageClassName"] == "corrected");
    Ok(())
}

pub fn a_driver_stops_requiring_attachment(rig: &Rig) -> Result<()> {
    let name = CsiDriver::attaching("stepless.example.org").install(&rig.cluster)?.name;
    let (claim, pod) = rig.sound_workload("stepless", &name)?;
    rig.cluster.attachment(&claim, NODE).await_request()?;
    let event = rig.agent.await_cause("attach_stalled", |event| {
        event.volume.pod_uid == pod.uid && event.names("attachRequired")
    })?;
    let driver = Object::new(STORAGE, "CSIDriver", "", &name);
    ensure_refused(rig, &driver, json!({"spec": {"attachRequired": false}}))?;

    Reader::new(rig, &event, &[])?.follow(&["> driver.yaml", "kubectl replace"])?;
    ensure!(read(rig, &driver)?["spec"]["attachRequired"] == false);
    Ok(())
}

pub fn a_workload_gets_a_policy_for_fs_group(rig: &Rig) -> Result<()> {
    let recording = rig.cluster.lab.file("slow-fs-group.recording");
    fs::write(&recording, SLOW_FS_GROUP)?;
    let lines = run(&mut rig.mountscope.command(&["replay", &recording, "--output", "json"]))?;
    let event = Event::parse_lines(&lines)?.into_iter().next().context("no event")?;

    let tenant = rig.cluster.tenant("regrouped")?;
    let labels = json!({"app": "db"});
    let template = json!({"metadata": {"labels": labels}, "spec": Tenant::pod_spec(&[])});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    for kind in ["Deployment", "StatefulSet"] {
        let workload = tenant.create("apps/v1", kind, "db", json!({"spec": spec}))?;
        let names = [("KIND", kind), ("NAME", "db"), ("NAMESPACE", "regrouped")];
        Reader::new(rig, &event, &names)?.follow(&["fsGroupChangePolicy"])?;
        let context = &read(rig, &workload)?["spec"]["template"]["spec"]["securityContext"];
        ensure!(context["fsGroupChangePolicy"] == "OnRootMismatch", "{context}");
    }
    Ok(())
}

pub fn a_node_is_put_out_of_service_and_back(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let node = cluster.add_phantom_node("dead-worker")?;
    let tenant = cluster.tenant("stranded")?;
    let claim = tenant.claim(ATTACHING, rig.blank_volume("stranded")?)?;
    let holder = tenant.pod_on(&node.name, "holder", &[&claim.object])?;
    cluster.attachment(&claim, &node.name).grant()?;
    cluster.api.await_event(&holder.object, "SuccessfulAttachVolume", "")?;
    let pod = tenant.pod("successor", &[&claim.object])?;
    cluster.api.await_event(&pod.object, "FailedAttachVolume", "Multi-Attach")?;
    rig.expect_on_pod(&pod, &claim, "stalled", "attach_stalled")?.naming(&[&node.name])?;
    let explained = Event::parse_lines(&run(&mut rig.explain(&pod.object.full_name()))?)?;
    let event = explained.first().context("no event")?;

    let is_tainted =
        || anyhow::Ok(read(rig, &node)?["spec"]["taints"].to_string().contains("out-of-service"));
    let (reader, taint) = (Reader::new(rig, event, &[])?, event.advised("kubectl taint")?);
    reader.run(taint)?;
    ensure!(is_tainted()?);
    reader.run(&format!("{taint}-"))?;
    ensure!(!is_tainted()?);
    Ok(())
}
