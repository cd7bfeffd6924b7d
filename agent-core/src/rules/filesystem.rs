//! What is on the device, or is to be put there, does not suit the request.

use linux_errnos::x86_64::Errno;

use super::advice::{SPARE_THE_PLUGIN, argument, check_filesystem};
use super::case::{capitalised, logged};
use super::daemon::daemon;
use super::probe::{Content, Probe};
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::evidence::Sign;
use crate::evidence::tools::Role;
use crate::input::facts::{Disk, FactsRequest};
use crate::input::orchestrator::Orchestrator;
use crate::input::step::{Effect, Ending, Step};
use crate::time::format_duration;
use crate::words::format_size;
use crate::words::{self, listed, mentions};

pub const RULES: &[Rule] = &[
    rule(Cause::BadMountOption, bad_mount_option),
    rule(Cause::DuplicateUuid, duplicate_uuid).needs(disks),
    rule(Cause::UnsupportedFeatures, unsupported_features),
    rule(Cause::PartitionedDevice, partitioned_device),
    rule(Cause::FilesystemMismatch, filesystem_mismatch),
    rule(Cause::FilesystemCorrupt, filesystem_corrupt),
    rule(Cause::UnformattedReadOnly, unformatted_read_only),
    rule(Cause::DeviceTooSmall, device_too_small),
    rule(Cause::FormatFailed, format_failed),
];

/// What drivers use when the request names no type.
const DEFAULT_FS_TYPE: &str = "ext4";
const FSCK_LEFT_ERRORS: i32 = 4;

fn option_names<'a>(case: &Case<'a>) -> Vec<&'a str> {
    let lists = case.around_fault().flat_map(|step| {
        let given =
            step.action.args().windows(2).filter(|pair| &*pair[0] == "-o").map(|pair| &*pair[1]);
        step.syscall().map(|syscall| &*syscall.options).into_iter().chain(given)
    });
    lists.flat_map(words::options).map(words::option_name).collect()
}

fn bad_mount_option(case: &Case) -> Option<Finding> {
    let is_daemon = |fault: &Step| daemon(case).is_some_and(|own| own.id == fault.id);
    let fault = case.fault.filter(|fault| fault.mounts() || is_daemon(fault))?;
    let (names, said) = (option_names(case), case.shown(Sign::BadOption));
    let set_alone = fault.syscall().filter(|syscall| syscall.effect == Effect::SetOption);
    let speakers = case
        .lines
        .iter()
        .map(|line| &line.evidence)
        .chain(case.complaints().map(|step| &step.output));
    let rejected = speakers.flat_map(|own| own.about(Sign::BadOption)).find_map(|name| {
        // mount.nfs calls nfsvers by its other name.
        names.iter().copied().find(|own| *own == name || own.strip_prefix("nfs") == Some(name))
    });
    // Filesystems word their other objections freely, but name the option in them.
    let disputed = names
        .iter()
        .filter(|name| name.len() >= 3 && case.failed_with(&[Errno::EINVAL]))
        .find_map(|name| {
            let line = case.lines.iter().find(|line| mentions(&line.evidence.text, name));
            let in_context = fault.output.about(Sign::BadOption).any(|own| own == *name);
            let said = in_context.then(|| case.telling_line().unwrap_or_default());
            line.map(|line| logged(line)).or(said).map(|said| (*name, said))
        });
    // mount.nfs says this of a version that it does not know, and makes no syscall.
    let blames_syscall = case.printed(Sign::MountCallFailed).filter(|_| {
        !case.incomplete && case.steps.group(fault).all(|step| step.syscall().is_none())
    });
    let version = names.iter().copied().find(|name| ["vers", "nfsvers"].contains(name));
    let disputed = disputed.or(version.zip(blames_syscall));
    let (option, said, is_loose) = match (set_alone, said, disputed) {
        (Some(syscall), said, _) => (Some(words::option_name(&syscall.options)), said, false),
        (_, Some(said), disputed) => {
            (rejected.or(disputed.map(|(name, _)| name)), Some(said), false)
        }
        (_, _, disputed) => {
            disputed.map(|(name, said)| (Some(name), Some(said), names_other_trouble(case)))?
        }
    };
    let what = option.map_or("one of the mount options".to_owned(), |name| {
        format!("the mount option {name}, or its value")
    });
    let finding = Finding::new(
        match is_daemon(fault) {
            true => format!("{} does not accept {what}.", fault.name()),
            false => format!("The {} filesystem does not accept {what}.", case.fs_type()),
        },
        format!(
            "Correct or remove it in the {}. If it is not there, the driver adds it. If it is valid \
             elsewhere, this node's kernel or the server may be too old or too new to support it.",
            case.orchestrator().mount_options_setting
        ),
    );
    Some(
        finding
            .detail(said)
            .confirmed_if(case.is_attested(Sign::BadOption))
            .only_possible_if(is_loose),
    )
}

