//! The first gRPC message of one direction of a stream.

use super::Body;

const MESSAGE_PREFIX: usize = 5;

/// Whether a frame's data is one message and nothing else.
pub fn is_whole(data: &[u8]) -> bool {
    data.split_first_chunk().is_some_and(
        |([compressed, len @ ..], rest): (&[u8; MESSAGE_PREFIX], _)| {
            *compressed == 0 && u32::from_be_bytes(*len) as usize == rest.len()
        },
    )
}

#[derive(Default)]
pub struct Message {
    bytes: Vec<u8>,
    unreadable: bool,
}

impl Message {
    pub fn unreadable() -> Self {
        Self { bytes: Vec::new(), unreadable: true }
    }

    fn declared_len(&self) -> Option<usize> {
        let [_compressed, len @ ..] = *self.bytes.first_chunk::<MESSAGE_PREFIX>()?;
        Some(u32::from_be_bytes(len) as usize)
    }

    pub fn push(&mut self, data: &[u8], limit: usize) {
        if self.is_finished() {
            return;
        }
        self.bytes.extend_from_slice(data);
        if self.declared_len().is_some_and(|len| len > limit || self.bytes[0] != 0) {
            *self = Self::unreadable();
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unreadable
            || self.declared_len().is_some_and(|len| self.bytes.len() >= MESSAGE_PREFIX + len)
    }

    pub fn buffered(&self) -> usize {
        self.bytes.len()
    }

    pub fn has_begun(&self) -> bool {
        self.unreadable || !self.bytes.is_empty()
    }

    pub fn take(&mut self) -> Body {
        let body = match self.declared_len() {
            _ if self.unreadable => Body::Unreadable,
            Some(len) if self.is_finished() => {
                Body::Message(self.bytes[MESSAGE_PREFIX..][..len].to_vec())
            }
            _ => Body::Absent,
        };
        *self = Self::unreadable();
        body
    }
}
