//! The runbook, and the chart's and the dashboard's lists, are what the causes' files say.
//! `cargo xtask render` runs this with `MOUNTSCOPE_RENDER` set, which writes them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use mountscope_core::causes::{self, Definition};
use regex::{Captures, Regex};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The pattern's groups `before` and `after` are what surrounds each generated part.
#[track_caller]
fn assert_generated(file: &str, pattern: &str, generate: impl Fn(&Captures) -> String) {
    let (path, pattern) = (in_repository(file), Regex::new(pattern).unwrap());
    let committed = fs::read_to_string(&path).unwrap();
    assert!(pattern.is_match(&committed), "{file} has nothing like {pattern}");
    let fresh = pattern.replace_all(&committed, |found: &Captures| {
        format!("{}{}{}", &found["before"], generate(found), &found["after"])
    });
    if env::var_os("MOUNTSCOPE_RENDER").is_some() {
        fs::write(path, &*fresh).unwrap();
    } else {
        assert!(fresh == committed, "{file} is stale: run `cargo xtask render`");
    }
}

fn names(wanted: fn(&Definition) -> bool, separator: &str) -> String {
    causes::all_where(wanted).map(|cause| cause.to_string()).collect::<Vec<_>>().join(separator)
}

/// The `//!` comment of each cause in the folder.
fn entries(folder: &str) -> String {
    let mut entries = String::new();
    for cause in causes::all_where(|_| true) {
        let file = in_repository(&format!("{folder}{cause}.rs"));
        if !file.exists() {
            continue;
        }
        entries += &format!("\n### {cause}\n\n");
        let source = fs::read_to_string(file).unwrap();
        for line in source.lines().map_while(|line| line.strip_prefix("//!")) {
            entries += &format!("{}\n", line.strip_prefix(' ').unwrap_or(line));
        }
    }
    entries
}

#[test]
fn the_runbook_has_the_entries_of_the_files() {
    let chapter = r"(?s)(?<before>these entries from (?<folder>\S+) -->\n).*?(?<after>\n## |\z)";
    assert_generated("docs/causes.md", chapter, |found| entries(&found["folder"]));
}

#[test]
fn the_chart_and_the_dashboard_list_the_causes_that_endanger_data() {
    let list = |_: &Captures| names(|cause| cause.endangers_data, "|");
    let definition = r#"(?<before>define "mountscope.dataCauses" -\}\}\n).*(?<after>\n)"#;
    assert_generated("deploy/chart/templates/_queries.tpl", definition, list);
    let query = r#"(?<before>sum\(mountscope_incidents_open\{cause=~\\")[a-z_|]+(?<after>\\")"#;
    assert_generated("deploy/chart/dashboard.json", query, list);
}

#[test]
fn the_chart_lists_the_quiet_causes() {
    let value = r"(?<before>quietCauses: \[).*(?<after>\])";
    assert_generated("deploy/chart/values.yaml", value, |_| names(|cause| cause.is_quiet, ", "));
}

#[test]
fn the_chart_lists_the_causes_that_never_page() {
    let definition = r#"(?<before>define "mountscope.ticketCauses" -\}\}\n).*(?<after>\n)"#;
    assert_generated("deploy/chart/templates/_queries.tpl", definition, |_| {
        names(|cause| cause.is_ticket, "|")
    });
}
