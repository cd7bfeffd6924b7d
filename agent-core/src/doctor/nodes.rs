//! A driver's node plugin: where it is missing, how it is installed, and what its nodes lack.

use std::collections::{BTreeMap, BTreeSet};

use super::{Installation, Line, Node, Plugins, Severity, classes_in_words};
use crate::causes::{State, quote};
use crate::input::survey::{DriverReport, Machine, Need, PluginView};
use crate::words::counted;

/// What an agent reports of the driver's plugin on its node.
struct Surveyed<'a> {
    node: &'a String,
    machine: &'a Machine,
    driver: &'a DriverReport,
    plugin: &'a PluginView,
}

impl Surveyed<'_> {
    fn lacks(&self, need: &Need) -> bool {
        match need {
            Need::Program(name) => self.plugin.lacks.contains(name),
            _ => self.machine.lacks.contains(need),
        }
    }

    /// An image with one mkfs does its own formatting.
    fn formats(&self) -> bool {
        ["mkfs.ext4", "mkfs.xfs", "mkfs.btrfs"]
            .iter()
            .any(|name| !self.plugin.lacks.contains(*name))
    }
}

/// `passed` gets a sentence for what is well.
pub(super) fn examine(
    installation: &Installation,
    driver: &str,
    lines: &mut Vec<Line>,
    passed: &mut Vec<String>,
) {
    let plugins = Vec::from_iter(
        installation.plugins.iter().filter(|plugins| plugins.traits.names_driver(driver)),
    );
    let surveyed = Vec::from_iter(installation.reports.iter().filter_map(|(node, report)| {
        let driver = report.drivers.get(driver)?;
        Some(Surveyed { node, machine: &report.machine, driver, plugin: driver.plugin.as_deref()? })
    }));
    let has_volumes = installation.classes_of(driver).next().is_some()
        || installation.drivers.get(driver) == Some(&true);
    let mut found = installed(driver, &plugins, &surveyed, has_volumes);
    found.extend(lacking(installation, driver, &surveyed));
    match surveyed.len() {
        _ if !found.is_empty() => {}
        0 if plugins.iter().any(|plugins| plugins.manifest.is_some()) => {
            passed.push("Its manifest lets mounts propagate.".to_owned())
        }
        0 => {}
        count => {
            passed.push(format!("Agents find nothing wrong with it on {}.", counted(count, "node")))
        }
    }
    lines.append(&mut found);
    if let Some(nodes) = &installation.nodes {
        let unserved = unserved(installation, driver, nodes, &plugins);
        // kubelet still lists a plugin that crashes.
        let down = BTreeSet::from_iter(unserved.iter().flat_map(|line| &line.nodes));
        let is_served = |(name, node): &(&String, &Node)| {
            node.registered.contains(driver) && !down.contains(name)
        };
        let count = nodes.iter().filter(is_served).count();
        lines.extend(unserved);
        passed.extend(
            (count > 0).then(|| {
                format!("It is registered on {count} of {}.", counted(nodes.len(), "node"))
            }),
        );
    }
}

fn unserved(
    installation: &Installation,
    driver: &str,
    nodes: &BTreeMap<String, Node>,
    plugins: &[&Plugins],
) -> Vec<Line> {
    let keys = installation.topology.get(driver);
    let mut groups = BTreeMap::<_, (_, Vec<String>)>::new();
    for (name, node) in nodes.iter().filter(|(_, node)| node.is_up) {
        let plugin = plugins
            .iter()
            .find_map(|plugins| plugins.pods.get(name))
            .map(|(pod, broken)| (&**pod, broken.as_ref()));
        let broken = plugin.and_then(|(_, broken)| broken);
        // The scheduler keeps its volumes from a node without its labels.
        let is_left_out = node.is_reserved
            || keys.into_iter().flatten().any(|key| !node.labels.contains_key(key));
        if (node.registered.contains(driver) && broken.is_none())
            || (plugin.is_none() && is_left_out)
        {
            continue;
        }
        let trouble = broken.map(|it| (&it.name, &it.image));
        let is_early = plugins.iter().any(|plugins| plugins.starting.contains(name))
            || (node.is_new && broken.is_some_and(|it| it.restarts == 0));
        groups
            .entry((is_early, plugin.is_some(), trouble))
            .or_insert((plugin, Vec::new()))
            .1
            .push(name.clone());
    }
    let lines = groups.into_iter().filter_map(|((is_early, ..), (plugin, nodes))| match is_early {
        true => Some(Line {
            driver: driver.to_owned(),
            nodes,
            ..Line::new(
                "starting",
                Severity::NotChecked,
                "Its plugin is not ready yet, and has only just been started.",
            )
            .advising("Ask again in a minute.")
        }),
        false => {
            let mut line = Line::of_state(driver, State::Unserved(plugin), nodes)?;
            if let Some(words) =
                plugins.iter().find_map(|plugins| plugins.last_words.get(plugin?.0))
            {
                line.summary += &format!(" {}", quote("It logged last", words));
            }
            Some(line)
        }
    });
    lines.collect()
}

