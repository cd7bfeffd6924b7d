//! Without the API, tracing goes on, and the agent says what it lacks.

use anyhow::{Result, ensure};
use test_node::agent;
use test_node::cluster::{Claim, Component, Pod, Rights};
use test_node::lab::http::{items, text};
use test_node::node::Gate;
use test_node::plugin::Prelude;

use crate::index;
use crate::rig::{PLAIN, Rig};

const CAUSE: &str = "unformatted_read_only";

/// A mount that will fail as soon as its gate opens, since no pod can be made during an outage.
struct HeldMount {
    claim: Claim,
    pod: Pod,
    /// How much the agent had logged before the outage.
    logged: usize,
}

impl HeldMount {
    fn begin(rig: &Rig, name: &str) -> Result<(Self, Gate)> {
        let node = &rig.cluster.lab.node;
        let mut gate = node.gate(name)?;
        let volume =
            rig.unformatted_volume(name)?.quirk(|q| q.prelude = Some(Prelude::Wait(gate.path())));
        let (claim, pod) = rig.workload(name, PLAIN, volume)?;
        gate.await_arrival()?;
        Ok((Self { claim, pod, logged: node.read_log(agent::LOG)?.len() }, gate))
    }

    fn fail_in_the_dark(&self, rig: &Rig, gate: Gate) -> Result<()> {
        gate.open()?;
        rig.agent.await_cause(CAUSE, |event| event.volume.id == self.claim.volume.id)?;
        expect_blind_spot(rig, true)?;
        // Time for some retries, none of which may be logged.
        rig.outwait_the_threshold();
        let log = rig.cluster.lab.node.read_log(agent::LOG)?.split_off(self.logged);
        ensure!(
            log.lines().filter(|line| is_about_the_api(line)).count() == 1,
            "it logged:\n{log}"
        );
        Ok(())
    }

    /// The Event that could not be posted must come now.
    fn expect_recovery(self, rig: &Rig) -> Result<()> {
        expect_blind_spot(rig, false)?;
        rig.expect_in_description(&self.pod.object, CAUSE)?;
        rig.cluster.remove(&self.pod)
    }
}

fn is_about_the_api(line: &str) -> bool {
    line.to_lowercase().contains("kubernetes")
}

fn expect_blind_spot(rig: &Rig, blind: bool) -> Result<()> {
    let expected = f64::from(u8::from(blind));
    rig.agent
        .await_metric("blind_spots", &[("reason", "kubernetes_api")], |value| value == expected)?;
    let status = rig.status()?;
    let listed = items(&status["blind_spots"]).iter().any(|spot| is_about_the_api(text(spot)));
    ensure!(listed == blind, "{status}");
    Ok(())
}

pub fn the_api_is_down(rig: &Rig) -> Result<()> {
    let (mount, gate) = HeldMount::begin(rig, "down")?;
    rig.cluster.without_api_server(|| mount.fail_in_the_dark(rig, gate))?;
    mount.expect_recovery(rig)
}

pub fn the_api_is_slow(rig: &Rig) -> Result<()> {
    let (mount, gate) = HeldMount::begin(rig, "slow")?;
    rig.cluster.freezing(&[Component::ApiServer], || mount.fail_in_the_dark(rig, gate))?;
    mount.expect_recovery(rig)
}

pub fn the_api_is_forbidden(rig: &Rig) -> Result<()> {
    let account = "powerless";
    let kubeconfig = rig.cluster.powerless_reporter(account)?;
    let logged = rig.cluster.lab.node.read_log(agent::LOG)?.len();
    rig.start_agent_as(&kubeconfig)?;
    rig.cluster.api.delete(&index::snapshot(rig)?.0)?;
    let (mount, gate) = HeldMount::begin(rig, "forbidden")?;
    let mount = HeldMount { logged, ..mount };
    mount.fail_in_the_dark(rig, gate)?;
    ensure!(rig.cluster.requests_of(account)?.iter().any(|request| request.code == 403));
    index::expect_unknown_node(rig)?;
    rig.agent.await_metric("blind_spots", &[("reason", "snapshot")], |value| value == 1.0)?;

    rig.cluster.grant(account, Rights::Agent)?;
    rig.laptop().await_listed("forbidden", |open| open.len() == 1)?;
    mount.expect_recovery(rig)
}
