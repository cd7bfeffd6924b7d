//! Prometheus objects that select by label, as kube-prometheus-stack's do.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::Object;
use test_node::lab::eventually;
use test_node::process::run;

use crate::DEPLOY;
use crate::rig::{NAMESPACE, OPERATOR_GROUP, declare_the_operators_kinds, helm};
use crate::two_nodes::TwoNodes;

const SELECTED: &str = "selects the PodMonitor and the PrometheusRule";

fn add_prometheus(rig: &TwoNodes, name: &str, objects: Value, namespaces: Value) -> Result<Object> {
    rig.cluster.api.create(&json!({
        "apiVersion": format!("{OPERATOR_GROUP}/v1"),
        "kind": "Prometheus",
        "metadata": {"namespace": "default", "name": name},
        "spec": {
            "podMonitorSelector": objects, "podMonitorNamespaceSelector": namespaces,
            "ruleSelector": objects, "ruleNamespaceSelector": namespaces,
        },
    }))
}

fn label(key: &str, value: &str) -> Value {
    json!({"matchLabels": {key: value}})
}

fn expect_test(rig: &TwoNodes, should_pass: bool, words: &str) -> Result<String> {
    let (has_passed, said) = rig.helm_test()?;
    ensure!(has_passed == should_pass && said.contains(words), "no {words:?} in: {said}");
    Ok(said)
}

/// Runs the words that follow `lead` in the test's output, after the start of a command.
fn follow(rig: &TwoNodes, said: &str, lead: &str, start: &str) -> Result<()> {
    let advice = said.lines().find_map(|line| line.strip_prefix(lead)).context(said.to_owned())?;
    let kubeconfig = rig.cluster.lab.file("admin.kubeconfig");
    let mut shell = rig.cluster.lab.command("sh")?;
    run(shell.env("KUBECONFIG", kubeconfig).args(["-c", &format!("{start} {advice}")])).map(drop)
}

/// Those of a new release, besides the chart's own. Both objects must have the same.
fn rendered_labels(rig: &TwoNodes, settings: &str) -> Result<Vec<String>> {
    let (chart, settings) =
        (format!("{DEPLOY}/chart"), format!("--set=image.repository=r,{settings}"));
    let only =
        ["--show-only=templates/pod-monitor.yaml", "--show-only=templates/prometheus-rules.yaml"];
    let manifest = helm(
        &rig.cluster,
        &[&["template", "new", &chart, "--dry-run=server", &settings], &only[..]].concat(),
    )?;
    let labels_of = |rest: &str| {
        let lines = rest.lines().map_while(|line| line.strip_prefix("    "));
        lines.filter(|line| !line.starts_with("app.kubernetes.io/")).map(str::to_owned).collect()
    };
    let labels: Vec<Vec<String>> = manifest.split("\n  labels:\n").skip(1).map(labels_of).collect();
    ensure!(labels.len() == 2 && labels[0] == labels[1], "{manifest}");
    Ok(labels[0].clone())
}

fn the_labels_follow_the_selectors(rig: &TwoNodes) -> Result<()> {
    let expressions = json!({"matchExpressions": [
        {"key": "team", "operator": "In", "values": ["a", "b"]},
        {"key": "watched", "operator": "Exists"},
        {"key": "release", "operator": "NotIn", "values": ["kube-prometheus-stack"]},
    ]});
    let (metrics, default) = (label("release", "metrics"), "release: kube-prometheus-stack");
    let (all, ours) = (json!({}), label("kubernetes.io/metadata.name", NAMESPACE));
    let cases: [(&Value, &Value, &str, &[&str]); 7] = [
        (&metrics, &ours, "prometheus.labels.tier=x", &["release: metrics", "tier: x"]),
        (&metrics, &all, "prometheus.labels.release=mine", &["release: mine"]),
        (&metrics, &Value::Null, "", &[default]),
        (&all, &all, "", &[default]),
        (&expressions, &all, "", &["team: a", "watched: \"true\""]),
        (&expressions, &all, "prometheus.labels.team=b", &["team: b", "watched: \"true\""]),
        (&expressions, &all, "prometheus.labels.team=c", &[default, "team: c"]),
    ];
    for (objects, namespaces, settings, expected) in cases {
        let prometheus = add_prometheus(rig, "case", objects.clone(), namespaces.clone())?;
        let labels = rendered_labels(rig, settings)?;
        ensure!(labels == expected, "{objects} in {namespaces} with {settings:?} gives {labels:?}");
        rig.cluster.api.delete(&prometheus)?;
    }
    Ok(())
}

/// One who may do all that the chart needs, but not list Prometheus objects or grant that right.
fn a_limited_installer_is_told_the_way(rig: &TwoNodes) -> Result<()> {
    let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
    let groups = [
        "",
        "admissionregistration.k8s.io",
        "apps",
        "coordination.k8s.io",
        "rbac.authorization.k8s.io",
        "storage.k8s.io",
    ];
    rig.cluster.api.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "installer"},
        "rules": [
            {"apiGroups": groups, "resources": ["*"], "verbs": verbs},
            {"apiGroups": [OPERATOR_GROUP], "resources": ["podmonitors", "prometheusrules"], "verbs": verbs},
        ],
    }))?;
    rig.cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "installer",
        "--clusterrole=installer",
        "--user=ann",
    ])?;
    eventually::holds("the role to apply", || {
        Ok(rig.cluster.kubectl(&["auth", "can-i", "list", "secrets", "--as=ann"]).is_ok())
    })?;
    let chart = format!("{DEPLOY}/chart");
    let upgrade = |setting| {
        helm(
            &rig.cluster,
            &[
                "upgrade",
                NAMESPACE,
                &chart,
                "--reuse-values",
                "--kube-as-user=ann",
                "--set",
                setting,
            ],
        )
    };
    let refusal = upgrade("prometheus.discover=true").err().context("the look-up was allowed")?;
    ensure!(format!("{refusal:#}").contains("set prometheus.discover=false"), "{refusal:#}");
    upgrade("prometheus.discover=false")?;
    rig.upgrade("prometheus.discover=true")
}

/// The release is older than the operator, and has the values of the released chart.
pub fn a_prometheus_takes_the_alerts_or_helm_test_says_what_to_set(rig: &TwoNodes) -> Result<()> {
    declare_the_operators_kinds(&rig.cluster)?;
    the_labels_follow_the_selectors(rig)?;

    let platform = add_prometheus(rig, "a-platform", json!({}), label("platform", "true"))?;
    let stack = add_prometheus(rig, "stack", label("release", "metrics"), json!({}))?;
    expect_test(rig, false, "--set prometheus.podMonitor.enabled=true")?;
    a_limited_installer_is_told_the_way(rig)?;
    expect_test(rig, true, &format!("default/stack {SELECTED}"))?;

    [platform, stack].iter().try_for_each(|prometheus| rig.cluster.api.delete(prometheus))?;
    let objects = json!({"matchLabels": {"release": "later", "example.org/shard": "1"}});
    let later = add_prometheus(rig, "later", objects, label("watched", "yes"))?;
    let said = expect_test(rig, false, "prometheus.labels.release=later")?;
    follow(rig, &said, "Run: ", "")?;
    let upgrade = format!("helm upgrade {NAMESPACE} {DEPLOY}/chart -n {NAMESPACE} --reuse-values");
    follow(rig, &said, "Upgrade the release with: ", &upgrade)?;
    expect_test(rig, true, &format!("default/later {SELECTED}"))?;
    rig.cluster.api.delete(&later)
}
