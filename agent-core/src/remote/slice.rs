//! The causes of `mountscope cluster` and of a waiting pod, on the slice of the API that `explain` has fetched.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api;
use crate::cause::{Cause, Diagnosis};
use crate::causes::{self, Denial, STALLS, Wait, about};
use crate::cluster::{Examined, Progress, Stall, View, Waiting};
use crate::csi::OperationKind;
use crate::incidents::{event_of, incident_id};
use crate::input::cluster::{ClusterView, Details, LogLine, Question, Subject};
use crate::input::key::Key;
use crate::input::workload::{Attachment, Inquiry, Pod};
use crate::time::{Moment, date_of};
use crate::waits::drivers::Absence;

/// A wait that nothing explains is no fault before this, which is the reporters' default too.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    /// In seconds since 1970.
    pub time: u64,
    /// The objects, and which tables have all that bears on them.
    pub rows: Vec<ClusterView>,
    pub subjects: Vec<Answer>,
    pub waits: Vec<Waited>,
    pub denials: Vec<Denial>,
}

/// What was fetched for a subject that waits.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub subject: Subject,
    pub details: Details,
    pub log: Vec<LogLine>,
}

/// A pod that waits on a node whose agent has said nothing of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Waited {
    pub pod: Pod,
    pub node: String,
    pub age: Duration,
    pub inquiries: Vec<Inquiry>,
    /// The drivers in the node's CSINode, if that could be read.
    pub registered: Option<Vec<String>>,
    pub plugins: Vec<Pod>,
}

/// With whether all that bears on it could be read.
pub(super) struct Verdict {
    pub event: api::Event,
    pub is_whole: bool,
}

impl Slice {
    pub fn view(&self) -> View {
        let mut view = View::default();
        for row in &self.rows {
            view.apply(row.clone(), Moment::default());
        }
        view.find_orphans(Moment::default());
        view
    }

    pub fn lost_nodes(&self) -> BTreeSet<String> {
        let of_row = |row: &ClusterView| match row {
            ClusterView::Node { name, node: Some(node) } => node.lost.map(|_| name.clone()),
            _ => None,
        };
        self.rows.iter().filter_map(of_row).collect()
    }

    /// For each of these subjects that waits.
    pub fn questions(&self, subjects: Vec<Subject>) -> Vec<Question> {
        let view = self.view();
        let question = |subject| {
            Some(Question {
                wanted: view.wanted(&subject, &Waiting::of(&view, &subject)?),
                subject,
            })
        };
        subjects.into_iter().filter_map(question).collect()
    }

    pub fn examine(
        &self,
        view: &View,
        Answer { subject, details, log }: &Answer,
    ) -> Option<Examined> {
        let (waiting, now) = (Waiting::of(view, subject)?, Duration::from_secs(self.time));
        // The API's times are in whole seconds.
        let age = waiting.age(Moment::default(), now).max(Duration::from_secs(1));
        let mut examined = view.examine(subject.clone(), waiting, details, (age, now));
        if let Stall::Controller(task) = &mut examined.stall {
            task.log.clone_from(log);
        }
        Some(examined)
    }

    fn event(
        &self,
        key: &Key,
        node: &str,
        age: Duration,
        names: api::Volume,
        diagnosis: &Diagnosis,
    ) -> api::Event {
        api::Event {
            time: date_of(self.time),
            since: date_of(self.time.saturating_sub(age.as_secs())),
            incident: incident_id(node, key),
            operation: key.operation.to_string(),
            node: node.to_owned(),
            ..event_of(diagnosis, names)
        }
    }

    /// `is_asked` says which of a subject's objects are the user's.
    pub(super) fn verdicts(&self, is_asked: impl Fn(&api::Volume) -> bool) -> Vec<Verdict> {
        let (view, mut verdicts) = (self.view(), Vec::new());
        for answer in &self.subjects {
            let Some(examined) = self.examine(&view, answer) else { continue };
            let Some(diagnosis) = causes::diagnose(causes::Subject::Stuck(&examined)) else {
                continue;
            };
            if examined.age < PATIENCE && is_only_a_wait(&examined, diagnosis.cause) {
                continue;
            }
            let mut names = examined.targets.iter().map(|(_, names)| names);
            let names =
                names.find(|names| is_asked(names)).unwrap_or(&examined.targets[0].1).clone();
            let event = api::Event {
                node: examined.node().to_owned(),
                steps: answer.log.iter().map(step).collect(),
                ..self.event(&examined.key, "", examined.age, names, &diagnosis)
            };
            verdicts.push(Verdict { event, is_whole: answer.details.unread.is_empty() });
        }
        let of_waits = self.waits.iter().flat_map(|waited| self.of_wait(&view, waited));
        verdicts.extend(of_waits.map(|event| Verdict { event, is_whole: false }));
        verdicts
    }

