//! Where each program is attached. In every list exits come before entries, so that no entry is
//! recorded whose exit cannot be.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use aya::programs::links::Link;
use aya::programs::{FEntry, FExit, Program, ProgramError, RawTracePoint, TracePoint};
use aya::{Btf, Ebpf};

use super::{Error, tracefs};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Hooks {
    /// fentry where the kernel allows it, and else tracepoints
    Auto,
    /// Leaves most syscalls of other processes alone; needs Linux 5.15
    Fentry,
    /// Adds a little to every syscall of every process
    Tracepoint,
}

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
const SYSCALL_PREFIX: &str =
    if cfg!(target_arch = "aarch64") { "__arm64_sys_" } else { "__x64_sys_" };

/// A program, the category and prefix of its tracepoints, and the rest of their names.
type Tracepoints = &'static [(&'static str, &'static str, &'static str, &'static [&'static str])];

const PROCESSES: Tracepoints = &[
    ("task_exit", "sched", "sched_process_", &["exit"]),
    ("task_new", "task", "task_", &["newtask"]),
    ("task_exec", "sched", "sched_process_", &["exec"]),
];

const SYSCALLS: Tracepoints = &[
    ("mount_exit", "syscalls", "sys_exit_", MOUNT_SYSCALLS),
    ("execve_exit", "syscalls", "sys_exit_", &["execve"]),
    ("close_enter", "syscalls", "sys_enter_", &["close"]),
    ("accept_exit", "syscalls", "sys_exit_", &["accept", "accept4"]),
    ("connect_enter", "syscalls", "sys_enter_", &["connect"]),
    ("mount_enter", "syscalls", "sys_enter_", MOUNT_SYSCALLS),
    ("execve_enter", "syscalls", "sys_enter_", &["execve"]),
    ("chown_enter", "syscalls", "sys_enter_", &["chown", "lchown"]),
    ("chownat_enter", "syscalls", "sys_enter_", &["fchownat"]),
];

const WRITES_WITH_EXITS: Tracepoints = &[
    ("write_exit", "syscalls", "sys_exit_", &["write", "writev", "sendto", "sendmsg"]),
    ("write_enter", "syscalls", "sys_enter_", &["write", "sendto"]),
    ("writev_enter", "syscalls", "sys_enter_", &["writev"]),
    ("sendmsg_enter", "syscalls", "sys_enter_", &["sendmsg"]),
];

const WRITES_BESIDE_SEND_HOOK: Tracepoints = &[
    ("exit_enter", "syscalls", "sys_enter_", &["exit_group"]),
    ("write_only", "syscalls", "sys_enter_", &["write", "sendto"]),
    ("writev_only", "syscalls", "sys_enter_", &["writev"]),
    ("sendmsg_only", "syscalls", "sys_enter_", &["sendmsg"]),
];

/// What keeps a program attached.
pub type Attachment = Box<dyn Send>;

fn program<'a, Kind>(programs: &'a mut Ebpf, name: &str) -> Result<&'a mut Kind, ProgramError>
where
    &'a mut Kind: TryFrom<&'a mut Program, Error = ProgramError>,
{
    programs.program_mut(name).ok_or(ProgramError::NotLoaded)?.try_into()
}

fn keep(
    link: Result<impl Link + Send + 'static, ProgramError>,
) -> Result<Attachment, ProgramError> {
    link.map(|link| Box::new(link) as Attachment)
}

fn attach_list(
    programs: &mut Ebpf,
    list: Tracepoints,
    attached: &mut Vec<Attachment>,
) -> Result<(), Error> {
    for (name, category, prefix, events) in list {
        let loading =
            |error: ProgramError| Error::at(format!("load the eBPF program {name}"), &error);
        let program = program::<TracePoint>(programs, name).map_err(loading)?;
        program.load().map_err(loading)?;
        for event in *events {
            let tracepoint = format!("{prefix}{event}");
            match program.attach(category, &tracepoint).and_then(|id| keep(program.take_link(id))) {
                Ok(link) => attached.push(link),
                Err(ProgramError::TracePointError(_)) if MAY_BE_ABSENT.contains(event) => {}
                Err(error) => return Err(Error::at(format!("attach to {tracepoint}"), &error)),
            }
        }
    }
    Ok(())
}

pub fn attach_processes(programs: &mut Ebpf, attached: &mut Vec<Attachment>) -> Result<(), Error> {
    attach_list(programs, PROCESSES, attached)
}

