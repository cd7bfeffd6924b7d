//! Failures whose loudest words are not their cause.

use std::fs;

use anyhow::Result;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, Node};
use test_node::plugin::{FUSE_DAEMON, Prelude, Source};
use tonic::Code;

use crate::harness::*;

const VAGUE: &str = "it went wrong";
const LOGIN: &str = "iscsiadm -m node -T iqn.2026-12.example:disk -p 192.0.2.7:3260 --login";

fn ask(command: &str) -> Prelude {
    Prelude::Ask(command.split(' ').map(String::from).collect())
}

/// The event of a volume for which the plugin runs these commands, of which `script` plays the tool, and then fails.
fn failure(
    node: &Node,
    (tool, script): (&str, &str),
    commands: &[&str],
    cause: &str,
) -> Result<Event> {
    let mut rig = Rig::with(node, &DriverSpec::default().with_program(tool, script), &[])?;
    let steps: Vec<Prelude> = commands.iter().map(|command| ask(command)).collect();
    rig.failed_mount(&failing_after(Volume::new("far")?, &steps, VAGUE), cause)
}

fn lacks_module(name: &str) -> Result<bool> {
    Ok(!fs::exists(format!("/sys/module/{name}"))?)
}

#[test]
fn a_transport_that_iscsiadm_cannot_insert_is_the_module_iscsi_tcp() {
    isolated(|node| {
        let script = "echo 'iscsiadm: Could not insert module tcp. Kmod error -2' >&2; exit 21";
        let cause = if lacks_module("iscsi_tcp")? { "module_missing" } else { "session_failed" };
        let event = failure(node, ("iscsiadm", script), &[LOGIN], cause)?;
        assert_eq!(
            event.advised("modprobe").ok(),
            (cause == "module_missing").then_some("modprobe iscsi_tcp")
        );
        Ok(())
    });
}

#[test]
fn an_nvme_connect_that_fails_in_any_words_is_module_missing_if_the_node_lacks_it() {
    isolated(|node| {
        let script = "echo 'Failed to scan topology: No such file or directory' >&2; exit 1";
        let cause = if lacks_module("nvme_tcp")? { "module_missing" } else { "session_failed" };
        let connect = "nvme connect -t tcp -a 192.0.2.7 -n nqn.2026-12.example:disk";
        let event = failure(node, ("nvme", script), &[connect], cause)?;
        assert_eq!(
            event.advised("modprobe").ok(),
            (cause == "module_missing").then_some("modprobe nvme-tcp")
        );
        Ok(())
    });
}

#[test]
fn a_wrapper_named_iscsiadm_that_fails_where_no_iscsid_runs_is_node_service_down() {
    isolated(|node| {
        let event = failure(
            node,
            ("iscsiadm", "echo 'nobody to enter' >&2; exit 1"),
            &[LOGIN],
            "node_service_down",
        )?;
        assert_summary_names(&event, "iscsid is not running");
        assert!(!event.names("server"), "{}", event.line);
        Ok(())
    });
}

#[test]
fn a_pattern_that_ls_did_not_match_is_no_device() {
    isolated(|node| {
        let mut rig =
            Rig::with(node, &DriverSpec::default().with_program("iscsiadm", "exit 0"), &[])?;
        let other = LOGIN.replace("2.7", "2.8");
        let list = Prelude::Quote(strings(&["sh", "-c", "ls -la /dev/mapper/nothing*"]));
        let volume = failing_after(Volume::new("far")?, &[ask(LOGIN), ask(&other), list], VAGUE);
        refusal(rig.kubelet.mount(&volume), Code::Internal)?;
        let event = rig.agent.await_event("the failure", |event| event.kind == "failed")?;
        assert!(
            ["multipath_missing", "plugin_error", "helper_failed"].contains(&&*event.cause),
            "{}",
            event.line
        );
        assert_eq!(event.volume.device, "");
        Ok(())
    });
}

