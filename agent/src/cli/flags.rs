//! The command line.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use k8s_openapi::jiff::Timestamp;
use mountscope_core::remote::Question;
use mountscope_core::remote::name::{Name, Resource};

#[cfg(node)]
use super::node_flags::{Check, Cluster, Run};
use super::{complain, values};
use crate::alerting;
use crate::cluster::client::{Access, Kubernetes};
use crate::event_log::event_time;
use crate::remote::trial::probe::Action;
use crate::remote::{Filter, Remote};
use crate::report::Format;

/// Says why a CSI volume does not mount, and what to do about it
#[derive(Parser)]
#[command(name = "mountscope", version, max_term_width = 100, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Manifests and unit files leave a variable empty to mean that it is not set.
    pub fn read() -> Self {
        let lenient = |flag: clap::Arg| {
            let value = flag.get_env().and_then(std::env::var_os);
            let is_empty = value.is_some_and(|own| own.as_encoded_bytes().trim_ascii().is_empty());
            let ignores_case = flag.get_action().takes_values();
            if is_empty { flag.env(None) } else { flag }.ignore_case(ignores_case)
        };
        let mut command = Self::command().mut_subcommands(|own| own.mut_args(lenient));
        let program = std::env::args_os().next().unwrap_or_default();
        if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-mountscope") {
            command = command.bin_name("kubectl mountscope");
        }
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Check the drivers as they are installed, the nodes and mountscope itself: exit 0, 1 for an error, 3 if unsure
    Doctor(Doctor),
    /// Take a new volume of a class through its life, and explain what fails: exit 0 if it passes, 1 if not
    Try(Try),
    /// List the open incidents, with data at risk first
    Incidents(Incidents),
    /// Give the verdict, the cause and the fix for a pod, a volume, a workload, a node, a driver or an incident
    Explain(Explain),
    /// List the volumes in use, with their verdicts, their space and how long their starts took
    Volumes(Volumes),
    /// Write a redacted archive about a volume, for its driver's vendor
    Bundle(Bundle),
    /// Say whether every node has a ready agent: exit 0 if so, 1 if not
    Agents(Agents),
    /// Say whether a node can be deleted without leaving volumes attached: exit 0 if so, 1 if not, 3 if unsure
    DrainCheck(DrainCheck),
    /// Print the events of a recording; needs no privileges
    Replay(Replay),
    /// Show this node's plugins, volumes, calls in flight, open incidents and blind spots
    Status(Ask),
    /// Show this node's calls, steps and incidents as they happen
    Watch(Ask),
    /// Say whether this node can run the agent, and how to fix it if not
    #[cfg(node)]
    Check(Check),
    /// Run the agent on this node
    #[cfg(node)]
    Run(Box<Run>),
    /// Watch the whole cluster for volumes that wait on a controller; needs no privileges
    #[cfg(node)]
    Cluster(Cluster),
    /// What the pods of `try` run
    #[command(hide = true)]
    Probe { action: Action, token: String },
    /// Print a shell's completion script
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Installation {
    #[command(flatten)]
    pub access: Access,
    /// The namespace of mountscope's own pods [default: where the chart was installed, or else mountscope]
    #[arg(long, env = "MOUNTSCOPE_AGENT_NAMESPACE", value_name = "NAME", value_parser = values::object_name)]
    agent_namespace: Option<String>,
    /// Kept, so that a command logs in once.
    #[arg(skip)]
    kubernetes: tokio::sync::OnceCell<Kubernetes>,
}

impl Installation {
    pub async fn connect(&self) -> Result<Remote> {
        let connect = || Kubernetes::connect(&self.access, None);
        let kubernetes = self.kubernetes.get_or_try_init(connect).await?.clone();
        Ok(Remote::new(kubernetes, self.agent_namespace.clone()))
    }
}

#[derive(Args)]
pub struct Namespaces {
    /// Look in this namespace
    #[arg(long, short, value_name = "NAME", value_parser = values::object_name)]
    pub namespace: Option<String>,
    /// Look in all namespaces
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
}

