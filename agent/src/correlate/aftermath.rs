//! What follows a success: the check of its result, and the audits of a wrong one.

use std::time::Duration;

use super::ledger::{Key, Origin, Reason};
use super::work::{Phase, WorkId};
use super::{Engine, Output};
use crate::diagnose::{self, State, Verdict};
use crate::model::csi::Operation;
use crate::model::facts::Facts;
use crate::model::time::{Moment, nanos};

/// A wrong state is checked again this often at first, and later less.
const AUDIT: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));
/// A container that was starting during the unmount drops its copy of the node's mounts by then.
const LEAK_GRACE: Duration = Duration::from_secs(1);
const SECOND_LOOK: Duration = Duration::from_millis(500);
pub const CHOWN_SILENCE: Duration = Duration::from_secs(3);

/// Looks that fall together share one reading of the mount tables.
fn aligned(at: Moment, to: Duration) -> Moment {
    Moment(at.0.div_ceil(nanos(to)).saturating_mul(nanos(to)))
}

impl Engine {
    pub(super) fn succeeded(&mut self, id: WorkId) {
        let Some(work) = self.works.get(id) else { return };
        let (operation, path) = (work.operation, work.request.path.clone());
        if operation.opposite().is_some() && !path.is_empty() {
            // What the plugin was doing the other way round is no longer wanted.
            let undone = self
                .works
                .active_at(&path)
                .filter(|other| other.phase == Phase::Abandoned)
                .map(|other| other.id);
            undone.collect::<Vec<_>>().into_iter().for_each(|other| self.drop_work(other));
            if let Some(before) = self.works.settle(id) {
                self.succeed(before, id);
            }
        }
        self.review(id, State::Succeeded);
    }

    /// Takes over what is known of a place from the work that was last there.
    fn succeed(&mut self, before: WorkId, id: WorkId) {
        let Some(earlier) = self.works.get(before) else { return };
        let (mut after, device, operation) =
            (earlier.after.clone(), earlier.device.clone(), earlier.operation);
        let (was_mounted, is_judged) = (!earlier.is_leaving, earlier.is_judged);
        if let Some(work) = self.works.get_mut(id) {
            work.is_repeat = work.operation == operation && was_mounted;
            after.unwanted_since = None;
            if !work.is_repeat {
                after = diagnose::Aftermath {
                    mount: after.mount.filter(|_| work.operation.unmounts()),
                    ..Default::default()
                };
            }
            (work.after, work.device) = (after, device);
        }
        // Otherwise its own review, which is still to come, drops it.
        if is_judged {
            self.drop_work(before);
        }
    }

    pub(super) fn mark_leaving(&mut self, path: &str) {
        let mounted =
            self.works.settled_at(path).filter(|work| work.operation.mounts()).map(|work| work.id);
        mounted
            .and_then(|id| self.works.get_mut(id))
            .into_iter()
            .for_each(|work| work.is_leaving = true);
    }

    pub(super) fn look_after_success(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(id) else { return };
        if work
            .after
            .chowning
            .take_if(|(_, last)| self.now - *last >= CHOWN_SILENCE)
            .inspect(|(first, last)| {
                self.outputs.push(Output::Ready {
                    driver: work.driver.clone(),
                    phase: "change_ownership",
                    took: *last - *first,
                });
            })
            .is_some()
        {
            let key = Key { operation: Operation::ChangeOwnership, ..Key::of(work) };
            self.resolve(&key, Reason::Succeeded, None);
        }
        if self.works.get(id).is_some_and(|work| !work.is_leaving) {
            self.review(id, State::Succeeded);
        }
    }

