//! Finds mountscope's own pods, and the nodes that have none.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};

use super::Remote;
use crate::cluster::client::if_allowed;
use crate::cluster::node::is_ready;
use crate::cluster::reduce::created;

/// Only their metadata is read, and before anything else fills the memory.
const NODES_PAGE: u32 = 2500;

pub fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

/// How many nodes should have an agent, and how many have one that is ready.
#[derive(Clone, Copy)]
pub struct Coverage {
    pub wanted: usize,
    pub ready: usize,
}

impl Remote {
    /// `None` if the user may not list them.
    pub(super) async fn list_ours<K>(
        &self,
        component: &str,
        fields: &str,
        take: impl FnMut(K),
    ) -> Result<Option<()>>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
        K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        let api = self.kubernetes.api(Some(self.home().await?));
        let labels =
            format!("app.kubernetes.io/name=mountscope,app.kubernetes.io/component={component}");
        if_allowed(self.kubernetes.list_labelled(api, &labels, fields, take).await)
    }

    /// The pod that reports on a node, or with "" on the cluster. The outer `None` is a refusal.
    pub(super) async fn reporter_of(&self, node: &str) -> Result<Option<Option<Pod>>> {
        let (component, fields) = match node {
            "" => ("cluster", String::new()),
            _ => ("agent", format!("spec.nodeName={node}")),
        };
        let mut pods: Vec<Pod> = Vec::new();
        let allowed = self.list_ours(component, &fields, |pod| pods.push(pod)).await?;
        let best = pods.into_iter().max_by_key(|pod| (is_ready(pod), pod.creation_timestamp()));
        Ok(allowed.map(|()| best))
    }

    /// `None` if the user may not see it.
    pub async fn coverage(&self) -> Result<Option<Coverage>> {
        let mut coverage = Coverage { wanted: 0, ready: 0 };
        let add = |set: DaemonSet| {
            let status = set.status.unwrap_or_default();
            coverage.wanted += usize::try_from(status.desired_number_scheduled).unwrap_or_default();
            coverage.ready += usize::try_from(status.number_ready).unwrap_or_default();
        };
        Ok(self.list_ours("agent", "", add).await?.map(|()| coverage))
    }

    /// The nodes that have an agent pod, and whether it is ready.
    pub(super) async fn agents(&self) -> Result<BTreeMap<String, bool>> {
        let mut agents = BTreeMap::new();
        let add = |pod: Pod| *agents.entry(node_of(&pod).to_owned()).or_default() |= is_ready(&pod);
        self.list_ours("agent", "", add).await?;
        // A pod that has not been scheduled.
        agents.remove("");
        Ok(agents)
    }

    /// The one that the agents run, if the user may see it.
    pub async fn own_image(&self) -> Result<Option<String>> {
        let mut image = None;
        let take = |set: DaemonSet| {
            image =
                set.spec.and_then(|spec| spec.template.spec?.containers.into_iter().next()?.image)
        };
        self.list_ours("agent", "", take).await?;
        Ok(image)
    }

    /// Each with its zone, and when it was created. `None` if the user may not list them.
    pub(super) async fn nodes(&self) -> Result<Option<BTreeMap<String, (String, u64)>>> {
        let mut names = BTreeMap::new();
        let add = |node: PartialObjectMeta<Node>| {
            let zone =
                node.labels().get("topology.kubernetes.io/zone").cloned().unwrap_or_default();
            names.insert(node.name_any(), (zone, created(&node)));
        };
        let list = self.kubernetes.list_in_pages(
            Api::all(self.kubernetes.client.clone()),
            ("", ""),
            NODES_PAGE,
            add,
        );
        Ok(if_allowed(list.await)?.map(|()| names))
    }

    /// Empty if the user may not list nodes.
    pub async fn nodes_without_ready_agent(&self) -> Result<BTreeSet<String>> {
        let (agents, nodes) = (self.agents().await?, self.nodes().await?.unwrap_or_default());
        Ok(nodes.into_keys().filter(|node| agents.get(node) != Some(&true)).collect())
    }
}
