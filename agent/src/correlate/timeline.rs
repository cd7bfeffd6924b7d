//! Works and their steps, as the outside sees them.

use std::time::{Duration, UNIX_EPOCH};

use prost::Message;

use super::Engine;
use super::calls::Call;
use super::work::Work;
use crate::api;
use crate::diagnose::{Case, State, Step, Verdict};
use crate::model::csi::{Outcome, Request};
use crate::model::facts::Facts;
use crate::model::layout;
use crate::model::step::{Action, Effect};
use crate::model::time::{Moment, Since, nanos, seconds, spoken};
use crate::model::words::clip;

pub const SCHEMA: u32 = 1;
/// Container runtimes split a log line at 16 KiB, and JSON's names and escapes need room too.
const MAX_EVENT_BYTES: usize = 10 << 10;
const MAX_STEPS: usize = 32;
const MAX_FIELD_BYTES: usize = 1024;
const MAX_ARGUMENTS_BYTES: usize = 2048;
const MAX_SUMMARY_BYTES: usize = 1536;

/// Turns monotonic time into dates.
#[derive(Default)]
pub struct Calendar {
    at: Moment,
    unix_nanos: u64,
}

impl Calendar {
    pub fn new(at: Moment, unix_nanos: u64) -> Self {
        Self { at, unix_nanos }
    }

    pub fn date(&self, since: impl Into<Since>) -> String {
        let Since { at: moment, before } = since.into();
        let unix_nanos = self
            .unix_nanos
            .saturating_add(nanos(moment - self.at))
            .saturating_sub(nanos(self.at - moment))
            .saturating_sub(nanos(before));
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_nanos)).to_string()
    }
}

fn step(step: &Step, began: Moment, now: Moment) -> api::Step {
    let ending = step.ending();
    let common = api::Step {
        at: Some(seconds(step.began - began)),
        seconds: Some(seconds(step.took(now))),
        exit_code: step.exit_code(),
        signal: ending.and_then(|ending| ending.signal_name()).unwrap_or_default(),
        errno: ending.and_then(|ending| ending.errno_name()).unwrap_or_default(),
        output: step.output.to_string(),
        running: ending.is_none(),
        link: if step.by_timing { "timing".to_owned() } else { String::new() },
        ..api::Step::default()
    };
    let field = |text: &str| clip(text, MAX_FIELD_BYTES);
    match &step.action {
        Action::Exec { program, args } => {
            let mut room = MAX_ARGUMENTS_BYTES;
            let fitting = args.iter().map(|arg| field(arg)).take_while(|arg| {
                room.checked_sub(arg.len() + 4).map(|left| room = left).is_some()
            });
            let mut shown: Vec<String> = fitting.collect();
            shown.extend((shown.len() < args.len()).then(|| "…".to_owned()));
            api::Step {
                r#type: "exec".to_owned(),
                program: program.to_string(),
                args: shown,
                ..common
            }
        }
        Action::Syscall(syscall) => api::Step {
            r#type: "syscall".to_owned(),
            name: syscall.name.clone(),
            source: field(&syscall.source),
            target: field(&syscall.target),
            fstype: clip(&syscall.fstype, 64),
            options: field(&syscall.options),
            ..common
        },
    }
}

/// Each with how much it matters.
fn steps(case: &Case, now: Moment) -> Vec<(u8, api::Step)> {
    // The step that creates the filesystem shows all its options.
    let is_shown = |own: &&Step| {
        !(own.succeeded()
            && own.syscall().is_some_and(|syscall| syscall.effect == Effect::SetOption))
    };
    let decisive = case.fault().or(case.stuck_step()).map(|step| step.family);
    let of_steps = case.trail.steps().filter(is_shown).map(|own| {
        let stack = case
            .facts
            .waits
            .iter()
            .find(|wait| wait.step == own.id && own.ended.is_none())
            .map(|wait| wait.stack.clone());
        let shown = api::Step {
            waiting_on: case.waiting_on(own).unwrap_or_default(),
            stack: stack.unwrap_or_default(),
            ..step(own, case.began, now)
        };
        (u8::from(!own.succeeded()) + 2 * u8::from(decisive == Some(own.family)), shown)
    });
    let of_lines = case.lines.iter().map(|line| {
        let at = Some(seconds(line.at.min(case.now) - case.began));
        (
            1,
            api::Step {
                r#type: "kernel_log".to_owned(),
                at,
                text: line.text.to_string(),
                ..api::Step::default()
            },
        )
    });
    let mut all: Vec<_> = of_steps.chain(of_lines).collect();
    all.sort_by(|(_, a), (_, b)| a.at.partial_cmp(&b.at).unwrap_or(std::cmp::Ordering::Equal));
    all
}

