//! The engine's thread: records in, observations through the engine, reports out. It never blocks.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mountscope_core::engine::Engine;
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{Observation, Stamped, VolumeFound};
use mountscope_core::output::Output;
use mountscope_core::time::Moment;
use mountscope_core::words::listed;
use nix::poll::{PollFd, PollFlags, ppoll};
use tokio::sync::oneshot;

use super::inbox::{Mail, Message};
use super::repeats::Repeats;
use super::service::LAST_WORDS;
use super::workers::Workers;
use crate::capture::{self, Capture, Order};
use crate::clock::{WallClock, now};
use crate::journal::Journal;
use crate::kernel::Kernel;
use crate::kernel::records::Assembler;
use crate::node::discovery::Scan;
use crate::node::kernel_log::KernelLog;
use crate::node::survey;
use crate::report::health::Health;
use crate::report::recording::Recorder;
use crate::report::{Open, Query, Reporter, State};

/// Queries are answered between turns.
const ENTRIES_PER_TURN: usize = 1024;
const MAX_WAITING_LINES: usize = 4096;
const MAX_WAITING: usize = 4 * MAX_WAITING_LINES;
/// Records that follow each other within this are handled in one turn.
const BATCH: Duration = Duration::from_millis(2);
/// After a quiet time this long, the first batch takes this long. Waking costs more than decoding, and
/// most often all that comes is one of kubelet's calls for statistics.
const QUIET: Duration = Duration::from_millis(50);
const FIRST_BATCH: Duration = Duration::from_millis(10);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const TRIM_EVERY: Duration = Duration::from_secs(30);
/// A look at the node takes a millisecond, and `explain` would say UNKNOWN until it is back.
const EXPLAIN_DELAY: Duration = Duration::from_millis(250);
/// Readiness waits this long for the plugins that are there to give their names.
const NAMING_TIME: Duration = Duration::from_millis(250);

/// What came by another way than the ring, and must not overtake it.
enum Waiting {
    Line(Moment, Vec<u8>),
    Observation(Box<Observation>),
}

fn state(engine: &Engine) -> State {
    let (status, ages) = engine.status(now());
    let plugins = status.plugins.iter().map(|own| &own.driver);
    let needed = status.registrations.iter().map(|own| &own.driver);
    let in_use = status.volumes.iter().filter_map(|own| own.volume.as_ref()).map(|own| &own.driver);
    let drivers = plugins.chain(needed).chain(in_use).cloned().collect();
    State { status, ages, drivers }
}

pub struct EventLoop {
    kernel: Kernel,
    kernel_log: Option<KernelLog>,
    assembler: Assembler,
    capture: Capture,
    engine: Engine,
    recorder: Option<Recorder>,
    journal: Journal,
    reporter: Reporter,
    workers: Workers,
    health: Arc<Health>,
    scan: Scan,
    waiting: VecDeque<(Moment, Waiting)>,
    queries: Vec<(Moment, Query)>,
    counted: BTreeMap<Loss, u64>,
    clock: WallClock,
    unanswered_names: usize,
    had_unwatched: bool,
    ready_by: Option<Moment>,
    next_housekeeping: Moment,
    next_sweep: Moment,
    next_trim: Moment,
    repeats: Repeats,
    last_record: Moment,
    batch_ends: Moment,
    last_look: Option<Moment>,
}

impl EventLoop {
    pub fn new(
        kernel: Kernel,
        capture: Capture,
        engine: Engine,
        (recorder, journal): (Option<Recorder>, Journal),
        reporter: Reporter,
        workers: Workers,
        health: Arc<Health>,
    ) -> Self {
        let kernel_log = KernelLog::open();
        let reason = kernel_log.as_ref().err().map(|error| format!("cannot read /dev/kmsg ({error}): causes that only the kernel's log shows will be mount_failed, and most failures of mounted volumes are not seen"));
        health.blind_spot("kernel_log", reason);
        Self {
            kernel,
            kernel_log: kernel_log.ok(),
            assembler: Assembler::default(),
            capture,
            engine,
            recorder,
            journal,
            reporter,
            workers,
            health,
            scan: Scan::default(),
            waiting: VecDeque::new(),
            queries: Vec::new(),
            counted: BTreeMap::new(),
            clock: WallClock::default(),
            unanswered_names: 0,
            had_unwatched: false,
            ready_by: None,
            next_housekeeping: Moment::default(),
            last_record: Moment::default(),
            batch_ends: Moment::default(),
            last_look: None,
            next_sweep: now() + SWEEP_EVERY,
            next_trim: now() + TRIM_EVERY,
            repeats: Repeats::new(now()),
        }
    }

