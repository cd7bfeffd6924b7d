//! Bytes as a short line in which text can be read.

pub const LEGEND: &str = "\
# Made by test-node's record-conversations.
# `= METHOD CODE BYTES` is what the caller saw: a reply, or an error's text.
# `> BYTES` is one write of the client's, and `< BYTES` one of the server's.
# Bytes are hex, 'text', or a byte in hex and *how often it is repeated.
";

const SHORTEST_TEXT: usize = 6;
const SHORTEST_RUN: usize = 32;

fn run_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| **byte == bytes[0]).count()
}

/// Each word comes after a space.
pub fn of(mut bytes: &[u8]) -> String {
    let (mut line, mut in_hex) = (String::new(), false);
    while let Some(first) = bytes.first() {
        let is_text = |at: &usize| {
            matches!(bytes[*at], b' '..=b'~' if bytes[*at] != b'\'')
                && run_length(&bytes[*at..]) < SHORTEST_RUN
        };
        let (run, text) = (run_length(bytes), (0..bytes.len()).take_while(is_text).count());
        let (word, len) = if run >= SHORTEST_RUN {
            (format!(" {first:02x}*{run}"), run)
        } else if text >= SHORTEST_TEXT {
            (format!(" '{}'", String::from_utf8_lossy(&bytes[..text])), text)
        } else {
            (format!("{}{first:02x}", if in_hex { "" } else { " " }), 1)
        };
        line += &word;
        (bytes, in_hex) = (&bytes[len..], len == 1);
    }
    line
}
