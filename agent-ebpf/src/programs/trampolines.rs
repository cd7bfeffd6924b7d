//! The fentry hook set. It touches only the kernel functions that it hooks, where a syscall
//! tracepoint slows every syscall. Processes are still followed by the scheduler's tracepoints.
//!
//! A program is bound to its function when it is loaded, so each syscall has its own.

use aya_ebpf::programs::{FEntryContext, FExitContext};
use mountscope_ebpf::field::Field;
use mountscope_ebpf::hook::Hook;
use mountscope_ebpf::record::syscall;

use crate::emit::Scratch;
use crate::hooks::{Registers, programs};
use crate::kernel::Address;
use crate::maps::count_run;
use crate::sockets::{self, UnixStream};
use crate::{mounts, processes, strangers, writes};

struct Arguments(Address);

impl Arguments {
    /// At a function's exit, its result follows its arguments. Read like this, a pointer is a
    /// plain number to the verifier, to which the offsets from BTF may be added.
    #[inline(always)]
    fn get(&self, index: u64) -> Option<u64> {
        Address(self.0.0 + index * 8).load()
    }

    /// The first, without a helper's call: a pointer that has been through a map is a plain number too.
    #[inline(always)]
    fn first_through(&self, word: *mut u64) -> Address {
        // SAFETY: the context begins with the first argument, and the word is a map's.
        unsafe {
            word.write_volatile(*(self.0.0 as *const u64));
            Address(word.read_volatile())
        }
    }

    /// A syscall's function has one argument.
    #[inline(always)]
    fn registers(&self) -> Option<Registers> {
        self.0.element(0).map(Registers)
    }

    #[inline(always)]
    fn socket(&self, index: u64) -> Option<UnixStream> {
        UnixStream::of_socket(self.0.element(index)?)
    }
}

#[inline(always)]
fn mount_entered(syscall: u64, arguments: Arguments) -> Option<()> {
    mounts::entered(syscall, arguments.registers()?.arguments())
}

#[inline(always)]
fn mount_returned(arguments: Arguments) -> Option<()> {
    mounts::returned(arguments.get(1)? as i64)
}

// These are functions of their own, so that the hooks that all processes pass save no registers for them.

#[inline(never)]
fn unknown_socket_sends(socket: Address) -> Option<()> {
    strangers::unless_known(socket, || {
        let source = || Registers::current().source();
        UnixStream::named_socket(socket).and_then(|stream| writes::sending(stream, source)).is_some()
            // One that is not connected yet may become ours.
            || socket.follow(Field::SocketSock).and_then(|sock| sock.follow(Field::UnixPeer)).is_none()
    })
}

#[inline(never)]
fn followed_process_sent(arguments: Arguments) -> Option<()> {
    processes::current()?;
    let result = i64::from(arguments.get(3)? as i32);
    match UnixStream::named_socket(arguments.0.element(0)?).filter(|stream| stream.is_captured()) {
        Some(stream) => writes::sent(stream, result, || Registers::current().source()),
        None => writes::printed_by_syscall(result, Scratch::SendHook),
    }
}

#[inline(never)]
fn followed_process_wrote(arguments: Arguments) -> Option<()> {
    processes::current()?;
    writes::printed_by_syscall(arguments.get(2)? as i64, Scratch::PipeHook)
}

programs! {
    fentry(FEntryContext) -> Arguments, returning 0;

    in_mount: Mount = |a| mount_entered(syscall::MOUNT, a);
    in_umount: Mount = |a| mount_entered(syscall::UMOUNT2, a);
    in_fsopen: Mount = |a| mount_entered(syscall::FSOPEN, a);
    in_fspick: Mount = |a| mount_entered(syscall::FSPICK, a);
    in_fsconfig: Mount = |a| mount_entered(syscall::FSCONFIG, a);
    in_fsmount: Mount = |a| mount_entered(syscall::FSMOUNT, a);
    in_move_mount: Mount = |a| mount_entered(syscall::MOVE_MOUNT, a);
    in_open_tree: Mount = |a| mount_entered(syscall::OPEN_TREE, a);
    in_mount_setattr: Mount = |a| mount_entered(syscall::MOUNT_SETATTR, a);

    // Every send on the node passes this and its exit, so it is counted once.
    in_unix_send = |a: Arguments| {
        let socket = a.first_through(count_run(Hook::Send)?);
        (!strangers::is_known(socket)).then(|| unknown_socket_sends(socket))?
    };
    in_unix_release: Close = |a: Arguments| {
        strangers::forget(a.0.element(0)?);
        sockets::released(a.socket(0)?)
    };
    in_chown: Chown = |a: Arguments| processes::chown_entered(a.registers()?.argument(0));
    in_lchown: Chown = |a: Arguments| processes::chown_entered(a.registers()?.argument(0));
    in_fchownat: Chown = |a: Arguments| processes::chown_entered(a.registers()?.argument(1));
}

programs! {
    fexit(FExitContext) -> Arguments, returning 0;

    out_mount: Mount = mount_returned;
    out_umount: Mount = mount_returned;
    out_fsopen: Mount = mount_returned;
    out_fspick: Mount = mount_returned;
    out_fsconfig: Mount = mount_returned;
    out_fsmount: Mount = mount_returned;
    out_move_mount: Mount = mount_returned;
    out_open_tree: Mount = mount_returned;
    out_mount_setattr: Mount = mount_returned;

    // Node.js and systemd give their children sockets for output.
    out_unix_send = |a| processes::may_be_followed().then(|| followed_process_sent(a))?;
    out_pipe_write: Pipe = |a| processes::may_be_followed().then(|| followed_process_wrote(a))?;
    out_unix_accept: Accept = |a: Arguments| sockets::accepted(a.socket(1)?);
    out_execve: Exec = |a: Arguments| processes::exec_failed(a.registers()?.argument(0), a.get(1)? as i64);
}
