//! The names of files that plugins' helpers have lately printed, so that they are withheld also where
//! a script or the plugin repeats them. Only their hashes are kept.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use mountscope_core::ids::ProcessId;
use mountscope_core::time::Moment;

use crate::redact::{Redactor, files};

const MAX_NAMES: usize = 16 << 10;
/// A plugin logs a helper's output within this time of it.
const REPEATED_WITHIN: Duration = Duration::from_secs(30);
/// Longer than a line of a plugin's log waits to be shown.
const LIFETIME: Duration = Duration::from_mins(4);

/// The plugin behind a text, and when the text was written.
pub type Origin = (Option<ProcessId>, Moment);

#[derive(Default)]
pub struct Listings {
    hasher: RandomState,
    /// When each was last printed.
    names: HashMap<u64, Moment>,
    /// When each plugin last got a listing that is not known whole.
    cut_off: HashMap<Option<ProcessId>, Moment>,
}

impl Listings {
    pub fn add(&mut self, (plugin, at): Origin, listing: &str, is_whole: bool) {
        // A script may print a path's last part alone.
        let names = files::names(listing).flat_map(|word| [word, last_part(word)]);
        let mut is_whole = is_whole;
        for name in names {
            let hash = self.hasher.hash_one((plugin, name));
            if self.names.len() < MAX_NAMES || self.names.contains_key(&hash) {
                self.names.insert(hash, at);
            } else {
                is_whole = false;
            }
        }
        if !is_whole {
            self.cut_off.insert(plugin, at);
        }
    }

    pub fn remove_from(&self, text: &str, (plugin, at): Origin, redactor: &Redactor) -> String {
        if self.names.is_empty() {
            return text.to_owned();
        }
        let is_listed = |name: &str| {
            let printed = self.names.get(&self.hasher.hash_one((plugin, name)));
            printed.is_some_and(|printed| at <= *printed + REPEATED_WITHIN)
        };
        files::without_words(text, |word| {
            // As in `output:name`.
            let is_name = word.split(':').any(is_listed) || is_listed(last_part(word));
            (is_name || is_listed(word)) && !redactor.is_no_tenants_file(word)
        })
    }

    /// Whether any word of a text from then may be a file's name.
    pub fn is_cut_off(&self, (plugin, at): Origin) -> bool {
        self.cut_off.get(&plugin).is_some_and(|printed| at <= *printed + REPEATED_WITHIN)
    }

    pub fn sweep(&mut self, now: Moment) {
        self.names.retain(|_, printed| now - *printed < LIFETIME);
        self.names.shrink_to(self.names.len() * 2);
        self.cut_off.retain(|_, printed| now - *printed < LIFETIME);
    }
}

fn last_part(path: &str) -> &str {
    mountscope_core::paths::file_name(path.trim_end_matches('/'))
}
