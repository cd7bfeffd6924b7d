//! The agent beside real storage stacks, on a guest's loopback. `cargo xtask stacks` boots one.

mod driver;
mod growth;
#[path = "../guest/hang.rs"]
#[expect(dead_code, reason = "written for the guest tests, which use all of it")]
mod hang;
#[path = "../kernel/harness.rs"]
#[expect(dead_code, reason = "written for the kernel tests, which use all of it")]
mod harness;
mod host;
mod iscsi;
mod limits;
mod luks;
mod lvm;
mod mounted;
mod multipath;
#[path = "../kernel/remedies/neighbour.rs"]
mod neighbour;
mod nfs;
mod nvme;
mod remedy;
mod report;
mod s3;
mod scene;
mod servers;
mod smb;
mod tour;

use crate::tour::tour;

#[test]
fn faults_are_explained() -> anyhow::Result<()> {
    tour![
        iscsi::a_healthy_life_with_chap,
        iscsi::no_iscsid,
        iscsi::a_wrong_chap_secret,
        iscsi::a_portal_that_refuses_discovery,
        iscsi::a_portal_that_refuses_the_login,
        iscsi::an_unknown_target,
        iscsi::no_transport_module,
        iscsi::a_lun_that_is_not_mapped,
        iscsi::a_disk_without_its_link,
        multipath::a_healthy_life,
        multipath::a_healthy_life_with_a_portal_down,
        multipath::a_plugin_that_waits_for_a_map,
        multipath::a_plugin_that_gives_up_on_a_map,
        multipath::no_multipathd,
        multipath::a_mount_of_one_path,
        multipath::a_map_over_a_single_path,
        nvme::a_healthy_life,
        nvme::no_fabrics_module,
        nvme::no_transport_module,
        nvme::an_unknown_subsystem,
        nvme::a_host_that_is_not_allowed,
        nvme::a_closed_port,
        nvme::a_second_connect,
        lvm::a_healthy_life,
        lvm::an_inactive_volume,
        lvm::no_such_volume,
        lvm::a_volume_that_was_left_suspended,
        lvm::a_volume_that_cannot_be_read,
        luks::a_healthy_life,
        luks::a_wrong_key,
        luks::no_key,
        luks::a_map_that_is_open_already,
        luks::a_map_that_a_container_keeps_open,
        luks::no_crypt_module,
        smb::no_filesystem_module,
        smb::a_healthy_life,
        smb::a_wrong_password,
        smb::no_such_share,
        smb::an_unknown_user_in_an_option,
        nfs::no_such_export,
        nfs::an_unknown_version,
        nfs::version_3_without_statd,
        s3::a_healthy_life,
        s3::a_wrong_key,
        s3::no_such_bucket,
        s3::a_daemon_that_exits,
        growth::a_logical_volume,
        growth::an_encrypted_volume,
        growth::an_iscsi_disk,
        growth::a_multipath_device,
        limits::no_more_mounts,
        mounted::a_volume_that_fails_all_io,
        mounted::a_full_thin_pool,
        mounted::one_path_of_two_fails_and_returns,
        mounted::the_last_path_is_lost,
        mounted::an_nfs_server_that_stops,
        mounted::an_nfs_server_that_is_silent_for_a_moment,
    ]
}
