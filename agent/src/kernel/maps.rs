//! Tells the programs what to capture.

use std::collections::HashMap as Table;

use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray};
use bytemuck::{Pod, cast};
use mountscope_core::evidence::tools::Tool;
use mountscope_core::ids::ProcessId;
use mountscope_core::input::loss::Loss;
use mountscope_ebpf::hook;
use mountscope_ebpf::record::loss;
use mountscope_ebpf::state::{End, HelperStem, Process, Watch, WatchKey, role};

use super::Error;

const BPF_EXIST: u64 = 2;
const FOR_GOOD: u64 = u64::MAX;

/// aya has a `Pod` of its own, which the shared types would need `unsafe` to implement.
macro_rules! bytes {
    ($type:ty) => {
        [u8; size_of::<$type>()]
    };
}

pub struct Maps {
    watches: HashMap<MapData, bytes!(WatchKey), bytes!(Watch)>,
    watched: Table<WatchKey, Watch>,
    processes: HashMap<MapData, u32, bytes!(Process)>,
    ends: HashMap<MapData, u64, bytes!(End)>,
    ignored: HashMap<MapData, u64, u64>,
    era: (Array<MapData, u64>, u64),
    mounts: HashMap<MapData, u32, bytes!(mountscope_ebpf::record::MountCall)>,
    lost: PerCpuArray<MapData, u64>,
    runs: PerCpuArray<MapData, [u64; 2]>,
    /// Programs refer to it by its descriptor until they are loaded.
    _helpers: HashMap<MapData, HelperStem, u8>,
}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(
    programs: &mut Ebpf,
    name: &str,
) -> Result<T, Error> {
    let map = programs.take_map(name).ok_or(MapError::KeyNotFound).and_then(T::try_from);
    map.map_err(|error| Error::at(format!("open the eBPF map {name}"), &error))
}

fn read<T: Pod, const N: usize>(bytes: [u8; N]) -> T {
    bytemuck::pod_read_unaligned(&bytes)
}

fn total(counters: &PerCpuArray<MapData, u64>, index: u32) -> u64 {
    counters.get(&index, 0).map_or(0, |cpus| cpus.iter().sum())
}

impl Maps {
    pub(super) fn take(programs: &mut Ebpf) -> Result<Self, Error> {
        let mut helpers: HashMap<MapData, HelperStem, u8> = take(programs, "HELPERS")?;
        for name in Tool::storage_helpers() {
            let mut stem = HelperStem::default();
            let len = name.len().min(stem.len() - 1);
            stem[..len].copy_from_slice(&name.as_bytes()[..len]);
            helpers.insert(stem, 1, 0).map_err(|error| Error::at("fill an eBPF map", &error))?;
        }
        Ok(Self {
            watches: take(programs, "WATCHES")?,
            watched: Table::new(),
            processes: take(programs, "PROCESSES")?,
            ends: take(programs, "ENDS")?,
            ignored: take(programs, "IGNORED")?,
            era: (take(programs, ".data.era")?, 0),
            mounts: take(programs, "MOUNTS")?,
            lost: take(programs, "LOST")?,
            runs: take(programs, "RUNS")?,
            _helpers: helpers,
        })
    }

    /// Replaces the watches. Returns how many did not fit.
    pub fn watch(&mut self, wanted: &Table<WatchKey, Watch>) -> usize {
        self.watched
            .retain(|key, _| wanted.contains_key(key) || self.watches.remove(&cast(*key)).is_err());
        let (mut refused, mut has_changed) = (0, false);
        for (key, watch) in wanted {
            if self.watched.get(key) == Some(watch) {
                continue;
            }
            let (key_bytes, value): (bytes!(WatchKey), bytes!(Watch)) = (cast(*key), cast(*watch));
            match self.watches.insert(key_bytes, value, 0) {
                Ok(()) => {
                    self.watched.insert(*key, *watch);
                    has_changed = true;
                }
                Err(_) => refused += 1,
            }
        }
        if has_changed {
            self.reconsider_ignored();
        }
        refused
    }

    /// The programs ignore a socket for a second if it was under no watch at a write. Without this,
    /// a ping just before a watch is set would hide the calls that follow it.
    fn reconsider_ignored(&mut self) {
        // A walk starts over when its place is evicted.
        const MAX_STEPS: usize = 16384;
        let entries = self.ignored.iter().take(MAX_STEPS).flatten();
        let ends: Vec<u64> =
            entries.filter(|(_, until)| *until != FOR_GOOD).map(|(end, _)| end).collect();
        for end in ends {
            let _ = self.ignored.remove(&end);
        }
        self.begin_era();
    }

    /// Has the programs look again at each socket that they take for a stranger's.
    pub fn begin_era(&mut self) {
        self.era.1 += 1;
        let _ = self.era.0.set(0, self.era.1, 0);
    }

    /// Stops the capture of one end of a connection, for good.
    pub fn let_go(&mut self, end: u64) {
        // The socket may be closed already, and then there is nothing to stop.
        let _ = self.ignored.insert(end, FOR_GOOD, 0);
        self.forget(end);
    }

    /// The programs announce the end again at its next write.
    pub fn forget(&mut self, end: u64) {
        let _ = self.ends.remove(&end);
    }

    pub fn is_captured(&self, end: u64) -> bool {
        self.ends.get(&end, 0).is_ok()
    }

    pub fn is_followed(&self, process: ProcessId) -> bool {
        self.processes.get(&process.0, 0).is_ok()
    }

    pub fn is_in_mount_syscall(&self, thread: u32) -> bool {
        self.mounts.get(&thread, 0).is_ok()
    }

    /// Whether the programs follow all that a process starts.
    pub fn set_plugin(&mut self, process: ProcessId, is_plugin: bool) {
        self.update(process, |state| state.plugin = if is_plugin { process.0 } else { 0 });
    }

    pub fn exclude(&mut self, process: ProcessId) {
        self.update(process, |state| {
            state.plugin = 0;
            state.roles |= role::EXCLUDED;
        });
    }

    fn update(&mut self, process: ProcessId, change: impl FnOnce(&mut Process)) {
        let Ok(mut state) = self.processes.get(&process.0, 0).map(read) else { return };
        change(&mut state);
        let value: bytes!(Process) = cast(state);
        // Fails if the process has just exited, which must not bring its entry back.
        let _ = self.processes.insert(process.0, value, BPF_EXIST);
    }

    /// How often the programs have run, by what they are for.
    pub fn runs(&self) -> Vec<(&'static str, u64)> {
        hook::NAMES
            .iter()
            .zip(0..)
            .map(|(name, index)| {
                (
                    *name,
                    self.runs
                        .get(&index, 0)
                        .map_or(0, |cpus| cpus.iter().map(|[count, _]| count).sum()),
                )
            })
            .collect()
    }

    /// The programs' counts of what they dropped, since they were loaded.
    pub fn losses(&self) -> [(Loss, u64); loss::COUNT as usize] {
        [
            (Loss::Ring, loss::RING),
            (Loss::NodeQuota, loss::NODE_QUOTA),
            (Loss::Unreadable, loss::UNREADABLE),
            (Loss::KernelMap, loss::MAP),
        ]
        .map(|(loss, index)| (loss, total(&self.lost, index)))
    }
}
