//! How an incident begins, changes and ends.

use std::fs;

use test_node::founding;
use test_node::node::DriverSpec;
use test_node::plugin::Lookup;
use tonic::Code;

use crate::harness::*;

#[test]
fn retries_are_one_incident_that_ends_when_the_volume_mounts() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let mut volume = blank_volume(node, "retried")?.flag("ro");
        let incident = rig.failed_mount(&volume, "unformatted_read_only")?;
        for _ in 0..3 {
            refusal(rig.kubelet.mount(&volume), Code::Internal)?;
        }
        volume.mount_flags.clear();
        rig.kubelet.mount(&volume)?;
        rig.assert_resolved(&incident, "succeeded")?;
        rig.agent.await_metric("incidents_open", &[], 0)?;
        rig.agent.await_metric("failures_total", &[("cause", "unformatted_read_only")], 1)?;
        assert_eq!(rig.agent.stop()?.len(), 2);
        Ok(())
    });
}

#[test]
fn a_retry_that_fails_differently_is_a_new_line_of_the_same_incident() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = founding::blank_read_only(node, "fickle", Lookup::Path)?;
        let first = rig.failed_mount(&volume, "unformatted_read_only")?;
        let volume = volume.on(node.partitioned_image()?.attach()?, Lookup::Path)?;
        refusal(rig.kubelet.mount(&volume), Code::Internal)?;
        let second = rig.agent.await_event("a new cause", |event| event.cause != first.cause)?;
        assert_verdict(&second, "failed", "partitioned_device");
        assert_eq!((second.incident, second.attempts), (first.incident, 2));
        Ok(())
    });
}

#[test]
fn a_failed_publish_names_the_pod_and_ends_when_the_pod_is_gone() {
    isolated(|node| {
        let mut rig = Rig::with(node, &DriverSpec { stages: false, ..DriverSpec::default() }, &[])?;
        let volume = founding::blank_read_only(node, "unwanted", Lookup::Path)?;
        let incident = rig.failed_mount(&volume, "unformatted_read_only")?;
        let named = &incident.volume;
        assert_eq!((&named.namespace, &named.pod), (&volume.namespace, &volume.pod));
        assert_eq!((&named.pv, &named.pod_uid), (&volume.pv, &volume.pod_uid));

        fs::remove_dir_all(rig.kubelet.pod_folder(&volume))?;
        rig.assert_resolved(&incident, "workload_gone")
    });
}
