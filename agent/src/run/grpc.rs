//! The agent's own API, on a unix socket that is root's alone.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::bail;
use mountscope_core::incidents::history::select;
use mountscope_core::incidents::search;
use mountscope_core::paths;
use mountscope_core::remote::context;
use mountscope_core::remote::fleet::Fleet;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast;
use tokio_stream::wrappers::errors::BroadcastStreamRecvError;
use tokio_stream::wrappers::{BroadcastStream, UnixListenerStream};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};

use crate::api::{self, agent_server};
use crate::clock::unix_now;
use crate::cluster::drain;
use crate::cluster::node::NodeWatch;
use crate::journal::{Past, kernel_release};
use crate::node::volumes;
use crate::report::http::Sources;
use crate::report::{Open, Query};

const MAX_STREAMS: u32 = 16;

/// `None` if another agent answers there.
pub fn bind(path: &Path) -> io::Result<Option<UnixListener>> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    match fs::symlink_metadata(path) {
        Ok(file) if !file.file_type().is_socket() => {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "it exists, and is not a socket"));
        }
        Ok(_) if std::os::unix::net::UnixStream::connect(path).is_ok() => return Ok(None),
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(Some(listener))
}

pub struct Api {
    pub sources: Sources,
    pub activity: broadcast::Sender<Arc<api::Activity>>,
    pub hooks: &'static str,
    pub kubernetes: Option<Arc<NodeWatch>>,
    pub excluded_drivers: Vec<String>,
    pub past: Arc<Past>,
}

impl Api {
    /// Fails if the node may have volumes of `driver`, or with "" of any, that the agent knows nothing of.
    async fn knows_every_volume(
        &self,
        known: &[api::VolumeStatus],
        driver: &str,
    ) -> anyhow::Result<()> {
        let mut blind_spots = self.sources.health.blind_spots().into_iter();
        if let Some(what) =
            blind_spots.find_map(|(reason, what)| what.filter(|_| reason.starts_with("plugin_")))
        {
            bail!(what);
        }
        let is_wanted = |excluded: &&String| driver.is_empty() || *excluded == driver;
        if let Some(excluded) = self.excluded_drivers.iter().find(is_wanted) {
            bail!("the agent runs with --exclude-driver {excluded}");
        }
        let is_known = |point: &str| {
            let mut paths = known.iter().flat_map(|volume| &volume.paths);
            paths.any(|path| paths::is_at_or_below(point, path))
        };
        let nomads = tokio::task::spawn_blocking(volumes::mounted_by_nomad).await?;
        match nomads.into_iter().find(|point| !is_known(point)) {
            Some(point) => bail!("Nomad mounted {point} before the agent started"),
            None => Ok(()),
        }
    }

    pub async fn serve(self, listener: UnixListener) {
        // The file's mode is set a moment after it is made, so the peer is checked too.
        let is_trusted = |stream: &UnixStream| {
            stream
                .peer_cred()
                .is_ok_and(|peer| [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid()))
        };
        let incoming = UnixListenerStream::new(listener)
            .filter(move |stream| stream.as_ref().is_ok_and(is_trusted));
        let mut server = tonic::transport::Server::builder().max_concurrent_streams(MAX_STREAMS);
        if let Err(error) = server
            .add_service(agent_server::AgentServer::new(self))
            .serve_with_incoming(incoming)
            .await
        {
            tracing::error!("the API has stopped: {error}");
        }
    }
}

/// The journal is read only if the engine's memory is not enough.
fn add_journal(
    mut found: api::Explanation,
    past: &Past,
    name: &str,
    since: &str,
    for_bundle: bool,
) -> api::Explanation {
    let is_unknown = found.events.is_empty();
    if !found.ambiguous && (is_unknown || for_bundle || !since.is_empty()) {
        let (events, damaged_lines) = past.events(name);
        if damaged_lines > 0 {
            found.caveats.push(format!("The node's journal has {damaged_lines} damaged line(s), so some of the past may be missing."));
        }
        let mut earlier = select(name, events);
        earlier.events.retain(|event| search::is_within(event, since));
        found.events.retain(|event| search::is_within(event, since));
        search::add_past(&mut found.events, earlier.events);
        if is_unknown && (earlier.ambiguous || !found.events.is_empty()) {
            (found.ambiguous, found.candidates) = (earlier.ambiguous, earlier.candidates);
        }
        if is_unknown && !found.events.is_empty() {
            found.caveats.push("This is from the node's journal. The agent does not see the volume on the node now.".to_owned());
        }
    }
    if !since.is_empty() && !past.is_on_disk() {
        found.caveats.push(
            "The agent has no journal (--state-dir), so it knows nothing from before its start."
                .to_owned(),
        );
    }
    if for_bundle {
        let incidents = found.events.iter().map(|event| event.incident.clone());
        found.recordings = past.recordings(&incidents.filter(|id| !id.is_empty()).collect());
    }
    found
}

