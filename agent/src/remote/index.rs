//! Reads the reporters' snapshots, and says what they do not cover.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use mountscope_core::api;
use mountscope_core::input::survey::NodeReport;
use mountscope_core::remote::fleet::Fleet;
use mountscope_core::time::format_duration;
use mountscope_core::words::some_of;

use super::Remote;
use super::agents::Coverage;
use crate::cluster::client::if_allowed;
use crate::cluster::node::is_ready;
use crate::cluster::snapshot::{HAS_INCIDENTS, Head, SELECTOR, Snapshot};

/// The largest cluster's snapshots take three requests.
const PAGE: u32 = 1700;

/// An open incident, without its evidence.
pub struct Line {
    pub event: api::Event,
    /// The node whose agent reported it, or "" for `mountscope cluster`.
    pub reporter: String,
}

#[derive(Default)]
pub struct Index {
    pub lines: Vec<Line>,
    pub fleet: Fleet,
    /// Where an incident could be open without a line for it. Only the whole index has them.
    pub gaps: Vec<String>,
    /// By reporter.
    heads: BTreeMap<String, Head>,
    unreadable: Vec<String>,
}

type TakeReport<'a> = &'a mut dyn FnMut(&str, &NodeReport);

/// What a command takes from the snapshots.
pub struct Wanted<'a> {
    pub line: &'a dyn Fn(&api::Event) -> bool,
    /// The drivers that the fleet is to have. With `None` it has no nodes either.
    pub driver: Option<&'a dyn Fn(&str) -> bool>,
    /// The node of which it is to have all drivers.
    pub node: Option<&'a str>,
    /// It gets each row, and whether its agent reports now.
    pub volume: Option<&'a mut dyn FnMut(api::VolumeStatus, bool)>,
    /// It gets the node and the report of each agent that reports now.
    pub report: Option<TakeReport<'a>>,
}

impl Default for Wanted<'_> {
    fn default() -> Self {
        Self { line: &|_| false, driver: None, node: None, volume: None, report: None }
    }
}

/// What the API says of the nodes, as far as the user may see.
#[derive(Default)]
struct Nodes {
    all: Option<BTreeSet<String>>,
    coverage: Option<Coverage>,
    /// Whether each node's agent is ready. It is asked only if the counts show a gap.
    agents: BTreeMap<String, bool>,
    /// The pod of `mountscope cluster` exists, and is not ready.
    is_cluster_down: bool,
}

fn who(reporters: &[&String]) -> String {
    let nodes = reporters.iter().filter(|node| !node.is_empty());
    let agents = match nodes.clone().count() {
        0 => None,
        1 => Some(format!("the agent on {}", some_of(nodes))),
        _ => Some(format!("the agents on {}", some_of(nodes))),
    };
    let cluster = reporters.iter().any(|node| node.is_empty());
    let all = cluster.then(|| "`mountscope cluster`".to_owned()).into_iter().chain(agents);
    all.collect::<Vec<_>>().join(" and ")
}

impl Index {
    fn add(&mut self, object: ConfigMap, wanted: &mut Wanted) {
        let name = object.name_any();
        let read = Snapshot::from_object(object).and_then(|snapshot| {
            let (node, is_fresh) = (&snapshot.head.node, snapshot.head.is_fresh());
            let is_wanted = |driver: &str| {
                wanted.node == Some(node) || wanted.driver.is_some_and(|wants| wants(driver))
            };
            let is_counted = |names: &Option<api::Volume>| {
                is_fresh && names.as_ref().is_some_and(|names| is_wanted(&names.driver))
            };
            let mut has_wanted_driver = false;
            let is_agents = is_fresh && !node.is_empty();
            if let Some(take) = wanted.report.as_mut().filter(|_| is_agents) {
                take(node, &snapshot.read_report()?);
            }
            if is_agents && wanted.driver.is_some() {
                let report = snapshot.read_report()?;
                has_wanted_driver = report.drivers.keys().any(|driver| is_wanted(driver));
                self.fleet.add_node(node, report, is_wanted);
            }
            if has_wanted_driver || wanted.volume.is_some() {
                snapshot.read_volumes(|row| {
                    if is_counted(&row.volume) {
                        self.fleet.add_volume(&row);
                    }
                    if let Some(take) = &mut wanted.volume {
                        take(row, is_fresh);
                    }
                })?;
            }
            snapshot.read_lines(|event| {
                if is_counted(&event.volume) {
                    self.fleet.add_incident(&event);
                }
                if (wanted.line)(&event) {
                    self.lines.push(Line { event, reporter: node.clone() });
                }
            })?;
            Ok(snapshot.head)
        });
        match read {
            Ok(head) => drop(self.heads.insert(head.node.clone(), head)),
            Err(error) => self.unreadable.push(format!("{name} ({error:#})")),
        }
    }

