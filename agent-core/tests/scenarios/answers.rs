//! A tool's answer is no fault, and a guess is no fact.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::Code;
use mountscope_core::input::step::{Action, Effect, Ending, Syscall};
use nix::errno::Errno::*;

use crate::node::*;

#[test]
fn dry_runs_on_a_blank_read_only_disk_are_not_its_fault() {
    let mut node = Node::new();
    node.stage_with("v", |own| own.read_only = true).probe(DISK, "");
    node.run("fsck -n /dev/sdc", 8, "Bad magic number in super-block\n e2fsck -b 8193 <device>");
    node.run("wipefs --no-act --output TYPE --noheadings /dev/sdc", 0, "").fail();
    node.gives(UnformattedReadOnly);
}

#[test]
fn a_plugin_that_stops_at_a_partition_table_has_the_same_cause_as_one_that_mounts() {
    Node::new().stage("v").probe(DISK, GPT).fail().gives(PartitionedDevice);
}

#[test]
fn a_blkid_that_succeeds_in_silence_has_found_no_partition_table() {
    let mut node = Node::new();
    node.stage_as("xfs").run("blkid -p -s TYPE -s PTTYPE -o export /dev/sdc", 0, "");
    node.run("mkfs.xfs /dev/sdc", 1, "Filesystem must be larger than 300MB.").fail();
    assert_eq!(node.gives(DeviceTooSmall).also_possible, [""; 0]);
}

#[test]
fn a_probe_whose_output_is_missing_is_said_to_be_unknown() {
    let mut node = Node::new();
    node.stage("v").run("blkid -p -s TYPE -s PTTYPE -o export /dev/sdc", 0, "");
    let summary = &node.fail_mount(DISK, EINVAL).fail().gives(MountFailed).summary;
    assert!(summary.contains("does not know what blkid found"), "{summary}");
}

#[test]
fn a_query_that_answers_no_leaves_the_plugins_own_error() {
    let queries: [fn(&mut Node) -> &mut Node; 3] = [
        |node| {
            node.start("sh -c blkid_/dev/sdc")
                .run("blkid /dev/sdc", 2, "")
                .end(Ending::Exited(2), "")
        },
        |node| node.run("cryptsetup isLuks /dev/sdc", 1, ""),
        |node| node.run("iscsiadm -m session", 21, "iscsiadm: No active sessions."),
    ];
    for query in queries {
        let mut node = Node::new();
        query(node.stage("v")).reply(Code::INTERNAL, "the key server is sealed");
        assert_quotes(node.gives(PluginError), "the key server is sealed");
    }
}

#[test]
fn libmounts_test_of_the_kernel_is_no_step() {
    let mut node = Node::new();
    node.stage("v").start(&format!("mount /dev/sdc {}", staging("v")));
    node.begin(Action::Syscall(Syscall { name: "fsopen".into(), ..Syscall::default() }));
    node.end(Ending::Errno(EFAULT as i32), "").end(Ending::Exited(1), "mount: bad usage").fail();
    assert_eq!(node.gives(HelperFailed).steps.len(), 1);
}

#[test]
fn with_no_type_in_the_request_xfs_is_a_mismatch() {
    Node::new().stage_as("").probe(DISK, "TYPE=xfs").fail().gives(FilesystemMismatch);
}

#[test]
fn a_requested_path_that_is_absent_does_not_outweigh_the_error() {
    let mut node = Node::new();
    node.stage_with("v", |own| own.clues = vec![text("/dev/xvdba")]);
    node.reply(Code::INTERNAL, "mkdir /k/plugins: no space left on device").gives(NodeDiskFull);
}

#[test]
fn a_plugins_own_lock_is_no_other_client() {
    let mut node = Node::new();
    node.stage("v").reply(Code::INTERNAL, "the lock of v is held by another operation");
    assert_eq!(node.gives(PluginError).also_possible, [""; 0]);
}

#[test]
fn a_socket_that_is_not_connected_is_no_dead_mount() {
    let mut node = Node::new();
    node.stage("v").reply(Code::INTERNAL, "write: transport endpoint is not connected");
    node.gives(PluginError);
}

#[test]
fn a_mount_without_the_capability_was_refused_by_no_server() {
    let mut node = Node::new();
    node.stage_as("nfs").start_mount("files:/export", |own| own.is_privileged = Some(false));
    let event = node.refuse(EPERM).fail().gives(PluginUnprivileged);
    assert!(event.summary.contains("CAP_SYS_ADMIN") && event.also_possible.is_empty(), "{event:?}");
}

