//! `mountscope run`: starts the parts, connects them, and stops them.

pub mod cluster;
mod event_loop;
mod grpc;
mod inbox;
mod looks;
mod repeats;
mod rotation;
pub mod service;
mod surveys;
mod turns;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use mountscope_core::causes::{self, Reporter};
use mountscope_core::engine::Engine;
use mountscope_core::evidence::{self, signatures::Signatures};
use mountscope_core::input::observation::Settings;
use mountscope_core::input::workload::Object;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::event_loop::EventLoop;
use self::grpc::Api;
use self::inbox::Message;
use self::service::Service;
use self::surveys::Surveys;
use self::workers::Workers;
use crate::capture::Capture;
use crate::cluster::client::{Access, Kubernetes};
use crate::cluster::node::NodeWatch;
use crate::cluster::poster::{NODE_WRITES, Poster};
use crate::cluster::snapshot::writer::Writer;
use crate::journal::{self, Journal};
use crate::kernel::{Hooks, Kernel};
use crate::node::daemons::Daemons;
use crate::node::discovery::Places;
use crate::report::recording::Recorder;
use crate::report::{Asker, Format};

/// For the engine's last events and for detaching. The kernel detaches whatever is left.
const STOP_TIME: Duration = Duration::from_secs(3);

pub struct Config {
    pub settings: Settings,
    pub places: Places,
    pub listen: std::net::SocketAddr,
    pub api_socket: PathBuf,
    pub hooks: Hooks,
    pub uses_kubernetes: bool,
    pub access: Access,
    pub own_pod: Option<Object>,
    pub state_dir: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub signatures: Signatures,
    pub format: Format,
}

/// The agent's memory holds secrets, and it follows a descriptor for each FUSE daemon.
fn set_limits() {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = prctl::set_dumpable(false);
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}

pub async fn run(config: Config) -> Result<()> {
    let Config {
        settings,
        places,
        listen,
        api_socket,
        hooks,
        uses_kubernetes,
        access,
        own_pod,
        state_dir,
        record,
        signatures,
        format,
    } = config;
    crate::kernel::check_privileges()?;
    set_limits();
    crate::heap::set_up();
    let mut service = Service::bind(listen, format).await?;
    if let Some(directory) = &state_dir {
        tokio::select! {
            () = journal::await_handover(directory) => {}
            stopped = service.until_stopped() => {
                service.flush();
                return stopped;
            }
        }
    }
    let (metrics, health) = (service.metrics.clone(), service.health.clone());
    let kubernetes = match uses_kubernetes {
        true => Some(Kubernetes::connect(&access, Some((health.clone(), metrics.clone()))).await?),
        false => None,
    };
    let kernel = Kernel::attach(hooks)?;
    evidence::prepare();
    let api_listener = grpc::bind(&api_socket).with_context(|| {
        format!(
            "cannot serve the API on {}; choose another path with --api-socket",
            api_socket.display()
        )
    })?;
    let open = |path: &PathBuf| {
        Recorder::open(path, &settings, metrics.clone(), health.clone()).with_context(|| {
            format!("cannot record to {}; choose another file with --record", path.display())
        })
    };
    let recorder = record.as_ref().map(open).transpose()?;
    let ((inbox, mail), daemons) = (inbox::new()?, Daemons::new()?);

    // Nothing fails from here on, so that a start that fails prints one line.
    let hooks = kernel.hooks;
    tracing::info!(version = crate::VERSION, hooks, listen = %service.address()?, "attached");
    if let Some(reason) = &kernel.fallback {
        tracing::info!("using the tracepoint hooks, as fentry is not available ({reason})");
    }
    metrics.started(hooks, causes::all_where(|cause| cause.reporter == Reporter::Node));
    let log = own_pod.is_some().then(|| service.log.clone());
    if let Some(pod) = own_pod.clone() {
        let inbox = inbox.clone();
        rotation::watch(pod, move || inbox.deliver(Message::LogRotated));
    }
    let journal = Journal::open(state_dir, log, settings.minimal, metrics.clone(), health.clone());
    let asking = inbox.clone();
    let reporter = service.reporter();
    let sources = service.serve(Asker(Arc::new(move |query| asking.send(Message::Query(query)))));
    let snapshot = kubernetes.clone().map(|kubernetes| {
        let writer =
            Writer::new(kubernetes, settings.node.clone(), own_pod.clone(), health.clone());
        health.spawn(
            "snapshot",
            writer.clone().run(sources.engine.clone(), reporter.changes.clone()),
        );
        writer
    });
    let kubernetes = kubernetes.zip(snapshot.clone()).map(|(kubernetes, snapshot)| {
        let (node, inbox) = (&settings.node, inbox.clone());
        let poster =
            Poster::start(kubernetes.clone(), node.clone(), NODE_WRITES, &health, metrics.clone());
        (
            NodeWatch::start(kubernetes, node.clone(), snapshot, &health, move |observation| {
                inbox.observe(observation)
            }),
            poster,
        )
    });
    let is_serving = api_listener.is_some();
    let taken = format!(
        "another agent serves {}, so this one has no API: give it its own --api-socket",
        api_socket.display()
    );
    health.blind_spot("api_socket", (!is_serving).then_some(taken));
    if let Some(listener) = api_listener {
        let kubernetes = kubernetes.as_ref().map(|(watch, _)| watch.clone());
        let (activity, excluded_drivers) =
            (reporter.activity.clone(), places.excluded_drivers.clone());
        let past = journal.past.clone();
        let api = Api { sources, activity, hooks, kubernetes, excluded_drivers, past };
        health.spawn("API", api.serve(listener));
    }

    let capture = Capture::new(places.excluded_drivers.clone(), settings.minimal, signatures);
    let surveys = uses_kubernetes.then(|| Surveys::start(inbox.clone(), settings.stall_after * 2));
    let workers = Workers::start(places, daemons, kubernetes, surveys, inbox.clone(), &health);
    let mut engine = Engine::new(settings);
    engine.keep_journal();
    engine.set_own_pod(own_pod);
    let event_loop = EventLoop::new(
        kernel,
        capture,
        engine,
        (recorder, journal),
        reporter,
        workers,
        health.clone(),
    );
    let vital = health.vital("engine");
    let (done, engine_is_done) = tokio::sync::oneshot::channel();
    thread::Builder::new().name("engine".to_owned()).spawn(move || {
        let _vital = vital;
        event_loop.run(&mail, done);
    })?;

    let outcome = service.until_stopped().await;
    inbox.send(Message::Stop);
    let _ = tokio::time::timeout(STOP_TIME, engine_is_done).await;
    if let Some(snapshot) = snapshot {
        snapshot.stop().await;
    }
    if is_serving {
        let _ = std::fs::remove_file(&api_socket);
    }
    service.flush();
    outcome
}
