//! What is on the device, or is to be put there, does not suit the request.

use nix::errno::Errno;

use super::case::{capitalised, quote};
use super::probe::Probe;
use super::{Case, Finding, Rule, Step};
use crate::model::signs::Sign;
use crate::model::step::{Effect, Ending, Tool};
use crate::model::time::spoken;
use crate::model::words::{self, listed, mentions};

pub const RULES: &[Rule] = &[
    ("bad_mount_option", rejected_option),
    ("duplicate_uuid", duplicate_uuid),
    ("unsupported_features", unsupported_features),
    ("partitioned_device", partitioned_device),
    ("filesystem_mismatch", filesystem_mismatch),
    ("filesystem_corrupt", filesystem_corrupt),
    ("unformatted_read_only", unformatted_read_only),
    ("device_too_small", device_too_small),
    ("format_failed", format_failed),
    ("bad_mount_option", disputed_option),
];

fn option_names<'a>(case: &Case<'a>) -> Vec<&'a str> {
    let steps = case.fault().into_iter().flat_map(|fault| case.trail.family(fault).rev());
    let lists = steps.flat_map(|step| {
        let given =
            step.action.args().windows(2).filter(|pair| &*pair[0] == "-o").map(|pair| &*pair[1]);
        step.syscall().map(|syscall| &*syscall.options).into_iter().chain(given)
    });
    lists.flat_map(words::options).map(words::option_name).collect()
}

fn bad_option(case: &Case, option: Option<&str>, said: Option<&str>) -> Finding {
    let what = option.map_or("one of the mount options".to_owned(), |option| {
        format!("the mount option {option}")
    });
    let finding = Finding::new(
        format!("The {} filesystem does not accept {what}.", case.fs_type()),
        "Correct or remove it in the volume's mount options (mountOptions of the PV and its \
         StorageClass, or mount_flags in Nomad). If it is valid elsewhere, this node's kernel may be \
         too old or too new for it.",
    );
    finding.detail(said.map(|line| quote("The mount", line)))
}

fn rejected_option(case: &Case) -> Option<Finding> {
    let fault = case.fault().filter(|fault| fault.mounts())?;
    let said = case.evidence(Sign::BadOption);
    if let Some(syscall) = fault.syscall().filter(|syscall| syscall.effect == Effect::SetOption) {
        return Some(bad_option(case, Some(words::option_name(&syscall.options)), said));
    }
    let named =
        option_names(case).into_iter().filter(|name| said.is_some_and(|line| mentions(line, name)));
    said.map(|_| bad_option(case, named.max_by_key(|name| name.len()), said))
}

/// Filesystems word their other objections freely, but name the option in them.
fn disputed_option(case: &Case) -> Option<Finding> {
    let (syscall, _) = case.failed_syscall().filter(|(_, errno)| *errno == Errno::EINVAL)?;
    let lines = || case.logged().chain(case.fault().map(|fault| &*fault.output));
    let mut names =
        words::options(&syscall.options).map(words::option_name).filter(|name| name.len() >= 3);
    let (name, line) = names
        .find_map(|name| lines().find(|line| mentions(line, name)).map(|line| (name, line)))?;
    Some(bad_option(case, Some(name), Some(line)))
}

fn duplicate_uuid(case: &Case) -> Option<Finding> {
    case.evidence(Sign::DuplicateUuid).filter(|_| case.mount_failed())?;
    Some(Finding::new(
        format!(
            "{} has the same XFS UUID as a filesystem that is already mounted on this node, as a \
             clone or a restored snapshot has.",
            capitalised(&case.device())
        ),
        "Add nouuid to the volume's mount options, or give it a UUID of its own with xfs_admin -U \
         generate while it is unmounted. If it is no copy, the same disk is mounted by another path: \
         find that mount instead.",
    ))
}

fn unsupported_features(case: &Case) -> Option<Finding> {
    let said = case.evidence(Sign::UnknownFeatures)?;
    let was_just_made = case.trail.last(Tool::Format).is_some_and(Step::succeeded);
    let (reason, advice) = match was_just_made {
        true => (
            " The plugin's mkfs is newer than the kernel.",
            "Upgrade the node's kernel, or have the driver pass mkfs options that leave the new features \
             out. This volume was formatted just now, and then has to be created anew.",
        ),
        false => (
            "",
            "Run the workload on a node with a kernel as new as the one that made or last used the \
             filesystem. The data is intact: do not format or repair it.",
        ),
    };
    let summary = format!(
        "The filesystem on {} uses features that this node does not support.{reason}",
        case.device()
    );
    Some(Finding::new(summary, advice).detail(quote("The node", said)))
}

/// The mount was refused as not of this type, or the plugin stopped at what blkid told it.
fn stopped_at_content(case: &Case, probe: Option<&Probe>) -> bool {
    match case.fault() {
        Some(fault) => {
            fault.mounts() && (fault.syscall().is_none() || case.failed_with(&[Errno::EINVAL]))
        }
        None => {
            !case.incomplete
                && probe.is_some_and(|probe| case.trail.ends_with(probe.0))
                && !case.trail.steps().any(Step::attached)
        }
    }
}

