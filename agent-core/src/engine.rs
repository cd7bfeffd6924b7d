//! The engine: it routes each observation to the parts, passes what changed between them, and owns
//! the timers. No part knows the others' state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::debug;

use crate::attribution::{Attributed, Attribution, KernelLines};
use crate::cause::{Cause, Confidence, Diagnosis, Kind};
use crate::csi::{Code, Method, OperationKind, Outcome, Request, Statistics};
use crate::drivers::Drivers;
use crate::evidence::tools::Role;
use crate::evidence::{self, Evidence, Sign};
use crate::excerpt::Excerpt;
use crate::facts::{self, FACTS_TIMEOUT, Facts, FactsRequest, Holder, Subject};
use crate::formats::{Format, Formats};
use crate::health::{Health, Suspicion};
use crate::ids::{CallId, OperationId, Owner, PluginId, Process, ProcessId};
use crate::incidents::{Incident, Incidents, Key, Origin, PathState, Reason, Report, Scope};
use crate::journal::{Entry, OpenIncident};
use crate::looks::{Look, Looks, Purpose};
use crate::loss::Loss;
use crate::mounts::{CHOWN_SILENCE, Mount, MountState, Mounts, Next, next_audit, retry_delay};
use crate::observation::{
    CallBegan, CallEnded, Observation, Settings, Stamped, StepBegan, StepEnded, VolumeFound,
};
use crate::operations::{Call, Change, Conclusion, Operation, Operations, Progress, Source, State};
use crate::orchestrator::kubelet::{self, InTreeMounts, LONGEST_RETRY};
use crate::orchestrator::{self, VolumeRef};
use crate::output::{Output, Phase};
use crate::paths::is_at_or_below;
use crate::plugin_logs::PluginLogs;
use crate::plugins::Plugins;
use crate::pods::Pods;
use crate::rules::waiting::{self, Wait};
use crate::rules::{self, Case, InUse, Sizes};
use crate::step::{Effect, Ending, KernelLine, Step};
use crate::time::{Calendar, Moment, Since, seconds};
use crate::timers::Timers;
use crate::workload::{Inquiry, Object, Pod, PodState, PodVolume};
use crate::{api, events, status};

const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// A plugin that closes its connections as it crashes has exited by then.
const WAIT_FOR_EXIT: Duration = Duration::from_millis(200);
/// A plugin's or kubelet's next move follows within this, and a retry does not.
const WAIT_FOR_CONTEXT: Duration = Duration::from_millis(150);
/// A plugin that goes on alone starts its next step well within this.
const NEXT_STEP: Duration = Duration::from_millis(300);
/// At the agent's start, plugins have given their names by then.
const FIRST_LOOK: Duration = Duration::from_millis(1100);
/// After a loss of records, every mount is looked at again, but not more often than this.
const RECHECK_AFTER: Duration = Duration::from_secs(10);
/// The range of the time between two looks at a hang, and at a waiting pod.
const HANG_LOOKS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
const POD_LOOKS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(2));
/// The next attempt has a look of its own, so a failure's is not repeated for ever.
const MAX_LOOKS_AT_FAILURE: u32 = 8;
/// Nothing can undo a format, so its warning stays for long enough to be seen.
const FORMAT_WARNING: Duration = Duration::from_hours(1);
/// A filesystem that is going to abort does so within this of its first I/O error.
const WAIT_FOR_LINES: Duration = Duration::from_millis(300);
/// Between two searches for sleeping tasks: to confirm one, and to see whether it has woken.
const SLEEPER_SEARCHES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));
/// After a restart, what only statistics calls or the API show takes this many times `stall_after`
/// to show again. kubelet asks for statistics every one or two minutes.
const RELEARNING_PERIODS: u32 = 5;
const MAX_SAVED_PATHS: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Pod(String),
    Drivers,
    Operation(OperationId),
    Mount(OperationId),
    /// The volume's first look has waited long enough.
    Look(String),
    /// No more of fsGroup has been applied at this mount, so its pod has it.
    Ready(OperationId),
    Statistics(CallId),
    Sleepers,
    Recheck,
    /// Plugins are known, so the paths of restored incidents can be looked at.
    Restored,
    Sweep,
}

