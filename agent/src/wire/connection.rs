//! Keeps the place in both directions of a connection, and hands each frame to its stream.

use std::collections::BTreeMap;

use super::frames::{self, Frame, Frames};
use super::headers::RequestHeaders;
use super::shape::Learnt;
use super::stream::Stream;
use super::{End, Fault, Rpc, Side, hpack, message};

const MAX_STREAMS: usize = 1024;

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
    /// The first stream whose request was seen. Zero until then.
    first_opened: u32,
    last_opened: u32,
    saw_preface: bool,
    learnt: Learnt,
    missed_calls: usize,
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
            self.streams.values_mut().for_each(Stream::forget_entries);
        }
        // A call that has begun needs nothing more of its client.
        for (stream, own) in
            self.streams.extract_if(.., |_, own| side == Side::Server || !own.began)
        {
            rpcs.extend(own.began.then_some(Rpc::Ended { stream, end: End::Unseen, method: None }));
        }
    }

    /// Stops waiting for the requests of replies that were recorded first.
    pub fn give_up_on_requests(&mut self) {
        self.missed_calls +=
            self.streams.extract_if(.., |_, stream| stream.lacks_request()).count();
    }

    /// How many calls have been answered whose requests were not seen, since the last time.
    pub fn take_missed_calls(&mut self) -> usize {
        std::mem::take(&mut self.missed_calls)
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
                let is_unseen =
                    |_: &u32, earlier: &mut Stream| !earlier.began && earlier.headers.is_none();
                let unseen = self.streams.extract_if(self.last_opened + 1..id, is_unseen);
                self.missed_calls += unseen.filter(|(_, earlier)| earlier.lacks_request()).count();
                if self.first_opened == 0 {
                    self.first_opened = id;
                }
                self.last_opened = id;
            }
        }
        let Some(stream) = self.streams.get_mut(&id) else {
            // A call from before the first that was seen may be answered after it.
            let is_end = side == Side::Server && matches!(frame, Frame::Headers { last: true, .. });
            self.missed_calls += usize::from(is_end && id < self.first_opened);
            return Ok(());
        };
        let is_request_over = stream.take_in(side, frame, fields);
        if is_request_over {
            rpcs.extend(stream.begin(id, &mut self.learnt));
        }
        if let Some(ended) = stream.end(id, &mut self.learnt) {
            self.streams.remove(&id);
            rpcs.push(ended);
        }
        Ok(())
    }
}
