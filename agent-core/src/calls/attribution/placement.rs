//! Decides whether a group of steps that names no call's path is one operation's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::groups::{StepGroup, StepGroups};
use super::workers::Workers;
use crate::csi::Request;
use crate::evidence::Evidence;
use crate::evidence::tools::Role;
use crate::filesystems::{is_network_filesystem, known_filesystem};
use crate::ids::{Owner, PluginId, ProcessId, StepId, Worker};
use crate::input::facts::Facts;
use crate::input::orchestrator::{self, place};
use crate::input::step::{Link, Step};
use crate::paths::{is_at_or_below, is_device};
use crate::time::Moment;
use crate::words::mentions;

/// What is known of an operation or a call for which steps may be run.
#[derive(Default)]
pub struct Claimant {
    pub request: Arc<Request>,
    pub plugin: Option<PluginId>,
    pub process: Option<ProcessId>,
    /// No step with a lower id can be its own.
    pub first_step: StepId,
    pub groups: Vec<StepId>,
    /// The first that named it.
    pub worker: Option<Worker>,
    pub abandoned: Option<Moment>,
    pub ended: Option<Moment>,
    /// Some group has it among its candidates.
    pub is_candidate: bool,
}

impl Claimant {
    pub fn name(&self) -> &str {
        if self.request.volume_id.is_empty() { &self.request.path } else { &self.request.volume_id }
    }

    /// The length of the longest name that a step shares with the request.
    fn match_score(&self, step: &Step) -> usize {
        // Words such as "ext4" or "true" are in many a request and many a command line.
        let is_telling = |clue: &&str| {
            clue.contains(|c: char| c.is_ascii_digit() || "/.-".contains(c))
                && known_filesystem(clue).is_none()
        };
        let Request { volume_id, staging, clues, .. } = &*self.request;
        let own = [volume_id, staging].into_iter().map(String::as_str).filter(|own| own.len() >= 3);
        let names = clues.iter().map(|clue| &**clue).filter(is_telling).chain(own);
        let shared = names.filter(|name| step.action.operands().any(|own| mentions(own, name)));
        shared.map(str::len).max().unwrap_or(0)
    }
}

