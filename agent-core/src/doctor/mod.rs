//! `doctor`: the causes' own tests on an [`Installation`], with no workload waiting.

mod controllers;
mod installation;
mod nodes;

use serde::{Deserialize, Serialize};

pub use self::installation::*;
use crate::api;
use crate::cause::{Cause, Confidence, Diagnosis, Kind};
use crate::causes::{self, Standing, State, Subject};
use crate::words::{counted, listed};

/// The worst comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    NotChecked,
    Ok,
}

/// One line of `doctor -o json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// For a finding about a driver, its cause.
    pub check: String,
    pub severity: Severity,
    /// Empty for the cluster, and for mountscope itself.
    pub driver: String,
    pub nodes: Vec<String>,
    pub summary: String,
    pub advice: String,
    pub remedy: Vec<api::RemedyStep>,
}

impl Line {
    pub fn new(check: &str, severity: Severity, summary: impl Into<String>) -> Self {
        let (driver, nodes, advice, remedy) = Default::default();
        Self {
            check: check.to_owned(),
            severity,
            driver,
            nodes,
            summary: summary.into(),
            advice,
            remedy,
        }
    }

    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// For `explain`, without a time. `None` unless it has a cause.
    pub fn as_event(&self) -> Option<api::Event> {
        let kind = if self.severity == Severity::Error { Kind::Failed } else { Kind::Warning };
        Some(api::Event {
            schema: api::SCHEMA,
            kind: kind.to_string(),
            cause: self.check.parse::<Cause>().ok()?.to_string(),
            summary: self.summary.clone(),
            advice: self.advice.clone(),
            remedy: self.remedy.clone(),
            volume: Some(api::Volume { driver: self.driver.clone(), ..api::Volume::default() }),
            ..api::Event::default()
        })
    }

    fn of(
        driver: &str,
        Diagnosis { cause, kind, finding, .. }: Diagnosis,
        names: &api::Volume,
    ) -> Self {
        // An old sidecar logs nothing until a claim comes, so its image's tag is all that there is.
        let is_sure = finding.confidence == Confidence::Confirmed || cause == Cause::SidecarTooOld;
        let severity =
            if is_sure && kind != Kind::Warning { Severity::Error } else { Severity::Warning };
        let (remedy, advice) = finding.remedy(names);
        Self {
            driver: driver.to_owned(),
            advice,
            remedy,
            ..Self::new(&cause.to_string(), severity, finding.for_operator)
        }
    }

    fn of_state(driver: &str, state: State, nodes: Vec<String>) -> Option<Self> {
        let diagnosis = causes::diagnose(Subject::Standing(&Standing { driver, state }))?;
        Some(Self { nodes, ..Self::of(driver, diagnosis, &api::Volume::default()) })
    }

    fn at_most(self, severity: Severity) -> Self {
        Self { severity: self.severity.max(severity), ..self }
    }
}

/// Drivers with errors come first, and each driver's worst line.
pub fn examine(installation: &Installation) -> Vec<Line> {
    let (view, mut blocks) = (installation.slice.view(), Vec::new());
    for driver in installation.driver_names() {
        let (mut lines, mut passed) = (Vec::new(), Vec::new());
        controllers::examine(installation, &view, driver, &mut lines, &mut passed);
        if lines.iter().all(|line| line.check != Cause::DriverMissing.to_string()) {
            nodes::examine(installation, driver, &mut lines, &mut passed);
        }
        lines.extend(of_volumes(installation, driver));
        if !passed.is_empty() {
            passed.reverse();
            lines.push(Line {
                driver: driver.to_owned(),
                ..Line::new("driver", Severity::Ok, passed.join(" "))
            });
        }
        lines.sort_by_key(|line| line.severity);
        blocks.push(lines);
    }
    blocks.sort_by_key(|lines| lines.first().map(|line| line.severity));
    let unread = installation.unread.iter().map(|Unread { what, right, .. }| {
        Line::new("rights", Severity::NotChecked, format!("Not checked: {what}."))
            .advising(format!("That needs the right to {right}."))
    });
    let skipped =
        installation.skipped.iter().map(|why| Line::new("logs", Severity::NotChecked, why));
    blocks.concat().into_iter().chain(unread).chain(skipped).collect()
}

fn of_volumes(installation: &Installation, driver: &str) -> Vec<Line> {
    const MAX_LINES: usize = 5;
    let Some(volumes) = installation.volumes.get(driver) else { return Vec::new() };
    let twins = volumes.twins.iter().map(|pvs| State::Twins(pvs));
    let stranded = volumes.stranded.iter().map(|(selector, pvs)| State::Stranded { pvs, selector });
    let mut lines = Vec::new();
    for states in [Vec::from_iter(twins), Vec::from_iter(stranded)] {
        let more = states.len().saturating_sub(MAX_LINES);
        lines.extend(
            states
                .into_iter()
                .take(MAX_LINES)
                .filter_map(|state| Line::of_state(driver, state, Vec::new())),
        );
        if let Some(last) = lines.last_mut().filter(|_| more > 0) {
            last.summary += &format!(" There are {} like this.", counted(more, "more case"));
        }
    }
    lines
}

fn classes_in_words(names: &[&String]) -> String {
    format!("the class{} {}", if names.len() == 1 { "" } else { "es" }, listed(names))
}
