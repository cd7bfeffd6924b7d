//! Judges a work: asks the node, waits for the answer, and enters the verdict in the ledger.

use std::time::Duration;

use super::ledger::{Key, Reason};
use super::work::{Phase, Work, WorkId};
use super::{Engine, Output, Timer};
use crate::diagnose::{self, Case, State, Step, Verdict};
use crate::model::csi::Operation;
use crate::model::facts::{Facts, Subject};
use crate::model::layout;
use crate::model::loss::Loss;
use crate::model::time::Moment;

/// After this a work is judged on its steps alone.
const PATIENCE: Duration = Duration::from_secs(2);
/// The range of the time between two looks at a hang.
const LOOK_AGAIN: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));

pub struct Review {
    work: WorkId,
    state: State,
    subject: Subject,
    facts: Option<Facts>,
    /// A later call or syscall touched the path, so the answer may not show this work's result.
    is_outdated: bool,
}

impl Engine {
    pub(super) fn look(&mut self, id: WorkId, due: Moment) {
        let Some(work) = self.works.get_mut(id).filter(|work| work.next_look == Some(due)) else {
            return;
        };
        work.next_look = None;
        match work.phase {
            Phase::Open if work.method.is_empty() => self.look_at_uncalled(id),
            Phase::Open | Phase::Abandoned => self.review(id, State::Unfinished),
            Phase::Failed if !work.is_judged => self.review(id, State::Failed),
            Phase::Failed => {}
            Phase::Succeeded => self.look_after_success(id),
        }
    }

    pub(super) fn review(&mut self, id: WorkId, state: State) {
        self.gather(id, None);
        if let Some(at) = self.works.get_mut(id).and_then(|work| work.next_look.take()) {
            self.timers.remove(&(at, Timer::Look(id)));
        }
        let Some(work) = self.works.get(id) else { return };
        let subject = Subject {
            volume: work.volume().to_owned(),
            path: work.request.path.clone(),
            asked: self.now,
        };
        let has_result_to_check =
            self.works.settled_at(&subject.path).is_some_and(|settled| settled.id == id);
        let facts = (state == State::Succeeded && !has_result_to_check).then(Facts::default);
        if facts.is_none() {
            self.outputs.push(Output::Ask(subject.clone(), self.survey_for(work, state).into()));
        }
        let is_outdated = self.works.active_at(&subject.path).any(|other| other.id != id);
        let volume = subject.volume.clone();
        self.reviews.entry(volume.clone()).or_default().push_back(Review {
            work: id,
            state,
            subject,
            facts,
            is_outdated,
        });
        self.settle(&volume);
    }

    pub(super) fn outdate_reviews(&mut self, touched: &str) {
        let touched = layout::within_root(touched);
        for review in self.reviews.values_mut().flatten().filter(|review| review.facts.is_none()) {
            review.is_outdated |=
                layout::is_at_or_below(touched, layout::within_root(&review.subject.path));
        }
    }

    pub(super) fn answered(&mut self, subject: &Subject, facts: Facts) {
        let mut waiting = self.reviews.get_mut(&subject.volume).into_iter().flatten();
        match waiting.find(|review| review.subject == *subject && review.facts.is_none()) {
            Some(review) => review.facts = Some(facts),
            None => return self.pod_folders_found(&facts),
        }
        self.settle(&subject.volume);
    }

    pub(super) fn settle_all(&mut self) {
        let waiting: Vec<String> = self.reviews.keys().cloned().collect();
        waiting.iter().for_each(|volume| self.settle(volume));
    }

    /// Judges the volume's reviews, as far as they have their answer and their names.
    pub(super) fn settle(&mut self, volume: &str) {
        while let Some(first) = self.reviews.get(volume).and_then(|queue| queue.front()) {
            let plugin = self.works.get(first.work).and_then(|work| self.plugins.get(work.plugin));
            let deadline = (first.subject.asked + PATIENCE, Timer::Patience(volume.to_owned()));
            let lacks_names = || {
                self.pods.are_coming(self.now)
                    && self
                        .works
                        .get(first.work)
                        .is_some_and(|work| self.volume_of(work).pvc.is_empty())
            };
            let is_ready = first.facts.is_some()
                && plugin.is_none_or(|plugin| plugin.driver.is_some())
                && !lacks_names();
            if !is_ready && self.now < deadline.0 {
                self.timers.insert(deadline);
                return;
            }
            self.timers.remove(&deadline);
            let driver = plugin.map(|plugin| plugin.best_name());
            let Some(review) = self.reviews.get_mut(volume).and_then(|queue| queue.pop_front())
            else {
                break;
            };
            if let Some((work, driver)) = self.works.get_mut(review.work).zip(driver) {
                work.driver = driver;
            }
            if review.facts.is_none() {
                self.outputs.push(Output::Lost(Loss::Survey));
            }
            self.judge(review);
        }
        self.reviews.remove(volume);
    }

