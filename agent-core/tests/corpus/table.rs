//! The table of what each recording must report, and the comparison with it.
//!
//! docs/maintainers/testing.md has the notation.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use mountscope_core::api::Event;
use mountscope_core::input::recording::MAGIC;
use mountscope_core::replay;

/// By way of the workspace's root, because the agent's tests use this file too.
pub const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../agent-core/tests/corpus");

/// Each recording's text, by `TIER/SCENARIO`.
pub static RECORDINGS: LazyLock<BTreeMap<String, String>> = LazyLock::new(read_recordings);
/// By the same names.
pub static ROWS: LazyLock<BTreeMap<String, Row>> = LazyLock::new(read_rows);

#[derive(Default)]
pub struct Row {
    pub name: String,
    pub lines: usize,
    pub incidents: Vec<String>,
    /// Each is `CAUSE gives OTHERS`.
    pub excerpts: Vec<String>,
    /// The methods of calls that are open at the recording's end, and are not reported as stalled.
    pub unanswered: Vec<String>,
}

pub fn file_names(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn read_recordings() -> BTreeMap<String, String> {
    let mut recordings = BTreeMap::new();
    for tier in file_names(CORPUS) {
        let directory = Path::new(CORPUS).join(&tier);
        if !directory.is_dir() {
            continue;
        }
        for file in file_names(&directory) {
            if let Some(scenario) = file.strip_suffix(".recording") {
                let text = fs::read_to_string(directory.join(&file)).unwrap();
                recordings.insert(format!("{tier}/{scenario}"), text);
            }
        }
    }
    assert!(!recordings.is_empty(), "no recordings in {CORPUS}");
    recordings
}

fn read_rows() -> BTreeMap<String, Row> {
    let mut rows = BTreeMap::new();
    for file in file_names(CORPUS) {
        let Some(tier) = file.strip_suffix(".txt") else { continue };
        let text = fs::read_to_string(Path::new(CORPUS).join(&file)).unwrap();
        let mut name = String::new();
        for (line, number) in text.lines().zip(1..) {
            let content = line.trim();
            if content.is_empty() || content.starts_with('#') {
                continue;
            }
            if line.starts_with(' ') {
                let added = rows.get_mut(&name).and_then(|row| add_note(row, content));
                assert!(added.is_some(), "{file}:{number}: not `KIND: WHAT, because WHY`: {line}");
                continue;
            }
            let Some((scenario, row)) = parse_row(content) else {
                panic!("{file}:{number}: not `SCENARIO | LINES | INCIDENTS`: {line}");
            };
            name = format!("{tier}/{scenario}");
            let earlier = rows.insert(name.clone(), Row { name: name.clone(), ..row });
            assert!(earlier.is_none(), "{file}:{number}: a second row for {scenario}");
        }
    }
    rows
}

fn parse_row(line: &str) -> Option<(&str, Row)> {
    let (scenario, rest) = line.split_once(" | ")?;
    let (lines, list) = rest.split_once(" | ")?;
    let mut row = Row { lines: lines.parse().ok()?, ..Row::default() };
    if list != "nothing" {
        for item in list.split("; ") {
            let (count, incident) = match item.split_once(" * ") {
                Some((count, incident)) => (count.parse().ok()?, incident),
                None => (1, item),
            };
            row.incidents.extend(vec![incident.to_owned(); count]);
        }
    }
    Some((scenario, row))
}

fn add_note(row: &mut Row, note: &str) -> Option<()> {
    let (expectation, _reason) = note.split_once(", because ")?;
    match expectation.split_once(": ")? {
        ("excerpt", outcome) => row.excerpts.push(outcome.to_owned()),
        ("unanswered", method) => row.unanswered.push(method.to_owned()),
        _ => return None,
    }
    Some(())
}

/// A recording's text for each run of the agent.
pub fn runs(recording: &str) -> Vec<String> {
    let mut runs = Vec::<String>::new();
    for line in recording.split_inclusive('\n') {
        match runs.last_mut() {
            Some(run) if !line.as_bytes().starts_with(MAGIC) => run.push_str(line),
            _ => runs.push(line.to_owned()),
        }
    }
    runs
}

/// Each incident's life, in the table's notation. A fault in the recording is listed like one.
pub fn incidents(recording: &str, mut on_event: impl FnMut(&Event)) -> Vec<String> {
    #[derive(Default)]
    struct Life {
        states: Vec<String>,
        last_run: usize,
        is_open: bool,
    }
    let mut lives = BTreeMap::<String, Life>::new();
    let mut listed = Vec::new();
    for (run, text) in runs(recording).iter().enumerate() {
        let replayed = replay::replay(text.as_bytes(), |event| {
            on_event(&event);
            let life = lives.entry(event.incident.clone()).or_default();
            if life.last_run != run && !life.states.is_empty() {
                life.states.push("restart".to_owned());
            }
            life.last_run = run;
            life.is_open = event.kind != "resolved";
            life.states.push(state(&event));
        });
        if let Err(fault) = replayed {
            listed.push(format!("({fault})"));
        }
    }
    for mut life in lives.into_values() {
        // Reminders repeat a state.
        life.states.dedup();
        if life.is_open {
            life.states.push("open".to_owned());
        }
        listed.push(life.states.join(" > "));
    }
    listed
}

fn state(event: &Event) -> String {
    let Event { kind, cause, confidence, reason, .. } = event;
    match kind.as_str() {
        "resolved" => reason.clone(),
        "failed" => format!("{cause} {confidence}"),
        _ => format!("{kind} {cause} {confidence}"),
    }
}

/// Every recording, after `change`, must report what its row says.
pub fn assert_holds(change: impl Fn(&str) -> String) {
    assert_rows(|row, recording| (row.incidents.clone(), incidents(&change(recording), |_| {})));
}

/// `compare` gives what is expected and what is got, in any order. All that differ are printed.
pub fn assert_rows(mut compare: impl FnMut(&Row, &str) -> (Vec<String>, Vec<String>)) {
    let (mut report, mut wrong) = (String::new(), 0);
    for (name, recording) in RECORDINGS.iter() {
        let Some(row) = ROWS.get(name) else { continue };
        let (expected, got) = compare(row, recording);
        let (missing, surplus) = (without(&expected, &got), without(&got, &expected));
        if missing.is_empty() && surplus.is_empty() {
            continue;
        }
        wrong += 1;
        let agreed = expected.len() - missing.len();
        let remark = if agreed > 0 { format!(" (beside {agreed} as expected)") } else { "".into() };
        writeln!(report, "{name}{remark}").unwrap();
        writeln!(report, "  expected {}\n  got      {}", list(&missing), list(&surplus)).unwrap();
    }
    assert!(wrong == 0, "{wrong} of {} recordings differ:\n{report}", RECORDINGS.len());
}

/// Each of `others` takes one equal item away.
fn without(items: &[String], others: &[String]) -> Vec<String> {
    let mut left = items.to_vec();
    for other in others {
        if let Some(index) = left.iter().position(|item| item == other) {
            left.remove(index);
        }
    }
    left.sort();
    left
}

fn list(sorted: &[String]) -> String {
    if sorted.is_empty() {
        return "nothing".to_owned();
    }
    let counted = sorted.chunk_by(String::eq).map(|same| match same.len() {
        1 => same[0].clone(),
        count => format!("{count} * {}", same[0]),
    });
    counted.collect::<Vec<_>>().join("; ")
}