impl Namespaces {
    /// As for kubectl, -A wins.
    pub fn one(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }
}

#[derive(Args)]
pub struct Subject {
    /// KIND/NAME, NAMESPACE/NAME, or the id of a volume, an allocation or an incident. KIND is pod, pvc, pv, deploy, sts, ds, job, ns, node, driver, sc, volumeattachment or volumesnapshot
    what: String,
    /// As in `explain pod NAME`
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    pub namespaces: Namespaces,
    /// Ask this node's agent [default: the nodes that have the pod or have reported on it]
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    node: Option<String>,
    /// Also show what happened since then: a duration such as 24h, or a date or a time in UTC
    #[arg(long, value_name = "WHEN", value_parser = values::since)]
    since: Option<String>,
    /// For the corpus: write the question, and what Kubernetes gave for it, to this file
    #[arg(long, value_name = "FILE", hide = true)]
    pub save_view: Option<PathBuf>,
    #[command(flatten)]
    pub installation: Installation,
}

impl Subject {
    pub fn question(&self, for_bundle: bool) -> Result<Question> {
        let typed = match &self.name {
            Some(name) if Resource::parse(&self.what).is_some() => format!("{}/{name}", self.what),
            Some(name) => anyhow::bail!("give one name, not both {:?} and {name:?}", self.what),
            None => self.what.clone(),
        };
        let name = Name::new(&typed, self.namespaces.one());
        if let Some(given) = self.namespaces.one()
            && name.namespace.as_deref() != Some(given)
        {
            complain(&format!("-n {given} is not used, as {typed:?} names its own namespace"));
        }
        // East of Greenwich, that is what a local time without its zone gives.
        if let Some(since) = self.since.as_ref().filter(|own| **own > event_time(Timestamp::now()))
        {
            complain(&format!("--since {since} is in the future; a time without a zone is UTC"));
        }
        Ok(Question {
            name,
            all_namespaces: self.namespaces.all_namespaces,
            node: self.node.clone(),
            since: self.since.clone().unwrap_or_default(),
            for_bundle,
        })
    }
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub subject: Subject,
    /// Read the agent's events from this log file, or - for stdin, instead of asking it
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// In text output, show every step, also of successful calls
    #[arg(long)]
    pub timeline: bool,
    /// Keep asking for this long, until the verdict is HEALTHY; implies --exit-code
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, conflicts_with = "from")]
    pub wait: Option<Duration>,
    /// Exit 0 for HEALTHY, 1 for an open incident, 3 if it cannot tell
    #[arg(long)]
    pub exit_code: bool,
    #[command(flatten)]
    pub ask: Ask,
}

#[derive(Args)]
pub struct Bundle {
    #[command(flatten)]
    pub subject: Subject,
    /// The .tar.gz to write, or - for stdout
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
    #[command(flatten)]
    pub ask: Ask,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Only on this node
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    node: Option<String>,
    /// Only of this driver
    #[arg(long, value_name = "NAME", value_parser = values::driver)]
    driver: Option<String>,
}

impl Selection {
    pub fn filter(&self) -> Filter {
        Filter {
            namespace: self.namespaces.one().map(str::to_owned),
            node: self.node.clone(),
            driver: self.driver.clone(),
        }
    }

    pub fn in_words(&self) -> String {
        let parts = [
            ("in the namespace", self.namespaces.one()),
            ("on", self.node.as_deref()),
            ("for", self.driver.as_deref()),
        ];
        parts.into_iter().filter_map(|(words, name)| Some(format!(" {words} {}", name?))).collect()
    }
}

