//! The file that says how far the log has been synced, since a log cannot show that its own end is gone.
//!
//! It is written after each sync and is itself synced only at a start and a stop. So it can be
//! behind the log after a power loss, and never ahead of it.

use super::Disk;
use super::format::{FILE_NUMBER_MAX, FileName};
use std::io;

pub const NAME: &str = "end";
const BYTES: usize = 20;

/// The log reaches at least this far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub file: FileName,
    pub bytes: u64,
}

impl End {
    /// Returns `None` if it is not sound, as after a power loss while the file was new.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let field = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let end = Self { file: FileName::segment(field(0)?), bytes: field(8)? };
        (end.file.number <= FILE_NUMBER_MAX && bytes.starts_with(&end.encode())).then_some(end)
    }

    /// `length` is that of the file.
    pub fn read(disk: &dyn Disk, length: u64) -> io::Result<Option<Self>> {
        let mut bytes = vec![0; length.min(BYTES as u64) as usize];
        disk.read(NAME, 0, &mut bytes)?;
        Ok(Self::decode(&bytes))
    }

    pub fn write(self, disk: &dyn Disk) -> io::Result<()> {
        disk.overwrite(NAME, &self.encode())
    }

    pub fn write_and_sync(self, disk: &dyn Disk) -> io::Result<()> {
        self.write(disk)?;
        disk.sync(NAME)
    }

    fn encode(self) -> [u8; BYTES] {
        let mut bytes = [0; BYTES];
        bytes[..8].copy_from_slice(&self.file.number.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.bytes.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..16]);
        bytes[16..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }
}
