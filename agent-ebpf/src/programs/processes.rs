//! Follows plugins' descendants and storage helpers from fork to exit.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_get_current_comm;
use bytemuck::Zeroable;
use mountscope_ebpf::field::Field;
use mountscope_ebpf::record::{ARGV_BYTES, Executed, Exited, Number, OUTPUT_BYTES, kind};
use mountscope_ebpf::state::{HelperStem, Process, role};

use crate::emit::{Action, LARGE, Scratch};
use crate::kernel::{self, Address};
use crate::maps::{EXEC_PATHS, HELPERS, PROCESSES, WRITES, count_if_full, count_loss, value};
use crate::{hints, workers, writes};

const CHOWN_SAMPLE_NANOS: u64 = 50_000_000;

#[inline(always)]
pub fn current() -> Option<&'static mut Process> {
    value(PROCESSES.get_ptr_mut(kernel::process_id()))
}

#[inline(always)]
pub fn may_be_followed() -> bool {
    hints::may_be_followed(kernel::process_id())
}

/// For hooks that mostly other processes pass.
#[inline(always)]
pub fn current_unless_bystander() -> Option<&'static mut Process> {
    may_be_followed().then(current)?
}

#[inline(always)]
pub fn current_or_new() -> Option<&'static mut Process> {
    current().or_else(|| {
        hints::add(kernel::process_id());
        // Another thread may have added it since.
        let inserted =
            PROCESSES.insert(kernel::process_id(), Process::zeroed(), BPF_NOEXIST.into());
        current().or_else(|| count_if_full(inserted).and(None))
    })
}

#[inline(always)]
pub fn current_is_excluded() -> bool {
    current().is_some_and(|process| process.roles & role::EXCLUDED != 0)
}

#[inline(always)]
pub fn forked(child: u32) -> Option<()> {
    let parent = current()?;
    let mut inherited = Process { roles: parent.roles & !role::CALLER, ..*parent };
    if inherited.plugin | inherited.helper | inherited.roles == 0 {
        return None;
    }
    if inherited.plugin == kernel::process_id() {
        inherited.worker = workers::current();
    }
    hints::add(child);
    count_if_full(PROCESSES.insert(child, inherited, 0))
}

/// A mask of the bytes before the first dot, and all ones if there is none. It has no branch: with
/// one for each byte, the verifier of Linux 6.1 gives up.
#[inline(always)]
fn before_dot(word: u64) -> u64 {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let differences = word ^ (ONES * b'.' as u64);
    let dots = (differences.wrapping_sub(ONES) & !differences) >> 7 & ONES;
    dots.wrapping_sub(1) & !dots
}

/// At exec, `comm` is the last part of the path.
#[inline(always)]
fn is_storage_helper() -> bool {
    let Ok(comm) = bpf_get_current_comm() else {
        return false;
    };
    let [first, second]: [u64; 2] = bytemuck::cast(comm);
    let kept = before_dot(first);
    let if_no_dot_yet = (kept.cast_signed() >> 63).cast_unsigned();
    let stem: HelperStem =
        bytemuck::cast([first & kept, second & before_dot(second) & if_no_dot_yet]);
    HELPERS.get_ptr(stem).is_some()
}

#[inline(always)]
pub fn executed(path: Address) -> Option<()> {
    if current_is_excluded() {
        return None;
    }
    if current().is_none_or(|process| process.plugin == 0) && !is_storage_helper() {
        current()?.output_left = 0;
        return None;
    }
    let mut action = Action::within_quota(kind::EXECUTED)?;
    let process = current_or_new()?;
    let parent = process.helper;
    process.helper = action.header.process;
    process.output_left = OUTPUT_BYTES;
    process.roles = process.roles & !role::ONE_STREAM | writes::one_stream();
    action.locate();
    action.kernel_string(0, path);

    let memory = kernel::task().follow(Field::TaskMemory)?;
    let start: u64 = memory.read(Field::MemoryArgStart)?;
    let len = memory.read::<u64>(Field::MemoryArgEnd)?.wrapping_sub(start);
    let mut copier = action.copier(1, Scratch::Tracepoints)?;
    for index in 0..ARGV_BYTES / LARGE as u64 {
        let done = index * LARGE as u64;
        if done >= len {
            break;
        }
        if let Err(loss) = copier.copy(start + done, (len - done).min(LARGE as u64)) {
            count_loss(loss);
            break;
        }
    }
    action.finish(Executed { parent, argv_len: len as u32 })
}

#[inline(always)]
fn is_reported() -> bool {
    current().is_some_and(|process| process.plugin != 0 || process.output_left != 0)
}

#[inline(always)]
pub fn exec_entered(path: u64) -> Option<()> {
    is_reported().then_some(())?;
    count_if_full(EXEC_PATHS.insert(kernel::thread_id(), path, 0))
}

#[inline(always)]
pub fn exec_returned(result: i64) -> Option<()> {
    let thread = kernel::thread_id();
    let path = *value(EXEC_PATHS.get_ptr_mut(thread))?;
    EXEC_PATHS.remove(thread).ok()?;
    exec_failed(path, result)
}

#[inline(always)]
pub fn exec_failed(path: u64, result: i64) -> Option<()> {
    if result >= 0 || !is_reported() {
        return None;
    }
    let mut action = Action::within_quota(kind::EXEC_FAILED)?;
    action.locate();
    action.user_string(0, path);
    action.finish(Number { value: result.unsigned_abs() })
}

#[inline(always)]
pub fn thread_exited() -> Option<()> {
    current()?;
    // Output that was put off, and that a killed thread never came back to.
    let _ = WRITES.remove(kernel::thread_id());
    let task = kernel::task();
    let signal = task.follow(Field::TaskSignal)?;
    if signal.read::<u32>(Field::SignalLiveThreads)? != 0 {
        return None;
    }
    let action = Action::new(kind::EXITED);
    // Two last threads can both get here, and only one removes the entry.
    PROCESSES.remove(action.header.process).ok()?;
    hints::remove(action.header.process);
    let status = match signal.read(Field::SignalGroupExitCode)? {
        0 => task.read(Field::TaskExitCode)?,
        status => status,
    };
    let oom_killed = signal.follow(Field::SignalOomMemory).is_some().into();
    let bytes_read = task.read_optional(Field::TaskBytesRead).unwrap_or(u64::MAX);
    action.finish(Exited { status, oom_killed, bytes_read })
}

/// kubelet applies fsGroup by changing the owner of every file. A sample shows that it still is.
#[inline(always)]
pub fn chown_entered(path: u64) -> Option<()> {
    let process = current()?;
    let now = kernel::now();
    if process.roles & role::CALLER == 0 || now < process.next_chown_sample {
        return None;
    }
    process.next_chown_sample = now + CHOWN_SAMPLE_NANOS;
    let action = Action::new(kind::CHOWNED);
    action.user_string(0, path);
    action.finish(Number { value: 0 })
}
