//! Programs from their exec to their exit, with what they print.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use mountscope_core::evidence::tools::FileNames;
use mountscope_core::ids::{ProcessId, StepId};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{Observation, StepBegan, StepEnded};
use mountscope_core::input::step::{Action, Ending};
use mountscope_core::paths;
use mountscope_core::time::Moment;
use mountscope_core::words::Text;
use mountscope_ebpf::record::{Executed, Printed};

use super::output::{Output, Stream};
use super::sink::Sink;
use super::vanishing::Vanishing;
use crate::kernel::records::Record;
use crate::redact::{self, without_last_word};
use crate::report::metrics::Measure;

/// The kernel's table of processes holds as many.
const MAX_HELPERS: usize = 8192;
/// Output is redacted whole, so it is kept as it is for a while. This is for all helpers together.
const MAX_KEPT_BYTES: usize = 4 << 20;
/// Libraries and locale take a few KiB, and blkid reads over 100 KiB of the smallest blank disk.
const START_UP_BYTES: u64 = 24 << 10;
const NAME_BYTES: usize = 64;

/// What still runs then is a daemon.
const SEAL_AFTER: Duration = Duration::from_mins(1);

struct Helper {
    step: Option<StepId>,
    plugin: Option<ProcessId>,
    began: Moment,
    output: Output,
}

#[derive(Default)]
pub struct Helpers {
    running: HashMap<ProcessId, Helper>,
    /// A shell tries each folder of PATH, so a failed exec counts only if no other follows.
    failed_execs: HashMap<ProcessId, (Record, i32)>,
    with_new_output: BTreeSet<ProcessId>,
    kept_bytes: usize,
    vanishing: Vanishing<ProcessId>,
}

fn program_of(record: &Record, sink: &Sink) -> Text {
    let path = String::from_utf8_lossy(&record.parts[0]);
    sink.redactor.name(paths::file_name(&path).as_bytes(), NAME_BYTES)
}

/// Without the program's name, and without the interpreter that the kernel puts before a script's.
fn arguments<'a>(path: &[u8], argv: &'a [u8], whole: bool) -> Vec<&'a [u8]> {
    let argv =
        if whole { argv.strip_suffix(b"\0").unwrap_or(argv) } else { without_last_word(argv) };
    let words: Vec<&[u8]> = argv.split(|byte| *byte == 0).collect();
    let own = words.iter().take(3).position(|word| *word == path).unwrap_or(0);
    words[own + 1..].to_vec()
}

impl Helpers {
    /// The step of the helper that the record's process is, or descends from.
    pub fn step_of(&self, record: &Record) -> Option<StepId> {
        self.running.get(&ProcessId(record.header.helper))?.step
    }

    pub fn executed(&mut self, record: &Record, executed: Executed, sink: &mut Sink) {
        let (at, process) = (record.at(), record.process());
        let parent = self.running.get(&ProcessId(executed.parent)).and_then(|parent| parent.step);
        self.failed_execs.remove(&process.id);
        self.end(at, process.id, Ending::Replaced, false, sink);
        if self.running.len() >= MAX_HELPERS {
            return sink.lose(at, Loss::Table);
        }
        let (step, plugin, program) =
            (sink.new_step(record), sink.plugin_of(record), program_of(record, sink));
        let [path, argv, ..] = &record.parts;
        let given = arguments(path, argv, argv.len() == executed.argv_len as usize);
        let (args, withheld) =
            step.map(|_| sink.redactor.arguments(&program, &given)).unwrap_or_default();
        // A script's trace shows what its patterns have matched.
        if step.is_some() && FileNames::of(&program).is_some() {
            for operand in given.iter().map(|word| String::from_utf8_lossy(word)) {
                if !operand.starts_with('-') && !redact::files::is_system_path(&operand) {
                    sink.listings.add((plugin, at), &operand, true);
                }
            }
        }
        for device in args.iter().filter(|arg| paths::is_device(arg)) {
            sink.redactor.note_published(device, at);
        }
        let output = Output::new(program.clone(), &args, withheld, (plugin, at));
        if let Some(step) = step {
            let (action, worker) = (Action::Exec { program, args }, record.worker());
            sink.observe(
                at,
                Observation::StepBegan(StepBegan { step, parent, process, plugin, worker, action }),
                plugin,
            );
        }
        self.running.insert(process.id, Helper { step, plugin, began: at, output });
    }

    pub fn exec_failed(&mut self, record: Record, errno: i32) {
        if self.failed_execs.len() < MAX_HELPERS {
            self.failed_execs.insert(record.process().id, (record, errno));
        }
    }

