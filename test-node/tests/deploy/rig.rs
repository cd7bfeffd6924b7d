//! A cluster with a driver, the chart, and a Prometheus that has the chart's rules.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use test_node::cluster::{Claim, Cluster, CsiDriver, Object, Pod};
use test_node::kubelet::Volume;
use test_node::lab::http::{items, text};
use test_node::lab::{Lab, eventually};
use test_node::plugin::Lookup;
use test_node::process::run;

use crate::alertmanager::Alertmanager;
use crate::laptop::Laptop;
use crate::prometheus::Prometheus;
use crate::{DEPLOY, REPOSITORY, image_archive};

pub const DRIVER: &str = "plain.example.org";
/// Also the release's name.
/// The lab's control plane shares the node's cores, and would starve pods with the default requests.
pub const CPU: &str = "agent.resources.requests.cpu=500m,cluster.resources.requests.cpu=250m";
pub const NAMESPACE: &str = "mountscope";
pub const RUNBOOKS: &str = "https://example.org/docs";
pub const OPERATOR_GROUP: &str = "monitoring.coreos.com";

/// Seconds in place of minutes. All else is as a user gets it, also the agent's threshold: on a busy
/// machine a healthy mount would pass a shorter one.
const HURRY: &str = "cluster.stallAfter=3s,alerts.interval=1s,alerts.grace=6s,\
    alerts.hold.mount=3s,alerts.hold.attach=4s,alerts.hold.provision=5s,alerts.hold.agent=3s,\
    alerts.hold.use=2s,alerts.newFailureGap=5s";
const SIGNATURE: &str =
    "agent.signatures[0].cause=backend_error,agent.signatures[0].pattern=array error E17";

pub struct Rig {
    pub cluster: Cluster,
    pub prometheus: Prometheus,
    pub alertmanager: Alertmanager,
    /// With Kubernetes' `view` role.
    pub viewer: Laptop,
    /// It was running before the chart was installed.
    pub elder: Mutex<Option<(Claim, Pod)>>,
    /// As the chart installed them.
    pub config_maps: Vec<Value>,
}

impl Rig {
    pub fn start(lab: &Lab) -> Result<Self> {
        let archive = image_archive()?;
        lab.locate("host-local")?;
        let cluster = Cluster::start(lab)?;
        cluster.import_image(Path::new(&archive))?;
        declare_the_operators_kinds(&cluster)?;
        CsiDriver::new(DRIVER).install(&cluster)?;
        let elder = workload(&cluster, "elder", DRIVER, blank_volume(&cluster, "elder")?)?;
        cluster.await_running(&elder.1)?;

        let (chart, image) = (format!("{DEPLOY}/chart"), format!("image.repository={REPOSITORY}"));
        let more = format!("grafana.rules.enabled=true,alerts.runbookBase={RUNBOOKS}");
        let values =
            ["--set", &image, "--set", &more, "--set", HURRY, "--set", SIGNATURE, "--set", CPU];
        cluster.tenant(NAMESPACE)?;
        helm(&cluster, &[&["install", NAMESPACE, &chart], &values[..]].concat())?;
        let rules =
            cluster.api.list(&format!("{OPERATOR_GROUP}/v1"), "PrometheusRule", NAMESPACE)?;
        let rules = rules.first().context("the chart made no PrometheusRule")?;
        let rig = Self {
            alertmanager: Alertmanager::start(lab)?,
            viewer: Laptop::with_role(&cluster, "viewer", "view", None)?,
            prometheus: Prometheus::start(&cluster, &rules["spec"])?,
            elder: Mutex::new(Some(elder)),
            config_maps: cluster.api.list("v1", "ConfigMap", NAMESPACE)?,
            cluster,
        };
        rig.ready_pod("agent")?;
        rig.ready_pod("cluster")?;
        Ok(rig)
    }

    /// The name of the chart's pod for `agent` or `cluster`.
    pub fn ready_pod(&self, component: &str) -> Result<String> {
        let is_wanted = |pod: &Value| {
            pod["metadata"]["labels"]["app.kubernetes.io/component"] == component
                && pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["containerStatuses"][0]["ready"] == true
        };
        let pod = eventually::some(&format!("the {component} pod to be ready"), || {
            Ok(self.cluster.api.list("v1", "Pod", NAMESPACE)?.into_iter().find(is_wanted))
        });
        let describe = || self.kubectl(&["describe", "pods"]).unwrap_or_default();
        Ok(text(&pod.with_context(describe)?["metadata"]["name"]).to_owned())
    }

    /// Returns once a new agent has taken the old one's place, and Prometheus has scraped it.
    pub fn roll_out(&self) -> Result<()> {
        self.kubectl(&["rollout", "restart", "daemonset/mountscope-agent"])?;
        self.kubectl(&["rollout", "status", "daemonset/mountscope-agent", "--timeout=2m"])?;
        let scraped = format!(r#"up{{pod="{}"}} == 1"#, self.ready_pod("agent")?);
        eventually::holds(&scraped, || Ok(!self.prometheus.query(&scraped)?.is_empty()))
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["--namespace", NAMESPACE], args].concat())
    }
}

pub fn helm(cluster: &Cluster, args: &[&str]) -> Result<String> {
    run(cluster.client("helm")?.args(["--namespace", NAMESPACE]).args(args))
}

pub fn blank_volume(cluster: &Cluster, name: &str) -> Result<Volume> {
    Volume::new(name)?.on(cluster.lab.node.image(16)?.attach()?, Lookup::ById)
}

/// A new namespace, with a claim on the volume and a pod `NAMESPACE-0` that uses it.
pub fn workload(
    cluster: &Cluster,
    namespace: &str,
    driver: &str,
    volume: Volume,
) -> Result<(Claim, Pod)> {
    let tenant = cluster.tenant(namespace)?;
    let claim = tenant.claim(driver, volume)?;
    let pod = tenant.pod(&format!("{namespace}-0"), &[&claim.object])?;
    Ok((claim, pod))
}

/// The Prometheus Operator is not at hand. With its kinds declared, the chart believes it is.
pub fn declare_the_operators_kinds(cluster: &Cluster) -> Result<()> {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let declare = |kind: &str, plural: &str| {
        cluster.api.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{OPERATOR_GROUP}")},
            "spec": {
                "group": OPERATOR_GROUP,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [
                    {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": anything}},
                ],
            },
        }))
    };
    let is_served = |definition: &Value| {
        let mut conditions = items(&definition["status"]["conditions"]).iter();
        conditions.any(|it| it["type"] == "Established" && it["status"] == "True")
    };
    let definitions: [Object; 3] = [
        declare("PodMonitor", "podmonitors")?,
        declare("PrometheusRule", "prometheusrules")?,
        declare("Prometheus", "prometheuses")?,
    ];
    definitions.iter().try_for_each(|it| cluster.api.await_state(it, "served", is_served).map(drop))
}
