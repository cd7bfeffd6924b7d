//! The flags of the commands that need Linux.

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use mountscope_core::causes::about;
use mountscope_core::evidence::signatures::{MAX_FILE_BYTES, Signatures};
use mountscope_core::input::observation::Settings;
use mountscope_core::input::workload::Object;

use super::flags::{ApiSocket, Events};
use super::values::{self, listed};
use crate::cluster::client::{Access, is_in_cluster};
use crate::kernel::Hooks;
use crate::node::discovery::Places;
use crate::run::Config;

#[derive(Args)]
pub struct StallAfter {
    /// How long a call or a wait may last before it is reported as stalled
    #[arg(long, env = "MOUNTSCOPE_STALL_AFTER", value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub stall_after: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum UseKubernetes {
    /// In a pod, or when --kubeconfig is given
    Auto,
    On,
    Off,
}

#[derive(Args)]
pub struct Cluster {
    #[command(flatten)]
    pub access: Access,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub threshold: StallAfter,
    /// The pod that this runs in. Its snapshot is written to that namespace, and deleted with that pod
    #[arg(long, env = "MOUNTSCOPE_OWN_POD", value_name = "NAMESPACE/NAME/UID", value_parser = values::pod)]
    pub own_pod: Option<Object>,
    /// Record a redacted trace to this file, for `replay` and bug reports
    #[arg(long, env = "MOUNTSCOPE_RECORD", value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub events: Events,
}

#[derive(Args)]
pub struct Where {
    /// kubelet's root directory; repeatable. This flag, --nomad-dir and --socket each turn discovery off
    #[arg(long, env = "MOUNTSCOPE_KUBELET_ROOT", value_name = "DIR", value_delimiter = ',', value_parser = listed(values::path))]
    kubelet_root: Vec<Option<String>>,
    /// Nomad's data directory; repeatable. Turns discovery off
    #[arg(long, env = "MOUNTSCOPE_NOMAD_DIR", value_name = "DIR", value_delimiter = ',', value_parser = listed(values::path))]
    nomad_dir: Vec<Option<String>>,
    /// A plugin's socket, or a glob; repeatable. Turns discovery off
    #[arg(long, env = "MOUNTSCOPE_SOCKET", value_name = "PATH", value_delimiter = ',', value_parser = listed(values::socket_pattern))]
    socket: Vec<Option<String>>,
    /// Like --socket, but discovery stays on
    #[arg(long, env = "MOUNTSCOPE_EXTRA_SOCKET", value_name = "PATH", value_delimiter = ',', value_parser = listed(values::socket_pattern))]
    extra_socket: Vec<Option<String>>,
}

fn given(list: Vec<Option<String>>) -> Vec<String> {
    list.into_iter().flatten().collect()
}

impl Where {
    pub fn places(self, excluded_drivers: Vec<String>) -> Places {
        Places {
            kubelet_roots: given(self.kubelet_root),
            nomad_dirs: given(self.nomad_dir),
            sockets: given(self.socket),
            extra_sockets: given(self.extra_socket),
            excluded_drivers,
        }
    }
}

#[derive(Args)]
pub struct Listen {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "MOUNTSCOPE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9847", value_parser = values::address)]
    pub listen: SocketAddr,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Evidence {
    Full,
    /// Without argument values, option values, helpers' output and plugins' text
    Minimal,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    places: Where,
    /// Capture nothing of this driver; repeatable
    #[arg(long, env = "MOUNTSCOPE_EXCLUDE_DRIVER", value_name = "NAME", value_delimiter = ',', value_parser = listed(values::driver))]
    exclude_driver: Vec<Option<String>>,
    /// How much output of plugins and their helper programs to include in events and recordings
    #[arg(long, env = "MOUNTSCOPE_EVIDENCE", default_value = "full")]
    evidence: Evidence,
    #[command(flatten)]
    listen: Listen,
    #[command(flatten)]
    api: ApiSocket,
    #[command(flatten)]
    threshold: StallAfter,
    /// Whether to use the Kubernetes API, to name pods, see why they wait and post Events
    #[arg(long, env = "MOUNTSCOPE_KUBERNETES", default_value = "auto")]
    kubernetes: UseKubernetes,
    #[command(flatten)]
    access: Access,
    /// The node's name [default: its host name]
    #[arg(long, env = "MOUNTSCOPE_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// How the agent hooks into the kernel
    #[arg(long, env = "MOUNTSCOPE_HOOKS", default_value = "auto")]
    hooks: Hooks,
    /// Keep a journal in this directory, so that incidents and history outlast the agent
    #[arg(long, env = "MOUNTSCOPE_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The agent's own pod. Journal entries are then copied to its log, so that `explain` and `bundle` work through the Kubernetes API
    #[arg(long, env = "MOUNTSCOPE_OWN_POD", value_name = "NAMESPACE/NAME/UID", value_parser = values::pod)]
    own_pod: Option<Object>,
    /// Record a redacted trace to this file, for `replay` and bug reports
    #[arg(long, env = "MOUNTSCOPE_RECORD", value_name = "FILE")]
    record: Option<PathBuf>,
    /// A YAML file with more patterns, for a driver's own error texts
    #[arg(long, env = "MOUNTSCOPE_SIGNATURES", value_name = "FILE")]
    signatures: Option<PathBuf>,
    #[command(flatten)]
    events: Events,
}

fn read_signatures(file: &Path) -> Result<Signatures> {
    let mut bytes = Vec::new();
    let read = super::open_input(file)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    let parsed = read
        .map_err(anyhow::Error::from)
        .and_then(|_| Ok(Signatures::parse(&bytes, |cause| about(cause).can_be_taught)?));
    parsed.with_context(|| format!("cannot use the signatures in {}", file.display()))
}

impl Run {
    pub fn config(self) -> Result<Config> {
        // kubelet names its node so too.
        let host_name =
            || nix::unistd::gethostname().map(|name| name.to_string_lossy().to_lowercase());
        let node = self
            .node_name
            .filter(|name| !name.is_empty())
            .map_or_else(host_name, Ok)
            .context("cannot read the host name; give --node-name")?;
        Ok(Config {
            settings: Settings::new(
                node,
                self.threshold.stall_after,
                self.evidence == Evidence::Minimal,
            ),
            places: self.places.places(given(self.exclude_driver)),
            listen: self.listen.listen,
            api_socket: self.api.api_socket,
            hooks: self.hooks,
            uses_kubernetes: match self.kubernetes {
                UseKubernetes::Auto => self.access.is_given() || is_in_cluster(),
                chosen => chosen == UseKubernetes::On,
            },
            access: self.access,
            own_pod: self.own_pod,
            state_dir: self.state_dir,
            record: self.record,
            signatures: self
                .signatures
                .as_deref()
                .map(read_signatures)
                .transpose()?
                .unwrap_or_default(),
            format: self.events.format(),
        })
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub output: super::flags::Output,
    #[command(flatten)]
    pub places: Where,
    #[command(flatten)]
    pub listen: Listen,
}
