//! The field types of the log. docs/internals/log-format.md describes them.

use crate::codec::{PacketId, put_varint};
use crate::model::StoredId;

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
pub(super) fn put_id(out: &mut Vec<u8>, id: StoredId) {
    put_varint(out, id.lane());
    put_varint(out, id.counter());
}

/// Writes `value` as its distance from `base`.
#[inline]
pub(super) fn put_delta(out: &mut Vec<u8>, base: u64, value: u64) {
    let delta = value.wrapping_sub(base) as i64;
    put_varint(out, (delta << 1 ^ delta >> 63) as u64);
}

pub(super) fn put_option<T>(out: &mut Vec<u8>, value: Option<T>, put: impl Fn(&mut Vec<u8>, T)) {
    out.push(value.is_some().into());
    if let Some(value) = value {
        put(out, value);
    }
}

/// Takes fields off the front. Each method gives `None` where the bytes are no such field.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }

    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().ok();
            }
        }
        None
    }

    #[inline]
    pub fn delta(&mut self, base: u64) -> Option<u64> {
        let zigzag: u64 = self.number()?;
        Some(base.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length: usize = self.number()?;
        self.0.split_off(..length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    #[inline]
    pub fn id(&mut self) -> Option<StoredId> {
        StoredId::new(self.number()?, self.number()?)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Option<PacketId> {
        PacketId::new(self.number()?)
    }

    #[inline]
    pub fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Some(None) }
    }
}
