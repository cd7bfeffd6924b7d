//! Asks the API what a verdict on a suspect needs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::StorageClass;
use mountscope_core::api;
use mountscope_core::cause::Diagnosis;
use mountscope_core::causes::cluster::{
    PendingClaim, Progress, StuckAttachment, StuckResize, UnpopulatedClaim,
};
use mountscope_core::causes::{Subject, diagnose};
use mountscope_core::input::key::Target;
use mountscope_core::input::workload::{Object, ObjectKind};

use super::sidecars::{Job, Sidecars};
use super::store::{Request, Resize};
use super::suspects::Suspect;
use crate::cluster::client::Kubernetes;
use crate::cluster::{events, migration};

const MAX_BLOCKED: usize = 8;

pub struct Diagnosed {
    pub diagnosis: Diagnosis,
    pub node: String,
    pub age: Duration,
    pub targets: Vec<Target>,
}

/// With its claim, if it has one.
pub async fn names_of_pv(
    kubernetes: &Kubernetes,
    driver: &str,
    pv: &str,
) -> Result<(api::Volume, Option<Object>)> {
    let found = if pv.is_empty() { None } else { kubernetes.get::<PersistentVolume>(pv).await? };
    let (_, id) = found.as_ref().and_then(migration::driver_and_handle).unwrap_or_default();
    let claim = found.and_then(|volume| volume.spec?.claim_ref).unwrap_or_default();
    let volume = api::Volume {
        id,
        driver: driver.to_owned(),
        pv: pv.to_owned(),
        pvc: claim.name.unwrap_or_default(),
        namespace: claim.namespace.unwrap_or_default(),
        ..api::Volume::default()
    };
    let (namespace, name) = (volume.namespace.clone(), volume.pvc.clone());
    Ok((
        volume,
        claim.uid.map(|uid| Object {
            kind: ObjectKind::PersistentVolumeClaim,
            namespace,
            name,
            uid,
        }),
    ))
}

fn elapsed(since: SystemTime) -> Duration {
    since.elapsed().unwrap_or_default()
}

async fn ask_about_claim(
    kubernetes: &Kubernetes,
    sidecars: &Sidecars,
    name: &str,
    request: Request,
) -> Result<Option<Diagnosed>> {
    let (namespace, name) = name.split_once('/').unwrap_or_default();
    let all = events::of(kubernetes, namespace, "uid", &request.uid).await?;
    let latest = |reason| all.iter().find(|event| events::has_reason(event, &[reason]));
    let state = match (latest("ProvisioningFailed"), latest("Provisioning")) {
        (Some(failure), _) => {
            Progress::Failing(events::redacted(events::message(failure)).to_string())
        }
        (None, Some(_)) => Progress::Working,
        (None, None) => Progress::Silent,
    };
    // The provisioner stands down for a populator, and the copy can take hours. The claim that a
    // populator makes for its own work is checked like any other.
    if !request.populator.is_empty() {
        let claim = UnpopulatedClaim {
            kind: &request.populator,
            age: elapsed(request.since),
            is_unrecognised: latest("UnrecognizedDataSourceKind").is_some(),
        };
        let diagnosis = diagnose(Subject::Population(&claim));
        return Ok(diagnosis.map(|diagnosis| of_claim(diagnosis, (namespace, name), request)));
    }
    // A provisioner can hand a claim back to the scheduler, which then waits for a consumer again.
    if !request.has_node && !request.class.is_empty() && state == Progress::Silent {
        let class = kubernetes.get::<StorageClass>(&request.class).await?;
        if class.and_then(|class| class.volume_binding_mode).as_deref()
            == Some("WaitForFirstConsumer")
        {
            return Ok(None);
        }
    }
    let own = latest("ProvisioningFailed").or(latest("Provisioning"));
    let reporter =
        own.and_then(|event| event.source.as_ref()?.component.as_deref()).unwrap_or_default();
    let sidecar = sidecars
        .find(kubernetes, (&request.provisioner, Job::Provisioner), reporter)
        .await
        .unwrap_or_default();
    let diagnosis = diagnose(Subject::Claim(&PendingClaim {
        driver: &request.provisioner,
        age: elapsed(request.since),
        progress: &state,
        sidecar: sidecar.as_ref(),
    }));
    Ok(diagnosis.map(|diagnosis| of_claim(diagnosis, (namespace, name), request)))
}

