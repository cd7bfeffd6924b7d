//! Requests for facts of the node, from the asking to the evaluation.
//!
//! An answer is matched by its volume and path, and among several requests for those to the one that
//! was made nearest in time. So a recording still replays when a later release asks sooner, later or
//! more often.

use std::collections::{BTreeMap, VecDeque};

use crate::ids::OperationId;
use crate::input::facts::{FACTS_TIMEOUT, Facts, Subject};
use crate::input::orchestrator::place;
use crate::paths::is_at_or_below;
use crate::time::Moment;
use crate::timers::Timers;

const MAX_LATE: usize = 1024;
const MAX_EARLY: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// What an unfinished operation is doing.
    Progress,
    /// What an operation has left on the node.
    Result,
}

#[derive(Clone)]
pub struct Look {
    pub about: OperationId,
    pub purpose: Purpose,
    pub subject: Subject,
    /// That of its subject's path, which every call and syscall is compared with.
    pub place: String,
    /// Even with its facts it waits until then, for what other calls will show.
    pub not_before: Moment,
    /// Boxed, since a busy node can have a thousand late looks that are never answered.
    pub facts: Option<Box<Facts>>,
    /// A later call or syscall touched the path, and procfs shows only the present.
    pub is_outdated: bool,
}

fn is_same(a: &Subject, b: &Subject) -> bool {
    a.volume == b.volume && a.path == b.path
}

#[derive(Default)]
pub struct Looks {
    /// By volume. A volume's looks are evaluated in the order in which they were asked for.
    waiting: BTreeMap<String, VecDeque<Look>>,
    /// Looks that timed out. Their answers may still come, and must not pass for a later look's.
    late: VecDeque<Look>,
    /// When the newest look that `late` had no room for was asked.
    forgotten: Option<Moment>,
    /// Answers that came before their request, as they can in another release's recording.
    early: VecDeque<(Moment, Subject, Facts)>,
    /// When each volume's first look has waited long enough.
    deadlines: Timers<String>,
}

impl Looks {
    pub fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn volumes(&self) -> Vec<String> {
        self.waiting.keys().cloned().collect()
    }

    pub fn first(&self, volume: &str) -> Option<&Look> {
        self.waiting.get(volume)?.front()
    }

    /// Returns whether the node has to be asked.
    pub fn push(&mut self, mut look: Look) -> bool {
        self.early.retain(|(at, ..)| look.subject.asked - *at < FACTS_TIMEOUT);
        let early = self.early.iter().position(|(_, other, _)| is_same(other, &look.subject));
        if let Some((.., facts)) = early.and_then(|at| self.early.remove(at)) {
            look.facts = Some(facts.into());
        }
        let lacks_facts = look.facts.is_none();
        self.waiting.entry(look.subject.volume.clone()).or_default().push_back(look);
        lacks_facts
    }

    pub fn answer(&mut self, subject: Subject, facts: Facts, now: Moment) {
        if self.forgotten >= Some(subject.asked) {
            return;
        }
        let queue = self.waiting.entry(subject.volume.clone()).or_default();
        let is_open = |look: &Look| look.facts.is_none() && is_same(&look.subject, &subject);
        let late = self.late.iter().position(|look| look.subject == subject);
        let exact = queue.iter().position(|look| is_open(look) && look.subject == subject);
        let open = (0..queue.len()).filter(|at| is_open(&queue[*at]));
        let nearest = open.min_by_key(|at| queue[*at].subject.asked.0.abs_diff(subject.asked.0));
        let waiting = exact.or(nearest.filter(|_| late.is_none()));
        let late =
            late.or_else(|| self.late.iter().rposition(|look| is_open(look) && !look.is_outdated));
        if let Some(at) = waiting {
            queue[at].facts = Some(facts.into());
        } else if let Some(look) = late.and_then(|at| self.late.remove(at)) {
            if !look.is_outdated {
                queue.push_front(Look { facts: Some(facts.into()), ..look });
            }
        } else if self.early.len() < MAX_EARLY {
            self.early.push_back((now, subject.clone(), facts));
        }
        if queue.is_empty() {
            self.waiting.remove(&subject.volume);
        }
    }

    /// What is at this path may have changed.
    pub fn touch(&mut self, path: &str) {
        let touched = place(path);
        let all = self.waiting.values_mut().flatten().chain(&mut self.late);
        for look in all.filter(|look| look.facts.is_none() && !look.is_outdated) {
            look.is_outdated = is_at_or_below(touched, &look.place);
        }
        self.early.retain(|(_, subject, _)| !is_at_or_below(touched, place(&subject.path)));
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.next()
    }

    /// Returns the volume whose first look is now ready.
    pub fn handle_deadline(&mut self, now: Moment) -> Option<String> {
        self.deadlines.pop_due(now)
    }

    /// Takes the volume's first look once it has its facts and its names, or has waited too long for them.
    pub fn pop_ready(&mut self, volume: &str, now: Moment, lacks_names: bool) -> Option<Look> {
        let Some(look) = self.first(volume) else {
            self.deadlines.cancel(volume.to_owned());
            return None;
        };
        let is_whole = look.facts.is_some() && !lacks_names;
        let due = if is_whole { look.not_before } else { look.subject.asked + FACTS_TIMEOUT };
        if now < due {
            self.deadlines.set(volume.to_owned(), due);
            return None;
        }
        self.pop(volume)
    }

    pub fn pop_answered(&mut self, volume: &str) -> Option<Look> {
        self.first(volume)?.facts.as_ref()?;
        self.pop(volume)
    }

    fn pop(&mut self, volume: &str) -> Option<Look> {
        let queue = self.waiting.get_mut(volume)?;
        let look = queue.pop_front()?;
        if look.facts.is_none() {
            self.late.push_back(look.clone());
        } else if self.late.iter().any(|other| other.about == look.about) || !queue.is_empty() {
            // One answer serves a look and all its repetitions.
            let repeats = |other: &Look| {
                (other.about, other.purpose) == (look.about, look.purpose) && other.facts.is_none()
            };
            if look.purpose == Purpose::Result && queue.front().is_some_and(repeats) {
                self.late.extend(queue.pop_front());
            }
            for other in self.late.iter_mut().filter(|other| repeats(other)) {
                other.is_outdated = true;
            }
        }
        if queue.is_empty() {
            self.waiting.remove(volume);
        }
        if self.late.len() > MAX_LATE {
            self.forgotten =
                self.forgotten.max(self.late.pop_front().map(|other| other.subject.asked));
        }
        Some(look)
    }
}
