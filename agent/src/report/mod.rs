//! Incidents to the outside. No reader, however slow, holds up the engine.

pub mod health;
pub mod http;
pub mod json;
mod labels;
pub mod metrics;
pub mod recording;
pub mod spool;
pub mod table;
pub mod terminal;
pub mod text;
pub mod timeline;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use mountscope_core::api;
use mountscope_core::input::loss::Loss;
use mountscope_core::input::survey::NodeReport;
use mountscope_core::output::Output;
use tokio::sync::{Notify, broadcast, oneshot};

use self::metrics::Metrics;
use self::spool::Spool;

const WATCH_BACKLOG: usize = 512;
/// The engine never blocks, so this long a silence means that it is swamped or dead.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// With its line break.
    pub fn event(self, event: &api::Event, style: terminal::Style) -> String {
        match self {
            Self::Text => text::event(event, style) + "\n",
            Self::Json => json::line(event),
        }
    }
}

#[derive(Default)]
pub struct State {
    pub status: api::Status,
    /// Of the status's incidents.
    pub ages: Vec<Duration>,
    /// The drivers whose volumes this process could report on.
    pub drivers: BTreeSet<String>,
}

/// What goes into a reporter's snapshot.
#[derive(Default)]
pub struct Open {
    pub lines: Vec<api::Event>,
    /// How many more may prove to be incidents, once the API has answered about them.
    pub undecided: usize,
    pub awaited_drivers: BTreeSet<String>,
    pub volumes: Vec<api::VolumeStatus>,
    pub report: NodeReport,
}

/// Tells the snapshot's writer that it is out of date.
#[derive(Default)]
pub struct Changes {
    pub of_incidents: Notify,
    has_minor: AtomicBool,
}

impl Changes {
    /// For one that can wait a few seconds.
    pub fn note_minor(&self) {
        self.has_minor.store(true, Relaxed);
    }

    pub fn take_minor(&self) -> bool {
        self.has_minor.swap(false, Relaxed)
    }
}

pub enum Query {
    Ping(oneshot::Sender<()>),
    State(oneshot::Sender<State>),
    Open(oneshot::Sender<Open>),
    Explain(String, oneshot::Sender<api::Explanation>),
}

impl Query {
    pub fn answer(
        self,
        state: impl FnOnce() -> State,
        open: impl FnOnce() -> Open,
        explain: impl FnOnce(&str) -> api::Explanation,
    ) {
        match self {
            // The asker may have left.
            Self::Ping(reply) => reply.send(()).unwrap_or_default(),
            Self::State(reply) if !reply.is_closed() => drop(reply.send(state())),
            Self::Open(reply) if !reply.is_closed() => drop(reply.send(open())),
            Self::Explain(name, reply) if !reply.is_closed() => drop(reply.send(explain(&name))),
            _ => {}
        }
    }
}

/// Puts queries to the engine, wherever it runs.
#[derive(Clone)]
pub struct Asker(pub Arc<dyn Fn(Query) + Send + Sync>);

impl Asker {
    pub async fn ask<T>(&self, query: impl FnOnce(oneshot::Sender<T>) -> Query) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        (self.0)(query(reply));
        tokio::time::timeout(ANSWER_TIMEOUT, answer).await.ok()?.ok()
    }
}

pub struct Reporter {
    pub metrics: Arc<Metrics>,
    pub activity: broadcast::Sender<Arc<api::Activity>>,
    pub changes: Arc<Changes>,
    stdout: Spool,
    format: Format,
    style: terminal::Style,
}

impl Reporter {
    pub fn new(metrics: Arc<Metrics>, stdout: Spool, format: Format) -> Self {
        Self {
            metrics,
            activity: broadcast::Sender::new(WATCH_BACKLOG),
            changes: Arc::default(),
            stdout,
            format,
            style: terminal::Style::of_stdout(),
        }
    }

    pub fn is_watched(&self) -> bool {
        self.activity.receiver_count() > 0
    }

    /// Gives back what is not only to be reported.
    pub fn take(&self, output: Output) -> Option<Output> {
        match &output {
            Output::Event { .. } | Output::Post(_) => self.changes.of_incidents.notify_one(),
            Output::Ready { .. } | Output::Started { .. } => self.changes.note_minor(),
            Output::CallEnded { method, .. } if method.to_string().starts_with("NodeUn") => {
                self.changes.note_minor()
            }
            _ => {}
        }
        match output {
            Output::Event { event, is_new_failure } => self.event(&event, is_new_failure),
            Output::CallEnded { driver, method, code, took } => {
                self.metrics.call(&driver, &method.to_string(), code.name(), took)
            }
            Output::Ready { driver, phase, took } => {
                self.metrics.ready(&driver, &phase.to_string(), took)
            }
            Output::Started { driver, part, took } => {
                self.metrics.start(&driver, &part.to_string(), took)
            }
            Output::Activity(activity) => drop(self.activity.send(activity.into())),
            Output::Lost(loss) => self.metrics.lost(loss, 1),
            other => return Some(other),
        }
        None
    }

    fn event(&self, event: &api::Event, is_new_failure: bool) {
        if is_new_failure {
            self.metrics.failure(event);
        }
        if !self.stdout.send(self.format.event(event, self.style).into_bytes()) {
            self.metrics.lost(Loss::Stdout, 1);
        }
        if self.is_watched() {
            let activity = api::Activity {
                time: event.time.clone(),
                event: Some(event.clone()),
                ..Default::default()
            };
            // Fails only if the watcher has just left.
            let _ = self.activity.send(activity.into());
        }
    }
}
