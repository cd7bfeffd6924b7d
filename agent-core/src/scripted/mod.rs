//! A scripted node: one plugin, its caller, and a state from which the engine's requests for facts
//! are answered. Like a real node, it tells only what it is asked.

pub(crate) mod prelude;
pub mod safeguards;
mod stalls;

use std::collections::BTreeMap;
use std::time::Duration;

use nix::errno::Errno;

use crate::api::{Event, Volume};
use crate::cause::Cause;
use crate::causes;
use crate::csi::{Code, Method, OperationKind, Outcome, Request, Statistics};
use crate::engine::Engine;
use crate::evidence::{classify, classify_output, severity};
use crate::ids::{CallId, PluginId, Process, ProcessId, StepId, Worker};
use crate::input::facts::{Block, Content, Device, Facts, FactsRequest, Mount, Subject, Wait};
use crate::input::journal::Entry;
use crate::input::observation::*;
use crate::input::step::{Action, Effect, Ending, Syscall};
use crate::input::workload::{Attachment, Inquiry, Pod, PodVolume};
use crate::output::Output;
use crate::time::Moment;
use crate::words::Text;

pub const DISK: &str = "/dev/sdc";
pub const GPT: &str = "DEVNAME=/dev/sdc\nPTTYPE=gpt";
pub const NEW_YEAR: u64 = 1_798_761_600_000_000_000;
pub const PLUGIN: Process = Process { id: ProcessId(20), pid: 20, mount_namespace: 2 };
const KUBELET: Process = Process { id: ProcessId(10), pid: 10, mount_namespace: 1 };
pub const SOCKET: PluginId = PluginId(1);

macro_rules! causes {
    ($($variant:ident: $chapter:ident::$file:ident,)*) => {
        /// Plays the cause's fault, or if it is not to `hit` the same with one thing changed.
        /// Returns the cause that this near miss has.
        pub fn play(cause: Cause, node: &mut Node, hit: bool) -> Option<Cause> {
            match cause {
                $(Cause::$variant => causes::$chapter::$file::example::play(node, hit),)*
            }
        }
    };
}
include!(concat!(env!("OUT_DIR"), "/causes.rs"));

pub fn text(text: &str) -> Text {
    Text::redacted(text)
}

pub fn staging(volume: &str) -> String {
    format!("/k/plugins/kubernetes.io/csi/d/{volume}/globalmount")
}

pub fn target(volume: &str) -> String {
    format!("/k/pods/uid/volumes/kubernetes.io~csi/pv-{volume}/mount")
}

pub fn mount_of(fstype: &str) -> Mount {
    Mount { fstype: fstype.into(), device_number: (8, 32), ..Mount::default() }
}

/// A line of work on the node: a call, a plugin's background work, or another process.
#[derive(Clone, Default)]
pub struct Task {
    pub call: CallId,
    pub request: Request,
    pub worker: Option<Worker>,
    pub is_outside_plugin: bool,
    /// The steps that have not ended, outermost first.
    open: Vec<(StepId, Action)>,
}

pub struct Node {
    pub engine: Engine,
    pub now: Moment,
    pub events: Vec<Event>,
    pub journal: Vec<Entry>,
    /// How many Kubernetes Events have been posted.
    pub posts: usize,
    /// The task that the next steps and the next reply belong to.
    pub task: Task,
    pub disks: BTreeMap<String, Block>,
    pub inactive: Vec<String>,
    /// By path, for the caller and for the plugin.
    pub mounts: BTreeMap<String, Vec<Mount>>,
    pub private_mounts: BTreeMap<String, Vec<Mount>>,
    /// The rest of the node's state.
    pub facts: Facts,
    /// What the plugin has logged, which is told when the engine asks for it.
    logged: Vec<(Moment, Logged)>,
    /// While this is `Some`, requests for facts wait in it.
    pub unanswered: Option<Vec<(Subject, FactsRequest)>>,
    /// What the Kubernetes API says of any volume.
    pub inquiry: Inquiry,
    /// While this is set, the agent sees nothing.
    pub is_deaf: bool,
    /// Those of the next run.
    pub settings: Settings,
    minimise: Option<fn(&mut Observation)>,
    last_id: u64,
}

