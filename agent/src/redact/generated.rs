//! Tells tokens that a program has generated from words and names that people have written.
//!
//! Written text keeps to a few pairs of letters, and changes case or turns to digits only between
//! words. A random token does neither, whatever its alphabet.

use std::ops::Range;

const SHORTEST: usize = 8;
/// For hex and for letters of one case, which short ids and abbreviations have.
const SHORTEST_PLAIN: usize = 12;
/// Short names are often joined, as in `ext2/ext3/ext4`.
const SHORTEST_JOINED: usize = 14;
/// No count or time has more digits than 2^64.
const LONGEST_NUMBER: usize = 20;
const UUID_GROUPS: [usize; 5] = [8, 4, 4, 4, 12];
/// What base64, its variant for URLs and password generators put between letters and digits.
const JOINERS: &[u8] = b"+/-_!#$%^&*@~?";
/// For each of a to z, the letters that commonly follow it in English and in programs' names.
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxy",
    "adeilorsuy",
    "acehiklorstuy",
    "adegilmorsu",
    "abcdefgilmnopqrstuvwxy",
    "aefilorstuy",
    "aeghilmnorsu",
    "aeiortuy",
    "abcdefglmnoprstvxz",
    "eos",
    "efis",
    "adeiklostuy",
    "abdeikmnopsuy",
    "acdefgiklmnorstuvy",
    "abcdefgiklmnoprstuvw",
    "acdehiloprstu",
    "u",
    "abcdefgiklmnoprstuvy",
    "aceghiklmnopstuy",
    "acdefhilmoprstuwy",
    "abcdefgilmnprst",
    "aeimo",
    "aehinors",
    "acefiptxy",
    "inopst",
    "eo",
];

fn is_rare_pair(pair: &[u8]) -> bool {
    let [first, second] = [pair[0], pair[1]].map(|letter| letter.to_ascii_lowercase());
    first.is_ascii_lowercase() && !FOLLOWERS[usize::from(first - b'a')].as_bytes().contains(&second)
}

/// `HTTPServer2` gives HTTP, Server and 2.
fn words(piece: &[u8]) -> Vec<&[u8]> {
    let (mut words, mut start) = (Vec::new(), 0);
    for at in 1..piece.len() {
        let (before, here) = (piece[at - 1], piece[at]);
        let is_capitalised = piece.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        if before.is_ascii_digit() != here.is_ascii_digit()
            || (here.is_ascii_uppercase() && (before.is_ascii_lowercase() || is_capitalised))
        {
            words.push(&piece[start..at]);
            start = at;
        }
    }
    words.push(&piece[start..]);
    words
}

/// About one for each character of a random piece, and little for a written one.
fn oddness(piece: &[u8]) -> usize {
    let words = words(piece);
    let mut oddness = words.len() - 1;
    for word in &words {
        oddness += 2 * word.windows(2).filter(|pair| is_rare_pair(pair)).count();
        oddness += usize::from(words.len() > 1 && word.len() <= 2 && !word[0].is_ascii_digit());
    }
    oddness
}

fn is_too_odd(oddness: usize, length: usize) -> bool {
    oddness * 10 >= 35 + length * 3
}

fn is_hex(piece: &[u8]) -> bool {
    piece.iter().all(u8::is_ascii_hexdigit)
}

/// A flag, an error's code or a pointer.
fn is_hex_number(piece: &[u8]) -> bool {
    match piece.strip_prefix(b"0x") {
        Some(digits) => digits.len() <= 16 && is_hex(digits),
        None => {
            piece.len() == 16
                && is_hex(piece)
                && (piece.starts_with(b"0000") || piece.starts_with(b"ffff"))
        }
    }
}

/// As in `nvme0c0n1` and `20261225T100000Z`.
fn is_numbered(piece: &[u8]) -> bool {
    let has_only = |rest: &[u8], letters: &[u8]| {
        rest.len() <= 16 && rest.iter().all(|byte| byte.is_ascii_digit() || letters.contains(byte))
    };
    piece.strip_prefix(b"nvme").is_some_and(|rest| has_only(rest, b"cnp"))
        || has_only(piece, b"TZ")
        || has_only(piece.strip_suffix(b"s").unwrap_or(b"-"), b"hm")
}

fn is_generated(piece: &[u8]) -> bool {
    if piece.iter().rev().take_while(|byte| byte.is_ascii_digit()).count() > LONGEST_NUMBER {
        return true;
    }
    // Hex may be glued to a flag or to `0x`.
    let hex_end = piece.iter().rev().take_while(|byte| byte.is_ascii_hexdigit());
    let has_hex_end =
        hex_end.clone().count() >= SHORTEST_PLAIN && hex_end.clone().any(u8::is_ascii_alphabetic);
    let is_plain = is_hex(piece)
        || piece.iter().all(u8::is_ascii_lowercase)
        || piece.iter().all(u8::is_ascii_uppercase);
    let shortest = if is_plain { SHORTEST_PLAIN } else { SHORTEST };
    has_hex_end || (piece.len() >= shortest && is_too_odd(oddness(piece), piece.len()))
}

