//! The sidecar runs and waits to be elected, but its Lease has expired or was never made, so no replica does the work.
//! A sidecar that has just started is first given the time that an election takes.
//!
//! - **Confirm:** `kubectl -n NAMESPACE get leases`.
//! - **Fix:** Read the sidecar's log. Usually it cannot reach the API server or its plugin, or it hangs and needs a restart.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::cluster::Leadership;
use crate::input::cluster::LogLine;
use std::time::Duration;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(leader_missing)).rules_out(STALLS)],
    yields_to: &[Cause::SidecarForbidden],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn leader_missing(stuck: &Examined) -> Option<Finding> {
    let task = stuck.drivers_task()?;
    let replica = task.replica().filter(|replica| replica.sidecar.elects_in.is_some())?;
    let (state, is_sure) = match &task.deployment.leadership {
        Leadership::Expired(_, seconds) => (
            format!("its Lease expired {} ago", format_duration(Duration::from_secs(*seconds))),
            true,
        ),
        Leadership::NoLease if task.is_silent() => ("it has made no Lease".to_owned(), false),
        _ => return None,
    };
    let finding = Finding::new(
        format!(
            "The {} sidecar of {} has no leader: {state}. {} {}",
            task.sidecar_name(),
            task.driver,
            stuck.describe(task),
            task.place()
        ),
        remedy![
            replica.sidecar.container.read_log(&replica.pod),
            change(
                "Let it reach the API server and its plugin's socket, if it cannot. If it has only stopped logging, restart its pod."
            ),
        ],
    );
    Some(finding.confirmed_if(is_sure).detail(task.log.last().map(LogLine::quoted)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let leadership =
            if hit { Leadership::Expired("storage".into(), 60) } else { Leadership::Held };
        node.judge_task(Goal::Provision, |task| task.deployment.leadership = leadership);
        Some(ProvisioningStalled)
    }
}
