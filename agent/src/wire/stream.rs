//! One call, from the frames of its stream.

use mountscope_core::csi::Code;

use super::frames::Frame;
use super::headers::{RequestHeaders, Trailers};
use super::hpack::Field;
use super::message::Message;
use super::shape::{Guess, Learnt};
use super::{Body, End, Method, Rpc, Side, messages};

/// A Kubernetes Secret holds at most 1 MiB; the CSI specification allows 4 KiB a map.
const MAX_REQUEST_BYTES: usize = (1 << 20) + (64 << 10);
/// Only replies that name a driver, give statistics or tell a method are read.
const MAX_REPLY_BYTES: usize = 4096;
const UNIMPLEMENTED: Code = Code(12);

#[derive(Default)]
pub struct Stream {
    /// The request's headers, until `Began` is given.
    pub headers: Option<RequestHeaders>,
    pub began: bool,
    /// What is known of a method that is not, and the entries to learn it for.
    doubt: Option<(Guess, Vec<u64>)>,
    request: Message,
    has_reply_headers: bool,
    reply: Message,
    /// Held back when the reply is recorded before the request.
    end: Option<End>,
}

impl Stream {
    pub fn buffered(&self) -> usize {
        let text =
            if let Some(End::Status { message, .. }) = &self.end { message.len() } else { 0 };
        size_of::<Self>() + self.request.buffered() + self.reply.buffered() + text
    }

    /// Whether it has been answered, and nothing of its request has been seen.
    pub fn lacks_request(&self) -> bool {
        self.end.is_some() && !self.began
    }

    /// The indexes mean something else after a gap.
    pub fn forget_entries(&mut self) {
        if let Some((_, old_entries)) = &mut self.doubt {
            old_entries.clear();
        }
    }

    /// Returns whether there is no more of the request to wait for.
    pub fn take_in(&mut self, side: Side, frame: Frame, fields: &[Field]) -> bool {
        match (side, frame) {
            (Side::Client, Frame::Headers { last, .. }) => return last,
            (Side::Client, Frame::Data { data, last, .. }) => {
                self.request.push(data, MAX_REQUEST_BYTES);
                return last || self.request.is_finished();
            }
            (Side::Server, Frame::Data { data, .. }) => self.reply.push(data, MAX_REPLY_BYTES),
            (Side::Server, Frame::Headers { last: true, .. }) => {
                let Trailers { code, message, inferred } =
                    Trailers::of(fields, !self.has_reply_headers, self.reply.has_begun());
                // A server answers the headers alone for a method that it lacks. Any other answer
                // may repeat the secrets of a message that was lost.
                if self.headers.is_some() && code != UNIMPLEMENTED {
                    self.request = Message::unreadable();
                }
                let body = self.reply.take();
                self.end.get_or_insert(End::Status { code, message, body, inferred });
            }
            (Side::Server, Frame::Headers { .. }) => self.has_reply_headers = true,
            (by, Frame::Reset { .. }) => drop(self.end.get_or_insert(End::Reset { by })),
        }
        self.end.is_some()
    }

    pub fn begin(&mut self, stream: u32, learnt: &mut Learnt) -> Option<Rpc> {
        let RequestHeaders { path, timeout, old_entries } = self.headers.take()?;
        let body = self.request.take();
        let method = if let Some(path) = path {
            learnt.sent(messages::csi_method(&path).unwrap_or_default());
            Method::Sent(path)
        } else {
            let request = if let Body::Message(bytes) = &body { &**bytes } else { &[] };
            match learnt.guess(&old_entries, request) {
                Guess::Sure(method) => Method::Inferred(method),
                guess => {
                    self.doubt = Some((guess, old_entries));
                    let names_path = matches!(guess, Guess::UnmountOrStats(_) | Guess::NoStats(_));
                    Method::Unknown { names_path }
                }
            }
        };
        self.began = true;
        Some(Rpc::Began { stream, method, timeout, body })
    }

    pub fn end(&mut self, stream: u32, learnt: &mut Learnt) -> Option<Rpc> {
        let end = self.end.take_if(|_| self.began)?;
        let method = match (&end, &self.doubt) {
            (
                End::Status { code: Code::OK, body: Body::Message(reply), .. },
                Some((guess, old_entries)),
            ) => learnt.settle(*guess, old_entries, reply),
            _ => None,
        };
        Some(Rpc::Ended { stream, end, method })
    }
}