/// Compares the group's newest step with its candidates' requests.
pub fn update_best_match(group: &mut StepGroup, claimants: &BTreeMap<Owner, Claimant>) {
    let (Some(step), (best, owners)) = (group.steps.last(), &mut group.best_match) else { return };
    for owner in &group.candidates {
        let score = claimants.get(owner).map_or(0, |claimant| claimant.match_score(step));
        if score > *best {
            (*best, *owners) = (score, vec![*owner]);
        } else if score == *best && score > 0 && !owners.contains(owner) {
            owners.push(*owner);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Linked(Link),
    /// Nothing ties it to the operation, but no other call can have run it.
    Timing,
    /// It may be the operation's, or another's.
    Unplaced,
    Elsewhere,
}

/// Places groups with respect to one operation.
pub struct Placer<'a> {
    owner: Owner,
    own: &'a Claimant,
    claimants: &'a BTreeMap<Owner, Claimant>,
    groups: &'a StepGroups,
    workers: &'a Workers,
    error: &'a Evidence,
    facts: &'a Facts,
    /// The devices of the steps that are surely its own.
    used: BTreeSet<String>,
    /// The devices that its request or its error names.
    named: BTreeSet<String>,
}

impl<'a> Placer<'a> {
    pub fn new(
        owner: Owner,
        claimants: &'a BTreeMap<Owner, Claimant>,
        groups: &'a StepGroups,
        workers: &'a Workers,
        error: &'a Evidence,
        facts: &'a Facts,
    ) -> Option<Self> {
        let own = claimants.get(&owner)?;
        let linked = own.groups.iter().filter_map(|id| groups.get(*id));
        let sure = linked.filter(|group| group.first().is_surely_the_calls());
        let mounted = facts
            .for_caller
            .iter()
            .flatten()
            .map(|mount| &*mount.device)
            .filter(|path| !path.is_empty());
        let used = sure
            .flat_map(StepGroup::devices)
            .chain(mounted)
            .map(|path| facts.real_path(path))
            .collect();
        let requested = own.request.clues.iter().map(|clue| &**clue).filter(|clue| is_device(clue));
        let named = requested.chain(error.devices()).map(|path| facts.real_path(path)).collect();
        Some(Self { owner, own, claimants, groups, workers, error, facts, used, named })
    }

    pub fn owned(&self) -> impl Iterator<Item = &'a StepGroup> + use<'a, '_> {
        self.own.groups.iter().filter_map(|id| self.groups.get(*id))
    }

    /// Every group without an owner that began while the operation was open.
    pub fn all(&self) -> impl Iterator<Item = (&'a StepGroup, Placement)> + use<'a, '_> {
        let in_time =
            |group: &&StepGroup| self.own.ended.is_none_or(|end| group.first().began <= end);
        self.groups
            .unowned_since(self.own.first_step)
            .take_while(in_time)
            .map(|group| (group, self.place(group)))
    }

    pub fn links(&self) -> Vec<(StepId, Link)> {
        let (mut links, mut quoted) = (Vec::new(), Vec::new());
        let is_quoted =
            |group: &StepGroup| group.steps.iter().any(|step| step.is_quoted_in(self.error));
        for (group, placement) in self.all() {
            match placement {
                Placement::Linked(link) => links.push((group.first().id, link)),
                Placement::Timing | Placement::Unplaced if is_quoted(group) => {
                    quoted.push((group.first().id, Link::Quote))
                }
                _ => {}
            }
        }
        // Many volumes can fail with the same words, so a quote counts only if it fits one group.
        if links.is_empty() && quoted.len() == 1 && !self.owned().any(is_quoted) {
            quoted
        } else {
            links
        }
    }

    /// The groups that are seen to work on another device than the operation's.
    pub fn on_other_devices(&self) -> Vec<StepId> {
        let is_looked_up =
            |group: &StepGroup| group.devices().all(|path| self.facts.device(path).is_some());
        let others = self
            .all()
            .filter(|(group, placement)| *placement == Placement::Elsewhere && is_looked_up(group));
        others
            .filter(|(group, _)| self.uses_other_device(group))
            .map(|(group, _)| group.first().id)
            .collect()
    }

    fn place(&self, group: &StepGroup) -> Placement {
        let uses_one_of = |devices: &BTreeSet<String>| {
            !devices.is_empty()
                && group.devices().any(|path| devices.contains(&self.facts.real_path(path)))
        };
        let is_candidate = group.candidates.contains(&self.owner);
        if group.plugin.is_none() {
            // The plugin has a service of the node mount for it, and that looks at the device first.
            let namespace = group.first().process.mount_namespace;
            let is_beside = |own: &StepGroup| {
                own.plugin.is_none() && own.first().process.mount_namespace == namespace
            };
            let is_asked_for = self.owned().any(is_beside) && uses_one_of(&self.used);
            return if is_asked_for && !self.names_other_volume(group) {
                Placement::Linked(Link::Device)
            } else {
                Placement::Elsewhere
            };
        }
        if !(is_candidate || group.plugin == self.own.process) || self.names_other_volume(group) {
            return Placement::Elsewhere;
        }
        let best = &group.best_match.1;
        match self.by_worker(group) {
            Some((owner, _)) if owner != self.owner => Placement::Elsewhere,
            Some(_) if self.uses_other_device(group) => Placement::Unplaced,
            Some((_, link)) if link == Link::Goroutine || !uses_one_of(&self.used) => {
                Placement::Linked(link)
            }
            _ if uses_one_of(&self.used) => Placement::Linked(Link::Device),
            _ if best[..] == [self.owner] => Placement::Linked(Link::Name),
            _ if !best.is_empty() && !best.contains(&self.owner) => Placement::Elsewhere,
            _ if best.is_empty() && uses_one_of(&self.named) => Placement::Linked(Link::Name),
            _ if !is_candidate || group.is_background || self.uses_other_device(group) => {
                Placement::Elsewhere
            }
            _ if self.is_stray_probe(group) => Placement::Unplaced,
            _ if group.candidates.len() == 1 && self.may_have_started(group) => Placement::Timing,
            _ => Placement::Unplaced,
        }
    }

    /// Plugins probe the node's disks in the background. A probe that nothing but timing ties to
    /// the call is taken for its own only if more work on that device follows, or the call fails.
    fn is_stray_probe(&self, group: &StepGroup) -> bool {
        let devices: Vec<String> = group.devices().map(|path| self.facts.real_path(path)).collect();
        let is_probe = |step: &Step| step.is(Role::Probe) || step.is(Role::Wrapper);
        if devices.is_empty() || group.end().is_none() || !group.steps.iter().all(is_probe) {
            return false;
        }
        let is_sequel = |later: &StepGroup| {
            !later.steps.iter().all(is_probe)
                && later.devices().any(|path| devices.contains(&self.facts.real_path(path)))
        };
        let is_mounted_elsewhere = group
            .devices()
            .filter_map(|path| self.facts.device(path)?.block.as_ref())
            .any(|block| block.mounted_whole_at.iter().any(|path| !self.is_its_path(path)));
        let has_failed = !self.error.text.is_empty() || !self.error.signals.is_empty();
        let is_suspect = is_mounted_elsewhere
            || is_network_filesystem(&self.own.request.fs_type)
            || (self.own.ended.is_none() && !has_failed);
        is_suspect && !self.groups.unowned_since(group.first().id).any(is_sequel)
    }

    fn is_its_path(&self, named: &str) -> bool {
        let Request { path, staging, .. } = &*self.own.request;
        [path, staging]
            .iter()
            .any(|path| !path.is_empty() && is_at_or_below(place(named), place(path)))
    }

    fn by_worker(&self, group: &StepGroup) -> Option<(Owner, Link)> {
        let (began, end) = (group.first().began, group.end());
        // Whether the caller was still waiting when the group ended.
        let was_open = |owner| {
            self.claimants.get(&owner).is_some_and(|own: &Claimant| {
                match own.abandoned.or(own.ended) {
                    Some(left) => end.is_some_and(|end| end <= left),
                    None => true,
                }
            })
        };
        let (owner, link) = self.workers.owner(group.plugin.zip(group.worker)?, began, was_open)?;
        if link == Link::Goroutine {
            return Some((owner, link));
        }
        // A thread can take its next call before the reply to its last one is written. And when
        // a caller has left, nothing shows that its thread has moved on.
        let is_tied =
            |rival: &Owner| self.claimants.get(rival).is_some_and(|own| own.worker.is_some());
        let is_abandoned = self.claimants.get(&owner).is_some_and(|own| own.abandoned.is_some());
        let has_replied = owner == self.owner && end.is_none() && !self.error.text.is_empty();
        let is_still_its = match is_abandoned {
            true => was_open(owner) || group.candidates.iter().all(is_tied),
            false => was_open(owner) && !has_replied,
        };
        let has_moved_on = || self.starts_anew(owner, group) || self.names_rival(owner, group);
        (is_still_its && group.candidates.contains(&owner) && !has_moved_on())
            .then_some((owner, link))
    }

    /// Whether the group names the volume of another call, and not this one's.
    fn names_rival(&self, owner: Owner, group: &StepGroup) -> bool {
        let is_named = |owner: &Owner| {
            let id = self.claimants.get(owner).map_or("", |own| &own.request.volume_id);
            let mut operands = group.steps.iter().flat_map(|step| step.action.operands());
            !id.is_empty() && operands.any(|own| mentions(own, id))
        };
        group.best_match.1.iter().any(is_named) && !is_named(&owner)
    }

    /// Whether the group prepares a device or a filesystem, though the call has already mounted or
    /// unmounted.
    fn starts_anew(&self, owner: Owner, group: &StepGroup) -> bool {
        let first = group.first();
        let linked = self.claimants.get(&owner).into_iter().flat_map(|own| &own.groups);
        let mut steps = linked.filter_map(|id| self.groups.get(*id)).flat_map(|own| &own.steps);
        (matches!(first.role, Some(Role::Probe | Role::Format | Role::Check))
            || first.name() == "fsopen")
            && steps.any(|own| {
                own.id < first.id && (own.attached() || (own.unmounts() && own.succeeded()))
            })
    }

    /// If the call's own worker is known, another one's step is the call's only if the work was
    /// handed over: the call's worker has run nothing, and the other is no older goroutine.
    fn may_have_started(&self, group: &StepGroup) -> bool {
        let has_run_nothing = || self.owned().all(|linked| linked.worker != self.own.worker);
        match (self.own.worker, group.worker) {
            (Some(Worker::Goroutine(own)), Some(Worker::Goroutine(other))) => {
                other >= own && has_run_nothing()
            }
            (Some(own), Some(other)) => own == other || has_run_nothing(),
            _ => true,
        }
    }

    fn names_other_volume(&self, group: &StepGroup) -> bool {
        let mut named = group.steps.iter().flat_map(|step| step.action.paths());
        named.any(|named| orchestrator::parse(named).is_some() && !self.is_its_path(named))
    }

    /// A map, an array or a partition may be built on the operation's device, or under it.
    fn uses_other_device(&self, group: &StepGroup) -> bool {
        let is_stacked = |path: &str| {
            ["/dev/dm-", "/dev/mapper/", "/dev/md"].iter().any(|start| path.starts_with(start))
        };
        let is_part = |part: &str, disk: &str| {
            let number = part.strip_prefix(disk).unwrap_or("?");
            number.is_empty()
                || number.starts_with(['p', '-'])
                || (!disk.ends_with(char::is_numeric) && number.starts_with(char::is_numeric))
        };
        let is_related =
            |a: &str, b: &str| is_stacked(a) || is_stacked(b) || is_part(a, b) || is_part(b, a);
        // On some clouds the path in the request never exists.
        let exists = |path: &&String| {
            self.facts
                .devices
                .iter()
                .any(|own| own.block.is_some() && self.facts.real_path(&own.path) == **path)
        };
        let own: Vec<&String> = self.used.iter().chain(self.named.iter().filter(exists)).collect();
        let mut devices = group.devices().map(|path| self.facts.real_path(path)).peekable();
        !own.is_empty()
            && devices.peek().is_some()
            && devices.all(|path| own.iter().all(|own| !is_related(&path, own)))
    }
}
