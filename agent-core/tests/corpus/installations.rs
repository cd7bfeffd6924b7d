//! `doctor`'s findings, from what it fetched on a real cluster.

use mountscope_core::doctor::{self, Line, Severity};
use serde_json::{Value, json};

use crate::table::CORPUS;
use crate::views::labelled;

fn healthy() -> Value {
    let text = std::fs::read_to_string(format!("{CORPUS}/cluster/healthy.installation")).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn examine(installation: &Value) -> Vec<Line> {
    doctor::examine(&serde_json::from_value(installation.clone()).unwrap())
}

/// The checks that did not pass.
fn findings(installation: &Value) -> Vec<String> {
    let lines = examine(installation).into_iter().filter(|line| line.severity != Severity::Ok);
    lines.map(|line| line.check).collect()
}

fn rows(installation: &mut Value) -> &mut Vec<Value> {
    installation["slice"]["rows"].as_array_mut().unwrap()
}

fn controller(installation: &mut Value) -> &mut Value {
    rows(installation).iter_mut().find_map(|row| row.get_mut("controller")).unwrap()
}

#[test]
fn each_installation_has_the_error_in_its_name_and_no_other_finding() {
    let installations = labelled(".installation");
    assert!(installations.len() >= 7);
    for (cause, text) in installations.into_iter().chain([(String::new(), healthy().to_string())]) {
        let lines = doctor::examine(&serde_json::from_str(&text).unwrap());
        let findings = lines.iter().filter(|line| line.severity <= Severity::Warning);
        assert_eq!(String::from_iter(findings.map(|line| &*line.check)), cause);
    }
}

#[test]
fn a_lease_that_outlasts_its_controller_is_not_ok() {
    let mut installation = healthy();
    rows(&mut installation).retain(|row| row.get("controller").is_none());
    let lines = examine(&installation);
    let line = lines.iter().find(|line| line.summary.contains("provisioner")).unwrap();
    assert!(line.severity == Severity::NotChecked, "{}", line.summary);

    // Someone who may not list pods has not found that there is none.
    rows(&mut installation).retain(|row| row["listed"] != "controllers");
    let lines = examine(&installation);
    assert!(lines.iter().all(|line| !line.summary.contains("No pod")), "{lines:#?}");
}

#[test]
fn a_sidecar_that_has_just_started_has_as_long_to_be_elected_as_its_lease_lasts() {
    for (lease_seconds, age, expected) in
        [(15, 10, "starting"), (15, 60, "leader_missing"), (137, 60, "starting")]
    {
        let mut installation = healthy();
        let now = installation["slice"]["time"].as_u64().unwrap();
        installation["jobs"][0]["details"]["leases"][0] =
            json!({"namespace": "disk", "expires": now - 600, "seconds": lease_seconds});
        controller(&mut installation)["pod"]["sidecars"][0]["container"]["started"] =
            (now - age).into();
        assert_eq!(findings(&installation), [expected], "{lease_seconds} {age}");
    }
}

#[test]
fn a_controller_that_is_being_created_is_down_only_if_that_lasts_or_fails() {
    for (reason, age, expected) in [
        ("ContainerCreating", 2, "starting"),
        ("ContainerCreating", 60, "controller_down"),
        ("ErrImagePull", 2, "controller_down"),
    ] {
        let mut installation = healthy();
        let now = installation["slice"]["time"].as_u64().unwrap();
        let pod = &mut controller(&mut installation)["pod"];
        (pod["created"], pod["plugins"][0]["trouble"]) =
            ((now - age).into(), json!({"reason": reason}));
        assert_eq!(findings(&installation), [expected], "{reason} {age}");
    }
}

#[test]
fn a_replica_that_cannot_run_is_a_warning_unless_it_only_lacks_a_node() {
    for (trouble, expected) in [
        (json!({"reason": "ImagePullBackOff"}), &["replica"][..]),
        (json!({"reason": "CrashLoopBackOff", "last_end": ["Error", 1]}), &["replica"]),
        (json!({"reason": "ContainerCreating"}), &[]),
        (json!({"reason": "Unschedulable"}), &[]),
    ] {
        let mut installation = healthy();
        let mut replica = controller(&mut installation).clone();
        (replica["name"], replica["pod"]["hostname"]) =
            ("disk/controller-new".into(), "worker-2".into());
        replica["pod"]["plugins"][0]["trouble"] = trouble;
        rows(&mut installation).push(json!({"controller": replica}));
        assert_eq!(findings(&installation), expected);
    }
}

#[test]
fn a_node_whose_plugin_crashes_is_not_counted_though_kubelet_lists_it() {
    let mut installation = healthy();
    installation["plugins"][0]["starting"] = json!([]);
    installation["plugins"][0]["pods"]["worker-2"][1] =
        json!({"name": "plugin", "restarts": 3, "trouble": {"reason": "CrashLoopBackOff"}});
    installation["plugins"][0]["last_words"] =
        json!({"kube-system/disk-example-org-worker-2": "no config"});
    let lines = examine(&installation);
    assert!(lines[0].summary.ends_with("It logged last: \"no config\"."), "{lines:#?}");
    assert_eq!(
        (lines[0].severity, &lines[0].nodes),
        (Severity::Error, &vec!["worker-2".to_owned()])
    );
    assert!(lines[1].summary.contains("registered on 1 of 2 nodes"), "{lines:#?}");
}
