//! The plugin's gRPC side.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::statvfs;
use tokio::net::UnixListener;
use tokio::sync::Mutex;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::controller::Backend;
use super::volume::{Description, Volume};
use crate::csi::capabilities::{Capability, Rpc, Type};
use crate::csi::controller_server::ControllerServer;
use crate::csi::identity_server::{Identity, IdentityServer};
use crate::csi::node_server::{Node, NodeServer};
use crate::csi::other_capabilities::{self, Kind};
use crate::csi::probe_reply::Flag;
use crate::csi::stats::{Condition, Usage};
use crate::csi::{
    Capabilities, Empty, NodeInfo, OtherCapabilities, PathRequest, PluginInfo, ProbeReply,
    PublishRequest, StageRequest, Stats,
};

const UNIT_BYTES: i32 = 1;
const UNIT_INODES: i32 = 2;
const CONTROLLER_SERVICE: i32 = 1;

pub(super) type Reply<T> = Result<Response<T>, Status>;

#[derive(clap::Args)]
pub struct Options {
    name: String,
    socket: PathBuf,
    #[arg(long)]
    no_staging: bool,
    /// Also serve the controller's calls
    #[arg(long)]
    controller: bool,
    /// Fail NodeGetInfo with this text, so that kubelet refuses to register the plugin
    #[arg(long, value_name = "TEXT")]
    node_info_error: Option<String>,
}

#[tokio::main(worker_threads = 2)]
pub async fn serve(options: Options) -> anyhow::Result<()> {
    let connections = listen(&options.socket)?;
    let controller = options.controller.then(|| ControllerServer::new(Backend));
    let plugin = Arc::new(Plugin { options, volumes: Mutex::default() });
    Server::builder()
        .add_service(IdentityServer::from_arc(plugin.clone()))
        .add_service(NodeServer::from_arc(plugin))
        .add_optional_service(controller)
        .serve_with_incoming(connections)
        .await?;
    Ok(())
}

/// Takes the place of any socket that an earlier container left.
pub(super) fn listen(socket: &Path) -> std::io::Result<UnixListenerStream> {
    if socket.exists() {
        fs::remove_file(socket)?;
    }
    UnixListener::bind(socket).map(UnixListenerStream::new)
}

pub(super) fn offer(types: &[i32]) -> Reply<OtherCapabilities> {
    let capability = |&r#type| other_capabilities::Capability { kind: Some(Kind { r#type }) };
    Ok(Response::new(OtherCapabilities { capabilities: types.iter().map(capability).collect() }))
}

struct Plugin {
    options: Options,
    volumes: Mutex<HashMap<String, Arc<Mutex<Volume>>>>,
}

