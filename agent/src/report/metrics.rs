//! The Prometheus metrics, which `docs/alerts.md` describes.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use mountscope_core::api;
use mountscope_core::cause::{Cause, Confidence};
use mountscope_core::csi::OperationKind;
use mountscope_core::input::loss::Loss;
use mountscope_core::input::step::Ending;
use mountscope_core::words::clip;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
};

use super::State;
use super::labels::{Bounded, storage_helper};

const CALL_BUCKETS: [f64; 15] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0];
const STEP_BUCKETS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0, 120.0];
const START_BUCKETS: [f64; 6] = [0.1, 1.0, 5.0, 15.0, 60.0, 300.0];
/// The oldest are kept. `incidents_open` counts all.
const MAX_INCIDENT_SERIES: usize = 256;
const MAX_LABEL_BYTES: usize = 253;

/// For the metrics of the whole node, most of which the engine never hears of.
pub enum Measure {
    Syscall { name: &'static str, fstype: &'static str, ending: Ending, took: Duration },
    Helper { program: String, of_plugin: bool, ending: Ending, took: Duration },
    Bytes(usize),
}

/// Metrics are declared with fixed names, so that none of this can fail at run time.
struct Declare(Registry);

impl Declare {
    fn add<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("a metric's name and labels are valid");
        self.0.register(Box::new(metric.clone())).expect("a metric is declared once");
        metric
    }

    fn options(name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace("mountscope")
    }

    fn counters(&self, name: &str, labels: &[&str], help: &str) -> IntCounterVec {
        self.add(IntCounterVec::new(Self::options(name, help), labels))
    }

    fn gauges(&self, name: &str, labels: &[&str], help: &str) -> GaugeVec {
        self.add(GaugeVec::new(Self::options(name, help), labels))
    }

    fn histograms(&self, name: &str, labels: &[&str], buckets: &[f64], help: &str) -> HistogramVec {
        self.add(HistogramVec::new(
            HistogramOpts::from(Self::options(name, help)).buckets(buckets.to_vec()),
            labels,
        ))
    }
}

pub struct Metrics {
    registry: Registry,
    calls: IntCounterVec,
    call_seconds: HistogramVec,
    syscalls: IntCounterVec,
    syscall_seconds: HistogramVec,
    helpers: IntCounterVec,
    helper_seconds: HistogramVec,
    failures: IntCounterVec,
    ready_seconds: HistogramVec,
    start_seconds: HistogramVec,
    lost: IntCounterVec,
    captured_bytes: IntCounter,
    kubernetes_requests: IntCounterVec,
    hook_runs: IntCounterVec,
    build: GaugeVec,
    drivers: Bounded,
    methods: Bounded,
    programs: Bounded,
    /// So that a gauge of calls in flight goes to zero instead of vanishing.
    called: Mutex<BTreeSet<[String; 2]>>,
    /// Those that this process can report.
    causes: OnceLock<Vec<String>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let new = Declare(Registry::new());
        #[cfg(node)]
        let _ =
            new.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let lost = new.counters(
            "lost_total",
            &["stage"],
            "What the agent missed, by the stage that dropped it.",
        );
        Loss::ALL.iter().for_each(|loss| drop(lost.with_label_values(&[loss.describe().0])));
        Self {
            calls: new.counters(
                "csi_calls_total",
                &["driver", "method", "code"],
                "CSI calls that have ended.",
            ),
            call_seconds: new.histograms(
                "csi_call_duration_seconds",
                &["driver", "method"],
                &CALL_BUCKETS,
                "From a CSI request to its end.",
            ),
            syscalls: new.counters(
                "mount_syscalls_total",
                &["syscall", "fstype", "errno"],
                "Mount syscalls of the whole node.",
            ),
            syscall_seconds: new.histograms(
                "mount_syscall_duration_seconds",
                &["syscall", "fstype"],
                &STEP_BUCKETS,
                "Time in mount syscalls.",
            ),
            helpers: new.counters(
                "helper_runs_total",
                &["program", "outcome"],
                "Runs of storage helpers and of plugins' programs.",
            ),
            helper_seconds: new.histograms(
                "helper_duration_seconds",
                &["program"],
                &STEP_BUCKETS,
                "From a helper's exec to its exit.",
            ),
            failures: new.counters(
                "failures_total",
                &["driver", "cause"],
                "Incidents, once for each cause; retries do not count.",
            ),
            ready_seconds: new.histograms(
                "volume_ready_duration_seconds",
                &["driver", "phase"],
                &CALL_BUCKETS,
                "From a phase's first attempt to its success.",
            ),
            start_seconds: new.histograms(
                "volume_start_duration_seconds",
                &["driver", "part"],
                &START_BUCKETS,
                "The parts of the time from a pod's creation until its volume was ready.",
            ),
            captured_bytes: new.add(IntCounter::with_opts(Declare::options(
                "captured_bytes_total",
                "Bytes of sockets that the kernel passed to the agent.",
            ))),
            hook_runs: new.counters(
                "hook_runs_total",
                &["hook"],
                "Runs of the agent's eBPF programs, for any process.",
            ),
            kubernetes_requests: new.counters(
                "kubernetes_requests_total",
                &["verb", "resource", "code"],
                "Requests to the Kubernetes API.",
            ),
            build: new.gauges("build_info", &["version", "hooks"], "Always 1."),
            lost,
            registry: new.0,
            drivers: Bounded::new(32),
            methods: Bounded::new(64),
            programs: Bounded::new(32),
            called: Mutex::default(),
            causes: OnceLock::new(),
        }
    }
}

