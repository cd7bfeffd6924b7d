//! Causes for which the kernel, or fsck, refuses a file system.

use anyhow::Result;
use test_node::kubelet::Volume;
use test_node::node::{Image, Node};
use test_node::plugin::MountApi;

use crate::harness::*;

fn image_without_a_root(node: &Node) -> Result<Image> {
    node.formatted_image("ext4")?.debugfs(&["clri <2>", "ssv state 2"])
}

fn xfs_and_its_copy(node: &Node) -> Result<[Volume; 2]> {
    let original = node.formatted_image("xfs")?;
    let copy = volume_on("copy", original.snapshot()?)?;
    Ok([volume_on("original", original)?, copy].map(|volume| volume.fs_type("xfs")))
}

#[test]
fn ext4_staged_as_xfs_is_filesystem_mismatch() {
    isolated(|node| {
        let volume = volume_on("mixed", node.formatted_image("ext4")?)?.fs_type("xfs");
        let event = Rig::start(node)?.failed_mount(&volume, "filesystem_mismatch")?;
        for culprit in [volume.device(), "ext4", "xfs"] {
            assert_summary_names(&event, culprit);
        }
        assert!(event.exec("blkid")?.output.contains("TYPE=ext4"));
        assert_eq!(event.syscall("mount", Some("EINVAL"))?.fstype, "xfs");
        Ok(())
    });
}

#[test]
fn ext3_staged_as_ext4_is_no_mismatch_when_something_else_fails() {
    isolated(|node| {
        let volume = volume_on("older", node.formatted_image("ext3")?)?.flag("turbo");
        Rig::start(node)?.failed_mount(&volume, "bad_mount_option").map(drop)
    });
}

#[test]
fn a_copy_of_a_mounted_xfs_is_duplicate_uuid_until_it_is_mounted_with_nouuid() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let [original, copy] = xfs_and_its_copy(node)?;
        rig.kubelet.mount(&original)?;
        let incident = rig.failed_mount(&copy, "duplicate_uuid")?;
        assert_summary_names_device(&incident, &copy);
        incident.syscall("mount", Some("EINVAL"))?;
        incident.kernel_line("duplicate UUID")?;

        rig.kubelet.mount(&copy.flag("nouuid"))?;
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn an_unassigned_feature_bit_is_unsupported_features_and_not_corruption() {
    isolated(|node| {
        let image = node.formatted_image("ext4")?.debugfs(&["feature FEATURE_I30"])?;
        let volume = volume_on("futuristic", image)?;
        let event = Rig::start(node)?.failed_mount(&volume, "unsupported_features")?;
        assert_summary_names_device(&event, &volume);
        event.syscall("mount", Some("EINVAL"))?;
        event.kernel_line("unsupported optional features").map(drop)
    });
}

#[test]
fn errors_that_fsck_leaves_are_filesystem_corrupt() {
    isolated(|node| {
        let volume = volume_on("damaged", image_without_a_root(node)?)?;
        let event = Rig::start(node)?.failed_mount(&volume, "filesystem_corrupt")?;
        assert_summary_names_device(&event, &volume);
        assert_eq!(event.exec("fsck")?.exit_code, Some(4));
        Ok(())
    });
}

#[test]
fn errors_that_the_kernel_finds_are_filesystem_corrupt() {
    isolated(|node| {
        // A read-only volume is not checked first.
        let volume = volume_on("damaged", image_without_a_root(node)?)?.flag("ro");
        let event = Rig::start(node)?.failed_mount(&volume, "filesystem_corrupt")?;
        assert_summary_names_device(&event, &volume);
        let mount = |errno| event.syscall("mount", Some(errno));
        mount("EUCLEAN").or_else(|_| mount("EBADMSG")).map(drop)
    });
}

#[test]
fn errors_that_fsck_repairs_are_not_blamed_for_a_later_failure() {
    isolated(|node| {
        let image =
            node.formatted_image("ext4")?.debugfs(&["sif <2> links_count 9", "ssv state 2"])?;
        let volume = volume_on("repaired", image)?.flag("turbo");
        let event = Rig::start(node)?.failed_mount(&volume, "bad_mount_option")?;
        assert_eq!(event.exec("fsck")?.exit_code, Some(1));
        Ok(())
    });
}

#[test]
fn a_type_that_the_kernel_lacks_is_filesystem_unsupported() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        for (api, syscall) in [(MountApi::Helper, "mount"), (MountApi::New, "fsopen")] {
            let volume = sourced_volume(syscall, "moonfs", "none")?.quirk(|q| q.mount_api = api);
            let event = rig.failed_mount(&volume, "filesystem_unsupported")?;
            assert_summary_names(&event, "moonfs");
            assert_eq!(event.syscall(syscall, Some("ENODEV"))?.fstype, "moonfs");
        }
        Ok(())
    });
}

#[test]
fn an_invented_option_is_bad_mount_option_through_both_mount_apis() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        for (api, syscall) in [(MountApi::Classic, "mount"), (MountApi::New, "fsconfig")] {
            let volume = blank_volume(node, syscall)?.flag("discard").flag("turbo");
            let event =
                rig.failed_mount(&volume.quirk(|q| q.mount_api = api), "bad_mount_option")?;
            assert_summary_names(&event, "turbo");
            assert!(event.syscall(syscall, Some("EINVAL"))?.options.contains("turbo"));
        }
        Ok(())
    });
}

#[test]
fn a_valid_option_is_not_blamed_for_another_einval() {
    isolated(|node| {
        let volume = volume_on("split", node.partitioned_image()?)?.flag("discard");
        let volume = volume.quirk(|q| q.mount_api = MountApi::New);
        Rig::start(node)?.failed_mount(&volume, "partitioned_device").map(drop)
    });
}

#[test]
fn a_full_mount_table_is_mount_limit_reached() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = sourced_volume("last", "tmpfs", "tmpfs")?;
        // The plugin's own table is nearly empty: it is the propagated copy that does not fit.
        node.fill_mount_table()?;
        let event = rig.failed_mount(&volume, "mount_limit_reached")?;
        assert!(format!("{} {}", event.summary, event.advice).contains("mount-max"));
        event.syscall("mount", Some("ENOSPC")).map(drop)
    });
}
