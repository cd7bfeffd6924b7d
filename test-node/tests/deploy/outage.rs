//! A backend's outage with every series that it makes, which is more than promtool's tests may load.

use std::fs;

use anyhow::{Context, Result, ensure};
use test_node::lab::Lab;
use test_node::lab::http::items;

use crate::DEPLOY;
use crate::prometheus::{self, Prometheus};

const NODES: u64 = 40;
const VOLUMES_PER_NODE: u64 = 50;
const MINUTES: u64 = 12;

pub fn two_thousand_stuck_volumes_page_once(lab: &Lab) -> Result<()> {
    let start = (prometheus::now()? / 60 - 60) * 60;
    let prometheus = Prometheus::with_past(lab, &samples(start))?;
    let end = start + MINUTES * 60;

    let pages = prometheus.range(&query_of("MountscopeDriverFailing")?, start, end, 60)?;
    let [page] = &pages[..] else { anyhow::bail!("expected one page: {pages:?}") };
    let counts: Vec<_> = items(&page["values"]).iter().map(|sample| &sample[1]).collect();
    ensure!(counts == ["2000"; MINUTES as usize - 4], "not 2000 from minute 5 on: {page}");
    let tickets = prometheus.range(&query_of("MountscopeVolumeStuck")?, end, end, 60)?;
    ensure!(tickets.len() == 2000, "{} volumes are named", tickets.len());
    Ok(())
}

fn samples(start: u64) -> String {
    let series = |name: String, value: u64| {
        (0..=MINUTES).map(move |minute| format!("{name} {value} {}\n", start + minute * 60))
    };
    let of_node = |node: u64| {
        let cause = if node.is_multiple_of(2) { "server_unreachable" } else { "attach_stalled" };
        let labels = format!(
            r#"instance="{node}",node="{node}",driver="disk",kind="failed",cause="{cause}""#
        );
        let open = series(format!("mountscope_incidents_open{{{labels}}}"), VOLUMES_PER_NODE);
        open.chain((0..VOLUMES_PER_NODE).flat_map(move |id| {
            series(format!(r#"mountscope_incident_age_seconds{{{labels},incident="{id}"}}"#), 30)
        }))
    };
    (0..NODES).flat_map(of_node).collect()
}

fn query_of(alert: &str) -> Result<String> {
    let rules = fs::read_to_string(format!("{DEPLOY}/prometheus/rules.yaml"))?;
    let (_, rule) = rules.split_once(&format!("alert: {alert}\n")).context("no such alert")?;
    let query = rule.split_once("expr: |").and_then(|(_, rest)| rest.split_once("labels:"));
    Ok(query.context("it has no query")?.0.to_owned())
}