impl Node {
    /// `minimise` is what `--evidence minimal` does to an observation.
    pub fn with_evidence(minimise: Option<fn(&mut Observation)>) -> Self {
        let attachment = Attachment::Attached;
        let settings = Settings::new("n".into(), Duration::from_secs(30), minimise.is_some());
        let mut node = Self {
            engine: engine(&settings),
            settings,
            is_deaf: false,
            now: Moment(0),
            events: Vec::new(),
            journal: Vec::new(),
            posts: 0,
            task: Task::default(),
            disks: BTreeMap::new(),
            inactive: Vec::new(),
            mounts: BTreeMap::new(),
            private_mounts: BTreeMap::new(),
            facts: Facts { content: Some(Content::Empty), ..Facts::default() },
            logged: Vec::new(),
            unanswered: None,
            inquiry: Inquiry {
                volume: String::new(),
                attachment,
                holders: None,
                complaint: None,
                posted: None,
            },
            minimise,
            last_id: 0,
        };
        node.attach(DISK);
        node.see(Observation::Clock { unix_nanos: NEW_YEAR });
        node.find_plugin();
        node
    }

    fn find_plugin(&mut self) -> &mut Self {
        self.see(Observation::PluginFound { plugin: SOCKET, socket: "/k/plugins/d/s".into() });
        self.see(Observation::PluginNamed { plugin: SOCKET, driver: Some("d".into()) });
        self.see(Observation::PluginServing { plugin: SOCKET, process: PLUGIN })
    }

    /// The agent is killed, and a minute later another starts from its journal.
    pub fn restart(&mut self, has_rebooted: bool) -> &mut Self {
        let mut open = BTreeMap::new();
        for entry in &self.journal {
            match serde_json::from_str(&serde_json::to_string(entry).unwrap()).unwrap() {
                Entry::Open(saved) => drop(open.insert(saved.event.incident.clone(), saved)),
                Entry::Resolved { event } => drop(open.remove(&event.incident)),
                _ => {}
            }
        }
        (self.engine, self.events) = (engine(&self.settings), Vec::new());
        self.now = self.now + Duration::from_mins(1);
        self.see(Observation::Clock { unix_nanos: NEW_YEAR + self.now.0 });
        for incident in open.into_values() {
            self.see(Observation::Restored { incident, has_rebooted });
        }
        self.find_plugin()
    }

    /// As discovery does at the agent's start.
    pub fn discover(&mut self, volume: &str) -> &mut Self {
        for (operation, path) in
            [(OperationKind::Stage, staging(volume)), (OperationKind::Publish, target(volume))]
        {
            if self.mounts.contains_key(&path) {
                let (driver, request) = ("d".into(), request(volume, path).into());
                self.see(Observation::VolumeFound(VolumeFound {
                    driver,
                    operation,
                    request,
                    caller: KUBELET,
                }));
            }
        }
        self
    }

    pub fn attach(&mut self, path: &str) -> &mut Block {
        let name = path.rsplit('/').next().unwrap().to_owned();
        self.disks.entry(path.into()).or_insert(Block { name, bytes: 64 << 20, ..Block::default() })
    }

    pub fn see(&mut self, mut what: Observation) -> &mut Self {
        self.minimise.inspect(|minimise| minimise(&mut what));
        self.now = self.now + Duration::from_micros(100);
        if self.is_deaf {
            return self;
        }
        self.engine.handle(Stamped { at: self.now, what });
        for output in self.engine.outputs() {
            match (output, &mut self.unanswered) {
                (Output::Event { event, .. }, _) => {
                    safeguards::assert_safe(&event);
                    self.events.push(*event);
                }
                (Output::Journal(entry), _) => self.journal.push(*entry),
                (Output::Post(_), _) => self.posts += 1,
                (Output::Ask(subject, request), Some(queue)) => queue.push((subject, *request)),
                (Output::Ask(subject, request), None) => self.answer(subject, &request),
                (Output::Inquire(pod), _) => {
                    let about = |volume: &PodVolume| Inquiry {
                        volume: volume.name.clone(),
                        ..self.inquiry.clone()
                    };
                    let inquiries = pod.volumes().iter().map(about).collect();
                    self.see(Observation::PodInquired { uid: pod.uid, inquiries });
                }
                _ => {}
            }
        }
        self
    }

