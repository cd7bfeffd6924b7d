//! The sockets that have been seen: which carry CSI, for which driver, and who serves them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use mountscope_core::ids::{PluginId, Process, ProcessId};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::Observation;
use mountscope_core::input::step::Ending;
use mountscope_core::paths;
use mountscope_core::time::Moment;

use super::sink::{Order, Sink};
use crate::wire::messages::Driver;

const MAX_SOCKETS: usize = 512;
/// A plugin that is starting may not answer yet, and one that is never registered gets no call.
const REPEATED_QUESTIONS: u8 = 6;
/// Longer than a plugin's restart or upgrade takes.
const FORGET_AFTER: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Use {
    #[default]
    Unknown,
    Plugin,
    /// It carries the calls that a proxy has already been seen to get.
    BehindProxy,
    Excluded,
}

#[derive(Default)]
pub struct Socket {
    path: String,
    pub used_for: Use,
    driver: Option<String>,
    version: String,
    asked: bool,
    repeats_left: u8,
    pub server: Option<Process>,
    last_seen: Moment,
    distrusted_until: Moment,
}

impl Socket {
    /// Whether it is worth staying with a connection that does not look like CSI.
    pub fn is_for_csi(&self) -> bool {
        self.used_for == Use::Plugin || paths::file_name(&self.path).contains("csi")
    }

    /// Whether the question that tells if it is a plugin's is still under way.
    pub fn awaits_name(&self) -> bool {
        self.used_for == Use::Unknown && self.asked
    }
}

#[derive(Default)]
pub struct Sockets {
    pub sites: HashMap<u32, String>,
    by_id: BTreeMap<PluginId, Socket>,
    last_id: u32,
    pub excluded_drivers: Vec<String>,
    pub found_excluded: BTreeSet<String>,
}

impl Sockets {
    pub fn new(excluded_drivers: Vec<String>) -> Self {
        Self { excluded_drivers, ..Self::default() }
    }

    pub fn get(&self, id: PluginId) -> Option<&Socket> {
        self.by_id.get(&id)
    }

    /// The socket that `names` lead to, innermost first, from a watched folder.
    pub fn below(
        &mut self,
        at: Moment,
        watch: u32,
        names: &[Vec<u8>],
        sink: &mut Sink,
    ) -> Option<PluginId> {
        let mut path = self.sites.get(&watch)?.clone();
        for name in names.iter().rev().filter(|name| !name.is_empty()) {
            path.extend(["/", &String::from_utf8_lossy(name)]);
        }
        self.at_path(at, &path, sink)
    }

    fn at_path(&mut self, at: Moment, path: &str, sink: &mut Sink) -> Option<PluginId> {
        if let Some((id, socket)) = self.by_id.iter_mut().find(|(_, socket)| socket.path == path) {
            socket.last_seen = at;
            return Some(*id);
        }
        if self.by_id.len() >= MAX_SOCKETS {
            sink.lose(at, Loss::Table);
            let expendable =
                |(_, socket): &(_, &Socket)| (socket.used_for != Use::Unknown, socket.last_seen);
            let (&oldest, _) = self.by_id.iter().min_by_key(expendable)?;
            self.remove(at, oldest, sink);
        }
        self.last_id += 1;
        let socket = Socket { path: path.to_owned(), last_seen: at, ..Socket::default() };
        self.by_id.insert(PluginId(self.last_id), socket);
        Some(PluginId(self.last_id))
    }

    pub fn found(&mut self, at: Moment, path: &str, sink: &mut Sink) {
        if let Some(id) = self.at_path(at, path, sink) {
            // The question also shows that a plugin which had exited is back.
            self.by_id.entry(id).and_modify(|socket| {
                socket.asked &= socket.server.is_some();
                socket.repeats_left = REPEATED_QUESTIONS;
            });
            self.ask_name(id, sink);
        }
    }

    pub fn ask_name(&mut self, id: PluginId, sink: &mut Sink) {
        if let Some(socket) = self.by_id.get_mut(&id)
            && matches!(socket.used_for, Use::Unknown | Use::Plugin)
            && !std::mem::replace(&mut socket.asked, true)
        {
            sink.order(Order::AskName(socket.path.clone()));
        }
    }

    pub fn answered(&mut self, at: Moment, path: &str, driver: Option<Driver>, sink: &mut Sink) {
        let Some(id) = self.at_path(at, path, sink) else { return };
        let Some(socket) = self.by_id.get_mut(&id) else { return };
        match (driver, socket.used_for) {
            (Some(driver), _) => self.named(at, id, driver, sink),
            (None, Use::Plugin) if socket.driver.is_none() => {
                sink.observe(at, Observation::PluginNamed { plugin: id, driver: None }, None);
            }
            // It may not be listening yet: ask again at a sweep, or when it carries a call.
            (None, Use::Unknown) => socket.asked = false,
            (None, _) => {}
        }
    }

    pub fn named(&mut self, at: Moment, id: PluginId, driver: Driver, sink: &mut Sink) {
        let Driver { name: driver, version } = driver;
        if self.excluded_drivers.contains(&driver) {
            self.found_excluded.insert(driver);
            return self.set_aside(at, id, Use::Excluded, sink);
        }
        self.carries_csi(at, id, sink);
        let Some(socket) = self.by_id.get_mut(&id).filter(|socket| socket.used_for == Use::Plugin)
        else {
            return;
        };
        socket.asked = true;
        if socket.version != version {
            socket.version.clone_from(&version);
            sink.observe(at, Observation::PluginVersion { plugin: id, version }, None);
        }
        if socket.driver.replace(driver.clone()).as_ref() != Some(&driver) {
            tracing::info!(driver, socket = ?socket.path, "found a plugin");
            sink.observe(at, Observation::PluginNamed { plugin: id, driver: Some(driver) }, None);
        }
    }

