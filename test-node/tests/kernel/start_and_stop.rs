//! The agent as a service: ready, stopped, or refusing to start.

use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use test_node::agent::{self, Mountscope};
use test_node::founding;
use test_node::node::KUBELET_ROOT;
use test_node::plugin::Lookup;
use tonic::Code;

use crate::harness::*;

const RUN: &[&str] = &["run", "--kubelet-root", KUBELET_ROOT];

/// The one line must hold a word of each group.
fn assert_refuses(command: &mut Command, cause: &[&str], remedy: &[&str]) -> Result<()> {
    let line = complaint(command, 1)?;
    assert_eq!(line.lines().count(), 1, "{line}");
    for words in [cause, remedy] {
        assert!(words.iter().any(|word| line.contains(word)), "none of {words:?} in: {line}");
    }
    Ok(())
}

#[test]
fn sigterm_ends_the_agent_cleanly_and_loses_no_event() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        agent::get("/healthz")?;
        let volume = founding::blank_read_only(node, "last", Lookup::Path)?;
        refusal(rig.kubelet.stage(&volume), Code::Internal)?;
        let events = rig.agent.stop()?;
        assert_eq!(events.len(), 1);
        assert_verdict(&events[0], "failed", "unformatted_read_only");
        Ok(())
    });
}

#[test]
fn without_privileges_it_says_which_it_needs() {
    isolated(|node| {
        let mut command = Mountscope::locate(node, None)?.unprivileged_command(RUN);
        assert_refuses(
            &mut command,
            &["privilege", "permi", "capabilit", "CAP_"],
            &["root", "CAP_"],
        )
    });
}

#[test]
fn without_btf_it_says_what_kernel_it_needs() {
    isolated(|node| {
        hide_btf()?;
        let mut command = Mountscope::locate(node, None)?.command(RUN);
        assert_refuses(&mut command, &["BTF"], &["CONFIG_DEBUG_INFO_BTF"])
    });
}

#[test]
fn with_its_port_taken_it_names_the_flag() {
    isolated(|node| {
        let _squatter = TcpListener::bind(agent::LISTEN)?;
        let mut command = Mountscope::locate(node, None)?.command(RUN);
        assert_refuses(&mut command, &[agent::LISTEN], &["--listen"])
    });
}
