//! Running mountscope on the node, and seeing only what an operator sees.

mod event;
mod metrics;
mod shared;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

pub use self::event::{Call, Check, Event, EventVolume, RemedyStep, Step};
pub use self::metrics::Metrics;
pub use self::shared::SharedAgent;
use crate::lab::eventually;
use crate::node::{KUBELET_ROOT, Node};
use crate::process::{PATH, Process};
use crate::wait;

/// The agent's default, which is free in the node's network namespace.
pub const LISTEN: &str = "127.0.0.1:9847";
/// The name of the node's log that holds the agent's stderr.
pub const LOG: &str = "mountscope";
/// The same for `mountscope cluster`.
pub const CLUSTER_LOG: &str = "mountscope-cluster";
const CLUSTER_LISTEN: &str = "127.0.0.1:9848";
/// The one setting that reaches the agent, so that the same tests cover each set of hooks.
const HOOKS_VARIABLE: &str = "MOUNTSCOPE_HOOKS";
/// A directory in which each test's agent keeps a recording, named after the test.
const RECORDINGS_VARIABLE: &str = "MOUNTSCOPE_TEST_RECORDINGS";

/// The binary under test.
#[derive(Clone)]
pub struct Mountscope {
    node: Node,
    path: PathBuf,
}

impl Mountscope {
    /// At `path`, else at `MOUNTSCOPE_BIN`, else beside `test-node`.
    pub fn locate(node: &Node, path: Option<PathBuf>) -> Result<Self> {
        let path = (path.or_else(|| env::var_os("MOUNTSCOPE_BIN").map(PathBuf::from)))
            .unwrap_or_else(|| node.binary().with_file_name("mountscope"));
        let missing = || format!("{} is missing: run `cargo build`", path.display());
        Ok(Self { node: node.clone(), path: path.canonicalize().with_context(missing)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A command that none of the user's settings or credentials reach.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(args);
        with_bare_environment(command)
    }

    /// The same as root with no capability at all, as in a pod that asked for none.
    pub fn unprivileged_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(&self.path).args(args);
        with_bare_environment(command)
    }

    /// Starts the agent on the node's kubelet folder, and waits until it is ready.
    pub fn start(&self, flags: &[&str]) -> Result<Agent> {
        self.start_with_only(&[&["--kubelet-root", KUBELET_ROOT], flags].concat())
    }

    pub fn start_with_only(&self, flags: &[&str]) -> Result<Agent> {
        let mut command = self.command(&["run"]);
        // A test's own --record takes precedence over the variable.
        command.envs(recording_of_this_test("").map(|file| ("MOUNTSCOPE_RECORD", file)));
        self.launch(command.args(flags), LOG, LISTEN)?.when_ready()
    }

    /// Starts `mountscope cluster` with no privileges, and waits until it is ready.
    pub fn start_cluster_checks(&self, flags: &[&str]) -> Result<Agent> {
        self.spawn_cluster_checks(flags)?.when_ready()
    }

    pub fn spawn_cluster_checks(&self, flags: &[&str]) -> Result<Agent> {
        let mut command = self.unprivileged_command(&["cluster", "--listen", CLUSTER_LISTEN]);
        command.envs(recording_of_this_test("checks-").map(|file| ("MOUNTSCOPE_RECORD", file)));
        self.launch(command.args(flags), CLUSTER_LOG, CLUSTER_LISTEN)
    }

    fn launch(&self, command: &mut Command, log: &str, listen: &'static str) -> Result<Agent> {
        command.stdout(Stdio::piped()).stderr(self.node.open_log(log)?);
        let mut process = Process::spawn(command)?;
        let stdout = process.child.stdout.take().context("no stdout")?;
        let mut log = self.node.open_log("events")?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                let _ = sender.send((Instant::now(), line.clone()));
                let _ = writeln!(log, "{line}");
            }
        });
        Ok(Agent { process, listen, lines, seen: Vec::new() })
    }
}

/// On a node, a test runs alone, as `--exact NAME`.
fn recording_of_this_test(prefix: &str) -> Option<PathBuf> {
    let test = env::args().skip_while(|arg| arg != "--exact").nth(1)?;
    for_the_corpus(&format!("{prefix}{}.recording", test.replace("::", "-")))
}