pub fn attach_tracepoints(
    programs: &mut Ebpf,
    attached: &mut Vec<Attachment>,
) -> Result<(), Error> {
    const SEND_HOOK: &str = "sock_send_length";
    attach_list(programs, SYSCALLS, attached)?;
    if !Path::new(tracefs::MOUNT_POINT).join("events/sock").join(SEND_HOOK).exists() {
        return attach_list(programs, WRITES_WITH_EXITS, attached);
    }
    let link = program::<RawTracePoint>(programs, "socket_sent").and_then(|program| {
        program.load()?;
        program.attach(SEND_HOOK).and_then(|id| keep(program.take_link(id)))
    });
    attached.push(link.map_err(|error| Error::at(format!("attach to {SEND_HOOK}"), &error))?);
    attach_list(programs, WRITES_BESIDE_SEND_HOOK, attached)
}

/// In both hook sets. It is loaded at the start, so that attaching it takes no time.
const PATH_HOOK: &str = "path_used";

pub fn load_path_hook(programs: &mut Ebpf) -> Result<(), Error> {
    let loaded = program::<RawTracePoint>(programs, PATH_HOOK).and_then(RawTracePoint::load);
    loaded.map_err(|error| Error::at(format!("load the eBPF program {PATH_HOOK}"), &error))
}

/// A raw tracepoint, as that needs no tracefs.
pub fn attach_path_hook(programs: &mut Ebpf) -> Result<Attachment, Error> {
    let link = program::<RawTracePoint>(programs, PATH_HOOK)
        .and_then(|program| program.attach("sys_enter").and_then(|id| keep(program.take_link(id))));
    link.map_err(|error| Error::at("attach to sys_enter", &error))
}

/// Each program with the kernel functions that it suits. The first that exists is taken.
fn trampolines() -> Vec<(String, Vec<String>)> {
    let of_syscall = |side: &str, name: &&str| {
        (format!("{side}_{name}"), vec![format!("{SYSCALL_PREFIX}{name}")])
    };
    let of = |program: &str, functions: &[&str]| {
        (program.to_owned(), functions.iter().map(|name| (*name).to_owned()).collect())
    };
    let others = [
        of("in_unix_release", &["unix_release"]),
        of("out_unix_send", &["unix_stream_sendmsg"]),
        // Linux 6.15 gave pipes that have no name a function of their own.
        of("out_pipe_write", &["anon_pipe_write", "pipe_write"]),
        of("out_unix_accept", &["unix_accept"]),
        of("in_unix_send", &["unix_stream_sendmsg"]),
    ];
    let exits = MOUNT_SYSCALLS.iter().chain(&["execve"]).map(|name| of_syscall("out", name));
    let entries = MOUNT_SYSCALLS
        .iter()
        .chain(&["chown", "lchown", "fchownat"])
        .map(|name| of_syscall("in", name));
    exits.chain(others).chain(entries).collect()
}

pub fn hooked_functions() -> Vec<String> {
    trampolines().into_iter().flat_map(|(_, functions)| functions).collect()
}

pub fn attach_trampolines(
    programs: &mut Ebpf,
    btf: &Btf,
    attached: &mut Vec<Attachment>,
) -> Result<(), Error> {
    for (name, functions) in trampolines() {
        let mut attach = |function: &String| match name.starts_with("in_") {
            true => program::<FEntry>(programs, &name).and_then(|program| {
                program.load(function, btf)?;
                program.attach().and_then(|id| keep(program.take_link(id)))
            }),
            false => program::<FExit>(programs, &name).and_then(|program| {
                program.load(function, btf)?;
                program.attach().and_then(|id| keep(program.take_link(id)))
            }),
        };
        let is_absent = |outcome: &Result<_, _>| matches!(outcome, Err(ProgramError::Btf(_)));
        match functions.iter().map(&mut attach).find(|outcome| !is_absent(outcome)) {
            Some(Ok(link)) => attached.push(link),
            Some(Err(error)) => {
                return Err(Error::at(format!("hook {} with fentry", functions[0]), &error));
            }
            None if MAY_BE_ABSENT.iter().any(|syscall| name.ends_with(&format!("_{syscall}"))) => {}
            None => return Err(Error::MissingField("function that the fentry hooks need")),
        }
    }
    Ok(())
}

/// Each detach waits for the kernel's readers to leave, and they can wait side by side.
pub fn detach(attached: Vec<Attachment>) {
    std::thread::scope(|scope| {
        for link in attached {
            // If no thread can be had, the link is dropped with the closure.
            let _ = std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(scope, move || drop(link));
        }
    });
}

/// One of the figures that the kernel keeps for a program.
pub fn counter(program: BorrowedFd, name: &str) -> Option<u64> {
    let info =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}
