//! Keeps this reporter's snapshot current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::BackoffBuilder;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use mountscope_core::api;
use mountscope_core::input::survey::NodeReport;
use mountscope_core::input::workload::Object;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep, timeout};

use super::{HEARTBEAT, Head, Snapshot, name};
use crate::cluster::client::{Kubernetes, if_allowed};
use crate::cluster::{BACKOFF, jittered};
use crate::report::health::Health;
use crate::report::{Asker, Changes, Open, Query};

pub(super) const MANAGER: &str = "mountscope";
const BLIND_SPOT: &str = "snapshot";
/// These blind spots are about outputs, and hide no incident from the snapshot.
const HARMLESS: [&str; 5] = ["api_socket", "journal", "recording", "stdout", BLIND_SPOT];
/// Changes are gathered for this long after a write, and as long again for each `PAUSE_BYTES` of it.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_BYTES: usize = 128 << 10;
const COMPARE_EVERY: Duration = Duration::from_secs(5);
const AWAIT_READINESS: Duration = Duration::from_millis(100);
/// A new run finds again within this what the last one had open.
const RELEARNING: Duration = Duration::from_secs(5);
const LAST_WRITE: Duration = Duration::from_secs(1);

pub struct Writer {
    kubernetes: Kubernetes,
    node: String,
    /// It owns the snapshot, so Kubernetes removes that with the node or the installation.
    own_pod: Option<Object>,
    health: Arc<Health>,
    earlier: OnceCell<(Vec<api::Event>, NodeReport)>,
    written: Mutex<Option<(Snapshot, NodeReport)>>,
}

impl Writer {
    pub fn new(
        kubernetes: Kubernetes,
        node: String,
        own_pod: Option<Object>,
        health: Arc<Health>,
    ) -> Arc<Self> {
        health.blind_spot(BLIND_SPOT, None);
        let (earlier, written) = Default::default();
        Arc::new(Self { kubernetes, node, own_pod, health, earlier, written })
    }

    fn namespace(&self) -> &str {
        match &self.own_pod {
            Some(pod) => &pod.namespace,
            None => self.kubernetes.client.default_namespace(),
        }
    }

    /// What the last run on this node left open, if its snapshot is still there.
    pub async fn earlier(&self) -> Result<&[api::Event]> {
        Ok(&self.read_earlier().await?.0)
    }

    async fn read_earlier(&self) -> Result<&(Vec<api::Event>, NodeReport)> {
        let read = async || {
            let found = self.kubernetes.get_in(self.namespace(), &name(&self.node)).await;
            let (mut lines, mut report) = (Vec::new(), NodeReport::default());
            if let Some(Ok(snapshot)) = if_allowed(found)?.flatten().map(Snapshot::from_object) {
                // A damaged one is about to be replaced.
                let _ = snapshot.read_lines(|line| lines.push(line));
                report = snapshot.read_report().unwrap_or_default();
            }
            anyhow::Ok((lines, report))
        };
        self.earlier.get_or_try_init(read).await
    }

    fn blind_spots(&self) -> Vec<String> {
        let all = self.health.blind_spots().into_iter();
        let hiding = all.filter(|(reason, what)| what.is_some() && !HARMLESS.contains(reason));
        hiding.map(|(reason, _)| reason.to_owned()).collect()
    }

    pub async fn run(self: Arc<Self>, engine: Asker, changes: Arc<Changes>) {
        while !self.health.is_ready() {
            sleep(AWAIT_READINESS).await;
        }
        if !self.node.is_empty() && self.earlier().await.is_ok_and(|lines| !lines.is_empty()) {
            sleep(RELEARNING).await;
        }
        let mut pauses = BACKOFF.build();
        loop {
            match self.write_current(&engine).await {
                Ok((head, bytes)) => {
                    pauses = BACKOFF.build();
                    sleep(PAUSE * (1 + bytes / PAUSE_BYTES) as u32).await;
                    self.await_change(&head, &changes).await;
                }
                Err(error) => {
                    tracing::debug!("the snapshot was not written: {error:#}");
                    sleep(pauses.next().unwrap_or(HEARTBEAT)).await;
                }
            }
        }
    }

    async fn await_change(&self, written: &Head, changes: &Changes) {
        let heartbeat = Instant::now() + HEARTBEAT - jittered(HEARTBEAT / 6);
        while timeout(COMPARE_EVERY, changes.of_incidents.notified()).await.is_err() {
            let has_changed = changes.take_minor()
                || written.undecided > 0
                || written.blind_spots != self.blind_spots();
            if has_changed || Instant::now() >= heartbeat {
                return;
            }
        }
    }

    /// Returns what the snapshot says of itself, and its size.
    async fn write_current(&self, engine: &Asker) -> Result<(Head, usize)> {
        let mut written = self.written.lock().await;
        let Some(Open { lines, undecided, awaited_drivers, volumes, mut report }) =
            engine.ask(Query::Open).await
        else {
            anyhow::bail!("the engine does not answer");
        };
        let last = written.as_ref().map(|(_, report)| report);
        if let Some(earlier) = last.or(self.earlier.get().map(|(_, report)| report)) {
            report.continue_from(earlier);
        }
        let head = Head {
            node: self.node.clone(),
            written: Timestamp::now(),
            undecided,
            awaited_drivers,
            blind_spots: self.blind_spots(),
            ..Head::default()
        };
        let snapshot = Snapshot::new(head, &lines, &volumes, &report)?;
        drop((lines, volumes));
        self.write(&snapshot).await?;
        let (snapshot, _) = written.insert((snapshot, report));
        Ok((snapshot.head.clone(), snapshot.packed.len()))
    }

    async fn write(&self, snapshot: &Snapshot) -> kube::Result<()> {
        let mut object = snapshot.to_object();
        object.metadata.owner_references = self.own_pod.as_ref().map(|pod| {
            vec![OwnerReference {
                api_version: "v1".to_owned(),
                kind: "Pod".to_owned(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
                ..OwnerReference::default()
            }]
        });
        let (namespace, params) = (self.namespace(), PatchParams::apply(MANAGER).force());
        let api = self.kubernetes.api::<ConfigMap>(Some(namespace));
        let outcome = api.patch_metadata(&name(&self.node), &params, &Patch::Apply(object)).await;
        match &outcome {
            Ok(_) => self.health.blind_spot(BLIND_SPOT, None),
            // An outage has a blind spot of its own.
            Err(kube::Error::Api(refusal)) if (403..429).contains(&refusal.code) => {
                let what = format!(
                    "the snapshot cannot be written to the namespace {namespace}, so `mountscope \
                     incidents` does not list these incidents: {}",
                    refusal.message
                );
                self.health.blind_spot(BLIND_SPOT, Some(what));
            }
            Err(_) => {}
        }
        outcome.map(drop)
    }

    /// Marks the snapshot as out of date, so that nobody takes it for current until it ages.
    pub async fn stop(&self) {
        let mark = async {
            let mut written = self.written.lock().await;
            if let Some((snapshot, _)) = written.as_mut() {
                snapshot.head.has_stopped = true;
                let _ = self.write(snapshot).await;
            }
            // No later write may undo this.
            std::mem::forget(written);
        };
        let _ = timeout(LAST_WRITE, mark).await;
    }
}