    pub fn is_fresh(&self, reporter: &str) -> bool {
        self.heads.get(reporter).is_some_and(Head::is_fresh)
    }

    pub fn reporters(&self, test: impl Fn(&Head) -> bool) -> Vec<&String> {
        self.heads.values().filter(|head| test(head)).map(|head| &head.node).collect()
    }

    /// How the lines that were kept may be wrong, and what the snapshots say that they lack.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let quoted: BTreeSet<&String> = self.lines.iter().map(|line| &line.reporter).collect();
        let stale = self.reporters(|head| !head.is_fresh() && quoted.contains(&head.node));
        if let Some(age) = stale.iter().map(|node| self.heads[*node].age()).max() {
            caveats.push(format!(
                "The incidents from {} are as of {} ago, when it last reported. They may have ended since.",
                who(&stale),
                format_duration(age)
            ));
        }
        let left_out: usize = self.heads.values().map(|head| head.left_out).sum();
        if left_out > 0 {
            caveats.push(format!(
                "{left_out} of the newest incidents did not fit into the snapshot of {}. They are in its log.",
                who(&self.reporters(|head| head.left_out > 0))
            ));
        }
        let unlisted: usize = self.heads.values().map(|head| head.volumes_left_out).sum();
        if unlisted > 0 {
            caveats.push(format!(
                "{unlisted} volumes did not fit into the snapshot of {}.",
                who(&self.reporters(|head| head.volumes_left_out > 0))
            ));
        }
        if let Some(head) = self.heads.get("").filter(|head| head.undecided > 0 && head.is_fresh())
        {
            caveats.push(format!(
                "{} more claims or attachments have waited too long, and `mountscope cluster` is still examining them.",
                head.undecided
            ));
        }
        if !self.unreadable.is_empty() {
            caveats.push(format!("These snapshots cannot be read: {}.", some_of(&self.unreadable)));
        }
        caveats
    }

    /// Where an incident could be open without a line for it.
    fn gaps(&self, nodes: &Nodes, namespace: &str) -> Vec<String> {
        if self.heads.is_empty() && nodes.coverage.as_ref().is_none_or(|seen| seen.wanted == 0) {
            let named = nodes.all.as_ref().filter(|all| !all.is_empty());
            return vec![format!(
                "No agent reports to the namespace {namespace}, so nothing is known of {}. If mountscope is installed elsewhere, give --agent-namespace.",
                named.map_or("any node".to_owned(), some_of)
            )];
        }
        let mut gaps = Vec::new();
        let reporting = self.heads.keys().filter(|node| !node.is_empty());
        let expected: BTreeSet<&String> = match &nodes.all {
            Some(all) => all.iter().collect(),
            None => reporting.chain(nodes.agents.keys()).collect(),
        };
        let is_silent =
            |node: &&&String| !self.is_fresh(node) || nodes.agents.get(**node) == Some(&false);
        let silent: Vec<_> = expected.iter().filter(is_silent).collect();
        if !silent.is_empty() {
            gaps.push(format!(
                "Nothing current is known of {}: no ready agent there has written a snapshot lately. `mountscope agents` shows whether one runs, and its log why it cannot write. It must not be older than this command.",
                some_of(silent)
            ));
        }
        let unnamed =
            nodes.coverage.as_ref().map_or(0, |seen| seen.wanted.saturating_sub(expected.len()));
        if unnamed > 0 {
            gaps.push(format!(
                "Nothing is known of the nodes that have no agent pod: {unnamed} in all. You may not list nodes, so they cannot be named."
            ));
        }
        if nodes.all.is_none() && nodes.coverage.is_none() {
            gaps.push("You may list neither nodes nor mountscope's DaemonSet, so a node that has no agent would not be noticed.".to_owned());
        }
        if !self.is_fresh("") || nodes.is_cluster_down {
            gaps.push("Nothing current is known of claims and attachments: `mountscope cluster` is not ready, or has not written a snapshot lately.".to_owned());
        }
        gaps.extend(self.blind_spots());
        gaps
    }

    pub fn blind_spots(&self) -> Option<String> {
        let blind = self.reporters(|head| head.is_fresh() && !head.blind_spots.is_empty());
        let reasons: BTreeSet<_> =
            blind.iter().flat_map(|node| &self.heads[*node].blind_spots).collect();
        (!blind.is_empty()).then(|| {
            format!(
                "Incidents may be missing from {}, because of a blind spot: {}.",
                who(&blind),
                some_of(reasons)
            )
        })
    }

    /// `facts` has each node's zone and when it was created.
    fn complete_fleet(&mut self, nodes: &Nodes, facts: BTreeMap<String, (String, u64)>) {
        self.fleet.nodes.retain(|node, _| nodes.agents.get(node) != Some(&false));
        let count = nodes
            .all
            .as_ref()
            .map(BTreeSet::len)
            .or(nodes.coverage.map(|coverage| coverage.wanted));
        self.fleet.silent = count.map(|count| count.saturating_sub(self.fleet.nodes.len()));
        self.fleet.is_whole = self.is_fresh("")
            && !nodes.is_cluster_down
            && self.caveats().is_empty()
            && self.blind_spots().is_none();
        if let Some(cluster) = self.heads.get("").filter(|head| head.is_fresh()) {
            self.fleet.awaited_drivers.clone_from(&cluster.awaited_drivers);
        }
        for (name, (zone, joined)) in facts {
            if let Some(member) = self.fleet.nodes.get_mut(&name) {
                (member.zone, member.joined) = (zone, joined);
            }
        }
    }

    /// Nothing removes the snapshot of an agent that ran outside a pod.
    fn drop_deleted_nodes(&mut self, existing: &BTreeSet<String>) {
        self.heads
            .retain(|node, head| node.is_empty() || head.is_fresh() || existing.contains(node));
        self.lines.retain(|line| self.heads.contains_key(&line.reporter));
    }
}

