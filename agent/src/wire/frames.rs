//! Splits one direction of a connection into HTTP/2 frames (RFC 9113).

use super::{Fault, Side};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_BYTES: usize = 9;
/// gRPC's own default limits on headers are 8 to 16 KiB.
const MAX_BLOCK_BYTES: usize = 128 << 10;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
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
        let [l0, l1, l2, kind, flags, stream @ ..] = bytes;
        let len = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        let header = Header { kind, flags, stream: u32::from_be_bytes(stream) & 0x7fff_ffff };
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
