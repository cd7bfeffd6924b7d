//! The monotonic clock, and its offset from the wall clock.

use mountscope_core::time::{Moment, nanos};
use nix::time::{ClockId, clock_gettime};

pub fn now() -> Moment {
    Moment(clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| nanos(time.into())))
}

/// Everything is timed by the monotonic clock. The wall clock only gives dates.
#[derive(Default)]
pub struct WallClock {
    offset: Option<i128>,
}

impl WallClock {
    /// Both clocks' readings, the first time and whenever the wall clock has stepped.
    pub fn stepped(&mut self) -> Option<(Moment, u64)> {
        const TOLERANCE_NANOS: i128 = 100_000_000;
        let (at, unix_nanos) = (now(), nanos(std::time::UNIX_EPOCH.elapsed().unwrap_or_default()));
        let offset = i128::from(unix_nanos) - i128::from(at.0);
        self.offset.take_if(|known| (*known - offset).abs() > TOLERANCE_NANOS);
        self.offset.is_none().then(|| self.offset = Some(offset)).map(|()| (at, unix_nanos))
    }
}

/// In seconds since 1970.
pub fn unix_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
