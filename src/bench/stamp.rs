//! Payloads that say who sent them and when, and in which a changed byte shows.

const HEAD_BYTES: usize = 24;
pub const PAYLOAD_BYTES_MIN: u32 = HEAD_BYTES as u32;
/// The filler starts at one of this many places in the noise, so it differs between messages.
const OFFSETS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub sender: u32,
    pub number: u64,
    pub time_ns: u64,
}

/// Writes and reads the payloads of one run: a stamp, its checksum, and filler.
pub struct Stamper {
    nonce: u32,
    filler_bytes: usize,
    noise: Vec<u8>,
}

impl Stamper {
    pub fn new(nonce: u32, payload_bytes: u32) -> Self {
        let filler_bytes = (payload_bytes as usize).saturating_sub(HEAD_BYTES);
        let mut noise = vec![0; filler_bytes + OFFSETS];
        fastrand::Rng::with_seed(nonce.into()).fill(&mut noise);
        Self { nonce, filler_bytes, noise }
    }

    pub fn payload_bytes(&self) -> usize {
        HEAD_BYTES + self.filler_bytes
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, stamp: Stamp) {
        let checksum = self.checksum(stamp);
        let mut head = [0; HEAD_BYTES];
        head[..4].copy_from_slice(&stamp.sender.to_le_bytes());
        head[4..12].copy_from_slice(&stamp.number.to_le_bytes());
        head[12..20].copy_from_slice(&stamp.time_ns.to_le_bytes());
        head[20..].copy_from_slice(&checksum.to_le_bytes());
        out.extend_from_slice(&head);
        out.extend_from_slice(self.filler(checksum));
    }

    /// `None` unless `write` wrote these very bytes.
    #[inline]
    pub fn read(&self, payload: &[u8]) -> Option<Stamp> {
        let (sender, rest) = payload.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (time_ns, rest) = rest.split_first_chunk()?;
        let (checksum, filler) = rest.split_first_chunk()?;
        let stamp = Stamp {
            sender: u32::from_le_bytes(*sender),
            number: u64::from_le_bytes(*number),
            time_ns: u64::from_le_bytes(*time_ns),
        };
        let checksum = u32::from_le_bytes(*checksum);
        (checksum == self.checksum(stamp) && filler == self.filler(checksum)).then_some(stamp)
    }

    #[inline]
    fn checksum(&self, stamp: Stamp) -> u32 {
        let origin = u64::from(self.nonce) << 32 | u64::from(stamp.sender);
        scramble(scramble(scramble(origin) ^ stamp.number) ^ stamp.time_ns) as u32
    }

    #[inline]
    fn filler(&self, checksum: u32) -> &[u8] {
        &self.noise[checksum as usize % OFFSETS..][..self.filler_bytes]
    }
}

/// Every bit of the result depends on every bit of `value`.
#[inline]
pub fn scramble(value: u64) -> u64 {
    let product = u128::from(value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// The six lowest hexadecimal digits.
#[inline]
pub fn digits(number: u32) -> [u8; 6] {
    [20, 16, 12, 8, 4, 0].map(|shift| b"0123456789abcdef"[(number >> shift) as usize & 15])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_other_length_shows() {
        let (stamper, mut payload) = (Stamper::new(7, 40), Vec::new());
        let stamp = Stamp { sender: 3, number: 1 << 33, time_ns: 99 };
        stamper.write(&mut payload, stamp);
        assert_eq!((payload.len(), stamper.read(&payload)), (40, Some(stamp)));
        for bit in 0..40 * 8 {
            let mut changed = payload.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(stamper.read(&changed), None, "bit {bit}");
        }
        assert!((0..40).all(|length| stamper.read(&payload[..length]).is_none()));
        assert_eq!(stamper.read(&[&payload[..], &[0]].concat()), None);
        assert_eq!(Stamper::new(8, 40).read(&payload), None);
    }
}
