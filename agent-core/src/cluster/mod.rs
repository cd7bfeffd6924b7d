//! The view of the Kubernetes API that `mountscope cluster` keeps, and what in it has waited too long.
//!
//! This part knows nothing of incidents: it asks questions, and says what it has [found](Change).

mod sidecars;
mod stalls;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use sha2::{Digest, Sha256};

pub use self::sidecars::Sidecar;
use self::sidecars::Sidecars;
use self::stalls::Waiting;
pub use self::stalls::{Progress, Stall};
use self::view::View;
use crate::input::cluster::{Claim, ClusterView, Details, Question, Subject, Table, Wanted};
use crate::input::key::Key;
use crate::input::loss::Loss;
use crate::input::workload::Object;
use crate::output::Output;
use crate::time::{Calendar, Moment};
use crate::timers::Timers;

const AT_ONCE: usize = 8;
/// Counting further would make a flood cost its square.
const LAST_TURN: usize = 64;
/// The range of the time between two inquiries about one subject.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_secs(4), Duration::from_mins(5));
/// A timestamp is rounded down to the second.
const ROUNDING: Duration = Duration::from_secs(1);

pub enum Change {
    Examined(Box<Examined>),
    /// What had waited too long under this key has changed or gone.
    Moved(Key),
    Output(Output),
}

/// All that is known of a subject that has waited too long.
pub struct Examined {
    pub key: Key,
    pub subject: Subject,
    pub object: Object,
    pub age: Duration,
    pub stall: Stall,
    pub details: Details,
    pub sidecar: Option<Sidecar>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Subject(Subject),
    /// The pod has waited long enough to be told who has its volumes.
    Pod(String),
}

struct Overdue {
    key: Key,
    was_examined: bool,
}

#[derive(Default)]
pub struct Cluster {
    stall_after: Duration,
    now: Moment,
    calendar: Calendar,
    view: View,
    timers: Timers<Due>,
    overdue: BTreeMap<Subject, Overdue>,
    /// When to ask about each of those. They go in this order when there is room.
    queue: Timers<Subject>,
    asked: BTreeMap<Subject, Wanted>,
    /// These wait for a search for their sidecar.
    answered: BTreeMap<Subject, (Wanted, Details)>,
    sidecars: Sidecars,
    /// The PVs and nodes that each waiting pod has been told of.
    told: BTreeMap<String, BTreeSet<(String, String)>>,
    changes: VecDeque<Change>,
}

impl Cluster {
    pub fn new(stall_after: Duration) -> Self {
        Self { stall_after, ..Self::default() }
    }

    pub fn advance(&mut self, now: Moment) {
        self.now = now;
    }

    /// Whether the API answers, and every list is complete.
    pub fn is_current(&self) -> bool {
        self.view.is_current()
    }

    /// Most updates of an object change nothing that the view has of it.
    pub fn is_news(&self, change: &ClusterView) -> bool {
        self.view.is_news(change)
    }

    /// How many have waited too long, and are yet to be examined.
    pub fn undecided(&self) -> usize {
        self.overdue.values().filter(|overdue| !overdue.was_examined).count()
    }

    /// Those that have attachments, or claims to provision or resize.
    pub fn drivers(&self) -> BTreeSet<String> {
        self.view.drivers().into_iter().cloned().collect()
    }

    pub fn claim(&self, name: &str) -> Option<&Claim> {
        self.view.claim(name)
    }

    pub fn has_attachment(&self, pv: &str, name: &str) -> bool {
        self.view.attachment(pv, name).is_some()
    }

    /// The key of what the subject waits for, however briefly.
    pub fn awaited_by(&self, subject: &Subject) -> Option<Key> {
        Waiting::of(&self.view, subject).map(|waiting| waiting.key())
    }

    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    fn has_room(&self) -> bool {
        self.asked.len() + self.answered.len() < AT_ONCE
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let inquiry = self.queue.next().filter(|_| self.has_room());
        self.timers.next().into_iter().chain(inquiry).min().filter(|_| self.is_current())
    }

    pub fn handle_deadline(&mut self) {
        while let Some(due) = self.timers.pop_due(self.now) {
            match due {
                Due::Subject(subject) => self.schedule(subject),
                Due::Pod(name) => self.tell_holders(name),
            }
        }
        while self.has_room()
            && let Some(subject) = self.queue.pop_due(self.now)
        {
            // One that is being asked about is queued again by its answer.
            let is_under_way =
                self.asked.contains_key(&subject) || self.answered.contains_key(&subject);
            if let Some(waiting) = Waiting::of(&self.view, &subject).filter(|_| !is_under_way) {
                let wanted = waiting.wanted();
                self.asked.insert(subject.clone(), wanted.clone());
                self.ask(Some(Question::Details(subject, wanted)));
            }
        }
    }

