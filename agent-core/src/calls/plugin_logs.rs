//! What plugins have logged during calls that failed or hang, and which lines are one operation's.

use std::collections::{BTreeMap, VecDeque};

use crate::calls::attribution::Attribution;
use crate::calls::operations::Operation;
use crate::evidence::{Evidence, Severity};
use crate::ids::{Owner, ProcessId, Worker};
use crate::input::observation::Logged;
use crate::input::orchestrator::place;
use crate::time::Moment;

const MAX_LINES: usize = 1024;
const MAX_SHOWN: usize = 6;

pub struct LogLine {
    pub at: Moment,
    pub severity: Severity,
    pub evidence: Evidence,
    plugin: ProcessId,
    worker: Option<Worker>,
    name: String,
    is_alone: bool,
}

/// A line of an operation's.
#[derive(Clone, Copy)]
pub struct OwnLine<'a> {
    pub line: &'a LogLine,
    /// Nothing ties it to the call, but that no other call was open.
    pub is_by_timing: bool,
}

#[derive(Default)]
pub struct PluginLogs(VecDeque<LogLine>);

impl PluginLogs {
    pub fn push(&mut self, at: Moment, logged: Logged) {
        let Logged { plugin, worker, name, is_alone, severity, text, signals } = logged;
        if self.0.len() >= MAX_LINES {
            self.make_room();
        }
        let line = LogLine {
            at,
            severity,
            evidence: Evidence::new(text, signals),
            plugin,
            worker,
            name,
            is_alone,
        };
        self.0.insert(self.0.partition_point(|own| own.at <= at), line);
    }

    /// The plugin that has most lines loses its oldest, so that it cannot push out another's.
    fn make_room(&mut self) {
        let mut counts = BTreeMap::<ProcessId, usize>::new();
        for line in &self.0 {
            *counts.entry(line.plugin).or_default() += 1;
        }
        let loudest = counts.into_iter().max_by_key(|(_, count)| *count).map(|(plugin, _)| plugin);
        if let Some(oldest) = self.0.iter().position(|line| Some(line.plugin) == loudest) {
            self.0.remove(oldest);
        }
    }

    pub fn sweep(&mut self, horizon: Moment) {
        self.0.retain(|line| line.at >= horizon);
    }

    /// In their order. Of many, the gravest and then the latest are kept.
    pub fn of<'a>(&'a self, operation: &Operation, attribution: &Attribution) -> Vec<OwnLine<'a>> {
        let (request, owner) = (&operation.request, Owner::Operation(operation.id));
        let in_time = |line: &&LogLine| {
            line.at >= operation.began && operation.ended().is_none_or(|end| line.at <= end)
        };
        let link = |line: &'a LogLine| {
            let LogLine { name, plugin, worker, at, is_alone, .. } = line;
            let is_sure = match attribution.is_working_for(owner, (*plugin, *worker), *at) {
                _ if !name.is_empty() => (*name == request.volume_id
                    || place(name) == place(&request.path))
                .then_some(true)?,
                Some(is_its) => is_its.then_some(true)?,
                None => is_alone.then_some(false)?,
            };
            Some(OwnLine { line, is_by_timing: !is_sure })
        };
        let mut lines: Vec<OwnLine> = self.0.iter().filter(in_time).filter_map(link).collect();
        while lines.len() > MAX_SHOWN {
            let least = (0..lines.len()).min_by_key(|at| lines[*at].line.severity);
            lines.remove(least.unwrap_or(0));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_with_many_failures_does_not_push_out_anothers_line() {
        let logged = |plugin| Logged {
            plugin: ProcessId(plugin),
            worker: None,
            name: String::new(),
            is_alone: true,
            severity: Severity::Error,
            text: Default::default(),
            signals: None,
        };
        let mut logs = PluginLogs::default();
        logs.push(Moment(0), logged(1));
        (1..=2 * MAX_LINES as u64).for_each(|at| logs.push(Moment(at), logged(2)));
        assert_eq!((logs.0.len(), logs.0[0].plugin), (MAX_LINES, ProcessId(1)));
    }
}
