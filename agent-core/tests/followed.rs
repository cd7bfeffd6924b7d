//! Every cause has a test that follows its remedy on a real node, or a reason why it has none.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use mountscope_core::cause::Cause::{self, *};
use strum::VariantArray;

const NOT_FOLLOWED: &[(Cause, &str)] = &[
    (FormattedAfterFailedProbe, "the data is gone by then, and the remedy is to restore a backup"),
    (MountFailed, "the reason is not known, so the remedy only says where to look"),
    (NodeServiceDown, "systemctl needs systemd, which no lab or guest runs"),
    (PluginError, "the reason is not known, so the remedy only says where to look"),
    (PluginStalled, "the reason is not known, so the remedy only says where to look"),
    (
        PropagationMissing,
        "its one step has no command; the deploy tier's test of doctor makes that change",
    ),
    (Unknown, "journalctl needs systemd, which no lab or guest runs"),
    (UnsupportedFeatures, "it takes a second node, with a kernel that knows more features"),
    (WrongVolumeMode, "only another driver mends it, so the remedy has no command"),
];

/// Each tier's `follow` takes the cause first, and fails on an event that has another.
fn followed_in(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|entry| followed_in(&entry.unwrap().path())).collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let calls = source.split(".follow(").skip(1);
    calls.map(|arguments| arguments.split('"').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn each_remedy_is_followed_or_has_a_reason_not_to_be() {
    let followed = followed_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../test-node/tests"));
    let mut faults = Vec::new();
    for cause in Cause::VARIANTS {
        let excuse = NOT_FOLLOWED.iter().find(|(listed, _)| listed == cause);
        match (followed.contains(&cause.to_string()), excuse) {
            (false, None) => faults.push(format!("no test follows the remedy for {cause}")),
            (true, Some((_, reason))) => {
                faults.push(format!("{cause} is followed, though {reason}"))
            }
            _ => {}
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
