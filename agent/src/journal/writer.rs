//! The thread that writes the journal. A line waits here until the disk has taken it.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mountscope_core::input::loss::Loss;

use super::files::{Files, MAX_OPEN_BYTES};
use crate::report::metrics::Metrics;

const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Each has its own room, so that history cannot push out what matters more.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Ends,
    Formats,
    Open,
    History,
}

impl Lane {
    /// Ends come first, because an incident can open again.
    const IN_ORDER: [Self; 4] = [Self::Ends, Self::Formats, Self::Open, Self::History];

    fn max_bytes(self) -> usize {
        match self {
            Self::Formats => 1 << 20,
            Self::Open => MAX_OPEN_BYTES as usize,
            Self::Ends | Self::History => 4 << 20,
        }
    }
}

struct Waiting {
    incident: String,
    line: Arc<[u8]>,
}

impl Waiting {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.incident.len() + self.line.len()
    }
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<Arc<Waiting>>,
    bytes: usize,
}

impl Queue {
    fn remove(&mut self, is_it: impl Fn(&Arc<Waiting>) -> bool) {
        if let Some(gone) = self.lines.iter().position(is_it).and_then(|at| self.lines.remove(at)) {
            self.bytes -= gone.bytes();
        }
    }
}

#[derive(Default)]
struct Backlog(Mutex<[Queue; 4]>);

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, [Queue; 4]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns how many of the oldest lines had to go.
    fn push(&self, lane: Lane, incident: &str, mut line: Arc<[u8]>) -> u64 {
        let mut queues = self.lock();
        if matches!(lane, Lane::Open | Lane::Ends) {
            queues[Lane::Open as usize].remove(|earlier| earlier.incident == incident);
        }
        let queue = &mut queues[lane as usize];
        // The id is enough to end an incident.
        if lane == Lane::Ends && queue.bytes > lane.max_bytes() / 4 {
            line = Arc::default();
        }
        let waiting = Waiting { incident: incident.to_owned(), line };
        queue.bytes += waiting.bytes();
        queue.lines.push_back(waiting.into());
        let mut dropped = 0;
        while queue.bytes > lane.max_bytes() {
            queue.remove(|_| true);
            dropped += 1;
        }
        dropped
    }

    fn first_of(&self, lanes: &[Lane]) -> Option<(Lane, Arc<Waiting>)> {
        let queues = self.lock();
        lanes.iter().find_map(|lane| Some((*lane, queues[*lane as usize].lines.front()?.clone())))
    }

    /// Writes all that the disk takes. One file's failure does not hold up the others.
    fn write_to(&self, files: &mut Files, metrics: &Metrics) -> io::Result<()> {
        let (mut lanes, mut outcome) = (Lane::IN_ORDER.to_vec(), Ok(()));
        while let Some((lane, next)) = self.first_of(&lanes) {
            let Waiting { incident, line } = &*next;
            let written = match lane {
                Lane::Ends => {
                    files.save_end(incident, line);
                    Ok(())
                }
                Lane::Formats => files.save_format(line),
                Lane::Open => files
                    .save_open(incident, line)
                    .map(|has_room| metrics.lost(Loss::Journal, u64::from(!has_room))),
                Lane::History => files.save_history(line),
            };
            match written {
                Ok(()) => self.lock()[lane as usize].remove(|it| Arc::ptr_eq(it, &next)),
                Err(error) => {
                    lanes.retain(|other| *other != lane);
                    outcome = Err(error);
                }
            }
        }
        outcome.and(files.catch_up())
    }
}

pub struct Writer {
    backlog: Arc<Backlog>,
    bell: SyncSender<()>,
    thread: JoinHandle<()>,
    metrics: Arc<Metrics>,
}

impl Writer {
    /// `report` hears how each round of writing went.
    pub fn start(
        mut files: Files,
        metrics: Arc<Metrics>,
        report: impl Fn(io::Result<()>) + Send + 'static,
    ) -> Self {
        let backlog = Arc::<Backlog>::default();
        let (waiting, counter) = (backlog.clone(), metrics.clone());
        let (bell, rung) = mpsc::sync_channel(1);
        let thread = thread::spawn(move || {
            let mut is_last = false;
            loop {
                let outcome = waiting.write_to(&mut files, &counter);
                let pause = if outcome.is_ok() { Duration::MAX } else { RETRY_EVERY };
                report(outcome);
                if is_last {
                    return;
                }
                is_last = rung.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected);
            }
        });
        Self { backlog, bell, thread, metrics }
    }

    /// It never blocks. A line of an open incident replaces any that still waits.
    pub fn send(&self, lane: Lane, incident: &str, line: Arc<[u8]>) {
        self.metrics.lost(Loss::Journal, self.backlog.push(lane, incident, line));
        // If it has been rung already, that is enough.
        let _ = self.bell.try_send(());
    }

    /// Tries once more what still waits, and releases the directory.
    pub fn stop(self, deadline: Instant) {
        drop(self.bell);
        while !self.thread.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
