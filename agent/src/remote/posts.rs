//! The copies of incidents that are posted as Kubernetes Events, for a user who may not read the index.
//!
//! A namespace's users can write Events, so an Event counts only for the namespace that it is in.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use mountscope_core::api;
use mountscope_core::cause::{Cause, Kind};
use mountscope_core::incidents::search::Order;
use mountscope_core::input::workload::PodState;
use mountscope_core::remote::objects::blocks_start;

use super::Remote;
use super::index::Line;
use crate::cluster::client::if_allowed;
use crate::cluster::{node, posted};

const OURS: &str = "source=mountscope";

pub fn is_of_lost_node(event: &api::Event) -> bool {
    event.cause.parse() == Ok(Cause::NodeLost)
}

/// The latest copy of each incident on each object.
#[derive(Default)]
pub struct Posts {
    /// By namespace, incident and the object's UID.
    latest: BTreeMap<(String, String, String), Line>,
}

impl Posts {
    fn add(&mut self, posted: &Event, wanted: impl Fn(&api::Event) -> bool) {
        let namespace = posted.namespace().unwrap_or_default();
        let uid = posted.involved_object.uid.clone().unwrap_or_default();
        let reporter = posted.source.as_ref().and_then(|source| source.host.clone());
        for event in posted::lines(posted).filter(wanted) {
            if event.volume.as_ref().is_none_or(|names| names.namespace != namespace) {
                continue;
            }
            let key = (namespace.clone(), event.incident.clone(), uid.clone());
            let kept = self.latest.get(&key).map(|kept| Order::of(&kept.event));
            if kept.is_none_or(|kept| Order::of(&event).follows(&kept)) {
                self.latest
                    .insert(key, Line { event, reporter: reporter.clone().unwrap_or_default() });
            }
        }
    }

    /// Whose logs have more about them.
    pub fn reporters(&self) -> impl Iterator<Item = &String> {
        self.latest.values().map(|line| &line.reporter)
    }

    /// By incident. A lost node's own line names no pod, but its copy on each pod that it blocks does.
    pub fn stranded(&self) -> BTreeMap<String, api::Volume> {
        let copies = self.latest.values().map(|line| &line.event).filter(|it| is_of_lost_node(it));
        copies.filter_map(|copy| Some((copy.incident.clone(), copy.volume.clone()?))).collect()
    }

    /// An incident's end is posted only on the objects that it had last.
    fn drop_ended(&mut self) {
        let mut ends: HashMap<(String, String), Vec<Order>> = HashMap::new();
        for ((namespace, incident, _), Line { event, .. }) in &self.latest {
            if !Kind::is_open(&event.kind) {
                ends.entry((namespace.clone(), incident.clone()))
                    .or_default()
                    .push(Order::of(event));
            }
        }
        self.latest.retain(|(namespace, incident, _), Line { event, .. }| {
            let mut ends = ends.get(&(namespace.clone(), incident.clone())).into_iter().flatten();
            !Kind::is_open(&event.kind) || !ends.any(|end| end.follows(&Order::of(event)))
        });
    }

    /// An Event outlives its object by an hour, and an agent that is down posts no end.
    /// `has_started` has each pod and claim that exists, by UID.
    fn drop_outdated(&mut self, has_started: &HashMap<String, bool>) {
        self.latest.retain(|(_, _, uid), Line { event, .. }| {
            let is_undone = ["unpublish", "unstage", "detach"].contains(&&*event.operation);
            match has_started.get(uid) {
                _ if !Kind::is_open(&event.kind) => true,
                Some(has_started) => !(*has_started && blocks_start(event)),
                // An unmount goes on failing after its pod has been deleted.
                None => is_undone,
            }
        });
    }
}

impl Remote {
    /// Adds those that `fields` selects, in one namespace or in all. False if the user may not.
    pub(super) async fn read_posts(
        &self,
        posts: &mut Posts,
        (namespace, fields): (Option<&str>, &str),
        wanted: impl Fn(&api::Event) -> bool,
    ) -> Result<bool> {
        let fields = [OURS, fields].join(",");
        let take = |event: Event| posts.add(&event, &wanted);
        let list = self.kubernetes.list(
            self.kubernetes.api(namespace),
            fields.trim_end_matches(','),
            take,
        );
        Ok(if_allowed(list.await)?.is_some())
    }

