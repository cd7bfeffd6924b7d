//! Is it this node, this volume or this driver, and why is it slow? One command tells, in its first five lines.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use test_node::agent::for_the_corpus;
use test_node::cluster::{CsiDriver, NODE, Object, Pod, SECOND_NODE, Tenant};
use test_node::lab::eventually;
use test_node::lab::image::IMAGE;
use test_node::process::Process;

use crate::playground::{Playground, with_only};

const NEW_IMAGE: &str = "localhost/plugin:v2";

impl Playground {
    fn start_pod(&self, tenant: &Tenant, driver: &str, node: &str, name: &str) -> Result<Pod> {
        let claim = tenant.claim(driver, self.blank_volume(name)?)?;
        tenant.pod_on(node, name, &[&claim.object])
    }

    fn start_healthy_pod(
        &self,
        tenant: &Tenant,
        driver: &str,
        node: &str,
        name: &str,
    ) -> Result<()> {
        self.start_pod(tenant, driver, node, name)?;
        self.admin
            .run(&format!("mountscope explain {}/{name} --wait 90s", tenant.namespace))
            .map(drop)
    }

    /// What was fetched goes into the corpus.
    fn expect_at_top(&self, pod: &Pod, parts: &[&str]) -> Result<()> {
        let save = for_the_corpus(&format!("reach-{}.view", pod.object.namespace))
            .map(|file| format!("--save-view={}", file.display()));
        self.admin
            .expect(
                &format!(
                    "mountscope explain {} {} 2>&1 | head -5",
                    pod.object.full_name(),
                    save.unwrap_or_default()
                ),
                parts,
            )
            .map(drop)
    }
}

pub fn a_bad_rollout_is_named(rig: &Playground) -> Result<()> {
    let (plugin, tenant) =
        (rig.install(CsiDriver::new("rolled.example.org"))?, rig.cluster.tenant("rollout")?);
    rig.start_healthy_pod(&tenant, &plugin.name, NODE, "before")?;
    rig.start_healthy_pod(&tenant, &plugin.name, SECOND_NODE, "not-yet")?;
    rig.cluster.tag_image(IMAGE, NEW_IMAGE)?;
    rig.replace(&plugin, |container| {
        container["image"] = NEW_IMAGE.into();
        with_only(container, "blkid mount umount");
    })?;
    let pod = rig.start_pod(&tenant, &plugin.name, NODE, "after")?;
    rig.expect_at_top(
        &pod,
        &["helper_missing", "has mounted nothing since its rollout to plugin:v2"],
    )?;
    let change = format!("the image {NEW_IMAGE} in place of {IMAGE}");
    rig.admin.expect(
        "mountscope explain rollout/after",
        &["What changed", &change, "last mounted a volume here"],
    )?;
    rig.ensure_manual_shows("on-call.md", "mountscope explain rollout/after")?;
    rig.admin.expect(
        "mountscope incidents -n rollout | head -5",
        &["helper_missing: 1 incident", "since its rollout"],
    )?;
    rig.admin
        .expect(
            &format!("mountscope explain driver/{}", plugin.name),
            &["1 open incident: helper_missing", &change],
        )
        .map(drop)
}

pub fn one_bad_node_is_named(rig: &Playground) -> Result<()> {
    let plugin = CsiDriver {
        node: SECOND_NODE,
        adjust: |container| with_only(container, "blkid mount"),
        ..CsiDriver::new("uneven.example.org")
    };
    let (plugin, tenant) = (rig.install(plugin)?, rig.cluster.tenant("bad-node")?);
    let pod = rig.start_pod(&tenant, &plugin.name, SECOND_NODE, "first")?;
    rig.start_pod(&tenant, &plugin.name, SECOND_NODE, "second")?;
    rig.start_healthy_pod(&tenant, &plugin.name, NODE, "elsewhere")?;
    rig.expect_at_top(&pod, &[&format!("Only this node fails: 2 of 2 of this driver's volumes on {SECOND_NODE} fail; 1 on other nodes works")])?;
    rig.admin.expect(
        &format!("mountscope explain no/{SECOND_NODE}"),
        &["The node is Ready", "helper_missing", "The node joined"],
    )?;
    rig.admin
        .expect("mountscope explain namespace bad-node", &["2 open incidents", "Also open"])
        .map(drop)
}

