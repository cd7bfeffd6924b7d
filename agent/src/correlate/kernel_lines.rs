//! Which of the kernel's lines are a work's.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Engine;
use super::work::Work;
use crate::diagnose::{KernelLine, Step, Trail};
use crate::model::facts::Facts;
use crate::model::layout;
use crate::model::words::mentions;

const MAX_CASE_LINES: usize = 24;
/// A line's time is only an upper bound of when it was logged.
const LOG_SLACK: Duration = Duration::from_millis(100);

impl Engine {
    /// The kernel's lines that name the work's device or server, or came from one of its syscalls.
    pub(super) fn lines_of(&self, work: &Work, trail: &Trail, facts: &Facts) -> Vec<&KernelLine> {
        let block = |path: &str| facts.device(path)?.block.as_ref();
        let devices = trail
            .devices()
            .map(|(path, _)| block(path).map_or(layout::file_name(path), |block| &block.name));
        let servers = trail.steps().filter_map(|step| step.syscall()?.server());
        let names: BTreeSet<&str> = devices.chain(servers).collect();
        let came_from = |line: &KernelLine, step: &Step| {
            let Some(syscall) = step.syscall().filter(|_| step.failed() || step.ended.is_none())
            else {
                return false;
            };
            let Some((speaker, _)) = line.text.split_once(": ") else { return false };
            let is_in_time =
                line.at >= step.began && step.end().is_none_or(|end| line.at <= end + LOG_SLACK);
            // "ext4: …" names no device; "EXT4-fs (sdb): …" is about another.
            let stem = syscall.fstype.split('.').next().unwrap_or_default().trim_end_matches('4');
            let is_its_filesystem = !stem.is_empty()
                && speaker.to_lowercase().starts_with(stem)
                && !speaker.contains('(');
            let quoted = line.text.split('\'').nth(1);
            is_in_time
                && is_its_filesystem
                && quoted.is_none_or(|quoted| {
                    mentions(&syscall.options, quoted) || *syscall.source == *quoted
                })
        };
        let is_its = |line: &&KernelLine| {
            line.at >= work.began
                && work.ended.is_none_or(|ended| line.at <= ended + LOG_SLACK)
                && (names.iter().any(|name| mentions(&line.text, name))
                    || trail.steps().any(|step| came_from(line, step)))
        };
        let mut lines: Vec<&KernelLine> = self.steps.lines.iter().filter(is_its).collect();
        if lines.len() > MAX_CASE_LINES {
            lines.drain(MAX_CASE_LINES / 2..lines.len() - MAX_CASE_LINES / 2);
        }
        lines
    }
}
