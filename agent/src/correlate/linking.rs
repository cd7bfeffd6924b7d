//! Whose step is it, if it names no call's path? It is linked by its device, then by what it shares
//! with the request or the reply, and last by there being no other call.

use std::collections::BTreeSet;

use super::Engine;
use super::arrivals::paths;
use super::steps::Family;
use super::work::{Work, WorkId};
use crate::diagnose::{Case, Trail};
use crate::model::csi::Outcome;
use crate::model::facts::Facts;
use crate::model::layout;
use crate::model::observation::StepId;
use crate::model::step::{Action, STORAGE_HELPERS, known_filesystem};
use crate::model::words::mentions;

fn is_storage_step(action: &Action) -> bool {
    action.syscall().is_some()
        || action.name().split('.').next().is_some_and(|stem| STORAGE_HELPERS.contains(&stem))
}

impl Engine {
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
        let real = |path: &str| facts.map_or(path.to_owned(), |facts| facts.real_path(path));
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
}
