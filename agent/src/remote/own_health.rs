//! `doctor`'s checks of mountscope itself.

use anyhow::Result;
use mountscope_core::doctor::{Line, Severity};
use mountscope_core::words::counted;

use super::Remote;
use super::index::{Index, Wanted};
use crate::alerting;
use crate::cluster::client::if_allowed;
use crate::cluster::snapshot::SELECTOR;

impl Remote {
    /// In a sentence, if there are any and the user may see them.
    pub async fn blind_spots(&self) -> Result<Option<String>> {
        Ok(self
            .read_snapshots(SELECTOR, Wanted::default())
            .await?
            .and_then(|index| index.blind_spots()))
    }

    /// `index` is `None` if the user may not read it.
    pub async fn own_health(&self, index: Option<&Index>) -> Result<Vec<Line>> {
        let home = self.home().await?;
        let Some(index) = index else {
            let line = Line::new(
                "agents",
                Severity::NotChecked,
                "Not checked: the nodes themselves, and mountscope's own agents.",
            );
            return Ok(vec![line.advising(format!(
                "That needs the right to list configmaps in the namespace {home}."
            ))]);
        };
        let has_chart = self.coverage().await?.is_some_and(|coverage| coverage.wanted > 0);
        if !has_chart && index.reporters(|_| true).is_empty() {
            let line = Line::new(
                "agents",
                Severity::NotChecked,
                format!(
                    "No agent reports to the namespace {home}, so the nodes themselves were not checked."
                ),
            );
            return Ok(vec![line.advising("With agents, this also checks each plugin's real mounts, its helpers, and the nodes' modules and services.")]);
        }
        let mut lines = Vec::from_iter(index.gaps.iter().map(|gap| match index.blind_spots().as_ref() == Some(gap) {
            true => Line::new("blind_spots", Severity::Warning, gap).advising("`mountscope status` in that agent's pod says what it cannot see, and what to set."),
            false => Line::new("agents", Severity::Warning, gap),
        }));
        if lines.is_empty() {
            lines.push(Line::new(
                "agents",
                Severity::Ok,
                format!(
                    "Agents report from {}, and have no blind spot.",
                    counted(
                        index.reporters(|head| head.is_fresh() && !head.node.is_empty()).len(),
                        "node"
                    )
                ),
            ));
        }
        if has_chart {
            lines.push(
                match if_allowed(alerting::check_installed(&self.kubernetes, home).await)? {
                    Some(verdict) if !verdict.has_passed => {
                        Line::new("alerts", Severity::Error, verdict.lines.join(" "))
                    }
                    Some(verdict) if verdict.is_known => {
                        Line::new("alerts", Severity::Ok, verdict.lines.join(" "))
                    }
                    Some(verdict) => Line::new(
                        "alerts",
                        Severity::NotChecked,
                        verdict.lines.into_iter().next().unwrap_or_default(),
                    ),
                    None => Line::new(
                        "alerts",
                        Severity::NotChecked,
                        "Not checked: whether Prometheus selects the alerts.",
                    )
                    .advising("That needs the right to list the Prometheus Operator's objects."),
                },
            );
        }
        lines.sort_by_key(|line| line.severity);
        Ok(lines)
    }
}
