//! Copies what is written to a CSI socket, and what helpers print.
//!
//! The copy is made at the syscall's exit: only then is it known how much the kernel accepted, and
//! only then are the pages sure to be in memory.

use mountscope_ebpf::record::{Number, kind};

use crate::emit::{Action, Copied, LARGE};
use crate::kernel::{self, read_user};
use crate::maps::{ENDS, WRITES, count_if_full, value};
use crate::processes;
use crate::sockets::{self, UnixStream};

/// grpc-core passes up to 260 buffers in one call, and a socket takes some 200 KiB at a time.
const MAX_CHUNKS: u32 = 320;
const IOVEC_BYTES: u64 = 16;
const MSGHDR_IOV: u64 = 16;

/// Where a write's bytes are: one buffer, or an array of iovecs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Source {
    buffer: u64,
    vector: u64,
}

impl Source {
    #[inline(always)]
    pub fn buffer(buffer: u64) -> Option<Self> {
        Some(Self { buffer, vector: 0 })
    }

    #[inline(always)]
    pub fn vector(vector: u64) -> Option<Self> {
        Some(Self { buffer: 0, vector })
    }

    #[inline(always)]
    pub fn message(header: u64) -> Option<Self> {
        Self::vector(read_user(header + MSGHDR_IOV)?)
    }

    #[inline(always)]
    fn first_bytes(self) -> Option<u32> {
        read_user(if self.vector == 0 { self.buffer } else { read_user(self.vector)? })
    }

    /// Stops at the first failure, so that what the agent gets is always a prefix.
    #[inline(always)]
    fn copy(self, action: &Action, mut left: u64) -> Option<()> {
        let Self { buffer: mut address, mut vector } = self;
        let mut in_buffer = if vector == 0 { left } else { 0 };
        for _ in 0..MAX_CHUNKS {
            if left == 0 {
                break;
            }
            if in_buffer == 0 {
                [address, in_buffer] = read_user(vector)?;
                vector += IOVEC_BYTES;
            }
            let len = kernel::opaque(&in_buffer.min(left).min(LARGE as u64));
            if action.user_bytes(0, address, len) != Copied::Done {
                break;
            }
            address += len;
            in_buffer -= len;
            left -= len;
        }
        Some(())
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Write {
    source: Source,
    /// The socket's inode, or 0 for a helper's output.
    socket: u64,
}

#[inline(always)]
pub fn entered(descriptor: u32, source: impl Fn() -> Option<Source>) -> Option<()> {
    let thread = kernel::thread_id();
    if matches!(descriptor, 1 | 2) && processes::current().is_some_and(|p| p.output_left > 0) {
        return count_if_full(WRITES.insert(thread, Write { source: source()?, socket: 0 }, 0));
    }
    let stream = UnixStream::of(descriptor)?;
    let end = stream.captured(|| source()?.first_bytes())?;
    let write = Write { source: source()?, socket: stream.inode };
    count_if_full(WRITES.insert(thread, write, 0))?;
    Action::new(kind::SENDING).finish(sockets::transfer(end, 0))
}

#[inline(always)]
pub fn returned(result: i64) -> Option<()> {
    let thread = kernel::thread_id();
    let write = *value(WRITES.get_ptr_mut(thread))?;
    WRITES.remove(thread).ok()?;
    let accepted = result.max(0) as u32;
    if write.socket == 0 {
        let process = processes::current()?;
        let within_budget = accepted.min(process.output_left);
        process.output_left -= within_budget;
        let action = Action::within_quota(kind::PRINTED)?;
        write.source.copy(&action, within_budget.into());
        return action.finish(Number { value: accepted.into() });
    }
    let end = value(ENDS.get_ptr_mut(write.socket))?;
    let transfer = sockets::transfer(end, accepted);
    end.sent += u64::from(accepted);
    let action = Action::new(kind::SENT);
    write.source.copy(&action, accepted.into());
    action.finish(transfer)
}
