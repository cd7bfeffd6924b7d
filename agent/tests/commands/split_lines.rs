//! Logs whose long lines a container's runtime has split.

use serde_json::json;

use crate::{mountscope, text};

fn event(incident: &str, len: usize) -> String {
    let summary = "é stdout P \"".repeat(len / 14);
    let rest = json!({
        "time": "2027-01-31T09:00:00.000Z", "incident": incident, "kind": "failed",
        "cause": "device_missing", "summary": summary, "volume": {"id": "v"},
    });
    rest.to_string().replacen('{', r#"{"schema":1,"#, 1)
}

/// As the runtime's file has the line, one entry for each piece.
fn pieces(stream: &str, line: &str, size: usize) -> Vec<Vec<u8>> {
    let last = (line.len() - 1) / size;
    let entry = |(index, piece): (usize, &[u8])| {
        let tag = if index == last { "F" } else { "P" };
        let head = format!("2027-01-31T09:00:00.123456789+00:00 {stream} {tag} ");
        [head.as_bytes(), piece, b"\n"].concat()
    };
    line.as_bytes().chunks(size).enumerate().map(entry).collect()
}

fn explain(log: &[u8]) -> std::process::Output {
    mountscope(&["explain", "v", "--from=-", "--output=json"], log)
}

#[test]
fn the_pieces_in_a_runtimes_file_are_joined_at_any_size_and_for_each_stream() {
    for (len, size) in [(10 << 10, 8 << 10), (900 << 10, 16 << 10), (300, 7)] {
        let lines = [event("out", len), event("error", len)];
        let expected = explain(format!("{}\n{}\n", lines[0], lines[1]).as_bytes());
        assert_eq!(text(&expected.stdout).lines().count(), 2);

        let (out, error) = (pieces("stdout", &lines[0], size), pieces("stderr", &lines[1], size));
        let mut mixed: Vec<_> = out.iter().enumerate().chain(error.iter().enumerate()).collect();
        mixed.sort_by_key(|(index, _)| *index);
        let log: Vec<u8> = mixed.into_iter().flat_map(|(_, entry)| entry.clone()).collect();
        assert!(explain(&log) == expected, "{len} bytes in pieces of {size}");
    }
}

#[test]
fn a_line_inside_another_is_taken_out_of_what_kubectl_gives() {
    let (outer, inner) = (event("outer", 20 << 10), event("inner", 100));
    let expected = explain(format!("{inner}\n{outer}\n").as_bytes());
    let message = "2027-01-31T09:00:00.000000Z  INFO format\n";
    let between = [format!("{inner}\n"), message.to_owned(), "\n".to_owned()];
    let parts = outer.as_bytes().chunks(8 << 10).zip(&between);
    let log: Vec<u8> =
        parts.flat_map(|(piece, other)| [piece, other.as_bytes()].concat()).collect();
    assert!(explain(&log) == expected);
}

#[test]
fn a_line_that_lacks_its_last_piece_is_reported() {
    let mut entries = pieces("stdout", &event("whole", 100), 50);
    entries.extend(pieces("stdout", &event("cut", 100), 50).into_iter().take(2));
    let output = explain(&entries.concat());
    assert_eq!(text(&output.stdout).lines().count(), 1, "{output:?}");
    assert!(text(&output.stderr).contains("damaged"), "{output:?}");
}