pub fn one_bad_volume_is_named_after_it_has_moved(rig: &Playground) -> Result<()> {
    let (plugin, tenant) =
        (rig.install(CsiDriver::new("moving.example.org"))?, rig.cluster.tenant("bad-volume")?);
    let claim = tenant.claim(&plugin.name, rig.blank_volume("wandering")?.flag("ro"))?;
    let first = tenant.pod_on(NODE, "first", &[&claim.object])?;
    rig.start_healthy_pod(&tenant, &plugin.name, NODE, "sound")?;
    rig.admin.expect("mountscope explain bad-volume/first", &["unformatted_read_only"])?;
    rig.cluster.remove(&first)?;
    let second = tenant.pod_on(SECOND_NODE, "second", &[&claim.object])?;
    rig.expect_at_top(
        &second,
        &[
            "Only this volume fails, on both nodes that tried it",
            "1 other volume of this driver works",
        ],
    )
}

pub fn a_slow_attacher_is_named(rig: &Playground) -> Result<()> {
    let (cluster, plugin) =
        (&rig.cluster, CsiDriver::attaching("slow.example.org").install(&rig.cluster)?);
    let (tenant, mut pods) = (cluster.tenant("slow-attacher")?, Vec::new());
    for (name, seconds) in [("usual", 0), ("late", 14)] {
        let claim = tenant.claim(&plugin.name, rig.blank_volume(name)?)?;
        pods.push(tenant.pod(name, &[&claim.object])?);
        cluster.attachment(&claim, NODE).await_request()?;
        sleep(Duration::from_secs(seconds));
        cluster.attachment(&claim, NODE).grant()?;
    }
    rig.expect_at_top(&pods[1], &["HEALTHY", "of it for attaching", "█", "usual"])?;
    rig.admin.expect(
        "mountscope volumes -n slow-attacher --sort-by start | head -2",
        &["claim-late", "healthy", "attaching"],
    )?;
    let attachment =
        rig.admin.run("kubectl get volumeattachments | grep pv-late | cut -d ' ' -f 1")?;
    rig.admin
        .run(&format!("mountscope explain --exit-code volumeattachment/{attachment}"))
        .map(drop)
}

pub fn nothing_is_healthy_while_an_expansion_waits_for_either_part(rig: &Playground) -> Result<()> {
    let (api, tenant) = (&rig.cluster.api, rig.cluster.tenant("growing")?);
    let plugin = CsiDriver::new("growing.example.org").install(&rig.cluster)?;
    rig.add_class("growing", &plugin.name, json!({"allowVolumeExpansion": true}))?;
    let (request, volume) =
        (tenant.pending_claim("data", "growing")?, rig.blank_volume("growing")?);
    let claim = tenant.provide_with(request, &plugin.name, volume, |spec| {
        spec["csi"]["nodeExpandSecretRef"] = json!({"namespace": "growing", "name": "forgotten"})
    })?;
    let pod = tenant.pod_on(NODE, "app", &[&claim.object])?;
    rig.admin.expect("mountscope explain growing/app", &["HEALTHY"])?;

    let mut gibibytes = 1;
    let mut ask_for_more = || {
        gibibytes += 1;
        let size = json!({"storage": format!("{gibibytes}Gi")});
        api.patch(&claim.object, &json!({"spec": {"resources": {"requests": size}}})).map(|_| size)
    };
    let mut size = ask_for_more()?;
    eventually::holds("the class to be awaited", || {
        let printed = rig.admin.run("mountscope explain sc/growing | tr -s ' \\n' ' '")?;
        let is_awaited = printed.contains("waits for its controller");
        // A busy machine can miss the seconds before the wait is an incident.
        if !is_awaited && printed.contains("resize_stalled") {
            size = ask_for_more()?;
            sleep(Duration::from_secs(10));
        }
        Ok(is_awaited && !printed.starts_with("HEALTHY"))
    })?;

    // A resizer's part. The annotation makes kubelet look at once.
    let pv = Object::new("v1", "PersistentVolume", "", &claim.volume.pv);
    api.patch(&pv, &json!({"spec": {"capacity": size}}))?;
    let pending = json!([{"type": "FileSystemResizePending", "status": "True"}]);
    let stage = json!({"storage": "NodeResizePending"});
    api.patch_status(
        &claim.object,
        &json!({"conditions": pending, "allocatedResources": size, "allocatedResourceStatuses": stage}),
    )?;
    api.patch(&pod.object, &json!({"metadata": {"annotations": {"resized": "true"}}}))?;
    let parts = ["UNKNOWN", "still has 1Gi", "VolumeResizeFailed", "forgotten"];
    rig.admin.expect("mountscope explain growing/app", &parts).map(drop)
}