/// What agents have seen outweighs a manifest, and a mount that has worked outweighs both.
fn installed(
    driver: &str,
    plugins: &[&Plugins],
    surveyed: &[Surveyed],
    has_volumes: bool,
) -> Vec<Line> {
    let mut views: BTreeMap<PluginView, Vec<String>> = BTreeMap::new();
    for Surveyed { node, plugin, .. } in surveyed.iter().filter(|it| !it.driver.is_proven()) {
        let view = PluginView { started: 0, lacks: BTreeSet::new(), ..(*plugin).clone() };
        views.entry(view).or_default().push((*node).clone());
    }
    if surveyed.is_empty() {
        for plugins in plugins {
            plugins.manifest.iter().for_each(|view| {
                views.entry(view.clone()).or_default().extend(plugins.pods.keys().cloned())
            });
        }
    }
    let line = |(view, nodes): (PluginView, _)| {
        let line = Line::of_state(
            driver,
            State::Plugin { view: &view, is_seen: !surveyed.is_empty() },
            nodes,
        )?;
        // A driver of inline volumes may only write files.
        Some(line.at_most(if has_volumes || view.is_privileged != Some(false) {
            Severity::Error
        } else {
            Severity::Warning
        }))
    };
    views.into_iter().filter_map(line).collect()
}

fn lacking(installation: &Installation, driver: &str, surveyed: &[Surveyed]) -> Vec<Line> {
    // Each with who needs it, and whether that is sure.
    let mut needs: BTreeMap<Need, (String, bool)> = BTreeMap::new();
    let mut by_type: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    for (name, class) in
        installation.classes_of(driver).filter(|(_, class)| !class.fs_type.is_empty())
    {
        by_type.entry(&class.fs_type).or_default().push(name);
    }
    for (fs_type, classes) in by_type {
        let asker = format!(
            "{} need{}",
            classes_in_words(&classes),
            if classes.len() == 1 { "s" } else { "" }
        );
        if surveyed.iter().any(Surveyed::formats) {
            let is_sure = surveyed.iter().all(|it| !it.plugin.can_leave);
            needs.insert(Need::Program(format!("mkfs.{fs_type}")), (asker.clone(), is_sure));
        }
        needs.insert(Need::Filesystem(fs_type.clone()), (asker, true));
    }
    for peer in surveyed {
        for need in peer.driver.used.iter().filter(|need| !peer.lacks(need)) {
            needs
                .entry(need.clone())
                .or_insert_with(|| (format!("its mounts on {} have used", peer.node), true));
        }
    }
    let nodes_where = |test: &dyn Fn(&Surveyed) -> bool| {
        Some(Vec::from_iter(surveyed.iter().filter(|it| test(it)).map(|it| it.node.clone())))
            .filter(|nodes| !nodes.is_empty())
    };
    let mut lines = Vec::new();
    for (need, (asker, is_sure)) in &needs {
        // A name in the kernel can differ from that of the module which has served it.
        let does_without = |it: &Surveyed| {
            it.driver.used.contains(need) && matches!(need, Need::Module(_) | Need::Filesystem(_))
        };
        let nodes = nodes_where(&|it| it.lacks(need) && !does_without(it));
        lines.extend(nodes.and_then(|nodes| {
            Line::of_state(driver, State::Lacks { need, asker, is_sure: *is_sure }, nodes)
        }));
    }
    let multipath = Need::Module("dm_multipath".to_owned());
    if surveyed.iter().all(|it| !it.driver.used.contains(&multipath)) {
        let nodes = nodes_where(&|it| {
            it.machine.claims_every_disk
                && it.formats()
                && it.plugin.lacks.contains("multipath")
                && !it.driver.is_proven()
        });
        lines.extend(nodes.and_then(|nodes| Line::of_state(driver, State::ClaimsEveryDisk, nodes)));
    }
    lines
}
