//! The view of the Kubernetes API that `mountscope cluster` keeps, and what in it has waited too long.
//!
//! This part knows nothing of incidents: it asks questions, and says what it has [found](Change).
//! `explain` fills a [`View`] of its own, and examines that at once.

mod binding;
mod deployment;
pub mod logs;
mod scheduling;
mod stalls;
mod standing;
mod targets;
mod turns;
mod view;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use sha2::{Digest, Sha256};

pub use self::binding::{Lack, Mismatch, Unbound};
pub use self::deployment::{Deployment, Leadership, Replica};
pub use self::scheduling::{FullNode, NO_SLOT};
pub use self::stalls::{Examined, Goal, Held, Progress, Stall, Task};
pub use self::view::{Holder, View};
pub use self::waiting::{End, Waiting};
use crate::csi::OperationKind;
use crate::input::cluster::{ClusterView, Details, Question, Stage, Subject, Table, Wanted};
use crate::input::key::Key;
use crate::input::loss::Loss;
use crate::input::workload::ObjectKind;
use crate::output::Output;
use crate::time::{Calendar, Moment};
use crate::timers::Timers;

const AT_ONCE: usize = 8;
/// Counting further would make a flood cost its square.
const LAST_TURN: usize = 64;
/// The range of the time between two inquiries about one subject.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_secs(4), Duration::from_mins(5));
/// A controller that answers within this is seen to work.
const PROMPT: Duration = Duration::from_secs(5);
/// A timestamp is rounded down to the second.
const ROUNDING: Duration = Duration::from_secs(1);
/// The API server keeps an Event for an hour.
const TELL_AGAIN: Duration = Duration::from_mins(40);

pub enum Change {
    Examined(Box<Examined>),
    /// What had waited too long under this key has changed or gone.
    Moved(Key),
    Output(Output),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Subject(Subject),
    /// The pod has waited long enough to be told who has its volumes.
    Pod(String),
    /// A driver's pods, a class or a CSIDriver have changed, which may bear on anything that waits.
    Installation,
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
    /// What each waiting pod has been told, and when.
    told: BTreeMap<String, (BTreeSet<Holder>, Moment)>,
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

    /// The drivers that keep something waiting, though not yet for too long.
    pub fn awaited_drivers(&self, now: Moment) -> BTreeSet<String> {
        use OperationKind::{Attach, Detach, Expand, Provision};
        let wall_clock = Duration::from_micros(self.calendar.unix_micros(now));
        let driver = |due: &Due| {
            let Due::Subject(subject) = due else { return None };
            let waiting = self.waiting(subject)?;
            // A tenant can write any name into a claim.
            let is_awaited = matches!(waiting.key.operation, Provision | Expand | Attach | Detach)
                && waiting.age(now, wall_clock) >= PROMPT
                && self.view.drivers.contains_key(&*waiting.key.driver);
            is_awaited.then_some(waiting.key.driver)
        };
        self.timers.keys().filter_map(driver).collect()
    }

    /// Those that have attachments, or claims to provision or resize.
    pub fn drivers(&self) -> BTreeSet<String> {
        self.view.busy_drivers().into_iter().filter(|name| !name.is_empty()).cloned().collect()
    }

    /// `None` while the subject waits under this key.
    pub fn end_of(&self, subject: &Subject, key: &Key) -> Option<End> {
        let still_waits = self.waiting(subject).is_some_and(|waiting| waiting.key == *key);
        (!still_waits).then(|| waiting::end_of(&self.view, subject, key))
    }

