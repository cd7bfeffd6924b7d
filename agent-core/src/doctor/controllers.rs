//! A driver's sidecars, and its attachments to nodes that are gone.

use super::{Installation, JobState, Line, Severity, classes_in_words};
use crate::api;
use crate::cause::Cause;
use crate::causes::{self, STALLS, Subject, about};
use crate::cluster::{Leadership, Replica, View};
use crate::input::cluster::Job;
use crate::words::{counted, listed};

/// `passed` gets a sentence for what is well.
pub(super) fn examine(
    installation: &Installation,
    view: &View,
    driver: &str,
    lines: &mut Vec<Line>,
    passed: &mut Vec<String>,
) {
    let [mut running, mut starting, mut elsewhere, mut unseen] = [const { Vec::new() }; 4];
    let mut failing_replica = None;
    for JobState { job, details, log, .. } in
        installation.jobs.iter().filter(|state| state.driver == driver)
    {
        let examined = view.examine_job((driver, *job), details, log, installation.slice.time);
        let Some(task) = examined.task() else { continue };
        let says_why = |cause: Cause| match cause {
            Cause::DriverMissing => !installation.is_registered(driver),
            _ => !STALLS.contains(&cause) && !about(cause).is_fallback,
        };
        let Some(diagnosis) =
            causes::diagnose(Subject::Stuck(&examined)).filter(|found| says_why(found.cause))
        else {
            failing_replica =
                failing_replica.or_else(|| task.deployment.replicas.iter().find_map(failing));
            match (task.replica(), &task.deployment.leadership) {
                (Some(_), Leadership::Starting) => starting.push(*job),
                (Some(_), _) => running.push(*job),
                (None, _) if !task.deployment.is_searched => {}
                (None, Leadership::Held) => elsewhere.push(*job),
                (None, _) => unseen.push(*job),
            }
            continue;
        };
        let (cause, mut line) =
            (diagnosis.cause, Line::of(driver, diagnosis, &api::Volume::default()));
        if cause == Cause::DriverMissing {
            let classes = Vec::from_iter(installation.classes_of(driver).map(|(name, _)| name));
            line.summary += &format!(" It is named by {}.", classes_in_words(&classes));
            lines.push(line);
            break;
        }
        // Volumes mount without these.
        let line = line.at_most(if matches!(job, Job::Resizer | Job::Snapshotter) {
            Severity::Warning
        } else {
            Severity::Error
        });
        // One container that is down stops every sidecar beside it.
        let is_known = |other: &Line| {
            cause == Cause::ControllerDown
                && other.check == line.check
                && other.remedy == line.remedy
        };
        if !lines.iter().any(is_known) {
            lines.push(line);
        }
    }
    if !running.is_empty() {
        passed.push(format!(
            "Its {} {}.",
            listed(&running),
            if running.len() == 1 { "runs" } else { "run" }
        ));
    }
    if !starting.is_empty() {
        let summary = format!(
            "Its controller has only just been started, and its {} cannot work yet.",
            listed(starting)
        );
        let line =
            Line::new("starting", Severity::NotChecked, summary).advising("Ask again in a minute.");
        lines.push(Line { driver: driver.to_owned(), ..line });
    }
    lines.extend(failing_replica.map(|line| Line { driver: driver.to_owned(), ..line }));
    // A Lease outlasts its holder, so it does not show that a controller runs.
    for (jobs, state) in [(elsewhere, "has only just stopped"), (unseen, "is scaled down")] {
        if jobs.is_empty() {
            continue;
        }
        let summary = format!(
            "No pod with its {} was found. Its controller {state}, or runs outside as on a managed cluster.",
            listed(jobs)
        );
        let line = Line::new("controller", Severity::NotChecked, summary)
            .advising("`mountscope try CLASS` shows whether it works.");
        lines.push(Line { driver: driver.to_owned(), ..line });
    }
    lines.extend(orphans(installation, view, driver));
}

/// One that crashes or lacks its image while another serves. A spare that has no node is common.
fn failing(replica: &Replica) -> Option<Line> {
    let container = replica.broken()?;
    let trouble = container.trouble.as_ref()?;
    if trouble.last_end.is_none() && !trouble.reason.contains("Image") {
        return None;
    }
    let summary = format!(
        "In its controller's pod {}, the container {}, with the image {}, {}. Another replica runs.",
        replica.pod,
        container.name,
        container.image,
        container.state()
    );
    let advice =
        "If that pod is of a rollout, correct or undo the rollout before the old pod goes.";
    Some(Line::new("replica", Severity::Warning, summary).advising(advice))
}

fn orphans(installation: &Installation, view: &View, driver: &str) -> Option<Line> {
    let examined = installation
        .slice
        .subjects
        .iter()
        .filter_map(|answer| installation.slice.examine(view, answer));
    let all = Vec::from_iter(examined.filter(|it| it.key.driver == driver));
    let first = all.first()?;
    let mut line = Line::of(driver, causes::diagnose(Subject::Stuck(first))?, &first.targets[0].1);
    if all.len() > 1 {
        line.summary +=
            &format!(" In all, {} are on nodes that are gone.", counted(all.len(), "attachment"));
    }
    line.nodes = all.iter().map(|it| it.node().to_owned()).collect();
    line.nodes.sort();
    line.nodes.dedup();
    Some(line)
}
