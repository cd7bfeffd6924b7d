//! Splits one direction of a connection into HTTP/2 frames (RFC 9113).

use super::{Fault, Side};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_BYTES: usize = 9;
/// gRPC's own default limits on headers are 8 to 16 KiB.
const MAX_BLOCK_BYTES: usize = 128 << 10;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PRIORITY_FRAME: u8 = 2;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 0x1;
const ACK: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

/// The frames that matter to gRPC. `last` is END_STREAM.
pub enum Frame<'a> {
    /// All or part of a frame's data: it is passed on as it comes, not buffered.
    Data {
        stream: u32,
        data: &'a [u8],
        last: bool,
    },
    /// A whole block, with its continuations.
    Headers {
        stream: u32,
        block: Vec<u8>,
        last: bool,
    },
    Reset {
        stream: u32,
    },
}

#[derive(Clone, Copy)]
struct Header {
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Header {
    /// With the length of its payload.
    fn parse([l0, l1, l2, kind, flags, stream @ ..]: [u8; HEADER_BYTES]) -> (Self, usize) {
        (
            Self { kind, flags, stream: u32::from_be_bytes(stream) & 0x7fff_ffff },
            u32::from_be_bytes([0, l0, l1, l2]) as usize,
        )
    }

    /// Whether a gRPC peer would send it. Other bytes pass for one about once in a million.
    fn is_plausible(self, len: usize) -> bool {
        let (of_call, of_connection) = (self.stream % 2 == 1, self.stream == 0);
        let only = |flags: u8| self.flags & !flags == 0;
        match self.kind {
            DATA => of_call && only(END_STREAM | PADDED),
            HEADERS => {
                of_call
                    && only(END_STREAM | END_HEADERS | PADDED | PRIORITY)
                    && len <= MAX_BLOCK_BYTES
            }
            CONTINUATION => of_call && only(END_HEADERS),
            PRIORITY_FRAME => of_call && only(0) && len == PRIORITY_BYTES,
            RST_STREAM => of_call && only(0) && len == 4,
            SETTINGS => of_connection && only(ACK) && len.is_multiple_of(6) && len <= 256,
            PING => of_connection && only(ACK) && len == 8,
            GOAWAY => of_connection && only(0) && (8..4096).contains(&len),
            WINDOW_UPDATE => (of_call || of_connection) && only(0) && len == 4,
            _ => false,
        }
    }
}

/// Whether a write starts with the first bytes of a connection, as far as it goes.
pub fn is_start(side: Side, write: &[u8]) -> bool {
    match (side, write.first_chunk().copied().map(Header::parse)) {
        (Side::Client, _) => write.starts_with(&PREFACE[..write.len().min(PREFACE.len())]),
        (Side::Server, Some((header, len))) => {
            header.kind == SETTINGS && header.flags == 0 && header.is_plausible(len)
        }
        (Side::Server, None) => false,
    }
}

/// Whether a write starts at a frame: it is whole frames, and after one of those perhaps the start
/// of another. Boundaries are not looked for further in, where a request's own bytes could pose as
/// frames.
pub fn is_at_boundary(mut write: &[u8]) -> bool {
    let mut whole_frames = 0;
    while let Some((header, len)) = write.first_chunk().copied().map(Header::parse) {
        if !header.is_plausible(len) || (whole_frames == 0 && header.kind == CONTINUATION) {
            return false;
        }
        match write.get(HEADER_BYTES + len..) {
            Some(rest) => (write, whole_frames) = (rest, whole_frames + 1),
            None => break,
        }
    }
    whole_frames > 0
}

enum State {
    Preface(&'static [u8]),
    Header,
    PadLength {
        header: Header,
        left: usize,
    },
    /// `skip` bytes of priority come before `left` bytes of content, and `padding` after.
    Payload {
        header: Header,
        skip: usize,
        left: usize,
        padding: usize,
    },
    Padding(usize),
}

pub struct Frames {
    state: State,
    header: Vec<u8>,
    saw_settings: bool,
    /// The HEADERS frame whose block is being collected.
    block_of: Option<Header>,
    block: Vec<u8>,
}

fn take<'a>(bytes: &mut &'a [u8], wanted: &mut usize) -> &'a [u8] {
    let (taken, rest) = bytes.split_at(bytes.len().min(*wanted));
    *wanted -= taken.len();
    *bytes = rest;
    taken
}

