//! The kernel's lines about devices and servers that are in trouble. However many there are, only
//! the first of each kind is kept for each.

use std::collections::{BTreeMap, BTreeSet};

use crate::evidence::{self, Evidence, Sign, Signal};
use crate::input::step::KernelLine;
use crate::time::Moment;

const MAX_SUBJECTS: usize = 4096;
/// The subject of lines that name no device.
pub const NODE: &str = "";

const OF_A_SUBJECT: [Sign; 7] = [
    Sign::Aborted,
    Sign::TransferFailed,
    Sign::Damaged,
    Sign::PoolFull,
    Sign::FilesystemFull,
    Sign::ServerSilent,
    Sign::ServerTimedOut,
];
const OF_THE_NODE: [Sign; 4] = [Sign::PathChanged, Sign::Evicted, Sign::HungTask, Sign::Suppressed];
const ENDINGS: [Sign; 3] = [Sign::MountedAfresh, Sign::ServerBack, Sign::Resized];

/// All lines with one sign about one subject.
pub struct Trouble {
    pub sign: Sign,
    pub first: KernelLine,
    pub last: Moment,
    pub count: u32,
}

/// What a line's signals say of mounted volumes, and about which device or server.
pub fn subjects(signals: &[Signal]) -> impl Iterator<Item = (Sign, &str)> {
    signals.iter().filter_map(|signal| match signal {
        Signal::About(sign, name) if OF_A_SUBJECT.contains(sign) || ENDINGS.contains(sign) => {
            Some((*sign, &**name))
        }
        Signal::Phrase(sign) if OF_THE_NODE.contains(sign) => Some((*sign, NODE)),
        _ => None,
    })
}

/// Only the log shows that XFS has shut down, so it matters how far back the log goes.
fn is_xfs_mount(sign: Sign, line: &str) -> bool {
    sign == Sign::MountedAfresh && line.starts_with("XFS")
}

#[derive(Default)]
pub struct Troubles {
    by_subject: BTreeMap<String, Vec<Trouble>>,
    /// The devices with XFS of which every line since their mount has been read.
    logged_whole: BTreeSet<String>,
}

impl Troubles {
    /// Every mount on the node is logged, which matters only where there has been trouble.
    pub fn concerns(&self, line: &str, signals: &[Signal]) -> bool {
        subjects(signals).any(|(sign, name)| {
            sign != Sign::MountedAfresh
                || is_xfs_mount(sign, line)
                || self.by_subject.contains_key(name)
        })
    }

    pub fn is_logged_whole(&self, device: &str) -> bool {
        self.logged_whole.contains(device)
    }

    pub fn lines_lost(&mut self) {
        self.logged_whole.clear();
    }

    /// A kind of trouble that was last seen before `forget_before` starts anew.
    pub fn take_in(&mut self, at: Moment, evidence: &Evidence, forget_before: Moment) {
        for (sign, name) in subjects(&evidence.signals) {
            if is_xfs_mount(sign, &evidence.text) && self.logged_whole.len() < MAX_SUBJECTS {
                self.logged_whole.insert(name.to_owned());
            }
            if ENDINGS.contains(&sign) {
                if sign != Sign::Resized {
                    self.by_subject.remove(name);
                }
                continue;
            }
            if self.by_subject.len() >= MAX_SUBJECTS && !self.by_subject.contains_key(name) {
                let latest = |all: &[Trouble]| all.iter().map(|own| own.last).max();
                let oldest = self
                    .by_subject
                    .iter()
                    .min_by_key(|(_, all)| latest(all))
                    .map(|(name, _)| name.clone());
                self.by_subject.remove(&oldest.unwrap_or_default());
            }
            let all = self.by_subject.entry(name.to_owned()).or_default();
            let lasts = [Sign::Aborted, Sign::ServerSilent].contains(&sign);
            all.retain(|own| own.sign != sign || lasts || own.last >= forget_before);
            match all.iter_mut().find(|own| own.sign == sign) {
                Some(own) => (own.last, own.count) = (at, own.count.saturating_add(1)),
                None => {
                    let first = KernelLine { at, evidence: evidence.clone() };
                    all.push(Trouble { sign, first, last: at, count: 1 });
                }
            }
        }
    }

    pub fn of(&self, subject: &str) -> &[Trouble] {
        self.by_subject.get(subject).map_or(&[], Vec::as_slice)
    }
}

/// Reduces a whole log to the lines that would leave the same troubles: the first and the last of each.
#[derive(Default)]
pub struct Backlog(BTreeMap<String, Vec<(Sign, [Line; 2])>>);

type Line = (Moment, Vec<u8>);

impl Backlog {
    pub fn add(&mut self, at: Moment, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        let signals = evidence::is_about_mounts(&text).then(|| evidence::classify(&text));
        for (sign, name) in subjects(&signals.unwrap_or_default()) {
            let is_ending = [Sign::MountedAfresh, Sign::ServerBack].contains(&sign);
            if is_ending {
                self.0.remove(name);
            }
            let has_room = self.0.len() < MAX_SUBJECTS || self.0.contains_key(name);
            if has_room && (!is_ending || is_xfs_mount(sign, &text)) {
                let (all, seen) = (self.0.entry(name.to_owned()).or_default(), (at, line.to_vec()));
                match all.iter_mut().find(|(own, _)| *own == sign) {
                    Some((_, [_, last])) => *last = seen,
                    None => all.push((sign, [seen.clone(), seen])),
                }
            }
        }
    }

    /// Oldest first.
    pub fn lines(self) -> impl Iterator<Item = Line> {
        let all = self.0.into_values().flatten().filter(|(sign, _)| *sign != Sign::Resized);
        all.flat_map(|(_, lines)| lines).collect::<BTreeSet<_>>().into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_keeps_the_ends_of_a_storm_and_nothing_from_before_a_new_mount() {
        let error = |sector| format!("I/O error, dev sdc, sector {sector} op 0x1:(WRITE)");
        let mut backlog = Backlog::default();
        let others =
            ["EXT4-fs (sdd): Remounting filesystem read-only", "EXT4-fs (sdd): mounted filesystem"];
        for (at, line) in (0..).zip((1..=100).map(error).chain(others.map(String::from))) {
            backlog.add(Moment(at), line.as_bytes());
        }
        let kept: Vec<_> =
            backlog.lines().map(|(_, line)| String::from_utf8(line).unwrap()).collect();
        assert_eq!(kept, [error(1), error(100)]);
    }
}
