//! Events for people: the verdict, then the advice, then the timeline.

use std::collections::BTreeSet;
use std::time::Duration;

use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::remote::context::is_slow_start;
use mountscope_core::time::{format_date, format_duration};

use super::terminal::{BAD, BOLD, DIM, DOUBTFUL, GOOD, PLAIN, Style, printable};
use super::timeline::{self, CONTAINER_LOG, Detail};

/// Of a node, a driver, a class or a namespace.
const MAX_IN_FULL: usize = 3;

pub fn duration(seconds: Option<f64>) -> String {
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .map(format_duration)
        .unwrap_or_default()
}

pub fn kind_look(kind: &str) -> anstyle::Style {
    match kind {
        "failed" => BAD,
        "stalled" | "warning" | "unknown" => DOUBTFUL,
        "format" | "overview" => PLAIN,
        _ => GOOD,
    }
    .bold()
}

/// Who the volume is, in a few words.
pub fn volume(volume: &api::Volume) -> String {
    let within = |name: &str| {
        if volume.namespace.is_empty() || name.is_empty() {
            name.to_owned()
        } else {
            format!("{}/{name}", volume.namespace)
        }
    };
    let pod = if volume.pod.is_empty() { volume.pod_uid.clone() } else { within(&volume.pod) };
    let pv = if volume.pv == volume.id { "" } else { &volume.pv };
    let parts = [
        ("volume", &*volume.id),
        ("PV", pv),
        ("claim", &within(&volume.pvc)),
        ("snapshot", &within(&volume.snapshot)),
        ("pod", &pod),
        ("Nomad volume", &within(&volume.nomad_volume)),
        ("allocation", &volume.allocation),
        ("driver", &volume.driver),
    ];
    let known: Vec<String> = parts
        .iter()
        .filter(|(_, name)| !name.is_empty())
        .map(|(what, name)| format!("{what} {name}"))
        .collect();
    known.join(", ")
}

/// A command has a line to itself and is never wrapped, so that it can be pasted.
pub fn steps(remedy: &[api::RemedyStep], indent: &str, style: Style) -> String {
    let mut text = String::new();
    for (number, step) in (1..).zip(remedy) {
        let lead = format!("{indent}{number:>3}. ");
        text += &match &*step.effect {
            "irreversible" => {
                style.paragraph(&lead, &format!("CANNOT BE UNDONE: {}", step.text), BAD)
            }
            _ => style.paragraph(&lead, &step.text, PLAIN),
        };
        if !step.command.is_empty() {
            text += &format!("{indent}       {}\n", style.paint(&printable(&step.command), BOLD));
        }
    }
    text
}

fn changes(changes: &[api::Change], style: Style) -> String {
    let line = |change: &api::Change| {
        let age = humantime::parse_rfc3339(&change.time)
            .ok()
            .map(|time| Duration::from_secs(time.elapsed().unwrap_or_default().as_secs().max(1)));
        let lead = age.map(|age| format!("{} ago", format_duration(age))).unwrap_or_default();
        style.paragraph(&format!("  {lead:>15}  "), &change.summary, PLAIN)
    };
    format!(
        "\n{}\n{}",
        style.paint("What changed", BOLD),
        String::from_iter(changes.iter().map(line))
    )
}

fn logs(steps: &[api::Step], style: Style) -> String {
    let (mut text, mut last) = (String::new(), "");
    for step in steps.iter().filter(|step| step.r#type == CONTAINER_LOG) {
        if std::mem::replace(&mut last, &step.source) != step.source {
            text += &format!("\n{}", style.paragraph("", &format!("Log of {}", step.source), BOLD));
        }
        text += &style.paragraph("  │ ", &step.text, DIM);
    }
    text
}

fn checks(checks: &[api::Check], style: Style) -> String {
    let line = |check: &api::Check| {
        let (mark, look) = match &*check.result {
            "passed" => ("ok", GOOD),
            "failed" => ("no", BAD),
            _ => ("??", DOUBTFUL),
        };
        let lead = format!("  {} {:<11}", style.paint(mark, look), printable(&check.name));
        style.paragraph(&lead, &check.summary, PLAIN)
    };
    checks.iter().map(line).collect()
}

pub fn event(event: &api::Event, style: Style) -> String {
    render(event, style, Detail::All)
}

