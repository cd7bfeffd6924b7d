//! Mount syscalls. The new mount API spreads one mount over several, joined by descriptors: each
//! step shows all that is known of its mount so far.

use std::collections::HashMap;
use std::time::Duration;

use mountscope_core::evidence::{self, Sign, Signal};
use mountscope_core::filesystems::known_filesystem;
use mountscope_core::ids::{ProcessId, StepId};
use mountscope_core::input::observation::{Observation, StepBegan, StepEnded};
use mountscope_core::input::step::{Action, Effect, Ending, Syscall};
use mountscope_core::time::Moment;
use mountscope_core::words::{self, Text};
use mountscope_ebpf::record::{FS_LOG_PART, MountCall, syscall};

use super::mount_flags::{self as flags, spell};
use super::sink::{Sink, Source};
use super::vanishing::Vanishing;
use crate::kernel::records::Record;
use crate::redact::Redactor;
use crate::report::metrics::Measure;

const FSCONFIG_CMD_RECONFIGURE: u32 = 7;
const FSCONFIG_FIRST_COMMAND: u32 = 6;
const OPEN_TREE_CLONE: u64 = 1;
const MAX_DESCRIPTORS: usize = 1024;
const MAX_OPTION_BYTES: usize = 8192;
const DESCRIPTOR_LIFETIME: Duration = Duration::from_mins(10);
const LOG_BYTES: usize = 512;
const TYPE_BYTES: usize = 256;
const CAP_SYS_ADMIN: u64 = 1 << 21;

/// A mount as far as it is known, before redaction.
#[derive(Clone, Default)]
struct Draft {
    source: Vec<u8>,
    target: Vec<u8>,
    fstype: Vec<u8>,
    options: Vec<u8>,
    /// What attaching it would do.
    becomes: Option<Effect>,
}

struct Descriptor {
    draft: Draft,
    opened_by: Option<StepId>,
    used: Moment,
}

struct Open {
    step: Option<StepId>,
    plugin: Option<ProcessId>,
    strings: [Vec<u8>; 5],
    incomplete: bool,
}

#[derive(Default)]
pub struct Syscalls {
    by_thread: HashMap<u32, Open>,
    descriptors: HashMap<(ProcessId, u32), Descriptor>,
    vanishing: Vanishing<u32>,
}

fn name(call: &MountCall) -> &'static str {
    match call.syscall {
        syscall::MOUNT => "mount",
        syscall::UMOUNT2 => "umount2",
        syscall::OPEN_TREE => "open_tree",
        syscall::MOVE_MOUNT => "move_mount",
        syscall::FSOPEN => "fsopen",
        syscall::FSCONFIG => "fsconfig",
        syscall::FSMOUNT => "fsmount",
        syscall::FSPICK => "fspick",
        _ => "mount_setattr",
    }
}

fn joined(first: &[u8], second: &[u8]) -> Vec<u8> {
    let comma: &[u8] = if first.is_empty() || second.is_empty() { b"" } else { b"," };
    [first, comma, second].concat()
}

