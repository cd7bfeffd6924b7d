//! For every cause, a fault that gives it and a near miss that does not.

use mountscope_core::cause::Cause::{self, *};
use mountscope_core::csi::{Code, Outcome, Statistics};
use mountscope_core::input::facts::{Content, Disk, Hidden, Holder, Mount, Space};
use mountscope_core::input::observation::Observation;
use mountscope_core::input::step::Ending;
use mountscope_core::input::workload::{Attachment, PodState};
use nix::errno::Errno::*;
use strum::VariantArray;

use crate::node::*;

const SHARE: &str = "files.example:/export";
const LOGIN: &str = "iscsiadm -m node -T iqn.2026-12.example:disk -p 192.0.2.7:3260 --login";

/// Tested with the cluster checks, which find them without the engine.
const OF_THE_CLUSTER: [Cause; 4] =
    [ProvisioningStalled, ResizeStalled, DetachStalled, AttachmentOrphaned];

fn holder() -> Holder {
    Holder { pid: 77, name: "backup".into(), ..Holder::default() }
}

/// Plays the fault, or if it is not to `hit` the same with one thing changed. Returns the cause
/// that the near miss has.
fn play(cause: Cause, node: &mut Node, hit: bool) -> Option<Cause> {
    let either = |fault, miss| if hit { fault } else { miss };
    let errno = |fault, miss| if hit { fault } else { miss };
    let mount_logs = |node: &mut Node, fs_type: &str, line: &str| {
        node.stage_as(fs_type).probe(DISK, &format!("TYPE={fs_type}"));
        node.start_mount(DISK, |own| own.options = text("comit=5"));
        node.log(&line.replace("DEV", either("sdc", "sdd"))).refuse(EINVAL).fail();
        Some(MountFailed)
    };
    match cause {
        OutOfMemory => {
            let ending = if hit { Ending::OomKilled } else { Ending::Killed(9) };
            node.stage("v").probe(DISK, "").start("mkfs.ext4 /dev/sdc").end(ending, "").fail();
            Some(FormatFailed)
        }
        PluginDied => {
            node.stage("v").conclude(Outcome::Dropped).wait(u64::from(!hit));
            node.see(Observation::PluginExited { process: PLUGIN.id, ending: Ending::Exited(2) });
            Some(PluginError)
        }
        DeviceMissing => {
            node.stage("v").fail_mount(either("/dev/sdd", DISK), ENOENT).fail();
            Some(MountFailed)
        }
        VolumeLockedElsewhere => {
            let error = format!("it is locked by another {}", either("node", "request"));
            node.stage("v").reply(Code::INTERNAL, &error);
            Some(PluginError)
        }
        DeviceIoError => {
            let status = either("critical medium", "operation not supported");
            node.stage("v").start_mount(DISK, |_| {});
            node.log(&format!("{status} error, dev sdc, sector 2 op 0x0")).refuse(EINVAL).fail();
            Some(MountFailed)
        }
        DeviceBusy => {
            node.attach(DISK).claimed_by = vec!["mpatha".into()];
            node.stage("v").fail_mount(DISK, errno(EBUSY, ENOMEM)).fail();
            Some(MountFailed)
        }
        DeviceReadOnly => {
            node.attach(DISK).read_only = hit;
            node.stage("v").fail_mount(DISK, EACCES).fail();
            Some(MountFailed)
        }
        HelperMissing => {
            node.facts.missing_programs = vec![either("mkfs.xfs", "mkfs.ext4").into()];
            node.stage_as("xfs").probe(DISK, "").fail();
            Some(PluginError)
        }
        PathNotVisible => {
            node.facts.hidden = hit.then(|| Hidden { path: staging("v"), nearest: None });
            node.stage("v").reply(Code::INTERNAL, "mkdir: no such file or directory");
            Some(PluginError)
        }
        FilesystemUnsupported => {
            node.stage_as("btrfs").fail_mount(DISK, errno(ENODEV, ENOMEM)).fail();
            Some(MountFailed)
        }
        MountLimitReached => {
            node.facts.mount_count = Some((if hit { 99_999 } else { 200 }, 100_000));
            node.stage("v").fail_mount(DISK, ENOSPC).fail();
            Some(MountFailed)
        }
        TargetBusy => {
            node.facts.users = vec![holder()];
            node.bring_up().unpublish("v").start_unmount().refuse(errno(EBUSY, EPERM)).fail();
            Some(MountFailed)
        }
        BadMountOption => mount_logs(node, "ext4", "EXT4-fs (DEV): Unknown parameter 'comit'"),
        DuplicateUuid => mount_logs(node, "xfs", "XFS (DEV): Filesystem has duplicate UUID 1f"),
        UnsupportedFeatures => {
            mount_logs(node, "xfs", "XFS (DEV): Superblock has unknown incompatible features")
        }
        PartitionedDevice => {
            let found = either(GPT, "TYPE=ext4\nPTTYPE=dos");
            node.stage("v").probe(DISK, found).fail_mount(DISK, EINVAL).fail();
            Some(MountFailed)
        }
        FilesystemMismatch => {
            let found = either("TYPE=xfs", "TYPE=ext3");
            node.stage("v").probe(DISK, found).fail_mount(DISK, EINVAL).fail();
            Some(MountFailed)
        }
        FilesystemCorrupt => {
            let code = if hit { 4 } else { 1 };
            node.stage("v").probe(DISK, "TYPE=ext4").run("fsck -a /dev/sdc", code, "").fail();
            Some(PluginError)
        }
        UnformattedReadOnly => {
            node.stage_with("v", |own| own.read_only = hit).probe(DISK, "").fail();
            Some(PluginError)
        }
        DeviceTooSmall => {
            let output = either("Filesystem must be larger than 300MB.", "Illegal value for -b");
            node.stage_as("xfs").probe(DISK, "").run("mkfs.xfs /dev/sdc", 1, output).fail();
            Some(FormatFailed)
        }
        AccessDenied => {
            node.stage_as("nfs").start_mount(SHARE, |own| own.is_privileged = Some(hit));
            node.refuse(EPERM).fail();
            Some(PluginUnprivileged)
        }
        ServerUnreachable => {
            node.stage_as("nfs").fail_mount(SHARE, errno(ECONNREFUSED, EPROTONOSUPPORT)).fail();
            Some(MountFailed)
        }
        VolumeMetadataMissing => {
            node.facts.lacks_metadata = true;
            let state = if hit { PodState::Gone } else { PodState::Started };
            node.register(&["d"]).pod(&[("v", "v")], |pod| pod.state = PodState::Started);
            node.bring_up().pod(&[("v", "v")], |pod| pod.state = state).wait(40);
            None
        }
        MountNotPropagated => {
            node.facts.pods_propagate = !hit;
            node.stage("v").mount(DISK);
            node.private_mounts = std::mem::take(&mut node.mounts);
            node.succeed();
            None
        }
        StaleMount => {
            node.facts.daemons = Some(vec![holder()]);
            node.stage_as("fuse.s3").start_mount("bucket", |_| {}).finish_mount("fuse.s3");
            node.succeed().wait(5);
            // A daemon may hand its connection to a successor.
            node.facts.daemons =
                Some(Vec::from_iter((!hit).then(|| Holder { pid: 78, ..holder() })));
            node.see(Observation::DaemonExited { pid: holder().pid }).wait(5);
            None
        }
        PublishWithoutStage => {
            node.facts.bound_staging = Some(if hit { Content::Empty } else { Content::Present });
            node.publish("v").mount(&staging("v")).succeed();
            None
        }
        MountMissing => {
            node.facts.content = Some(if hit { Content::Empty } else { Content::Present });
            node.publish("v").succeed();
            None
        }
        StackedMounts => {
            node.publish("v").mount(&staging("v"));
            let above = Mount { repeats: hit, ..mount_of("ext4") };
            node.mounts.get_mut(&target("v")).unwrap().push(above);
            node.succeed();
            None
        }
        StillMounted => {
            node.bring_up().unpublish("v");
            if hit { node } else { node.unmount() }.succeed();
            None
        }
        MountLeaked => {
            node.bring_up().unpublish("v").unmount().succeed().wait(60);
            node.facts.leaks = vec![holder()];
            node.unstage("v").unmount().succeed();
            // A container that is starting has a copy of the node's mounts for a moment.
            node.facts.leaks.retain(|_| hit);
            node.wait(60);
            None
        }
        FormattedAfterFailedProbe => {
            let output = either("error: /dev/sdc: Input/output error", "");
            node.stage("v").run("blkid -p /dev/sdc", 2, output).run("mkfs.ext4 /dev/sdc", 0, "");
            node.mount(DISK).succeed();
            None
        }
        OwnershipChangeSlow => {
            node.bring_up();
            for _ in 0..if hit { 35 } else { 25 } {
                node.see(Observation::Chowned { path: target("v") }).wait(1);
            }
            None
        }
        DuplicateVolumeHandle => {
            node.register(&["d"]).pod(&[("v", "v"), ("w", either("v", "w"))], |_| {});
            node.bring_up().wait(70);
            None
        }
        DriverNotRegistered => {
            node.register(&[either("other", "d")]).pod(&[("v", "v")], |_| {}).wait(40);
            Some(Unknown)
        }
        AttachStalled => {
            node.inquiry.attachment =
                if hit { Attachment::Unanswered } else { Attachment::NotNeeded };
            node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
            Some(Unknown)
        }
        KubeletRefused => {
            let words = either("secret \"key\" not found", "rpc error: code = Internal desc = no");
            node.inquiry.complaint = Some((text(words), Default::default()));
            node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(40);
            None
        }
        VolumesOutliveDriver => {
            node.register(&["d"]).bring_up();
            node.see(Observation::PluginExited { process: PLUGIN.id, ending: Ending::Exited(0) });
            node.register(&[]).wait(if hit { 40 } else { 20 });
            None
        }
        MountStalled => {
            node.stage("v").start_mount(DISK, |_| {}).wait(if hit { 31 } else { 25 });
            node.finish_mount("ext4").succeed();
            None
        }
        HelperStalled => {
            node.stage("v").probe(DISK, "").start("mkfs.ext4 /dev/sdc");
            if hit { node } else { node.end(Ending::Exited(0), "") }.wait(31);
            Some(PluginStalled)
        }
        FormatFailed => {
            node.stage("v").probe(DISK, "").run("mkfs.ext4 /dev/sdc", i32::from(hit), "").fail();
            Some(PluginError)
        }
        MountFailed => {
            node.stage("v").fail_mount(DISK, ENOMEM);
            if hit { node } else { node.mount(DISK) }.fail();
            Some(PluginError)
        }
        HelperFailed => {
            node.stage("v").run("vendorctl map v", 3, "");
            if hit { node } else { node.probe(DISK, "TYPE=ext4") }.fail();
            Some(PluginError)
        }
        PluginError => {
            node.stage("v").conclude(if hit { Outcome::Dropped } else { Outcome::Unseen });
            None
        }
        PluginStalled => {
            node.stage("v").wait(if hit { 31 } else { 25 }).mount(DISK).succeed();
            None
        }
        Unknown => {
            node.register(&["d"]).pod(&[("v", "v")], |_| {}).wait(20);
            if hit { node } else { node.bring_up() }.wait(20);
            None
        }
        WrongDevice => {
            // Two directories of one filesystem are normal.
            for volume in ["w", "v"] {
                let mount = Mount { device: DISK.into(), ..mount_of("ext4") };
                node.stage(volume).mount(DISK).mounts.insert(staging(volume), vec![mount.clone()]);
                node.attach(DISK).mounted_whole_at.push(staging(volume));
                node.succeed().publish(volume).mount(&staging(volume));
                node.mounts.insert(target(volume), vec![mount]);
                node.attach(DISK).mounted_whole_at.extend(hit.then(|| target(volume)));
                node.succeed().wait(1);
            }
            None
        }
        NotIdempotent => {
            node.bring_up().mounts.retain(|_, _| !hit);
            node.unpublish("v").reply(Code::NOT_FOUND, "it went wrong");
            Some(PluginError)
        }
        PluginUnprivileged => {
            node.stage("v").start_mount(DISK, |own| own.is_privileged = Some(!hit));
            node.refuse(EPERM).fail();
            Some(MountFailed)
        }
        NodeServiceDown => {
            node.facts.services = vec![("iscsid".into(), !hit)];
            node.stage("v").run(LOGIN, if hit { 20 } else { 19 }, "").fail();
            Some(SessionFailed)
        }
        SessionFailed => {
            node.stage("v").run(LOGIN, if hit { 19 } else { 15 }, "");
            if hit { node } else { node.probe(DISK, "TYPE=ext4") }.fail();
            Some(PluginError)
        }
        ModuleMissing => {
            node.facts.modules = vec![("nvme-fabrics".into(), !hit)];
            node.stage("v")
                .reply(Code::INTERNAL, "open /dev/nvme-fabrics: no such file or directory");
            Some(DeviceMissing)
        }
        VolumeInactive => {
            node.inactive.extend(hit.then(|| "/dev/data/db".into()));
            node.stage("v").fail_mount("/dev/data/db", ENOENT).fail();
            Some(DeviceMissing)
        }
        MultipathMissing => {
            let path = |name: &str| Disk {
                name: name.into(),
                id: "naa.60000000000000000e00000000010001".into(),
                target: "iqn.2026-12.example:disk".into(),
                is_claimed: !hit,
                ..Disk::default()
            };
            node.facts.disks = Some(vec![path("sdd"), path("sde")]);
            node.stage("v").run(LOGIN, 0, "").wait(31);
            Some(PluginStalled)
        }
        EncryptionKeyRejected => {
            let code = if hit { 2 } else { 1 };
            node.stage("v").run("cryptsetup luksOpen /dev/sdc data", code, "").fail();
            Some(HelperFailed)
        }
        NodeDiskFull => {
            node.facts.node_disk = Some(Space::default());
            let path = either("/k/plugins/kubernetes.io", "/scratch/cache");
            node.stage("v")
                .reply(Code::INTERNAL, &format!("mkdir {path}: no space left on device"));
            Some(PluginError)
        }
        TargetNotEmpty => {
            node.bring_up().facts.content = Some(Content::Present);
            let error = format!(
                "remove {}: {}",
                target("v"),
                either("directory not empty", "permission denied")
            );
            node.unpublish("v").unmount().reply(Code::INTERNAL, &error);
            Some(PluginError)
        }
        ShareMissing => {
            node.facts.content = Some(if hit { Content::Empty } else { Content::Missing });
            node.stage_as("nfs").fail_mount(SHARE, ENOENT).fail();
            Some(MountFailed)
        }
        BackendError => {
            let error = format!("the array answered with status {}", either("503", "302"));
            node.stage("v").reply(Code::INTERNAL, &error);
            Some(PluginError)
        }
        DaemonFailed => {
            let command = format!("{} bucket {}", either("s3fs", "vendorctl"), staging("v"));
            node.stage("v").run(&command, 1, "it gives up").fail();
            Some(HelperFailed)
        }
        BadParameter => {
            let error = either("pool is empty", "the volume is not attached yet");
            node.stage("v").reply(Code::INVALID_ARGUMENT, error);
            Some(PluginError)
        }
        ExpandFailed => {
            node.bring_up_on_disk("ext4").attach(DISK).bytes = 256 << 20;
            node.expand("v", 256 << 20).run("resize2fs /dev/sdc", i32::from(hit), "");
            node.reply(if hit { Code::INTERNAL } else { Code::OK }, "");
            None
        }
        NotExpanded => {
            // A provider may count in GB.
            node.attach(DISK).bytes = if hit { 64 << 20 } else { 256_000_000 };
            node.bring_up_on_disk("ext4").expand("v", 256 << 20);
            node.run("resize2fs /dev/sdc", 0, "").succeed();
            None
        }
        FormatAttempted => {
            node.bring_up_on_disk("ext4").unpublish("v").unmount().succeed();
            node.unstage("v").unmount().succeed().wait(1);
            node.stage("v").probe(DISK, either("", "TYPE=ext4"));
            if hit {
                node.run("mkfs.ext4 /dev/sdc", 1, "");
            }
            node.mount(DISK).succeed();
            None
        }
        FilesystemAborted => {
            let line =
                format!("EXT4-fs ({}): Remounting filesystem read-only", either("sdc", "sdd"));
            node.bring_up_on_disk("ext4").log(&line);
            None
        }
        VolumeUnresponsive => {
            node.bring_up_on_disk("ext4").statistics("v").wait(if hit { 35 } else { 25 }).succeed();
            None
        }
        VolumeAbnormal => {
            let abnormal = hit.then(|| text("a replica is lost"));
            node.bring_up_on_disk("ext4")
                .give_statistics(Statistics { abnormal, ..Statistics::default() });
            None
        }
        ProvisioningStalled | ResizeStalled | DetachStalled | AttachmentOrphaned => None,
    }
}

