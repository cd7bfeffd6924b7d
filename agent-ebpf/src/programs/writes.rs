//! Copies what is written to a CSI socket, and what helpers print.
//!
//! The copy is made once the kernel has taken the bytes: only then is it known how many it
//! accepted, and only then are their pages sure to be in memory.

use mountscope_ebpf::field::Field;
use mountscope_ebpf::record::{OUTPUT_BYTES, Printed, kind, loss};
use mountscope_ebpf::state::{End, role};

use crate::emit::{Action, Copier, LARGE, Scratch};
use crate::hooks::Registers;
use crate::kernel::{self, Address, read_user};
use crate::maps::{ENDS, WRITES, count_if_full, count_loss, value};
use crate::sockets::{self, UnixStream};
use crate::{processes, workers};

/// How many chunks one write may take, from one buffer and from several.
struct Limits {
    buffer: u32,
    vector: u32,
}

/// grpc-core passes up to 260 buffers in one call, and a socket takes some 200 KiB at a time.
const SENT: Limits = Limits { buffer: 128, vector: 320 };
const PRINTED: Limits = Limits { buffer: OUTPUT_BYTES / LARGE as u32, vector: 24 };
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
    #[inline(always)]
    fn copy(self, action: &Action, len: u32, limits: Limits, scratch: Scratch) -> Option<()> {
        let len = kernel::untracked(len).into();
        let copier = action.copier(0, scratch)?;
        let copied = match self.vector {
            0 => copy_buffer(copier, self.buffer, len, limits.buffer),
            vector => copy_vector(copier, vector, len, limits.vector),
        };
        copied.map_err(count_loss).ok()
    }
}

// In these two loops every branch must leave the loop. Older verifiers walk the rest of a loop
// again for each path through its body, and give up after a million instructions.

/// All ones if `a < b`, and else zero.
#[inline(always)]
fn mask_if_less(a: u64, b: u64) -> u64 {
    let difference = kernel::opaque(&a.wrapping_sub(b));
    kernel::opaque(&(difference.cast_signed() >> 63).cast_unsigned())
}

#[inline(always)]
fn least(a: u64, b: u64) -> u64 {
    b ^ ((a ^ b) & mask_if_less(a, b))
}

#[inline(always)]
fn copy_buffer(
    mut copier: Copier,
    mut address: u64,
    mut left: u64,
    chunks: u32,
) -> Result<(), u32> {
    for _ in 0..chunks {
        if left == 0 {
            break;
        }
        let len = least(left, LARGE as u64);
        copier.copy(address, len)?;
        address += len;
        left -= len;
    }
    Ok(())
}

#[inline(always)]
fn copy_vector(mut copier: Copier, mut vector: u64, mut left: u64, chunks: u32) -> Result<(), u32> {
    let mut done = 0;
    for _ in 0..chunks {
        if left == 0 {
            break;
        }
        let [address, size]: [u64; 2] = read_user(vector).ok_or(loss::UNREADABLE)?;
        let len = least(least(size - done, left), LARGE as u64);
        copier.copy(address + done, len)?;
        left -= len;
        let has_more = mask_if_less(done + len, size);
        done = (done + len) & has_more;
        vector += IOVEC_BYTES & !has_more;
    }
    Ok(())
}

/// What a write's entry leaves for later.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Write {
    source: Source,
    /// The socket's inode, or 0 for a helper's output.
    socket: u64,
    /// The length of output that could not be read at its entry.
    deferred: u32,
    is_error: u32,
}

/// The address of the current process's file with this descriptor, or 0.
#[inline(always)]
fn open_files() -> impl Fn(u64) -> u64 {
    let files = member(
        member(member(kernel::task().0, Field::TaskFiles), Field::FilesTable),
        Field::TableFiles,
    );
    move |number| Address(files + number * 8).load_or_zero()
}

#[inline(always)]
fn member(of: u64, field: Field) -> u64 {
    Address(of).member(field).load_or_zero()
}

#[inline(always)]
fn mask_if_equal(a: u64, b: u64) -> u64 {
    !mask_if_less(0, (a ^ b) >> 1)
}

/// [`role::ONE_STREAM`] if stdout and stderr are one file, and else 0.
#[inline(never)]
pub fn one_stream() -> u32 {
    let file = open_files();
    mask_if_equal(file(1), file(2)) as u32 & role::ONE_STREAM
}

/// 1 if a write to this descriptor is to stderr, and else 0. It has no branch, to spare the verifier.
///
/// A shell does `echo >&2` by writing to a copy of stderr at 1, with its real stdout parked at 10
/// or 11. If it was given one pipe for both, only that very pipe counts as parked: any program may
/// have some other file there.
#[inline(never)]
fn is_error(descriptor: u32, roles: u32) -> u32 {
    const TYPE_BITS: u64 = 0o140_000;
    const REGULAR: u64 = 0o100_000;
    let (file, had_one_stream) = (open_files(), mask_if_less(0, (roles & role::ONE_STREAM).into()));
    let stdout = file(1);
    let is_parked = |number| {
        let own = file(number);
        let mode = member(member(own, Field::FileInode), Field::InodeMode);
        // The script that the shell reads is there too.
        let is_stream = mask_if_less(0, own >> 1) & mask_if_less(0, (mode & TYPE_BITS) ^ REGULAR);
        is_stream & (!had_one_stream | mask_if_equal(own, stdout))
    };
    let is_copy = mask_if_equal(stdout, file(2));
    ((is_copy & (is_parked(10) | is_parked(11)) | u64::from(descriptor) >> 1) & 1) as u32
}

