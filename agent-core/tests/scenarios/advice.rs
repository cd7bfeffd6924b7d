//! Advice that depends on the evidence, and that does no harm when followed to the letter.

use std::fs;
use std::path::Path;
use std::time::Duration;

use mountscope_core::cause::Cause::*;
use mountscope_core::causes::Subject;
use mountscope_core::causes::cluster::{PendingClaim, Progress, UnpopulatedClaim};
use mountscope_core::csi::Code;
use mountscope_core::input::facts::{Content, Disk, Holder, Mount};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::workload::Attachment;
use nix::errno::Errno::*;

use crate::node::safeguards::assert_safe;
use crate::node::*;

const LOGIN: &str = "iscsiadm -m node -T iqn.2026-12.example:disk -p 192.0.2.7:3260 --login";

#[track_caller]
fn assert_in_order(advice: &str, parts: &[&str]) {
    let mut rest = advice;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("no {part:?} in its place in: {advice}")
        };
        rest = after;
    }
}

#[track_caller]
fn assert_lacks(advice: &str, parts: &[&str]) {
    assert!(!parts.iter().any(|part| advice.contains(part)), "one of {parts:?} is in: {advice}");
}

fn disk(name: &str, id: &str) -> Disk {
    Disk { name: name.into(), id: id.into(), ..Disk::default() }
}

fn duplicate_uuid(device: &str, disks: Vec<Disk>) -> String {
    let mut node = Node::new();
    node.attach(device).name = "sdc".into();
    node.facts.disks = Some(disks);
    node.stage_as("xfs").start_mount(device, |_| {});
    node.log("XFS (sdc): Filesystem has duplicate UUID 1f").refuse(EINVAL).fail();
    node.gives(DuplicateUuid).advice.clone()
}

fn attach_stalled(attachment: Attachment) -> String {
    let mut node = Node::new();
    node.inquiry.attachment = attachment;
    node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
    node.gives(AttachStalled).advice.clone()
}