#[derive(Args)]
pub struct Doctor {
    /// Check only this driver
    #[arg(long, value_name = "NAME", value_parser = values::driver)]
    pub driver: Option<String>,
    /// Leave out what concerns only other nodes
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub node: Option<String>,
    /// For the corpus: write what Kubernetes gave to this file
    #[arg(long, value_name = "FILE", hide = true)]
    pub save_view: Option<PathBuf>,
    #[command(flatten)]
    pub installation: Installation,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Try {
    /// The StorageClass
    #[arg(value_parser = values::object_name)]
    pub class: String,
    /// Where to create the claim and the pods [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = values::object_name)]
    pub namespace: Option<String>,
    /// Run the pods on this node
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub node: Option<String>,
    /// Try one volume after another, one on each node that is Ready and has no taint
    #[arg(long, conflicts_with = "node")]
    pub all_nodes: bool,
    /// mountscope's image, for the pods [default: the one that the agents run]
    #[arg(long)]
    pub image: Option<String>,
    /// The claim's size in GiB
    #[arg(long, value_name = "GIB", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=65536))]
    pub size: u32,
    /// The claim's access mode
    #[arg(long, value_name = "MODE", default_value = "ReadWriteOnce", value_parser = ["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"])]
    pub access_mode: String,
    /// Give up on a phase after this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub installation: Installation,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    Claim,
    Node,
    Driver,
    Verdict,
    Used,
    Start,
}

#[derive(Args)]
pub struct Volumes {
    #[command(flatten)]
    pub selection: Selection,
    /// The order of the rows; by verdict, used and start, the worst come first
    #[arg(long, value_name = "COLUMN", default_value = "claim")]
    pub sort_by: Order,
    #[command(flatten)]
    pub installation: Installation,
    #[command(flatten)]
    pub ask: Ask,
}

#[derive(Args)]
pub struct Incidents {
    #[command(flatten)]
    pub selection: Selection,
    /// Also list those that have ended since then: a duration such as 24h, or a date or a time in UTC
    #[arg(long, value_name = "WHEN", value_parser = values::since)]
    pub since: Option<String>,
    /// Keep running, and print a row whenever an incident opens, changes or ends
    #[arg(long, short)]
    pub watch: bool,
    /// Exit 0 if none is open, 1 if one is, 3 if some may be missing
    #[arg(long, conflicts_with = "watch")]
    pub exit_code: bool,
    #[command(flatten)]
    pub installation: Installation,
    #[command(flatten)]
    pub ask: Ask,
}

#[derive(Args)]
pub struct Agents {
    /// Keep asking for this long, until every agent is ready
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero)]
    pub wait: Option<Duration>,
    #[command(flatten)]
    pub installation: Installation,
    #[command(flatten)]
    pub alerts: alerting::Flags,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct DrainCheck {
    /// Keep asking for this long, until nothing remains
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero)]
    pub wait: Option<Duration>,
    /// Count only this driver's volumes
    #[arg(long, value_name = "NAME", value_parser = values::driver)]
    pub driver: Option<String>,
    /// Ask the Kubernetes API about this node, instead of this node's agent
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    #[command(flatten)]
    pub access: Access,
    #[command(flatten)]
    pub ask: Ask,
}

#[derive(Args)]
pub struct ApiSocket {
    /// The unix socket of the agent's API
    #[arg(
        long,
        env = "MOUNTSCOPE_API_SOCKET",
        value_name = "PATH",
        default_value = "/run/mountscope/api.sock"
    )]
    pub api_socket: PathBuf,
}

#[derive(Args)]
pub struct Events {
    /// How events are printed [default: text on a terminal, else json]
    #[arg(long, short, env = "MOUNTSCOPE_OUTPUT")]
    output: Option<Format>,
}

impl Events {
    pub fn format(&self) -> Format {
        self.output.unwrap_or(if std::io::stdout().is_terminal() {
            Format::Text
        } else {
            Format::Json
        })
    }
}

#[derive(Args)]
pub struct Ask {
    #[command(flatten)]
    pub api: ApiSocket,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Output {
    /// How the answer is printed
    #[arg(long, short, default_value = "text")]
    pub output: Format,
}

#[derive(Args)]
pub struct Replay {
    /// What `run --record` wrote, or - for stdin
    pub file: PathBuf,
    /// Also print why each step was attributed to a call, which rules matched and which diagnoses were suppressed; on stderr if the output is JSON
    #[arg(long)]
    pub why: bool,
    #[command(flatten)]
    pub events: Events,
}
