//! Fetches what `doctor` examines.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Debug;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, NodeSelectorTerm, PersistentVolume};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, StorageClass, VolumeAttachment};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Resource, ResourceExt};
use mountscope_core::doctor::{Installation, JobState, Node, Unread};
use mountscope_core::input::cluster::{ClusterView, Details, Question, Subject, Table};
use mountscope_core::input::survey::NodeReport;
use mountscope_core::remote::slice::Answer;
use serde::de::DeserializeOwned;

use super::Remote;
use super::index::{Index, Wanted};
use crate::clock::unix_now;
use crate::cluster::client::if_allowed;
use crate::cluster::details::{Fetcher, selector};
use crate::cluster::migration;
use crate::cluster::reduce::{self, Row};

const AT_ONCE: usize = 8;
const MAX_LOGS: usize = 32;
const MAX_ORPHANS: usize = 1000;
/// A node's plugins register within this of its becoming Ready, in seconds.
const SETTLING: u64 = 120;

pub(super) struct Fetch<'a> {
    pub remote: &'a Remote,
    pub fetcher: Fetcher,
    pub found: RefCell<Installation>,
}

/// A bound PV, as far as it can clash with another.
struct Bound {
    name: String,
    namespace: String,
    /// It is for one node, or its claim's deletion destroys the volume.
    is_exclusive: bool,
}

fn matches(term: &NodeSelectorTerm, labels: &BTreeMap<String, String>) -> bool {
    term.match_expressions.iter().flatten().all(|it| {
        let is_listed = || {
            labels
                .get(&it.key)
                .is_some_and(|value| it.values.iter().flatten().any(|wanted| wanted == value))
        };
        match &*it.operator {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "DoesNotExist" => !labels.contains_key(&it.key),
            _ => labels.contains_key(&it.key),
        }
    })
}

