//! Which drivers kubelet has registered, and how far the others got.

use std::collections::{BTreeMap, BTreeSet};

use crate::api;
use crate::calls::plugins::Plugins;
use crate::time::Moment;
use crate::words::Text;

const MAX_DRIVERS: usize = 128;

/// How far a driver that is not registered has got on this node.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    NoPlugin,
    Exited,
    NeverAnnounced {
        socket: String,
    },
    /// kubelet has asked for its name, and has not said what came of it.
    Undecided,
    Refused(Text),
    /// Only the API has been asked.
    NotListed,
}

#[derive(Default)]
struct Driver {
    is_registered: bool,
    /// When it was seen to lose its registration or its plugin.
    left: Option<Moment>,
    /// A registration socket has told kubelet of it.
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
        if let Some(driver) = self.entry(name) {
            driver.is_announced = true;
        }
    }

    pub fn decided(&mut self, name: String, refusal: Option<Text>) {
        let is_only_source = self.listed.is_none();
        let Some(driver) = self.entry(name) else { return };
        if is_only_source {
            driver.is_registered = refusal.is_none();
        }
        (driver.is_announced, driver.refusal) = (refusal.is_some(), refusal);
    }

    /// The drivers in the node's CSINode.
    pub fn listed(&mut self, registered: &[String], now: Moment) {
        self.listed.get_or_insert(now);
        for name in registered {
            self.entry(name.clone());
        }
        for (name, driver) in &mut self.by_name {
            match (driver.is_registered, registered.contains(name)) {
                (true, false) => {
                    (driver.is_registered, driver.left) = (false, driver.left.or(Some(now)))
                }
                (false, true) => *driver = Driver { is_registered: true, ..Driver::default() },
                _ => {}
            }
        }
    }

    /// Returns whether the driver is a registered one.
    pub fn plugin_came_or_went(&mut self, name: &str, is_running: bool, now: Moment) -> bool {
        let Some(driver) = self.by_name.get_mut(name).filter(|driver| driver.is_registered) else {
            return false;
        };
        driver.left = (!is_running).then_some(now);
        true
    }

    pub fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    /// Also those that are not registered now.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.by_name.keys()
    }

    pub fn registered(&self) -> impl Iterator<Item = &String> {
        self.by_name.iter().filter(|(_, driver)| driver.is_registered).map(|(name, _)| name)
    }

    /// Why a driver is not registered, and since when if it was seen to leave.
    pub fn absence(&self, name: &str, plugins: &Plugins) -> Option<(Absence, Option<Moment>)> {
        self.listed?;
        let driver = self.by_name.get(name);
        let absence = match (driver, plugins.of_driver(name)) {
            (Some(Driver { is_registered: true, .. }), _) => return None,
            (Some(Driver { refusal: Some(error), .. }), _) => Absence::Refused(error.clone()),
            (_, Some(plugin)) if plugin.process.is_none() => Absence::Exited,
            (Some(Driver { is_announced: true, .. }), _) => Absence::Undecided,
            (_, Some(plugin)) => Absence::NeverAnnounced { socket: plugin.socket.clone() },
            (_, None) => Absence::NoPlugin,
        };
        Some((absence, driver.and_then(|driver| driver.left)))
    }

    /// Since when nothing could unmount the driver's volumes.
    pub fn away_since(&self, name: &str, plugins: &Plugins) -> Option<Moment> {
        let listed = self.listed?;
        match self.by_name.get(name) {
            Some(Driver { is_registered: true, left, .. }) => *left,
            driver => driver
                .and_then(|driver| driver.left)
                .or((!plugins.is_running(name)).then_some(listed)),
        }
    }

    /// Every driver that is registered here, has tried to be, or that pods need.
    pub fn registrations<'a>(
        &'a self,
        plugins: &Plugins,
        needed: impl Iterator<Item = &'a String>,
    ) -> Vec<api::Registration> {
        let is_present = |(name, driver): &(&String, &Driver)| {
            driver.is_registered || driver.refusal.is_some() || plugins.of_driver(name).is_some()
        };
        let needed = needed.filter(|name| !name.is_empty() && self.listed.is_some());
        let names: BTreeSet<&String> =
            self.by_name.iter().filter(is_present).map(|(name, _)| name).chain(needed).collect();
        let registration = |name: &String| api::Registration {
            driver: name.clone(),
            registered: self.by_name.get(name).is_some_and(|driver| driver.is_registered),
        };
        names.into_iter().map(registration).collect()
    }
}