    pub fn carries_csi(&mut self, at: Moment, id: PluginId, sink: &mut Sink) {
        let Some(socket) = self.by_id.get_mut(&id).filter(|socket| socket.used_for == Use::Unknown)
        else {
            return;
        };
        socket.used_for = Use::Plugin;
        sink.observe(
            at,
            Observation::PluginFound { plugin: id, socket: socket.path.clone() },
            None,
        );
        if let Some(process) = socket.server.take() {
            self.served_by(at, id, process, sink);
        }
    }

    pub fn served_by(&mut self, at: Moment, id: PluginId, process: Process, sink: &mut Sink) {
        let Some(socket) = self.by_id.get_mut(&id) else { return };
        let before = socket.server.replace(process);
        match socket.used_for {
            _ if before == Some(process) => {}
            Use::Plugin => {
                sink.order(Order::SetPlugin(process.id, true));
                sink.observe(at, Observation::PluginServing { plugin: id, process }, None);
                let until = socket.distrusted_until;
                self.distrust(id, until, sink);
            }
            Use::Excluded => sink.order(Order::ExcludeProcess(process.id)),
            Use::Unknown | Use::BehindProxy => {}
        }
    }

    /// The kernel takes any server in a plugin folder for a plugin until it is told otherwise.
    pub fn carries_other(&self, id: PluginId, sink: &mut Sink) {
        let Some(server) = self.get(id).and_then(|socket| socket.server) else { return };
        let serves_csi =
            |socket: &Socket| socket.used_for != Use::Unknown && socket.server == Some(server);
        if !self.by_id.values().any(serves_csi) {
            sink.order(Order::SetPlugin(server.id, false));
        }
    }

    pub fn set_aside(&mut self, at: Moment, id: PluginId, used_for: Use, sink: &mut Sink) {
        let Some(socket) = self.by_id.get_mut(&id).filter(|socket| socket.used_for != used_for)
        else {
            return;
        };
        if std::mem::replace(&mut socket.used_for, used_for) == Use::Plugin {
            sink.observe(at, Observation::PluginRemoved { plugin: id }, None);
        }
        if used_for == Use::Excluded {
            sink.order(Order::ExcludeSocket(socket.path.clone()));
            socket
                .server
                .into_iter()
                .for_each(|server| sink.order(Order::ExcludeProcess(server.id)));
        }
    }

    /// Until then, text of this plugin may hold secrets that the redactor has not learnt.
    pub fn distrust(&mut self, id: PluginId, until: Moment, sink: &mut Sink) {
        let Some(socket) = self.by_id.get_mut(&id) else { return };
        socket.distrusted_until = until;
        if let Some(server) = socket.server {
            sink.distrusted.insert(server.id, until);
        }
    }

    /// The plugin sockets that a process serves.
    pub fn served(&self, process: ProcessId) -> impl Iterator<Item = PluginId> {
        let serves = move |socket: &Socket| {
            socket.used_for == Use::Plugin
                && socket.server.is_some_and(|server| server.id == process)
        };
        self.by_id.iter().filter(move |(_, socket)| serves(socket)).map(|(id, _)| *id)
    }

    pub fn exited(&mut self, at: Moment, process: ProcessId, ending: Ending, sink: &mut Sink) {
        // For the caller, a proxy without its backend is as dead as the backend.
        let plugin = sink.fronts.remove(&process).unwrap_or(process);
        if self.served(plugin).next().is_some() {
            sink.observe(at, Observation::PluginExited { process: plugin, ending }, None);
            // kubelet need not call a plugin that comes back, so its new socket is looked for.
            sink.order(Order::Rescan);
        }
        for socket in self.by_id.values_mut() {
            if socket.server.take_if(|server| [process, plugin].contains(&server.id)).is_some() {
                socket.last_seen = at;
                // Another version, or another driver, may take the socket over.
                socket.asked = false;
            }
        }
    }

    pub fn sweep(&mut self, now: Moment, sink: &mut Sink) {
        let is_gone =
            |socket: &Socket| socket.server.is_none() && now - socket.last_seen > FORGET_AFTER;
        let gone: Vec<_> =
            self.by_id.iter().filter(|(_, socket)| is_gone(socket)).map(|(id, _)| *id).collect();
        gone.into_iter().for_each(|id| self.remove(now, id, sink));
        let mut due = Vec::new();
        for (id, socket) in &mut self.by_id {
            if socket.used_for == Use::Unknown && !socket.asked && socket.repeats_left > 0 {
                socket.repeats_left -= 1;
                due.push(*id);
            }
        }
        due.into_iter().for_each(|id| self.ask_name(id, sink));
    }

    fn remove(&mut self, at: Moment, id: PluginId, sink: &mut Sink) {
        if self.by_id.remove(&id).is_some_and(|socket| socket.used_for == Use::Plugin) {
            sink.observe(at, Observation::PluginRemoved { plugin: id }, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::Output;

    #[test]
    fn a_socket_that_does_not_answer_is_asked_again_but_not_for_ever() {
        let (mut sockets, mut sink) = (Sockets::default(), Sink::new(false, Default::default()));
        let (at, path) = (Moment::default(), "/plugins/slow/csi.sock");
        sockets.found(at, path, &mut sink);
        for _ in 0..REPEATED_QUESTIONS * 2 {
            sockets.answered(at, path, None, &mut sink);
            sockets.sweep(at, &mut sink);
        }
        let is_question = |output: &&Output| matches!(output, Output::Ordered(Order::AskName(_)));
        let questions = sink.outputs.iter().filter(is_question).count();
        assert_eq!(questions, usize::from(REPEATED_QUESTIONS) + 1);
    }
}
