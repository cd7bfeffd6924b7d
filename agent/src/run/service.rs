//! What every long-running command has: a log, events on stdout, HTTP, and a clean stop.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mountscope_core::input::loss::Loss;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::turns::{self, Stream};
use crate::report::health::Health;
use crate::report::http::{self, Sources};
use crate::report::metrics::Metrics;
use crate::report::spool::Spool;
use crate::report::{Asker, Format, Reporter};

/// How long a reader that is blocked can delay the exit.
pub const LAST_WORDS: Duration = Duration::from_millis(500);
const STDOUT_BACKLOG_BYTES: usize = 4 << 20;
/// At its start the agent repeats part of its journal there.
const LOG_BACKLOG_BYTES: usize = 2 << 20;
/// Where no probe restarts an agent that fails `/healthz`, its supervisor must see it exit.
const LINGER: Duration = Duration::from_secs(60);

pub struct Service {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    listener: Option<TcpListener>,
    format: Format,
    stdout: Spool,
    pub log: Spool,
    signals: [Signal; 2],
}

/// A copy of the descriptor has no lock that a blocked write could hold at exit.
fn unlocked(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn start_log(stderr: Stream) -> Result<Spool> {
    let filter = match std::env::var("MOUNTSCOPE_LOG").ok().filter(|own| !own.trim().is_empty()) {
        Some(filter) => filter.trim().trim_end_matches(',').parse().with_context(|| {
            format!("MOUNTSCOPE_LOG={filter:?} is not a filter such as mountscope=debug")
        })?,
        None => Targets::new().with_target("mountscope", LevelFilter::INFO),
    };
    let log = Spool::new(stderr, LOG_BACKLOG_BYTES, drop);
    let writer = log.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(move || writer.clone());
    // Libraries' traces can hold the bytes that they send, so those stop at the level above.
    tracing_subscriber::registry().with(lines).with(filter).with(LevelFilter::DEBUG).init();
    Ok(log)
}

impl Service {
    pub async fn bind(address: SocketAddr, format: Format) -> Result<Self> {
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let listener = match TcpListener::bind(address).await {
            Ok(listener) => listener,
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => bail!(
                "cannot listen on {address}, which is not an address of this machine: give --listen one that is, or only :PORT"
            ),
            Err(error) => bail!(
                "cannot listen on {address} ({error}): stop what uses that port, or choose another with --listen"
            ),
        };
        let (metrics, health) = (Arc::<Metrics>::default(), Arc::<Health>::default());
        let (counter, watcher) = (metrics.clone(), health.clone());
        let [stdout, stderr] = turns::share([unlocked(io::stdout())?, unlocked(io::stderr())?]);
        let stdout = Spool::new(stdout, STDOUT_BACKLOG_BYTES, move |error| {
            counter.lost(Loss::Stdout, 1);
            watcher
                .blind_spot("stdout", Some(format!("events cannot be written to stdout: {error}")));
        });
        Ok(Self {
            metrics,
            health,
            listener: Some(listener),
            format,
            stdout,
            log: start_log(stderr)?,
            signals,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.as_ref().ok_or(io::ErrorKind::NotConnected)?.local_addr()
    }

    pub fn reporter(&self) -> Reporter {
        Reporter::new(self.metrics.clone(), self.stdout.clone(), self.format)
    }

    pub fn serve(&mut self, engine: Asker) -> Sources {
        let sources =
            Sources { metrics: self.metrics.clone(), health: self.health.clone(), engine };
        if let Some(listener) = self.listener.take() {
            self.health.spawn("HTTP", http::serve(listener, sources.clone()));
        }
        sources
    }

    pub async fn until_stopped(&mut self) -> Result<()> {
        let [terminate, interrupt] = &mut self.signals;
        let death = async {
            let task = self.health.a_task_dies().await;
            tracing::error!("the {task} task has died");
            tokio::time::sleep(LINGER).await;
            task
        };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            task = death => bail!("the {task} task has died"),
        }
        tracing::info!("stopping");
        Ok(())
    }

    pub fn flush(&self) {
        let deadline = Instant::now() + LAST_WORDS;
        [&self.stdout, &self.log].into_iter().for_each(|spool| spool.drain(deadline));
    }
}
