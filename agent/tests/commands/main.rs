//! The commands that need no privileges, and the docs' agreement with the code.

mod connecting;
mod docs;
mod inputs;
mod split_lines;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn page(name: &str) -> String {
    fs::read_to_string(in_repository(name)).unwrap()
}

fn sample() -> String {
    page("examples/founding-failures.recording")
}

fn mountscope(args: &[&str], input: impl AsRef<[u8]>) -> Output {
    feed(program().args(args), input.as_ref())
}

fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mountscope"));
    command.env_clear();
    command
}

fn feed(command: &mut Command, input: &[u8]) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that refuses its input does not read all of it.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn replay(recording: &str) -> Output {
    mountscope(&["replay", "-", "--output", "json"], recording)
}

fn verdicts(output: &Output) -> Vec<String> {
    let verdict = |line| {
        serde_json::from_str::<mountscope::api::Event>(line)
            .map(|event| format!("{} {}", event.kind, event.cause))
    };
    text(&output.stdout).lines().map(|line| verdict(line).unwrap()).collect()
}

#[track_caller]
fn assert_refused(output: &Output, code: i32, complaint: &str) {
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    assert!(text(&output.stderr).contains(complaint), "{output:?}");
}

#[test]
fn a_recording_with_an_impossible_time_or_threshold_is_refused() {
    let endless = format!("{}{{\"at\":{},\"is\":\"tick\"}}\n", sample(), u64::MAX);
    let (threshold, huge) =
        (r#""stall_after":{"secs":"#, r#""stall_after":{"secs":18446744073709551"#);
    for recording in [endless, sample().replacen(threshold, huge, 1)] {
        assert_refused(&replay(&recording), 1, "over a century");
    }
}

#[test]
fn a_recording_in_format_1_replays_whole() {
    let output = replay(&sample());
    assert!(output.status.success(), "{output:?}");
    insta::assert_debug_snapshot!(verdicts(&output));
}

#[test]
fn explain_shows_the_verdict_the_advice_and_the_timeline() {
    let events = replay(&sample()).stdout;
    let line = text(&events).lines().find(|line| line.contains("partitioned_device")).unwrap();
    let id = serde_json::from_str::<mountscope::api::Event>(line).unwrap().volume.unwrap().id;
    let with_log =
        format!("2026-12-25T08:59:12Z  INFO ready\n2026-12-25T08:59:13Z stdout F {line}\n");
    let page = mountscope(&["explain", &id, "--from", "-"], &with_log).stdout;
    insta::assert_snapshot!(text(&page));
}

#[test]
fn a_resolved_incident_is_explained_with_the_summary_that_its_advice_is_for() {
    let lines = r#"{"schema":1,"incident":"i","kind":"stalled","summary":"Held.","advice":"Free it.","volume":{"id":"v"}}
{"schema":1,"incident":"i","kind":"resolved","summary":"Resolved. It was: Not asked for.","volume":{"id":"v"}}"#;
    let page = mountscope(&["explain", "v", "--from", "-"], lines).stdout;
    assert!(text(&page).contains("It was: Held.") && text(&page).contains("Free it."));
}

#[test]
fn why_tells_the_decisions_and_leaves_the_events_as_they_are() {
    let output = mountscope(&["replay", "-", "--why", "--output", "json"], sample());
    assert_eq!(output.stdout, replay(&sample()).stdout);
    for decision in
        ["belongs to its call: it names the call's path", "rule for partitioned_device matches"]
    {
        assert!(text(&output.stderr).contains(decision), "{}", text(&output.stderr));
    }
    assert_eq!(text(&replay(&sample()).stderr), "");
}

#[test]
fn the_last_of_a_repeated_flag_counts() {
    let output = mountscope(&["replay", "-", "--output", "text", "-o", "json"], sample());
    assert_eq!(output.stdout, replay(&sample()).stdout);
}

#[test]
fn a_recording_cut_in_any_line_gives_the_events_before_the_cut() {
    let (whole, all) = (sample(), verdicts(&replay(&sample())));
    let line_ends: Vec<usize> = whole.match_indices('\n').map(|(at, _)| at).collect();
    for end in line_ends.into_iter().step_by(23) {
        let output = replay(&whole[..end - 2]);
        assert_refused(&output, 1, "cut off");
        assert!(all.starts_with(&verdicts(&output)));
    }
}

#[test]
fn a_recording_whose_steps_are_their_own_parents_still_ends() {
    let own_parent = |line: &str| {
        let mut observation: serde_json::Value = serde_json::from_str(line).unwrap();
        if observation["is"] == "step_began" {
            observation["parent"] = observation["step"].clone();
        }
        format!("{observation}\n")
    };
    let output = replay(&sample().lines().map(own_parent).collect::<String>());
    assert!(verdicts(&output).contains(&"failed partitioned_device".to_owned()), "{output:?}");
}

#[test]
fn what_is_not_a_recording_of_a_known_format_is_refused_by_name() {
    assert_refused(&replay(""), 1, "empty");
    assert_refused(&replay("{\"schema\":1}\n"), 1, "not a mountscope recording");
    assert_refused(&replay(&sample().replacen(":1,", ":7,", 1)), 1, "format 7");
    let damaged = replay(&sample().replacen('\n', "\n{\"at\":\n", 1));
    assert_refused(&damaged, 1, "line 2 is damaged");
    assert_eq!(verdicts(&damaged), verdicts(&replay(&sample())));
}

#[test]
fn a_bad_flag_is_a_usage_error_that_names_it() {
    for (flag, value) in [
        ("--stall-after", "soon"),
        ("--listen", "port 80"),
        ("--socket", "/run/["),
        ("--exclude-driver", "a b"),
    ] {
        assert_refused(&mountscope(&["run", flag, value], ""), 2, flag);
    }
}

#[test]
fn a_damaged_kubeconfig_is_refused_without_quoting_its_token() {
    let kubeconfig = "users:\n- name: me\n  user:\n    token: hunter2-hunter2\n   oops: [\n";
    let output =
        mountscope(&["drain-check", "--node", "n", "--kubeconfig", "/dev/stdin"], kubeconfig);
    assert_refused(&output, 3, "cannot use the kubeconfig /dev/stdin");
    assert!(!text(&output.stderr).contains("hunter2"), "{output:?}");
}
