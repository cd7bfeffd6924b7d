//! Carrying out a [`Prelude`].

use std::fs::{self, File};
use std::hint::black_box;
use std::net::TcpStream;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::error::{Verbatim, go_style_error};
use super::helper::{Exit, Finished};
use super::volume::Description;
use super::{Launcher, Prelude};
use crate::process::Process;

const POLL_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Performer<'a> {
    pub launcher: Launcher,
    pub description: &'a Description,
    pub mount_flags: &'a [String],
    pub companions: &'a mut Vec<Process>,
}

impl Performer<'_> {
    pub(super) fn perform(&mut self, prelude: &Prelude) -> Result<()> {
        match prelude {
            // A gate that has been opened is gone.
            Prelude::Wait(gate) => drop(fs::read(gate)),
            Prelude::Run(argv) => self.run(argv, None)?.check()?,
            Prelude::Ask(argv) => drop(self.run(argv, None)?),
            Prelude::Discreetly(argv) => {
                // One pipe for both streams, as Go's CombinedOutput has it.
                let (mut output, writer) = std::io::pipe()?;
                let mut child = self
                    .launcher
                    .command(&argv[0])?
                    .args(self.arguments(argv))
                    .stdout(writer.try_clone()?)
                    .stderr(writer)
                    .spawn()?;
                std::io::copy(&mut output, &mut std::io::sink())?;
                child.wait()?;
            }
            Prelude::Feed { argv, stdin } => self.run(argv, Some(stdin))?.check()?,
            Prelude::Quote(argv) => {
                let Finished { status, output } = self.run(argv, None)?;
                let text = format!("{} failed: {}, output: {output}", argv[0], Exit(status));
                ensure!(status.success(), Verbatim::internal(text));
            }
            Prelude::AwaitPath { path, timeout } => await_path(path, *timeout)?,
            Prelude::Open(path) => {
                let file = File::options().read(true).write(true).open(path);
                file.map_err(|error| go_style_error("open", &path.to_string_lossy(), &error))?;
            }
            Prelude::Connect(address) => {
                let subject = format!("{address}: connect");
                TcpStream::connect(address)
                    .map_err(|error| go_style_error("dial tcp", &subject, &error))?;
            }
            // In one write, as a logger does it.
            Prelude::Log(line) => {
                let line = format!("{line}\n");
                eprint!("{line}");
            }
            Prelude::LogInBackground(line) => {
                let line = format!("{line}\n");
                std::thread::spawn(move || eprint!("{line}")).join().expect("it only prints");
            }
            Prelude::Sleep(duration) => sleep(*duration),
            Prelude::Companion(argv) => {
                let mut command = self.launcher.command(&argv[0])?;
                self.companions.push(Process::spawn(command.args(self.arguments(argv)))?);
            }
            Prelude::Leak(program) => self.leak(program)?,
            Prelude::Fail(text) => bail!(Verbatim::internal(text.clone())),
            Prelude::FailWith { code, text } => {
                bail!(Verbatim { code: (*code).into(), text: text.clone() })
            }
            Prelude::Allocate(mebibytes) => drop(black_box(vec![1_u8; mebibytes << 20])),
            Prelude::Sequence(parts) => parts.iter().try_for_each(|part| self.perform(part))?,
            Prelude::FirstOf(parts) => self.first_of(parts)?,
        }
        Ok(())
    }

    fn first_of(&mut self, parts: &[Prelude]) -> Result<()> {
        let mut outcome = Ok(());
        for part in parts {
            outcome = self.perform(part);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn arguments(&self, argv: &[String]) -> Vec<String> {
        argv[1..].iter().map(|arg| self.description.fill_in(arg)).collect()
    }

    fn run(&self, argv: &[String], stdin: Option<&str>) -> Result<Finished> {
        let stdin = stdin.map(|text| self.description.fill_in(text));
        self.launcher.feed(&argv[0], &self.arguments(argv), stdin.as_deref())
    }

    fn leak(&self, program: &str) -> Result<()> {
        let Description { secrets, volume_context, .. } = self.description;
        let values = secrets.values().chain(volume_context.values());
        let args: Vec<_> = values.chain(self.mount_flags).collect();
        let login = self.launcher.run(program, &args)?;
        let text = format!("{program} {args:?} said {}", login.output);
        ensure!(login.status.success(), Verbatim::internal(text));
        Ok(())
    }
}

fn await_path(path: &Path, timeout: Option<Duration>) -> Result<()> {
    let began = Instant::now();
    while !path.exists() {
        let is_late = timeout.is_some_and(|timeout| began.elapsed() >= timeout);
        ensure!(!is_late, "timed out waiting for a device");
        sleep(POLL_PERIOD);
    }
    Ok(())
}