impl Fetch<'_> {
    /// `false` if the user lacks the right, which is then noted. `what` goes unchecked without it.
    pub fn note<K: Resource<DynamicType = ()>>(
        &self,
        outcome: Result<()>,
        (what, is_essential): (&str, bool),
    ) -> Result<bool> {
        let is_allowed = if_allowed(outcome)?.is_some();
        let unread = Unread {
            what: what.to_owned(),
            right: format!("list {}", K::plural(&())),
            is_essential,
        };
        self.found.borrow_mut().unread.extend((!is_allowed).then_some(unread));
        Ok(is_allowed)
    }

    async fn list<K>(&self, need: (&str, bool), take: impl FnMut(K)) -> Result<bool>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let kubernetes = &self.remote.kubernetes;
        self.note::<K>(kubernetes.list(Api::all(kubernetes.client.clone()), "", take).await, need)
    }

    pub fn add_row(&self, row: impl Into<Option<ClusterView>>) {
        self.found.borrow_mut().slice.rows.extend(row.into());
    }

    async fn drivers(&self) -> Result<()> {
        let classes = self.list(("what the classes need", true), |class: StorageClass| {
            self.add_row(class.reduced())
        });
        let drivers = self.list(("which drivers are installed", true), |driver: CSIDriver| {
            self.add_row(driver.reduced());
            self.found
                .borrow_mut()
                .drivers
                .insert(driver.name_any(), driver.spec.attach_required != Some(false));
        });
        let (has_classes, has_drivers) = tokio::try_join!(classes, drivers)?;
        self.add_row(has_classes.then_some(ClusterView::Listed(Table::Classes)));
        self.add_row(has_drivers.then_some(ClusterView::Listed(Table::Drivers)));
        let kubernetes = &self.remote.kubernetes;
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "snapshot.storage.k8s.io",
            "v1",
            "VolumeSnapshotClass",
        ));
        let take = |class: DynamicObject| {
            self.found
                .borrow_mut()
                .with_snapshots
                .extend(class.data["driver"].as_str().map(str::to_owned))
        };
        // A cluster need not have that resource.
        let _ =
            kubernetes.list(Api::all_with(kubernetes.client.clone(), &resource), "", take).await;
        Ok(())
    }

    async fn nodes(&self) -> Result<Option<BTreeMap<String, Node>>> {
        const WHAT: (&str, bool) = ("whether each node has its plugins", true);
        let (nodes, now) = (RefCell::new(BTreeMap::<String, Node>::new()), unix_now());
        let of_nodes = self.list(WHAT, |node: core::Node| {
            let ready_since = reduce::readiness(&node)
                .filter(|ready| ready.status == "True")
                .map(|ready| ready.last_transition_time.as_ref().map_or(0, reduce::seconds));
            let mut nodes = nodes.borrow_mut();
            let entry = nodes.entry(node.name_any()).or_default();
            entry.is_up = ready_since.is_some()
                && node.labels().get("kubernetes.io/os").is_none_or(|os| os == "linux");
            entry.is_new = ready_since.is_some_and(|since| since + SETTLING > now);
            entry.is_reserved = reduce::taints(&node)
                .any(|taint| taint.effect != "PreferNoSchedule")
                || node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
            entry.labels = node.metadata.labels.unwrap_or_default();
        });
        let mut registered = Vec::new();
        let of_drivers = self.list(WHAT, |node: CSINode| {
            for driver in &node.spec.drivers {
                self.found
                    .borrow_mut()
                    .topology
                    .entry(driver.name.clone())
                    .or_default()
                    .extend(driver.topology_keys.iter().flatten().cloned());
            }
            registered.push((
                node.name_any(),
                node.spec.drivers.into_iter().map(|driver| driver.name).collect(),
            ));
        });
        let is_whole = tokio::try_join!(of_nodes, of_drivers)? == (true, true);
        let mut nodes = nodes.into_inner();
        for (name, drivers) in registered {
            nodes.entry(name).and_modify(|node| node.registered = drivers);
        }
        Ok(is_whole.then_some(nodes))
    }

    async fn orphans(&self, nodes: &BTreeMap<String, Node>) -> Result<()> {
        let mut subjects = Vec::new();
        let take = |it: VolumeAttachment| {
            if !nodes.contains_key(&it.spec.node_name) && subjects.len() < MAX_ORPHANS {
                self.add_row(it.reduced());
                let pv = it.spec.source.persistent_volume_name.clone().unwrap_or_default();
                subjects.push((
                    it.spec.attacher.clone(),
                    Subject::Attachment { pv, name: it.name_any() },
                ));
            }
        };
        self.list(("attachments to nodes that are gone", false), take).await?;
        self.add_row(ClusterView::Listed(Table::Nodes));
        let mut told = BTreeSet::new();
        for (driver, subject) in subjects {
            // Only the first of each driver is described.
            let question = told
                .insert(driver)
                .then(|| self.found.borrow().slice.questions(vec![subject.clone()]).pop())
                .flatten();
            let details = match question {
                Some(Question { wanted, .. }) => self.fetcher.details(&wanted).await?,
                None => Details::default(),
            };
            self.found.borrow_mut().slice.subjects.push(Answer {
                subject,
                details,
                log: Vec::new(),
            });
        }
        Ok(())
    }

    async fn volumes(&self, nodes: Option<&BTreeMap<String, Node>>) -> Result<()> {
        let (mut by_handle, mut has_node) = (BTreeMap::<_, Vec<Bound>>::new(), HashMap::new());
        let take = |pv: PersistentVolume| {
            let found = &mut *self.found.borrow_mut();
            let Some((driver, handle)) = migration::driver_and_handle(&pv) else {
                return found
                    .others
                    .extend(pv.annotations().get("pv.kubernetes.io/provisioned-by").cloned());
            };
            let Some(spec) = pv.spec.as_ref().filter(|_| {
                pv.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
            }) else {
                return;
            };
            let terms = spec
                .node_affinity
                .as_ref()
                .and_then(|affinity| affinity.required.as_ref())
                .map_or(&[][..], |required| &required.node_selector_terms);
            let wanted = Vec::from_iter(terms.iter().map(selector)).join(" or ");
            let fits = || {
                terms.is_empty()
                    || nodes.is_none_or(|nodes| {
                        nodes
                            .values()
                            .any(|node| terms.iter().any(|term| matches(term, &node.labels)))
                    })
            };
            if !*has_node.entry(wanted.clone()).or_insert_with(fits) {
                found
                    .volumes
                    .entry(driver.clone())
                    .or_default()
                    .stranded
                    .entry(wanted)
                    .or_default()
                    .push(pv.name_any());
            }
            let is_exclusive =
                spec.access_modes.iter().flatten().all(|mode| mode.starts_with("ReadWriteOnce"))
                    || spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete");
            let namespace = spec
                .claim_ref
                .as_ref()
                .and_then(|claim| claim.namespace.clone())
                .unwrap_or_default();
            by_handle
                .entry((driver, handle))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(Bound { name: pv.name_any(), namespace, is_exclusive });
        };
        self.list(("two PVs of one volume, and volumes that no node can have", false), take)
            .await?;
        for ((driver, _), pvs) in by_handle.into_iter().filter(|(_, pvs)| pvs.len() > 1) {
            // A share is rightly given to several namespaces, with a PV for each.
            if pvs.iter().any(|pv| pv.is_exclusive)
                || BTreeSet::from_iter(pvs.iter().map(|pv| &pv.namespace)).len() < pvs.len()
            {
                self.found
                    .borrow_mut()
                    .volumes
                    .entry(driver)
                    .or_default()
                    .twins
                    .push(pvs.into_iter().map(|pv| pv.name).collect());
            }
        }
        Ok(())
    }

    /// Only that, in a number of requests that does not grow with the nodes.
    pub async fn controller_of(mut self, driver: &str) -> Result<Installation> {
        self.found.get_mut().only_driver = Some(driver.to_owned());
        self.pods_by_namespace().await?;
        Ok(Installation { plugins: Vec::new(), ..self.jobs(false).await? })
    }

    /// Unless `is_thorough`, it reads no log, and reviews a sidecar's rights only if a telling one is denied.
    async fn jobs(self, is_thorough: bool) -> Result<Installation> {
        let (mut found, remote) = (self.found.into_inner(), self.remote);
        let (view, fetcher, now) = (&found.slice.view(), &self.fetcher, found.slice.time);
        let ask = async |(driver, job): (String, _)| {
            let mut wanted = view.wanted_for_job(&driver, job);
            let rights = std::mem::take(&mut wanted.rights);
            let mut details = fetcher.details(&wanted).await?;
            if !is_thorough {
                fetcher.review(&view.telling_rights(&rights, &details, now), &mut details).await?;
            }
            if is_thorough || !details.denied.is_empty() {
                fetcher.review(&rights, &mut details).await?;
            }
            anyhow::Ok(JobState { details, driver, job, log: Vec::new() })
        };
        found.jobs =
            stream::iter(found.promised_jobs()).map(ask).buffered(AT_ONCE).try_collect().await?;
        for what in BTreeSet::from_iter(found.jobs.iter().flat_map(|state| &state.details.unread)) {
            let (what, right) = if what == "Leases" {
                ("whether the sidecars have leaders", "list leases")
            } else {
                ("the sidecars' rights", "create subjectaccessreviews, which changes nothing")
            };
            found.unread.push(Unread {
                what: what.to_owned(),
                right: right.to_owned(),
                is_essential: false,
            });
        }
        let examined = Vec::from_iter(
            found
                .jobs
                .iter()
                .filter(|_| is_thorough)
                .map(|it| view.examine_job((&it.driver, it.job), &it.details, &[], now)),
        );
        let mut sources = Vec::from_iter(
            examined
                .iter()
                .enumerate()
                .flat_map(|(at, it)| it.logs_wanted().into_iter().map(move |source| (at, source))),
        );
        // A container that has crashed says most, and a plugin least.
        sources.sort_by_key(|(at, source)| {
            (!source.is_previous, examined[*at].logs_wanted()[0] != *source)
        });
        let examined = &examined;
        let reads = stream::iter(sources.into_iter().take(MAX_LOGS))
            .map(async |(at, source)| (at, remote.sift(&examined[at], &source, now).await));
        for (at, (lines, failure)) in reads.buffered(AT_ONCE).collect::<Vec<_>>().await {
            found.jobs[at].log.extend(lines);
            found.skipped.extend(failure.filter(|_| found.skipped.is_empty()));
        }
        Ok(found)
    }
}

