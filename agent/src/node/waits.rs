//! What tasks are waiting for, from their kernel stacks and their sockets.

use std::collections::HashSet;

use mountscope_core::ids::StepId;
use mountscope_core::input::facts::{Connection, Sleeper, Wait};
use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDTarget, Process};

use super::processes::{self, holder, open, open_files, read_text};
use super::view::read_table;

const MAX_FRAMES: usize = 12;
const MAX_THREADS: usize = 512;
const MAX_CONNECTIONS: usize = 8;
const MAX_SLEEPERS: usize = 256;
/// Where a FUSE daemon waits for its next request, or for its mount.
const FUSE_DAEMONS_WAITS: [&str; 3] = ["fuse_dev_", "fuse_get_dev", "fuse_uring_"];
/// Parts of the names of kernel functions, and of the type of filesystem that they work for.
const REMOTE: [(&str, &str); 5] =
    [("nfs", "nfs"), ("cifs", "cifs"), ("smb2", "cifs"), ("ceph", "ceph"), ("fuse", "fuse")];

fn threads(process: &Process) -> impl Iterator<Item = (i32, char)> + use<> {
    let all = process.tasks().into_iter().flatten().flatten().take(MAX_THREADS);
    all.filter_map(|thread| Some((thread.tid, thread.stat().ok()?.state)))
}

/// From `[<0>] request_wait_answer+0x159/0x2a0 [fuse]`.
fn function_name(line: &str) -> Option<String> {
    Some(line.split_once("] ")?.1.split(['+', '.']).next()?.to_owned())
}

fn stack(process: &Process, thread: i32) -> Vec<String> {
    let text = read_text(process, &format!("task/{thread}/stack"));
    let mut stack: Vec<String> = text.lines().filter_map(function_name).collect();
    if stack.is_empty() {
        stack.extend(
            Some(read_text(process, &format!("task/{thread}/wchan"))).filter(|name| name.len() > 1),
        );
    }
    stack
}

fn has_any(stack: &[String], parts: &[&str]) -> bool {
    stack.iter().any(|name| parts.iter().any(|part| name.contains(part)))
}

/// Whether a task that sleeps in this function waits for a FUSE daemon. The first such wait can be
/// interrupted, so its state does not show it. A compiler may inline `request_wait_answer` into any
/// of its callers, as clang does.
fn is_fuse_wait(function: &str) -> bool {
    let name = function.trim_start_matches('_');
    let is_daemon = FUSE_DAEMONS_WAITS.iter().any(|start| name.starts_with(start));
    name.starts_with("request_wait_answer") || (name.starts_with("fuse_") && !is_daemon)
}

fn is_blocked(wait: &Wait) -> bool {
    const BLOCKED: [&str; 5] =
        ["flock", "locks_lock", "fcntl_setlk", "fifo_open", "wait_for_partner"];
    wait.state == 'D'
        || wait.stack.first().is_some_and(|function| is_fuse_wait(function))
        || has_any(&wait.stack, &BLOCKED)
}

fn shortened(mut wait: Wait) -> Wait {
    wait.stack.truncate(MAX_FRAMES);
    wait
}

/// What a step waits on: the thread in a mount syscall, or else one that is stuck, or the first.
pub fn of_step(step: StepId, pid: u32, in_mount: bool) -> Option<Wait> {
    let process = open(pid)?;
    let all = threads(&process).map(|(thread, state)| Wait {
        step,
        state,
        stack: stack(&process, thread),
    });
    let is_mounting = |wait: &Wait| has_any(&wait.stack, &["mount", "fsconfig", "mnt"]);
    all.min_by_key(|wait| (in_mount && !is_mounting(wait), wait.state != 'D')).map(shortened)
}

/// A thread of the plugin's that waits for something other than its next work.
pub fn of_plugin(pid: u32) -> Option<Wait> {
    let process = open(pid)?;
    let mut all = threads(&process).map(|(thread, state)| Wait {
        state,
        stack: stack(&process, thread),
        ..Wait::default()
    });
    all.find(is_blocked).map(shortened)
}