/// Leaves out the steps that matter least, from the middle, until the event is within its bounds.
fn fit(event: &mut api::Event, mut steps: Vec<(u8, api::Step)>) {
    let mut bytes =
        event.encoded_len() + steps.iter().map(|(_, step)| step.encoded_len()).sum::<usize>();
    while steps.len() > MAX_STEPS || bytes > MAX_EVENT_BYTES {
        let least = (0..steps.len()).min_by_key(|at| (steps[*at].0, at.abs_diff(steps.len() / 2)));
        let Some(least) = least else { break };
        bytes -= steps.remove(least).1.encoded_len();
        event.steps_omitted += 1;
    }
    event.steps = steps.into_iter().map(|(_, step)| step).collect();
}

impl Engine {
    pub(super) fn volume(&self, driver: &str, request: &Request) -> api::Volume {
        let kubelets = layout::parse(&request.path).unwrap_or_default();
        let nomads = layout::nomad(&request.path).unwrap_or_default();
        let staged = layout::nomad(&request.staging).unwrap_or_default();
        let namespace = [&request.namespace, nomads.namespace, staged.namespace]
            .into_iter()
            .find(|name| !name.is_empty());
        let mut volume = api::Volume {
            id: request.volume_id.clone(),
            pvc: request.claim.clone(),
            driver: driver.to_owned(),
            pv: kubelets.name.to_owned(),
            namespace: namespace.unwrap_or_default().to_owned(),
            pod: request.pod.clone(),
            pod_uid: kubelets.pod_uid.to_owned(),
            nomad_volume: nomads.volume.to_owned(),
            allocation: nomads.allocation.to_owned(),
            ..api::Volume::default()
        };
        self.pods.name(&mut volume);
        volume
    }

    pub(super) fn volume_of(&self, work: &Work) -> api::Volume {
        let driver =
            self.plugins.get(work.plugin).map_or(work.driver.clone(), |plugin| plugin.best_name());
        let mut volume =
            api::Volume { device: work.device.clone(), ..self.volume(&driver, &work.request) };
        volume.allocation += &work.allocation;
        if work.is_nomads && volume.namespace.is_empty() {
            // Only a staging path has the namespace.
            let stages = self
                .works
                .settled()
                .chain(self.works.recent())
                .filter(|other| other.request.volume_id == volume.id);
            let mut paths = stages.filter_map(|other| layout::nomad(&other.request.path));
            volume.namespace = paths
                .find(|path| !path.namespace.is_empty())
                .unwrap_or_default()
                .namespace
                .to_owned();
        }
        volume
    }

    pub(super) fn call_of(&self, work: &Work) -> Option<api::Call> {
        (!work.method.is_empty()).then(|| api::Call {
            method: work.method.clone(),
            code: work
                .outcome
                .as_ref()
                .and_then(Outcome::code)
                .map(|code| code.to_string())
                .unwrap_or_default(),
            message: work.outcome.as_ref().map_or("", Outcome::message).to_owned(),
            path: clip(&work.request.path, MAX_FIELD_BYTES),
            seconds: Some(seconds(work.ended.or(work.abandoned).unwrap_or(self.now) - work.began)),
            inferred: work.is_inferred,
        })
    }

