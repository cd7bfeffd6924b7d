//! Advice that depends on the evidence, and that does no harm when followed to the letter.

use mountscope_core::cause::Cause::*;
use mountscope_core::cluster::{Goal, Progress, Stall};
use mountscope_core::csi::Code;
use mountscope_core::input::facts::{Content, Disk, Holder, Mount};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::workload::Attachment;
use nix::errno::Errno::*;

use crate::node::safeguards::remedy_in_full as full;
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
    full(node.gives(DuplicateUuid))
}

fn attach_stalled(attachment: Attachment) -> String {
    let mut node = Node::new();
    node.inquiry.attachment = attachment;
    node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
    full(node.gives(AttachStalled))
}

#[test]
fn a_recreated_pv_stays_reserved_for_its_claim() {
    let mut node = Node::new();
    node.stage("v").probe(DISK, "TYPE=xfs").fail_mount(DISK, EINVAL).fail();
    let reference = r#""claimRef":{"uid":null,"resourceVersion":null}"#;
    let steps = ["Retain", reference, "bind-completed-", "kubectl delete", "kubectl create"];
    assert_in_order(&full(node.gives(FilesystemMismatch)), &steps);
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
            "stop here",
            "lsblk",
            "replay its log",
            "Never run xfs_repair -L",
            mount,
            "umount",
            "xfs_admin",
        ];
        assert_in_order(&advice, &steps);
    }
}

#[test]
fn a_rejected_key_is_kept_and_the_right_one_gets_a_secret_of_its_own() {
    let mut node = Node::new();
    node.stage("v").run("cryptsetup luksOpen /dev/sdc data", 2, "").fail();
    let steps = ["Never overwrite", "--test-passphrase", "Keep the old key", "new secret"];
    assert_in_order(&full(node.gives(EncryptionKeyRejected)), &steps);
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
        assert_in_order(&full(event), &["Do not go by fuser", expected]);
        assert_lacks(&full(event), &["backup", "other.service"]);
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
        full(node.gives(NotIdempotent))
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
    let steps = ["Do not loosen", "claims other disks", "multipath -a /dev/sdd"];
    assert_in_order(&full(node.gives(MultipathMissing)), &steps);
}

#[test]
fn an_evicted_ceph_client_is_remounted_and_the_risk_of_reconnecting_is_named() {
    let mut node = Node::new();
    node.bring_up_as(mount_of("ceph")).log("ceph: mds0 rejected session");
    let steps = ["mount the volume again", "recover_session=clean", "drops unwritten data"];
    assert_in_order(&full(node.gives(StaleMount)), &steps);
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
        assert_in_order(&full(node.gives(SessionFailed)), &[expected]);
    }
}

#[test]
fn what_kubernetes_does_not_let_be_edited_is_replaced() {
    let pending = |progress: Progress| {
        full(
            Node::new()
                .judge_task(Goal::Provision, |task| task.progress = progress)
                .gives(ProvisioningStalled),
        )
    };
    let populator = Stall::Populator { kind: "Import".into(), is_unrecognised: true };
    let populator = full(Node::new().judge_stall(populator).gives(ProvisioningStalled));
    assert_in_order(&populator, &["dataSourceRef", "kubectl replace --force"]);
    let failing = pending(Progress::Failing(text("it went wrong")));
    assert_in_order(&failing, &["is-default-class-", "new name", "storageClassName"]);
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
    assert_in_order(&full(node.gives(OwnershipChangeSlow)), &["Let it finish", "\"template\""]);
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
    assert_in_order(&full(node.gives(BadParameter)), &["know the PV to be wrong", "recreate"]);
}

#[test]
fn a_name_that_is_more_than_a_name_stays_one_word_of_a_command() {
    for (name, word) in [
        ("a;reboot", "'/dev/disk/by-id/a;reboot'"),
        ("$(reboot)", "'/dev/disk/by-id/$(reboot)'"),
        ("a`b", r#""${DEVICE:?}""#),
        ("a\nb", r#""${DEVICE:?}""#),
    ] {
        let advice = duplicate_uuid(&format!("/dev/disk/by-id/{name}"), vec![]);
        assert_in_order(&advice, &[&format!("xfs_admin -U generate {word}")]);
    }
    for (name, word) in [("--all", r#""${OTHER_NODE:?}""#), ("n2 --all", "'n2 --all'")] {
        let advice = attach_stalled(Attachment::HeldElsewhere(Some(name.into())));
        assert_in_order(&advice, &[&format!("kubectl taint node {word} ")]);
    }
    let mut node = Node::new();
    node.stage("v").reply(Code::INTERNAL, "dial unix reboot.target: connect: connection refused");
    assert_lacks(&full(node.gives(NodeServiceDown)), &["systemctl"]);
}

#[test]
fn the_commands_have_the_volumes_names_and_the_advice_has_none() {
    let mut node = Node::new();
    node.register(&["d"]).pod(&[("v", "v")], |_| {});
    node.stage("v").probe(DISK, "TYPE=xfs").fail_mount(DISK, EINVAL).fail();
    let event = node.gives(FilesystemMismatch);
    assert_in_order(&full(event), &["kubectl patch pv pv-v ", "-n prod pvc claim-v "]);
    assert_lacks(&full(event), &["${"]);
    assert_lacks(&event.advice, &["pv-v", "claim-v", "prod"]);
}
