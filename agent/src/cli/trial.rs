//! `mountscope try`.

use std::io::{Write, stderr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mountscope_core::time::{format_duration, seconds};
use mountscope_core::words::{counted, listed};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::flags::Try;
use super::{complain, print};
use crate::remote::trial::{Failure, Plan, Trial};
use crate::remote::{Filter, Remote};
use crate::report::terminal::{BAD, GOOD, PLAIN, Style};
use crate::report::{Format, json, text};

/// As a shell gives it for Ctrl-C.
const INTERRUPTED: u8 = 130;
const CLEANING_UP: &str = "interrupted: cleaning up. Press Ctrl-C again to stop waiting for that";

/// A reader that has gone must not keep the trial from cleaning up.
fn show(format: Format, (phase, result): (&str, &str), took: Duration, summary: &str) {
    let style = Style::of_stdout();
    let mark =
        if result == "passed" { style.paint("ok  ", GOOD) } else { style.paint("FAIL", BAD) };
    let _ = print(&match format {
        Format::Json => json::line(
            &json!({"phase": phase, "result": result, "seconds": seconds(took), "summary": summary}),
        ),
        Format::Text => style.paragraph(
            &format!("{mark} {phase:10}{:>10}  ", format_duration(took)),
            summary,
            PLAIN,
        ),
    });
}

fn show_failure(format: Format, trial: &Trial, error: anyhow::Error) {
    let Failure { summary, events } = error
        .downcast()
        .unwrap_or_else(|error| Failure { summary: format!("{error:#}"), ..Failure::default() });
    show(format, (trial.phase.0, "failed"), trial.phase.1.elapsed(), &summary);
    let _ = print(&match format {
        Format::Json => events.iter().map(json::line).collect(),
        Format::Text if events.is_empty() => String::new(),
        Format::Text => format!("\n{}", text::in_brief(&events, Style::of_stdout()).concat()),
    });
}

fn interruptions() -> Result<mpsc::Receiver<()>> {
    let (sender, receiver) = mpsc::channel(1);
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() && sender.send(()).await.is_ok() {}
        });
    }
    Ok(receiver)
}

/// Returns the exit code.
async fn try_on(
    remote: &Remote,
    plan: &Plan,
    node: Option<&str>,
    format: Format,
    stop: &mut mpsc::Receiver<()>,
) -> u8 {
    let report =
        |phase: &str, took: Duration, summary: &str| show(format, (phase, "passed"), took, summary);
    let (mut trial, mut pv) = (Trial::new(remote, plan, &report), None);
    let announcement = format!(
        "Creating the claim {}/{} of {} GiB, and one at a time {} with the image {}{}. They are deleted at the end{}.",
        plan.namespace,
        trial.name,
        plan.gibibytes,
        counted(2 + usize::from(plan.expands), "pod"),
        plan.image,
        node.map(|node| format!(" on {node}")).unwrap_or_default(),
        if plan.retains {
            ", for which the new PV's policy is changed from Retain to Delete"
        } else {
            ""
        },
    );
    let _ = write!(stderr(), "{}", Style::default().paragraph("", &announcement, PLAIN));
    let outcome = tokio::select! {
        outcome = trial.run(node) => Some(outcome),
        _ = stop.recv() => None,
    };
    let mut code = match outcome {
        Some(Ok(())) => 0,
        Some(Err(error)) => {
            show_failure(format, &trial, error);
            1
        }
        None => {
            complain(CLEANING_UP);
            INTERRUPTED
        }
    };
    let (has_failed, is_interrupted) = (code == 1, code == INTERRUPTED);
    let second_interruption = async {
        if !is_interrupted {
            stop.recv().await;
            complain(CLEANING_UP);
            code = INTERRUPTED;
        }
        stop.recv().await
    };
    let outcome = tokio::select! {
        outcome = trial.clean_up(has_failed, &mut pv) => Some(outcome),
        _ = second_interruption => None,
    };
    match outcome {
        Some(Ok(())) => return code,
        Some(Err(error)) => show_failure(format, &trial, error),
        None => {}
    }
    let left = trial
        .remains(pv.as_deref())
        .await
        .unwrap_or_else(|_| vec![format!("pvc/{} and its pods", trial.name)]);
    if !left.is_empty() {
        complain(&format!(
            "not removed yet, in the namespace {}: {}",
            plan.namespace,
            listed(left)
        ));
    }
    code.max(1)
}

pub async fn run(flags: Try) -> Result<ExitCode> {
    let remote = flags.installation.connect().await?;
    let class = remote.class_to_try(&flags.class).await?;
    let image = match flags.image {
        Some(image) => image,
        None => remote.own_image().await?.context("no mountscope DaemonSet was found to take the image from: give mountscope's image with --image")?,
    };
    let plan = Plan {
        namespace: remote.namespace(flags.namespace.as_deref()).to_owned(),
        class: flags.class,
        image,
        gibibytes: flags.size,
        access_mode: flags.access_mode,
        timeout: flags.timeout,
        expands: class.allow_volume_expansion == Some(true),
        retains: class.reclaim_policy.as_deref() == Some("Retain"),
    };
    let named =
        Filter { namespace: Some(plan.namespace.clone()), node: flags.node.clone(), driver: None };
    let unknown = remote.unknown_names(&named).await?;
    ensure!(unknown.is_empty(), "{}", unknown.join(" "));
    let nodes = if flags.all_nodes {
        remote.nodes_to_try().await?.into_iter().map(Some).collect()
    } else {
        vec![flags.node]
    };
    ensure!(!nodes.is_empty(), "no Linux node is Ready and free of taints: name one with --node");
    let (mut stop, mut failed) = (interruptions()?, Vec::new());
    for node in &nodes {
        match try_on(&remote, &plan, node.as_deref(), flags.output.output, &mut stop).await {
            0 => {}
            INTERRUPTED => return Ok(INTERRUPTED.into()),
            _ => failed.push(node.as_deref().unwrap_or_default()),
        }
    }
    if nodes.len() > 1 && !failed.is_empty() {
        complain(&format!(
            "it failed on {} of {} nodes: {}",
            failed.len(),
            nodes.len(),
            listed(&failed)
        ));
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
