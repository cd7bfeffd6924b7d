//! `mountscope agents`, which `helm test` runs.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mountscope_core::words::some_of;
use serde_json::json;

use super::flags::Agents;
use super::print;
use crate::alerting;
use crate::remote::Coverage;
use crate::report::terminal::printable;
use crate::report::{Format, json};

const ASK_EVERY: Duration = Duration::from_secs(2);

pub async fn run(flags: Agents) -> Result<ExitCode> {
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
        text += &format!("No ready agent runs on {}.\n", some_of(&bare));
    }
    if coverage.ready < coverage.wanted {
        text += "`kubectl describe daemonset` says why a pod was not created, and a pod's log why it does not start.\n";
    }
    let blind_spots = remote.blind_spots().await?;
    text.extend(blind_spots.iter().map(|sentence| format!("{sentence}\n")));
    let alerts = match flags.alerts.check_alerts {
        true => {
            Some(alerting::check(&remote.kubernetes, remote.home().await?, &flags.alerts).await)
        }
        false => None,
    };
    text.extend(
        alerts.iter().flatten().flat_map(|verdict| &verdict.lines).map(|line| format!("{line}\n")),
    );
    let has_passed = is_whole(&coverage)
        && alerts
            .as_ref()
            .is_none_or(|verdict| verdict.as_ref().is_ok_and(|verdict| verdict.has_passed));
    print(&match flags.output.output {
        Format::Json => json::line(
            &json!({"passed": has_passed, "wanted": coverage.wanted, "ready": coverage.ready, "nodes_without_agent": bare, "summary": text.trim_end()}),
        ),
        Format::Text => text.lines().map(|line| printable(line) + "\n").collect(),
    })?;
    alerts.transpose()?;
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
