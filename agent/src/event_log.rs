//! Finds events in whatever a log store or `kubectl logs` gives, in bounded memory.
//!
//! No store's format is known here. Any JSON object in the input is searched for events, also in
//! its strings, and one that is too large is searched piece by piece.

use std::io::{self, Read};

use k8s_openapi::jiff::Timestamp;
use memchr::{memchr, memchr_iter, memmem};
use mountscope_core::api;
use mountscope_core::input::journal::{Entry, Line, Recording};
use mountscope_core::input::recording::MAGIC;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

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
        let mut done = 0;
        while let Some(skipped) = memchr(b'{', &text[done..]) {
            done += skipped;
            done += self.json(&text[done..], stamp)?.unwrap_or(1);
        }
        Ok(())
    }

    /// Takes the JSON value that the text begins with, and returns its length.
    fn json(&mut self, text: &[u8], stamp: Option<&str>) -> Result<Option<usize>, Fault> {
        if text.starts_with(MAGIC) {
            return Err(Fault::Recording);
        }
        let is_plain_event = text.starts_with(br#"{"schema""#);
        if is_plain_event
            && let Some((event, len)) = first::<api::Event>(text)
            && self.event(event, stamp)
        {
            return Ok(Some(len));
        }
        let Some((IgnoredAny, len)) = first(text) else {
            if is_plain_event {
                self.tally.damaged += 1;
                if self.tally.damaged == 1 {
                    self.tally.first_damaged_line = self.tally.lines + 1;
                }
            }
            return Ok(None);
        };
        let may_have_event = ["schema", "mountscope_journal", "115,99,104,101,109,97"]
            .iter()
            .any(|word| memmem::find(&text[..len], word.as_bytes()).is_some());
        if may_have_event && let Ok(value) = serde_json::from_slice(&text[..len]) {
            self.value(&value, stamp)?;
        }
        Ok(Some(len))
    }

    fn passed(&mut self, text: &[u8]) -> Result<(), Fault> {
        let breaks = memchr_iter(b'\n', text).count();
        self.tally.lines += breaks;
        self.barren = if breaks > 0 { 0 } else { self.barren + text.len() };
        if self.barren > MAX_BARREN_BYTES { Err(Fault::NotALog) } else { Ok(()) }
    }
}

fn first<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

pub fn scan(mut from: impl Read, take: impl FnMut(Found)) -> Result<Tally, Fault> {
    let mut scanner = Scanner { take, tally: Tally::default(), barren: 0 };
    let (mut buffer, mut is_last) = (Vec::new(), false);
    while !is_last {
        let wanted = WINDOW * 2 - buffer.len();
        let read = from.by_ref().take(wanted as u64).read_to_end(&mut buffer);
        is_last = read.as_ref().map_or(true, |len| *len < wanted);
        scanner.tally.cut_short = read.err();
        // Whatever begins before this has a whole window after it.
        let (end, mut done) = (if is_last { buffer.len() } else { WINDOW }, 0);
        while done < end {
            let Some(brace) = memchr(b'{', &buffer[done..end]).map(|at| done + at) else {
                // A quote before the next window's brace belongs to it.
                let end = (end - usize::from(!is_last)).max(done);
                scanner.passed(&buffer[done..end])?;
                done = end;
                break;
            };
            // An event that is a string in a wrapper too large to be parsed whole.
            let is_quoted = brace > done && buffer[brace - 1..].starts_with(br#""{\""#);
            let start = brace - usize::from(is_quoted);
            scanner.passed(&buffer[done..start])?;
            let window = &buffer[start..buffer.len().min(start + WINDOW)];
            done = scanner.json(window, None)?.map_or(brace + 1, |len| start + len);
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

    #[test]
    fn endless_input_without_a_line_break_is_refused() {
        assert!(matches!(scan(io::repeat(b'x'), drop), Err(Fault::NotALog)));
    }
}