impl Remote {
    pub(super) async fn read_snapshots(
        &self,
        labels: &str,
        mut wanted: Wanted<'_>,
    ) -> Result<Option<Index>> {
        let (api, mut index) = (self.kubernetes.api(Some(self.home().await?)), Index::default());
        let list = self
            .kubernetes
            .list_in_pages(api, (labels, ""), PAGE, |object| index.add(object, &mut wanted));
        Ok(if_allowed(list.await)?.map(|()| index))
    }

    /// Reads only the snapshots that have incidents. `None` if the user may not.
    pub(super) async fn search_index(
        &self,
        wanted: impl Fn(&api::Event) -> bool,
    ) -> Result<Option<Index>> {
        self.read_snapshots(
            &format!("{SELECTOR},{HAS_INCIDENTS}"),
            Wanted { line: &wanted, ..Wanted::default() },
        )
        .await
    }

    /// `None` if the user may not read it.
    pub async fn whole_index(&self, wanted: Wanted<'_>) -> Result<Option<Index>> {
        let home = self.home().await?;
        let (facts, coverage, cluster) =
            tokio::try_join!(self.nodes(), self.coverage(), self.reporter_of(""))?;
        // Afterwards, so that only one large page is held at a time.
        let Some(mut index) = self.read_snapshots(SELECTOR, wanted).await? else { return Ok(None) };
        let is_cluster_down = cluster.flatten().is_some_and(|pod| !is_ready(&pod));
        let all = facts.as_ref().map(|facts| facts.keys().cloned().collect());
        let mut nodes = Nodes { all, coverage, is_cluster_down, ..Nodes::default() };
        if let Some(Coverage { wanted, ready }) = nodes.coverage {
            let fresh = index.reporters(|head| head.is_fresh() && !head.node.is_empty()).len();
            // A snapshot outlives a crash by minutes, and only its pod names a node to a viewer.
            if ready < fresh.min(wanted) || (fresh < wanted && nodes.all.is_none()) {
                nodes.agents = self.agents().await?;
            }
        }
        if let Some(existing) = &nodes.all {
            index.drop_deleted_nodes(existing);
        }
        index.gaps = index.gaps(&nodes, home);
        index.complete_fleet(&nodes, facts.unwrap_or_default());
        Ok(Some(index))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    fn fresh(node: &str) -> Head {
        Head { node: node.to_owned(), written: Timestamp::now(), ..Head::default() }
    }

    fn index(heads: impl IntoIterator<Item = Head>) -> Index {
        let heads = heads.into_iter().map(|head| (head.node.clone(), head)).collect();
        Index { heads, ..Index::default() }
    }

    fn listed(names: &[&str]) -> Nodes {
        Nodes { all: Some(names.iter().map(|name| name.to_string()).collect()), ..Nodes::default() }
    }

    #[track_caller]
    fn assert_one(notes: Vec<String>, part: &str) {
        assert!(notes.len() == 1 && notes[0].contains(part), "{notes:?}");
    }

    #[test]
    fn there_is_no_gap_only_if_every_node_and_the_cluster_have_a_fresh_snapshot() {
        let nodes = listed(&["a", "b"]);
        let gaps = |heads: Vec<Head>| index(heads).gaps(&nodes, "home");
        assert_eq!(gaps(vec![fresh(""), fresh("a"), fresh("b")]), [""; 0]);
        assert_one(gaps(vec![fresh(""), fresh("a")]), "known of b:");
        assert_one(gaps(vec![fresh("a"), fresh("b")]), "claims and attachments");
        assert_one(gaps(Vec::new()), "namespace home, so nothing is known of a and b");
        let old = Head { written: Timestamp::UNIX_EPOCH, ..fresh("b") };
        assert_one(gaps(vec![fresh(""), fresh("a"), old]), "known of b:");
        let crashed = Nodes { is_cluster_down: true, ..listed(&[]) };
        assert_one(index([fresh("")]).gaps(&crashed, "home"), "claims and attachments");
        let blind = Head { blind_spots: vec!["plugin_folder".into()], ..fresh("b") };
        assert_one(gaps(vec![fresh(""), fresh("a"), blind]), "on b, because of a blind spot");
    }

    #[test]
    fn a_viewer_learns_of_gaps_from_the_daemon_set_and_its_pods() {
        let gaps = |wanted, agents: &[(&str, bool)]| {
            let agents = agents.iter().map(|(node, ready)| (node.to_string(), *ready)).collect();
            let nodes = Nodes {
                all: None,
                coverage: Some(Coverage { wanted, ready: 1 }),
                agents,
                ..Nodes::default()
            };
            index([fresh(""), fresh("a")]).gaps(&nodes, "home")
        };
        assert_eq!(gaps(1, &[]), [""; 0]);
        assert_one(gaps(1, &[("a", false)]), "known of a:");
        assert_one(gaps(2, &[("a", true), ("b", true)]), "known of b:");
        assert_one(gaps(3, &[("a", true)]), "no agent pod: 2 in all");
    }

    #[test]
    fn a_stopped_reporters_lines_are_dated_and_a_deleted_nodes_are_dropped() {
        let mut index = index([Head { has_stopped: true, ..fresh("a") }]);
        index.lines.push(Line { event: api::Event::default(), reporter: "a".into() });
        assert_one(index.caveats(), "from the agent on a are as of");
        index.drop_deleted_nodes(&BTreeSet::new());
        assert!(index.lines.is_empty());
    }

    #[test]
    fn what_a_snapshot_lacks_is_said() {
        assert_one(index([Head { left_out: 7, ..fresh("a") }]).caveats(), "7 of the newest");
        assert_one(index([Head { undecided: 3, ..fresh("") }]).caveats(), "3 more claims");
        let mut damaged = Index::default();
        damaged.add(ConfigMap::default(), &mut Wanted::default());
        assert_one(damaged.caveats(), "cannot be read");
    }
}
