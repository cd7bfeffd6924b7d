//! Fetches the slice of the API that bears on the objects of one question.

use std::collections::BTreeSet;
use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim as Claim, Pod};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, StorageClass, VolumeAttachment};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource};
use mountscope_core::cluster::NO_SLOT;
use mountscope_core::input::cluster::{ClusterView, Question, Stage, Subject, Table, Work};
use mountscope_core::input::workload::{self, PodState, PodVolume};
use mountscope_core::remote::name::Resource as Asked;
use mountscope_core::remote::objects::{self, Objects};
use mountscope_core::remote::slice::{Answer, Slice, Waited};
use mountscope_core::words::listed;
use serde::de::DeserializeOwned;

use super::Remote;
use crate::cluster::client::if_allowed;
use crate::cluster::details::{Fetcher, readable};
use crate::cluster::inquiry::Inquirer;
use crate::cluster::node;
use crate::cluster::reduce::Row;
use crate::cluster::reduce::drivers::Census;

const MAX_SUBJECTS: usize = 50;
/// How many nodes are read though nothing waits, and nothing says that they are lost.
const MAX_NODES_IN_PASSING: usize = 3;
/// Of those that have a Lease of the sidecar's name, which tenants can make.
const MAX_NAMESPACES: usize = 4;

/// A slice that is being fetched.
struct Fetch<'a> {
    remote: &'a Remote,
    slice: Slice,
    /// What the user may not read.
    unread: Vec<String>,
}

/// Most pods of a cluster give no row.
fn is_removal(row: &ClusterView) -> bool {
    use ClusterView as Is;
    matches!(
        row,
        Is::Pod { pod: None, .. }
            | Is::Volume { volume: None, .. }
            | Is::Controller { pod: None, .. }
            | Is::Privileged { plugins: None, .. }
    )
}

/// Adds what a pod shows of the drivers.
pub(super) fn count_pod(census: &mut Census, pod: &Pod, rows: &mut Vec<ClusterView>) {
    for row in census.rows(&pod.key(), Some(pod)).into_iter().filter(|row| !is_removal(row)) {
        // A list has a namespace's pods in a row.
        let is_news = rows.iter().rfind(|known| matches!(known, ClusterView::Privileged { .. }))
            != Some(&row);
        rows.extend(is_news.then_some(row));
    }
}

/// Only a list of all attachments finds those of a volume that no pod uses.
fn may_be_left_attached(objects: &Objects) -> bool {
    objects.pv.is_some() || (objects.is_volume && !objects.pods.iter().any(|pod| pod.is_ready))
}