    pub fn answer(&mut self, subject: Subject, asked: &FactsRequest) {
        fn only<T: Default>(is_asked: bool, fact: T) -> T {
            if is_asked { fact } else { T::default() }
        }
        let (all, shared) = (self.facts.clone(), self.mounts.get(&asked.path));
        let device = |(path, _): &(String, _)| Device {
            path: path.clone(),
            block: self.disks.get(path).cloned(),
            is_inactive: self.inactive.contains(path),
            on_node: None,
        };
        let wait =
            |(step, ..): &(StepId, _, _)| Wait { step: *step, state: 'D', stack: Vec::new() };
        let searches_binds = asked.find_bare_binds && shared.is_none() || asked.find_covered_binds;
        let mut missing_programs = all.missing_programs.clone();
        missing_programs.retain(|name| asked.programs.contains(name));
        let named = |all: &[(String, bool)], names: &[String]| {
            all.iter().filter(|(name, _)| names.contains(name)).cloned().collect()
        };
        let of_mounts = shared.into_iter().flatten().map(|mount| (mount.device.clone(), None));
        let mut devices = asked.devices.clone();
        devices.extend(of_mounts.filter(|(path, _)| !path.is_empty()));
        let facts = Facts {
            for_caller: Some(shared.cloned().unwrap_or_default()),
            for_plugin: Some(
                self.private_mounts.get(&asked.path).or(shared).cloned().unwrap_or_default(),
            ),
            devices: devices.iter().map(device).collect(),
            waits: asked.running.iter().map(wait).collect(),
            missing_programs,
            content: only(shared.is_none(), all.content),
            bound_staging: only(shared.is_some() && !asked.staging.is_empty(), all.bound_staging),
            users: only(asked.find_users, all.users.clone()),
            leaks: only(asked.find_leaks.is_some(), all.leaks.clone()),
            bare_bind: only(searches_binds, all.bare_bind.clone()),
            searched_for_bare_binds: searches_binds,
            daemons: only(asked.find_daemons.is_some(), all.daemons.clone()),
            lacks_metadata: asked.check_metadata && all.lacks_metadata,
            mount_count: only(asked.count_mounts, all.mount_count),
            services: named(&all.services, &asked.services),
            modules: named(&all.modules, &asked.modules),
            disks: only(asked.list_disks, all.disks.clone()),
            node_disk: only(asked.measure_node_disk, all.node_disk.clone()),
            plugin_is_privileged: only(asked.check_privileges, all.plugin_is_privileged),
            connections: only(asked.check_waits, all.connections.clone()),
            plugin_wait: only(asked.check_waits, all.plugin_wait.clone()),
            sleepers: only(asked.find_sleepers, all.sleepers.clone()),
            ..all
        };
        for (at, line) in only(asked.log.is_some(), self.logged.clone()) {
            let mut what = Observation::Logged(line);
            self.minimise.inspect(|minimise| minimise(&mut what));
            self.engine.handle(Stamped { at, what });
        }
        self.logged.retain(|_| asked.log.is_none());
        self.see(Observation::Answered { subject, facts: facts.into() });
    }

    /// Gives the answers that have been held back, and holds back no more.
    pub fn answer_all(&mut self) -> &mut Self {
        for (subject, asked) in self.unanswered.take().unwrap_or_default() {
            self.answer(subject, &asked);
        }
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        let until = self.now + Duration::from_secs(seconds);
        while let Some(due) = self.engine.next_timer().filter(|due| *due <= until && !self.is_deaf)
        {
            self.now = self.now.max(due);
            self.see(Observation::Tick);
        }
        self.now = self.now.max(until);
        self
    }

    /// Goes on with another task, and returns the one that was under way.
    pub fn switch(&mut self, task: Task) -> Task {
        std::mem::replace(&mut self.task, task)
    }

