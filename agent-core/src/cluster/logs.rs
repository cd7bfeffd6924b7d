//! Which logs of a controller to read, and which of their lines matter.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::Regex;

use super::stalls::{Examined, Progress};
use crate::evidence::{Evidence, Severity, severity};
use crate::input::cluster::{Container, LogLine, LogSource, Right};
use crate::input::workload::ObjectKind;
use crate::words::{Text, mentions};

const MAX_REPLICAS: usize = 3;
/// Of each log.
const MAX_LINES: usize = 3;
/// A sidecar repeats a complaint that still holds within this many seconds.
const RECENT: u64 = 120;

/// What a sidecar logs of itself.
#[derive(Debug, PartialEq)]
pub enum Complaint {
    Forbidden(Right),
    /// Kubernetes no longer sets `selfLink`.
    NoSelfLink,
    /// It no longer serves the version of an API that the sidecar asks for.
    ApiRemoved,
    /// Nothing listens on the plugin's socket.
    NoPlugin,
}

pub fn complaint(line: &str) -> Option<Complaint> {
    const FORBIDDEN: &str = r#"(?-u)User system:serviceaccount:([\w.-]+:[\w.-]+) cannot (\w+) resource ([\w/]+) in API group ([\w.]*)(?: in the namespace ([\w-]+))?"#;
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(FORBIDDEN).expect("it is tested"));
    // Loggers escape the quotes, some more than once.
    if let Some(found) = PATTERN.captures(&line.replace(['"', '\\'], "")) {
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let (resource, below) = part(3).split_at(part(3).find('/').unwrap_or(part(3).len()));
        let dot = if part(4).is_empty() { "" } else { "." };
        let resource = format!("{resource}{dot}{}{below}", part(4));
        return Some(Complaint::Forbidden(Right {
            account: part(1).into(),
            verb: part(2).into(),
            resource,
            namespace: part(5).into(),
            name: String::new(),
        }));
    }
    if line.contains("selfLink was empty") {
        return Some(Complaint::NoSelfLink);
    }
    if line.contains("*v1beta1.")
        && line.contains("could not find the requested resource")
        && !line.contains("Snapshot")
    {
        return Some(Complaint::ApiRemoved);
    }
    line.contains("Still connecting").then_some(Complaint::NoPlugin)
}

/// A line of JSON as its message and its error.
pub fn in_words(line: &str) -> String {
    let fields: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    let parts: Vec<&str> = ["msg", "message", "err", "error"]
        .iter()
        .filter_map(|name| fields[name].as_str())
        .collect();
    if parts.is_empty() { line.to_owned() } else { parts.join(": ") }
}

impl Examined {
    /// A replica that stands by logs nothing of the subject, but a provisioner's Lease names no pod.
    pub fn logs_wanted(&self) -> Vec<LogSource> {
        let replicas = self.task().map_or(&[][..], |task| &task.deployment.replicas);
        let count =
            if replicas.first().is_some_and(|first| first.leads) { 1 } else { MAX_REPLICAS };
        let mut sources = Vec::new();
        for replica in replicas.iter().take(count) {
            for Container { name, trouble, .. } in
                [&replica.sidecar.container].into_iter().chain(&replica.plugins)
            {
                if trouble.as_ref().is_none_or(|trouble| trouble.last_end.is_some()) {
                    let is_previous = trouble
                        .as_ref()
                        .is_some_and(|trouble| trouble.reason == "CrashLoopBackOff");
                    sources.push(LogSource {
                        pod: replica.pod.clone(),
                        container: name.clone(),
                        is_previous,
                    });
                }
            }
        }
        sources
    }

    /// Those by which a controller logs the subject.
    pub fn names_in_logs(&self) -> Vec<String> {
        let (object, volume) = &self.targets[0];
        let name = match object.kind {
            ObjectKind::VolumeAttachment => object.name.clone(),
            _ => format!("{}/{}", object.namespace, object.name),
        };
        [name, object.uid.clone(), volume.pv.clone(), volume.id.clone()]
            .into_iter()
            .filter(|name| !name.is_empty())
            .collect()
    }
}

