//! The sidecar needs something that this Kubernetes no longer has. `csi-provisioner` before 1.4 fails from Kubernetes 1.20, and
//! `csi-attacher` before 3.0 from 1.22. Both only log it. Vendors tag these images anew, so the tag alone makes it only `likely`.
//!
//! - **Confirm:** The sidecar logs `selfLink was empty`, or that the server could not find a `v1beta1` resource.
//! - **Fix:** Upgrade the driver to a release for this Kubernetes.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::cluster::logs::Complaint;
use crate::input::cluster::Job;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(sidecar_too_old)).rules_out(STALLS)],
    yields_to: &[Cause::ControllerDown],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

/// The first version that works, and from which minor version of Kubernetes it is needed.
fn minimum(job: Job) -> Option<((u32, u32), u32)> {
    match job {
        Job::Provisioner => Some(((1, 4), 20)),
        Job::Attacher => Some(((3, 0), 22)),
        Job::Resizer | Job::Snapshotter => None,
    }
}

/// Only of an image that has nothing but the sidecar.
fn version(image: &str, job: Job) -> Option<(u32, u32)> {
    let (name, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    let mut numbers =
        tag.trim_start_matches('v').split(['.', '-']).map(|number| number.parse().ok());
    name.contains(&job.to_string()).then_some((numbers.next()??, numbers.next()??))
}

fn sidecar_too_old(stuck: &Examined) -> Option<Finding> {
    let task = stuck.drivers_task().filter(|task| task.is_silent())?;
    let (job, sidecar, kubernetes) =
        (task.goal.job(), task.sidecar_name(), task.deployment.kubernetes);
    let tagged = version(&task.replica()?.sidecar.container.image, job);
    let is_tagged_old = minimum(job)
        .zip(tagged)
        .is_some_and(|((least, from), tagged)| tagged < least && kubernetes >= from);
    let logged = task.logged(|complaint| {
        matches!(complaint, Complaint::NoSelfLink | Complaint::ApiRemoved).then_some(complaint)
    });
    let is_known = is_tagged_old
        || logged.as_ref().is_some_and(|(complaint, _)| *complaint == Complaint::NoSelfLink);
    let needed = match minimum(job).filter(|_| is_known) {
        Some(((major, minor), _)) => format!("{sidecar} {major}.{minor} or later"),
        None => logged.as_ref().map(|_| format!("a newer {sidecar}"))?,
    };
    let finding = Finding::new(
        format!(
            "The {sidecar} sidecar of {} is too old: this Kubernetes needs {needed}. {} {}",
            task.driver,
            stuck.describe(task),
            task.place()
        ),
        change(format!(
            "Upgrade the driver to a release for this Kubernetes, with {needed}. Apply that release's roles too, as a newer sidecar needs more rights."
        )),
    );
    Some(finding.confirmed_if(logged.is_some()).detail(logged.map(|(_, line)| line.quoted())))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let image =
            if hit { "sidecars/csi-provisioner:v1.3.0" } else { "vendor/all-in-one:v1.3.0" };
        node.judge_task(Goal::Provision, |task| {
            task.deployment.replicas[0].sidecar.container.image = image.into()
        });
        Some(ProvisioningStalled)
    }
}
