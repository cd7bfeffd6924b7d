//! `mountscope cluster`: gives the engine a view of the API, and does what the engine asks.

mod answers;
mod objects;

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::core::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use mountscope_core::engine::Engine;
use mountscope_core::input::cluster::{ClusterView, Table};
use mountscope_core::input::observation::{Observation, Stamped};
use mountscope_core::output::Output;
use mountscope_core::time::Moment;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

pub use self::answers::names_of_pv;
use super::client::Kubernetes;
use super::posted::Note;
use super::poster::Poster;
use super::watch::{Change, Scope, follow};
use crate::clock::{WallClock, now};
use crate::report::health::Health;
use crate::report::recording::Recorder;
use crate::report::{Open, Query, Reporter, State};

/// A step of the clock and an outage of the API are noticed within this.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Feed {
    engine: Engine,
    recorder: Option<Recorder>,
    clock: WallClock,
}

impl Feed {
    fn observe(&mut self, at: Moment, what: Observation) {
        if self.engine.concerns(&what) {
            let observation = Stamped { at, what };
            self.recorder.iter_mut().for_each(|recorder| recorder.record(&observation));
            self.engine.handle(observation);
        }
    }
}

/// The watches call the engine themselves, so no queue can grow or drop a change.
pub struct Checks {
    kubernetes: Kubernetes,
    feed: Mutex<Feed>,
    has_changed: Notify,
}

fn qualified_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// An attachment's PV cannot be changed.
fn pv_and_name(attachment: &VolumeAttachment) -> String {
    let pv = attachment.spec.source.persistent_volume_name.as_deref().unwrap_or_default();
    format!("{pv}/{}", attachment.name_any())
}

impl Checks {
    pub fn start(
        kubernetes: Kubernetes,
        engine: Engine,
        recorder: Option<Recorder>,
        health: &Arc<Health>,
    ) -> Arc<Self> {
        health.spawn("API check", kubernetes.clone().keep_checking());
        let feed = Mutex::new(Feed { engine, recorder, clock: WallClock::default() });
        let checks = Arc::new(Self { kubernetes, feed, has_changed: Notify::new() });
        checks.watch(health, Table::Claims, qualified_name, |name, claim| ClusterView::Claim {
            name,
            claim: claim.map(objects::claim),
        });
        checks.watch(health, Table::Attachments, pv_and_name, |key, attachment| {
            let (pv, name) = key.rsplit_once('/').unwrap_or_default();
            let attachment = attachment.map(objects::attachment);
            ClusterView::Attachment { pv: pv.to_owned(), name: name.to_owned(), attachment }
        });
        checks.watch(health, Table::Nodes, PartialObjectMeta::<Node>::name_any, |name, node| {
            ClusterView::Node { name, exists: node.is_some() }
        });
        checks.watch(health, Table::Pods, qualified_name, |name, pod| ClusterView::Pod {
            name,
            pod: pod.and_then(objects::waiting_pod),
        });
        checks
    }

    fn watch<K>(
        self: &Arc<Self>,
        health: &Arc<Health>,
        table: Table,
        key: fn(&K) -> String,
        reduce: fn(String, Option<K>) -> ClusterView,
    ) where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (api, checks) = (Api::all(self.kubernetes.client.clone()), self.clone());
        let take = move |change| {
            checks.observe(match change {
                Change::Set { key, object, .. } => reduce(key, Some(object)),
                Change::Removed { key } => reduce(key, None),
                Change::Listing => ClusterView::Listing(table),
                Change::Listed => ClusterView::Listed(table),
            })
        };
        let fields = if table == Table::Pods { "status.phase=Pending" } else { "" };
        health.spawn("watch", follow(api, Scope::Cluster(fields), key, take));
    }

    /// The engine has then been told of the wall clock, and of whether the API answers.
    fn feed(&self) -> MutexGuard<'_, Feed> {
        let mut feed = self.feed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((at, unix_nanos)) = feed.clock.stepped() {
            feed.observe(at, Observation::Clock { unix_nanos });
        }
        let view = ClusterView::Reachable(self.kubernetes.is_reachable()).into();
        feed.observe(now(), Observation::Cluster { view });
        feed
    }

    fn observe(&self, view: ClusterView) {
        self.feed().observe(now(), Observation::Cluster { view: view.into() });
        self.has_changed.notify_one();
    }

    /// Returns what the engine has put out, and how long it can be left alone.
    fn turn(&self, health: &Health) -> (Vec<Output>, Duration) {
        let mut feed = self.feed();
        if feed.engine.next_timer().is_some_and(|due| due <= now()) {
            feed.observe(now(), Observation::Tick);
        }
        if feed.engine.cluster().is_current() {
            health.set_ready();
        }
        let sleep = feed.engine.next_timer().map_or(LONGEST_SLEEP, |due| due - now());
        (feed.engine.outputs(), sleep.min(LONGEST_SLEEP))
    }

    fn reply(&self, query: Query) {
        let engine = &self.feed().engine;
        let state = || {
            let (status, ages) = engine.status(now());
            State { status, ages, drivers: engine.cluster().drivers() }
        };
        let open = || Open {
            lines: engine.incidents().for_snapshot(now()),
            undecided: engine.cluster().undecided(),
        };
        query.answer(state, open, |name| engine.explain(name));
    }

    pub async fn run(
        self: Arc<Self>,
        mut queries: Receiver<Query>,
        reporter: Reporter,
        poster: Arc<Poster>,
        health: Arc<Health>,
    ) {
        let mut inquiries = JoinSet::new();
        loop {
            let (outputs, sleep) = self.turn(&health);
            for output in outputs {
                match reporter.take(output) {
                    Some(Output::Post(post)) => poster.post((*post).into()),
                    Some(Output::HeldElsewhere { pod, pv, node }) => {
                        poster.post(Note::held_elsewhere(*pod, &pv, &node))
                    }
                    Some(Output::AskCluster(question)) => {
                        inquiries.spawn(answers::answer(self.kubernetes.clone(), *question));
                    }
                    _ => {}
                }
            }
            tokio::select! {
                () = tokio::time::sleep(sleep) => {}
                () = self.has_changed.notified() => {}
                Some(answer) = inquiries.join_next() => self.observe(answer.expect("an inquiry has panicked")),
                Some(query) = queries.recv() => self.reply(query),
            }
        }
    }

    /// Ends the recording.
    pub fn stop(&self, deadline: Instant) {
        let recorder = self.feed().recorder.take();
        recorder.inspect(|recorder| recorder.drain(deadline));
    }
}
