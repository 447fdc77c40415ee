use super::DecodeError;
use super::reader::{PADDED_VARINT, peek_varint};

/// One whole packet, not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub first: u8,
    pub body: &'a [u8],
    /// The size of the packet, including the fixed header.
    pub size: usize,
}

impl<'a> Frame<'a> {
    /// Returns the frame at the start of `bytes`, or `None` if it is incomplete. A frame that declares
    /// more than `limit` bytes fails as soon as its length is known.
    #[inline]
    pub fn split(bytes: &'a [u8], limit: u32) -> Result<Option<Self>, DecodeError> {
        let Some((&first, rest)) = bytes.split_first() else { return Ok(None) };
        let Some((length, width)) = peek_varint(rest)? else { return Ok(None) };
        let size = 1 + width as u32 + length;
        if size > limit {
            return Err(DecodeError::TooLarge { size, limit });
        }
        let size = size as usize;
        Ok(bytes.get(1 + width..size).map(|body| Self { first, body, size }))
    }

    /// Returns the size of the frame at the start of `bytes`, once that is known.
    #[inline]
    pub fn announced_size(bytes: &[u8]) -> Option<usize> {
        let (length, width) = peek_varint(bytes.get(1..)?).ok()??;
        Some(1 + width + length as usize)
    }

    /// Returns the DUP flag of a PUBLISH: whether it may have been sent before.
    #[inline]
    pub fn is_dup(self) -> bool {
        self.first & super::publish::DUP != 0
    }

    #[inline(always)]
    pub fn is_subscribe(&self) -> bool {
        self.first >> 4 == 8
    }

    #[inline(always)]
    pub fn is_publish(self) -> bool {
        self.first >> 4 == 3
    }

    #[inline(always)]
    pub(super) fn check_length(self, version: super::Version) -> Result<(), DecodeError> {
        if version == super::Version::V5 && !self.has_minimal_length() {
            return Err(PADDED_VARINT);
        }
        Ok(())
    }

    /// Returns whether the remaining length is encoded in as few bytes as possible.
    #[inline]
    pub(super) fn has_minimal_length(self) -> bool {
        self.size - self.body.len() == 1 + super::encode::varint_width(self.body.len())
    }
}

pub const PINGREQ: [u8; 2] = [0xc0, 0];
pub const PINGRESP: [u8; 2] = [0xd0, 0];

/// Removes every occurrence of `packet` from a sequence of packets, whose last may be incomplete.
/// Returns how many it removed.
pub fn remove_packets(bytes: &mut Vec<u8>, packet: [u8; 2]) -> usize {
    let mut read = 0;
    let mut kept = 0;
    while let Ok(Some(Frame { size, .. })) = Frame::split(&bytes[read..], u32::MAX) {
        if bytes[read..read + size] != packet {
            bytes.copy_within(read..read + size, kept);
            kept += size;
        }
        read += size;
    }
    bytes.drain(kept..read).len() / packet.len()
}
