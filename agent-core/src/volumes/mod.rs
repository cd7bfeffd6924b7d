//! What is staged and published, and when each of those paths has to be checked again.
//!
//! This part knows nothing of incidents: it says what has [changed](Change).

pub mod health;
pub mod mounts;
mod watching;

use std::collections::VecDeque;
use std::time::Duration;

use self::health::Health;
use self::mounts::{CHOWN_SILENCE, Mount, MountState, Mounts, Next, Start};
use crate::calls::operations::Operation;
use crate::cause::Cause;
use crate::csi::OperationKind;
use crate::ids::OperationId;
use crate::input::facts::{self, Facts};
use crate::input::journal::MountedPath;
use crate::input::key::Key;
use crate::input::observation::Settings;
use crate::output::{Output, Phase};
use crate::time::Moment;
use crate::timers::Timers;

/// At the agent's start, plugins have given their names by then.
const FIRST_LOOK: Duration = Duration::from_millis(1100);
/// After a loss of records, every mount is looked at again, but not more often than this.
const RECHECK_AFTER: Duration = Duration::from_secs(10);
const AWAIT_UNMOUNT: Duration = Duration::from_secs(2);
/// Whoever unmounts by hand may mount again at once.
const AWAIT_REMOUNT: Duration = Duration::from_millis(300);
/// The unmount that a daemon exits for shows by then.
const AFTER_DAEMON: Duration = Duration::from_millis(150);

pub enum Change {
    /// The path is to be looked at.
    Due(OperationId),
    /// The pod that arrived then can use the mount: no more of fsGroup has been applied.
    Ready(OperationId, Moment),
    /// kubelet is changing the owners of its files, or has finished.
    Chowning(OperationId),
    /// The steps of the operation that made a mount are no longer needed.
    Released(OperationId),
    Output(Output),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Mount(OperationId),
    Ready(OperationId),
    Sleepers,
    Watchdog,
    Server(Key),
    Recheck,
}

#[derive(Default)]
pub struct Volumes {
    stall_after: Duration,
    daemon_grace: Duration,
    now: Moment,
    timers: Timers<Timer>,
    mounts: Mounts,
    health: Health,
    changes: VecDeque<Change>,
}

impl Volumes {
    pub fn new(&Settings { stall_after, daemon_grace, .. }: &Settings) -> Self {
        Self { stall_after, daemon_grace, ..Self::default() }
    }

