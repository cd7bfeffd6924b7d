//! Keeps one lookup that hangs from costing a thread for each later look.
//!
//! A container's own files can be on a FUSE daemon that has stopped, and no timeout ends such a wait.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Behind a lookup that has taken the first of these, others wait. After the second they give up.
const SLOW: Duration = Duration::from_millis(50);
const STUCK: Duration = Duration::from_secs(1);

/// A process, and a directory at the top of its file tree or a file of its in procfs.
type Place = (u32, String);

static UNDER_WAY: Mutex<Vec<(Place, Instant)>> = Mutex::new(Vec::new());

fn under_way() -> MutexGuard<'static, Vec<(Place, Instant)>> {
    UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn place(pid: u32, path: &str) -> Place {
    (pid, path.split('/').find(|name| !name.is_empty()).unwrap_or_default().to_owned())
}

fn longest(place: &Place) -> Duration {
    let all = under_way();
    all.iter().find(|(own, _)| own == place).map(|(_, began)| began.elapsed()).unwrap_or_default()
}

pub fn is_stuck(pid: u32, path: &str) -> bool {
    longest(&place(pid, path)) >= STUCK
}

/// `None` if an earlier lookup in the same place is stuck.
pub fn guarded<T>(pid: u32, path: &str, lookup: impl FnOnce() -> T) -> Option<T> {
    let place = place(pid, path);
    while (SLOW..STUCK).contains(&longest(&place)) {
        thread::sleep(SLOW / 5);
    }
    if longest(&place) >= STUCK {
        return None;
    }
    let entry = (place, Instant::now());
    under_way().push(entry.clone());
    let outcome = lookup();
    under_way().retain(|own| *own != entry);
    Some(outcome)
}

/// The pid and the place of the lookup that has been stuck for longest.
pub fn oldest() -> Option<Place> {
    under_way().first().filter(|(_, began)| began.elapsed() >= STUCK).map(|(own, _)| own.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_lookup_that_hangs_turns_away_only_those_in_its_own_place_and_only_while_it_lasts() {
        let ((entered, has_entered), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let stuck = thread::spawn(move || {
            guarded(7, "/usr/bin", || entered.send(()).map(|()| released.recv()))
        });
        has_entered.recv().unwrap();
        thread::sleep(SLOW);
        assert_eq!(guarded(7, "/usr/sbin/blkid", || 1), None);
        assert_eq!([guarded(7, "/var/lib", || 1), guarded(8, "/usr/bin", || 1)], [Some(1); 2]);
        assert_eq!(oldest(), Some((7, "usr".into())));
        drop(release);
        stuck.join().unwrap();
        assert_eq!(guarded(7, "/usr/sbin/blkid", || 1), Some(1));
    }
}
