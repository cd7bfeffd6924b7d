//! Mounts of shares, and their servers.

use crate::causes::prelude::*;
use crate::evidence::tools::Tool;
use crate::filesystems::{is_network_filesystem, server_of};

/// The server that a step's arguments name.
pub fn server(case: &Case, step: &Step) -> Option<String> {
    let by_option = case
        .steps
        .group(step)
        .find_map(|member| Tool::of(member.name()).server(member.action.args()));
    let operands = case
        .steps
        .group(step)
        .filter(|member| member.mounts())
        .flat_map(|member| member.action.operands());
    by_option.or_else(|| operands.filter_map(server_of).next().map(str::to_owned))
}

pub fn the_server(name: Option<String>) -> String {
    name.map_or("The storage server".to_owned(), |name| format!("The server {name}"))
}

pub fn is_network_mount(case: &Case, step: &Step) -> bool {
    let is_network = |step: &Step| match step.syscall() {
        Some(syscall) => syscall.is_network(),
        None => step.name().strip_prefix("mount.").is_some_and(is_network_filesystem),
    };
    step.mounts()
        && (case.steps.group(step).any(is_network) || is_network_filesystem(&case.request.fs_type))
}
