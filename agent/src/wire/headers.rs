//! The four headers that the agent reads. Others may carry credentials, and are not kept.

use std::time::Duration;

use percent_encoding::percent_decode;

use super::Fault;
use crate::model::csi::Code;

/// gRPC implementations use 4 KiB.
const MAX_TABLE_BYTES: usize = 64 << 10;
const MAX_PATH_BYTES: usize = 256;

#[derive(Default)]
pub struct Headers {
    pub path: String,
    pub timeout: Option<Duration>,
    pub status: Option<Code>,
    pub message: Vec<u8>,
}

pub struct HeaderDecoder(loona_hpack::Decoder<'static>);

impl HeaderDecoder {
    pub fn new() -> Self {
        let mut decoder = loona_hpack::Decoder::new();
        decoder.set_max_allowed_table_size(MAX_TABLE_BYTES);
        Self(decoder)
    }

    pub fn decode(&mut self, block: &[u8]) -> Result<Headers, Fault> {
        let mut headers = Headers::default();
        let read = |name: std::borrow::Cow<[u8]>, value: std::borrow::Cow<[u8]>| match &*name {
            b":path" if value.len() <= MAX_PATH_BYTES => {
                headers.path = String::from_utf8_lossy(&value).into_owned();
            }
            b"grpc-timeout" => headers.timeout = timeout(&value),
            b"grpc-status" => headers.status = number(&value).map(Code),
            b"grpc-message" if headers.message.is_empty() => {
                headers.message = percent_decode(&value).collect();
            }
            _ => {}
        };
        self.0.decode_with_cb(block, read).map_err(|_| Fault::Malformed)?;
        Ok(headers)
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let unit = match unit {
        b'n' => Duration::from_nanos(1),
        b'u' => Duration::from_micros(1),
        b'm' => Duration::from_millis(1),
        b'S' => Duration::from_secs(1),
        b'M' => Duration::from_mins(1),
        b'H' => Duration::from_hours(1),
        _ => return None,
    };
    unit.checked_mul(number(digits)?)
}
