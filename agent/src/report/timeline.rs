//! An event's steps: those of a call in their order, and those of a start as bars.

use mountscope_core::api;
use mountscope_core::words::clip;

use super::terminal::{BAD, BOLD, DIM, DOUBTFUL, GOOD, PLAIN, Style, printable};
use super::text::duration;

pub const CONTAINER_LOG: &str = "container_log";
/// The columns for a step's start and duration.
const TIMES: usize = 22;
const OUTPUT_LINES: usize = 6;
const FEW: usize = 4;
/// Of the plugin's error, which mostly repeats what its helper printed.
const BRIEF_BYTES: usize = 160;
const BAR_WIDTH: f64 = 30.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Few,
    All,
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

/// The last few that went wrong or told why, with the last probe of the device. Failing those, the last few.
fn that_matter<'a>(steps: &[&'a api::Step]) -> Vec<&'a api::Step> {
    let probe = steps.iter().rposition(|it| it.program.ends_with("blkid"));
    let mut kept = Vec::from_iter((0..steps.len()).filter(|at| {
        step(steps[*at]).1.is_some() || steps[*at].r#type == "kernel_log" || Some(*at) == probe
    }));
    if kept.iter().all(|at| Some(*at) == probe) {
        kept = (0..steps.len()).collect();
    }
    kept[kept.len().saturating_sub(FEW)..].iter().map(|at| steps[*at]).collect()
}

pub fn render(event: &api::Event, style: Style, detail: Detail) -> String {
    let all = Vec::from_iter(event.steps.iter().filter(|step| step.r#type != CONTAINER_LOG));
    let shown = if detail == Detail::All { all.clone() } else { that_matter(&all) };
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
        } else if detail == Detail::Few {
            format!(": {}", clip(&short(&call.message), BRIEF_BYTES))
        } else {
            format!(": {}", short(&call.message))
        };
        style.paragraph(
            &row(call.seconds, None),
            &format!("{}{message}", call.code),
            if call.code == "OK" { GOOD } else { BAD },
        )
    });
    for it in &shown {
        // A plugin can work on after its caller has left.
        text += &reply.take_if(|_| it.at > call.seconds).unwrap_or_default();
        let (what, result) = step(it);
        let doubt = if it.link.is_empty() { "" } else { " (linked by timing only)" };
        text +=
            &style.paragraph(&row(it.at, it.seconds), &format!("{}{doubt}", short(&what)), PLAIN);
        if let Some(result) = result {
            text += &style.paragraph(
                &under,
                &format!("→ {result}"),
                if it.running { DOUBTFUL } else { BAD },
            );
        }
        let is_chatter = it.exit_code == Some(0) && it.output.lines().count() > OUTPUT_LINES / 2;
        let lines: Vec<&str> = it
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
        if !it.stack.is_empty() {
            text += &style.paragraph(&under, &format!("in {}", it.stack.join(" < ")), DIM);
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
    text += &reply.unwrap_or_default();
    if shown.len() < all.len() {
        text += &style.paragraph(&under, &format!("--timeline shows all {} steps", all.len()), DIM);
    }
    text
}

/// Each begins where the one before ends.
pub fn bars(phases: &[api::Step], style: Style) -> String {
    let total: f64 = phases.iter().map(api::Step::seconds).sum();
    let column =
        |seconds: f64| (seconds / total * BAR_WIDTH).round().clamp(0.0, BAR_WIDTH) as usize;
    let line = |phase: &api::Step| {
        let (from, to) = (column(phase.at()), column(phase.at() + phase.seconds()));
        let bar = format!(
            "{:from$}{}",
            "",
            if to > from { "█".repeat(to - from) } else { "▏".to_owned() }
        );
        let usual = phase.usual_seconds.map(|seconds| {
            if seconds > 0.0 {
                format!("usual {}", duration(Some(seconds)))
            } else {
                "usual 0 s".to_owned()
            }
        });
        let line = format!(
            "  {:13}{:>11} {bar:31} {}",
            printable(&phase.text),
            duration(phase.seconds),
            style.paint(&usual.unwrap_or_default(), DIM)
        );
        format!("{}\n", line.trim_end())
    };
    phases.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_the_steps_that_matter_are_shown_without_their_codes() {
        let exec = |program: &str, code, output: &str| api::Step {
            r#type: "exec".into(),
            program: program.into(),
            exit_code: Some(code),
            output: output.into(),
            ..Default::default()
        };
        let mut steps = vec![exec("mkfs.ext4", 0, "tables: 0/8\x08\x08\x08done"); 20];
        steps.push(exec("mount", 32, "\x1b[31mbad option\x1b[0m"));
        steps.push(api::Step {
            r#type: "kernel_log".into(),
            text: "Unknown parameter".into(),
            ..Default::default()
        });
        let [few, all] = [Detail::Few, Detail::All].map(|detail| {
            render(
                &api::Event { steps: steps.clone(), ..Default::default() },
                Style::default(),
                detail,
            )
        });
        assert!(
            few.lines().count() < 8
                && few.contains("│ bad option\n")
                && few.contains("Unknown parameter")
                && few.contains("all 22 steps"),
            "{few}"
        );
        assert!(
            all.matches("mkfs.ext4").count() == 20 && !all.contains(['\\', '\x08', '\x1b']),
            "{all}"
        );
    }
}
