//! The commands that people run. Each gets a node of its own.

pub mod api_load;
pub mod demo;
mod full_size;
pub mod index_load;
pub mod latency;
pub mod playground;
pub mod sample;
pub mod scale;

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use test_node::agent::Mountscope;
use test_node::lab::{self, Lab};
use test_node::node::{Node, isolation};

#[derive(clap::Args)]
pub struct AgentPath {
    /// The mountscope binary [default: MOUNTSCOPE_BIN, or the one beside this program]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

/// Runs this program again on a new node, where it does `job`. Gives the exit code.
pub fn on_new_node(
    path: AgentPath,
    job: impl FnOnce(&Node, &Mountscope) -> Result<()>,
) -> Result<u8> {
    if let Some(node) = Node::current() {
        job(&node, &Mountscope::locate(&node, path.agent)?).inspect_err(|_| node.print_logs())?;
        return Ok(0);
    }
    Ok(u8::from(!isolation::run_again()?))
}

/// The same in a new lab.
pub fn in_new_lab(
    path: AgentPath,
    job: impl FnOnce(&Lab, &Mountscope) -> Result<()>,
) -> Result<u8> {
    if let Some(lab) = Lab::current() {
        job(&lab, &Mountscope::locate(&lab.node, path.agent)?).inspect_err(|_| lab.print_logs())?;
        return Ok(0);
    }
    let output = lab::run(&env::current_exe()?, isolation::again)?;
    Ok(u8::from(!output.status.success()))
}
