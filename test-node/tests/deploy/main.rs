//! What `deploy/` ships, on a real cluster with a real Prometheus, and under a real Nomad. Needs
//! root, `MOUNTSCOPE_BIN`, and `MOUNTSCOPE_IMAGE`, the archive that `cargo xtask image` writes.

#![expect(
    clippy::redundant_closure,
    reason = "`play` reads the test's name from the closure's type"
)]

mod agents;
mod alertmanager;
mod doctor;
mod grafana;
mod install;
mod laptop;
mod nomad_job;
mod on_call;
mod outage;
mod playground;
mod prometheus;
mod questions;
mod rig;
mod rotation;
mod selectors;
mod trials;
mod two_nodes;
mod volumes;

use std::env;

use anyhow::{Context, Result};
use test_node::lab::scenario::play;
use test_node::nomad::Nomad;

use crate::playground::Playground;
use crate::rig::Rig;
use crate::two_nodes::TwoNodes;

const TEST_NODE: &str = env!("CARGO_BIN_EXE_test-node");
const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const REPOSITORY: &str = "localhost/mountscope";

fn image_archive() -> Result<String> {
    env::var("MOUNTSCOPE_IMAGE").context("no MOUNTSCOPE_IMAGE: run `cargo xtask test deploy`")
}

#[test]
fn one_install_diagnoses_scrapes_and_alerts() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Rig::start(lab),
        &[
            &[&install::nothing_is_blind_and_nothing_alerts],
            &[
                &install::a_volume_from_before_the_agent_can_be_detached,
                &volumes::a_failing_mount_is_diagnosed_and_alerts_until_it_is_fixed,
                &volumes::a_publish_that_mounts_nothing_pages,
                &volumes::a_dead_filesystem_under_a_running_pod_pages,
                &volumes::a_signature_in_the_values_gives_its_cause,
                &volumes::a_driver_that_is_gone_alerts,
                &volumes::an_orphaned_attachment_alerts,
                &volumes::a_claim_that_nobody_provisions_alerts,
                &on_call::each_name_gives_the_evidence_and_a_tenant_only_the_advice,
                &on_call::a_bundle_replays_and_has_no_secret_and_no_other_volume,
                &on_call::a_wait_outside_the_driver_is_named_or_unknown,
                &on_call::the_advice_for_a_wrong_fs_type_works_and_then_all_is_healthy,
                &on_call::a_start_includes_the_time_for_fs_group,
            ],
            &[&rotation::a_volume_stays_healthy_when_the_agents_log_is_rotated],
            &[&on_call::the_pages_command_gives_the_steps_after_a_rollout],
            &[&install::the_metrics_pass_promtool, &install::the_rights_are_enough_and_no_more],
            &[&agents::lost_records_alert],
            &[&agents::an_agent_that_does_not_answer_alerts],
            &[&agents::a_blind_agent_alerts],
            &[&agents::having_no_agent_alerts],
            // By now everything that a query looks for has happened.
            &[&grafana::every_query_returns_data, &install::the_plain_manifest_runs_too],
        ],
    )
}

#[test]
fn a_strict_cluster_of_two_nodes_takes_the_chart() -> Result<()> {
    play(
        TEST_NODE,
        |lab| TwoNodes::start(lab),
        &[
            &[&two_nodes::with_no_agent_nothing_is_healthy],
            &[&two_nodes::the_agents_start_only_once_the_chart_has_its_quota],
            &[
                &two_nodes::a_healthy_move_is_quiet,
                &two_nodes::every_setting_gives_objects_that_kubernetes_takes,
                &selectors::a_prometheus_takes_the_alerts_or_helm_test_says_what_to_set,
            ],
            &[&two_nodes::a_volume_on_a_lost_node_is_named_on_the_new_one],
            &[&two_nodes::helm_test_fails_where_pod_security_refuses_the_agent],
            &[&two_nodes::a_viewer_finds_an_installation_in_another_namespace],
        ],
    )
}

#[test]
fn faults_are_found_before_a_pod_and_placed_after() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Playground::start(lab),
        &[
            &[&doctor::a_healthy_cluster_gets_a_few_lines],
            &[
                &doctor::beegfs_plugin_has_the_wrong_directories,
                &doctor::a_plugin_whose_mounts_do_not_propagate,
                &doctor::a_plugin_that_crashes_is_quoted,
                &doctor::spectrum_scale_driver_is_not_on_every_node,
                &doctor::fsx_provisioner_is_too_old,
                &doctor::vsphere_attachment_has_lost_its_node,
                &doctor::an_image_lacks_mkfs_xfs,
                &doctor::a_node_lacks_a_service_that_its_peer_has_used,
                &trials::a_class_that_works_passes_and_a_retained_volume_is_removed,
                &trials::a_bad_mount_option_is_named,
                &trials::a_class_with_a_free_pv_is_refused,
            ],
            &[
                &trials::an_interruption_in_any_phase_leaves_nothing,
                &questions::a_bad_rollout_is_named,
                &questions::one_bad_node_is_named,
                &questions::one_bad_volume_is_named_after_it_has_moved,
                &questions::a_slow_attacher_is_named,
                &questions::nothing_is_healthy_while_an_expansion_waits_for_either_part,
                &questions::a_script_waits_for_a_workload_and_follows_its_incident,
            ],
        ],
    )
}

#[test]
fn the_rules_hold_at_full_size() -> Result<()> {
    play(TEST_NODE, |lab| Ok(lab.clone()), &[&[&outage::two_thousand_stuck_volumes_page_once]])
}

#[test]
fn the_system_job_runs() -> Result<()> {
    play(TEST_NODE, |lab| Nomad::start(lab), &[&[&nomad_job::is_valid_and_its_agent_finds_nomad]])
}
