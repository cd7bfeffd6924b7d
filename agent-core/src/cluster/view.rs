//! The cluster's objects as they were last seen, and how they refer to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use strum::VariantArray;

use crate::input::cluster::{
    Attachment, Claim, Class, ClusterView, ControllerPod, Node, Pod, Snapshot, Stage, Subject,
    Table, Traits, Volume,
};
use crate::time::Moment;

/// Of claims, of attachments, and of pods with claims.
const MAX_VOLUMES: usize = 100_000;
/// Of each other kind.
pub(super) const MAX_ROWS: usize = 20_000;

/// The rows are boxed, as a B-tree's nodes are half empty. Its key is shared with the indexes.
pub(super) type Rows<T> = BTreeMap<Arc<str>, Box<T>>;

pub(super) struct Attached {
    pub attachment: Attachment,
    /// When its node was first missed.
    pub orphaned: Option<Moment>,
}

#[derive(Default)]
pub struct View {
    pub(super) claims: Rows<Claim>,
    pub(super) volumes: Rows<Volume>,
    /// By `PV/NAME`.
    attachments: Rows<Attached>,
    pub(super) nodes: Rows<Node>,
    pub(super) pods: Rows<Pod>,
    pub(super) snapshots: Rows<Snapshot>,
    pub(super) classes: Rows<Class>,
    pub(super) drivers: Rows<()>,
    pub(super) controllers: Rows<ControllerPod>,
    pub(super) privileged: Rows<Vec<Traits>>,
    /// By the hash of a PV's name, and of a claim's.
    claim_of_pv: BTreeMap<u64, Arc<str>>,
    pods_of_claim: BTreeSet<(u64, Arc<str>)>,
    listed: BTreeSet<Table>,
    /// A row did not fit, so the absence of one proves nothing.
    overflowed: BTreeSet<Table>,
    is_reachable: bool,
}

fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

/// Returns whether there was room.
fn set<T>(table: &mut Rows<T>, key: impl Into<Arc<str>>, row: Option<T>, limit: usize) -> bool {
    let key = key.into();
    table.remove(&key);
    let has_room = row.is_none() || table.len() < limit;
    if let Some(row) = row.filter(|_| has_room) {
        table.insert(key, row.into());
    }
    has_room
}

pub(super) fn get<'a, T>(table: &'a Rows<T>, key: &str) -> Option<&'a T> {
    table.get(key).map(Box::as_ref)
}

/// The rows whose keys go on from `first` with a slash, by the rest of their keys.
pub(super) fn within<'a, T>(
    table: &'a Rows<T>,
    first: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> + use<'a, T> {
    let prefix = format!("{first}/");
    let rest = table.range::<Arc<str>, _>(Arc::from(&*prefix)..);
    rest.map_while(move |(key, row)| Some((key.strip_prefix(&prefix)?, &**row)))
}

pub(super) fn namespace_of(name: &str) -> &str {
    name.split('/').next().unwrap_or_default()
}

/// As `namespace/name`.
pub(super) fn claims_of(name: &str, pod: &Pod) -> Vec<String> {
    pod.claims.iter().map(|claim| format!("{}/{claim}", namespace_of(name))).collect()
}

impl View {
    pub(super) fn is_current(&self) -> bool {
        self.is_reachable && !self.is_listing()
    }

    /// A cluster need not have snapshots, so nothing else waits for them.
    pub(super) fn is_listing(&self) -> bool {
        Table::VARIANTS
            .iter()
            .any(|table| *table != Table::Snapshots && !self.listed.contains(table))
    }

    /// Whether an object that is not in the table does not exist.
    pub(super) fn is_whole(&self, table: Table) -> bool {
        self.listed.contains(&table) && !self.overflowed.contains(&table)
    }

    pub(super) fn is_news(&self, change: &ClusterView) -> bool {
        use ClusterView as Is;
        match change {
            Is::Claim { name, claim } => self.claim(name) != claim.as_ref(),
            Is::Volume { name, volume } => get(&self.volumes, name) != volume.as_ref(),
            Is::Attachment { pv, name, attachment } => {
                self.attachment(pv, name).map(|row| &row.attachment) != attachment.as_ref()
            }
            Is::Node { name, node } => self.node(name) != node.as_ref(),
            Is::Pod { name, pod } => self.pod(name) != pod.as_ref(),
            Is::Snapshot { name, snapshot } => get(&self.snapshots, name) != snapshot.as_ref(),
            Is::Class { name, class } => self.class(name) != class.as_ref(),
            Is::Driver { name, exists } => self.drivers.contains_key(&**name) != *exists,
            Is::Controller { name, pod } => get(&self.controllers, name) != pod.as_ref(),
            Is::Privileged { namespace, plugins } => {
                get(&self.privileged, namespace) != plugins.as_ref()
            }
            Is::Reachable(is_reachable) => self.is_reachable != *is_reachable,
            Is::Listing(_) | Is::Listed(_) | Is::Details { .. } => true,
        }
    }