impl Metrics {
    pub fn started(&self, hooks: &str, causes: impl Iterator<Item = Cause>) {
        self.causes.get_or_init(|| causes.map(|cause| cause.to_string()).collect());
        self.build.with_label_values(&[crate::VERSION, hooks]).set(1.0);
    }

    pub fn call(&self, driver: &str, method: &str, code: &str, took: Duration) {
        let (driver, method) = (self.drivers.admit(driver), self.methods.admit(method));
        let counter = self.calls.with_label_values(&[driver, method, code]);
        if counter.get() == 0 {
            self.called
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert([driver.into(), method.into()]);
        }
        counter.inc();
        self.call_seconds.with_label_values(&[driver, method]).observe(took.as_secs_f64());
    }

    pub fn ready(&self, driver: &str, phase: &str, took: Duration) {
        self.ready_seconds
            .with_label_values(&[self.drivers.admit(driver), phase])
            .observe(took.as_secs_f64());
    }

    pub fn start(&self, driver: &str, part: &str, took: Duration) {
        self.start_seconds
            .with_label_values(&[self.drivers.admit(driver), part])
            .observe(took.as_secs_f64());
    }

    pub fn failure(&self, event: &api::Event) {
        self.failures.with_label_values(&[self.driver_of(&event.volume), &event.cause]).inc();
    }

    pub fn lost(&self, loss: Loss, count: u64) {
        self.lost.with_label_values(&[loss.describe().0]).inc_by(count);
    }

    pub fn hook_runs(&self, totals: &[(&str, u64)]) {
        for (hook, total) in totals {
            let counter = self.hook_runs.with_label_values(&[hook]);
            counter.inc_by(total.saturating_sub(counter.get()));
        }
    }

    pub fn kubernetes_request(&self, verb: &str, resource: &str, code: &str) {
        self.kubernetes_requests.with_label_values(&[verb, resource, code]).inc();
    }

    pub fn losses(&self) -> impl Iterator<Item = (Loss, u64)> {
        Loss::ALL
            .into_iter()
            .map(|loss| (loss, self.lost.with_label_values(&[loss.describe().0]).get()))
    }

    pub fn measure(&self, measure: Measure) {
        match measure {
            Measure::Bytes(count) => self.captured_bytes.inc_by(count as u64),
            Measure::Syscall { name, fstype, ending, took } => {
                self.syscalls
                    .with_label_values(&[
                        name,
                        fstype,
                        ending.errno_name().as_deref().unwrap_or("OK"),
                    ])
                    .inc();
                self.syscall_seconds.with_label_values(&[name, fstype]).observe(took.as_secs_f64());
            }
            Measure::Helper { program, of_plugin, ending, took } => {
                let program = storage_helper(&program).unwrap_or_else(|| {
                    if of_plugin { self.programs.admit(&program) } else { "other" }
                });
                let outcome = match ending {
                    Ending::Exited(0) => "ok",
                    Ending::Exited(_) => "error",
                    _ => "signal",
                };
                self.helpers.with_label_values(&[program, outcome]).inc();
                self.helper_seconds.with_label_values(&[program]).observe(took.as_secs_f64());
            }
        }
    }

