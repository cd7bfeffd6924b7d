//! A recording of one incident alone, made from what the engine has at hand when it finds the cause.
//!
//! The node's whole recording would have every other volume in it, and nobody turns it on in time.

use std::time::Duration;

use crate::calls::operations::{Operation, Source};
use crate::calls::plugins::Plugin;
use crate::causes::{Case, InUse, Wait};
use crate::csi::{Code, Method, Outcome, Request, Statistics};
use crate::evidence::Evidence;
use crate::ids::{CallId, PluginId, Process, ProcessId, Worker};
use crate::input::facts::{FACTS_TIMEOUT, Facts, Subject};
use crate::input::journal::Recording;
use crate::input::observation::{
    CallBegan, CallEnded, Logged, Observation, Settings, Stamped, StepBegan, StepEnded, VolumeFound,
};
use crate::input::orchestrator::kubelet;
use crate::input::recording::Header;
use crate::input::step::{KernelLine, Step};
use crate::input::workload::{Inquiry, Pod};
use crate::time::{Calendar, Moment, nanos};
use crate::volumes::mounts::Mount;

const PLUGIN: PluginId = PluginId(1);
const CALL: CallId = CallId(1);
const WORKER: Worker = Worker::Goroutine(1);
/// Stands for a plugin that has exited.
const GONE: Process = Process { id: ProcessId(1), pid: 0, mount_namespace: 0 };
/// Longer than the engine waits before its first look at a mount that it has found.
const SETTLED: Duration = Duration::from_millis(1200);
const MAX_OBSERVATIONS: usize = 160;

pub struct Excerpt {
    observations: Vec<Stamped>,
    process: Process,
}

impl Excerpt {
    /// The plugin is there from the start.
    pub fn new(calendar: &Calendar, plugin: Option<&Plugin>) -> Self {
        let process = plugin.and_then(|own| own.process).unwrap_or(GONE);
        let mut excerpt = Self { observations: Vec::new(), process };
        let start = Moment::default();
        let unix_nanos = calendar.unix_nanos.saturating_sub(calendar.at.0);
        excerpt.add(start, Observation::Clock { unix_nanos });
        if let Some(own) = plugin {
            let (plugin, socket, version) = (PLUGIN, own.socket.clone(), own.version.clone());
            excerpt.add(start, Observation::PluginFound { plugin, socket });
            excerpt.add(start, Observation::PluginVersion { plugin, version });
            excerpt.add(start, Observation::PluginNamed { plugin, driver: Some(own.best_name()) });
            excerpt.add(start, Observation::PluginServing { plugin, process });
        }
        excerpt
    }

    fn add(&mut self, at: Moment, what: Observation) {
        self.observations.push(Stamped { at, what });
    }

    fn call(&mut self, at: Moment, call: CallId, method: Method, own: &Operation) {
        let (caller, request) = (own.caller, Request::clone(&own.request).into());
        let began = CallBegan { call, plugin: PLUGIN, method, caller, request, inferred: false };
        self.add(at, Observation::CallBegan(began));
    }

    fn found(&mut self, at: Moment, own: &Operation) {
        let (driver, request) = (own.driver().to_owned(), Request::clone(&own.request).into());
        let found = VolumeFound { driver, operation: own.kind, request, caller: own.caller };
        self.add(at, Observation::VolumeFound(found));
    }

    fn kernel_line(&mut self, line: &KernelLine, at: Moment) {
        let Evidence { text, signals } = line.evidence.clone();
        self.add(at, Observation::KernelLine { text, signals: Some(signals) });
    }

    fn look(&mut self, at: Moment, own: &Operation, facts: &Facts) {
        let (volume, path) = (own.volume_id().to_owned(), own.request.path.clone());
        let subject = Subject { volume, path, asked: at };
        self.add(at, Observation::Tick);
        self.add(at, Observation::Answered { subject, facts: facts.clone().into() });
    }

    fn statistics(&mut self, at: Moment, own: &Operation, reply: Result<Statistics, &Evidence>) {
        let call = CallId(self.observations.len() as u64);
        self.call(at, call, Method::NodeGetVolumeStats, own);
        let Evidence { text: message, signals } = reply.clone().err().cloned().unwrap_or_default();
        let code = if reply.is_ok() { Code::OK } else { Code::INTERNAL };
        let ended = CallEnded::new(call, Outcome::Replied { code, message });
        let ended = CallEnded { signals: Some(signals), statistics: reply.ok(), ..ended };
        self.add(at, Observation::CallEnded(ended));
    }

