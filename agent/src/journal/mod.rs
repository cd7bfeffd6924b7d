//! Keeps what must outlast the agent, on disk and in its log. `docs/journal.md` describes both.

mod files;
mod past;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mountscope_core::api;
use mountscope_core::input::journal::{Entry, FORMAT, Line};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::Observation;

use self::files::{Files, MAX_LINE_BYTES};
pub use self::past::Past;
use crate::report::health::Health;
use crate::report::json;
use crate::report::metrics::Metrics;
use crate::report::spool::Spool;

const MAX_QUEUED_BYTES: usize = 8 << 20;

/// As `uname -r` prints it.
pub fn kernel_release() -> String {
    sysctl("osrelease")
}

fn sysctl(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// Of the operations that went well, these tell a reader of the log all that it needs.
fn is_milestone(operation: &str) -> bool {
    ["start", "unpublish"].contains(&operation)
}

/// Two agents overlap when a DaemonSet is renamed or surges. The old one traces meanwhile.
pub async fn await_handover(directory: &Path) {
    const LONGEST_WAIT: Duration = Duration::from_secs(30);
    if files::is_in_use(directory) {
        tracing::info!("waiting for another agent to release {}", directory.display());
    }
    let began = Instant::now();
    while files::is_in_use(directory) && began.elapsed() < LONGEST_WAIT {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Takes one whole line at each write.
struct Disk(Files, Arc<Health>);

impl Write for Disk {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.save(line)?;
        self.1.blind_spot("journal", None);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Journal {
    disk: Option<Spool>,
    /// The agent's log, if that is what commands away from the node will read.
    log: Option<Spool>,
    pub past: Arc<Past>,
    boot: String,
    metrics: Arc<Metrics>,
    /// For the engine, before it sees anything else.
    pub restored: Vec<Observation>,
}

impl Journal {
    /// A directory that cannot be used is a blind spot, and the agent runs without it.
    pub fn open(
        directory: Option<PathBuf>,
        log: Option<Spool>,
        is_minimal: bool,
        metrics: Arc<Metrics>,
        health: Arc<Health>,
    ) -> Self {
        let problem = |directory: &PathBuf, error: io::Error| {
            Some(format!(
                "the journal in {} cannot be written ({error}), so a restart of the agent may lose incidents",
                directory.display()
            ))
        };
        let mut files = None;
        if let Some(directory) = &directory {
            let opened = Files::open(directory).map(|own| files = Some(own));
            health.blind_spot("journal", opened.err().and_then(|error| problem(directory, error)));
        }
        let directory = directory.filter(|_| files.is_some());
        let (past, boot) =
            (Arc::new(Past::new(directory.clone(), is_minimal)), sysctl("random/boot_id"));
        let (mut restored, mut open) = (Vec::new(), BTreeSet::new());
        for line in files.iter().flat_map(Files::open_incidents) {
            let has_rebooted = line.boot != boot;
            if let Some(Entry::Open(incident)) = past.allowed(line) {
                open.insert(incident.event.incident.clone());
                restored.push(Observation::Restored { incident, has_rebooted });
            }
        }
        if let Some(log) = &log {
            past.repeat_in(log, &open);
        }
        let disk = files.zip(directory).map(|(files, directory)| {
            let metrics = metrics.clone();
            Spool::new(Disk(files, health.clone()), MAX_QUEUED_BYTES, move |error| {
                metrics.lost(Loss::Journal, 1);
                health.blind_spot("journal", problem(&directory, error));
            })
        });
        Self { disk, log, past, boot, metrics, restored }
    }

    pub fn is_in_log(&self) -> bool {
        self.log.is_some()
    }

    pub fn keep(&self, mut entry: Entry) {
        let (on_disk, in_log) = match &mut entry {
            // stdout has these.
            Entry::Open(_) | Entry::Resolved { .. } => (true, false),
            Entry::Succeeded { event } => (true, is_milestone(&event.operation)),
            Entry::Checked { .. } => (false, true),
            Entry::Formatting { .. } => (true, true),
            Entry::Formatted { event } => {
                log_format(event);
                (true, true)
            }
            Entry::Recording(recording) => {
                recording.kernel = kernel_release();
                (true, true)
            }
        };
        let spools = [self.disk.as_ref().filter(|_| on_disk), self.log.as_ref().filter(|_| in_log)];
        let is_recording = matches!(entry, Entry::Recording(_));
        if spools.iter().all(Option::is_none) && !is_recording {
            return;
        }
        let (boot, minimal) = (self.boot.clone(), self.past.is_minimal);
        let line =
            json::line(&Line { mountscope_journal: FORMAT, boot, minimal, entry }).into_bytes();
        for spool in spools.into_iter().flatten() {
            if line.len() > MAX_LINE_BYTES || !spool.send(line.clone()) {
                self.metrics.lost(Loss::Journal, 1);
            }
        }
        if is_recording && self.disk.is_none() {
            self.past.keep_in_memory(line);
        }
    }

    pub fn drain(&self, deadline: Instant) {
        if let Some(disk) = &self.disk {
            disk.drain(deadline);
        }
    }
}

fn log_format(event: &api::Event) {
    let api::Volume {
        id, driver, device, pv, pvc, namespace, pod, nomad_volume, allocation, ..
    } = event.volume.clone().unwrap_or_default();
    let (command, failure) = event.steps.first().map(crate::report::text::step).unwrap_or_default();
    let [pv, pvc, namespace, pod, nomad_volume, allocation] =
        [pv, pvc, namespace, pod, nomad_volume, allocation]
            .map(|own| Some(own).filter(|own| !own.is_empty()));
    let (node, result) = (&event.node, failure.as_deref().unwrap_or("ok"));
    tracing::info!(
        node,
        driver,
        volume = id,
        device,
        pv,
        pvc,
        namespace,
        pod,
        nomad_volume,
        allocation,
        command,
        result,
        "format"
    );
}