#[test]
fn a_filesystem_that_lacks_its_module_and_its_helper_is_told_both() {
    let mut node = Node::new();
    node.facts.missing_programs = vec!["mount.lustre".into()];
    node.stage_as("lustre").fail_mount("mgs@tcp:/fs", ENODEV).fail();
    let advice = &node.gives(FilesystemUnsupported).advice;
    assert!(advice.contains("kernel module") && advice.contains("mount.lustre"), "{advice}");
}

#[test]
fn the_reason_is_quoted_and_not_what_follows_it() {
    for after in ["Cleaning up.", "Usage: vendorctl map VOLUME\n  fails if VOLUME is missing"] {
        let mut node = Node::new();
        let output = format!("Connecting to the array...\nthe licence has expired\n{after}");
        node.stage("v").run("vendorctl map v", 3, &output).fail();
        assert_quotes(node.gives(HelperFailed), "said: \"the licence has expired\"");
    }
}

/// Plugins mount the kernel's own filesystems in passing, and go on if that fails.
fn fail_a_mount_of_configfs(node: &mut Node) -> &mut Node {
    let (fstype, target) = (text("configfs"), text("/sys/kernel/config"));
    let (name, effect, source) = ("mount".into(), Effect::Mount, text("none"));
    let syscall = Syscall { name, effect, source, target, fstype, ..Syscall::default() };
    node.start("mount -t configfs none /sys/kernel/config");
    node.begin(Action::Syscall(syscall)).refuse(ENODEV)
}

#[test]
fn a_mount_of_something_else_that_the_plugin_got_past_is_not_the_cause() {
    let mut node = Node::new();
    fail_a_mount_of_configfs(node.stage("v")).probe(DISK, "TYPE=ext4").fail().gives(PluginError);

    let mut node = Node::new();
    fail_a_mount_of_configfs(node.stage("v"));
    node.reply(Code::INTERNAL, "dial tcp 192.0.2.7:443: connect: connection refused");
    assert_eq!(node.gives(ServerUnreachable).also_possible, [""; 0]);
}

#[test]
fn a_mount_of_something_else_that_ends_the_call_is_the_cause() {
    fail_a_mount_of_configfs(Node::new().stage("v")).fail().gives(FilesystemUnsupported);
}

#[test]
fn a_helper_that_failed_last_is_not_the_cause_if_the_error_has_its_own() {
    for (code, error, cause) in [
        (Code::INVALID_ARGUMENT, "the tier must be gold or silver", BadParameter),
        (Code::INTERNAL, "dial tcp 192.0.2.7:443: connect: connection refused", ServerUnreachable),
        (Code::INVALID_ARGUMENT, "the tier is unknown: exit status 127", HelperMissing),
        (Code::INTERNAL, "it went wrong", HelperMissing),
    ] {
        let mut node = Node::new();
        node.stage("v").run("sh -c tune", 127, "sh: 1: tune: not found");
        node.reply(code, error).gives(cause);
    }
}

#[test]
fn an_error_that_also_followed_a_good_unmount_is_not_for_lack_of_a_mount() {
    for (has_unmounted, cause) in [(true, PluginError), (false, NotIdempotent)] {
        let mut node = Node::new();
        node.bring_up();
        if has_unmounted {
            node.unpublish("v").unmount().fail().wait(1);
        }
        node.mounts.remove(&target("v"));
        for _ in 0..2 {
            node.unpublish("v").start_unmount().refuse(EINVAL).fail().gives(cause);
        }
    }
}

#[test]
fn a_failure_that_was_retried_is_not_said_to_be_none() {
    let mut node = Node::new();
    node.stage("v").fail_mount(DISK, EINVAL).mount(DISK).fail();
    assert!(!node.gives(PluginError).summary.contains("saw no helper"));
    assert!(Node::new().stage("v").fail().gives(PluginError).summary.contains("saw no helper"));
}

#[test]
fn a_missing_mkfs_of_an_unknown_type_is_first_taken_for_a_misspelling() {
    for (fs_type, is_misspelt) in [("ext5", true), ("xfs", false)] {
        let mut node = Node::new();
        node.facts.missing_programs = vec![format!("mkfs.{fs_type}")];
        let advice = &node.stage_as(fs_type).probe(DISK, "").fail().gives(HelperMissing).advice;
        assert_eq!(advice.starts_with("Check the spelling"), is_misspelt, "{advice}");
    }
}