/// The connections that a process has made. For a mount syscall, those that the kernel is making.
pub fn connections(pid: u32, step: Option<StepId>, in_mount: bool) -> Vec<Connection> {
    let Some(process) = open(pid) else { return Vec::new() };
    let inode = |file: procfs::process::FDInfo| {
        if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None }
    };
    let sockets: HashSet<u64> =
        process.fd().into_iter().flatten().flatten().filter_map(inode).collect();
    if sockets.is_empty() && !in_mount {
        return Vec::new();
    }
    let all: Vec<TcpNetEntry> =
        [process.tcp(), process.tcp6()].into_iter().flatten().flatten().collect();
    let listening = all.iter().filter(|own| own.state == TcpState::Listen);
    let served: HashSet<u16> = listening.map(|own| own.local_address.port()).collect();
    let is_its = |own: &&TcpNetEntry| match own.state {
        TcpState::SynSent => in_mount || sockets.contains(&own.inode),
        TcpState::Established => {
            sockets.contains(&own.inode) && !served.contains(&own.local_address.port())
        }
        _ => false,
    };
    let describe = |own: &TcpNetEntry| {
        let peer = (own.remote_address.ip().to_canonical(), own.remote_address.port()).into();
        Connection { peer, step, is_unanswered: own.state == TcpState::SynSent }
    };
    let mut found: Vec<Connection> = all.iter().filter(is_its).map(describe).collect();
    found.sort_by_key(|own| (!own.is_unanswered, own.peer));
    found.dedup();
    found.truncate(MAX_CONNECTIONS);
    found
}

/// The filesystems that a sleeping thread may be waiting for. Nothing in them is touched.
fn devices(process: &Process, thread: i32, stack: &[String]) -> Vec<(u32, u32)> {
    let Some(table) = read_table(process.pid as u32) else { return Vec::new() };
    let of_descriptor = |descriptor: i32| {
        let info = read_text(process, &format!("fdinfo/{descriptor}"));
        let id: u32 =
            info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()?;
        table.entries().iter().find(|own| own.id == id).map(|own| own.device)
    };
    // Most syscalls that wait for a file have its descriptor first.
    let syscall = read_text(process, &format!("task/{thread}/syscall"));
    let first = syscall
        .split(' ')
        .nth(1)
        .and_then(|own| i32::from_str_radix(own.strip_prefix("0x")?, 16).ok());
    if let Some(device) = first.and_then(of_descriptor) {
        return vec![device];
    }
    let directory = process.cwd().ok().and_then(|own| Some(table.covering(own.to_str()?)?.device));
    let types: Vec<&str> =
        REMOTE.iter().filter(|(part, _)| has_any(stack, &[part])).map(|(_, own)| *own).collect();
    let of_type = table
        .entries()
        .iter()
        .filter(|own| types.iter().any(|start| own.fstype.starts_with(start)));
    let open = open_files(process)
        .take(MAX_THREADS)
        .filter_map(|(descriptor, _)| of_descriptor(descriptor));
    let mut all: Vec<_> = open.chain(directory).chain(of_type.map(|own| own.device)).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// The first thread of each process that is in uninterruptible sleep, or waits for a FUSE daemon.
pub fn sleepers() -> Vec<Sleeper> {
    let sleeper = |process: Process| {
        let waits_for_fuse =
            |thread| is_fuse_wait(&read_text(&process, &format!("task/{thread}/wchan")));
        let (thread, state) = threads(&process)
            .find(|(thread, state)| *state == 'D' || (*state == 'S' && waits_for_fuse(*thread)))?;
        let status = read_text(&process, &format!("task/{thread}/status"));
        let switches = status
            .lines()
            .filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok());
        let stack = stack(&process, thread);
        // A kernel thread has no files, and its name tells its device.
        let devices =
            if process.exe().is_ok() { devices(&process, thread, &stack) } else { Vec::new() };
        let wait = shortened(Wait { state, stack, ..Wait::default() });
        Some(Sleeper { holder: holder(&process), wait, runs: switches.sum(), devices })
    };
    processes::others().filter_map(sleeper).take(MAX_SLEEPERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_a_fuse_daemon_is_told_whatever_was_inlined_and_the_daemons_own_is_not() {
        for (top, is_waiting) in [
            ("request_wait_answer+0x159/0x2a0 [fuse]", true),
            ("fuse_simple_request+0x3a4/0x5d0 [fuse]", true),
            ("__fuse_simple_request+0x2f1/0x4e0", true),
            ("__fuse_request_send.llvm.8273645+0x1c0/0x330", true),
            ("fuse_dev_do_read+0x1ab/0x8f0 [fuse]", false),
            ("fuse_dev_read+0x62/0xa0", false),
            ("futex_wait_queue+0x60/0x90", false),
        ] {
            let lines = [format!("[<0>] {top}"), "[<0>] do_syscall_64+0x82/0x190".to_owned()];
            let stack = lines.iter().filter_map(|line| function_name(line)).collect();
            assert_eq!(
                is_blocked(&Wait { state: 'S', stack, ..Wait::default() }),
                is_waiting,
                "{top}"
            );
        }
    }
}