impl Plugin {
    /// Runs `work` under the volume's lock, which it keeps even if the caller gives up.
    async fn operate(
        &self,
        verb: &'static str,
        PathRequest { volume_id, path }: PathRequest,
        work: impl FnOnce(&mut Volume, &str) -> anyhow::Result<()> + Send + 'static,
    ) -> Reply<Empty> {
        let new = || Arc::new(Mutex::new(Volume::new(&volume_id)));
        let entry = self.volumes.lock().await.entry(volume_id.clone()).or_insert_with(new).clone();
        let mut volume = entry.try_lock_owned().map_err(|_| {
            Status::aborted(format!("an operation on volume {volume_id} is already in progress"))
        })?;
        let task = tokio::task::spawn_blocking(move || {
            work(&mut volume, &path).map_err(|error| {
                eprintln!("{verb} {volume_id}: {error:#}");
                volume.status(verb, &path, &error)
            })
        });
        task.await.map_err(|panic| Status::unknown(panic.to_string()))??;
        Ok(Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl Identity for Plugin {
    async fn get_plugin_info(&self, _: Request<Empty>) -> Reply<PluginInfo> {
        Ok(Response::new(PluginInfo {
            name: self.options.name.clone(),
            vendor_version: "1.0".into(),
        }))
    }

    async fn get_plugin_capabilities(&self, _: Request<Empty>) -> Reply<OtherCapabilities> {
        offer(self.options.controller.then_some(CONTROLLER_SERVICE).as_slice())
    }

    async fn probe(&self, _: Request<Empty>) -> Reply<ProbeReply> {
        Ok(Response::new(ProbeReply { ready: Some(Flag { value: true }) }))
    }
}

#[tonic::async_trait]
impl Node for Plugin {
    async fn node_get_info(&self, _: Request<Empty>) -> Reply<NodeInfo> {
        match &self.options.node_info_error {
            Some(text) => Err(Status::internal(text)),
            None => Ok(Response::new(NodeInfo { node_id: "instance-1".into() })),
        }
    }

    async fn node_get_capabilities(&self, _: Request<Empty>) -> Reply<Capabilities> {
        let capabilities = [Type::GetVolumeStats, Type::ExpandVolume]
            .into_iter()
            .chain((!self.options.no_staging).then_some(Type::StageUnstageVolume))
            .map(|kind| Capability { rpc: Some(Rpc { r#type: kind.into() }) })
            .collect();
        Ok(Response::new(Capabilities { capabilities }))
    }

    async fn node_stage_volume(&self, request: Request<StageRequest>) -> Reply<Empty> {
        let request = request.into_inner();
        let place = PathRequest { volume_id: request.volume_id, path: request.staging_target_path };
        let work = move |volume: &mut Volume, staging: &str| {
            volume.describe(Description {
                publish_context: request.publish_context,
                volume_context: request.volume_context,
                secrets: request.secrets,
                capability: request.volume_capability,
            })?;
            volume.stage(staging)
        };
        self.operate("stage", place, work).await
    }

    async fn node_publish_volume(&self, request: Request<PublishRequest>) -> Reply<Empty> {
        let PublishRequest {
            volume_id,
            publish_context,
            staging_target_path: staging,
            target_path: path,
            volume_capability: capability,
            secrets,
            volume_context,
        } = request.into_inner();
        let work = move |volume: &mut Volume, target: &str| {
            volume.describe(Description {
                publish_context,
                volume_context,
                secrets,
                capability,
            })?;
            volume.publish(&staging, target)
        };
        self.operate("publish", PathRequest { volume_id, path }, work).await
    }

    async fn node_unpublish_volume(&self, request: Request<PathRequest>) -> Reply<Empty> {
        self.operate("unpublish", request.into_inner(), |volume, path| volume.unpublish(path)).await
    }

    async fn node_unstage_volume(&self, request: Request<PathRequest>) -> Reply<Empty> {
        self.operate("unstage", request.into_inner(), Volume::unstage).await
    }

    async fn node_expand_volume(&self, request: Request<PathRequest>) -> Reply<Empty> {
        self.operate("expand", request.into_inner(), |volume, path| volume.expand(path)).await
    }

    async fn node_get_volume_stats(&self, request: Request<PathRequest>) -> Reply<Stats> {
        let PathRequest { volume_id, path } = request.into_inner();
        let entry = self.volumes.lock().await.get(&volume_id).cloned();
        // Statistics do not wait for a call that has the volume's lock.
        let complaint = entry.as_ref().and_then(|entry| entry.try_lock().ok()?.complaint());
        let code = entry.as_ref().and_then(|entry| entry.try_lock().ok()?.statistics_code());
        let code = code.map_or(tonic::Code::Internal, tonic::Code::from);
        let volume_condition = complaint.map(|message| Condition { abnormal: true, message });
        if let Some(probe) = entry.and_then(|entry| entry.try_lock().ok()?.probe_for_stats()) {
            tokio::task::block_in_place(probe)
                .map_err(|error| Status::internal(error.to_string()))?;
        }
        let counts = tokio::task::block_in_place(|| statvfs(path.as_str())).map_err(|errno| {
            Status::new(code, format!("statfs {path}: {}", errno.desc().to_lowercase()))
        })?;
        let bytes = |blocks: u64| (blocks * counts.fragment_size()).cast_signed();
        let (available, total) = (bytes(counts.blocks_available()), bytes(counts.blocks()));
        let usage = Usage { available, total, used: total - available, unit: UNIT_BYTES };
        let (available, total) = (counts.files_free().cast_signed(), counts.files().cast_signed());
        let inodes = Usage { available, total, used: total - available, unit: UNIT_INODES };
        Ok(Response::new(Stats { usage: vec![usage, inodes], volume_condition }))
    }
}
