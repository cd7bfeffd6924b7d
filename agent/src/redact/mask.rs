//! Masks, in text that only the agent publishes, what looks generated and is no known name.
//!
//! A plugin's own keys come in no request and have no telling form. Its log and its helpers' output
//! have fewer readers than the agent's log and a bundle.

use std::ops::Range;

use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use mountscope_core::time::Moment;

use super::{Redactor, generated, replace};

/// What follows a word that ends so names a filesystem, a disk or an initiator.
const LABELS: [&str; 9] =
    ["uuid", "uuid_sub", "fsid", "filesystem", "re-mounted", "wwid", "wwn", "nguid", "hostid"];
const STORAGE_NAMES: [&str; 5] = ["iqn.", "nqn.", "eui.", "naa.", "wwn-"];

/// The words of a text, with where each starts. A path or an address is one word.
pub(super) fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_gap = |c: char| c.is_whitespace() || "\"'`‘’“”,;=()[]{}<>\\|".contains(c);
    text.split(is_gap).filter(|word| !word.is_empty()).map(move |word| {
        let start = word.as_ptr() as usize - text.as_ptr() as usize;
        // The letter of an escape, as in `\n/dev/sdc`.
        let escape = usize::from(text[..start].ends_with('\\') && word.starts_with(['n', 't']));
        (start + escape, &word[escape..])
    })
}

/// Such as `fs-0123456789abcdef0.efs.example.com`.
fn is_host(name: &str) -> bool {
    let Some((rest, top)) = name.trim_end_matches('.').rsplit_once('.') else { return false };
    rest.contains('.')
        && (2..=8).contains(&top.len())
        && top.bytes().all(|byte| byte.is_ascii_lowercase())
        && rest.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
}

/// As multipath spells a SCSI disk's name. No usual key has this length.
fn is_wwid(token: &str) -> bool {
    token.len() == 33 && token.starts_with("36") && token.bytes().all(|b| b.is_ascii_hexdigit())
}

fn has_label(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t', ':', '=', '"', '\'', '\\']).as_bytes();
    LABELS.iter().any(|label| {
        let start = before.len().saturating_sub(label.len());
        before[start..].eq_ignore_ascii_case(label.as_bytes())
    })
}

/// A driver may spell an id in capitals, or without its hyphens.
fn spelling(token: &str) -> String {
    token.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// The spellings by which the generated parts of a public name are known in other texts.
pub(super) fn tokens_of(name: &str) -> impl Iterator<Item = String> {
    let whole = generated::find(name).into_iter().map(|span| &name[span]);
    let pieces = name.split(|c: char| !c.is_ascii_alphanumeric());
    whole.chain(pieces.filter(|piece| !generated::find(piece).is_empty())).map(spelling)
}

impl Redactor {
    /// `text` has been redacted. It loses its generated tokens, and the names of files in volumes.
    pub fn mask(&self, text: &str) -> String {
        let text = self.without_file_names(text);
        let mut tokens = generated::find(&text);
        if !tokens.is_empty() {
            let names = self.names_in(&text);
            tokens.retain(|token| {
                let next = names.partition_point(|name| name.end < token.end);
                let is_in_name = names.get(next).is_some_and(|name| name.start <= token.start);
                !is_in_name && !has_label(&text[..token.start]) && !self.is_id(&text[token.clone()])
            });
        }
        replace(&text, tokens)
    }

    /// For text that others publish too: its tokens are then left in all text.
    pub fn note_published(&mut self, text: &str, now: Moment) {
        self.known.insert_public_tokens(text, now);
    }

    fn is_id(&self, token: &str) -> bool {
        let is_known = |token: &str| {
            let spelling = spelling(token);
            // udev puts a digit before a disk's serial number.
            self.known.is_public_token(&spelling)
                || spelling.get(1..).is_some_and(|rest| self.known.is_public_token(rest))
        };
        let is_known_piece = |piece: &str| piece.len() <= 4 || is_known(piece);
        let pieces = || token.split(|c: char| !c.is_ascii_alphanumeric());
        is_wwid(token)
            || is_known(token)
            || (pieces().any(is_known) && pieces().all(is_known_piece))
    }

    /// Where devices, volumes' paths, requests' values, targets and hosts are, in order.
    fn names_in(&self, text: &str) -> Vec<Range<usize>> {
        let mut names = Vec::new();
        for (start, word) in words(text) {
            let name = word.trim_end_matches([':', '.']);
            let is_whole = paths::is_device(name)
                || self.known.is_public_name(name)
                || STORAGE_NAMES.iter().any(|prefix| name.starts_with(prefix));
            if is_whole {
                names.push(start..start + word.len());
            } else if let Some(volume) = self.volume_path(name) {
                names.push(start..start + volume.len());
            } else {
                let mut at = start;
                for part in word.split(['/', ':', '@']) {
                    names.extend(is_host(part).then_some(at..at + part.len()));
                    at += part.len() + 1;
                }
            }
        }
        names
    }

    /// The path of the volume that `path` is at or below.
    pub(super) fn volume_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        const LONGEST: usize = 4096;
        let path = path.starts_with('/').then(|| &path[..path.floor_char_boundary(LONGEST)])?;
        self.request_path(path).or_else(|| Some(orchestrator::parse(path)?.mount_point))
    }
}