    pub fn run(mut self, mail: &Mail, done: oneshot::Sender<()>) {
        let mut stop_by = None;
        self.housekeeping(now());
        for restored in std::mem::take(&mut self.journal.restored) {
            self.observe(now(), restored);
        }
        // A volume may have failed before the agent started.
        for (at, line) in self.kernel_log.iter_mut().flat_map(KernelLog::backlog) {
            self.capture.kernel_line(at, &line);
        }
        self.pass_on();
        loop {
            let exits = self
                .workers
                .daemons
                .exited()
                .into_iter()
                .map(|pid| Observation::DaemonExited { pid });
            let messages: Vec<Message> =
                exits.map(|exit| Message::Observed(exit.into())).chain(mail.collect()).collect();
            let began = now();
            if began >= self.next_housekeeping {
                self.housekeeping(began);
            }
            if let dropped @ 1.. = mail.take_dropped() {
                self.lost(began, Loss::Table, dropped);
            }
            self.read_kernel_log(began);
            self.engine.set_watched(self.reporter.is_watched());
            for message in messages {
                match message {
                    Message::Scanned(scan, volumes) => self.scanned(began, *scan, volumes),
                    Message::Named { socket, driver } => {
                        self.unanswered_names = self.unanswered_names.saturating_sub(1);
                        self.capture.socket_named(began, &socket, driver);
                    }
                    Message::Observed(_) if self.waiting.len() >= MAX_WAITING => {
                        self.lost(began, Loss::Table, 1)
                    }
                    Message::Observed(observation) => {
                        self.waiting.push_back((began, Waiting::Observation(observation)))
                    }
                    Message::Query(query) => self.queries.push((began, query)),
                    Message::LogRotated => self.repeats.handle_rotation(began),
                    Message::Stop => stop_by = Some(began + LAST_WORDS),
                }
            }
            let is_caught_up = self.turn(began);
            if self.repeats.take_due(began) && self.journal.is_in_log() {
                self.engine.repeat_checks();
                self.take_outputs();
            }
            self.kernel.trace_paths(self.engine.wants_paths());
            self.answer_queries();
            if self.ready_by.take_if(|by| self.unanswered_names == 0 || began >= *by).is_some() {
                self.health.set_ready();
                self.note_idle_exclusions();
                crate::heap::trim();
                crate::heap::unmap_unused_code();
            }
            // A failure that has been seen is still reported.
            if stop_by
                .is_some_and(|by| began >= by || (is_caught_up && !self.engine.awaits_facts()))
            {
                break;
            }
            if is_caught_up {
                self.sleep(mail, stop_by);
            }
        }
        self.engine.save_all();
        self.take_outputs();
        let deadline = Instant::now() + LAST_WORDS;
        self.journal.close(deadline);
        self.recorder.iter().for_each(|recorder| recorder.drain(deadline));
        drop(self);
        let _ = done.send(());
    }

    fn answer_queries(&mut self) {
        if self.queries.is_empty() {
            return;
        }
        self.reporter.metrics.hook_runs(&self.kernel.maps.runs());
        self.count_losses(now());
        let engine = &self.engine;
        let can_wait = |(asked, query): &(Moment, Query)| {
            matches!(query, Query::Explain(..))
                && engine.awaits_facts()
                && now() < *asked + EXPLAIN_DELAY
        };
        for (_, query) in self.queries.extract_if(.., |query| !can_wait(query)) {
            let open = || Open {
                lines: engine.incidents().for_snapshot(now()),
                undecided: 0,
                awaited_drivers: Default::default(),
                volumes: engine.volumes(now()),
                report: engine.node_report(),
            };
            query.answer(|| state(engine), open, |name| engine.explain(name));
        }
    }

    /// Returns whether the ring is empty.
    fn turn(&mut self, began: Moment) -> bool {
        let (mut latest, mut bytes) = (None, 0);
        let is_empty = self.kernel.drain(ENTRIES_PER_TURN, |entry| {
            bytes += entry.len();
            if let Some(record) = self.assembler.push(entry) {
                latest = Some(record.at());
                self.capture.push(record);
            }
        });
        if !is_empty || bytes > mountscope_ebpf::record::NODE_QUOTA_BYTES as usize / 2 {
            self.count_losses(now());
        }
        if let Some(latest) = latest {
            let batch = if latest - self.last_record >= QUIET { FIRST_BATCH } else { BATCH };
            (self.last_record, self.batch_ends) = (latest, latest + batch);
        }
        // All that happened before this has been passed on.
        let mut seen_until = if is_empty { began } else { latest.unwrap_or_default() };
        self.capture.release(seen_until);
        if let Some((oldest, _)) = self.capture.held() {
            seen_until = seen_until.min(oldest);
        }
        self.pass_on();
        while let Some((at, next)) = self.waiting.pop_front_if(|(at, _)| *at <= seen_until) {
            match next {
                Waiting::Line(logged, line) => self.capture.kernel_line(logged, &line),
                Waiting::Observation(what) => self.capture.relay(at, *what),
            }
            self.pass_on();
        }
        if self.engine.next_timer().is_some_and(|due| due <= seen_until) {
            self.capture.flush_output(seen_until);
            self.pass_on();
            self.observe(seen_until, Observation::Tick);
        }
        is_empty
    }

