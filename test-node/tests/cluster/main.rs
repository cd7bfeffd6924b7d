//! The real agent and `mountscope cluster` on a real Kubernetes cluster, as black boxes. Needs root.
//!
//! Each test starts one cluster and plays many scenarios on it. `MOUNTSCOPE_SCENARIO=TEXT` plays only
//! those whose names contain the text.

mod advice;
mod attachments;
mod claims;
mod connecting;
mod draining;
mod forgery;
mod founding;
mod healthy;
mod in_use;
mod index;
mod laptop;
mod outages;
mod provisioning;
mod registration;
mod restarts;
mod rig;
mod rights;
mod silent_kubelet;
mod tenants;
mod verdict;

use anyhow::Result;
use test_node::lab::scenario::play;

use crate::rig::{IMPATIENT, PATIENT, Rig};

const TEST_NODE: &str = env!("CARGO_BIN_EXE_test-node");

#[test]
fn each_fault_gets_its_cause_and_resolves() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Rig::start(lab, IMPATIENT),
        &[
            // Alone, because it is timed.
            &[&registration::a_driver_with_no_csidriver_object_is_named_in_time],
            &[
                &founding::vsphere_node_deleted_before_its_volumes_detach,
                &founding::vsphere_plugin_leaves_before_its_volumes,
                &founding::beegfs_staging_folder_not_in_the_container,
                &founding::azure_blank_disk_mounted_read_only,
                &founding::azure_disk_partitioned_by_hand,
                &founding::spectrum_scale_driver_not_on_the_node,
                &registration::a_socket_that_was_never_registered,
                &registration::a_registration_that_kubelet_refused,
                &registration::a_killed_plugin_is_missed_and_seen_to_return_whatever_its_socket_is_called,
                &attachments::an_attachment_that_is_never_answered,
                &attachments::an_attachment_with_an_error,
                &attachments::a_volume_held_by_another_node,
                &attachments::a_detachment_with_an_error,
                &provisioning::a_provisioner_that_fails,
                &provisioning::waiting_for_a_first_consumer_is_no_fault,
                &provisioning::waiting_for_a_populator_is_no_fault,
                &founding::a_migrated_in_tree_volume_is_named_like_any_other,
                &provisioning::a_claim_that_no_resizer_takes_up,
                &in_use::a_dead_filesystem_is_shown_on_each_of_its_pods,
                &in_use::a_pod_that_sleeps_on_its_volume_cannot_stop,
                &silent_kubelet::two_volumes_with_one_handle,
                &silent_kubelet::volume_metadata_that_is_gone,
                &silent_kubelet::a_secret_that_is_missing,
                &claims::a_claim_in_two_volumes_of_one_pod,
                &claims::a_claim_that_is_used_in_the_wrong_mode,
                &claims::a_clone_that_is_formatted_and_a_disk_that_is_smaller_than_its_claim,
                &advice::attachments::a_driver_stops_requiring_attachment,
                &advice::attachments::a_node_is_put_out_of_service_and_back,
                &advice::attachments::an_attachment_to_a_deleted_node_is_removed,
                &advice::attachments::a_detachments_error_is_fixed,
                &advice::drivers::a_driver_is_installed,
                &advice::drivers::a_plugin_that_has_left_is_brought_back,
                &advice::volumes::a_recreated_pv_goes_to_its_claim_and_not_to_a_rival,
                &advice::volumes::a_mount_option_is_corrected,
                &advice::volumes::a_secrets_value_is_corrected,
                &advice::pods::a_claim_is_named_once,
                &advice::pods::one_of_two_claims_on_a_handle_is_used,
                &advice::pods::a_missing_secret_is_created,
                &advice::pods::a_pod_whose_volume_metadata_is_gone_is_let_go,
                &advice::pods::a_workload_gets_a_policy_for_fs_group,
                &advice::claims::a_claim_gets_another_data_source,
                &advice::claims::a_silent_provisioners_log_is_read,
                &advice::claims::a_resizer_is_brought_to_work,
                &tenants::events_hold_no_output_of_helpers,
                &tenants::events_hold_nothing_of_other_tenants,
                &tenants::events_are_few_and_fit_the_limit,
            ],
            &[
                &laptop::each_state_of_a_workload_gets_its_verdict,
                &index::a_republish_that_fails_for_a_running_pod,
                &index::an_unmount_that_fails_after_its_pod_and_claim_are_deleted,
                &index::an_unmount_that_fails_in_a_terminating_namespace,
                &forgery::events_and_snapshots_of_a_tenant_neither_hide_nor_change_an_incident,
                &forgery::a_pod_with_the_agents_labels_is_no_agent,
                &forgery::a_pod_that_holds_the_provisioners_lease_is_no_provisioner,
            ],
            // Each of these stops a part of the cluster.
            &[&attachments::an_attachment_that_is_never_requested],
            &[&silent_kubelet::a_wait_that_nothing_explains],
            // Last, because its Events keep any others waiting.
            &[&index::a_hundred_incidents_take_no_more_requests_than_none],
            &[&rights::requests_stay_within_the_rights_and_the_node],
        ],
    )
}

