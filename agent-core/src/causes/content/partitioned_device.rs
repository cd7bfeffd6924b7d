//! The disk has a partition table, and the plugin looked for a filesystem on the whole disk.
//!
//! - **Confirm:** `blkid -p DEVICE` prints `PTTYPE`; `lsblk DEVICE` lists the partitions.
//! - **Fix:** Do not format it. Point the volume at the partition, or copy the data to an unpartitioned
//!   volume.

use crate::causes::prelude::*;
use crate::causes::shared::content::if_stopped_by_content;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Failed(refused_by_mkfs)).ruled_out_by(&[Cause::DeviceTooSmall]),
        rule(Test::Failed(stopped_by_table)),
    ],
    yields_to: &[Cause::UnsupportedFeatures],
    can_be_taught: true,
    ..DEFAULT
};

fn partitioned(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case);
    let partitions = case.block().map_or(&[][..], |block| &block.partitions);
    let table = match probe.as_ref().map(|probe| &probe.content) {
        Some(Probed::Filesystem(_)) => return None,
        Some(Probed::PartitionTable(table)) => *table,
        _ if !partitions.is_empty() && case.mount_failed() => None,
        _ => return None,
    };
    let kind = match table {
        Some("gpt") => "a GPT",
        Some("dos") => "an MBR",
        _ => "a",
    };
    let attempt = if case.mount_failed() {
        format!("{} tried to mount the whole disk as {}", case.actor(), case.fs_type())
    } else {
        "the plugin looked for a filesystem on the whole disk".to_owned()
    };
    let is_probed = table.is_some() && probe.as_ref().is_some_and(|probe| probe.is_sure(case));
    // The kernel makes no devices for the partitions of a map, or of most loop devices.
    let list = match partitions.is_empty() {
        true => sh!("partx --show {}", case.device_argument()),
        false => sh!("lsblk -o NAME,SIZE,FSTYPE,LABEL {}", case.device_argument()),
    };
    let finding = Finding::new(
        format!("{} has {kind} partition table, and {attempt}.", capitalised(&case.device())),
        remedy![
            inspect("The data is probably in a partition: do not format this disk. See what its partitions hold.")
                .run(list),
            change(
                "Copy the data to a new volume that has its filesystem on the whole disk, and give \
                 the workload that one. Or, if the driver has a parameter for a partition, set that as \"Recreating a volume's \
                 definition\" in mountscope's manual says."
            ),
        ],
    )
    .detail((!partitions.is_empty()).then(|| format!("Its partitions are {}.", listed(partitions))))
    .confirmed_if(is_probed || (case.is_sure() && !partitions.is_empty()));
    Some(finding)
}

/// mkfs refuses to overwrite a partition table, unless it is forced to.
fn refused_by_mkfs(case: &Case) -> Option<Finding> {
    case.failed_tool(Role::Format)?;
    let has_table = matches!(Probe::of(case)?.content, Probed::PartitionTable(Some(_)));
    if has_table { partitioned(case) } else { None }
}

fn stopped_by_table(case: &Case) -> Option<Finding> {
    if_stopped_by_content(case, Probe::of(case).as_ref(), partitioned(case)?)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let found = if hit { GPT } else { "TYPE=ext4\nPTTYPE=dos" };
        node.stage("v").probe(DISK, found).fail_mount(DISK, EINVAL).fail();
        Some(MountFailed)
    }
}
