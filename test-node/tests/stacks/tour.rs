//! Running the scenarios one after another, and clearing up between them.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, ensure};
use test_node::is_scenario_wanted;
use test_node::node::Node;

use crate::harness::{RECORDING, Rig};
use crate::report::Report;
use crate::scene::Scene;
use crate::{driver, host};

/// On the command line of a kernel that was booted for tests.
const GUEST_FLAG: &str = "test_node_guest";

pub type Scenario = fn(&mut Scene) -> Result<()>;

/// Goes on after a failure, since another try costs a boot.
pub fn run(scenarios: &[(&str, Scenario)]) -> Result<()> {
    let flags = fs::read_to_string("/proc/cmdline")?;
    ensure!(
        flags.split_whitespace().any(|flag| flag == GUEST_FLAG),
        "these tests change the whole machine: run `cargo xtask stacks`"
    );
    let Some(node) = Node::current() else { return run_again_as_node() };
    let _udevd = host::furnish(&node)?;
    let wanted: Vec<_> = scenarios.iter().filter(|(name, _)| is_scenario_wanted(name)).collect();
    ensure!(!wanted.is_empty(), "MOUNTSCOPE_GUEST_SCENARIOS selects no scenario");

    let recordings = env::var_os("MOUNTSCOPE_TEST_RECORDINGS").map(PathBuf::from);
    let (mut spare_rig, mut failed) = (None, 0);
    for (name, scenario) in wanted {
        let (began, file_name) = (Instant::now(), name.replace("::", "-"));
        let report = Report::begin(&file_name)?;
        let rig = spare_rig.take().map_or_else(|| start_rig(&node, recordings.is_some()), Ok)?;
        let mut scene = Scene::new(&node, rig, report);
        let is_complete = play(*scenario, &mut scene);
        if let Some(directory) = &recordings {
            scene.rig.agent.stop()?;
            save_recording(&directory.join(format!("{file_name}.recording")))?;
        }
        let (rig, problems) = scene.finish()?;
        // A recording is of one scenario, and one that broke off may leave a call open.
        spare_rig = (is_complete && recordings.is_none()).then_some(rig);
        let verdict = if problems.is_empty() { "ok" } else { "FAILED" };
        eprintln!("  {name} ({:.1?}) ... {verdict}", began.elapsed());
        problems.iter().for_each(|problem| eprintln!("      {problem}"));
        failed += usize::from(!problems.is_empty());
    }
    ensure!(failed == 0, "{failed} scenarios failed");
    Ok(())
}

/// [`Node::current`] goes by a variable, which a test cannot safely set for itself.
fn run_again_as_node() -> Result<()> {
    let mut tests = Command::new(env::current_exe()?);
    tests.env("TEST_NODE_BINARY", env!("CARGO_BIN_EXE_test-node")).env("LC_ALL", "C");
    ensure!(tests.arg("--nocapture").stdout(Stdio::null()).status()?.success(), "see above");
    Ok(())
}

fn start_rig(node: &Node, records: bool) -> Result<Rig> {
    // In memory, since the agent stops recording to a slow disk.
    let flags: &[&str] = if records { &["--record", RECORDING] } else { &[] };
    Rig::with(node, &driver::spec(), flags)
}

fn save_recording(file: &Path) -> Result<()> {
    fs::write(file, fs::read(RECORDING)?)?;
    Ok(fs::remove_file(RECORDING)?)
}

/// Whether the scenario ran to its end.
fn play(scenario: Scenario, scene: &mut Scene) -> bool {
    let problem = match panic::catch_unwind(AssertUnwindSafe(|| scenario(scene))) {
        Ok(Ok(())) => return true,
        Ok(Err(error)) => format!("broke off: {error:#}"),
        Err(_already_printed) => "panicked".into(),
    };
    scene.report.node_state("where it broke off");
    scene.check(false, &problem);
    false
}

macro_rules! tour {
    ($($scenario:path,)*) => {
        $crate::tour::run(&[$((stringify!($scenario), $scenario),)*])
    };
}
pub(crate) use tour;
