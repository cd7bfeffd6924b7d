//! A plugin's work on one operation. It outlasts the call that began it when the caller gives up,
//! and retries that arrive meanwhile join it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::diagnose::Aftermath;
use crate::model::csi::{Operation, Outcome, Request};
use crate::model::layout;
use crate::model::observation::{CallId, PluginId, Process, ProcessId, StepId};
use crate::model::step::Ending;
use crate::model::time::Moment;

/// A node has at most a few hundred volumes, each with a stage and some publishes.
pub const MAX_WORKS: usize = 8192;
const RECENT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkId(u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Open,
    /// No call is open, and the plugin may still be at it.
    Abandoned,
    Failed,
    Succeeded,
}

pub struct Work {
    pub id: WorkId,
    pub plugin: Option<PluginId>,
    /// Empty until the plugin has a name.
    pub driver: String,
    pub operation: Operation,
    /// Empty when no call was seen.
    pub method: String,
    pub is_inferred: bool,
    pub request: Request,
    pub caller: Process,
    pub plugin_process: Option<Process>,
    pub phase: Phase,
    pub began: Moment,
    /// When the first of its failed attempts began, or else when it did.
    pub first_attempt: Moment,
    pub last_call: Moment,
    pub ended: Option<Moment>,
    pub abandoned: Option<Moment>,
    /// No step with a lower id can be its.
    pub first_step: StepId,
    pub families: Vec<StepId>,
    pub open_calls: Vec<CallId>,
    pub unreported_attempts: u32,
    /// Another call for the volume was open beside it.
    pub overlapped: bool,
    pub outcome: Option<Outcome>,
    pub plugin_exit: Option<Ending>,
    pub next_look: Option<Moment>,
    pub is_judged: bool,
    /// Its mount came after the caller had left, and its incident was resolved for that.
    pub mounted_late: bool,
    /// The same had succeeded before, as it does every minute for some inline volumes.
    pub is_repeat: bool,
    /// An unmount of it has been asked for.
    pub is_leaving: bool,
    pub is_nomads: bool,
    /// For a stage under Nomad, whose path names none.
    pub allocation: String,
    /// Where the path is for the caller, if that is elsewhere.
    pub host_path: String,
    pub device: String,
    pub after: Aftermath,
}

impl Work {
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Abandoned)
    }

    /// Later looks at it are audits of its result.
    pub fn is_judged_for_good(&self) -> bool {
        self.is_judged && self.phase == Phase::Succeeded
    }

    pub fn place(&self) -> &str {
        layout::within_root(&self.request.path)
    }

    /// The volume's id, or what stands in for it when there was no call.
    pub fn volume(&self) -> &str {
        match layout::parse(&self.request.path) {
            Some(path) if self.request.volume_id.is_empty() => path.name,
            _ => &self.request.volume_id,
        }
    }

    /// kubelet removes it with the pod.
    pub fn pod_folder(&self) -> Option<String> {
        let path = layout::parse(&self.request.path).filter(|path| !path.pod_uid.is_empty())?;
        Some(format!("{}/pods/{}", path.root, path.pod_uid))
    }
}

#[derive(Default)]
pub struct Works {
    by_id: BTreeMap<WorkId, Work>,
    active: BTreeSet<WorkId>,
    active_by_place: BTreeSet<(String, WorkId)>,
    /// The last work that succeeded at each place.
    settled: BTreeMap<String, WorkId>,
    /// Works that have just ended, and can still have a claim on a step.
    recent: VecDeque<(Moment, WorkId)>,
    last_id: u64,
}

