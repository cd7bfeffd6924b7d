//! Answers away from the node, with read-only rights.
//!
//! The reporters' snapshots say which incidents are open and who reported each. The evidence is in
//! that reporter's log, so no agent has to serve it and nobody has to exec into one.

mod agents;
mod container_logs;
mod explain;
mod index;
mod logs;
mod objects;
mod posts;
mod slice;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::remote::open::drop_calls_for_claims;
use tokio::sync::OnceCell;

pub use self::agents::{Coverage, some_of};
use self::index::Line;
use self::posts::Posts;
use crate::cluster::client::{Kubernetes, if_allowed};

const USUAL_NAMESPACE: &str = "mountscope";
/// The chart makes this ClusterRole when it is installed elsewhere. No tenant can write one.
const LOCATION: (&str, &str) = ("mountscope-location", "mountscope/namespace");

pub struct Remote {
    pub kubernetes: Kubernetes,
    home: OnceCell<String>,
}

impl Remote {
    pub fn new(kubernetes: Kubernetes, agent_namespace: Option<String>) -> Self {
        Self { kubernetes, home: OnceCell::new_with(agent_namespace) }
    }

    /// mountscope's own namespace. Pods and snapshots in any other could be a tenant's.
    pub async fn home(&self) -> Result<&str> {
        let find = async || {
            let role = if_allowed(self.kubernetes.get::<ClusterRole>(LOCATION.0).await)?.flatten();
            let named = role.and_then(|role| role.annotations().get(LOCATION.1).cloned());
            anyhow::Ok(named.unwrap_or_else(|| USUAL_NAMESPACE.to_owned()))
        };
        Ok(self.home.get_or_try_init(find).await?)
    }

    fn namespace<'a>(&'a self, given: Option<&'a str>) -> &'a str {
        given.unwrap_or(self.kubernetes.client.default_namespace())
    }

    /// The open incidents of one namespace or of all, without their evidence. There is a caveat
    /// unless they are known to be all.
    pub async fn incidents(&self, namespace: Option<&str>) -> Result<api::Explanation> {
        let is_wanted = |event: &api::Event| {
            let own_namespace = event.volume.as_ref().map(|names| &*names.namespace);
            namespace.is_none() || own_namespace == namespace
        };
        let mut seen = BTreeSet::new();
        let (mut lines, caveats) = match self.whole_index(is_wanted).await? {
            Some((mut lines, caveats)) => {
                lines.retain(|line| seen.insert(line.event.incident.clone()));
                (lines, caveats)
            }
            None => self.posted_incidents(namespace).await?,
        };
        lines.retain(|line| Kind::is_open(&line.event.kind));
        let mut events = lines.into_iter().map(|line| line.event).collect();
        drop_calls_for_claims(&mut events);
        Ok(api::Explanation { events, caveats, ..Default::default() })
    }

    async fn posted_incidents(&self, namespace: Option<&str>) -> Result<(Vec<Line>, Vec<String>)> {
        let (home, mut posts) = (self.home().await?, Posts::default());
        let mut caveats = vec![format!(
            "You may not read the index of incidents (it was looked for in the namespace {home}), so this is read from Kubernetes Events. They can lag or be missing, and whoever may write Events in a namespace can change its rows."
        )];
        if !self.read_posts(&mut posts, (namespace, ""), |_| true).await? {
            let only = self.namespace(namespace);
            if namespace.is_some()
                || !self.read_posts(&mut posts, (Some(only), ""), |_| true).await?
            {
                bail!(
                    "you may list neither ConfigMaps in the namespace {home} nor Events in {only}: give your own namespace with -n, or mountscope's with --agent-namespace"
                );
            }
            caveats.push(format!(
                "You may not list Events in all namespaces, so this covers only {only}."
            ));
        }
        let (mut lines, mut seen) = (self.current(posts, None).await?, BTreeSet::new());
        lines.retain(|Line { event, .. }| {
            let namespace = event.volume.as_ref().map(|names| names.namespace.clone());
            Kind::is_open(&event.kind) && seen.insert((namespace, event.incident.clone()))
        });
        Ok((lines, caveats))
    }
}
