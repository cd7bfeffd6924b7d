//! A driver's controller that is broken, and the errors of one that works.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::agent::Event;
use test_node::cluster::controller::{OLD_PROVISIONER, sidecar_image};
use test_node::cluster::{Controller, CsiDriver, HANGS, NODE, Object, Tenant};
use test_node::csi::{CreateReply, CreateRequest};
use test_node::kubelet::Kubelet;
use test_node::lab::image::IMAGE;
use test_node::node::KUBELET_ROOT;
use test_node::plugin::controller::{Fault, Operation};
use test_node::process::run;

use super::{await_bound, ensure_whole, explained, stuck, with_data};
use crate::rig::Rig;

fn deployed(
    rig: &Rig,
    driver: &str,
    jobs: &[&str],
    adjust: impl FnOnce(&mut Value),
) -> Result<Controller> {
    CsiDriver::new(driver).declare(&rig.cluster)?;
    Controller::deploy(&rig.cluster, driver, jobs, adjust)
}

pub(super) fn working(rig: &Rig, driver: &str, jobs: &[&str]) -> Result<Controller> {
    let controller = deployed(rig, driver, jobs, |_| {})?;
    controller.await_pod(&rig.cluster)?;
    Ok(controller)
}

/// In a namespace of its own.
pub(super) fn claim_on(rig: &Rig, controller: &Controller) -> Result<Object> {
    rig.cluster
        .tenant(&format!("{}-user", controller.namespace))?
        .pending_claim("data", &controller.namespace)
}

fn set_image(rig: &Rig, controller: &Controller, container: &str, image: &str) -> Result<String> {
    controller.kubectl(
        &rig.cluster,
        &["set", "image", "deployment/controller", &format!("{container}={image}")],
    )
}

/// A founding report.
pub fn fsx_provisioner_is_too_old_and_only_logs_it(rig: &Rig) -> Result<()> {
    let old = |spec: &mut Value| spec["containers"][1]["image"] = OLD_PROVISIONER.into();
    let controller = deployed(rig, "fsx.example.org", &["provisioner"], old)?;
    let (pod, claim) = (controller.await_pod(&rig.cluster)?, claim_on(rig, &controller)?);
    let needs = "this Kubernetes needs csi-provisioner 1.4 or later";
    let administrator = stuck(rig, &claim, "sidecar_too_old", &[needs, &pod, OLD_PROVISIONER])?;
    ensure!(administrator.event.confidence == "likely");
    let event = explained(rig, &claim, "sidecar_too_old", &[needs, "selfLink was empty"])?;
    ensure!(event.confidence == "confirmed", "{}", event.line);
    // A tenant gets the cause that was posted, and is told what could not be read.
    rig.laptop_of(&claim.namespace, "view")?.await_printed(
        &["explain", &claim.full_name()],
        |printed| {
            printed.stdout.contains("sidecar_too_old")
                && !printed.stdout.contains("selfLink")
                && printed.stderr.contains("the drivers' pods")
        },
    )?;
    let bundle = rig.cluster.lab.file("fsx.tar.gz");
    rig.laptop().run(&["bundle", &claim.full_name(), "--to", &bundle])?;
    let packed = run(Command::new("tar").args(["-xzOf", &bundle]))?;
    ensure!(packed.contains("selfLink was empty"), "{packed}");

    administrator.follow("sidecar_too_old", |reader| {
        reader.does("Upgrade", || {
            set_image(rig, &controller, "csi-provisioner", &sidecar_image("provisioner"))
        })
    })?;
    await_bound(rig, &claim)
}

pub fn a_provisioner_that_may_not_list_pvs_gets_the_right(rig: &Rig) -> Result<()> {
    let (cluster, controller) =
        (&rig.cluster, working(rig, "barred.example.org", &["provisioner"])?);
    let drop_pvs = r#"--patch=[{"op":"remove","path":"/rules/0"}]"#;
    cluster.kubectl(&["patch", "clusterrole", &controller.namespace, "--type=json", drop_pvs])?;
    // Before any claim waits for it.
    rig.laptop().await_printed(&["explain", "driver/barred.example.org"], |printed| {
        [
            "FAILED sidecar_forbidden",
            "--verb='create,delete,get,list,patch,watch' --resource=persistentvolumes",
        ]
        .iter()
        .all(|part| printed.stdout.contains(part))
    })?;
    let (first, claim) = (controller.await_pod(cluster)?, claim_on(rig, &controller)?);
    let administrator =
        stuck(rig, &claim, "sidecar_forbidden", &["persistentvolumes", "barred/csi", &first])?;

    controller.kubectl(cluster, &["delete", "pod", &first])?;
    let second = controller.await_pod(cluster)?;
    explained(rig, &claim, "sidecar_forbidden", &[&second, "cannot list resource"])?;
    rig.laptop()
        .await_listed(&claim.namespace, |open| open.iter().any(|event| event.names(&second)))?;
    administrator.follow("sidecar_forbidden", |reader| reader.skips("Apply the roles"))?;
    await_bound(rig, &claim)
}

