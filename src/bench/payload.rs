//! Payloads that carry their sender, number and send time, and a checksum.

const HEADER_BYTES: usize = 24;
pub const PAYLOAD_BYTES_MIN: u32 = HEADER_BYTES as u32;
/// The filler starts at one of this many offsets in the random bytes, so it differs between messages.
const OFFSETS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PayloadHeader {
    pub sender: u32,
    pub number: u64,
    pub time_ns: u64,
}

/// Writes and reads the payloads of one run: a header, its checksum, and filler.
pub struct PayloadCodec {
    nonce: u32,
    filler_bytes: usize,
    random_bytes: Vec<u8>,
}

impl PayloadCodec {
    pub fn new(nonce: u32, payload_bytes: u32) -> Self {
        let filler_bytes = (payload_bytes as usize).saturating_sub(HEADER_BYTES);
        let mut random_bytes = vec![0; filler_bytes + OFFSETS];
        fastrand::Rng::with_seed(nonce.into()).fill(&mut random_bytes);
        Self { nonce, filler_bytes, random_bytes }
    }

    pub fn payload_bytes(&self) -> usize {
        HEADER_BYTES + self.filler_bytes
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, header: PayloadHeader) {
        let checksum = self.checksum(header);
        let mut head = [0; HEADER_BYTES];
        head[..4].copy_from_slice(&header.sender.to_le_bytes());
        head[4..12].copy_from_slice(&header.number.to_le_bytes());
        head[12..20].copy_from_slice(&header.time_ns.to_le_bytes());
        head[20..].copy_from_slice(&checksum.to_le_bytes());
        out.extend_from_slice(&head);
        out.extend_from_slice(self.filler(checksum));
    }

    /// Returns the header, or `None` unless `write` wrote exactly these bytes.
    #[inline]
    pub fn read(&self, payload: &[u8]) -> Option<PayloadHeader> {
        let (sender, rest) = payload.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (time_ns, rest) = rest.split_first_chunk()?;
        let (checksum, filler) = rest.split_first_chunk()?;
        let header = PayloadHeader {
            sender: u32::from_le_bytes(*sender),
            number: u64::from_le_bytes(*number),
            time_ns: u64::from_le_bytes(*time_ns),
        };
        let checksum = u32::from_le_bytes(*checksum);
        (checksum == self.checksum(header) && filler == self.filler(checksum)).then_some(header)
    }

    #[inline]
    fn checksum(&self, header: PayloadHeader) -> u32 {
        let origin = u64::from(self.nonce) << 32 | u64::from(header.sender);
        mix(mix(mix(origin) ^ header.number) ^ header.time_ns) as u32
    }

    #[inline]
    fn filler(&self, checksum: u32) -> &[u8] {
        &self.random_bytes[checksum as usize % OFFSETS..][..self.filler_bytes]
    }
}

/// Hashes `value`, so that every bit of the result depends on all of its bits.
#[inline]
pub fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Returns the six lowest hexadecimal digits.
#[inline]
pub fn hex_digits(number: u32) -> [u8; 6] {
    [20, 16, 12, 8, 4, 0].map(|shift| b"0123456789abcdef"[(number >> shift) as usize & 15])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_other_length_shows() {
        let payloads = PayloadCodec::new(7, 40);
        let mut payload = Vec::new();
        let header = PayloadHeader { sender: 3, number: 1 << 33, time_ns: 99 };
        payloads.write(&mut payload, header);
        assert_eq!((payload.len(), payloads.read(&payload)), (40, Some(header)));
        for bit in 0..40 * 8 {
            let mut changed = payload.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(payloads.read(&changed), None, "bit {bit}");
        }
        assert!((0..40).all(|length| payloads.read(&payload[..length]).is_none()));
        assert_eq!(payloads.read(&[&payload[..], &[0]].concat()), None);
        assert_eq!(PayloadCodec::new(8, 40).read(&payload), None);
    }
}
