//! The plugins, by socket.

use std::collections::BTreeMap;
use std::time::Duration;

use super::work::{Phase, WorkId};
use super::{Engine, Output};
use crate::model::layout;
use crate::model::observation::{PluginId, Process, ProcessId};
use crate::model::step::Ending;
use crate::wire::messages::valid_driver_name;

const MAX_BACKENDS: usize = 4;
const MAX_UNCOUNTED: usize = 4096;

#[derive(Default)]
pub struct Plugin {
    pub socket: String,
    /// `None` until the plugin has answered, or failed to.
    pub driver: Option<String>,
    pub process: Option<Process>,
    pub backends: Vec<u32>,
    /// The driver that kubelet's staging paths name.
    pub driver_in_path: Option<String>,
    /// Calls that ended before it had a name.
    uncounted: Vec<(String, &'static str, Duration)>,
}

impl Plugin {
    /// kubelet's convention is a folder named after the driver.
    pub fn best_name(&self) -> String {
        let folder = layout::parent(&self.socket);
        let conventional =
            layout::parent(folder).ends_with("/plugins") && !folder.contains("/csi/plugins/");
        let of_folder =
            || valid_driver_name(layout::file_name(folder).as_bytes()).filter(|_| conventional);
        self.driver
            .clone()
            .or(self.driver_in_path.clone())
            .or_else(of_folder)
            .unwrap_or("unknown".to_owned())
    }
}

#[derive(Default)]
pub struct Plugins(pub BTreeMap<PluginId, Plugin>);

impl Plugins {
    pub fn found(&mut self, id: PluginId, socket: String) {
        self.0.insert(id, Plugin { socket, ..Plugin::default() });
    }

    pub fn get(&self, id: Option<PluginId>) -> Option<&Plugin> {
        self.0.get(&id?)
    }

    /// The running one, if a driver has had several.
    pub fn of_driver(&self, driver: &str) -> Option<(PluginId, &Plugin)> {
        let named = self.0.iter().filter(|(_, plugin)| plugin.driver.as_deref() == Some(driver));
        named.max_by_key(|(_, plugin)| plugin.process.is_some()).map(|(id, plugin)| (*id, plugin))
    }

    fn served_by(&mut self, process: ProcessId) -> impl Iterator<Item = &mut Plugin> {
        self.0
            .values_mut()
            .filter(move |plugin| plugin.process.is_some_and(|own| own.id == process))
    }

    pub fn relays(&mut self, process: ProcessId, backend: u32) {
        for plugin in self.served_by(process).filter(|plugin| !plugin.backends.contains(&backend)) {
            plugin.backends.insert(0, backend);
            plugin.backends.truncate(MAX_BACKENDS);
        }
    }
}

impl Engine {
    pub(super) fn count_call(
        &mut self,
        plugin: PluginId,
        method: String,
        code: &'static str,
        took: Duration,
    ) {
        match self.plugins.0.get_mut(&plugin) {
            Some(Plugin { driver: Some(driver), .. }) => {
                self.outputs.push(Output::CallEnded { driver: driver.clone(), method, code, took });
            }
            Some(plugin) if plugin.uncounted.len() < MAX_UNCOUNTED => {
                plugin.uncounted.push((method, code, took))
            }
            Some(plugin) => self.outputs.push(Output::CallEnded {
                driver: plugin.best_name(),
                method,
                code,
                took,
            }),
            None => {}
        }
    }

    pub(super) fn plugin_named(&mut self, id: PluginId, driver: Option<String>) {
        let Some(plugin) = self.plugins.0.get_mut(&id) else { return };
        plugin.driver = Some(driver.unwrap_or_else(|| plugin.best_name()));
        for (method, code, took) in std::mem::take(&mut plugin.uncounted) {
            self.count_call(id, method, code, took);
        }
        self.settle_all();
    }

    pub(super) fn plugin_serving(&mut self, id: PluginId, process: Process) {
        let Some(plugin) = self.plugins.0.get_mut(&id) else { return };
        plugin.process = Some(process);
        let driver = plugin.best_name();
        self.plugin_came_or_went(&driver, true);
        // A request can be written before its connection is accepted.
        for id in self.active_works(|work| work.plugin == Some(id) && work.plugin_process.is_none())
        {
            self.works.get_mut(id).into_iter().for_each(|work| work.plugin_process = Some(process));
        }
    }

    pub(super) fn plugin_exited(&mut self, process: ProcessId, ending: Ending) {
        let mut drivers = Vec::new();
        for plugin in self.plugins.served_by(process) {
            plugin.process = None;
            plugin.backends.clear();
            drivers.push(plugin.best_name());
        }
        for driver in drivers {
            let has_another =
                self.plugins.of_driver(&driver).is_some_and(|(_, plugin)| plugin.process.is_some());
            self.plugin_came_or_went(&driver, has_another);
        }
        for id in self.active_works(|work| work.plugin_process.is_some_and(|own| own.id == process))
        {
            let is_held_up = self.trail(id).blocking().next().is_some();
            match self.works.get_mut(id) {
                Some(work) if !work.open_calls.is_empty() => work.plugin_exit = Some(ending),
                // Its incident stays open for the retry to decide.
                Some(work) if work.phase == Phase::Abandoned && !is_held_up => self.drop_work(id),
                _ => {}
            }
        }
        self.works.just_dropped(process).for_each(|work| work.plugin_exit = Some(ending));
    }

    pub(super) fn plugin_removed(&mut self, id: PluginId) {
        let own: Vec<WorkId> = self
            .works
            .all()
            .filter(|work| work.plugin == Some(id) && work.driver.is_empty())
            .map(|work| work.id)
            .collect();
        own.into_iter().for_each(|work| self.drop_work(work));
        self.calls.retain(|_, call| call.plugin != id);
        self.plugins.0.remove(&id);
    }
}
