//! Waiting for a condition instead of for a time.

use std::env;
use std::ops::Range;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Generous, because only a failing run waits this long.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSES: Range<Duration> = Duration::from_millis(1)..Duration::from_millis(50);

/// How many times slower than real hardware this machine is. Emulation needs about 15.
static SLOWNESS: LazyLock<f64> = LazyLock::new(|| {
    let Ok(text) = env::var("MOUNTSCOPE_TEST_SLOWNESS") else { return 1.0 };
    let factor = text.parse().ok().filter(|factor| *factor > 0.0);
    factor.expect("MOUNTSCOPE_TEST_SLOWNESS must be a positive number")
});

/// What takes `duration` on real hardware takes this long here. Every deadline goes through it.
pub fn scaled(duration: Duration) -> Duration {
    duration.mul_f64(*SLOWNESS)
}

/// The longest wait for anything.
pub fn patience() -> Duration {
    scaled(PATIENCE)
}

/// Polls until `probe` finds something or fails.
pub fn for_some<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    poll(what, patience(), PAUSES, probe)
}

pub(crate) fn poll<T>(
    what: &str,
    patience: Duration,
    pauses: Range<Duration>,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe()? {
            return Ok(found);
        }
        let waited = start.elapsed();
        ensure!(waited < patience, "waited {waited:.0?} for {what}");
        sleep((waited / 10).clamp(pauses.start, pauses.end));
    }
}

/// Polls until `holds` is true or fails.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    for_some(what, || Ok(holds()?.then_some(())))
}
