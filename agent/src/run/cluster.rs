//! `mountscope cluster`: one unprivileged process for the whole cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mountscope_core::causes::{self, Reporter};
use mountscope_core::engine::Engine;
use mountscope_core::input::observation::Settings;
use mountscope_core::input::workload::Object;

use super::service::{LAST_WORDS, Service};
use crate::cluster::checks::Checks;
use crate::cluster::client::{Access, Kubernetes};
use crate::cluster::poster::{CLUSTER_WRITES, Poster};
use crate::cluster::snapshot::writer::Writer;
use crate::report::recording::Recorder;
use crate::report::{Asker, Format};

/// More than HTTP has connections.
const MAX_QUERIES: usize = 128;

pub async fn run(
    access: &Access,
    listen: SocketAddr,
    stall_after: Duration,
    own_pod: Option<Object>,
    record: Option<PathBuf>,
    format: Format,
) -> Result<()> {
    let mut service = Service::bind(listen, format).await?;
    let (metrics, health) = (service.metrics.clone(), service.health.clone());
    let kubernetes = Kubernetes::connect(access, Some((health.clone(), metrics.clone()))).await?;
    let settings = Settings::new(String::new(), stall_after, false);
    let open = |path: PathBuf| {
        Recorder::open(&path, &settings, metrics.clone(), health.clone()).with_context(|| {
            format!("cannot record to {}; choose another file with --record", path.display())
        })
    };
    let recorder = record.map(open).transpose()?;
    tracing::info!(version = crate::VERSION, listen = %service.address()?, "started");
    metrics.started("none", causes::all_where(|cause| cause.reporter == Reporter::Cluster));
    let (asker, queries) = tokio::sync::mpsc::channel(MAX_QUERIES);
    let sources = service.serve(Asker(Arc::new(move |query| drop(asker.try_send(query)))));
    let reporter = service.reporter();
    let snapshot = Writer::new(kubernetes.clone(), String::new(), own_pod, health.clone());
    health.spawn("snapshot", snapshot.clone().run(sources.engine, reporter.changes.clone()));
    let poster = Poster::start(kubernetes.clone(), String::new(), CLUSTER_WRITES, &health, metrics);
    let checks = Checks::start(kubernetes, Engine::new(settings), recorder, &health);
    health.spawn("checks", checks.clone().run(queries, reporter, poster, health.clone()));
    let outcome = service.until_stopped().await;
    snapshot.stop().await;
    checks.stop(Instant::now() + LAST_WORDS);
    service.flush();
    outcome
}
