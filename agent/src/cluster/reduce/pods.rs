//! Pods that have claims.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use mountscope_core::input::cluster::{ClusterView, Pod, Stage};
use mountscope_core::input::workload::PodState;

use super::{Row, created, deletion, qualified_name, seconds};
use crate::cluster::{events, node};

impl Row for core::Pod {
    fn key(&self) -> String {
        qualified_name(self)
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        ClusterView::Pod { name, pod: object.and_then(pod) }
    }
}

/// The scheduler and a claim's protection count a volume that no container uses too.
fn pod(pod: &core::Pod) -> Option<Pod> {
    let spec = pod.spec.as_ref()?;
    let mut claims: Vec<String> =
        spec.volumes.iter().flatten().filter_map(|volume| node::claim_of(pod, volume)).collect();
    claims.dedup();
    claims.shrink_to_fit();
    let node = spec.node_name.clone().unwrap_or_default();
    (!claims.is_empty()).then(|| Pod {
        uid: pod.uid().unwrap_or_default(),
        stage: stage(pod, &node),
        node,
        claims,
    })
}

fn stage(pod: &core::Pod, node: &str) -> Stage {
    let status = pod.status.clone().unwrap_or_default();
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut states = containers.filter_map(|container| container.state.as_ref());
    if let Some(deletion) = deletion(pod) {
        return Stage::Terminating {
            deletion: deletion.into(),
            has_stopped: states.all(|state| state.running.is_none()),
        };
    }
    if node.is_empty() {
        let refusal =
            status.conditions.iter().flatten().find(|condition| condition.type_ == "PodScheduled");
        let message =
            events::redacted(refusal.and_then(|it| it.message.as_deref()).unwrap_or_default());
        // What follows is about preemption.
        let message = events::redacted(message.split(" preemption:").next().unwrap_or_default());
        return Stage::Unscheduled { since: created(pod), message };
    }
    let since = node::scheduled_at(pod).map(seconds).unwrap_or_default();
    let is_refusal = |waiting: &&core::ContainerStateWaiting| {
        waiting.reason.as_deref() == Some("CreateContainerConfigError")
    };
    let refusal = states.filter_map(|state| state.waiting.as_ref()).find(is_refusal);
    match (node::summary(pod).state, refusal.and_then(|waiting| waiting.message.as_deref())) {
        (PodState::Leaving | PodState::Gone, _) => Stage::Finished,
        (_, Some(message)) => Stage::Refused { since, message: events::redacted(message) },
        (PodState::Waiting, _) => Stage::Waiting { since },
        (PodState::Started, _) => Stage::Started,
    }
}
