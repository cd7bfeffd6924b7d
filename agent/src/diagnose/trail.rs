//! The steps of one call, and which of them went wrong.

use std::time::Duration;

use nix::errno::Errno;

use crate::model::observation::{Process, StepId};
use crate::model::step::{Action, Ending, Syscall, Tool};
use crate::model::time::Moment;
use crate::redact::Text;

#[derive(Clone, Debug)]
pub struct KernelLine {
    pub at: Moment,
    pub text: Text,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub parent: Option<StepId>,
    /// The first step of the helper, or of the mount, that this one is part of.
    pub family: StepId,
    pub process: Process,
    pub action: Action,
    pub began: Moment,
    pub ended: Option<(Moment, Ending)>,
    pub output: Text,
    pub read_nothing: bool,
    /// Nothing ties it to the call but that no other call could have run it.
    pub by_timing: bool,
}

impl Step {
    pub fn end(&self) -> Option<Moment> {
        self.ended.map(|(at, _)| at)
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ended.map(|(_, ending)| ending)
    }

    pub fn took(&self, now: Moment) -> Duration {
        self.end().unwrap_or(now) - self.began
    }

    pub fn errno(&self) -> Option<Errno> {
        self.ending()?.errno()
    }

    pub fn exit_code(&self) -> Option<i32> {
        match self.ending()? {
            Ending::Exited(code) => Some(code),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        self.action.name()
    }

    pub fn syscall(&self) -> Option<&Syscall> {
        self.action.syscall()
    }

    pub fn is(&self, tool: Tool) -> bool {
        self.action.tool() == Some(tool)
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.ending(), Some(Ending::Exited(0) | Ending::Returned))
    }

    pub fn failed(&self) -> bool {
        self.ending().is_some_and(Ending::is_failure)
    }

    pub fn attached(&self) -> bool {
        self.succeeded() && self.syscall().is_some_and(Syscall::attaches)
    }

    pub fn unmounts(&self) -> bool {
        self.action.unmounts()
    }

    pub fn mounts(&self) -> bool {
        self.is(Tool::Mount) || (self.syscall().is_some() && !self.unmounts())
    }

    /// Whether its way of failing is only an answer.
    fn is_answer(&self) -> bool {
        match (self.action.tool(), self.ending()) {
            (_, Some(Ending::Exited(126 | 127) | Ending::OomKilled)) => false,
            (Some(Tool::Query), Some(Ending::Exited(_))) => true,
            // Nothing was found on the device.
            (Some(Tool::Probe), Some(Ending::Exited(2))) => true,
            // Errors were repaired.
            (Some(Tool::Check), Some(Ending::Exited(1..=3))) => self.name() != "xfs_repair",
            // It was not mounted.
            (None, _) => {
                self.unmounts() && matches!(self.errno(), Some(Errno::EINVAL | Errno::ENOENT))
            }
            _ => false,
        }
    }
}

/// In the order in which they began.
#[derive(Default)]
pub struct Trail<'a>(pub Vec<&'a Step>);

impl<'a> Trail<'a> {
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &'a Step> + Clone + use<'a, '_> {
        self.0.iter().copied()
    }

    pub fn family(&self, of: &Step) -> impl DoubleEndedIterator<Item = &'a Step> + use<'a, '_> {
        let family = of.family;
        self.steps().filter(move |step| step.family == family)
    }

    pub fn last(&self, tool: Tool) -> Option<&'a Step> {
        self.steps().rfind(|step| step.is(tool))
    }

    /// Whether the plugin has gone on to nothing but questions since this step's family.
    pub fn ends_with(&self, step: &Step) -> bool {
        self.steps()
            .filter(|later| later.family > step.family)
            .all(|later| later.is(Tool::Query) || later.is(Tool::Probe))
    }

    fn parent(&self, of: &Step) -> Option<&'a Step> {
        let at = self.0.binary_search_by_key(&of.parent?, |step| step.id).ok()?;
        Some(self.0[at])
    }

    /// The failures that the plugin did not get past.
    pub fn faults(&self) -> Vec<&'a Step> {
        let progress = self
            .steps()
            .rfind(|step| step.attached() || (step.is(Tool::Format) && step.succeeded()));
        let is_overcome = |step: &Step| {
            let is_retried = |later: &Step| {
                later.id > step.id
                    && later.succeeded()
                    && later.name() == step.name()
                    && later.action.operands().last() == step.action.operands().last()
                    && later.syscall().map(|s| s.effect) == step.syscall().map(|s| s.effect)
            };
            // In a damaged recording, parents can form a ring.
            let mut above = std::iter::successors(self.parent(step), |step| self.parent(step))
                .take(self.0.len());
            progress.is_some_and(|progress| step.end() <= Some(progress.began))
                || self.steps().any(is_retried)
                || above.any(|parent| {
                    parent.syscall().is_none()
                        && (parent.succeeded() || (parent.failed() && parent.is_answer()))
                })
        };
        // umount(8) fails when the syscall answers that nothing is mounted.
        let passes_on_answer = |step: &Step| {
            let mut failures =
                self.family(step).filter(|own| own.failed() && own.syscall().is_some()).peekable();
            step.is(Tool::Unmount)
                && (step.output.contains("not mounted")
                    || (failures.peek().is_some() && failures.all(Step::is_answer)))
        };
        let is_fault = |step: &&Step| {
            step.failed() && !step.is_answer() && !passes_on_answer(step) && !is_overcome(step)
        };
        self.steps().filter(is_fault).collect()
    }

    /// The running steps that the plugin may be waiting for. A daemon whose mount is there is not.
    pub fn blocking(&self) -> impl DoubleEndedIterator<Item = &'a Step> + use<'a, '_> {
        let attached = self.steps().rfind(|step| step.attached());
        let is_daemon = move |step: &Step| {
            let started_before = attached.is_some_and(|attached| step.id < attached.id);
            started_before
                && step.syscall().is_none()
                && !self.steps().any(|later| {
                    later.parent == Some(step.id)
                        && later.ended.is_none()
                        && later.syscall().is_some()
                })
        };
        self.steps().filter(move |step| step.ended.is_none() && !is_daemon(step))
    }

    /// The last that was used comes first.
    pub fn devices(&self) -> impl Iterator<Item = (&'a str, &'a Step)> + use<'a, '_> {
        self.steps().rev().flat_map(|step| step.action.devices().map(move |device| (device, step)))
    }
}
