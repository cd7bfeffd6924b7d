//! Finding plugins as they come and go.

use std::path::Path;

use anyhow::Result;
use test_node::agent::{Agent, Mountscope};
use test_node::founding;
use test_node::node::{Driver, DriverSpec, KUBELET_ROOT, Node};
use test_node::plugin::Lookup;
use tonic::Code;

use crate::harness::*;

/// A plugin whose name is neither on the wire nor in its folder's.
fn anonymous() -> DriverSpec {
    let socket_folder = Path::new(KUBELET_ROOT).join("plugins/csi-disk");
    DriverSpec { registers: false, socket_folder, ..DriverSpec::default() }
}

/// Stages a broken volume as the plugin's very first call.
fn assert_seen(
    node: &Node,
    agent: &mut Agent,
    start: impl FnOnce() -> Result<Driver>,
) -> Result<()> {
    let volume = founding::blank_read_only(node, "early", Lookup::Path)?;
    let driver = start()?;
    refusal(driver.kubelet().stage(&volume), Code::Internal)?;
    let event = agent.await_event("the first call", |event| event.volume.id == volume.id)?;
    assert_verdict(&event, "failed", "unformatted_read_only");
    assert_eq!(event.volume.driver, driver.name);
    Ok(())
}

#[test]
fn the_first_call_of_a_new_or_restarted_plugin_is_seen() {
    isolated(|node| {
        let mut agent = Mountscope::locate(node, None)?.start(&[])?;
        (0..3).try_for_each(|_| assert_seen(node, &mut agent, || anonymous().start(node)))
    });
}

#[test]
fn a_plugin_older_than_the_agent_is_asked_its_name_without_that_being_counted() {
    isolated(|node| {
        let driver = anonymous().start(node)?;
        let mut agent = Mountscope::locate(node, None)?.start(&[])?;
        assert_seen(node, &mut agent, || Ok(driver))?;
        agent.await_metric("csi_calls_total", &[("driver", &anonymous().name)], 1)
    });
}

#[test]
fn kubelets_folder_is_found_without_flags() {
    isolated(|node| {
        let mut agent = Mountscope::locate(node, None)?.start_with_only(&[])?;
        assert_seen(node, &mut agent, || DriverSpec::default().start(node))
    });
}

#[test]
fn a_socket_elsewhere_is_watched_when_named() {
    isolated(|node| {
        let spec = DriverSpec { socket_folder: "/run/controller".into(), ..DriverSpec::default() };
        let driver = spec.start(node)?;
        let flags = ["--socket", "/run/control*/csi.sock"];
        let mut agent = Mountscope::locate(node, None)?.start_with_only(&flags)?;
        assert_seen(node, &mut agent, || Ok(driver))
    });
}
