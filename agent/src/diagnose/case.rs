//! All that is known of one operation, and the questions that rules share.

use std::time::Duration;

use nix::errno::Errno;

use super::trail::{KernelLine, Step, Trail};
use crate::model::csi::{Operation, Outcome, Request};
use crate::model::facts::{Block, Facts, Holder, Mount};
use crate::model::signs::{self, Sign};
use crate::model::step::{Ending, Syscall, Tool};
use crate::model::time::Moment;
use crate::model::{layout, words};
use crate::redact::Text;

const QUOTE_BYTES: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Unfinished,
    Failed,
    Succeeded,
}

/// What has been learnt of a mount since its call succeeded.
#[derive(Clone, Debug, Default)]
pub struct Aftermath {
    /// The cause that is reported for it now.
    pub cause: Option<&'static str>,
    pub mount: Option<Mount>,
    pub daemons: Vec<Holder>,
    pub exited_daemon: Option<Holder>,
    /// A stats call's error that shows the mount to be dead.
    pub symptom: Option<Text>,
    /// When kubelet was first and last seen to change owners in it.
    pub chowning: Option<(Moment, Moment)>,
    /// Processes whose namespaces kept it after its unmount.
    pub leaked_to: Vec<u32>,
    /// Since when no pod has needed it.
    pub unwanted_since: Option<Moment>,
}

pub struct Case<'a> {
    pub state: State,
    pub operation: Operation,
    pub request: &'a Request,
    /// Empty when no call was seen.
    pub method: &'a str,
    pub outcome: Option<&'a Outcome>,
    pub began: Moment,
    pub now: Moment,
    pub stall_after: Duration,
    pub abandoned: Option<Moment>,
    pub plugin_exit: Option<Ending>,
    /// Records were lost, so a step that is not in the trail may still have run.
    pub incomplete: bool,
    pub trail: Trail<'a>,
    pub faults: Vec<&'a Step>,
    pub lines: Vec<&'a KernelLine>,
    pub facts: &'a Facts,
    pub after: &'a Aftermath,
}

