//! Reads the recorded conversations. Each file's first lines give the notation.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use mountscope::wire::Side;

pub struct Write {
    pub side: Side,
    pub bytes: Vec<u8>,
}

/// A method, a code, and the reply or the error's text.
pub type Answer = (String, u8, Vec<u8>);

pub struct Recording {
    pub name: String,
    pub seen_by_caller: Vec<Answer>,
    pub writes: Vec<Write>,
}

pub fn all() -> Vec<Recording> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conversations");
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "txt"));
    files.sort();
    assert!(!files.is_empty());
    files.iter().map(|file| Recording::read(file)).collect()
}

impl Recording {
    fn read(file: &Path) -> Self {
        let (mut seen_by_caller, mut writes) = (Vec::new(), Vec::new());
        for line in fs::read_to_string(file).unwrap().lines() {
            match line.split_at(2) {
                ("> ", rest) => writes.push(Write { side: Side::Client, bytes: bytes(rest) }),
                ("< ", rest) => writes.push(Write { side: Side::Server, bytes: bytes(rest) }),
                ("= ", rest) => {
                    let mut words = rest.splitn(3, ' ');
                    let mut word = || words.next().unwrap_or_default();
                    seen_by_caller.push((word().into(), word().parse().unwrap(), bytes(word())));
                }
                (mark, _) => assert_eq!(mark, "# "),
            }
        }
        Self { name: file.file_stem().unwrap().display().to_string(), seen_by_caller, writes }
    }

    /// For each stream, the write that has its request's first byte. The decoder is not asked.
    pub fn first_writes(&self) -> BTreeMap<u32, usize> {
        const PREFACE_BYTES: usize = 24;
        let of_client = self.writes.iter().enumerate().filter(|(_, own)| own.side == Side::Client);
        let (writes, bytes): (Vec<usize>, Vec<u8>) =
            of_client.flat_map(|(at, own)| own.bytes.iter().map(move |byte| (at, *byte))).unzip();
        let (mut first, mut at) = (BTreeMap::new(), PREFACE_BYTES);
        while let Some(&[l0, l1, l2, _kind, _flags, stream @ ..]) = bytes[at..].first_chunk::<9>() {
            first.entry(u32::from_be_bytes(stream)).or_insert(writes[at]);
            at += 9 + u32::from_be_bytes([0, l0, l1, l2]) as usize;
        }
        first
    }
}

fn bytes(notation: &str) -> Vec<u8> {
    let byte = |hex: &str| u8::from_str_radix(hex, 16).unwrap();
    let word = |word: &str| match word.split_once('*') {
        Some((hex, count)) => vec![byte(hex); count.parse().unwrap()],
        None => (0..word.len()).step_by(2).map(|at| byte(&word[at..at + 2])).collect(),
    };
    let part = |(at, part): (usize, &str)| -> Vec<u8> {
        if at % 2 == 1 { part.into() } else { part.split_whitespace().flat_map(word).collect() }
    };
    notation.split('\'').enumerate().flat_map(part).collect()
}
