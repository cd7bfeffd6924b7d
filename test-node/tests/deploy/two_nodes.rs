//! A cluster of two nodes that admits pods as GKE and hardened distributions do.

use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_node::cluster::{
    Claim, Cluster, CsiDriver, NODE, Object, Pod, SECOND_NODE, Tenant, Worker,
};
use test_node::lab::{Lab, eventually};

use crate::laptop::Laptop;
use crate::rig::{NAMESPACE, blank_volume, helm, workload};
use crate::{DEPLOY, REPOSITORY, image_archive};

const DRIVER: &str = "moving.example.org";
const BOTH_READY: &str = "2 of the 2 nodes";

pub struct TwoNodes {
    pub cluster: Cluster,
    second: Mutex<Option<Worker>>,
    viewer: Laptop,
}

impl TwoNodes {
    pub fn start(lab: &Lab) -> Result<Self> {
        let (cluster, image) = (Cluster::start(lab)?, image_archive()?);
        cluster.import_image(Path::new(&image))?;
        let second = Mutex::new(Some(cluster.add_worker(&[Path::new(&image)])?));
        let driver = CsiDriver::attaching(DRIVER).install(&cluster)?;
        CsiDriver { node: SECOND_NODE, ..driver }.run(&cluster)?;
        Ok(Self { viewer: Laptop::with_role(&cluster, "viewer", "view", None)?, cluster, second })
    }

    pub fn upgrade(&self, settings: &str) -> Result<()> {
        let chart = format!("{DEPLOY}/chart");
        helm(&self.cluster, &["upgrade", NAMESPACE, &chart, "--reuse-values", "--set", settings])
            .map(drop)
    }

    /// Whether it passed, and what its pod said.
    pub fn helm_test(&self) -> Result<(bool, String)> {
        let has_passed = helm(&self.cluster, &["test", NAMESPACE]).is_ok();
        Ok((has_passed, self.cluster.kubectl(&["logs", "-n", NAMESPACE, "mountscope-test"])?))
    }

    fn await_refusal(&self, reason: &str) -> Result<()> {
        let agents = Object::new("apps/v1", "DaemonSet", NAMESPACE, "mountscope-agent");
        self.cluster.api.await_event(&agents, "FailedCreate", reason).map(drop)
    }

    fn attached_pod(&self, tenant: &Tenant, name: &str, node: &str, claim: &Claim) -> Result<Pod> {
        let pod = tenant.pod_on(node, name, &[&claim.object])?;
        self.cluster.attachment(claim, node).grant()?;
        Ok(pod)
    }
}

pub fn with_no_agent_nothing_is_healthy(rig: &TwoNodes) -> Result<()> {
    let (cluster, viewer) = (&rig.cluster, &rig.viewer);
    let (_claim, pod) =
        workload(cluster, "early", "absent.example.org", blank_volume(cluster, "early")?)?;
    viewer.expect(
        "mountscope explain early/early-0",
        &["UNKNOWN", "ContainerCreating", "No mountscope agent"],
    )?;
    viewer.expect("mountscope incidents", &["No agent reports"])?;
    cluster.remove(&pod)?;
    cluster.kubectl(&["delete", "volumeattachments", "--all"]).map(drop)
}

pub fn the_agents_start_only_once_the_chart_has_its_quota(rig: &TwoNodes) -> Result<()> {
    rig.cluster.tenant(NAMESPACE)?;
    let values = format!(
        "--set=image.repository={REPOSITORY},resourceQuota.enabled=false,agent.stallAfter=15s,cluster.stallAfter=30s"
    );
    helm(&rig.cluster, &["install", NAMESPACE, &format!("{DEPLOY}/chart"), &values])?;
    rig.await_refusal("insufficient quota")?;

    rig.upgrade("resourceQuota.enabled=true,commonLabels.team=storage")?;
    let (has_passed, said) = rig.helm_test()?;
    ensure!(has_passed && said.contains(BOTH_READY), "{said}");
    ensure!(said.contains("no Prometheus object"), "{said}");
    rig.viewer.expect("mountscope agents", &[BOTH_READY]).map(drop)
}

pub fn a_healthy_move_is_quiet(rig: &TwoNodes) -> Result<()> {
    let (cluster, tenant) = (&rig.cluster, rig.cluster.tenant("moving")?);
    let claim = tenant.claim(DRIVER, blank_volume(cluster, "moving")?)?;
    let old = rig.attached_pod(&tenant, "old", NODE, &claim)?;
    cluster.await_running(&old)?;
    cluster.kubectl(&["exec", "-n", "moving", "old", "--", "touch", "/data-0/kept"])?;

    // As in a rolling update, the new pod is there before the old one has let go.
    let new = tenant.pod_on(SECOND_NODE, "new", &[&claim.object])?;
    cluster.api.await_event(&new.object, "FailedAttachVolume", "Multi-Attach")?;
    cluster.api.delete(&old.object)?;
    cluster.attachment(&claim, NODE).release()?;
    cluster.attachment(&claim, SECOND_NODE).grant()?;
    cluster.await_running(&new)?;
    cluster.kubectl(&["exec", "-n", "moving", "new", "--", "ls", "/data-0/kept"])?;
    rig.viewer.expect("mountscope explain moving/new", &["HEALTHY", SECOND_NODE])?;

    cluster.api.delete(&new.object)?;
    cluster.attachment(&claim, SECOND_NODE).release()?;
    let posted = cluster.kubectl(&[
        "get",
        "events",
        "-n",
        "moving",
        "--field-selector=source=mountscope",
    ])?;
    ensure!(posted.is_empty(), "{posted}");
    Ok(())
}

