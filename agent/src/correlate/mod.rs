//! Joins observations into calls with their steps, and calls into incidents.
//!
//! The engine does no I/O and reads no clock. When it needs a fact of the node it puts out a
//! question, whose answer comes back as an observation. So a recording replays to the same events.

mod aftermath;
mod arrivals;
mod calls;
mod drivers;
mod history;
mod kernel_lines;
mod ledger;
mod lifetimes;
mod linking;
mod mounted;
mod plugins;
mod pods;
mod questions;
mod reviews;
mod status;
mod steps;
mod timeline;
mod uncalled;
mod waits;
mod work;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use self::calls::Call;
use self::history::History;
pub use self::history::select;
use self::ledger::Ledger;
pub use self::ledger::{IT_WAS, Key, Reason, Target};
use self::plugins::Plugins;
use self::reviews::Review;
use self::steps::Steps;
use self::timeline::Calendar;
pub use self::timeline::SCHEMA;
use self::work::{WorkId, Works};
use crate::api;
use crate::model::facts::{Subject, Survey};
use crate::model::loss::Loss;
use crate::model::observation::{CallId, Observation, Settings, Stamped};
use crate::model::time::Moment;
use crate::model::workload::{Object, Pod};

const SWEEP_EVERY: Duration = Duration::from_secs(2);

pub enum Output {
    Event(Box<Report>),
    Post(Box<Post>),
    /// Ask Kubernetes why the pod waits for these volumes.
    Inquire(Box<Pod>),
    Ask(Subject, Box<Survey>),
    /// Tell the engine when this process exits.
    WatchDaemon(u32),
    CallEnded {
        driver: String,
        method: String,
        code: &'static str,
        took: Duration,
    },
    Ready {
        driver: String,
        phase: &'static str,
        took: Duration,
    },
    /// Only while somebody watches.
    Activity(Box<api::Activity>),
    Lost(Loss),
}

pub struct Report {
    pub event: api::Event,
    /// The incident is new, or has a new cause.
    pub is_new_failure: bool,
}

/// An event for Kubernetes to show on an object. Tenants read it, so it holds no evidence.
pub struct Post {
    pub object: Object,
    pub event: api::Event,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Pod(String),
    Drivers,
    Look(WorkId),
    /// A volume's first review has waited long enough for its answer.
    Patience(String),
    Sweep,
}

