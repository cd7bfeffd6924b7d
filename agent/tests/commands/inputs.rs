//! Files and flags as people bring them.

use std::io::Write;
use std::os::unix::process::CommandExt;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::{assert_refused, feed, mountscope, program, replay, sample, text};

fn events() -> [Value; 2] {
    [("failed", "09:00"), ("resolved", "09:05")].map(|(kind, time)| {
        json!({
            "schema": 1, "time": format!("2027-01-31T{time}:00.000Z"), "incident": "i", "kind": kind,
            "cause": "device_missing", "summary": "No \"disk\" {é}.", "advice": "Attach it.", "volume": {"id": "v"},
        })
    })
}

fn lines(line: impl Fn(&Value) -> String) -> String {
    events().iter().map(|event| line(event) + "\n").collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_log_gives_the_same_answer_however_it_was_exported() {
    let explain = |log: &[u8]| mountscope(&["explain", "v", "--from", "-"], log);
    let plain = lines(Value::to_string);
    let expected = explain(plain.as_bytes());
    assert!(text(&expected.stdout).starts_with("RESOLVED device_missing"), "{expected:?}");
    let texts = [
        ("newest first", plain.lines().rev().flat_map(|line| [line, "\n"]).collect()),
        ("logcli", lines(|own| format!("2027-01-31T09:00:00Z {{app=\"mountscope\"}} {own}"))),
        ("logcli's jsonl", lines(|own| json!({"labels": {}, "line": own.to_string()}).to_string())),
        ("journalctl", lines(|own| json!({"_PID": "7", "MESSAGE": own.to_string()}).to_string())),
        (
            "journalctl's bytes",
            lines(|own| json!({"MESSAGE": own.to_string().into_bytes()}).to_string()),
        ),
        ("jsonPayload", format!("{:#}", json!(events().map(|own| json!({"jsonPayload": own}))))),
        ("an array", json!(events()).to_string()),
        ("indented", lines(|own| format!("{own:#}"))),
        ("Windows", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
    ];
    let binary = [("gzip", gzip(&plain)), ("UTF-16", utf16(&plain))];
    for (form, log) in texts.map(|(form, log)| (form, log.into_bytes())).into_iter().chain(binary) {
        assert_eq!(explain(&log), expected, "{form}");
    }
}

#[test]
fn times_with_an_offset_are_the_instants_that_they_name() {
    let explain = |[began, ended]: [&str; 2], since: &str| {
        let [mut failed, mut resolved] = events();
        (failed["time"], failed["since"]) = (json!(began), json!(began));
        (resolved["time"], resolved["since"]) = (json!(ended), json!(began));
        mountscope(&["explain", "v", "--from=-", since], format!("{failed}\n{resolved}\n"))
    };
    let in_utc = ["2027-01-31T09:00:00.000Z", "2027-01-31T09:05:00.000Z"];
    let (before, after) = ("--since=2027-01-31T10:04:00+01:00", "--since=2027-01-31T09:06:00Z");
    let page = explain(in_utc, before).stdout;
    assert!(text(&page).starts_with("RESOLVED") && text(&page).contains("09:00:00 UTC"));
    for times in [
        ["2027-01-31T14:30:00+05:30", "2027-01-31T01:05:00-08:00"],
        ["2027-01-30 23:00:00.000000-1000", "2027-01-31 11:05:00+02"],
    ] {
        assert_eq!(explain(times, before).stdout, page, "{times:?}");
        assert_eq!(explain(times, after).stdout, explain(in_utc, after).stdout, "{times:?}");
    }
}

#[test]
fn what_is_no_log_is_refused_by_name() {
    let explain = |log: &[u8]| mountscope(&["explain", "v", "--from", "-"], log);
    assert_refused(&explain(&vec![b'x'; 20 << 20]), 1, "not a log");
    assert_refused(&explain(b"ready\n"), 1, "no events");
    assert_refused(&explain(sample().as_bytes()), 1, "is a recording");
}

#[test]
fn a_recording_replays_however_it_was_saved() {
    let (plain, expected) = (sample(), replay(&sample()));
    let texts = [format!("\u{feff}{plain}"), format!("\n{plain}\n\n"), plain.replace('\n', "\r\n")];
    for saved in texts.map(String::into_bytes).into_iter().chain([gzip(&plain), utf16(&plain)]) {
        assert_eq!(mountscope(&["replay", "-", "-o", "json"], saved), expected);
    }
}

#[test]
fn empty_variables_capitals_and_trailing_commas_are_taken_as_meant() {
    for output in ["", "JSON"] {
        let mut command = program();
        command.args(["replay", "-"]).env("MOUNTSCOPE_OUTPUT", output);
        assert_eq!(feed(&mut command, sample().as_bytes()), replay(&sample()));
    }
    // The missing file ends `run` once its flags have been taken.
    let mut run = program();
    run.args(["run", "--kubernetes=OFF", "--exclude-driver=a.example.org,", "--signatures=/none"]);
    run.envs([
        ("MOUNTSCOPE_STALL_AFTER", ""),
        ("MOUNTSCOPE_LISTEN", " "),
        ("MOUNTSCOPE_SOCKET", "/none.sock,"),
    ]);
    assert_refused(&feed(&mut run, b""), 1, "cannot read /none");
}

#[test]
fn it_completes_its_commands_and_knows_when_kubectl_runs_it() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(text(&mountscope(&["completion", shell], "").stdout).contains("all-namespaces"));
    }
    let help = feed(program().arg0("/opt/kubectl-mountscope").arg("--help"), b"");
    assert!(text(&help.stdout).contains("Usage: kubectl mountscope"), "{help:?}");
}

#[test]
fn a_flag_that_cannot_do_what_was_meant_is_pointed_out() {
    let notes = |name: &str, flag: &str| {
        let output = mountscope(&["explain", name, flag, "--from=-"], lines(Value::to_string));
        text(&output.stderr).to_owned()
    };
    assert!(notes("v", "--since=2999-01-01").contains("is in the future"));
    assert!(!notes("v", "--since=1s").contains("future"));
    assert!(notes("shop/web", "-nbank").contains("-n bank is not used"));
    assert!(!notes("shop/web", "-nshop").contains("not used"));
}