/// Something else explains why the kernel refused the device.
fn names_other_trouble(case: &Case) -> bool {
    let others = [
        duplicate_uuid,
        unsupported_features,
        partitioned_device,
        filesystem_mismatch,
        filesystem_corrupt,
        unformatted_read_only,
    ];
    others.iter().any(|test| test(case).is_some())
}

fn disks(case: &Case, request: &mut FactsRequest) {
    request.list_disks |= case.shown(Sign::DuplicateUuid).is_some();
}

/// Another disk of the node with the WWID or serial number of the volume's.
fn second_path<'a>(case: &Case<'a>) -> Option<&'a Disk> {
    let (block, disks) = (case.block()?, case.facts.disks.as_ref()?);
    let disk = disks.iter().find(|disk| disk.name == block.name && !disk.id.is_empty())?;
    disks.iter().find(|other| other.id == disk.id && other.name != disk.name)
}

/// XFS's refusal is all that keeps one disk from being mounted twice. Ids that differ do not prove a
/// copy, as one disk can come by two transports, so the reader always checks.
fn duplicate_uuid(case: &Case) -> Option<Finding> {
    case.shown(Sign::DuplicateUuid).filter(|_| case.mount_failed())?;
    let summary = format!(
        "{} has the same XFS UUID as a filesystem that is already mounted on this node.",
        capitalised(&case.device())
    );
    let finding = match second_path(case) {
        Some(other) => Finding::new(
            format!("{summary} The node has a second path to the same disk."),
            "Do not get past this check with a mount option or a new UUID: two mounts of one disk \
             corrupt it. Find the other mount with `lsblk -o NAME,WWN,SERIAL,MOUNTPOINT`, and \
             leave it while a workload uses it. Check that no two volumes name this disk, and \
             that the driver mounts a multipath device instead of single paths.",
        )
        .detail(format!("/dev/{} has the same WWID or serial number.", other.name)),
        None => {
            let device = argument(case.device_path().unwrap_or_default(), "DEVICE");
            Finding::new(
                format!("{summary} It is either a copy of that one, or a second path to its disk."),
                format!(
                    "First tell a copy from a second path, because two mounts of one disk \
                     corrupt it. Compare the two devices in `lsblk -o \
                     NAME,UUID,WWN,SERIAL,MOUNTPOINT`, or in `losetup -l` or rbd showmapped. \
                     Unless they and the provider show two different disks, stop here and find out \
                     why it is attached twice. Only for a copy, add nouuid to this volume's own \
                     mount options. Or snapshot the copy, mount it once to replay its log, and \
                     give it a new UUID: `dir=$(mktemp -d) && mount -t xfs -o nouuid {device} $dir \
                     && umount $dir && xfs_admin -U generate {device}`. Never run xfs_repair -L \
                     for this: it discards the latest writes."
                ),
            )
        }
    };
    Some(finding.confirmed_if(case.is_attested(Sign::DuplicateUuid)))
}

fn unsupported_features(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::UnknownFeatures)?;
    if case.failed_tool(Role::Connect).is_some() || case.steps.devices().next().is_none() {
        let finding = Finding::new(
            "The volume's image has features that this node's kernel cannot map.",
            "Run the workload on a node with a newer kernel. Otherwise first check that nothing \
             needs the features, as mirroring needs journaling and exclusive-lock, and some \
             cannot be turned on again. Only then run rbd feature disable, on this image alone. \
             For new volumes, request fewer image features.",
        );
        return Some(finding.detail(said));
    }
    let (reason, advice) = match case.steps.last(Role::Format).is_some_and(Step::succeeded) {
        _ if case.logged(Sign::UnknownFeatures).is_none() && !case.mount_failed() => (
            " The filesystem tools are too old for these features.",
            format!(
                "Do not format or repair the volume. {SPARE_THE_PLUGIN} Use a plugin image, \
                 or node, with filesystem tools as new as those that made the filesystem."
            ),
        ),
        true => (
            " The plugin's mkfs is newer than the kernel.",
            "Run the workload on a node with a newer kernel, or make the driver pass mkfs options \
             that disable the new features. Those apply only to a new volume: replace this one \
             only if it never held data."
                .to_owned(),
        ),
        false => (
            "",
            "Do not format or repair the volume. Run the workload on a node with a kernel as new \
             as the one that made or last used the filesystem."
                .to_owned(),
        ),
    };
    let summary = format!(
        "The filesystem on {} uses features that this node does not support.{reason}",
        case.device()
    );
    Some(
        Finding::new(summary, advice)
            .detail(said)
            .confirmed_if(case.is_attested(Sign::UnknownFeatures)),
    )
}

