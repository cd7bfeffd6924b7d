//! An agent that starts while a caller keeps its connection open, as Nomad does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use test_node::agent::Mountscope;
use test_node::csi::Empty;
use test_node::founding;
use test_node::kubelet::{Connections, Kubelet, Relay};
use test_node::node::Implementation::GrpcCore;
use test_node::node::{Driver, DriverSpec, Node};
use test_node::plugin::Lookup;
use tonic::Code;

use crate::harness::*;

fn keeping_its_connection(node: &Node, driver: &Driver) -> Result<Kubelet> {
    let mut kubelet = driver.kubelet();
    kubelet.relay = Some(Arc::new(Relay::start(node, GrpcCore, Connections::Kept)?));
    Ok(kubelet)
}

/// grpc-core pings for a while after each call. Here the connection is kept busy, so that it is sure
/// to be written to between the agent's attaching and its first scan.
#[test]
fn a_connection_that_is_in_use_as_the_agent_starts_is_decoded_once_it_is_ready() {
    isolated(|node| {
        let driver =
            DriverSpec { implementation: GrpcCore, ..DriverSpec::default() }.start(node)?;
        let kubelet = keeping_its_connection(node, &driver)?;
        let broken = founding::blank_read_only(node, "broken", Lookup::Path)?;
        let healthy = blank_volume(node, "healthy")?;
        for _ in 0..2 {
            refusal(kubelet.stage(&broken), Code::Internal)?;
        }
        kubelet.mount(&healthy)?;
        kubelet.unmount(&healthy)?;

        let (mountscope, has_started) = (Mountscope::locate(node, None)?, AtomicBool::new(false));
        let agent = thread::scope(|scope| {
            scope.spawn(|| {
                while !has_started.load(Relaxed) {
                    let Empty {} =
                        kubelet.call("/csi.v1.Node/NodeGetCapabilities", Empty {}).unwrap();
                }
            });
            let agent = mountscope.start(&[]);
            has_started.store(true, Relaxed);
            agent
        })?;
        let mut rig = Rig { mountscope, agent, driver, kubelet };
        refusal(rig.kubelet.stage(&broken), Code::Internal)?;
        rig.first_event(&broken, "failed", "unformatted_read_only")?;
        rig.agent.await_metric("csi_calls_total", &[("method", "NodeStageVolume")], 1)
    });
}

#[test]
fn a_call_of_which_only_the_reply_is_seen_is_counted_as_a_loss() {
    isolated(|node| {
        let (driver, mut gate) = (DriverSpec::default().start(node)?, node.gate("plugin")?);
        let kubelet = keeping_its_connection(node, &driver)?;
        let call = kubelet.begin(Kubelet::stage, &held_volume(node, &gate)?);
        gate.await_arrival()?;
        let agent = Mountscope::locate(node, None)?.start(&[])?;
        assert_eq!(agent.metrics()?.losses(), [""; 0]);
        gate.open()?;
        finish(call)?;
        agent.await_metric("lost_total", &[("stage", "message")], 1)
    });
}
