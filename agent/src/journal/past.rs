//! Reads the journal back, for `explain`, `bundle` and a new log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memchr::memmem::Finder;
use mountscope_core::api;
use mountscope_core::incidents::search::Search;
use mountscope_core::input::journal::{Entry, Line};

use super::files::{self, FORMATS, HISTORY};
use super::is_milestone;
use super::line::{self, Head};
use crate::report::json;
use crate::report::spool::Spool;

const MAX_BYTES_IN_MEMORY: usize = 1 << 20;
/// Of each of: recent history, recent formats, and the open incidents' recordings.
const MAX_REPEATED_BYTES: usize = 512 << 10;
const MAX_VOLUMES: usize = 64;

/// The latest lines, up to a size.
#[derive(Default)]
struct Tail(VecDeque<Vec<u8>>, usize);

impl Tail {
    fn push(&mut self, line: Vec<u8>, limit: usize) {
        self.1 += line.len();
        self.0.push_back(line);
        while self.1 > limit {
            self.1 -= self.0.pop_front().map_or(self.1, |line| line.len());
        }
    }
}

pub struct Past {
    directory: Option<PathBuf>,
    pub(super) is_minimal: bool,
    /// Without a directory, the latest recordings are kept here.
    memory: Mutex<Tail>,
}

impl Past {
    pub(super) fn new(directory: Option<PathBuf>, is_minimal: bool) -> Self {
        Self { directory, is_minimal, memory: Mutex::default() }
    }

    pub fn is_on_disk(&self) -> bool {
        self.directory.is_some()
    }

    fn memory(&self) -> MutexGuard<'_, Tail> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn keep_in_memory(&self, line: Vec<u8>) {
        self.memory().push(line, MAX_BYTES_IN_MEMORY);
    }

    /// As much of the entry as this run of the agent may show.
    pub(super) fn allowed(&self, line: Line) -> Option<Entry> {
        if self.is_minimal && !line.minimal {
            line.entry.without_evidence()
        } else {
            Some(line.entry)
        }
    }

    /// Only the lines that contain one of the words are parsed, which is what takes the time.
    /// Returns how many lines are damaged.
    fn entries_with(&self, words: &BTreeSet<String>, mut take: impl FnMut(Entry)) -> u64 {
        let spelt: Vec<String> = words.iter().map(json::line).collect();
        let finders: Vec<_> =
            spelt.iter().map(|word| Finder::new(word.trim_end().trim_matches('"'))).collect();
        let mut take = |line: &[u8]| {
            if finders.iter().any(|finder| finder.find(line).is_some())
                && let Some(entry) = line::decode(line).and_then(|line| self.allowed(line))
            {
                take(entry);
            }
        };
        // A copy, so that the engine does not wait for the lock meanwhile.
        let in_memory = self.memory().0.clone();
        in_memory.iter().for_each(|line| take(line));
        let Some(directory) = &self.directory else { return 0 };
        files::read(directory, HISTORY, &mut take) + files::read(directory, FORMATS, &mut take)
    }

    /// The events of whatever has this name, and of its volumes, and how many lines are damaged. It blocks.
    pub fn events(&self, name: &str) -> (Vec<api::Event>, u64) {
        let mut words = BTreeSet::from([name.rsplit('/').next().unwrap_or(name).to_owned()]);
        let mut search = Search::new([name.to_owned()]);
        let mut add = |words: &BTreeSet<String>| {
            let damaged_lines = self.entries_with(words, |entry| {
                entry.event().into_iter().for_each(|event| search.add(event))
            });
            (search.events(), damaged_lines)
        };
        // A stage or a format may have no name but the volume's id.
        let named = mountscope_core::incidents::history::select(name, add(&words).0).events;
        words = named
            .into_iter()
            .filter_map(|event| event.volume)
            .map(|own| own.id)
            .filter(|id| !id.is_empty())
            .collect();
        add(&words.into_iter().take(MAX_VOLUMES).collect())
    }

    /// The latest recording of each of these incidents, as JSON. It blocks.
    pub fn recordings(&self, incidents: &BTreeSet<String>) -> Vec<String> {
        let mut found = BTreeMap::new();
        self.entries_with(incidents, |entry| match entry {
            Entry::Recording(own) if incidents.contains(&own.incident) => {
                found.insert(own.incident.clone(), json::line(&own));
            }
            _ => {}
        });
        found.into_values().collect()
    }

    /// A new pod has an empty log, and that is all that a laptop can read.
    pub(super) fn repeat_in(&self, log: &Spool, open: &BTreeSet<String>) {
        let Some(directory) = &self.directory else { return };
        let [mut of_open, mut history, mut formats] = <[Tail; 3]>::default();
        files::read(directory, HISTORY, |line| {
            let head = Head::of(line);
            match &*head.is {
                "recording" if open.contains(head.incident()) => {
                    of_open.push(line.to_vec(), MAX_REPEATED_BYTES)
                }
                "succeeded" if !is_milestone(&head.event.operation) => {}
                _ => history.push(line.to_vec(), MAX_REPEATED_BYTES),
            }
        });
        files::read(directory, FORMATS, |line| formats.push(line.to_vec(), MAX_REPEATED_BYTES));
        for line in [formats, history, of_open].into_iter().flat_map(|tail| tail.0) {
            let Some(line) = line::decode(&line) else { continue };
            let (mountscope_journal, boot) = (line.mountscope_journal, line.boot.clone());
            if let Some(entry) = self.allowed(line) {
                log.send(line::encode(&Line {
                    mountscope_journal,
                    boot,
                    minimal: self.is_minimal,
                    entry,
                }));
            }
        }
    }
}
