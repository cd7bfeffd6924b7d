//! From the kernel's records to observations. All text from outside is redacted here.

mod calls;
mod complaints;
mod connections;
mod disk_names;
mod helpers;
mod listings;
mod log_lines;
mod mount_flags;
mod output;
mod sequencer;
mod sink;
mod sockets;
mod syscalls;
mod vanishing;

use std::collections::HashMap;
use std::time::Duration;

use mountscope_core::evidence::Severity;
use mountscope_core::evidence::signatures::Signatures;
use mountscope_core::ids::{ProcessId, Worker};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::orchestrator::{self, kubelet};
use mountscope_core::input::step::Ending;
use mountscope_core::input::workload::Inquiry;
use mountscope_core::time::Moment;
use mountscope_core::{evidence, words};
use mountscope_ebpf::record::Exited;

use self::connections::Connections;
use self::helpers::Helpers;
use self::log_lines::{Line, LogLines};
use self::sequencer::Sequencer;
pub use self::sink::{Order, Output};
use self::sink::{Sink, Source};
use self::sockets::Sockets;
use self::syscalls::Syscalls;
use crate::kernel::Maps;
use crate::kernel::records::{Body, Record};
use crate::wire::messages::Driver;

const KERNEL_LINE_BYTES: usize = 512;
const QUOTE_BYTES: usize = 1024;
const MAX_NAMES: usize = 4;
const CHOWN_EVERY: Duration = Duration::from_millis(250);

pub struct Capture {
    sequencer: Sequencer,
    sockets: Sockets,
    connections: Connections,
    helpers: Helpers,
    syscalls: Syscalls,
    log_lines: LogLines,
    chowned: HashMap<String, Moment>,
    sink: Sink,
}