    /// Whether each of the posts' pods and claims that exists has started. `None` if the user may not list them.
    async fn started(&self, posts: &Posts) -> Result<Option<HashMap<String, bool>>> {
        let open = || posts.latest.iter().filter(|(_, line)| Kind::is_open(&line.event.kind));
        let namespaces: BTreeSet<&str> = open().map(|((namespace, ..), _)| &**namespace).collect();
        let uids: BTreeSet<&String> = open().map(|((.., uid), _)| uid).collect();
        let Some(first) = namespaces.first() else { return Ok(None) };
        let namespace = (namespaces.len() == 1).then_some(*first);
        let (kubernetes, mut has_started) = (&self.kubernetes, HashMap::new());
        let mut note = |uid: Option<String>, started: bool| {
            has_started.extend(uid.filter(|uid| uids.contains(uid)).map(|uid| (uid, started)));
        };
        let pod = |pod: Pod| note(pod.uid(), node::summary(&pod).state == PodState::Started);
        let pods = if_allowed(kubernetes.list(kubernetes.api(namespace), "", pod).await)?;
        let claim = |claim: PartialObjectMeta<PersistentVolumeClaim>| note(claim.uid(), false);
        let claims = if_allowed(kubernetes.list(kubernetes.api(namespace), "", claim).await)?;
        Ok(pods.and(claims).map(|()| has_started))
    }

    /// Without those that have ended, or whose objects show that they are over. The objects are
    /// fetched unless `has_started` has them.
    pub(super) async fn current(
        &self,
        mut posts: Posts,
        mut has_started: Option<HashMap<String, bool>>,
    ) -> Result<Vec<Line>> {
        posts.drop_ended();
        if has_started.is_none() {
            has_started = self.started(&posts).await?;
        }
        if let Some(has_started) = &has_started {
            posts.drop_outdated(has_started);
        }
        Ok(posts.latest.into_values().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(namespace: &str, kind: &str, operation: &str, sequence: u64) -> api::Event {
        api::Event {
            incident: "i".into(),
            kind: kind.into(),
            operation: operation.into(),
            sequence,
            call: Some(api::Call { code: "Internal".into(), ..Default::default() }),
            volume: Some(api::Volume { namespace: namespace.into(), ..Default::default() }),
            ..Default::default()
        }
    }

    /// Each is an Event's namespace, its object's UID and its line.
    fn open(events: &[(&str, &str, api::Event)], has_started: &[(&str, bool)]) -> Vec<api::Event> {
        let mut posts = Posts::default();
        for (namespace, uid, line) in events {
            let annotations = json!({"mountscope-incident-i": json!(line).to_string()});
            let metadata = json!({"namespace": namespace, "annotations": annotations});
            let event = json!({"metadata": metadata, "involvedObject": {"uid": uid}});
            posts.add(&serde_json::from_value(event).unwrap(), |_| true);
        }
        posts.drop_ended();
        posts.drop_outdated(&has_started.iter().map(|(uid, is)| (uid.to_string(), *is)).collect());
        let lines = posts.latest.into_values().map(|line| line.event);
        lines.filter(|event| Kind::is_open(&event.kind)).collect()
    }

    #[test]
    fn an_event_neither_ends_nor_invents_another_namespaces_incident() {
        let real = line("bank", "failed", "stage", 1);
        for forged in [
            line("bank", "resolved", "stage", 9),
            line("shop", "resolved", "stage", 9),
            line("bank", "failed", "publish", 9),
        ] {
            let events = [("bank", "pod", real.clone()), ("shop", "pod", forged)];
            assert_eq!(open(&events, &[("pod", false)]), std::slice::from_ref(&real));
        }
    }

    #[test]
    fn an_end_on_one_object_ends_only_what_came_before_it_on_the_others() {
        let count = |failed, resolved| {
            let events = [
                ("bank", "pod", line("bank", "failed", "stage", failed)),
                ("bank", "claim", line("bank", "resolved", "stage", resolved)),
            ];
            open(&events, &[("pod", false), ("claim", false)]).len()
        };
        assert_eq!((count(1, 2), count(3, 2)), (0, 1));
    }

    #[test]
    fn a_pods_start_or_deletion_ends_only_what_it_disproves() {
        let stays = |operation, pods: &[(&str, bool)]| {
            !open(&[("bank", "pod", line("bank", "failed", operation, 1))], pods).is_empty()
        };
        assert!(!stays("stage", &[("pod", true)]) && stays("publish", &[("pod", true)]));
        assert!(!stays("publish", &[]) && stays("unpublish", &[]));
    }
}