    fn step(&mut self, step: &Step, is_plugins: bool) {
        let began = StepBegan {
            step: step.id,
            parent: step.parent,
            process: step.process,
            plugin: is_plugins.then_some(self.process.id),
            worker: step.is_surely_the_calls().then_some(WORKER),
            action: step.action.clone(),
        };
        self.add(step.began, Observation::StepBegan(began));
        let (output, signals) = (step.output.text.clone(), Some(step.output.signals.clone()));
        match step.ended {
            Some((at, ending)) => {
                let (read_nothing, ended) = (step.read_nothing, StepEnded::new(step.id, ending));
                self.add(
                    at,
                    Observation::StepEnded(StepEnded { output, signals, read_nothing, ..ended }),
                );
            }
            None => {
                self.add(step.began, Observation::StepPrinted { step: step.id, output, signals })
            }
        }
    }

    /// A mount that has been found and looked at by then.
    fn mounted_before(&mut self, then: Moment, own: &Operation, facts: &Facts) {
        let before = Moment(then.0.saturating_sub(nanos(SETTLED) * 2));
        self.found(before, own);
        self.look(before + SETTLED, own, facts);
    }

    /// A call that failed, hangs or left something wrong.
    pub fn of_case(mut self, case: &Case, now: Moment) -> Self {
        let (own, plugin) = (case.operation, self.process.id);
        let blocks = case.facts.devices.iter().filter_map(|device| device.block.as_ref());
        let sharing = blocks.flat_map(|block| &block.mounted_whole_at);
        for other in sharing.filter_map(|path| case.mounts.at(path)) {
            if other.by.id < own.id && other.by.volume_id() != own.volume_id() {
                self.found(own.began, &other.by);
            }
        }
        if let Some(staged) = case.staged.filter(|staged| staged.by.id < own.id)
            && let Some(seen) = staged.seen.clone()
        {
            let facts = Facts { for_caller: Some(vec![seen]), ..Facts::default() };
            self.mounted_before(own.began, &staged.by, &facts);
        }
        match &own.source {
            Source::Call { method, .. } => {
                self.call(own.began, CALL, method.clone(), own);
                let name = [&own.request.path, &own.request.volume_id]
                    .into_iter()
                    .find(|own| !own.is_empty());
                let name = name.cloned().unwrap_or_default();
                self.add(
                    own.began,
                    Observation::Mentioned { plugin, worker: WORKER, name, is_logged: false },
                );
            }
            Source::InTree => {
                let root = kubelet::parse(&own.request.path).map(|path| path.root.to_owned());
                let (roots, namespaces) = (Vec::from_iter(root), vec![own.caller.mount_namespace]);
                self.add(own.began, Observation::KubeletRoots { roots, namespaces });
            }
            Source::Found => self.found(own.began, own),
        }
        for step in case.steps.iter() {
            self.step(step, own.source != Source::InTree);
        }
        for line in &case.lines {
            self.kernel_line(line, line.at.min(case.now));
        }
        for logged in &case.logs {
            let Evidence { text, signals } = logged.line.evidence.clone();
            let name = if logged.is_by_timing { "" } else { &own.request.volume_id }.to_owned();
            let (severity, signals) = (logged.line.severity, Some(signals));
            let line =
                Logged { plugin, worker: None, name, is_alone: true, severity, text, signals };
            self.add(logged.line.at, Observation::Logged(line));
        }
        if let Some((at, outcome)) = own.ended().or(own.abandoned).zip(own.outcome.clone()) {
            if let Some(ending) = own.plugin_exit {
                self.add(at, Observation::PluginExited { process: plugin, ending });
            }
            let signals = Some(own.error.signals.clone());
            self.add(
                at,
                Observation::CallEnded(CallEnded { signals, ..CallEnded::new(CALL, outcome) }),
            );
            // Whether a step hangs depends on how long it has run when the look is answered.
            if own.ended().is_some() {
                self.look(at, own, case.facts);
            }
        }
        let now = if own.source == Source::Found { now.max(own.began + SETTLED) } else { now };
        if let Some(text) = case.mount.and_then(|mount| mount.symptom.clone()) {
            self.statistics(now, own, Err(&Evidence::new(text, None)));
        }
        self.look(now, own, case.facts);
        self.add(now + FACTS_TIMEOUT, Observation::Tick);
        self
    }

