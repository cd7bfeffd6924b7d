//! All that is known of one operation, and the questions that causes share.

use std::time::Duration;

use crate::calls::attribution::Steps;
use crate::calls::operations::Operation;
use crate::calls::plugin_logs::OwnLine;
use crate::causes::prelude::*;
use crate::causes::shared::daemon::{daemon, has_unmounted};
use crate::csi::Request;
use crate::evidence::tools::Tool;
use crate::evidence::{Evidence, Severity, telling_line};
use crate::input::facts::{Block, Facts};
use crate::input::orchestrator::Orchestrator;
use crate::input::step::{Ending, KernelLine, Syscall};
use crate::input::workload::{Pod, PodVolume};
use crate::time::Moment;
use crate::volumes::mounts::{Mount, Mounts};
use crate::{paths, words};

const QUOTE_BYTES: usize = 320;

/// A plugin that logs why it fails answers within this.
const LAST_WORDS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Case<'a> {
    pub operation: &'a Operation,
    pub request: &'a Request,
    /// What is known of the path, if the operation has succeeded.
    pub mount: Option<&'a Mount>,
    /// The same for the request's staging path.
    pub staged: Option<&'a Mount>,
    /// And of all the others.
    pub mounts: &'a Mounts,
    /// What Kubernetes knows of the volume. It is looked up only if mkfs has run.
    pub claim: Option<(&'a Pod, &'a PodVolume)>,
    /// The most that the volume's filesystem can have, where that is known.
    pub filesystem_bytes: Option<u64>,
    /// The operation's end, or the present.
    pub now: Moment,
    pub stall_after: Duration,
    /// Records were lost, so a step that is not here may still have run.
    pub incomplete: bool,
    /// The attempt before it gave the same error, and no step was at fault then.
    pub repeats_last_error: bool,
    /// Of the attempt before it.
    pub earlier_cause: Option<Cause>,
    pub steps: Steps<'a>,
    pub fault: Option<&'a Step>,
    /// Sets of steps that may be this operation's or another call's.
    pub unplaced: Vec<Steps<'a>>,
    /// How many calls may be waiting for those of them that still run.
    pub waiting_calls: usize,
    pub lines: Vec<&'a KernelLine>,
    pub logs: Vec<OwnLine<'a>>,
    pub facts: &'a Facts,
}

impl<'a> Case<'a> {
    pub fn assuming(&self, steps: &Steps<'a>) -> Self {
        let steps: Steps = self.steps.iter().chain(steps.iter()).collect();
        let fault = steps.fault(self.operation.kind.unmounts(), self.error());
        Self {
            steps,
            fault,
            unplaced: Vec::new(),
            lines: self.lines.clone(),
            logs: self.logs.clone(),
            ..*self
        }
    }

