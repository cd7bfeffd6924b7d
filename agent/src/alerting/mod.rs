//! Whether a Prometheus takes the chart's PodMonitor and rules. One that does not says nothing.

mod verdict;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};

pub use self::verdict::Verdict;
use self::verdict::{Installed, Object, Server};
use crate::cluster::client::Kubernetes;

const GROUP: &str = "monitoring.coreos.com";

#[derive(clap::Args)]
pub struct Flags {
    /// Also fail unless a Prometheus object selects the PodMonitor and the PrometheusRule named below
    #[arg(long)]
    pub check_alerts: bool,
    /// The chart's PodMonitor [default: it is turned off]
    #[arg(long, value_name = "NAME", requires = "check_alerts")]
    pod_monitor: Option<String>,
    /// The chart's PrometheusRule [default: it is turned off]
    #[arg(long, value_name = "NAME", requires = "check_alerts")]
    prometheus_rule: Option<String>,
}

/// The Prometheus Operator's kinds, as far as the cluster has them.
struct Operator<'a> {
    kubernetes: &'a Kubernetes,
    plurals: BTreeMap<String, String>,
}

impl<'a> Operator<'a> {
    /// Anyone may ask this, so a cluster without the operator needs no rights.
    async fn discover(kubernetes: &'a Kubernetes) -> Result<Self> {
        let request = async {
            match kubernetes.client.list_api_group_resources(&format!("{GROUP}/v1")).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
                answer => answer.map(|list| list.resources),
            }
        };
        let mut resources = kubernetes.read(request).await?;
        resources.retain(|resource| !resource.name.contains('/'));
        let plurals =
            resources.into_iter().map(|resource| (resource.kind, resource.name)).collect();
        Ok(Self { kubernetes, plurals })
    }

    fn resource(&self, kind: &str) -> Option<ApiResource> {
        Some(ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(GROUP, "v1", kind),
            self.plurals.get(kind)?,
        ))
    }

    /// The oldest first, as the chart prefers them.
    async fn servers(&self, kind: &str) -> Result<Vec<Server>> {
        let mut objects: Vec<DynamicObject> = Vec::new();
        if let Some(resource) = self.resource(kind) {
            let api = Api::all_with(self.kubernetes.client.clone(), &resource);
            self.kubernetes.list(api, "", |object| objects.push(object)).await?;
        }
        objects.sort_by_key(ResourceExt::creation_timestamp);
        let server = |object: &DynamicObject| {
            Server::new(
                &object.namespace().unwrap_or_default(),
                &object.name_any(),
                &object.data["spec"],
            )
        };
        Ok(objects.iter().map(server).collect())
    }

    async fn object(&self, kind: &str, namespace: &str, name: Option<&str>) -> Result<Object> {
        let Some(name) = name else { return Ok(Object::Off) };
        let Some(resource) = self.resource(kind) else { return Ok(Object::Missing) };
        let api = Api::<DynamicObject>::namespaced_with(
            self.kubernetes.client.clone(),
            namespace,
            &resource,
        );
        let found = self.kubernetes.read(api.get_opt(name)).await?;
        Ok(found.map_or(Object::Missing, |object| Object::Labelled(object.labels().clone())))
    }
}

/// For the objects that a chart has made in the namespace, whatever its release is called.
pub async fn check_installed(kubernetes: &Kubernetes, namespace: &str) -> Result<Verdict> {
    let operator = Operator::discover(kubernetes).await?;
    let mut names = [None, None];
    for (kind, name) in ["PodMonitor", "PrometheusRule"].into_iter().zip(&mut names) {
        if let Some(resource) = operator.resource(kind) {
            let api = Api::<DynamicObject>::namespaced_with(
                kubernetes.client.clone(),
                namespace,
                &resource,
            );
            kubernetes
                .list_labelled(api, "app.kubernetes.io/name=mountscope", "", |object| {
                    *name = object.metadata.name
                })
                .await?;
        }
    }
    let [pod_monitor, prometheus_rule] = names;
    let is_made = pod_monitor.is_some() && prometheus_rule.is_some();
    let verdict =
        check(kubernetes, namespace, &Flags { check_alerts: true, pod_monitor, prometheus_rule })
            .await?;
    Ok(Verdict { is_known: verdict.is_known && is_made, ..verdict })
}

pub async fn check(kubernetes: &Kubernetes, namespace: &str, flags: &Flags) -> Result<Verdict> {
    let verdict = async {
        let operator = Operator::discover(kubernetes).await?;
        let (prometheuses, rulers) =
            (operator.servers("Prometheus").await?, operator.servers("ThanosRuler").await?);
        let mut installed = Installed {
            namespace: namespace.to_owned(),
            namespace_labels: BTreeMap::new(),
            pod_monitor: operator
                .object("PodMonitor", namespace, flags.pod_monitor.as_deref())
                .await?,
            rules: operator
                .object("PrometheusRule", namespace, flags.prometheus_rule.as_deref())
                .await?,
        };
        if !prometheuses.is_empty() {
            let found = kubernetes.get::<Namespace>(namespace).await?;
            installed.namespace_labels =
                found.and_then(|namespace| namespace.metadata.labels).unwrap_or_default();
        }
        anyhow::Ok(Verdict::of(&installed, &prometheuses, &rulers))
    };
    verdict.await.context("cannot tell whether the alerts are on (the value prometheus.discover=false skips this check)")
}
