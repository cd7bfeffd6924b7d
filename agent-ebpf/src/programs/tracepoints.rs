//! The tracepoint hook set. The agent's `kernel::hooks` says where each program is attached.
//!
//! Since Linux 6.3 `sock_send_length` tells of every send on a socket. Then a write needs no hook
//! at its exit, and the one at its entry leaves at once for a process that is not followed.

use aya_ebpf::programs::{RawTracePointContext, TracePointContext};
use mountscope_ebpf::field::Field;

use crate::emit::Scratch;
use crate::hooks::{Registers, mount_syscall, programs};
use crate::kernel::Address;
use crate::sockets::{self, UnixStream};
use crate::writes::{self, Source};
use crate::{mounts, processes, strangers, workers};

const CLONE_THREAD: u64 = 0x10000;

struct Context(Address);

impl Context {
    #[inline(always)]
    fn word(&self, offset: u64) -> u64 {
        // SAFETY: attaching fails if this is past the end of the tracepoint's data.
        unsafe { *((self.0.0 + offset) as *const u64) }
    }

    /// An argument at a syscall's entry. Its offset is the running kernel's, so reading it takes a
    /// helper call: the hooks that every process passes first ask whether it is followed.
    #[inline(always)]
    fn argument(&self, index: u64) -> u64 {
        Address(self.0.member(Field::SyscallArguments).0 + index * 8).load_or_zero()
    }

    #[inline(always)]
    fn descriptor(&self) -> u32 {
        self.argument(0) as u32
    }

    #[inline(always)]
    fn result(&self) -> i64 {
        self.0.member(Field::SyscallResult).load_or_zero() as i64
    }
}

// With a result of 0, other perf users of a tracepoint would lose their samples.
programs! {
    tracepoint(TracePointContext) -> Context, returning 1;

    mount_enter: Mount = |c: Context| {
        let syscall = mount_syscall(c.0.read(Field::SyscallNumber)?)?;
        mounts::entered(syscall, c.0.read(Field::SyscallArguments)?)
    };
    mount_exit: Mount = |c: Context| mounts::returned(c.result());

    write_enter: Write = |c: Context| {
        let (descriptor, buffer, len) = (c.descriptor(), c.argument(1), c.argument(2));
        workers::logged(descriptor, buffer, len, Scratch::Tracepoints);
        writes::entered(descriptor, || Source::buffer(buffer))
    };
    writev_enter: Write = |c: Context| {
        let (descriptor, vector) = (c.descriptor(), c.argument(1));
        writes::entered(descriptor, || Source::vector(vector))
    };
    sendmsg_enter: Write = |c: Context| {
        let (descriptor, header) = (c.descriptor(), c.argument(1));
        writes::entered(descriptor, || Source::message(header))
    };
    write_exit: Write = |c: Context| writes::returned(|| c.result());

    write_only: Write = |c: Context| {
        processes::current_unless_bystander()?;
        let (descriptor, buffer, len) = (c.descriptor(), c.argument(1), c.argument(2));
        workers::logged(descriptor, buffer, len, Scratch::Tracepoints);
        let is_upkeep = || writes::is_upkeep(buffer, len);
        writes::entered_without_exit(descriptor, is_upkeep, || Some((Source::buffer(buffer)?, len)))
    };
    writev_only: Write = |c: Context| {
        processes::current_unless_bystander()?;
        let (descriptor, vector, count) = (c.descriptor(), c.argument(1), c.argument(2));
        writes::entered_without_exit(descriptor, || false, || Source::measured_vector(vector, count))
    };
    sendmsg_only: Write = |c: Context| {
        processes::current_unless_bystander()?;
        writes::entered_without_exit(c.descriptor(), || false, || None)
    };
    exit_enter: Exit = |_| writes::print_deferred();

    // No hook of this set sees a socket's end, so its address is forgotten as a connection is made.
    connect_enter: Accept = |c: Context| UnixStream::of(c.descriptor())?.forget_address();
    accept_exit: Accept = |c: Context| {
        let stream = UnixStream::of(u32::try_from(c.result()).ok()?)?;
        stream.forget_address();
        sockets::accepted(stream)
    };
    close_enter: Close = |c: Context| {
        processes::current_unless_bystander()?;
        sockets::closing(c.descriptor())
    };
    execve_enter: Exec = |c: Context| processes::exec_entered(c.argument(0));
    execve_exit: Exec = |c: Context| processes::exec_returned(c.result());
    chown_enter: Chown = |c: Context| processes::chown_entered(c.argument(0));
    chownat_enter: Chown = |c: Context| processes::chown_entered(c.argument(1));

    task_new: Fork = |c: Context| {
        processes::current()?;
        if c.0.read::<u64>(Field::NewTaskFlags)? & CLONE_THREAD != 0 {
            return None;
        }
        processes::forked(c.0.read(Field::NewTaskPid)?)
    };
    task_exec: Exec = |c: Context| {
        // The low half of a `__data_loc` is the string's offset in the tracepoint's data.
        let location: u16 = c.0.read(Field::ExecFilename)?;
        processes::executed(Address(c.0.0 + u64::from(location)))
    };
    task_exit: Exit = |_| processes::thread_exited();
}

programs! {
    raw_tracepoint(RawTracePointContext) -> Context, returning 0;

    path_used: Path = |c: Context| {
        // Read like this, the pointer is a plain number to the verifier.
        let registers = Registers(c.0.element(0)?);
        workers::syscall_entered(registers, c.word(8) as u32)
    };
    socket_sent: Send = |c: Context| {
        let (sock, result) = (Address(c.word(0)), c.word(8) as i32);
        strangers::unless_known(sock, || {
            // A send that fails may come before the connection is made.
            UnixStream::named(sock).and_then(|stream| writes::sent(stream, result.into(), || Registers::current().source())).is_some() || result < 0
        })
    };
}
