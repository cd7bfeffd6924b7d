//! Monotonic time, on the same clock as the kernel programs'.

use std::ops::{Add, Sub};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Nanoseconds of CLOCK_MONOTONIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

/// Zero when the other moment is later: records of different CPUs are not in strict order.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The start of something that may be older than the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Since {
    pub at: Moment,
    /// How old it was then.
    pub before: Duration,
}

impl Since {
    pub fn age(self, now: Moment) -> Duration {
        self.before.saturating_add(now - self.at)
    }
}

impl From<Moment> for Since {
    fn from(at: Moment) -> Self {
        Self { at, before: Duration::ZERO }
    }
}

/// Turns monotonic time into dates.
#[derive(Clone, Copy, Default)]
pub struct Calendar {
    pub at: Moment,
    /// The wall clock at that moment.
    pub unix_nanos: u64,
}

impl Calendar {
    /// The inverse of [`Self::date`]. A date that cannot be read, or is still to come, gives `now`.
    pub fn since(&self, date: &str, now: Moment) -> Since {
        let then =
            humantime::parse_rfc3339(date).ok().and_then(|own| own.duration_since(UNIX_EPOCH).ok());
        let wall = Duration::from_nanos(self.unix_nanos) + (now - self.at);
        Since { at: now, before: wall.saturating_sub(then.unwrap_or(wall)) }
    }

    pub fn unix_micros(&self, now: Moment) -> u64 {
        self.unix_nanos.saturating_add(nanos(now - self.at)) / 1000
    }

    pub fn date(&self, since: impl Into<Since>) -> String {
        let Since { at: moment, before } = since.into();
        let unix_nanos = self
            .unix_nanos
            .saturating_add(nanos(moment - self.at))
            .saturating_sub(nanos(self.at - moment))
            .saturating_sub(nanos(before));
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_nanos)).to_string()
    }
}

/// To the microsecond, which prints short.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

/// A duration as people say it: `12 ms`, `3.4 s`, `2 min 5 s`.
pub fn format_duration(duration: Duration) -> String {
    let whole = duration.as_secs();
    match whole {
        0 if duration < Duration::from_millis(1) => format!("{} µs", duration.as_micros()),
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        10..120 => format!("{whole} s"),
        120..3600 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

/// `2026-12-25 08:59:12 UTC` from RFC 3339.
pub fn format_date(time: &str) -> String {
    time.get(..19).map_or(time.to_owned(), |seconds| format!("{} UTC", seconds.replace('T', " ")))
}

/// Of a time in the events' format.
pub fn unix_seconds(time: &str) -> Option<u64> {
    Some(humantime::parse_rfc3339(time).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

/// In the events' format.
pub fn date_of(unix_seconds: u64) -> String {
    Calendar { at: Moment::default(), unix_nanos: unix_seconds.saturating_mul(1_000_000_000) }
        .date(Moment::default())
}