    pub(super) fn judge_success(
        &mut self,
        id: WorkId,
        facts: &Facts,
        verdict: Option<Verdict>,
        is_outdated: bool,
    ) {
        let is_current = self
            .works
            .get(id)
            .and_then(|work| self.works.settled_at(&work.request.path))
            .is_some_and(|work| work.id == id);
        let Some(work) = self.works.get_mut(id) else { return };
        let is_first = !std::mem::replace(&mut work.is_judged, true);
        let (operation, key, is_called) = (work.operation, Key::of(work), !work.method.is_empty());
        let is_known = facts.for_caller.is_some() && !is_outdated;
        let open_cause = work.after.cause;
        let was_mounted = work.after.mount.is_some();
        if is_known {
            self.learn(id, facts, verdict.as_ref());
        }
        if is_first && (is_called || !is_current) {
            self.first_success(id, &key, facts, verdict.is_none());
        }
        let is_wrong = verdict.is_some();
        match verdict {
            Some(verdict) => self.report(id, operation, State::Succeeded, facts, verdict),
            // A call's incident, or a pod's wait, is ended by a call and not by a later look.
            None if open_cause.is_none() && !(is_first && (is_called || !is_current)) => {}
            None if open_cause.is_none() => self.resolve(&key, Reason::Succeeded, Some(id)),
            None if is_known => {
                self.resolve(&key, if is_first { Reason::Succeeded } else { Reason::Cleared }, None)
            }
            None => {}
        }

        let Some(work) = self.works.get_mut(id) else { return };
        let age = self.now - work.ended.unwrap_or(self.now);
        let is_absent = is_known && (!is_called || was_mounted) && work.after.mount.is_none();
        let next = match () {
            _ if !is_current => return self.drop_work(id),
            _ if is_wrong || (!is_known && open_cause.is_some()) => Some(aligned(
                self.now + AUDIT.0 / 2,
                if age < AUDIT.1 * 4 { AUDIT.0 } else { AUDIT.1 },
            )),
            _ if operation.unmounts() && is_first => {
                Some(aligned(self.now + LEAK_GRACE, SECOND_LOOK))
            }
            _ if operation.unmounts() || is_absent => return self.drop_work(id),
            _ if !is_known && is_first => Some(self.now + SECOND_LOOK),
            _ => {
                let unwanted = work
                    .after
                    .unwanted_since
                    .map(|since| since + self.settings.stall_after)
                    .filter(|due| *due > self.now);
                work.after.chowning.map(|(_, last)| last + CHOWN_SILENCE).or(unwanted)
            }
        };
        // A FUSE daemon's last words are evidence for when it dies.
        if !is_wrong && is_known && operation.mounts() && work.after.daemons.is_empty() {
            self.steps.release(&std::mem::take(&mut work.families));
        }
        let sooner = work.next_look;
        next.filter(|next| sooner.is_none_or(|sooner| *next < sooner))
            .into_iter()
            .for_each(|next| self.look_at(id, next));
    }

    fn learn(&mut self, id: WorkId, facts: &Facts, verdict: Option<&Verdict>) {
        let Some(work) = self.works.get_mut(id) else { return };
        work.host_path.clone_from(&facts.host_path);
        let after = &mut work.after;
        after.cause = verdict.map(|verdict| verdict.cause);
        after.leaked_to = facts.leaks.iter().map(|holder| holder.pid).collect();
        if work.operation.mounts() {
            after.mount = facts
                .for_caller
                .iter()
                .flatten()
                .rfind(|mount| mount.below.is_empty())
                .or(facts.for_caller.iter().flatten().next())
                .cloned();
        }
        if let Some(daemons) = facts.daemons.as_ref().filter(|daemons| !daemons.is_empty()) {
            let new = daemons.iter().filter(|daemon| !after.daemons.contains(daemon));
            self.outputs.extend(new.map(|daemon| Output::WatchDaemon(daemon.pid)));
            (after.daemons, after.exited_daemon) = (daemons.clone(), None);
        }
    }

    fn first_success(&mut self, id: WorkId, key: &Key, facts: &Facts, is_healthy: bool) {
        let waited = self
            .ledger
            .get(key)
            .filter(|incident| incident.origin == Origin::Call)
            .map(|incident| incident.since.at);
        if let Some((work, since)) = self.works.get_mut(id).zip(waited) {
            work.first_attempt = since;
        }
        let Some(work) = self.works.get(id) else { return };
        let (is_nomads, place) = (work.is_nomads, work.place().to_owned());
        if !work.is_repeat && !work.method.is_empty() && is_healthy {
            if work.operation.mounts() {
                let took = work.ended.unwrap_or(self.now) - work.first_attempt;
                self.outputs.push(Output::Ready {
                    driver: work.driver.clone(),
                    phase: work.operation.name(),
                    took,
                });
            }
            let event = self.healthy_event(work, facts);
            let allocation = event.volume.as_ref().map_or("", |volume| &volume.allocation);
            let workload = if key.operation == Operation::Stage {
                String::new()
            } else {
                format!("{}{allocation}", key.workload)
            };
            self.history.keep(&Key { workload, ..key.clone() }, &event);
            if key.operation == Operation::Publish {
                self.account_for_start(id);
            }
        }
        // Nomad cleans up after every failure, and then tries again with a new allocation.
        let unwanted = self.ledger.keys_where(|other, incident| {
            let is_undone = match (key.operation, other.operation) {
                (Operation::Unpublish, Operation::ChangeOwnership) => {
                    other.workload == key.workload
                }
                (Operation::Unstage, Operation::Expand) => true,
                (Operation::Attach | Operation::Detach, _) if other.workload != key.workload => {
                    false
                }
                (own, other_operation) => {
                    own.opposite() == Some(other_operation)
                        && (incident.place == place || is_nomads)
                }
            };
            let is_same_volume =
                other.is_for_volume(key) || (incident.place == place && !place.is_empty());
            is_same_volume
                && is_undone
                && (!is_nomads
                    || incident.origin == Origin::State
                    || key.operation.mounts()
                    || key.operation == Operation::Attach)
        });
        unwanted.iter().for_each(|other| self.resolve(other, Reason::WorkloadGone, None));
        // A failure that was seen without its call is known only by its place.
        let same = self.ledger.keys_where(|other, incident| {
            other != key
                && other.operation == key.operation
                && incident.place == place
                && !place.is_empty()
        });
        same.iter().for_each(|other| self.resolve(other, Reason::Succeeded, Some(id)));
    }
}
