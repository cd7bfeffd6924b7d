//! HPACK (RFC 7541), also for a connection whose start was not seen.
//!
//! Decoders in libraries give up at the first index that their table lacks. Here such an index is
//! an entry from before the agent: unknown, but the same one each time that it is sent. Only the
//! four headers that the agent reads are kept, for others may carry credentials.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

use super::Fault;

const STATIC_ENTRIES: usize = 61;
const ENTRY_OVERHEAD: usize = 32;
const DEFAULT_TABLE_BYTES: usize = 4096;
/// gRPC implementations keep the default.
const MAX_TABLE_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    Path,
    Timeout,
    Status,
    Message,
    ContentType,
    Other,
    /// It is that of an entry from before the agent.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    /// The value is left empty for names that are not read.
    Known(Name, Vec<u8>),
    /// An entry from before the agent, by how many others were added between it and the first seen.
    Old(u64),
}

impl Name {
    fn of(name: &[u8]) -> Self {
        match name {
            b":path" => Self::Path,
            b"grpc-timeout" => Self::Timeout,
            b"grpc-status" => Self::Status,
            b"grpc-message" => Self::Message,
            b"content-type" => Self::ContentType,
            _ => Self::Other,
        }
    }
}

pub struct Decoder {
    /// Newest first. Entries are counted smaller than the sender counts them, so this holds all
    /// that the sender's table does of those that were seen.
    table: VecDeque<(Name, Vec<u8>)>,
    bytes: usize,
    limit: usize,
    added: u64,
    saw_start: bool,
}

fn integer(block: &mut &[u8], prefix_bits: u32) -> Result<usize, Fault> {
    let mut next =
        || block.split_off_first().map(|byte| usize::from(*byte)).ok_or(Fault::Malformed);
    let full = (1 << prefix_bits) - 1;
    let mut value = next()? & full;
    if value < full {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Fault::Malformed)
}

fn string(block: &mut &[u8], is_wanted: bool) -> Result<Vec<u8>, Fault> {
    let is_huffman = block.first().is_some_and(|byte| byte & 0x80 != 0);
    let len = integer(block, 7)?;
    let bytes = block.split_off(..len).ok_or(Fault::Malformed)?;
    let mut text = Vec::new();
    match (is_wanted, is_huffman) {
        (false, _) => {}
        (true, false) => text.extend_from_slice(bytes),
        (true, true) => httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FourBits)
            .map_err(|_| Fault::Malformed)?,
    }
    Ok(text)
}

impl Decoder {
    pub fn new(saw_start: bool) -> Self {
        Self { table: VecDeque::new(), bytes: 0, limit: DEFAULT_TABLE_BYTES, added: 0, saw_start }
    }

    pub fn buffered(&self) -> usize {
        self.bytes
    }

    pub fn decode(&mut self, mut block: &[u8]) -> Result<Vec<Field>, Fault> {
        let mut fields = Vec::new();
        while let Some(first) = block.first() {
            if fields.len() >= MAX_FIELDS {
                return Err(Fault::TooLarge);
            }
            match first {
                0x80.. => fields.push(self.entry(integer(&mut block, 7)?)?),
                0x40.. => {
                    let (name, value) = self.literal(&mut block, 6)?;
                    fields.push(Field::Known(name, value.clone()));
                    self.add(name, value);
                }
                0x20.. => match integer(&mut block, 5)? {
                    limit @ ..=MAX_TABLE_BYTES => self.limit = limit,
                    _ => return Err(Fault::TooLarge),
                },
                _ => fields.push(
                    self.literal(&mut block, 4).map(|(name, value)| Field::Known(name, value))?,
                ),
            }
        }
        Ok(fields)
    }

    fn entry(&self, index: usize) -> Result<Field, Fault> {
        let name = match index {
            0 => return Err(Fault::Malformed),
            4 | 5 => Name::Path,
            31 => Name::ContentType,
            1..=STATIC_ENTRIES => Name::Other,
            _ => {
                let position = index - STATIC_ENTRIES - 1;
                return match (self.table.get(position), (position as u64).checked_sub(self.added)) {
                    (Some((name, value)), _) => Ok(Field::Known(*name, value.clone())),
                    (None, Some(age)) if !self.saw_start => Ok(Field::Old(age)),
                    (None, _) => Err(Fault::Malformed),
                };
            }
        };
        Ok(Field::Known(name, Vec::new()))
    }

    fn literal(&self, block: &mut &[u8], prefix_bits: u32) -> Result<(Name, Vec<u8>), Fault> {
        let name = match integer(block, prefix_bits)? {
            0 => Name::of(&string(block, true)?),
            index => match self.entry(index)? {
                Field::Known(name, _) => name,
                Field::Old(_) => Name::Unknown,
            },
        };
        Ok((name, string(block, !matches!(name, Name::Other | Name::ContentType))?))
    }

    fn add(&mut self, name: Name, value: Vec<u8>) {
        self.added += 1;
        self.bytes += value.len() + ENTRY_OVERHEAD;
        self.table.push_front((name, value));
        while self.bytes > self.limit
            && let Some((_, value)) = self.table.pop_back()
        {
            self.bytes -= value.len() + ENTRY_OVERHEAD;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    type Header = (String, String);

    /// Few enough to repeat, and large enough to push each other out of the table.
    fn header() -> impl Strategy<Value = Header> {
        let read = [":path", "grpc-timeout", "grpc-status", "grpc-message", "content-type"];
        let name = prop_oneof![
            prop::sample::select(read.to_vec()).prop_map(str::to_owned),
            (0..30).prop_map(|n| format!("x-{n}")),
        ];
        (name, prop::sample::select(vec![0, 1, 126, 127, 700]).prop_map(|len| "v".repeat(len)))
    }

    fn blocks() -> impl Strategy<Value = Vec<Vec<Header>>> {
        prop::collection::vec(prop::collection::vec(header(), 1..8), 1..30)
    }

    /// Each header from block `start` on, with what it was decoded as.
    fn round_trip(blocks: &[Vec<Header>], start: usize) -> Vec<(&Header, Field)> {
        let (mut encoder, mut decoder) = (loona_hpack::Encoder::new(), Decoder::new(start == 0));
        let mut pairs = Vec::new();
        for (at, headers) in blocks.iter().enumerate() {
            let block = encoder.encode(headers.iter().map(|(k, v)| (k.as_bytes(), v.as_bytes())));
            if at >= start {
                let fields = decoder.decode(&block).unwrap();
                assert_eq!(fields.len(), headers.len());
                pairs.extend(headers.iter().zip(fields));
            }
        }
        pairs
    }

    fn expected((name, value): &Header) -> Field {
        match Name::of(name.as_bytes()) {
            name @ (Name::Other | Name::ContentType) => Field::Known(name, Vec::new()),
            name => Field::Known(name, value.clone().into()),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_what_another_implementation_wrote(blocks in blocks()) {
            for (header, field) in round_trip(&blocks, 0) {
                prop_assert_eq!(field, expected(header));
            }
        }

        #[test]
        fn after_a_late_start_an_old_entry_keeps_its_number(blocks in blocks(), start in 1..10usize) {
            let mut old = HashMap::new();
            for (header, field) in round_trip(&blocks, start) {
                match field {
                    Field::Old(age) => prop_assert_eq!(*old.entry(age).or_insert(header), header),
                    Field::Known(Name::Unknown, value) => prop_assert_eq!(value, header.1.as_bytes()),
                    known => prop_assert_eq!(known, expected(header)),
                }
            }
        }
    }
}
