//! HTTP/2 frames and HPACK, on new connections and on ones that are older than the agent.

#![no_main]

use std::collections::HashSet;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use mountscope::wire::{Connection, Rpc, Side};
use mountscope_fuzz::{METHODS, PREFACE, frame, reply, request, settings};

#[derive(Arbitrary, Debug)]
enum Piece<'a> {
    Bytes(&'a [u8]),
    Frame { kind: u8, flags: u8, stream: u8, payload: &'a [u8] },
    Request { stream: u8, method: u8, body: &'a [u8] },
    Reply { stream: u8, code: u8, text: &'a [u8] },
}

#[derive(Arbitrary, Debug)]
struct Write<'a> {
    by_server: bool,
    follows_gap: bool,
    /// Where the piece is split into two writes.
    split: u8,
    piece: Piece<'a>,
}

impl Piece<'_> {
    fn bytes(&self) -> Vec<u8> {
        match *self {
            Self::Bytes(bytes) => bytes.to_vec(),
            Self::Frame { kind, flags, stream, payload } => {
                frame(kind % 11, flags, u32::from(stream % 16), payload)
            }
            Self::Request { stream, method, body } => {
                request(u32::from(stream % 16), METHODS[usize::from(method) % METHODS.len()], body)
            }
            Self::Reply { stream, code, text } => reply(u32::from(stream % 16), code % 20, text),
        }
    }
}

fuzz_target!(|input: (bool, Vec<Write>)| {
    let (is_new, writes) = input;
    let (mut connection, mut rpcs) = (Connection::default(), Vec::new());
    let mut offsets = [1000, 1000];
    if is_new {
        let greetings = [[PREFACE, &settings()].concat(), settings()];
        for (side, greeting) in [Side::Client, Side::Server].into_iter().zip(greetings) {
            connection.feed(side, 0, &greeting, &mut rpcs).unwrap();
            offsets[side as usize] = greeting.len() as u64;
        }
    }
    for write in writes {
        let side = if write.by_server { Side::Server } else { Side::Client };
        let (bytes, offset) = (write.piece.bytes(), &mut offsets[side as usize]);
        *offset += u64::from(write.follows_gap);
        let (first, second) = bytes.split_at(usize::from(write.split).min(bytes.len()));
        for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
            let _ = connection.feed(side, *offset, part, &mut rpcs);
            *offset += part.len() as u64;
        }
    }

    let mut open = HashSet::new();
    for rpc in &rpcs {
        match rpc {
            Rpc::Began { stream, .. } => assert!(open.insert(stream), "began twice: {rpcs:?}"),
            Rpc::Ended { stream, .. } => assert!(open.remove(stream), "never began: {rpcs:?}"),
        }
    }
    assert!(connection.buffered() < 2 << 20, "a few KiB made it hold {}", connection.buffered());
});