/// Keeps a finding about what is on the device if that is what stopped the plugin: the mount was
/// refused as not of this type, or the plugin went no further than its probe.
fn if_stopped_by_content(case: &Case, probe: Option<&Probe>, finding: Finding) -> Option<Finding> {
    let was_stopped = match case.fault {
        Some(fault) => {
            fault.mounts() && (fault.syscall().is_none() || case.failed_with(&[Errno::EINVAL]))
        }
        None => {
            probe.is_some_and(|probe| case.steps.ends_with(probe.step))
                && !case.steps.iter().any(Step::attached)
        }
    };
    let has_other_reason = case.failed_syscall().is_none() && case.error_points_elsewhere();
    // A raw block volume may have anything on it.
    let wants_filesystem = case.operation.kind.mounts() && !case.request.block;
    (was_stopped && wants_filesystem).then(|| finding.only_possible_if(has_other_reason))
}

fn partitioned_device(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case);
    let partitions = case.block().map_or(&[][..], |block| &block.partitions);
    let table = match probe.as_ref().map(|probe| &probe.content) {
        Some(Content::Filesystem(_)) => return None,
        Some(Content::PartitionTable(table)) => *table,
        _ if !partitions.is_empty() && case.mount_failed() => None,
        _ => return None,
    };
    let kind = match table {
        Some("gpt") => "a GPT",
        Some("dos") => "an MBR",
        _ => "a",
    };
    let attempt = match case.mount_failed() {
        true => format!("{} tried to mount the whole disk as {}", case.actor(), case.fs_type()),
        false => "the plugin looked for a filesystem on the whole disk".to_owned(),
    };
    let is_probed = table.is_some() && probe.as_ref().is_some_and(|probe| probe.is_sure(case));
    let finding = Finding::new(
        format!("{} has {kind} partition table, and {attempt}.", capitalised(&case.device())),
        format!(
            "The data is probably in a partition: do not format this disk. Copy the data to a volume that has its \
             filesystem on the whole disk. Or point the volume at the partition, if the driver has a parameter for \
             that: {}",
            case.orchestrator().how_to_change_volume
        ),
    )
    .detail((!partitions.is_empty()).then(|| format!("Its partitions are {}.", listed(partitions))))
    .confirmed_if(is_probed || (case.is_sure() && !partitions.is_empty()));
    // mkfs refuses to overwrite a partition table, unless it is forced to.
    if case.failed_tool(Role::Format).is_some()
        && table.is_some()
        && device_too_small(case).is_none()
    {
        return Some(finding);
    }
    if_stopped_by_content(case, probe.as_ref(), finding)
}

fn filesystem_mismatch(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case)?;
    let Content::Filesystem(found) = probe.content else { return None };
    let is_asked_for = !case.fs_type().is_empty();
    let wanted = if is_asked_for || case.mount_failed() { case.fs_type() } else { DEFAULT_FS_TYPE };
    let fits =
        [found, "", "auto"].contains(&wanted) || (wanted == "ext4" && found.starts_with("ext"));
    let is_layer = found.starts_with("crypto_") || found.ends_with("_member");
    // A plugin that opens encrypted volumes finds a layer there every time, and is not stopped by it.
    // Some plugins want the very type, or take it from a parameter of their own.
    let objection = case.told(Sign::OtherFormat).filter(|_| case.fault.is_none());
    if (fits && objection.is_none()) || (is_layer && !case.mount_failed()) {
        return None;
    }
    let remedy = match is_layer {
        _ if found == "swap" => "Check that this is the right disk.".to_owned(),
        true if found.starts_with("crypto_") => {
            "The volume is encrypted: configure the driver to unlock it before mounting.".to_owned()
        }
        true => {
            "The device is a member of an LVM group, a RAID array or a pool. Make sure that it is \
             the right disk, and that no other node has it active. Then activate that, and mount \
             its volume instead."
                .to_owned()
        }
        false => {
            let Orchestrator { fs_type_setting, how_to_change_volume, .. } = case.orchestrator();
            format!("The {fs_type_setting} has to be {found}: {how_to_change_volume}")
        }
    };
    let request = match is_asked_for {
        _ if wanted == found => "has a parameter that requests another type".to_owned(),
        true => format!("is to be mounted as {wanted}"),
        false => format!("specifies no filesystem type, so drivers default to {wanted}"),
    };
    let finding = Finding::new(
        format!("{} has {found} on it, but the volume {request}.", capitalised(&case.device())),
        format!("The device contains data: do not format it. {remedy}"),
    );
    if_stopped_by_content(
        case,
        Some(&probe),
        finding.detail(objection).confirmed_if(is_asked_for && probe.is_sure(case)),
    )
}

