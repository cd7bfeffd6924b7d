//! Lists the cluster's incidents.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Namespace, Node};
use k8s_openapi::api::storage::v1::CSIDriver;
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::remote::name::Name;
use mountscope_core::remote::open::drop_calls_for_claims;
use mountscope_core::remote::{Question, context};

use super::Remote;
use super::index::{Line, Wanted};
use super::logs::Logs;
use super::posts::Posts;
use crate::clock::unix_now;
use crate::cluster::client::if_allowed;

/// Each takes a pass over all nodes.
const MAX_WITH_REACH: usize = 64;

#[derive(Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub node: Option<String>,
    pub driver: Option<String>,
}

impl Filter {
    pub fn allows(&self, names: Option<&api::Volume>, node: &str) -> bool {
        let is = |wanted: &Option<String>, found: Option<&str>| {
            wanted.is_none() || wanted.as_deref() == found
        };
        is(&self.namespace, names.map(|names| &*names.namespace))
            && is(&self.driver, names.map(|names| &*names.driver))
            && is(&self.node, Some(node))
    }
}

#[derive(Default)]
pub struct Listing {
    /// Without their evidence. The first of each cause and driver has its reach.
    pub lines: Vec<Line>,
    /// There is one unless the lines are known to be all.
    pub caveats: Vec<String>,
    /// The reporters that report now, where the index says so.
    pub reporting: Option<BTreeSet<String>>,
}

impl Remote {
    /// A caveat for each name that the cluster does not have, so that a typing error is not taken for good news.
    pub async fn unknown_names(&self, filter: &Filter) -> Result<Vec<String>> {
        let (kubernetes, mut unknown) = (&self.kubernetes, Vec::new());
        if let Some(name) = &filter.namespace
            && if_allowed(kubernetes.get::<Namespace>(name).await)? == Some(None)
        {
            unknown.push(format!("The cluster has no namespace {name}."));
        }
        if let Some(name) = &filter.node
            && if_allowed(kubernetes.get::<Node>(name).await)? == Some(None)
        {
            unknown.push(format!("The cluster has no node {name}."));
        }
        if let Some(name) = &filter.driver
            && if_allowed(kubernetes.get::<CSIDriver>(name).await)? == Some(None)
        {
            unknown.push(format!("The cluster has no CSIDriver {name}."));
        }
        Ok(unknown)
    }

    /// Those that are open, the oldest first.
    pub async fn incidents(&self, filter: &Filter) -> Result<Listing> {
        let line = |event: &api::Event| {
            Kind::is_open(&event.kind) && filter.allows(event.volume.as_ref(), &event.node)
        };
        let driver = |name: &str| filter.driver.as_ref().is_none_or(|wanted| wanted == name);
        let Some(index) = self
            .whole_index(Wanted { line: &line, driver: Some(&driver), ..Wanted::default() })
            .await?
        else {
            let mut listing = self.posted_incidents(filter.namespace.as_deref()).await?;
            listing.lines.retain(|it| line(&it.event));
            return Ok(listing);
        };
        let caveats = [index.gaps.clone(), index.caveats()].concat();
        let reporting =
            Some(index.reporters(|head| head.is_fresh()).into_iter().cloned().collect());
        let (mut lines, mut seen, mut told) = (index.lines, BTreeSet::new(), BTreeSet::new());
        lines.retain(|line| seen.insert(line.event.incident.clone()));
        drop_calls_for_claims(&mut lines, |line| &line.event);
        lines.sort_by(|a, b| a.event.since.cmp(&b.event.since));
        for Line { event, .. } in &mut lines {
            let driver = event.volume.as_ref().map(|names| names.driver.clone());
            if told.len() < MAX_WITH_REACH && told.insert((event.cause.clone(), driver)) {
                event.reach = context::reach(&index.fleet, event, unix_now()).unwrap_or_default();
            }
        }
        Ok(Listing { lines, caveats, reporting })
    }

    /// Those that have ended since then, from the reporters' logs.
    pub async fn ended_incidents(&self, filter: &Filter, since: &str) -> Result<api::Explanation> {
        let question = Question {
            name: Name::new("", None),
            all_namespaces: true,
            node: filter.node.clone(),
            since: since.to_owned(),
            for_bundle: false,
        };
        let logs = self.read_logs(&question, Vec::new(), Logs::default()).await?;
        let (mut events, mut caveats) = (logs.search.events(), Vec::from_iter(logs.caveats));
        events.retain(|event| {
            event.kind == Kind::Resolved.to_string()
                && *event.time >= *since
                && filter.allows(event.volume.as_ref(), &event.node)
        });
        caveats.extend(logs.search.has_overflowed.then(|| {
            "The logs have too many incidents, so the oldest are left out. Give --node.".to_owned()
        }));
        Ok(api::Explanation { events, caveats, ..Default::default() })
    }

    pub(super) async fn posted_incidents(&self, namespace: Option<&str>) -> Result<Listing> {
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
        drop_calls_for_claims(&mut lines, |line| &line.event);
        lines.sort_by(|a, b| a.event.since.cmp(&b.event.since));
        Ok(Listing { lines, caveats, reporting: None })
    }
}