impl Frames {
    pub fn new(side: Side) -> Self {
        let state = if side == Side::Client { State::Preface(PREFACE) } else { State::Header };
        Self { state, header: Vec::new(), saw_settings: false, block_of: None, block: Vec::new() }
    }

    /// For bytes that start at a frame in the middle of a connection.
    pub fn resumed() -> Self {
        Self { saw_settings: true, ..Self::new(Side::Server) }
    }

    pub fn buffered(&self) -> usize {
        self.block.len()
    }

    /// Consumes `bytes` up to the end of the next frame. `None` once they are used up.
    pub fn next<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Frame<'a>>, Fault> {
        loop {
            match &mut self.state {
                State::Payload { header, skip, left, padding } => {
                    take(bytes, skip);
                    let content = take(bytes, left);
                    let (header, complete) = (*header, *skip + *left == 0);
                    if complete {
                        self.state = State::Padding(*padding);
                    }
                    let frame = self.content(header, content, complete)?;
                    if frame.is_some() || !complete {
                        return Ok(frame);
                    }
                }
                State::Padding(0) | State::Preface([]) => self.state = State::Header,
                _ if bytes.is_empty() => return Ok(None),
                State::Padding(left) => {
                    take(bytes, left);
                }
                State::Preface(expected) => {
                    let given = take(bytes, &mut expected.len());
                    *expected = expected.strip_prefix(given).ok_or(Fault::NotHttp2)?;
                }
                State::Header => {
                    self.header
                        .extend_from_slice(take(bytes, &mut (HEADER_BYTES - self.header.len())));
                    if let Some(&header) = self.header.first_chunk() {
                        self.header.clear();
                        self.state = self.begin(header)?;
                    }
                }
                State::PadLength { header, left } => {
                    let padding = take(bytes, &mut 1)[0].into();
                    self.state = payload(*header, *left, padding)?;
                }
            }
        }
    }

    fn begin(&mut self, bytes: [u8; HEADER_BYTES]) -> Result<State, Fault> {
        let (header, len) = Header::parse(bytes);
        let Header { kind, flags, .. } = header;
        if !std::mem::replace(&mut self.saw_settings, true)
            && (kind != SETTINGS
                || flags & ACK != 0
                || header.stream != 0
                || !len.is_multiple_of(6))
        {
            return Err(Fault::NotHttp2);
        }
        let continues = self.block_of.map(|open| open.stream);
        if continues != (kind == CONTINUATION).then_some(header.stream) {
            return Err(Fault::Malformed);
        }
        if kind == HEADERS {
            self.block_of = Some(header);
        }
        if matches!(kind, DATA | HEADERS) && flags & PADDED != 0 {
            return Ok(State::PadLength {
                header,
                left: len.checked_sub(1).ok_or(Fault::Malformed)?,
            });
        }
        payload(header, len, 0)
    }

    fn content<'a>(
        &mut self,
        header: Header,
        data: &'a [u8],
        complete: bool,
    ) -> Result<Option<Frame<'a>>, Fault> {
        let stream = header.stream;
        Ok(match header.kind {
            DATA if complete || !data.is_empty() => {
                Some(Frame::Data { stream, data, last: complete && header.flags & END_STREAM != 0 })
            }
            HEADERS | CONTINUATION => {
                if self.block.len() + data.len() > MAX_BLOCK_BYTES {
                    return Err(Fault::TooLarge);
                }
                self.block.extend_from_slice(data);
                let first = self.block_of.take_if(|_| complete && header.flags & END_HEADERS != 0);
                first.map(|first| Frame::Headers {
                    stream,
                    block: std::mem::take(&mut self.block),
                    last: first.flags & END_STREAM != 0,
                })
            }
            RST_STREAM if complete => Some(Frame::Reset { stream }),
            _ => None,
        })
    }
}

fn payload(header: Header, len: usize, padding: usize) -> Result<State, Fault> {
    let has_priority = header.kind == HEADERS && header.flags & PRIORITY != 0;
    let skip = if has_priority { PRIORITY_BYTES } else { 0 };
    let left = len.checked_sub(skip + padding).ok_or(Fault::Malformed)?;
    Ok(State::Payload { header, skip, left, padding })
}
