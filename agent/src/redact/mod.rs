//! Keeps secrets out of everything after the decoder.
//!
//! Text is redacted whole and shortened afterwards, so that no cut leaves half a secret.

mod arguments;
mod byte_lists;
pub mod files;
mod forms;
mod generated;
mod keys;
mod known;
mod learn;
mod mask;
mod minimal;
mod spellings;

use std::ops::Range;

use mountscope_core::evidence::Signal;
use mountscope_core::evidence::tools::Tool;
use mountscope_core::filesystems::known_filesystem;
use mountscope_core::ids::PluginId;
use mountscope_core::time::Moment;
use mountscope_core::words::{REDACTED, Text, clip};

pub use self::arguments::Withheld;
pub use self::keys::is_sensitive;
use self::known::Known;
pub use self::known::LIFETIME;
pub use self::learn::Learner;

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
        Text::redacted(clip(redacted.trim(), limit))
    }

    /// A plugin's words that reach the tenant through kubelet too, and so keep their tokens.
    pub fn message(&self, bytes: &[u8], limit: usize) -> Text {
        Text::redacted(clip(&self.without_file_names(&self.prose(bytes, usize::MAX)), limit))
    }

    /// One string, such as a path or a list of mount options, in which a value may hold spaces.
    pub fn field(&self, bytes: &[u8]) -> Text {
        let text = String::from_utf8_lossy(bytes);
        Text::redacted(clip(&self.apply(&text, forms::in_field(&text)), MAX_ARGUMENT_BYTES))
    }

    /// Names from a request that events show anyway, and that may so be shown in any argument.
    pub fn note_public<'a>(&mut self, names: impl Iterator<Item = &'a str>, now: Moment) {
        for name in names {
            self.known.insert_public_name(name, now);
            self.known.insert_public_tokens(name, now);
        }
    }

    /// A program's or a filesystem's name. One that the agent knows is a public word, whatever
    /// secret happens to read the same.
    pub fn name(&self, bytes: &[u8], limit: usize) -> Text {
        match str::from_utf8(bytes) {
            Ok(name) if is_known_name(name) => Text::redacted(name),
            _ => self.prose(bytes, limit),
        }
    }

    /// The longest path of a request that `path` is at or below.
    pub fn request_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.known.public_prefix(path)
    }

    fn apply(&self, text: &str, mut spans: Vec<Range<usize>>) -> String {
        self.known.find(text, &mut spans);
        if text.contains(['\\', '%', '&']) {
            let ((plain, places), mut found) = (spellings::unescaped(text), Vec::new());
            self.known.find(&plain, &mut found);
            // A backslash after the secret belongs to what follows.
            let end = |at: usize| text[..places[at]].trim_end_matches('\\').len();
            spans.extend(found.into_iter().map(|span| places[span.start]..end(span.end)));
        }
        replace(text, spans)
    }
}

/// Drops the signals that name something which redaction has taken out of their text.
pub fn shown_signals(mut signals: Vec<Signal>, redacted: &str) -> Vec<Signal> {
    signals.retain(|signal| signal.name().is_none_or(|name| redacted.contains(name)));
    signals
}

/// Such as `ext4`, `mount` or `mkfs.ext4`.
pub fn is_known_name(name: &str) -> bool {
    let is_type = |name| known_filesystem(name) == Some(name);
    let suffix = name.split_once('.').map(|(_, suffix)| suffix);
    is_type(name) || (Tool::of(name).is_known() && suffix.is_none_or(is_type))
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

pub(crate) fn replace(text: &str, mut spans: Vec<Range<usize>>) -> String {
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
