//! The real agent beside a real Nomad, and beside a controller plugin, as a black box. Needs root.
//!
//! `MOUNTSCOPE_SCENARIO=TEXT` plays only the scenarios whose names contain the text.

mod advice;
mod azure;
mod controller;
mod healthy;
mod rig;
mod sidecar;

use anyhow::Result;
use test_node::lab::scenario::play;

use crate::rig::Rig;
use crate::sidecar::Sidecar;

const TEST_NODE: &str = env!("CARGO_BIN_EXE_test-node");

#[test]
#[expect(clippy::redundant_closure, reason = "the closure's type names the test")]
fn nomad_is_explained_whenever_the_agent_starts() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Rig::start(lab),
        &[
            &[
                &azure::blank_disk_with_the_agent_first,
                &azure::partitioned_disk_with_the_agent_first,
                &healthy::a_job_with_the_agent_first,
                &controller::creating_fails,
                &controller::attaching_fails,
                &controller::detaching_fails,
                &advice::a_volume_is_registered_again_with_its_data,
            ],
            // Alone, because Nomad makes a controller's calls one at a time.
            &[&controller::attaching_hangs],
            &[&azure::an_incident_outlasts_the_agent],
            &[&azure::both_disks_with_the_agent_after_two_failures],
            &[&healthy::a_job_on_a_connection_older_than_the_agent],
        ],
    )
}

#[test]
#[expect(clippy::redundant_closure, reason = "the closure's type names the test")]
fn a_controller_given_by_its_socket_is_observed() -> Result<()> {
    play(
        TEST_NODE,
        |lab| Sidecar::start(lab),
        &[
            &[&sidecar::good_calls_are_only_counted],
            &[&sidecar::each_call_fails, &sidecar::each_call_hangs],
        ],
    )
}
