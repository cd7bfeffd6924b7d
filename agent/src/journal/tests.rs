use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use mountscope_core::engine::Engine;
use mountscope_core::input::journal::Recording;
use mountscope_core::input::observation::{Settings, Stamped};
use mountscope_core::output::Output;
use mountscope_core::replay::replay;
use mountscope_core::time::Moment;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::files::{FORMATS, HISTORY, INCIDENTS};
use super::*;
use crate::report::json;

/// What the plugin logged in the released journal, where it is not masked.
const KEY: &str = "h7Qx2LmZ9vKd4RtB8wYc1NfJ6sGp3AeU";

fn entry(is: &str, incident: &str, sequence: u64, bytes: usize) -> Entry {
    let key = json!({"driver": "d", "volume": incident, "operation": "stage", "workload": ""});
    let steps = [json!({"output": "é".repeat(bytes / 2)})];
    let event = json!({"incident": incident, "sequence": sequence, "steps": steps});
    serde_json::from_value(
        json!({"is": is, "event": event, "key": key, "for_tenant": "", "scope": {}}),
    )
    .unwrap()
}

fn line(is: &str, incident: &str, sequence: u64, bytes: usize) -> Vec<u8> {
    let entry = entry(is, incident, sequence, bytes);
    line::encode(&Line { mountscope_journal: FORMAT, boot: "b".into(), minimal: false, entry })
}

/// Each open incident as `ID@SEQUENCE`, and how many lines are damaged.
fn reopen(directory: &TempDir) -> (String, u64) {
    let (files, recovered) = Files::open(directory.path()).unwrap();
    let events = files.open_incidents().filter_map(|line| line.entry.event().cloned());
    let open: Vec<_> =
        events.map(|event| format!("{}@{}", event.incident, event.sequence)).collect();
    (open.join(" "), recovered.damaged_lines)
}

fn open(directory: &TempDir, log: Option<Spool>, is_minimal: bool) -> Journal {
    Journal::open(Some(directory.path().into()), log, is_minimal, Arc::default(), Arc::default())
}

fn close(mut journal: Journal) {
    journal.close(Instant::now() + Duration::from_mins(1));
}

/// The events of an engine that starts from the journal, on a clock that is at 1970.
fn resume(journal: &mut Journal) -> Vec<api::Event> {
    let mut engine = Engine::new(Settings::new("n".into(), Duration::from_secs(30), false));
    for what in journal.restored.drain(..) {
        let recorded = json::line(&Stamped { at: Moment(1), what });
        engine.handle(serde_json::from_str(&recorded).unwrap());
    }
    let of_event = |output| match output {
        Output::Event { event, .. } => Some(*event),
        _ => None,
    };
    engine.outputs().into_iter().filter_map(of_event).collect()
}

fn released_journal() -> TempDir {
    let directory = tempdir().unwrap();
    for (name, _) in [INCIDENTS, HISTORY, FORMATS] {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released-journal");
        fs::copy(fixture.join(name), directory.path().join(name)).unwrap();
    }
    directory
}

#[test]
fn any_flipped_bit_is_noticed_and_costs_only_its_line() {
    let directory = tempdir().unwrap();
    let (first, hit) = (line("open", "a", 1, 2), line("open", "a", 2, 2));
    for (after, expected) in [(Vec::new(), "a@1"), (line("open", "b", 3, 2), "a@1 b@3")] {
        for bit in 0..hit.len() * 8 {
            let mut damaged = hit.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let bytes = [&first[..], &damaged, &after].concat();
            fs::write(directory.path().join(INCIDENTS.0), bytes).unwrap();
            let (open, damaged_lines) = reopen(&directory);
            // A byte that turns into a line break leaves two.
            assert!(open == expected && (1..=2).contains(&damaged_lines), "{bit}: {open}");
        }
    }
}

#[test]
fn a_line_that_is_cut_off_anywhere_is_no_damage_then_or_later() {
    let directory = tempdir().unwrap();
    let (first, cut) = (line("open", "a", 1, 2), line("open", "b", 2, 2));
    for len in 0..cut.len() {
        fs::write(directory.path().join(INCIDENTS.0), [&first, &cut[..len]].concat()).unwrap();
        let (mut files, recovered) = Files::open(directory.path()).unwrap();
        files.save_open("c", &line("open", "c", 3, 2)).unwrap();
        drop(files);
        assert_eq!((recovered.damaged_lines, reopen(&directory)), (0, ("a@1 c@3".into(), 0)));
    }
}

#[test]
fn an_incident_whose_end_is_damaged_stays_resolved_unless_it_opened_again() {
    let directory = tempdir().unwrap();
    let journal = open(&directory, None, false);
    journal.keep(entry("resolved", "a", 2, 2));
    journal.keep(entry("resolved", "b", 3, 2));
    close(journal);
    let lines = [line("open", "a", 1, 2), b"\0\n".into(), line("open", "b", 4, 2)];
    fs::write(directory.path().join(INCIDENTS.0), lines.concat()).unwrap();
    assert_eq!(reopen(&directory), ("b@4".into(), 1));
    close(open(&directory, None, false));
    assert_eq!(reopen(&directory), ("b@4".into(), 0));
}

#[test]
fn a_burst_of_ends_and_new_beginnings_leaves_each_incident_as_it_was_last() {
    let directory = tempdir().unwrap();
    let journal = open(&directory, None, false);
    for (is, sequence) in [("open", 1), ("resolved", 2)] {
        (0..300).for_each(|id| journal.keep(entry(is, &id.to_string(), sequence, 8000)));
    }
    journal.keep(entry("open", "299", 3, 2));
    close(journal);
    assert_eq!(reopen(&directory), ("299@3".into(), 0));
}