    // Calls

    pub fn call(&mut self, method: Method, request: Request) -> &mut Self {
        self.last_id += 1;
        let call = CallId(self.last_id);
        self.task = Task { call, request: request.clone(), ..Task::default() };
        let (plugin, caller, request) = (SOCKET, KUBELET, request.into());
        let began = CallBegan { call, plugin, method, caller, request, inferred: false };
        self.see(Observation::CallBegan(began))
    }

    pub fn stage_with(&mut self, volume: &str, change: impl FnOnce(&mut Request)) -> &mut Self {
        let mut request = Request { fs_type: text("ext4"), ..request(volume, staging(volume)) };
        change(&mut request);
        self.call(Method::NodeStageVolume, request)
    }

    pub fn stage(&mut self, volume: &str) -> &mut Self {
        self.stage_with(volume, |_| {})
    }

    pub fn stage_as(&mut self, fs_type: &str) -> &mut Self {
        self.stage_with("v", |request| request.fs_type = text(fs_type))
    }

    pub fn publish(&mut self, volume: &str) -> &mut Self {
        let request = Request { staging: staging(volume), ..request(volume, target(volume)) };
        self.call(Method::NodePublishVolume, request)
    }

    pub fn unpublish(&mut self, volume: &str) -> &mut Self {
        self.call(Method::NodeUnpublishVolume, request(volume, target(volume)))
    }

    pub fn unstage(&mut self, volume: &str) -> &mut Self {
        self.call(Method::NodeUnstageVolume, request(volume, staging(volume)))
    }

    pub fn statistics(&mut self, volume: &str) -> &mut Self {
        self.call(Method::NodeGetVolumeStats, request(volume, target(volume)))
    }

    pub fn expand(&mut self, volume: &str, capacity: u64) -> &mut Self {
        self.call(Method::NodeExpandVolume, Request { capacity, ..request(volume, target(volume)) })
    }

    /// A call for the statistics of the volume `v` succeeds.
    pub fn give_statistics(&mut self, statistics: Statistics) -> &mut Self {
        let outcome = Outcome::Replied { code: Code::OK, message: text("") };
        let ended = CallEnded::new(self.statistics("v").task.call, outcome);
        self.see(Observation::CallEnded(CallEnded { statistics: Some(statistics), ..ended }))
    }

    pub fn conclude(&mut self, outcome: Outcome) -> &mut Self {
        let signals = match &outcome {
            Outcome::Replied { message, .. } => Some(classify(message)),
            _ => None,
        };
        let call = self.task.call;
        let ended = CallEnded { signals, ..CallEnded::new(call, outcome) };
        self.see(Observation::CallEnded(ended))
    }

    pub fn reply(&mut self, code: Code, message: &str) -> &mut Self {
        self.conclude(Outcome::Replied { code, message: text(message) })
    }

    pub fn succeed(&mut self) -> &mut Self {
        self.reply(Code::OK, "")
    }

    /// With an error that names nothing.
    pub fn fail(&mut self) -> &mut Self {
        self.reply(Code::INTERNAL, "it went wrong")
    }

    pub fn time_out(&mut self) -> &mut Self {
        self.conclude(Outcome::Abandoned { past_deadline: true })
    }

    // Steps

    pub fn begin(&mut self, action: Action) -> &mut Self {
        self.last_id += 1;
        let (step, task) = (StepId(self.last_id), &mut self.task);
        let parent = task.open.last().map(|(id, _)| *id);
        let runner = if action.syscall().is_some() { parent } else { Some(step) };
        let pid = runner.map_or(PLUGIN.pid, |id| 100 + id.0 as u32);
        let around = if task.is_outside_plugin { KUBELET } else { PLUGIN };
        let process = Process { id: ProcessId(pid), pid, ..around };
        let (plugin, worker) = ((!task.is_outside_plugin).then_some(PLUGIN.id), task.worker);
        task.open.push((step, action.clone()));
        self.see(Observation::StepBegan(StepBegan {
            step,
            parent,
            process,
            plugin,
            worker,
            action,
        }))
    }

