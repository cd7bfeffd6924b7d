//! The Events that wait to be posted. Namespaces take turns, so that one tenant's flood delays only its own.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use super::posted::Note;

const MAX_QUEUED: usize = 2048;
/// Of one object's volumes with one cause.
const MAX_AGGREGATED: usize = 32;

#[derive(Default)]
pub struct PostQueue {
    by_namespace: BTreeMap<String, VecDeque<Note>>,
    served_last: String,
}

impl PostQueue {
    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }

    /// Returns false if a note had to go: the newest of the namespace that has the most.
    pub fn push(&mut self, note: Note) -> bool {
        let notes = self.by_namespace.entry(note.object.namespace.clone()).or_default();
        // What is still waiting to be said of the same incident is no longer news.
        notes.retain(|old| old.object != note.object || old.annotation.0 != note.annotation.0);
        notes.push_back(note);
        if self.by_namespace.values().map(VecDeque::len).sum::<usize>() <= MAX_QUEUED {
            return true;
        }
        self.by_namespace.values_mut().max_by_key(|notes| notes.len()).and_then(VecDeque::pop_back);
        self.by_namespace.retain(|_, notes| !notes.is_empty());
        false
    }

    /// The next namespace's first note, and its others for the same Event.
    pub fn next_batch(&mut self) -> Vec<Note> {
        let later = self.by_namespace.range::<String, _>((Excluded(&self.served_last), Unbounded));
        let next = later.chain(&self.by_namespace).next().map(|(namespace, _)| namespace.clone());
        self.served_last = next.unwrap_or_default();
        let mut notes = self.by_namespace.remove(&self.served_last).unwrap_or_default();
        let mut batch: Vec<Note> = notes.pop_front().into_iter().collect();
        notes.retain(|note| {
            let joins = batch.len() < MAX_AGGREGATED
                && batch[0].object == note.object
                && (&batch[0].topic, batch[0].only_withdraws) == (&note.topic, note.only_withdraws);
            batch.extend(joins.then(|| note.clone()));
            !joins
        });
        if !notes.is_empty() {
            self.by_namespace.insert(self.served_last.clone(), notes);
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use mountscope_core::input::workload::Pod;

    use super::*;

    fn note(namespace: &str, pod: usize) -> Note {
        let pod = Pod { namespace: namespace.into(), uid: pod.to_string(), ..Pod::default() };
        Note::held_elsewhere(pod.object(), "pv", "node", &[])
    }

    #[test]
    fn a_flood_in_one_namespace_neither_delays_nor_displaces_anothers_note() {
        let mut queue = PostQueue::default();
        let taken = (0..MAX_QUEUED + 10).filter(|pod| queue.push(note("flood", *pod))).count();
        assert_eq!(taken, MAX_QUEUED);
        for namespace in ["bank", "shop"] {
            queue.push(note(namespace, 0));
        }
        let served: Vec<_> =
            (0..4).map(|_| queue.next_batch().remove(0).object.namespace).collect();
        assert_eq!(served, ["bank", "flood", "shop", "flood"]);
    }
}
