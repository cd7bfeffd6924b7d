//! News of a volume that is mounted: from before the agent, from its daemon, or from kubelet.

use std::time::Duration;

use super::Engine;
use super::aftermath::CHOWN_SILENCE;
use super::calls::Call;
use super::work::Phase;
use crate::diagnose::{self, State};
use crate::model::csi::{Code, Operation, Outcome};
use crate::model::facts::Facts;
use crate::model::observation::VolumeFound;
use crate::model::signs::Sign;
use crate::model::time::Moment;

/// At the agent's start, plugins have answered by then.
const FIRST_LOOK: Duration = Duration::from_millis(1100);
/// A daemon also exits when it is unmounted, or hands over to its successor.
const DAEMON_GRACE: Duration = Duration::from_millis(150);

impl Engine {
    pub(super) fn volume_found(
        &mut self,
        VolumeFound { driver, operation, request, caller }: VolumeFound,
    ) {
        let path = request.path.clone();
        if self.works.is_full()
            || self.works.settled_at(&path).is_some()
            || self.works.active_at(&path).next().is_some()
        {
            return;
        }
        let work = self.works.begin(self.now, operation, *request, caller, self.steps.next_id);
        work.driver = driver;
        let id = work.id;
        self.works.finish(id, self.now, Phase::Succeeded);
        self.works.settle(id);
        self.look_at(id, self.now + FIRST_LOOK);
        self.note_unwanted_mounts();
    }

    pub(super) fn daemon_exited(&mut self, pid: u32) {
        let served = self
            .works
            .settled()
            .filter(|work| work.after.daemons.iter().any(|daemon| daemon.pid == pid));
        for id in served.map(|work| work.id).collect::<Vec<_>>() {
            if let Some(after) = self.works.get_mut(id).map(|work| &mut work.after) {
                after.exited_daemon =
                    after.daemons.extract_if(.., |daemon| daemon.pid == pid).last();
            }
            self.look_at(id, self.now + DAEMON_GRACE);
        }
    }

    /// kubelet's own probe of a volume, which the agent must not make itself.
    pub(super) fn stats_answered(&mut self, call: &Call, outcome: &Outcome) {
        let symptom = match outcome {
            Outcome::Replied { code: Code::OK, .. } => None,
            Outcome::Replied { message, .. } if Sign::DeadMount.is_in(message) => {
                Some(message.clone())
            }
            _ => return,
        };
        if symptom.is_some() {
            let driver = self
                .plugins
                .get(Some(call.plugin))
                .map(|plugin| plugin.best_name())
                .unwrap_or_default();
            self.volume_found(VolumeFound {
                driver,
                operation: Operation::Publish,
                request: call.request.clone(),
                caller: call.caller,
            });
        }
        let Some(work) =
            self.works.settled_at(&call.request.path).filter(|work| work.operation.mounts())
        else {
            return;
        };
        let is_reported_at_stage = self
            .works
            .settled_at(&work.request.staging)
            .is_some_and(|stage| stage.after.cause == Some("stale_mount"));
        let id = work.id;
        if let Some(work) = self.works.get_mut(id).filter(|work| {
            work.after.symptom.is_some() != symptom.is_some() && !is_reported_at_stage
        }) {
            work.after.symptom = symptom;
            self.look_at(id, self.now);
        }
    }

    pub(super) fn chowned(&mut self, at: Moment, path: &str) {
        let mounted = self
            .works
            .settled_at(path)
            .filter(|work| work.operation == Operation::Publish)
            .map(|work| work.id);
        let Some(work) = mounted.and_then(|id| self.works.get_mut(id)) else { return };
        work.after.chowning = Some((work.after.chowning.map_or(at, |(first, _)| first), at));
        let id = work.id;
        if work.after.cause.is_none() && work.is_judged {
            self.look_at(id, at + CHOWN_SILENCE);
        }
        let facts = Facts::default();
        if let Some(verdict) = self.works.get(id).and_then(|work| {
            diagnose::slow_ownership_change(&self.case(work, State::Succeeded, &facts))
        }) {
            self.report(id, Operation::ChangeOwnership, State::Succeeded, &facts, verdict);
        }
    }
}