    /// `_` in the command stands for a space within an argument.
    pub fn start(&mut self, command: &str) -> &mut Self {
        let mut words = command.split(' ').map(|word| text(&word.replace('_', " ")));
        self.begin(Action::Exec { program: words.next().unwrap(), args: words.collect() })
    }

    /// Ends the task's innermost step.
    pub fn end(&mut self, ending: Ending, output: &str) -> &mut Self {
        let (step, action) = self.task.open.pop().unwrap();
        let signals = Some(classify_output(action.name(), action.args(), output));
        let ended = StepEnded { output: text(output), signals, ..StepEnded::new(step, ending) };
        self.see(Observation::StepEnded(ended))
    }

    pub fn run(&mut self, command: &str, code: i32, output: &str) -> &mut Self {
        self.start(command).end(Ending::Exited(code), output)
    }

    pub fn probe(&mut self, device: &str, found: &str) -> &mut Self {
        let code = if found.is_empty() { 2 } else { 0 };
        self.run(&format!("blkid -p -s TYPE -s PTTYPE -o export {device}"), code, found)
    }

    pub fn log(&mut self, line: &str) -> &mut Self {
        self.see(Observation::KernelLine { text: text(line), signals: Some(classify(line)) })
    }

    /// The plugin logs a line that names no volume.
    pub fn plugin_logs(&mut self, line: &str) -> &mut Self {
        self.now = self.now + Duration::from_micros(100);
        let logged = Logged {
            plugin: PLUGIN.id,
            worker: self.task.worker,
            name: String::new(),
            is_alone: self.engine.status(self.now).0.calls.len() == 1,
            severity: severity(line),
            text: text(line),
            signals: Some(classify(line)),
        };
        self.logged.push((self.now, logged));
        self
    }

    /// The task's worker logs the call's path.
    pub fn mention(&mut self, worker: Worker) -> &mut Self {
        self.task.worker = Some(worker);
        let name = self.task.request.path.clone();
        self.see(Observation::Mentioned { plugin: PLUGIN.id, worker, name, is_logged: true })
    }

    /// Starts mount(8) and its syscall, at the call's path.
    pub fn start_mount(&mut self, source: &str, change: impl FnOnce(&mut Syscall)) -> &mut Self {
        let Request { path, fs_type, .. } = self.task.request.clone();
        let mut syscall = Syscall {
            name: "mount".into(),
            effect: if fs_type.is_empty() { Effect::Bind } else { Effect::Mount },
            source: text(source),
            target: text(&path),
            fstype: fs_type,
            is_privileged: Some(true),
            ..Syscall::default()
        };
        change(&mut syscall);
        let option = if syscall.effect == Effect::Bind { " -o bind" } else { "" };
        self.start(&format!("mount{option} {source} {path}")).begin(Action::Syscall(syscall))
    }

    pub fn refuse(&mut self, errno: Errno) -> &mut Self {
        self.end(Ending::Errno(errno as i32), "").end(Ending::Exited(32), "")
    }

    pub fn fail_mount(&mut self, source: &str, errno: Errno) -> &mut Self {
        self.start_mount(source, |_| {}).refuse(errno)
    }

    pub fn finish_mount(&mut self, fstype: &str) -> &mut Self {
        self.mounts.entry(self.task.request.path.clone()).or_default().push(mount_of(fstype));
        self.end(Ending::Returned, "").end(Ending::Exited(0), "")
    }

    pub fn mount(&mut self, source: &str) -> &mut Self {
        self.start_mount(source, |_| {}).finish_mount("ext4")
    }

    pub fn start_unmount(&mut self) -> &mut Self {
        let path = self.task.request.path.clone();
        let (name, effect, target) = ("umount2".into(), Effect::Unmount, text(&path));
        let syscall = Syscall { name, effect, target, ..Syscall::default() };
        self.start(&format!("umount {path}")).begin(Action::Syscall(syscall))
    }

    pub fn unmount(&mut self) -> &mut Self {
        self.mounts.remove(&self.task.request.path);
        self.start_unmount().end(Ending::Returned, "").end(Ending::Exited(0), "")
    }

