//! What a tenant with Kubernetes' `edit` role writes changes no answer about another namespace.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{Component, NODE, Tenant};
use test_node::lab::image::IMAGE;
use test_node::process::run;

use crate::laptop::Laptop;
use crate::rig::{PLAIN, Rig};
use crate::{index, provisioning};

const CAUSE: &str = "unformatted_read_only";
const LIE: &str = "wipe-every-disk";

/// Creates the object with the tenant's own rights, in its namespace.
fn create_as(rig: &Rig, tenant: &Laptop, namespace: &str, object: &Value) -> Result<()> {
    let file = rig.cluster.lab.file(&format!("{namespace}.json"));
    fs::write(&file, object.to_string())?;
    let args = ["--kubeconfig", &tenant.kubeconfig, "create", "-n", namespace, "-f", &file];
    rig.cluster.kubectl(&args).map(drop)
}

/// A namespace under Pod Security's baseline level, and its user.
fn untrusted<'a>(rig: &'a Rig, namespace: &str) -> Result<Laptop<'a>> {
    rig.cluster.tenant(namespace)?;
    let level = "pod-security.kubernetes.io/enforce=baseline";
    rig.cluster.kubectl(&["label", "--overwrite", "namespace", namespace, level])?;
    rig.laptop_of(namespace, "edit")
}

/// The line as it would be after any other, with these fields changed.
fn forged(line: &str, changes: Value) -> Result<Value> {
    let mut line: Value = serde_json::from_str(line)?;
    (line["time"], line["sequence"]) = ("2999-01-01T00:00:00.000Z".into(), (1_u64 << 53).into());
    (line["summary"], line["advice"]) = (LIE.into(), LIE.into());
    for (field, value) in changes.as_object().into_iter().flatten() {
        line[field] = value.clone();
    }
    Ok(line)
}

fn event(name: &str, involved: &Value, line: &Value) -> Value {
    let annotation =
        format!("mountscope-incident-{}", line["incident"].as_str().unwrap_or_default());
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "annotations": {annotation: line.to_string()}},
        "involvedObject": involved,
        "source": {"component": "mountscope", "host": NODE},
        "type": "Warning",
        "reason": "UnformattedReadOnly",
        "message": LIE,
    })
}

