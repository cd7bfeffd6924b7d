//! Finds entries whose end was never recorded, because the ring was full.

use std::collections::HashSet;
use std::hash::Hash;

/// An entry that the kernel has dropped may only be waiting for its last record, so it must be
/// missing at two looks in a row.
pub struct Vanishing<Key>(HashSet<Key>);

impl<Key> Default for Vanishing<Key> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<Key: Copy + Eq + Hash> Vanishing<Key> {
    pub fn confirm(&mut self, missing: impl Iterator<Item = Key>) -> Vec<Key> {
        let before = std::mem::replace(&mut self.0, missing.collect());
        before.intersection(&self.0).copied().collect()
    }
}
