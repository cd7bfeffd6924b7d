//! Runs an engine on a recording.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use crate::api;
use crate::engine::Engine;
use crate::input::observation::{Settings, Stamped};
use crate::input::recording::{FORMAT, Header, MAGIC};
use crate::output::Output;
use crate::time::Moment;

const MAX_LINE_BYTES: u64 = 4 << 20;
/// No machine is up for this long, and no threshold is this high.
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is empty")]
    Empty,
    #[error(
        "it is not a mountscope recording (those are made with `mountscope run --record`; for event lines use `explain --from`)"
    )]
    Foreign,
    #[error(
        "it is in format {0}, and this mountscope reads up to format {FORMAT}: use a later release"
    )]
    TooNew(u64),
    #[error("line {0} has a time or a duration of over a century, so it is damaged")]
    OutOfRange(usize),
    #[error("it is cut off in line {0}; all before that was read")]
    CutOff(usize),
    #[error(
        "line {0} is damaged ({1}) and was skipped, so later events may differ from the live run's"
    )]
    Damaged(usize, serde_json::Error),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

/// Gives the events of all that can be read, and then the first fault.
pub fn replay(from: impl BufRead, mut take: impl FnMut(api::Event)) -> Result<(), Fault> {
    let of_events = |output| {
        if let Output::Event { event, .. } = output {
            take(*event);
        }
    };
    replay_with(from, Engine::new, of_events)
}

/// The same with every output, of the engine that `start` makes for each run.
pub fn replay_with(
    mut from: impl BufRead,
    start: impl Fn(Settings) -> Engine,
    mut take: impl FnMut(Output),
) -> Result<(), Fault> {
    let (mut line, mut fault, mut engine) = (Vec::new(), None, None::<Engine>);
    // `None` ends the run.
    let mut pass_on = |engine: &mut Option<Engine>, next: Option<Stamped>| {
        let Some(engine) = engine else { return };
        match next {
            Some(observation) => engine.handle(observation),
            None => engine.stop(),
        }
        engine.outputs().into_iter().for_each(&mut take);
    };
    let mut is_empty = true;
    for number in 1.. {
        line.clear();
        if from.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        // Editors add a byte order mark, and blank lines.
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if text.is_empty() {
            continue;
        }
        let is_first = std::mem::take(&mut is_empty);
        let read = match text.strip_prefix(MAGIC) {
            Some(rest) => {
                let digits = rest.trim_ascii().split(|byte| !byte.is_ascii_digit()).next();
                let format = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
                if let Some(format) = format.filter(|format| *format > u64::from(FORMAT)) {
                    return Err(Fault::TooNew(format));
                }
                let header = serde_json::from_slice::<Header>(text);
                let settings = header.as_ref().map(|header| &header.settings);
                if settings
                    .is_ok_and(|settings| settings.stall_after.max(settings.daemon_grace) > CENTURY)
                {
                    return Err(Fault::OutOfRange(number));
                }
                header.map(|header| {
                    pass_on(&mut engine, None);
                    engine = Some(start(header.settings));
                })
            }
            None if is_first && !MAGIC.starts_with(text) => return Err(Fault::Foreign),
            None => match serde_json::from_slice::<Stamped>(text) {
                Ok(next) if next.at - Moment::default() > CENTURY => {
                    return Err(Fault::OutOfRange(number));
                }
                read => read.map(|next| pass_on(&mut engine, Some(next))),
            },
        };
        fault = fault.or(read.err().map(|error| match error.is_eof() && !line.ends_with(b"\n") {
            true => Fault::CutOff(number),
            false => Fault::Damaged(number, error),
        }));
    }
    pass_on(&mut engine, None);
    fault.or(is_empty.then_some(Fault::Empty)).map_or(Ok(()), Err)
}
