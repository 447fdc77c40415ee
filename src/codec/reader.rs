use super::{DecodeError, PacketId};
use crate::topic::first_disallowed;

pub(super) const PADDED_VARINT: DecodeError =
    DecodeError::Malformed("a variable byte integer is padded"); // [MQTT-1.5.5-1]
const TRUNCATED: DecodeError = DecodeError::Malformed("a field runs past the end of the packet");

/// Reads MQTT's data types from the front of a packet body.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..length).ok_or(TRUNCATED)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    /// Reads a variable byte integer. Only MQTT 5 has these in a packet's body, and it forbids padding.
    #[inline]
    pub fn varint(&mut self) -> Result<u32, DecodeError> {
        let (value, width) = peek_varint(self.0)?.ok_or(TRUNCATED)?;
        if width > 1 && self.0[width - 1] == 0 {
            return Err(PADDED_VARINT);
        }
        self.0 = &self.0[width..];
        Ok(value)
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u16()?;
        self.take(length.into())
    }

    pub fn string(&mut self) -> Result<&'a str, DecodeError> {
        self.scan_string().map(|(text, _)| text)
    }

    /// Reads a string, and also returns whether it holds a control character or a noncharacter.
    pub fn scan_string(&mut self) -> Result<(&'a str, bool), DecodeError> {
        let bytes = self.binary()?;
        let is_disallowed = first_disallowed(bytes).is_some();
        match str::from_utf8(bytes) {
            Ok(text) if !(is_disallowed && bytes.contains(&0)) => Ok((text, is_disallowed)),
            // [MQTT-1.5.4-1] [MQTT-1.5.4-2]
            _ => Err(DecodeError::Malformed("a string is not UTF-8 or holds U+0000")),
        }
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<PacketId, DecodeError> {
        PacketId::new(self.u16()?).ok_or(DecodeError::Protocol("packet id is 0")) // [MQTT-2.2.1-3]
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.is_empty() {
            return Ok(());
        }
        Err(DecodeError::Malformed("bytes follow the last field"))
    }
}

/// Returns the variable byte integer at the start of `bytes` and its width, or `None` if `bytes` ends
/// within it.
#[inline]
pub(super) fn peek_varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, DecodeError> {
    let mut value = 0;
    for at in 0..4 {
        let Some(&byte) = bytes.get(at) else { return Ok(None) };
        value |= u32::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            return Ok(Some((value, at + 1)));
        }
    }
    Err(DecodeError::Malformed("a length takes more than four bytes"))
}