fn filesystem_corrupt(case: &Case) -> Option<Finding> {
    case.fault?;
    let gave_up = |step: &&Step| step.is(Role::Check) && step.exit_code() == Some(FSCK_LEFT_ERRORS);
    let by_code = case.steps.failures().iter().any(gave_up)
        || case.failed_with(&[Errno::EUCLEAN, Errno::EBADMSG]);
    let said = case.shown(Sign::Corrupt);
    let finding = Finding::new(
        format!(
            "The filesystem on {} is damaged, and was not repaired automatically.",
            case.device()
        ),
        format!(
            "Snapshot the volume first, and do not format it. {}",
            check_filesystem(case.fs_type())
        ),
    );
    // A device that cannot be read looks damaged too, and a repair would then do harm.
    let is_readable = case.block().is_some() && case.logged(Sign::BlockIoError).is_none();
    (by_code || said.is_some()).then(|| {
        finding
            .detail(said.or_else(|| case.telling_line()))
            .confirmed_if(by_code && is_readable && case.is_sure())
    })
}

fn unformatted_read_only(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case).filter(|probe| probe.content == Content::Blank)?;
    let is_read_only = case.request.read_only || option_names(case).contains(&"ro");
    let is_there = case.device_path().is_some_and(|path| !case.facts.is_absent(path));
    let finding = Finding::new(
        format!(
            "{} has no filesystem, and the plugin does not format a volume that is to be mounted read-only.",
            capitalised(&case.device())
        ),
        "If the volume should have data, leave it read-only: the wrong disk is attached, or its \
         restore has not finished. Only if it is new, mount it read-write once (without the ro \
         flag or a reader-only access mode), and the driver will format it.",
    );
    if_stopped_by_content(case, Some(&probe), finding.confirmed_if(probe.is_sure(case)))
        .filter(|_| is_read_only && is_there && case.steps.last(Role::Format).is_none())
}

fn device_too_small(case: &Case) -> Option<Finding> {
    if let Some(said) = case.fault.and(case.shown(Sign::Truncated)) {
        let finding = Finding::new(
            format!("{} is smaller than the filesystem on it.", capitalised(&case.device())),
            "Do not repair it at this size: that discards data. The volume was restored or cloned \
             to a smaller size, or the node has not seen it grow. Expand it to at least the size \
             of its source, or rescan the disk.",
        );
        return Some(finding.detail(said).confirmed_if(case.is_sure() && case.block().is_some()));
    }
    let mkfs = case.failed_tool(Role::Format)?;
    let said = case.printed(Sign::TooSmall)?;
    let size = case.block().map(|block| format!(", at {},", format_size(block.bytes)));
    let finding = Finding::new(
        format!(
            "{}{} is too small for {}.",
            capitalised(&case.device()),
            size.unwrap_or_default(),
            mkfs.name()
        ),
        "Use a larger volume: XFS needs 300 MiB, btrfs about 110 MiB, and ext4 about 2 MiB.",
    );
    Some(finding.detail(said).confirmed_if(case.is_sure() && case.block().is_some()))
}

fn format_failed(case: &Case) -> Option<Finding> {
    let mkfs = case.failed_tool(Role::Format)?;
    let (name, ending, device) = (mkfs.name(), mkfs.ending()?.describe(), case.device());
    if let Some(Ending::Killed(_)) = mkfs.ending() {
        return Some(Finding::new(
            format!("{name} {ending} after {} on {device}.", format_duration(mkfs.took(case.now))),
            "If the plugin has a time limit for formatting, raise it, or find out why the device is slow. \
             The volume may be half formatted.",
        ));
    }
    let finding = Finding::new(
        format!("{name} {ending} on {device}."),
        "Its output is in this event's steps. Check the options that the driver passes to it, \
         which often come from the volume's parameters. If it found existing data, find out \
         whose data it is before you do anything else.",
    );
    Some(finding.lead(case.telling_line()))
}