impl Fetch<'_> {
    fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.slice.rows.iter().filter_map(|row| {
            if let ClusterView::Pod { pod: Some(pod), .. } = row { Some(&pod.stage) } else { None }
        })
    }

    fn has_claim_without_provisioner(&self) -> bool {
        self.slice.rows.iter().any(|row| match row {
            ClusterView::Claim { claim: Some(claim), .. } => {
                claim.request.as_ref().is_some_and(|it| matches!(it.work, Work::Bind(_)))
            }
            _ => false,
        })
    }

    /// Those of the user's objects, with their PVs, and the attachments and nodes that have been fetched for them.
    fn subjects(&self, ours: &[Subject]) -> Vec<Subject> {
        let pvs = self.pvs(ours);
        let mut subjects = BTreeSet::from_iter(
            ours.iter().cloned().chain(pvs.iter().cloned().map(Subject::Volume)),
        );
        for row in &self.slice.rows {
            match row {
                ClusterView::Attachment { pv, name, attachment: Some(attachment) }
                    if pvs.contains(pv) =>
                {
                    subjects.extend([
                        Subject::Attachment { pv: pv.clone(), name: name.clone() },
                        Subject::Node(attachment.node.clone()),
                    ]);
                }
                _ => {}
            }
        }
        subjects.into_iter().collect()
    }

    fn pvs(&self, ours: &[Subject]) -> BTreeSet<String> {
        let of_row = |row: &ClusterView| match row {
            ClusterView::Claim { name, claim: Some(claim) }
                if ours.contains(&Subject::Claim(name.clone())) =>
            {
                Some(claim.pv.clone())
            }
            _ => None,
        };
        let named = ours.iter().filter_map(|subject| {
            if let Subject::Volume(pv) = subject { Some(pv.clone()) } else { None }
        });
        self.slice.rows.iter().filter_map(of_row).chain(named).filter(|pv| !pv.is_empty()).collect()
    }

    /// Adds the objects that `is_wanted`. They are all of the `table` that bear on the question.
    async fn list<K>(
        &mut self,
        (api, fields): (Api<K>, &str),
        table: Option<Table>,
        is_wanted: impl Fn(&K) -> bool,
    ) -> Result<()>
    where
        K: Row + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let rows = &mut self.slice.rows;
        let take = |object: K| {
            rows.extend(is_wanted(&object).then(|| object.reduced()).filter(|row| !is_removal(row)))
        };
        let outcome = self.remote.kubernetes.list(api, fields, take).await;
        let is_allowed = readable(outcome, &K::plural(&()), &mut self.unread)?.is_some();
        rows.extend(table.filter(|_| is_allowed).map(ClusterView::Listed));
        Ok(())
    }

    fn all<K: Resource<DynamicType = ()>>(&self) -> (Api<K>, &'static str) {
        (Api::all(self.remote.kubernetes.client.clone()), "")
    }

    async fn get<K>(&mut self, names: impl IntoIterator<Item = String>) -> Result<bool>
    where
        K: Row + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            let Some(found) = readable(
                self.remote.kubernetes.get::<K>(&name).await,
                &K::plural(&()),
                &mut self.unread,
            )?
            else {
                return Ok(false);
            };
            self.slice.rows.extend(found.map(|object| object.reduced()));
        }
        Ok(true)
    }

    fn missing_nodes(&self) -> Vec<String> {
        let (mut wanted, mut known) = (BTreeSet::new(), BTreeSet::new());
        for row in &self.slice.rows {
            match row {
                ClusterView::Pod { pod: Some(pod), .. } => wanted.insert(pod.node.clone()),
                ClusterView::Attachment { attachment: Some(it), .. } => {
                    wanted.insert(it.node.clone())
                }
                ClusterView::Node { name, .. } => known.insert(name.clone()),
                _ => continue,
            };
        }
        wanted.difference(&known).cloned().collect()
    }

    async fn add_nodes(&mut self) -> Result<()> {
        let missing = self.missing_nodes();
        if missing.len() > MAX_SUBJECTS {
            return self.list::<Node>(self.all(), Some(Table::Nodes), |_| true).await;
        }
        let is_whole = self.get::<Node>(missing).await?;
        self.slice.rows.extend(is_whole.then_some(ClusterView::Listed(Table::Nodes)));
        Ok(())
    }

    /// All that the user's objects wait for or are held by, but for the drivers' pods.
    async fn add_surroundings(&mut self, objects: &Objects, ours: &[Subject]) -> Result<()> {
        let kubernetes = &self.remote.kubernetes;
        self.list::<StorageClass>(self.all(), Some(Table::Classes), |_| true).await?;
        self.list::<CSIDriver>(self.all(), Some(Table::Drivers), |_| true).await?;
        let pvs = self.pvs(ours);
        if self.has_claim_without_provisioner() {
            self.list::<PersistentVolume>(self.all(), Some(Table::Volumes), |_| true).await?;
        } else {
            self.get::<PersistentVolume>(pvs.iter().take(MAX_SUBJECTS).cloned()).await?;
        }
        let lacks_slot = self.stages().any(|stage| matches!(stage, Stage::Unscheduled { message, .. } if message.contains(NO_SLOT)));
        let may_be_attached = may_be_left_attached(objects)
            || !self.slice.lost_nodes().is_empty()
            || self.stages().any(|stage| matches!(stage, Stage::Waiting { .. }));
        let is_ours = |it: &VolumeAttachment| {
            it.spec.source.persistent_volume_name.as_ref().is_some_and(|pv| pvs.contains(pv))
        };
        if lacks_slot || (may_be_attached && !pvs.is_empty()) {
            self.list(self.all(), None, |it| lacks_slot || is_ours(it)).await?;
        }
        let namespaces: Vec<String> = objects.namespaces().into_iter().cloned().collect();
        for namespace in &namespaces {
            let uses_ours = |pod: &Pod| {
                node::claims_of(pod)
                    .keys()
                    .any(|name| objects.claims.iter().any(|claim| claim.name == *name))
            };
            self.list::<Claim>((kubernetes.api(Some(namespace)), ""), Some(Table::Claims), |_| {
                true
            })
            .await?;
            self.list((kubernetes.api(Some(namespace)), ""), None, uses_ours).await?;
        }
        self.add_nodes().await?;
        let lost = self.slice.lost_nodes();
        if lacks_slot || !lost.is_empty() {
            self.list(self.all(), None, |it: &VolumeAttachment| lost.contains(&it.spec.node_name))
                .await?;
            self.list::<Claim>(self.all(), None, |_| true).await?;
        }
        let on_lost = lost.iter().map(|node| format!("spec.nodeName={node}"));
        for fields in if lacks_slot { vec![String::new()] } else { on_lost.collect() } {
            self.list::<Pod>((kubernetes.api(None), &fields), None, |_| true).await?;
        }
        Ok(())
    }

    async fn add_controllers(&mut self, namespace: Option<&str>) -> Result<()> {
        let (kubernetes, mut census, rows) =
            (&self.remote.kubernetes, Census::default(), &mut self.slice.rows);
        let take = |pod: Pod| count_pod(&mut census, &pod, rows);
        let outcome = kubernetes.list(kubernetes.api(namespace), "", take).await;
        if namespace.is_some() {
            return if_allowed(outcome).map(drop);
        }
        let is_allowed = readable(outcome, "the drivers' pods", &mut self.unread)?.is_some();
        rows.extend(is_allowed.then_some(ClusterView::Listed(Table::Controllers)));
        Ok(())
    }

    async fn answer(&mut self, subjects: &[Subject], fetcher: &Fetcher) -> Result<()> {
        self.slice.subjects.clear();
        for Question { subject, wanted } in
            self.slice.questions(subjects.to_vec()).into_iter().take(MAX_SUBJECTS)
        {
            let mut details = fetcher.details(&wanted).await?;
            details.unread.extend(self.unread.iter().cloned());
            self.slice.subjects.push(Answer { subject, details, log: Vec::new() });
        }
        Ok(())
    }

    fn lacks_controller(&self) -> bool {
        let view = self.slice.view();
        let mut examined =
            self.slice.subjects.iter().filter_map(|answer| self.slice.examine(&view, answer));
        examined.any(|it| {
            it.task()
                .is_some_and(|task| !task.driver.is_empty() && task.deployment.replicas.is_empty())
        })
    }

    /// A Lease says where to look, which spares a list of all the cluster's pods.
    async fn find_controllers(&mut self, subjects: &[Subject], fetcher: &Fetcher) -> Result<()> {
        if !self.lacks_controller() {
            return Ok(());
        }
        let leases =
            self.slice.subjects.iter().flat_map(|answer| answer.details.leases.iter().flatten());
        for namespace in BTreeSet::from_iter(leases.map(|lease| lease.namespace.clone()))
            .iter()
            .take(MAX_NAMESPACES)
        {
            self.add_controllers(Some(namespace)).await?;
        }
        if self.lacks_controller() {
            self.add_controllers(None).await?;
        }
        self.answer(subjects, fetcher).await
    }
}

