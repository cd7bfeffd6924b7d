//! From the bytes of one connection to gRPC calls. No sockets and no clock.

mod frames;
mod headers;
pub mod messages;

use std::collections::BTreeMap;
use std::time::Duration;

use self::frames::{Frame, Frames};
use self::headers::{HeaderDecoder, Headers};
use crate::model::csi::Code;

/// A Kubernetes Secret holds at most 1 MiB; the CSI specification allows 4 KiB a map.
const MAX_REQUEST_BYTES: usize = (1 << 20) + (64 << 10);
/// Only replies that name a driver are read.
const MAX_REPLY_BYTES: usize = 4096;
const MAX_STREAMS: usize = 1024;
const MESSAGE_PREFIX: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// Why a connection can no longer be decoded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("it does not start as HTTP/2 does")]
    NotHttp2,
    #[error("some of its bytes were lost")]
    Gap,
    #[error("it breaks the rules of HTTP/2")]
    Malformed,
    #[error("it is over a size limit")]
    TooLarge,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Message(Vec<u8>),
    /// The stream ended before a message was sent.
    Absent,
    /// Too large, or compressed.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Status { code: Code, message: Vec<u8>, body: Body },
    Reset { by: Side },
}

/// Each stream gives `Began` and then, once it ends, `Ended`.
#[derive(Clone, Debug, PartialEq)]
pub enum Rpc {
    Began { stream: u32, path: String, timeout: Option<Duration>, body: Body },
    Ended { stream: u32, end: End },
}

/// The first gRPC message of one direction of a stream.
#[derive(Default)]
struct Message {
    bytes: Vec<u8>,
    unreadable: bool,
}

impl Message {
    fn declared_len(&self) -> Option<usize> {
        let [_compressed, len @ ..] = *self.bytes.first_chunk::<MESSAGE_PREFIX>()?;
        Some(u32::from_be_bytes(len) as usize)
    }

    fn push(&mut self, data: &[u8], limit: usize) {
        if self.is_finished() {
            return;
        }
        self.bytes.extend_from_slice(data);
        if self.declared_len().is_some_and(|len| len > limit || self.bytes[0] != 0) {
            *self = Self { bytes: Vec::new(), unreadable: true };
        }
    }

    fn is_finished(&self) -> bool {
        self.unreadable
            || self.declared_len().is_some_and(|len| self.bytes.len() >= MESSAGE_PREFIX + len)
    }

    fn take(&mut self) -> Body {
        let body = match self.declared_len() {
            _ if self.unreadable => Body::Unreadable,
            Some(len) if self.is_finished() => {
                Body::Message(self.bytes[MESSAGE_PREFIX..][..len].to_vec())
            }
            _ => Body::Absent,
        };
        *self = Self { bytes: Vec::new(), unreadable: true };
        body
    }
}

#[derive(Default)]
struct Stream {
    /// The request's headers, until `Began` is given.
    headers: Option<Headers>,
    began: bool,
    request: Message,
    reply: Message,
    /// Held back when the reply is recorded before the request.
    end: Option<End>,
}

struct Direction {
    offset: u64,
    frames: Frames,
    headers: HeaderDecoder,
}

pub struct Connection {
    directions: [Direction; 2],
    streams: BTreeMap<u32, Stream>,
    last_opened: u32,
}

impl Default for Connection {
    fn default() -> Self {
        let direction = |side| Direction {
            offset: 0,
            frames: Frames::new(side),
            headers: HeaderDecoder::new(),
        };
        Self {
            directions: [direction(Side::Client), direction(Side::Server)],
            streams: BTreeMap::new(),
            last_opened: 0,
        }
    }
}

impl Connection {
    /// Takes the bytes that `side` sent from `offset` on. After a fault the connection is useless.
    pub fn feed(
        &mut self,
        side: Side,
        offset: u64,
        mut bytes: &[u8],
        rpcs: &mut Vec<Rpc>,
    ) -> Result<(), Fault> {
        let direction = &mut self.directions[side as usize];
        if offset != direction.offset {
            return Err(Fault::Gap);
        }
        direction.offset += bytes.len() as u64;
        while let Some(frame) = self.directions[side as usize].frames.next(&mut bytes)? {
            self.handle(side, frame, rpcs)?;
        }
        Ok(())
    }

    /// The memory held for unfinished frames and messages.
    pub fn buffered(&self) -> usize {
        let frames = self.directions.iter().map(|direction| direction.frames.buffered());
        let messages = self.streams.values().map(|s| s.request.bytes.len() + s.reply.bytes.len());
        frames.chain(messages).sum()
    }

    fn handle(&mut self, side: Side, frame: Frame, rpcs: &mut Vec<Rpc>) -> Result<(), Fault> {
        let (Frame::Data { stream: id, .. }
        | Frame::Headers { stream: id, .. }
        | Frame::Reset { stream: id }) = frame;
        // Every block changes the HPACK table, also that of a stream that is over.
        let headers = match &frame {
            Frame::Headers { block, .. } => {
                Some(self.directions[side as usize].headers.decode(block)?)
            }
            _ => None,
        };
        if id > self.last_opened && !self.streams.contains_key(&id) {
            if self.streams.len() >= MAX_STREAMS {
                return Err(Fault::TooLarge);
            }
            self.streams.insert(id, Stream::default());
        }
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(()) };
        let mut request_over = false;
        match (side, frame) {
            (Side::Client, Frame::Headers { last, .. }) => {
                if id > self.last_opened {
                    self.last_opened = id;
                    stream.headers = headers;
                }
                request_over = last;
            }
            (Side::Client, Frame::Data { data, last, .. }) => {
                stream.request.push(data, MAX_REQUEST_BYTES);
                request_over = last || stream.request.is_finished();
            }
            (Side::Server, Frame::Data { data, .. }) => stream.reply.push(data, MAX_REPLY_BYTES),
            (Side::Server, Frame::Headers { last: true, .. }) => {
                let Headers { status, message, .. } = headers.unwrap_or_default();
                let code = status.unwrap_or(Code::UNKNOWN);
                stream.end.get_or_insert(End::Status { code, message, body: stream.reply.take() });
            }
            (Side::Server, Frame::Headers { .. }) => {}
            (by, Frame::Reset { .. }) => {
                stream.end.get_or_insert(End::Reset { by });
            }
        }
        // A server may answer the headers alone, as it does for a method that it lacks.
        let is_reset = matches!(stream.end, Some(End::Reset { .. }));
        let is_answered_early = stream.end.is_some() && side == Side::Server;
        if (request_over || is_reset || is_answered_early)
            && let Some(Headers { path, timeout, .. }) = stream.headers.take()
        {
            stream.began = true;
            rpcs.push(Rpc::Began { stream: id, path, timeout, body: stream.request.take() });
        }
        if stream.began
            && let Some(end) = stream.end.take()
        {
            self.streams.remove(&id);
            rpcs.push(Rpc::Ended { stream: id, end });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