/// [`is_error`], for a write that is a helper's output.
#[inline(always)]
fn output_stream(descriptor: u32) -> Option<u32> {
    matches!(descriptor, 1 | 2).then_some(())?;
    let process = processes::current().filter(|process| process.output_left > 0)?;
    Some(is_error(descriptor, process.roles))
}

#[inline(always)]
fn printed(source: Source, written: u32, is_error: u32, scratch: Scratch) -> Option<()> {
    let process = processes::current()?;
    let within_budget = written.min(process.output_left);
    process.output_left -= within_budget;
    let action = Action::within_quota(kind::PRINTED)?;
    source.copy(&action, within_budget, PRINTED, scratch);
    action.finish(Printed { written, is_error })
}

/// Marks the write's place among the records, if its socket is captured.
#[inline(always)]
pub fn sending(stream: UnixStream, source: impl Fn() -> Option<Source>) -> Option<()> {
    let end = stream.captured(|| source()?.first_bytes())?;
    Action::new(kind::SENDING).finish(sockets::transfer(end, 0));
    Some(())
}

#[inline(always)]
fn transferred(end: &mut End, result: i64, source: Option<Source>, scratch: Scratch) -> Option<()> {
    let accepted = result.max(0) as u32;
    let transfer = sockets::transfer(end, accepted);
    end.sent += u64::from(accepted);
    let action = Action::new(kind::SENT);
    if let Some(source) = source {
        source.copy(&action, accepted, SENT, scratch);
    }
    action.finish(transfer)
}

/// `None` only if the socket is not captured.
#[inline(always)]
pub fn sent(stream: UnixStream, result: i64, source: impl Fn() -> Option<Source>) -> Option<()> {
    transferred(stream.captured(|| source()?.first_bytes())?, result, source(), Scratch::SendHook);
    Some(())
}

#[inline(always)]
pub fn printed_by_syscall(result: i64, scratch: Scratch) -> Option<()> {
    let registers = Registers::current();
    let descriptor = registers.argument(0) as u32;
    let Some(is_error) = output_stream(descriptor) else {
        registers.is_plain_write().then_some(())?;
        return workers::logged(descriptor, registers.argument(1), result.max(0) as u64, scratch);
    };
    printed(registers.source()?, result.max(0) as u32, is_error, scratch)
}

#[inline(always)]
pub fn entered(descriptor: u32, source: impl Fn() -> Option<Source>) -> Option<()> {
    let (socket, is_error) = if let Some(is_error) = output_stream(descriptor) {
        (0, is_error)
    } else {
        let stream = UnixStream::of(descriptor)?;
        sending(stream, &source)?;
        (stream.inode, 0)
    };
    count_if_full(WRITES.insert(
        kernel::thread_id(),
        Write { source: source()?, socket, deferred: 0, is_error },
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
pub fn returned(result: impl Fn() -> i64) -> Option<()> {
    let (write, result) = (take()?, result());
    match write {
        Write { source, socket: 0, is_error, .. } => {
            printed(source, result.max(0) as u32, is_error, Scratch::Tracepoints)
        }
        Write { source, socket, .. } => transferred(
            value(ENDS.get_ptr_mut(socket))?,
            result,
            Some(source),
            Scratch::Tracepoints,
        ),
    }
}

/// Whether a write is one SETTINGS, PING or WINDOW_UPDATE frame, as most of a new connection's are.
/// Nothing follows from these, so they need no place among the records.
#[inline(always)]
pub fn is_upkeep(buffer: u64, len: u64) -> bool {
    const FRAME_HEADER: u64 = 9;
    let is_whole = |start: [u8; 4]| match start {
        [0, 0, payload, 4 | 6 | 8] => FRAME_HEADER + u64::from(payload) == len,
        _ => false,
    };
    len < 64 && read_user(buffer).is_some_and(is_whole)
}

/// For a hook set that hears of sends from the socket layer, and so hooks no exit.
#[inline(always)]
pub fn entered_without_exit(
    descriptor: u32,
    is_upkeep: impl Fn() -> bool,
    measured: impl Fn() -> Option<(Source, u64)>,
) -> Option<()> {
    let process = processes::current()?;
    if process.output_left == 0 || !matches!(descriptor, 1 | 2) {
        if is_upkeep() {
            return None;
        }
        return sending(UnixStream::of(descriptor)?, || Registers::current().source());
    }
    print_deferred();
    let (is_error, (source, len)) = (is_error(descriptor, process.roles), measured()?);
    // A constant that the program has never touched is not in memory yet, but stays as it is.
    if source.vector == 0
        && len > 0
        && read_user::<u8>(source.buffer).and(read_user::<u8>(source.buffer + len - 1)).is_none()
    {
        return count_if_full(WRITES.insert(
            kernel::thread_id(),
            Write { source, socket: 0, deferred: len as u32, is_error },
            0,
        ));
    }
    printed(source, len as u32, is_error, Scratch::Tracepoints)
}

#[inline(always)]
pub fn print_deferred() -> Option<()> {
    take().and_then(|write| {
        printed(write.source, write.deferred, write.is_error, Scratch::Tracepoints)
    })
}