fn subjects_of(objects: &Objects) -> Vec<Subject> {
    let is_snapshot = objects.other.as_ref().is_some_and(|other| other.resource == Asked::Snapshot);
    let of_row = |row: &ClusterView| match row {
        ClusterView::Snapshot { name, .. } => Some(Subject::Snapshot(name.clone())),
        _ if is_snapshot => None,
        ClusterView::Claim { name, .. } => Some(Subject::Claim(name.clone())),
        ClusterView::Pod { name, pod: Some(_) } => Some(Subject::Pod(name.clone())),
        ClusterView::Volume { name, .. } => Some(Subject::Volume(name.clone())),
        ClusterView::Node { name, .. } => Some(Subject::Node(name.clone())),
        ClusterView::Attachment { pv, name, .. } => {
            Some(Subject::Attachment { pv: pv.clone(), name: name.clone() })
        }
        _ => None,
    };
    objects.rows.iter().filter_map(of_row).collect()
}

impl Remote {
    /// With what could not be read. If the objects are all bound and started, it asks only for their nodes.
    /// `lost` has the nodes that are reported as lost.
    pub(super) async fn slice(
        &self,
        objects: &Objects,
        lost: BTreeSet<String>,
    ) -> Result<(Slice, Vec<String>)> {
        let time = Timestamp::now().as_second().unsigned_abs();
        let slice = Slice { time, rows: objects.rows.clone(), ..Slice::default() };
        let (mut fetch, ours) =
            (Fetch { remote: self, slice, unread: Vec::new() }, subjects_of(objects));
        let waits = |fetch: &Fetch| {
            !fetch.slice.questions(ours.clone()).is_empty()
                || fetch.stages().any(|it| matches!(it, Stage::Waiting { .. }))
        };
        // A pod on a lost node can still be called ready.
        let mut nodes = fetch.missing_nodes();
        if nodes.len() > MAX_NODES_IN_PASSING {
            nodes.retain(|node| lost.contains(node));
        }
        fetch.get::<Node>(nodes).await?;
        let mut caveats = Vec::new();
        if waits(&fetch) || !fetch.slice.lost_nodes().is_empty() || may_be_left_attached(objects) {
            fetch.add_surroundings(objects, &ours).await?;
            let (subjects, fetcher) =
                (fetch.subjects(&ours), Fetcher::new(self.kubernetes.clone()));
            fetch.answer(&subjects, &fetcher).await?;
            fetch.find_controllers(&subjects, &fetcher).await?;
            caveats.extend(self.read_controllers_logs(&mut fetch.slice).await);
        }
        let unread: BTreeSet<&String> =
            fetch.slice.subjects.iter().flat_map(|answer| &answer.details.unread).collect();
        if !unread.is_empty() {
            caveats.push(format!(
                "You may not read {}. Someone who may can get a more exact cause.",
                listed(unread)
            ));
        }
        if fetch.slice.subjects.len() >= MAX_SUBJECTS {
            caveats.push(format!("Only the first {MAX_SUBJECTS} objects that wait were examined."));
        }
        let mut slice = fetch.slice;
        caveats.extend(self.read_crashes(objects, &mut slice).await?);
        Ok((slice, caveats))
    }

