//! A snapshot for each tier, with each summary and each step of a remedy under the first recording that gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use mountscope_core::api::Event;
use mountscope_core::scripted::safeguards::assert_safe;
use regex::Regex;

/// Ids, devices and durations would make every sentence a new one.
static NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9a-f]*[0-9][0-9a-f.-]*").unwrap());

static PATHS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"/\S*/(pods|plugins)/\S+").unwrap());

#[derive(Default)]
pub struct Wording(BTreeMap<String, Page>);

#[derive(Default)]
struct Page {
    text: String,
    last_recording: String,
    shown: BTreeSet<String>,
}

impl Wording {
    pub fn add(&mut self, recording: &str, event: &Event) {
        let page = self.0.entry(tier_of(recording).to_owned()).or_default();
        let Event { kind, cause, reason, summary, remedy, .. } = event;
        if kind == "resolved" {
            // The rest of its summary repeats the incident's.
            page.add_once(recording, reason.clone(), &format!("{reason} summary: {summary}"));
            return;
        }
        // An incident from an older release's journal has only that release's advice.
        if !remedy.is_empty() {
            assert_safe(event);
        }
        let steps = remedy
            .iter()
            .map(|step| format!("{} step: {} {}", step.effect, step.text, step.command));
        for line in std::iter::once(format!("{cause} summary: {summary}")).chain(steps) {
            let line = line.trim_end();
            page.add_once(
                recording,
                NUMBERS.replace_all(&PATHS.replace_all(line, "/"), "#").into_owned(),
                line,
            );
        }
    }

    pub fn assert_unchanged(self) {
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            for (tier, page) in self.0 {
                insta::assert_snapshot!(tier, page.text);
            }
        });
    }
}

impl Page {
    fn add_once(&mut self, recording: &str, key: String, line: &str) {
        if !self.shown.insert(key) {
            return;
        }
        if self.last_recording != recording {
            self.last_recording = recording.to_owned();
            self.text += &format!("{recording}\n");
        }
        self.text += &format!("  {line}\n");
    }
}

fn tier_of(recording: &str) -> &str {
    recording.split_once('/').unwrap().0
}

/// The name of the file that has this recording's wording.
pub fn snapshot_of(recording: &str) -> String {
    format!("{}.snap", tier_of(recording))
}
