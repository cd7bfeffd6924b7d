//! `mountscope doctor`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use mountscope_core::doctor::{self, Line, Severity};
use mountscope_core::words::{counted, some_of};

use super::flags::Doctor;
use super::progress::with_progress;
use super::{CANNOT_TELL, print, save};
use crate::report::terminal::{BAD, BOLD, DIM, DOUBTFUL, GOOD, PLAIN, Style};
use crate::report::{Format, json, text};

const INDENT: &str = "           ";

fn render(line: &Line, style: Style) -> String {
    let (mark, look) = match line.severity {
        Severity::Error => ("ERROR  ", BAD),
        Severity::Warning => ("WARNING", DOUBTFUL),
        Severity::NotChecked => ("??     ", DIM),
        Severity::Ok => ("ok     ", GOOD),
    };
    let lead = format!("  {}  ", style.paint(mark, look));
    if line.remedy.is_empty() {
        let nodes = if line.nodes.is_empty() {
            String::new()
        } else {
            format!("On {}: ", some_of(&line.nodes))
        };
        return style.paragraph(
            &lead,
            format!("{nodes}{} {}", line.summary, line.advice).trim_end(),
            PLAIN,
        );
    }
    let nodes =
        if line.nodes.is_empty() { String::new() } else { format!(" on {}", some_of(&line.nodes)) };
    style.paragraph(&lead, &format!("{}{nodes}", line.check), BOLD)
        + &style.paragraph(INDENT, &line.summary, PLAIN)
        + &text::steps(&line.remedy, &INDENT[2..], style)
}

fn report(lines: &[Line], style: Style) -> String {
    let is_own = |line: &Line| ["agents", "blind_spots", "alerts"].contains(&&*line.check);
    let mut text = String::new();
    for block in lines.chunk_by(|a, b| (&a.driver, is_own(a)) == (&b.driver, is_own(b))) {
        let title = match &*block[0].driver {
            "" if is_own(&block[0]) => "mountscope",
            "" => "The cluster",
            driver => driver,
        };
        text += &style.paragraph("", title, BOLD);
        text.extend(block.iter().map(|line| render(line, style)));
    }
    let count = |severity| lines.iter().filter(|line| line.severity == severity).count();
    let unchecked =
        if count(Severity::NotChecked) > 0 { " What is marked ?? was not checked." } else { "" };
    text + &format!(
        "\nFound {} and {}.{unchecked}\n",
        counted(count(Severity::Error), "error"),
        counted(count(Severity::Warning), "warning")
    )
}

pub async fn run(flags: Doctor) -> Result<ExitCode> {
    let remote = flags.installation.connect().await?;
    let (installation, index) = with_progress(remote.installation(flags.driver.as_deref())).await?;
    flags.save_view.iter().try_for_each(|path| save(path, &installation))?;
    let is_blind = installation.unread.iter().any(|unread| unread.is_essential);
    let mut lines = doctor::examine(&installation);
    if installation.driver_names().is_empty() && !is_blind {
        ensure!(
            flags.driver.is_none(),
            "the cluster has no driver {}: `kubectl get csidrivers` lists them",
            flags.driver.unwrap_or_default()
        );
        lines.insert(
            0,
            Line::new(
                "drivers",
                Severity::Ok,
                "It has no CSI driver, and no class that needs one.",
            ),
        );
    }
    if let Some(node) = &flags.node {
        ensure!(
            installation.nodes.as_ref().is_none_or(|nodes| nodes.contains_key(node))
                || lines.iter().any(|line| line.nodes.contains(node)),
            "the cluster has no node {node}"
        );
        lines.retain(|line| line.nodes.is_empty() || line.nodes.contains(node));
        lines.iter_mut().for_each(|line| line.nodes.retain(|other| other == node));
    }
    lines.extend(with_progress(remote.own_health(index.as_ref())).await?);
    print(&match flags.output.output {
        Format::Json => lines.iter().map(json::line).collect(),
        Format::Text => report(&lines, Style::of_stdout()),
    })?;
    Ok(match lines.iter().any(|line| line.severity == Severity::Error) {
        true => ExitCode::FAILURE,
        false if is_blind => CANNOT_TELL.into(),
        false => ExitCode::SUCCESS,
    })
}
