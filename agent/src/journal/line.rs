//! The journal's lines as bytes, and what tells a whole one from a damaged one.

use std::io::{BufRead, BufReader, Read};

use memchr::memmem;
use mountscope_core::input::journal::{FORMAT, Line};
use serde::Deserialize;

use super::unchecked;
use crate::report::json;

pub const MAX_BYTES: usize = 1 << 20;
/// JSON escapes the quotes in a string, so this is never inside a line.
const START: &[u8] = br#"{"mountscope_journal":"#;
const SEAL_BYTES: usize = r#","crc32":"12345678"}"#.len();

/// Enough of a line to tell where it belongs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Head {
    pub is: String,
    incident: String,
    last: u64,
    pub event: EventHead,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EventHead {
    incident: String,
    pub operation: String,
    sequence: u64,
}

impl Head {
    pub fn of(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }

    pub fn incident(&self) -> &str {
        if self.incident.is_empty() { &self.event.incident } else { &self.incident }
    }

    pub fn sequence(&self) -> u64 {
        self.last.max(self.event.sequence)
    }
}

/// The object's last field, which is the checksum of all before it.
fn seal(fields: &[u8]) -> String {
    format!(r#","crc32":"{:08x}"}}"#, crc32fast::hash(fields))
}

/// With its checksum and its line break.
pub fn encode(line: &Line) -> Vec<u8> {
    let object = json::line(line);
    let fields = object.strip_suffix("}\n").unwrap_or_default().as_bytes();
    [fields, seal(fields).as_bytes(), b"\n"].concat()
}

/// No entry's last field is a string, so this holds even if the checksum's key is damaged.
fn has_checksum(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(br#""}"#)
}

/// `object` is a line without its line break.
fn is_whole(object: &[u8]) -> bool {
    if has_checksum(object) {
        let (fields, end) = object.split_at(object.len().saturating_sub(SEAL_BYTES));
        return end == seal(fields).as_bytes();
    }
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(rename = "mountscope_journal")]
        _version: u32,
    }
    str::from_utf8(object).is_ok_and(|text| serde_json::from_str::<Versioned>(text).is_ok())
}

/// Takes a whole line. `None` if only a later release can read it.
pub fn decode(line: &[u8]) -> Option<Line> {
    let mut fields = serde_json::from_slice(line).ok()?;
    if !has_checksum(line) {
        unchecked::make_safe(&mut fields);
    }
    Line::deserialize(fields).ok().filter(|line| line.mountscope_journal <= FORMAT)
}

#[derive(Default)]
pub struct Flaws {
    pub damaged_lines: u64,
    /// The offset and length of a last line that was not written to its end.
    pub cut_off: Option<(u64, u64)>,
}

/// Gives each whole line with its offset.
pub fn read_all(file: impl Read, mut take: impl FnMut(u64, &[u8])) -> Flaws {
    let (mut file, mut flaws) = (BufReader::new(file), Flaws::default());
    let (mut text, mut offset) = (Vec::new(), 0);
    let finder = memmem::Finder::new(START);
    loop {
        text.clear();
        let len = match file.by_ref().take(MAX_BYTES as u64).read_until(b'\n', &mut text) {
            Ok(0) => return flaws,
            Ok(len) => len,
            Err(_) => return Flaws { damaged_lines: flaws.damaged_lines + 1, ..flaws },
        };
        // A damaged line break must not cost the next line too.
        let ends = finder.find_iter(&text).filter(|at| *at > 0).chain([len]);
        let mut start = 0;
        for end in ends {
            let (line, at) = (&text[start..end], offset + start as u64);
            let is_last_in_file = end == len && len < MAX_BYTES;
            match (line.ends_with(b"\n"), is_whole(&line[..line.len() - 1])) {
                (true, true) => take(at, line),
                (false, false) if is_last_in_file => flaws.cut_off = Some((at, line.len() as u64)),
                _ => flaws.damaged_lines += 1,
            }
            start = end;
        }
        offset += len as u64;
    }
}
