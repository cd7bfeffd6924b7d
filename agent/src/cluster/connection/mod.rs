//! From a kubeconfig or a pod's ServiceAccount to a client that reaches the API server as kubectl would.
//!
//! kube's own builder is not used. It reads `NO_PROXY` unlike Go, puts a proxy's password into
//! errors, refuses version 1 certificates, runs exec plugins three times, and loses the refresh
//! tokens that an OIDC provider rotates.

mod credentials;
mod exec;
mod kubeconfig;
mod oidc;
mod proxy;
mod tls;
mod transport;

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::Config;
use kube::client::ConfigExt;
use tower::ServiceBuilder;

use self::credentials::Credentials;
pub use self::kubeconfig::NoKubeconfig;
use self::proxy::{Endpoint, Proxy};

#[derive(Clone, clap::Args)]
pub struct Access {
    /// How to reach Kubernetes [default: as kubectl does, or else as a pod does]
    #[arg(long, env = "MOUNTSCOPE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Access {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }
}

pub fn is_in_cluster() -> bool {
    Config::incluster().is_ok()
}

/// Where the server is, and who we are to it.
struct Target {
    config: Config,
    proxy: Option<Proxy>,
    /// Absent in a pod.
    user: Option<kubeconfig::UserEntry>,
}

pub struct Connection {
    pub client: kube::Client,
    /// The server and any proxy, without credentials.
    pub route: String,
}

impl Connection {
    /// Logs in, which may ask the user. It sends the API server nothing yet.
    pub async fn open(access: &Access) -> Result<Self> {
        let files = match kubeconfig::Files::read(access) {
            Err(error) if error.is::<NoKubeconfig>() && !access.is_given() => {
                let config = Config::incluster().map_err(|_| error)?;
                // A proxy that a webhook puts into every pod is not meant for the cluster's own API.
                let connection = Self::to(Target { config, proxy: None, user: None }).await;
                return connection.context("cannot use the pod's ServiceAccount");
            }
            files => files?,
        };
        let connection = async { Self::to(files.target(access.context.as_deref())?).await };
        connection.await.with_context(|| format!("cannot use the kubeconfig {files}"))
    }

    async fn to(Target { mut config, proxy, user }: Target) -> Result<Self> {
        let server = Endpoint::of(&config.cluster_url);
        let route = match &proxy {
            Some(proxy) => format!("{server} (through the proxy {})", proxy.endpoint),
            None => server.to_string(),
        };
        let (credentials, identity) = Credentials::take_from(&mut config.auth_info, user).await?;
        let tls = tls::client_config(&config, identity)?;
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().map_err(|error| anyhow::anyhow!("{error}"))?)
            .layer(
                config
                    .extra_headers_layer()
                    .context("the name of whom it impersonates is not valid")?,
            )
            .filter_async(move |request| credentials.clone().authorize(request))
            .service(transport::new(&config, tls, proxy)?);
        Ok(Self { client: kube::Client::new(service, config.default_namespace), route })
    }
}

/// To kubectl, an empty string is a field that is not set.
fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