pub fn a_plugin_whose_image_is_not_pulled_gets_another(rig: &Rig) -> Result<()> {
    const MISSING: &str = "localhost/no-such-plugin:v9";
    let controller = deployed(rig, "unpulled.example.org", &["provisioner"], |spec| {
        (spec["containers"][0]["image"], spec["containers"][0]["imagePullPolicy"]) =
            (MISSING.into(), "Never".into());
    })?;
    let claim = claim_on(rig, &controller)?;
    explained(rig, &claim, "controller_down", &["ErrImageNeverPull"])?;
    let mut administrator =
        stuck(rig, &claim, "controller_down", &["the container plugin", MISSING])?;
    administrator.event.remedy =
        explained(rig, &claim, "controller_down", &["ErrImageNeverPull"])?.remedy;
    administrator.follow("controller_down", |reader| {
        reader.does("Correct the image", || set_image(rig, &controller, "plugin", IMAGE))
    })?;
    await_bound(rig, &claim)
}

pub fn a_plugin_that_crashes_is_quoted_without_its_key(rig: &Rig) -> Result<()> {
    const KEY: &str = "Zq81mmxPw0aaK3vT9rLd2YhB7uXc5NeG";
    let line = json!({"level": "fatal", "msg": "cannot log in to the array", "error": format!("{KEY} has expired")});
    let controller = deployed(rig, "crashing.example.org", &["provisioner"], |spec| {
        spec["containers"][0]["command"] =
            json!(["/busybox/sh", "-c", format!("echo starting; echo '{line}'; exit 3")]);
    })?;
    let claim = claim_on(rig, &controller)?;
    let event = explained(
        rig,
        &claim,
        "controller_down",
        &["exit code 3", "cannot log in to the array: <redacted> has expired"],
    )?;
    ensure!(!event.line.contains(KEY), "{}", event.line);
    rig.checks.await_cause("controller_down", |event| event.volume.namespace == claim.namespace)?;
    rig.cluster.api.delete(&controller.deployment())?;
    rig.cluster.api.delete(&claim)
}

pub fn a_controller_without_a_leader_or_a_pod_is_brought_back(rig: &Rig) -> Result<()> {
    let (cluster, controller) = (&rig.cluster, working(rig, "hung.example.org", &["provisioner"])?);
    await_bound(rig, &claim_on(rig, &controller)?)?;
    let (pod, tenant) = (controller.await_pod(cluster)?, cluster.tenant("hung-later")?);
    controller.kubectl(cluster, &["annotate", "pod", &pod, &format!("{HANGS}=true")])?;
    rig.outwait_the_threshold();
    let claim = tenant.pending_claim("first", &controller.namespace)?;
    let administrator = stuck(rig, &claim, "leader_missing", &["its Lease expired", &pod])?;

    // A Lease counts only beside a pod that no tenant could run, as the node plugin is.
    let beside = Tenant::pod_spec(&[]);
    cluster.api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": controller.namespace, "name": "node"}, "spec": beside}))?;
    controller.kubectl(cluster, &["scale", "deployment/controller", "--replicas=0"])?;
    explained(rig, &claim, "controller_down", &["no pod has its csi-provisioner sidecar"])?;
    controller.kubectl(cluster, &["scale", "deployment/controller", "--replicas=1"])?;
    await_bound(rig, &claim)?;
    rig.checks.await_resolution(&administrator.event).map(drop)
}

pub fn a_sidecar_that_hangs_is_restarted(rig: &Rig) -> Result<()> {
    let hangs = json!({"spec": {"template": {"metadata": {"annotations": {HANGS: "true"}}}}});
    let (cluster, controller) =
        (&rig.cluster, deployed(rig, "asleep.example.org", &["resizer"], |_| {})?);
    let containers = json!({"spec": {"template": {"spec": {"containers": [Controller::sidecar("provisioner")]}}}});
    cluster.api.patch(&controller.deployment(), &hangs)?;
    controller
        .kubectl(cluster, &["patch", "deployment/controller", &format!("--patch={containers}")])?;
    controller.kubectl(cluster, &["rollout", "status", "deployment/controller"])?;
    let (pod, claim) = (controller.await_pod(cluster)?, claim_on(rig, &controller)?);
    stuck(rig, &claim, "leader_missing", &["it has made no Lease", &pod])?.follow(
        "leader_missing",
        |reader| {
            reader.does("restart its pod", || {
                controller.kubectl(cluster, &["annotate", "pod", &pod, &format!("{HANGS}-")])
            })
        },
    )?;
    await_bound(rig, &claim)
}