/// Where to keep a file of this name, if the tests are being recorded.
pub fn for_the_corpus(name: &str) -> Option<PathBuf> {
    Some(Path::new(&env::var_os(RECORDINGS_VARIABLE)?).join(name))
}

fn with_bare_environment(mut command: Command) -> Command {
    command.env_clear().env("PATH", PATH).stdin(Stdio::null());
    command.envs(env::var_os(HOOKS_VARIABLE).map(|hooks| (HOOKS_VARIABLE, hooks)));
    command
}

/// A running `mountscope run` or `mountscope cluster`, killed on drop.
pub struct Agent {
    pub process: Process,
    listen: &'static str,
    lines: Receiver<(Instant, String)>,
    seen: Vec<(Instant, Event)>,
}

impl Agent {
    fn when_ready(mut self) -> Result<Self> {
        let is_ready = || get_from(self.listen, "/readyz").is_ok();
        self.process.await_ready("the agent to be ready", is_ready)?;
        Ok(self)
    }

    /// For `mountscope cluster`, which first lists all of a cluster.
    pub fn await_ready_in_large_cluster(&mut self) -> Result<()> {
        let is_ready = || get_from(self.listen, "/readyz").is_ok();
        eventually::ready("the cluster to be listed", &mut self.process, is_ready)
    }

    /// Every event so far.
    pub fn events(&mut self) -> Result<Vec<Event>> {
        self.receive()?;
        Ok(self.seen.iter().map(|(_, event)| event.clone()).collect())
    }

    /// The events since the last time, which are then forgotten.
    pub fn take_events(&mut self) -> Result<Vec<Event>> {
        self.receive()?;
        Ok(self.seen.drain(..).map(|(_, event)| event).collect())
    }

    /// The first event that matches, past or future.
    pub fn await_event(&mut self, what: &str, matches: impl Fn(&Event) -> bool) -> Result<Event> {
        Ok(self.await_arrival(what, matches)?.1)
    }

    /// The same, with the time at which its line was read.
    pub fn await_arrival(
        &mut self,
        what: &str,
        matches: impl Fn(&Event) -> bool,
    ) -> Result<(Instant, Event)> {
        wait::for_some(what, || {
            self.process.ensure_running()?;
            self.receive()?;
            Ok(self.seen.iter().find(|(_, event)| matches(event)).cloned())
        })
    }

    pub fn metrics(&self) -> Result<Metrics> {
        get_from(self.listen, "/metrics").map(Metrics)
    }

    /// Waits until [`Metrics::sum`] is exactly `expected`.
    pub fn await_metric(&self, name: &str, labels: &[(&str, &str)], expected: u32) -> Result<()> {
        let mut last = f64::NAN;
        wait::until(&format!("{name}{labels:?} to be {expected}"), || {
            last = self.metrics()?.sum(name, labels);
            Ok(last == f64::from(expected))
        })
        .with_context(|| format!("{name} is {last}"))
    }

    /// Sends SIGTERM, requires a clean exit, and gives every event of the run.
    pub fn stop(&mut self) -> Result<Vec<Event>> {
        self.process.ensure_running()?;
        self.process.signal(Signal::SIGTERM)?;
        let status = self.process.await_exit()?;
        ensure!(status.success(), "the agent answered SIGTERM with {status}");
        for (time, line) in &self.lines {
            self.seen.push((time, Event::parse(&line)?));
        }
        self.events()
    }

    fn receive(&mut self) -> Result<()> {
        for (time, line) in self.lines.try_iter() {
            self.seen.push((time, Event::parse(&line)?));
        }
        Ok(())
    }
}

impl Drop for Agent {
    /// A kill would cut its recording short.
    fn drop(&mut self) {
        if env::var_os(RECORDINGS_VARIABLE).is_some() {
            let _ = self.stop();
        }
    }
}

/// The body of a page of the agent's, if it answers 200.
pub fn get(path: &str) -> Result<String> {
    get_from(LISTEN, path)
}

fn get_from(listen: &str, path: &str) -> Result<String> {
    let config = ureq::Agent::config_builder().proxy(None);
    let client = config.timeout_global(Some(wait::patience())).build().new_agent();
    Ok(client.get(format!("http://{listen}{path}")).call()?.body_mut().read_to_string()?)
}
