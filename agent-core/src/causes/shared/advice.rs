//! The steps that the remedies of several causes share.

use crate::causes::prelude::*;
use crate::shell::Command;

/// Comes before any step that changes credentials.
pub const SPARE_THE_SECRET: &str =
    "Other volumes may share that secret: keep a copy, and overwrite no value that works for them.";

/// A step that restarts the plugin, as any change to its pod or task does.
pub fn change_plugin(text: impl Into<String>) -> Remedy {
    remedy![
        inspect(
            "Before you change or restart the plugin, let its mkfs or fsck finish, and move away \
             any workload whose FUSE mount it serves."
        ),
        change(text),
    ]
}

pub fn report_to_maintainers(what: &str) -> Inspection {
    inspect(format!("Report to the driver's maintainers that {what}."))
}

/// A volume stays staged for as long as one workload on the node has it.
pub fn remount() -> Change {
    change(
        "To mount the volume again, stop every workload that uses it on this node, wait until it \
         is unmounted, and start them again.",
    )
}

pub fn show_mounts(text: &str, path: &Argument) -> Inspection {
    inspect(text).run(sh!("grep -F {} /proc/self/mountinfo", path))
}

/// Takes every mount off the path, and fails if one stays. It is not recursive: an unmount within a
/// recursive bind propagates to the original, which may be another volume.
pub fn unmount_by_hand(path: &Argument) -> Change {
    change(
        "Once no workload uses that path, unmount it manually on the node, without --lazy or \
         --force.",
    )
    .run(sh!(
        "while findmnt -M {} > /dev/null && umount {}; do :; done; ! findmnt -M {}",
        path,
        path,
        path
    ))
}

/// Reads the start of a device, past the cache.
pub fn read_test(text: &str, device: &Argument) -> Inspection {
    inspect(text).run(sh!("dd if={} of=/dev/null bs=1M count=16 iflag=direct", device))
}

pub fn kernel_log(text: &str) -> Inspection {
    inspect(text).run(sh!("dmesg -T | tail -n 50"))
}

/// `name` is as `GROUP/VOLUME`.
pub fn activate_logical_volume(name: &str) -> Remedy {
    let name = argument(name, "LOGICAL_VOLUME");
    remedy![
        inspect("If its volume group is on shared storage, first make sure that no other node has it active.")
            .run(sh!("lvs -o +lv_active,vg_shared,vg_systemid {}", name)),
        change("Activate it.").run(sh!("lvchange -ay -K {}", name)),
    ]
}

/// The steps to a repaired filesystem. `stop` keeps anything else from mounting or checking it.
pub fn repair_filesystem(fs_type: &str, device: &Argument, stop: Change) -> Remedy {
    let (dry_run, repair, last_resort) = match fs_type {
        "xfs" => (
            sh!("xfs_repair -n {}", device),
            Some(sh!("xfs_repair {}", device)),
            " If it asks for -L, which discards the latest writes, try that only on a copy.",
        ),
        "btrfs" => (
            sh!("btrfs check --readonly {}", device),
            None,
            " Try btrfs check --repair only on a copy, and prefer a backup.",
        ),
        // Its exit code after a repair is 1, so a second pass gives the verdict.
        "ext2" | "ext3" | "ext4" => (
            sh!("e2fsck -fn {}", device),
            Some(sh!("e2fsck -fy {}; e2fsck -fn {}", device, device)),
            "",
        ),
        _ => (sh!("fsck -n {}", device), None, ""),
    };
    let steps = Irreversible {
        protect: change("Snapshot the volume at the provider, and do not format it."),
        prepare: remedy![
            stop,
            inspect(
                "Device names get reused: check by its serial number that this is still the \
                 volume's, and that it is mounted on no node."
            )
            .run(sh!("lsblk -o NAME,SIZE,SERIAL,WWN,MOUNTPOINT {}", device)),
            read_test("Go on only if the device reads without errors.", device),
        ],
        check: inspect("See what a repair would change.").run(dry_run),
        text: format!("Repair it. Damaged files can be lost.{last_resort}"),
        command: repair,
        afterwards: change("Let the workload start, and check its data.").into(),
        otherwise: inspect(
            "Snapshot the volume, and do not format it. Then check it as \"Repairing a \
             filesystem\" in mountscope's manual says: a device that cannot be read looks damaged \
             too, and a repair would then do harm.",
        ),
    };
    steps.into()
}

/// For files in a volume's directory on which nothing is mounted. The command checks that again.
pub fn move_files_away(case: &Case) -> Change {
    change(
        "The files are on the node's own disk, and may be the only copy of what a workload wrote. \
         Move them somewhere safe, and mount nothing over them.",
    )
    .run(move_files(&case.path_argument()))
}

/// Refuses while anything is mounted at or below the directory, as it would empty that volume. The
/// mount table has paths without symlinks, and `findmnt -l` prints them without escapes.
pub fn move_files(path: &Argument) -> Command {
    sh!(
        r#"test ! -e {} || {{ ! findmnt -lo TARGET | grep -F "$(realpath {})" && moved=$(mktemp -d /var/tmp/moved.XXXXXX) && find {} -mindepth 1 -maxdepth 1 -exec mv -t "$moved" {{}} + && echo "$moved"; }}"#,
        path,
        path,
        path
    )
}
