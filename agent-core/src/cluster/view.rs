//! The cluster's claims, attachments, nodes and waiting pods, as the watches have them.

use std::collections::{BTreeMap, BTreeSet};

use crate::input::cluster::{Attachment, Claim, ClusterView, Subject, Table, WaitingPod};
use crate::input::workload::Object;
use crate::time::Moment;

/// Of claims, and of attachments.
const MAX_VOLUMES: usize = 100_000;
const MAX_PODS: usize = 20_000;
pub(super) const MAX_NODES: usize = 20_000;

pub(super) struct Attached {
    pub attachment: Attachment,
    /// When its node was first missed.
    pub orphaned: Option<Moment>,
}

#[derive(Default)]
pub(super) struct View {
    claims: BTreeMap<String, Claim>,
    /// By PV and name. The rows are boxed, as a B-tree's nodes are half empty.
    attachments: BTreeMap<(String, String), Box<Attached>>,
    nodes: BTreeSet<String>,
    has_dropped_nodes: bool,
    pods: BTreeMap<String, WaitingPod>,
    /// The PVs of each waiting pod's claims, and the same pairs the other way round.
    pvs_of_pod: BTreeMap<String, BTreeSet<String>>,
    pods_of_pv: BTreeSet<(String, String)>,
    listed: BTreeSet<Table>,
    is_reachable: bool,
}

/// Returns whether there was room.
fn set<K: Ord, V>(table: &mut BTreeMap<K, V>, key: K, row: Option<V>, limit: usize) -> bool {
    table.remove(&key);
    let has_room = row.is_none() || table.len() < limit;
    if let Some(row) = row.filter(|_| has_room) {
        table.insert(key, row);
    }
    has_room
}

impl View {
    /// Pods only add to what is said, so nothing waits for them.
    pub fn is_current(&self) -> bool {
        let needed = [Table::Claims, Table::Attachments, Table::Nodes];
        self.is_reachable && needed.into_iter().all(|table| self.is_listed(table))
    }

    pub fn is_news(&self, change: &ClusterView) -> bool {
        match change {
            ClusterView::Claim { name, claim } => self.claim(name) != claim.as_ref(),
            ClusterView::Attachment { pv, name, attachment } => {
                self.attachment(pv, name).map(|row| &row.attachment) != attachment.as_ref()
            }
            ClusterView::Node { name, exists } => self.nodes.contains(name) != *exists,
            ClusterView::Pod { name, pod } => self.pod(name) != pod.as_ref(),
            ClusterView::Reachable(is_reachable) => self.is_reachable != *is_reachable,
            _ => true,
        }
    }

    pub fn set_reachable(&mut self, is_reachable: bool) {
        self.is_reachable = is_reachable;
    }

    pub fn is_listed(&self, table: Table) -> bool {
        self.listed.contains(&table)
    }

    pub fn begin_list(&mut self, table: Table) {
        self.listed.remove(&table);
        self.has_dropped_nodes &= table != Table::Nodes;
    }

    pub fn end_list(&mut self, table: Table) {
        self.listed.insert(table);
    }

    pub fn set_claim(&mut self, name: String, claim: Option<Claim>) -> bool {
        set(&mut self.claims, name, claim, MAX_VOLUMES)
    }

    pub fn set_attachment(
        &mut self,
        key: (String, String),
        attachment: Option<Attachment>,
        now: Moment,
    ) -> bool {
        let row = attachment.map(|attachment| {
            let before = self.attachments.get(&key).and_then(|row| row.orphaned);
            let is_orphan = self.knows_all_nodes() && !self.nodes.contains(&attachment.node);
            Box::new(Attached { attachment, orphaned: before.or(is_orphan.then_some(now)) })
        });
        set(&mut self.attachments, key, row, MAX_VOLUMES)
    }

    pub fn set_node(&mut self, name: String, exists: bool) -> bool {
        self.nodes.remove(&name);
        if exists && self.nodes.len() >= MAX_NODES {
            self.has_dropped_nodes = true;
            return false;
        }
        self.nodes.extend(exists.then_some(name));
        true
    }

    pub fn set_pod(&mut self, name: String, pod: Option<WaitingPod>) -> bool {
        set(&mut self.pods, name, pod, MAX_PODS)
    }

    fn knows_all_nodes(&self) -> bool {
        self.is_listed(Table::Nodes) && !self.has_dropped_nodes
    }

    /// Returns the attachments whose nodes have gone or come back.
    pub fn find_orphans(&mut self, now: Moment) -> Vec<Subject> {
        let (knows_all_nodes, mut changed) = (self.knows_all_nodes(), Vec::new());
        for ((pv, name), row) in &mut self.attachments {
            row.orphaned = match (self.nodes.contains(&row.attachment.node), row.orphaned) {
                (true, Some(_)) => None,
                (false, None) if knows_all_nodes => Some(now),
                _ => continue,
            };
            changed.push(Subject::Attachment { pv: pv.clone(), name: name.clone() });
        }
        changed
    }

