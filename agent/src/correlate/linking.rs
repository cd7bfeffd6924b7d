//! Whose step is it? Ancestry gives the plugin but not the call, so a step is linked by the path
//! that it names, then by its device, then by what it shares with the request or the reply, and
//! last by there being no other call.

use std::collections::BTreeSet;
use std::time::Duration;

use super::steps::Family;
use super::work::{Phase, Work, WorkId};
use super::{Engine, Output};
use crate::diagnose::{Case, KernelLine, Step, Trail};
use crate::model::csi::Outcome;
use crate::model::facts::Facts;
use crate::model::layout;
use crate::model::loss::Loss;
use crate::model::observation::{StepBegan, StepEnded, StepId};
use crate::model::step::{Action, STORAGE_HELPERS, Tool, known_filesystem};
use crate::model::time::Moment;
use crate::model::words::{self, mentions};

const MAX_FAMILIES: usize = 64;
const MAX_SUSPECTS: usize = 16;
const MAX_CASE_LINES: usize = 24;
/// A line's time is only an upper bound of when it was logged.
const LOG_SLACK: Duration = Duration::from_millis(100);
/// A plugin that goes on alone starts its next step well within this.
const NEXT_STEP: Duration = Duration::from_millis(300);

/// The paths that a step names, its target first.
pub fn paths(action: &Action) -> Vec<&str> {
    let whole = action.operands().filter(|operand| operand.starts_with('/'));
    let in_commands = action
        .args()
        .iter()
        .filter(|arg| arg.contains([' ', '=']))
        .flat_map(|arg| words::paths(arg));
    let mut paths: Vec<&str> = in_commands.chain(whole).collect();
    paths.reverse();
    paths
}

fn is_storage_step(action: &Action) -> bool {
    action.syscall().is_some()
        || action.name().split('.').next().is_some_and(|stem| STORAGE_HELPERS.contains(&stem))
}

impl Engine {
    pub(super) fn active_works(&self, wanted: impl Fn(&Work) -> bool) -> Vec<WorkId> {
        self.works.active().filter(|work| wanted(work)).map(|work| work.id).collect()
    }

