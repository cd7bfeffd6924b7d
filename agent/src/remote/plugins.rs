//! Finds the drivers' pods for `doctor`. In a large cluster, a DaemonSet stands for its pods while all is well.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::Selector;
use mountscope_core::doctor::{Node, Plugins};
use mountscope_core::input::cluster::{ClusterView, Container, STARTING, Table, Traits};

use super::agents::node_of;
use super::installation::Fetch;
use super::slice::count_pod;
use crate::cluster::client::if_allowed;
use crate::cluster::reduce::drivers::{Census, controller, node_plugin};
use crate::cluster::reduce::manifest::plugin_view;
use crate::cluster::reduce::{self, Row};

const WHAT: (&str, bool) = ("the drivers' plugins and sidecars", true);
/// Up to this many nodes, all pods are read within seconds.
const SMALL_CLUSTER: usize = 100;
/// Of the nodes whose pods are read one node at a time, and of the namespaces that only a Lease points to.
const MAX_SINGLE: usize = 50;

/// The DaemonSet of a node plugin.
pub(super) struct Set {
    namespace: String,
    selector: String,
    traits: Traits,
    desired: usize,
    ready: usize,
    has_sidecars: bool,
}

impl Fetch<'_> {
    fn add_pod(&self, census: &mut Census, pod: &Pod) {
        let found = &mut *self.found.borrow_mut();
        count_pod(census, pod, &mut found.slice.rows);
        let Some((plugin, spec)) = node_plugin(pod)
            .zip(pod.spec.as_ref())
            .filter(|_| pod.metadata.deletion_timestamp.is_none())
        else {
            return;
        };
        let manifest = plugin_view(spec);
        let at = found
            .plugins
            .iter()
            .position(|known| (&known.traits, &known.manifest) == (&plugin.traits, &manifest))
            .unwrap_or_else(|| {
                found.plugins.push(Plugins {
                    traits: plugin.traits,
                    manifest,
                    ..Plugins::default()
                });
                found.plugins.len() - 1
            });
        let is_starting = reduce::created(pod) + STARTING > found.slice.time
            && !plugin.broken.as_ref().is_some_and(Container::has_failed);
        if !node_of(pod).is_empty() {
            found.plugins[at].pods.insert(node_of(pod).to_owned(), (pod.key(), plugin.broken));
            found.plugins[at].starting.extend(is_starting.then(|| node_of(pod).to_owned()));
        }
    }

    async fn add_pods(
        &self,
        census: &mut Census,
        namespace: Option<&str>,
        (labels, fields): (&str, &str),
    ) -> Result<()> {
        let kubernetes = &self.remote.kubernetes;
        kubernetes
            .list_labelled(kubernetes.api(namespace), labels, fields, |pod| {
                self.add_pod(census, &pod)
            })
            .await
    }

    /// The DaemonSets' templates, and the other pods of their namespaces and of those with a sidecar's Lease.
    pub(super) async fn pods_by_namespace(&self) -> Result<Option<(Vec<Set>, Census)>> {
        let (kubernetes, mut census, mut sets) =
            (&self.remote.kubernetes, Census::default(), Vec::new());
        let take = |set: DaemonSet| {
            let (spec, status) =
                (set.spec.clone().unwrap_or_default(), set.status.clone().unwrap_or_default());
            let mut pod =
                Pod { metadata: set.metadata.clone(), spec: spec.template.spec, status: None };
            pod.metadata.labels = spec.template.metadata.and_then(|metadata| metadata.labels);
            let Some((plugin, selector)) = node_plugin(&pod)
                .zip(Selector::try_from(spec.selector).ok())
                .filter(|_| status.desired_number_scheduled > 0)
            else {
                return;
            };
            let [desired, ready] = [status.desired_number_scheduled, status.number_ready]
                .map(|count| count.unsigned_abs() as usize);
            sets.push(Set {
                namespace: set.namespace().unwrap_or_default(),
                selector: selector.to_string(),
                traits: plugin.traits,
                desired,
                ready,
                has_sidecars: controller(&pod).is_some(),
            });
            // A template is no replica of a controller, and runs on no node.
            pod.status.get_or_insert_default().phase = Some("Succeeded".to_owned());
            pod.spec.get_or_insert_default().node_name = None;
            self.add_pod(&mut census, &pod);
        };
        if !self.note::<DaemonSet>(kubernetes.list(kubernetes.api(None), "", take).await, WHAT)? {
            return Ok(None);
        }
        let mut namespaces = BTreeSet::from_iter(
            sets.iter().map(|set| set.namespace.clone()).chain(["kube-system".to_owned()]),
        );
        let leases = {
            let found = self.found.borrow();
            let view = found.slice.view();
            Vec::from_iter(
                found
                    .promised_jobs()
                    .into_iter()
                    .map(|(driver, job)| view.wanted_for_job(&driver, job).lease),
            )
        };
        let with_lease = if_allowed(self.fetcher.prepare_for_jobs(&leases).await)?;
        for namespace in with_lease.into_iter().flatten() {
            namespaces.extend((namespaces.len() < MAX_SINGLE).then_some(namespace));
        }
        for namespace in &namespaces {
            if !self.note::<Pod>(
                self.add_pods(&mut census, Some(namespace), ("!pod-template-generation", "")).await,
                WHAT,
            )? {
                return Ok(None);
            }
        }
        for set in sets.iter().filter(|set| set.has_sidecars) {
            let (api, params) = (
                kubernetes.api::<Pod>(Some(&set.namespace)),
                kube::api::ListParams::default().labels(&set.selector).limit(MAX_SINGLE as u32),
            );
            kubernetes
                .read(api.list(&params))
                .await?
                .iter()
                .for_each(|pod| self.add_pod(&mut census, pod));
        }
        self.add_row(ClusterView::Listed(Table::Controllers));
        Ok(Some((sets, census)))
    }

    /// Returns whether the user may read them.
    pub(super) async fn pods(&self, nodes: Option<&BTreeMap<String, Node>>) -> Result<bool> {
        if nodes.is_some_and(|nodes| nodes.len() <= SMALL_CLUSTER) {
            let is_allowed = self
                .note::<Pod>(self.add_pods(&mut Census::default(), None, ("", "")).await, WHAT)?;
            self.add_row(is_allowed.then_some(ClusterView::Listed(Table::Controllers)));
            return Ok(is_allowed);
        }
        let Some(((sets, mut census), nodes)) = self.pods_by_namespace().await?.zip(nodes) else {
            return Ok(false);
        };
        let unsettled = nodes.values().filter(|node| !node.is_up || node.is_new).count();
        let (drivers, mut single) = (
            BTreeSet::from_iter(nodes.values().flat_map(|node| &node.registered)),
            BTreeSet::new(),
        );
        for set in &sets {
            let its_drivers =
                Vec::from_iter(drivers.iter().filter(|driver| set.traits.names_driver(driver)));
            let is_served =
                |node: &Node| its_drivers.iter().any(|driver| node.registered.contains(**driver));
            if set.desired
                > set.ready.min(nodes.values().filter(|node| is_served(node)).count()) + unsettled
            {
                self.add_pods(&mut census, Some(&set.namespace), (&set.selector, "")).await?;
            } else {
                single.extend(
                    nodes
                        .iter()
                        .filter(|(_, node)| node.is_up && !node.is_reserved && !is_served(node))
                        .map(|(name, _)| name),
                );
            }
        }
        for node in single.into_iter().take(MAX_SINGLE) {
            self.add_pods(&mut census, None, ("", &format!("spec.nodeName={node}"))).await?;
        }
        Ok(true)
    }
}
