//! Pods whose volumes are mounted, or could be, and that do not start.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{CsiDriver, Tenant};

use super::{Administrator, ensure_whole, explained, stuck, with_data};
use crate::rig::{PLAIN, Rig};

pub fn a_subpath_that_cannot_be_made_is_corrected(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("subpath")?;
    let claim = tenant.claim(PLAIN, with_data(rig, "subpath")?.flag("ro"))?;
    let mut spec = Tenant::pod_spec(&[&claim.object]);
    spec["containers"][0]["volumeMounts"][0]["subPath"] = "absent".into();
    let pod = tenant.pod_from("app", spec)?;
    let mended = stuck(rig, &pod.object, "subpath_failed", &["subPath", "data-0"])?.follow(
        "subpath_failed",
        |reader| {
            ensure!(reader.runs("See the subPaths")?.contains("absent"));
            reader.does("Correct the subPath", || {
                rig.cluster.remove(&pod).and_then(|()| tenant.pod("mended", &[&claim.object]))
            })
        },
    )?;
    ensure_whole(rig, &mended, &claim)
}

pub fn a_container_that_cannot_write_gets_an_fs_group(rig: &Rig) -> Result<()> {
    let tenant = rig.cluster.tenant("unwritable")?;
    let claim = tenant.claim(PLAIN, with_data(rig, "unwritable")?)?;
    let start = |name, context: Value| {
        let mut spec = Tenant::pod_spec(&[&claim.object]);
        spec["containers"][0]["command"] =
            json!(["/busybox/sh", "-c", "touch /data-0/new && exec sleep 9999"]);
        spec["securityContext"] = context;
        tenant.pod_from(name, spec)
    };
    let pod = start("app", json!({"runAsUser": 1000}))?;
    let parts = [
        "/data-0/new: Permission denied",
        "the user 1000",
        "no fsGroup",
        "ReadWriteOnceWithFSType",
    ];
    let event = explained(rig, &pod.object, "volume_not_writable", &parts)?;
    let mended = Administrator { rig, reporter: None, event, variables: &[] }.follow(
        "volume_not_writable",
        |reader| {
            reader.does("Set securityContext.fsGroup", || {
                rig.cluster
                    .remove(&pod)
                    .and_then(|()| start("mended", json!({"runAsUser": 1000, "fsGroup": 1000})))
            })
        },
    )?;
    ensure_whole(rig, &mended, &claim)?;
    let has_written = |_: &Value| super::folder_of(&mended, &claim).join("mount/new").exists();
    rig.cluster.api.await_state(&mended.object, "writing", has_written).map(drop)
}

pub fn with_no_agent_a_pod_that_waits_on_its_node_is_explained(rig: &Rig) -> Result<()> {
    let driver = CsiDriver::new("elsewhere.example.org");
    driver.declare(&rig.cluster)?;
    let (_, pod) = rig.sound_workload("agentless", &driver.name)?;
    explained(rig, &pod.object, "driver_not_registered", &[&driver.name, "CSINode"])?;
    let args = ["explain", &pod.object.full_name(), "--agent-namespace=nowhere"];
    ensure!(rig.laptop().run(&args)?.stderr.contains("An agent would add"));

    let tenant = rig.cluster.tenant("wrong-mode-alone")?;
    let mut spec =
        Tenant::pod_spec(&[&tenant.claim(PLAIN, rig.blank_volume("mode-alone")?)?.object]);
    spec["containers"][0]["volumeMounts"] = Value::Null;
    spec["containers"][0]["volumeDevices"] = json!([{"name": "data-0", "devicePath": "/dev/data"}]);
    let other = tenant.pod_from("app", spec)?;
    explained(rig, &other.object, "kubelet_refused", &["volumeMode"])?;
    [pod, other].iter().try_for_each(|pod| rig.cluster.api.delete(&pod.object))
}