/// Keeps the last few lines that matter of one log.
pub struct Sieve {
    source: LogSource,
    names: Vec<String>,
    /// The container does not run, so its last words matter whatever they are.
    has_ended: bool,
    /// The controller has reported an error for the subject, or has begun its work.
    has_begun: bool,
    now: u64,
    kept: VecDeque<(u64, String, bool)>,
    last: Option<(u64, String, bool)>,
}

/// As a whole name: `shop/data` is not in `shop/data-2`.
fn names(line: &str, name: &str) -> bool {
    mentions(line, name) && !line.contains(&format!("{name}-"))
}

impl Sieve {
    pub fn new(examined: &Examined, source: LogSource, now: u64) -> Self {
        let task = examined.task();
        let replicas = task
            .iter()
            .flat_map(|task| &task.deployment.replicas)
            .filter(|replica| replica.pod == source.pod);
        let mut containers =
            replicas.flat_map(|replica| replica.plugins.iter().chain([&replica.sidecar.container]));
        let has_ended = containers
            .any(|container| container.name == source.container && container.trouble.is_some());
        let has_begun = task.is_some_and(|task| task.progress != Progress::Silent);
        Self {
            source,
            names: examined.names_in_logs(),
            has_ended,
            has_begun,
            now,
            kept: VecDeque::new(),
            last: None,
        }
    }

    pub fn push(&mut self, time: u64, line: &str) {
        let (words, is_about_it) =
            (in_words(line), self.names.iter().any(|name| names(line, name)));
        let (level, is_recent) = (severity(line), time.saturating_add(RECENT) >= self.now);
        let is_anothers = !is_about_it && line.contains("pvc-");
        let matters = match complaint(&words) {
            Some(Complaint::NoSelfLink) => true,
            Some(_) => is_recent || self.has_ended,
            None if is_about_it => level >= Severity::Warning || line.contains("rpc error"),
            None if is_anothers || level < Severity::Error => false,
            // A plugin need not name the volume when its backend refuses it.
            None => {
                self.has_ended
                    || (self.has_begun
                        && is_recent
                        && Evidence::new(Text::redacted(&*words), None).signs().next().is_some())
            }
        };
        // It goes on to its work once the plugin listens.
        if !line.contains("Still connecting") && !self.has_ended {
            self.kept.retain(|(_, kept, _)| complaint(kept) != Some(Complaint::NoPlugin));
        }
        let is_frame = words.starts_with(['\t', ' ']) || words.starts_with("goroutine ");
        if matters && !is_frame {
            // A retry logs the same again, but for its time and its count.
            let gist = |text: &str| text.replace(|c: char| c.is_ascii_digit() || c == ' ', "");
            self.kept.retain(|(_, kept, _)| gist(kept) != gist(&words));
            self.kept.push_back((time, words, is_about_it));
            if self.kept.len() > MAX_LINES {
                // Other claims' errors must not push out the subject's own.
                self.kept.remove(
                    self.kept
                        .iter()
                        .position(|(.., is_about_it)| !is_about_it)
                        .filter(|at| *at < MAX_LINES)
                        .unwrap_or(0),
                );
            }
        } else if !is_anothers && !words.trim().is_empty() {
            self.last = Some((time, words, is_about_it));
        }
    }

    /// `mask` makes a line fit to be shown.
    pub fn finish(mut self, mask: impl Fn(&str) -> Text) -> Vec<LogLine> {
        if self.has_ended && self.kept.is_empty() {
            self.kept.extend(self.last);
        }
        if self.kept.iter().any(|(.., is_about_it)| *is_about_it) && !self.has_ended {
            self.kept.retain(|(_, words, is_about_it)| {
                *is_about_it || complaint(words).is_some() || !words.contains('/')
            });
        }
        let line = |(time, text, is_about_it): (_, String, _)| LogLine {
            source: self.source.clone(),
            time,
            text: mask(&text),
            is_about_it,
        };
        self.kept.into_iter().map(line).collect()
    }
}
