//! What a block of headers says, as far as its names are known.

use std::time::Duration;

use percent_encoding::percent_decode;

use super::hpack::{Field, Name};
use crate::model::csi::Code;

const MAX_PATH_BYTES: usize = 256;

fn value_of(fields: &[Field], wanted: Name) -> Option<&[u8]> {
    fields.iter().find_map(|field| match field {
        Field::Known(name, value) if *name == wanted => Some(&**value),
        _ => None,
    })
}

fn unnamed(field: &Field) -> Option<&[u8]> {
    value_of(std::slice::from_ref(field), Name::Unknown)
}

#[derive(Default)]
pub struct RequestHeaders {
    pub path: Option<String>,
    pub timeout: Option<Duration>,
    /// The entries from before the agent that it used. The path is one of them, so requests with
    /// the same are for the same method.
    pub old_entries: Vec<u64>,
}

impl RequestHeaders {
    pub fn of(fields: &[Field]) -> Self {
        let unnamed = || fields.iter().filter_map(unnamed);
        let path = value_of(fields, Name::Path)
            .or_else(|| unnamed().find(|value| value.starts_with(b"/csi.")));
        Self {
            path: path.map(|path| {
                String::from_utf8_lossy(&path[..path.len().min(MAX_PATH_BYTES)]).into_owned()
            }),
            timeout: value_of(fields, Name::Timeout).into_iter().chain(unnamed()).find_map(timeout),
            old_entries: fields
                .iter()
                .filter_map(|field| if let Field::Old(age) = field { Some(*age) } else { None })
                .collect(),
        }
    }
}

pub struct Trailers {
    pub code: Code,
    pub message: Vec<u8>,
    pub inferred: bool,
}

impl Trailers {
    /// `first_block` is whether the reply had no other headers, and `has_body` whether it had a message.
    pub fn of(fields: &[Field], first_block: bool, has_body: bool) -> Self {
        let (sent, named_message) =
            (value_of(fields, Name::Status), value_of(fields, Name::Message));
        let is_obscure =
            |field: &&Field| matches!(field, Field::Old(_) | Field::Known(Name::Unknown, _));
        let decoded =
            |message: Option<&[u8]>| percent_decode(message.unwrap_or_default()).collect();
        if sent.is_none() && !fields.iter().any(|field| is_obscure(&field)) {
            return Self { code: Code::UNKNOWN, message: decoded(named_message), inferred: false };
        }
        // Servers put the status first, after the content type of a reply that is only trailers,
        // and its message next. A value in any other place may be anything, and is not read.
        let hidden_type = usize::from(first_block && value_of(fields, Name::ContentType).is_none());
        let is_status = |field: &Field| matches!(field, Field::Known(Name::Status, _));
        let in_place = fields
            .iter()
            .enumerate()
            .filter(|(_, field)| is_obscure(field))
            .nth(hidden_type)
            .map(|(at, _)| at);
        let place = fields.iter().position(is_status).or(in_place);
        let read = sent
            .or_else(|| unnamed(&fields[place?]))
            .and_then(number)
            .filter(|code| *code <= Code::LAST.0 || sent.is_some());
        let next = place.and_then(|place| unnamed(fields.get(place + 1)?));
        // Only a failure has no reply message, or has an error's text.
        let has_failed = !has_body || named_message.is_some_and(|message| !message.is_empty());
        let code = match read.map(Code) {
            Some(code) if sent.is_some() => {
                Code(if code.0 <= Code::LAST.0 { code.0 } else { Code::UNKNOWN.0 })
            }
            Some(code) if (code == Code::OK) != has_failed => code,
            None if sent.is_some() => Code::UNKNOWN,
            None if !has_failed => Code::OK,
            _ => Code::UNREAD,
        };
        // An error is prose, which a token in a trailer of the driver's own is not.
        let is_prose =
            |value: &&[u8]| value.contains(&b' ') || value.windows(3).any(|part| part == b"%20");
        Self {
            code,
            message: decoded(named_message.or(next.filter(is_prose))),
            inferred: sent.is_none(),
        }
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let unit = match unit {
        b'n' => Duration::from_nanos(1),
        b'u' => Duration::from_micros(1),
        b'm' => Duration::from_millis(1),
        b'S' => Duration::from_secs(1),
        b'M' => Duration::from_mins(1),
        b'H' => Duration::from_hours(1),
        _ => return None,
    };
    unit.checked_mul(number(digits)?)
}
