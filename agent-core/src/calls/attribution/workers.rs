//! Which call each of a plugin's goroutines and threads has been seen to work on.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::ids::{Owner, ProcessId, Worker};
use crate::input::observation::StepBegan;
use crate::input::step::Link;
use crate::time::Moment;

const MAX_WORKERS: usize = 16384;
const MAX_TIES: usize = 8;
const MAX_BACKGROUND: usize = 1024;
const BACKGROUND_MEMORY: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Workers {
    /// The calls that each has named, in order, with the first time for each.
    ties: BTreeMap<(ProcessId, Worker), Vec<(Moment, Owner)>>,
    /// Plugins in which one thread serves several calls at once, so that it stands for none.
    pub event_loops: BTreeSet<ProcessId>,
    /// Hashes of the workers, commands and steps that were seen while their plugin had no call.
    background: BTreeMap<u64, Moment>,
}

fn hash(plugin: Option<ProcessId>, value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (plugin, value).hash(&mut hasher);
    hasher.finish()
}

/// The hashes of a step's command and of its worker.
fn traits(step: &StepBegan) -> impl Iterator<Item = u64> {
    let command = (step.action.name(), step.action.operands().collect::<Vec<_>>());
    let worker = step.worker.map(|worker| hash(step.plugin, worker));
    worker.into_iter().chain([hash(step.plugin, command)])
}

impl Workers {
    pub fn tie(&mut self, at: Moment, plugin: ProcessId, worker: Worker, owner: Owner) {
        if self.ties.len() >= MAX_WORKERS {
            return;
        }
        let ties = self.ties.entry((plugin, worker)).or_default();
        if ties.last().is_none_or(|(_, last)| *last != owner) {
            ties.drain(..ties.len().saturating_sub(MAX_TIES - 1));
            ties.push((at, owner));
        }
    }

    /// For whom the worker started a step at that time. A goroutine that has named one call is that
    /// call's for its whole life. Any other worker is the call's that it named last, provided that
    /// no call that it named before `was_open` beside it.
    pub fn owner(
        &self,
        (plugin, worker): (ProcessId, Worker),
        at: Moment,
        was_open: impl Fn(Owner) -> bool,
    ) -> Option<(Owner, Link)> {
        match (worker, &self.ties.get(&(plugin, worker))?[..]) {
            (Worker::Goroutine(_), [(_, only)]) => Some((*only, Link::Goroutine)),
            _ if self.event_loops.contains(&plugin) => None,
            (_, ties) => {
                let mut earlier = ties.iter().rev().filter(|(named, _)| *named <= at);
                let (_, last) = earlier.next()?;
                let is_alone = earlier.all(|(_, other)| other == last || !was_open(*other));
                is_alone.then_some((*last, Link::Thread))
            }
        }
    }

    pub fn saw_in_background(&mut self, at: Moment, step: &StepBegan) {
        if self.background.len() >= MAX_BACKGROUND {
            let newest = self.background.values().copied().max().unwrap_or(at);
            let oldest = self.background.values().copied().min().unwrap_or(at);
            self.background.retain(|_, seen| *seen > oldest + (newest - oldest) / 2);
        }
        self.background.extend(traits(step).chain([hash(None, step.step)]).map(|key| (key, at)));
    }

    pub fn is_background(&self, at: Moment, step: &StepBegan) -> bool {
        let mut keys = traits(step).chain(step.parent.map(|parent| hash(None, parent)));
        keys.any(|key| self.background.get(&key).is_some_and(|seen| at - *seen < BACKGROUND_MEMORY))
    }

    pub fn has_ties(&self) -> bool {
        !self.ties.is_empty()
    }

    pub fn sweep(&mut self, is_wanted: impl Fn(Owner) -> bool) {
        self.ties.retain(|_, ties| ties.iter().any(|(_, owner)| is_wanted(*owner)));
    }
}
