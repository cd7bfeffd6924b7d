//! Picks out the claims and attachments that are stuck, from what the watches hold.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use super::store::{Attachment, Claim, Request, Store};
use crate::correlate::{Key, Reason};
use crate::model::csi::Operation;
use crate::model::workload::Object;

#[derive(Clone, PartialEq)]
pub enum Suspect {
    Claim {
        name: String,
        request: Request,
    },
    Attachment {
        name: String,
        attachment: Attachment,
        is_orphan: bool,
        since: SystemTime,
        blocked: Vec<Object>,
    },
    /// Its node has only just gone: what has been said of it stands.
    Undecided,
}

#[derive(Default)]
pub struct Suspects {
    pub by_key: BTreeMap<Key, Suspect>,
    /// Pods whose volume is attached to another node only: the pod, the PV and that node.
    pub held: Vec<(Object, String, String)>,
}

pub struct Finder {
    pub stall_after: Duration,
    missing_nodes: HashMap<String, SystemTime>,
}

/// A timestamp is rounded down to the second.
const ROUNDING: Duration = Duration::from_secs(1);

impl Finder {
    pub fn new(stall_after: Duration) -> Self {
        Self { stall_after, missing_nodes: HashMap::new() }
    }

    /// `None` until every list has come.
    pub fn look(&mut self, store: &Store, now: SystemTime) -> Option<Suspects> {
        let (claims, attachments, nodes, pods) =
            (store.claims.lock(), store.attachments.lock(), store.nodes.lock(), store.pods.lock());
        (claims.is_listed && attachments.is_listed && nodes.is_listed).then_some(())?;
        let is_long_ago = |since: SystemTime| {
            now.duration_since(since).is_ok_and(|age| age >= self.stall_after + ROUNDING)
        };
        let mut found = Suspects::default();
        for (name, claim) in &claims.rows {
            if let Claim::Requested(request) = claim
                && is_long_ago(request.since)
            {
                let key = Key {
                    driver: request.provisioner.clone(),
                    volume: name.clone(),
                    operation: Operation::Provision,
                    workload: request.uid.clone(),
                };
                found.by_key.insert(
                    key,
                    Suspect::Claim { name: name.clone(), request: (**request).clone() },
                );
            }
        }

        let mut waiting: HashMap<&str, Vec<_>> = HashMap::new();
        for pod in pods.rows.values().filter(|pod| nodes.rows.contains_key(&pod.node)) {
            for claim in &pod.claims {
                if let Some(Claim::Bound { pv }) =
                    claims.rows.get(&format!("{}/{claim}", pod.object.namespace))
                {
                    waiting.entry(pv).or_default().push(pod);
                }
            }
        }
        // A pod whose node has an attachment of its own is not held up by another's.
        for attachment in
            attachments.rows.values().filter(|attachment| attachment.deleted.is_none())
        {
            waiting
                .entry(&attachment.pv)
                .and_modify(|pods| pods.retain(|pod| pod.node != attachment.node));
        }
        let mut still_missing = HashMap::new();
        for (name, attachment) in &attachments.rows {
            let others = waiting.get(&*attachment.pv).map_or(&[][..], Vec::as_slice);
            let stuck = others.iter().filter(|pod| {
                pod.node != attachment.node
                    && is_long_ago(pod.since + ROUNDING - self.stall_after / 2)
            });
            found.held.extend(
                stuck.map(|pod| {
                    (pod.object.clone(), attachment.pv.clone(), attachment.node.clone())
                }),
            );
            let missing = (!nodes.rows.contains_key(&attachment.node)).then(|| {
                *still_missing
                    .entry(attachment.node.clone())
                    .or_insert(self.missing_nodes.get(&attachment.node).copied().unwrap_or(now))
            });
            let Some(since) = attachment.deleted.into_iter().chain(missing).min() else { continue };
            let suspect = match is_long_ago(since) {
                true => {
                    let mut blocked: Vec<Object> =
                        others.iter().map(|pod| pod.object.clone()).collect();
                    blocked.sort();
                    Suspect::Attachment {
                        name: name.clone(),
                        attachment: attachment.clone(),
                        is_orphan: missing.is_some(),
                        since,
                        blocked,
                    }
                }
                false => Suspect::Undecided,
            };
            let volume = if attachment.pv.is_empty() { name } else { &attachment.pv };
            let key = Key {
                driver: attachment.driver.clone(),
                volume: volume.clone(),
                operation: Operation::Detach,
                workload: attachment.node.clone(),
            };
            found.by_key.insert(key, suspect);
        }
        self.missing_nodes = still_missing;
        Some(found)
    }
}

/// Why something is a suspect no longer.
pub fn acquittal(store: &Store, suspect: &Suspect) -> Reason {
    match suspect {
        Suspect::Claim { name, .. } => match store.claims.lock().rows.get(name) {
            Some(Claim::Bound { .. }) => Reason::Succeeded,
            Some(Claim::Requested(_)) => Reason::Cleared,
            Some(Claim::Other) | None => Reason::WorkloadGone,
        },
        Suspect::Attachment { name, .. } if !store.attachments.lock().rows.contains_key(name) => {
            Reason::Succeeded
        }
        _ => Reason::Cleared,
    }
}