impl Works {
    pub fn begin(
        &mut self,
        at: Moment,
        operation: Operation,
        request: Request,
        caller: Process,
        first_step: StepId,
    ) -> &mut Work {
        self.last_id += 1;
        let id = WorkId(self.last_id);
        let work = Work {
            id,
            is_nomads: layout::nomad(&request.path).is_some(),
            allocation: String::new(),
            host_path: String::new(),
            plugin: None,
            driver: String::new(),
            operation,
            method: String::new(),
            is_inferred: false,
            request,
            caller,
            plugin_process: None,
            phase: Phase::Open,
            began: at,
            first_attempt: at,
            last_call: at,
            ended: None,
            abandoned: None,
            first_step,
            families: Vec::new(),
            open_calls: Vec::new(),
            unreported_attempts: 1,
            overlapped: false,
            outcome: None,
            plugin_exit: None,
            next_look: None,
            is_judged: false,
            mounted_late: false,
            is_repeat: false,
            is_leaving: false,
            device: String::new(),
            after: Aftermath::default(),
        };
        self.active.insert(id);
        self.active_by_place.insert((work.place().to_owned(), id));
        self.by_id.entry(id).or_insert(work)
    }

    pub fn finish(&mut self, id: WorkId, at: Moment, phase: Phase) {
        let Some(work) = self.by_id.get_mut(&id) else { return };
        (work.phase, work.ended, work.is_judged) = (phase, Some(at), false);
        self.active.remove(&id);
        self.active_by_place.remove(&(work.place().to_owned(), id));
        self.recent.push_back((at, id));
    }

    /// Makes the work the last that succeeded at its place, and returns the one before.
    pub fn settle(&mut self, id: WorkId) -> Option<WorkId> {
        let place = self.by_id.get(&id)?.place().to_owned();
        self.settled.insert(place, id).filter(|before| *before != id)
    }

    pub fn remove(&mut self, id: WorkId) -> Option<Work> {
        let work = self.by_id.remove(&id)?;
        self.active.remove(&id);
        self.active_by_place.remove(&(work.place().to_owned(), id));
        if self.settled.get(work.place()) == Some(&id) {
            self.settled.remove(work.place());
        }
        Some(work)
    }

    pub fn get(&self, id: WorkId) -> Option<&Work> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: WorkId) -> Option<&mut Work> {
        self.by_id.get_mut(&id)
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() >= MAX_WORKS
    }

    pub fn all(&self) -> impl Iterator<Item = &Work> {
        self.by_id.values()
    }

    pub fn active(&self) -> impl Iterator<Item = &Work> {
        self.active.iter().filter_map(|id| self.get(*id))
    }

    pub fn any_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn active_at(&self, path: &str) -> impl Iterator<Item = &Work> {
        let place = layout::within_root(path).to_owned();
        let own =
            self.active_by_place.range((place.clone(), WorkId(0))..=(place, WorkId(u64::MAX)));
        own.filter_map(|(_, id)| self.get(*id))
    }

    pub fn settled(&self) -> impl Iterator<Item = &Work> {
        self.settled.values().filter_map(|id| self.get(*id))
    }

    pub fn settled_at(&self, path: &str) -> Option<&Work> {
        self.get(*self.settled.get(layout::within_root(path))?)
    }

    pub fn recent(&self) -> impl Iterator<Item = &Work> {
        self.recent.iter().filter_map(|(_, id)| self.get(*id))
    }

    /// Those of a plugin that have just lost their connection, and are not judged yet.
    pub fn just_dropped(&mut self, plugin: ProcessId) -> impl Iterator<Item = &mut Work> {
        self.by_id.values_mut().filter(move |work| {
            work.outcome == Some(Outcome::Dropped)
                && !work.is_judged
                && work.plugin_process.is_some_and(|own| own.id == plugin)
        })
    }

    pub fn has_recent(&self) -> bool {
        !self.recent.is_empty()
    }

    pub fn forget_old(&mut self, now: Moment) {
        let by_id = &self.by_id;
        self.recent.retain(|(ended, id)| {
            by_id.get(id).is_some_and(|work| !work.is_judged || now - *ended < RECENT)
        });
    }

    pub fn oldest_unjudged(&self) -> Option<&Work> {
        self.active()
            .chain(self.recent().filter(|work| !work.is_judged))
            .min_by_key(|work| work.began)
    }
}
