//! The kernel's recent lines, and which of them are about one operation.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Steps;
use crate::evidence::Signal;
use crate::evidence::tools::Tool;
use crate::input::facts::Facts;
use crate::input::step::{KernelLine, Step};
use crate::paths::{file_name, is_loopback};
use crate::time::Moment;
use crate::words::mentions;

const MAX_LINES: usize = 1024;
const MAX_SHOWN: usize = 24;
/// A line's time is only an upper bound of when it was logged.
const SLACK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct KernelLines(VecDeque<KernelLine>);

/// Whether the filesystem or the transport that a step drives logged the line during it. "ext4: …"
/// names no device, while "EXT4-fs (sdb): …" may be about another.
fn came_from(line: &KernelLine, step: &Step) -> bool {
    let text = &line.evidence.text;
    let is_in_time = line.at >= step.began && step.end().is_none_or(|end| line.at <= end + SLACK);
    if !is_in_time || (step.ended.is_some() && !step.failed()) {
        return false;
    }
    let Some((syscall, (speaker, _))) = step.syscall().zip(text.split_once(": ")) else {
        return Tool::of(step.name()).drives(text);
    };
    let speaker = speaker.to_lowercase();
    if speaker == "nfs" && text.starts_with("nfs: server ") {
        // It names its server, and may be about any mount.
        return false;
    }
    let stem = syscall.fstype.split('.').next().unwrap_or_default().trim_end_matches('4');
    let is_its_word = |quoted| mentions(&syscall.options, quoted) || *syscall.source == *quoted;
    !stem.is_empty()
        && speaker.trim_start_matches("lib").starts_with(stem)
        && !speaker.contains('(')
        && text.split('\'').nth(1).is_none_or(is_its_word)
}

impl KernelLines {
    pub fn push(&mut self, line: KernelLine) {
        if self.0.len() >= MAX_LINES {
            self.0.pop_front();
        }
        self.0.push_back(line);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sweep(&mut self, horizon: Moment) {
        self.0.retain(|line| line.at >= horizon);
    }

    /// The lines that name the steps' devices or servers, or that came from their syscalls.
    pub fn about(
        &self,
        steps: &Steps,
        during: RangeInclusive<Moment>,
        facts: &Facts,
    ) -> Vec<&KernelLine> {
        let block = |path: &str| facts.device(path)?.block.as_ref();
        let devices =
            steps.devices().map(|(path, _)| block(path).map_or(file_name(path), |own| &own.name));
        let servers = steps.iter().filter_map(|step| step.syscall()?.server());
        // Every volume that goes through a tunnel has that address.
        let servers = servers.filter(|server| !is_loopback(server));
        let names: BTreeSet<&str> = devices.chain(servers).collect();
        // A line about one path to an NVMe disk has the disk's name only in its signals.
        let is_named =
            |signal: &Signal| matches!(signal, Signal::About(_, name) if names.contains(&**name));
        let is_its = |line: &&KernelLine| {
            (*during.start()..=*during.end() + SLACK).contains(&line.at)
                && (names.iter().any(|name| mentions(&line.evidence.text, name))
                    || line.evidence.signals.iter().any(is_named)
                    || steps.iter().any(|step| came_from(line, step)))
        };
        let mut lines: Vec<&KernelLine> = self.0.iter().filter(is_its).collect();
        if lines.len() > MAX_SHOWN {
            lines.drain(MAX_SHOWN / 2..lines.len() - MAX_SHOWN / 2);
        }
        lines
    }
}