    pub fn printed(&mut self, record: &Record, printed: Printed, sink: &mut Sink) {
        let (id, bytes) = (ProcessId(record.header.helper), &record.parts[0]);
        if self.kept_bytes + bytes.len() > MAX_KEPT_BYTES {
            // The longest outputs are daemons', and little of each is ever shown.
            self.seal(|helper| helper.output.len() > MAX_KEPT_BYTES / 512, sink);
        }
        let is_kept = |helper: &&mut Helper| helper.step.is_some() && !helper.output.is_cut_off;
        // With a NUL it is data and no message, as when dd copies a volume.
        let Some(helper) =
            self.running.get_mut(&id).filter(is_kept).filter(|_| !bytes.contains(&0))
        else {
            return;
        };
        let stream = match printed.is_error {
            _ if record.at() - helper.began > redact::LIFETIME - SEAL_AFTER * 10 => Stream::Late,
            0 => Stream::Out,
            _ => Stream::Error,
        };
        helper.output.origin = (helper.plugin, record.at());
        let before = helper.output.len();
        if self.kept_bytes + bytes.len() > MAX_KEPT_BYTES {
            helper.output.is_cut_off = true;
            return sink.lose(record.at(), Loss::Table);
        }
        helper.output.add(stream, bytes, bytes.len() == printed.written as usize);
        self.kept_bytes += helper.output.len() - before;
        self.with_new_output.insert(id);
    }

    fn seal(&mut self, is_due: impl Fn(&Helper) -> bool, sink: &mut Sink) {
        for Helper { output, .. } in
            self.running.values_mut().filter(|own| !own.output.is_sealed && is_due(own))
        {
            self.kept_bytes -= output.len();
            output.note_names(sink);
            output.seal(sink);
            self.kept_bytes += output.len();
        }
    }

    pub fn flush(&mut self, at: Moment, sink: &mut Sink) {
        for id in std::mem::take(&mut self.with_new_output) {
            if let Some(helper @ &Helper { step: Some(step), plugin, .. }) = self.running.get(&id) {
                helper.output.note_names(sink);
                let (output, signals) = helper.output.show(false, false, sink);
                sink.observe(at, Observation::StepPrinted { step, output, signals }, plugin);
            }
        }
    }

    pub fn exited(
        &mut self,
        at: Moment,
        process: ProcessId,
        ending: Ending,
        bytes_read: u64,
        sink: &mut Sink,
    ) {
        if let Some((record, errno)) = self.failed_execs.remove(&process)
            && let Some(step) = sink.new_step(&record)
        {
            let (parent, plugin) = (self.step_of(&record), sink.plugin_of(&record));
            let action = Action::Exec { program: program_of(&record, sink), args: Vec::new() };
            let (process, worker) = (record.process(), record.worker());
            let began = StepBegan { step, parent, process, plugin, worker, action };
            let ended = StepEnded::new(step, Ending::Errno(errno));
            sink.observe(record.at(), Observation::StepBegan(began), plugin);
            sink.observe(record.at(), Observation::StepEnded(ended), plugin);
        }
        self.end(at, process, ending, bytes_read < START_UP_BYTES, sink);
    }

    fn end(
        &mut self,
        at: Moment,
        process: ProcessId,
        ending: Ending,
        read_nothing: bool,
        sink: &mut Sink,
    ) {
        let Some(helper) = self.running.remove(&process) else { return };
        self.kept_bytes -= helper.output.len();
        self.with_new_output.remove(&process);
        if !matches!(ending, Ending::Replaced | Ending::Unseen) {
            let (program, of_plugin) = (helper.output.program.to_string(), helper.plugin.is_some());
            sink.measure(Measure::Helper { program, of_plugin, ending, took: at - helper.began });
        }
        if let Some(step) = helper.step {
            helper.output.note_names(sink);
            let (output, signals) = helper.output.show(true, ending.is_failure(), sink);
            sink.observe(
                at,
                Observation::StepEnded(StepEnded {
                    output,
                    signals,
                    read_nothing,
                    ..StepEnded::new(step, ending)
                }),
                helper.plugin,
            );
            if let Some(plugin) = helper.plugin.filter(|_| ending.is_failure()) {
                sink.complaints.add(at, step, plugin, helper.output);
            }
        }
    }

    pub fn sweep(&mut self, now: Moment, is_followed: impl Fn(ProcessId) -> bool, sink: &mut Sink) {
        let gone =
            self.vanishing.confirm(self.running.keys().copied().filter(|id| !is_followed(*id)));
        gone.into_iter().for_each(|id| self.end(now, id, Ending::Unseen, false, sink));
        self.failed_execs.retain(|id, _| is_followed(*id));
        self.seal(|helper| now - helper.began >= SEAL_AFTER, sink);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_interpreter_is_not_among_its_arguments() {
        assert_eq!(
            arguments(b"/sbin/mkfs.x", b"/bin/sh\0-e\0/sbin/mkfs.x\0/dev/a\0", true),
            [b"/dev/a"]
        );
        assert_eq!(arguments(b"/sbin/mkfs.x", b"mkfs.x\0/dev/a\0", true), [b"/dev/a"]);
        assert!(arguments(b"/bin/x", b"", true).is_empty());
    }

    #[test]
    fn the_end_of_a_command_line_that_was_cut_is_dropped() {
        assert_eq!(arguments(b"/bin/x", b"x\0-p\0half-a-sec", false), [b"-p"]);
    }
}
