//! The plugins, by socket.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::csi::{Code, Method, valid_driver_name};
use crate::ids::{PluginId, Process, ProcessId};
use crate::input::orchestrator;
use crate::output::Output;
use crate::paths::{file_name, parent};

const MAX_BACKENDS: usize = 4;
const MAX_UNCOUNTED: usize = 4096;

#[derive(Default)]
pub struct Plugin {
    pub socket: String,
    /// `None` until the plugin has answered, or failed to.
    pub driver: Option<String>,
    pub version: String,
    pub process: Option<Process>,
    /// Processes to which it may pass calls on.
    pub backends: Vec<u32>,
    /// The driver that kubelet's staging paths name.
    driver_in_path: Option<String>,
    /// Calls that ended before it had a name.
    uncounted: Vec<(Method, Code, Duration)>,
}

impl Plugin {
    /// kubelet's convention is a directory named after the driver.
    pub fn best_name(&self) -> String {
        let directory = parent(&self.socket);
        let is_conventional =
            parent(directory).ends_with("/plugins") && !directory.contains("/csi/plugins/");
        let of_directory =
            || valid_driver_name(file_name(directory).as_bytes()).filter(|_| is_conventional);
        let known = self.driver.clone().or_else(|| self.driver_in_path.clone());
        known.or_else(of_directory).unwrap_or_else(|| "unknown".to_owned())
    }

    pub fn called_for(&mut self, path: &str) {
        if self.driver.is_none()
            && let Some(path) = orchestrator::parse(path)
        {
            self.driver_in_path =
                valid_driver_name(path.driver.as_bytes()).or(self.driver_in_path.take());
        }
    }

    /// `None` if the call has to wait for the plugin's name to be counted.
    pub fn count(&mut self, method: Method, code: Code, took: Duration) -> Option<Output> {
        if self.driver.is_none() && self.uncounted.len() < MAX_UNCOUNTED {
            self.uncounted.push((method, code, took));
            return None;
        }
        Some(Output::CallEnded { driver: self.best_name(), method, code, took })
    }

    /// Returns the calls that have waited for that.
    pub fn named(&mut self, driver: Option<String>) -> Vec<Output> {
        self.driver = Some(driver.unwrap_or_else(|| self.best_name()));
        let uncounted = std::mem::take(&mut self.uncounted).into_iter();
        uncounted.filter_map(|(method, code, took)| self.count(method, code, took)).collect()
    }
}

#[derive(Default)]
pub struct Plugins(BTreeMap<PluginId, Plugin>);

impl Plugins {
    pub fn found(&mut self, id: PluginId, socket: String) {
        self.0.insert(id, Plugin { socket, ..Plugin::default() });
    }

    pub fn remove(&mut self, id: PluginId) {
        self.0.remove(&id);
    }

    pub fn all(&self) -> impl Iterator<Item = &Plugin> {
        self.0.values()
    }

    pub fn get(&self, id: PluginId) -> Option<&Plugin> {
        self.0.get(&id)
    }

    pub fn get_mut(&mut self, id: PluginId) -> Option<&mut Plugin> {
        self.0.get_mut(&id)
    }

    pub fn driver(&self, id: PluginId) -> String {
        self.get(id).map(Plugin::best_name).unwrap_or_default()
    }

    /// The running one, if a driver has had several.
    pub fn of_driver(&self, driver: &str) -> Option<&Plugin> {
        let named = self.all().filter(|plugin| plugin.driver.as_deref() == Some(driver));
        named.max_by_key(|plugin| plugin.process.is_some())
    }

    pub fn version(&self, driver: &str) -> String {
        self.of_driver(driver).map(|plugin| plugin.version.clone()).unwrap_or_default()
    }

    pub fn of_process(&self, process: ProcessId) -> Option<&Plugin> {
        self.all().find(|plugin| plugin.process.is_some_and(|serving| serving.id == process))
    }

    pub fn is_running(&self, driver: &str) -> bool {
        self.of_driver(driver).is_some_and(|plugin| plugin.process.is_some())
    }

    fn served_by(&mut self, process: ProcessId) -> impl Iterator<Item = (&PluginId, &mut Plugin)> {
        self.0
            .iter_mut()
            .filter(move |(_, plugin)| plugin.process.is_some_and(|serving| serving.id == process))
    }

    pub fn relays(&mut self, process: ProcessId, backend: u32) {
        for (_, plugin) in
            self.served_by(process).filter(|(_, plugin)| !plugin.backends.contains(&backend))
        {
            plugin.backends.insert(0, backend);
            plugin.backends.truncate(MAX_BACKENDS);
        }
    }

    /// Returns the plugins that the process served.
    pub fn exited(&mut self, process: ProcessId) -> Vec<PluginId> {
        let mut served = Vec::new();
        for (id, plugin) in self.served_by(process) {
            (plugin.process, plugin.backends) = (None, Vec::new());
            served.push(*id);
        }
        served
    }
}
