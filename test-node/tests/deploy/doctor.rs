//! `doctor` finds each fault of an installation before a workload meets it, and its remedy clears it.

use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use serde_json::json;
use test_node::agent::for_the_corpus;
use test_node::cluster::controller::{JOBS, OLD_PROVISIONER, sidecar_image};
use test_node::cluster::{Controller, CsiDriver, NODE, SECOND_NODE, Tenant};
use test_node::node::SHARED;
use test_node::plugin::Prelude;

use crate::laptop::Laptop;
use crate::playground::{DRIVER, Playground, with_only};
use crate::rig::workload;
use crate::trials;

const WITHOUT_AGENTS: &str = "--agent-namespace=nowhere";

impl Playground {
    /// It must be the driver's only error. What was fetched goes into the corpus.
    fn expect_error(&self, driver: &str, flags: &str, finding: &str, parts: &[&str]) -> Result<()> {
        let cause = finding.split(' ').next().unwrap_or_default();
        let file = for_the_corpus(&format!(
            "{cause}-{}.installation",
            if flags.is_empty() { "agents" } else { "api" }
        ));
        let save = file.map(|file| format!("--save-view={}", file.display())).unwrap_or_default();
        let title = format!("ERROR {finding}");
        let parts = [&[&*title, "Found 1 error and 0 warnings", "exit 1"], parts].concat();
        self.admin
            .expect(
                &format!("mountscope doctor --driver {driver} {flags} {save}; echo exit $?"),
                &parts,
            )
            .map(drop)
    }

    fn expect_clear(&self, driver: &str) -> Result<()> {
        self.admin
            .expect(
                &format!("mountscope doctor --driver {driver}"),
                &["Agents find nothing wrong with it on 2 nodes", "Found 0 errors and 0 warnings"],
            )
            .map(drop)
    }
}

