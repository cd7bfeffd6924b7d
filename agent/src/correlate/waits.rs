//! Pods that wait for a volume while no call is made for it.

use std::time::Duration;

use super::ledger::{Entry, Key, Origin, Reason};
use super::pods::places;
use super::work::Work;
use super::{Engine, Output};
use crate::api;
use crate::diagnose::waiting::{self, KUBELET_RETRY, Wait};
use crate::model::csi::Operation;
use crate::model::layout;
use crate::model::time::{Since, seconds, spoken};
use crate::model::workload::{Inquiry, Pod, PodState, PodVolume};

/// The range of the time between two looks at a pod. Each may cost a few requests to the API.
const LOOK_AGAIN: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(2));

fn key_of(pod: &Pod, volume: &PodVolume) -> Key {
    Key {
        driver: volume.driver.clone(),
        volume: volume.handle.clone(),
        operation: Operation::Publish,
        workload: pod.uid.clone(),
    }
}

impl Engine {
    fn is_published(&self, pod: &Pod, volume: &PodVolume) -> bool {
        places(pod, volume)
            .iter()
            .filter_map(|place| self.works.settled_at(place))
            .any(|work| work.operation == Operation::Publish)
    }

    fn stage_of(&self, volume: &PodVolume) -> Option<&Work> {
        self.works.settled().find(|work| {
            work.operation == Operation::Stage
                && work.request.volume_id == volume.handle
                && work.driver == volume.driver
        })
    }

    /// Whether the volume's calls tell the story, or are about to.
    fn is_explained_by_calls(&self, key: &Key) -> bool {
        let blocking = [Operation::Stage, Operation::Unstage].map(|operation| Key {
            operation,
            workload: String::new(),
            ..key.clone()
        });
        let has_incident = |key: &Key| {
            self.ledger.get(key).is_some_and(|incident| incident.origin == Origin::Call)
        };
        // The next call follows the last within moments, unless kubelet is stuck between them.
        let was_just_called = |work: &Work| {
            work.request.volume_id == key.volume
                && self.now - work.last_call < self.settings.stall_after
                && !work.method.is_empty()
        };
        blocking.iter().chain([key]).any(has_incident)
            || self.works.active().any(|work| work.request.volume_id == key.volume)
            || self
                .works
                .settled()
                .any(|work| work.operation == Operation::Stage && was_just_called(work))
    }

    /// `inquiries` is what the API has said, if it has been asked.
    pub(super) fn judge_pod(&mut self, uid: &str, inquiries: Option<&[Inquiry]>) {
        let Some(tracked) =
            self.pods.by_uid.get_mut(uid).filter(|tracked| tracked.pod.state == PodState::Waiting)
        else {
            return;
        };
        let (pod, since) = (tracked.pod.clone(), tracked.since);
        if inquiries.is_none() {
            tracked.next_look = None;
            self.look_at_pod(
                uid,
                self.now + (since.age(self.now) / 3).clamp(LOOK_AGAIN.0, LOOK_AGAIN.1),
            );
        }
        let mut unexplained = Vec::new();
        for volume in pod.volumes().iter().filter(|volume| !volume.driver.is_empty()) {
            if self.is_published(&pod, volume) {
                continue;
            }
            let key = key_of(&pod, volume);
            let is_twin =
                |other: &&PodVolume| other.name != volume.name && key_of(&pod, other) == key;
            let inquiry =
                inquiries.into_iter().flatten().find(|inquiry| inquiry.volume == volume.name);
            let absence = self.absence(&volume.driver);
            // A driver that has only just left may be restarting.
            if absence
                .as_ref()
                .is_some_and(|(_, away)| away.is_some_and(|away| away < self.settings.stall_after))
            {
                continue;
            }
            let wait = Wait {
                volume,
                twins: pod.volumes().iter().filter(is_twin).map(|twin| &*twin.name).collect(),
                node: &self.settings.node,
                age: since.age(self.now),
                absence: absence.map(|(absence, _)| absence),
                is_staged: self.stage_of(volume).is_some(),
                inquiry,
            };
            if wait.absence.is_none() && self.is_explained_by_calls(&key) {
                continue;
            }
            let open = self.ledger.get(&key).filter(|incident| incident.origin == Origin::Wait);
            // What it waited for has come, and kubelet has yet to try again.
            let is_recovering = open.is_some_and(|incident| {
                incident.event.cause != waiting::UNKNOWN
                    && self.now - incident.last_seen < KUBELET_RETRY
            });
            let may_have_missed_it = self.last_loss.is_some_and(|loss| loss >= since.at);
            match waiting::diagnose(&wait) {
                Some((verdict, _))
                    if verdict.cause == waiting::UNKNOWN
                        && (is_recovering || may_have_missed_it) => {}
                Some((verdict, phase)) => {
                    let event = api::Event {
                        phase: phase.to_owned(),
                        ..self.verdict_event(pod.names(volume), &verdict)
                    };
                    self.enter(Entry::new(
                        key,
                        event,
                        verdict.finding.summary,
                        since,
                        Origin::Wait,
                    ));
                }
                None => match inquiry {
                    Some(inquiry) => self.restore(&pod, volume, inquiry),
                    None => unexplained.push(volume.clone()),
                },
            }
        }
        if inquiries.is_none() && !unexplained.is_empty() {
            self.outputs.push(Output::Inquire(Pod { volumes: Some(unexplained), ..pod }.into()));
        }
    }