impl Remote {
    fn fetch(&self, driver: Option<&str>) -> Fetch<'_> {
        let mut found =
            Installation { only_driver: driver.map(str::to_owned), ..Installation::default() };
        found.slice.time = unix_now();
        Fetch {
            remote: self,
            fetcher: Fetcher::new(self.kubernetes.clone()),
            found: RefCell::new(found),
        }
    }

    /// With the agents' index, if the user may read that.
    pub async fn installation(
        &self,
        driver: Option<&str>,
    ) -> Result<(Installation, Option<Index>)> {
        let (fetch, mut reports) = (self.fetch(driver), BTreeMap::new());
        let mut report = |node: &str, report: &NodeReport| {
            drop(reports.insert(node.to_owned(), report.for_doctor()))
        };
        let index = self.whole_index(Wanted { report: Some(&mut report), ..Wanted::default() });
        let (_, nodes, index) = tokio::try_join!(fetch.drivers(), fetch.nodes(), index)?;
        let (has_pods, ()) =
            tokio::try_join!(fetch.pods(nodes.as_ref()), fetch.volumes(nodes.as_ref()))?;
        if let Some(nodes) = &nodes {
            fetch.orphans(nodes).await?;
        }
        fetch.found.borrow_mut().nodes = nodes.filter(|_| has_pods);
        let mut installation = Installation { reports, ..fetch.jobs(true).await? };
        self.read_plugins_logs(&mut installation).await;
        Ok((installation, index))
    }

    pub(super) async fn drivers_and_classes(&self) -> Result<Fetch<'_>> {
        let fetch = self.fetch(None);
        fetch.drivers().await?;
        Ok(fetch)
    }
}