/// The mount after this syscall, and the syscall's own effect. `known` is that of its descriptor.
fn apply(call: &MountCall, strings: &[Vec<u8>], known: Draft) -> (Draft, Effect) {
    let string = |index: usize| strings[index].clone();
    match call.syscall {
        syscall::MOUNT => {
            let bits = flags::without_magic(call.args[3]);
            let effect = match bits {
                _ if bits & (flags::REMOUNT | flags::PROPAGATION) != 0 => Effect::Change,
                _ if bits & (flags::BIND | flags::MOVE) != 0 => Effect::Bind,
                _ => Effect::Mount,
            };
            // NFS also takes its options as a binary structure.
            let data =
                if strings[4].iter().any(|byte| *byte < b'\t') { &[][..] } else { &strings[4] };
            let options = joined(&spell(bits, flags::MOUNT), data);
            let fstype = if effect == Effect::Mount { string(2) } else { Vec::new() };
            (Draft { source: string(0), target: string(1), fstype, options, becomes: None }, effect)
        }
        syscall::UMOUNT2 => (
            Draft {
                target: string(0),
                options: spell(call.args[1], flags::UNMOUNT),
                ..Draft::default()
            },
            Effect::Unmount,
        ),
        syscall::FSOPEN => (
            Draft { fstype: string(0), becomes: Some(Effect::Mount), ..Draft::default() },
            Effect::Prepare,
        ),
        syscall::OPEN_TREE if call.args[2] & OPEN_TREE_CLONE != 0 => (
            Draft { source: string(1), becomes: Some(Effect::Bind), ..Draft::default() },
            Effect::Prepare,
        ),
        syscall::OPEN_TREE | syscall::FSPICK => {
            (Draft { target: string(1), ..Draft::default() }, Effect::Prepare)
        }
        syscall::FSCONFIG => match call.args[1] as u32 {
            FSCONFIG_CMD_RECONFIGURE => (known, Effect::Change),
            FSCONFIG_FIRST_COMMAND.. => (known, Effect::Prepare),
            _ if strings[2] == b"source" => {
                (Draft { source: string(3), options: Vec::new(), ..known }, Effect::Prepare)
            }
            _ if strings[3].is_empty() => {
                (Draft { options: string(2), ..known }, Effect::SetOption)
            }
            _ => (
                Draft { options: [&strings[2][..], b"=", &strings[3]].concat(), ..known },
                Effect::SetOption,
            ),
        },
        syscall::FSMOUNT => (
            Draft {
                options: joined(&known.options, &spell(call.args[2], flags::ATTRIBUTES)),
                ..known
            },
            Effect::Prepare,
        ),
        syscall::MOVE_MOUNT => {
            let effect = known.becomes.unwrap_or(Effect::Bind);
            let source = if strings[1].is_empty() { known.source } else { string(1) };
            (Draft { source, target: string(3), ..known }, effect)
        }
        _ => {
            let target = if strings[1].is_empty() { known.target } else { string(1) };
            (
                Draft { target, options: spell(call.args[3], flags::ATTRIBUTES), ..known },
                Effect::Change,
            )
        }
    }
}

fn redacted(call: &MountCall, draft: &Draft, effect: Effect, redactor: &Redactor) -> Action {
    let [source, target] = [&draft.source, &draft.target].map(|bytes| redactor.field(bytes));
    Action::Syscall(Syscall {
        name: name(call).to_owned(),
        effect,
        source,
        target,
        fstype: redactor.name(&draft.fstype, TYPE_BYTES),
        options: redactor.mount_options(&draft.options),
        is_privileged: Some(call.capabilities & CAP_SYS_ADMIN != 0),
    })
}

/// libmount tests for the new mount API with a null type or a descriptor of -1, which must fail.
fn is_feature_test(call: &MountCall) -> bool {
    match call.syscall {
        syscall::FSOPEN => call.args[0] == 0,
        syscall::MOUNT_SETATTR => call.args[0] as i32 == -1 && call.args[1] == 0,
        _ => false,
    }
}

/// A filesystem words its objections freely, but names the option in them.
fn classify_log(log: &str, options: &[u8]) -> Vec<Signal> {
    let (mut signals, options) = (evidence::classify(log), String::from_utf8_lossy(options));
    let mut names = words::options(&options).map(words::option_name);
    if let Some(name) = names.find(|name| name.len() >= 3 && words::mentions(log, name)) {
        signals.push(Signal::About(Sign::BadOption, Text::redacted(name)));
    }
    signals
}

impl Syscalls {
    fn descriptor(&self, record: &Record, call: &MountCall) -> Option<&Descriptor> {
        let takes_one =
            [syscall::FSCONFIG, syscall::FSMOUNT, syscall::MOVE_MOUNT, syscall::MOUNT_SETATTR];
        self.descriptors
            .get(&(record.process().id, call.args[0] as u32))
            .filter(|_| takes_one.contains(&call.syscall))
    }

    pub fn entered(
        &mut self,
        record: &Record,
        call: &MountCall,
        helper: Option<StepId>,
        sink: &mut Sink,
    ) {
        let (at, thread) = (record.at(), record.header.stamp.thread);
        self.end_unseen(at, thread, sink);
        if is_feature_test(call) {
            return;
        }
        let (step, plugin) = (sink.new_step(record), sink.plugin_of(record));
        if let Some(step) = step {
            let descriptor = self.descriptor(record, call);
            let parent = helper.or(descriptor.and_then(|descriptor| descriptor.opened_by));
            let (draft, effect) =
                apply(call, &record.parts, descriptor.map(|d| d.draft.clone()).unwrap_or_default());
            let action = redacted(call, &draft, effect, &sink.redactor);
            let (process, worker) = (record.process(), record.worker());
            let began = StepBegan { step, parent, process, plugin, worker, action };
            sink.observe(at, Observation::StepBegan(began), plugin);
        }
        let strings = std::array::from_fn(|index| record.parts[index].clone());
        let open = Open { step, plugin, strings, incomplete: call.incomplete != 0 };
        self.by_thread.insert(thread, open);
    }

