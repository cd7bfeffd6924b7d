//! The plugins, their calls, and the steps that they take for each.
//!
//! This part follows an operation from its first call until its end has been examined. It knows
//! nothing of incidents: it says what has [changed](Change).

pub mod attribution;
pub mod formats;
pub mod operations;
pub mod plugin_logs;
pub mod plugins;
mod replies;
mod steps;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tracing::debug;

use self::attribution::{Attributed, Attribution, KernelLines, Steps};
use self::formats::Formats;
use self::operations::{Call, Conclusion, Operation, Operations, Source, State};
use self::plugin_logs::{OwnLine, PluginLogs};
use self::plugins::Plugins;
use crate::csi::{Code, Method, OperationKind, Outcome, Statistics};
use crate::evidence::{Evidence, Sign};
use crate::ids::{CallId, OperationId, Owner, PluginId, Process, ProcessId, StepId};
use crate::input::facts::{Facts, retry_delay};
use crate::input::loss::Loss;
use crate::input::observation::{CallEnded, Logged, VolumeFound};
use crate::input::orchestrator::kubelet::{InTreeMounts, LONGEST_RETRY};
use crate::input::step::{Ending, KernelLine, Step};
use crate::looks::Purpose;
use crate::output::Output;
use crate::time::Moment;
use crate::timers::Timers;

/// The range of the time between two looks at a hang.
const HANG_LOOKS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
/// The next attempt has a look of its own, so a failure's is not repeated for ever.
const MAX_LOOKS_AT_FAILURE: u32 = 8;
const MAX_SUCCESSES: usize = 64;

pub enum Change {
    /// A call, or with `None` a syscall, is about to change what is at this path.
    Touching(String, Option<OperationKind>),
    /// A syscall has changed what is mounted at the path, or how.
    Remounted(String),
    /// A check has found the filesystem on one of these devices sound, or has repaired it.
    Checked(Vec<String>),
    /// A tool has grown the filesystem at one of these paths, to this size if it said so.
    Resized(Vec<String>, Option<u64>),
    Succeeded(OperationId),
    /// The operation is to be looked at now, and judged no sooner than after the wait.
    Due(OperationId, Purpose, Duration),
    /// A retry was refused because the operation is still under way.
    TurnedAway(OperationId),
    /// It has failed with steps that may be another call's.
    Unplaced(OperationId),
    /// Its caller left long ago, and the plugin does nothing for it.
    GivenUp(Box<Operation>),
    /// A call for a volume's statistics or health has ended.
    Probed(Box<Probe>),
    StatisticsHang(CallId),
    FormatBegan(StepId),
    /// A moment has passed since this run of mkfs ended, and no look has claimed it.
    FormatOutlasted(StepId),
    PluginNamed,
    PluginCameOrWent(String),
    /// These two come only while somebody watches.
    Call(Box<Call>, Option<(Moment, Outcome)>),
    StepEnded(StepId),
    Output(Output),
}

pub struct Probe {
    pub call: Call,
    pub driver: String,
    pub outcome: Outcome,
    pub statistics: Option<Statistics>,
    pub error: Evidence,
}

impl Probe {
    pub fn finds_it_dead(&self) -> bool {
        self.call.method == Method::NodeGetVolumeStats
            && self.outcome.code() != Some(Code::OK)
            && self.error.has(Sign::DeadMount)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Operation(OperationId),
    Statistics(CallId),
    Format(StepId),
}

#[derive(Default)]
pub struct Calls {
    stall_after: Duration,
    now: Moment,
    timers: Timers<Timer>,
    plugins: Plugins,
    operations: Operations,
    attribution: Attribution,
    kernel_lines: KernelLines,
    plugin_logs: PluginLogs,
    in_tree: InTreeMounts,
    formats: Formats,
    /// The operations whose steps are kept for the mounts that they made.
    held: BTreeSet<OperationId>,
    /// The latest successes that have no mount to stand for them.
    successes: VecDeque<Operation>,
    /// The paths of failures whose steps could not be placed, and until when a retry is expected.
    unplaced: BTreeMap<String, Moment>,
    last_loss: Option<Moment>,
    is_watched: bool,
    changes: VecDeque<Change>,
}

impl Calls {
    pub fn new(stall_after: Duration) -> Self {
        Self { stall_after, ..Self::default() }
    }

