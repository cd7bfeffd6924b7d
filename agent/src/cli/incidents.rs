//! `mountscope incidents` and `mountscope agents`: the whole cluster at a glance.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mountscope_core::api;

use super::flags::{Agents, Incidents};
use super::{client, print, print_caveats};
use crate::alerting;
use crate::cluster::client::NoKubeconfig;
use crate::remote::{Coverage, some_of};
use crate::report::text::printable;
use crate::report::{Format, json};

const ASK_EVERY: Duration = Duration::from_secs(2);

/// As kubectl shows an age.
fn age(since: &str) -> String {
    let seconds = humantime::parse_rfc3339(since)
        .ok()
        .and_then(|own| own.elapsed().ok())
        .unwrap_or_default()
        .as_secs();
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

fn row(event: &api::Event) -> [String; 7] {
    let own = event.volume.clone().unwrap_or_default();
    let names = [
        ("pod/", &own.pod),
        ("pvc/", &own.pvc),
        ("", &own.nomad_volume),
        ("pv/", &own.pv),
        ("", &own.id),
    ];
    let name = names
        .into_iter()
        .find(|(_, name)| !name.is_empty())
        .map(|(kind, name)| format!("{kind}{name}"));
    let cells = [
        &own.namespace,
        &name.unwrap_or(own.driver),
        &event.node,
        &event.kind,
        &event.cause,
        &age(&event.since),
        &event.incident,
    ];
    cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { printable(cell) })
}

fn table(events: &[api::Event]) -> String {
    let head = ["NAMESPACE", "NAME", "NODE", "KIND", "CAUSE", "AGE", "INCIDENT"].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(head).chain(events.iter().map(row)).collect();
    let widths: [usize; 7] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; 7]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

async fn find(flags: &Incidents) -> Result<api::Explanation> {
    let namespace = flags.namespaces.one();
    let no_kubernetes = match flags.installation.connect().await {
        Ok(remote) => return remote.incidents(namespace).await,
        Err(error) if flags.installation.access.is_given() || !error.is::<NoKubeconfig>() => {
            return Err(error);
        }
        Err(error) => error,
    };
    // As under Nomad.
    let mut agent = client::connect(&flags.ask.api.api_socket).await.map_err(|_| no_kubernetes)?;
    let api::Status { node, incidents: mut events, .. } =
        client::answer(agent.get_status(api::GetStatusRequest {})).await?;
    events.retain(|event| {
        namespace
            .is_none_or(|wanted| event.volume.as_ref().is_some_and(|own| own.namespace == wanted))
    });
    let caveats = vec![format!("There is no kubeconfig, so this covers only the node {node}.")];
    Ok(api::Explanation { events, caveats, ..Default::default() })
}

pub async fn list(flags: Incidents) -> Result<()> {
    let mut found = find(&flags).await?;
    found.events.sort_by(|a, b| a.since.cmp(&b.since));
    print(&match flags.ask.output {
        Format::Json => found.events.iter().map(json::line).collect(),
        Format::Text if found.events.is_empty() => {
            let within = flags.namespaces.one().map(|name| format!(" in the namespace {name}"));
            match found.caveats.is_empty() {
                true => {
                    format!("No open incident has been reported{}.\n", within.unwrap_or_default())
                }
                false => format!(
                    "No incident was found{}, but some may be missing.\n",
                    within.unwrap_or_default()
                ),
            }
        }
        Format::Text => table(&found.events),
    })?;
    print_caveats(&found.caveats);
    Ok(())
}

pub async fn agents(flags: Agents) -> Result<ExitCode> {
    let (remote, deadline) =
        (flags.installation.connect().await?, Instant::now() + flags.wait.unwrap_or_default());
    let is_whole = |own: &Coverage| own.wanted > 0 && own.ready >= own.wanted;
    let coverage = loop {
        let home = remote.home().await?;
        let coverage = remote.coverage().await?.with_context(|| {
            format!("you may not list DaemonSets in the namespace {home}: if mountscope is elsewhere, give --agent-namespace")
        })?;
        if is_whole(&coverage) || Instant::now() >= deadline {
            break coverage;
        }
        tokio::time::sleep(ASK_EVERY).await;
    };
    let mut text = match coverage {
        Coverage { wanted: 0, .. } => {
            format!(
                "No mountscope DaemonSet was found in the namespace {}, or it selects no node.\n",
                remote.home().await?
            )
        }
        Coverage { wanted, ready } => format!(
            "{ready} of the {wanted} nodes that the DaemonSet selects have a ready agent.\n"
        ),
    };
    let bare = remote.nodes_without_ready_agent().await?;
    if !bare.is_empty() {
        text += &format!("No ready agent runs on {}.\n", some_of(bare));
    }
    if coverage.ready < coverage.wanted {
        text += "`kubectl describe daemonset` says why a pod was not created, and a pod's log why it does not start.\n";
    }
    print(&text)?;
    let mut alerts_pass = true;
    if flags.alerts.check_alerts {
        let verdict =
            alerting::check(&remote.kubernetes, remote.home().await?, &flags.alerts).await?;
        verdict.lines.iter().try_for_each(|line| print(&(printable(line) + "\n")))?;
        alerts_pass = verdict.has_passed;
    }
    Ok(if is_whole(&coverage) && alerts_pass { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
