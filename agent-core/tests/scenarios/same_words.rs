//! Words that mean different things, depending on who says them and of what.

use mountscope_core::cause::Cause::*;
use mountscope_core::csi::Code;
use mountscope_core::input::facts::Content;
use mountscope_core::input::step::Ending;
use nix::errno::Errno;

use crate::node::*;

fn unstaging(node: &mut Node) -> &mut Node {
    node.bring_up_on_disk("ext4").unpublish("v").unmount().succeed().unstage("v").unmount()
}

#[test]
fn a_device_that_cannot_be_closed_after_the_unmount_is_device_busy() {
    for (command, code, output, cause) in [
        ("rbd unmap pool/v", 16, "rbd: unmap failed: (16) Device or resource busy", DeviceBusy),
        ("cryptsetup close v", 5, "Device v is still in use.", DeviceBusy),
        ("multipath -f mpatha", 1, "mpatha: map in use", DeviceBusy),
        ("drbdadm secondary v", 11, "(-12) Device is held open by someone", DeviceBusy),
        ("lvchange -an data/v", 5, "Logical volume data/v in use.", DeviceBusy),
        ("rbd unmap pool/v", 22, "rbd: unmap failed: (22) Invalid argument", HelperFailed),
    ] {
        let mut node = Node::new();
        let event = unstaging(&mut node).run(command, code, output).fail().gives(cause);
        assert_eq!(
            safeguards::remedy_in_full(event).contains("mountinfo"),
            cause == DeviceBusy,
            "{}",
            event.advice
        );
    }
}

#[test]
fn a_directory_that_cannot_be_removed_is_target_busy_only_while_it_is_mounted() {
    let error = format!("remove {}: device or resource busy", target("v"));
    Node::new().bring_up().unpublish("v").reply(Code::INTERNAL, &error).gives(TargetBusy);
    Node::new()
        .bring_up()
        .unpublish("v")
        .unmount()
        .reply(Code::INTERNAL, &error)
        .gives(PluginError);
    let error = "open /run/lock/v: device or resource busy";
    Node::new().bring_up().unpublish("v").reply(Code::INTERNAL, error).gives(PluginError);
}

#[test]
fn a_file_that_refuses_a_connection_is_on_a_dead_fuse_mount_and_no_server() {
    for words in ["connection refused", "software caused connection abort"] {
        let mut node = Node::new();
        node.stage("v").mounts.insert(staging("v"), vec![mount_of("fuse")]);
        let error = format!("lstat {}: {words}", staging("v"));
        assert_eq!(node.reply(Code::INTERNAL, &error).gives(StaleMount).also_possible, [""; 0]);
    }
}

#[test]
fn a_device_that_refuses_mkfs_as_read_only_needs_no_flag_to_show_it() {
    for (output, cause) in [
        ("mkfs.xfs: cannot open /dev/sdc: Read-only file system", DeviceReadOnly),
        ("mkfs.xfs: cannot write /var/log/mkfs: Read-only file system", FormatFailed),
    ] {
        let mut node = Node::new();
        node.stage_as("xfs")
            .probe(DISK, "")
            .run("mkfs.xfs /dev/sdc", 1, output)
            .fail()
            .gives(cause);
    }
}

#[test]
fn a_resize_that_ext4_refuses_for_its_errors_is_filesystem_corrupt() {
    let mut node = Node::new();
    node.bring_up_on_disk("ext4").expand("v", 64 << 20).start("resize2fs /dev/sdc").log(
        "EXT4-fs warning (device sdc): ext4_resize_begin:82: There are errors in the filesystem, \
         so online resizing is not allowed",
    );
    node.end(Ending::Exited(1), "resize2fs: Permission denied to resize filesystem");
    node.fail().gives(FilesystemCorrupt);
}

#[test]
fn a_login_that_the_plugin_makes_itself_can_fail_too() {
    let error = "cannot connect: input/output error, nqn=nqn.2026-12.example:v";
    for error in [error, "write /dev/nvme-fabrics: invalid argument"] {
        Node::new().stage("v").reply(Code::INTERNAL, error).gives(SessionFailed);
    }
    let mut node = Node::new();
    node.stage("v").run("nvme connect -t tcp", 0, "").reply(Code::INTERNAL, error);
    node.gives(PluginError);
}

#[test]
fn a_wrapper_that_finds_no_iscsid_to_enter_has_found_it_down() {
    let mut node = Node::new();
    node.facts.services = vec![("iscsid".into(), false)];
    let output = "nsenter: cannot open /proc//ns/mnt: No such file or directory";
    node.stage("v").start("iscsiadm -m discovery").run("nsenter --mount=/proc//ns/mnt", 1, output);
    let event = node.end(Ending::Exited(1), "").fail().gives(NodeServiceDown);
    assert!(event.summary.starts_with("iscsid is not running"), "{}", event.summary);
}