    /// The API's timestamps are of the wall clock, so each deadline moves with it.
    pub fn handle_clock(&mut self, calendar: Calendar) {
        self.calendar = calendar;
        self.view.subjects().into_iter().for_each(|subject| self.schedule(subject));
        self.follow_pods(self.view.pods_where(|_| true));
    }

    pub fn handle_view(&mut self, change: ClusterView) {
        let (now, mut had_room) = (self.now, true);
        match change {
            ClusterView::Claim { name, claim } => {
                had_room = self.view.set_claim(name.clone(), claim);
                self.follow_pods(self.view.pods_of_claim(&name));
                self.schedule(Subject::Claim(name));
            }
            ClusterView::Attachment { pv, name, attachment } => {
                had_room = self.view.set_attachment((pv.clone(), name.clone()), attachment, now);
                let pods: Vec<String> = self.view.pods_of_pv(&pv).cloned().collect();
                if !pods.is_empty() {
                    self.follow_pods(pods);
                    self.schedule_attachments(&pv);
                }
                self.schedule(Subject::Attachment { pv, name });
            }
            ClusterView::Node { name, exists } => {
                had_room = self.view.set_node(name.clone(), exists);
                if self.view.is_listed(Table::Nodes) {
                    self.follow_nodes(|node| node == name);
                }
            }
            ClusterView::Pod { name, pod } => {
                had_room = self.view.set_pod(name.clone(), pod);
                self.told.remove(&name);
                self.follow_pods(vec![name]);
            }
            ClusterView::Listing(table) => self.view.begin_list(table),
            ClusterView::Listed(table) => {
                self.view.end_list(table);
                if table == Table::Nodes {
                    self.follow_nodes(|_| true);
                }
            }
            ClusterView::Reachable(is_reachable) => self.view.set_reachable(is_reachable),
            ClusterView::Details { subject, details } => self.handle_details(subject, details),
            ClusterView::Leases { search, holders } => {
                let next = self.sidecars.handle_leases(search, holders, now);
                self.ask(next);
                self.examine_answered();
            }
            ClusterView::Candidates { search, namespaces } => {
                let next = self.sidecars.handle_candidates(search, namespaces, now);
                self.ask(next);
                self.examine_answered();
            }
        }
        if !had_room {
            self.changes.push_back(Change::Output(Output::Lost(Loss::Table)));
        }
    }

    fn ask(&mut self, question: Option<Question>) {
        self.changes.extend(question.map(|it| Change::Output(Output::AskCluster(it.into()))));
    }

    fn wall_clock(&self) -> Duration {
        Duration::from_micros(self.calendar.unix_micros(self.now))
    }

    fn age(&self, waiting: &Waiting) -> Duration {
        let age_of = |timestamp| self.wall_clock().saturating_sub(Duration::from_secs(timestamp));
        match waiting {
            Waiting::Claim { request, .. } => age_of(request.since),
            Waiting::Attachment { row, .. } => {
                let orphaned = row.orphaned.map(|at| self.now - at);
                row.attachment.deleted.map(age_of).max(orphaned).unwrap_or_default()
            }
        }
    }

    /// After a change of the subject: queues it if it has waited too long, or else sets its timer.
    fn schedule(&mut self, subject: Subject) {
        let waiting = Waiting::of(&self.view, &subject).map(|it| (it.key(), self.age(&it)));
        let (before, threshold) = (self.overdue.remove(&subject), self.stall_after + ROUNDING);
        self.timers.cancel(Due::Subject(subject.clone()));
        match waiting {
            Some((key, age)) if age >= threshold => {
                let was_examined =
                    before.as_ref().is_some_and(|it| it.was_examined && it.key == key);
                // Those of which nothing has been said go first.
                let turn = if was_examined { self.now } else { self.first_turn(&subject) };
                self.queue.set_at_latest(subject.clone(), turn);
                self.overdue.insert(subject, Overdue { key, was_examined });
            }
            Some((_, age)) => {
                self.queue.cancel(subject.clone());
                self.timers.set(Due::Subject(subject), self.now + (threshold - age));
            }
            None => self.queue.cancel(subject),
        }
        self.changes.extend(before.map(|before| Change::Moved(before.key)));
    }

