//! A claim is Pending, and its provisioner has not responded, is still working, or is failing. A claim that only waits for its
//! first consumer (`WaitForFirstConsumer`) is not reported.
//!
//! - **Confirm:** `kubectl describe pvc`: if the only events are `ExternalProvisioning`, no provisioner is handling the claim.
//! - **Fix:** Run the `kubectl logs` command in the advice. Install or upgrade the sidecar, or fix what it reports. A
//!   StorageClass's provisioner and parameters cannot be edited, so create a corrected copy under a new name. Nor can a claim's
//!   class or `dataSourceRef`: save the claim, correct the file, and run `kubectl replace --force -f claim.yaml`, but only while
//!   the claim is still Pending. The advice has the commands.

use crate::causes::prelude::*;
use crate::causes::shared::cluster::{PendingClaim, Progress, Sidecar, UnpopulatedClaim};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Claim(provisioning_stalled)), rule(Test::Population(populator_missing))],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

/// The copy must not become the default class as well.
fn copy_class() -> Remedy {
    remedy![
        inspect(
            "A StorageClass's provisioner and parameters cannot be edited, and other claims use it. \
             Go on only if one of them is wrong, and copy the class."
        )
        .run(sh!(
            r#"kubectl annotate --dry-run=client -o yaml storageclass "$(kubectl get pvc -n {} {} -o jsonpath='{{.spec.storageClassName}}')" storageclass.kubernetes.io/is-default-class- > class.yaml"#,
            NAMESPACE,
            CLAIM
        )),
        change("In class.yaml, give the copy a new name and the right value."),
        change("Create it.").run(sh!("kubectl create -f class.yaml")),
    ]
}

fn replace_claim(correction: &str) -> Irreversible {
    Irreversible {
        protect: change("A claim cannot be edited for this, so save it.").run(sh!(
            "kubectl get pvc -n {} {} -o yaml > claim.yaml",
            NAMESPACE,
            CLAIM
        )),
        prepare: change(format!("In claim.yaml, {correction}.")).into(),
        check: inspect("Go on only while the claim is still Pending, and so has no data.")
            .run(sh!("kubectl get pvc -n {} {}", NAMESPACE, CLAIM)),
        text: "Replace the claim.".into(),
        command: Some(sh!(
            "kubectl wait -n {} pvc {} --for=jsonpath='{{.status.phase}}'=Pending --timeout=0 && kubectl replace --force -f claim.yaml",
            NAMESPACE,
            CLAIM
        )),
        afterwards: Remedy::default(),
        otherwise: inspect(format!(
            "Only while the claim is still Pending, create it anew and {correction}."
        )),
    }
}

fn provisioning_stalled(claim: &PendingClaim) -> Option<Finding> {
    let PendingClaim { driver, age, progress, sidecar } = *claim;
    let (state, hint) = progress
        .describe("Check the StorageClass's parameters, and the backend's quota and credentials.");
    let (place, step) = sidecar.map(Sidecar::describe).unwrap_or((
        "No pod with the driver's provisioner sidecar was found.".to_owned(),
        inspect(
            "Check that the driver's controller is installed, and that the StorageClass's \
             provisioner is spelled correctly.",
        )
        .run(sh!("kubectl get csidrivers,storageclasses")),
    ));
    let summary = format!(
        "The claim has waited {} for the provisioner {driver}, which {state}. {place}",
        format_duration(age)
    );
    let mut advice = remedy![step, inspect(hint)];
    let may_be_misspelled = sidecar.is_none() && *progress == Progress::Silent;
    if may_be_misspelled || matches!(progress, Progress::Failing(_)) {
        let replace = replace_claim("set storageClassName to the new class");
        advice = remedy![advice, copy_class(), replace];
    }
    Some(Finding::confirmed(summary, advice))
}

fn populator_missing(claim: &UnpopulatedClaim) -> Option<Finding> {
    let UnpopulatedClaim { kind, age, is_unrecognised } = *claim;
    if !is_unrecognised {
        return None;
    }
    let finding = Finding::confirmed(
        format!(
            "The claim has waited {} to be populated from a {kind}, but no volume populator is \
             registered for that kind.",
            format_duration(age)
        ),
        remedy![
            change(
                "If the claim names the right kind, install the volume populator and stop here."
            ),
            replace_claim("correct dataSourceRef and remove dataSource"),
        ],
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let age = Duration::from_mins(1);
        let claim = UnpopulatedClaim { kind: "Import", age, is_unrecognised: hit };
        node.judge(Subject::Population(&claim));
        None
    }
}