#[test]
fn a_wrapper_that_cannot_start_its_program_need_not_exit_with_127() {
    let mut node = Node::new();
    let output = "nsenter: failed to execute blkid: No such file or directory";
    let event = node.stage("v").run("nsenter -t 1 -m blkid", 1, output).fail().gives(HelperMissing);
    assert!(event.summary.contains("blkid, which is not installed on the node"), "{event:?}");
}

#[test]
fn a_luks_header_with_no_key_slot_has_rejected_no_key() {
    let mut node = Node::new();
    node.stage("v").run("cryptsetup luksOpen /dev/sdc v", 1, "No usable keyslot is available.");
    node.fail().gives(HelperFailed);
}

#[test]
fn a_fatal_line_is_quoted_before_a_notice() {
    let output = "NOTICE: settings file not found\nFATAL: gave up after a minute";
    let mut node = Node::new();
    assert_quotes(
        node.stage("v").run("vendorctl up", 1, output).fail().gives(HelperFailed),
        "gave up",
    );
}

#[test]
fn only_what_the_request_holds_is_a_bad_parameter_when_it_does_not_parse() {
    for (error, cause) in [
        ("could not parse the volume handle \"a\"", BadParameter),
        ("could not parse the array's answer for volume id a", PluginError),
        ("the array's response is missing the field size", PluginError),
    ] {
        Node::new().stage("v").reply(Code::INTERNAL, error).gives(cause);
    }
}

#[test]
fn a_directory_that_cannot_be_bound_is_share_missing_only_inside_a_share() {
    let inside = format!("{}/team", staging("v"));
    for (fstype, source, cause) in [
        ("nfs4", &*inside, ShareMissing),
        ("fuse.juicefs", &inside, ShareMissing),
        ("ext4", &inside, MountFailed),
        ("nfs4", "/srv/team", MountFailed),
    ] {
        let mut node = Node::new();
        node.stage_as(fstype).start_mount("files", |_| {}).finish_mount(fstype).succeed().wait(1);
        node.publish("v").fail_mount(source, Errno::ENOENT).fail().gives(cause);
    }
}

#[test]
fn a_target_that_is_gone_leaves_it_to_mount_to_say_which_path_was_missing() {
    let (source, target) = (format!("{}/team", staging("v")), target("v"));
    for (output, lacks_source) in [
        (format!("{target}: special device {source} does not exist."), true),
        (format!("{target}: mount point does not exist."), false),
        (format!("mounting {source} on {target} failed: No such file or directory"), false),
    ] {
        let mut node = Node::new();
        node.stage_as("nfs4").start_mount("files", |_| {}).finish_mount("nfs4").succeed().wait(1);
        node.facts.content = Some(Content::Missing);
        node.publish("v").start_mount(&source, |_| {}).end(Ending::Errno(Errno::ENOENT as i32), "");
        node.end(Ending::Exited(32), &format!("mount: {output}")).fail();
        node.gives(if lacks_source { ShareMissing } else { MountFailed });
    }
}

#[test]
fn a_file_that_is_not_connected_is_on_a_dead_mount_wherever_that_is() {
    for (error, cause) in [
        ("stat /pools/a: transport endpoint is not connected", StaleMount),
        ("[Errno 116] Stale file handle: '/pools/a/v'", StaleMount),
        ("mkdir: cannot create directory '/pools/a/v': Socket not connected", StaleMount),
        ("read unix @->/run/helper: read: transport endpoint is not connected", PluginError),
    ] {
        let mut node = Node::new();
        let event = node.publish("v").reply(Code::INTERNAL, error).gives(cause);
        assert!(!event.summary.contains(&target("v")), "{}", event.summary);
    }
}

#[test]
fn a_staged_mount_is_not_blamed_for_another_that_is_dead() {
    let mut node = Node::new();
    node.stage("v").mount(DISK).succeed().wait(1).publish("v");
    let event = node.reply(Code::INTERNAL, "stat /pools/a: stale file handle").gives(StaleMount);
    assert!(event.summary.contains("the plugin's own"), "{}", event.summary);
}

#[test]
fn the_source_of_a_bind_is_no_device_however_the_bind_is_spelt() {
    for flag in ["--bind", "-B", "-R"] {
        let command = format!("mount {flag} /srv/team {}", target("v"));
        let output = "mount: special device /srv/team does not exist.";
        Node::new().publish("v").run(&command, 32, output).fail().gives(HelperFailed);
    }
}
