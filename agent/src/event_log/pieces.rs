//! Joins the lines that a container's runtime has split: CRI-O at 8 KiB, and containerd at 16 KiB.
//!
//! In the runtime's own file each piece is a line, marked with its stream. `kubectl logs` joins the
//! pieces itself, but takes no heed of the stream, so one stream's line can be inside the other's.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::mem::take;

use memchr::memchr_iter;
use serde::de::IgnoredAny;

use super::WINDOW;

const JSON_STARTS: [&[u8]; 2] = [br#"{"schema""#, br#"{"mountscope_journal""#];
const LEVELS: [&[u8]; 5] = [b"ERROR ", b" WARN ", b" INFO ", b"DEBUG ", b"TRACE "];
/// That of `2027-01-31T09:00:00.000000Z`, with which the agent's messages start.
const TIME_BYTES: usize = 27;
const SHORTEST_TIME_BYTES: usize = "2027-01-31T09:00:00Z".len();
/// Each costs a parse of the line.
const MAX_CANDIDATES: usize = 8;
const MAX_INTERRUPTIONS: usize = WINDOW / (8 << 10);

/// A line such as `2027-01-31T09:00:00.123Z stdout P text`.
struct Piece<'a> {
    stream: usize,
    is_partial: bool,
    text: &'a [u8],
}

impl<'a> Piece<'a> {
    fn of(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(4, |byte| *byte == b' ');
        // Not JSON that quotes such a line. grep may have put a file's name before the time.
        fields.next().filter(|time| time.len() >= SHORTEST_TIME_BYTES && !time.contains(&b'"'))?;
        let name = fields.next()?;
        let stream = [b"stdout", b"stderr"].iter().position(|stream| name == *stream)?;
        let is_partial = match fields.next()?.trim_ascii_end().split(|byte| *byte == b':').next()? {
            b"P" => true,
            b"F" => false,
            _ => return None,
        };
        Some(Self { stream, is_partial, text: fields.next().unwrap_or(b"\n") })
    }
}

fn starts_json(line: &[u8]) -> bool {
    JSON_STARTS.iter().any(|start| line.starts_with(start))
}

fn is_whole_json(line: &[u8]) -> bool {
    starts_json(line) && serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

fn is_message(line: &[u8]) -> bool {
    let Some((time, rest)) = line.split_at_checked(TIME_BYTES) else { return false };
    let level = rest.strip_prefix(b" ").unwrap_or_default();
    time[10] == b'T' && time.ends_with(b"Z") && LEVELS.iter().any(|name| level.starts_with(name))
}

/// Where another of the agent's lines begins in this one and runs to its end, at `from` or later.
fn interruption(line: &[u8], from: usize) -> Option<usize> {
    let objects = memchr_iter(b'{', line).filter(|at| *at >= from && starts_json(&line[*at..]));
    let object = objects.take(MAX_CANDIDATES).find(|at| is_whole_json(&line[*at..]));
    let mut times = memchr_iter(b'Z', line).filter_map(|end| (end + 1).checked_sub(TIME_BYTES));
    let message = times.find(|at| *at >= from && is_message(&line[*at..]));
    // A message can quote a tenant's text, so all that follows its start is part of it.
    object.into_iter().chain(message).min()
}

fn without_break(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Gives a line for each that it takes, which is empty while that waits for its rest.
#[derive(Default)]
pub struct Joiner {
    /// By stream.
    partial: [Vec<u8>; 2],
    /// The start of a line in which the other stream's began, and how often that has happened.
    interrupted: Vec<u8>,
    interruptions: usize,
}

impl Joiner {
    pub fn push(&mut self, line: &[u8], give: &mut impl FnMut(&[u8])) {
        let Some(Piece { stream, is_partial, text }) = Piece::of(line) else {
            return self.push_unmarked(line, give);
        };
        let start = &mut self.partial[stream];
        if is_partial && start.len() < WINDOW {
            start.extend(without_break(text));
            give(b"\n");
        } else {
            give(&[&take(start), text].concat());
        }
    }

    fn push_unmarked(&mut self, line: &[u8], give: &mut impl FnMut(&[u8])) {
        let is_waiting = !self.interrupted.is_empty();
        if (!is_waiting && !starts_json(line)) || is_message(line) || is_whole_json(line) {
            return give(line);
        }
        let is_too_long = self.interrupted.len() > WINDOW || self.interruptions > MAX_INTERRUPTIONS;
        if starts_json(line) || is_too_long {
            self.give_up(give);
        }
        let from = self.interrupted.len().max(1);
        let joined = [&take(&mut self.interrupted), line].concat();
        match interruption(&joined, from).filter(|_| !is_whole_json(&joined)) {
            Some(at) => {
                give(&joined[at..]);
                (self.interrupted, self.interruptions) =
                    (joined[..at].to_vec(), self.interruptions + 1);
            }
            None => {
                give(&joined);
                self.interruptions = 0;
            }
        }
    }

    fn give_up(&mut self, give: &mut impl FnMut(&[u8])) {
        self.interruptions = 0;
        give_unfinished(&mut self.interrupted, give);
    }

    /// Gives what is still waiting, so that it is found to be damaged.
    pub fn finish(&mut self, give: &mut impl FnMut(&[u8])) {
        self.give_up(give);
        self.partial.iter_mut().for_each(|start| give_unfinished(start, give));
    }
}

fn give_unfinished(start: &mut Vec<u8>, give: &mut impl FnMut(&[u8])) {
    if !start.is_empty() {
        start.push(b'\n');
        give(&take(start));
    }
}

/// Any input, with its lines joined. A longer line than any of the agent's passes in parts.
pub struct Joined<Source> {
    source: BufReader<Source>,
    joiner: Joiner,
    ready: Cursor<Vec<u8>>,
    /// How the source has ended, which is told after all that came before.
    end: Option<io::Result<usize>>,
}

impl<Source: Read> Joined<Source> {
    pub fn new(source: Source) -> Self {
        let (joiner, ready) = Default::default();
        Self { source: BufReader::new(source), joiner, ready, end: None }
    }

    fn refill(&mut self) {
        let (mut line, mut ready) = (Vec::new(), Vec::new());
        let read = self.source.by_ref().take(2 * WINDOW as u64).read_until(b'\n', &mut line);
        let mut give = |bytes: &[u8]| ready.extend_from_slice(bytes);
        if !line.is_empty() {
            self.joiner.push(&line, &mut give);
        }
        if !matches!(read, Ok(1..)) {
            self.joiner.finish(&mut give);
            self.end = Some(read);
        }
        self.ready = Cursor::new(ready);
    }
}

impl<Source: Read> Read for Joined<Source> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            if let Some(end) = &mut self.end {
                return std::mem::replace(end, Ok(0));
            }
            self.refill();
        }
        self.ready.read(buffer)
    }
}