#[test]
fn a_volumes_whole_life_is_explained() -> Result<()> {
    use advice::{claims, controllers, ends, scheduling, starts};
    play(
        TEST_NODE,
        |lab| Rig::start(lab, IMPATIENT),
        &[
            &[
                &controllers::fsx_provisioner_is_too_old_and_only_logs_it,
                &controllers::a_provisioner_that_may_not_list_pvs_gets_the_right,
                &controllers::a_plugin_whose_image_is_not_pulled_gets_another,
                &controllers::a_plugin_that_crashes_is_quoted_without_its_key,
                &controllers::a_controller_without_a_leader_or_a_pod_is_brought_back,
                &controllers::a_sidecar_that_hangs_is_restarted,
                &controllers::a_controller_gets_the_sidecar_that_it_lacks,
                &controllers::a_controllers_errors_get_the_causes_of_a_nodes,
                &controllers::an_attachment_waits_for_a_controller_that_is_down,
                &controllers::a_create_volume_that_an_agent_sees_is_the_claims_incident,
                &ends::what_holds_a_claim_a_pv_a_pod_and_a_namespace_is_named,
                &ends::a_volume_that_cannot_be_deleted_is_freed,
                &ends::a_snapshot_that_fails_holds_up_its_restore,
                &ends::a_lost_node_is_one_incident_and_is_put_out_of_service,
                &scheduling::a_claim_gets_a_class_that_exists,
                &scheduling::a_claim_that_was_made_again_gets_its_released_pv,
                &scheduling::a_pod_gets_the_claim_that_it_names,
                &scheduling::a_volume_in_a_zone_without_a_node_gets_one,
                &scheduling::a_pod_that_finds_no_slot_gets_a_node,
                &scheduling::a_claim_for_one_pod_is_given_up,
                &scheduling::a_volume_on_another_node_is_named_with_its_pod_or_with_none,
                &starts::a_subpath_that_cannot_be_made_is_corrected,
                &starts::a_container_that_cannot_write_gets_an_fs_group,
                &starts::with_no_agent_a_pod_that_waits_on_its_node_is_explained,
                &claims::a_claim_gets_a_corrected_class,
            ],
            &[&rights::requests_stay_within_the_rights_and_the_node],
        ],
    )
}

#[test]
fn a_healthy_cluster_raises_nothing() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Rig::start(lab, PATIENT),
        &[
            &[&healthy::twenty_pods_start_and_stop],
            // Not beside those, which could keep kubelet from restarting it in good time.
            &[
                &healthy::a_plugin_restarts_in_good_time,
                &healthy::a_volume_lives_through_a_rollout_and_goes_with_its_namespace,
            ],
            &[&draining::drain_check_lists_what_remains_and_waits_for_it],
            &[&draining::drain_check_says_when_it_cannot_tell],
            &[&connecting::with_a_version_1_certificate],
            &[&connecting::through_a_proxy],
            &[&rights::requests_stay_within_the_rights_and_the_node],
        ],
    )
}

#[test]
fn restarts_and_outages_lose_nothing() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Rig::start(lab, IMPATIENT),
        &[
            &[&restarts::of_the_agent, &restarts::of_the_cluster_checks],
            &[&forgery::a_restarted_agent_continues_from_its_snapshot_and_not_from_an_event],
            &[&index::a_stopped_agents_node_is_named_and_its_incidents_are_dated],
            &[&restarts::of_the_api_server],
            &[&outages::the_api_is_down],
            &[&outages::the_api_is_slow],
            &[&outages::the_api_is_forbidden],
        ],
    )
}
