//! Running storage helpers.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Result, bail, ensure};

use super::Launcher;

pub(super) struct Finished {
    pub status: ExitStatus,
    /// Stdout and stderr together.
    pub output: String,
}

impl Finished {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.status.success(), Exit(self.status));
        Ok(())
    }
}

impl Launcher {
    pub(super) fn command(self, program: &str) -> Result<Command> {
        let prefix: &[&str] = match self {
            Self::LookPath | Self::Unchecked => return Ok(Command::new(self.locate(program)?)),
            Self::Nsenter => &["nsenter", "--mount=/proc/1/ns/mnt", "--"],
            Self::Chroot => &["chroot", "/host"],
            Self::SystemdRun => &["systemd-run", "--wait", "--pipe", "--"],
        };
        let mut command = Command::new(self.locate(prefix[0])?);
        command.args(&prefix[1..]).arg(program);
        Ok(command)
    }

    fn locate(self, program: &str) -> Result<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut candidates = env::split_paths(&path).map(|folder| folder.join(program));
        match candidates.find(|candidate| candidate.exists()) {
            Some(found) => Ok(found),
            None if self == Self::Unchecked => Ok(Path::new("/usr/sbin").join(program)),
            None => bail!("{program} is not on PATH"),
        }
    }

    pub(super) fn run(self, program: &str, args: &[impl AsRef<OsStr>]) -> Result<Finished> {
        self.feed(program, args, None)
    }

    /// `stdin` must fit a pipe's buffer.
    pub(super) fn feed(
        self,
        program: &str,
        args: &[impl AsRef<OsStr>],
        stdin: Option<&str>,
    ) -> Result<Finished> {
        let (mut reader, writer) = io::pipe()?;
        let mut command = self.command(program)?;
        command.args(args).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        if let Some(text) = stdin {
            let (input, mut feeder) = io::pipe()?;
            feeder.write_all(text.as_bytes())?;
            command.stdin(input);
        }
        let description = format!("{command:?}");
        let mut child = command.spawn()?;
        // It holds the pipe's writing end.
        drop(command);
        let mut output = Vec::new();
        reader.read_to_end(&mut output)?;
        let (status, output) = (child.wait()?, String::from_utf8_lossy(&output).into_owned());
        eprintln!("{description}: {status}: {output:?}");
        Ok(Finished { status, output })
    }

    /// Fails with the exit status alone, as a driver that drops the output does.
    pub(super) fn check(self, program: &str, args: &[impl AsRef<OsStr>]) -> Result<()> {
        self.run(program, args)?.check()
    }
}

/// The only part of an error that the plugin passes on.
#[derive(Debug)]
pub(super) struct Exit(pub ExitStatus);

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.code() {
            Some(code) => write!(formatter, "exit status {code}"),
            None => formatter.write_str("no exit status"),
        }
    }
}