pub fn a_healthy_cluster_gets_a_few_lines(rig: &Playground) -> Result<()> {
    rig.expect_clear(DRIVER)?;
    rig.admin.expect("mountscope doctor", &["Its provisioner, attacher and resizer run"])?;
    let save = for_the_corpus("healthy.installation")
        .map(|file| format!("--save-view={}", file.display()));
    let text = rig.admin.run(&format!("mountscope doctor {}", save.unwrap_or_default()))?;
    ensure!(text.lines().count() <= 12 && text.contains("registered on 2 of 2 nodes"), "{text}");
    for (mistyped, known) in [
        ("disk.example.org", "driver/disk.example.org"),
        ("sc/disc", "sc/disk"),
        ("node/worker2", "node/worker-2"),
    ] {
        let explain = format!("mountscope explain {mistyped} 2>&1; echo exit $?");
        rig.admin.expect(&explain, &[&format!("include: {known}"), "exit 1"])?;
    }
    let viewer = Laptop::with_role(&rig.cluster, "viewer", "view", None)?;
    viewer.expect(
        "mountscope doctor; echo exit $?",
        &["the right to list storageclasses", "exit 3"],
    )?;
    rig.admin
        .expect(
            "mountscope doctor -o json",
            &[r#"{"check":"driver","severity":"ok","driver":"disk.example.org","nodes":[]"#],
        )
        .map(drop)
}

pub fn beegfs_plugin_has_the_wrong_directories(rig: &Playground) -> Result<()> {
    let kubelet_folders = vec!["pods", "plugins/kubernetes.io/csi/pv"];
    let plugin =
        rig.install(CsiDriver { kubelet_folders, ..CsiDriver::new("beegfs.example.org") })?;
    for flags in [WITHOUT_AGENTS, ""] {
        rig.expect_error(
            &plugin.name,
            flags,
            &format!("path_not_visible on {NODE}"),
            &["csi/pv instead"],
        )?;
    }
    plugin.stop(&rig.cluster)?;
    let explain = format!("mountscope explain driver/{}", plugin.name);
    rig.admin.expect(&explain, &["UNKNOWN", &format!("not registered on {NODE}")])?;
    CsiDriver { kubelet_folders: vec!["other/kubelet"], ..plugin.clone() }.run(&rig.cluster)?;
    rig.expect_error(
        &plugin.name,
        "",
        "path_not_visible",
        &["cannot see kubelet's /var/lib/kubelet/pods", "other/kubelet instead"],
    )?;
    rig.replace(&plugin, |_| {})?;
    rig.expect_clear(&plugin.name)
}

pub fn a_plugin_that_crashes_is_quoted(rig: &Playground) -> Result<()> {
    let adjust = |container: &mut serde_json::Value| {
        container["command"] = json!(["/busybox/sh", "-c", "echo cannot read its settings; exit 1"])
    };
    let plugin = CsiDriver { adjust, ..CsiDriver::new("crashing.example.org") };
    plugin.declare(&rig.cluster)?;
    plugin.start(&rig.cluster)?;
    let doctor = format!("mountscope doctor --driver {}; echo exit $?", plugin.name);
    rig.admin
        .expect(&doctor, &["last: \"cannot read its settings\"", "logs crashing-", "exit 1"])?;
    let tenant = rig.cluster.tenant("crashing")?;
    let claim = tenant.claim(&plugin.name, rig.blank_volume("crashing")?)?;
    let pod = tenant.pod_on(NODE, "app", &[&claim.object])?;
    let parts =
        ["driver_not_registered", "Log of kube-system/crashing-", "cannot read its settings"];
    rig.admin.expect("mountscope explain crashing/app", &parts)?;
    rig.cluster.remove(&pod)?;
    plugin.stop(&rig.cluster)
}

pub fn a_plugin_whose_mounts_do_not_propagate(rig: &Playground) -> Result<()> {
    let adjust = |container: &mut serde_json::Value| {
        container["volumeMounts"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|mount| mount["mountPropagation"] = "None".into())
    };
    let controller = Controller::deploy(
        &rig.cluster,
        "private.example.org",
        &["provisioner", "resizer"],
        |_| {},
    )?;
    let plugin = rig.install(CsiDriver { adjust, ..CsiDriver::new(&controller.driver) })?;
    for flags in [WITHOUT_AGENTS, ""] {
        rig.expect_error(
            &plugin.name,
            flags,
            &format!("propagation_missing on {NODE}"),
            &["Bidirectional"],
        )?;
    }
    let doctor = format!("mountscope doctor --driver {}", plugin.name);
    rig.admin.expect(&format!("{doctor}; true"), &["Its provisioner and resizer run"])?;
    rig.ensure_manual_shows("check.md", &doctor)?;
    let incidents = format!("mountscope incidents --driver {}", plugin.name);
    rig.admin.expect(&incidents, &[&format!("{NODE} warning propagation_missing")])?;
    trials::expect_failure(
        rig,
        "unpropagated",
        &format!("private --node {NODE}"),
        "mount_not_propagated",
    )?;
    rig.replace(&plugin, |_| {})?;
    rig.expect_clear(&plugin.name)?;
    rig.admin.expect(&incidents, &["No open incident"]).map(drop)
}

pub fn spectrum_scale_driver_is_not_on_every_node(rig: &Playground) -> Result<()> {
    let plugin = CsiDriver::new("spectrum.example.org").install(&rig.cluster)?;
    rig.expect_error(
        &plugin.name,
        WITHOUT_AGENTS,
        &format!("driver_not_registered on {SECOND_NODE}"),
        &["node selector"],
    )?;
    rig.admin.expect(
        &format!("mountscope doctor --driver {} --node {NODE}", plugin.name),
        &["Found 0 errors"],
    )?;
    CsiDriver { node: SECOND_NODE, ..plugin.clone() }.run(&rig.cluster)?;
    rig.expect_clear(&plugin.name)
}

pub fn fsx_provisioner_is_too_old(rig: &Playground) -> Result<()> {
    let controller = Controller::deploy(&rig.cluster, "fsx.example.org", &JOBS, |spec| {
        spec["containers"][1]["image"] = OLD_PROVISIONER.into()
    })?;
    rig.install(CsiDriver::new(&controller.driver))?;
    rig.expect_error(
        &controller.driver,
        WITHOUT_AGENTS,
        "sidecar_too_old",
        &[OLD_PROVISIONER, "Upgrade the driver"],
    )?;
    controller.kubectl(
        &rig.cluster,
        &[
            "set",
            "image",
            "deployment/controller",
            &format!("csi-provisioner={}", sidecar_image("provisioner")),
        ],
    )?;
    rig.expect_clear(&controller.driver)
}

pub fn vsphere_attachment_has_lost_its_node(rig: &Playground) -> Result<()> {
    let (api, plugin) = (&rig.cluster.api, rig.install(CsiDriver::new("vsphere.example.org"))?);
    let claim =
        rig.cluster.tenant("left-behind")?.claim(&plugin.name, rig.blank_volume("left-behind")?)?;
    let attachment = api.create(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": "left-behind", "finalizers": ["external-attacher/vsphere-example-org"]},
        "spec": {"attacher": plugin.name, "nodeName": "deleted", "source": {"persistentVolumeName": claim.volume.pv}},
    }))?;
    api.patch_status(&attachment, &json!({"attached": true}))?;
    api.delete(&attachment)?;
    rig.expect_error(
        &plugin.name,
        WITHOUT_AGENTS,
        "attachment_orphaned on deleted",
        &["volumeattachment left-behind"],
    )?;
    api.patch(&attachment, &json!({"metadata": {"finalizers": null}}))?;
    rig.expect_clear(&plugin.name)
}

