//! Which hooks the agent takes, and whom they cost.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::{env, process};

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::unistd::getppid;
use procfs::KernelVersion;
use test_node::node::Node;

use crate::harness::*;

const UNRELATED_CALLS: u32 = 2000;
/// A scrape may make the agent start or end a thread, and write to its own sockets.
const RUNS_FOR_A_SCRAPE: f64 = 20.0;

fn expected_set() -> Result<&'static str> {
    let is_forced = env::var("MOUNTSCOPE_HOOKS").is_ok_and(|set| set == "tracepoint");
    let is_too_old = KernelVersion::current()? < KernelVersion::new(5, 15, 0);
    Ok(if is_forced || is_too_old { "tracepoint" } else { "fentry" })
}

pub fn the_best_set_is_chosen(_: &Node, rig: &mut Rig) -> Result<()> {
    let set = expected_set()?;
    assert_eq!(rig.agent.metrics()?.sum("build_info", &[("hooks", set)]), 1.0, "not {set}");
    Ok(())
}

/// The tracepoint set is the control: it shows that both measures see a cost where there is one.
pub fn only_tracepoints_cost_other_processes(_: &Node, rig: &mut Rig) -> Result<()> {
    let runs = || anyhow::Ok(rig.agent.metrics()?.sum("hook_runs_total", &[]));
    let mut file = File::create("/run/unrelated")?;
    let before = runs()?;
    for _ in 0..UNRELATED_CALLS {
        file.write_all(&getppid().as_raw().to_ne_bytes())?;
    }
    let added = runs()? - before;
    eprintln!("  {added} program runs during {UNRELATED_CALLS} getppid calls and file writes");
    if expected_set()? == "fentry" {
        assert!(added <= RUNS_FOR_A_SCRAPE);
        assert!(!syscalls_are_traced()?);
    } else {
        assert!(added >= UNRELATED_CALLS.into());
        assert!(syscalls_are_traced()?);
    }
    Ok(())
}

/// While any syscall tracepoint is registered, every syscall enters by `syscall_trace_enter`.
fn syscalls_are_traced() -> Result<bool> {
    let tracefs = Path::new("/run/tracing");
    fs::create_dir(tracefs)?;
    mount(Some("tracefs"), tracefs, Some("tracefs"), MsFlags::empty(), None::<&str>)?;
    let set = |file: &str, value: &str| fs::write(tracefs.join(file), value);
    set("set_ftrace_filter", "syscall_trace_enter*")?;
    set("current_tracer", "function")?;
    set("tracing_on", "1")?;
    let _ = process::id();
    set("tracing_on", "0")?;
    let trace = fs::read_to_string(tracefs.join("trace"))?;
    set("current_tracer", "nop")?;
    Ok(trace.contains("syscall_trace_enter"))
}

pub fn nothing_was_lost(_: &Node, rig: &mut Rig) -> Result<()> {
    let metrics = rig.agent.metrics()?;
    let losses: Vec<_> = metrics.0.lines().filter(|line| line.contains("lost_total{")).collect();
    // A look at the node that comes too late tells of the emulator's speed, and not of the hooks.
    let late = metrics.sum("lost_total", &[("stage", "survey")]);
    assert_eq!(metrics.sum("lost_total", &[]), late, "{losses:#?}");
    Ok(())
}