    fn sleep(&self, mail: &Mail, stop_by: Option<Moment>) {
        // While a record is held back nothing after it can be handled, timers included.
        let due = self.capture.held().map(|(_, until)| until).or(self.engine.next_timer());
        let answer_by = self.queries.first().map(|(asked, _)| *asked + EXPLAIN_DELAY);
        let wake = [due, self.ready_by, stop_by, answer_by, Some(self.repeats.due())]
            .into_iter()
            .flatten()
            .fold(self.next_housekeeping, Moment::min);
        // While the agent is not waiting for the ring, the traced processes need not wake it.
        let is_busy = now() < self.batch_ends;
        let wake = if is_busy { wake.min(self.batch_ends) } else { wake };
        let sources = [
            (!is_busy).then(|| self.kernel.as_fd()),
            Some(mail.as_fd()),
            Some(self.workers.daemons.as_fd()),
            self.kernel_log.as_ref().map(AsFd::as_fd),
        ];
        let mut sources: Vec<PollFd> = sources
            .into_iter()
            .flatten()
            .map(|source| PollFd::new(source, PollFlags::POLLIN))
            .collect();
        // An interruption is only an early turn.
        let _ = ppoll(&mut sources, Some((wake - now()).into()), None);
    }

    fn read_kernel_log(&mut self, began: Moment) {
        let mut dropped = 0;
        let missed = self.kernel_log.as_mut().map_or(0, |log| {
            log.read(|logged, line| match self.waiting.len() < MAX_WAITING_LINES {
                true => self.waiting.push_back((began, Waiting::Line(logged, line.to_vec()))),
                false => dropped += 1,
            })
        });
        if missed + dropped > 0 {
            self.lost(began, Loss::KernelLog, missed + dropped);
        }
    }

    fn pass_on(&mut self) {
        for output in self.capture.outputs() {
            match output {
                capture::Output::Observed(Stamped { at, what: Observation::Lost { loss } }) => {
                    self.lost(at, loss, 1)
                }
                capture::Output::Observed(Stamped { at, what }) => self.observe(at, what),
                capture::Output::Measured(measure) => self.reporter.metrics.measure(measure),
                capture::Output::Ordered(order) => self.apply_command(order),
            }
        }
    }

    fn apply_command(&mut self, order: Order) {
        let maps = &mut self.kernel.maps;
        match order {
            Order::LetGo(end) => maps.let_go(end),
            Order::Forget(end) => maps.forget(end),
            Order::SetPlugin(process, is_plugin) => maps.set_plugin(process, is_plugin),
            Order::ExcludeProcess(process) => maps.exclude(process),
            Order::ExcludeSocket(socket) => self.workers.rescan(Some(socket)),
            Order::Rescan => self.workers.rescan(None),
            Order::AskName(socket) => {
                self.unanswered_names += 1;
                self.workers.ask_name(self.scan.viewer_of(&socket), socket);
            }
        }
    }

    fn observe(&mut self, at: Moment, what: Observation) {
        if !self.engine.concerns(&what) {
            return;
        }
        if matches!(
            &what,
            Observation::Surveyed { .. }
                | Observation::DriversListed { .. }
                | Observation::VolumeFound(_)
        ) || matches!(&what, Observation::PodSeen { pod, .. } if pod.plugin.is_some())
        {
            self.reporter.changes.note_minor();
        }
        let observation = Stamped { at, what };
        self.recorder.iter_mut().for_each(|recorder| recorder.record(&observation));
        self.engine.handle(observation);
        self.take_outputs();
    }

    fn take_outputs(&mut self) {
        for output in self.engine.outputs() {
            match self.reporter.take(output) {
                Some(Output::Ask(subject, request)) => {
                    if let Some(log) = request.log {
                        self.capture.flush_log(log, [&subject.volume, &subject.path]);
                    }
                    self.last_look = Some(now());
                    self.workers.looks.ask(subject, request)
                }
                Some(Output::Journal(entry)) => self.journal.keep(*entry),
                Some(Output::Post(post)) => self.workers.post(*post),
                Some(Output::Inquire(pod)) => self.workers.inquire(*pod),
                Some(Output::WatchDaemon(pid)) => self.workers.daemons.watch(pid),
                _ => {}
            }
        }
        self.journal.keep_sequence(self.engine.incidents().last_sequence());
    }