    /// Returns whether there was room.
    pub fn apply(&mut self, change: ClusterView, now: Moment) -> bool {
        use ClusterView as Is;
        let (table, has_room) = match change {
            Is::Claim { name, claim } => (Table::Claims, self.set_claim(name.into(), claim)),
            Is::Pod { name, pod } => (Table::Pods, self.set_pod(name.into(), pod)),
            Is::Attachment { pv, name, attachment } => {
                let row = attachment.map(|attachment| {
                    let before = self.attachment(&pv, &name).and_then(|row| row.orphaned);
                    let is_orphan =
                        self.is_whole(Table::Nodes) && self.node(&attachment.node).is_none();
                    Attached { attachment, orphaned: before.or(is_orphan.then_some(now)) }
                });
                (
                    Table::Attachments,
                    set(&mut self.attachments, format!("{pv}/{name}"), row, MAX_VOLUMES),
                )
            }
            Is::Volume { name, volume } => {
                (Table::Volumes, set(&mut self.volumes, name, volume, MAX_ROWS))
            }
            Is::Node { name, node } => (Table::Nodes, set(&mut self.nodes, name, node, MAX_ROWS)),
            Is::Snapshot { name, snapshot } => {
                (Table::Snapshots, set(&mut self.snapshots, name, snapshot, MAX_ROWS))
            }
            Is::Class { name, class } => {
                (Table::Classes, set(&mut self.classes, name, class, MAX_ROWS))
            }
            Is::Driver { name, exists } => {
                (Table::Drivers, set(&mut self.drivers, name, exists.then_some(()), MAX_ROWS))
            }
            Is::Controller { name, pod } => {
                (Table::Controllers, set(&mut self.controllers, name, pod, MAX_ROWS))
            }
            Is::Privileged { namespace, plugins } => {
                (Table::Controllers, set(&mut self.privileged, namespace, plugins, MAX_ROWS))
            }
            Is::Listing(table) => {
                self.listed.remove(&table);
                self.overflowed.remove(&table);
                (table, true)
            }
            Is::Listed(table) => {
                self.listed.insert(table);
                (table, true)
            }
            Is::Reachable(is_reachable) => {
                self.is_reachable = is_reachable;
                return true;
            }
            Is::Details { .. } => return true,
        };
        self.overflowed.extend((!has_room).then_some(table));
        has_room
    }

    fn set_claim(&mut self, name: Arc<str>, claim: Option<Claim>) -> bool {
        if let Some(pv) = self.claim(&name).map(|before| hash(&before.pv)) {
            self.claim_of_pv.remove(&pv);
        }
        let has_room = set(&mut self.claims, name.clone(), claim, MAX_VOLUMES);
        if let Some(claim) = self.claim(&name).filter(|claim| !claim.pv.is_empty()) {
            self.claim_of_pv.insert(hash(&claim.pv), name);
        }
        has_room
    }

    fn set_pod(&mut self, name: Arc<str>, pod: Option<Pod>) -> bool {
        let links = |view: &Self| -> Vec<_> {
            let claims = view.pod(&name).map(|pod| claims_of(&name, pod)).unwrap_or_default();
            claims.iter().map(|claim| (hash(claim), name.clone())).collect()
        };
        for link in links(self) {
            self.pods_of_claim.remove(&link);
        }
        let has_room = set(&mut self.pods, name.clone(), pod, MAX_VOLUMES);
        self.pods_of_claim.extend(links(self));
        has_room
    }

    /// Returns the attachments whose nodes have gone or come back.
    pub fn find_orphans(&mut self, now: Moment) -> Vec<Subject> {
        let (knows_all_nodes, mut changed) = (self.is_whole(Table::Nodes), Vec::new());
        for (key, row) in &mut self.attachments {
            row.orphaned = match (self.nodes.contains_key(&*row.attachment.node), row.orphaned) {
                (true, Some(_)) => None,
                (false, None) if knows_all_nodes => Some(now),
                _ => continue,
            };
            let (pv, name) = key.split_once('/').unwrap_or_default();
            changed.push(Subject::Attachment { pv: pv.to_owned(), name: name.to_owned() });
        }
        changed
    }

    pub(super) fn claim(&self, name: &str) -> Option<&Claim> {
        get(&self.claims, name)
    }

    pub(super) fn pod(&self, name: &str) -> Option<&Pod> {
        get(&self.pods, name)
    }

    pub(super) fn node(&self, name: &str) -> Option<&Node> {
        get(&self.nodes, name)
    }

    pub(super) fn class(&self, name: &str) -> Option<&Class> {
        get(&self.classes, name)
    }

    pub(super) fn attachment(&self, pv: &str, name: &str) -> Option<&Attached> {
        get(&self.attachments, &format!("{pv}/{name}"))
    }

    /// Since when it is silent, unless it has been put out of service.
    pub fn lost_since(&self, node: &str) -> Option<u64> {
        self.node(node).filter(|node| !node.is_out_of_service)?.lost
    }

    pub(super) fn claim_of(&self, pv: &str) -> Option<&str> {
        self.claim_of_pv.get(&hash(pv)).map(|claim| &**claim)
    }

