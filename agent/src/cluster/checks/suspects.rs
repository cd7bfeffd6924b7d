//! Picks out the claims and attachments that are stuck, from what the watches hold.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use mountscope_core::csi::OperationKind;
use mountscope_core::incidents::Condition;
use mountscope_core::input::key::Key;
use mountscope_core::input::workload::Object;

use super::store::{Attachment, Claim, Request, Resize, Store};

#[derive(Clone, PartialEq)]
pub enum Suspect {
    Claim {
        name: String,
        request: Request,
    },
    Resize {
        name: String,
        pv: String,
        resize: Resize,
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
                    operation: OperationKind::Provision,
                    workload: request.uid.clone(),
                };
                found.by_key.insert(
                    key,
                    Suspect::Claim { name: name.clone(), request: (**request).clone() },
                );
            }
            if let Claim::Bound { pv, resize: Some(resize) } = claim
                && is_long_ago(resize.since)
            {
                let key = Key {
                    driver: resize.provisioner.clone(),
                    volume: pv.clone(),
                    operation: OperationKind::Expand,
                    workload: resize.uid.clone(),
                };
                let (name, pv, resize) = (name.clone(), pv.clone(), (**resize).clone());
                found.by_key.insert(key, Suspect::Resize { name, pv, resize });
            }
        }

        let mut waiting: HashMap<&str, Vec<_>> = HashMap::new();
        for pod in pods.rows.values().filter(|pod| nodes.rows.contains_key(&pod.node)) {
            for claim in &pod.claims {
                if let Some(Claim::Bound { pv, .. }) =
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
                operation: OperationKind::Detach,
                workload: attachment.node.clone(),
            };
            found.by_key.insert(key, suspect);
        }
        self.missing_nodes = still_missing;
        Some(found)
    }
}

/// Why something is a suspect no longer.
pub fn condition_at_end(store: &Store, suspect: &Suspect) -> Condition {
    match suspect {
        Suspect::Claim { name, .. } => match store.claims.lock().rows.get(name) {
            Some(Claim::Bound { .. }) => Condition::succeeded("the operation has succeeded"),
            Some(Claim::Requested(_)) => Condition::cleared("it no longer waits for this"),
            Some(Claim::Other) | None => Condition::Gone,
        },
        Suspect::Resize { name, .. } => match store.claims.lock().rows.get(name) {
            Some(Claim::Bound { resize: None, .. }) => {
                Condition::succeeded("the operation has succeeded")
            }
            Some(Claim::Bound { .. }) => Condition::cleared("it no longer waits for this"),
            _ => Condition::Gone,
        },
        Suspect::Attachment { name, .. } if !store.attachments.lock().rows.contains_key(name) => {
            Condition::succeeded("the operation has succeeded")
        }
        _ => Condition::cleared("it no longer waits for this"),
    }
}

#[cfg(test)]
mod tests {
    use mountscope_core::cause::Cause;
    use serde_json::json;

    use super::super::store;
    use super::*;

    const START: SystemTime = SystemTime::UNIX_EPOCH;

    /// Of a store that has been the same since the start.
    fn causes_after(seconds: u64, store: &Store) -> Vec<Cause> {
        let (mut finder, age) =
            (Finder::new(Duration::from_secs(30)), Duration::from_secs(seconds));
        finder.look(store, START);
        let cause = |suspect| match suspect {
            Suspect::Claim { .. } => Some(Cause::ProvisioningStalled),
            Suspect::Resize { .. } => Some(Cause::ResizeStalled),
            Suspect::Attachment { is_orphan: true, .. } => Some(Cause::AttachmentOrphaned),
            Suspect::Attachment { .. } => Some(Cause::DetachStalled),
            Suspect::Undecided => None,
        };
        let suspects = finder.look(store, START + age).unwrap().by_key.into_values();
        suspects.filter_map(cause).collect()
    }

    fn with_attachment(deleted: Option<SystemTime>, has_node: bool) -> Store {
        let (store, [uid, driver, node, pv]) =
            (Store::empty(), ["u", "d", "n", "pv"].map(String::from));
        store.nodes.lock().rows.extend(has_node.then(|| (node.clone(), ())));
        let attachment = Attachment { uid, driver, node, pv, deleted, error: None };
        store.attachments.lock().rows.insert("a".into(), attachment);
        store
    }

    #[test]
    fn a_claim_is_stalled_only_once_a_provisioner_has_had_its_time() {
        let (store, [uid, provisioner, class]) =
            (Store::empty(), ["u", "d", "c"].map(String::from));
        store.claims.lock().rows.insert("prod/db".into(), Claim::Other);
        assert_eq!(causes_after(40, &store), []);
        let request = Request {
            uid,
            provisioner,
            class,
            has_node: true,
            populator: String::new(),
            since: START,
        };
        store.claims.lock().rows.insert("prod/db".into(), Claim::Requested(request.into()));
        assert_eq!(causes_after(20, &store), []);
        assert_eq!(causes_after(40, &store), [Cause::ProvisioningStalled]);
    }

    #[test]
    fn a_resize_is_stalled_only_while_it_is_the_resizers_turn() {
        let causes = |seconds, asked: &str, mut status: serde_json::Value| {
            status["capacity"] = json!({"storage": "1Gi"});
            let spec = json!({"volumeName": "pv", "resources": {"requests": {"storage": asked}}});
            let metadata = json!({"creationTimestamp": "1970-01-01T00:00:00Z"});
            let claim = json!({"metadata": metadata, "spec": spec, "status": status});
            let (store, claim) = (Store::empty(), serde_json::from_value(claim).unwrap());
            store.claims.lock().rows.insert("prod/db".into(), store::claim(&claim));
            causes_after(seconds, &store)
        };
        for more in ["2Gi", "1100M", "2e9", "1288490188800m"] {
            assert_eq!(causes(40, more, json!({})), [Cause::ResizeStalled], "{more}");
        }
        for no_more in ["1Gi", "1024Mi", "1G", "900Mi"] {
            assert_eq!(causes(40, no_more, json!({})), [], "{no_more}");
        }
        assert_eq!(causes(20, "2Gi", json!({})), []);
        let waits_for_pod = json!([{"type": "FileSystemResizePending", "status": "True"}]);
        assert_eq!(causes(40, "2Gi", json!({"conditions": waits_for_pod})), []);
        let on_node = json!({"storage": "NodeResizeInProgress"});
        assert_eq!(causes(40, "2Gi", json!({"allocatedResourceStatuses": on_node})), []);
    }

    #[test]
    fn a_detach_is_stalled_only_once_it_has_had_its_time() {
        assert_eq!(causes_after(40, &with_attachment(Some(START), true)), [Cause::DetachStalled]);
        assert_eq!(causes_after(20, &with_attachment(Some(START), true)), []);
    }

    #[test]
    fn an_attachment_is_an_orphan_only_when_its_node_has_been_gone_for_a_while() {
        assert_eq!(causes_after(40, &with_attachment(None, false)), [Cause::AttachmentOrphaned]);
        assert_eq!(causes_after(20, &with_attachment(None, false)), []);
        assert_eq!(causes_after(40, &with_attachment(None, true)), []);
    }
}