    /// What holds a pod that is being deleted is for its node's agent to say.
    fn waiting(&self, subject: &Subject) -> Option<Waiting> {
        let is_nodes = |it: &Waiting| {
            it.object.kind == ObjectKind::Pod && it.key.operation == OperationKind::Delete
        };
        Waiting::of(&self.view, subject).filter(|waiting| !is_nodes(waiting))
    }

    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    fn has_room(&self) -> bool {
        self.asked.len() < AT_ONCE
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
                Due::Installation => self.schedule_all(),
            }
        }
        while self.has_room()
            && let Some(subject) = self.queue.pop_due(self.now)
        {
            // One that is being asked about is queued again by its answer.
            let Some(waiting) =
                self.waiting(&subject).filter(|_| !self.asked.contains_key(&subject))
            else {
                continue;
            };
            let wanted = self.view.wanted(&subject, &waiting);
            if wanted == Wanted::default() {
                self.examine(subject, waiting, &Details::default());
            } else {
                self.asked.insert(subject.clone(), wanted.clone());
                self.changes.push_back(Change::Output(Output::AskCluster(
                    Question { subject, wanted }.into(),
                )));
            }
        }
    }

    /// The API's timestamps are of the wall clock, so each deadline moves with it.
    pub fn handle_clock(&mut self, calendar: Calendar) {
        self.calendar = calendar;
        self.schedule_all();
    }

    pub fn handle_view(&mut self, change: ClusterView) {
        use ClusterView as Is;
        let subject = match &change {
            Is::Details { subject, details } => {
                return self.handle_details(subject.clone(), details.as_deref());
            }
            Is::Claim { name, .. } => Some(Subject::Claim(name.clone())),
            Is::Volume { name, .. } => Some(Subject::Volume(name.clone())),
            Is::Attachment { pv, name, .. } => {
                Some(Subject::Attachment { pv: pv.clone(), name: name.clone() })
            }
            Is::Node { name, .. } => Some(Subject::Node(name.clone())),
            Is::Pod { name, .. } => Some(Subject::Pod(name.clone())),
            Is::Snapshot { name, .. } => Some(Subject::Snapshot(name.clone())),
            Is::Class { .. }
            | Is::Driver { .. }
            | Is::Controller { .. }
            | Is::Privileged { .. } => {
                // A rollout changes many pods at once.
                if !self.overdue.is_empty() || matches!(change, Is::Class { .. }) {
                    self.timers.set_at_latest(Due::Installation, self.now + ROUNDING);
                }
                None
            }
            Is::Listing(_) | Is::Listed(_) | Is::Reachable(_) => None,
        };
        let (is_listed, is_of_node) = (
            matches!(change, Is::Listed(_)),
            matches!(change, Is::Node { .. } | Is::Listed(Table::Nodes)),
        );
        let mut concerned =
            BTreeSet::from_iter(subject.iter().flat_map(|subject| self.neighbours(subject)));
        if !self.view.apply(change, self.now) {
            self.changes.push_back(Change::Output(Output::Lost(Loss::Table)));
        }
        concerned.extend(subject.iter().flat_map(|subject| self.neighbours(subject)));
        if is_of_node && self.view.is_whole(Table::Nodes) {
            concerned.extend(self.view.find_orphans(self.now));
        }
        concerned.into_iter().chain(subject).for_each(|subject| self.schedule(subject));
        if is_listed {
            self.schedule_all();
        }
    }

    /// Those whose stall can change with this subject's object. A list is followed by a look at all.
    fn neighbours(&self, subject: &Subject) -> Vec<Subject> {
        let view = &self.view;
        let pods = |claim: &str| {
            view.users_of(claim).map(|(name, _)| Subject::Pod(name.to_owned())).collect::<Vec<_>>()
        };
        let around = |pv: &str| {
            let mut all = vec![Subject::Volume(pv.to_owned())];
            for (name, attachment) in view.attachments_of(pv) {
                all.push(Subject::Attachment { pv: pv.to_owned(), name: name.to_owned() });
                all.push(Subject::Node(attachment.node.clone()));
            }
            all
        };
        match subject {
            _ if view.is_listing() => Vec::new(),
            Subject::Claim(name) => pods(name),
            Subject::Attachment { pv, .. } => {
                [around(pv), view.claim_of(pv).map(pods).unwrap_or_default()].concat()
            }
            Subject::Pod(name) => {
                let claims =
                    view.pod(name).map(|pod| view::claims_of(name, pod)).unwrap_or_default();
                let is_deleted = |claim: &&String| {
                    view.claim(claim).is_some_and(|claim| claim.deletion.is_some())
                };
                let held = claims.iter().filter(is_deleted).cloned().map(Subject::Claim);
                // Only a pod that waits needs to know of the others, and a claim can have thousands.
                let others = claims.iter().flat_map(|claim| view.users_of(claim).take(LAST_TURN));
                let waiting = others.filter(|(_, pod)| {
                    matches!(pod.stage, Stage::Unscheduled { .. } | Stage::Waiting { .. })
                });
                let waiting = waiting.map(|(name, _)| Subject::Pod(name.to_owned()));
                held.chain(waiting)
                    .chain(view.pvs_of(name).iter().flat_map(|pv| around(pv)))
                    .collect()
            }
            Subject::Node(node) => {
                let attached =
                    view.all_attachments().filter(|(.., attachment)| attachment.node == *node);
                attached
                    .flat_map(|(pv, ..)| {
                        [around(pv), view.claim_of(pv).map(pods).unwrap_or_default()].concat()
                    })
                    .collect()
            }
            Subject::Volume(_) | Subject::Snapshot(_) => Vec::new(),
        }
    }

    fn wall_clock(&self) -> Duration {
        Duration::from_micros(self.calendar.unix_micros(self.now))
    }

    fn schedule_all(&mut self) {
        self.view.subjects().into_iter().for_each(|subject| self.schedule(subject));
    }

    /// After a change of the subject: queues it if it has waited too long, or else sets its timer.
    fn schedule(&mut self, subject: Subject) {
        if let Subject::Pod(name) = &subject {
            self.follow_pod(name.clone());
        }
        let waiting =
            self.waiting(&subject).map(|it| (it.age(self.now, self.wall_clock()), it.key));
        let (before, threshold) = (self.overdue.remove(&subject), self.stall_after + ROUNDING);
        self.timers.cancel(Due::Subject(subject.clone()));
        match waiting {
            Some((age, key)) if age >= threshold => {
                let was_examined =
                    before.as_ref().is_some_and(|it| it.was_examined && it.key == key);
                // Those of which nothing has been said go first.
                let turn = if was_examined { self.now } else { self.first_turn(&subject) };
                self.queue.set_at_latest(subject.clone(), turn);
                self.overdue.insert(subject, Overdue { key, was_examined });
            }
            Some((age, _)) => {
                self.queue.cancel(subject.clone());
                self.timers.set(Due::Subject(subject), self.now + (threshold - age));
            }
            None => self.queue.cancel(subject),
        }
        self.changes.extend(before.map(|before| Change::Moved(before.key)));
    }

    /// Later for each overdue subject of its kind and namespace, so that a flood holds up no other.
    fn first_turn(&self, subject: &Subject) -> Moment {
        let prefix = |name: &str| format!("{}/", view::namespace_of(name));
        let after = |name: &str| format!("{}0", view::namespace_of(name));
        let range = match subject {
            Subject::Claim(name) => Subject::Claim(prefix(name))..Subject::Claim(after(name)),
            Subject::Pod(name) => Subject::Pod(prefix(name))..Subject::Pod(after(name)),
            Subject::Snapshot(name) => {
                Subject::Snapshot(prefix(name))..Subject::Snapshot(after(name))
            }
            _ => return Moment::default(),
        };
        let neighbours = self.overdue.range(range).take(LAST_TURN).count();
        self.now.min(Moment::default() + Duration::from_micros(neighbours as u64))
    }

    fn follow_pod(&mut self, name: String) {
        let Some(&Stage::Waiting { since }) = self.view.pod(&name).map(|pod| &pod.stage) else {
            self.told.remove(&name);
            return self.timers.cancel(Due::Pod(name));
        };
        // Before the pod's agent asks why it waits.
        let patience = self.stall_after / 2 + ROUNDING * 2;
        let due = Duration::from_secs(since).saturating_add(patience);
        self.timers.set(Due::Pod(name), self.now + due.saturating_sub(self.wall_clock()));
    }

    fn tell_holders(&mut self, name: String) {
        let held = self.view.held_elsewhere(&name);
        let Some(pod) = self.view.pod(&name).filter(|_| !held.is_empty()) else {
            self.told.remove(&name);
            return;
        };
        let before = self.told.remove(&name).filter(|(_, at)| self.now - *at < TELL_AGAIN);
        let (told, at) = before.unwrap_or((BTreeSet::new(), self.now));
        for Holder { pv, node, pods } in held.difference(&told).cloned() {
            let pod = waiting::object(ObjectKind::Pod, &name, &pod.uid).into();
            self.changes.push_back(Change::Output(Output::HeldElsewhere { pod, pv, node, pods }));
        }
        self.timers.set(Due::Pod(name.clone()), at + TELL_AGAIN);
        self.told.insert(name, (held, at));
    }

    fn handle_details(&mut self, subject: Subject, details: Option<&Details>) {
        let asked = self.asked.remove(&subject);
        let is_overdue = self.is_current() && self.overdue.contains_key(&subject);
        // The release that made a recording may have asked sooner than this one does.
        let is_as_asked = |it: &Waiting| {
            asked.as_ref().is_none_or(|asked| *asked == self.view.wanted(&subject, it))
        };
        match self.waiting(&subject).filter(|it| is_overdue && is_as_asked(it)).zip(details) {
            Some((waiting, details)) => self.examine(subject, waiting, details),
            None => self.ask_again(subject, Duration::ZERO),
        }
    }

    fn examine(&mut self, subject: Subject, waiting: Waiting, details: &Details) {
        let (age, key) = (waiting.age(self.now, self.wall_clock()), waiting.key.clone());
        let examined =
            self.view.examine(subject.clone(), waiting, details, (age, self.wall_clock()));
        // These can last for hours with nothing wrong, so they are seldom worth a request.
        let is_idle =
            matches!(examined.stall, Stall::Idle | Stall::Populator { is_unrecognised: false, .. })
                && key.operation != OperationKind::Delete;
        self.overdue.insert(subject.clone(), Overdue { key, was_examined: true });
        self.ask_again(subject, if is_idle { ASK_AGAIN.1 } else { age / 2 });
        self.changes.push_back(Change::Examined(examined.into()));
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