/// The causes whose fault, or near miss, gives something else than it should.
fn wrong_answers(hit: bool) -> Vec<String> {
    let wrong = |cause: &Cause| {
        let mut node = Node::new();
        let of_near_miss = play(*cause, &mut node, hit);
        let expected = Vec::from_iter(if hit { Some(*cause) } else { of_near_miss });
        let found = node.wait(1).causes("v");
        (found != expected).then(|| format!("{cause}: expected {expected:?}, found {found:?}"))
    };
    Cause::VARIANTS.iter().filter(|own| !OF_THE_CLUSTER.contains(own)).filter_map(wrong).collect()
}

#[test]
fn each_fault_gives_its_cause() {
    assert_eq!(wrong_answers(true), [""; 0]);
}

#[test]
fn no_near_miss_gives_the_cause() {
    assert_eq!(wrong_answers(false), [""; 0]);
}

#[test]
fn what_puts_data_at_risk_is_confirmed_when_nothing_was_lost() {
    for cause in Cause::VARIANTS.iter().filter(|cause| cause.endangers_data()) {
        let mut node = Node::new();
        play(*cause, &mut node, true);
        assert_eq!(node.gives(*cause).confidence, "confirmed", "{cause}");
    }
}

#[test]
fn the_cause_with_the_better_evidence_wins_and_the_other_is_also_possible() {
    let mut node = Node::new();
    node.stage("v").probe(DISK, GPT).start_mount(DISK, |_| {}).refuse(EINVAL);
    let event =
        node.reply(Code::INTERNAL, "it is attached to another node").gives(PartitionedDevice);
    assert_eq!(event.confidence, "confirmed");
    assert_eq!(event.also_possible, ["volume_locked_elsewhere"]);
}
