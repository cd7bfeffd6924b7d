//! Writes the engine's observations to a recording. `docs/events.md` has the format.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{Settings, Stamped};
use mountscope_core::input::recording::{Header, MAGIC};

use super::health::Health;
use super::json;
use super::metrics::Metrics;
use super::spool::Spool;

const MAX_BYTES: u64 = 64 << 20;
const MAX_QUEUED_BYTES: usize = 4 << 20;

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
        let header = Header::new(crate::VERSION, settings.clone());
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
