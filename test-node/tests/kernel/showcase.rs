//! The test node's own commands, each of which makes its own node.

use std::process::Command;

use anyhow::Result;
use test_node::process::run;

fn test_node(args: &[&str]) -> Result<String> {
    run(Command::new(env!("CARGO_BIN_EXE_test-node")).args(args))
}

#[test]
fn the_demo_shows_both_sides_of_the_three_founding_failures() -> Result<()> {
    let page = test_node(&["demo"])?;
    assert_eq!(page.matches("MountVolume.MountDevice").count(), 3, "{page}");
    for cause in ["unformatted_read_only", "partitioned_device", "path_not_visible"] {
        assert!(page.contains(cause), "no {cause} in:\n{page}");
    }
    assert!(page.lines().all(|line| line.chars().count() <= 80), "{page}");
    Ok(())
}

#[test]
fn the_sample_scenario_can_be_recorded() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("sample");
    test_node(&["record-sample", &file.display().to_string()])?;
    assert!(file.metadata()?.len() > 0);
    Ok(())
}