    pub(super) fn users_of(&self, claim: &str) -> impl Iterator<Item = (&str, &Pod)> + use<'_> {
        let claim = hash(claim);
        let links = self.pods_of_claim.range((claim, Arc::from(""))..);
        let links = links.take_while(move |(other, _)| *other == claim);
        links.filter_map(|(_, name)| Some((&**name, self.pod(name)?)))
    }

    pub(super) fn users_of_pv(&self, pv: &str) -> impl Iterator<Item = (&str, &Pod)> + use<'_> {
        self.claim_of(pv).into_iter().flat_map(|claim| self.users_of(claim))
    }

    /// Those of its claims that are bound.
    pub(super) fn pvs_of(&self, pod: &str) -> Vec<String> {
        let claims = self.pod(pod).map(|row| claims_of(pod, row)).unwrap_or_default();
        let pvs = claims.iter().filter_map(|claim| Some(self.claim(claim)?.pv.clone()));
        pvs.filter(|pv| !pv.is_empty()).collect()
    }

    /// With their names.
    pub(super) fn attachments_of(
        &self,
        pv: &str,
    ) -> impl Iterator<Item = (&str, &Attachment)> + use<'_> {
        within(&self.attachments, pv).map(|(name, row)| (name, &row.attachment))
    }

    /// With their PVs and names.
    pub(super) fn all_attachments(&self) -> impl Iterator<Item = (&str, &str, &Attachment)> {
        self.attachments.iter().map(|(key, row)| {
            let (pv, name) = key.split_once('/').unwrap_or_default();
            (pv, name, &row.attachment)
        })
    }

    /// A pod whose node has an attachment of its own is not held up by another's.
    fn waits_for(&self, pod: &Pod, pv: &str) -> bool {
        let is_its = |(_, it): (_, &Attachment)| it.node == pod.node && it.deleted.is_none();
        matches!(pod.stage, Stage::Waiting { .. })
            && self.node(&pod.node).is_some()
            && !self.attachments_of(pv).any(is_its)
    }

    pub(super) fn blocked_by(&self, pv: &str) -> Vec<(&str, &Pod)> {
        self.users_of_pv(pv).filter(|(_, pod)| self.waits_for(pod, pv)).collect()
    }

    /// Each of the pod's PVs that is attached only elsewhere.
    pub fn held_elsewhere(&self, name: &str) -> BTreeSet<Holder> {
        let mut held = BTreeSet::new();
        let Some(pod) = self.pod(name) else { return held };
        for pv in self.pvs_of(name).into_iter().filter(|pv| self.waits_for(pod, pv)) {
            for (_, Attachment { node, .. }) in
                self.attachments_of(&pv).filter(|(_, it)| it.node != pod.node)
            {
                let is_up = self.node(node).is_some_and(|node| node.lost.is_none());
                let is_live = |other: &Pod| {
                    !matches!(other.stage, Stage::Finished | Stage::Terminating { .. })
                };
                let users = self
                    .users_of_pv(&pv)
                    .filter(|(_, other)| is_up && other.node == *node && is_live(other));
                let pods = users.filter_map(|(name, _)| Some(name.split_once('/')?.1.to_owned()));
                held.insert(Holder {
                    pv: pv.clone(),
                    node: node.clone(),
                    pods: pods.take(8).collect(),
                });
            }
        }
        held
    }

    /// All that could be waiting.
    pub fn subjects(&self) -> Vec<Subject> {
        fn named<T>(
            table: &Rows<T>,
            subject: fn(String) -> Subject,
            may_wait: fn(&T) -> bool,
        ) -> Vec<Subject> {
            table
                .iter()
                .filter(|(_, row)| may_wait(row))
                .map(|(name, _)| subject(name.to_string()))
                .collect()
        }
        let may_wait = |row: &Attached| {
            row.attachment.deleted.or(row.attachment.requested).is_some() || row.orphaned.is_some()
        };
        let attachment = |key: String| {
            let (pv, name) = key.split_once('/').unwrap_or_default();
            Subject::Attachment { pv: pv.to_owned(), name: name.to_owned() }
        };
        let all = [
            named(&self.nodes, Subject::Node, |node| node.lost.is_some()),
            named(&self.claims, Subject::Claim, |claim| {
                claim.request.is_some() || claim.deletion.is_some()
            }),
            named(&self.pods, Subject::Pod, |pod| {
                !matches!(pod.stage, Stage::Started | Stage::Finished)
            }),
            named(&self.attachments, attachment, may_wait),
            named(&self.volumes, Subject::Volume, |_| true),
            named(&self.snapshots, Subject::Snapshot, |_| true),
        ];
        all.concat()
    }

    /// Those that have attachments, or claims that wait for them.
    pub(super) fn busy_drivers(&self) -> BTreeSet<&String> {
        let asked = self.claims.values().filter(|claim| claim.request.is_some());
        let attachers = self.attachments.values().map(|row| &row.attachment.driver);
        asked.map(|claim| &claim.provisioner).chain(attachers).collect()
    }
}

/// The node that has a volume, and the pods that use it there. They are in its claim's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub pv: String,
    pub node: String,
    pub pods: Vec<String>,
}