fn silent() -> Status {
    Status::unavailable("the agent's engine does not answer")
}

#[tonic::async_trait]
impl agent_server::Agent for Api {
    type WatchStream = Pin<Box<dyn Stream<Item = Result<api::Activity, Status>> + Send>>;

    async fn get_status(
        &self,
        _: Request<api::GetStatusRequest>,
    ) -> Result<Response<api::Status>, Status> {
        let status = self.sources.engine.ask(Query::State).await.ok_or_else(silent)?.status;
        let volumes = self.sources.engine.ask(Query::Open).await.ok_or_else(silent)?.volumes;
        let unseen = self.sources.health.warnings();
        let losses = self.sources.metrics.losses().filter(|(_, count)| *count > 0);
        let missed = losses
            .map(|(loss, count)| format!("missed since the start: {count} {}", loss.describe().1));
        Ok(Response::new(api::Status {
            version: crate::VERSION.to_owned(),
            hooks: self.hooks.to_owned(),
            kernel: kernel_release(),
            blind_spots: unseen.chain(missed).collect(),
            volumes,
            ..status
        }))
    }

    async fn explain(
        &self,
        request: Request<api::ExplainRequest>,
    ) -> Result<Response<api::Explanation>, Status> {
        let api::ExplainRequest { name, since, for_bundle } = request.into_inner();
        let engine = &self.sources.engine;
        let mut found =
            engine.ask(|reply| Query::Explain(name.clone(), reply)).await.ok_or_else(silent)?;
        if for_bundle {
            let status = engine.ask(Query::State).await.ok_or_else(silent)?.status;
            let (mounted, failing) = (status.volumes.into_iter(), status.incidents.into_iter());
            let all = mounted.map(|own| own.volume).chain(failing.map(|own| own.volume));
            found.neighbours =
                all.chain(status.calls.into_iter().map(|own| own.volume)).flatten().collect();
        }
        if self.kubernetes.is_some() && !for_bundle && context::is_wanted(&found.events) {
            let Open { lines, volumes, report, .. } =
                engine.ask(Query::Open).await.ok_or_else(silent)?;
            let mut fleet = Fleet::default();
            fleet.add_node(&found.events[0].node, report, |_| true);
            volumes.iter().for_each(|row| fleet.add_volume(row));
            lines.iter().for_each(|line| fleet.add_incident(line));
            context::add(&mut found.events, &fleet, &[], unix_now());
        }
        let past = self.past.clone();
        let completed = tokio::task::spawn_blocking(move || {
            add_journal(found, &past, &name, &since, for_bundle)
        });
        completed.await.map(Response::new).map_err(|error| Status::internal(error.to_string()))
    }

    async fn check_drain(
        &self,
        request: Request<api::CheckDrainRequest>,
    ) -> Result<Response<api::Drain>, Status> {
        let status = self
            .sources
            .engine
            .ask(Query::State)
            .await
            .filter(|_| self.sources.health.is_ready())
            .ok_or_else(silent)?
            .status;
        let (watch, driver) = (self.kubernetes.as_deref(), &request.get_ref().driver);
        let unseen = self.knows_every_volume(&status.volumes, driver);
        Ok(Response::new(drain::on_this_node(watch, &status, driver, unseen).await))
    }

    async fn watch(
        &self,
        _: Request<api::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let activity = BroadcastStream::new(self.activity.subscribe()).map(|next| match next {
            Ok(activity) => Ok(Arc::unwrap_or_clone(activity)),
            Err(BroadcastStreamRecvError::Lagged(missed)) => {
                Ok(api::Activity { missed, ..Default::default() })
            }
        });
        Ok(Response::new(Box::pin(activity)))
    }
}
