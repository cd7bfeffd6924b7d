//! `mountscope cluster`: the checks that belong to no node.

mod diagnoses;
mod sidecars;
mod store;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use mountscope_core::api;
use mountscope_core::incidents::{Condition, Incidents, Report};
use mountscope_core::input::key::{Key, Origin};
use mountscope_core::input::workload::Object;
use mountscope_core::output::Output;
use mountscope_core::time::{Calendar, Since};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

pub use self::diagnoses::names_of_pv;
use self::diagnoses::{Diagnosed, ask};
use self::sidecars::Sidecars;
use self::store::Store;
use self::suspects::{Finder, Suspect, condition_at_end};
use super::client::Kubernetes;
use super::jittered;
use super::posted::Note;
use super::poster::Poster;
use crate::clock::{WallClock, now};
use crate::report::health::Health;
use crate::report::{Open, Query, Reporter, State};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 8;
/// The range of the time between two inquiries about one suspect.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_secs(4), Duration::from_mins(5));

struct Asked {
    suspect: Suspect,
    /// `None` while the answer is awaited.
    again: Option<Instant>,
    was_answered: bool,
}

pub struct Checks {
    kubernetes: Kubernetes,
    store: Store,
    finder: Finder,
    sidecars: Arc<Sidecars>,
    incidents: Incidents,
    clock: WallClock,
    reporter: Reporter,
    poster: Arc<Poster>,
    asked: BTreeMap<Key, Asked>,
    inquiries: JoinSet<(Key, Result<Option<Diagnosed>>)>,
    /// Suspects that are due, oldest inquiry last.
    due: Vec<(Key, Suspect)>,
    noted: BTreeSet<(Object, String, String)>,
}

impl Checks {
    pub fn new(
        kubernetes: Kubernetes,
        stall_after: Duration,
        reporter: Reporter,
        poster: Arc<Poster>,
        health: &Arc<Health>,
    ) -> Self {
        health.spawn("API check", kubernetes.clone().keep_checking());
        Self {
            store: Store::follow(&kubernetes, health),
            kubernetes,
            finder: Finder::new(stall_after),
            sidecars: Arc::default(),
            incidents: Incidents::new(String::new()),
            clock: WallClock::default(),
            reporter,
            poster,
            asked: BTreeMap::new(),
            inquiries: JoinSet::new(),
            due: Vec::new(),
            noted: BTreeSet::new(),
        }
    }

    pub async fn run(mut self, mut queries: Receiver<Query>, health: Arc<Health>) {
        let mut looks = tokio::time::interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = looks.tick() => if self.look() { health.set_ready() },
                Some(Ok((key, answer))) = self.inquiries.join_next() => self.answered(key, answer),
                Some(query) = queries.recv() => query.answer(|| self.status(), || self.open(), |_| Default::default()),
            }
            self.ask_those_due();
            for output in self.incidents.outputs() {
                if let Some(Output::Post(post)) = self.reporter.take(output) {
                    self.poster.post((*post).into());
                }
            }
        }
    }

    fn keep_time(&mut self) {
        if let Some((at, unix_nanos)) = self.clock.stepped() {
            self.incidents.handle_clock(Calendar { at, unix_nanos });
        }
    }

    fn status(&self) -> State {
        let (incidents, ages) = self.incidents.list(now());
        let status = api::Status { incidents, ..api::Status::default() };
        State { status, ages, drivers: self.store.drivers() }
    }

    fn open(&self) -> Open {
        let unasked = self.due.iter().filter(|(key, _)| !self.asked.contains_key(key));
        let unanswered = self.asked.values().filter(|asked| !asked.was_answered);
        Open {
            lines: self.incidents.for_snapshot(now()),
            undecided: unasked.count() + unanswered.count(),
        }
    }

    /// The first target's names are the event's.
    fn report(&mut self, key: Key, Diagnosed { diagnosis, node, age, targets }: Diagnosed) {
        let (now, names) = (now(), targets.first().map(|(_, names)| names.clone()));
        let event =
            api::Event { node, ..self.incidents.event(now, names.unwrap_or_default(), &diagnosis) };
        let since = Since { at: now, before: age };
        self.incidents.sync(&key, Report::new(diagnosis, event, since, Origin::State).into(), now);
        self.incidents.post(&key, targets, now);
    }

    /// Returns whether there was anything to go on.
    fn look(&mut self) -> bool {
        self.keep_time();
        let suspects = self
            .kubernetes
            .is_reachable()
            .then(|| self.finder.look(&self.store, SystemTime::now()))
            .flatten();
        let Some(suspects) = suspects else { return false };
        for (key, asked) in self.asked.extract_if(.., |key, _| !suspects.by_key.contains_key(key)) {
            self.incidents.sync(&key, condition_at_end(&self.store, &asked.suspect), now());
        }
        let held: BTreeSet<_> = suspects.held.into_iter().collect();
        held.difference(&self.noted).for_each(|(pod, pv, node)| {
            self.poster.post(Note::held_elsewhere(pod.clone(), pv, node))
        });
        self.noted = held;

        let is_due = |(key, suspect): &(Key, Suspect)| {
            let asked = self.asked.get(key);
            *suspect != Suspect::Undecided
                && asked.is_none_or(|asked| {
                    asked
                        .again
                        .is_some_and(|again| again <= Instant::now() || asked.suspect != *suspect)
                })
        };
        self.due = suspects.by_key.into_iter().filter(is_due).collect();
        self.due.sort_by_cached_key(|(key, _)| {
            std::cmp::Reverse(self.asked.get(key).map(|asked| asked.again))
        });
        true
    }

    fn ask_those_due(&mut self) {
        while self.inquiries.len() < AT_ONCE
            && let Some((key, suspect)) = self.due.pop()
        {
            let was_answered = self.asked.get(&key).is_some_and(|asked| asked.was_answered);
            self.asked
                .insert(key.clone(), Asked { suspect: suspect.clone(), again: None, was_answered });
            let (kubernetes, sidecars) = (self.kubernetes.clone(), self.sidecars.clone());
            self.inquiries.spawn(async move { (key, ask(&kubernetes, &sidecars, suspect).await) });
        }
    }

    fn answered(&mut self, key: Key, answer: Result<Option<Diagnosed>>) {
        self.keep_time();
        let Some(asked) = self.asked.get_mut(&key) else { return };
        let wait = match &answer {
            Ok(Some(found)) => found.age / 2,
            Ok(None) => ASK_AGAIN.1,
            Err(_) => ASK_AGAIN.0,
        };
        asked.was_answered |= answer.is_ok();
        asked.again = Some(Instant::now() + jittered(wait.clamp(ASK_AGAIN.0, ASK_AGAIN.1)));
        match answer {
            Ok(Some(found)) => self.report(key, found),
            Ok(None) => {
                self.incidents.sync(&key, Condition::cleared("it no longer waits for this"), now())
            }
            Err(_) => {}
        }
    }
}
