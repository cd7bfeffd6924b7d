//! Keeps what must outlast the agent, on disk and in its log. `docs/events.md` describes both.

mod files;
mod line;
mod past;
mod unchecked;
mod writer;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mountscope_core::api;
use mountscope_core::input::journal::{Entry, FORMAT, Line};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::Observation;

use self::files::{Files, Recovered};
pub use self::past::Past;
use self::writer::{Lane, Writer};
use crate::report::health::Health;
use crate::report::metrics::Metrics;
use crate::report::spool::Spool;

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

pub struct Journal {
    disk: Option<Writer>,
    /// The agent's log, if that is what commands away from the node will read.
    log: Option<Spool>,
    pub past: Arc<Past>,
    boot: String,
    metrics: Arc<Metrics>,
    last_sequence: u64,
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
        let (mut files, mut recovered) = (None, Recovered::default());
        if let Some(directory) = &directory {
            let opened = Files::open(directory)
                .map(|(opened, found)| (files, recovered) = (Some(opened), found));
            health.blind_spot("journal", opened.err().and_then(|error| problem(directory, error)));
            if recovered.damaged_lines > 0 {
                metrics.lost(Loss::JournalDamage, recovered.damaged_lines);
                tracing::warn!(
                    "the journal in {} has {} damaged line(s). Each incident is resumed from its last whole line, and one that has none is lost",
                    directory.display(),
                    recovered.damaged_lines
                );
            }
        }
        let directory = directory.filter(|_| files.is_some());
        let (past, boot) =
            (Arc::new(Past::new(directory.clone(), is_minimal)), sysctl("random/boot_id"));
        let (mut restored, mut open) = (Vec::new(), BTreeSet::new());
        let last_sequence = recovered.last_sequence;
        if last_sequence > 0 {
            restored.push(Observation::Resumed { last_sequence });
        }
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
            Writer::start(files, metrics.clone(), move |outcome| {
                health.blind_spot(
                    "journal",
                    outcome.err().and_then(|error| problem(&directory, error)),
                )
            })
        });
        let mut journal = Self { disk, log, past, boot, metrics, last_sequence: 0, restored };
        journal.keep_sequence(last_sequence);
        journal
    }

    pub fn is_in_log(&self) -> bool {
        self.log.is_some()
    }

    pub fn keep(&self, mut entry: Entry) {
        let (lanes, in_log): (&[Lane], _) = match &mut entry {
            // stdout has these.
            Entry::Open(_) | Entry::Sequence { .. } => (&[Lane::Open], false),
            Entry::Resolved { .. } => (&[Lane::Ends, Lane::History], false),
            Entry::Succeeded { event } => (&[Lane::History], is_milestone(&event.operation)),
            Entry::Checked { .. } => (&[], true),
            Entry::Formatting { .. } => (&[Lane::Formats], true),
            Entry::Formatted { event } => {
                log_format(event);
                (&[Lane::Formats], true)
            }
            Entry::Recording(recording) => {
                recording.kernel = kernel_release();
                (&[Lane::History], true)
            }
        };
        let disk = self.disk.as_ref().filter(|_| !lanes.is_empty());
        let log = self.log.as_ref().filter(|_| in_log);
        let in_memory = self.disk.is_none() && matches!(entry, Entry::Recording(_));
        if disk.is_none() && log.is_none() && !in_memory {
            return;
        }
        let (boot, minimal) = (self.boot.clone(), self.past.is_minimal);
        let line = Line { mountscope_journal: FORMAT, boot, minimal, entry };
        let bytes: Arc<[u8]> = line::encode(&line).into();
        if bytes.len() > line::MAX_BYTES {
            return self.metrics.lost(Loss::Journal, 1);
        }
        if let Some(disk) = disk {
            let incident = line.entry.event().map_or(files::SEQUENCE, |event| &event.incident);
            lanes.iter().for_each(|lane| disk.send(*lane, incident, bytes.clone()));
        }
        if log.is_some_and(|log| !log.send(bytes.to_vec())) {
            self.metrics.lost(Loss::Journal, 1);
        }
        if in_memory {
            self.past.keep_in_memory(bytes.to_vec());
        }
    }

    /// Not every line that has a sequence is saved, and those that are do not stay for ever.
    pub fn keep_sequence(&mut self, last: u64) {
        if last > self.last_sequence {
            self.last_sequence = last;
            self.keep(Entry::Sequence { last });
        }
    }

    pub fn close(&mut self, deadline: Instant) {
        if let Some(disk) = self.disk.take() {
            disk.stop(deadline);
        }
    }
}

fn log_format(event: &api::Event) {
    let api::Volume {
        id, driver, device, pv, pvc, namespace, pod, nomad_volume, allocation, ..
    } = event.volume.clone().unwrap_or_default();
    let (command, failure) =
        event.steps.first().map(crate::report::timeline::step).unwrap_or_default();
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

#[cfg(test)]
mod tests;
