//! File names, file headers and frames.

use crate::wal::FRAME_HEADER_BYTES;
use std::fmt;

/// What is written. Each format adds records to the one before, so all earlier ones are read too.
pub const FORMAT: u32 = 2;
pub const HEADER_BYTES: usize = 28;
/// The highest number of a file, whose name has twelve digits.
pub const FILE_NUMBER_MAX: u64 = 999_999_999_999;
const MAGIC: &[u8; 8] = b"batonmq\n";

/// Sorts in the order of the log: snapshot N stands for all that came before segment N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub number: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Snapshot,
    Segment,
}

impl FileName {
    pub fn segment(number: u64) -> Self {
        Self { number, kind: Kind::Segment }
    }

    pub fn snapshot(number: u64) -> Self {
        Self { number, kind: Kind::Snapshot }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let number = text.split('.').next()?.parse().ok().filter(|&it| it <= FILE_NUMBER_MAX)?;
        [Self::segment(number), Self::snapshot(number)].into_iter().find(|n| n.to_string() == text)
    }

    /// Returns what the file is called until it is complete enough to count.
    pub fn draft(self) -> String {
        format!("{self}.tmp")
    }

    pub fn is_draft(text: &str) -> bool {
        text.strip_suffix(".tmp").and_then(Self::parse).is_some()
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = if self.kind == Kind::Segment { "log" } else { "snap" };
        write!(f, "{:012}.{extension}", self.number)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub format: u32,
    /// Random, so that a payload cannot pass for a frame.
    pub salt: u32,
    /// The length of the segment before, or 0.
    pub previous_bytes: u64,
}

pub enum HeaderFault {
    Newer(u32),
    Damaged,
}

impl Header {
    pub fn new(previous_bytes: u64) -> Self {
        Self { format: FORMAT, salt: fastrand::u32(1..), previous_bytes }
    }

    pub fn encode(self) -> Vec<u8> {
        let fields = [
            &self.format.to_le_bytes()[..],
            &self.salt.to_le_bytes(),
            &self.previous_bytes.to_le_bytes(),
        ];
        let mut bytes = [MAGIC, &fields.concat()[..]].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, HeaderFault> {
        let whole = (bytes.len() == HEADER_BYTES).then(|| Self {
            format: word(bytes, 8),
            salt: word(bytes, 12),
            previous_bytes: u64::from(word(bytes, 16)) | u64::from(word(bytes, 20)) << 32,
        });
        // A header whose checksum is right for a known format has had its format number damaged.
        let is_ours = whole.is_some_and(|header| {
            (1..=FORMAT).any(|format| Self { format, ..header }.encode()[12..] == bytes[12..])
        });
        if !is_ours && bytes.len() >= 12 && bytes.starts_with(MAGIC) && word(bytes, 8) > FORMAT {
            return Err(HeaderFault::Newer(word(bytes, 8)));
        }
        whole.filter(|header| is_ours && header.encode() == bytes).ok_or(HeaderFault::Damaged)
    }
}

/// Fills in the header of a frame that will lie at `offset`. A frame with no records is a mark:
/// it says that all before it had been synced when it was written.
pub fn seal(frame: &mut [u8], salt: u32, offset: u64) {
    let (header, records) = frame.split_at_mut(FRAME_HEADER_BYTES);
    assert!(u32::try_from(records.len()).is_ok(), "a frame's length has 32 bits");
    header[..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
    header[4..8].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
    let check = header_checksum(header, offset) ^ salt;
    header[8..].copy_from_slice(&check.to_le_bytes());
}

pub fn mark(salt: u32, offset: u64) -> [u8; FRAME_HEADER_BYTES] {
    let mut frame = [0; FRAME_HEADER_BYTES];
    seal(&mut frame, salt, offset);
    frame
}

/// What a frame's header says, whether or not it is to be believed.
pub struct FrameHeader {
    pub length: usize,
    pub checksum: u32,
    /// The file's, if the header is sound.
    pub salt: u32,
}

impl FrameHeader {
    pub fn decode(header: &[u8], offset: u64) -> Self {
        let salt = header_checksum(header, offset) ^ word(header, 8);
        Self { length: word(header, 0) as usize, checksum: word(header, 4), salt }
    }
}

fn header_checksum(header: &[u8], offset: u64) -> u32 {
    let mut bytes = [0; 16];
    bytes[..8].copy_from_slice(&offset.to_le_bytes());
    bytes[8..].copy_from_slice(&header[..8]);
    crc32fast::hash(&bytes)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}
