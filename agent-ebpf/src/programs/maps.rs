//! Every map, with its bound.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap, PerCpuArray, RingBuf};
use mountscope_ebpf::hook::{self, Hook};
use mountscope_ebpf::record::{MountCall, RING_BYTES, loss};
use mountscope_ebpf::state::{End, HelperStem, MAX_WATCHES, Process, Watch, WatchKey};

use crate::emit::{Filled, LARGE, Scratch};
use crate::writes::Write;

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[map]
pub static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(loss::COUNT, 0);

/// For each hook, its count and a spare word.
#[map]
pub static RUNS: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(hook::NAMES.len() as u32, 0);

#[map]
pub static SCRATCH: PerCpuArray<Filled<LARGE>> = PerCpuArray::with_max_entries(Scratch::COUNT, 0);

#[map]
pub static WATCHES: HashMap<WatchKey, Watch> = HashMap::with_max_entries(MAX_WATCHES, 0);

#[map]
pub static HELPERS: HashMap<HelperStem, u8> = HashMap::with_max_entries(128, 0);

/// Plugins, their callers and descendants, and storage helpers, by process id.
#[map]
pub static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(8192, 0);

/// By socket inode. A process that exits closes nothing by syscall, so old entries must give way.
#[map]
pub static ENDS: LruHashMap<u64, End> = LruHashMap::with_max_entries(8192, 0);

/// Unix sockets that are not captured, by inode, with the time at which to look at them again.
#[map]
pub static IGNORED: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

// What a thread's syscall entry leaves for its exit.
#[map]
pub static WRITES: HashMap<u32, Write> = HashMap::with_max_entries(1024, 0);

#[map]
pub static MOUNTS: HashMap<u32, MountCall> = HashMap::with_max_entries(2048, 0);

#[map]
pub static EXEC_PATHS: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1024, 0);

/// A map value, which the verifier keeps valid until the program returns.
#[inline(always)]
pub fn value<V>(pointer: Option<*mut V>) -> Option<&'static mut V> {
    // SAFETY: the pointer comes from a successful lookup. Values are plain integers, for which a
    // race with another CPU gives a stale number at worst.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn count_loss(stage: u32) {
    if let Some(count) = value(LOST.get_ptr_mut(stage)) {
        *count += 1;
    }
}

/// Gives the spare word.
#[inline(always)]
pub fn count_run(hook: Hook) -> Option<&'static mut u64> {
    let [count, spare] = value(RUNS.get_ptr_mut(hook as u32))?;
    *count += 1;
    Some(spare)
}

#[inline(always)]
pub fn count_if_full(inserted: Result<(), i32>) -> Option<()> {
    inserted.map_err(|_| count_loss(loss::MAP)).ok()
}