    pub fn advance(&mut self, now: Moment) {
        self.now = now;
    }

    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.next()
    }

    /// `is_busy` says whether an operation at that place is still to be examined.
    pub fn handle_deadline(&mut self, is_busy: impl Fn(&str) -> bool) {
        match self.timers.pop_due(self.now) {
            Some(Timer::Mount(id)) => self.mount_is_due(id, is_busy),
            Some(Timer::Ready(id)) => {
                let arrived = self.mounts.get_mut(id).and_then(|mount| mount.pod_arrived.take());
                self.changes.extend(arrived.map(|arrived| Change::Ready(id, arrived)));
            }
            Some(Timer::Sleepers) => self.sleepers_are_due(),
            Some(Timer::Watchdog) => self.ask_for_sleepers(),
            Some(Timer::Server(volume)) => self.look_at(&volume, Duration::ZERO),
            Some(Timer::Recheck) => {
                for mount in self.mounts.mounted() {
                    self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now);
                }
            }
            None => {}
        }
    }

    fn mount_is_due(&mut self, id: OperationId, is_busy: impl Fn(&str) -> bool) {
        let (Some(mount), now) = (self.mounts.get_mut(id), self.now) else { return };
        if let Some((first, last)) =
            mount.chowning.take_if(|(_, last)| now - *last >= CHOWN_SILENCE)
        {
            let (driver, phase) = (mount.by.driver().to_owned(), Phase::ChangeOwnership);
            self.changes.push_back(Change::Output(Output::Ready {
                driver,
                phase,
                took: last - first,
            }));
            self.changes.push_back(Change::Chowning(id));
        }
        if now < mount.grace_until {
            return self.timers.set(Timer::Mount(id), mount.grace_until);
        }
        if let MountState::Unmounting(cause) = mount.state {
            if is_busy(mount.by.place()) {
                return self.timers.set(Timer::Mount(id), now + AWAIT_UNMOUNT);
            }
            // The unmount has failed, or its end was not seen.
            mount.state = cause.map_or(MountState::Verifying(0), MountState::Wrong);
        }
        self.changes.push_back(Change::Due(id));
    }

    // Paths that come and go

    /// An operation has succeeded, and its look follows. There must be [room](Mounts::has_room_for).
    pub fn handle_success(&mut self, operation: Operation) {
        if let Some(replaced) = self.mounts.enter(operation) {
            self.forget(&replaced);
        }
    }

    /// The operation as it was after its look, with all that has been learnt of it.
    pub fn adopt(&mut self, operation: Operation) {
        if let Some(mount) = self.mounts.get_mut(operation.id) {
            mount.by = operation;
        }
    }

    /// Discovery or a call shows a mount whose own call was not seen.
    pub fn handle_found(&mut self, presumed: Operation) {
        match self.mounts.get_at_mut(&presumed.request.path) {
            // The journal's process may have ended since, and its namespace with it.
            Some(known) if known.is_restored && known.by.kind.mounts() => {
                (known.by.caller, known.is_restored) = (presumed.caller, false);
            }
            Some(_) => {}
            None => {
                if self.mounts.has_room_for(&presumed.request.path) {
                    self.timers.set(Timer::Mount(presumed.id), self.now + FIRST_LOOK);
                    self.mounts.enter(presumed);
                }
            }
        }
    }

    /// Takes back a path of an incident with this cause from the journal.
    pub fn handle_restored(
        &mut self,
        presumed: Operation,
        saved: MountedPath,
        cause: Cause,
        sizes: Option<(u64, Option<u64>)>,
    ) {
        if let Some(seen) = saved.seen.as_ref().filter(|_| saved.operation.mounts()) {
            self.health.restored(presumed.use_key(), seen, self.now);
        }
        if let Some((owed, most)) = sizes {
            self.health.owe(presumed.use_key(), Some(owed), most, self.now);
        }
        let known = self.mounts.at(&saved.request.path);
        let adds_nothing = known.is_some_and(|known| !saved.is_wrong || known.cause().is_some());
        if adds_nothing || !self.mounts.has_room_for(&saved.request.path) {
            return;
        }
        self.timers.set(Timer::Mount(presumed.id), self.now + FIRST_LOOK);
        self.mounts.restore(presumed, saved, cause);
    }

    pub fn remove(&mut self, id: OperationId) {
        if let Some(mount) = self.mounts.remove(id) {
            self.forget(&mount.by);
        }
    }

    fn forget(&mut self, operation: &Operation) {
        self.timers.cancel(Timer::Mount(operation.id));
        self.changes.push_back(Change::Released(operation.id));
        self.path_has_gone(&operation.use_key());
        if operation.kind == OperationKind::Stage {
            self.check_binds(&operation.use_key());
        }
    }

    /// The daemon of a FUSE bind is followed at the staging path. When that changes, the binds
    /// keep the old connection, and have to answer for it themselves.
    fn check_binds(&mut self, volume: &Key) {
        let stage = self.mounts.stage_of(&volume.driver, &volume.volume);
        let is_left_behind = |mount: &&Mount| {
            mount.by.kind == OperationKind::Publish
                && mount.seen.as_ref().is_some_and(facts::Mount::is_fuse)
                && !stage.is_some_and(|stage| stage.shows_same_device_as(mount))
        };
        let binds = self.mounts.of_volume(volume).filter(is_left_behind);
        for id in binds.map(|mount| mount.by.id).collect::<Vec<_>>() {
            self.mounts.get_mut(id).into_iter().for_each(Mount::doubt);
            self.timers.set_at_latest(Timer::Mount(id), self.now);
        }
    }

    /// A call is about to change what is at the path.
    pub fn handle_call(&mut self, path: &str, kind: OperationKind) {
        let Some(mount) = self.mounts.get_at_mut(path) else { return };
        if mount.by.kind.mounts() && kind.unmounts() {
            (mount.state, mount.is_countermanded) = (MountState::Unmounting(mount.cause()), true);
            self.timers.set(Timer::Mount(mount.by.id), self.now + AWAIT_UNMOUNT);
        } else if mount.by.kind.unmounts() && kind.mounts() {
            mount.is_countermanded = true;
        }
    }

    /// As by hand, so what is known of the path has to be checked.
    pub fn handle_remount(&mut self, path: &str) {
        if let Some(mount) = self.mounts.at(path).filter(|mount| mount.was_checked()) {
            self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now + AWAIT_REMOUNT);
        }
    }

    pub fn handle_check(&mut self, devices: &[String]) {
        self.health.note_repair(devices);
    }

    pub fn note_damage(&mut self, volume: &Key) {
        self.health.note_damage(volume);
    }

    pub fn handle_daemon_exit(&mut self, pid: u32) {
        let grace = self.daemon_grace;
        let until = [grace, grace.max(self.stall_after)].map(|wait| self.now + wait);
        for id in self.mounts.daemon_exited(pid, until) {
            self.timers.set(Timer::Mount(id), self.now + AFTER_DAEMON);
        }
    }

    pub fn handle_chown(&mut self, at: Moment, path: &str) {
        let Some(mount) =
            self.mounts.get_at_mut(path).filter(|mount| mount.by.kind == OperationKind::Publish)
        else {
            return;
        };
        let id = mount.by.id;
        mount.chowning = Some((mount.chowning.map_or(at, |(first, _)| first), at));
        if mount.pod_arrived.is_some() {
            self.timers.set(Timer::Ready(id), at + CHOWN_SILENCE / 2);
        }
        if mount.state == MountState::Healthy {
            self.timers.set(Timer::Mount(id), at + CHOWN_SILENCE);
        }
        self.changes.push_back(Change::Chowning(id));
    }

    /// The mount is well, and is ready for its pod unless fsGroup is applied next.
    pub fn await_ready(&mut self, id: OperationId, pod_arrived: Moment) {
        if let Some(mount) = self.mounts.get_mut(id) {
            mount.pod_arrived = Some(pod_arrived);
            self.timers.set(Timer::Ready(id), self.now + CHOWN_SILENCE / 2);
        }
    }

    /// kubelet should now unmount these. If it does not, a look finds out why.
    pub fn note_unwanted(&mut self, is_unwanted: impl Fn(&Operation) -> bool) {
        for mount in self.mounts.mounted_mut() {
            if mount.unwanted_since.is_none() && !mount.by.request.block && is_unwanted(&mount.by) {
                mount.unwanted_since = Some(self.now);
                self.timers.set_at_latest(Timer::Mount(mount.by.id), self.now + self.stall_after);
            }
        }
    }

    pub fn handle_loss(&mut self) {
        self.timers.set_at_latest(Timer::Recheck, self.now + RECHECK_AFTER);
    }

    // Looks at a path

    pub fn set_device(&mut self, id: OperationId, device: &str) {
        if let Some(mount) = self.mounts.get_mut(id) {
            device.clone_into(&mut mount.by.volume.names.device);
        }
    }

    pub fn set_tools(&mut self, id: OperationId, took: [Duration; 2]) {
        if let Some(mount) = self.mounts.get_mut(id) {
            mount.tools = took;
        }
    }

    pub fn set_start(&mut self, id: OperationId, start: Start) {
        if let Some(mount) = self.mounts.get_mut(id) {
            mount.start = Some(start.into());
        }
    }

    pub fn set_noted(&mut self, id: OperationId, not_passed: Option<Vec<String>>) {
        if let Some(mount) = self.mounts.get_mut(id) {
            mount.noted = not_passed;
        }
    }

    /// The operation has run mkfs.
    pub fn note_format(&mut self, id: OperationId, at: Moment) {
        self.mounts.get(id).inspect(|mount| self.health.forget_damage(&mount.by.use_key()));
        self.mounts.note_format(id, at);
    }

    /// It was answered OK, so the volume should have that size from now on.
    pub fn note_expansion(&mut self, operation: &Operation) {
        self.mounts.note_expansion(operation);
    }

    /// The attempts that no line has counted yet.
    pub fn take_attempts(&mut self, id: OperationId) -> Option<u32> {
        Some(std::mem::take(&mut self.mounts.get_mut(id)?.by.unreported_attempts))
    }

    /// Takes in a look, and the cause that was found in it. `None` is a look that failed or is out of
    /// date. Returns whether the path is no longer to be followed.
    pub fn examined(
        &mut self,
        id: OperationId,
        look: Option<(&Facts, Option<Cause>)>,
        plugin_pid: Option<u32>,
    ) -> bool {
        let Some(mount) = self.mounts.get_mut(id) else { return false };
        mount.plugin_pid = mount.plugin_pid.or(plugin_pid);
        let (mut has_changed, mut has_other_flags) = (false, false);
        let next = match look {
            Some((facts, cause)) => {
                let found = facts.daemons.iter().flatten().map(|daemon| daemon.pid);
                let new = found.filter(|pid| mount.daemons.iter().all(|known| known.pid != *pid));
                self.changes.extend(new.map(|pid| Change::Output(Output::WatchDaemon(pid))));
                let before = mount.seen.clone();
                let next = mount.checked(facts, cause, self.now, self.stall_after);
                let both = before.as_ref().zip(mount.seen.as_ref());
                if both.is_some_and(|(before, now)| before.is_same_filesystem(now) == Some(false)) {
                    self.health.remounted(&mount.by.use_key());
                }
                has_changed = both.is_some_and(|(old, new)| old.device_number != new.device_number);
                has_other_flags =
                    both.is_some_and(|(old, new)| old.is_read_only != new.is_read_only);
                next
            }
            None => mount.look_failed(self.now),
        };
        // A FUSE daemon's last words are evidence for when it dies.
        if matches!(mount, Mount { state: MountState::Healthy, daemons, by, .. } if daemons.is_empty() && by.kind.mounts())
        {
            self.changes.push_back(Change::Released(id));
        }
        let volume = mount.by.use_key();
        if has_changed && mount.by.kind == OperationKind::Stage {
            self.check_binds(&volume);
        }
        if has_other_flags {
            self.look_at_others(&volume, id);
        }
        if let Next::LookAt(at) = next {
            self.timers.set_at_latest(Timer::Mount(id), at);
        }
        matches!(next, Next::Remove)
    }
}

#[cfg(test)]
mod tests;
