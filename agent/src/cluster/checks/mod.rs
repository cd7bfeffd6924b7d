//! `mountscope cluster`: the checks that belong to no node.

mod charges;
mod provisioners;
mod store;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

pub use self::charges::names_of_pv;
use self::charges::{Charge, ask};
use self::provisioners::Provisioners;
use self::store::Store;
use self::suspects::{Finder, Suspect, acquittal};
use super::client::Kubernetes;
use super::jittered;
use super::posted::Note;
use super::poster::Poster;
use crate::correlate::{Engine, Key, Output, Reason};
use crate::model::observation::{Observation, Settings, Stamped};
use crate::model::workload::Object;
use crate::node::{WallClock, now};
use crate::report::health::Health;
use crate::report::{Query, Reporter};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 8;
/// The range of the time between two inquiries about one suspect.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_secs(4), Duration::from_mins(5));

struct Asked {
    suspect: Suspect,
    /// `None` while the answer is awaited.
    again: Option<Instant>,
}

pub struct Checks {
    kubernetes: Kubernetes,
    store: Store,
    finder: Finder,
    provisioners: Arc<Provisioners>,
    engine: Engine,
    clock: WallClock,
    reporter: Reporter,
    poster: Arc<Poster>,
    asked: BTreeMap<Key, Asked>,
    inquiries: JoinSet<(Key, Result<Option<Charge>>)>,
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
            provisioners: Arc::default(),
            engine: Engine::new(Settings { node: String::new(), stall_after, minimal: false }),
            clock: WallClock::default(),
            reporter,
            poster,
            asked: BTreeMap::new(),
            inquiries: JoinSet::new(),
            due: Vec::new(),
            noted: BTreeSet::new(),
        }
    }

    pub async fn run(mut self, mut queries: UnboundedReceiver<Query>, health: Arc<Health>) {
        let mut looks = tokio::time::interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = looks.tick() => if self.look() { health.set_ready() },
                Some(Ok((key, answer))) = self.inquiries.join_next() => self.answered(key, answer),
                Some(query) = queries.recv() => query.answer(&self.engine, now()),
            }
            self.ask_those_due();
            for output in self.engine.outputs() {
                if let Some(Output::Post(post)) = self.reporter.take(output) {
                    self.poster.post((*post).into());
                }
            }
        }
    }

    fn keep_time(&mut self) {
        if let Some((at, unix_nanos)) = self.clock.stepped() {
            self.engine.handle(Stamped { at, what: Observation::Clock { unix_nanos } });
        }
        self.engine.handle(Stamped { at: now(), what: Observation::Tick });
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
            self.engine.clear(&key, acquittal(&self.store, &asked.suspect));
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
            self.asked.insert(key.clone(), Asked { suspect: suspect.clone(), again: None });
            let (kubernetes, provisioners) = (self.kubernetes.clone(), self.provisioners.clone());
            self.inquiries
                .spawn(async move { (key, ask(&kubernetes, &provisioners, suspect).await) });
        }
    }

    fn answered(&mut self, key: Key, answer: Result<Option<Charge>>) {
        self.keep_time();
        let Some(asked) = self.asked.get_mut(&key) else { return };
        let wait = match &answer {
            Ok(Some(charge)) => charge.age / 2,
            Ok(None) => ASK_AGAIN.1,
            Err(_) => ASK_AGAIN.0,
        };
        asked.again = Some(Instant::now() + jittered(wait.clamp(ASK_AGAIN.0, ASK_AGAIN.1)));
        match answer {
            Ok(Some(Charge { verdict, node, age, targets })) => {
                self.engine.raise(key, &node, verdict, age, targets)
            }
            Ok(None) => self.engine.clear(&key, Reason::Cleared),
            Err(_) => {}
        }
    }
}
