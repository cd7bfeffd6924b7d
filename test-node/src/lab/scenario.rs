//! Many named scenarios in one `#[test]`, because a lab is costly to start.

use std::any::type_name;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{self, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};

use super::Lab;
use crate::wait;

/// Only scenarios whose names contain its value run.
const FILTER_VARIABLE: &str = "MOUNTSCOPE_SCENARIO";
/// More would starve two cores, and the agent would rightly call healthy mounts stalled.
const AT_ONCE: usize = 8;
const WATCHDOG: Duration = Duration::from_secs(600);

/// A function that is given the shared rig, and is known by its own name.
pub trait Scenario<R>: Sync {
    fn name(&self) -> &'static str;
    fn play(&self, rig: &R) -> Result<()>;
}

impl<R, F: Fn(&R) -> Result<()> + Sync> Scenario<R> for F {
    fn name(&self) -> &'static str {
        path_in_crate::<F>()
    }

    fn play(&self, rig: &R) -> Result<()> {
        self(rig)
    }
}

/// Scenarios that do not disturb each other, and so run side by side.
pub type Round<'a, R> = &'a [&'a dyn Scenario<R>];

fn path_in_crate<T>() -> &'static str {
    let name = type_name::<T>().trim_end_matches("::{{closure}}");
    name.split_once("::").map_or(name, |(_, path)| path)
}

fn is_chosen<R>(scenario: &dyn Scenario<R>) -> bool {
    scenario.name().contains(&env::var(FILTER_VARIABLE).unwrap_or_default())
}

/// Runs the calling test again in a lab of its own, and there plays the rounds in order. `binary` is
/// `test-node`. `set_up` must be a closure written in the test: the test's name is read from its type.
pub fn play<R: Sync, F>(binary: &str, set_up: F, rounds: &[Round<R>]) -> Result<()>
where
    F: FnOnce(&Lab) -> Result<R>,
{
    let test = path_in_crate::<F>();
    if let Some(lab) = Lab::current() {
        play_here(&lab, test, set_up, rounds);
        return Ok(());
    }
    if !rounds.concat().into_iter().any(is_chosen) {
        // Not eprintln!, which the test harness hides.
        return Ok(writeln!(
            io::stderr(),
            "{test}: skipped, {FILTER_VARIABLE} matches nothing here"
        )?);
    }
    static ONE_LAB: Mutex<()> = Mutex::new(());
    let _turn = ONE_LAB.lock().unwrap_or_else(PoisonError::into_inner);
    let tests = env::current_exe()?;
    let output = super::run(Path::new(binary), |command| {
        command.arg(tests).args(["--exact", test, "--nocapture", "--color", "never"]);
        command.stderr(Stdio::inherit())
    })?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && report.contains("1 passed"), "{report}");
    Ok(())
}

fn play_here<R: Sync>(
    lab: &Lab,
    test: &'static str,
    set_up: impl FnOnce(&Lab) -> Result<R>,
    rounds: &[Round<R>],
) {
    let watched = lab.clone();
    thread::spawn(move || {
        thread::sleep(wait::scaled(WATCHDOG));
        fail(&watched, test, "the test hangs");
    });
    let rig = set_up(lab).unwrap_or_else(|error| fail(lab, test, &format!("set-up: {error:#}")));
    let failures: Vec<_> = rounds.iter().flat_map(|round| play_round(&rig, round)).collect();
    if !failures.is_empty() {
        fail(lab, test, &failures.join("\n"));
    }
    save_logs(lab, test);
}

/// Gives a report for each scenario that failed.
fn play_round<R: Sync>(rig: &R, round: Round<R>) -> Vec<String> {
    let queue = Mutex::new(round.iter().copied().filter(|scenario| is_chosen(*scenario)));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        std::iter::from_fn(next).filter_map(|scenario| play_one(rig, scenario)).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("panics are caught")).collect()
    })
}

fn play_one<R>(rig: &R, scenario: &dyn Scenario<R>) -> Option<String> {
    let (name, start) = (scenario.name(), Instant::now());
    let outcome =
        panic::catch_unwind(AssertUnwindSafe(|| scenario.play(rig))).unwrap_or_else(|panic| {
            Err(anyhow!(
                panic.downcast_ref::<String>().cloned().unwrap_or_else(|| "panicked".into())
            ))
        });
    let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
    eprintln!("scenario {name} ... {verdict} ({:.1?})", start.elapsed());
    outcome.err().map(|error| format!("scenario {name}: {error:#}"))
}

fn save_logs(lab: &Lab, test: &str) {
    if let Err(error) = lab.save_logs(test) {
        eprintln!("cannot save the logs: {error:#}");
    }
}

fn fail(lab: &Lab, test: &str, report: &str) -> ! {
    lab.print_logs();
    save_logs(lab, test);
    println!("{report}");
    process::exit(1)
}
