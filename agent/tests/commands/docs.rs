//! The docs list all that the code has.

use std::collections::BTreeSet;

use mountscope_core::cause::Cause;
use mountscope_core::input::loss::Loss;
use strum::VariantArray;

use crate::{mountscope, page, text};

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
    let (docs, source) = (page("docs/metrics.md"), page("agent/src/report/metrics.rs"));
    let declarations = ["new.counters(", "new.gauges(", "new.histograms(", "Declare::options("];
    let declared = declarations
        .iter()
        .flat_map(|start| source.split(start).skip(1))
        .filter_map(|rest| rest.split('"').nth(1));
    let names: BTreeSet<&str> = declared.chain(Loss::ALL.map(|loss| loss.describe().0)).collect();
    let rows = docs.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    assert_eq!(
        rows.flat_map(|cell| cell.split(", "))
            .map(|name| name.trim_matches('`'))
            .collect::<BTreeSet<_>>(),
        names
    );
}

#[test]
fn every_flag_of_run_is_documented() {
    let (docs, help) = (page("docs/commands.md"), mountscope(&["run", "-h"], "").stdout);
    let flags: Vec<&str> = text(&help)
        .lines()
        .filter_map(|line| line.split_whitespace().next().filter(|word| word.starts_with("--")))
        .collect();
    assert!(flags.contains(&"--stall-after"));
    flags.iter().for_each(|flag| assert!(docs.contains(&format!("`{flag} ")), "{flag}"));
}
