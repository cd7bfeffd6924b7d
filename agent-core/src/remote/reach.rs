//! How far a fault goes: is it this volume, this node or this driver?

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fleet::{Fleet, Member, volume_key};
use crate::api;
use crate::input::survey::Release;
use crate::time::{format_duration, unix_seconds};
use crate::words::{counted, listed, some_of};

/// A plugin that is older than this when a fault begins is not new.
const RECENT_ROLLOUT: u64 = 24 * 3600;
const WAITS_FOR_OBJECTS: [&str; 3] = ["class_missing", "deletion_blocked", "source_not_ready"];
/// The API's clock and a node's are not the same.
pub(super) const SKEW: u64 = 5;

/// The failures of an event's driver that have its cause, or after a rollout any.
pub(super) struct Spread<'a> {
    fleet: &'a Fleet,
    event: &'a api::Event,
    driver: &'a str,
    volume: String,
    failing: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// How many other volumes fail for other causes, on the event's node and in all.
    unrelated: (usize, usize),
}

fn verb(count: usize, verb: &str) -> String {
    format!("{verb}{}", if count == 1 { "s" } else { "" })
}

impl<'a> Spread<'a> {
    pub fn of(fleet: &'a Fleet, event: &'a api::Event) -> Option<Self> {
        let names = event.volume.as_ref().filter(|names| !names.driver.is_empty())?;
        let mut spread = Self {
            fleet,
            event,
            driver: &names.driver,
            volume: volume_key(names),
            failing: BTreeMap::new(),
            unrelated: (0, 0),
        };
        let is_rollout = spread.rollout().is_some();
        for (node, volumes) in fleet.failing.get(&names.driver).into_iter().flatten() {
            for (volume, cause) in volumes {
                if is_rollout || *cause == event.cause || *volume == spread.volume {
                    spread.failing.entry(node).or_default().insert(volume);
                } else {
                    spread.unrelated = (
                        spread.unrelated.0 + usize::from(*node == event.node),
                        spread.unrelated.1 + 1,
                    );
                }
            }
        }
        Some(spread)
    }

    fn counts(&self, member: &Member) -> (usize, usize) {
        let tally = member.volumes.iter().find(|it| it.driver == self.driver);
        tally.map_or((0, 0), |it| (it.healthy, it.others))
    }

    /// With the event's own volume.
    fn failing_here(&self) -> usize {
        let volumes = self.failing.get(&*self.event.node);
        volumes.map_or(0, |volumes| volumes.iter().filter(|volume| **volume != self.volume).count())
            + 1
    }

    fn is_only_volume(&self) -> bool {
        self.failing.values().flatten().all(|volume| *volume == self.volume)
    }

    /// The plugin on the event's node, if it is new and has mounted nothing on any node.
    fn rollout(&self) -> Option<(&'a Release, &'a str)> {
        let here = self.fleet.driver_on(&self.event.node, self.driver)?;
        let (new, old, began) =
            (&here.release, here.replaced_image.as_ref()?, unix_seconds(&self.event.since)?);
        let has_worked = |member: &Member| {
            member.report.drivers.get(self.driver).is_some_and(|it| {
                (&it.release.image, &it.release.revision) == (&new.image, &new.revision)
                    && it.last_worked > it.release.since + 1
            })
        };
        // A plugin that is away has no pod yet when its volumes begin to wait for it.
        let is_just_before =
            (new.since.saturating_sub(SKEW * 12)..new.since + RECENT_ROLLOUT).contains(&began);
        (is_just_before && !self.fleet.nodes.values().any(has_worked)).then_some((new, old))
    }

