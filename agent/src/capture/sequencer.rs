//! Restores the order of cause and effect.
//!
//! A write's bytes are copied when it returns, and by then the peer may have replied or run a
//! helper. So the write takes its place when it begins, and later records wait for it. That also
//! means that a request's secrets are known before anything can repeat them.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use mountscope_core::time::Moment;

use crate::kernel::records::{Body, Record};

/// A write blocks for longer only if its peer has stopped reading.
const MAX_WAIT: Duration = Duration::from_millis(500);
const MAX_HELD_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Sequencer {
    queue: VecDeque<Record>,
    /// How many records have left the queue.
    released: u64,
    /// The place of each thread's unfinished write.
    writing: HashMap<u32, u64>,
    held_bytes: usize,
}

fn weight(record: &Record) -> usize {
    size_of::<Record>() + record.parts.iter().map(Vec::len).sum::<usize>()
}

impl Sequencer {
    pub fn push(&mut self, mut record: Record) {
        let thread = record.header.stamp.thread;
        self.held_bytes += weight(&record);
        match record.body {
            Body::Sending(_) => {
                self.writing.insert(thread, self.released + self.queue.len() as u64);
            }
            Body::Sent(sent) => {
                let place =
                    self.writing.remove(&thread).and_then(|at| at.checked_sub(self.released));
                if let Some(held) = place.and_then(|place| self.queue.get_mut(place as usize))
                    && matches!(held.body, Body::Sending(began) if began.connection == sent.connection)
                {
                    record.header.stamp.time = held.header.stamp.time;
                    self.held_bytes -= weight(&std::mem::replace(held, record));
                    return;
                }
            }
            _ => {}
        }
        self.queue.push_back(record);
    }

    pub fn pop(&mut self, now: Moment) -> Option<Record> {
        let first = self.queue.front()?;
        if let Body::Sending(_) = first.body {
            let thread = first.header.stamp.thread;
            if self.writing.get(&thread) == Some(&self.released) {
                if now < first.at() + MAX_WAIT && self.held_bytes < MAX_HELD_BYTES {
                    return None;
                }
                self.writing.remove(&thread);
            }
        }
        self.released += 1;
        self.queue.pop_front().inspect(|record| self.held_bytes -= weight(record))
    }

    /// One write that blocks on a busy node can make the queue megabytes long.
    pub fn sweep(&mut self) {
        self.queue.shrink_to(self.queue.len() * 2);
    }

    pub fn held(&self) -> Option<(Moment, Moment)> {
        self.queue.front().map(|first| (first.at(), first.at() + MAX_WAIT))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use mountscope_ebpf::record::{Header, Transfer};

    use super::*;

    fn record(thread: u32, time: u64, body: Body) -> Record {
        let mut header = Header::zeroed();
        (header.stamp.thread, header.stamp.time) = (thread, time);
        Record { header, body, parts: Default::default() }
    }

    fn released(sequencer: &mut Sequencer, now: Moment) -> Vec<(u32, u64)> {
        let stamp = |record: Record| (record.header.stamp.thread, record.header.stamp.time);
        std::iter::from_fn(|| sequencer.pop(now)).map(stamp).collect()
    }

    #[test]
    fn what_a_write_caused_follows_it_though_recorded_first() {
        let mut sequencer = Sequencer::default();
        sequencer.push(record(1, 10, Body::Sending(Transfer::zeroed())));
        sequencer.push(record(2, 20, Body::Chowned));
        assert_eq!(released(&mut sequencer, Moment(25)), []);
        sequencer.push(record(1, 30, Body::Sent(Transfer::zeroed())));
        assert_eq!(released(&mut sequencer, Moment(30)), [(1, 10), (2, 20)]);
        assert_eq!(sequencer.held_bytes, 0);
    }

    #[test]
    fn a_blocked_write_holds_others_up_only_for_a_while() {
        let mut sequencer = Sequencer::default();
        sequencer.push(record(1, 10, Body::Sending(Transfer::zeroed())));
        sequencer.push(record(2, 20, Body::Chowned));
        let late = Moment(10) + MAX_WAIT;
        assert_eq!(released(&mut sequencer, late), [(1, 10), (2, 20)]);
        sequencer.push(record(1, late.0, Body::Sent(Transfer::zeroed())));
        assert_eq!(released(&mut sequencer, late), [(1, late.0)]);
    }
}
