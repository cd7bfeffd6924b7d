//! The sidecar's ServiceAccount lacks a right that it needs. The API server confirms that for the rights that every version needs;
//! any other is taken from the sidecar's log or error.
//!
//! - **Confirm:** `kubectl auth can-i VERB RESOURCE --as system:serviceaccount:NAMESPACE:ACCOUNT`.
//! - **Fix:** Apply the roles and bindings of the driver's release, and check that the bindings name the namespace that it runs in.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::cluster::logs::{Complaint, complaint};
use crate::cluster::{Leadership, Progress, Task};
use crate::input::cluster::{Job, LogLine, Right};
use std::collections::{BTreeMap, BTreeSet};

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Stuck(denied_by_review)).rules_out(STALLS),
        rule(Test::Stuck(denied_by_its_words)).rules_out(STALLS),
    ],
    yields_to: &[Cause::SidecarTooOld],
    outranks: &[Cause::AccessDenied],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

const APPLY: &str = "Apply the roles and bindings of the driver's release again, and check that the bindings name the namespace that it runs in.";

fn summary(stuck: &Examined, task: &Task, account: &str, rights: &[String]) -> String {
    format!(
        "The {} sidecar of {} may not {}, as the ServiceAccount {}. {} {}",
        task.sidecar_name(),
        task.driver,
        rights.join(", nor "),
        account.replace(':', "/"),
        stuck.describe(task),
        task.place()
    )
}

/// What the sidecars' own roles allow besides. Only what a sidecar needs to start is reviewed.
fn verbs_for_its_work(job: Job, resource: &str) -> &'static [&'static str] {
    match (job, resource.split('.').next().unwrap_or_default()) {
        _ if resource.ends_with("/status") => &[],
        (_, "leases") => &["create"],
        (Job::Provisioner, "persistentvolumes") => &["get", "create", "patch", "delete"],
        (Job::Provisioner, "persistentvolumeclaims") => &["get", "update"],
        (Job::Attacher, "volumeattachments") | (Job::Resizer, "persistentvolumes") => {
            &["get", "patch"]
        }
        (Job::Snapshotter, "volumesnapshotcontents") => &["get", "update", "patch"],
        _ => &["get"],
    }
}

fn grant(lead: &str, job: Job, right: &Right, denied: &[&str]) -> Change {
    let verbs = BTreeSet::from_iter([denied, verbs_for_its_work(job, &right.resource)].concat());
    let name = format!("{}-{}", right.account, right.resource.replace('/', "-"));
    let [name, resource, account] =
        [(&name, "ROLE"), (&right.resource, "RESOURCE"), (&right.account, "ACCOUNT")]
            .map(|(text, or)| argument(text, or));
    let (verbs, namespace) = (
        argument(&Vec::from_iter(verbs).join(","), "VERBS"),
        argument(&right.namespace, "DRIVER_NAMESPACE"),
    );
    change(format!("{lead} its rights to {}.", right.resource)).run(match right.namespace.is_empty() {
        true => sh!("kubectl create clusterrole {} --verb={} --resource={} && kubectl create clusterrolebinding {} --clusterrole={} --serviceaccount={}", name, verbs, resource, name, name, account),
        false => sh!("kubectl -n {} create role {} --verb={} --resource={} && kubectl -n {} create rolebinding {} --role={} --serviceaccount={}", namespace, name, verbs, resource, namespace, name, name, account),
    })
}

/// A sidecar that reports its backend's error has got past its rights.
fn denied_by_review(stuck: &Examined) -> Option<Finding> {
    let task =
        stuck.drivers_task().filter(|task| !matches!(task.progress, Progress::Failing(_)))?;
    let matters = |right: &&Right| {
        right.namespace.is_empty() || task.deployment.leadership != Leadership::Held
    };
    let mut by_resource: BTreeMap<&str, (&Right, Vec<&str>)> = BTreeMap::new();
    let first = task.deployment.denied.iter().find(matters)?;
    for right in
        task.deployment.denied.iter().filter(matters).filter(|right| right.account == first.account)
    {
        by_resource.entry(&right.resource).or_insert((right, Vec::new())).1.push(&right.verb);
    }
    let rights: Vec<_> = by_resource
        .iter()
        .map(|(resource, (_, verbs))| format!("{} {resource}", verbs.join(" or ")))
        .collect();
    let mut steps: Remedy = change(format!(
        "{APPLY} If you can do that, stop here: what follows restores only the rights that were found missing."
    ))
    .into();
    for (at, (right, verbs)) in by_resource.values().enumerate() {
        let lead = if at == 0 { "Otherwise, grant" } else { "Also grant" };
        steps = steps.then(grant(lead, task.goal.job(), right, verbs));
    }
    let logged =
        task.logged(|complaint| matches!(complaint, Complaint::Forbidden(_)).then_some(()));
    Some(
        Finding::confirmed(summary(stuck, task, &first.account, &rights), steps)
            .detail(logged.map(|(_, line)| line.quoted())),
    )
}

/// A tenant can write an Event, so these words are never made into a command that grants a right.
fn denied_by_its_words(stuck: &Examined) -> Option<Finding> {
    let task = stuck.drivers_task()?;
    let namespace = task.replica()?.pod.split('/').next()?;
    let pick = |complaint| match complaint {
        Complaint::Forbidden(right) if right.account.split(':').next() == Some(namespace) => {
            Some(right)
        }
        _ => None,
    };
    let (right, line) = match &task.progress {
        Progress::Failing(error) => (pick(complaint(error)?)?, None),
        _ => task.logged(pick).map(|(right, line)| (right, Some(line)))?,
    };
    // A sidecar works without its Events.
    if right.resource.starts_with("events") {
        return None;
    }
    let place = if right.namespace.is_empty() {
        String::new()
    } else {
        format!(" in the namespace {}", right.namespace)
    };
    let rights = [format!("{} {}{place}", right.verb, right.resource)];
    let finding = Finding::new(summary(stuck, task, &right.account, &rights), change(APPLY));
    Some(finding.confirmed_if(line.is_some()).detail(line.map(LogLine::quoted)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let right = Right {
            account: "storage:csi".into(),
            verb: "list".into(),
            resource: "persistentvolumes".into(),
            ..Right::default()
        };
        node.judge_task(Goal::Provision, |task| {
            task.deployment.denied.extend(hit.then_some(right))
        });
        Some(ProvisioningStalled)
    }
}