#[test]
fn the_sequence_rises_across_a_restart_with_the_clock_set_back() {
    const LATE: u64 = 1 << 60;
    let saves: [fn(&mut Journal); 2] = [
        |journal| journal.keep(entry("resolved", "a", LATE, 2)),
        |journal| journal.keep_sequence(LATE),
    ];
    for save in saves {
        let directory = released_journal();
        let mut journal = open(&directory, None, false);
        save(&mut journal);
        close(journal);
        // This has the next agent rewrite the file.
        let file = directory.path().join(INCIDENTS.0);
        fs::write(&file, [b"\0\n".into(), fs::read(&file).unwrap()].concat()).unwrap();
        for _ in 0..2 {
            let mut journal = open(&directory, None, false);
            let events = resume(&mut journal);
            assert!(events[0].sequence > LATE, "{:?}", events[0]);
            close(journal);
        }
    }
}

#[test]
fn a_journal_without_checksums_opens_whole() {
    let directory = released_journal();
    for (name, _) in [INCIDENTS, HISTORY, FORMATS] {
        let text = fs::read_to_string(directory.path().join(name)).unwrap();
        text.lines().for_each(|line| assert!(line::decode(line.as_bytes()).is_some(), "{line}"));
    }
    assert_eq!(reopen(&directory).1, 0);
    let mut journal = open(&directory, None, false);
    let mut events = resume(&mut journal);
    events.retain(|event| event.kind != "resolved");
    let causes: BTreeSet<_> = events.iter().map(|event| &*event.cause).collect();
    let expected = [
        "duplicate_uuid",
        "formatted_after_failed_probe",
        "mount_missing",
        "plugin_error",
        "target_busy",
    ];
    assert_eq!(causes, expected.into());
    for event in &events {
        let recordings = journal.past.recordings(&[event.incident.clone()].into());
        let recording: Recording = serde_json::from_str(&recordings[0]).unwrap();
        let (lines, mut replayed) =
            (String::from_iter(recording.lines.iter().map(json::line)), Vec::new());
        replay(lines.as_bytes(), |event| replayed.push(event.cause)).unwrap();
        assert!(replayed.contains(&event.cause), "{}: {replayed:?}", event.cause);
    }

    let (gone, mended) = (journal.past.events("shop/gone-0"), journal.past.events("shop/mended-0"));
    for operation in ["format", "publish", "unpublish"] {
        assert!(gone.0.iter().any(|event| event.operation == operation), "{gone:#?}");
    }
    assert!(mended.0.iter().any(|event| event.reason == "succeeded"), "{mended:#?}");
    for event in events.iter().chain(&mended.0).filter(|event| !event.cause.is_empty()) {
        assert!(event.advice.starts_with(&format!("See {} on the Causes", event.cause)));
        assert!(!event.summary.is_empty());
        assert_eq!(event.steps.is_empty(), event.cause == "mount_missing", "{event:#?}");
        // Ids and paths look generated too.
        assert_eq!(event.summary.contains("<redacted>"), event.cause == "plugin_error");
    }
}

#[test]
fn what_an_earlier_release_did_not_mask_is_not_shown_again() {
    for (is_minimal, expected) in [(false, true), (true, false)] {
        let (directory, file) = (released_journal(), tempfile::NamedTempFile::new().unwrap());
        for (name, _) in [INCIDENTS, HISTORY] {
            assert!(fs::read_to_string(directory.path().join(name)).unwrap().contains(KEY));
        }
        let log = Spool::new(file.reopen().unwrap(), usize::MAX, drop);
        let mut journal = open(&directory, Some(log.clone()), is_minimal);
        log.drain(Instant::now() + Duration::from_mins(1));
        for shown in [json::line(&resume(&mut journal)), fs::read_to_string(file).unwrap()] {
            assert!(!shown.is_empty() && !shown.contains(KEY), "{shown}");
            assert_eq!(shown.contains("login as admin with <redacted> was refused"), expected);
            assert_eq!(shown.contains("login as admin"), expected);
        }
    }
}

#[test]
fn it_stays_within_64_mib_and_keeps_the_oldest_open_incident() {
    let directory = tempdir().unwrap();
    let (mut files, _) = Files::open(directory.path()).unwrap();
    files.save_open("a", &line("open", "a", 1, 2)).unwrap();
    let [open, resolved, formatted] =
        ["open", "resolved", "formatted"].map(|is| line(is, "b", 2, 900_000));
    for round in 0..40 {
        files.save_open("b", &open).unwrap();
        files.save_end("b", &resolved);
        files.save_history(&resolved).unwrap();
        if round < 12 {
            files.save_format(&formatted).unwrap();
        }
    }
    drop(files);
    let sizes =
        fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!((16 << 20..=42 << 20).contains(&sizes.sum::<u64>()));
    assert_eq!(reopen(&directory), ("a@1".into(), 0));
}

#[test]
fn many_open_incidents_are_all_kept_by_dropping_steps() {
    let directory = tempdir().unwrap();
    let (mut files, _) = Files::open(directory.path()).unwrap();
    for id in (0..40).map(|number| number.to_string()) {
        assert!(files.save_open(&id, &line("open", &id, 1, 200_000)).unwrap());
    }
    drop(files);
    assert_eq!(reopen(&directory).0.matches('@').count(), 40);
}

#[test]
fn a_second_agent_is_refused_and_nobody_else_can_read() {
    let directory = tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let _first = Files::open(directory.path()).unwrap();
    let second = Files::open(directory.path());
    assert!(second.is_err_and(|error| error.to_string().contains("another agent")));
    for path in [directory.path().to_owned(), directory.path().join(HISTORY.0)] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
}