pub fn a_script_waits_for_a_workload_and_follows_its_incident(rig: &Playground) -> Result<()> {
    let (admin, tenant, log) =
        (&rig.admin, rig.cluster.tenant("scripted")?, rig.cluster.lab.file("watched.jsonl"));
    let _watch = Process::spawn(
        &mut admin
            .shell(&format!("exec mountscope incidents -n scripted --watch -o json > {log}"))?,
    )?;
    admin.expect(
        "mountscope explain deploy/web -n scripted --exit-code; echo exit $?",
        &["exit 3"],
    )?;
    admin.expect(
        "mountscope incidents -n scirpted --exit-code; echo exit $?",
        &["no namespace scirpted", "exit 3"],
    )?;
    let (claim, labels) = (tenant.pending_claim("data", "to-come")?, json!({"app": "web"}));
    let template = json!({"metadata": {"labels": labels}, "spec": Tenant::pod_spec(&[&claim])});
    tenant.create(
        "apps/v1",
        "Deployment",
        "web",
        json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )?;
    admin.expect(
        "mountscope explain deploy/web -n scripted --wait 1s; echo exit $?",
        &["0 of 1 pod ready", "class_missing", "exit 1"],
    )?;
    admin.expect(
        "mountscope incidents -n scripted --exit-code; echo exit $?",
        &["class_missing", "exit 1"],
    )?;
    let has_printed = |kind: &str| {
        eventually::holds(kind, || {
            Ok(fs::read_to_string(&log)?.contains(&format!(r#""kind":"{kind}""#)))
        })
    };
    has_printed("stalled")?;

    rig.add_class("to-come", crate::playground::DRIVER, json!({}))?;
    admin.run("mountscope explain deployment.apps/web -n scripted --wait 100s")?;
    admin.expect(
        "mountscope explain deploy web -n scripted",
        &["after the pod was created", "provisioning"],
    )?;
    has_printed("resolved")?;
    admin.run("mountscope incidents -n scripted --exit-code")?;
    admin.expect("mountscope incidents -n scripted --since 10m", &["1 incident, ended"])?;
    rig.cluster.kubectl(&["create", "quota", "-n", "scripted", "none", "--hard=pods=1"])?;
    eventually::holds("the quota to count", || {
        Ok(admin.run("kubectl get quota -n scripted")?.contains("1/1"))
    })?;
    let (labels, spec) = (json!({"app": "db"}), Tenant::pod_spec(&[]));
    tenant.create("apps/v1", "StatefulSet", "db", json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}}))?;
    admin.expect("mountscope explain sts/db -n scripted", &["exceeded quota"])?;
    admin.expect("mountscope explain sc/to-come", &["HEALTHY", "1 mounted volume"]).map(drop)
}
