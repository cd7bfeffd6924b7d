//! A plugin that logs a great deal costs no other plugin its lines.

use anyhow::Result;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::{Driver, DriverSpec};
use test_node::plugin::Prelude;
use tonic::Code;

use crate::harness::*;

const REASON: &str = "E1225 10:00:00.000001 7 node.go:10] the pool is offline for maintenance";
const SKIPPED: [(&str, &str); 1] = [("stage", "plugin_log")];

/// 120 KB.
fn chatter() -> Vec<Prelude> {
    let line = format!("I1225 10:00:00.000000 7 poll.go:1] {}", "nothing to do, ".repeat(130));
    vec![Prelude::Log(line); 60]
}

/// Has it log 1.2 MB, in calls that succeed. `between` follows each tenth of that.
fn flood(driver: &Driver, between: impl Fn() -> Result<()>) -> Result<()> {
    for round in 0..10 {
        let volume = sourced_volume(&format!("loud-{round}"), "tmpfs", "tmpfs")?;
        driver
            .kubelet()
            .stage(&volume.quirk(|q| q.prelude = Some(Prelude::Sequence(chatter()))))?;
        between()?;
    }
    Ok(())
}

fn has_the_reason(event: &Event) -> bool {
    event.steps.iter().any(|step| step.r#type == "plugin_log" && step.text == REASON)
}

#[test]
fn a_line_outlasts_another_plugins_flood() {
    isolated(|node| {
        let (mut rig, mut gate) = (Rig::start(node)?, node.gate("quiet")?);
        let loud = DriverSpec::new("loud.example.org").start(node)?;
        let steps = [Prelude::Log(REASON.into()), Prelude::Wait(gate.path())];
        let volume = failing_after(Volume::new("quiet")?, &steps, "internal error");
        let call = rig.stage_up_to(&mut gate, &volume)?;
        // A scrape lets the agent catch up, so that all of the flood reaches it.
        flood(&loud, || rig.agent.metrics().map(drop))?;
        gate.open()?;
        refusal(finish(call), Code::Internal)?;
        let event = rig.first_event(&volume, "failed", "plugin_error")?;
        assert!(has_the_reason(&event), "{}", event.line);
        rig.agent.await_metric("lost_total", &SKIPPED, 0)
    });
}

#[test]
fn a_calls_lines_that_its_own_plugin_pushed_out_are_counted() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let steps = [vec![Prelude::Log(REASON.into())], vec![chatter(); 5].concat()].concat();
        let volume = failing_after(Volume::new("drowned")?, &steps, "internal error");
        assert!(!has_the_reason(&rig.failed_mount(&volume, "plugin_error")?));
        rig.agent.await_metric("lost_total", &SKIPPED, 1)
    });
}
