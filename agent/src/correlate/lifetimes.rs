//! Opens the incidents of works, and ends those that nothing retries or wants any more.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::{Entry, Key, Origin, Reason};
use super::work::{Phase, Work, WorkId};
use super::{Engine, Output};
use crate::diagnose::{State, Verdict};
use crate::model::csi::Operation;
use crate::model::facts::{Facts, Subject, Survey};

/// kubelet's longest back-off is two minutes, the sidecars' five, and Nomad's an hour.
const NO_RETRY: Duration = Duration::from_mins(10);
const NO_RETRY_UNDER_NOMAD: Duration = Duration::from_mins(90);
/// Nothing can undo a format, so its warning stays for long enough to be seen.
const FORMAT_WARNING: Duration = Duration::from_hours(1);

impl Engine {
    pub(super) fn report(
        &mut self,
        id: WorkId,
        operation: Operation,
        state: State,
        facts: &Facts,
        verdict: Verdict,
    ) {
        let Some(work) = self.works.get(id) else { return };
        let event = self.event(work, &self.case(work, state, facts), &verdict);
        let (is_own, is_format) = (operation == work.operation, operation == Operation::Format);
        let mut key = Key { operation, ..Key::of(work) };
        if is_format {
            key.workload.clear();
        }
        let (since, origin) = match state {
            State::Succeeded if operation == Operation::ChangeOwnership => {
                (work.after.chowning.map_or(self.now, |(first, _)| first), Origin::Call)
            }
            State::Succeeded => (self.now, Origin::State),
            _ => (work.began, Origin::Call),
        };
        let entry = Entry {
            new_attempts: if is_own { work.unreported_attempts } else { 0 },
            place: work.place().to_owned(),
            expires_after: Some(match work.is_nomads {
                _ if is_format => FORMAT_WARNING,
                true => NO_RETRY_UNDER_NOMAD,
                false => NO_RETRY,
            }),
            pod_folder: work
                .pod_folder()
                .filter(|_| !is_format)
                .map(|folder| (folder, work.caller)),
            ..Entry::new(key.clone(), event, verdict.finding.summary, since.into(), origin)
        };
        if let Some(work) = self.works.get_mut(id).filter(|_| is_own) {
            work.unreported_attempts = 0;
        }
        self.enter(entry);
        self.pod_folders_found(facts);
        if operation == Operation::Stage && origin == Origin::Call {
            self.hand_waits_over_to(&key);
        }
    }

    pub(super) fn give_up_abandoned(&mut self) {
        let is_forgotten = |work: &Work| {
            work.phase == Phase::Abandoned
                && work.open_calls.is_empty()
                && self.now - work.last_call >= NO_RETRY
        };
        for id in self.active_works(is_forgotten) {
            let key = self.works.get(id).map(Key::of);
            self.drop_work(id);
            key.into_iter().for_each(|key| self.resolve(&key, Reason::NoRetry, None));
        }
    }

    pub(super) fn expire_incidents(&mut self) {
        let expired = self.ledger.keys_where(|_, incident| {
            incident.expires_after.is_some_and(|limit| self.now - incident.last_seen >= limit)
        });
        expired.iter().for_each(|key| self.resolve(key, Reason::NoRetry, None));
    }

    pub(super) fn ask_for_pod_folders(&mut self) {
        let watched =
            || self.ledger.open.values().filter_map(|incident| incident.pod_folder.as_ref());
        let Some((_, caller, _)) = watched().next_back() else { return };
        let mut folders: Vec<String> = watched().map(|(folder, ..)| folder.clone()).collect();
        folders.sort();
        folders.dedup();
        let subject = Subject { volume: String::new(), path: "pods".to_owned(), asked: self.now };
        self.outputs.push(Output::Ask(
            subject,
            Survey { caller: Some(*caller), folders, ..Survey::default() }.into(),
        ));
    }

    pub(super) fn pod_folders_found(&mut self, facts: &Facts) {
        let exists: BTreeMap<&str, bool> =
            facts.folders.iter().map(|(folder, exists)| (&**folder, *exists)).collect();
        let mut gone = Vec::new();
        for (key, incident) in self.ledger.open.iter_mut().filter(|_| !exists.is_empty()) {
            match incident
                .pod_folder
                .as_mut()
                .map(|(folder, _, seen)| (exists.get(&**folder), seen))
            {
                Some((Some(true), seen)) => *seen = true,
                Some((Some(false), true)) => gone.push(key.clone()),
                _ => {}
            }
        }
        gone.iter().for_each(|key| self.workload_gone(key));
    }

    pub(super) fn workload_gone(&mut self, key: &Key) {
        let unwanted =
            self.active_works(|work| work.open_calls.is_empty() && Key::of(work) == *key);
        unwanted.into_iter().for_each(|work| self.drop_work(work));
        self.resolve(key, Reason::WorkloadGone, None);
    }
}