    pub fn error(&self) -> &'a Evidence {
        &self.operation.error
    }

    /// The error as a sentence.
    pub fn quoted_error(&self) -> Option<String> {
        Some(&*self.error().text)
            .filter(|text| !text.is_empty())
            .map(|text| quote("The plugin said", text))
    }

    pub fn orchestrator(&self) -> &'static Orchestrator {
        self.operation.volume.orchestrator
    }

    /// Who did the work.
    pub fn actor(&self) -> &'static str {
        if self.operation.method().is_some() { "the plugin" } else { "kubelet" }
    }

    /// The call's method, for a summary.
    pub fn method(&self) -> String {
        self.operation.method().map_or_else(|| "the call".to_owned(), ToString::to_string)
    }

    /// There is a fault, and it is surely this call's.
    pub fn is_sure(&self) -> bool {
        self.fault.is_some_and(Step::is_surely_the_calls)
    }

    /// The fault, if it is a syscall.
    pub fn failed_syscall(&self) -> Option<(&'a Syscall, Errno)> {
        self.fault?.syscall().zip(self.fault?.errno())
    }

    pub fn failed_with(&self, errnos: &[Errno]) -> bool {
        self.failed_syscall().is_some_and(|(_, errno)| errnos.contains(&errno))
    }

    pub fn mount_failed(&self) -> bool {
        self.fault.is_some_and(Step::mounts)
    }

    /// The fault and the steps around it, innermost first.
    pub fn around_fault(&self) -> impl Iterator<Item = &'a Step> + use<'a, '_> {
        self.fault.into_iter().flat_map(|fault| self.steps.group(fault).rev())
    }

    pub fn failed_tool(&self, role: Role) -> Option<&'a Step> {
        self.around_fault().find(|step| step.is(role) && step.failed())
    }

    /// The steps that may have said why: those around the fault, or else those that the call waits
    /// for. What went well has other things to say.
    pub fn complaints(&self) -> impl Iterator<Item = &'a Step> + use<'a, '_> {
        let is_talking = |step: &&Step| {
            step.is(Role::Connect) || step.is(Role::Mount) || step.syscall().is_some()
        };
        let waited_for = || daemon(self).or_else(|| self.stuck_step().filter(is_talking));
        let around = self
            .fault
            .or_else(waited_for)
            .into_iter()
            .flat_map(|step| self.steps.group(step).rev());
        // s3fs exits with 0 when it gives up.
        let has_given_up = |step: &Step| {
            daemon(self).is_some_and(|daemon| daemon.id == step.id && has_unmounted(self, daemon))
        };
        around.filter(move |step| !step.succeeded() || has_given_up(step))
    }

    /// If a step around the fault printed the sign, a sentence that quotes it.
    pub fn printed(&self, sign: Sign) -> Option<String> {
        let by_code =
            |step: &Step| step.exit_code().and_then(|code| Tool::of(step.name()).sign(code));
        let step =
            self.complaints().find(|step| step.output.has(sign) || by_code(step) == Some(sign))?;
        Some(printed_by(step, step.output.line_with(sign)).unwrap_or_default())
    }

    /// The same for the kernel's log.
    pub fn logged(&self, sign: Sign) -> Option<String> {
        self.lines.iter().find(|line| line.evidence.has(sign)).map(|line| logged(line))
    }

    /// The same for the plugin's error.
    pub fn replied(&self, sign: Sign) -> Option<String> {
        let line = Some(self.error()).filter(|error| error.has(sign))?.line_with(sign);
        Some(line.map(|line| quote("The plugin said", line)).unwrap_or_default())
    }

    pub fn shown(&self, sign: Sign) -> Option<String> {
        self.logged(sign).or_else(|| self.printed(sign))
    }

    /// The last complaint in the plugin's log, unless the plugin went on after it or its error has
    /// a reason of its own.
    pub fn last_logged(&self) -> Option<&'a Evidence> {
        let least = if self.operation.is_active() { Severity::Warning } else { Severity::Error };
        let is_reason = |logged: &&OwnLine| {
            let went_on = self.steps.iter().any(|step| {
                step.began > logged.line.at
                    && !(step.is(Role::Query) || step.is(Role::CleanUp) || step.unmounts())
            });
            let is_background = logged.is_by_timing && self.now - logged.line.at > LAST_WORDS;
            logged.line.severity >= least && !went_on && !is_background
        };
        // A gRPC server logs the error itself last.
        let latest =
            self.logs.iter().rev().filter(is_reason).take(2).map(|logged| &logged.line.evidence);
        let repeats_error = |line: &Evidence| {
            !self.error().text.is_empty() && line.text.contains(&*self.error().text)
        };
        let best = latest.min_by_key(|line| (line.signs().next().is_none(), repeats_error(line)));
        best.filter(|line| {
            self.error().signs().next().is_none()
                && (!line.signals.is_empty() || !repeats_error(line))
        })
    }

    /// If the plugin's error or its log has the sign, a sentence that quotes it.
    pub fn told(&self, sign: Sign) -> Option<String> {
        self.replied(sign).or_else(|| {
            let line = self.last_logged().filter(|line| line.has(sign))?.line_with(sign);
            let sentences = line
                .map(|line| quote("The plugin logged", line))
                .into_iter()
                .chain(self.quoted_error());
            Some(sentences.collect::<Vec<_>>().join(" "))
        })
    }

    /// The same for any of them.
    pub fn said(&self, sign: Sign) -> Option<String> {
        self.printed(sign)
            .filter(|sentence| !sentence.is_empty())
            .or_else(|| self.shown(sign))
            .or_else(|| self.told(sign))
    }

    /// What the lines with this sign are about. The plugin's log is left out, as tenants may not see it.
    pub fn about(&self, sign: Sign) -> impl Iterator<Item = &'a str> + use<'a, '_> {
        let logged = self.lines.iter().map(|line| &line.evidence);
        let all = self.complaints().map(|step| &step.output).chain(logged).chain([self.error()]);
        all.flat_map(move |evidence| evidence.about(sign))
    }

    /// The fault is a syscall that is surely this call's, and the kernel's own words agree.
    pub fn is_attested(&self, sign: Sign) -> bool {
        let in_context = self.fault.is_some_and(|fault| fault.output.has(sign));
        self.is_sure()
            && self.failed_syscall().is_some()
            && (in_context || self.logged(sign).is_some())
    }

    /// The plugin's error gives a reason that has nothing to do with what is on the device.
    pub fn error_points_elsewhere(&self) -> bool {
        use Sign::*;
        let elsewhere = [
            NoSpace,
            Denied,
            NotPermitted,
            Unauthorized,
            Unreachable,
            Untrusted,
            BackendFailure,
            UsedUp,
            ServiceDown,
            NoSuchModule,
            KeyRejected,
            DeadMount,
            LockedElsewhere,
            NoSuchProgram,
            NoSuchVolume,
        ];
        self.error().signs().any(|sign| elsewhere.contains(&sign))
    }

    /// Whether a step has run for long enough to be what a hang is about. A plugin that polls has
    /// a young step running at any moment.
    pub fn is_slow(&self, step: &Step) -> bool {
        step.took(self.now) >= ((self.now - self.operation.began) / 4).min(Duration::from_secs(1))
    }

    /// The step that holds the operation up. One that was killed for being slow still counts.
    pub fn stuck_step(&self) -> Option<&'a Step> {
        let wait = |step: &Step| self.facts.waits.iter().find(|wait| wait.step == step.id);
        let was_cut_short = |step: &&Step| {
            let was_stopped = matches!(step.ending(), Some(Ending::Killed(_)))
                || step.errno() == Some(Errno::EINTR);
            let was_given_up = self.operation.abandoned.is_some_and(|at| step.end() >= Some(at))
                || step.took(self.now) >= self.stall_after;
            was_stopped && was_given_up && self.steps.ends_with(step)
        };
        // After a loss, a step whose process a look did not find has ended unseen.
        let is_alive = |step: &&Step| {
            !self.incomplete || self.facts.for_caller.is_none() || wait(step).is_some()
        };
        let rank = |step: &&Step| {
            let reads_pipe = wait(step)
                .is_some_and(|wait| wait.stack.iter().any(|name| name.contains("pipe_read")));
            let is_parent = self.steps.blocking().any(|other| other.parent == Some(step.id));
            let is_known = !step.is(Role::Other) && !step.is(Role::Wrapper);
            (step.syscall().is_some(), step.group, is_known, !is_parent, !reads_pipe, step.id)
        };
        let stuck =
            self.steps.blocking().filter(is_alive).chain(self.steps.iter().filter(was_cut_short));
        stuck.filter(|step| self.is_slow(step)).max_by_key(rank)
    }

    /// The devices that the error or the request names.
    pub fn named_devices(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let requested = self.request.clues.iter().map(|clue| &**clue);
        self.error().devices().chain(requested.filter(|path| paths::is_device(path)))
    }

    /// The device that the fault, or else the last step, or else the request is about.
    pub fn device_path(&self) -> Option<&'a str> {
        let of_fault = self.fault.into_iter().flat_map(|fault| self.steps.group(fault));
        let mounted = self.facts.for_caller.iter().chain(&self.facts.for_plugin).flatten();
        let mounted = mounted.chain(self.mount.and_then(|mount| mount.seen.as_ref()));
        let mut all = of_fault
            .flat_map(|step| step.action.devices())
            .chain(self.steps.devices().map(|(path, _)| path))
            .chain(mounted.map(|mount| &*mount.device).filter(|device| !device.is_empty()))
            .chain(self.named_devices());
        // A controller's devices are another node's.
        all.next().filter(|_| !self.operation.kind.is_controllers())
    }

    /// The failed helper, if it was given an empty argument where its device should be.
    pub fn step_without_device(&self) -> Option<&'a Step> {
        let lacks_it = |step: &&Step| {
            let mut args = step.action.args().iter().rev();
            let device = match step.role {
                Some(Role::Probe | Role::Format | Role::Check) => args.next(),
                Some(Role::Mount) => args.nth(1),
                _ => None,
            };
            device.is_some_and(|path| path.is_empty())
        };
        self.around_fault().find(lacks_it).filter(|_| self.device_path().is_none())
    }

    /// The plugin had a LUN or a session by which to look for the device.
    pub fn has_lead_to_device(&self) -> bool {
        self.request.lun.is_some() || self.steps.iter().any(|step| step.is(Role::Connect))
    }

    pub fn block(&self) -> Option<&'a Block> {
        self.facts.device(self.device_path()?)?.block.as_ref()
    }

    /// For a summary: the path that was used, and the device behind it.
    pub fn device(&self) -> String {
        match self.device_path().map(|path| (path, self.facts.real_path(path))) {
            Some((path, real)) if real != path => format!("{path} ({real})"),
            Some((_, real)) => real,
            None => "the volume's device".to_owned(),
        }
    }

    /// For a command on the node. A link by id or name still fits when the kernel's name is reused.
    pub fn device_argument(&self) -> Argument {
        let path = self.device_path().unwrap_or_default();
        let is_lasting =
            ["/dev/disk/by-id/", "/dev/mapper/"].iter().any(|dir| path.starts_with(dir));
        argument(&if is_lasting { path.to_owned() } else { self.facts.real_path(path) }, "DEVICE")
    }

    pub fn path_argument(&self) -> Argument {
        argument(self.path(), "MOUNT_POINT")
    }

    /// The type that was mounted, or else asked for.
    pub fn fs_type(&self) -> &'a str {
        let of_volume = |step: &&Step| step.mounts() && !self.steps.mounts_no_volume(step);
        let others = self.steps.iter().rev().filter(of_volume);
        let tried = self.fault.into_iter().chain(others).filter_map(Step::syscall);
        let mut all = tried.map(|syscall| &*syscall.fstype).chain([&*self.request.fs_type]);
        all.find(|name| !name.is_empty()).unwrap_or_default()
    }

    /// The path in the caller's terms.
    pub fn path(&self) -> &'a str {
        if self.facts.host_path.is_empty() { &self.request.path } else { &self.facts.host_path }
    }

    /// The most telling line that the fault left, as a sentence.
    pub fn telling_line(&self) -> Option<String> {
        let printed =
            self.complaints().find_map(|step| printed_by(step, telling_line(&step.output.text)));
        let has_sign = |line: &&&KernelLine| line.evidence.signs().next().is_some();
        let line = match self.failed_syscall() {
            // mount(8) prints the same guesses for every refusal, and the kernel logs the reason.
            Some(_) if self.mount_failed() => {
                self.lines.iter().find(has_sign).or(self.lines.last())
            }
            _ => self.lines.iter().find(has_sign).filter(|_| printed.is_none()),
        };
        line.map(|line| logged(line)).or(printed)
    }
}

pub fn quote(lead: &str, text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    format!("{lead}: \"{}\".", words::clip(&text, QUOTE_BYTES))
}

pub fn logged(line: &KernelLine) -> String {
    quote("The kernel logged", &line.evidence.text)
}

pub fn printed_by(step: &Step, line: Option<&str>) -> Option<String> {
    let speaker = if step.syscall().is_some() { "The kernel" } else { step.name() };
    Some(quote(&format!("{speaker} said"), line?))
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
