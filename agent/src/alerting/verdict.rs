//! From the operator's selectors and our objects' labels to a verdict, and what to set.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};
use mountscope_core::words::listed;
use serde::Deserialize;
use serde_json::Value;

type Labels = BTreeMap<String, String>;
/// `None` removes the label.
type Changes = BTreeMap<String, Option<String>>;

/// No value of the chart changes these.
const FIXED_ON_OBJECTS: &[&str] = &[
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
    "app.kubernetes.io/managed-by",
];
const FIXED_ON_NAMESPACES: &[&str] = &["kubernetes.io/metadata.name"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    PodMonitor,
    Rules,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::PodMonitor => "the PodMonitor",
            Self::Rules => "the PrometheusRule",
        }
    }

    /// How its selectors' names begin.
    fn field(self) -> &'static str {
        match self {
            Self::PodMonitor => "podMonitor",
            Self::Rules => "rule",
        }
    }

    fn switch(self) -> &'static str {
        match self {
            Self::PodMonitor => "prometheus.podMonitor.enabled",
            Self::Rules => "prometheus.rules.enabled",
        }
    }
}

pub enum Object {
    Off,
    /// As when the chart was rendered without the operator's kinds.
    Missing,
    Labelled(Labels),
}

pub struct Installed {
    pub namespace: String,
    pub namespace_labels: Labels,
    pub pod_monitor: Object,
    pub rules: Object,
}

/// A Prometheus or a ThanosRuler.
pub struct Server {
    namespace: String,
    name: String,
    spec: Value,
}

/// What keeps one server from taking our objects.
#[derive(Default)]
struct Obstacles {
    ignored: Vec<&'static str>,
    labels: Changes,
    namespace_labels: Changes,
    /// Its fields that no label can satisfy.
    fields: Vec<String>,
}

impl Server {
    pub fn new(namespace: &str, name: &str, spec: &Value) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned(), spec: spec.clone() }
    }

    fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn selector(&self, field: &str) -> Option<Selector> {
        LabelSelector::deserialize(self.spec.get(field)?).ok()?.try_into().ok()
    }

    fn obstacles(&self, installed: &Installed, objects: &[(Kind, &Labels)]) -> Obstacles {
        let mut obstacles = Obstacles::default();
        let (mut on_objects, mut on_namespace) = (Demands::default(), Demands::default());
        for (kind, labels) in objects {
            let (field, namespace_field) =
                (format!("{}Selector", kind.field()), format!("{}NamespaceSelector", kind.field()));
            // Without a selector it takes no object. Without one for namespaces, it looks only into its own.
            let takes_object = match self.selector(&field) {
                Some(selector) => on_objects.add(field, selector, labels),
                None => {
                    obstacles.fields.push(field);
                    false
                }
            };
            let takes_namespace = match self.selector(&namespace_field) {
                Some(selector) => {
                    on_namespace.add(namespace_field, selector, &installed.namespace_labels)
                }
                None if self.namespace == installed.namespace => true,
                None => {
                    obstacles.fields.push(namespace_field);
                    false
                }
            };
            if !(takes_object && takes_namespace) {
                obstacles.ignored.push(kind.name());
            }
        }
        match on_objects.changes(FIXED_ON_OBJECTS) {
            Some(changes) => obstacles.labels = changes,
            None => obstacles.fields.extend(on_objects.unmet_fields),
        }
        match on_namespace.changes(FIXED_ON_NAMESPACES) {
            Some(changes) => obstacles.namespace_labels = changes,
            None => obstacles.fields.extend(on_namespace.unmet_fields),
        }
        obstacles
    }
}

/// Selectors that one set of labels must satisfy together.
#[derive(Default)]
struct Demands {
    expressions: Vec<Expression>,
    unmet_keys: BTreeSet<String>,
    unmet_fields: Vec<String>,
}

fn key_of(expression: &Expression) -> &String {
    use Expression::*;
    let (In(key, _)
    | NotIn(key, _)
    | Equal(key, _)
    | NotEqual(key, _)
    | Exists(key)
    | DoesNotExist(key)) = expression;
    key
}

impl Demands {
    /// Returns whether the labels satisfy it as they are.
    fn add(&mut self, field: String, selector: Selector, labels: &Labels) -> bool {
        let is_met = selector.matches(labels);
        for expression in selector {
            if !expression.matches(labels) {
                self.unmet_keys.insert(key_of(&expression).clone());
            }
            self.expressions.push(expression);
        }
        if !is_met {
            self.unmet_fields.push(field);
        }
        is_met
    }

    fn changes(&self, fixed: &[&str]) -> Option<Changes> {
        let change = |key: &String| match fixed.contains(&&**key) {
            true => None,
            false => Some((key.clone(), self.value_for(key)?)),
        };
        self.unmet_keys.iter().map(change).collect()
    }