    pub fn advance(&mut self, now: Moment) {
        self.now = now;
    }

    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.next()
    }

    pub fn handle_deadline(&mut self) {
        match self.timers.pop_due(self.now) {
            Some(Timer::Operation(id)) => match self.operations.get(id) {
                Some(done) if !done.is_active() => self.due(id, Purpose::Result),
                Some(Operation { source: Source::InTree, .. }) => self.in_tree_mount_is_due(id),
                Some(_) => self.due(id, Purpose::Progress),
                None => {}
            },
            Some(Timer::Statistics(id)) => {
                let hanging = self.operations.call(id).filter(|call| !self.lost_since(call.began));
                self.changes.extend(hanging.map(|_| Change::StatisticsHang(id)));
            }
            Some(Timer::Format(id)) => self.changes.push_back(Change::FormatOutlasted(id)),
            None => {}
        }
    }

    fn due(&mut self, id: OperationId, purpose: Purpose) {
        self.changes.push_back(Change::Due(id, purpose, Duration::ZERO));
    }

    pub fn set_watched(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
    }

    // What is known

    pub fn plugins(&self) -> &Plugins {
        &self.plugins
    }

    pub fn operations(&self) -> &Operations {
        &self.operations
    }

    pub fn attribution(&self) -> &Attribution {
        &self.attribution
    }

    pub fn successes(&self) -> impl Iterator<Item = &Operation> {
        self.successes.iter()
    }