pub fn a_controller_gets_the_sidecar_that_it_lacks(rig: &Rig) -> Result<()> {
    let (cluster, controller) =
        (&rig.cluster, working(rig, "fixed.example.org", &["provisioner"])?);
    let (pod, claim) = (controller.await_pod(cluster)?, claim_on(rig, &controller)?);
    await_bound(rig, &claim)?;
    cluster.api.patch(&claim, &json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}))?;
    let containers =
        json!({"spec": {"template": {"spec": {"containers": [Controller::sidecar("resizer")]}}}});
    stuck(rig, &claim, "sidecar_missing", &["no csi-resizer sidecar", &pod, "from 1Gi to 2Gi"])?
        .follow("sidecar_missing", |reader| {
            reader.does("turn the csi-resizer", || {
                controller.kubectl(
                    cluster,
                    &["patch", "deployment/controller", &format!("--patch={containers}")],
                )
            })
        })
        .map(drop)
}

pub fn a_controllers_errors_get_the_causes_of_a_nodes(rig: &Rig) -> Result<()> {
    let (cluster, driver) =
        (&rig.cluster, CsiDriver::attaching("cloud.example.org").install(&rig.cluster)?);
    let controller =
        Controller::deploy(cluster, &driver.name, &["provisioner", "attacher"], |_| {})?;
    let mend = |operation| controller.set_fault(cluster, operation, None);
    controller.await_pod(cluster)?;
    controller.set_fault(
        cluster,
        "provision",
        Some("StatusCode: 403, UnauthorizedOperation: not authorized to perform CreateVolume"),
    )?;
    let claim = claim_on(rig, &controller)?;
    stuck(rig, &claim, "access_denied", &["UnauthorizedOperation", "create the volume"])?
        .follow("access_denied", |reader| reader.does("allowing its role", || mend("provision")))?;

    controller.set_fault(
        cluster,
        "attach",
        Some("AttachmentLimitExceeded: the instance has 27 volumes"),
    )?;
    let (claim, pod) = rig.workload("cloud-pod", &driver.name, with_data(rig, "cloud")?)?;
    rig.expect_on_pod(&pod, &claim, "stalled", "attach_limit_reached")?;
    explained(rig, &pod.object, "attach_limit_reached", &["27 volumes", NODE])?;
    mend("attach")?;
    ensure_whole(rig, &pod, &claim)
}

pub fn an_attachment_waits_for_a_controller_that_is_down(rig: &Rig) -> Result<()> {
    let (cluster, driver) =
        (&rig.cluster, CsiDriver::attaching("nowhere.example.org").install(&rig.cluster)?);
    let unplaced = |spec: &mut Value| spec["nodeSelector"] = json!({"no": "such-node"});
    Controller::deploy(cluster, &driver.name, &["attacher"], unplaced)?;
    let (claim, pod) = rig.sound_workload("unattached", &driver.name)?;
    rig.checks.await_cause("controller_down", |event| {
        event.volume.pv == claim.volume.pv && event.operation == "attach"
    })?;
    explained(rig, &pod.object, "controller_down", &["Unschedulable", &claim.volume.pv])?;
    // The agent's incident says less of the same.
    rig.agent.await_cause("attach_stalled", |event| event.volume.pod_uid == pod.uid)?;
    let name = pod.object.full_name();
    rig.laptop().await_printed(&["explain", &name], |it| {
        it.stdout.contains("controller_down") && !it.stdout.contains("attach_stalled")
    })?;
    cluster.remove(&pod)
}

pub fn a_create_volume_that_an_agent_sees_is_the_claims_incident(rig: &Rig) -> Result<()> {
    let (cluster, driver) =
        (&rig.cluster, CsiDriver::new("local.example.org").install(&rig.cluster)?);
    cluster.api.create(&json!({"apiVersion": super::STORAGE, "kind": "StorageClass", "metadata": {"name": "local"}, "provisioner": driver.name}))?;
    let claim = cluster.tenant("seen-twice")?.pending_claim("data", "local")?;
    let name = format!("pvc-{}", cluster.api.uid(&claim)?);
    Operation::Provision.spoil(&name, &Fault::Fail("pool tank is full".into()))?;
    let sidecar = Kubelet::new(KUBELET_ROOT.as_ref(), &driver.name, driver.socket().as_ref());
    ensure!(
        sidecar
            .call::<_, CreateReply>(
                "/csi.v1.Controller/CreateVolume",
                CreateRequest { name: name.clone(), ..CreateRequest::default() }
            )
            .is_err()
    );
    rig.agent.await_cause("backend_error", |event| event.volume.id == name)?;
    rig.expect_pending(&claim)?;
    let is_one = |events: &[Event]| matches!(events, [event] if event.cause == "backend_error" && event.volume.pvc == "data" && event.call.is_some());
    let parsed = |printed: &str| Event::parse_lines(printed).unwrap_or_default();
    rig.laptop().await_printed(&["explain", &claim.full_name(), "--output=json"], |it| {
        is_one(&parsed(&it.stdout))
    })?;
    rig.laptop().await_printed(&["incidents", "--output=json"], |it| {
        parsed(&it.stdout).iter().filter(|event| event.volume.driver == driver.name).count() == 1
    })?;
    cluster.api.delete(&claim)
}
