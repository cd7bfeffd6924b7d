//! Events for people: the verdict, then the advice, then the timeline.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use anstyle::AnsiColor;
use mountscope_core::api;
use mountscope_core::time::{format_date, format_duration};
use textwrap::{Options, WordSeparator, WordSplitter};

use super::json::is_unprintable;

const WIDTH: usize = 80;
/// The columns for a step's start and duration.
const TIMES: usize = 22;
const CONTAINER_LOG: &str = "container_log";
const OUTPUT_LINES: usize = 6;

pub const BOLD: anstyle::Style = anstyle::Style::new().bold();
const DIM: anstyle::Style = anstyle::Style::new().dimmed();
pub const BAD: anstyle::Style = AnsiColor::Red.on_default();
pub const GOOD: anstyle::Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: anstyle::Style = AnsiColor::Yellow.on_default();
const PLAIN: anstyle::Style = anstyle::Style::new();

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub colour: bool,
}

impl Style {
    pub fn of_stdout() -> Self {
        let is_off = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { colour: std::io::stdout().is_terminal() && !is_off }
    }

    pub fn paint(self, text: &str, look: anstyle::Style) -> String {
        if self.colour { format!("{look}{text}{look:#}") } else { text.to_owned() }
    }

    /// Lines of 80 columns, the first after `lead` and the others indented as far. A longer word is
    /// not broken, so that a path can be copied whole.
    pub fn paragraph(self, lead: &str, text: &str, look: anstyle::Style) -> String {
        let indent = textwrap::core::display_width(lead);
        let options = Options::new(WIDTH.saturating_sub(indent).max(20))
            .word_splitter(WordSplitter::NoHyphenation)
            .word_separator(WordSeparator::AsciiSpace)
            .break_words(false);
        let leads = std::iter::once(lead.to_owned()).chain(std::iter::repeat(" ".repeat(indent)));
        let text = printable(text);
        textwrap::wrap(&text, options)
            .iter()
            .zip(leads)
            .map(|(line, lead)| format!("{lead}{}\n", self.paint(line, look)))
            .collect()
    }
}

/// Text from a plugin or a process, with nothing in it that a terminal acts on.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' => " ".to_owned(),
        _ if is_unprintable(c) => c.escape_default().collect(),
        _ => c.into(),
    };
    text.chars().map(shown).collect()
}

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
        "format" => PLAIN,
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

/// What a step was, and how it ended if that is worth saying.
pub fn step(step: &api::Step) -> (String, Option<String>) {
    let what = match &*step.r#type {
        "exec" => std::iter::once(&step.program)
            .chain(&step.args)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(" "),
        "syscall" => {
            let arguments =
                [&step.source, &step.target, &step.fstype, &step.options].map(String::as_str);
            format!(
                "{}({})",
                step.name,
                arguments
                    .into_iter()
                    .filter(|text| !text.is_empty())
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        "kernel_log" => format!("kernel: {}", step.text),
        "plugin_log" => format!("plugin: {}", step.text),
        _ => step.text.clone(),
    };
    let result = match step.exit_code {
        _ if step.running && step.waiting_on.is_empty() => Some("still running".to_owned()),
        _ if step.running => Some(format!("still running, waiting for {}", step.waiting_on)),
        _ if !step.errno.is_empty() => Some(step.errno.clone()),
        _ if !step.signal.is_empty() => Some(format!("killed by {}", step.signal)),
        Some(code) if code != 0 => Some(format!("exit {code}")),
        _ => None,
    };
    (what, result)
}

fn timeline(event: &api::Event, style: Style) -> String {
    let call = event.call.clone().unwrap_or_default();
    // The path is long, and nearly every step has it.
    let name = if call.method.contains("tage") { "$STAGING" } else { "$TARGET" };
    let short = |text: &str| {
        if call.path.len() > 1 { text.replace(&call.path, name) } else { text.to_owned() }
    };
    let under = " ".repeat(TIMES);
    let row = |at: Option<f64>, took: Option<f64>| {
        format!("{:>10} {:>9}  ", format!("+{}", duration(at)), duration(took))
    };

    let mut text = format!("\n{}\n", style.paint("Timeline", BOLD));
    if !call.method.is_empty() {
        text +=
            &style.paragraph(&row(Some(0.0), None).replace("+0 µs", "    0"), &call.method, PLAIN);
    }
    if !call.path.is_empty() {
        text += &style.paragraph(&under, &format!("{name} is {}", call.path), DIM);
    }
    let mut reply = (!call.code.is_empty()).then(|| {
        let message = if call.message.is_empty() {
            String::new()
        } else {
            format!(": {}", short(&call.message))
        };
        style.paragraph(
            &row(call.seconds, None),
            &format!("{}{message}", call.code),
            if call.code == "OK" { GOOD } else { BAD },
        )
    });
    for own in event.steps.iter().filter(|step| step.r#type != CONTAINER_LOG) {
        // A plugin can work on after its caller has left.
        text += &reply.take_if(|_| own.at > call.seconds).unwrap_or_default();
        let (what, result) = step(own);
        let doubt = if own.link.is_empty() { "" } else { " (linked by timing only)" };
        text +=
            &style.paragraph(&row(own.at, own.seconds), &format!("{}{doubt}", short(&what)), PLAIN);
        if let Some(result) = result {
            text += &style.paragraph(
                &under,
                &format!("→ {result}"),
                if own.running { DOUBTFUL } else { BAD },
            );
        }
        let is_chatter = own.exit_code == Some(0) && own.output.lines().count() > OUTPUT_LINES / 2;
        let lines: Vec<&str> = own
            .output
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !is_chatter)
            .collect();
        for (index, line) in lines.iter().enumerate() {
            if index < OUTPUT_LINES / 2 || index + OUTPUT_LINES / 2 >= lines.len() {
                text += &style.paragraph(&format!("{under}│ "), &short(line), DIM);
            } else if index == OUTPUT_LINES / 2 {
                text += &style.paragraph(&format!("{under}│ "), "…", DIM);
            }
        }
        if !own.stack.is_empty() {
            text += &style.paragraph(&under, &format!("in {}", own.stack.join(" < ")), DIM);
        }
    }
    if event.steps_omitted > 0 {
        text += &style.paragraph(
            &under,
            &format!("{} more steps are left out", event.steps_omitted),
            DIM,
        );
    }
    if event.incomplete {
        text += &style.paragraph(&under, "Records were lost, so steps may be missing", DOUBTFUL);
    }
    text + &reply.unwrap_or_default()
}

