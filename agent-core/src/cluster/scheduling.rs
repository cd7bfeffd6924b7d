//! What about its volumes keeps a pod from being scheduled.
//!
//! The scheduler gives for each node the first test that it fails, and tests volumes after taints
//! and resources. So a node that it turns down for a volume would otherwise take the pod.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::stalls::Stall;
use super::view::{View, claims_of, namespace_of, within};
use crate::input::cluster::{Details, Limit, Pod, Stage, Table, Wanted, Work};
use crate::words::nearest;

const MAX_NODES: usize = 3;
const MAX_VOLUMES: usize = 8;
pub const NO_SLOT: &str = "exceed max volume count";
const NO_VOLUME: &str = "find available persistent volumes";
const NO_CAPACITY: &str = "enough free storage";
const WRONG_PLACE: [&str; 4] = [
    "volume node affinity conflict",
    "PersistentVolume's node affinity",
    "no available volume zone",
    "[VolumeBinding]",
];
const NO_ROOM: [&str; 2] = ["Insufficient ", "Too many pods"];

/// A node that takes no more volumes of a driver.
#[derive(Clone, Debug)]
pub struct FullNode {
    pub limit: Limit,
    /// The pods that have its slots.
    pub pods: Vec<String>,
    /// The attachments there that no pod uses.
    pub unused: Vec<String>,
}

fn has_any(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| message.contains(phrase))
}

fn is_live(pod: &Pod) -> bool {
    !pod.node.is_empty() && pod.stage != Stage::Finished
}

impl View {
    pub(super) fn wanted_for_scheduling(&self, name: &str, message: &str) -> Wanted {
        let mut wanted = Wanted::default();
        if has_any(message, &WRONG_PLACE) {
            wanted.placements_of = self.pvs_of(name).into_iter().take(MAX_VOLUMES).collect();
        }
        if message.contains(NO_SLOT) {
            let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
            let in_use = self.pods.values().filter(|pod| is_live(pod)).map(|pod| &pod.node);
            for node in
                self.all_attachments().map(|(.., attachment)| &attachment.node).chain(in_use)
            {
                *counts.entry(node).or_default() += 1;
            }
            let mut busiest = Vec::from_iter(counts);
            busiest.sort_by_key(|(_, count)| Reverse(*count));
            wanted.limits_of =
                busiest.into_iter().take(MAX_NODES).map(|(node, _)| node.to_owned()).collect();
        }
        wanted
    }

    /// `None` if the node has a slot left.
    fn full_node(&self, limit: &Limit) -> Option<FullNode> {
        let (mut pods, mut unused, mut taken) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
        let is_there = |pod: &Pod| is_live(pod) && pod.node == limit.node;
        for (pv, name, attachment) in self.all_attachments() {
            if attachment.node == limit.node && attachment.driver == limit.driver {
                let users: Vec<_> = self.users_of_pv(pv).filter(|(_, pod)| is_there(pod)).collect();
                unused.extend(
                    (users.is_empty() && self.claim_of(pv).is_some()).then(|| name.to_owned()),
                );
                pods.extend(users.into_iter().map(|(name, _)| name.to_owned()));
                taken.insert(pv);
            }
        }
        // A driver that needs no attachment can have a limit too.
        for (name, pod) in self.pods.iter().filter(|(_, pod)| is_there(pod)) {
            let claims = claims_of(name, pod).into_iter().filter_map(|claim| self.claim(&claim));
            for claim in claims.filter(|claim| claim.provisioner == limit.driver) {
                pods.insert(name.to_string());
                taken.insert(&claim.pv);
            }
        }
        let is_full = taken.len() >= limit.volumes;
        is_full.then(|| FullNode { limit: limit.clone(), pods: pods.into_iter().collect(), unused })
    }

    fn claim_obstacle(
        &self,
        pod: &str,
        name: &str,
        message: &str,
        details: &Details,
    ) -> Option<Stall> {
        let short = name.split_once('/')?.1.to_owned();
        let Some(claim) = self.claim(name) else {
            let nearest =
                nearest(&short, within(&self.claims, namespace_of(name)).map(|(name, _)| name));
            return self.is_whole(Table::Claims).then_some(Stall::NoClaim {
                claim: short,
                nearest,
                is_deleted: false,
            });
        };
        if claim.deletion.is_some() {
            return Some(Stall::NoClaim { claim: short, nearest: None, is_deleted: true });
        }
        let mut others = self.users_of(name).filter(|(other, row)| *other != pod && is_live(row));
        if let Some((other, row)) = others.next().filter(|_| claim.is_for_one_pod) {
            let (user, node) = (other.split_once('/')?.1.to_owned(), row.node.clone());
            return Some(Stall::Taken { claim: short, user, node });
        }
        let request = claim.request.as_ref()?;
        let Work::Bind(needs) = &request.work else { return None };
        let class = self.class(&request.class).filter(|class| class.waits_for_consumer)?;
        if message.contains(NO_CAPACITY) && !class.provisioner.is_empty() {
            return Some(Stall::NoCapacity {
                claim: short,
                driver: class.provisioner.clone(),
                bytes: needs.shape.bytes,
            });
        }
        let unbound = self.unbound(name, &request.class, needs, details);
        let elsewhere = Stall::NoPlace {
            claim: short,
            is_static: class.provisioner.is_empty(),
            message: message.to_owned(),
        };
        message.contains(NO_VOLUME).then(|| unbound.map_or(elsewhere, Stall::Unbound))
    }

    /// `None` if it waits for something else, such as CPU or a claim that has an incident of its own.
    pub(super) fn obstacle(
        &self,
        name: &str,
        pod: &Pod,
        message: &str,
        details: &Details,
    ) -> Option<Stall> {
        let claims = claims_of(name, pod);
        if let Some(stall) =
            claims.iter().find_map(|claim| self.claim_obstacle(name, claim, message, details))
        {
            return Some(stall);
        }
        if message.contains(NO_SLOT) {
            let nodes = details.limits.iter().filter_map(|limit| self.full_node(limit)).collect();
            return Some(Stall::NoSlot { nodes, message: message.to_owned() });
        }
        let is_stranded = details
            .placements
            .iter()
            .any(|place| place.nodes.iter().all(|(_, obstacle)| obstacle.is_some()));
        let is_the_reason =
            has_any(message, &WRONG_PLACE) && (is_stranded || !has_any(message, &NO_ROOM));
        is_the_reason.then(|| Stall::Misplaced {
            placements: details.placements.clone(),
            message: message.to_owned(),
        })
    }
}