/// Chance gives few of these, so a token ends at one.
fn is_written(piece: &[u8]) -> bool {
    let is_lower = piece.iter().all(u8::is_ascii_lowercase);
    let has_digit = piece.iter().any(u8::is_ascii_digit);
    let shortest = if is_lower { 3 } else { 5 };
    piece.len() >= shortest && !has_digit && oddness(piece) * 4 < piece.len()
}

/// Whether pieces with one joiner between each two are one generated token.
fn is_joined_token(joined: &[u8]) -> bool {
    let pieces = || joined.split(|byte| !byte.is_ascii_alphanumeric()).filter(|p| !p.is_empty());
    let length: usize = pieces().map(<[u8]>::len).sum();
    let is_grouped_hex = length >= 16
        && pieces().all(|piece| piece.len() >= 4 && is_hex(piece))
        && joined.iter().any(u8::is_ascii_alphabetic);
    let symbols = joined.iter().filter(|byte| JOINERS.contains(byte) && !b"/-_".contains(byte));
    let oddness = pieces().map(oddness).sum::<usize>() + 2 * symbols.count();
    let is_mixed =
        joined.iter().any(u8::is_ascii_lowercase) && joined.iter().any(u8::is_ascii_uppercase);
    let is_snake_case = !is_mixed && joined.contains(&b'_');
    let shortest = if is_mixed { SHORTEST + 2 } else { SHORTEST_JOINED };
    pieces().any(is_generated)
        || is_grouped_hex
        || (!is_snake_case && joined.len() >= shortest && is_too_odd(oddness, joined.len()))
}

/// The runs of letters and digits.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for piece in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()) {
        // The letter of an escape, as in `\nError`.
        let is_escaped = start > 0 && text.as_bytes()[start - 1] == b'\\';
        let escape = match piece {
            [b'n' | b't' | b'r', ..] if is_escaped => 1,
            [b'x', _, _, ..] if is_escaped => 3,
            [b'u', _, _, _, _, ..] if is_escaped => 5,
            _ => 0,
        };
        if piece.len() > escape {
            pieces.push(start + escape..start + piece.len());
        }
        start += piece.len() + 1;
    }
    pieces
}

fn uuid_at(text: &[u8], pieces: &[Range<usize>]) -> Option<Range<usize>> {
    let [first, .., last] = pieces.get(..UUID_GROUPS.len())? else { return None };
    // A flag may be glued to it.
    let start = first.end.checked_sub(UUID_GROUPS[0]).filter(|start| *start >= first.start)?;
    let groups = text[start..last.end].split(|byte| *byte == b'-');
    let is_uuid = groups.clone().map(<[u8]>::len).eq(UUID_GROUPS) && groups.clone().all(is_hex);
    is_uuid.then_some(start..last.end)
}

/// Where the generated tokens are.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let (bytes, pieces) = (text.as_bytes(), pieces(text));
    let mut tokens = super::byte_lists::find(text, &pieces);
    let mut joined: Option<Range<usize>> = None;
    let finish = |joined: Option<Range<usize>>| {
        let span = joined.filter(|span| is_joined_token(&bytes[span.clone()]))?;
        let padding = bytes[span.end..].iter().take(2).take_while(|byte| **byte == b'=').count();
        Some(span.start..span.end + padding)
    };
    let mut next = 0;
    while let Some(span) = pieces.get(next).cloned() {
        let piece = &bytes[span.clone()];
        if let Some(uuid) = uuid_at(bytes, &pieces[next..]) {
            tokens.extend(finish(joined.take()));
            tokens.push(uuid);
            next += UUID_GROUPS.len();
            continue;
        }
        next += 1;
        let is_code = is_hex_number(piece) || (piece.len() > 4 && is_numbered(piece));
        if is_code || is_written(piece) {
            tokens.extend(finish(joined.take()));
        } else if is_hex(piece) && is_generated(piece) {
            tokens.extend(finish(joined.take()));
            tokens.push(span);
        } else if let Some(so_far) = &mut joined
            && bytes[so_far.end..span.start].iter().all(|byte| JOINERS.contains(byte))
        {
            so_far.end = span.end;
        } else {
            tokens.extend(finish(joined.replace(span)));
        }
    }
    tokens.extend(finish(joined));
    tokens
}
