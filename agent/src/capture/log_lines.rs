//! What plugins have lately logged, as it was written. A line is redacted and passed on only once a
//! call that it may belong to has failed or hangs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mountscope_core::evidence::{self, Severity};
use mountscope_core::ids::{ProcessId, Worker};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{Logged, Observation};
use mountscope_core::input::orchestrator::place;
use mountscope_core::time::Moment;

use super::sink::{Sink, Source};
use crate::redact::without_last_word;

/// Of all plugins together. The one that has most gives way, so none loses a line within its equal share.
const MAX_KEPT_BYTES: usize = 512 << 10;
const MAX_LINE_BYTES: usize = 2048;
const SHOWN_BYTES: usize = 512;
/// For one look at one call. Redaction is the costly part.
const MAX_PASSED_ON: usize = 48;
/// A call that hangs is looked at more often than this.
const LIFETIME: Duration = Duration::from_mins(3);
const BETWEEN_PIECES: Duration = Duration::from_millis(50);

pub struct Line {
    pub at: Moment,
    pub plugin: ProcessId,
    pub worker: Option<Worker>,
    pub name: String,
    pub is_alone: bool,
    pub bytes: Vec<u8>,
}

impl Line {
    fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.bytes.len()
    }
}

#[derive(Default)]
pub struct LogLines(BTreeMap<ProcessId, Log>);

impl LogLines {
    pub fn add(&mut self, line: Line) {
        self.0.entry(line.plugin).or_default().add(line);
        while self.0.values().map(|log| log.bytes).sum::<usize>() > MAX_KEPT_BYTES
            && let Some(largest) = self.0.values_mut().max_by_key(|log| log.bytes)
        {
            largest.skip_oldest();
        }
    }

    /// Passes on the lines since then that name the volume or its path, or nothing: the gravest and
    /// the latest first. Each is passed on once.
    pub fn pass_on(
        &mut self,
        (plugin, since): (ProcessId, Moment),
        names: [&str; 2],
        sink: &mut Sink,
    ) {
        if let Some(log) = self.0.get_mut(&plugin) {
            log.pass_on(since, names, sink);
        }
    }

    pub fn latest(&self, plugin: ProcessId) -> impl Iterator<Item = &[u8]> {
        let lines = self.0.get(&plugin).into_iter().flat_map(|log| log.lines.iter().rev());
        lines.take(16).map(|line| &*line.bytes)
    }

    pub fn sweep(&mut self, now: Moment) {
        self.0.values_mut().for_each(|log| log.sweep(now));
        self.0.retain(|_, log| !log.lines.is_empty());
    }
}

/// One plugin's.
#[derive(Default)]
struct Log {
    lines: VecDeque<Line>,
    bytes: usize,
    /// The time of the latest line that has had to give way, until a call has missed it.
    skipped: Option<Moment>,
}

impl Log {
    fn add(&mut self, mut line: Line) {
        if let Some(start) = self.take_start_of(&line) {
            let name = if line.name.is_empty() { start.name } else { line.name };
            line = Line { name, bytes: [start.bytes, line.bytes].concat(), ..line };
        }
        if line.bytes.len() > MAX_LINE_BYTES {
            line.bytes = [without_last_word(&line.bytes[..MAX_LINE_BYTES]), b"\n"].concat();
        }
        self.bytes += line.size();
        self.lines.push_back(line);
    }

    fn skip_oldest(&mut self) {
        let oldest = self.lines.pop_front();
        self.bytes -= oldest.as_ref().map_or(self.bytes, Line::size);
        self.skipped = oldest.map(|line| line.at);
    }

    /// A logger with no buffer writes a line in pieces.
    fn take_start_of(&mut self, rest: &Line) -> Option<Line> {
        let lately = self.lines.iter().enumerate().rev();
        let mut lately = lately.take_while(|(_, own)| rest.at - own.at < BETWEEN_PIECES).take(16);
        let (index, _) = lately
            .find(|(_, own)| own.worker == rest.worker)
            .filter(|(_, own)| !own.bytes.ends_with(b"\n"))?;
        let start = self.lines.remove(index)?;
        self.bytes -= start.size();
        Some(start)
    }

    fn pass_on(&mut self, since: Moment, names: [&str; 2], sink: &mut Sink) {
        // Most lines are never asked for, so one is a loss only if it may have been this call's.
        if let Some(at) = self.skipped.take_if(|at| *at >= since) {
            sink.lose(at, Loss::PluginLog);
        }
        let is_wanted = |line: &Line| {
            let is_named =
                line.name.is_empty() || names.iter().any(|own| place(own) == place(&line.name));
            line.at >= since && is_named
        };
        let rank = |(index, line): (usize, &Line)| {
            (evidence::severity(&String::from_utf8_lossy(&line.bytes)), index)
        };
        let mut wanted: Vec<(Severity, usize)> =
            self.lines.iter().enumerate().filter(|(_, line)| is_wanted(line)).map(rank).collect();
        wanted.sort_unstable();
        let mut wanted = wanted.split_off(wanted.len().saturating_sub(MAX_PASSED_ON));
        wanted.sort_unstable_by_key(|(_, index)| std::cmp::Reverse(*index));
        for (severity, index) in wanted {
            let Some(line) = self.lines.remove(index) else { continue };
            self.bytes -= line.size();
            let Line { at, plugin, worker, name, is_alone, bytes } = line;
            let source = Source::Log((Some(plugin), at));
            let (text, signals) = sink.text(&bytes, source, SHOWN_BYTES, |own| sink.classify(own));
            let logged = Logged { plugin, worker, name, is_alone, severity, text, signals };
            sink.observe(at, Observation::Logged(logged), Some(plugin));
        }
    }

    fn sweep(&mut self, now: Moment) {
        while let Some(line) = self.lines.pop_front_if(|line| now - line.at >= LIFETIME) {
            self.bytes -= line.size();
        }
        self.lines.shrink_to(self.lines.len() * 2);
    }
}
