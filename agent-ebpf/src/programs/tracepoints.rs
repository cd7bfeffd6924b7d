//! The tracepoint hook set. The agent's `kernel::hooks` says where each program is attached.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::tracepoint;
use aya_ebpf::programs::TracePointContext;
use mountscope_ebpf::field::Field;
use mountscope_ebpf::record::syscall;

use crate::kernel::Address;
use crate::writes::Source;
use crate::{mounts, processes, sockets, writes};

const CLONE_THREAD: u64 = 0x10000;
const NUMBER_OFFSET: u64 = 8;
const ARGUMENTS_OFFSET: u64 = 16;

#[cfg(bpf_target_arch = "x86_64")]
const SYS_MOUNT_AND_UMOUNT2: (u32, u32) = (165, 166);
#[cfg(bpf_target_arch = "aarch64")]
const SYS_MOUNT_AND_UMOUNT2: (u32, u32) = (40, 39);

struct Context(Address);

impl Context {
    /// An argument at a syscall's entry; argument 0 is the result at its exit.
    #[inline(always)]
    fn argument(&self, index: u64) -> u64 {
        // SAFETY: attaching fails if this is past the end of the tracepoint's data.
        unsafe { *((self.0.0 + ARGUMENTS_OFFSET + index * 8) as *const u64) }
    }

    #[inline(always)]
    fn descriptor(&self) -> u32 {
        self.argument(0) as u32
    }

    #[inline(always)]
    fn result(&self) -> i64 {
        self.argument(0) as i64
    }
}

macro_rules! programs {
    ($($name:ident = $handler:expr;)*) => {$(
        #[tracepoint]
        fn $name(context: TracePointContext) -> u32 {
            let handler: fn(Context) -> Option<()> = $handler;
            handler(Context(Address(context.as_ptr() as u64)));
            // With 0, other perf users of the tracepoint would lose their samples.
            1
        }
    )*};
}

programs! {
    mount_enter = |c| {
        let syscall = mount_syscall(Address(c.0.0 + NUMBER_OFFSET).load()?)?;
        mounts::entered(syscall, Address(c.0.0 + ARGUMENTS_OFFSET).load()?)
    };
    mount_exit = |c| mounts::returned(c.result());
    write_enter = |c| {
        let buffer = c.argument(1);
        writes::entered(c.descriptor(), || Source::buffer(buffer))
    };
    writev_enter = |c| {
        let vector = c.argument(1);
        writes::entered(c.descriptor(), || Source::vector(vector))
    };
    sendmsg_enter = |c| {
        let header = c.argument(1);
        writes::entered(c.descriptor(), || Source::message(header))
    };
    write_exit = |c| writes::returned(c.result());
    accept_exit = |c| sockets::accepted(c.result());
    close_enter = |c| sockets::closing(c.descriptor());
    execve_enter = |c| processes::exec_entered(c.argument(0));
    execve_exit = |c| processes::exec_returned(c.result());
    chown_enter = |c| processes::chown_entered(c.argument(0));
    chownat_enter = |c| processes::chown_entered(c.argument(1));
    task_new = |c| {
        if c.0.read::<u64>(Field::NewTaskFlags)? & CLONE_THREAD != 0 {
            return None;
        }
        processes::forked(c.0.read(Field::NewTaskPid)?)
    };
    task_exec = |c| {
        // The low half of a `__data_loc` is the string's offset in the tracepoint's data.
        let location: u16 = c.0.read(Field::ExecFilename)?;
        processes::executed(Address(c.0.0 + u64::from(location)))
    };
    task_exit = |_| processes::thread_exited();
}

#[inline(always)]
fn mount_syscall(number: u32) -> Option<u64> {
    Some(match number {
        _ if number == SYS_MOUNT_AND_UMOUNT2.0 => syscall::MOUNT,
        _ if number == SYS_MOUNT_AND_UMOUNT2.1 => syscall::UMOUNT2,
        428 => syscall::OPEN_TREE,
        429 => syscall::MOVE_MOUNT,
        430 => syscall::FSOPEN,
        431 => syscall::FSCONFIG,
        432 => syscall::FSMOUNT,
        433 => syscall::FSPICK,
        442 => syscall::MOUNT_SETATTR,
        _ => return None,
    })
}
