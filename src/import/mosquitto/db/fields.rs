use super::error::Corruption::{self, Malformed};

pub type Decoded<T> = Result<T, Corruption>;

/// The unread part of a chunk.
pub struct ChunkReader<'a>(pub &'a [u8]);

impl<'a> ChunkReader<'a> {
    pub fn take(&mut self, bytes: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..bytes).ok_or(Malformed("a chunk is shorter than its fields"))
    }

    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let bytes = self.take(N)?;
        Ok(std::array::from_fn(|at| bytes[at]))
    }

    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Reads `N` big-endian 16-bit numbers.
    pub fn lengths<const N: usize>(&mut self) -> Decoded<[usize; N]> {
        let bytes = self.take(2 * N)?;
        Ok(std::array::from_fn(|at| u16::from_be_bytes([bytes[2 * at], bytes[2 * at + 1]]).into()))
    }

    /// Reads a message id. It is only compared, so its byte order does not matter.
    pub fn id(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Reads seconds since 1970, which fit 35 bits in only one of the two byte orders.
    pub fn time(&mut self) -> Decoded<Option<u64>> {
        let bytes = self.array()?;
        Ok([u64::from_le_bytes(bytes), u64::from_be_bytes(bytes)]
            .into_iter()
            .find(|s| s >> 35 == 0))
    }

    pub fn text(&mut self, bytes: usize) -> Decoded<&'a str> {
        as_text(self.take(bytes)?).ok_or(Malformed("a client id or filter is not UTF-8"))
    }
}

/// Returns these bytes as text, if MQTT allows them in a string.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}
