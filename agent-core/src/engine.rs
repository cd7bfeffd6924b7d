//! The engine routes each observation to the part that it concerns, and each change in a part to
//! the other parts and to the [conditions](crate::conditions). It decides nothing.

use std::time::Duration;

use crate::calls;
use crate::cluster::{self, Cluster};
use crate::conditions::{
    self, Node, drivers, examine, failures, formats, journal, mounts, plugins, pods, starts,
};
use crate::evidence::{self, Evidence};
use crate::incidents::Incidents;
use crate::input::facts::{Facts, Subject, Topic};
use crate::input::loss::Loss;
use crate::input::observation::{Observation, Settings, Stamped, StepEnded};
use crate::input::step::KernelLine;
use crate::input::survey::NodeReport;
use crate::input::workload::Object;
use crate::looks::Purpose;
use crate::output::Output;
use crate::report::{self, activity, explain, status};
use crate::time::{Calendar, Moment};
use crate::waits::Due;
use crate::{api, volumes};

const SWEEP_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Waits,
    Cluster,
    Calls,
    Volumes,
    Looks,
    Sweep,
}

pub struct Engine {
    node: Node,
    /// An idle agent has none, so that it costs nothing and records nothing.
    next_sweep: Option<Moment>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self { node: Node::new(settings), next_sweep: None }
    }

    /// From now on it also puts out [`Output::Journal`].
    pub fn keep_journal(&mut self) {
        self.node.incidents.keep_journal();
    }

    /// The agent's pod takes the Events that have no other object.
    pub fn set_own_pod(&mut self, pod: Option<Object>) {
        self.node.own_pod = pod;
    }

    /// While somebody watches, it also puts out [`Output::Activity`].
    pub fn set_watched(&mut self, is_watched: bool) {
        self.node.calls.set_watched(is_watched);
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        journal::save_incidents(&mut self.node);
        self.node.outputs.append(&mut self.node.incidents.outputs());
        std::mem::take(&mut self.node.outputs)
    }

    /// When to give the engine an [`Observation::Tick`].
    pub fn next_timer(&self) -> Option<Moment> {
        self.next_deadline().map(|(at, _)| at)
    }

    fn next_deadline(&self) -> Option<(Moment, Deadline)> {
        let Node { calls, volumes, waits, cluster, looks, .. } = &self.node;
        let all = [
            (waits.next_deadline(), Deadline::Waits),
            (cluster.next_deadline(), Deadline::Cluster),
            (calls.next_deadline(), Deadline::Calls),
            (volumes.next_deadline(), Deadline::Volumes),
            (looks.next_deadline(), Deadline::Looks),
            (self.next_sweep, Deadline::Sweep),
        ];
        all.into_iter().filter_map(|(at, whose)| Some((at?, whose))).min()
    }

    /// Whether a verdict is only waiting for a look at the node.
    pub fn awaits_facts(&self) -> bool {
        self.node.looks.any_waiting()
    }

    /// Whether to tell of the paths that plugins stat and open. That costs every process on the
    /// node, so it is wanted only while a failure lacks its cause.
    pub fn wants_paths(&self) -> bool {
        self.node.calls.wants_paths()
    }

    fn is_any_call_open(&self) -> bool {
        self.node.calls.operations().any_active() || self.awaits_facts()
    }

    /// Most of what happens on a node has nothing to do with any volume, and is not even recorded.
    pub fn concerns(&self, observation: &Observation) -> bool {
        use Observation::*;
        let Node { calls, volumes, .. } = &self.node;
        match observation {
            StepBegan(step) => calls.concerns_step(step, &|path| volumes.mounts().made_by(path)),
            StepPrinted { step, .. } | StepEnded(self::StepEnded { step, .. }) => {
                calls.attribution().step(*step).is_some()
            }
            Mentioned { name, .. } => {
                calls.operations().any_active() && calls.operations().owner_of(name).is_some()
            }
            KernelLine { .. } if self.is_any_call_open() => true,
            KernelLine { text, signals: Some(signals) } => {
                volumes.health().troubles.concerns(text, signals)
            }
            KernelLine { text, .. } => evidence::is_about_mounts(text),
            DisksRemoved { names } => !volumes.built_on(names).is_empty(),
            Chowned { path } => volumes.mounts().at(path).is_some(),
            Cluster { view } => self.node.cluster.is_news(view),
            Surveyed { survey } => self.node.usage.survey() != Some(survey),
            Lost { loss } => loss.hides_steps() || *loss == Loss::KernelLog,
            _ => true,
        }
    }

    pub fn handle(&mut self, Stamped { at, what }: Stamped) {
        use Observation::*;
        if !self.concerns(&what) {
            return;
        }
        self.node.advance(at);
        // What does not come through the ring can overtake it, and must not make timers fire early.
        if matches!(what, Tick | CallBegan(_) | CallEnded(_) | StepBegan(_) | StepEnded(_)) {
            while let Some((_, whose)) = self.next_deadline().filter(|(due, _)| *due <= at) {
                self.route_deadline(whose);
                self.route_changes();
            }
        }
        self.route(at, what);
        self.route_changes();
        let Node { calls, incidents, now, .. } = &self.node;
        if self.next_sweep.is_none()
            && (incidents.all().next().is_some() || calls.has_something_to_sweep())
        {
            self.next_sweep = Some(*now + SWEEP_EVERY);
        }
    }

    fn route(&mut self, at: Moment, what: Observation) {
        use Observation::*;
        let (is_any_call_open, node) = (self.is_any_call_open(), &mut self.node);
        let Node { calls, volumes, waits, cluster, incidents, .. } = node;
        match what {
            Tick => {}
            Resumed { last_sequence } => incidents.resume_after(last_sequence),
            Clock { unix_nanos } => {
                incidents.handle_clock(Calendar { at, unix_nanos });
                cluster.handle_clock(Calendar { at, unix_nanos });
            }
            Restored { incident, has_rebooted } => journal::restore(node, *incident, has_rebooted),
            Answered { subject, facts } => Self::route_answer(node, subject, *facts),
            Lost { loss: Loss::KernelLog } => volumes.handle_lost_lines(),
            Lost { .. } => {
                calls.handle_loss();
                volumes.handle_loss();
            }

            KubeletRoots { roots, namespaces } => calls.handle_roots(roots, namespaces),
            PluginFound { plugin, socket } => calls.handle_plugin_found(plugin, socket),
            PluginNamed { plugin, driver } => calls.handle_plugin_named(plugin, driver),
            PluginVersion { plugin, version } => calls.handle_plugin_version(plugin, version),
            PluginServing { plugin, process } => calls.handle_plugin_serving(plugin, process),
            PluginRelays { process, backend } => calls.handle_plugin_relays(process, backend),
            PluginExited { process, ending } => calls.handle_plugin_exited(process, ending),
            PluginRemoved { plugin } => calls.handle_plugin_removed(plugin),
            CallBegan(call) => calls.handle_call_began(at, call),
            CallEnded(call) => calls.handle_call_ended(at, call),
            Mentioned { plugin, worker, name, is_logged } => {
                calls.handle_mention(at, (plugin, worker), &name, is_logged)
            }
            Logged(line) => calls.handle_log_line(at, line),
            StepBegan(step) => {
                calls.handle_step_began(at, step, &|path| volumes.mounts().made_by(path))
            }
            StepPrinted { step, output, signals } => {
                calls.handle_step_printed(step, output, signals)
            }
            StepEnded(step) => calls.handle_step_ended(at, step),

            KernelLine { text, signals } => {
                let evidence = Evidence::new(text, signals);
                volumes.handle_kernel_line(at, &evidence);
                if is_any_call_open {
                    calls.handle_kernel_line(self::KernelLine { at, evidence });
                }
            }
            DisksRemoved { names } => volumes.handle_removed_disks(&names),
            Chowned { path } => volumes.handle_chown(at, &path),
            DaemonExited { pid } => volumes.handle_daemon_exit(pid),
            VolumeFound(found) => mounts::found(node, found),

            Registering { driver } => waits.handle_announcement(driver),
            Registered { driver, refusal } => waits.handle_registration(driver, refusal),
            DriversListed { drivers } => {
                waits.handle_drivers_listed(&drivers);
                drivers::examine(node);
            }
            Surveyed { survey } => {
                node.usage.handle_survey(*survey);
                plugins::examine(node);
            }
            PodsAwaited => waits.handle_pods_awaited(),
            PodsListed => pods::listed(node),
            PodSeen { pod, age } => pods::seen(node, *pod, age),
            PodInquired { uid, inquiries } => pods::examine(node, &uid, Some(&inquiries)),

            Cluster { view } => cluster.handle_view(*view),
        }
    }

    fn route_answer(node: &mut Node, subject: Subject, mut facts: Facts) {
        node.waits.pods().name_holders(&mut facts);
        match subject.topic() {
            Topic::Operation => examine::answered(node, subject, facts),
            Topic::Directories => failures::directories_found(node, &facts),
            Topic::UnseenPath => failures::path_found(node, &subject, &facts),
            Topic::Format => formats::answered(node, &subject.volume, &facts),
            Topic::Sleepers => node.volumes.handle_sleepers(facts),
        }
    }

    fn route_deadline(&mut self, whose: Deadline) {
        let node = &mut self.node;
        match whose {
            Deadline::Calls => node.calls.handle_deadline(),
            Deadline::Cluster => node.cluster.handle_deadline(),
            Deadline::Volumes => {
                let operations = node.calls.operations();
                node.volumes.handle_deadline(|place| {
                    operations.all().any(|operation| operation.place() == place)
                });
            }
            Deadline::Waits => match node.waits.handle_deadline() {
                Some(Due::Pod(uid)) => pods::examine(node, &uid, None),
                Some(Due::Drivers) => drivers::examine(node),
                None => {}
            },
            Deadline::Looks => {
                if let Some(volume) = node.looks.handle_deadline(node.now) {
                    examine::ready_looks(node, &volume);
                }
            }
            Deadline::Sweep => {
                self.next_sweep = None;
                node.sweep();
            }
        }
    }

    fn route_changes(&mut self) {
        loop {
            if let Some(change) = self.node.volumes.next_change() {
                Self::route_volume_change(&mut self.node, change);
            } else if let Some(change) = self.node.calls.next_change() {
                Self::route_call_change(&mut self.node, change);
            } else if let Some(change) = self.node.cluster.next_change() {
                Self::route_cluster_change(&mut self.node, change);
            } else {
                return;
            }
        }
    }

    fn route_cluster_change(node: &mut Node, change: cluster::Change) {
        use cluster::Change::*;
        match change {
            Examined(examined) => conditions::cluster::examined(node, &examined),
            Moved(key) => conditions::cluster::moved(node, &key),
            Output(output) => node.outputs.push(output),
        }
    }

    fn route_call_change(node: &mut Node, change: calls::Change) {
        use calls::Change::*;
        match change {
            Touching(path, call) => {
                node.looks.touch(&path);
                call.into_iter().for_each(|kind| node.volumes.handle_call(&path, kind));
            }
            Remounted(path) => node.volumes.handle_remount(&path),
            Checked(devices) => node.volumes.handle_check(&devices),
            Resized(paths, bytes) => node.volumes.handle_resize(&paths, bytes),
            Succeeded(id) => mounts::enter(node, id),
            Due(id, purpose, wait) => examine::look(node, id, purpose, wait),
            TurnedAway(id) => failures::turned_away(node, id),
            Unplaced(id) => failures::unplaced(node, id),
            GivenUp(operation) => failures::given_up(node, &operation),
            Probed(probe) => mounts::probed(node, *probe),
            StatisticsHang(id) => node
                .calls
                .operations()
                .call(id)
                .into_iter()
                .for_each(|call| node.volumes.handle_statistics_hang(call)),
            FormatBegan(step) => formats::began(node, step),
            FormatOutlasted(step) => formats::ask(node, step),
            PluginNamed => examine::all_ready_looks(node),
            PluginCameOrWent(driver) => {
                node.volumes.handle_plugin_change(&driver);
                if node.waits.handle_plugin(&driver, node.calls.plugins().is_running(&driver)) {
                    drivers::examine(node);
                }
            }
            Call(call, end) => node.outputs.push(activity::of_call(&node.view(), &call, end)),
            StepEnded(step) => node.outputs.extend(activity::of_step(&node.view(), step)),
            Output(output) => node.outputs.push(output),
        }
    }

    fn route_volume_change(node: &mut Node, change: volumes::Change) {
        use volumes::Change::*;
        match change {
            Due(id) => examine::look(node, id, Purpose::Result, Duration::ZERO),
            Ready(id, pod_arrived) => starts::ready(node, id, pod_arrived),
            Chowning(id) => mounts::chowning(node, id),
            Released(id) => node.calls.release(id),
            Output(output) => node.outputs.push(output),
        }
    }

    /// At the end of a recording, evaluates what has its facts and only waited for more context.
    pub fn stop(&mut self) {
        examine::answered_looks(&mut self.node);
        self.route_changes();
    }

    /// Before the agent exits: gives the journal every format, and each incident as it is now.
    pub fn save_all(&mut self) {
        formats::save_unclaimed(&mut self.node, true);
        self.node.incidents.save_all();
    }

    /// Says again which mounts are well and what has lapsed, for a log that may have been rotated since.
    pub fn repeat_checks(&mut self) {
        journal::repeat_checks(&mut self.node);
    }

    pub fn incidents(&self) -> &Incidents {
        &self.node.incidents
    }

    pub fn cluster(&self) -> &Cluster {
        &self.node.cluster
    }

    /// With the age of each of its incidents.
    pub fn status(&self, now: Moment) -> (api::Status, Vec<Duration>) {
        status::of_node(&status::View { now, ..self.node.view() }, &self.node.settings.node)
    }

    pub fn volumes(&self, now: Moment) -> Vec<api::VolumeStatus> {
        report::volumes::rows(&status::View { now, ..self.node.view() }, &self.node.settings.node)
    }

    pub fn node_report(&self) -> NodeReport {
        report::volumes::node_report(&self.node.view(), &self.node.usage)
    }

    /// For a survey: each registered driver that runs, with the processes that serve it.
    pub fn plugin_processes(&self) -> Vec<(String, Vec<u32>)> {
        let serving = |driver: &String| {
            let plugins = self
                .node
                .calls
                .plugins()
                .all()
                .filter(|plugin| plugin.driver.as_ref() == Some(driver));
            let pids = plugins.flat_map(|plugin| {
                plugin
                    .process
                    .iter()
                    .map(|process| process.pid)
                    .chain(plugin.backends.iter().copied())
            });
            Some((driver.clone(), Vec::from_iter(pids))).filter(|(_, pids)| !pids.is_empty())
        };
        self.node.waits.drivers().registered().filter_map(serving).collect()
    }

    pub fn explain(&self, name: &str) -> api::Explanation {
        explain::explain(&self.node.view(), name)
    }

    /// The drivers that kubelet has registered, and whose plugins have not been seen.
    pub fn unseen_drivers(&self) -> impl Iterator<Item = &String> {
        let plugins = self.node.calls.plugins();
        self.node.waits.drivers().registered().filter(|name| plugins.of_driver(name).is_none())
    }
}
