//! When the agent writes its notes on mounts to its log again.

use std::time::Duration;

use mountscope_core::time::Moment;

/// For a log whose rotation is not seen, and for log stores.
const AT_LEAST_EVERY: Duration = Duration::from_hours(6);
/// The runtime makes the new file a moment before it stops writing to the old.
const SETTLE: Duration = Duration::from_millis(200);
/// kubelet measures logs every 10 s, so a rotation within this may be the last repeat's own doing.
const SOON: Duration = Duration::from_secs(30);

pub struct Repeats {
    due: Moment,
    last: Option<Moment>,
    pause: Duration,
}

impl Repeats {
    pub fn new(now: Moment) -> Self {
        Self { due: now + AT_LEAST_EVERY, last: None, pause: SETTLE }
    }

    pub fn due(&self) -> Moment {
        self.due
    }

    /// Where the notes alone fill a log, each repeat causes the next. So the pause then grows.
    pub fn handle_rotation(&mut self, now: Moment) {
        let is_soon = self.last.is_some_and(|last| now - last < SOON);
        self.pause = if is_soon { (self.pause * 4).min(AT_LEAST_EVERY) } else { SETTLE };
        self.due = self.due.min(now + self.pause);
    }

    pub fn take_due(&mut self, now: Moment) -> bool {
        let is_due = now >= self.due;
        if is_due {
            (self.last, self.due) = (Some(now), now + AT_LEAST_EVERY);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each repeat of a day, how long it came after the rotation, which is `gap` after the last.
    fn delays(gap: Duration) -> Vec<Duration> {
        let (mut repeats, mut now, mut delays) = (Repeats::new(Moment(0)), Moment(0), Vec::new());
        while now - Moment(0) < Duration::from_hours(24) {
            let rotated = now + gap;
            repeats.handle_rotation(rotated);
            now = repeats.due();
            assert!(!repeats.take_due(rotated) && repeats.take_due(now));
            delays.push(now - rotated);
        }
        delays
    }

    #[test]
    fn the_notes_follow_each_rotation_at_once() {
        assert!(delays(Duration::from_mins(1)).iter().all(|delay| *delay == SETTLE));
    }

    #[test]
    fn notes_that_fill_the_log_by_themselves_are_seldom_repeated() {
        let delays = delays(Duration::from_secs(10));
        assert!(delays.len() < 16, "{delays:?}");
    }
}
