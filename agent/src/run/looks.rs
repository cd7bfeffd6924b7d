//! Runs the engine's looks at the node, on threads that may block.
//!
//! One thread does them all, one after another, so that they share their readings. Another stands by,
//! and takes over when a look is slow: a look that hangs keeps its thread, and delays no other.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use mountscope_core::input::facts::{FACTS_TIMEOUT, FactsRequest, Subject};
use mountscope_core::input::observation::Observation;
use mountscope_core::time::Moment;

use super::inbox::Inbox;
use crate::clock::now;
use crate::node::facts::Inspector;
use crate::node::hangs;

const MAX_WAITING: usize = 4096;
const MAX_THREADS: usize = 64;
/// Of those that are overdue. A second attempt avoids what the first hangs on, where that is known.
const MAX_AT_ONE_PATH: usize = 2;
const TAKE_OVER_AFTER: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(1);
/// Looks after calls that succeeded wait for each other, so that reading mount tables takes one
/// part of the time in this many. A node that has been quiet has some credit, and no wait is long.
const SHARE: u32 = 25;
const CREDIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_millis(700);
/// Longer than a search of a crowded node takes.
const STUCK_AFTER: Duration = Duration::from_secs(5);

struct Look {
    subject: Subject,
    request: Box<FactsRequest>,
    asked: Moment,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Look>,
    /// When each began, oldest first, and its path.
    running: Vec<(Moment, String)>,
    threads: usize,
    /// All that were asked for before this are due.
    released: Moment,
    next_release: Moment,
}

pub struct Looks {
    state: Mutex<State>,
    bell: Condvar,
    inspector: Inspector,
    inbox: Inbox,
}

impl Looks {
    pub fn new(inbox: Inbox) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            bell: Condvar::new(),
            inspector: Inspector::default(),
            inbox,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The engine asks again for a look that is not answered.
    pub fn ask(self: &Arc<Self>, subject: Subject, request: Box<FactsRequest>) {
        self.inspector.expect(&request);
        let (mut state, asked) = (self.state(), now());
        if state.waiting.len() >= MAX_WAITING {
            return;
        }
        let is_urgent = request.check_privileges;
        if is_urgent {
            state.released = asked;
        }
        if is_urgent || state.waiting.is_empty() {
            self.bell.notify_one();
        }
        state.waiting.push_back(Look { subject, request, asked });
        self.keep_one_standing_by(&mut state);
    }

    /// What keeps a look from ending, if any has been stuck for long.
    pub fn blind_spot(&self) -> Option<String> {
        let (_, path) = self
            .state()
            .running
            .first()
            .filter(|(began, _)| now() - *began >= STUCK_AFTER)?
            .clone();
        let place =
            hangs::oldest().map(|(pid, place)| format!(" It waits for {place} of process {pid}."));
        Some(format!(
            "reading the node's state for {path} hangs, so evidence from there is missing.{} Look for a \
             filesystem that has stopped answering, such as a container image that is loaded on demand",
            place.unwrap_or_default()
        ))
    }

    fn keep_one_standing_by(self: &Arc<Self>, state: &mut State) {
        if state.threads == state.running.len() && state.threads < MAX_THREADS {
            let looks = self.clone();
            let started = thread::Builder::new().name("look".into()).spawn(move || looks.work());
            state.threads += usize::from(started.is_ok());
        }
    }

    fn work(self: Arc<Self>) {
        let mut state = self.state();
        loop {
            let at = now();
            let busy_until = state.running.last().map(|(began, _)| *began + TAKE_OVER_AFTER);
            let due = state.waiting.front().map(|look| {
                let turn = if look.asked <= state.released { at } else { state.next_release };
                turn.max(busy_until.unwrap_or(at))
            });
            let Some(look) = state.waiting.pop_front_if(|_| due <= Some(at)) else {
                let woken = self.bell.wait_timeout(state, due.map_or(IDLE, |due| due - at));
                let (next, waited) = woken.unwrap_or_else(PoisonError::into_inner);
                state = next;
                if due.is_none() && waited.timed_out() && state.waiting.is_empty() {
                    state.threads -= 1;
                    return self.inspector.release_memory();
                }
                continue;
            };
            if look.asked > state.released {
                state.released = at;
            }
            let Look { subject, request, asked } = look;
            let stuck = state
                .running
                .iter()
                .filter(|(began, path)| *path == subject.path && at - *began >= FACTS_TIMEOUT);
            if at - asked >= FACTS_TIMEOUT || stuck.count() >= MAX_AT_ONE_PATH {
                continue;
            }
            let entry = (at, subject.path.clone());
            state.running.push(entry.clone());
            if !state.waiting.is_empty() {
                self.keep_one_standing_by(&mut state);
                // One that sleeps with nothing to wait for has to learn when to take over.
                self.bell.notify_one();
            }
            drop(state);
            let facts = self.inspector.answer(&request, asked).into();
            self.inbox.observe(Observation::Answered { subject, facts });

            state = self.state();
            state.running.retain(|own| *own != entry);
            let earliest = Moment(now().0.saturating_sub(CREDIT.as_nanos() as u64));
            let next = state.next_release.max(earliest) + self.inspector.take_cost() * SHARE;
            state.next_release = next.min(now() + LONGEST_WAIT);
        }
    }
}
