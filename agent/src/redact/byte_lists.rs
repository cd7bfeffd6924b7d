//! Keys that are printed byte by byte: `4a:9f:c2:…`, `[81 119 55 …]` and `{0x51, 0x77, …}`.

use std::ops::Range;

/// A MAC address has six groups, and a WWN or an IPv6 address eight.
const FEWEST_HEX: usize = 9;
/// An IPv4 address has four.
const FEWEST_LISTED: usize = 6;
const SEPARATORS: [&str; 5] = [":", "-", " ", ",", ", "];

fn hex_pair(piece: &str) -> Option<u8> {
    u8::from_str_radix(piece, 16).ok().filter(|_| piece.len() == 2)
}

fn number(piece: &str) -> Option<u8> {
    match piece.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => piece.parse().ok(),
    }
}

/// The bytes with which `pieces` begin, with the same separator between each two.
fn leading_bytes(text: &str, pieces: &[Range<usize>], read: fn(&str) -> Option<u8>) -> Vec<u8> {
    let gap_before = |index: usize| &text[pieces[index - 1].end..pieces[index].start];
    let mut bytes = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        let is_joined = index == 0
            || (gap_before(index) == gap_before(1) && SEPARATORS.contains(&gap_before(1)));
        match read(&text[piece.clone()]) {
            Some(byte) if is_joined => bytes.push(byte),
            _ => break,
        }
    }
    bytes
}

/// SCSI commands are full of zeros, and lists of LUNs or disks are small or in order.
fn looks_random(bytes: &[u8]) -> bool {
    let zeros = bytes.iter().filter(|byte| **byte == 0).count();
    let small = bytes.iter().filter(|byte| **byte < 32).count();
    zeros * 4 < bytes.len() && small * 2 <= bytes.len() && !bytes.is_sorted()
}

/// Format 6, with a vendor's number that starts as most do.
fn is_long_wwn(bytes: &[u8]) -> bool {
    bytes.len() == 16 && bytes[0] == 0x60 && bytes[1] < 0x10
}

/// `pieces` are the text's runs of letters and digits.
pub(super) fn find(text: &str, mut pieces: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut keys = Vec::new();
    while let Some(first) = pieces.first() {
        let mut bytes = Vec::new();
        if text[..first.start].ends_with(['[', '{']) {
            bytes = leading_bytes(text, pieces, number);
        }
        let mut fewest = FEWEST_LISTED;
        let pairs = leading_bytes(text, pieces, hex_pair);
        if pairs.len() > bytes.len() {
            (bytes, fewest) = (pairs, FEWEST_HEX);
        }
        if bytes.len() < fewest {
            pieces = &pieces[1..];
            continue;
        }
        if looks_random(&bytes) && !is_long_wwn(&bytes) {
            keys.push(first.start..pieces[bytes.len() - 1].end);
        }
        pieces = &pieces[bytes.len()..];
    }
    keys
}
