//! At most one appointment for each key.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Moment;

pub struct Timers<Key> {
    by_key: BTreeMap<Key, Moment>,
    by_time: BTreeSet<(Moment, Key)>,
}

impl<Key> Default for Timers<Key> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<Key: Ord + Clone> Timers<Key> {
    pub fn set(&mut self, key: Key, at: Moment) {
        self.cancel(key.clone());
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key));
    }

    /// Leaves an appointment that is due sooner.
    pub fn set_at_latest(&mut self, key: Key, at: Moment) {
        if self.by_key.get(&key).is_none_or(|due| at < *due) {
            self.set(key, at);
        }
    }

    pub fn cancel(&mut self, key: Key) {
        if let Some(at) = self.by_key.remove(&key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub fn is_set(&self, key: &Key) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.by_key.keys()
    }

    pub fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Key> {
        let (_, key) = self.by_time.first().filter(|(at, _)| *at <= now)?.clone();
        self.cancel(key.clone());
        Some(key)
    }
}
