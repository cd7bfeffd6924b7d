//! From the bytes of one connection to gRPC calls. No sockets and no clock.
//!
//! A connection may be older than the agent, or have lost bytes. Decoding then resumes at the next
//! write that starts with a frame, and what the headers no longer say is inferred.

mod frames;
mod headers;
mod hpack;
mod message;
pub mod messages;
mod shape;

use std::collections::BTreeMap;
use std::time::Duration;

use self::frames::{Frame, Frames};
use self::headers::{RequestHeaders, Trailers};
use self::message::Message;
use self::shape::{Guess, Learnt};
use crate::model::csi::Code;

/// A Kubernetes Secret holds at most 1 MiB; the CSI specification allows 4 KiB a map.
const MAX_REQUEST_BYTES: usize = (1 << 20) + (64 << 10);
/// Only replies that name a driver or tell a method are read.
const MAX_REPLY_BYTES: usize = 4096;
const MAX_STREAMS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// Why bytes of a connection were not decoded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("it does not start with a frame of HTTP/2")]
    NotHttp2,
    #[error("bytes before it were lost")]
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
pub enum Method {
    /// The path in the request's headers.
    Sent(String),
    /// A CSI method, by the shape of the request.
    Inferred(&'static str),
    /// `names_path` is whether the request is a volume's id and a path.
    Unknown { names_path: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Status {
        code: Code,
        message: Vec<u8>,
        body: Body,
        inferred: bool,
    },
    Reset {
        by: Side,
    },
    /// Its end may be among bytes that were not decoded.
    Unseen,
}

/// Each stream gives `Began` and then, once it ends, `Ended`.
#[derive(Clone, Debug, PartialEq)]
pub enum Rpc {
    Began {
        stream: u32,
        method: Method,
        timeout: Option<Duration>,
        body: Body,
    },
    /// `method` is one that was unknown until the reply told it.
    Ended {
        stream: u32,
        end: End,
        method: Option<&'static str>,
    },
}

#[derive(Default)]
struct Stream {
    /// The request's headers, until `Began` is given.
    headers: Option<RequestHeaders>,
    began: bool,
    /// What is known of a method that is not, and the entries to learn it for.
    doubt: Option<(Guess, Vec<u64>)>,
    request: Message,
    has_reply_headers: bool,
    reply: Message,
    /// Held back when the reply is recorded before the request.
    end: Option<End>,
}

impl Stream {
    fn buffered(&self) -> usize {
        let text =
            if let Some(End::Status { message, .. }) = &self.end { message.len() } else { 0 };
        size_of::<Self>() + self.request.buffered() + self.reply.buffered() + text
    }
}

#[derive(Default)]
struct Direction {
    offset: u64,
    /// `None` while the place in the stream is not known.
    decoder: Option<(Frames, hpack::Decoder)>,
}

#[derive(Default)]
pub struct Connection {
    directions: [Direction; 2],
    streams: BTreeMap<u32, Stream>,
    last_opened: u32,
    saw_preface: bool,
    learnt: Learnt,
}

impl Connection {
    /// Takes one write, which `side` made at `offset`. After a fault, later writes can still be decoded.
    pub fn feed(
        &mut self,
        side: Side,
        offset: u64,
        bytes: &[u8],
        rpcs: &mut Vec<Rpc>,
    ) -> Result<(), Fault> {
        let expected = std::mem::replace(
            &mut self.directions[side as usize].offset,
            offset.saturating_add(bytes.len() as u64),
        );
        if offset != expected {
            self.lose_place(side, rpcs);
        }
        let decoded = self.decode(side, offset == 0 && expected == 0, bytes, rpcs);
        decoded.inspect_err(|_| self.lose_place(side, rpcs))?;
        if offset == expected { Ok(()) } else { Err(Fault::Gap) }
    }

    /// Drops all that is held for `side`, as after bytes of it were lost.
    pub fn lose_place(&mut self, side: Side, rpcs: &mut Vec<Rpc>) {
        self.directions[side as usize].decoder = None;
        if side == Side::Client {
            self.learnt.forget_entries();
        }
        // A call that has begun needs nothing more of its client.
        for (stream, own) in
            self.streams.extract_if(.., |_, own| side == Side::Server || !own.began)
        {
            rpcs.extend(own.began.then_some(Rpc::Ended { stream, end: End::Unseen, method: None }));
        }
    }

    /// The memory held for unfinished frames and messages.
    pub fn buffered(&self) -> usize {
        let decoders = self.directions.iter().flat_map(|direction| &direction.decoder);
        decoders
            .map(|(frames, table)| frames.buffered() + table.buffered())
            .chain(self.streams.values().map(Stream::buffered))
            .sum()
    }

    fn decode(
        &mut self,
        side: Side,
        is_first: bool,
        mut bytes: &[u8],
        rpcs: &mut Vec<Rpc>,
    ) -> Result<(), Fault> {
        let (mut frames, mut table) = match self.directions[side as usize].decoder.take() {
            Some(decoder) => decoder,
            None if side == Side::Client && is_first && frames::is_start(side, bytes) => {
                self.saw_preface = true;
                (Frames::new(side), hpack::Decoder::new(true))
            }
            None if side == Side::Server && is_first && self.saw_preface => {
                (Frames::new(side), hpack::Decoder::new(true))
            }
            // A server also sends settings later on, so they do not show that its table is empty.
            None if frames::is_at_boundary(bytes)
                || (is_first && frames::is_start(side, bytes)) =>
            {
                (Frames::resumed(), hpack::Decoder::new(false))
            }
            None => return Err(Fault::NotHttp2),
        };
        while let Some(frame) = frames.next(&mut bytes)? {
            // Every block changes the table, also that of a stream that is over.
            let fields = if let Frame::Headers { block, .. } = &frame {
                table.decode(block)?
            } else {
                Vec::new()
            };
            self.handle(side, frame, &fields, rpcs)?;
        }
        self.directions[side as usize].decoder = Some((frames, table));
        Ok(())
    }

    fn handle(
        &mut self,
        side: Side,
        frame: Frame,
        fields: &[hpack::Field],
        rpcs: &mut Vec<Rpc>,
    ) -> Result<(), Fault> {
        let (Frame::Data { stream: id, .. }
        | Frame::Headers { stream: id, .. }
        | Frame::Reset { stream: id }) = frame;
        // A request's headers may have gone just before the agent came, and its message after.
        let headers = match (side, &frame) {
            (Side::Client, Frame::Headers { .. }) => Some(RequestHeaders::of(fields)),
            (Side::Client, Frame::Data { data, .. }) if message::is_whole(data) => {
                Some(RequestHeaders::default())
            }
            _ => None,
        };
        if id > self.last_opened && (side == Side::Server || headers.is_some()) {
            if self.streams.len() >= MAX_STREAMS {
                return Err(Fault::TooLarge);
            }
            let stream = self.streams.entry(id).or_default();
            if headers.is_some() {
                stream.headers = headers;
                // Replies to requests that were never seen.
                self.streams
                    .extract_if(self.last_opened + 1..id, |_, own| {
                        !own.began && own.headers.is_none()
                    })
                    .for_each(drop);
                self.last_opened = id;
            }
        }
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(()) };
        let mut request_over = false;
        match (side, frame) {
            (Side::Client, Frame::Headers { last, .. }) => request_over = last,
            (Side::Client, Frame::Data { data, last, .. }) => {
                stream.request.push(data, MAX_REQUEST_BYTES);
                request_over = last || stream.request.is_finished();
            }
            (Side::Server, Frame::Data { data, .. }) => stream.reply.push(data, MAX_REPLY_BYTES),
            (Side::Server, Frame::Headers { last: true, .. }) => {
                let Trailers { code, message, inferred } =
                    Trailers::of(fields, !stream.has_reply_headers, stream.reply.has_begun());
                stream.end.get_or_insert(End::Status {
                    code,
                    message,
                    body: stream.reply.take(),
                    inferred,
                });
            }
            (Side::Server, Frame::Headers { .. }) => stream.has_reply_headers = true,
            (by, Frame::Reset { .. }) => drop(stream.end.get_or_insert(End::Reset { by })),
        }
        // A server may answer the headers alone, as it does for a method that it lacks.
        let is_reset = matches!(stream.end, Some(End::Reset { .. }));
        let is_answered_early = stream.end.is_some() && side == Side::Server;
        if (request_over || is_reset || is_answered_early)
            && let Some(RequestHeaders { path, timeout, old_entries }) = stream.headers.take()
        {
            let body = stream.request.take();
            let method = path.map_or_else(
                || match self
                    .learnt
                    .guess(&old_entries, if let Body::Message(bytes) = &body { bytes } else { &[] })
                {
                    Guess::Sure(method) => Method::Inferred(method),
                    guess => {
                        stream.doubt = Some((guess, old_entries));
                        Method::Unknown { names_path: matches!(guess, Guess::UnmountOrStats(_)) }
                    }
                },
                Method::Sent,
            );
            stream.began = true;
            rpcs.push(Rpc::Began { stream: id, method, timeout, body });
        }
        if stream.began
            && let Some(end) = stream.end.take()
        {
            let doubt = self.streams.remove(&id).and_then(|stream| stream.doubt);
            let method = match (&end, doubt) {
                (
                    End::Status { code: Code::OK, body: Body::Message(reply), .. },
                    Some((guess, old_entries)),
                ) => shape::settle(guess, reply).inspect(|method| {
                    shape::is_certain(method)
                        .then(|| self.learnt.learn(&old_entries, method))
                        .unwrap_or_default()
                }),
                _ => None,
            };
            rpcs.push(Rpc::Ended { stream: id, end, method });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
