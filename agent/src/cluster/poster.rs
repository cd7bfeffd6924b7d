//! Posts Kubernetes Events: few, slowly, and again when the API has been away.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use backon::BackoffBuilder;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::workload::ObjectKind;
use serde_json::json;
use tokio::sync::Notify;

use super::client::Kubernetes;
use super::post_queue::PostQueue;
use super::posted::{Note, RESOLVED, short_hash};
use super::{BACKOFF, events, per_second};
use crate::report::health::Health;
use crate::report::metrics::Metrics;

pub const NODE_WRITES: Quota = per_second(2, 25);
pub const CLUSTER_WRITES: Quota = per_second(5, 50);
const MAX_NAME_BYTES: usize = 200;

pub struct Poster {
    kubernetes: Kubernetes,
    instance: String,
    metrics: Arc<Metrics>,
    queue: Mutex<PostQueue>,
    bell: Notify,
}

impl Poster {
    pub fn start(
        kubernetes: Kubernetes,
        instance: String,
        quota: Quota,
        health: &Arc<Health>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let poster = Arc::new(Self {
            kubernetes,
            instance,
            metrics,
            queue: Mutex::default(),
            bell: Notify::new(),
        });
        health.spawn("Event poster", poster.clone().run(RateLimiter::direct(quota)));
        poster
    }

    fn queue(&self) -> MutexGuard<'_, PostQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, note: Note) {
        if !self.queue().push(note) {
            self.metrics.lost(Loss::KubernetesEvent, 1);
        }
        self.bell.notify_one();
    }

    async fn run(self: Arc<Self>, writes: DefaultDirectRateLimiter) {
        loop {
            if self.queue().is_empty() {
                self.bell.notified().await;
                continue;
            }
            writes.until_ready().await;
            let notes = self.queue().next_batch();
            let mut pauses = BACKOFF.build();
            while let Some(Err(error)) = match notes.last() {
                Some(last) => Some(self.write(last, &notes).await),
                None => None,
            } {
                let kube::Error::Api(status) = &error else {
                    tokio::time::sleep(pauses.next().unwrap_or_default()).await;
                    continue;
                };
                let lacks_right = status.is_forbidden() && status.message.contains("cannot");
                if lacks_right {
                    self.kubernetes.complain(
                        "create events",
                        Some("forbids writing Events: grant it to this ServiceAccount".to_owned()),
                    );
                } else if status.code < 500 && ![401, 429].contains(&status.code) {
                    tracing::debug!("an Event was refused: {error}");
                    self.metrics.lost(Loss::KubernetesEvent, 1);
                    break;
                }
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
        }
    }

    /// The Event's name follows from its object and topic, so a restart does not double it.
    async fn write(&self, last: &Note, notes: &[Note]) -> kube::Result<()> {
        let object = &last.object;
        let namespace = events::namespace_for(object);
        let api: Api<Event> = Api::namespaced(self.kubernetes.client.clone(), namespace);
        let stem = object.name[..object.name.floor_char_boundary(MAX_NAME_BYTES)]
            .trim_end_matches(['.', '-']);
        let name = format!("{stem}.{}", short_hash(&format!("{}/{}", object.uid, last.topic)));
        let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let annotations: BTreeMap<_, _> =
            notes.iter().map(|note| note.annotation.clone()).collect();
        if last.only_withdraws {
            let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
            return match api.patch(&name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                patched => patched.map(drop),
            };
        }
        let group = match object.kind {
            ObjectKind::VolumeAttachment => "storage.k8s.io/v1",
            ObjectKind::VolumeSnapshot => "snapshot.storage.k8s.io/v1",
            _ => "v1",
        };
        let event = json!({
            "metadata": {"name": name, "annotations": annotations},
            "involvedObject": {"apiVersion": group, "kind": format!("{:?}", object.kind), "namespace": object.namespace, "name": object.name, "uid": object.uid},
            "type": if last.reason == RESOLVED { "Normal" } else { "Warning" },
            "reason": last.reason,
            "message": last.message,
            "source": {"component": "mountscope", "host": self.instance},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        match api
            .create(
                &PostParams::default(),
                &serde_json::from_value(event).map_err(kube::Error::SerdeError)?,
            )
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let patch = json!({"metadata": {"annotations": annotations}, "message": last.message, "lastTimestamp": now});
                api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
            }
            created => created.map(drop),
        }
    }
}
