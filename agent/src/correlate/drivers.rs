//! Which drivers kubelet has registered, and how far the others got.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ledger::{Entry, Key, Origin, Reason};
use super::{Engine, Timer};
use crate::api;
use crate::diagnose::waiting::{self, Absence};
use crate::model::csi::Operation;
use crate::model::layout;
use crate::model::time::Moment;
use crate::model::workload::PodState;
use crate::redact::Text;

const MAX_DRIVERS: usize = 128;
const LOOK_AGAIN: Duration = Duration::from_mins(1);

#[derive(Default)]
struct Driver {
    is_registered: bool,
    /// When it was seen to lose its registration or its plugin.
    left: Option<Moment>,
    /// A registration socket has told kubelet of it, and what kubelet made of that.
    is_announced: bool,
    refusal: Option<Text>,
}

#[derive(Default)]
pub struct Drivers {
    by_name: BTreeMap<String, Driver>,
    /// When the API first said which are registered.
    listed: Option<Moment>,
}

impl Drivers {
    fn entry(&mut self, name: String) -> Option<&mut Driver> {
        (self.by_name.len() < MAX_DRIVERS || self.by_name.contains_key(&name))
            .then(|| self.by_name.entry(name).or_default())
    }

    pub fn announced(&mut self, name: String) {
        self.entry(name).into_iter().for_each(|driver| driver.is_announced = true);
    }

    pub fn decided(&mut self, name: String, refusal: Option<Text>) {
        let is_only_source = self.listed.is_none();
        if let Some(driver) = self.entry(name) {
            driver.is_registered =
                if is_only_source { refusal.is_none() } else { driver.is_registered };
            (driver.is_announced, driver.refusal) = (refusal.is_some(), refusal);
        }
    }
}

impl Engine {
    pub(super) fn drivers_listed(&mut self, registered: &[String]) {
        self.drivers.listed.get_or_insert(self.now);
        for name in registered {
            self.drivers.entry(name.clone());
        }
        for (name, driver) in &mut self.drivers.by_name {
            match (
                std::mem::replace(&mut driver.is_registered, registered.contains(name)),
                driver.is_registered,
            ) {
                (true, false) => driver.left = driver.left.or(Some(self.now)),
                (false, true) => *driver = Driver { is_registered: true, ..Driver::default() },
                _ => {}
            }
        }
        self.drivers_changed();
    }

    pub(super) fn plugin_came_or_went(&mut self, name: &str, is_running: bool) {
        if let Some(driver) =
            self.drivers.by_name.get_mut(name).filter(|driver| driver.is_registered)
        {
            driver.left = (!is_running).then_some(self.now);
            self.drivers_changed();
        }
    }

    fn drivers_changed(&mut self) {
        let due = self.now + self.settings.stall_after;
        self.look_at_drivers();
        self.timers.insert((due, Timer::Drivers));
        let waiting: Vec<String> = self
            .pods
            .by_uid
            .values()
            .filter(|own| own.pod.state == PodState::Waiting)
            .map(|own| own.pod.uid.clone())
            .collect();
        waiting.iter().for_each(|uid| self.look_at_pod(uid, due));
    }

    /// Why a driver is not registered, and for how long if it was seen to leave.
    pub(super) fn absence(&self, name: &str) -> Option<(Absence, Option<Duration>)> {
        self.drivers.listed?;
        let driver = self.drivers.by_name.get(name);
        let plugin = self.plugins.of_driver(name).map(|(_, plugin)| plugin);
        let absence = match (driver, plugin) {
            (Some(Driver { is_registered: true, .. }), _) => return None,
            (Some(Driver { refusal: Some(error), .. }), _) => Absence::Refused(error.clone()),
            (_, Some(plugin)) if plugin.process.is_none() => Absence::Exited,
            (Some(Driver { is_announced: true, .. }), _) => Absence::Undecided,
            (_, Some(plugin)) => Absence::NeverAnnounced { socket: plugin.socket.clone() },
            (_, None) => Absence::NoPlugin,
        };
        Some((absence, driver.and_then(|driver| driver.left).map(|left| self.now - left)))
    }

    /// Since when nothing could unmount the driver's volumes.
    fn away_since(&self, name: &str) -> Option<Moment> {
        let listed = self.drivers.listed?;
        match self.drivers.by_name.get(name) {
            // A plugin that is killed stays registered. Its return is seen only on a socket so named.
            Some(Driver { is_registered: true, left, .. }) => left.filter(|_| {
                self.plugins
                    .of_driver(name)
                    .is_some_and(|(_, plugin)| layout::file_name(&plugin.socket).starts_with("csi"))
            }),
            driver => {
                let is_running = self
                    .plugins
                    .of_driver(name)
                    .is_some_and(|(_, plugin)| plugin.process.is_some());
                driver.and_then(|driver| driver.left).or((!is_running).then_some(listed))
            }
        }
    }

    pub(super) fn look_at_drivers(&mut self) {
        let mut stranded = BTreeMap::new();
        for work in self
            .mounted()
            .filter(|work| !work.driver.is_empty() && layout::parse(&work.request.path).is_some())
        {
            if let Some(left) = self
                .away_since(&work.driver)
                .filter(|left| self.now - *left >= self.settings.stall_after)
            {
                let key = Key {
                    operation: Operation::Register,
                    workload: String::new(),
                    ..Key::of(work)
                };
                stranded.entry(key).or_insert_with(|| (self.volume_of(work), left));
            }
        }
        let over = self.ledger.keys_where(|key, _| {
            key.operation == Operation::Register && !stranded.contains_key(key)
        });
        over.iter().for_each(|key| self.resolve(key, Reason::Cleared, None));
        if !stranded.is_empty() && !self.timers.iter().any(|(_, timer)| *timer == Timer::Drivers) {
            self.timers.insert((self.now + LOOK_AGAIN, Timer::Drivers));
        }
        for (key, (volume, left)) in stranded {
            let verdict =
                waiting::volumes_outlive_driver(&key.driver, &self.settings.node, self.now - left);
            let event = self.verdict_event(volume, &verdict);
            self.enter(Entry::new(key, event, verdict.finding.summary, left.into(), Origin::State));
        }
    }

    /// Every driver that is registered here, has been, or is needed.
    pub(super) fn registrations(&self) -> Vec<api::Registration> {
        let present = self
            .pods
            .by_uid
            .values()
            .filter(|own| own.pod.state != PodState::Gone && self.drivers.listed.is_some());
        let needed = present
            .flat_map(|own| own.pod.volumes())
            .map(|volume| &volume.driver)
            .filter(|name| !name.is_empty());
        let is_of_interest = |(name, driver): &(&String, &Driver)| {
            driver.is_registered
                || driver.refusal.is_some()
                || self.plugins.of_driver(name).is_some()
        };
        let names: BTreeSet<&String> = self
            .drivers
            .by_name
            .iter()
            .filter(is_of_interest)
            .map(|(name, _)| name)
            .chain(needed)
            .collect();
        let registered =
            |name: &str| self.drivers.by_name.get(name).is_some_and(|driver| driver.is_registered);
        names
            .into_iter()
            .map(|name| api::Registration { driver: name.clone(), registered: registered(name) })
            .collect()
    }
}