    fn driver_of<'a>(&self, volume: &'a Option<api::Volume>) -> &'a str {
        self.drivers.admit(volume.as_ref().map_or("", |volume| &volume.driver))
    }

    /// Gauges are made anew for each scrape, so that none outlives what it shows.
    fn gauges(&self, State { status, ages, .. }: &State, blind_spots: &[(&str, bool)]) -> Registry {
        let new = Declare(Registry::new());
        let in_flight =
            new.gauges("csi_calls_in_flight", &["driver", "method"], "CSI calls that are open.");
        self.called
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .for_each(|labels| drop(in_flight.with_label_values(labels)));
        for call in &status.calls {
            let method = self.methods.admit(call.call.as_ref().map_or("", |call| &call.method));
            in_flight.with_label_values(&[self.driver_of(&call.volume), method]).inc();
        }

        let volumes = new.gauges(
            "volumes",
            &["driver", "state"],
            "Volumes that are staged only, or published.",
        );
        for plugin in &status.plugins {
            ["staged", "published"].iter().for_each(|state| {
                drop(volumes.with_label_values(&[self.drivers.admit(&plugin.driver), state]))
            });
        }
        status.volumes.iter().for_each(|volume| {
            volumes.with_label_values(&[self.driver_of(&volume.volume), &volume.state]).inc()
        });

        let registered = new.gauges(
            "driver_registered",
            &["driver"],
            "1 if kubelet has registered a driver that runs or is needed here.",
        );
        for own in &status.registrations {
            registered
                .with_label_values(&[self.drivers.admit(&own.driver)])
                .set(f64::from(own.registered));
        }

        let blind = new.gauges(
            "blind_spots",
            &["reason"],
            "1 while the agent cannot see something that it should.",
        );
        blind_spots.iter().for_each(|(reason, is_blind)| {
            blind.with_label_values(&[reason]).set(f64::from(*is_blind))
        });

        let open = new.gauges("incidents_open", &["kind", "driver", "cause"], "Open incidents.");
        let unconfirmed = new.gauges(
            "incidents_unconfirmed",
            &["kind", "driver", "cause"],
            "The open incidents whose cause is only likely.",
        );
        let in_use = new.gauges(
            "incidents_in_use",
            &["kind", "driver", "cause"],
            "The open incidents of volumes that failed while they were mounted.",
        );
        for event in &status.incidents {
            let labels = [&event.kind, self.driver_of(&event.volume), &event.cause];
            open.with_label_values(&labels).inc();
            if event.confidence == Confidence::Likely.to_string() {
                unconfirmed.with_label_values(&labels).inc();
            }
            if event.operation == OperationKind::Use.as_ref() {
                in_use.with_label_values(&labels).inc();
            }
        }
        let labels = [
            "kind",
            "driver",
            "cause",
            "operation",
            "volume",
            "workload_namespace",
            "workload_pod",
            "workload_pvc",
            "incident",
        ];
        let age =
            new.gauges("incident_age_seconds", &labels, "How long each incident has been open.");
        let mut oldest: Vec<_> = status.incidents.iter().zip(ages).collect();
        oldest.sort_by_key(|(_, age)| std::cmp::Reverse(**age));
        for (event, took) in oldest.into_iter().take(MAX_INCIDENT_SERIES) {
            let volume = event.volume.clone().unwrap_or_default();
            let either = |first: &str, second: &str| {
                super::terminal::printable(&clip(
                    if first.is_empty() { second } else { first },
                    MAX_LABEL_BYTES,
                ))
            };
            let names = [
                either(&volume.id, &volume.pv),
                either(&volume.namespace, ""),
                either(&volume.pod, ""),
                either(&volume.pvc, &volume.nomad_volume),
            ];
            let [id, namespace, pod, claim] = names.each_ref().map(String::as_str);
            let driver = self.driver_of(&event.volume);
            age.with_label_values(&[
                &event.kind,
                driver,
                &event.cause,
                &event.operation,
                id,
                namespace,
                pod,
                claim,
                &event.incident,
            ])
            .set(took.as_secs_f64());
        }
        new.0
    }

    pub fn render(&self, state: &State, blind_spots: &[(&str, bool)]) -> String {
        // `increase()` misses a counter's first count unless a scrape has seen it at zero.
        for driver in &state.drivers {
            for cause in self.causes.get().into_iter().flatten() {
                self.failures.with_label_values(&[self.drivers.admit(driver), cause]);
            }
        }
        let mut families =
            [self.registry.gather(), self.gauges(state, blind_spots).gather()].concat();
        families.sort_by(|a, b| a.name().cmp(b.name()));
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}
