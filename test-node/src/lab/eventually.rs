//! Waiting for an orchestrator, which backs off between attempts and is costly to ask.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use crate::process::Process;
use crate::wait;

const PATIENCE: Duration = Duration::from_secs(75);
const PAUSES: Range<Duration> = Duration::from_millis(100)..Duration::from_millis(250);

/// Polls until `probe` finds something or fails.
pub fn some<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait::poll(what, wait::scaled(PATIENCE), PAUSES, probe)
}

pub fn holds(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    some(what, || Ok(holds()?.then_some(())))
}

/// Waits no longer than the process lives.
pub fn ready(what: &str, process: &mut Process, mut ready: impl FnMut() -> bool) -> Result<()> {
    holds(what, || process.ensure_running().map(|()| ready()))
}
