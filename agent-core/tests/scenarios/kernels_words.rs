//! Lines of the kernel's log as its source prints them and /dev/kmsg escapes them, each to its cause.

use mountscope_core::cause::Cause::{self, *};
use mountscope_core::filesystems::server_of;
use mountscope_core::input::facts::{Layer, Mount};
use nix::errno::Errno;

use crate::node::*;

/// The statuses in `blk_errors` with which a device or its transport fails a request.
const FAILURES: [&str; 8] = [
    "I/O",
    "timeout",
    "critical space allocation",
    "recoverable transport",
    "critical target",
    "critical medium",
    "protection",
    "device offline",
];

const BTRFS_DAMAGE: [&str; 3] = [
    "BTRFS warning (device sdc): checksum verify failed on logical 30408704 mirror 1 wanted 0x1f found 0x2e level 0",
    "BTRFS error (device sdc): parent transid verify failed on logical 30408704 mirror 1 wanted 9 found 7",
    "BTRFS error (device sdc): bad tree block start, mirror 1 want 30408704 have 0",
];

fn block_error(status: &str, operation: &str) -> String {
    format!("{status} error, dev sdc, sector 2048 op {operation} flags 0x0 phys_seg 1 prio class 2")
}

fn on_disk(fstype: &str) -> Node {
    let mut node = Node::new();
    node.bring_up_on_disk(fstype);
    node
}

/// `source` is as the mount table has it.
fn on_share(fstype: &str, source: &str) -> Node {
    let mut node = Node::new();
    node.bring_up_as(Mount { server: server_of(source).unwrap().into(), ..mount_of(fstype) });
    node
}

fn refused_mount(fstype: &str, line: &str, errno: Errno) -> Node {
    let mut node = Node::new();
    node.stage_as(fstype).probe(DISK, &format!("TYPE={fstype}")).start_mount(DISK, |_| {});
    node.log(line).refuse(errno).fail();
    node
}

#[track_caller]
fn assert_causes(node: &mut Node, causes: &[Cause], line: &str) {
    assert_eq!(node.wait(20).causes("v"), causes, "{line}");
}

#[test]
fn a_silent_smb_server_is_found_behind_its_escaped_backslashes() {
    let line =
        r"CIFS: VFS: \x5c\x5cfiles.example has not responded in 180 seconds. Reconnecting...";
    assert_causes(on_share("cifs", "//files.example/a").log(line), &[ServerUnreachable], line);
    assert_causes(on_share("cifs", "//other.example/a").log(line), &[], line);
}

#[test]
fn a_silent_nfs_server_is_found_by_an_ipv6_address_without_its_brackets() {
    let line = "nfs: server fd00::7 not responding, still trying";
    assert_causes(on_share("nfs4", "[fd00::8]:/a").log(line), &[], line);
    let mut node = on_share("nfs4", "[fd00::7]:/a");
    assert_causes(node.log(line), &[ServerUnreachable], line);
    assert_eq!(node.log("nfs: server fd00::7 OK").wait(1).events.last().unwrap().kind, "resolved");
}

#[test]
fn a_reservation_conflict_is_another_clients_lock_under_either_name() {
    // Linux 6.1 has the second.
    for status in ["reservation conflict", "critical nexus"] {
        let line = block_error(status, "0x1:(WRITE)");
        refused_mount("ext4", &line, Errno::EIO).gives(VolumeLockedElsewhere);
    }
}

#[test]
fn each_failure_of_a_request_is_an_io_error_at_the_mount_and_after_it() {
    for status in FAILURES {
        let line = block_error(status, "0x0:(READ)");
        // ext4 gives EINVAL for a superblock that it cannot read.
        assert_causes(&mut refused_mount("ext4", &line, Errno::EINVAL), &[DeviceIoError], &line);
        assert_causes(on_disk("ext4").log(&line), &[DeviceIoError], &line);
    }
}

#[test]
fn a_discard_that_is_refused_is_no_io_error() {
    for status in ["operation not supported", "critical target"] {
        let line = block_error(status, "0x3:(DISCARD)");
        assert_causes(&mut refused_mount("ext4", &line, Errno::EINVAL), &[MountFailed], &line);
        assert_causes(on_disk("ext4").log(&line), &[], &line);
    }
}

/// Only a fault of its metadata puts a pool in this mode, and growing it would not help.
#[test]
fn a_thin_pool_in_fail_mode_came_first_and_is_not_said_to_be_full() {
    let mut node = Node::new();
    let pool = Layer { name: "dm-2".into(), number: "253:2".into(), is_essential: true, bytes: 0 };
    node.attach(DISK).layers = vec![pool];
    node.bring_up_on_disk("ext4").log("device-mapper: thin: 253:2: switching pool to fail mode");
    let event = node.log("EXT4-fs (sdc): Remounting filesystem read-only").gives(FilesystemAborted);
    assert_quotes(event, "switching pool to fail mode");
    assert!(!event.summary.contains("out of space"), "{}", event.summary);
}

#[test]
fn a_ceph_client_whose_reconnect_is_refused_has_a_stale_mount() {
    for line in [
        "ceph: mds0 reconnect denied",
        "ceph: [1f 4242]: mds0 rejected session",
        "ceph: [1f 4242]: mds0 reconnect rejected",
    ] {
        assert_causes(on_share("ceph", "10.0.0.7:6789:/a").log(line), &[StaleMount], line);
    }
    let line = "ceph: [1f 4242]: mds0 reconnect success";
    assert_causes(on_share("ceph", "10.0.0.7:6789:/a").log(line), &[], line);
}

#[test]
fn damaged_btrfs_metadata_is_corruption_while_it_is_mounted() {
    for line in BTRFS_DAMAGE {
        assert_causes(on_disk("btrfs").log(line), &[FilesystemCorrupt], line);
    }
}

/// btrfs gives EIO for it, though the device has read every block.
#[test]
fn damaged_btrfs_metadata_is_corruption_at_the_mount() {
    for line in BTRFS_DAMAGE {
        assert_causes(&mut refused_mount("btrfs", line, Errno::EIO), &[FilesystemCorrupt], line);
    }
}

#[test]
fn an_xfs_of_version_4_is_unsupported_only_where_the_kernel_refuses_it() {
    let refusal = "XFS (sdc): Deprecated V4 format (crc=0) not supported by kernel.";
    refused_mount("xfs", refusal, Errno::EINVAL).gives(UnsupportedFeatures);
    let warning =
        "XFS (sdc): Deprecated V4 format (crc=0) will not be supported after September 2030.";
    refused_mount("xfs", warning, Errno::EINVAL).gives(MountFailed);
}
