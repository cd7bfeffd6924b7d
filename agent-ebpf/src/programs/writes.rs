//! Copies what is written to a CSI socket, and what helpers print.
//!
//! The copy is made once the kernel has taken the bytes: only then is it known how many it
//! accepted, and only then are their pages sure to be in memory.

use mountscope_ebpf::record::{Number, kind};
use mountscope_ebpf::state::End;

use crate::emit::{Action, Copied, LARGE};
use crate::hooks::Registers;
use crate::kernel::{self, read_user};
use crate::maps::{ENDS, WRITES, count_if_full, value};
use crate::processes;
use crate::sockets::{self, UnixStream};

/// grpc-core passes up to 260 buffers in one call, and a socket takes some 200 KiB at a time.
const MAX_CHUNKS: u32 = 320;
/// The C libraries print with two buffers at a time.
const MAX_PRINTED_BUFFERS: u64 = 8;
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

    /// With the length of its first few buffers.
    #[inline(always)]
    pub fn measured_vector(vector: u64, count: u64) -> Option<(Self, u64)> {
        let mut len = 0;
        for index in 0..MAX_PRINTED_BUFFERS {
            if index < count {
                len += read_user::<[u64; 2]>(vector + index * IOVEC_BYTES)?[1];
            }
        }
        Some((Self::vector(vector)?, len))
    }

    #[inline(always)]
    fn first_bytes(self) -> Option<u32> {
        read_user(if self.vector == 0 { self.buffer } else { read_user(self.vector)? })
    }

    /// Stops at the first failure, so that what the agent gets is always a prefix.
    #[inline(never)]
    fn copy(&self, action: &Action, mut left: u64) {
        let Self { buffer: mut address, mut vector } = *self;
        let mut in_buffer = if vector == 0 { left } else { 0 };
        for _ in 0..MAX_CHUNKS {
            if left == 0 {
                break;
            }
            if in_buffer == 0 {
                let Some(next) = read_user(vector) else { break };
                [address, in_buffer] = next;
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
    }
}

/// What a write's entry leaves for later.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Write {
    source: Source,
    /// The socket's inode, or 0 for a helper's output.
    socket: u64,
    /// The length of output that could not be read at its entry.
    deferred: u64,
}

#[inline(always)]
fn is_output(descriptor: u32) -> bool {
    matches!(descriptor, 1 | 2)
        && processes::current().is_some_and(|process| process.output_left > 0)
}

#[inline(always)]
fn printed(source: Source, written: u32) -> Option<()> {
    let process = processes::current()?;
    let within_budget = written.min(process.output_left);
    process.output_left -= within_budget;
    let action = Action::within_quota(kind::PRINTED)?;
    source.copy(&action, within_budget.into());
    action.finish(Number { value: written.into() })
}

/// Marks the write's place among the records, if its socket is captured.
#[inline(always)]
pub fn sending(stream: UnixStream, source: impl Fn() -> Option<Source>) -> Option<()> {
    let end = stream.captured(|| source()?.first_bytes())?;
    Action::new(kind::SENDING).finish(sockets::transfer(end, 0));
    Some(())
}

#[inline(always)]
fn transferred(end: &mut End, result: i64, source: Option<Source>) -> Option<()> {
    let accepted = result.max(0) as u32;
    let transfer = sockets::transfer(end, accepted);
    end.sent += u64::from(accepted);
    let action = Action::new(kind::SENT);
    if let Some(source) = source {
        source.copy(&action, accepted.into());
    }
    action.finish(transfer)
}

#[inline(always)]
pub fn sent(stream: UnixStream, result: i64, source: impl Fn() -> Option<Source>) -> Option<()> {
    transferred(stream.captured(|| source()?.first_bytes())?, result, source())
}

#[inline(always)]
pub fn printed_by_syscall(result: i64) -> Option<()> {
    let registers = Registers::current();
    is_output(registers.argument(0) as u32).then_some(())?;
    printed(registers.source()?, result.max(0) as u32)
}

#[inline(always)]
pub fn entered(descriptor: u32, source: impl Fn() -> Option<Source>) -> Option<()> {
    let mut socket = 0;
    if !is_output(descriptor) {
        let stream = UnixStream::of(descriptor)?;
        sending(stream, &source)?;
        socket = stream.inode;
    }
    count_if_full(WRITES.insert(
        kernel::thread_id(),
        Write { source: source()?, socket, deferred: 0 },
        0,
    ))
}

#[inline(always)]
fn take() -> Option<Write> {
    let thread = kernel::thread_id();
    let write = *value(WRITES.get_ptr_mut(thread))?;
    WRITES.remove(thread).ok().map(|()| write)
}

#[inline(always)]
pub fn returned(result: i64) -> Option<()> {
    match take()? {
        Write { source, socket: 0, .. } => printed(source, result.max(0) as u32),
        Write { source, socket, .. } => {
            transferred(value(ENDS.get_ptr_mut(socket))?, result, Some(source))
        }
    }
}

/// For a hook set that hears of sends from the socket layer, and so hooks no exit.
#[inline(always)]
pub fn entered_without_exit(
    descriptor: u32,
    measured: impl Fn() -> Option<(Source, u64)>,
) -> Option<()> {
    if processes::current()?.output_left == 0 || !matches!(descriptor, 1 | 2) {
        return sending(UnixStream::of(descriptor)?, || Registers::current().source());
    }
    print_deferred();
    let (source, len) = measured()?;
    // A constant that the program has never touched is not in memory yet, but stays as it is.
    if source.vector == 0
        && len > 0
        && read_user::<u8>(source.buffer).and(read_user::<u8>(source.buffer + len - 1)).is_none()
    {
        return count_if_full(WRITES.insert(
            kernel::thread_id(),
            Write { source, socket: 0, deferred: len },
            0,
        ));
    }
    printed(source, len as u32)
}

#[inline(always)]
pub fn print_deferred() -> Option<()> {
    take().and_then(|write| printed(write.source, write.deferred as u32))
}