    /// Follows the pod's claims to their PVs. Returns those for which it has begun or ceased to wait.
    pub fn link_pod(&mut self, name: &str) -> Vec<String> {
        let mut pvs = BTreeSet::new();
        if let Some(pod) = self.pod(name).filter(|pod| self.nodes.contains(&pod.node)) {
            for claim in &pod.claims {
                let claim = self.claim(&format!("{}/{claim}", pod.object.namespace));
                pvs.extend(claim.map(|claim| claim.pv.clone()).filter(|pv| !pv.is_empty()));
            }
        }
        let before = self.pvs_of_pod.remove(name).unwrap_or_default();
        let changed: Vec<String> = before.symmetric_difference(&pvs).cloned().collect();
        for pv in &changed {
            let pair = (pv.clone(), name.to_owned());
            if !self.pods_of_pv.remove(&pair) {
                self.pods_of_pv.insert(pair);
            }
        }
        if !pvs.is_empty() {
            self.pvs_of_pod.insert(name.to_owned(), pvs);
        }
        changed
    }

    pub fn claim(&self, name: &str) -> Option<&Claim> {
        self.claims.get(name)
    }

    pub fn attachment(&self, pv: &str, name: &str) -> Option<&Attached> {
        self.attachments.get(&(pv.to_owned(), name.to_owned())).map(Box::as_ref)
    }

    pub fn pod(&self, name: &str) -> Option<&WaitingPod> {
        self.pods.get(name)
    }

    pub fn pods_where(&self, is_wanted: impl Fn(&WaitingPod) -> bool) -> Vec<String> {
        self.pods.iter().filter(|(_, pod)| is_wanted(pod)).map(|(name, _)| name.clone()).collect()
    }

    pub fn pods_of_claim(&self, claim: &str) -> Vec<String> {
        let (namespace, claim) = claim.split_once('/').unwrap_or_default();
        let rest = self.pods.range(format!("{namespace}/")..);
        let neighbours = rest.take_while(|(_, pod)| pod.object.namespace == namespace);
        let users = neighbours.filter(|(_, pod)| pod.claims.iter().any(|name| name == claim));
        users.map(|(name, _)| name.clone()).collect()
    }

    pub fn pods_of_pv(&self, pv: &str) -> impl Iterator<Item = &String> {
        let rest = self.pods_of_pv.range((pv.to_owned(), String::new())..);
        rest.take_while(move |(other, _)| other == pv).map(|(_, pod)| pod)
    }

    /// With their names.
    pub fn attachments_of(&self, pv: &str) -> impl Iterator<Item = (&String, &Attachment)> {
        let rest = self.attachments.range((pv.to_owned(), String::new())..);
        rest.take_while(move |((other, _), _)| other == pv)
            .map(|((_, name), row)| (name, &row.attachment))
    }

    /// A pod whose node has an attachment of its own is not held up by another's.
    fn lacks_attachment(&self, pod: &WaitingPod, pv: &str) -> bool {
        !self.attachments_of(pv).any(|(_, it)| it.node == pod.node && it.deleted.is_none())
    }

    pub fn blocked_by(&self, pv: &str) -> impl Iterator<Item = &Object> {
        let pods = self.pods_of_pv(pv).filter_map(|name| self.pod(name));
        pods.filter(move |pod| self.lacks_attachment(pod, pv)).map(|pod| &pod.object)
    }

    /// Each of the pod's PVs that is attached only elsewhere, and that node.
    pub fn held_elsewhere(&self, name: &str) -> BTreeSet<(String, String)> {
        let mut held = BTreeSet::new();
        let Some((pod, pvs)) = self.pod(name).zip(self.pvs_of_pod.get(name)) else { return held };
        for pv in pvs.iter().filter(|pv| self.lacks_attachment(pod, pv)) {
            let elsewhere = self.attachments_of(pv).filter(|(_, it)| it.node != pod.node);
            held.extend(elsewhere.map(|(_, attachment)| (pv.clone(), attachment.node.clone())));
        }
        held
    }

    /// All that could be waiting.
    pub fn subjects(&self) -> Vec<Subject> {
        let claims = self.claims.iter().filter(|(_, claim)| claim.request.is_some());
        let deleted = self.attachments.iter().filter(|(_, row)| row.attachment.deleted.is_some());
        let attachments = deleted
            .map(|((pv, name), _)| Subject::Attachment { pv: pv.clone(), name: name.clone() });
        claims.map(|(name, _)| Subject::Claim(name.clone())).chain(attachments).collect()
    }

    pub fn drivers(&self) -> BTreeSet<&String> {
        let requests = self.claims.values().filter_map(|claim| claim.request.as_ref());
        let attachers = self.attachments.values().map(|row| &row.attachment.driver);
        requests.map(|request| &request.provisioner).chain(attachers).collect()
    }
}