/// The snapshots are what the corpus gives, and are much quicker to read than it is to replay.
#[test]
fn all_advice_of_the_corpus_has_its_safeguards() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let mut checked = 0;
    for file in fs::read_dir(corpus.join("snapshots")).unwrap() {
        let snapshot = fs::read_to_string(file.unwrap().path()).unwrap();
        let mut recording = String::new();
        // Below the header, each recording's name is followed by its indented wording.
        for line in snapshot.rsplit("---\n").next().unwrap().lines() {
            if !line.starts_with(' ') {
                recording = fs::read_to_string(corpus.join(format!("{line}.recording"))).unwrap();
            }
            let Some((_, advice)) = line.split_once(" advice: ") else { continue };
            // An incident from a journal has the words of the release that wrote it.
            if !recording.contains(advice) {
                assert_safe(advice);
                checked += 1;
            }
        }
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn a_recreated_pv_stays_reserved_for_its_claim() {
    let mut node = Node::new();
    node.stage("v").probe(DISK, "TYPE=xfs").fail_mount(DISK, EINVAL).fail();
    let reference = r#""claimRef":{"uid":null,"resourceVersion":null}"#;
    let steps = ["Retain", reference, "bind-completed-", "kubectl delete", "kubectl create"];
    assert_in_order(&node.gives(FilesystemMismatch).advice, &steps);
}

#[test]
fn a_second_path_to_a_mounted_disk_is_never_to_be_mounted() {
    let advice = duplicate_uuid(DISK, vec![disk("sdc", "naa.61"), disk("sdb", "naa.61")]);
    assert_in_order(&advice, &["two mounts of one disk corrupt it", "multipath"]);
    assert_lacks(&advice, &["nouuid", "xfs_admin"]);
}

#[test]
fn what_may_be_a_copy_is_checked_first_and_its_log_replayed_before_a_new_uuid() {
    for (first, second) in [("naa.61", "naa.62"), ("", "")] {
        let advice = duplicate_uuid(DISK, vec![disk("sdc", first), disk("sdb", second)]);
        let mount = "mount -t xfs -o nouuid /dev/sdc";
        let steps = [
            "lsblk",
            "stop here",
            "nouuid",
            mount,
            "umount",
            "xfs_admin",
            "Never run xfs_repair -L",
        ];
        assert_in_order(&advice, &steps);
    }
}

#[test]
fn a_rejected_key_is_kept_and_the_right_one_gets_a_secret_of_its_own() {
    let mut node = Node::new();
    node.stage("v").run("cryptsetup luksOpen /dev/sdc data", 2, "").fail();
    let steps = ["Never overwrite", "--test-passphrase", "Keep the old key", "new secret"];
    assert_in_order(&node.gives(EncryptionKeyRejected).advice, &steps);
}

#[test]
fn only_the_holders_of_a_busy_mount_are_to_be_stopped_and_only_operators_learn_who() {
    let holder = Holder {
        pid: 77,
        name: "backup".into(),
        unit: "other.service".into(),
        ..Holder::default()
    };
    for (users, has_mount_below, expected) in [
        (vec![holder], false, "those processes, and no others"),
        (vec![], true, "the mounts below it"),
        (vec![], false, "Stop nothing until you know"),
    ] {
        let mut node = Node::new();
        let is_held = !users.is_empty();
        node.bring_up().facts.users = users;
        let below = Mount { below: "/cache".into(), ..mount_of("tmpfs") };
        node.mounts.get_mut(&target("v")).unwrap().extend(has_mount_below.then_some(below));
        let event = node.unpublish("v").start_unmount().refuse(EBUSY).fail().gives(TargetBusy);
        assert_in_order(&event.advice, &["Do not go by fuser", expected]);
        assert_lacks(&event.advice, &["backup", "other.service"]);
        assert_eq!(event.summary.contains("backup (pid 77"), is_held, "{}", event.summary);
    }
}

#[test]
fn a_tmpfs_is_advised_only_over_a_directory_with_no_files() {
    let advice = |content| {
        let mut node = Node::new();
        node.bring_up().mounts.clear();
        node.facts.content = content;
        node.unpublish("v").reply(Code::NOT_FOUND, "it went wrong");
        node.gives(NotIdempotent).advice.clone()
    };
    assert_in_order(&advice(Some(Content::Empty)), &["found no files", "read-only tmpfs"]);
    assert_in_order(&advice(None), &["First look", "only copy", "tmpfs"]);
    assert_in_order(&advice(Some(Content::Present)), &["only copy", "mount nothing over them"]);
    assert_lacks(&advice(Some(Content::Present)), &["tmpfs"]);
}

#[test]
fn multipath_is_given_one_disk_and_not_the_whole_node() {
    let mut node = Node::new();
    let path = |name| Disk { target: "iqn.2026-12.example:disk".into(), ..disk(name, "naa.61") };
    node.facts.disks = Some(vec![path("sdd"), path("sde")]);
    node.stage("v").run(LOGIN, 0, "").wait(31);
    let steps = ["multipath -a /dev/sdd", "Do not loosen", "claims other disks"];
    assert_in_order(&node.gives(MultipathMissing).advice, &steps);
}

#[test]
fn an_evicted_ceph_client_is_remounted_and_the_risk_of_reconnecting_is_named() {
    let mut node = Node::new();
    node.bring_up_as(mount_of("ceph")).log("ceph: mds0 rejected session");
    let steps = ["mount the volume again", "recover_session=clean", "drops unwritten data"];
    assert_in_order(&node.gives(StaleMount).advice, &steps);
}

#[test]
fn advice_for_iscsiadm_goes_by_what_it_said() {
    let interface = "no usable iSCSI interface";
    for (code, output, expected) in [
        (6, "iscsiadm: Could not read iface fast (6).", interface),
        (
            7,
            "iscsiadm: Could not read iface info for fast. Make sure an iface config exists.",
            interface,
        ),
        (7, "iscsiadm: Invalid iface name . Must be from 1 to 64 characters.", interface),
        (7, "iSCSI ERROR: Unknown parameter name node.session.later", "cannot parse a record"),
        (6, "iscsiadm: Could not lock discovery DB", "read, write and lock its database"),
        (7, "iscsiadm: Cannot modify node.turbo. Invalid param name.", "compare its arguments"),
    ] {
        let mut node = Node::new();
        node.stage("v").run(LOGIN, code, output).fail();
        assert_in_order(&node.gives(SessionFailed).advice, &[expected]);
    }
}

#[test]
fn what_kubernetes_does_not_let_be_edited_is_replaced() {
    let age = Duration::from_mins(1);
    let advice =
        |subject: Subject| Node::new().judge(subject).gives(ProvisioningStalled).advice.clone();
    let pending = |progress: Progress| {
        advice(Subject::Claim(&PendingClaim {
            driver: "d",
            age,
            progress: &progress,
            sidecar: None,
        }))
    };
    let populator = advice(Subject::Population(&UnpopulatedClaim {
        kind: "Import",
        age,
        is_unrecognised: true,
    }));
    assert_in_order(&populator, &["dataSourceRef", "kubectl replace --force"]);
    for progress in [Progress::Silent, Progress::Failing("no such pool".into())] {
        assert_in_order(&pending(progress), &["is-default-class-", "new name", "storageClassName"]);
    }
    assert_lacks(&pending(Progress::Working), &["replace"]);
    assert_in_order(&attach_stalled(Attachment::Unanswered), &["csidriver d ", "replace --force"]);
}

#[test]
fn the_policy_for_fs_group_is_set_in_the_pods_template() {
    let mut node = Node::new();
    node.bring_up();
    for _ in 0..35 {
        node.see(Observation::Chowned { path: target("v") }).wait(1);
    }
    assert_in_order(&node.gives(OwnershipChangeSlow).advice, &["Let it finish", "\"template\""]);
}

#[test]
fn a_volume_is_taken_from_a_node_only_once_that_is_known_to_be_off() {
    let advice = attach_stalled(Attachment::HeldElsewhere(Some("n2".into())));
    let taint = "kubectl taint node n2 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    assert_in_order(&advice, &["powered off", taint]);
}

#[test]
fn einval_from_the_kernel_does_not_have_the_pv_recreated() {
    let fabrics = "write /dev/nvme-fabrics: invalid argument";
    for (code, error, cause) in [
        (Code::INVALID_ARGUMENT, fabrics.to_owned(), SessionFailed),
        (
            Code::INTERNAL,
            format!("rpc error: code = InvalidArgument desc = {fabrics}"),
            SessionFailed,
        ),
        (Code::INTERNAL, format!("cannot stage the volume id v: {fabrics}"), SessionFailed),
        (Code::INVALID_ARGUMENT, "ioctl failed: invalid argument".to_owned(), PluginError),
        (Code::INVALID_ARGUMENT, "Invalid argument (os error 22)".to_owned(), PluginError),
    ] {
        let mut node = Node::new();
        assert_lacks(&node.stage("v").reply(code, &error).gives(cause).advice, &["recreate"]);
    }
    let mut node = Node::new();
    node.stage("v").reply(Code::INVALID_ARGUMENT, "invalid argument: pool");
    assert_in_order(&node.gives(BadParameter).advice, &["know to be wrong", "recreate"]);
}

#[test]
fn a_name_that_is_more_than_a_name_is_not_put_into_a_command() {
    for name in ["a;reboot", "$(reboot)", "a`b", "a'b", "a|b", "a\nb", "*"] {
        let advice = duplicate_uuid(&format!("/dev/disk/by-id/{name}"), vec![]);
        assert_in_order(&advice, &["xfs_admin -U generate DEVICE`"]);
    }
    for name in ["--all", "n2 --all", "n2;reboot", ""] {
        let advice = attach_stalled(Attachment::HeldElsewhere(Some(name.into())));
        assert_in_order(&advice, &["kubectl taint node NODE "]);
    }
    let mut node = Node::new();
    node.stage("v").reply(Code::INTERNAL, "dial unix reboot.target: connect: connection refused");
    assert_lacks(&node.gives(NodeServiceDown).advice, &["systemctl"]);
}