    fn value_for(&self, key: &String) -> Option<Option<String>> {
        let expressions = || self.expressions.iter().filter(|expression| key_of(expression) == key);
        let mut candidates = vec![None];
        for expression in expressions() {
            match expression {
                Expression::In(_, values) => candidates.extend(values.iter().cloned().map(Some)),
                Expression::Equal(_, value) => candidates.push(Some(value.clone())),
                _ => {}
            }
        }
        candidates.push(Some("true".to_owned()));
        candidates.into_iter().find(|value| {
            let labels = value.iter().map(|value| (key.clone(), value.clone())).collect();
            expressions().all(|expression| expression.matches(&labels))
        })
    }
}

/// A selector's words are anybody's who may make a Prometheus.
fn shell_word(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Helm splits a setting at these.
fn helm_escaped(text: &str, separators: &str) -> String {
    text.chars()
        .flat_map(|c| separators.contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

impl Obstacles {
    fn advice(&self, namespace: &str) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.fields.is_empty() {
            lines.push(format!(
                "No label would do: change its {} to take them from the namespace {namespace}.",
                listed(&self.fields)
            ));
        }
        if !self.labels.is_empty() {
            let flag = |(key, value): (&String, &Option<String>)| {
                let name = format!("prometheus.labels.{}", helm_escaped(key, r"\.,=["));
                match value {
                    Some(value) => format!(
                        "--set-string {}",
                        shell_word(&format!("{name}={}", helm_escaped(value, r"\,{")))
                    ),
                    None => format!("--set {}", shell_word(&format!("{name}=null"))),
                }
            };
            lines.push(format!(
                "Upgrade the release with: {}",
                Vec::from_iter(self.labels.iter().map(flag)).join(" ")
            ));
        }
        if !self.namespace_labels.is_empty() {
            let word = |(key, value): (&String, &Option<String>)| match value {
                Some(value) => shell_word(&format!("{key}={value}")),
                None => shell_word(&format!("{key}-")),
            };
            let words = Vec::from_iter(self.namespace_labels.iter().map(word)).join(" ");
            lines.push(format!("Run: kubectl label --overwrite namespace {namespace} -- {words}"));
        }
        lines
    }
}

#[derive(Debug)]
pub struct Verdict {
    pub has_passed: bool,
    /// The cluster has a Prometheus object.
    pub is_known: bool,
    pub lines: Vec<String>,
}

impl Verdict {
    pub fn of(installed: &Installed, prometheuses: &[Server], rulers: &[Server]) -> Self {
        let (mut lines, mut has_passed, mut objects) = (Vec::new(), true, Vec::new());
        if prometheuses.is_empty() {
            lines.push("The cluster has no Prometheus object, so whether anything scrapes the agents and alerts is not known.".to_owned());
        }
        for (kind, object) in
            [(Kind::PodMonitor, &installed.pod_monitor), (Kind::Rules, &installed.rules)]
        {
            let (name, switch) = (kind.name(), kind.switch());
            match object {
                Object::Off => lines.push(format!("{switch} is false, so {name} is left out.")),
                _ if prometheuses.is_empty() => {}
                Object::Missing => {
                    has_passed = false;
                    lines.push(format!("Alerts are off: the cluster has a Prometheus, and {name} was not made. Upgrade the release with: --set {switch}=true"));
                }
                Object::Labelled(labels) => {
                    let takes_it = |ruler: &&Server| {
                        kind == Kind::Rules
                            && ruler.obstacles(installed, &[(kind, labels)]).ignored.is_empty()
                    };
                    match rulers.iter().find(takes_it) {
                        Some(ruler) => {
                            lines.push(format!("The ThanosRuler {} selects {name}.", ruler.title()))
                        }
                        None => objects.push((kind, labels)),
                    }
                }
            }
        }

        // One Prometheus must take both: rules see only what their own has scraped.
        let nearest = prometheuses
            .iter()
            .map(|prometheus| (prometheus.title(), prometheus.obstacles(installed, &objects)))
            .min_by_key(|(_, obstacles)| {
                (obstacles.fields.len(), obstacles.namespace_labels.len(), obstacles.ignored.len())
            });
        match nearest {
            Some((title, obstacles)) if !obstacles.ignored.is_empty() => {
                has_passed = false;
                lines.push(format!(
                    "Alerts are off: the Prometheus {title} ignores {}.",
                    listed(&obstacles.ignored)
                ));
                lines.extend(obstacles.advice(&installed.namespace));
            }
            Some((title, _)) if !objects.is_empty() => {
                lines.push(format!(
                    "The Prometheus {title} selects {}.",
                    listed(objects.iter().map(|(kind, _)| kind.name()))
                ));
            }
            _ => {}
        }
        Self { has_passed, is_known: !prometheuses.is_empty(), lines }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn installed() -> Installed {
        let labels = || Object::Labelled(Labels::from([("release".into(), "stack".into())]));
        let namespace_labels =
            Labels::from([("kubernetes.io/metadata.name".into(), "ours".into())]);
        Installed {
            namespace: "ours".into(),
            namespace_labels,
            pod_monitor: labels(),
            rules: labels(),
        }
    }

    fn spec(objects: Value, namespaces: Value) -> Value {
        json!({
            "podMonitorSelector": objects, "podMonitorNamespaceSelector": namespaces,
            "ruleSelector": objects, "ruleNamespaceSelector": namespaces,
        })
    }

    fn label(key: &str, value: &str) -> Value {
        json!({"matchLabels": {key: value}})
    }

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    fn servers(specs: &[Value]) -> Vec<Server> {
        specs.iter().zip(["a", "b"]).map(|(spec, name)| Server::new("watch", name, spec)).collect()
    }

    #[track_caller]
    fn expect(verdict: Verdict, has_passed: bool, words: &str) {
        assert!(
            verdict.has_passed == has_passed && verdict.lines.join("\n").contains(words),
            "{verdict:?}"
        );
    }

    #[test]
    fn each_selector_is_met_or_gets_the_setting_that_meets_it() {
        let all = || json!({});
        for (objects, namespaces, has_passed, words) in [
            (all(), all(), true, "watch/a selects the PodMonitor and the PrometheusRule"),
            (
                label("release", "stack"),
                label("kubernetes.io/metadata.name", "ours"),
                true,
                "selects",
            ),
            (
                expression("team", "NotIn", &["x"]),
                expression("skip", "DoesNotExist", &[]),
                true,
                "selects",
            ),
            (
                label("release", "metrics"),
                all(),
                false,
                "with: --set-string prometheus.labels.release=metrics",
            ),
            (expression("release", "In", &["b", "c"]), all(), false, "prometheus.labels.release=b"),
            (
                expression("a.io/b", "Exists", &[]),
                all(),
                false,
                r"--set-string 'prometheus.labels.a\.io/b=true'",
            ),
            (
                expression("release", "NotIn", &["stack"]),
                all(),
                false,
                "--set prometheus.labels.release=null",
            ),
            (
                label("x", "';id,image.tag=1"),
                all(),
                false,
                r"'prometheus.labels.x='\'';id\,image.tag=1'",
            ),
            (
                label("app.kubernetes.io/instance", "x"),
                all(),
                false,
                "change its podMonitorSelector and ruleSelector",
            ),
            (Value::Null, all(), false, "change its podMonitorSelector and ruleSelector"),
            (
                all(),
                label("watched", "yes"),
                false,
                "kubectl label --overwrite namespace ours -- watched=yes",
            ),
            (
                all(),
                label("kubernetes.io/metadata.name", "x"),
                false,
                "change its podMonitorNamespaceSelector",
            ),
            (
                all(),
                Value::Null,
                false,
                "change its podMonitorNamespaceSelector and ruleNamespaceSelector",
            ),
        ] {
            expect(
                Verdict::of(&installed(), &servers(&[spec(objects, namespaces)]), &[]),
                has_passed,
                words,
            );
        }
        let beside_us = Server::new("ours", "a", &spec(all(), Value::Null));
        expect(Verdict::of(&installed(), &[beside_us], &[]), true, "ours/a selects");
    }

    #[test]
    fn advice_for_one_object_does_not_lose_the_other() {
        let mut spec = spec(label("release", "stack"), json!({}));
        spec["ruleSelector"] = label("release", "other");
        expect(
            Verdict::of(&installed(), &servers(&[spec]), &[]),
            false,
            "ignores the PrometheusRule.\nNo label would do: change its ruleSelector to",
        );
    }

    #[test]
    fn of_several_one_is_enough_and_the_nearest_is_advised() {
        let elsewhere = spec(json!({}), label("platform", "true"));
        let with =
            |release| servers(&[elsewhere.clone(), spec(label("release", release), json!({}))]);
        expect(Verdict::of(&installed(), &with("stack"), &[]), true, "watch/b selects");
        expect(Verdict::of(&installed(), &with("metrics"), &[]), false, "watch/b ignores");
    }

    #[test]
    fn rules_count_only_where_the_metrics_are_or_in_a_thanos_ruler() {
        let scrapes = json!({"podMonitorSelector": {}, "podMonitorNamespaceSelector": {}});
        let evaluates = json!({"ruleSelector": {}, "ruleNamespaceSelector": {}});
        expect(
            Verdict::of(&installed(), &servers(&[scrapes.clone(), evaluates.clone()]), &[]),
            false,
            "ignores the PrometheusRule",
        );
        expect(
            Verdict::of(&installed(), &servers(&[scrapes]), &servers(&[evaluates])),
            true,
            "ThanosRuler watch/a selects the PrometheusRule",
        );
    }

    #[test]
    fn what_is_off_on_purpose_is_said_and_what_is_missing_fails() {
        let prometheus = servers(&[spec(label("release", "metrics"), json!({}))]);
        let off = Installed { pod_monitor: Object::Off, rules: Object::Off, ..installed() };
        expect(Verdict::of(&off, &prometheus, &[]), true, "prometheus.rules.enabled is false");
        let missing = Installed { rules: Object::Missing, ..off };
        expect(
            Verdict::of(&missing, &prometheus, &[]),
            false,
            "--set prometheus.rules.enabled=true",
        );
        expect(Verdict::of(&missing, &[], &[]), true, "no Prometheus object");
    }
}