pub fn a_volume_on_a_lost_node_is_named_on_the_new_one(rig: &TwoNodes) -> Result<()> {
    let (cluster, viewer, tenant) = (&rig.cluster, &rig.viewer, rig.cluster.tenant("stranded")?);
    // Not from the start, because a healthy move can take longer than this.
    // Meanwhile its pod can only go to the node that will be lost.
    cluster.kubectl(&["cordon", NODE])?;
    rig.upgrade("cluster.stallAfter=10s")?;
    let checks = "deployment/mountscope-cluster";
    cluster.kubectl(&["rollout", "status", "-n", NAMESPACE, checks, "--timeout=2m"])?;
    cluster.kubectl(&["uncordon", NODE])?;
    let claim = tenant.claim(DRIVER, blank_volume(cluster, "stranded")?)?;
    let blank = tenant.claim(DRIVER, blank_volume(cluster, "blank")?.flag("ro"))?;
    let old = rig.attached_pod(&tenant, "old", SECOND_NODE, &claim)?;
    let failing = rig.attached_pod(&tenant, "failing", SECOND_NODE, &blank)?;
    cluster.await_running(&old)?;
    viewer.expect(
        "mountscope explain stranded/failing",
        &["unformatted_read_only", "blkid -p", SECOND_NODE],
    )?;

    drop(rig.second.lock().unwrap().take().context("it is lost already")?);
    let node = Object::new("v1", "Node", "", SECOND_NODE);
    cluster.api.await_state(&node, "silent", |node| {
        node["status"]["conditions"].to_string().contains("NodeStatusUnknown")
    })?;
    let not_ready = Instant::now();
    viewer.expect("mountscope incidents", &["node_lost"])?;
    eprintln!("node_lost was listed {:.0?} after NotReady", not_ready.elapsed());
    viewer.expect(
        "mountscope explain stranded/old",
        &["node_lost", "powered off", "out-of-service"],
    )?;
    cluster.api.force_delete(&old.object)?;
    let new = tenant.pod("new", &[&claim.object])?;
    viewer.expect("mountscope explain stranded/new", &["node_lost", SECOND_NODE])?;
    let waiting = format!("pod/new {NODE} stalled attach_stalled");
    viewer.expect(
        "mountscope incidents",
        &[&waiting, &format!("pod/failing {SECOND_NODE} failed")],
    )?;

    // Without this, Kubernetes waits six minutes before it asks to detach from a lost node.
    cluster.kubectl(&[
        "taint",
        "node",
        SECOND_NODE,
        "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
    ])?;
    cluster.api.force_delete(&failing.object)?;
    [&claim, &blank]
        .into_iter()
        .try_for_each(|own| cluster.attachment(own, SECOND_NODE).await_deletion())?;
    cluster.api.delete(&node)?;
    viewer.expect("mountscope incidents", &[&waiting, "attachment_orphaned"])?;
    [&claim, &blank]
        .into_iter()
        .try_for_each(|own| cluster.attachment(own, SECOND_NODE).release())?;
    cluster.attachment(&claim, NODE).grant()?;
    viewer.expect("mountscope explain stranded/new", &["HEALTHY", NODE])?;
    viewer.expect("mountscope incidents", &["No open incident"])?;
    cluster.remove(&new)
}

pub fn helm_test_fails_where_pod_security_refuses_the_agent(rig: &TwoNodes) -> Result<()> {
    let namespace = Object::new("v1", "Namespace", "", NAMESPACE);
    let unlabelled = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    rig.cluster.api.patch(&namespace, &unlabelled)?;
    rig.upgrade("test.wait=1s,agent.stallAfter=1m")?;
    rig.await_refusal("violates PodSecurity")?;
    let (has_passed, said) = rig.helm_test()?;
    ensure!(!has_passed && said.contains(&format!("No ready agent runs on {NODE}")), "{said}");
    Ok(())
}

pub fn a_viewer_finds_an_installation_in_another_namespace(rig: &TwoNodes) -> Result<()> {
    let (cluster, chart) = (&rig.cluster, format!("{DEPLOY}/chart"));
    cluster.tenant("elsewhere")?;
    let values = format!(
        "--set=image.repository={REPOSITORY},agent.nodeSelector.no=node,cluster.stallAfter=1s"
    );
    helm(cluster, &["install", "second", &chart, &values, "--namespace=elsewhere"])?;
    cluster.tenant("far")?.pending_claim("data", "no-such-class")?;
    helm(cluster, &["uninstall", NAMESPACE])?;
    rig.viewer.expect("mountscope incidents", &["pvc/data", "class_missing"])?;
    // Each snapshot has gone with its pod.
    let left = ["get", "configmaps", "-n", NAMESPACE, "-l", "app.kubernetes.io/component=snapshot"];
    eventually::holds("the snapshots to go", || Ok(cluster.kubectl(&left)?.is_empty()))
}

/// The API server checks each field, of which Helm knows nothing.
pub fn every_setting_gives_objects_that_kubernetes_takes(rig: &TwoNodes) -> Result<()> {
    let (chart, values) = (format!("{DEPLOY}/chart"), format!("{DEPLOY}/tests/every-setting.yaml"));
    // A dry run creates no account, and a Pod is refused without its own.
    rig.cluster.kubectl(&["create", "serviceaccount", "doctor-test", "-n", NAMESPACE])?;
    let manifest = helm(&rig.cluster, &["template", "other", &chart, "--values", &values])?;
    let file = rig.cluster.lab.file("every-setting.yaml");
    std::fs::write(&file, manifest)?;
    let applied =
        rig.cluster.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", &file])?;
    ensure!(applied.contains("networkpolicy") && applied.contains("daemonset"), "{applied}");
    Ok(())
}