fn of_claim(diagnosis: Diagnosis, (namespace, name): (&str, &str), request: Request) -> Diagnosed {
    let (age, namespace, name) = (elapsed(request.since), namespace.to_owned(), name.to_owned());
    let volume = api::Volume {
        driver: request.provisioner,
        namespace: namespace.clone(),
        pvc: name.clone(),
        ..Default::default()
    };
    let claim =
        Object { kind: ObjectKind::PersistentVolumeClaim, namespace, name, uid: request.uid };
    Diagnosed { diagnosis, node: String::new(), age, targets: vec![(claim, volume)] }
}

async fn ask_about_resize(
    kubernetes: &Kubernetes,
    sidecars: &Sidecars,
    (name, pv): (&str, &str),
    resize: Resize,
) -> Result<Option<Diagnosed>> {
    let class = match &*resize.class {
        "" => None,
        name => kubernetes.get::<StorageClass>(name).await?,
    };
    let Some(class) = class else { return Ok(None) };
    let (namespace, name) = name.split_once('/').unwrap_or_default();
    let all = events::of(kubernetes, namespace, "uid", &resize.uid).await?;
    // An earlier expansion's events are kept for an hour.
    let ends = ["VolumeResizeSuccessful", "FileSystemResizeRequired", "FileSystemResizeSuccessful"];
    let current = || all.iter().take_while(|event| !events::has_reason(event, &ends));
    let latest = |reason| current().find(|event| events::has_reason(event, &[reason]));
    let progress = match (latest("VolumeResizeFailed"), latest("Resizing")) {
        (Some(failure), _) => {
            Progress::Failing(events::redacted(events::message(failure)).to_string())
        }
        (None, Some(_)) => Progress::Working,
        (None, None) => Progress::Silent,
    };
    let driver =
        if resize.provisioner.is_empty() { &class.provisioner } else { &resize.provisioner };
    let sidecar = sidecars.find(kubernetes, (driver, Job::Resizer), "").await.unwrap_or_default();
    let age = elapsed(resize.since);
    let stuck = StuckResize {
        driver,
        capacity: &resize.capacity,
        asked: &resize.asked,
        is_allowed: class.allow_volume_expansion == Some(true),
        age,
        progress: &progress,
        sidecar: sidecar.as_ref(),
    };
    let Some(diagnosis) = diagnose(Subject::Resize(&stuck)) else { return Ok(None) };
    let (volume, _) = names_of_pv(kubernetes, driver, pv).await?;
    let (namespace, name) = (namespace.to_owned(), name.to_owned());
    let claim =
        Object { kind: ObjectKind::PersistentVolumeClaim, namespace, name, uid: resize.uid };
    Ok(Some(Diagnosed { diagnosis, node: String::new(), age, targets: vec![(claim, volume)] }))
}

pub async fn ask(
    kubernetes: &Kubernetes,
    sidecars: &Sidecars,
    suspect: Suspect,
) -> Result<Option<Diagnosed>> {
    let (name, attachment, is_orphan, since, mut blocked) = match suspect {
        Suspect::Claim { name, request } => {
            return ask_about_claim(kubernetes, sidecars, &name, request).await;
        }
        Suspect::Resize { name, pv, resize } => {
            return ask_about_resize(kubernetes, sidecars, (&name, &pv), resize).await;
        }
        Suspect::Attachment { name, attachment, is_orphan, since, blocked } => {
            (name, attachment, is_orphan, since, blocked)
        }
        Suspect::Undecided => return Ok(None),
    };
    blocked.truncate(MAX_BLOCKED);
    let (volume, claim) = names_of_pv(kubernetes, &attachment.driver, &attachment.pv).await?;
    let names: Vec<String> =
        blocked.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
    let pv = if attachment.pv.is_empty() { &name } else { &attachment.pv };
    let stuck = StuckAttachment {
        name: &name,
        pv,
        node: &attachment.node,
        age: elapsed(since),
        error: attachment.error.as_deref(),
        blocked: &names,
        is_orphan,
    };
    let Some(diagnosis) = diagnose(Subject::Attachment(&stuck)) else { return Ok(None) };
    let of_pod = |pod: &Object| api::Volume {
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        ..volume.clone()
    };
    let own = Object {
        kind: ObjectKind::VolumeAttachment,
        namespace: String::new(),
        name: name.clone(),
        uid: attachment.uid.clone(),
    };
    let first = (own, blocked.first().map_or(volume.clone(), of_pod));
    let targets = std::iter::once(first)
        .chain(blocked.iter().map(|pod| (pod.clone(), of_pod(pod))))
        .chain(claim.filter(|_| blocked.is_empty()).map(|claim| (claim, volume.clone())))
        .collect();
    Ok(Some(Diagnosed { diagnosis, node: attachment.node.clone(), age: elapsed(since), targets }))
}
