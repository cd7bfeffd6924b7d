//! Where each program is attached.

use std::os::fd::{AsRawFd, BorrowedFd};

use aya::Ebpf;
use aya::programs::{ProgramError, TracePoint};

use super::Error;

const MOUNT_SYSCALLS: &[&str] = &[
    "mount",
    "umount",
    "fsopen",
    "fspick",
    "fsconfig",
    "fsmount",
    "move_mount",
    "open_tree",
    "mount_setattr",
];

/// mount_setattr came with Linux 5.12, and arm64 has only fchownat.
const MAY_BE_ABSENT: [&str; 3] = ["mount_setattr", "chown", "lchown"];

/// A program, the category and prefix of its tracepoints, and the rest of their names. Exits come
/// before entries, so that no entry is recorded whose exit cannot be.
const TRACEPOINTS: &[(&str, &str, &str, &[&str])] = &[
    ("task_exit", "sched", "sched_process_", &["exit"]),
    ("task_new", "task", "task_", &["newtask"]),
    ("mount_exit", "syscalls", "sys_exit_", MOUNT_SYSCALLS),
    ("write_exit", "syscalls", "sys_exit_", &["write", "writev", "sendto", "sendmsg"]),
    ("execve_exit", "syscalls", "sys_exit_", &["execve"]),
    ("close_enter", "syscalls", "sys_enter_", &["close"]),
    ("task_exec", "sched", "sched_process_", &["exec"]),
    ("accept_exit", "syscalls", "sys_exit_", &["accept", "accept4"]),
    ("mount_enter", "syscalls", "sys_enter_", MOUNT_SYSCALLS),
    ("write_enter", "syscalls", "sys_enter_", &["write", "sendto"]),
    ("writev_enter", "syscalls", "sys_enter_", &["writev"]),
    ("sendmsg_enter", "syscalls", "sys_enter_", &["sendmsg"]),
    ("execve_enter", "syscalls", "sys_enter_", &["execve"]),
    ("chown_enter", "syscalls", "sys_enter_", &["chown", "lchown"]),
    ("chownat_enter", "syscalls", "sys_enter_", &["fchownat"]),
];

pub fn attach_tracepoints(programs: &mut Ebpf) -> Result<(), Error> {
    for (name, category, prefix, events) in TRACEPOINTS {
        let loading =
            |error: ProgramError| Error::at(format!("load the eBPF program {name}"), &error);
        let program = programs.program_mut(name).ok_or(ProgramError::NotLoaded).map_err(loading)?;
        let program: &mut TracePoint = program.try_into().map_err(loading)?;
        program.load().map_err(loading)?;
        for event in *events {
            let tracepoint = format!("{prefix}{event}");
            match program.attach(category, &tracepoint) {
                Ok(_) => {}
                Err(ProgramError::TracePointError(_)) if MAY_BE_ABSENT.contains(event) => {}
                Err(error) => return Err(Error::at(format!("attach to {tracepoint}"), &error)),
            }
        }
    }
    Ok(())
}

/// One of the figures that the kernel keeps for a program.
pub fn counter(program: BorrowedFd, name: &str) -> Option<u64> {
    let info =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}
