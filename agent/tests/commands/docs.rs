//! The manual agrees with the product.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mountscope_core::cause::Cause;
use mountscope_core::input::loss::Loss;
use strum::VariantArray;

use crate::{in_repository, mountscope, page, text};

fn pages() -> Vec<(PathBuf, String)> {
    let find =
        |pattern| glob::glob(in_repository(pattern).to_str().unwrap()).unwrap().map(Result::unwrap);
    find("*.md")
        .chain(find("docs/**/*.md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn help(command: &[&str]) -> String {
    text(&mountscope(&[command, &["-h"]].concat(), "").stdout).to_owned()
}

fn commands() -> Vec<String> {
    let all = help(&[]);
    let listed = all.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().lines();
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

/// Its lines of shell, and what it has between backticks.
fn code(page: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (at, part) in page.split("```").enumerate() {
        match (at % 2, part.strip_prefix("sh\n")) {
            (0, _) => found.extend(part.split('`').skip(1).step_by(2).map(str::to_owned)),
            (_, Some(script)) => found.extend(script.lines().map(str::to_owned)),
            _ => found
                .extend(part.lines().filter_map(|line| line.strip_prefix("$ ")).map(str::to_owned)),
        }
    }
    found
}

#[test]
fn the_page_of_commands_is_their_help() {
    let committed = page("docs/commands.md");
    let mut fresh = committed.split_inclusive("-->\n").next().unwrap().to_owned();
    for name in commands() {
        let lines =
            Vec::from_iter(help(&[&name]).lines().map(|line| format!("{}\n", line.trim_end())));
        fresh += &format!("\n## {name}\n\n```text\n{}```\n", lines.concat());
    }
    match std::env::var_os("MOUNTSCOPE_RENDER") {
        Some(_) => fs::write(in_repository("docs/commands.md"), fresh).unwrap(),
        None => assert!(fresh == committed, "docs/commands.md is stale: run `cargo xtask render`"),
    }
}

fn has_target(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let slug = |title: &str| {
        title
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !" _-".contains(c), "")
            .trim()
            .replace(' ', "-")
    };
    let has_heading =
        |page: String| page.lines().any(|line| line.starts_with('#') && slug(line) == anchor);
    path.exists() && (anchor.is_empty() || fs::read_to_string(path).is_ok_and(has_heading))
}

#[test]
fn every_link_of_the_manual_and_the_alerts_leads_somewhere() {
    let mut links = Vec::new();
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        links.extend(
            targets
                .filter(|link| !link.starts_with("http"))
                .map(|link| (path.clone(), link.to_owned())),
        );
    }
    let rules = page("deploy/prometheus/rules.yaml");
    let runbooks = rules
        .split([' ', '"', '\'', '\n'])
        .filter(|word| word.contains(".md#") && !word.contains('{'));
    let of_alerts = Vec::from_iter(runbooks.map(|link| {
        (in_repository("docs/alerts.md"), link.trim_start_matches("docs/").to_owned())
    }));
    assert!(links.len() > 100 && of_alerts.len() > 8);
    links.extend(of_alerts);
    links.retain(|(from, link)| !has_target(from, link));
    assert_eq!(links, []);
}

#[test]
fn every_flag_and_task_in_the_manual_exists() {
    let helps = Vec::from_iter(commands().into_iter().map(|name| (help(&[&name]), name)));
    let (tasks, mut count) = (page("xtask/src/main.rs").to_lowercase(), 0);
    for line in pages().iter().flat_map(|(_, page)| code(page)) {
        for words in
            line.split(['|', '&', '#']).map(|command| Vec::from_iter(command.split_whitespace()))
        {
            match words[..] {
                ["mountscope", name, ref rest @ ..]
                | ["sudo", "mountscope", name, ref rest @ ..]
                    if !name.starts_with('-') =>
                {
                    let (help, _) = helps
                        .iter()
                        .find(|(_, known)| known == name)
                        .unwrap_or_else(|| panic!("{line}"));
                    let is_known =
                        |flag: &&str| help.split([' ', ',', '\n']).any(|word| word == *flag);
                    assert!(
                        rest.iter()
                            .filter(|word| word.starts_with('-') && word.len() > 1)
                            .all(is_known),
                        "{line}"
                    );
                    count += 1;
                }
                ["cargo", "xtask", task, ..] => {
                    assert!(tasks.contains(&format!("\n    {}", task.replace('-', ""))), "{line}")
                }
                _ => {}
            }
        }
    }
    assert!(count > 40, "{count}");
}

#[test]
fn the_readmes_sample_is_what_its_command_prints() {
    let readme = page("README.md");
    let (command, shown) = readme
        .split("```\n$ ")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
        .split_once('\n')
        .unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_mountscope")).parent().unwrap();
    let output = Command::new("/bin/sh")
        .args(["-c", command])
        .env_clear()
        .env("PATH", programs)
        .current_dir(in_repository(""))
        .output()
        .unwrap();
    let mut rest = text(&output.stdout);
    for part in shown.split('…').map(str::trim) {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {output:?}")).1;
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_cause_and_no_other() {
    let runbook = page("docs/causes.md");
    let entries: Vec<&str> = runbook.split("\n### ").skip(1).collect();
    let documented: BTreeSet<&str> =
        entries.iter().filter_map(|entry| entry.lines().next()).collect();
    let causes: Vec<String> = Cause::VARIANTS.iter().map(Cause::to_string).collect();
    assert_eq!(documented, causes.iter().map(String::as_str).collect());
    for entry in entries {
        assert!(entry.contains("**Confirm:**") && entry.contains("**Fix:**"), "{entry}");
    }
}

#[test]
fn every_metric_and_stage_of_loss_is_documented() {
    let (docs, source) = (page("docs/alerts.md"), page("agent/src/report/metrics.rs"));
    let declarations = ["new.counters(", "new.gauges(", "new.histograms(", "Declare::options("];
    let declared = declarations
        .iter()
        .flat_map(|start| source.split(start).skip(1))
        .filter_map(|rest| rest.split('"').nth(1));
    let names: BTreeSet<&str> = declared.chain(Loss::ALL.map(|loss| loss.describe().0)).collect();
    let tables = docs.split_once("| `stage` |").unwrap().1;
    let rows = tables.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    assert_eq!(
        rows.flat_map(|cell| cell.split(", "))
            .map(|name| name.trim_matches('`'))
            .collect::<BTreeSet<_>>(),
        names
    );
}
