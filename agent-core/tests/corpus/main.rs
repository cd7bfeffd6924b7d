//! Recordings of the scenarios on a real kernel, cluster and Nomad, and what each must report.
//! A recording is never made again, as it stands for those that users have stored.

mod installations;
mod signals;
mod table;
mod views;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use mountscope_core::api::Event;
use mountscope_core::engine::Engine;
use mountscope_core::input::journal::Entry;
use mountscope_core::input::observation::{Observation, Stamped};
use mountscope_core::output::Output;
use mountscope_core::replay;

use self::table::{CORPUS, RECORDINGS, ROWS};
use self::wording::Wording;

fn replay(recording: &str) -> Vec<Event> {
    let mut events = Vec::new();
    replay::replay(recording.as_bytes(), |event| events.push(event)).unwrap();
    events
}

/// Changes the observations whose lines have `marker`. Parsing the others too would be slow.
fn rewrite(recording: &str, marker: &str, change: impl Fn(&mut Stamped)) -> String {
    let mut rewritten = String::new();
    for line in recording.lines() {
        if line.contains(marker)
            && let Ok(mut observation) = serde_json::from_str(line)
        {
            change(&mut observation);
            rewritten += &serde_json::to_string(&observation).unwrap();
        } else {
            rewritten += line;
        }
        rewritten.push('\n');
    }
    rewritten
}

/// In this order, so that no snapshot is accepted while a verdict is wrong.
#[test]
fn the_table_holds_and_the_wording_is_unchanged() {
    let mut wording = Wording::default();
    table::assert_rows(|row, recording| {
        let incidents = table::incidents(recording, |event| wording.add(&row.name, event));
        (row.incidents.clone(), incidents)
    });
    wording.assert_unchanged();
}

#[test]
fn the_table_holds_with_signals_derived_afresh() {
    table::assert_holds(signals::derived_afresh);
}

/// As if the release that recorded had asked a millisecond sooner than this one does.
#[test]
fn the_table_holds_when_answers_were_asked_for_at_other_times() {
    let ask_sooner = |observation: &mut Stamped| {
        if let Observation::Answered { subject, .. } = &mut observation.what {
            subject.asked.0 -= 1_000_000;
        }
    };
    table::assert_holds(|recording| rewrite(recording, r#""asked":"#, ask_sooner));
}

#[test]
fn the_recording_of_an_incident_alone_gives_its_cause() {
    table::assert_rows(|row, recording| (row.excerpts.clone(), excerpts_that_differ(recording)));
}

fn excerpts_that_differ(recording: &str) -> Vec<String> {
    // `mountscope cluster` keeps no journal.
    if recording.contains(r#""settings":{"node":"","#) {
        return Vec::new();
    }
    let with_journal = |settings| {
        let mut engine = Engine::new(settings);
        engine.keep_journal();
        engine
    };
    let (mut causes, mut excerpts) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let take = |output| match output {
        Output::Event { event, is_new_failure: true } => {
            causes.entry(event.incident).or_default().push(event.cause);
        }
        Output::Journal(entry) => {
            if let Entry::Recording(excerpt) = *entry {
                excerpts.push(excerpt);
            }
        }
        _ => {}
    };
    if let Err(fault) = replay::replay_with(recording.as_bytes(), with_journal, take) {
        return vec![format!("({fault})")];
    }

    let mut differences = BTreeSet::new();
    let mut without_excerpt: BTreeSet<String> = causes.values().flatten().cloned().collect();
    for excerpt in excerpts {
        let cause = causes.get_mut(&excerpt.incident).unwrap().remove(0);
        without_excerpt.remove(&cause);
        let text: String = excerpt.lines.iter().map(|line| format!("{line}\n")).collect();
        let found: BTreeSet<String> = replay(&text).into_iter().map(|event| event.cause).collect();
        if found.is_empty() {
            differences.insert(format!("{cause} gives nothing"));
        } else if !found.contains(&cause) {
            differences.insert(format!("{cause} gives {}", Vec::from_iter(found).join(" and ")));
        }
    }
    differences.extend(without_excerpt.iter().map(|cause| format!("{cause} has none")));
    differences.into_iter().collect()
}

/// A recording has no mark at its end. Its length shows a later cut, and an open call an early one.
#[test]
fn no_recording_is_cut_short() {
    table::assert_rows(|row, recording| {
        let mut expected = vec![format!("{} lines", row.lines)];
        let mut got = vec![format!("{} lines", recording.matches('\n').count())];
        let hangs = |life: &&String| life.starts_with("stalled") && life.ends_with("open");
        let unanswered = unanswered_calls(recording);
        let not_reported = unanswered.iter().skip(row.incidents.iter().filter(hangs).count());
        expected.extend(row.unanswered.iter().map(|method| format!("{method} unanswered")));
        got.extend(not_reported.map(|method| format!("{method} unanswered")));
        (expected, got)
    });
}

/// The methods of the calls that the last run leaves open, oldest first.
fn unanswered_calls(recording: &str) -> Vec<String> {
    let last_run = table::runs(recording).pop().unwrap_or_default();
    let mut open = Vec::new();
    for line in last_run.lines().filter(|line| line.contains(r#""is":"call_"#)) {
        match serde_json::from_str(line).map(|observation: Stamped| observation.what) {
            Ok(Observation::CallBegan(began)) => open.push(began),
            Ok(Observation::CallEnded(ended)) => open.retain(|began| began.call != ended.call),
            _ => {}
        }
    }
    open.iter().map(|began| began.method.to_string()).collect()
}

#[test]
fn scenarios_recordings_rows_and_snapshots_go_together() {
    let scenarios = sources_in(&Path::new(CORPUS).join("../../../test-node/tests"));
    let mut strays = Vec::new();
    for (name, recording) in RECORDINGS.iter() {
        if !ROWS.contains_key(name) {
            strays.push(format!("{name} ({} lines) has no row", recording.lines().count()));
        }
        let function = name.rsplit(['/', '-']).next().unwrap();
        if !scenarios.contains(&format!("fn {function}(")) {
            strays.push(format!("{name} has no scenario in test-node/tests"));
        }
    }
    for name in ROWS.keys().filter(|name| !RECORDINGS.contains_key(*name)) {
        strays.push(format!("the row of {name} has no recording"));
    }
    let snapshots: BTreeSet<String> =
        RECORDINGS.keys().map(|name| wording::snapshot_of(name)).collect();
    for file in table::file_names(Path::new(CORPUS).join("snapshots")) {
        if file.ends_with(".snap") && !snapshots.contains(&file) {
            strays.push(format!("the snapshot {file} has no recording"));
        }
    }
    assert!(strays.is_empty(), "\n{}", strays.join("\n"));
}

fn sources_in(path: &Path) -> String {
    if path.is_dir() {
        return table::file_names(path).iter().map(|name| sources_in(&path.join(name))).collect();
    }
    fs::read_to_string(path).unwrap_or_default()
}