    pub(super) fn blank_event(&self, kind: &str, volume: api::Volume) -> api::Event {
        let (time, node) = (self.calendar.date(self.now), self.settings.node.clone());
        api::Event {
            schema: SCHEMA,
            time,
            node,
            kind: kind.to_owned(),
            volume: Some(volume),
            ..api::Event::default()
        }
    }

    pub(super) fn verdict_event(&self, volume: api::Volume, verdict: &Verdict) -> api::Event {
        let summary = format!("{} {}", verdict.finding.summary, verdict.finding.detail);
        api::Event {
            cause: verdict.cause.to_owned(),
            summary: clip(summary.trim_end(), MAX_SUMMARY_BYTES),
            advice: clip(&verdict.finding.advice, MAX_SUMMARY_BYTES),
            ..self.blank_event(verdict.kind.name(), volume)
        }
    }

    pub(super) fn event(&self, work: &Work, case: &Case, verdict: &Verdict) -> api::Event {
        let mut volume = self.volume_of(work);
        if volume.pv.is_empty() {
            // A staging path does not name the PV, but the paths of the volume's pods do.
            let published = self
                .works
                .settled()
                .filter(|other| other.request.volume_id == work.request.volume_id);
            let mut names = published
                .filter_map(|other| layout::parse(&other.request.path))
                .map(|path| path.name);
            volume.pv = names
                .find(|name| !name.is_empty() && !volume.id.is_empty())
                .unwrap_or_default()
                .to_owned();
        }
        let mut event = api::Event {
            call: self.call_of(work),
            incomplete: case.incomplete,
            ..self.verdict_event(volume, verdict)
        };
        fit(&mut event, steps(case, self.now));
        event
    }

    pub(super) fn healthy_event(&self, work: &Work, facts: &Facts) -> api::Event {
        let case = self.case(work, State::Succeeded, facts);
        let took = case.now - work.began;
        let slowest = case
            .trail
            .steps()
            .filter(|step| step.ended.is_some())
            .max_by_key(|step| step.took(case.now));
        let share = slowest
            .map(|step| format!(", {} of it in {}", spoken(step.took(case.now)), step.name()));
        let mut event = api::Event {
            time: self.calendar.date(case.now),
            operation: work.operation.name().to_owned(),
            since: self.calendar.date(work.began),
            summary: format!("{} took {}{}.", work.method, spoken(took), share.unwrap_or_default()),
            call: self.call_of(work),
            ..self.blank_event("healthy", self.volume_of(work))
        };
        fit(&mut event, steps(&case, case.now));
        event
    }

    pub(super) fn call_status(
        &self,
        call: &Call,
        end: Option<(Moment, &Outcome)>,
    ) -> (api::Volume, api::Call) {
        let driver = self
            .plugins
            .get(Some(call.plugin))
            .map(|plugin| plugin.best_name())
            .unwrap_or_default();
        let shown = api::Call {
            method: call.method.clone(),
            code: end
                .and_then(|(_, outcome)| outcome.code())
                .map(|code| code.to_string())
                .unwrap_or_default(),
            message: end.map_or("", |(_, outcome)| outcome.message()).to_owned(),
            path: call.request.path.clone(),
            seconds: end.map(|(at, _)| seconds(at - call.began)),
            inferred: call.is_inferred,
        };
        (self.volume(&driver, &call.request), shown)
    }

    pub(super) fn call_activity(
        &self,
        call: &Call,
        end: Option<(Moment, &Outcome)>,
    ) -> api::Activity {
        let (volume, shown) = self.call_status(call, end);
        api::Activity {
            time: self.calendar.date(self.now),
            volume: Some(volume),
            call: Some(shown),
            ..api::Activity::default()
        }
    }

    pub(super) fn step_activity(&self, own: &Step, work: Option<&Work>) -> api::Activity {
        let shown = api::Step {
            at: work.map(|work| seconds(own.began - work.began)),
            ..step(own, own.began, self.now)
        };
        let volume = work.map(|work| self.volume_of(work));
        api::Activity {
            time: self.calendar.date(self.now),
            volume,
            step: Some(shown),
            ..api::Activity::default()
        }
    }
}