#[test]
fn the_clean_up_after_a_failed_discovery_does_not_lead() {
    isolated(|node| {
        let script = r#"case "$*" in
            *discover*) echo 'iscsiadm: Login failed to authenticate with target' >&2; exit 24;;
            *new*) exit 0;;
            *login*) echo 'iscsiadm: No records found' >&2; exit 21;;
            *) echo 'iscsiadm: Could not delete iface' >&2; exit 6;;
        esac"#;
        let commands = [
            "iscsiadm -m discoverydb -t sendtargets -p 192.0.2.7:3260 --discover",
            "iscsiadm -m iface -I fast -o new",
            LOGIN,
            "iscsiadm -m iface -I fast -o delete",
        ];
        let event = failure(node, ("iscsiadm", script), &commands, "access_denied")?;
        assert!(!event.summary.contains("delete"), "{}", event.summary);
        Ok(())
    });
}

#[test]
fn a_listing_that_meets_a_dead_mount_is_stale_mount() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = fuse_volume("bucket")?;
        rig.restart_agent(|rig| {
            rig.kubelet.stage(&volume)?;
            rig.driver.kill_fuse_daemons()
        })?;
        let list = Prelude::Ask(strings(&["ls", &text(&rig.kubelet.staging_path(&volume))]));
        let steps = Prelude::Sequence(vec![list, Prelude::Fail(VAGUE.into())]);
        refusal(
            rig.kubelet.publish(&volume.clone().quirk(|q| q.before_publish = Some(steps))),
            Code::Internal,
        )?;
        let event = rig.agent.await_event("the publish", |event| event.operation == "publish")?;
        assert_verdict(&event, "failed", "stale_mount");
        Ok(())
    });
}

#[test]
fn the_plugins_own_words_decide_between_a_lost_volume_a_format_and_a_wait() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let refuse =
            |code: Code, text: &str| Prelude::FailWith { code: code.into(), text: text.into() };
        let plain = volume_on("plain", node.formatted_image("ext4")?)?;
        let probe = ask(&format!("blkid -p -s TYPE -s PTTYPE -o export {}", plain.device()));
        let unencrypted = refuse(Code::InvalidArgument, "unsupported disk encryption format ext4");
        for (volume, steps, cause, words) in [
            (
                Volume::new("lost")?,
                vec![refuse(Code::Internal, "RBD image not found")],
                "volume_missing",
                "backend",
            ),
            (plain, vec![probe, unencrypted], "filesystem_mismatch", "contains data"),
            (
                Volume::new("early")?,
                vec![refuse(Code::Aborted, "not ready for workloads")],
                "plugin_error",
                "not ready for workloads",
            ),
        ] {
            let volume = volume.quirk(|q| q.prelude = Some(Prelude::Sequence(steps)));
            assert!(rig.kubelet.mount(&volume).is_err());
            let event = rig.first_event(&volume, "failed", cause)?;
            assert!(event.names(words) && !event.names("busy"), "{}", event.line);
        }
        Ok(())
    });
}

#[test]
fn a_daemon_that_unmounts_as_it_is_stopped_leaves_a_stale_mount() {
    isolated(|node| {
        let script = format!(r#"{FUSE_DAEMON} fuse "$2" & sleep 5; umount "$2"; wait"#);
        let spec =
            DriverSpec { stages: false, ..DriverSpec::default() }.with_program("s3fs", &script);
        let mut rig = Rig::with(node, &spec, &[])?;
        let volume = Volume::new("bucket")?
            .quirk(|q| q.source = Source::Daemon(strings(&["s3fs", "bucket", "{target}"])));
        rig.kubelet.publish(&volume)?;
        let event = rig.first_event(&volume, "failed", "stale_mount")?;
        assert_summary_names(&event, "running containers still have it");
        Ok(())
    });
}

#[test]
fn a_daemon_that_leaves_a_pod_on_the_nodes_disk_puts_data_at_risk() {
    isolated(|node| {
        let script = format!(
            r#"{FUSE_DAEMON} fuse "$2" & sleep 1; echo 's3fs: wrong key' >&2; umount "$2"; wait"#
        );
        let spec =
            DriverSpec { stages: false, ..DriverSpec::default() }.with_program("s3fs", &script);
        let mut rig = Rig::with(node, &spec, &[])?;
        let volume = Volume::new("bucket")?
            .quirk(|q| q.source = Source::Daemon(strings(&["s3fs", "bucket", "{target}"])));
        rig.kubelet.publish(&volume)?;
        let event = rig.first_event(&volume, "failed", "mount_missing")?;
        assert_summary_names(&event, "exited or unmounted before it served");
        assert_eq!(event.confidence, "confirmed");
        Ok(())
    });
}
