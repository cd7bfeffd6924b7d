//! A test node that a real orchestrator can run on. It also has its own host name, IPC objects,
//! cgroups and `/etc`, and cannot change the machine's sysctls. All its files are in memory.

mod cgroups;
pub mod eventually;
mod host;
pub mod http;
pub mod image;
mod logs;
mod programs;
pub mod scenario;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::Result;

pub use self::host::{ADDRESS, HOST_NAME, INTERFACE};
use crate::node::{Node, isolation};
use crate::process::{PATH, Process};

/// For configuration, keys and temporary files.
const STATE: &str = "/run/lab";
/// Carries the user's PATH into the lab, where PATH is the node's.
const PATH_VARIABLE: &str = "TEST_LAB_PATH";

/// Runs a command in a new lab, as [`isolation::run`] does on a new node.
pub fn run(binary: &Path, complete: impl FnOnce(&mut Command) -> &mut Command) -> Result<Output> {
    isolation::ensure_root()?;
    let cgroups = cgroups::Subtree::create()?;
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(format!(":{PATH}"));
    isolation::run_under(binary, "lab-init", |command| {
        cgroups.offer_to(command);
        complete(command.env(PATH_VARIABLE, path))
    })
}

/// The lab's PID 1.
pub fn init(program: &OsString, args: &[OsString]) -> Result<u8> {
    isolation::furnish()?;
    cgroups::enter()?;
    host::furnish()?;
    isolation::supervise(program, args)
}

/// Proof that this process runs under [`run`].
#[derive(Clone)]
pub struct Lab {
    pub node: Node,
    path: OsString,
}

impl Lab {
    pub fn current() -> Option<Self> {
        Some(Self { node: Node::current()?, path: env::var_os(PATH_VARIABLE)? })
    }

    /// A place for a file that lasts as long as the lab.
    pub fn file(&self, name: &str) -> String {
        format!("{STATE}/{name}")
    }

    /// Finds a program on the user's PATH, or says how to get it.
    pub fn locate(&self, program: &str) -> Result<PathBuf> {
        programs::locate(program, &self.path)
    }

    /// A command that none of the user's settings, proxies or credentials reach.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.locate(program)?);
        command.env_clear().env("PATH", &self.path).env("HOME", STATE).env("TMPDIR", STATE);
        command.current_dir(STATE);
        Ok(command)
    }

    /// Starts a program whose output goes to the log of its name.
    pub fn spawn(&self, program: &str, args: &[impl AsRef<str>]) -> Result<Process> {
        self.node.spawn(program, self.command(program)?.args(args.iter().map(AsRef::as_ref)))
    }
}