    fn of_wait(
        &self,
        view: &View,
        Waited { pod, node, age, inquiries, registered, plugins }: &Waited,
    ) -> Vec<api::Event> {
        let (held, mut events) =
            (view.held_elsewhere(&format!("{}/{}", pod.namespace, pod.name)), Vec::new());
        let is_calm = |it: &Inquiry| {
            it.complaint.is_none()
                && matches!(it.attachment, Attachment::Attached | Attachment::NotNeeded)
        };
        for (volume, inquiry) in pod.volumes().iter().zip(inquiries) {
            let mut inquiry = inquiry.clone();
            if let Some(holder) = held.iter().find(|holder| holder.pv == volume.name) {
                (inquiry.attachment, inquiry.holders) = (
                    Attachment::HeldElsewhere(Some(holder.node.clone())),
                    Some(holder.pods.clone()),
                );
            }
            let driver = &volume.driver;
            let is_absent = !driver.is_empty()
                && registered.as_ref().is_some_and(|drivers| !drivers.contains(driver));
            let twins = pod.volumes().iter().filter(|twin| {
                twin.name != volume.name && (&twin.driver, &twin.handle) == (driver, &volume.handle)
            });
            let wait = Wait {
                volume,
                twins: twins.filter(|_| !driver.is_empty()).map(|twin| &*twin.name).collect(),
                node,
                age: *age,
                absence: is_absent.then_some(Absence::NotListed),
                plugin: plugins.iter().find(|pod| {
                    pod.plugin.as_ref().is_some_and(|it| it.traits.names_driver(driver))
                }),
                is_staged: false,
                is_published: *age >= PATIENCE
                    && inquiries.iter().all(|it| is_calm(it) || it.volume == volume.name)
                    && !has_failed_call(&inquiry),
                incomplete: false,
                is_watched: false,
                inquiry: Some(&inquiry),
            };
            let Some(diagnosis) = causes::diagnose(causes::Subject::Wait(&wait)) else { continue };
            if *age < PATIENCE
                && diagnosis.cause == Cause::AttachStalled
                && !matches!(inquiry.attachment, Attachment::Failed(_))
            {
                continue;
            }
            let key = Key {
                driver: driver.clone(),
                volume: volume.handle.clone(),
                operation: OperationKind::Publish,
                workload: pod.uid.clone(),
            };
            let phase = wait.phase(diagnosis.cause).to_string();
            events.push(api::Event {
                phase,
                ..self.event(&key, node, *age, pod.names(volume), &diagnosis)
            });
        }
        events
    }

    pub(super) fn of_denial(
        &self,
        denial: &Denial,
        node: &str,
        names: api::Volume,
    ) -> Option<api::Event> {
        let diagnosis = causes::diagnose(causes::Subject::Denial(denial))?;
        let key = Key {
            driver: String::new(),
            volume: denial.claim.clone(),
            operation: OperationKind::Use,
            workload: denial.pod_uid.clone(),
        };
        Some(api::Event {
            // No reporter has it, so an id would lead nowhere.
            incident: String::new(),
            since: String::new(),
            ..self.event(&key, node, Duration::ZERO, names, &diagnosis)
        })
    }
}

fn has_failed_call(inquiry: &Inquiry) -> bool {
    inquiry.complaint.as_ref().is_some_and(|(text, _)| text.contains("rpc error"))
}

/// Whether it could still end by itself within moments.
fn is_only_a_wait(examined: &Examined, cause: Cause) -> bool {
    let has_error =
        examined.task().is_some_and(|task| matches!(task.progress, Progress::Failing(_)));
    let is_held_for_good = matches!(&examined.stall, Stall::Held(held) if !held.pods.is_empty() || held.claim.is_some());
    match cause {
        Cause::DeletionBlocked => !is_held_for_good,
        Cause::LeaderMissing => true,
        _ => (STALLS.contains(&cause) || about(cause).is_fallback) && !has_error,
    }
}

pub(super) fn step(line: &LogLine) -> api::Step {
    let run = if line.source.is_previous { ", last run" } else { "" };
    api::Step {
        r#type: "container_log".to_owned(),
        source: format!("{} {}{run}", line.source.pod, line.source.container),
        text: line.text.to_string(),
        ..api::Step::default()
    }
}
