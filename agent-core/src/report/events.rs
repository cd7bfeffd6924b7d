//! Operations, calls and steps as the API shows them.

use prost::Message;

use crate::api;
use crate::calls::operations::{Call, Operation, Source};
use crate::causes::{Case, waiting_on};
use crate::csi::OperationKind;
use crate::csi::Outcome;
use crate::evidence::Severity;
use crate::input::step::{Action, Effect, Step};
use crate::time::{Calendar, Moment, format_duration, seconds};
use crate::volumes::health::Trouble;
use crate::words::clip;

/// Container runtimes split a log line at 16 KiB, and JSON's names and escapes need room too.
const MAX_EVENT_BYTES: usize = 10 << 10;
const MAX_STEPS: usize = 32;
const MAX_FIELD_BYTES: usize = 1024;
const MAX_ARGUMENTS_BYTES: usize = 2048;

pub fn step(step: &Step, began: Moment, now: Moment) -> api::Step {
    let ending = step.ending();
    let common = api::Step {
        at: Some(seconds(step.began - began)),
        seconds: Some(seconds(step.took(now))),
        exit_code: step.exit_code(),
        signal: ending.and_then(|ending| ending.signal_name()).unwrap_or_default(),
        errno: ending.and_then(|ending| ending.errno_name()).unwrap_or_default(),
        output: step.output.text.to_string(),
        running: ending.is_none(),
        link: if step.link.is_none() { "timing".to_owned() } else { String::new() },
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
    let decisive = case.fault.or(case.stuck_step()).map(|step| step.group);
    let of_steps = case.steps.iter().filter(is_shown).map(|own| {
        let stack = case
            .facts
            .waits
            .iter()
            .find(|wait| wait.step == own.id && own.ended.is_none())
            .map(|wait| wait.stack.clone());
        let shown = api::Step {
            waiting_on: waiting_on(case, own).unwrap_or_default(),
            stack: stack.unwrap_or_default(),
            ..step(own, case.operation.began, now)
        };
        (u8::from(!own.succeeded()) + 2 * u8::from(decisive == Some(own.group)), shown)
    });
    let of_lines = case.lines.iter().map(|line| {
        let at = Some(seconds(line.at.min(case.now) - case.operation.began));
        (
            1,
            api::Step {
                r#type: "kernel_log".to_owned(),
                at,
                text: line.evidence.text.to_string(),
                ..api::Step::default()
            },
        )
    });
    let of_log = case.logs.iter().filter(|own| !own.line.evidence.text.is_empty()).map(|own| {
        let shown = api::Step {
            r#type: "plugin_log".to_owned(),
            at: Some(seconds(own.line.at - case.operation.began)),
            text: own.line.evidence.text.to_string(),
            link: if own.is_by_timing { "timing".to_owned() } else { String::new() },
            ..api::Step::default()
        };
        (u8::from(own.line.severity > Severity::Info), shown)
    });
    let mut all: Vec<_> = of_steps.chain(of_lines).chain(of_log).collect();
    all.sort_by(|(_, a), (_, b)| a.at.partial_cmp(&b.at).unwrap_or(std::cmp::Ordering::Equal));
    all
}

/// Leaves out those that matter least, from the middle, until the event is within its bounds.
pub fn add_steps(event: &mut api::Event, case: &Case, now: Moment) {
    let mut steps = steps(case, now);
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

fn reply(outcome: Option<&Outcome>) -> api::Call {
    let code = outcome.and_then(Outcome::code).map(|code| code.to_string()).unwrap_or_default();
    let message = match outcome {
        Some(Outcome::Replied { message, .. }) => message.to_string(),
        _ => String::new(),
    };
    api::Call { code, message, ..api::Call::default() }
}

pub fn call(call: &Call, now: Option<Moment>, outcome: Option<&Outcome>) -> api::Call {
    api::Call {
        method: call.method.to_string(),
        path: call.request.path.clone(),
        seconds: now.map(|now| seconds(now - call.began)),
        inferred: call.is_inferred,
        ..reply(outcome)
    }
}

pub fn call_of(operation: &Operation, now: Moment) -> Option<api::Call> {
    let Source::Call { method, is_inferred, .. } = &operation.source else { return None };
    Some(api::Call {
        method: method.to_string(),
        path: clip(&operation.request.path, MAX_FIELD_BYTES),
        seconds: Some(seconds(
            operation.ended().or(operation.abandoned).unwrap_or(now) - operation.began,
        )),
        inferred: *is_inferred,
        ..reply(operation.outcome.as_ref())
    })
}

/// Fills a blank event with where an operation's time went.
pub fn healthy(blank: api::Event, case: &Case, calendar: &Calendar) -> api::Event {
    let (operation, now) = (case.operation, case.now);
    let slowest =
        case.steps.iter().filter(|step| step.ended.is_some()).max_by_key(|step| step.took(now));
    let share = slowest
        .map(|step| format!(", {} of it in {}", format_duration(step.took(now)), step.name()));
    let mut event = api::Event {
        time: calendar.date(now),
        operation: operation.kind.to_string(),
        since: calendar.date(operation.began),
        summary: format!(
            "{} took {}{}.",
            case.method(),
            format_duration(now - operation.began),
            share.unwrap_or_default()
        ),
        call: call_of(operation, now),
        ..blank
    };
    add_steps(&mut event, case, now);
    event
}

/// The kernel's lines about a mounted volume, timed from the first.
pub fn troubles(troubles: &[&Trouble]) -> Vec<api::Step> {
    let began = troubles.first().map(|own| own.first.at).unwrap_or_default();
    let step = |own: &&Trouble| {
        let more = (own.count > 1).then(|| format!(" (and {} more like it)", own.count - 1));
        api::Step {
            r#type: "kernel_log".to_owned(),
            at: Some(seconds(own.first.at - began)),
            text: format!("{}{}", own.first.evidence.text, more.unwrap_or_default()),
            ..api::Step::default()
        }
    };
    // One line can show two kinds of trouble.
    let mut lines = troubles.to_vec();
    lines.dedup_by_key(|own| &own.first.evidence.text);
    lines.iter().take(MAX_STEPS / 2).map(step).collect()
}

/// Fills a blank event that has the volume's names, as far as they are known, with a run of mkfs.
pub fn format(blank: api::Event, mkfs: &Step, calendar: &Calendar) -> api::Event {
    let (names, end) = (blank.volume.clone().unwrap_or_default(), mkfs.end().unwrap_or(mkfs.began));
    let (driver, program) = (&names.driver, mkfs.name());
    let device = if names.device.is_empty() { "a device" } else { &names.device };
    let what = match mkfs.ending() {
        Some(ending) => format!("ran {program} on {device}, which {}", ending.describe()),
        None => format!("started {program} on {device}, and the agent has not seen it end"),
    };
    let doubt = if names.id.is_empty() { " Which volume that was is not known." } else { "" };
    api::Event {
        time: calendar.date(end),
        since: calendar.date(mkfs.began),
        operation: OperationKind::Format.to_string(),
        summary: format!("The plugin of {driver} {what}.{doubt}"),
        steps: vec![api::Step { link: String::new(), ..step(mkfs, mkfs.began, end) }],
        ..blank
    }
}
