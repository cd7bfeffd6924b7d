//! Text from outside, and finding names and paths in it.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub const REDACTED: &str = "<redacted>";

/// Text from outside that has been redacted.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Text(String);

impl Text {
    /// Only for the redactor's results, and for parts of another `Text`.
    pub fn redacted(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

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

/// Whether `word` stands in `text` with no letter or digit next to it: `loop1` is not in `loop12`.
pub fn mentions(text: &str, word: &str) -> bool {
    let joins = |edge: Option<char>, neighbour: Option<char>| {
        edge.is_some_and(char::is_alphanumeric) && neighbour.is_some_and(char::is_alphanumeric)
    };
    !word.is_empty()
        && text.match_indices(word).any(|(at, _)| {
            !joins(word.chars().next(), text[..at].chars().next_back())
                && !joins(word.chars().next_back(), text[at + word.len()..].chars().next())
        })
}

/// In typing errors.
pub fn distance(name: &str, other: &str) -> usize {
    strsim::osa_distance(name, other)
}

/// The one that a typing error would make into `name`, if any.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let distances = known.map(|known| (distance(name, known), known));
    let (distance, nearest) = distances.filter(|(distance, _)| *distance > 0).min()?;
    (distance <= (name.len() / 4).clamp(1, 4)).then(|| nearest.to_owned())
}

/// The absolute paths in a message or a shell command.
pub fn paths(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`,;=()[]{}<>\\".contains(c))
        .filter(|word| word.starts_with('/'))
        .map(|word| word.trim_end_matches([':', '.']))
}

/// The options in a comma-separated list. SELinux contexts have commas inside quotes.
pub fn options(list: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    list.split(move |c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    })
    .filter(|option| !option.is_empty())
}

pub fn option_name(option: &str) -> &str {
    option.split_once('=').map_or(option, |(name, _)| name)
}

pub fn format_size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x2_8000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{} GiB", bytes >> 30),
    }
}

/// `a`, `a and b`, `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// The first few in words, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const MAX_NAMED: usize = 12;
    let mut names = names.into_iter();
    let mut named: Vec<_> = names.by_ref().take(MAX_NAMED).map(|name| name.to_string()).collect();
    named.extend(Some(names.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    listed(named)
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `limit` bytes, with the middle left out: verdicts come last, and context first.
pub fn clip(text: &str, limit: usize) -> String {
    const GAP: &str = " … ";
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(GAP.len()) / 2;
    let head = text.floor_char_boundary(half);
    let tail = text.ceil_char_boundary(text.len() - half);
    format!("{}{GAP}{}", &text[..head], &text[tail..])
}

/// Advice of at most `limit` bytes. A safeguard comes before its step, so only the end may go, and
/// only in whole sentences: half a command can do something else.
pub fn clip_advice(advice: &str, limit: usize) -> String {
    const REST: &str = "Before you act, read the rest with mountscope explain.";
    if advice.len() <= limit {
        return advice.to_owned();
    }
    let room = advice.floor_char_boundary(limit.saturating_sub(REST.len()));
    let kept = advice[..room].rfind(". ").map_or(0, |stop| stop + 2);
    format!("{}{REST}", &advice[..kept])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_not_found_inside_a_longer_one() {
        assert!(mentions("EXT4-fs (loop1): bad", "loop1"));
        assert!(mentions("loop12 and loop1", "loop1"));
        assert!(!mentions("EXT4-fs (loop12): bad", "loop1"));
        assert!(mentions("/dev/disk/by-id/virtio-vol-1", "vol-1"));
    }

    #[test]
    fn quoted_commas_stay_in_their_option() {
        let list = r#"ro,context="a:b:c0,c1",,x=1"#;
        assert_eq!(options(list).collect::<Vec<_>>(), ["ro", r#"context="a:b:c0,c1""#, "x=1"]);
    }

    #[test]
    fn advice_loses_only_whole_sentences_from_its_end() {
        let advice = format!("Look. Save {}. Delete it.", "é".repeat(60));
        assert_eq!(clip_advice(&advice, advice.len()), advice);
        for limit in 60..advice.len() {
            let expected = "Look. Before you act, read the rest with mountscope explain.";
            assert_eq!(clip_advice(&advice, limit), expected);
        }
    }

    #[test]
    fn clipping_keeps_both_ends_and_whole_characters() {
        let clipped = clip(&format!("start{}end", "é".repeat(100)), 30);
        assert!(clipped.len() <= 30 && clipped.starts_with("start") && clipped.ends_with("end"));
    }
}
