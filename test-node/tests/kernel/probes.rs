//! Plugins that tell a blank device in other ways than mount-utils does.

use test_node::kubelet::Volume;
use test_node::plugin::Probing;

use crate::harness::*;

fn probed_by(probing: Probing, volume: Volume) -> Volume {
    volume.quirk(|q| q.probing = probing)
}

#[test]
fn a_partition_table_is_known_from_the_silence_of_blkid() {
    isolated(|node| {
        let volume = probed_by(Probing::TypeOnly, volume_on("parted", node.partitioned_image()?)?);
        let event = Rig::start(node)?.failed_mount(&volume.flag("ro"), "partitioned_device")?;
        let blkid = event.exec("blkid")?;
        assert_eq!((blkid.exit_code, &*blkid.output), (Some(0), ""));
        Ok(())
    });
}

#[test]
fn a_bare_type_from_blkid_shows_a_mismatch() {
    isolated(|node| {
        let volume = volume_on("other", node.formatted_image("xfs")?)?.flag("ro");
        let volume = probed_by(Probing::TypeOnly, volume);
        let event = Rig::start(node)?.failed_mount(&volume, "filesystem_mismatch")?;
        assert_summary_names(&event, "xfs");
        Ok(())
    });
}

#[test]
fn formatting_a_blank_device_that_did_not_mount_raises_nothing() {
    isolated(|node| {
        let volume = probed_by(Probing::Mounting, blank_volume(node, "new")?);
        Rig::start(node)?.assert_quiet_life(&[volume])
    });
}

#[test]
fn formatting_a_device_that_did_not_mount_for_a_bad_option_is_a_warning() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = volume_on("full", node.formatted_image("ext4")?)?.flag("turbo");
        let volume = probed_by(Probing::Mounting, volume);
        refusal(rig.kubelet.mount(&volume), tonic::Code::Internal)?;
        let event = rig
            .agent
            .await_event("the warning", |event| event.cause == "formatted_after_failed_probe")?;
        assert_eq!(event.volume.id, volume.id);
        assert_summary_names_device(&event, &volume);
        assert_eq!(event.exec("mkfs.ext4")?.exit_code, Some(0));
        Ok(())
    });
}
