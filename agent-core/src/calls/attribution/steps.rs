//! The steps of one operation, and which of them went wrong.

use linux_errnos::x86_64::Errno;

use crate::evidence::tools::{Role, Tool};
use crate::evidence::{Evidence, Sign, Signal};
use crate::input::orchestrator;
use crate::input::step::{Ending, Link, Step};

/// In the order in which they began.
#[derive(Clone, Default)]
pub struct Steps<'a>(Vec<&'a Step>);

impl<'a> FromIterator<&'a Step> for Steps<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Step>>(steps: I) -> Self {
        let mut steps = Vec::from_iter(steps);
        steps.sort_by_key(|step| step.id);
        Self(steps)
    }
}

impl<'a> Steps<'a> {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &'a Step> + Clone + use<'a, '_> {
        self.0.iter().copied()
    }

    pub fn group(&self, of: &Step) -> impl DoubleEndedIterator<Item = &'a Step> + use<'a, '_> {
        let group = of.group;
        self.iter().filter(move |step| step.group == group)
    }

    pub fn last(&self, role: Role) -> Option<&'a Step> {
        self.iter().rfind(|step| step.is(role))
    }

    /// The last that was used comes first.
    pub fn devices(&self) -> impl Iterator<Item = (&'a str, &'a Step)> + use<'a, '_> {
        self.iter().rev().flat_map(|step| step.action.devices().map(move |path| (path, step)))
    }

    pub fn children(&self, of: &Step) -> impl DoubleEndedIterator<Item = &'a Step> + use<'a, '_> {
        let parent = Some(of.id);
        self.iter().filter(move |step| step.parent == parent)
    }

    fn ancestors(&self, of: &Step) -> impl Iterator<Item = &'a Step> + use<'a, '_> {
        let parent = |step: &Step| {
            let at = self.0.binary_search_by_key(&step.parent?, |step| step.id).ok()?;
            Some(self.0[at])
        };
        std::iter::successors(parent(of), move |step| parent(step))
    }

    /// The steps of later groups, but for wrappers and for what a query or a clean-up starts.
    fn after(&self, step: &Step) -> impl Iterator<Item = &'a Step> + use<'a, '_> {
        let is_aside = |own: &Step| {
            let lists_sessions =
                own.is(Role::Connect) && Tool::of(own.name()).asks(own.action.args());
            own.is(Role::Query) || own.is(Role::CleanUp) || own.unmounts() || lists_sessions
        };
        let group = step.group;
        self.iter().filter(move |later| {
            later.group > group
                && !later.is(Role::Wrapper)
                && !is_aside(later)
                && !self.ancestors(later).any(is_aside)
        })
    }

    /// Whether the plugin has only looked at the device and cleaned up since this step's group.
    pub fn ends_with(&self, step: &Step) -> bool {
        let is_dry_run = |own: &Step| own.is(Role::Check) && (!own.failed() || self.is_answer(own));
        self.after(step).all(|later| later.is(Role::Probe) || is_dry_run(later))
    }

    /// Whether a step's way of failing is only an answer, its own or that of what it ran.
    fn is_answer(&self, step: &Step) -> bool {
        let Some(code) = step.exit_code() else {
            // The syscall's answer when nothing is mounted.
            return step.unmounts()
                && step.syscall().is_some()
                && matches!(step.errno(), Some(Errno::EINVAL | Errno::ENOENT));
        };
        let passed_on =
            self.children(step).next_back().filter(|last| last.failed() && self.is_answer(last));
        Tool::of(step.name()).is_answer(step.action.args(), code)
            || (step.is(Role::Unmount)
                && (step.output.has(Sign::NotMounted) || passed_on.is_some()))
            || (step.is(Role::Wrapper)
                && passed_on.is_some_and(|last| last.exit_code() == Some(code)))
    }

    /// The failures that are no answers, and that no later success has made good.
    pub fn failures(&self) -> Vec<&'a Step> {
        let progress = self
            .iter()
            .rfind(|step| step.attached() || (step.is(Role::Format) && step.succeeded()));
        let is_made_good = |step: &Step| {
            let is_retry = |later: &Step| {
                later.id > step.id
                    && later.succeeded()
                    && later.name() == step.name()
                    && later.action.operands().last() == step.action.operands().last()
                    && later.syscall().map(|own| own.effect) == step.syscall().map(|own| own.effect)
            };
            let went_well =
                |above: &Step| above.role.is_some() && (above.succeeded() || self.is_answer(above));
            progress.is_some_and(|progress| step.end() <= Some(progress.began))
                || self.iter().any(is_retry)
                || self.ancestors(step).any(went_well)
        };
        self.iter()
            .filter(|step| step.failed() && !self.is_answer(step) && !is_made_good(step))
            .collect()
    }

    /// Whether a step's group mounts something other than a volume, such as configfs.
    pub fn mounts_no_volume(&self, step: &Step) -> bool {
        let may_be_volumes = |own: &Step| {
            own.link == Some(Link::Path)
                || own.action.target().and_then(orchestrator::parse).is_some()
                || own.action.devices().next().is_some()
                || own
                    .syscall()
                    .is_some_and(|it| it.is_network() || crate::filesystems::is_fuse(&it.fstype))
        };
        self.group(step).any(|own| own.syscall().is_some() && own.mounts())
            && self.group(step).any(|own| own.action.target().is_some())
            && !self.group(step).any(may_be_volumes)
    }

    /// The failure that ended the operation, as deep in its group as is known. A failure that the
    /// plugin went on past is that only if it is the operation's main step, or the error quotes it.
    pub fn fault(&self, is_unmount: bool, error: &Evidence) -> Option<&'a Step> {
        let is_main = |step: &Step| match is_unmount {
            true => step.unmounts(),
            false if step.mounts() => !self.mounts_no_volume(step),
            false => step.is(Role::Format) || step.is(Role::Resize),
        };
        let is_cited = |step: &Step| {
            let code = step.exit_code().map(Signal::ExitStatus);
            step.is_quoted_in(error) || code.is_some_and(|code| error.signals.contains(&code))
        };
        let is_grave = |step: &Step| is_main(step) || step.ending() == Some(Ending::OomKilled);
        let mut failures = self.failures();
        // After a login that failed, a plugin may still look for the device in vain, or go on with its records.
        let is_in_vain = |later: &Step| match later.role {
            Some(Role::Probe) => later.failed(),
            Some(Role::Connect) => later.failed() || !later.makes_session(),
            _ => false,
        };
        let is_last =
            |step: &Step| self.after(step).all(|later| step.is(Role::Connect) && is_in_vain(later));
        // What a plugin undoes after a failure to mount is not why it failed.
        let is_aftermath =
            |step: &Step| !is_unmount && step.is(Role::CleanUp) && !step.is_quoted_in(error);
        failures.retain(|step| {
            !is_aftermath(step) && !self.children(step).next_back().is_some_and(is_aftermath)
        });
        // Plugins go on after a side step that fails, and may then fail for a reason of their own.
        let is_side_step = |step: &Step| {
            let is_plain = matches!(step.role, Some(Role::Other | Role::Wrapper))
                && !Tool::of(step.name()).serves_fuse
                && step.action.devices().next().is_none();
            is_plain || self.mounts_no_volume(step)
        };
        let was_passed = |step: &Step| {
            let is_own = |sign: Sign| {
                sign.is_beyond_the_node() && self.group(step).all(|own| !own.output.has(sign))
            };
            error.signs().any(is_own) && self.group(step).all(is_side_step)
        };
        failures.retain(|step| {
            is_grave(step) || is_cited(step) || (is_last(step) && !was_passed(step))
        });
        let is_clean_up = |step: &Step| step.unmounts() || step.is(Role::CleanUp);
        // iscsiadm finds no record to work on once a discovery has failed.
        let is_consequence =
            |step: &Step| step.name() == "iscsiadm" && step.exit_code() == Some(21);
        let rank = |step: &&&Step| {
            (
                is_grave(step),
                !is_clean_up(step),
                !self.group(step).any(is_consequence),
                is_cited(step),
                step.group,
            )
        };
        let group = failures.iter().max_by_key(rank)?.group;
        failures.retain(|step| step.group == group);
        let has_failed_child = |step: &Step| {
            failures.iter().any(|own| self.ancestors(own).any(|above| above.id == step.id))
        };
        // A script may try to mount first, and turn to mkfs when that fails.
        let leaves = failures.iter().copied().filter(|step| !has_failed_child(step));
        leaves.max_by_key(|step| (is_grave(step) || step.exit_code() == Some(127), step.id))
    }

    /// The running steps that the plugin may be waiting for. A daemon whose mount is there is not.
    pub fn blocking(&self) -> impl DoubleEndedIterator<Item = &'a Step> + use<'a, '_> {
        let attached = self.iter().rfind(|step| step.attached());
        let is_daemon = move |step: &Step| {
            let is_in_syscall =
                || self.children(step).any(|own| own.ended.is_none() && own.syscall().is_some());
            attached.is_some_and(|attached| step.id < attached.id)
                && step.syscall().is_none()
                && !is_in_syscall()
        };
        self.iter().filter(move |step| step.ended.is_none() && !is_daemon(step))
    }
}
