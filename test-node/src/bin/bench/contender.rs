//! The tracers that are compared.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use test_node::agent::{Agent, Mountscope};
use test_node::node::Node;
use test_node::process::Process;

const SCRIPT: &str = include_str!("equivalent.bt");
const TRACEFS: &str = "/sys/kernel/tracing";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Nothing,
    Tracepoints,
    Fentry,
    Snoops,
    Bpftrace,
}

/// A contender's processes, killed on drop.
pub enum Running {
    Agent(Agent),
    Peers(Vec<Process>),
}

impl Contender {
    /// Those that this kernel allows.
    pub fn available(mountscope: &Mountscope) -> Result<Vec<Self>> {
        let metrics = mountscope.start(&["--hooks", "auto"])?.metrics()?;
        let has_fentry = metrics.sum("build_info", &[("hooks", "fentry")]) > 0.0;
        let all = [Self::Nothing, Self::Tracepoints, Self::Fentry, Self::Snoops, Self::Bpftrace];
        Ok(all.into_iter().filter(|contender| has_fentry || *contender != Self::Fentry).collect())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "No agent",
            Self::Tracepoints => "mountscope",
            Self::Fentry => "mountscope, fentry",
            Self::Snoops => "mountsnoop + execsnoop",
            Self::Bpftrace => "bpftrace",
        }
    }

    /// Returns once it traces.
    pub fn start(self, node: &Node, mountscope: &Mountscope) -> Result<Running> {
        let peers: &[&[&str]] = match self {
            Self::Tracepoints => {
                return mountscope.start(&["--hooks", "tracepoint"]).map(Running::Agent);
            }
            Self::Fentry => return mountscope.start(&["--hooks", "fentry"]).map(Running::Agent),
            Self::Nothing => &[],
            Self::Snoops => &[&["mountsnoop"], &["execsnoop"]],
            Self::Bpftrace => &[&["bpftrace", "-e", SCRIPT]],
        };
        peers.iter().map(|argv| start_peer(node, argv)).collect::<Result<_>>().map(Running::Peers)
    }
}

impl Running {
    pub fn pids(&self) -> Vec<u32> {
        match self {
            Self::Agent(agent) => vec![agent.process.pid()],
            Self::Peers(peers) => peers.iter().map(Process::pid).collect(),
        }
    }

    /// Fails if it did not last, since then its turn measured nothing.
    pub fn stop(self) -> Result<()> {
        match self {
            Self::Agent(mut agent) => agent.stop().map(drop),
            Self::Peers(mut peers) => peers.iter_mut().try_for_each(Process::ensure_running),
        }
    }
}

fn start_peer(node: &Node, argv: &[&str]) -> Result<Process> {
    if !Path::new(TRACEFS).join("events").exists() {
        mount(Some("tracefs"), TRACEFS, Some("tracefs"), MsFlags::empty(), None::<&str>)?;
    }
    let mut command = Command::new(argv[0]);
    // They print what the whole machine does, which is not ours to keep.
    command.args(&argv[1..]).stdin(Stdio::null()).stdout(Stdio::null());
    let mut peer = Process::spawn(command.stderr(node.open_log(argv[0])?))?;
    let waits_in = format!("/proc/{}/wchan", peer.pid());
    let polls = || fs::read_to_string(&waits_in).is_ok_and(|function| function.contains("poll"));
    peer.await_ready(&format!("{} to wait for events", argv[0]), polls)?;
    Ok(peer)
}
