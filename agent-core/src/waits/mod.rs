//! The node's pods and drivers as Kubernetes has them, and when a wait has lasted too long.
//!
//! This part knows nothing of incidents: it says what is [due](Due).

pub mod drivers;
pub mod pods;

use std::time::Duration;

use self::drivers::Drivers;
use self::pods::Pods;
use crate::input::workload::{Pod, PodState};
use crate::time::Moment;
use crate::timers::Timers;
use crate::words::Text;

/// The range of the time between two looks at a waiting pod.
const POD_LOOKS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(2));
const DRIVER_LOOKS: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    /// The pod with this UID has waited too long.
    Pod(String),
    /// A driver may have been away too long.
    Drivers,
}

#[derive(Default)]
pub struct Waits {
    stall_after: Duration,
    now: Moment,
    timers: Timers<Due>,
    pods: Pods,
    drivers: Drivers,
}

impl Waits {
    pub fn new(stall_after: Duration) -> Self {
        Self { stall_after, ..Self::default() }
    }

    pub fn advance(&mut self, now: Moment) {
        self.now = now;
    }

    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    pub fn drivers(&self) -> &Drivers {
        &self.drivers
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.next()
    }

    pub fn handle_deadline(&mut self) -> Option<Due> {
        let due = self.timers.pop_due(self.now)?;
        if let Due::Pod(uid) = &due {
            let waiting =
                self.pods.get(uid).filter(|tracked| tracked.pod.state == PodState::Waiting)?;
            let wait = (waiting.since.age(self.now) / 3).clamp(POD_LOOKS.0, POD_LOOKS.1);
            self.timers.set(due.clone(), self.now + wait);
        }
        Some(due)
    }

    pub fn handle_pods_awaited(&mut self) {
        self.pods.awaited(self.now);
    }

    pub fn handle_pods_listed(&mut self) {
        self.pods.listed();
    }

    /// `age` is how long it had been on the node when it was first seen. Returns whether there was room.
    pub fn handle_pod(&mut self, pod: Pod, age: Duration) -> bool {
        let (due, is_waiting) = (Due::Pod(pod.uid.clone()), pod.state == PodState::Waiting);
        let Some(since) = self.pods.seen(pod, age, self.now) else { return false };
        if is_waiting {
            self.timers.set_at_latest(
                due,
                self.now + self.stall_after.saturating_sub(since.age(self.now)),
            );
        }
        true
    }

    /// Keeps those with a volume for which `is_mounted` holds at one of its targets.
    pub fn forget_gone_pods(&mut self, is_mounted: impl Fn(&str) -> bool) {
        self.pods.forget_gone(self.now, is_mounted);
    }

    pub fn handle_announcement(&mut self, driver: String) {
        self.drivers.announced(driver);
    }

    pub fn handle_registration(&mut self, driver: String, refusal: Option<Text>) {
        self.drivers.decided(driver, refusal);
    }

    pub fn handle_drivers_listed(&mut self, registered: &[String]) {
        self.drivers.listed(registered, self.now);
        self.drivers_changed();
    }

    /// Returns whether the driver is a registered one.
    pub fn handle_plugin(&mut self, driver: &str, is_running: bool) -> bool {
        let is_registered = self.drivers.plugin_came_or_went(driver, is_running, self.now);
        if is_registered {
            self.drivers_changed();
        }
        is_registered
    }

    fn drivers_changed(&mut self) {
        let due = self.now + self.stall_after;
        self.timers.set_at_latest(Due::Drivers, due);
        for pod in self.pods.present().filter(|pod| pod.state == PodState::Waiting) {
            self.timers.set_at_latest(Due::Pod(pod.uid.clone()), due);
        }
    }

    /// A driver that has volumes here has been away since then. Returns whether that is too long.
    pub fn follow_absence(&mut self, left: Moment) -> bool {
        let threshold = left + self.stall_after;
        let is_too_long = threshold <= self.now;
        self.timers.set_at_latest(
            Due::Drivers,
            if is_too_long { self.now + DRIVER_LOOKS } else { threshold },
        );
        is_too_long
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STALL_AFTER: Duration = Duration::from_secs(30);

    fn pod(uid: &str, state: PodState) -> Pod {
        Pod { uid: uid.to_owned(), state, ..Pod::default() }
    }

    /// The second of the next deadline, and what is due then.
    fn next(waits: &mut Waits) -> (u64, Option<Due>) {
        waits.advance(waits.next_deadline().expect("a deadline"));
        ((waits.now - Moment::default()).as_secs(), waits.handle_deadline())
    }

    #[test]
    fn a_pod_is_due_by_its_age_and_again_until_it_starts() {
        let (mut waits, due) = (Waits::new(STALL_AFTER), Some(Due::Pod("a".into())));
        waits.handle_pod(pod("a", PodState::Waiting), Duration::from_secs(20));
        assert_eq!([next(&mut waits), next(&mut waits)], [(10, due.clone()), (20, due)]);
        waits.handle_pod(pod("a", PodState::Started), Duration::ZERO);
        assert_eq!((next(&mut waits).1, waits.next_deadline()), (None, None));
    }

    #[test]
    fn a_full_table_takes_no_new_pod_until_one_has_gone() {
        let mut waits = Waits::new(STALL_AFTER);
        let mut see = |uid: &str, state| waits.handle_pod(pod(uid, state), Duration::ZERO);
        let taken = (0..10_000).filter(|uid| see(&uid.to_string(), PodState::Started)).count();
        assert_eq!(taken, pods::MAX_PODS);
        assert!(see("0", PodState::Gone) && see("new", PodState::Waiting));
    }

    #[test]
    fn a_driver_has_the_threshold_to_come_back() {
        let mut waits = Waits::new(STALL_AFTER);
        assert!(!waits.follow_absence(Moment::default()));
        assert_eq!(next(&mut waits), (30, Some(Due::Drivers)));
        assert!(waits.follow_absence(Moment::default()));
    }
}