    pub(super) fn case<'a>(&'a self, work: &'a Work, state: State, facts: &'a Facts) -> Case<'a> {
        let trail = self.trail(work.id);
        Case {
            state,
            operation: work.operation,
            request: &work.request,
            method: &work.method,
            outcome: work.outcome.as_ref(),
            began: work.began,
            now: work.ended.unwrap_or(self.now),
            stall_after: self.settings.stall_after,
            abandoned: work.abandoned,
            plugin_exit: work.plugin_exit,
            incomplete: !work.is_judged_for_good()
                && self.last_loss.is_some_and(|loss| loss >= work.began),
            faults: trail.faults(),
            lines: self.lines_of(work, &trail, facts),
            trail,
            facts,
            after: &work.after,
        }
    }

    fn judge(&mut self, Review { work: id, state, facts, is_outdated, .. }: Review) {
        let facts = facts.unwrap_or_default();
        // It has ended since, and the review of its end follows.
        if self.works.get(id).is_none_or(|work| state == State::Unfinished && !work.is_active()) {
            return;
        }
        self.gather(id, Some(&facts));
        let Some(work) = self.works.get(id) else { return };
        let case = self.case(work, state, &facts);
        let device = case.device_path().map(|path| case.facts.real_path(path));
        let risky_format = diagnose::risky_format(&case).filter(|_| !work.is_judged_for_good());
        let is_mounted = facts.for_caller.as_ref().is_some_and(|mounts| !mounts.is_empty());
        let attached_late = case.trail.steps().any(|step: &Step| {
            step.attached() && work.abandoned.is_some_and(|at| step.end() > Some(at))
        });
        let mounted_late = state == State::Unfinished
            && is_mounted
            && attached_late
            && case.stuck_step().is_none()
            && work.open_calls.is_empty();
        // With its caller gone, a plugin that has finished looks like one that is stuck, until a retry.
        let last_end = case.trail.steps().filter_map(Step::end).max();
        let may_be_done = work.phase == Phase::Abandoned
            && work.is_judged
            && work.open_calls.is_empty()
            && (last_end > Some(work.last_call) || work.abandoned == Some(work.last_call));
        // And the step that it was stuck in may have ended a moment ago.
        let is_moving = work.is_judged
            && last_end.is_some_and(|end| self.now - end < self.settings.stall_after);
        let verdict = diagnose::diagnose(&case)
            .filter(|verdict| !((may_be_done || is_moving) && verdict.cause == "plugin_stalled"))
            .filter(|_| !(state == State::Succeeded && is_outdated));

        if let Some((work, device)) = self.works.get_mut(id).zip(device) {
            work.device = device;
        }
        if let Some(verdict) = risky_format {
            self.report(id, Operation::Format, state, &facts, verdict);
        }
        match state {
            State::Succeeded => return self.judge_success(id, &facts, verdict, is_outdated),
            State::Unfinished if mounted_late => self.mounted_late(id),
            _ => self.judge_trouble(id, state, &facts, verdict),
        }
        self.works.get_mut(id).into_iter().for_each(|work| work.is_judged = true);
    }

    fn judge_trouble(&mut self, id: WorkId, state: State, facts: &Facts, verdict: Option<Verdict>) {
        let Some((operation, age)) =
            self.works.get(id).map(|work| (work.operation, self.now - work.began))
        else {
            return;
        };
        if let Some(verdict) = verdict {
            self.report(id, operation, state, facts, verdict);
        }
        match self.works.get(id).map(|work| (state, work.next_look)) {
            Some((State::Unfinished, None)) => {
                self.look_at(id, self.now + (age / 2).clamp(LOOK_AGAIN.0, LOOK_AGAIN.1))
            }
            Some((State::Failed, _)) => self.drop_work(id),
            _ => {}
        }
    }

    fn mounted_late(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(id) else { return };
        // If retries are still turned away after this, the plugin hangs anew.
        (work.mounted_late, work.abandoned) = (true, Some(self.now));
        let key = Key::of(work);
        self.resolve(&key, Reason::Succeeded, Some(id));
    }
}