    pub fn steps_of<'a>(&'a self, operation: &'a Operation, facts: &'a Facts) -> Attributed<'a> {
        self.attribution.steps_of(operation.id, &operation.error, facts)
    }

    pub fn kernel_lines_of(
        &self,
        operation: &Operation,
        steps: &Steps,
        facts: &Facts,
    ) -> Vec<&KernelLine> {
        let end = operation.ended().unwrap_or(self.now);
        self.kernel_lines.about(steps, operation.began..=end, facts)
    }

    pub fn log_of(&self, operation: &Operation) -> Vec<OwnLine<'_>> {
        self.plugin_logs.of(operation, &self.attribution)
    }

    /// Whether records have been lost since then, so that a step or a call may have been missed.
    pub fn lost_since(&self, since: Moment) -> bool {
        self.last_loss >= Some(since)
    }

    pub fn wants_paths(&self) -> bool {
        !self.unplaced.is_empty()
    }

    fn is_held_up(&self, operation: &Operation) -> bool {
        self.steps_of(operation, &Facts::default()).own.blocking().next().is_some()
    }

    /// Its caller has left, and the plugin is doing nothing that is seen.
    fn is_deserted(&self, operation: &Operation) -> bool {
        operation.state == State::Abandoned
            && operation.open_calls.is_empty()
            && !self.is_held_up(operation)
    }

    // Plugins

    pub fn handle_roots(&mut self, roots: Vec<String>, namespaces: Vec<u32>) {
        self.in_tree.found(roots, namespaces);
    }

    pub fn handle_plugin_found(&mut self, id: PluginId, socket: String) {
        self.plugins.found(id, socket);
    }

    pub fn handle_plugin_named(&mut self, id: PluginId, driver: Option<String>) {
        if let Some(plugin) = self.plugins.get_mut(id) {
            self.changes.extend(plugin.named(driver).into_iter().map(Change::Output));
            self.changes.push_back(Change::PluginNamed);
            // Until now it did not count as its driver's.
            if plugin.process.is_some() {
                self.changes.push_back(Change::PluginCameOrWent(plugin.best_name()));
            }
        }
    }

    pub fn handle_plugin_version(&mut self, id: PluginId, version: String) {
        if let Some(plugin) = self.plugins.get_mut(id) {
            plugin.version = version;
        }
    }

    pub fn handle_plugin_serving(&mut self, id: PluginId, process: Process) {
        if let Some(plugin) = self.plugins.get_mut(id) {
            plugin.process = Some(process);
            self.attribution.serving(id, process.id);
            self.changes.push_back(Change::PluginCameOrWent(plugin.best_name()));
        }
    }

    pub fn handle_plugin_relays(&mut self, process: ProcessId, backend: u32) {
        self.plugins.relays(process, backend);
    }

    pub fn handle_plugin_exited(&mut self, process: ProcessId, ending: Ending) {
        self.attribution.plugin_exited(process);
        for plugin in self.plugins.exited(process) {
            self.changes.push_back(Change::PluginCameOrWent(self.plugins.driver(plugin)));
            self.operations.plugin_exited(plugin, ending);
            self.drop_where(|calls, operation| {
                operation.plugin() == Some(plugin) && calls.is_deserted(operation)
            });
        }
    }

    /// What has ended is still examined, and so is a hang that has been reported.
    pub fn handle_plugin_removed(&mut self, plugin: PluginId) {
        self.drop_where(|_, operation| {
            operation.plugin() == Some(plugin)
                && operation.is_active()
                && operation.evaluations == 0
        });
        let open = self.operations.calls().filter(|(_, call)| call.plugin == plugin);
        for id in open.map(|(id, _)| id).collect::<Vec<_>>() {
            self.handle_call_ended(self.now, CallEnded::new(id, Outcome::Unseen));
        }
        for id in self.operations.ids_where(|operation| operation.plugin() == Some(plugin)) {
            self.name_driver(id);
        }
        self.plugins.remove(plugin);
    }

    /// A plugin may give its name only after its first call has begun.
    fn name_driver(&mut self, id: OperationId) {
        if let Some(operation) = self.operations.get_mut(id)
            && let Some(plugin) = operation.plugin().and_then(|plugin| self.plugins.get(plugin))
        {
            operation.volume.names.driver = plugin.best_name();
        }
    }

    // Other evidence

    pub fn handle_log_line(&mut self, at: Moment, line: Logged) {
        self.plugin_logs.push(at, line);
    }

    pub fn handle_kernel_line(&mut self, line: KernelLine) {
        self.kernel_lines.push(line);
    }

    pub fn handle_loss(&mut self) {
        self.last_loss = Some(self.now);
    }

    pub fn table_is_full(&mut self) {
        self.handle_loss();
        self.changes.push_back(Change::Output(Output::Lost(Loss::Table)));
    }

    // Looks at an operation

    /// Links the steps that can be linked by now. The facts tell which paths lead to one device.
    pub fn attribute(&mut self, id: OperationId, facts: &Facts) {
        self.name_driver(id);
        if let Some(operation) = self.operations.get(id) {
            self.attribution.attribute(id, &operation.error, facts, self.now);
        }
    }

    pub fn begin_look(&mut self, id: OperationId) {
        self.timers.cancel(Timer::Operation(id));
        self.attribute(id, &Facts::default());
    }

    pub fn set_device(&mut self, id: OperationId, device: &str) {
        if let Some(operation) = self.operations.get_mut(id) {
            device.clone_into(&mut operation.volume.names.device);
        }
    }

    /// The attempts that no line has counted yet.
    pub fn take_attempts(&mut self, id: OperationId) -> Option<u32> {
        Some(std::mem::take(&mut self.operations.get_mut(id)?.unreported_attempts))
    }

    /// `has_mounted_late`: it has done its work after its caller left.
    pub fn examined_hang(&mut self, id: OperationId, has_mounted_late: bool) {
        let Some(operation) = self.operations.get_mut(id) else { return };
        operation.evaluations += 1;
        if has_mounted_late {
            // If retries are still turned away, the plugin hangs anew.
            operation.abandoned = Some(self.now);
        } else {
            let wait = ((self.now - operation.began) / 2).clamp(HANG_LOOKS.0, HANG_LOOKS.1);
            self.timers.set_at_latest(Timer::Operation(id), self.now + wait);
        }
    }

    pub fn examined_failure(&mut self, id: OperationId, needs_another_look: bool) {
        match self.operations.get_mut(id) {
            Some(failed) if needs_another_look && failed.evaluations < MAX_LOOKS_AT_FAILURE => {
                self.timers.set(Timer::Operation(id), self.now + retry_delay(failed.evaluations));
                failed.evaluations += 1;
            }
            _ => drop(self.drop_operation(id)),
        }
    }

    /// Its reply was lost, and the node shows that it has done its work.
    pub fn conclude_unseen(&mut self, id: OperationId, at: Moment) {
        self.operations.finish(id, at, Conclusion::Succeeded);
    }

    /// Returns the operation if a mount stands for it. Otherwise it is remembered here.
    pub fn examined_success(&mut self, id: OperationId, has_mount: bool) -> Option<Operation> {
        let operation = self.drop_operation(id)?;
        self.unplaced.remove(&operation.request.path);
        if has_mount {
            return Some(operation);
        }
        if self.successes.len() >= MAX_SUCCESSES {
            self.successes.pop_front();
        }
        self.successes.push_back(operation);
        None
    }

    pub fn trace_paths_of(&mut self, id: OperationId) {
        if let Some(operation) = self.operations.get(id) {
            let volume = operation.volume_id();
            debug!(
                "{volume}: some steps cannot be attributed, so paths are traced for the next attempt"
            );
            self.unplaced.insert(operation.request.path.clone(), self.now + LONGEST_RETRY);
        }
    }

    pub fn stop_tracing(&mut self, path: &str) {
        self.unplaced.remove(path);
    }

    // Mounts

    /// Keeps the steps of an operation whose mount is followed from now on. Whatever the plugin
    /// was doing at that path for a caller who left is no longer wanted.
    pub fn hold(&mut self, operation: &Operation) {
        self.held.insert(operation.id);
        self.drop_where(|_, other| {
            other.state == State::Abandoned && other.place() == operation.place()
        });
    }

    pub fn release(&mut self, id: OperationId) {
        self.held.remove(&id);
        if self.operations.get(id).is_none() {
            self.attribution.forget(Owner::Operation(id));
        }
    }

    /// The operation that must have succeeded, for a mount whose call was not seen.
    pub fn presume(
        &mut self,
        VolumeFound { driver, operation, request, caller }: VolumeFound,
    ) -> Operation {
        let mut presumed = self.operations.draft(self.now, operation, request.into(), caller, "");
        presumed.state = State::Done(self.now, Conclusion::Succeeded);
        presumed.volume.names.driver = driver;
        presumed
    }

    // Forgetting

    fn drop_operation(&mut self, id: OperationId) -> Option<Operation> {
        self.timers.cancel(Timer::Operation(id));
        if !self.held.contains(&id) {
            self.attribution.forget(Owner::Operation(id));
        }
        self.operations.remove(id)
    }

    fn drop_where(&mut self, wanted: impl Fn(&Self, &Operation) -> bool) -> Vec<Operation> {
        let ids = self.operations.ids_where(|operation| wanted(self, operation));
        ids.into_iter().filter_map(|id| self.drop_operation(id)).collect()
    }

    /// Nobody waits for these any more.
    pub fn drop_unwanted(&mut self, is_unwanted: impl Fn(&Operation) -> bool) {
        self.drop_where(|_, operation| {
            operation.is_active() && operation.open_calls.is_empty() && is_unwanted(operation)
        });
    }

    pub fn has_something_to_sweep(&self) -> bool {
        self.operations.all().next().is_some()
            || self.attribution.has_something_to_sweep()
            || !self.kernel_lines.is_empty()
            || self.wants_paths()
            || !self.formats.is_empty()
    }

    pub fn sweep(&mut self) {
        let now = self.now;
        let given_up = self.drop_where(|calls, operation| {
            now - operation.last_call >= operation.volume.orchestrator.no_retry_after
                && calls.is_deserted(operation)
        });
        self.changes
            .extend(given_up.into_iter().map(|operation| Change::GivenUp(operation.into())));
        self.unplaced.retain(|_, until| now < *until);
        let horizon = self.operations.all().map(|operation| operation.began).min().unwrap_or(now);
        self.attribution.sweep(horizon, now);
        self.kernel_lines.sweep(horizon);
        self.plugin_logs.sweep(horizon);
    }

    // Formats

    pub fn has_formats(&self) -> bool {
        !self.formats.is_empty()
    }

    /// A run of mkfs that has ended, once.
    pub fn take_format(&mut self, id: StepId) -> Option<Step> {
        self.timers.cancel(Timer::Format(id));
        self.formats.take(id)
    }

    /// The plugins' runs that no call has claimed in time, with their drivers.
    pub fn take_unclaimed_formats(&mut self, is_last: bool) -> Vec<(Step, String)> {
        let is_idle = self.operations.all().next().is_none();
        self.formats.take_unclaimed(self.now, is_last || is_idle)
    }
}

#[cfg(test)]
mod tests;
