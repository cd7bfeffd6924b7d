mod commands;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use test_node::lab;
use test_node::node::container::Container;
use test_node::node::{Node, isolation};
use test_node::plugin::{self, registrar};
use test_node::services::{fuse, proxy, spawner};

use crate::commands::{
    AgentPath, api_load, demo, in_new_lab, index_load, latency, on_new_node, playground, sample,
    scale,
};

/// A throw-away node on which CSI mounts really happen, and really fail
#[derive(Parser)]
enum Command {
    /// Mount one volume and break three, and compare what Kubernetes and mountscope say
    Demo(AgentPath),
    /// Record a few failures, a hang and a recovery, for `mountscope replay`
    RecordSample {
        #[command(flatten)]
        agent: AgentPath,
        file: String,
    },
    /// Measure the time from a failed reply to its event
    Latency {
        #[command(flatten)]
        agent: AgentPath,
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
    },
    /// Measure what mountscope asks of the Kubernetes API, and its memory in a large cluster
    ApiLoad {
        #[command(flatten)]
        agent: AgentPath,
        /// For how many minutes to watch the idle agent
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        idle_minutes: u32,
        /// Measure the index of incidents: a burst on one node, and 5,000 nodes
        #[arg(long)]
        index: bool,
        /// Measure the commands against a simulated API server with 150,000 pods
        #[arg(long, conflicts_with = "index")]
        scale: bool,
    },
    /// Open a shell on a throw-away Kubernetes cluster that has this image
    Playground {
        #[command(flatten)]
        agent: AgentPath,
        image: PathBuf,
    },
    /// Serve a CSI plugin, which formats and mounts the devices it is told to
    Plugin(plugin::Options),
    /// Register a plugin with kubelet, as its sidecar would
    Registrar(registrar::Options),
    /// Mount and serve a FUSE file system
    Fuse { mount_point: PathBuf },
    #[command(hide = true)]
    FuseSidecar { socket: PathBuf },
    #[command(hide = true)]
    Proxy { socket: PathBuf, upstream: PathBuf },
    #[command(hide = true)]
    Spawner,
    #[command(hide = true)]
    Spawn {
        #[arg(long)]
        wait: bool,
        #[arg(long)]
        pipe: bool,
        argv: Vec<String>,
    },
    #[command(hide = true)]
    Init { program: OsString, args: Vec<OsString> },
    #[command(hide = true)]
    LabInit { program: OsString, args: Vec<OsString> },
    #[command(hide = true)]
    Container { spec: String, program: OsString, args: Vec<OsString> },
}

fn run(command: Command) -> Result<u8> {
    match command {
        Command::Demo(agent) => on_new_node(agent, demo::run),
        Command::RecordSample { agent, file } => {
            on_new_node(agent, |node, binary| sample::record(node, binary, &file))
        }
        Command::Latency { agent, count } => {
            on_new_node(agent, |node, binary| latency::run(node, binary, count))
        }
        Command::ApiLoad { agent, index: true, .. } => in_new_lab(agent, index_load::run),
        Command::ApiLoad { agent, scale: true, .. } => on_new_node(agent, scale::run),
        Command::ApiLoad { agent, idle_minutes, .. } => {
            in_new_lab(agent, |lab, binary| api_load::run(lab, binary, idle_minutes))
        }
        Command::Playground { agent, image } => {
            in_new_lab(agent, |lab, binary| playground::run(lab, binary, &image))
        }
        Command::Plugin(options) => plugin::serve(options).map(|()| 0),
        Command::Registrar(options) => registrar::serve(options).map(|()| 0),
        Command::Fuse { mount_point } => fuse::serve(&mount_point).map(|()| 0),
        Command::FuseSidecar { socket } => fuse::serve_passed(&socket).map(|()| 0),
        Command::Proxy { socket, upstream } => proxy::serve(&socket, &upstream).map(|()| 0),
        Command::Spawner => spawner::serve().map(|()| 0),
        Command::Spawn { argv, .. } => spawner::request(&argv),
        Command::Init { program, args } => isolation::init(&program, &args),
        Command::LabInit { program, args } => lab::init(&program, &args),
        Command::Container { spec, program, args } => {
            let node = Node::current().context("containers run only on a test node")?;
            match serde_json::from_str::<Container>(&spec)?.exec(&node, &program, &args)? {}
        }
    }
}

fn main() -> ExitCode {
    run(Command::parse()).map_or_else(
        |error| {
            eprintln!("test-node: {error:#}");
            ExitCode::FAILURE
        },
        ExitCode::from,
    )
}