    pub(super) fn trail(&self, id: WorkId) -> Trail<'_> {
        let families = self.works.get(id).into_iter().flat_map(|work| &work.families);
        let mut steps: Vec<&Step> =
            families.flat_map(|family| self.steps.members(*family)).collect();
        steps.sort_by_key(|step| step.id);
        Trail(steps)
    }

    pub(super) fn concerns_step(&self, step: &StepBegan) -> bool {
        let may_be_linked = step.plugin.is_some()
            || step.action.devices().next().is_some()
            || step.action.syscall().is_some_and(|call| call.is_network());
        let is_at_known_place =
            |path: &str| layout::is_in_volume(path) || self.works.settled_at(path).is_some();
        step.parent.is_some_and(|parent| self.steps.get(parent).is_some())
            || (self.works.any_active() && (may_be_linked || self.work_by_path(step).is_some()))
            || self.target_of(&step.action).is_some_and(is_at_known_place)
    }

    /// The place that a mount or unmount acts on.
    pub(super) fn target_of<'a>(&self, action: &'a Action) -> Option<&'a str> {
        match action {
            Action::Syscall(syscall) => Some(&*syscall.target).filter(|target| !target.is_empty()),
            Action::Exec { .. } if matches!(action.tool(), Some(Tool::Mount | Tool::Unmount)) => {
                paths(action).into_iter().next()
            }
            Action::Exec { .. } => None,
        }
    }

    fn work_by_path(&self, step: &StepBegan) -> Option<WorkId> {
        let unmounts = step.action.unmounts();
        // A bind's source is the volume of another call, or is taken by a container runtime.
        let named =
            self.target_of(&step.action).map_or_else(|| paths(&step.action), |target| vec![target]);
        let mut places = named.into_iter().flat_map(layout::ancestors);
        places.find_map(|place| {
            let fitting = self
                .works
                .active_at(place)
                .max_by_key(|work| (work.operation.unmounts() == unmounts, work.id));
            fitting.map(|work| work.id)
        })
    }

    fn suspects(&self, step: &StepBegan) -> Vec<WorkId> {
        let is_its_plugins = |work: &&Work| {
            step.plugin.is_some() && work.plugin_process.map(|own| own.id) == step.plugin
        };
        let own: Vec<&Work> =
            self.works.active().filter(is_its_plugins).take(MAX_SUSPECTS + 1).collect();
        // A work whose caller has left is stuck on something, unless that has just ended.
        let is_stirring = |work: &&&Work| {
            let just_ended = |step: &Step| step.end().is_some_and(|end| self.now - end < NEXT_STEP);
            work.phase == Phase::Open
                || own.len() == 1
                || self.trail(work.id).steps().any(just_ended)
        };
        own.iter()
            .filter(|_| own.len() <= MAX_SUSPECTS)
            .filter(is_stirring)
            .map(|work| work.id)
            .collect()
    }

    pub(super) fn step_began(&mut self, at: Moment, step: StepBegan) {
        if let Some(target) = step.action.syscall().map(|syscall| &*syscall.target) {
            self.outdate_reviews(target);
        }
        if let Some(target) =
            self.target_of(&step.action).filter(|_| step.plugin.is_some() && step.action.unmounts())
        {
            self.recognise_unmount(target);
        }
        let family =
            step.parent.and_then(|parent| self.steps.get(parent)).map(|parent| parent.family);
        let owner = family
            .and_then(|family| self.steps.family(family)?.owner)
            .and_then(|owner| self.works.get(owner));
        let owner = owner.map(|work| (work.id, work.is_active()));
        let linked = self.work_by_path(&step).or_else(|| {
            owner.is_none_or(|(_, active)| !active).then(|| self.begin_uncalled(at, &step))?
        });
        // A helper that outlives its call, such as a shell that takes orders, works for later ones too.
        let kin = family.filter(|family| match (owner, linked) {
            (Some((owner, active)), linked) => linked.map_or(active, |linked| linked == owner),
            (None, linked) => linked
                .and_then(|work| self.works.get(work))
                .is_none_or(|work| *family >= work.first_step),
        });
        let suspects = if kin.or(linked.and(Some(step.step))).is_some() {
            Vec::new()
        } else {
            self.suspects(&step)
        };
        match (self.steps.add(at, step, kin, suspects), linked) {
            (Some(family), Some(work)) => self.claim(work, family, false),
            (Some(_), None) => {}
            (None, _) => {
                self.last_loss = Some(self.now);
                self.outputs.push(Output::Lost(Loss::Table));
            }
        }
    }

    pub(super) fn step_ended(&mut self, at: Moment, ended: StepEnded) {
        let id = ended.step;
        self.steps.end(at, ended);
        let Some(step) = self.steps.get(id) else { return };
        let family = self.steps.family(step.family);
        let work =
            family.and_then(|family| self.works.get(family.owner.or(family.sole_suspect())?));
        if self.is_watched {
            let activity = self.step_activity(step, work);
            self.outputs.push(Output::Activity(activity.into()));
        }
        // Unmounted by hand: what is known of the place has to be checked.
        let unmounted = step
            .syscall()
            .filter(|_| step.unmounts() && step.succeeded())
            .and_then(|call| self.works.settled_at(&call.target));
        let (unmounted, work) = (
            unmounted.filter(|settled| settled.is_judged).map(|settled| settled.id),
            work.map(|work| work.id),
        );
        let is_query = step.is(Tool::Query);
        unmounted.into_iter().for_each(|settled| self.look_at(settled, at + NEXT_STEP));
        match work.and_then(|work| self.works.get(work)) {
            Some(work) if work.phase == Phase::Abandoned => {
                // Not while it polls, which would be a survey for every look it takes.
                if !is_query {
                    self.look_at(work.id, at + NEXT_STEP);
                }
            }
            Some(work) if work.is_active() && work.method.is_empty() => {
                self.uncalled_step_ended(at, work.id)
            }
            _ => {}
        }
    }

    fn claim(&mut self, id: WorkId, family: StepId, by_timing: bool) {
        if !self.steps.claim(family, id, by_timing) {
            return;
        }
        let Some(work) = self.works.get_mut(id) else { return };
        work.families.insert(work.families.partition_point(|own| *own < family), family);
        if work.families.len() > MAX_FAMILIES {
            // Of a plugin that loops, the start and the latest rounds are kept.
            let is_over =
                |family: &StepId| self.steps.members(*family).all(|step| step.ended.is_some());
            let middle = work.families.iter().skip(MAX_FAMILIES / 4).position(is_over).unwrap_or(0);
            self.steps.release(&[work.families.remove(MAX_FAMILIES / 4 + middle)]);
        }
    }

    /// The unclaimed families that could be this work's.
    pub(super) fn candidates(&self, work: &Work) -> Vec<StepId> {
        let is_elsewhere = |path: &&str| {
            let is_own = |own: &String| {
                !own.is_empty()
                    && layout::is_at_or_below(layout::within_root(path), layout::within_root(own))
            };
            layout::is_in_volume(path)
                && ![&work.request.path, &work.request.staging].into_iter().any(is_own)
        };
        let fits = |(id, family): &(StepId, &Family)| {
            let Some(first) = self.steps.get(*id) else { return false };
            let by_plugin = family.plugin.is_some()
                && family.plugin == work.plugin_process.map(|process| process.id);
            let by_proxy = family.plugin.is_none()
                && is_storage_step(&first.action)
                && !work.method.is_empty();
            (by_plugin || by_proxy)
                && work.ended.is_none_or(|ended| first.began <= ended)
                && !self.steps.members(*id).any(|step| paths(&step.action).iter().any(is_elsewhere))
        };
        self.steps.unclaimed_since(work.first_step).filter(fits).map(|(id, _)| id).collect()
    }

    /// Links what can be linked by now. `facts` tell which paths are links to one device.
    pub(super) fn gather(&mut self, id: WorkId, facts: Option<&Facts>) {
        let real = |path: &str| {
            let block = facts.and_then(|facts| {
                facts.devices.iter().find(|device| device.path == path)?.block.as_ref()
            });
            block
                .filter(|block| !block.name.is_empty())
                .map_or(path.to_owned(), |block| format!("/dev/{}", block.name))
        };
        let Some(mut candidates) = self.works.get(id).map(|work| self.candidates(work)) else {
            return;
        };
        // One link can give the device for the next.
        while let Some(work) = self.works.get(id).filter(|_| !candidates.is_empty()) {
            let trail = self.trail(id);
            let used: BTreeSet<String> = trail
                .devices()
                .filter(|(_, step)| !step.by_timing)
                .map(|(path, _)| real(path))
                .collect();
            let named: BTreeSet<String> =
                Case::named_devices(&work.request, "").map(real).collect();
            let devices_of = |family| {
                self.steps.members(family).flat_map(|step| step.action.devices()).map(real)
            };
            let (mut won, mut tied) = (Vec::new(), Vec::new());
            for family in candidates.iter().copied() {
                let own = self.likeness(work, family);
                if devices_of(family).any(|device| used.contains(&device)) {
                    won.push(family);
                } else if own > 0 {
                    match self
                        .rivals(work, family)
                        .map(|rival| self.likeness(rival, family))
                        .max()
                        .unwrap_or(0)
                    {
                        rival if rival == own => tied.push(family),
                        rival
                            if rival < own
                                && self
                                    .steps
                                    .family(family)
                                    .is_some_and(|family| !family.is_contested) =>
                        {
                            won.push(family)
                        }
                        _ => {}
                    }
                } else if devices_of(family).any(|device| named.contains(&device))
                    && self.rivals(work, family).all(|rival| self.likeness(rival, family) == 0)
                {
                    won.push(family);
                }
            }
            tied.into_iter().for_each(|family| self.steps.contest(family));
            if won.is_empty() {
                break;
            }
            candidates.retain(|family| !won.contains(family));
            won.into_iter().for_each(|family| self.claim(id, family, false));
        }
        if facts.is_some() {
            let used: BTreeSet<String> = self
                .trail(id)
                .devices()
                .filter(|(_, step)| !step.by_timing)
                .map(|(path, _)| real(path))
                .collect();
            let is_for_another = |family: &StepId| {
                let is_shared =
                    self.steps.family(*family).is_some_and(|family| family.suspects.len() > 1);
                is_shared
                    && !used.is_empty()
                    && self
                        .steps
                        .members(*family)
                        .any(|step| step.action.devices().next().is_some())
            };
            let others: Vec<StepId> =
                candidates.extract_if(.., |family| is_for_another(family)).collect();
            others.into_iter().for_each(|family| self.steps.acquit(family, id));
            candidates.retain(|family| {
                self.steps.family(*family).is_some_and(|family| family.sole_suspect() == Some(id))
            });
            candidates.into_iter().for_each(|family| self.claim(id, family, true));
        }
    }

    /// With those that only timing would give it, for decisions that cannot wait for a survey.
    pub(super) fn likely_trail(&self, id: WorkId) -> Trail<'_> {
        let mut trail = self.trail(id);
        let candidates = self.works.get(id).map(|work| self.candidates(work)).unwrap_or_default();
        let by_timing = candidates.into_iter().filter(|family| {
            self.steps.family(*family).is_some_and(|family| family.sole_suspect() == Some(id))
        });
        trail.0.extend(by_timing.flat_map(|family| self.steps.members(family)));
        trail.0.sort_by_key(|step| step.id);
        trail
    }

    fn rivals(&self, work: &Work, family: StepId) -> impl Iterator<Item = &Work> {
        let began = self.steps.get(family).map(|first| first.began);
        let (id, plugin) = (work.id, work.plugin);
        let was_at_work = move |rival: &&Work| {
            rival.id != id
                && rival.plugin == plugin
                && rival.first_step <= family
                && rival.ended.is_none_or(|ended| Some(ended) >= began)
        };
        self.works.active().chain(self.works.recent()).filter(was_at_work)
    }

    /// The length of the longest thing that a family has in common with a work's request or reply.
    fn likeness(&self, work: &Work, family: StepId) -> usize {
        let Some(first) = self.steps.get(family) else { return 0 };
        let request = &work.request;
        // Words such as "ext4" or "true" are in many a request and many a command line.
        let is_telling = |clue: &&str| {
            clue.contains(|c: char| c.is_ascii_digit() || "/.-".contains(c))
                && known_filesystem(clue).is_none()
        };
        let clues = request.clues.iter().map(|clue| &**clue).filter(is_telling);
        let own = [&request.volume_id, &request.staging]
            .map(String::as_str)
            .into_iter()
            .filter(|own| own.len() >= 3);
        let in_request = clues.chain(own).filter(|clue| {
            self.steps
                .members(family)
                .any(|step| step.action.operands().any(|operand| mentions(operand, clue)))
        });
        let message = work.outcome.as_ref().map_or("", Outcome::message);
        let in_reply = self
            .steps
            .members(family)
            .flat_map(|step| step.action.devices())
            .filter(|device| mentions(message, device));
        let quoted = first
            .output
            .lines()
            .map(str::trim)
            .filter(|line| first.failed() && line.len() >= 16 && message.contains(line));
        // Many volumes can fail with the same words, so those count least.
        let quoted = quoted
            .map(|_| 1)
            .filter(|_| self.steps.family(family).is_some_and(|family| family.plugin.is_some()));
        in_request.chain(in_reply).map(str::len).chain(quoted).max().unwrap_or(0)
    }

    /// The kernel's lines that name the work's device or server, or came from one of its syscalls.
    pub(super) fn lines_of(&self, work: &Work, trail: &Trail, facts: &Facts) -> Vec<&KernelLine> {
        let block =
            |path: &str| facts.devices.iter().find(|device| device.path == path)?.block.as_ref();
        let devices = trail
            .devices()
            .map(|(path, _)| block(path).map_or(layout::file_name(path), |block| &block.name));
        let servers = trail.steps().filter_map(|step| step.syscall()?.server());
        let names: BTreeSet<&str> = devices.chain(servers).collect();
        let came_from = |line: &KernelLine, step: &Step| {
            let Some(syscall) = step.syscall().filter(|_| step.failed() || step.ended.is_none())
            else {
                return false;
            };
            let Some((speaker, _)) = line.text.split_once(": ") else { return false };
            let is_in_time =
                line.at >= step.began && step.end().is_none_or(|end| line.at <= end + LOG_SLACK);
            // "ext4: …" names no device; "EXT4-fs (sdb): …" is about another.
            let stem = syscall.fstype.split('.').next().unwrap_or_default().trim_end_matches('4');
            let is_its_filesystem = !stem.is_empty()
                && speaker.to_lowercase().starts_with(stem)
                && !speaker.contains('(');
            let quoted = line.text.split('\'').nth(1);
            is_in_time
                && is_its_filesystem
                && quoted.is_none_or(|quoted| {
                    mentions(&syscall.options, quoted) || *syscall.source == *quoted
                })
        };
        let is_its = |line: &&KernelLine| {
            line.at >= work.began
                && work.ended.is_none_or(|ended| line.at <= ended + LOG_SLACK)
                && (names.iter().any(|name| mentions(&line.text, name))
                    || trail.steps().any(|step| came_from(line, step)))
        };
        let mut lines: Vec<&KernelLine> = self.steps.lines.iter().filter(is_its).collect();
        if lines.len() > MAX_CASE_LINES {
            lines.drain(MAX_CASE_LINES / 2..lines.len() - MAX_CASE_LINES / 2);
        }
        lines
    }
}
