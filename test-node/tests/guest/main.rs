//! The agent on a kernel that is the tests' own to change. `cargo xtask test guests` boots one.
//!
//! Under emulation an agent takes seconds to start, so one goes through all the scenarios.

mod device_mapper;
mod everyday;
mod hang;
#[path = "../kernel/harness.rs"]
#[expect(dead_code, reason = "written for the kernel tests, which use all of it")]
mod harness;
mod hooks;
mod nfs;
#[path = "../kernel/workers/overlap.rs"]
mod overlap;
mod tour;
mod workers;

use std::time::Duration;

use test_node::wait;

use crate::harness::Rig;
use crate::tour::{in_guest, tour};

/// Far longer than any healthy call. Only the walk for fsGroup waits it out, beside the others.
const STALL_AFTER: Duration = Duration::from_secs(8);

#[test]
fn faults_are_explained() {
    in_guest(|node| {
        let stall_after = format!("{}ms", wait::scaled(STALL_AFTER).as_millis());
        let mut rig = Rig::with(node, &everyday::driver(), &["--stall-after", &stall_after])?;
        tour!(
            node, &mut rig;
            hooks::the_best_set_is_chosen,
            hooks::only_tracepoints_cost_other_processes,
            everyday::a_healthy_life_raises_nothing,
            everyday::a_walk_for_fs_group_begins,
            everyday::a_blank_read_only_disk,
            everyday::a_partitioned_disk,
            everyday::an_invented_option_through_the_new_mount_api,
            everyday::a_feature_that_only_the_kernel_log_names,
            everyday::a_helper_that_complains,
            everyday::an_execve_that_finds_nothing,
            everyday::a_dead_fuse_daemon,
            device_mapper::a_map_that_fails_every_read,
            device_mapper::a_device_that_a_map_holds,
            device_mapper::a_map_suspended_with_its_filesystem_frozen,
            device_mapper::a_map_that_queues_its_reads,
            nfs::a_closed_port,
            nfs::an_export_for_another_client,
            nfs::a_folder_removed_on_the_server,
            nfs::a_share_whose_plugin_was_replaced_with_its_network,
            nfs::a_soft_mount_that_times_out_and_recovers,
            nfs::a_helper_that_retries_a_closed_port,
            // Its helper retries too once the port closes, which would confuse the count above.
            nfs::a_server_that_never_answers,
            everyday::the_walk_for_fs_group_is_reported,
            everyday::an_invisible_staging_path,
            everyday::a_plugin_killed_in_a_call,
            workers::goroutines_that_log_their_requests,
            workers::goroutines_that_only_stat_their_paths,
            hooks::nothing_was_lost,
        )
    });
}
