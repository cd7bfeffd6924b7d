//! Running scenarios one after another on one agent.

use std::panic::{self, AssertUnwindSafe};
use std::process::Stdio;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use test_node::is_scenario_wanted;
use test_node::node::{Node, isolation};

use crate::harness::{Rig, isolated};

/// On the command line of a kernel that was booted for these tests.
const GUEST_FLAG: &str = "test_node_guest";

pub type Scenario = fn(&Node, &mut Rig) -> Result<()>;

/// Runs the calling test again on a node of its own, and shows its progress.
pub fn in_guest(body: impl FnOnce(&Node) -> Result<()>) {
    let flags = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        flags.split_whitespace().any(|flag| flag == GUEST_FLAG),
        "no namespace confines device-mapper or ftrace: run `cargo xtask test guests`"
    );
    if Node::current().is_some() {
        return isolated(body);
    }
    let (tests, test) = (env::current_exe().unwrap(), thread::current());
    let output = isolation::run(env!("CARGO_BIN_EXE_test-node").as_ref(), |command| {
        let command = command.arg(tests).args(["--exact", "--nocapture"]).args(test.name());
        command.stderr(Stdio::inherit())
    })
    .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

/// Goes on after a failure, since another try costs a boot.
pub fn run(node: &Node, rig: &mut Rig, scenarios: &[(&str, Scenario)]) -> Result<()> {
    let mut failed: Vec<&str> = Vec::new();
    for (name, scenario) in scenarios.iter().filter(|(name, _)| is_scenario_wanted(name)) {
        let began = Instant::now();
        let verdict = match panic::catch_unwind(AssertUnwindSafe(|| scenario(node, rig))) {
            Ok(Ok(())) => "ok".to_owned(),
            Ok(Err(error)) => format!("FAILED: {error:#}"),
            Err(_already_printed) => "FAILED".to_owned(),
        };
        eprintln!("  {name} ({:.1?}) ... {verdict}", began.elapsed());
        failed.extend((verdict != "ok").then_some(*name));
    }
    ensure!(failed.is_empty(), "{failed:?} failed");
    rig.agent.stop().map(drop)
}

macro_rules! tour {
    ($node:expr, $rig:expr; $($scenario:path,)*) => {
        $crate::tour::run($node, $rig, &[$((stringify!($scenario), $scenario),)*])
    };
}
pub(crate) use tour;