fn render(event: &api::Event, style: Style, detail: Detail) -> String {
    let kind =
        format!("{} ", style.paint(&printable(&event.kind.to_uppercase()), kind_look(&event.kind)));
    let title = [&event.cause, &event.operation]
        .into_iter()
        .find(|title| !title.is_empty() && **title != event.kind && *title != "use");
    let doubt = if event.confidence == "likely" { " (likely)" } else { "" };
    let mut text =
        style.paragraph(&kind, &format!("{}{doubt}", title.map_or("", String::as_str)), BOLD);
    text.truncate(text.trim_end().len());
    text.push('\n');
    if !event.reach.is_empty() {
        text += &style.paragraph("  ", &event.reach, BOLD);
    }
    text += &style.paragraph("  ", &event.summary, PLAIN);
    if !event.also_possible.is_empty() {
        text += &style.paragraph(
            "  ",
            &format!("Also possible: {}.", event.also_possible.join(", ")),
            PLAIN,
        );
    }
    if !event.advice.is_empty() {
        text += &format!(
            "\n{}\n{}",
            style.paint(
                if event.kind == "resolved" { "What was advised" } else { "What to do" },
                BOLD
            ),
            if event.remedy.is_empty() {
                style.paragraph("  ", &event.advice, PLAIN)
            } else {
                steps(&event.remedy, "", style)
            }
        );
    }
    if !event.checks.is_empty() {
        text += &format!("\n{}", checks(&event.checks, style));
    }
    if !event.changes.is_empty() {
        text += &changes(&event.changes, style);
    }
    text += &logs(&event.steps, style);
    if event.operation == "start" {
        text += &timeline::bars(&event.steps, style);
    } else if event.steps.iter().any(|step| step.r#type != CONTAINER_LOG)
        || event
            .call
            .as_ref()
            // The copy in a Kubernetes Event has only the call's method and code.
            .is_some_and(|call| call.seconds.is_some() && event.kind != "resolved")
    {
        text += &timeline::render(event, style, detail);
    }
    match footer(event, style) {
        footer if footer.trim().is_empty() || event.kind == Kind::Overview.to_string() => text,
        footer => text + "\n" + &footer,
    }
}

/// Each event, except that all the good news of a volume is one short block with no timeline.
pub fn in_brief(events: &[api::Event], style: Style) -> Vec<String> {
    let good_news_of = |event: &api::Event| {
        let names = event
            .volume
            .as_ref()
            .filter(|_| event.kind == "healthy" && !event.operation.is_empty())?;
        Some((
            names.driver.clone(),
            if names.id.is_empty() { &names.pv } else { &names.id }.clone(),
        ))
    };
    let mut told = BTreeSet::new();
    let mut blocks = Vec::new();
    let (is_overview, mut causes, mut others) = (
        events.first().is_some_and(|first| first.kind == Kind::Overview.to_string()),
        BTreeSet::new(),
        String::new(),
    );
    for first in events {
        match good_news_of(first) {
            None if is_overview
                && Kind::is_open(&first.kind)
                && (causes.len() >= MAX_IN_FULL || !causes.insert(&first.cause)) =>
            {
                others += &style.paragraph(
                    "  - ",
                    &format!(
                        "{}: {}, incident {}",
                        first.cause,
                        first.volume.as_ref().map(workload).unwrap_or_default(),
                        first.incident
                    ),
                    PLAIN,
                );
            }
            None => blocks.push(render(first, style, Detail::Few) + "\n"),
            Some(volume) if told.insert(volume.clone()) => {
                let all = events.iter().filter(|own| good_news_of(own).as_ref() == Some(&volume));
                let (slow, rest): (Vec<_>, Vec<_>) =
                    all.clone().partition(|event| is_slow_start(event));
                let slow = slow.into_iter().map(|start| {
                    style.paragraph("  ", &start.summary, BOLD)
                        + &timeline::bars(&start.steps, style)
                        + "\n"
                });
                let lines: String = slow
                    .chain(
                        rest.into_iter().map(|event| style.paragraph("  ", &event.summary, PLAIN)),
                    )
                    .collect();
                let is_mounted = |own: &api::Event| own.operation == "use";
                let last = all.clone().next_back().map_or("", |own| &own.operation);
                let is_gone = last.starts_with("un") && !all.clone().any(is_mounted);
                let lines = if is_gone {
                    format!("  It is no longer mounted on this node.\n{lines}")
                } else {
                    lines
                };
                let kind = style.paint("HEALTHY", kind_look(&first.kind));
                let passed = all.clone().find(|event| !event.checks.is_empty());
                let passed = passed.map(|event| checks(&event.checks, style) + "\n");
                let (passed, footer) = (passed.unwrap_or_default(), footer(first, style));
                blocks.push(format!("{kind}\n{lines}\n{passed}{footer}\n"));
            }
            Some(_) => {}
        }
    }
    if !others.is_empty() {
        blocks.insert(1 + causes.len(), format!("{}\n{others}\n", style.paint("Also open", BOLD)));
    }
    blocks
}

/// The one name by which its owner knows it.
fn workload(names: &api::Volume) -> String {
    match [("pod", &names.pod), ("claim", &names.pvc)]
        .into_iter()
        .find(|(_, name)| !name.is_empty())
    {
        Some((kind, name)) => format!("{kind} {}/{name}", names.namespace),
        None => volume(names),
    }
}

fn footer(event: &api::Event, style: Style) -> String {
    let restarts = match event.plugin_restarts {
        0 => String::new(),
        count => format!(" (restarted {count} time(s))"),
    };
    let facts = [
        event.volume.as_ref().map(volume),
        Some(format!("node {}", event.node)).filter(|_| !event.node.is_empty()),
        Some(format!("plugin {}{restarts}", event.plugin_pod))
            .filter(|_| !event.plugin_pod.is_empty()),
        Some(format!("since {}", format_date(&event.since))).filter(|_| !event.since.is_empty()),
        Some(format!("{} attempts", event.attempts)).filter(|_| event.attempts > 1),
        Some(format!("incident {}", event.incident)).filter(|_| !event.incident.is_empty()),
    ];
    let facts: Vec<String> = facts.into_iter().flatten().filter(|fact| !fact.is_empty()).collect();
    style.paragraph("  ", &facts.join(", "), DIM)
}
