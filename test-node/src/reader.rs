//! Someone who follows an event's remedy to the letter, in one shell.
//!
//! A test names a step by some of its words, and the steps before it are taken on the way. No step
//! is passed over in silence: one that changes something and has no command needs an action.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::agent::{Event, RemedyStep};
use crate::node::Node;
use crate::process::Process;

/// Parts of commands that no namespace keeps from the machine. The last is a write to a path that
/// the command works out, such as a rescan in sysfs.
const MACHINE_WIDE: [&str; 7] =
    ["sysctl", "modprobe", "systemctl", "udevadm", "/etc/", "> /sys/", "> \"$"];
const CONDITIONS: [&str; 4] = ["If ", " if ", "Only ", "Or "];

type Fingerprint = Box<dyn Fn() -> Result<String>>;

pub struct Reader {
    steps: VecDeque<RemedyStep>,
    input: ChildStdin,
    exit_codes: BufReader<ChildStdout>,
    _shell: Process,
    scratch: TempDir,
    fingerprint: Fingerprint,
    owns_the_machine: bool,
}

impl Reader {
    /// `shell` is `sh`, with the variables that the reader has set.
    pub fn new(_: &Node, event: &Event, shell: &mut Command) -> Result<Self> {
        ensure!(!event.remedy.is_empty(), "no remedy in {}", event.line);
        let scratch = tempfile::tempdir_in("/run")?;
        shell.current_dir(&scratch).env("TMPDIR", scratch.path());
        let mut shell = Process::spawn(shell.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        Ok(Self {
            steps: event.remedy.clone().into(),
            input: shell.child.stdin.take().context("no stdin")?,
            exit_codes: BufReader::new(shell.child.stdout.take().context("no stdout")?),
            _shell: shell,
            scratch,
            fingerprint: Box::new(|| Ok(String::new())),
            owns_the_machine: false,
        })
    }

    /// What no step that only reads may change.
    pub fn watching(self, fingerprint: impl Fn() -> Result<String> + 'static) -> Self {
        Self { fingerprint: Box::new(fingerprint), ..self }
    }

    /// For a machine that was booted for the test.
    pub fn in_a_guest(self) -> Self {
        Self { owns_the_machine: true, ..self }
    }

    /// Runs the step's command, and gives what it printed.
    pub fn runs(&mut self, words: &str) -> Result<String> {
        let step = self.go_to(words)?;
        ensure!(!step.command.is_empty(), "no command in {step:?}");
        self.take(&step, true)
    }

    /// The same for a step that only reads, and whose command must fail.
    pub fn sees_failure(&mut self, words: &str) -> Result<String> {
        let step = self.go_to(words)?;
        ensure!(step.effect == "reads" && !step.command.is_empty(), "{step:?} must not fail");
        self.take(&step, false)
    }

    /// Does what the step's words ask for, and then runs its command if it has one.
    pub fn does<T>(&mut self, words: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let step = self.go_to(words)?;
        let made = action().with_context(|| format!("at {:?}", step.text))?;
        self.take(&step, true)?;
        Ok(made)
    }

    /// Edits a file that an earlier step has saved.
    pub fn edits(&mut self, words: &str, file: &str, changes: &[(&str, &str)]) -> Result<()> {
        let step = self.go_to(words)?;
        ensure!(step.text.contains(file) && step.command.is_empty(), "{step:?} edits no {file}");
        let path = self.folder()?.join(file);
        let mut text = fs::read_to_string(&path)?;
        for (old, new) in changes {
            ensure!(text.contains(old), "no {old:?} in {text}");
            text = text.replace(old, new);
        }
        Ok(fs::write(path, text)?)
    }

    /// Where the shell is now.
    pub fn folder(&mut self) -> Result<PathBuf> {
        Ok(self.execute("pwd")?.1.trim().into())
    }

    /// Passes over a step whose condition does not hold.
    pub fn skips(&mut self, words: &str) -> Result<()> {
        let step = self.go_to(words)?;
        let has_condition = CONDITIONS.iter().any(|condition| step.text.contains(condition));
        ensure!(has_condition, "{step:?} has no condition");
        Ok(())
    }

    /// As [`Self::runs`], and then leaves the rest, as this step says to.
    pub fn stops_at(&mut self, words: &str) -> Result<String> {
        let step = self.go_to(words)?;
        ensure!(step.text.contains("stop here"), "{step:?} does not say to stop");
        self.steps.clear();
        self.take(&step, true)
    }

    /// Takes the steps that are left.
    pub fn finish(mut self) -> Result<()> {
        while let Some(step) = self.steps.pop_front() {
            self.take_unaided(&step)?;
        }
        Ok(())
    }

    fn go_to(&mut self, words: &str) -> Result<RemedyStep> {
        let Some(place) = self.steps.iter().position(|step| step.text.contains(words)) else {
            bail!("no step says {words:?} in {:#?}", self.steps)
        };
        for step in self.steps.drain(..place).collect::<Vec<_>>() {
            self.take_unaided(&step)?;
        }
        self.steps.pop_front().context("no step is left")
    }

    fn take_unaided(&mut self, step: &RemedyStep) -> Result<()> {
        ensure!(step.effect == "reads" || !step.command.is_empty(), "no action for {step:?}");
        self.take(step, true).map(drop)
    }

    fn take(&mut self, step: &RemedyStep, must_succeed: bool) -> Result<String> {
        if step.command.is_empty() {
            return Ok(String::new());
        }
        let is_machine_wide = MACHINE_WIDE.iter().any(|part| step.command.contains(part));
        ensure!(self.owns_the_machine || !is_machine_wide, "only for a guest: {step:?}");
        let before = (self.fingerprint)()?;
        let (has_succeeded, output) = self.execute(&step.command)?;
        ensure!(has_succeeded == must_succeed, "success is {has_succeeded} for {step:?}: {output}");
        if step.effect == "reads" {
            let after = (self.fingerprint)()?;
            ensure!(before == after, "{step:?} has changed\n{before}\nto\n{after}");
        }
        Ok(output)
    }

    /// Whether it succeeded, and all that it printed.
    fn execute(&mut self, command: &str) -> Result<(bool, String)> {
        let file = self.scratch.path().join(".output");
        writeln!(self.input, "{{ {command}\n}} < /dev/null > {} 2>&1; echo $?", file.display())?;
        let mut code = String::new();
        self.exit_codes.read_line(&mut code)?;
        let output = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        // In a pipeline or a list, a program that is not found need not show in the exit code.
        let lacks_program = output.lines().any(|line| line.ends_with(": not found"));
        ensure!(!code.is_empty() && !lacks_program, "the shell cannot run `{command}`: {output}");
        Ok((code.trim() == "0", output))
    }
}
