//! `mountscope cluster`: gives the engine a view of the API, and does what the engine asks.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass, VolumeAttachment};
use kube::api::DynamicObject;
use kube::{Api, Resource};
use mountscope_core::engine::Engine;
use mountscope_core::input::cluster::{ClusterView, Question, Table};
use mountscope_core::input::observation::{Observation, Stamped};
use mountscope_core::output::Output;
use mountscope_core::time::Moment;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

use super::client::Kubernetes;
use super::details::Fetcher;
use super::posted::Note;
use super::poster::Poster;
use super::reduce::drivers::Census;
use super::reduce::{self, Row};
use super::watch::{Change, Scope, follow};
use crate::clock::{WallClock, now};
use crate::report::health::Health;
use crate::report::recording::Recorder;
use crate::report::{Open, Query, Reporter, State};

const COMPARE_AWAITED: Duration = Duration::from_secs(2);
/// A step of the clock and an outage of the API are noticed within this.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

trait Watched: Row + Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Row + Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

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
        let client = || checks.kubernetes.client.clone();
        checks.watch::<PersistentVolumeClaim>(health, Api::all(client()), &[Table::Claims]);
        checks.watch::<PersistentVolume>(health, Api::all(client()), &[Table::Volumes]);
        checks.watch::<VolumeAttachment>(health, Api::all(client()), &[Table::Attachments]);
        checks.watch::<Node>(health, Api::all(client()), &[Table::Nodes]);
        checks.watch::<StorageClass>(health, Api::all(client()), &[Table::Classes]);
        checks.watch::<CSIDriver>(health, Api::all(client()), &[Table::Drivers]);
        checks.watch::<DynamicObject>(
            health,
            Api::all_with(client(), &reduce::snapshots()),
            &[Table::Snapshots],
        );
        let mut census = Census::default();
        checks.watch_with(
            health,
            Api::all(client()),
            &[Table::Pods, Table::Controllers],
            move |name, pod| {
                census.rows(&name, pod).into_iter().chain([Pod::row(name, pod)]).collect()
            },
        );
        checks
    }

    fn watch<K: Watched>(
        self: &Arc<Self>,
        health: &Arc<Health>,
        api: Api<K>,
        tables: &'static [Table],
    ) {
        self.watch_with(health, api, tables, |key, object| vec![K::row(key, object)]);
    }

    fn watch_with<K: Watched>(
        self: &Arc<Self>,
        health: &Arc<Health>,
        api: Api<K>,
        tables: &'static [Table],
        mut rows: impl FnMut(String, Option<&K>) -> Vec<ClusterView> + Send + 'static,
    ) {
        let checks = self.clone();
        let take = move |change| {
            let changes = match change {
                Change::Set { key, object, .. } => rows(key, Some(&object)),
                Change::Removed { key } => rows(key, None),
                Change::Listing => tables.iter().copied().map(ClusterView::Listing).collect(),
                Change::Listed => tables.iter().copied().map(ClusterView::Listed).collect(),
            };
            changes.into_iter().for_each(|change| checks.observe(change));
        };
        health.spawn("watch", follow(api, Scope::Cluster, K::key, take));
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
            awaited_drivers: engine.cluster().awaited_drivers(now()),
            ..Open::default()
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
        let (mut inquiries, fetcher) =
            (JoinSet::new(), Arc::new(Fetcher::new(self.kubernetes.clone())));
        let (mut awaited, mut compare) = (BTreeSet::new(), tokio::time::interval(COMPARE_AWAITED));
        loop {
            let (outputs, sleep) = self.turn(&health);
            for output in outputs {
                match reporter.take(output) {
                    Some(Output::Post(post)) => poster.post((*post).into()),
                    Some(Output::HeldElsewhere { pod, pv, node, pods }) => {
                        poster.post(Note::held_elsewhere(*pod, &pv, &node, &pods))
                    }
                    Some(Output::AskCluster(question)) => {
                        let (fetcher, Question { subject, wanted }) = (fetcher.clone(), *question);
                        inquiries.spawn(async move {
                            ClusterView::Details {
                                subject,
                                details: fetcher.details(&wanted).await.ok().map(Box::new),
                            }
                        });
                    }
                    _ => {}
                }
            }
            tokio::select! {
                () = tokio::time::sleep(sleep) => {}
                () = self.has_changed.notified() => {}
                _ = compare.tick() => {
                    let current = self.feed().engine.cluster().awaited_drivers(now());
                    if std::mem::replace(&mut awaited, current) != awaited {
                        reporter.changes.note_minor();
                    }
                }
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