fn partitioned_device(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case);
    let partitions = case.block().map_or(&[][..], |block| &block.partitions);
    let table = probe.as_ref().and_then(Probe::partition_table);
    let has_filesystem = probe.as_ref().and_then(Probe::filesystem).is_some();
    let declined_to_format = case.failed_tool(Tool::Format).is_some() && table.is_some();
    if (table.is_none() && (partitions.is_empty() || !case.mount_failed())) || has_filesystem {
        return None;
    }
    let table = match table {
        Some("gpt") => "a GPT partition table",
        Some("dos") => "an MBR partition table",
        _ => "a partition table",
    };
    let attempt = match case.mount_failed() {
        true => format!("{} tried to mount the whole disk as {}", case.actor(), case.fs_type()),
        false => "the plugin looked for a filesystem on the whole disk".to_owned(),
    };
    let finding = Finding::new(
        format!("{} has {table}, and {attempt}.", capitalised(&case.device())),
        "The data is probably in a partition: do not format this disk. Point the volume at the \
         partition, if the driver has a setting for that, or copy the data to a volume that has its \
         filesystem on the whole disk.",
    );
    let finding =
        finding.detail((!partitions.is_empty()).then(|| format!("It has {}.", listed(partitions))));
    (declined_to_format || stopped_at_content(case, probe.as_ref())).then_some(finding)
}

fn filesystem_mismatch(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case)?;
    let (found, wanted) = (probe.filesystem()?, case.fs_type());
    let fits =
        [found, "", "auto"].contains(&wanted) || (wanted == "ext4" && found.starts_with("ext"));
    let is_layer = found.starts_with("crypto_") || found.ends_with("_member");
    // A plugin that opens encrypted volumes finds a layer there every time, and is not stopped by it.
    if fits || (is_layer && !case.mount_failed()) || !stopped_at_content(case, Some(&probe)) {
        return None;
    }
    let remedy = match is_layer {
        true => format!(
            "The device is part of {found}, which has to be opened before it can be mounted."
        ),
        false => format!(
            "Set the volume's filesystem type to {found} (fsType of the PV, or fs_type in Nomad)."
        ),
    };
    Some(Finding::new(
        format!(
            "{} holds {found}, but the volume is to be mounted as {wanted}.",
            capitalised(&case.device())
        ),
        format!("{remedy} It holds data: do not format it."),
    ))
}

fn filesystem_corrupt(case: &Case) -> Option<Finding> {
    const UNCORRECTED: i32 = 4;
    let fsck = case
        .faults
        .iter()
        .find(|step| step.is(Tool::Check) && step.exit_code() == Some(UNCORRECTED));
    let said = case.evidence(Sign::Corrupt).filter(|_| case.fault().is_some());
    if fsck.is_none() && said.is_none() && !case.failed_with(&[Errno::EUCLEAN, Errno::EBADMSG]) {
        return None;
    }
    let tool = match case.fs_type() {
        "xfs" => "xfs_repair",
        "btrfs" => "btrfs check",
        _ => "fsck",
    };
    let finding = Finding::new(
        format!(
            "The filesystem on {} is damaged, and was not repaired automatically.",
            case.device()
        ),
        format!(
            "Snapshot the volume first. Then, with the workload stopped, run {tool} on the device by hand, \
             or restore from a backup. Do not format it."
        ),
    );
    Some(finding.detail(said.map(|line| quote("The node", line)).or_else(|| case.last_words())))
}

fn unformatted_read_only(case: &Case) -> Option<Finding> {
    let probe =
        Probe::of(case).filter(|probe| probe.found_nothing() && probe.trouble(case).is_none())?;
    let mounted_read_only = option_names(case).contains(&"ro");
    let was_not_formatted = case.trail.last(Tool::Format).is_none();
    ((case.request.read_only || mounted_read_only) && was_not_formatted && stopped_at_content(case, Some(&probe))).then(|| {
        Finding::new(
            format!(
                "{} has no filesystem, and the plugin does not format a volume that is to be mounted read-only.",
                capitalised(&case.device())
            ),
            "If the volume is new, mount it read-write once (without the ro flag or a reader-only access \
             mode), and the driver will create the filesystem. If it should hold data, the wrong disk is \
             attached or its restore has not finished: leave it read-only and find out which.",
        )
    })
}

fn device_too_small(case: &Case) -> Option<Finding> {
    let mkfs = case.failed_tool(Tool::Format)?;
    let said = case.evidence(Sign::TooSmall)?;
    let size = case.block().map(|block| match block.bytes >> 20 {
        0 => format!(", at {} KiB,", block.bytes >> 10),
        mebibytes => format!(", at {mebibytes} MiB,"),
    });
    let finding = Finding::new(
        format!(
            "{}{} is too small for {}.",
            capitalised(&case.device()),
            size.unwrap_or_default(),
            mkfs.name()
        ),
        "Ask for a larger volume (XFS needs 300 MiB), or for ext4, which fits on a few.",
    );
    Some(finding.detail(quote(mkfs.name(), said)))
}

fn format_failed(case: &Case) -> Option<Finding> {
    let mkfs = case.failed_tool(Tool::Format).filter(|_| case.stuck_step().is_none())?;
    if let Some(Ending::Killed(_)) = mkfs.ending() {
        return Some(Finding::new(
            format!(
                "{} {} after {} on {}.",
                mkfs.name(),
                mkfs.ending()?.spoken(),
                spoken(mkfs.took(case.now)),
                case.device()
            ),
            "If the plugin has a time limit for formatting, raise it, or find out why the device is slow. \
             The volume may be half formatted: if it is new, create it anew.",
        ));
    }
    let finding = Finding::new(
        format!("{} {} on {}.", mkfs.name(), mkfs.ending()?.spoken(), case.device()),
        "Its output is in the steps. Check the options that the driver passes to it, which often come \
         from the StorageClass. If it found existing data, find out whose that is before anything else.",
    );
    let first =
        mkfs.output.lines().find(|line| !line.starts_with("mke2fs ") && !line.trim().is_empty());
    let complaint = first.filter(|_| mkfs.output.contains("Usage:"));
    Some(
        finding
            .detail(complaint.map(|line| quote(mkfs.name(), line)).or_else(|| case.last_words())),
    )
}
