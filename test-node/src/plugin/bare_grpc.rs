//! Just enough gRPC to answer kubelet's plugin watcher. That sends the socket's path as `:authority`,
//! for which tonic resets the stream; here no header is read at all.

use std::collections::HashMap;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const PREFACE_LENGTH: usize = 24;
/// A flag and a length before each message.
const MESSAGE_PREFIX: usize = 5;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;

const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// In HPACK, from the static table and plain literals.
const REPLY_HEADERS: &[u8] = b"\x88\x0f\x10\x10application/grpc";
const TRAILERS: &[u8] = b"\x00\x0bgrpc-status\x010";

/// Answers each request's message with the message that `answer` gives, until that fails or the
/// caller hangs up.
pub(super) async fn serve(
    mut peer: UnixStream,
    answer: impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<()> {
    peer.write_all(&frame(SETTINGS, 0, 0, &[])).await?;
    peer.read_exact(&mut [0; PREFACE_LENGTH]).await?;
    let mut requests = HashMap::<u32, Vec<u8>>::new();
    loop {
        let [length @ .., kind] = peer.read_u32().await?.to_be_bytes();
        let (flags, stream) = (peer.read_u8().await?, peer.read_u32().await?);
        let mut payload =
            vec![0; u32::from_be_bytes([0, length[0], length[1], length[2]]) as usize];
        peer.read_exact(&mut payload).await?;
        let output = match kind {
            SETTINGS if flags & ACK == 0 => frame(SETTINGS, ACK, 0, &[]),
            PING if flags & ACK == 0 => frame(PING, ACK, 0, &payload),
            DATA => {
                let request = requests.entry(stream).or_default();
                request.extend(payload);
                if flags & END_STREAM == 0 {
                    continue;
                }
                reply(stream, &answer(request.get(MESSAGE_PREFIX..).unwrap_or_default())?)
            }
            _ => continue,
        };
        peer.write_all(&output).await?;
    }
}

fn reply(stream: u32, message: &[u8]) -> Vec<u8> {
    let body = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
    [
        frame(HEADERS, END_HEADERS, stream, REPLY_HEADERS),
        frame(DATA, 0, stream, &body),
        frame(HEADERS, END_HEADERS | END_STREAM, stream, TRAILERS),
    ]
    .concat()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