pub struct Engine {
    settings: Settings,
    now: Moment,
    calendar: Calendar,
    plugins: Plugins,
    calls: BTreeMap<CallId, Call>,
    works: Works,
    steps: Steps,
    /// By volume. They are judged in the order in which they were asked for.
    reviews: BTreeMap<String, VecDeque<Review>>,
    ledger: Ledger,
    history: History,
    pods: pods::Pods,
    drivers: drivers::Drivers,
    kubelet: uncalled::Kubelet,
    last_loss: Option<Moment>,
    timers: BTreeSet<(Moment, Timer)>,
    sweep_is_due: bool,
    outputs: Vec<Output>,
    pub is_watched: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            ledger: Ledger::default(),
            pods: pods::Pods::default(),
            drivers: drivers::Drivers::default(),
            settings,
            now: Moment::default(),
            calendar: Calendar::default(),
            plugins: Plugins::default(),
            calls: BTreeMap::new(),
            works: Works::default(),
            steps: Steps::default(),
            reviews: BTreeMap::new(),
            history: History::default(),
            kubelet: uncalled::Kubelet::default(),
            last_loss: None,
            timers: BTreeSet::new(),
            sweep_is_due: false,
            outputs: Vec::new(),
            is_watched: false,
        }
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// When to give the engine an [`Observation::Tick`].
    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether a verdict is only waiting for a survey.
    pub fn is_judging(&self) -> bool {
        !self.reviews.is_empty()
    }

    /// Most of what happens on a node has nothing to do with any volume, and is not even recorded.
    pub fn concerns(&self, observation: &Observation) -> bool {
        match observation {
            Observation::StepBegan(step) => self.concerns_step(step),
            Observation::StepPrinted { step, .. } => self.steps.get(*step).is_some(),
            Observation::StepEnded(ended) => self.steps.get(ended.step).is_some(),
            Observation::KernelLine { .. } => self.works.any_active() || !self.reviews.is_empty(),
            Observation::Chowned { path } => self.works.settled_at(path).is_some(),
            Observation::Lost { loss } => loss.hides_steps(),
            _ => true,
        }
    }

    pub fn handle(&mut self, Stamped { at, what }: Stamped) {
        if !self.concerns(&what) {
            return;
        }
        // What does not come through the ring can overtake it, and must not make timers fire early.
        let is_in_order = matches!(
            what,
            Observation::Tick
                | Observation::CallBegan(_)
                | Observation::CallEnded { .. }
                | Observation::StepBegan(_)
                | Observation::StepEnded(_)
        );
        self.now = self.now.max(at);
        if is_in_order {
            self.fire_timers(at);
        }
        match what {
            Observation::Tick => {}
            Observation::Clock { unix_nanos } => self.calendar = Calendar::new(at, unix_nanos),
            Observation::KubeletRoots { roots, namespaces } => {
                self.kubelet.found(roots, namespaces)
            }
            Observation::Registering { driver } => self.drivers.announced(driver),
            Observation::Registered { driver, refusal } => self.drivers.decided(driver, refusal),
            Observation::DriversListed { drivers } => self.drivers_listed(&drivers),
            Observation::PodsAwaited => self.pods.awaited_since = Some(self.now),
            Observation::PodSeen { pod, age } => self.pod_seen(*pod, age),
            Observation::PodsListed => self.pods_listed(),
            Observation::PodInquired { uid, inquiries } => self.judge_pod(&uid, Some(&inquiries)),
            Observation::PluginFound { plugin, socket } => self.plugins.found(plugin, socket),
            Observation::PluginNamed { plugin, driver } => self.plugin_named(plugin, driver),
            Observation::PluginServing { plugin, process } => self.plugin_serving(plugin, process),
            Observation::PluginRelays { process, backend } => self.plugins.relays(process, backend),
            Observation::PluginExited { process, ending } => self.plugin_exited(process, ending),
            Observation::PluginRemoved { plugin } => self.plugin_removed(plugin),
            Observation::CallBegan(call) => self.call_began(at, call),
            Observation::CallEnded { call, outcome, method, inferred } => {
                self.revise(call, method, inferred);
                self.call_ended(at, call, outcome);
            }
            Observation::StepBegan(step) => self.step_began(at, step),
            Observation::StepPrinted { step, output } => self.steps.printed(step, output),
            Observation::StepEnded(step) => self.step_ended(at, step),
            Observation::KernelLine { text } => self.steps.log(at, text),
            Observation::Chowned { path } => self.chowned(at, &path),
            Observation::VolumeFound(volume) => self.volume_found(volume),
            Observation::DaemonExited { pid } => self.daemon_exited(pid),
            Observation::Answered { subject, facts } => self.answered(&subject, *facts),
            Observation::Lost { .. } => self.last_loss = Some(self.now),
        }
        if !self.sweep_is_due && self.has_something_to_sweep() {
            self.sweep_is_due = true;
            self.timers.insert((self.now + SWEEP_EVERY, Timer::Sweep));
        }
    }

    fn fire_timers(&mut self, until: Moment) {
        while self.next_timer().is_some_and(|at| at <= until) {
            match self.timers.pop_first() {
                Some((at, Timer::Look(work))) => self.look(work, at),
                Some((_, Timer::Patience(volume))) => self.settle(&volume),
                Some((_, Timer::Pod(uid))) => self.judge_pod(&uid, None),
                Some((_, Timer::Drivers)) => self.look_at_drivers(),
                Some((_, Timer::Sweep)) => self.sweep(),
                None => {}
            }
        }
    }

    /// An idle agent has no timer, so that it costs nothing and records nothing.
    fn has_something_to_sweep(&self) -> bool {
        self.works.any_active()
            || self.steps.has_unclaimed()
            || !self.ledger.open.is_empty()
            || self.works.has_recent()
    }

    fn sweep(&mut self) {
        self.sweep_is_due = false;
        self.give_up_abandoned();
        self.expire_incidents();
        self.resolve_unwanted();
        self.forget_gone_pods();
        self.ask_for_pod_folders();
        self.works.forget_old(self.now);
        let oldest = self.works.oldest_unjudged();
        self.steps.sweep(oldest.map_or(self.now, |work| work.began), self.now);
    }

    /// Replaces the work's earlier appointment.
    fn look_at(&mut self, id: WorkId, at: Moment) {
        if let Some(work) = self.works.get_mut(id) {
            if let Some(earlier) = work.next_look.replace(at) {
                self.timers.remove(&(earlier, Timer::Look(id)));
            }
            self.timers.insert((at, Timer::Look(id)));
        }
    }

    fn drop_work(&mut self, id: WorkId) {
        if let Some(work) = self.works.remove(id) {
            self.steps.release(&work.families);
            if let Some(at) = work.next_look {
                self.timers.remove(&(at, Timer::Look(id)));
            }
        }
    }
}
