//! The sidecar that tells kubelet of a plugin. Like node-driver-registrar, it exits when refused.

use std::path::PathBuf;
use std::{fs, process};

use anyhow::Result;
use prost::Message;
use tokio::signal::unix::{SignalKind, signal};

use self::proto::{PluginInfo, RegistrationStatus};
use super::bare_grpc;
use super::service::listen;
use crate::kubelet::Kubelet;
use crate::node::KUBELET_ROOT;
use crate::wait;

mod proto {
    tonic::include_proto!("pluginregistration");
}

#[derive(clap::Args)]
pub struct Options {
    /// The plugin's socket, as this process sees it
    socket: PathBuf,
    /// The same as kubelet sees it
    endpoint: String,
    /// The folder that kubelet watches
    registry: PathBuf,
}

pub fn serve(options: Options) -> Result<()> {
    let plugin = Kubelet::new(KUBELET_ROOT.as_ref(), "", &options.socket);
    let name = wait::for_some("the plugin's name", || Ok(plugin.plugin_name().ok()))?;
    announce(name, options)
}

#[tokio::main(flavor = "current_thread")]
async fn announce(name: String, Options { endpoint, registry, .. }: Options) -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    let socket = registry.join(format!("{name}-reg.sock"));
    let listener = listen(&socket)?.into_inner();
    let supported_versions = vec!["1.0.0".into()];
    let info = PluginInfo { r#type: "CSIPlugin".into(), name, endpoint, supported_versions };
    loop {
        let (peer, info) = tokio::select! {
            accepted = listener.accept() => (accepted?.0, info.clone()),
            // Kubelet forgets the driver when the socket goes.
            _ = terminated.recv() => return Ok(fs::remove_file(&socket)?),
        };
        tokio::spawn(bare_grpc::serve(peer, move |request| answer(&info, request)));
    }
}

/// Of the two methods, GetInfo has an empty request and NotifyRegistrationStatus never has.
fn answer(info: &PluginInfo, request: &[u8]) -> Result<Vec<u8>> {
    if request.is_empty() {
        return Ok(info.encode_to_vec());
    }
    let status = RegistrationStatus::decode(request)?;
    if !status.plugin_registered {
        eprintln!("kubelet refused the plugin: {}", status.error);
        process::exit(1);
    }
    Ok(Vec::new())
}