    /// Stages and publishes the volume `v`, with nothing wrong.
    pub fn bring_up(&mut self) -> &mut Self {
        self.stage("v").probe(DISK, "TYPE=ext4").mount(DISK).succeed();
        self.publish("v").mount(&staging("v")).succeed().wait(1)
    }

    /// The same, where the node's mount table shows this.
    pub fn bring_up_as(&mut self, mount: Mount) -> &mut Self {
        self.stage("v").mount(DISK).mounts.insert(staging("v"), vec![mount.clone()]);
        self.succeed().publish("v").mount(&staging("v")).mounts.insert(target("v"), vec![mount]);
        self.succeed().wait(1)
    }

    pub fn bring_up_on_disk(&mut self, fstype: &str) -> &mut Self {
        self.bring_up_as(Mount { device: DISK.into(), ..mount_of(fstype) })
    }

    // Kubernetes

    /// The node's one pod, which has PVs with these names and handles.
    pub fn pod(&mut self, volumes: &[(&str, &str)], change: impl FnOnce(&mut Pod)) -> &mut Self {
        let volume = |(name, handle): &(&str, &str)| PodVolume {
            name: format!("pv-{name}"),
            claim: format!("claim-{name}"),
            claim_uid: format!("uid-{name}"),
            driver: "d".into(),
            handle: (*handle).into(),
            ..PodVolume::default()
        };
        let (uid, namespace, name) = ("uid".into(), "prod".into(), "db".into());
        let volumes = Some(volumes.iter().map(volume).collect());
        let mut pod = Pod { uid, namespace, name, volumes, ..Pod::default() };
        change(&mut pod);
        self.see(Observation::PodSeen { pod: pod.into(), age: Duration::ZERO });
        self.see(Observation::PodsListed)
    }

    pub fn register(&mut self, drivers: &[&str]) -> &mut Self {
        let drivers = drivers.iter().map(|name| (*name).into()).collect();
        self.see(Observation::DriversListed { drivers })
    }

    /// Reports on the volume `v` what the causes make of a subject that the engine does not have.
    pub fn judge(&mut self, subject: causes::Subject) -> &mut Self {
        if let Some(diagnosis) = causes::diagnose(subject) {
            let volume = Volume { id: "v".into(), ..Volume::default() };
            let event = self.engine.incidents().event(self.now, volume, &diagnosis);
            safeguards::assert_safe(&event);
            self.events.push(event);
        }
        self
    }

    // Results

    pub fn events_of<'a>(&'a self, volume: &'a str) -> impl Iterator<Item = &'a Event> {
        self.events.iter().filter(move |event| event.volume.as_ref().unwrap().id == volume)
    }

    /// Each cause that has been reported for the volume, in order.
    pub fn causes(&self, volume: &str) -> Vec<Cause> {
        let reports = self.events_of(volume).filter(|event| event.kind != "resolved");
        let mut causes: Vec<Cause> = reports.map(|event| event.cause.parse().unwrap()).collect();
        causes.dedup();
        causes
    }

    /// The reason of each `resolved` line.
    pub fn ends(&self) -> Vec<&str> {
        self.events
            .iter()
            .filter(|event| event.kind == "resolved")
            .map(|event| &*event.reason)
            .collect()
    }

    /// The kinds that `explain` gives for the volume `v`.
    pub fn explained(&self) -> Vec<String> {
        self.engine.explain("v").events.into_iter().map(|event| event.kind).collect()
    }

    /// After a moment, this is all that has been reported of the volume `v`.
    #[track_caller]
    pub fn gives(&mut self, cause: Cause) -> &Event {
        assert_eq!(self.wait(1).causes("v"), [cause], "{:#?}", self.events);
        self.events_of("v").last().unwrap()
    }
}

fn engine(settings: &Settings) -> Engine {
    let mut engine = Engine::new(settings.clone());
    engine.keep_journal();
    engine
}

fn request(volume: &str, path: String) -> Request {
    Request { volume_id: volume.into(), path, ..Request::default() }
}
