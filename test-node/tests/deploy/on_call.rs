//! From a page to the fix, with nothing but a laptop.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{CsiDriver, NODE, Object, Tenant};
use test_node::kubelet::Volume;
use test_node::lab::eventually;
use test_node::lab::http::text;
use test_node::mount_table::is_mounted;
use test_node::node::KUBELET_ROOT;
use test_node::plugin::Lookup;

use crate::alertmanager::TEAM;
use crate::laptop::Laptop;
use crate::rig::{DRIVER, Rig, blank_volume, workload};

const BLANK: &str = "unformatted_read_only";

pub fn the_pages_command_gives_the_steps_after_a_rollout(rig: &Rig) -> Result<()> {
    let (cluster, viewer) = (&rig.cluster, &rig.viewer);
    let driver = CsiDriver::new("paging.example.org").install(cluster)?;
    let (_gone_claim, gone) = workload(
        cluster,
        "yesterday",
        &driver.name,
        blank_volume(cluster, "yesterday")?.flag("ro"),
    )?;
    cluster.api.await_event(&gone.object, "UnformattedReadOnly", "")?;
    let (claim, pod) =
        workload(cluster, TEAM, &driver.name, blank_volume(cluster, TEAM)?.flag("ro"))?;
    let first = rig.alertmanager.await_alert("pager", "driver", &driver.name)?;
    let description = text(&first["annotations"]["description"]);
    ensure!(description.contains(&format!("yesterday/yesterday-0 on {NODE}: {BLANK}")), "{first}");
    let routed = rig.alertmanager.await_alert("team", "namespace", TEAM)?;
    let command_of = |alert: &Value| {
        let (_, command) =
            text(&alert["annotations"]["description"]).split_once("run: ").context("no command")?;
        anyhow::Ok(command.to_owned())
    };
    let since = || {
        let event = viewer.run(&format!("{} -o json 2>/dev/null", command_of(&routed)?))?;
        anyhow::Ok(serde_json::from_str::<Value>(&event)?["since"].clone())
    };
    let before = since()?;

    rig.roll_out()?;
    for alert in [&first, &routed] {
        let answer = viewer.run(&command_of(alert)?)?;
        ensure!(
            ["FAILED", BLANK, "What to do", "blkid -p"].iter().all(|it| answer.contains(it)),
            "{answer}"
        );
    }
    ensure!(before.is_string() && since()? == before, "since has moved from {before}");
    ensure!(
        viewer.run("kubectl auth can-i create pods --subresource=exec -A").is_err(),
        "view may exec"
    );

    cluster.remove(&gone)?;
    rig.prometheus.await_no_alert(&json!({"workload_namespace": "yesterday"}))?;
    cluster.kubectl(&["delete", "namespace", "yesterday"])?;
    rig.roll_out()?;
    viewer.expect("mountscope explain yesterday/yesterday-0 --since 1h", &["RESOLVED", BLANK])?;
    viewer.expect("mountscope incidents", &["pod/payments-0", &claim.object.namespace])?;
    cluster.remove(&pod)?;
    viewer.expect(&format!("mountscope incidents -n {TEAM}"), &["No open incident"]).map(drop)
}

pub fn each_name_gives_the_evidence_and_a_tenant_only_the_advice(rig: &Rig) -> Result<()> {
    let (cluster, viewer) = (&rig.cluster, &rig.viewer);
    let driver = CsiDriver::new("named.example.org").install(cluster)?;
    let (claim, pod) =
        workload(cluster, "named", &driver.name, blank_volume(cluster, "named")?.flag("ro"))?;
    let row = format!("named pod/named-0 {NODE} failed {BLANK}");
    viewer.expect("kubectl mountscope incidents -A", &[&row])?;
    let listed: Value =
        serde_json::from_str(&viewer.run("mountscope incidents -n named -o json")?)?;
    let Volume { id, pv, .. } = &claim.volume;
    let of_pod = [
        "named/named-0",
        "-n named pod/named-0",
        "-A pod named-0",
        "-n named pvc/claim-named",
        "--context lab named/claim-named",
    ];
    for name in of_pod.into_iter().chain([pv, id, &pod.uid, text(&listed["incident"])]) {
        viewer.expect(
            &format!("mountscope explain {name}"),
            &["FAILED", BLANK, "blkid -p", "exit 2"],
        )?;
    }

    let tenant = Laptop::with_role(cluster, "tenant", "view", Some("named"))?;
    let answer = tenant
        .expect("mountscope explain -n named pod/named-0", &[BLANK, "What to do", "withheld"])?;
    ensure!(!answer.contains("blkid -p") && !answer.contains("Timeline"), "{answer}");
    tenant.expect("mountscope incidents -n named", &[BLANK])?;
    cluster.remove(&pod)
}