    fn lost(&mut self, at: Moment, loss: Loss, count: u64) {
        self.reporter.metrics.lost(loss, count);
        self.observe(at, Observation::Lost { loss });
    }

    fn count_losses(&mut self, at: Moment) {
        self.kernel.maps.losses().into_iter().for_each(|(loss, total)| self.count(at, loss, total));
    }

    fn count(&mut self, at: Moment, loss: Loss, total: u64) {
        let new = total.saturating_sub(self.counted.insert(loss, total).unwrap_or(0));
        if new > 0 {
            self.lost(at, loss, new);
        }
    }

    fn housekeeping(&mut self, at: Moment) {
        self.next_housekeeping = at + HOUSEKEEPING_EVERY;
        if let Some((at, unix_nanos)) = self.clock.stepped() {
            self.observe(at, Observation::Clock { unix_nanos });
        }
        self.count_losses(at);
        self.kernel.maps.begin_era();
        if at >= self.next_sweep {
            self.next_sweep = at + SWEEP_EVERY;
            self.count(at, Loss::Hook, self.kernel.skipped_runs());
            self.capture.sweep(at, &self.kernel.maps);
            self.health.blind_spot("node_check_blocked", self.workers.looks.blind_spot());
            // A plugin's name comes a moment after its registration.
            let unwatched = self.scan.unwatched_drivers(self.engine.unseen_drivers());
            let is_lasting = std::mem::replace(&mut self.had_unwatched, unwatched.is_some());
            self.health.blind_spot("plugin_socket", unwatched.filter(|_| is_lasting));
            self.note_idle_exclusions();
            self.survey(at);
            // When a burst of work is over. With many volumes, kubelet's statistics leave no pause.
            let is_over = (SWEEP_EVERY..SWEEP_EVERY * 3).contains(&(at - self.last_record));
            if is_over || at >= self.next_trim {
                self.next_trim = at + TRIM_EVERY;
                crate::heap::trim();
            }
            // Most of the code is for mounts and failures, which a node can be without for days.
            if self.last_look.take_if(|last| at - *last >= TRIM_EVERY).is_some() {
                crate::heap::unmap_unused_code();
            }
        }
    }

    fn survey(&mut self, at: Moment) {
        let Some((surveys, root)) =
            self.workers.surveys.as_mut().zip(self.scan.kubelet_roots.first())
        else {
            return;
        };
        if let Some(viewer) = self.scan.viewer_of(&format!("{root}/plugins")) {
            surveys.ask_if_due(
                at,
                survey::Request {
                    kubelet_root: root.clone(),
                    viewer,
                    plugins: self.engine.plugin_processes(),
                },
            );
        }
    }

    /// A name with a typing error would leave its driver captured, and nothing would show that.
    fn note_idle_exclusions(&self) {
        let idle =
            self.capture.idle_exclusions().filter(|name| !self.scan.excluded.contains(*name));
        let names = Some(listed(idle)).filter(|names| !names.is_empty());
        self.health.remark(names.map(|names| {
            format!("--exclude-driver names {names}, but no such driver has been seen on this node")
        }));
    }

    fn scanned(&mut self, at: Moment, scan: Scan, volumes: Vec<VolumeFound>) {
        self.capture
            .set_sites(scan.sites.iter().map(|(id, site)| (*id, site.path.clone())).collect());
        let refused = self.kernel.maps.watch(&scan.watches);
        let before = std::mem::replace(&mut self.scan, scan);
        let Self { scan, health, .. } = self;
        let too_many = (refused > 0)
            .then(|| format!("{refused} directories or sockets are more than can be watched"));
        health.blind_spot("plugin_folder", scan.blind_spot().or(too_many));
        for site in scan
            .sites
            .values()
            .filter(|site| before.sites.values().all(|old| old.path != site.path))
        {
            tracing::info!(path = ?site.path, "watching");
        }
        scan.sockets
            .difference(&before.sockets)
            .for_each(|(socket, _)| self.capture.socket_found(at, socket));
        if (&scan.kubelet_roots, &scan.namespaces) != (&before.kubelet_roots, &before.namespaces) {
            let (roots, namespaces) = (scan.kubelet_roots.clone(), scan.namespaces.clone());
            self.observe(at, Observation::KubeletRoots { roots, namespaces });
        }
        volumes.into_iter().for_each(|volume| self.observe(at, Observation::VolumeFound(volume)));
        if !self.health.is_ready() {
            self.ready_by.get_or_insert(at + NAMING_TIME);
        }
    }
}