pub fn an_image_lacks_mkfs_xfs(rig: &Playground) -> Result<()> {
    let plugin = rig.install(CsiDriver {
        adjust: |container| with_only(container, "blkid mount mkfs.ext4"),
        ..CsiDriver::new("slim.example.org")
    })?;
    rig.expect_clear(&plugin.name)?;
    rig.add_class(
        "large-files",
        &plugin.name,
        json!({"parameters": {"csi.storage.k8s.io/fstype": "xfs"}}),
    )?;
    rig.expect_error(
        &plugin.name,
        "",
        &format!("helper_missing on {NODE}"),
        &["lacks mkfs.xfs, which the class large-files needs"],
    )?;
    rig.replace(&plugin, |_| {})?;
    rig.expect_clear(&plugin.name)
}

pub fn a_node_lacks_a_service_that_its_peer_has_used(rig: &Playground) -> Result<()> {
    let (cluster, plugin) = (&rig.cluster, rig.install(CsiDriver::new("san.example.org"))?);
    let services = cluster.tenant("services")?;
    let start_iscsid = |node: &str| {
        let mut spec = Tenant::pod_spec(&[]);
        (spec["nodeName"], spec["nodeSelector"]) = (node.into(), json!({}));
        spec["containers"][0]["command"] =
            json!(["/busybox/sh", "-c", "printf iscsid > /proc/self/comm; sleep 9999 & wait"]);
        cluster.await_running(&services.pod_from(&format!("iscsid-{node}"), spec)?)
    };
    start_iscsid(NODE)?;
    let iscsiadm = format!("{SHARED}/iscsiadm");
    symlink("/usr/bin/true", &iscsiadm)?;
    let mut volume = rig.blank_volume("on-san")?;
    volume.quirks.prelude = Some(Prelude::Run(vec![iscsiadm, "-T".into(), volume.id.clone()]));
    cluster.await_running(&workload(cluster, "on-san", &plugin.name, volume)?.1)?;
    rig.expect_error(
        &plugin.name,
        "",
        &format!("node_service_down on {SECOND_NODE}"),
        &[&format!("iscsid, which its mounts on {NODE} have used")],
    )?;
    start_iscsid(SECOND_NODE)?;
    rig.expect_clear(&plugin.name)
}
