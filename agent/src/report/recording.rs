//! Recordings: the engine's observations as JSON lines. `docs/recordings.md` has the format.

use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::health::Health;
use super::json;
use super::metrics::Metrics;
use super::spool::Spool;
use crate::api;
use crate::correlate::{Engine, Output};
use crate::model::loss::Loss;
use crate::model::observation::{Settings, Stamped};

const FORMAT: u32 = 1;
const MAGIC: &[u8] = br#"{"mountscope_recording":"#;
const MAX_BYTES: u64 = 64 << 20;
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_LINE_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    mountscope_recording: u32,
    #[serde(default)]
    written_by: String,
    settings: Settings,
}

/// Writes nothing after its first failure: a gap would replay to wrong events, and an end does not.
struct UntilFailure(Option<File>);

impl Write for UntilFailure {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.0.take().ok_or(io::ErrorKind::BrokenPipe)?;
        file.write_all(bytes)?;
        self.0 = Some(file);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Recorder {
    spool: Spool,
    /// `None` once it has stopped.
    room: Option<u64>,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
}

impl Recorder {
    /// Adds to a recording that is there, for an agent that restarts must not erase what led to that.
    pub fn open(
        path: &Path,
        settings: &Settings,
        metrics: Arc<Metrics>,
        health: Arc<Health>,
    ) -> io::Result<Self> {
        let open = || File::options().read(true).append(true).create(true).mode(0o600).open(path);
        let mut file = open()?;
        let (mut len, mut start, mut last) = (file.metadata()?.len(), [0; MAGIC.len()], *b"\n");
        if len > 0 && (file.read_exact_at(&mut start, 0).is_err() || start != MAGIC) {
            return Err(io::Error::other("it exists, and is not a recording"));
        }
        if len > MAX_BYTES / 2 {
            fs::rename(path, path.with_added_extension("old"))?;
            (file, len) = (open()?, 0);
        } else if len > 0 {
            file.read_exact_at(&mut last, len - 1)?;
        }
        let (counter, watcher, mut reason) = (metrics.clone(), health.clone(), None);
        let spool = Spool::new(UntilFailure(Some(file)), MAX_QUEUED_BYTES, move |error| {
            counter.lost(Loss::Recording, 1);
            watcher.blind_spot(
                "recording",
                Some(format!("the recording has stopped: {}", reason.get_or_insert(error))),
            );
        });
        health.blind_spot("recording", None);
        let header = Header {
            mountscope_recording: FORMAT,
            written_by: crate::VERSION.to_owned(),
            settings: settings.clone(),
        };
        spool.send(
            [if last == *b"\n" { "" } else { "\n" }, &json::line(&header)].concat().into_bytes(),
        );
        Ok(Self { spool, room: Some(MAX_BYTES - len), metrics, health })
    }

    pub fn record(&mut self, observation: &Stamped) {
        let Some(room) = self.room else { return self.metrics.lost(Loss::Recording, 1) };
        let line = json::line(observation).into_bytes();
        let left = room.checked_sub(line.len() as u64);
        self.room = left.filter(|_| self.spool.send(line));
        if self.room.is_none() {
            let reason = if left.is_none() {
                format!("it has reached {} MiB", MAX_BYTES >> 20)
            } else {
                "its disk is too slow".to_owned()
            };
            self.metrics.lost(Loss::Recording, 1);
            self.health
                .blind_spot("recording", Some(format!("the recording has stopped: {reason}")));
        }
    }

    pub fn drain(&self, deadline: Instant) {
        self.spool.drain(deadline);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is empty")]
    Empty,
    #[error(
        "it is not a mountscope recording (those are made with `mountscope run --record`; for event lines use `explain --from`)"
    )]
    Foreign,
    #[error(
        "it is in format {0}, and this mountscope reads up to format {FORMAT}: use a later release"
    )]
    TooNew(u64),
    #[error("it is cut off in line {0}; all before that was read")]
    CutOff(usize),
    #[error(
        "line {0} is damaged ({1}) and was skipped, so later events may differ from the live run's"
    )]
    Damaged(usize, serde_json::Error),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

enum Entry {
    /// The agent started.
    Start(Settings),
    Observed(Box<Stamped>),
}

/// Gives the events of all that can be read, and then the first fault.
pub fn replay(from: impl BufRead, mut take: impl FnMut(api::Event)) -> Result<(), Fault> {
    let mut engine = None;
    read(from, |entry| match (entry, &mut engine) {
        (Entry::Start(settings), engine) => *engine = Some(Engine::new(settings)),
        (Entry::Observed(observation), Some(engine)) => {
            engine.handle(*observation);
            for output in engine.outputs() {
                if let Output::Event(report) = output {
                    take(report.event);
                }
            }
        }
        (Entry::Observed(_), None) => {}
    })
}

fn read(mut from: impl BufRead, mut take: impl FnMut(Entry)) -> Result<(), Fault> {
    let (mut line, mut fault) = (Vec::new(), None);
    for number in 1.. {
        line.clear();
        if from.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            fault = fault.or((number == 1).then_some(Fault::Empty));
            break;
        }
        let entry = match line.strip_prefix(MAGIC) {
            Some(rest) => match rest
                .split(|byte| !byte.is_ascii_digit())
                .next()
                .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
            {
                Some(format) if format > u64::from(FORMAT) => return Err(Fault::TooNew(format)),
                _ => serde_json::from_slice(&line)
                    .map(|header: Header| Entry::Start(header.settings)),
            },
            None if number == 1 && !MAGIC.starts_with(&line) => return Err(Fault::Foreign),
            None => serde_json::from_slice(&line).map(Entry::Observed),
        };
        match entry {
            Ok(entry) => take(entry),
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                fault = fault.or(Some(Fault::CutOff(number)));
            }
            Err(error) => fault = fault.or(Some(Fault::Damaged(number, error))),
        }
    }
    fault.map_or(Ok(()), Err)
}