impl<'a> Case<'a> {
    pub fn message(&self) -> &'a str {
        self.outcome.map_or("", Outcome::message)
    }

    /// Who did the work.
    pub fn actor(&self) -> &'static str {
        if self.method.is_empty() { "kubelet" } else { "the plugin" }
    }

    /// The failure that ended the work: not one of cleaning up after it, and as deep as is known.
    pub fn fault(&self) -> Option<&'a Step> {
        let is_quoted = |step: &Step| {
            step.output.lines().any(|line| line.len() > 8 && self.message().contains(line.trim()))
        };
        let is_main = |step: &Step| match self.operation.unmounts() {
            true => step.unmounts(),
            false => {
                step.mounts()
                    || step.is(Tool::Format)
                    || step.is(Tool::Resize)
                    || step.exit_code() == Some(127)
            }
        };
        let rank = |step: &&&Step| (is_main(step), !step.unmounts(), is_quoted(step), step.family);
        let family = self.faults.iter().max_by_key(rank)?.family;
        let own = || self.faults.iter().copied().filter(|step| step.family == family);
        let deepest = own().max_by_key(|step| (step.syscall().is_some(), step.id))?;
        // A script may try to mount first, and turn to mkfs when that fails.
        let comes_after = |step: &&Step| {
            let is_later = step.end() > deepest.end() && deepest.syscall().is_some();
            is_later && (step.is(Tool::Format) || step.exit_code() == Some(127))
        };
        own().rfind(comes_after).or(Some(deepest))
    }

    /// The fault, if it is a syscall.
    pub fn failed_syscall(&self) -> Option<(&'a Syscall, Errno)> {
        let fault = self.fault()?;
        fault.syscall().zip(fault.errno())
    }

    pub fn failed_with(&self, errnos: &[Errno]) -> bool {
        self.failed_syscall().is_some_and(|(_, errno)| errnos.contains(&errno))
    }

    pub fn mount_failed(&self) -> bool {
        self.fault().is_some_and(Step::mounts)
    }

    /// The failed run of this tool in the fault's family.
    pub fn failed_tool(&self, tool: Tool) -> Option<&'a Step> {
        self.trail.family(self.fault()?).rfind(|step| step.is(tool) && step.failed())
    }

    /// What the fault and the helpers around it printed, innermost first.
    pub fn printed(&self) -> impl Iterator<Item = &'a str> + use<'a, '_> {
        self.fault()
            .into_iter()
            .flat_map(|fault| self.trail.family(fault).rev())
            .flat_map(|step| step.output.lines())
    }

    pub fn logged(&self) -> impl Iterator<Item = &'a str> + use<'a, '_> {
        self.lines.iter().map(|line| &*line.text)
    }

    /// A line of the kernel's or of the fault's that shows the sign.
    pub fn evidence(&self, sign: Sign) -> Option<&'a str> {
        self.logged().chain(self.printed()).find(|line| sign.is_in(line))
    }

    /// The step that holds the work up. One that was killed for being slow still counts.
    pub fn stuck_step(&self) -> Option<&'a Step> {
        // A plugin that polls has a young step running at any moment.
        let long = ((self.now - self.began) / 4).min(Duration::from_secs(1));
        let was_cut_short = |step: &&Step| {
            let stopped = matches!(step.ending(), Some(Ending::Killed(_)))
                || step.errno() == Some(Errno::EINTR);
            let given_up = self.abandoned.is_some_and(|at| step.end() >= Some(at))
                || step.took(self.now) >= self.stall_after;
            stopped && given_up && self.trail.ends_with(step)
        };
        let is_alive = |step: &&Step| {
            !self.incomplete || self.facts.waits.iter().any(|wait| wait.step == step.id)
        };
        let stuck =
            self.trail.blocking().filter(is_alive).chain(self.trail.steps().filter(was_cut_short));
        let rank = |step: &&Step| {
            let reads_pipe = self.facts.waits.iter().any(|wait| {
                wait.step == step.id && wait.stack.iter().any(|name| name.contains("pipe_read"))
            });
            let is_parent = self.trail.blocking().any(|other| other.parent == Some(step.id));
            (
                step.syscall().is_some(),
                step.family,
                !step.is(Tool::Other),
                !is_parent,
                !reads_pipe,
                step.id,
            )
        };
        stuck.filter(|step| step.took(self.now) >= long).max_by_key(rank)
    }

    /// Devices that only the request or the reply names.
    pub fn named_devices(request: &'a Request, message: &'a str) -> impl Iterator<Item = &'a str> {
        words::paths(message)
            .chain(request.clues.iter().map(|clue| &**clue))
            .filter(|path| layout::is_device(path))
    }

    /// The device that the fault, or else the last step, or else the request is about.
    pub fn device_path(&self) -> Option<&'a str> {
        let of_fault = self
            .fault()
            .into_iter()
            .flat_map(|fault| self.trail.family(fault))
            .flat_map(|step| step.action.devices());
        let mounted = self
            .facts
            .for_caller
            .iter()
            .chain(&self.facts.for_plugin)
            .flatten()
            .chain(&self.after.mount);
        let mut all = of_fault
            .chain(self.trail.devices().map(|(path, _)| path))
            .chain(mounted.map(|mount| &*mount.device).filter(|device| !device.is_empty()))
            .chain(Self::named_devices(self.request, self.message()));
        all.next()
    }

    pub fn block(&self) -> Option<&'a Block> {
        self.facts.device(self.device_path()?)?.block.as_ref()
    }

    /// For a summary: the path that was used, and the device behind it.
    pub fn device(&self) -> String {
        match self.device_path().map(|path| (path, self.facts.real_path(path))) {
            Some((path, real)) if real != path => format!("{path} ({real})"),
            Some((_, real)) => real,
            None => "the volume's device".to_owned(),
        }
    }

    /// The type that was mounted, or else asked for.
    pub fn fs_type(&self) -> &'a str {
        let tried =
            self.trail.steps().rev().filter_map(Step::syscall).map(|syscall| &*syscall.fstype);
        let of_fault = self.fault().and_then(Step::syscall).map(|syscall| &*syscall.fstype);
        of_fault
            .into_iter()
            .chain(tried)
            .chain([&*self.request.fs_type])
            .find(|name| !name.is_empty())
            .unwrap_or_default()
    }

    /// The path in the caller's terms.
    pub fn path(&self) -> &'a str {
        if self.facts.host_path.is_empty() { &self.request.path } else { &self.facts.host_path }
    }

    /// The most telling line that the fault left, as a sentence.
    pub fn last_words(&self) -> Option<String> {
        let is_telling = |line: &&str| !line.trim().is_empty() && !line.contains("dmesg");
        let own = self
            .fault()
            .and_then(|fault| self.trail.family(fault).rev().find(|step| !step.output.is_empty()));
        let printed =
            own.and_then(|step| Some(quote(step.name(), step.output.lines().rfind(is_telling)?)));
        let logged = self.logged().last().filter(|line| {
            self.mount_failed() || (printed.is_none() && !signs::phrases(line).is_empty())
        });
        logged.map(|line| quote("The kernel", line)).or(printed)
    }
}

pub fn quote(speaker: &str, line: &str) -> String {
    format!("{speaker} said: \"{}\"", words::clip(line.trim(), QUOTE_BYTES))
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
