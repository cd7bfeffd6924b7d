//! Mounts in pods' volume folders for which there is no CSI call: in-tree volumes and subPath.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Engine;
use super::work::{Phase, WorkId};
use crate::diagnose::State;
use crate::model::csi::{Operation, Request};
use crate::model::layout;
use crate::model::observation::{Process, StepBegan};
use crate::model::time::Moment;

/// A second way of mounting follows a failed first within this, and kubelet's retry does not.
const SECOND_TRY: Duration = Duration::from_millis(150);
const MAX_KNOWN: usize = 16;

/// Root in a container can make a path like kubelet's, but not in one of kubelet's namespaces.
#[derive(Default)]
pub struct Kubelet {
    roots: BTreeSet<String>,
    namespaces: BTreeSet<u32>,
}

impl Kubelet {
    pub fn found(&mut self, roots: Vec<String>, namespaces: Vec<u32>) {
        self.roots.extend(roots);
        self.namespaces.extend(namespaces);
    }

    pub fn called(&mut self, root: &str, caller: Process) {
        if self.roots.len() < MAX_KNOWN && !self.roots.contains(root) {
            self.roots.insert(root.to_owned());
        }
        if self.namespaces.len() < MAX_KNOWN {
            self.namespaces.insert(caller.mount_namespace);
        }
    }
}

impl Engine {
    pub(super) fn begin_uncalled(&mut self, at: Moment, step: &StepBegan) -> Option<WorkId> {
        let target = self.target_of(&step.action)?;
        let path = layout::parse(target)
            .filter(|path| path.mount_point == target && !path.pod_uid.is_empty())?;
        // A plugin's mount with no call is for one that began before the agent did.
        let is_kubelets = step.plugin.is_none()
            && self.kubelet.namespaces.contains(&step.process.mount_namespace);
        if !is_kubelets || !self.kubelet.roots.contains(path.root) || self.works.is_full() {
            return None;
        }
        let operation =
            if step.action.unmounts() { Operation::Unpublish } else { Operation::Publish };
        let known = self
            .works
            .settled_at(target)
            .map(|work| (work.driver.clone(), work.request.volume_id.clone()));
        let (driver, volume_id) = known.unwrap_or((path.plugin.replace('~', "/"), String::new()));
        let request = Request { volume_id, path: target.to_owned(), ..Request::default() };
        let work = self.works.begin(at, operation, request, step.process, step.step);
        work.driver = driver;
        let id = work.id;
        self.look_at(id, at + self.settings.stall_after);
        Some(id)
    }

    pub(super) fn uncalled_step_ended(&mut self, at: Moment, id: WorkId) {
        let trail = self.trail(id);
        if trail.blocking().next().is_some() {
            return;
        }
        let due = if trail.faults().is_empty() { at } else { at + SECOND_TRY };
        if self.works.get(id).is_some_and(|work| work.next_look.is_none_or(|next| due < next)) {
            self.look_at(id, due);
        }
    }

    pub(super) fn look_at_uncalled(&mut self, id: WorkId) {
        let trail = self.trail(id);
        let ended = trail.steps().filter_map(|step| step.end()).max().unwrap_or(self.now);
        if trail.blocking().next().is_some() {
            match self.works.get(id).map(|work| work.began + self.settings.stall_after) {
                Some(threshold) if self.now < threshold => self.look_at(id, threshold),
                _ => self.review(id, State::Unfinished),
            }
        } else if trail.faults().is_empty() {
            self.works.finish(id, ended, Phase::Succeeded);
            self.review(id, State::Succeeded);
        } else {
            self.works.finish(id, ended, Phase::Failed);
            self.review(id, State::Failed);
        }
    }
}