    /// A volume that failed while it was mounted.
    pub fn of_use(mut self, volume: &InUse, mount: &Mount) -> Self {
        let (own, watched, troubles) = (&mount.by, volume.watched, volume.troubles());
        let first = troubles.first().map(|own| own.first.at).into_iter().chain(watched.down_since);
        let began = first.min().unwrap_or(volume.now);
        let devices = watched.block.iter().map(|block| crate::input::facts::Device {
            path: watched.mount.device.clone(),
            block: Some(crate::input::facts::Block {
                outage: None,
                bytes: watched.shrunk_from().unwrap_or(block.bytes),
                ..block.clone()
            }),
            ..Default::default()
        });
        let for_caller = Some(vec![watched.mount.clone()]);
        let healthy = Facts { for_caller, devices: devices.collect(), ..Facts::default() };
        self.mounted_before(began, own, &healthy);
        for trouble in troubles {
            self.kernel_line(&trouble.first, trouble.first.at);
        }
        if watched.abnormality().is_some() || watched.fullness().is_some() {
            let last = watched.statistics.clone().unwrap_or_default().1;
            let statistics = Statistics { abnormal: watched.abnormality().cloned(), ..last };
            self.statistics(volume.now, own, Ok(statistics));
        }
        let (failures, error) = &watched.statistics_failures;
        for _ in 0..(*failures).min(3) {
            self.statistics(volume.now, own, Err(error));
        }
        let names = watched.block.iter().map(|block| block.name.clone()).collect();
        if volume.facts.is_absent(&watched.mount.device) || watched.shrunk_from().is_some() {
            self.add(volume.now, Observation::DisksRemoved { names });
        }
        if let Some(since) = watched.down_since {
            self.look(since, own, volume.facts);
        }
        self.look(volume.now, own, volume.facts);
        self.look(volume.now + SETTLED, own, volume.facts);
        self
    }

    /// A pod that waits while no call is made.
    pub fn of_wait(mut self, pod: &Pod, wait: &Wait, now: Moment) -> Self {
        let mut volumes = pod.volumes().to_vec();
        volumes
            .retain(|own| (&own.driver, &own.handle) == (&wait.volume.driver, &wait.volume.handle));
        let drivers = Vec::from_iter(wait.absence.is_none().then(|| wait.volume.driver.clone()));
        self.add(now, Observation::DriversListed { drivers });
        let own = Pod { volumes: Some(volumes), ..pod.clone() };
        self.add(now, Observation::PodSeen { pod: own.into(), age: wait.age });
        self.add(now, Observation::Tick);
        if let Some(inquiry) = wait.inquiry {
            let inquiries = vec![Inquiry { posted: None, ..inquiry.clone() }];
            self.add(now, Observation::PodInquired { uid: pod.uid.clone(), inquiries });
        }
        self
    }

    pub fn finish(mut self, incident: String, time: String, settings: &Settings) -> Recording {
        self.observations.sort_by_key(|own| own.at);
        // Of a plugin that loops, the first rounds and the last tell the story.
        let count = self.observations.len();
        if count > MAX_OBSERVATIONS {
            let is_step = |own: &mut Stamped| {
                matches!(own.what, Observation::StepBegan(_) | Observation::StepEnded(_))
            };
            let middle = MAX_OBSERVATIONS / 4..count - MAX_OBSERVATIONS * 3 / 4;
            let dropped: Vec<_> = self.observations.extract_if(middle, is_step).collect();
            // A step that has begun must not seem to hang.
            let has_begun = |id| {
                self.observations.iter().any(
                    |own| matches!(&own.what, Observation::StepBegan(began) if began.step == id),
                )
            };
            let ends: Vec<_> = dropped
                .into_iter()
                .filter(
                    |own| matches!(&own.what, Observation::StepEnded(end) if has_begun(end.step)),
                )
                .collect();
            self.observations.extend(ends);
            self.observations.sort_by_key(|own| own.at);
        }
        let header = serde_json::to_value(Header::new(env!("CARGO_PKG_VERSION"), settings.clone()));
        let lines =
            std::iter::once(header).chain(self.observations.iter().map(serde_json::to_value));
        Recording { incident, time, kernel: String::new(), lines: lines.flatten().collect() }
    }
}