    pub fn returned(&mut self, record: &Record, call: &MountCall, sink: &mut Sink) {
        let Some(open) = self.by_thread.remove(&record.header.stamp.thread) else { return };
        let at = record.at();
        let strings = if open.incomplete { &record.parts[..] } else { &open.strings[..] };
        let descriptor = self.descriptor(record, call);
        let opened_by = descriptor.and_then(|descriptor| descriptor.opened_by).or(open.step);
        let known = descriptor.map(|descriptor| descriptor.draft.clone()).unwrap_or_default();
        let earlier_options = known.options.clone();
        let (mut draft, effect) = apply(call, strings, known);

        let ending = if call.result < 0 {
            Ending::Errno(call.result.unsigned_abs() as i32)
        } else {
            Ending::Returned
        };
        let fstype = match &*String::from_utf8_lossy(&draft.fstype) {
            "" => "none",
            fstype => known_filesystem(fstype).unwrap_or("other"),
        };
        sink.measure(Measure::Syscall {
            name: name(call),
            fstype,
            ending,
            took: at - Moment(call.entered),
        });
        if let Some(step) = open.step {
            // The log's lines start with their level, as in "e ext4: …".
            let log = record.parts[FS_LOG_PART as usize].get(2..).unwrap_or_default();
            let amended = open.incomplete.then(|| redacted(call, &draft, effect, &sink.redactor));
            let (output, signals) =
                sink.text(log, Source::Kernel, LOG_BYTES, |log| classify_log(log, &draft.options));
            let ended = StepEnded { output, signals, amended, ..StepEnded::new(step, ending) };
            sink.observe(at, Observation::StepEnded(ended), open.plugin);
        }

        let descriptor = match call.syscall {
            _ if call.result < 0 || opened_by.is_none() => return,
            syscall::FSCONFIG if (call.args[1] as u32) < FSCONFIG_FIRST_COMMAND => {
                let fits = earlier_options.len() + draft.options.len() < MAX_OPTION_BYTES;
                draft.options =
                    if fits { joined(&earlier_options, &draft.options) } else { earlier_options };
                call.args[0] as u32
            }
            syscall::FSOPEN | syscall::FSPICK | syscall::FSMOUNT | syscall::OPEN_TREE => {
                call.result as u32
            }
            syscall::MOVE_MOUNT => {
                return drop(self.descriptors.remove(&(record.process().id, call.args[0] as u32)));
            }
            _ => return,
        };
        self.remember((record.process().id, descriptor), Descriptor { draft, opened_by, used: at });
    }

    /// Closes are not traced, so the oldest descriptors give way.
    fn remember(&mut self, key: (ProcessId, u32), descriptor: Descriptor) {
        if self.descriptors.len() >= MAX_DESCRIPTORS {
            let mut times: Vec<Moment> =
                self.descriptors.values().map(|known| known.used).collect();
            let median = *times.select_nth_unstable(MAX_DESCRIPTORS / 2).1;
            self.descriptors.retain(|_, known| known.used > median);
        }
        self.descriptors.insert(key, descriptor);
    }

    fn end_unseen(&mut self, at: Moment, thread: u32, sink: &mut Sink) {
        if let Some(Open { step: Some(step), .. }) = self.by_thread.remove(&thread) {
            let ended = StepEnded::new(step, Ending::Unseen);
            sink.observe(at, Observation::StepEnded(ended), None);
        }
    }

    pub fn sweep(&mut self, now: Moment, is_in_syscall: impl Fn(u32) -> bool, sink: &mut Sink) {
        let gone =
            self.vanishing.confirm(self.by_thread.keys().copied().filter(|id| !is_in_syscall(*id)));
        gone.into_iter().for_each(|thread| self.end_unseen(now, thread, sink));
        self.descriptors.retain(|_, known| now - known.used < DESCRIPTOR_LIFETIME);
    }
}