impl Capture {
    pub fn new(excluded_drivers: Vec<String>, minimal: bool, signatures: Signatures) -> Self {
        Self {
            sequencer: Sequencer::default(),
            sockets: Sockets::new(excluded_drivers),
            connections: Connections::default(),
            helpers: Helpers::default(),
            syscalls: Syscalls::default(),
            log_lines: LogLines::default(),
            chowned: HashMap::new(),
            sink: Sink::new(minimal, signatures),
        }
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.sink.outputs)
    }

    pub fn push(&mut self, record: Record) {
        let at = record.at();
        self.sequencer.push(record);
        self.release(at);
    }

    /// Handles the records that no longer wait for an earlier one.
    pub fn release(&mut self, now: Moment) {
        while let Some(record) = self.sequencer.pop(now) {
            self.handle(record);
        }
    }

    /// When the oldest record that is held back began, and when it stops waiting.
    pub fn held(&self) -> Option<(Moment, Moment)> {
        self.sequencer.held()
    }

    pub fn kernel_line(&mut self, at: Moment, line: &[u8]) {
        // Lines about what is mounted are matched to volumes by the disks and servers that they name.
        let is_about_mounts = evidence::is_about_mounts(&String::from_utf8_lossy(line));
        let source = if is_about_mounts { Source::KernelOnMounts } else { Source::Kernel };
        let (text, mut signals) =
            self.sink.text(line, source, KERNEL_LINE_BYTES, evidence::classify);
        disk_names::as_mounted(signals.as_deref_mut().unwrap_or_default());
        self.sink.observe(at, Observation::KernelLine { text, signals }, None);
    }

    /// For what comes from elsewhere, and may quote a plugin.
    pub fn relay(&mut self, at: Moment, mut what: Observation) {
        let excluded = &self.sockets.excluded_drivers;
        match &mut what {
            Observation::PodInquired { inquiries, .. } => {
                for text in inquiries.iter_mut().flat_map(Inquiry::texts) {
                    *text = self.sink.redactor.message(text.as_bytes(), QUOTE_BYTES);
                }
            }
            // Their calls are not seen, so their pods would seem to wait for ever.
            Observation::PodSeen { pod, .. } => {
                pod.volumes
                    .iter_mut()
                    .for_each(|all| all.retain(|volume| !excluded.contains(&volume.driver)));
            }
            Observation::DriversListed { drivers } => {
                drivers.retain(|driver| !excluded.contains(driver))
            }
            _ => {}
        }
        self.sink.observe_call(at, what, false);
    }

    /// The path of the folder or socket that each watch stands for.
    pub fn set_sites(&mut self, sites: HashMap<u32, String>) {
        self.sockets.sites = sites;
    }

    /// A socket that may be a plugin's was found in a scan.
    pub fn socket_found(&mut self, at: Moment, path: &str) {
        self.sockets.found(at, path, &mut self.sink);
    }

    /// The excluded drivers that no plugin has given as its name.
    pub fn idle_exclusions(&self) -> impl Iterator<Item = &String> {
        self.sockets
            .excluded_drivers
            .iter()
            .filter(|name| !self.sockets.found_excluded.contains(*name))
    }

    /// The outcome of an [`Order::AskName`].
    pub fn socket_named(&mut self, at: Moment, path: &str, driver: Option<Driver>) {
        self.sockets.answered(at, path, driver, &mut self.sink);
    }

    /// Passes on what running helpers have printed, so that a report of a hang can show it.
    pub fn flush_output(&mut self, at: Moment) {
        self.helpers.flush(at, &mut self.sink);
    }

    /// Passes on what a plugin has logged since a moment, unless it names other volumes than this.
    pub fn flush_log(&mut self, since: (ProcessId, Moment), names: [&str; 2]) {
        self.log_lines.pass_on(since, names, &mut self.sink);
    }

    /// Forgets what has ended unseen or grown old.
    pub fn sweep(&mut self, now: Moment, maps: &Maps) {
        self.helpers.sweep(now, |process| maps.is_followed(process), &mut self.sink);
        self.syscalls.sweep(now, |thread| maps.is_in_mount_syscall(thread), &mut self.sink);
        self.connections.sweep(now, |end| maps.is_captured(end), &mut self.sink);
        self.sockets.sweep(now, &mut self.sink);
        self.log_lines.sweep(now);
        self.sequencer.sweep();
        self.sink.sweep(now);
        self.chowned.clear();
    }

    fn handle(&mut self, record: Record) {
        let Self { sockets, connections, helpers, syscalls, sink, .. } = self;
        let (at, process) = (record.at(), record.process());
        match record.body {
            Body::Connected(connected) => connections.connected(&record, connected, sockets, sink),
            Body::Sending(_) => {}
            Body::Sent(transfer) => {
                helpers.flush(at, sink);
                connections.sent(at, transfer, &record.parts[0], sockets, sink);
            }
            Body::Closed(transfer) => {
                helpers.flush(at, sink);
                connections.closed(at, transfer, sink);
            }
            Body::Relayed { backend } => {
                sink.observe(at, Observation::PluginRelays { process: process.id, backend }, None);
            }
            Body::Executed(executed) => helpers.executed(&record, executed, sink),
            Body::ExecFailed { errno } => helpers.exec_failed(record, errno),
            Body::Printed(printed) => helpers.printed(&record, printed, sink),
            Body::Exited(exited) => {
                let ending = ending(exited);
                helpers.exited(at, process.id, ending, exited.bytes_read, sink);
                // A plugin may copy a helper's output to its log as it comes.
                if let Some(plugin) = sink.plugin_of(&record).filter(|_| ending.is_failure()) {
                    sink.publish_output_in(
                        at,
                        &self.log_lines.latest(plugin).collect::<Vec<_>>().concat(),
                    );
                }
                sockets.exited(at, process.id, ending, sink);
                connections.exited(at, process.id, sink);
            }
            Body::MountEntered(call) => {
                syscalls.entered(&record, &call, helpers.step_of(&record), sink)
            }
            Body::MountReturned(call) => syscalls.returned(&record, &call, sink),
            Body::Logged | Body::PathUsed => self.mentioned(record),
            Body::Chowned => self.chowned(at, &String::from_utf8_lossy(&record.parts[0])),
        }
    }

    /// Finds the requests' paths or volume ids in a plugin's log line, or in a path that it uses.
    fn mentioned(&mut self, mut record: Record) {
        let Some(plugin) = self.sink.plugin_of(&record) else { return };
        let (at, worker, is_logged) =
            (record.at(), record.worker(), matches!(record.body, Body::Logged));
        let text = String::from_utf8_lossy(&record.parts[0]);
        let paths = words::paths(&text).filter_map(|path| self.sink.redactor.request_path(path));
        let mut names: Vec<String> = paths.take(MAX_NAMES).map(str::to_owned).collect();
        if names.is_empty() {
            let ids =
                self.connections.calls().open_volumes().filter(|id| words::mentions(&text, id));
            // `vol-1` is also found in `vol-1-data`.
            names.extend(ids.max_by_key(|id| id.len()).map(str::to_owned));
        }
        names.dedup();
        // A thread that logs a call's failure is about to turn to its next call.
        let is_done = |worker: &Worker| {
            is_logged
                && matches!(worker, Worker::Thread(_))
                && evidence::severity(&text) == Severity::Error
        };
        if let Some(worker) = worker.filter(|own| !names.is_empty() && !is_done(own)) {
            for name in names.iter().cloned() {
                self.sink.observe(
                    at,
                    Observation::Mentioned { plugin, worker, name, is_logged },
                    None,
                );
            }
        }
        if is_logged {
            let sockets: Vec<_> = self.sockets.served(plugin).collect();
            let is_alone = self.connections.calls().count_on(&sockets) <= 1;
            // A publish names its staging path first, and then its own.
            let is_target = |name: &String| {
                orchestrator::parse(name).is_some_and(|own| !own.workload.is_empty())
            };
            let name = names.into_iter().max_by_key(is_target).unwrap_or_default();
            let bytes = std::mem::take(&mut record.parts[0]);
            self.log_lines.add(Line { at, plugin, worker, name, is_alone, bytes });
            // With the pieces that came before it.
            self.sink
                .publish_output_in(at, self.log_lines.latest(plugin).next().unwrap_or_default());
        }
    }

    /// The names of a tenant's files go no further.
    fn chowned(&mut self, at: Moment, file: &str) {
        let Some(path) = kubelet::parse(file).map(|volume| volume.mount_point) else { return };
        if self.chowned.get(path).is_none_or(|last| at - *last >= CHOWN_EVERY) {
            self.chowned.insert(path.to_owned(), at);
            self.sink.observe(at, Observation::Chowned { path: path.to_owned() }, None);
        }
    }
}

fn ending(Exited { status, oom_killed, .. }: Exited) -> Ending {
    match (status & 0x7f) as i32 {
        0 => Ending::Exited((status >> 8 & 0xff) as i32),
        _ if oom_killed != 0 => Ending::OomKilled,
        signal => Ending::Killed(signal),
    }
}