    /// After a restart of the agent, a failure stays open until kubelet's next attempt shows it again.
    fn restore(&mut self, pod: &Pod, volume: &PodVolume, inquiry: &Inquiry) {
        let Some((posted, age)) = &inquiry.posted else { return };
        let key = match &*posted.operation {
            "stage" => {
                Key { operation: Operation::Stage, workload: String::new(), ..key_of(pod, volume) }
            }
            _ => key_of(pod, volume),
        };
        // Tenants can write Events too, so only a cause that the agent knows is taken over.
        let is_known = crate::diagnose::causes().any(|cause| cause == posted.cause)
            && ["failed", "stalled"].contains(&&*posted.kind);
        if !is_known || self.ledger.get(&key).is_some() {
            return;
        }
        let event = api::Event {
            cause: posted.cause.clone(),
            summary: posted.summary.clone(),
            advice: posted.advice.clone(),
            ..self.blank_event(&posted.kind, pod.names(volume))
        };
        let entry = Entry::new(
            key,
            event,
            posted.summary.clone(),
            Since { at: self.now, before: *age },
            Origin::Call,
        );
        self.enter(Entry {
            new_attempts: posted.attempts,
            expires_after: Some(KUBELET_RETRY * 2),
            ..entry
        });
    }

    /// A stage that fails is the volume's incident from then on.
    pub(super) fn hand_waits_over_to(&mut self, stage: &Key) {
        let waits = self.ledger.keys_where(|key, incident| {
            key.is_for_volume(stage) && incident.origin == Origin::Wait
        });
        waits.iter().for_each(|key| self.resolve(key, Reason::Cleared, None));
    }

    /// Where the time went from a pod's arrival on the node to its volume's publish.
    pub(super) fn account_for_start(&mut self, publish: super::work::WorkId) {
        let Some(work) = self.works.get(publish) else { return };
        let Some(path) = layout::parse(&work.request.path) else { return };
        let Some(tracked) =
            self.pods.by_uid.get(path.pod_uid).filter(|tracked| tracked.since.before.is_zero())
        else {
            return;
        };
        let (arrived, done) = (tracked.since.at.min(work.began), work.ended.unwrap_or(self.now));
        let stage = self
            .works
            .settled_at(&work.request.staging)
            .filter(|stage| stage.ended > Some(arrived) && !stage.method.is_empty());
        let first_call = stage.unwrap_or(work).first_attempt;
        let mut phases = vec![("waiting for the attachment and for kubelet", arrived, first_call)];
        phases
            .extend(stage.map(|stage| ("stage", stage.first_attempt, stage.ended.unwrap_or(done))));
        phases.push(("publish", work.first_attempt, done));
        let step = |(text, from, to): &(&str, _, _)| api::Step {
            r#type: "phase".to_owned(),
            text: (*text).to_owned(),
            at: Some(seconds(*from - arrived)),
            seconds: Some(seconds(*to - *from)),
            ..api::Step::default()
        };
        let event = api::Event {
            operation: "start".to_owned(),
            since: self.calendar.date(arrived),
            summary: format!(
                "The volume was ready {} after the pod came to this node.",
                spoken(done - arrived)
            ),
            steps: phases.iter().map(step).collect(),
            ..self.blank_event("healthy", self.volume_of(work))
        };
        let ready = |phase, took| Output::Ready { driver: work.driver.clone(), phase, took };
        self.outputs
            .extend([ready("attach", first_call - arrived), ready("total", done - arrived)]);
        self.history.keep(&Key { operation: Operation::Attach, ..Key::of(work) }, &event);
    }
}