pub struct Engine {
    settings: Settings,
    now: Moment,
    timers: Timers<Timer>,
    plugins: Plugins,
    drivers: Drivers,
    pods: Pods,
    in_tree: InTreeMounts,
    operations: Operations,
    attribution: Attribution,
    kernel_lines: KernelLines,
    plugin_logs: PluginLogs,
    mounts: Mounts,
    health: Health,
    looks: Looks,
    incidents: Incidents,
    formats: Formats,
    /// The filesystems that had aborted before the agent started.
    aborted: BTreeMap<Key, facts::Mount>,
    /// The paths of failures whose steps could not be placed, and until when a retry is expected.
    unplaced: BTreeMap<String, Moment>,
    last_loss: Option<Moment>,
    outputs: Vec<Output>,
    pub is_watched: bool,
    /// The agent's pod, which takes the Events that have no other object.
    pub own_pod: Option<Object>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            incidents: Incidents::new(settings.node.clone()),
            settings,
            now: Moment::default(),
            timers: Timers::new(),
            plugins: Plugins::default(),
            drivers: Drivers::default(),
            pods: Pods::default(),
            in_tree: InTreeMounts::default(),
            operations: Operations::default(),
            attribution: Attribution::default(),
            kernel_lines: KernelLines::default(),
            plugin_logs: PluginLogs::default(),
            mounts: Mounts::default(),
            health: Health::default(),
            looks: Looks::default(),
            formats: Formats::default(),
            aborted: BTreeMap::new(),
            unplaced: BTreeMap::new(),
            last_loss: None,
            outputs: Vec::new(),
            is_watched: false,
            own_pod: None,
        }
    }

    /// From now on it also puts out [`Output::Journal`].
    pub fn keep_journal(&mut self) {
        self.incidents.keeps_journal = true;
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        self.save_incidents();
        self.outputs.append(&mut self.incidents.outputs());
        std::mem::take(&mut self.outputs)
    }

    /// When to give the engine an [`Observation::Tick`].
    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.next()
    }

    /// Whether a verdict is only waiting for a look at the node.
    pub fn awaits_facts(&self) -> bool {
        self.looks.any_waiting()
    }

    /// Whether to tell of the paths that plugins stat and open. That costs every process on the
    /// node, so it is wanted only while a failure lacks its cause.
    pub fn wants_paths(&self) -> bool {
        !self.unplaced.is_empty()
    }

    /// Most of what happens on a node has nothing to do with any volume, and is not even recorded.
    pub fn concerns(&self, observation: &Observation) -> bool {
        match observation {
            Observation::StepBegan(step) => {
                let is_volumes =
                    |path| orchestrator::parse(path).is_some() || self.mounts.at(path).is_some();
                let may_be_asked_for =
                    step.action.role().is_some() || step.action.devices().next().is_some();
                step.plugin.is_some()
                    || step.action.role() == Some(Role::Resize)
                    || step.parent.is_some_and(|parent| self.attribution.step(parent).is_some())
                    || step.action.target().is_some_and(is_volumes)
                    || (self.operations.any_active()
                        && (may_be_asked_for || self.operations.named_by(&step.action).is_some()))
            }
            Observation::StepPrinted { step, .. }
            | Observation::StepEnded(StepEnded { step, .. }) => {
                self.attribution.step(*step).is_some()
            }
            Observation::Mentioned { name, .. } => {
                self.operations.any_active() && self.operations.owner_of(name).is_some()
            }
            Observation::KernelLine { text, signals } => {
                let is_trouble = || match signals {
                    Some(signals) => self.health.troubles.concerns(signals),
                    None => evidence::is_about_mounts(text),
                };
                self.operations.any_active() || self.awaits_facts() || is_trouble()
            }
            Observation::DisksRemoved { names } => !self.volumes_on(names).is_empty(),
            Observation::Chowned { path } => self.mounts.at(path).is_some(),
            Observation::Lost { loss } => loss.hides_steps() || *loss == Loss::KernelLog,
            _ => true,
        }
    }

    pub fn handle(&mut self, Stamped { at, what }: Stamped) {
        use Observation::*;
        if !self.concerns(&what) {
            return;
        }
        self.now = self.now.max(at);
        // What does not come through the ring can overtake it, and must not make timers fire early.
        if matches!(what, Tick | CallBegan(_) | CallEnded(_) | StepBegan(_) | StepEnded(_)) {
            while let Some(timer) = self.timers.pop_due(at) {
                self.on_timer(timer);
            }
        }
        match what {
            Tick => {}
            Clock { unix_nanos } => self.incidents.calendar = Calendar { at, unix_nanos },
            KubeletRoots { roots, namespaces } => self.in_tree.found(roots, namespaces),
            Registering { driver } => self.drivers.announced(driver),
            Registered { driver, refusal } => self.drivers.decided(driver, refusal),
            DriversListed { drivers } => {
                self.drivers.listed(&drivers, self.now);
                self.drivers_changed();
            }
            PodsAwaited => self.pods.awaited_since = Some(self.now),
            PodSeen { pod, age } => self.pod_seen(*pod, age),
            PodsListed => {
                (self.pods.awaited_since, self.pods.is_listed) = (None, true);
                self.note_unwanted_mounts();
                self.evaluate_all();
            }
            PodInquired { uid, inquiries } => self.evaluate_pod(&uid, Some(&inquiries)),
            PluginFound { plugin, socket } => self.plugins.found(plugin, socket),
            PluginNamed { plugin, driver } => self.plugin_named(plugin, driver),
            PluginVersion { plugin, version } => {
                if let Some(plugin) = self.plugins.get_mut(plugin) {
                    plugin.version = version;
                }
            }
            PluginServing { plugin, process } => self.plugin_serving(plugin, process),
            PluginRelays { process, backend } => self.plugins.relays(process, backend),
            PluginExited { process, ending } => self.plugin_exited(process, ending),
            PluginRemoved { plugin } => self.plugin_removed(plugin),
            CallBegan(call) => self.call_began(at, call),
            CallEnded(call) => self.call_ended(at, call),
            Mentioned { plugin, worker, name, is_logged } => {
                if let Some(owner) = self.operations.owner_of(&name) {
                    self.attribution.mentioned(at, (plugin, worker), owner, is_logged);
                }
            }
            Logged(line) => self.plugin_logs.push(at, line),
            StepBegan(step) => self.step_began(at, step),
            StepPrinted { step, output, signals } => {
                self.attribution.printed(step, output, signals)
            }
            StepEnded(step) => self.step_ended(at, step),
            KernelLine { text, signals } => self.kernel_line(at, Evidence::new(text, signals)),
            DisksRemoved { names } => {
                self.look_at_volumes(&self.volumes_on(&names), Duration::ZERO)
            }
            Chowned { path } => self.chowned(at, &path),
            VolumeFound(volume) => self.volume_found(volume),
            DaemonExited { pid } => {
                let Settings { daemon_grace: grace, stall_after, .. } = self.settings;
                let until = [grace, grace.max(stall_after)].map(|wait| self.now + wait);
                for id in self.mounts.daemon_exited(pid, until) {
                    self.timers.set(Timer::Mount(id), self.now + WAIT_FOR_CONTEXT);
                }
            }
            Restored { incident, has_rebooted } => self.restore_incident(*incident, has_rebooted),
            Answered { subject, facts } if subject.volume == RESTORED => {
                self.restored_path_found(&subject.path, &facts)
            }
            Answered { subject, facts } if subject.path == WORKLOADS => {
                self.directories_found(&facts)
            }
            Answered { subject, mut facts } if subject.path == SLEEPERS => {
                self.pods.name_holders(&mut facts);
                let changed = self.health.sleepers_found(facts.sleepers);
                self.look_at_volumes(&changed, Duration::ZERO);
            }
            Answered { subject, mut facts } => {
                self.pods.name_holders(&mut facts);
                let volume = subject.volume.clone();
                self.looks.answer(subject, *facts, self.now);
                self.evaluate_ready(&volume);
            }
            Lost { loss: Loss::KernelLog } => {
                self.health.lines_lost = Some(self.now);
                self.timers.set_at_latest(Timer::Recheck, self.now + RECHECK_AFTER);
            }
            Lost { .. } => self.records_lost(),
        }
        self.schedule_sweep();
    }

    /// At the end of a recording, evaluates what has its facts and only waited for more context.
    pub fn stop(&mut self) {
        for volume in self.looks.volumes() {
            while self.looks.first(&volume).is_some_and(|look| look.facts.is_some()) {
                self.evaluate_first(&volume);
            }
        }
    }

    /// Before the agent exits: gives the journal each open incident as it is now, and every format.
    pub fn save_all(&mut self) {
        self.journal_unclaimed_formats(true);
        for key in self.incidents.keys_where(|_, _| true) {
            self.incidents.note_unsaved(&key);
        }
    }

    /// Says again which mounts are well, for a log that may have been rotated since.
    pub fn repeat_checks(&mut self) {
        let healthy = self.mounts.mounted().filter(|own| own.state == MountState::Healthy);
        for id in healthy.map(|own| own.by.id).collect::<Vec<_>>() {
            self.journal_check(id);
        }
    }

    /// With the age of each of its incidents.
    pub fn status(&self, now: Moment) -> (api::Status, Vec<Duration>) {
        let plugins = self.plugins.all().map(|plugin| api::Plugin {
            driver: plugin.best_name(),
            socket: plugin.socket.clone(),
            pid: plugin.process.map_or(0, |process| process.pid),
        });
        let calls = self.operations.calls().map(|(_, call)| api::CallStatus {
            volume: Some(self.names_of_call(call)),
            call: Some(events::call(call, Some(now), None)),
        });
        let needed = self.pods.present().flat_map(Pod::volumes).map(|volume| &volume.driver);
        let (incidents, ages) = self.incidents.list(now);
        let status = api::Status {
            node: self.settings.node.clone(),
            plugins: plugins.collect(),
            volumes: status::volumes(&self.mounts, &self.pods),
            calls: calls.collect(),
            registrations: self.drivers.registrations(&self.plugins, needed),
            incidents,
            ..api::Status::default()
        };
        (status, ages)
    }

    pub fn incidents(&self) -> &Incidents {
        &self.incidents
    }

    /// The drivers that kubelet has registered, and whose plugins have not been seen.
    pub fn unseen_drivers(&self) -> impl Iterator<Item = &String> {
        self.drivers.registered().filter(|name| self.plugins.of_driver(name).is_none())
    }

    pub fn explain(&self, name: &str) -> api::Explanation {
        status::explain(
            name,
            self.now,
            &self.operations,
            &self.mounts,
            &self.pods,
            &self.incidents,
            &self.health,
        )
    }

    // Timers

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Operation(id) => {
                match self.operations.get(id).map(|own| (own.is_active(), &own.source)) {
                    Some((true, Source::InTree)) => self.in_tree_mount_is_due(id),
                    Some((true, _)) => self.look(id, Purpose::Progress, Duration::ZERO),
                    Some((false, _)) => self.look(id, Purpose::Result, Duration::ZERO),
                    None => {}
                }
            }
            Timer::Mount(id) => self.mount_is_due(id),
            Timer::Look(volume) => self.evaluate_ready(&volume),
            Timer::Pod(uid) => self.evaluate_pod(&uid, None),
            Timer::Drivers => self.evaluate_drivers(),
            Timer::Ready(id) => self.volume_is_ready(id),
            Timer::Statistics(call) => self.statistics_hang(call),
            Timer::Sleepers => self.ask_for_sleepers(),
            Timer::Recheck => {
                for mount in self.mounts.mounted() {
                    self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now);
                }
            }
            Timer::Restored => self.ask_for_restored_paths(),
            Timer::Sweep => self.sweep(),
        }
    }

    /// An idle agent has no timer, so that it costs nothing and records nothing.
    fn schedule_sweep(&mut self) {
        let has_work = || {
            self.operations.all().next().is_some()
                || self.incidents.all().next().is_some()
                || self.attribution.has_something_to_sweep()
                || !self.kernel_lines.is_empty()
                || self.wants_paths()
                || !self.formats.is_empty()
        };
        if !self.timers.is_set(&Timer::Sweep) && has_work() {
            self.timers.set(Timer::Sweep, self.now + SWEEP_EVERY);
        }
    }

    fn sweep(&mut self) {
        let now = self.now;
        let is_given_up = |own: &Operation| {
            own.state == State::Abandoned
                && own.open_calls.is_empty()
                && now - own.last_call >= own.volume.orchestrator.no_retry_after
                && !self.is_held_up(own)
        };
        for id in self.operations.ids_where(is_given_up) {
            if let Some(operation) = self.drop_operation(id) {
                self.incidents.resolve(&operation.key(), Reason::NoRetry, now);
            }
        }
        for key in self.incidents.keys_where(|_, own| {
            own.scope.expires_after.is_some_and(|limit| now - own.last_seen >= limit)
        }) {
            self.incidents.resolve(&key, Reason::NoRetry, now);
        }
        self.resolve_unwanted();
        let is_idle = self.operations.all().next().is_none();
        self.journal_unclaimed_formats(is_idle);
        self.pods.forget_gone(now, |target| self.mounts.at(target).is_some());
        self.ask_for_workload_directories();
        self.unplaced.retain(|_, until| now < *until);
        let horizon = self.operations.all().map(|own| own.began).min().unwrap_or(now);
        self.attribution.sweep(horizon, now);
        self.kernel_lines.sweep(horizon);
        self.plugin_logs.sweep(horizon);
    }

    fn records_lost(&mut self) {
        self.last_loss = Some(self.now);
        self.timers.set_at_latest(Timer::Recheck, self.now + RECHECK_AFTER);
    }

    fn lost_since(&self, since: Moment) -> bool {
        self.last_loss >= Some(since)
    }

    fn table_is_full(&mut self) {
        self.last_loss = Some(self.now);
        self.outputs.push(Output::Lost(Loss::Table));
    }

    // Plugins and drivers

    fn plugin_named(&mut self, id: PluginId, driver: Option<String>) {
        let Some(plugin) = self.plugins.get_mut(id) else { return };
        self.outputs.extend(plugin.named(driver));
        self.evaluate_all();
    }

    fn plugin_serving(&mut self, id: PluginId, process: Process) {
        let Some(plugin) = self.plugins.get_mut(id) else { return };
        plugin.process = Some(process);
        self.attribution.serving(id, process.id);
        self.plugin_came_or_went(id, true);
    }

    fn plugin_exited(&mut self, process: ProcessId, ending: Ending) {
        self.attribution.plugin_exited(process);
        for plugin in self.plugins.exited(process) {
            self.plugin_came_or_went(plugin, false);
            for own in self.operations.all_mut().filter(|own| own.plugin() == Some(plugin)) {
                let was_cut_off = matches!(own.outcome, Some(Outcome::Dropped | Outcome::Unseen))
                    && own.evaluations == 0;
                if !own.open_calls.is_empty() || was_cut_off {
                    own.plugin_exit = Some(ending);
                }
            }
            // Its incident stays open for the retry to decide.
            let is_over = |own: &Operation| {
                own.plugin() == Some(plugin)
                    && own.state == State::Abandoned
                    && own.open_calls.is_empty()
                    && !self.is_held_up(own)
            };
            for id in self.operations.ids_where(is_over) {
                self.drop_operation(id);
            }
        }
    }

    fn plugin_removed(&mut self, plugin: PluginId) {
        for id in self.operations.ids_where(|own| {
            own.plugin() == Some(plugin) && self.incidents.get(&own.key()).is_none()
        }) {
            self.drop_operation(id);
        }
        let calls = self.operations.calls().filter(|(_, call)| call.plugin == plugin);
        for id in calls.map(|(id, _)| id).collect::<Vec<_>>() {
            self.call_ended(self.now, CallEnded::new(id, Outcome::Unseen));
        }
        self.plugins.remove(plugin);
    }

    fn plugin_came_or_went(&mut self, id: PluginId, has_come: bool) {
        let driver = self.plugins.driver(id);
        if self.drivers.plugin_came_or_went(
            &driver,
            has_come || self.plugins.is_running(&driver),
            self.now,
        ) {
            self.drivers_changed();
        }
    }

    fn drivers_changed(&mut self) {
        let due = self.now + self.settings.stall_after;
        self.evaluate_drivers();
        self.timers.set_at_latest(Timer::Drivers, due);
        for pod in self.pods.present().filter(|pod| pod.state == PodState::Waiting) {
            self.timers.set_at_latest(Timer::Pod(pod.uid.clone()), due);
        }
    }

    /// Reports the volumes that nothing can unmount, as their driver has left.
    fn evaluate_drivers(&mut self) {
        let (now, mut stranded) = (self.now, BTreeMap::new());
        for by in self
            .mounts
            .mounted()
            .map(|mount| &mount.by)
            .filter(|by| kubelet::parse(&by.request.path).is_some())
        {
            let Some(left) = self
                .drivers
                .away_since(by.driver(), &self.plugins)
                .filter(|_| !by.driver().is_empty())
            else {
                continue;
            };
            let due = left + self.settings.stall_after;
            self.timers
                .set_at_latest(Timer::Drivers, if due > now { due } else { now + POD_LOOKS.1 / 2 });
            if due <= now {
                stranded
                    .entry(by.key().for_volume(OperationKind::Register))
                    .or_insert_with(|| (self.names(by), left));
            }
        }
        for key in self.incidents.keys_where(|key, _| {
            key.operation == OperationKind::Register && !stranded.contains_key(key)
        }) {
            match self.relearning_until(&key) {
                Some(until) => self.timers.set_at_latest(Timer::Drivers, until),
                None => self.incidents.resolve(&key, Reason::Cleared, now),
            }
        }
        for (key, (names, left)) in stranded {
            let diagnosis =
                waiting::volumes_outlive_driver(&key.driver, &self.settings.node, now - left);
            let event = self.incidents.event(now, names, &diagnosis);
            self.open_incident(Report::new(key, diagnosis, event, left.into(), Origin::State));
        }
    }

    // Calls

    fn call_began(&mut self, at: Moment, began: CallBegan) {
        let CallBegan { call: id, plugin, method, caller, request, inferred: is_inferred } = began;
        let Some(known) = self.plugins.get_mut(plugin) else { return };
        known.called_for(&request.path);
        self.in_tree.called(&request.path, caller.mount_namespace);
        let call = Call {
            plugin,
            method,
            began: at,
            caller,
            request: request.into(),
            is_inferred,
            attempt: None,
        };
        if call.method == Method::NodeGetVolumeStats {
            self.timers.set(Timer::Statistics(id), at + self.settings.stall_after);
        }
        self.show_call(&call, None);
        self.enter_call(id, call, at);
    }

    fn enter_call(&mut self, id: CallId, mut call: Call, at: Moment) {
        let plugin = self.plugins.get(call.plugin);
        let (socket, process) =
            plugin.map(|own| (own.socket.clone(), own.process)).unwrap_or_default();
        let mut owner = Some(Owner::Call(id));
        if let Some(kind) = call.method.operation() {
            self.prepare_path(&call.request.path, kind);
            self.operations.attempt(id, &mut call, kind, &socket, at);
            owner = call
                .attempt
                .filter(|(_, is_retry)| !is_retry)
                .map(|(new, _)| Owner::Operation(new));
            match call.attempt {
                Some((new, false)) => {
                    self.name_driver(new);
                    self.timers.set(Timer::Operation(new), at + self.settings.stall_after);
                }
                Some(_) => {}
                None => self.table_is_full(),
            }
        }
        let (request, plugin) = (call.request.clone(), (call.plugin, process.map(|own| own.id)));
        match (self.operations.enter_call(id, call), owner) {
            (true, Some(owner)) => self.attribution.open(owner, request, Some(plugin)),
            (true, None) => {}
            (false, _) => self.table_is_full(),
        }
    }

    /// A call is about to change what is at the path.
    fn prepare_path(&mut self, path: &str, kind: OperationKind) {
        self.looks.touch(path);
        let in_tree = self.operations.active_at(path).filter(|own| own.source == Source::InTree);
        for id in in_tree.map(|own| own.id).collect::<Vec<_>>() {
            self.drop_operation(id);
        }
        if let Some(mount) = self.mounts.mounted_at(path).filter(|_| kind.unmounts()) {
            (mount.state, mount.was_asked_to_unmount) =
                (MountState::Unmounting(mount.cause()), true);
            self.timers.set(Timer::Mount(mount.by.id), self.now + SWEEP_EVERY);
        }
    }

    /// A plugin may give its name only after its first call has begun.
    fn name_driver(&mut self, id: OperationId) {
        if let Some(own) = self.operations.get_mut(id)
            && let Some(plugin) = own.plugin().and_then(|plugin| self.plugins.get(plugin))
        {
            own.volume.names.driver = plugin.best_name();
        }
    }

    /// After a late start, an unmount and a call for statistics look alike. An umount of the path decides.
    fn recognise_unmount(&mut self, target: &str) {
        let is_for_it = |own: &Call| {
            own.method == Method::Unknown
                && own.request.path.starts_with('/')
                && is_at_or_below(target, &own.request.path)
        };
        let Some((id, path)) = self
            .operations
            .calls()
            .find(|(_, own)| is_for_it(own))
            .map(|(id, own)| (id, &own.request.path))
        else {
            return;
        };
        let is_staging = self.mounts.at(path).map(|mount| mount.by.kind == OperationKind::Stage);
        let Some(is_staging) =
            is_staging.or(orchestrator::parse(path).map(|own| own.workload.is_empty()))
        else {
            return;
        };
        if let Some(call) = self.operations.take_call(id) {
            let method =
                if is_staging { Method::NodeUnstageVolume } else { Method::NodeUnpublishVolume };
            self.attribution.forget(Owner::Call(id));
            self.enter_call(
                id,
                Call { method, is_inferred: true, request: call.request.clone(), ..call },
                call.began,
            );
        }
    }

    fn call_ended(&mut self, at: Moment, ended: CallEnded) {
        let CallEnded { call: id, outcome, signals, statistics, method, inferred } = ended;
        let Some(mut call) = self.operations.take_call(id) else { return };
        call.is_inferred |= inferred;
        if let Some(method) = method.filter(|_| call.attempt.is_none()) {
            call.method = method;
        }
        let (outcome, error) = match outcome {
            // The reply may be what was lost, and the close that follows it then looks like giving up.
            Outcome::Abandoned { past_deadline: false } | Outcome::Dropped
                if self.lost_since(call.began) =>
            {
                (Outcome::Unseen, Evidence::default())
            }
            Outcome::Replied { code, message } => (
                Outcome::Replied { code, message: message.clone() },
                Evidence::of_reply(code, message, signals),
            ),
            outcome => (outcome, Evidence::default()),
        };
        if let Some((plugin, code)) = self.plugins.get_mut(call.plugin).zip(outcome.code()) {
            self.outputs.extend(plugin.count(call.method.clone(), code, at - call.began));
        }
        self.show_call(&call, Some((at, &outcome)));
        match call.attempt {
            Some((operation, _)) => self.attempt_ended(operation, (id, &call), at, outcome, error),
            None => {
                self.attribution.close(
                    Owner::Call(id),
                    at,
                    matches!(outcome, Outcome::Replied { .. }),
                );
                self.attribution.forget(Owner::Call(id));
                if call.method == Method::NodeGetVolumeStats {
                    self.timers.cancel(Timer::Statistics(id));
                    self.note_statistics(&call, &outcome, statistics, &error);
                    self.statistics_answered(&call, &outcome, error);
                } else if let Some(health) = statistics {
                    self.note_health(&call, health);
                }
            }
        }
    }

    fn attempt_ended(
        &mut self,
        id: OperationId,
        call: (CallId, &Call),
        at: Moment,
        outcome: Outcome,
        error: Evidence,
    ) {
        let Some(kind) = self.operations.get(id).filter(|own| own.is_active()).map(|own| own.kind)
        else {
            return;
        };
        let (facts, began) = (Facts::default(), call.1.began);
        self.attribution.attribute(id, &error, &facts, at);
        let Attributed { own: steps, unplaced, needs_paths, .. } =
            self.attribution.steps_of(id, &error, &facts);
        // A helper of no known kind may be meant to run on, as a tunnel is.
        let gave_up =
            matches!(outcome.code(), None | Some(Code::CANCELED | Code::DEADLINE_EXCEEDED));
        let holds_up = |step: &Step| {
            !matches!(step.role, Some(Role::Other | Role::Wrapper)) || gave_up || step.began < began
        };
        let has_failed =
            steps.fault(kind.unmounts(), &error).is_some_and(|fault| fault.began >= began);
        let (progress, is_placed) = (
            Progress { has_failed, is_held_up: steps.blocking().any(holds_up) },
            unplaced.is_empty(),
        );
        let was_replied = matches!(outcome, Outcome::Replied { .. });
        let change = self.operations.conclude(call, at, outcome, error, progress);
        let Some((change, own)) = change.zip(self.operations.get_mut(id)) else { return };
        match change {
            Change::Withdrawn => drop(self.drop_operation(id)),
            Change::TurnedAway => {
                if self.incidents.get(&own.key()).is_some() {
                    self.incidents.prolong(
                        &own.key(),
                        std::mem::take(&mut own.unreported_attempts),
                        self.now,
                    );
                }
                self.timers
                    .set_at_latest(Timer::Operation(id), self.now + self.settings.stall_after);
            }
            // A reply that was lost is no reason to report a step that has only just begun.
            Change::Abandoned if own.outcome == Some(Outcome::Unseen) => {
                self.attribution.abandon(id, at)
            }
            Change::Abandoned => {
                self.attribution.abandon(id, at);
                self.look(id, Purpose::Progress, Duration::ZERO);
            }
            Change::Done => {
                let has_succeeded = own.state == State::Done(at, Conclusion::Succeeded);
                let has_cause =
                    self.incidents.get(&own.key()).is_some_and(|open| !open.cause.is_fallback());
                if needs_paths && !has_succeeded && !has_cause {
                    debug!(
                        "{}: some steps cannot be attributed, so paths are traced for the next attempt",
                        own.volume_id()
                    );
                    self.unplaced.insert(own.request.path.clone(), self.now + LONGEST_RETRY);
                }
                // The clean-up after a failed stage names the workload, and other calls that end
                // show which steps were theirs.
                let awaits_context = !is_placed
                    || (own.kind == OperationKind::Stage
                        && own.volume.orchestrator.replaces_workloads);
                let wait = match () {
                    _ if !was_replied && own.plugin_exit.is_none() => WAIT_FOR_EXIT,
                    _ if awaits_context && !has_succeeded => WAIT_FOR_CONTEXT,
                    _ => Duration::ZERO,
                };
                self.attribution.close(Owner::Operation(id), at, has_succeeded);
                for (queued, call) in self.operations.take_queued_calls(id) {
                    self.enter_call(queued, call, at);
                }
                if has_succeeded {
                    self.enter_mount(id);
                }
                self.look(id, Purpose::Result, wait);
            }
        }
    }

    /// kubelet's own probe of a volume, which the agent must not make itself.
    fn statistics_answered(&mut self, call: &Call, outcome: &Outcome, error: Evidence) {
        let symptom = match outcome.code() {
            Some(Code::OK) => None,
            _ if error.has(Sign::DeadMount) => Some(error.text),
            _ => return,
        };
        if symptom.is_some() {
            let (driver, request) =
                (self.plugins.driver(call.plugin), Request::clone(&call.request).into());
            self.volume_found(VolumeFound {
                driver,
                operation: OperationKind::Publish,
                request,
                caller: call.caller,
            });
        }
        let staged = self
            .mounts
            .at(&call.request.path)
            .and_then(|own| self.mounts.at(&own.by.request.staging));
        let is_reported =
            symptom.is_some() && staged.is_some_and(|own| own.cause() == Some(Cause::StaleMount));
        let mount = self.mounts.mounted_at(&call.request.path).filter(|_| !is_reported);
        if let Some(mount) = mount.filter(|own| own.symptom.is_some() != symptom.is_some()) {
            mount.symptom = symptom;
            mount.doubt();
            self.timers.set(Timer::Mount(mount.by.id), self.now);
        }
    }

    fn drop_operation(&mut self, id: OperationId) -> Option<Operation> {
        self.timers.cancel(Timer::Operation(id));
        if self.mounts.get(id).is_none() {
            self.attribution.forget(Owner::Operation(id));
        }
        self.operations.remove(id)
    }

    fn names_of_call(&self, call: &Call) -> api::Volume {
        let names = VolumeRef::new(&call.request, "").names;
        self.pods.named(api::Volume { driver: self.plugins.driver(call.plugin), ..names })
    }

    fn names(&self, operation: &Operation) -> api::Volume {
        let mut names = self.pods.named(operation.volume.names.clone());
        self.mounts.name(&mut names);
        api::Volume { driver_version: self.plugins.version(&names.driver), ..names }
    }

    fn show_call(&mut self, call: &Call, end: Option<(Moment, &Outcome)>) {
        if self.is_watched {
            let (volume, call) =
                (self.names_of_call(call), events::call(call, end.unzip().0, end.unzip().1));
            self.show(api::Activity {
                volume: Some(volume),
                call: Some(call),
                ..Default::default()
            });
        }
    }

    fn show(&mut self, activity: api::Activity) {
        let time = self.incidents.calendar.date(self.now);
        self.outputs.push(Output::Activity(api::Activity { time, ..activity }.into()));
    }

    // Steps

    fn step_began(&mut self, at: Moment, step: StepBegan) {
        if let Some(target) = step.action.target() {
            if step.action.syscall().is_some() {
                self.looks.touch(target);
            }
            if step.plugin.is_some() && step.action.unmounts() {
                self.recognise_unmount(target);
            }
        }
        let named =
            self.operations.named_by(&step.action).or_else(|| self.begin_in_tree_mount(at, &step));
        if !self.attribution.add(at, step, named) {
            self.table_is_full();
        }
    }

    fn step_ended(&mut self, at: Moment, ended: StepEnded) {
        let id = ended.step;
        self.attribution.ended(at, ended);
        let Some(step) = self.attribution.step(id) else { return };
        // Unmounted by hand: what is known of the path has to be checked.
        let unmounted = step.syscall().filter(|_| step.unmounts() && step.succeeded());
        if let Some(mount) =
            unmounted.and_then(|own| self.mounts.at(&own.target)).filter(|own| own.was_checked)
        {
            self.timers.set_at_latest(Timer::Mount(mount.by.id), at + NEXT_STEP);
        }
        if self.incidents.keeps_journal
            && step.is(Role::Format)
            && step.ending() != Some(Ending::Replaced)
        {
            let plugin =
                self.attribution.plugin_of(id).and_then(|own| self.plugins.of_process(own));
            self.formats.ended(step, plugin.map(|own| own.best_name()));
        }
        if step.is(Role::Resize) && step.succeeded() {
            let paths = step.action.paths();
            let is_on = |own: &&Mount| {
                paths
                    .iter()
                    .any(|path| *path == own.by.request.path || *path == own.by.volume.names.device)
            };
            for mount in self.mounts.mounted().filter(is_on) {
                self.health.resized(&mount.by.use_key(), step.output.filesystem_bytes());
            }
        }
        let operation = self.attribution.operation_of(id).and_then(|own| self.operations.get(own));
        match operation.map(|own| (own, own.state)) {
            // Not while it polls, which would be a look for each of its own.
            Some((own, State::Abandoned)) if !step.is(Role::Query) && own.evaluations > 0 => {
                self.timers.set(Timer::Operation(own.id), at + NEXT_STEP)
            }
            Some((own, State::InFlight))
                if own.source == Source::InTree && !self.is_held_up(own) =>
            {
                // kubelet may try a second way of mounting.
                let wait = if step.failed() { WAIT_FOR_CONTEXT } else { Duration::ZERO };
                self.timers.set_at_latest(Timer::Operation(own.id), at + wait);
            }
            _ => {}
        }
        if self.is_watched {
            let since = operation.map(|own| seconds(step.began - own.began));
            let step = api::Step { at: since, ..events::step(step, step.began, self.now) };
            self.show(api::Activity {
                volume: operation.map(|own| self.names(own)),
                step: Some(step),
                ..Default::default()
            });
        }
    }

    fn is_held_up(&self, operation: &Operation) -> bool {
        let facts = Facts::default();
        self.attribution
            .steps_of(operation.id, &operation.error, &facts)
            .own
            .blocking()
            .next()
            .is_some()
    }

    fn begin_in_tree_mount(&mut self, at: Moment, step: &StepBegan) -> Option<OperationId> {
        // A plugin's mount with no call is for one that began before the agent did.
        let target = step.action.target().filter(|_| step.plugin.is_none())?;
        let plugin = self.in_tree.plugin_at(target, step.process.mount_namespace)?;
        let known = self
            .mounts
            .at(target)
            .map(|own| (own.by.driver().to_owned(), own.by.request.volume_id.clone()));
        let (driver, volume_id) = known.unwrap_or((plugin, String::new()));
        let kind =
            if step.action.unmounts() { OperationKind::Unpublish } else { OperationKind::Publish };
        let request =
            Arc::new(Request { volume_id, path: target.to_owned(), ..Request::default() });
        let mut operation = self.operations.draft(at, kind, request.clone(), step.process, "");
        (operation.source, operation.volume.names.driver) = (Source::InTree, driver);
        let id = self.operations.enter(operation)?;
        self.attribution.open(Owner::Operation(id), request, None);
        self.timers.set(Timer::Operation(id), at + self.settings.stall_after);
        Some(id)
    }

    /// With no reply to go by, such a mount is over when its steps are.
    fn in_tree_mount_is_due(&mut self, id: OperationId) {
        let facts = Facts::default();
        let Some(case) = self.case(id, &facts) else { return };
        let threshold = case.operation.began + self.settings.stall_after;
        match (self.is_held_up(case.operation), self.now < threshold) {
            (true, true) => return self.timers.set(Timer::Operation(id), threshold),
            (true, false) => return self.look(id, Purpose::Progress, Duration::ZERO),
            (false, _) => {}
        }
        let ended = case.steps.iter().filter_map(Step::end).max().unwrap_or(self.now);
        let conclusion =
            if case.fault.is_some() { Conclusion::Failed } else { Conclusion::Succeeded };
        self.operations.finish(id, ended, conclusion);
        self.attribution.close(Owner::Operation(id), ended, false);
        self.look(id, Purpose::Result, Duration::ZERO);
    }

    // Looks at the node

    /// All that is known of an operation that is still to be evaluated, or that left a mount.
    fn case<'a>(&'a self, id: OperationId, facts: &'a Facts) -> Option<Case<'a>> {
        let (pending, mount) = (self.operations.get(id), self.mounts.get(id));
        let operation = pending.or(mount.map(|mount| &mount.by))?;
        let Attributed { own: steps, unplaced, waiting_calls, .. } =
            self.attribution.steps_of(id, &operation.error, facts);
        let now = operation.ended().unwrap_or(self.now);
        Some(Case {
            operation,
            request: &operation.request,
            mount,
            staged: self.mounts.at(&operation.request.staging).filter(|own| own.by.kind.mounts()),
            mounts: &self.mounts,
            filesystem_bytes: self
                .health
                .get(&operation.use_key())
                .and_then(|own| own.filesystem_bytes),
            now,
            stall_after: self.settings.stall_after,
            // A second look that finds the same confirms it, whatever was lost.
            incomplete: mount.is_none_or(|own| !own.was_checked)
                && self.lost_since(operation.began),
            repeats_own_error: self.incidents.get(&operation.key()).is_some_and(|open| {
                let earlier = open.event.call.as_ref().map(|call| &*call.message);
                open.cause == Cause::PluginError && earlier == Some(&operation.error.text)
            }),
            fault: steps.fault(operation.kind.unmounts(), &operation.error),
            lines: self.kernel_lines.about(&steps, operation.began..=now, facts),
            logs: self.plugin_logs.of(operation, &self.attribution),
            steps,
            unplaced,
            waiting_calls,
            facts,
        })
    }

    /// Asks the node, and evaluates the answer no sooner than after `wait`.
    fn look(&mut self, id: OperationId, purpose: Purpose, wait: Duration) {
        let none = Facts::default();
        self.attribute(id, &none);
        self.timers.cancel(Timer::Operation(id));
        let Some(case) = self.case(id, &none) else { return };
        let (own, now) = (case.operation, self.now);
        let plugin = own
            .plugin()
            .and_then(|id| self.plugins.get(id))
            .or_else(|| self.plugins.of_driver(own.driver()));
        let plugin = plugin.filter(|_| own.source != Source::InTree);
        let is_unwanted = |since| now - since >= self.settings.stall_after;
        let mut request = FactsRequest {
            caller: Some(own.caller),
            plugin: plugin
                .map_or(own.method().is_none().then_some(own.caller), |plugin| plugin.process),
            backends: plugin.map(|plugin| plugin.backends.clone()).unwrap_or_default(),
            path: own.request.path.clone(),
            staging: own.request.staging.clone(),
            directories: own.volume.workload_directory.iter().cloned().collect(),
            check_metadata: case
                .mount
                .and_then(|mount| mount.unwanted_since)
                .is_some_and(is_unwanted),
            ..FactsRequest::default()
        };
        rules::request_facts(&case, self.attribution.unlinked_devices(id), &mut request);
        let subject =
            Subject { volume: own.volume_id().to_owned(), path: request.path.clone(), asked: now };
        let has_nothing_to_check = case.mount.is_none()
            && own.request.capacity == 0
            && matches!(own.state, State::Done(_, Conclusion::Succeeded));
        let look = Look {
            about: id,
            purpose,
            subject: subject.clone(),
            place: own.place().to_owned(),
            not_before: now + wait,
            facts: has_nothing_to_check.then(Facts::default),
            is_outdated: self.operations.active_at(&subject.path).any(|other| other.id != id),
        };
        if self.looks.push(look) {
            self.outputs.push(Output::Ask(subject.clone(), request.into()));
        }
        self.evaluate_ready(&subject.volume);
    }

    fn attribute(&mut self, id: OperationId, facts: &Facts) {
        if let Some(own) = self.operations.get(id) {
            self.attribution.attribute(id, &own.error, facts, self.now);
        }
    }

    fn evaluate_all(&mut self) {
        for volume in self.looks.volumes() {
            self.evaluate_ready(&volume);
        }
    }

    /// Evaluates the volume's looks in order, as far as they have their facts and their names.
    fn evaluate_ready(&mut self, volume: &str) {
        while let Some(look) = self.looks.first(volume) {
            let own = self
                .operations
                .get(look.about)
                .or(self.mounts.get(look.about).map(|mount| &mount.by));
            let lacks_names = own.is_some_and(|own| {
                let plugin = own.plugin().and_then(|id| self.plugins.get(id));
                plugin.is_some_and(|plugin| plugin.driver.is_none())
                    || (self.pods.are_coming(self.now) && self.names(own).pvc.is_empty())
            });
            let due = if look.facts.is_some() && !lacks_names {
                look.not_before
            } else {
                look.subject.asked + FACTS_TIMEOUT
            };
            if self.now < due {
                return self.timers.set(Timer::Look(volume.to_owned()), due);
            }
            self.evaluate_first(volume);
        }
        self.timers.cancel(Timer::Look(volume.to_owned()));
    }

    fn evaluate_first(&mut self, volume: &str) {
        let Some(Look { about: id, purpose, subject, facts, is_outdated, .. }) =
            self.looks.pop(volume)
        else {
            return;
        };
        if facts.is_none() {
            debug!("{volume}: the check of {} timed out", subject.path);
            self.outputs.push(Output::Lost(Loss::Survey));
        }
        let has_seen_path = facts
            .as_ref()
            .is_some_and(|own| own.for_caller.is_some() || !subject.path.starts_with('/'));
        let facts = facts.unwrap_or_default();
        self.name_driver(id);
        self.attribute(id, &facts);
        let device = self
            .case(id, &facts)
            // A bind of the bare staging directory shows the node's own disk.
            .filter(|_| facts.bound_staging.is_none())
            .and_then(|case| case.device_path())
            .map(|path| facts.real_path(path));
        let by = self.mounts.get_mut(id).map(|mount| &mut mount.by);
        if let Some((own, device)) = self.operations.get_mut(id).or(by).zip(device) {
            own.volume.names.device = device;
        }
        self.journal_formats(id, &facts);
        let state = self.operations.get(id).map(|own| own.state);
        // It has ended since, and the look at its end follows.
        if purpose == Purpose::Progress
            && !matches!(state, Some(State::InFlight | State::Abandoned))
        {
            return;
        }
        if let Some(diagnosis) = self
            .case(id, &facts)
            .filter(|_| state.is_some())
            .and_then(|case| rules::risky_format(&case))
        {
            self.report(id, &facts, diagnosis);
        }
        let is_current = has_seen_path && !is_outdated;
        match state {
            Some(State::InFlight | State::Abandoned) => self.evaluate_progress(id, &facts),
            Some(State::Done(_, Conclusion::Succeeded)) => {
                self.evaluate_success(id, &facts, is_current)
            }
            Some(State::Done(..)) => self.evaluate_failure(id, &facts, has_seen_path, is_current),
            None => self.check_mount(id, &facts, is_current),
        }
        self.directories_found(&facts);
    }

    fn evaluate_progress(&mut self, id: OperationId, facts: &Facts) {
        let Some(case) = self.case(id, facts) else { return };
        let (own, now) = (case.operation, self.now);
        let has_mounted_late = facts.for_caller.as_ref().is_some_and(|mounts| !mounts.is_empty())
            && case.steps.iter().any(|step| {
                step.attached() && own.abandoned.is_some_and(|at| step.end() > Some(at))
            })
            && case.stuck_step().is_none()
            && own.open_calls.is_empty();
        let (key, call, attempts, age) =
            (own.key(), events::call_of(own, now), own.unreported_attempts, now - own.began);
        if has_mounted_late {
            self.incidents.resolve_by(&key, Reason::Succeeded, now, call, attempts);
        } else {
            match rules::diagnose(&case) {
                Some(diagnosis) => self.report(id, facts, diagnosis),
                None => debug!("{}: no verdict, as the plugin may have moved on", key.volume),
            }
            self.timers.set_at_latest(
                Timer::Operation(id),
                now + (age / 2).clamp(HANG_LOOKS.0, HANG_LOOKS.1),
            );
        }
        if let Some(own) = self.operations.get_mut(id) {
            own.evaluations += 1;
            // If retries are still turned away after a late mount, the plugin hangs anew.
            own.abandoned = has_mounted_late.then_some(now).or(own.abandoned);
        }
    }

    /// Also for an operation whose reply was lost.
    fn evaluate_failure(
        &mut self,
        id: OperationId,
        facts: &Facts,
        has_seen_path: bool,
        is_current: bool,
    ) {
        let Some(case) = self.case(id, facts) else { return };
        let own = case.operation;
        let is_unseen = matches!(own.state, State::Done(_, Conclusion::Unseen));
        let is_as_asked = facts.for_caller.as_ref().is_some_and(|mounts| {
            if mounts.is_empty() { own.kind.unmounts() } else { own.kind.mounts() }
        });
        if is_unseen && is_as_asked && is_current {
            debug!(
                "{}: the reply was lost, and the mount is in the requested state",
                own.volume_id()
            );
            self.operations.finish(id, case.now, Conclusion::Succeeded);
            self.enter_mount(id);
            return self.evaluate_success(id, facts, true);
        }
        let is_superseded =
            self.operations.all().any(|later| later.id > id && later.key() == own.key());
        let is_over = own.evaluations > 0
            && (is_superseded || (!is_unseen && self.incidents.get(&own.key()).is_none()));
        let has_evidence = !is_unseen || case.fault.is_some() || own.plugin_exit.is_some();
        let (path, is_placed) = (own.request.path.clone(), case.unplaced.is_empty());
        // The call that hangs began before the agent did, and its retries are turned away.
        let still_hangs = own.outcome.as_ref().and_then(Outcome::code) == Some(Code::ABORTED)
            && case.fault.is_none()
            && self.incidents.get(&own.key()).is_some_and(|open| {
                open.restored.is_some() && open.event.kind == Kind::Stalled.to_string()
            });
        match rules::diagnose(&case).filter(|_| has_evidence && !is_over) {
            Some(_) if still_hangs => {
                let (key, attempts) = (own.key(), own.unreported_attempts);
                self.incidents.prolong(&key, attempts, self.now);
            }
            Some(diagnosis) => {
                if is_placed || !diagnosis.cause.is_fallback() {
                    self.unplaced.remove(&path);
                }
                self.report(id, facts, diagnosis);
            }
            None => debug!(
                "{}: no verdict, as the reply was lost or a later attempt has come",
                own.volume_id()
            ),
        }
        match self.operations.get_mut(id) {
            Some(own) if !has_seen_path && !is_over && own.evaluations < MAX_LOOKS_AT_FAILURE => {
                self.timers.set(Timer::Operation(id), self.now + retry_delay(own.evaluations));
                own.evaluations += 1;
            }
            _ => drop(self.drop_operation(id)),
        }
    }

    fn evaluate_success(&mut self, id: OperationId, facts: &Facts, is_current: bool) {
        let Some(mut own) = self.operations.remove(id) else { return };
        let (key, now) = (own.key(), self.now);
        self.unplaced.remove(&own.request.path);
        if let Some(failing) =
            self.incidents.get(&key).filter(|open| open.scope.origin == Origin::Call)
        {
            own.first_attempt = failing.since.at;
        }
        let is_new = self.mounts.get(id).is_none_or(|mount| !mount.is_repeat);
        if let Some(phase) = own.phase().filter(|_| is_new) {
            self.outputs.push(Output::Ready {
                driver: key.driver.clone(),
                phase,
                took: own.last_call - own.first_attempt,
            });
        }
        // A failure that was seen without its call is known only by its path.
        let mut succeeded = self.incidents.keys_where(|other, open| {
            let is_same = *other == key
                || (other.operation == key.operation
                    && open.scope.place == own.place()
                    && open
                        .event
                        .volume
                        .as_ref()
                        .is_none_or(|names| names.id.is_empty() || names.id == key.volume)
                    && !own.place().is_empty());
            is_same && open.scope.origin != Origin::State
        });
        for undone in self.incidents.keys_where(|other, open| own.undoes(other, &open.scope)) {
            self.incidents.resolve(&undone, Reason::WorkloadGone, now);
        }
        let (call, attempts) = (events::call_of(&own, now), own.unreported_attempts);
        match self.mounts.get_mut(id) {
            Some(mount) => {
                mount.by = own;
                self.check_mount(id, facts, is_current);
                // If the result is wrong, the incident has gone on under its new cause.
                succeeded.retain(|other| !self.incidents.has(other, Origin::State));
            }
            None => {
                // With no path there is nothing to check, and the reply is all there is to know.
                let has_no_mount = own.kind.opposite().is_none() || own.request.path.is_empty();
                if has_no_mount && self.operations.enter(own).is_some() {
                    if self.check_expansion(id, facts) {
                        self.note_healthy(id, facts);
                    } else {
                        succeeded.retain(|other| *other != key);
                    }
                }
                self.drop_operation(id);
            }
        }
        for other in succeeded {
            self.incidents.resolve_by(&other, Reason::Succeeded, now, call.clone(), attempts);
        }
        if key.operation.unmounts() {
            self.stop_watching(&key);
        }
    }

    // Mounts

    fn enter_mount(&mut self, id: OperationId) {
        let own = self
            .operations
            .get(id)
            .filter(|own| own.kind.opposite().is_some() && !own.request.path.is_empty());
        let Some(own) = own.filter(|own| own.source != Source::InTree).cloned() else { return };
        // What the plugin was doing the other way round is no longer wanted.
        let undone = self
            .operations
            .active_at(&own.request.path)
            .filter(|other| other.state == State::Abandoned);
        for other in undone.map(|other| other.id).collect::<Vec<_>>() {
            self.drop_operation(other);
        }
        if !self.mounts.has_room_for(&own.request.path) {
            return self.table_is_full();
        }
        if let Some(replaced) = self.mounts.enter(own) {
            self.drop_mount(replaced);
        }
    }

    fn drop_mount(&mut self, id: OperationId) {
        if let Some(mount) = self.mounts.remove(id).filter(|own| own.by.kind.mounts()) {
            self.stop_watching(&mount.by.key());
        }
        self.timers.cancel(Timer::Mount(id));
        if self.operations.get(id).is_none() {
            self.attribution.forget(Owner::Operation(id));
        }
    }

    fn volume_found(
        &mut self,
        VolumeFound { driver, operation: kind, request, caller }: VolumeFound,
    ) {
        // The journal's process may have ended since, and its namespace with it.
        if let Some(mount) = self.mounts.mounted_at(&request.path).filter(|own| own.is_restored) {
            (mount.by.caller, mount.is_restored) = (caller, false);
        }
        let is_known = self.mounts.at(&request.path).is_some()
            || self.operations.active_at(&request.path).next().is_some();
        if is_known || !self.mounts.has_room_for(&request.path) {
            return;
        }
        let mut own = self.operations.draft(self.now, kind, request.into(), caller, "");
        (own.state, own.volume.names.driver) =
            (State::Done(self.now, Conclusion::Succeeded), driver);
        self.timers.set(Timer::Mount(own.id), self.now + FIRST_LOOK);
        self.mounts.enter(own);
        self.note_unwanted_mounts();
    }

    fn mount_is_due(&mut self, id: OperationId) {
        let (Some(mount), now) = (self.mounts.get_mut(id), self.now) else { return };
        if let Some((first, last)) =
            mount.chowning.take_if(|(_, last)| now - *last >= CHOWN_SILENCE)
        {
            self.outputs.push(Output::Ready {
                driver: mount.by.driver().to_owned(),
                phase: Phase::ChangeOwnership,
                took: last - first,
            });
            self.incidents.resolve(
                &Key { operation: OperationKind::ChangeOwnership, ..mount.by.key() },
                Reason::Succeeded,
                now,
            );
        }
        if now < mount.grace_until {
            return self.timers.set(Timer::Mount(id), mount.grace_until);
        }
        if let MountState::Unmounting(cause) = mount.state {
            let place = mount.by.place();
            if self.operations.all().any(|own| own.place() == place) {
                self.incidents.prolong(&mount.by.key(), 0, now);
                return self.timers.set(Timer::Mount(id), now + SWEEP_EVERY);
            }
            // The unmount has failed, or its end was not seen.
            mount.state = cause.map_or(MountState::Verifying(0), MountState::Wrong);
        }
        self.look(id, Purpose::Result, Duration::ZERO);
    }

    /// `is_current`: the look succeeded, and nothing has touched the path since it was asked for.
    fn check_mount(&mut self, id: OperationId, facts: &Facts, is_current: bool) {
        let Some((case, mount)) = self.case(id, facts).zip(self.mounts.get(id)) else { return };
        if matches!(mount.state, MountState::Unmounting(_)) {
            return;
        }
        let (key, now, was_wrong, is_first) =
            (mount.by.key(), self.now, mount.cause().is_some(), !mount.was_checked);
        let diagnosis = is_current.then(|| rules::diagnose(&case)).flatten();
        let cause = diagnosis.as_ref().map(|own| own.cause);
        let is_new = |own: &&Holder| mount.daemons.iter().all(|known| known.pid != own.pid);
        let daemons = facts.daemons.iter().flatten().filter(|_| is_current).filter(is_new);
        let plugin = self.plugins.of_driver(&key.driver).and_then(|own| own.process);
        let daemons: Vec<Output> = daemons.map(|daemon| Output::WatchDaemon(daemon.pid)).collect();
        let is_news = is_first && !mount.is_repeat;
        let has_mounted_filesystem = is_news
            && case.steps.iter().any(|step| {
                step.attached() && step.syscall().is_some_and(|own| own.effect == Effect::Mount)
            });
        match diagnosis {
            Some(diagnosis) => self.report(id, facts, diagnosis),
            None if !is_current => {
                debug!(
                    "{}: no verdict on {}, as the check failed or the path changed meanwhile",
                    key.volume, mount.by.request.path
                );
                self.incidents.prolong(&key, 0, now);
            }
            None => {
                if is_news {
                    self.note_healthy(id, facts);
                }
                if was_wrong {
                    self.incidents.resolve(
                        &key,
                        if is_first { Reason::Succeeded } else { Reason::Cleared },
                        now,
                    );
                }
            }
        }
        self.outputs.extend(daemons);
        let Some(mount) = self.mounts.get_mut(id) else { return };
        mount.plugin_pid = mount.plugin_pid.or(plugin.map(|own| own.pid));
        let next = if is_current {
            mount.checked(facts, cause, now, self.settings.stall_after)
        } else {
            mount.look_failed(now)
        };
        // A FUSE daemon's last words are evidence for when it dies.
        if mount.state == MountState::Healthy && mount.by.kind.mounts() && mount.daemons.is_empty()
        {
            self.attribution.forget(Owner::Operation(id));
        }
        match next {
            Next::LookAt(at) => self.timers.set_at_latest(Timer::Mount(id), at),
            Next::Rest => {}
            Next::Remove => self.drop_mount(id),
        }
        if is_current {
            self.check_health(id, facts, has_mounted_filesystem);
            if is_news || was_wrong {
                self.journal_check(id);
            }
        }
    }

    /// Keeps where the time went, for `explain`.
    fn note_healthy(&mut self, id: OperationId, facts: &Facts) {
        let Some(case) = self.case(id, facts).filter(|case| case.operation.method().is_some())
        else {
            return;
        };
        let (own, calendar) = (case.operation, &self.incidents.calendar);
        let blank = self.incidents.blank_event(self.now, Kind::Healthy, self.names(own));
        let slot = self.history_slot(own);
        let event = events::healthy(blank, &case, calendar);
        let pod = self.pods.get(&own.volume.workload).filter(|pod| pod.since.before.is_zero());
        let arrived = pod
            .filter(|_| own.kind == OperationKind::Publish)
            .map(|pod| pod.since.at.min(own.began));
        self.incidents.remember(&slot, event);
        if let Some((mount, arrived)) = self.mounts.get_mut(id).zip(arrived) {
            mount.pod_arrived = Some(arrived);
            self.timers.set(Timer::Ready(id), self.now + CHOWN_SILENCE / 2);
        }
    }

    fn history_slot(&self, operation: &Operation) -> String {
        let workload = orchestrator::parse(&operation.request.path).unwrap_or_default().workload;
        format!("{} {workload}", self.incidents.id(&operation.key()))
    }

    /// Counts and keeps how long a pod has waited for the volume.
    fn volume_is_ready(&mut self, id: OperationId) {
        let arrived = self.mounts.get_mut(id).and_then(|mount| mount.pod_arrived.take());
        let Some((mount, arrived)) = self.mounts.get(id).zip(arrived) else { return };
        let (own, staged) = (&mount.by, self.mounts.at(&mount.by.request.staging));
        let stage = staged
            .map(|mount| &mount.by)
            .filter(|by| by.kind.mounts() && by.ended() > Some(arrived) && by.method().is_some());
        let ready = mount.chowning.map_or(own.last_call, |(_, last)| last);
        for (phase, at) in
            [(Phase::Attach, stage.unwrap_or(own).first_attempt), (Phase::Total, ready)]
        {
            self.outputs.push(Output::Ready {
                driver: own.driver().to_owned(),
                phase,
                took: at - arrived,
            });
        }
        let blank = self.incidents.blank_event(self.now, Kind::Healthy, self.names(own));
        let event =
            events::start(blank, arrived, stage, own, mount.chowning, &self.incidents.calendar);
        let slot = format!("{} start", self.history_slot(own));
        self.incidents.remember(&slot, event);
    }

    fn chowned(&mut self, at: Moment, path: &str) {
        let Some(mount) =
            self.mounts.mounted_at(path).filter(|own| own.by.kind == OperationKind::Publish)
        else {
            return;
        };
        mount.chowning = Some((mount.chowning.map_or(at, |(first, _)| first), at));
        if mount.pod_arrived.is_some() {
            self.timers.set(Timer::Ready(mount.by.id), at + CHOWN_SILENCE / 2);
        }
        let (id, facts) = (mount.by.id, Facts::default());
        if mount.state == MountState::Healthy {
            self.timers.set(Timer::Mount(id), at + CHOWN_SILENCE);
        }
        if let Some(diagnosis) =
            self.case(id, &facts).and_then(|case| rules::slow_ownership_change(&case))
        {
            self.report(id, &facts, diagnosis);
        }
    }

    /// kubelet should now unmount these. If it does not, a look finds out why.
    fn note_unwanted_mounts(&mut self) {
        for mount in self
            .mounts
            .mounted_mut()
            .filter(|own| own.unwanted_since.is_none() && !own.by.request.block)
        {
            let is_kubelets =
                self.pods.is_listed && kubelet::parse(&mount.by.request.path).is_some();
            let need = self.pods.need_for(&mount.by.key());
            if is_kubelets
                && need.map_or(mount.by.kind == OperationKind::Publish, |state| {
                    state >= PodState::Leaving
                })
            {
                mount.unwanted_since = Some(self.now);
                self.timers
                    .set_at_latest(Timer::Mount(mount.by.id), self.now + self.settings.stall_after);
            }
        }
    }

    // Volumes in use

    fn kernel_line(&mut self, at: Moment, evidence: Evidence) {
        let volumes = self.health.logged(at, &evidence);
        self.look_at_volumes(&volumes, WAIT_FOR_LINES);
        self.search_for_sleepers();
        if self.operations.any_active() || self.awaits_facts() {
            self.kernel_lines.push(KernelLine { at, evidence });
        }
    }

    fn volumes_on(&self, devices: &[String]) -> Vec<Key> {
        self.health
            .keys_where(|own| own.subjects().any(|name| devices.iter().any(|own| own == name)))
    }

    /// One of each volume's paths will do, but a raw block volume has nothing at its staging path.
    fn look_at_volumes(&mut self, keys: &[Key], wait: Duration) {
        for key in keys {
            let rank =
                |own: &&Mount| (own.seen.is_none(), matches!(own.state, MountState::Unmounting(_)));
            if let Some(mount) = self.mounts.of_volume(key).min_by_key(rank) {
                self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now + wait);
            }
        }
    }

    fn note_statistics(
        &mut self,
        call: &Call,
        outcome: &Outcome,
        statistics: Option<Statistics>,
        error: &Evidence,
    ) {
        let Some(key) = self.mounts.mounted_at(&call.request.path).map(|own| own.by.use_key())
        else {
            return;
        };
        let reply = (statistics, error.clone());
        let is_news = self.health.statistics_ended(&key, (call.began, self.now), outcome, reply);
        if is_news || self.incidents.get(&key).is_some() {
            self.look_at_volumes(&[key], Duration::ZERO);
            self.search_for_sleepers();
        }
    }

    fn note_health(&mut self, call: &Call, health: Statistics) {
        let driver = self.plugins.driver(call.plugin);
        let (volume, workload) = (call.request.volume_id.clone(), String::new());
        let key = Key { driver, volume, operation: OperationKind::Use, workload };
        if self.health.health_reported(&key, health.abnormal) {
            self.look_at_volumes(&[key], Duration::ZERO);
        }
    }

    fn statistics_hang(&mut self, id: CallId) {
        let call = self.operations.call(id).filter(|own| !self.lost_since(own.began));
        let mount = call.and_then(|call| self.mounts.at(&call.request.path));
        if let Some((call, key)) = call.zip(mount.map(|own| own.by.use_key())) {
            self.health.statistics_hang(&key, call.began);
            self.search_for_sleepers();
            self.look_at_volumes(&[key], SLEEPER_SEARCHES.0 + WAIT_FOR_LINES);
        }
    }

    fn search_for_sleepers(&mut self) {
        if self.health.wants_sleepers() && !self.timers.is_set(&Timer::Sleepers) {
            self.timers.set(Timer::Sleepers, self.now);
        }
    }

    /// One search serves all volumes.
    fn ask_for_sleepers(&mut self) {
        if self.health.wants_sleepers() {
            let subject =
                Subject { volume: String::new(), path: SLEEPERS.to_owned(), asked: self.now };
            let request = FactsRequest { find_sleepers: true, ..FactsRequest::default() };
            self.outputs.push(Output::Ask(subject, request.into()));
            let has_found_one = !self.health.keys_where(|own| own.sleeper.is_some()).is_empty();
            let wait = if has_found_one { SLEEPER_SEARCHES.1 } else { SLEEPER_SEARCHES.0 };
            self.timers.set(Timer::Sleepers, self.now + wait);
        }
    }

    /// Follows each look that has found a path as it is now.
    fn check_health(&mut self, id: OperationId, facts: &Facts, is_new: bool) {
        let mount = self.mounts.get(id).filter(|own| own.by.kind.mounts());
        let Some((mount, seen)) = mount.and_then(|own| Some((own, own.seen.as_ref()?))) else {
            return;
        };
        let (key, now, stall_after) = (mount.by.use_key(), self.now, self.settings.stall_after);
        let has_filesystem = !seen.device.is_empty() && !mount.by.request.block;
        // A filesystem does not recover from an abort, though the kernel's log may have lost the line.
        let is_still_aborted = self.incidents.get(&key).is_some_and(|open| open.restored.is_some())
            && self.aborted.get(&key).is_some_and(|then| then.is_same_filesystem(seen));
        self.health.checked(&mount.by, seen, facts, is_new, now);
        if mount.unwanted_since.is_some_and(|since| now - since >= stall_after)
            && self.pods.need_for(&mount.by.key()) == Some(PodState::Leaving)
        {
            self.health.suspect(std::slice::from_ref(&key), Suspicion::PodStays);
            self.timers.set_at_latest(Timer::Mount(id), now + stall_after.max(SLEEPER_SEARCHES.1));
            self.search_for_sleepers();
        }
        if has_filesystem {
            self.mounts.note_filesystem(id, now);
        }
        self.check_size(&key);
        let Some(watched) = self.health.get(&key) else { return };
        let paths: Vec<&Mount> = self.mounts.of_volume(&key).collect();
        let published = || paths.iter().filter(|own| own.by.kind == OperationKind::Publish);
        let volume = InUse {
            watched,
            health: &self.health,
            facts,
            workloads: published()
                .map(|own| self.pods.named(own.by.volume.names.clone()))
                .map(status::workload)
                .collect(),
            has_other_incident: paths.iter().any(|own| own.cause().is_some()),
            stall_after,
            now,
        };
        let undecided = volume.undecided_until().or(self.relearning_until(&key));
        let diagnosis = volume.diagnose();
        let is_graver =
            |own: &Diagnosis| matches!(own.cause, Cause::DeviceMissing | Cause::FilesystemAborted);
        match diagnosis
            .filter(|own| !is_still_aborted || is_graver(own))
            .zip(published().next().or(paths.first()))
        {
            Some((diagnosis, mount)) => {
                let recording = self.record(&key, &diagnosis, |own| own.of_use(&volume, mount));
                let (troubles, mut names) = (volume.troubles(), self.names(&mount.by));
                names.device =
                    watched.block.as_ref().map_or(names.device, |own| format!("/dev/{}", own.name));
                let event = api::Event {
                    steps: events::troubles(&troubles),
                    incomplete: volume.lines_are_missing(),
                    call: self.incidents.get(&key).and_then(|open| open.event.call.clone()),
                    ..self.incidents.event(now, names, &diagnosis)
                };
                let since = troubles
                    .first()
                    .map(|own| own.first.at)
                    .or(watched.statistics_hang_since)
                    .unwrap_or(now);
                self.open_incident(Report::new(
                    key.clone(),
                    diagnosis,
                    event,
                    since.into(),
                    Origin::State,
                ));
                self.outputs.extend(recording);
            }
            None if undecided.is_none()
                && !is_still_aborted
                && self.incidents.get(&key).is_some() =>
            {
                self.incidents.resolve(&key, Reason::Cleared, now);
                for id in paths.iter().map(|own| own.by.id).collect::<Vec<_>>() {
                    self.journal_check(id);
                }
            }
            None => {}
        }
        let open = self.incidents.keys_where(|other, open| {
            let is_of_mount = matches!(other.operation, OperationKind::Use | OperationKind::Expand);
            is_of_mount && other.is_for_volume(&key) && open.scope.origin == Origin::State
        });
        let open = open.iter().filter_map(|own| self.incidents.get(own));
        let audits = open.map(|open| next_audit(now, open.since.age(now)));
        if let Some(next) = audits.chain(undecided).min() {
            self.look_at_volumes(&[key], next - now);
        }
    }

    /// Whether a call's failure only shows again what is wrong with its mounted volume.
    fn follows_from_use(&self, operation: &Operation, diagnosis: &Diagnosis) -> bool {
        let is_on_mount =
            matches!(operation.kind, OperationKind::Publish | OperationKind::Unpublish);
        let is_its_own =
            diagnosis.finding.confidence == Confidence::Confirmed && !diagnosis.cause.is_fallback();
        let open = self
            .incidents
            .get(&operation.use_key())
            .filter(|open| open.cause != Cause::FilesystemCorrupt);
        is_on_mount
            && self.mounts.get(operation.id).is_none()
            && open.is_some_and(|open| {
                open.cause == diagnosis.cause
                    || (!is_its_own && open.cause != Cause::VolumeAbnormal)
            })
    }

    /// What was wrong with a mounted volume ends with its last mount.
    fn stop_watching(&mut self, volume: &Key) {
        let key = volume.for_volume(OperationKind::Use);
        if self.mounts.of_volume(&key).next().is_some() {
            // The path that was being looked at may be the one that has gone.
            let has_incident = !self
                .incidents
                .keys_where(|other, open| {
                    other.is_for_volume(&key) && open.scope.origin == Origin::State
                })
                .is_empty();
            return self.look_at_volumes(
                Vec::from_iter(has_incident.then_some(key)).as_slice(),
                WAIT_FOR_LINES,
            );
        }
        self.health.remove(&key);
        self.aborted.remove(&key);
        self.resolve_where(Reason::WorkloadGone, |other, origin| {
            let is_of_mount = matches!(other.operation, OperationKind::Use | OperationKind::Expand);
            other.is_for_volume(&key) && is_of_mount && origin == Origin::State
        });
    }

    /// Returns whether an operation that succeeded has left the volume as large as it asked.
    fn check_expansion(&mut self, id: OperationId, facts: &Facts) -> bool {
        let Some(case) = self.case(id, facts).filter(|case| case.request.capacity > 0) else {
            return true;
        };
        let (own, diagnosis) = (case.operation, rules::not_expanded(&case));
        let has_tool_failed = case.steps.last(Role::Resize).is_some_and(Step::failed);
        let (key, owed) = (own.use_key(), diagnosis.as_ref().map(|_| own.request.capacity));
        // Its mount is what the incident is followed by, and may be older than the agent.
        let request = Request { capacity: 0, ..Request::clone(&own.request) }.into();
        let found = VolumeFound {
            driver: key.driver.clone(),
            operation: OperationKind::Publish,
            request,
            caller: own.caller,
        };
        let mount = facts.for_caller.iter().flatten().next_back();
        if let Some(mount) = mount.filter(|_| owed.is_some()) {
            let own = own.clone();
            self.health.checked(&own, mount, facts, false, self.now);
            self.volume_found(found);
        }
        if let Some(watched) = self.health.get_mut(&key) {
            watched.owed_bytes = owed;
            // Without a size to go by, it is short until a resize is seen to succeed.
            watched.filesystem_bytes = watched.filesystem_bytes.or(has_tool_failed.then_some(0));
        }
        match diagnosis {
            Some(diagnosis) => {
                self.report(id, facts, diagnosis);
                self.look_at_volumes(&[key], SWEEP_EVERY);
            }
            None if facts.for_caller.is_some() => self.resolve_expansion(&key, Reason::Succeeded),
            None => {}
        }
        owed.is_none()
    }

    fn check_size(&mut self, key: &Key) {
        let Some(watched) = self.health.get_mut(key) else { return };
        let (block, filesystem) = (watched.block.as_ref(), watched.filesystem_bytes);
        if watched
            .owed_bytes
            .take_if(|asked| Sizes::new(*asked, block, filesystem).stuck_layer().is_none())
            .is_some()
        {
            self.resolve_expansion(key, Reason::Cleared);
        }
    }

    /// The call may have been made at any of the volume's paths.
    fn resolve_expansion(&mut self, volume: &Key, reason: Reason) {
        self.resolve_where(reason, |key, origin| {
            key.is_for_volume(volume)
                && key.operation == OperationKind::Expand
                && origin == Origin::State
        });
    }

    // Incidents

    fn report(&mut self, id: OperationId, facts: &Facts, diagnosis: Diagnosis) {
        let Some(case) = self.case(id, facts) else { return };
        let (own, now, cause) = (case.operation, self.now, diagnosis.cause);
        let mut scope = Scope {
            origin: if case.mount.is_some() { Origin::State } else { Origin::Call },
            place: own.place().to_owned(),
            expires_after: Some(own.volume.orchestrator.no_retry_after),
            workload_directory: own
                .volume
                .workload_directory
                .clone()
                .map(|path| (path, own.caller)),
            left: facts.for_caller.as_ref().map(|mounts| PathState {
                path: own.request.path.clone(),
                caller: own.caller,
                is_mounted: !mounts.is_empty(),
            }),
        };
        let (mut key, mut since) = (own.key(), if case.mount.is_some() { now } else { own.began });
        if matches!(diagnosis.cause, Cause::FormattedAfterFailedProbe | Cause::FormatAttempted) {
            key = key.for_volume(OperationKind::Format);
            // That it was formatted stays the graver news.
            if self.incidents.get(&key).is_some_and(|open| open.cause < diagnosis.cause) {
                return;
            }
            scope = Scope {
                origin: scope.origin,
                expires_after: Some(FORMAT_WARNING),
                ..Scope::default()
            };
        } else if diagnosis.cause == Cause::NotExpanded {
            scope = Scope::default();
        } else if self.follows_from_use(own, &diagnosis) {
            let (key, call) = (own.use_key(), events::call_of(own, now));
            debug!("{}: its {} joins the incident of the mounted volume", key.volume, own.kind);
            let counted =
                self.operations.get_mut(id).map(|own| std::mem::take(&mut own.unreported_attempts));
            self.incidents.join(&key, call, counted.unwrap_or(0), now);
            return self.post(&key);
        } else if diagnosis.cause == Cause::OwnershipChangeSlow {
            (key.operation, scope.origin) = (OperationKind::ChangeOwnership, Origin::Call);
            since = case.mount.and_then(|mount| mount.chowning).map_or(now, |(first, _)| first);
        }
        let event = self.incidents.event(now, self.names(own), &diagnosis);
        let mut event =
            api::Event { call: events::call_of(own, now), incomplete: case.incomplete, ..event };
        events::add_steps(&mut event, &case, now);
        let recording = self.record(&key, &diagnosis, |own| own.of_case(&case, now));
        let lacks_evidence =
            case.incomplete || (facts.for_caller.is_none() && !own.request.path.is_empty());
        let (is_own, ends_waits) = (
            key.operation == own.kind,
            key.operation == OperationKind::Stage && scope.origin == Origin::Call,
        );
        let by = self.mounts.get_mut(id).map(|mount| &mut mount.by);
        let counted = self.operations.get_mut(id).or(by).filter(|_| is_own);
        let new_attempts = counted.map_or(0, |own| std::mem::take(&mut own.unreported_attempts));
        self.open_incident(Report {
            key: key.clone(),
            diagnosis,
            event,
            since: since.into(),
            new_attempts,
            lacks_evidence,
            scope,
        });
        if self.incidents.get(&key).is_some_and(|open| open.cause == cause) {
            self.outputs.extend(recording);
        }
        // A stage that fails is the volume's incident from then on.
        if ends_waits {
            self.resolve_where(Reason::Cleared, |other, origin| {
                other.is_for_volume(&key) && origin == Origin::Wait
            });
        }
    }

    fn open_incident(&mut self, mut report: Report) {
        let key = report.key.clone();
        if let Some(names) = &mut report.event.volume {
            names.driver_version = self.plugins.version(&key.driver);
        }
        self.incidents.report(self.now, report);
        self.post(&key);
    }

    /// A pod may become known only after its volume has failed.
    fn post(&mut self, key: &Key) {
        if let Some(names) = self.incidents.names_mut(key) {
            self.pods.name(names);
            let mut targets = self.pods.targets(key, names);
            if targets.is_empty() {
                targets.extend(self.own_pod.clone().map(|pod| (pod, names.clone())));
            }
            self.incidents.post(key, targets, self.now);
        }
    }

    fn resolve_where(&mut self, reason: Reason, wanted: impl Fn(&Key, Origin) -> bool) {
        for key in self.incidents.keys_where(|key, open| wanted(key, open.scope.origin)) {
            self.incidents.resolve(&key, reason, self.now);
        }
    }

    fn ask_for_workload_directories(&mut self) {
        let watched = self.incidents.all().filter_map(|open| open.scope.workload_directory.clone());
        let watched: BTreeMap<String, Process> = watched.collect();
        if let Some(caller) = watched.values().next_back().copied() {
            let subject =
                Subject { volume: String::new(), path: WORKLOADS.to_owned(), asked: self.now };
            let request = FactsRequest {
                caller: Some(caller),
                directories: watched.into_keys().collect(),
                ..Default::default()
            };
            self.outputs.push(Output::Ask(subject, request.into()));
        }
    }

    fn directories_found(&mut self, facts: &Facts) {
        for key in self.incidents.directories_found(&facts.directories) {
            // Nothing can be mounted in a directory that has gone.
            let place = self.incidents.get(&key).map_or("", |open| &open.scope.place);
            if let Some(mount) =
                self.mounts.at(place).filter(|own| own.by.kind.mounts() && !own.by.request.block)
            {
                self.drop_mount(mount.by.id);
            }
            self.workload_gone(&key);
        }
    }

    fn workload_gone(&mut self, key: &Key) {
        for id in self
            .operations
            .ids_where(|own| own.is_active() && own.open_calls.is_empty() && own.key() == *key)
        {
            self.drop_operation(id);
        }
        self.incidents.resolve(key, Reason::WorkloadGone, self.now);
    }

    /// A failed mount is no longer a problem once all its pods are gone.
    fn resolve_unwanted(&mut self) {
        for key in self.incidents.keys_where(|key, open| self.has_lost_its_pod(key, open)) {
            self.workload_gone(&key);
        }
        if !self.pods.has_gone_ones() {
            return;
        }
        let unwanted = self.incidents.keys_where(|key, open| {
            let is_for_a_pod = key.operation.mounts()
                || matches!(key.operation, OperationKind::Expand | OperationKind::ChangeOwnership);
            open.scope.origin == Origin::Call
                && is_for_a_pod
                && self.pods.need_for(key) == Some(PodState::Gone)
                && !(key.workload.is_empty() && self.pods.are_coming(self.now))
                && self.operations.active_at(&open.scope.place).all(|own| own.open_calls.is_empty())
        });
        for key in unwanted {
            self.workload_gone(&key);
        }
    }

    // The journal

    /// The incident's own recording, if its cause is new.
    fn record(
        &self,
        key: &Key,
        diagnosis: &Diagnosis,
        fill: impl FnOnce(Excerpt) -> Excerpt,
    ) -> Option<Output> {
        let is_new = self.incidents.get(key).is_none_or(|open| open.cause != diagnosis.cause);
        (self.incidents.keeps_journal && is_new).then(|| {
            let calendar = &self.incidents.calendar;
            let excerpt = fill(Excerpt::new(calendar, self.plugins.of_driver(&key.driver)));
            let recording =
                excerpt.finish(self.incidents.id(key), calendar.date(self.now), &self.settings);
            Output::Journal(Entry::Recording(recording).into())
        })
    }

    fn save_incidents(&mut self) {
        for mut open in self.incidents.take_unsaved() {
            if open.scope.origin == Origin::State {
                let key = &open.key;
                let own = self.mounts.at(&open.scope.place).filter(|own| own.by.key() == *key);
                let is_other = |other: &&Mount| own.is_none_or(|own| own.by.id != other.by.id);
                let others =
                    self.mounts.of_volume(key).filter(is_other).map(|other| other.save(false));
                open.paths =
                    others.take(MAX_SAVED_PATHS).chain(own.map(|own| own.save(true))).collect();
                let watched = self.health.get(&key.for_volume(OperationKind::Use));
                open.sizes = watched.and_then(|own| Some((own.owed_bytes?, own.filesystem_bytes)));
            }
            self.incidents.journal(|| Entry::Open(open.into()));
        }
    }

    fn journal_check(&mut self, id: OperationId) {
        let is_well = |own: &&Mount| {
            own.by.kind == OperationKind::Publish
                && own.state == MountState::Healthy
                && self.incidents.get(&own.by.use_key()).is_none()
        };
        let Some(mount) =
            self.mounts.get(id).filter(|_| self.incidents.keeps_journal).filter(is_well)
        else {
            return;
        };
        let (kind, summary) = status::checked(mount, self.health.get(&mount.by.use_key()));
        let blank = self.incidents.blank_event(self.now, kind, self.names(&mount.by));
        let event = api::Event { operation: OperationKind::Use.to_string(), summary, ..blank };
        self.incidents.journal(|| Entry::Checked { event });
    }

    fn journal_formats(&mut self, id: OperationId, facts: &Facts) {
        let Some(case) = (!self.formats.is_empty()).then(|| self.case(id, facts)).flatten() else {
            return;
        };
        let formats = case.steps.iter().filter(|step| step.is(Role::Format));
        for (step, names) in
            formats.map(|own| (own.id, self.names(case.operation))).collect::<Vec<_>>()
        {
            if let Some(format) = self.formats.take(step) {
                let device = facts.real_path(format.device());
                self.journal_format(&format, api::Volume { device, ..names });
            }
        }
    }

    fn journal_unclaimed_formats(&mut self, is_last: bool) {
        for format in self.formats.take_unclaimed(self.now, is_last) {
            let (driver, device) =
                (format.driver.clone().unwrap_or_default(), format.device().to_owned());
            self.journal_format(&format, api::Volume { driver, device, ..api::Volume::default() });
        }
    }

    fn journal_format(&mut self, format: &Format, names: api::Volume) {
        let blank = self.incidents.blank_event(self.now, Kind::Format, names);
        let event = format.event(blank, &self.incidents.calendar);
        self.incidents.journal(|| Entry::Formatted { event });
    }

    fn restore_incident(&mut self, mut saved: OpenIncident, has_rebooted: bool) {
        let (key, now) = (saved.key.clone(), self.now);
        if saved.scope.origin == Origin::Wait {
            // It is reported anew once the API has been asked. Without the API nothing would end it.
            saved.scope.expires_after = Some(LONGEST_RETRY * 4);
        }
        let Some(cause) = self.incidents.restore(&saved, now) else { return };
        let is_of_mount =
            saved.scope.origin == Origin::State && key.operation != OperationKind::Format;
        if is_of_mount && (has_rebooted || saved.paths.is_empty()) {
            return self.incidents.resolve(&key, Reason::Cleared, now);
        }
        for path in saved.paths {
            let is_known = self
                .mounts
                .at(&path.request.path)
                .is_some_and(|own| !path.is_wrong || own.cause().is_some());
            if is_known || !self.mounts.has_room_for(&path.request.path) {
                continue;
            }
            let mut own = self.operations.draft(
                now,
                path.operation,
                path.request.clone().into(),
                path.caller,
                "",
            );
            (own.state, own.volume.names.driver) =
                (State::Done(now, Conclusion::Succeeded), key.driver.clone());
            own.unreported_attempts = 0;
            if let Some(call) = saved.event.call.as_ref().filter(|_| path.is_wrong) {
                let method = call.method.clone().into();
                own.source = Source::Call {
                    plugin: PluginId::default(),
                    method,
                    is_inferred: call.inferred,
                };
            }
            if let Some((seen, (asked, most))) = path.seen.as_ref().zip(saved.sizes) {
                self.health.checked(&own, seen, &Facts::default(), false, now);
                if let Some(watched) = self.health.get_mut(&own.use_key()) {
                    (watched.owed_bytes, watched.filesystem_bytes) = (Some(asked), most);
                }
            }
            if let Some(seen) = path.seen.clone().filter(|_| cause == Cause::FilesystemAborted) {
                self.aborted.insert(key.clone(), seen);
            }
            self.timers.set(Timer::Mount(own.id), now + FIRST_LOOK);
            self.mounts.restore(own, path, cause);
        }
        self.timers.set(Timer::Restored, now + FIRST_LOOK);
        self.timers.set_at_latest(Timer::Drivers, now + self.settings.stall_after);
    }

    /// Until then, that a restored incident does not show again is no sign of its end.
    fn relearning_until(&self, key: &Key) -> Option<Moment> {
        let restored = self.incidents.get(key)?.restored?;
        Some(restored + self.settings.stall_after * RELEARNING_PERIODS)
            .filter(|until| self.now < *until)
    }

    /// A failed call may have succeeded while no agent ran.
    fn ask_for_restored_paths(&mut self) {
        for key in self
            .incidents
            .keys_where(|_, open| open.restored.is_some() && open.scope.origin == Origin::Call)
        {
            let plugin = self.plugins.of_driver(&key.driver).and_then(|own| own.process);
            // A path of the plugin's container means nothing without the plugin.
            let can_be_found =
                |own: &&PathState| plugin.is_some() || kubelet::parse(&own.path).is_some();
            let left = self.incidents.get(&key).and_then(|open| open.scope.left.as_ref());
            if let Some(PathState { path, caller, .. }) = left.filter(can_be_found) {
                let subject =
                    Subject { volume: RESTORED.to_owned(), path: path.clone(), asked: self.now };
                let request = FactsRequest {
                    caller: Some(*caller),
                    plugin,
                    path: path.clone(),
                    ..FactsRequest::default()
                };
                self.outputs.push(Output::Ask(subject, request.into()));
            }
        }
    }

    fn restored_path_found(&mut self, path: &str, facts: &Facts) {
        let Some(is_mounted) = facts.for_caller.as_ref().map(|mounts| !mounts.is_empty()) else {
            return;
        };
        let is_idle = self.operations.active_at(path).next().is_none();
        for key in self.incidents.keys_where(|key, open| {
            let has_changed = |left: &PathState| left.path == path && left.is_mounted != is_mounted;
            let is_as_asked =
                if is_mounted { key.operation.mounts() } else { key.operation.unmounts() };
            let is_failed_call = open.restored.is_some() && open.scope.origin == Origin::Call;
            is_idle
                && is_failed_call
                && is_as_asked
                && open.scope.left.as_ref().is_some_and(has_changed)
        }) {
            self.incidents.resolve(&key, Reason::Succeeded, self.now);
        }
    }

    /// Whether a restored failure to mount was for a pod that went while no agent ran.
    fn has_lost_its_pod(&self, key: &Key, open: &Incident) -> bool {
        let is_unlisted = |names: &api::Volume| {
            !names.pod_uid.is_empty() && self.pods.get(&names.pod_uid).is_none()
        };
        open.restored.is_some()
            && open.scope.origin != Origin::State
            && key.operation.mounts()
            && self.pods.is_listed
            && open.event.volume.as_ref().is_some_and(is_unlisted)
            && self.pods.need_for(key).is_none()
            && !self.pods.are_coming(self.now)
    }

    // Pods

    fn pod_seen(&mut self, pod: Pod, age: Duration) {
        let (uid, state, now) = (pod.uid.clone(), pod.state, self.now);
        self.pods.forget_gone(now, |target| self.mounts.at(target).is_some());
        let since = self.pods.seen(pod, age, now);
        if state == PodState::Waiting {
            self.timers.set_at_latest(
                Timer::Pod(uid.clone()),
                now + self.settings.stall_after.saturating_sub(since.age(now)),
            );
        } else {
            let reason =
                if state == PodState::Started { Reason::Succeeded } else { Reason::WorkloadGone };
            self.resolve_where(reason, |key, origin| key.workload == uid && origin == Origin::Wait);
        }
        if state >= PodState::Leaving {
            self.note_unwanted_mounts();
        }
        let is_its = |key: &Key| {
            key.workload == uid || self.pods.of_key(key).iter().any(|(own, _)| own.pod.uid == uid)
        };
        for key in self.incidents.keys_where(|key, _| is_its(key)) {
            self.post(&key);
        }
        self.resolve_unwanted();
        self.evaluate_all();
    }

    /// Explains the volumes for which a pod waits while no call is made. `inquiries` is what the API
    /// has said, if it has been asked.
    fn evaluate_pod(&mut self, uid: &str, inquiries: Option<&[Inquiry]>) {
        let Some(tracked) = self.pods.get(uid).filter(|own| own.pod.state == PodState::Waiting)
        else {
            return;
        };
        let (pod, since, mut unexplained) = (tracked.pod.clone(), tracked.since, Vec::new());
        for volume in pod.volumes().iter().filter(|volume| !volume.driver.is_empty()) {
            let inquiry = inquiries.into_iter().flatten().find(|own| own.volume == volume.name);
            if !self.explain_wait(&pod, volume, since, inquiry) {
                unexplained.push(volume.clone());
            }
        }
        if inquiries.is_none() {
            self.timers.set(
                Timer::Pod(uid.to_owned()),
                self.now + (since.age(self.now) / 3).clamp(POD_LOOKS.0, POD_LOOKS.1),
            );
            if !unexplained.is_empty() {
                self.outputs
                    .push(Output::Inquire(Pod { volumes: Some(unexplained), ..pod }.into()));
            }
        }
    }

    /// Returns false if the API has to be asked.
    fn explain_wait(
        &mut self,
        pod: &Pod,
        volume: &PodVolume,
        since: Since,
        inquiry: Option<&Inquiry>,
    ) -> bool {
        let (now, stall_after, PodVolume { driver, handle, name, .. }) =
            (self.now, self.settings.stall_after, volume);
        let key = Key {
            driver: driver.clone(),
            volume: handle.clone(),
            operation: OperationKind::Publish,
            workload: pod.uid.clone(),
        };
        let is_published = kubelet::targets(&pod.uid, name)
            .iter()
            .any(|target| self.mounts.at(target).is_some_and(|own| own.by.kind.mounts()));
        let (stage, absence) =
            (self.mounts.stage_of(driver, handle), self.drivers.absence(driver, &self.plugins));
        let may_be_restarting = absence
            .as_ref()
            .is_some_and(|(_, left)| left.is_some_and(|left| now - left < stall_after));
        // The next call follows the last within moments, unless kubelet is stuck between them.
        let blocking = [
            key.clone(),
            key.for_volume(OperationKind::Stage),
            key.for_volume(OperationKind::Unstage),
        ];
        let calls_tell = blocking.iter().any(|own| self.incidents.has(own, Origin::Call))
            || self.operations.all().any(|own| own.request.volume_id == *handle)
            || stage.is_some_and(|own| {
                own.by.method().is_some() && now - own.by.last_call < stall_after
            });
        if is_published || may_be_restarting || (absence.is_none() && calls_tell) {
            return true;
        }
        let twins = pod
            .volumes()
            .iter()
            .filter(|own| own.name != *name && (&own.driver, &own.handle) == (driver, handle));
        let wait = Wait {
            volume,
            twins: twins.map(|twin| &*twin.name).collect(),
            node: &self.settings.node,
            age: since.age(now),
            absence: absence.map(|(absence, _)| absence),
            is_staged: stage.is_some(),
            incomplete: self.lost_since(since.at),
            is_watched: self.plugins.of_driver(driver).is_some(),
            inquiry,
        };
        // What it waited for has come, and kubelet has yet to try again.
        let open = self.incidents.get(&key).filter(|open| open.scope.origin == Origin::Wait);
        let is_recovering = open.is_some_and(|open| {
            open.cause != Cause::Unknown && now - open.last_seen < LONGEST_RETRY
        });
        match (waiting::diagnose(&wait), inquiry.map(|own| &own.posted)) {
            (Some((diagnosis, _)), _) if diagnosis.cause == Cause::Unknown && is_recovering => {
                debug!("{name}: no verdict until kubelet has tried again")
            }
            (Some((diagnosis, phase)), _) => {
                let incomplete = wait.incomplete && diagnosis.cause == Cause::Unknown;
                let event = api::Event {
                    phase: phase.to_string(),
                    incomplete,
                    ..self.incidents.event(now, pod.names(volume), &diagnosis)
                };
                let recording = self.record(&key, &diagnosis, |own| own.of_wait(pod, &wait, now));
                self.open_incident(Report::new(key, diagnosis, event, since, Origin::Wait));
                self.outputs.extend(recording);
            }
            (None, Some(Some((posted, _)))) => {
                self.take_over_posted(key, pod.names(volume), since, posted)
            }
            (None, posted) => return posted.is_some(),
        }
        true
    }

    fn take_over_posted(
        &mut self,
        key: Key,
        names: api::Volume,
        since: Since,
        posted: &api::Event,
    ) {
        let key = if posted.operation == OperationKind::Stage.as_ref() {
            key.for_volume(OperationKind::Stage)
        } else {
            key
        };
        let Some(diagnosis) =
            waiting::posted_earlier(posted).filter(|_| self.incidents.get(&key).is_none())
        else {
            return;
        };
        let (targets, event) =
            (self.pods.targets(&key, &names), self.incidents.event(self.now, names, &diagnosis));
        let mut report = Report::new(key.clone(), diagnosis, event, since, Origin::Call);
        report.scope.expires_after = Some(LONGEST_RETRY * 2);
        self.incidents.report(self.now, report);
        self.incidents.note_posted(&key, targets, self.now);
    }
}

/// In place of a path, in a request that is only about workloads' directories.
const WORKLOADS: &str = "pods";
/// And in one that is only about sleeping tasks.
const SLEEPERS: &str = "sleepers";
/// In place of a volume, in a request about the path of an incident from the journal.
const RESTORED: &str = "(restored)";
