//! Child processes that do not outlive their owner.

use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::wait;

/// The PATH of everything on the node, whatever the user's is.
pub const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A running child, killed on drop.
pub struct Process {
    pub(crate) child: Child,
    program: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let program = command.get_program().display().to_string();
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        Ok(Self { child, program })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid().cast_signed()), signal)?)
    }

    /// Returns once every thread has stopped, so that none takes on more work.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)?;
        waitpid(Pid::from_raw(self.pid().cast_signed()), Some(WaitPidFlag::WUNTRACED))?;
        Ok(())
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{} ended early with {status}", self.program),
            None => Ok(()),
        }
    }

    /// Waits until `ready` holds, but no longer than the process lives.
    pub fn await_ready(&mut self, what: &str, mut ready: impl FnMut() -> bool) -> Result<()> {
        wait::until(what, || self.ensure_running().map(|()| ready()))
    }

    pub fn await_exit(&mut self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.program);
        wait::for_some(&what, || Ok(self.child.try_wait()?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command that must succeed, and gives its stdout.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}: {complaint}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