    /// `now` is in seconds since 1970.
    pub fn reach(&self, now: u64) -> Option<String> {
        let (fleet, node) = (self.fleet, &*self.event.node);
        let working: usize = fleet.nodes.values().map(|member| self.counts(member).0).sum();
        let fails = self.failing_here();
        if node.is_empty() {
            let waiting = format!(
                "{} of this driver {} for its controller",
                counted(fails, "volume"),
                verb(fails, "wait")
            );
            let is_for_controller = ["provision", "expand", "delete", "snapshot"]
                .contains(&&*self.event.operation)
                && !WAITS_FOR_OBJECTS.contains(&&*self.event.cause);
            return (is_for_controller && fleet.is_whole).then(|| match working {
                0 => format!("{waiting}; no mounted volume of it is known to work."),
                _ => format!(
                    "{waiting}; {} of it {}.",
                    counted(working, "mounted volume"),
                    verb(working, "work")
                ),
            });
        }
        let (healthy, others) = self.counts(fleet.nodes.get(node)?);
        let elsewhere =
            Vec::from_iter(self.failing.iter().filter(|(other, _)| !["", node].contains(other)));
        let (fail_elsewhere, work_elsewhere) =
            (elsewhere.iter().map(|(_, volumes)| volumes.len()).sum::<usize>(), working - healthy);
        let mut counts = match fails + healthy + others + self.unrelated.0 {
            1 => format!("1 volume of this driver is on {node}, and it fails"),
            all => format!(
                "{fails} of {all} of this driver's volumes on {node} {}",
                verb(fails, "fail")
            ),
        };
        if fail_elsewhere > 0 {
            counts += &format!(
                "; {fail_elsewhere} more {} on {}",
                verb(fail_elsewhere, "fail"),
                counted(elsewhere.len(), "other node")
            );
        }
        if fleet.nodes.len() > 1 {
            counts += &match work_elsewhere {
                0 => "; none on another node is known to work".to_owned(),
                count => format!("; {count} on other nodes {}", verb(count, "work")),
            };
        }
        let has_tried = |(other, member): &(&String, &Member)| {
            let has_given_up = member
                .report
                .drivers
                .get(self.driver)
                .is_some_and(|it| it.given_up.contains(&self.volume));
            *other == node
                || has_given_up
                || self
                    .failing
                    .get(other.as_str())
                    .is_some_and(|volumes| volumes.contains(&*self.volume))
        };
        let tried = Vec::from_iter(fleet.nodes.iter().filter(has_tried).map(|(name, _)| name));
        let rest = format!(
            "{} of this driver {}",
            counted(working, "other volume"),
            verb(working, "work")
        );
        let reach = match self.rollout() {
            Some((new, old)) => {
                let what = if new.image == old {
                    "with new settings".to_owned()
                } else {
                    format!("to {}", new.image.rsplit('/').next()?)
                };
                let ago =
                    format_duration(Duration::from_secs(now.saturating_sub(new.since).max(1)));
                format!(
                    "The plugin has mounted nothing since its rollout {what}, {ago} ago: {counts}."
                )
            }
            None if self.is_only_volume() && tried.len() > 1 => {
                let all = if tried.len() == 2 {
                    "both".to_owned()
                } else {
                    format!("all {}", tried.len())
                };
                format!(
                    "Only this volume fails, on {all} nodes that tried it ({}); {rest}.",
                    some_of(tried)
                )
            }
            None if self.is_only_volume() && healthy > 0 => {
                let here =
                    if healthy == working { String::new() } else { format!(", {healthy} of them") };
                format!("Only this volume fails; {rest}{here} on {node}.")
            }
            None if fails > 1 && fails > healthy && fail_elsewhere == 0 && work_elsewhere > 0 => {
                format!("Only this node fails: {counts}.")
            }
            None => format!("{counts}."),
        };
        let reach = match self.unrelated.1 {
            0 => reach,
            count => {
                format!(
                    "{reach} Not counted: {} with another cause.",
                    counted(count, "failing volume")
                )
            }
        };
        Some(match fleet.silent {
            Some(0) => reach,
            Some(count) => format!("{reach} Nothing is known of {}.", counted(count, "other node")),
            None => format!("{reach} This counts {}.", counted(fleet.nodes.len(), "node")),
        })
    }

    /// What all the nodes that fail have, and none of those that work.
    pub fn differences(&self) -> Vec<String> {
        let fails = |node: &str| node == self.event.node || self.failing.contains_key(node);
        let (failing, others): (Vec<_>, Vec<_>) =
            self.fleet.nodes.iter().partition(|(node, _)| fails(node));
        let working =
            Vec::from_iter(others.into_iter().filter(|(_, member)| self.counts(member).0 > 0));
        let has_one_that_works = failing.iter().any(|(_, member)| self.counts(member).0 > 0);
        if self.event.node.is_empty() || (self.is_only_volume() && has_one_that_works) {
            return Vec::new();
        }
        let traits = |member: &'a Member| {
            let image = member.report.drivers.get(self.driver).map_or("", |it| &it.release.image);
            [&*member.report.machine.kernel, image, &member.zone]
        };
        let difference = |(at, what): (usize, &str)| {
            let [bad, good] = [&failing, &working].map(|nodes| {
                BTreeSet::from_iter(nodes.iter().map(|(_, member)| traits(member)[at]))
            });
            let is_known = |values: &BTreeSet<&str>| !values.is_empty() && !values.contains("");
            (is_known(&bad) && is_known(&good) && bad.is_disjoint(&good) && bad.len() <= 2).then(|| {
                format!("The {what} is {} where this driver fails ({}), and {} where it works ({}).", listed(bad), counted(failing.len(), "node"), some_of(good), counted(working.len(), "node"))
            })
        };
        ["kernel", "plugin's image", "zone"]
            .into_iter()
            .enumerate()
            .filter_map(difference)
            .collect()
    }
}
