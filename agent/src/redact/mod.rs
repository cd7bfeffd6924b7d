//! Keeps secrets out of everything after the decoder.
//!
//! Text is redacted whole and shortened afterwards, so that no cut leaves half a secret.

mod forms;
mod keys;
mod known;
mod learn;
mod minimal;
mod spellings;

use std::fmt;
use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};

use self::known::Known;
pub use self::learn::Learner;
use crate::model::observation::PluginId;
use crate::model::time::Moment;
use crate::model::words::clip;

pub const REDACTED: &str = "<redacted>";

/// Text from outside that has been redacted. Only this module makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Text(String);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

const MAX_ARGUMENTS: usize = 64;
const MAX_ARGUMENT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Redactor {
    known: Known,
}

impl Redactor {
    /// Takes in the secrets of one request.
    pub fn learner(&mut self, plugin: PluginId, now: Moment) -> Learner<'_> {
        Learner::new(&mut self.known, plugin, now)
    }

    pub fn forget_expired(&mut self, now: Moment) {
        self.known.expire(now);
    }

    /// A message or a program's output.
    pub fn prose(&self, bytes: &[u8], limit: usize) -> Text {
        let text = String::from_utf8_lossy(bytes);
        let redacted = self.apply(&text, forms::in_prose(&text));
        Text(clip(redacted.trim(), limit))
    }

    /// Prose that was cut off. Its last word goes, for it may be the start of a secret.
    pub fn unfinished_prose(&self, bytes: &[u8], limit: usize) -> Text {
        self.prose(without_last_word(bytes), limit)
    }

    /// One string, such as a path or a list of mount options, in which a value may hold spaces.
    pub fn field(&self, bytes: &[u8]) -> Text {
        let text = String::from_utf8_lossy(bytes);
        Text(clip(&self.apply(&text, forms::in_field(&text)), MAX_ARGUMENT_BYTES))
    }

    /// A command line without the program's own name.
    pub fn arguments(&self, program: &str, arguments: &[&[u8]]) -> Vec<Text> {
        let arguments = &arguments[..arguments.len().min(MAX_ARGUMENTS)];
        let texts: Vec<_> = arguments.iter().map(|bytes| String::from_utf8_lossy(bytes)).collect();
        let words: Vec<&str> = texts.iter().map(|text| &**text).collect();
        let secret = forms::secret_arguments(program, &words);
        let redact = |(bytes, secret): (&&[u8], bool)| match secret {
            true => Text(REDACTED.to_owned()),
            false => self.field(bytes),
        };
        arguments.iter().zip(secret).map(redact).collect()
    }

    /// The longest path of a request that `path` is at or below.
    pub fn request_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.known.public_prefix(path)
    }

    fn apply(&self, text: &str, mut spans: Vec<Range<usize>>) -> String {
        self.known.find(text, &mut spans);
        replace(text, spans)
    }
}

/// An identifier, which must read the same in every call whatever secrets are known by then.
pub fn identifier(bytes: &[u8], limit: usize) -> String {
    let text = String::from_utf8_lossy(bytes);
    clip(&replace(&text, forms::in_identifier(&text)), limit)
}

pub fn without_last_word(bytes: &[u8]) -> &[u8] {
    let end = bytes.iter().rposition(|byte| byte.is_ascii_whitespace() || *byte == 0);
    &bytes[..end.unwrap_or(0)]
}

fn replace(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    let mut redacted = String::with_capacity(text.len());
    let mut done = None;
    for span in spans {
        let start = text.floor_char_boundary(span.start);
        if done.is_none_or(|done| start > done) {
            redacted.push_str(&text[done.unwrap_or(0)..start]);
            redacted.push_str(REDACTED);
        }
        done = done.max(Some(text.ceil_char_boundary(span.end)));
    }
    redacted + &text[done.unwrap_or(0)..]
}

#[cfg(test)]
mod tests;