    /// Later for each overdue claim of the same namespace, so that its flood holds up no other.
    fn first_turn(&self, subject: &Subject) -> Moment {
        let Subject::Claim(name) = subject else { return Moment::default() };
        let namespace = name.split_inclusive('/').next().unwrap_or_default();
        let neighbours =
            self.overdue.range(Subject::Claim(namespace.to_owned())..).take(LAST_TURN).take_while(
                |(it, _)| matches!(it, Subject::Claim(it) if it.starts_with(namespace)),
            );
        self.now.min(Moment::default() + Duration::from_micros(neighbours.count() as u64))
    }

    /// The pods that they block have changed.
    fn schedule_attachments(&mut self, pv: &str) {
        let names: Vec<String> =
            self.view.attachments_of(pv).map(|(name, _)| name.clone()).collect();
        for name in names {
            self.schedule(Subject::Attachment { pv: pv.to_owned(), name });
        }
    }

    fn follow_nodes(&mut self, has_changed: impl Fn(&str) -> bool) {
        self.view.find_orphans(self.now).into_iter().for_each(|subject| self.schedule(subject));
        self.follow_pods(self.view.pods_where(|pod| has_changed(&pod.node)));
    }

    fn follow_pods(&mut self, names: Vec<String>) {
        for name in names {
            self.view.link_pod(&name).iter().for_each(|pv| self.schedule_attachments(pv));
            let Some(pod) = self.view.pod(&name) else {
                self.timers.cancel(Due::Pod(name));
                continue;
            };
            // Before the pod's agent asks why it waits.
            let patience = self.stall_after / 2 + ROUNDING * 2;
            let due = Duration::from_secs(pod.since).saturating_add(patience);
            self.timers.set(Due::Pod(name), self.now + due.saturating_sub(self.wall_clock()));
        }
    }

    fn tell_holders(&mut self, name: String) {
        let Some(pod) = self.view.pod(&name) else { return };
        let held = self.view.held_elsewhere(&name);
        let told = self.told.entry(name).or_default();
        for (pv, node) in held.difference(told).cloned() {
            let pod = pod.object.clone().into();
            self.changes.push_back(Change::Output(Output::HeldElsewhere { pod, pv, node }));
        }
        *told = held;
    }

    fn handle_details(&mut self, subject: Subject, details: Option<Box<Details>>) {
        // The release that made a recording may have asked sooner than this one does.
        let current = || Waiting::of(&self.view, &subject).map(|waiting| waiting.wanted());
        match (self.asked.remove(&subject).or_else(current), details) {
            (Some(wanted), Some(details)) => {
                drop(self.answered.insert(subject, (wanted, *details)))
            }
            _ => self.ask_again(subject, Duration::ZERO),
        }
        self.examine_answered();
    }

    fn examine_answered(&mut self) {
        for (subject, (wanted, details)) in std::mem::take(&mut self.answered) {
            let is_overdue = self.is_current() && self.overdue.contains_key(&subject);
            let waiting = Waiting::of(&self.view, &subject);
            let Some(waiting) = waiting.filter(|it| is_overdue && it.wanted() == wanted) else {
                self.ask_again(subject, Duration::ZERO);
                continue;
            };
            let (stall, mut sidecar) = (waiting.stall(&self.view, &details), None);
            if let Some((search, source)) = stall.search() {
                let Some(found) = self.sidecars.get(&search, source, self.now) else {
                    let question = self.sidecars.begin(search);
                    self.ask(question);
                    self.answered.insert(subject, (wanted, details));
                    continue;
                };
                sidecar = found.cloned();
            }
            let (key, object, age) = (waiting.key(), waiting.object(), self.age(&waiting));
            self.overdue.insert(subject.clone(), Overdue { key: key.clone(), was_examined: true });
            self.ask_again(subject.clone(), if stall.is_idle() { ASK_AGAIN.1 } else { age / 2 });
            let examined = Examined { key, subject, object, age, stall, details, sidecar };
            self.changes.push_back(Change::Examined(examined.into()));
        }
    }

    /// After between half of `wait` and all, so that what stalled together is not asked together.
    fn ask_again(&mut self, subject: Subject, wait: Duration) {
        let Some(overdue) = self.overdue.get(&subject) else { return };
        let share = 0.5 + f64::from(Sha256::digest(&overdue.key.volume)[0]) / 512.0;
        self.queue.set(subject, self.now + wait.clamp(ASK_AGAIN.0, ASK_AGAIN.1).mul_f64(share));
    }
}

#[cfg(test)]
mod tests;
