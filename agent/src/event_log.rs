//! Finds events in whatever a log store or `kubectl logs` gives, in bounded memory.
//!
//! No store's format is known here. Any JSON object in the input is searched for events, also in
//! its strings, and one that is too large is searched piece by piece.

mod pieces;

use std::collections::BTreeSet;
use std::io::{self, Read};

use k8s_openapi::jiff::Timestamp;
use memchr::{memchr, memchr_iter, memmem};
use mountscope_core::api;
use mountscope_core::input::journal::{Entry, Line, Recording};
use mountscope_core::input::recording::MAGIC;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::pieces::Joined;
pub use self::pieces::Joiner;

/// More than any event takes, even indented or escaped.
const WINDOW: usize = 1 << 20;
const MAX_BARREN_BYTES: usize = 16 << 20;
/// Stores that take the event's `time` for their own keep it under one of these names.
const TIME_FIELDS: [&str; 3] = ["timestamp", "@timestamp", "time"];

pub enum Found {
    Event(Box<api::Event>),
    Recording(Recording),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is a recording")]
    Recording,
    #[error("it has {} MiB with neither a line break nor an event, so it is not a log", MAX_BARREN_BYTES >> 20)]
    NotALog,
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

#[derive(Default)]
pub struct Tally {
    pub lines: usize,
    pub events: usize,
    pub damaged: usize,
    pub first_damaged_line: usize,
    /// As by an archive that was not downloaded whole.
    pub cut_short: Option<io::Error>,
}

/// As events have it, so that times compare as text.
pub fn event_time(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// A log store may have rewritten a time in its own zone and precision.
fn in_utc(time: &str) -> Option<String> {
    time.parse().ok().map(event_time)
}

/// The braces of one text that are known to begin no object, each by the number of bytes from it
/// to the text's end. Parsing again from each brace of `{"a":{"a":…` would take quadratic time.
#[derive(Default)]
struct Unclosed(BTreeSet<usize>);

impl Unclosed {
    /// `parsed` is JSON up to where that failed. It begins `left` bytes before the text's end.
    fn note(&mut self, parsed: &[u8], left: usize) {
        let (mut open, mut in_string, mut bytes) = (Vec::new(), false, parsed.iter().enumerate());
        while let Some((at, byte)) = bytes.next() {
            match (byte, in_string) {
                (b'"', _) => in_string = !in_string,
                (b'\\', true) => _ = bytes.next(),
                (b'{', false) => open.push(at),
                (b'}', false) => _ = open.pop(),
                _ => {}
            }
        }
        // One that is near the end may have been cut by the window, and gets its own try.
        let certain = open.into_iter().filter(|at| (1..parsed.len() / 2).contains(at));
        self.0.extend(certain.map(|at| left - at));
    }
}

struct Scanner<Take> {
    take: Take,
    tally: Tally,
    /// Since the last line break or event.
    barren: usize,
}

impl<Take: FnMut(Found)> Scanner<Take> {
    fn event(&mut self, mut event: api::Event, stamp: Option<&str>) -> bool {
        let is_event = event.schema > 0 && !event.kind.is_empty();
        if is_event {
            event.time = in_utc(&event.time).or_else(|| in_utc(stamp?)).unwrap_or(event.time);
            event.since = in_utc(&event.since).unwrap_or(event.since);
            (self.tally.events, self.barren) = (self.tally.events + 1, 0);
            (self.take)(Found::Event(event.into()));
        }
        is_event
    }

    fn value(&mut self, value: &Value, stamp: Option<&str>) -> Result<(), Fault> {
        match value {
            Value::Object(fields) if fields.contains_key("mountscope_journal") => {
                match Line::deserialize(value).map(|line| line.entry) {
                    Ok(Entry::Recording(own)) => (self.take)(Found::Recording(own)),
                    Ok(entry) => _ = self.event(entry.event().cloned().unwrap_or_default(), None),
                    Err(_) => {}
                }
            }
            Value::Object(fields) => {
                let event =
                    fields.contains_key("schema").then(|| api::Event::deserialize(value).ok());
                if !event.flatten().is_some_and(|event| self.event(event, stamp)) {
                    let own = TIME_FIELDS.iter().find_map(|name| fields.get(*name)?.as_str());
                    fields.values().try_for_each(|inner| self.value(inner, own.or(stamp)))?;
                }
            }
            // journalctl gives a message that is not printable as an array of bytes.
            Value::Array(items) => match Vec::<u8>::deserialize(value) {
                Ok(bytes) => self.text(&bytes, stamp)?,
                Err(_) => items.iter().try_for_each(|inner| self.value(inner, stamp))?,
            },
            Value::String(text) => self.text(text.as_bytes(), stamp)?,
            _ => {}
        }
        Ok(())
    }

    fn text(&mut self, text: &[u8], stamp: Option<&str>) -> Result<(), Fault> {
        let (mut done, mut unclosed) = (0, Unclosed::default());
        while let Some(skipped) = memchr(b'{', &text[done..]) {
            done += skipped;
            done += self.json(&text[done..], stamp, &mut unclosed)?.unwrap_or(1);
        }
        Ok(())
    }

    /// Takes the JSON value that the text begins with, and returns its length.
    fn json(
        &mut self,
        rest: &[u8],
        stamp: Option<&str>,
        unclosed: &mut Unclosed,
    ) -> Result<Option<usize>, Fault> {
        let text = &rest[..rest.len().min(WINDOW)];
        if text.starts_with(MAGIC) {
            return Err(Fault::Recording);
        }
        let is_plain_event = text.starts_with(br#"{"schema""#);
        if unclosed.0.remove(&rest.len()) {
            self.note_damage(is_plain_event);
            return Ok(None);
        }
        if is_plain_event
            && let Ok((event, len)) = first::<api::Event>(text)
            && self.event(event, stamp)
        {
            return Ok(Some(len));
        }
        let len = match first(text) {
            Ok((IgnoredAny, len)) => len,
            Err(parsed) => {
                unclosed.note(&text[..parsed], rest.len());
                self.note_damage(is_plain_event);
                return Ok(None);
            }
        };
        let may_have_event = ["schema", "mountscope_journal", "115,99,104,101,109,97"]
            .iter()
            .any(|word| memmem::find(&text[..len], word.as_bytes()).is_some());
        if may_have_event && let Ok(value) = serde_json::from_slice(&text[..len]) {
            self.value(&value, stamp)?;
        }
        Ok(Some(len))
    }

    fn note_damage(&mut self, is_event: bool) {
        self.tally.damaged += usize::from(is_event);
        if is_event && self.tally.damaged == 1 {
            self.tally.first_damaged_line = self.tally.lines + 1;
        }
    }

    fn passed(&mut self, text: &[u8]) -> Result<(), Fault> {
        let breaks = memchr_iter(b'\n', text).count();
        self.tally.lines += breaks;
        self.barren = if breaks > 0 { 0 } else { self.barren + text.len() };
        if self.barren > MAX_BARREN_BYTES { Err(Fault::NotALog) } else { Ok(()) }
    }
}

/// The value that the text begins with and its length, or how far it could be parsed.
fn first<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<(T, usize), usize> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    match values.next().ok_or(0_usize)? {
        Ok(value) => Ok((value, values.byte_offset())),
        Err(error) => {
            let lines = memchr_iter(b'\n', text).take(error.line().saturating_sub(1));
            Err((lines.last().map_or(0, |end| end + 1) + error.column()).min(text.len()))
        }
    }
}

pub fn scan(from: impl Read, take: impl FnMut(Found)) -> Result<Tally, Fault> {
    let mut from = Joined::new(from);
    let mut scanner = Scanner { take, tally: Tally::default(), barren: 0 };
    let (mut buffer, mut is_last) = (Vec::new(), false);
    while !is_last {
        let wanted = WINDOW * 2 - buffer.len();
        let read = from.by_ref().take(wanted as u64).read_to_end(&mut buffer);
        is_last = read.as_ref().map_or(true, |len| *len < wanted);
        scanner.tally.cut_short = read.err();
        // Whatever begins before this has a whole window after it.
        let (end, mut done) = (if is_last { buffer.len() } else { WINDOW }, 0);
        let mut unclosed = Unclosed::default();
        while done < end {
            let Some(brace) = memchr(b'{', &buffer[done..end]).map(|at| done + at) else {
                // A quote before the next window's brace belongs to it.
                let end = (end - usize::from(!is_last)).max(done);
                scanner.passed(&buffer[done..end])?;
                done = end;
                break;
            };
            // An event that is a string in a wrapper too large to be parsed whole.
            let is_quoted = brace > done
                && buffer[brace - 1..].starts_with(br#""{\""#)
                && !buffer[..brace - 1].ends_with(b"\\");
            let start = brace - usize::from(is_quoted);
            scanner.passed(&buffer[done..start])?;
            done = scanner
                .json(&buffer[start..], None, &mut unclosed)?
                .map_or(brace + 1, |len| start + len);
            scanner.passed(&buffer[start..done])?;
        }
        buffer.drain(..done);
    }
    let Scanner { mut tally, barren, .. } = scanner;
    tally.lines += usize::from(barren > 0);
    match tally.cut_short.take_if(|_| tally.events == 0) {
        Some(error) => Err(error.into()),
        None => Ok(tally),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_event_of_a_wrapper_that_is_larger_than_the_window_is_found() {
        let event = json!({"schema": 1, "kind": "failed", "summary": "{ ".repeat(500)});
        for item in [event.clone(), json!(["1", event.to_string()])] {
            let whole = json!({"data": {"values": vec![item; 2500]}}).to_string();
            assert!(whole.len() > WINDOW * 2);
            assert_eq!(scan(whole.as_bytes(), drop).unwrap().events, 2500);
        }
    }

    /// In quadratic time this would take many minutes.
    #[test]
    fn events_are_found_among_unclosed_braces_and_quotes() {
        let event = r#"{"schema":1,"kind":"failed"}"#;
        for opening in
            [r#"{"a":"#, "{\"a\":\n[", r#"{"schema":1,"a":"#, r#"{\""#, r#"{":":"{","a":"#]
        {
            let run = opening.repeat(200_000 / opening.len());
            let log = format!(
                "{run}{event},\"b\":{run}\n{event}\n{}\n",
                json!({"log": run.clone() + event})
            );
            assert_eq!(scan(log.as_bytes(), drop).unwrap().events, 3, "{opening}");
        }
    }

    #[test]
    fn endless_input_without_a_line_break_is_refused() {
        assert!(matches!(scan(io::repeat(b'x'), drop), Err(Fault::NotALog)));
    }
}