/// A command has a line to itself and is never wrapped, so that it can be pasted.
fn remedy(event: &api::Event, style: Style) -> String {
    if event.remedy.is_empty() {
        return style.paragraph("  ", &event.advice, PLAIN);
    }
    let mut text = String::new();
    for (number, step) in (1..).zip(&event.remedy) {
        let lead = format!("{number:>3}. ");
        text += &match &*step.effect {
            "irreversible" => {
                style.paragraph(&lead, &format!("CANNOT BE UNDONE: {}", step.text), BAD)
            }
            _ => style.paragraph(&lead, &step.text, PLAIN),
        };
        if !step.command.is_empty() {
            text += &format!("       {}\n", style.paint(&printable(&step.command), BOLD));
        }
    }
    text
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
    let kind =
        format!("{} ", style.paint(&printable(&event.kind.to_uppercase()), kind_look(&event.kind)));
    let title = [&event.cause, &event.operation]
        .into_iter()
        .find(|title| !title.is_empty() && **title != event.kind);
    let doubt = if event.confidence == "likely" { " (likely)" } else { "" };
    let mut text =
        style.paragraph(&kind, &format!("{}{doubt}", title.map_or("", String::as_str)), BOLD);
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
            remedy(event, style)
        );
    }
    if !event.checks.is_empty() {
        text += &format!("\n{}", checks(&event.checks, style));
    }
    text += &logs(&event.steps, style);
    if event.steps.iter().any(|step| step.r#type != CONTAINER_LOG)
        || event
            .call
            .as_ref()
            // The copy in a Kubernetes Event has only the call's method and code.
            .is_some_and(|call| call.seconds.is_some() && event.kind != "resolved")
    {
        text += &timeline(event, style);
    }
    text + "\n" + &footer(event, style)
}

/// Each event, except that all the good news of a volume is one short block with no timeline.
pub fn in_brief(events: &[api::Event], style: Style) -> Vec<String> {
    let good_news_of = |event: &api::Event| {
        let names = event.volume.as_ref().filter(|_| event.kind == "healthy")?;
        Some((
            names.driver.clone(),
            if names.id.is_empty() { &names.pv } else { &names.id }.clone(),
        ))
    };
    let mut told = BTreeSet::new();
    let mut blocks = Vec::new();
    for first in events {
        match good_news_of(first) {
            None => blocks.push(event(first, style) + "\n"),
            Some(volume) if told.insert(volume.clone()) => {
                let all = events.iter().filter(|own| good_news_of(own).as_ref() == Some(&volume));
                let lines: String =
                    all.clone().map(|own| style.paragraph("  ", &own.summary, PLAIN)).collect();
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
    blocks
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