pub fn a_bundle_replays_and_has_no_secret_and_no_other_volume(rig: &Rig) -> Result<()> {
    const PASSWORD: &str = "correct-horse-battery";
    let cluster = &rig.cluster;
    let driver = CsiDriver::new("vendor.example.org").install(cluster)?.name;
    let tenant = cluster.tenant("bundled")?;
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "gold"}, "provisioner": driver, "parameters": {"password": PASSWORD}});
    cluster.api.create(&class)?;
    let mut volume = blank_volume(cluster, "bundled")?.flag("ro");
    volume.volume_context.insert("password".into(), PASSWORD.into());
    let broken = tenant.provide(tenant.pending_claim("broken", "gold")?, &driver, volume)?;
    let sound = tenant.claim(&driver, blank_volume(cluster, "bystander")?)?;
    let pod = tenant.pod("app", &[&broken.object, &sound.object])?;

    let admin = Laptop::with_role(cluster, "bundler", "cluster-admin", None)?;
    // Until one volume has failed, a bundle rightly has both.
    admin.expect("mountscope explain bundled/app", &[BLANK])?;
    let directory = format!("{KUBELET_ROOT}/pods/{}/volumes/kubernetes.io~csi", pod.uid);
    let target = Path::new(&directory).join(&sound.volume.pv).join("mount");
    eventually::holds("the other volume to be mounted", || Ok(is_mounted(&target)?))?;
    let unpack = "rm -rf mountscope-bundle && mountscope bundle bundled/app --to b.tar.gz \
        && tar -xzf b.tar.gz && cd mountscope-bundle";
    admin.expect(&format!("{unpack} && mountscope replay *.recording"), &[BLANK])?;
    let all = admin.run("cd mountscope-bundle && ls && cat *")?;
    for part in [
        "events.jsonl",
        "pv-pv-bundled.json",
        "storageclass-gold.json",
        "\"kubelet\"",
        "\"kernel\"",
        "\"agent\"",
        "\"driver\": \"vendor.example.org ",
    ] {
        ensure!(all.contains(part), "no {part} in {all}");
    }
    for part in [PASSWORD, "bystander", &sound.volume.id] {
        ensure!(!all.contains(part), "{part} is in {all}");
    }
    cluster.remove(&pod)
}

pub fn a_wait_outside_the_driver_is_named_or_unknown(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("unplaced")?;
    let claim = tenant.claim(DRIVER, blank_volume(&rig.cluster, "unplaced")?)?;
    let mut spec = Tenant::pod_spec(&[&claim.object]);
    spec["nodeSelector"] = json!({"no": "such-node"});
    let pod = tenant.pod_from("app", spec)?;
    rig.viewer
        .expect("mountscope explain unplaced/app", &["UNKNOWN", "Pending", "FailedScheduling"])?;
    rig.cluster.remove(&pod)?;

    let unbound = tenant.pending_claim("unbound", "no-such-class")?;
    let pod = tenant.pod("waits", &[&unbound])?;
    let parts = ["class_missing", "no-such-class"];
    rig.viewer.expect("mountscope explain unplaced/waits | tr -s ' \\n' ' '", &parts)?;
    rig.cluster.remove(&pod)?;

    // The volume mounts, but kubelet cannot make this folder in it.
    let mut spec = Tenant::pod_spec(&[&claim.object]);
    spec["containers"][0]["volumeMounts"][0]["subPath"] = "x".repeat(300).into();
    let pod = tenant.pod_from("sub", spec)?;
    let parts = ["subpath_failed", "subPath"];
    rig.viewer.expect("mountscope explain unplaced/sub", &parts)?;
    rig.cluster.remove(&pod)
}

/// The PV, the claim and the pod come back under their old names.
pub fn the_advice_for_a_wrong_fs_type_works_and_then_all_is_healthy(rig: &Rig) -> Result<()> {
    let (cluster, viewer, explain) = (&rig.cluster, &rig.viewer, "mountscope explain remade/app");
    let driver = CsiDriver::new("remade.example.org").install(cluster)?.name;
    let tenant = cluster.tenant("remade")?;
    let disk = cluster.lab.node.formatted_image("ext4")?.attach()?;
    let volume = Volume::new("remade")?.on(disk, Lookup::ById)?;
    let claim = tenant.claim(&driver, volume.clone().fs_type("xfs"))?;
    let pod = tenant.pod("app", &[&claim.object])?;
    let advice = viewer.expect(explain, &["FAILED", "filesystem_mismatch", "Retain", "delete"])?;
    ensure!(advice.find("Retain") < advice.find("delete"), "{advice}");

    let pv = Object::new("v1", "PersistentVolume", "", &volume.pv);
    ensure!(cluster.api.patch(&pv, &json!({"spec": {"csi": {"fsType": "ext4"}}})).is_err());
    cluster.api.patch(&pv, &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))?;
    for object in [&pod.object, &claim.object, &pv] {
        cluster.api.delete(object)?;
        cluster.api.await_gone(object)?;
    }
    let claim = tenant.claim(&driver, volume)?;
    let pod = tenant.pod("app", &[&claim.object])?;
    cluster.await_running(&pod)?;
    for name in ["remade/app", "remade/claim-remade", "pv/pv-remade"] {
        let answer = viewer.expect(&format!("mountscope explain {name}"), &["HEALTHY"])?;
        ensure!(!answer.contains("FAILED"), "{answer}");
    }
    cluster.remove(&pod)
}

pub fn a_start_includes_the_time_for_fs_group(rig: &Rig) -> Result<()> {
    let cluster = &rig.cluster;
    let driver = CsiDriver::new("crowded.example.org").install(cluster)?.name;
    let files = tempfile::tempdir_in(cluster.lab.file(""))?;
    for directory in (0..100).map(|index| files.path().join(index.to_string())) {
        fs::create_dir(&directory)?;
        (0..200).try_for_each(|index| fs::write(directory.join(index.to_string()), ""))?;
    }
    let volume =
        Volume::new("owned")?.on(cluster.lab.node.blank_image()?.attach()?, Lookup::ById)?;
    test_node::process::run(
        cluster.lab.command("mkfs.ext4")?.arg("-qd").arg(files.path()).arg(volume.device()),
    )?;
    let tenant = cluster.tenant("owned")?;
    let claim = tenant.claim(&driver, volume)?;
    let mut spec = Tenant::pod_spec(&[&claim.object]);
    spec["securityContext"] = json!({"fsGroup": 2000});
    let pod = tenant.pod_from("app", spec)?;
    rig.viewer.expect("mountscope explain owned/app", &["HEALTHY", "fsGroup"])?;
    cluster.remove(&pod)
}