    /// None, if the user may not list all pods.
    pub(super) async fn plugins_on(&self, node: &str) -> Result<Vec<workload::Pod>> {
        let (kubernetes, mut plugins) = (&self.kubernetes, Vec::new());
        let take =
            |pod: Pod| plugins.extend(Some(node::summary(&pod)).filter(|pod| pod.plugin.is_some()));
        let fields = format!("spec.nodeName={node}");
        if_allowed(kubernetes.list(kubernetes.api(None), &fields, take).await)?;
        Ok(plugins)
    }

    /// What an agent would ask about a pod that waits on its node.
    pub(super) async fn waited(
        &self,
        pod: &objects::Pod,
        objects: &Objects,
        slice: &Slice,
    ) -> Result<Option<Waited>> {
        let (kubernetes, namespace) = (&self.kubernetes, &pod.summary.namespace);
        if pod.summary.state != PodState::Waiting || pod.node.is_empty() {
            return Ok(None);
        }
        let mut volumes =
            if objects.is_volume { Vec::new() } else { pod.summary.volumes().to_vec() };
        for claim in &objects.claims {
            let Some(names_in_pod) = pod.names_in_pod.get(&claim.name).cloned() else { continue };
            let by_claim = PodVolume {
                name: claim.pv.clone(),
                claim: claim.name.clone(),
                ..PodVolume::default()
            };
            let found = if_allowed(node::look_up_claim(kubernetes, namespace, &claim.name).await)?;
            volumes.push(PodVolume { names_in_pod, ..found.flatten().unwrap_or(by_claim) });
        }
        let summary = workload::Pod { volumes: Some(volumes), ..pod.summary.clone() };
        let inquirer = Inquirer::new(kubernetes.clone(), pod.node.clone());
        let Some(inquiries) = if_allowed(inquirer.about(&summary, &[]).await)? else {
            return Ok(None);
        };
        let csi_node = if_allowed(kubernetes.get::<CSINode>(&pod.node).await)?.flatten();
        let registered = csi_node
            .map(|it| it.spec.drivers.into_iter().map(|driver| driver.name).collect::<Vec<_>>());
        let lacks_a_driver = registered.as_ref().is_some_and(|names| {
            summary.volumes().iter().any(|volume| !names.contains(&volume.driver))
        });
        let plugins = if lacks_a_driver { self.plugins_on(&pod.node).await? } else { Vec::new() };
        let age = std::time::Duration::from_secs(slice.time.saturating_sub(pod.scheduled));
        Ok(Some(Waited {
            pod: summary,
            node: pod.node.clone(),
            age,
            inquiries,
            registered,
            plugins,
        }))
    }
}