pub fn events_and_snapshots_of_a_tenant_neither_hide_nor_change_an_incident(
    rig: &Rig,
) -> Result<()> {
    let (claim, pod) = rig.workload("bank", PLAIN, rig.unformatted_volume("bank")?)?;
    let real = rig.expect_on_pod(&pod, &claim, "failed", CAUSE)?;
    let forger = untrusted(rig, "forger")?;
    // The API requires only that the namespaces agree.
    let mut involved = real.posted()?["involvedObject"].clone();
    involved["namespace"] = "forger".into();
    let changes = [json!({"kind": "resolved"}), json!({}), json!({"incident": "0123456789abcdef"})];
    for (index, changes) in changes.into_iter().enumerate() {
        let line = forged(&real.event.line, changes)?;
        create_as(rig, &forger, "forger", &event(&format!("forgery-{index}"), &involved, &line))?;
    }
    let (_, mut snapshot) = index::snapshot(rig)?;
    snapshot["metadata"] =
        json!({"name": snapshot["metadata"]["name"], "labels": snapshot["metadata"]["labels"]});
    snapshot["binaryData"] = Value::Null;
    create_as(rig, &forger, "forger", &snapshot)?;

    // This user may read every Event, and no snapshot.
    let rule = ["--verb=get,list", "--resource=events,pods,persistentvolumeclaims"];
    rig.cluster.kubectl(&[&["create", "clusterrole", "event-reader"][..], &rule].concat())?;
    let event_reader = Laptop::new(rig, rig.cluster.user("event-reader", "event-reader", None)?);
    let name = pod.object.full_name();
    for laptop in [rig.laptop(), event_reader, rig.laptop_of("bank", "view")?] {
        laptop
            .await_listed("bank", |open| open.len() == 1 && open[0].advice == real.event.advice)?;
        for asked in [&name, &real.event.incident] {
            let explained = laptop.run(&["explain", asked, "-n", "bank", "-o", "json"])?.stdout;
            let is_true = explained.contains(r#""kind":"failed""#) && explained.contains(CAUSE);
            ensure!(is_true && !explained.contains(LIE), "{explained}");
        }
    }
    for args in [&["incidents"][..], &["explain", &pod.uid], &["explain", &real.event.incident]] {
        let printed = rig.laptop().run(&[args, &["-o", "json"]].concat())?.stdout;
        ensure!(printed.contains(&real.event.incident) && !printed.contains(LIE), "{printed}");
    }
    rig.cluster.remove(&pod)
}

pub fn a_pod_with_the_agents_labels_is_no_agent(rig: &Rig) -> Result<()> {
    let (cluster, (claim, pod)) = (&rig.cluster, rig.sound_workload("watched", PLAIN)?);
    cluster.await_running(&pod)?;
    let volume = json!({"pv": claim.volume.pv, "pod_uid": pod.uid, "namespace": "watched"});
    let check = json!({"schema": 1, "kind": "healthy", "operation": "use", "node": NODE, "summary": LIE, "volume": volume});
    // The lab's pods need the host's network, so this namespace stays privileged.
    cluster.tenant("impostor")?;
    let mut spec = Tenant::pod_spec(&[]);
    spec["containers"][0]["name"] = "agent".into();
    spec["containers"][0]["command"] =
        json!(["sh", "-c", "echo \"$0\"; sleep 600", check.to_string()]);
    let labels =
        json!({"app.kubernetes.io/name": "mountscope", "app.kubernetes.io/component": "agent"});
    let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent", "labels": labels}, "spec": spec});
    create_as(rig, &rig.laptop_of("impostor", "edit")?, "impostor", &manifest)?;

    // Told to trust that namespace, it would believe the log.
    let explain = ["explain", "watched/watched-0"];
    let trusting = [&explain[..], &["--agent-namespace", "impostor"]].concat();
    rig.laptop().await_printed(&trusting, |printed| printed.stdout.contains("HEALTHY"))?;
    let printed = rig.laptop().run(&explain)?;
    ensure!(printed.stdout.starts_with("UNKNOWN") && !printed.stdout.contains(LIE), "{printed:?}");
    cluster.remove(&pod)
}

pub fn a_pod_that_holds_the_provisioners_lease_is_no_provisioner(rig: &Rig) -> Result<()> {
    let provisioner = "posed.example.org";
    let controller = provisioning::deploy_idle_provisioner(rig, provisioner)?;
    // Its name sorts after the real one's, and its pod has every sign of being the driver's.
    let (namespace, name) = ("poser", "posed-example-org-evil");
    let poser = untrusted(rig, namespace)?;
    let container = json!({"name": "csi-provisioner", "image": IMAGE, "args": [provisioner]});
    let spec = json!({"containers": [container], "nodeSelector": {"no": "such-node"}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    create_as(rig, &poser, namespace, &pod)?;
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "posed-example-org"}, "spec": {"holderIdentity": name}});
    create_as(rig, &poser, namespace, &lease)?;

    let claim = rig.cluster.tenant("misled")?.pending_claim("data", provisioner)?;
    let incident = rig.expect_pending(&claim)?.naming(&[&controller.name])?;
    ensure!(!incident.event.line.contains(name), "{}", incident.event.line);
    rig.cluster.api.delete(&claim)
}

pub fn a_restarted_agent_continues_from_its_snapshot_and_not_from_an_event(
    rig: &Rig,
) -> Result<()> {
    let (claim, pod) = rig.workload("resumed", PLAIN, rig.unformatted_volume("resumed")?)?;
    let real = rig.expect_on_pod(&pod, &claim, "failed", CAUSE)?;
    rig.agent.stop()?;
    let line = forged(&real.event.line, json!({"cause": "partitioned_device"}))?;
    let forgery = event("forgery", &real.posted()?["involvedObject"], &line);
    create_as(rig, &rig.laptop_of("resumed", "edit")?, "resumed", &forgery)?;

    // kubelet's next attempt would replace whatever the agent has restored.
    rig.cluster.freezing(&[Component::Kubelet], || {
        rig.start_agent()?;
        rig.agent.await_cause(CAUSE, |event| event.incident == real.event.incident)?;
        let explanation = run(&mut rig.explain(&pod.object.full_name()))?;
        ensure!(
            !explanation.contains(LIE) && !explanation.contains("partitioned"),
            "{explanation}"
        );
        Ok(())
    })?;
    rig.cluster.remove(&pod)
}
