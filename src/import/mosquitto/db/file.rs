//! The header of `mosquitto.db`, and the chunks that follow it: a kind, a length and that many bytes.

use super::chunk::{self, Chunk};
use super::error::Corruption::{self, Malformed};
use super::error::{DatabaseError, UnsupportedFormat};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

const MAGIC: &[u8; 15] = b"\x00\xb5\x00mosquitto db";
/// The magic, a checksum that is always 0, and the version.
const HEADER_BYTES: u64 = 23;
const VERSION_OFFSET: u64 = 19;
const CHUNK_HEADER_BYTES: u64 = 8;

/// The open file. A running Mosquitto replaces the file and never writes into it, so both passes read
/// the same content.
pub struct DbFile {
    pub path: String,
    pub bytes: u64,
    file: File,
    version: u32,
}

impl DbFile {
    pub fn open(path: &str) -> Result<Self, DatabaseError> {
        let failed = |source| DatabaseError::Read { path: path.into(), source };
        let file = File::open(path).map_err(failed)?;
        let bytes = file.metadata().map_err(failed)?.len();
        let mut header = Vec::new();
        (&file).take(HEADER_BYTES).read_to_end(&mut header).map_err(failed)?;
        let version = header.last_chunk().map_or(0, |&bytes| u32::from_be_bytes(bytes));
        let opened = Self { path: path.into(), bytes, file, version };
        let unsupported =
            |offset, source| DatabaseError::Unsupported { path: path.into(), offset, source };
        if !MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) {
            return Err(unsupported(0, UnsupportedFormat::Magic));
        }
        if header.len() < HEADER_BYTES as usize {
            return Err(
                opened.damaged(header.len() as u64, Malformed("the file ends within its header"))
            );
        }
        match version {
            5 | 6 => Ok(opened),
            ..5 => Err(unsupported(VERSION_OFFSET, UnsupportedFormat::TooOld(version))),
            _ => Err(unsupported(VERSION_OFFSET, UnsupportedFormat::Unknown(version))),
        }
    }

    pub fn try_clone(&self) -> Result<Self, DatabaseError> {
        let file = self.file.try_clone().map_err(|error| self.failed(error))?;
        Ok(Self { path: self.path.clone(), file, ..*self })
    }

    /// Calls `visit` with each chunk and its offset.
    pub fn read(
        &self,
        mut visit: impl FnMut(u64, Chunk) -> Result<(), DatabaseError>,
    ) -> Result<(), DatabaseError> {
        let mut reader = BufReader::with_capacity(1 << 18, &self.file);
        let mut offset = reader.seek(SeekFrom::Start(HEADER_BYTES)).map_err(|e| self.failed(e))?;
        let mut bytes = Vec::new();
        let mut scratch = chunk::Scratch::default();
        while offset < self.bytes {
            let cut_short = || self.damaged(offset, Malformed("the file ends within this chunk"));
            let left =
                (self.bytes - offset).checked_sub(CHUNK_HEADER_BYTES).ok_or_else(cut_short)?;
            let mut header = [0; CHUNK_HEADER_BYTES as usize];
            reader.read_exact(&mut header).map_err(|error| self.failed(error))?;
            let header = u64::from_be_bytes(header);
            let kind = (header >> 32) as u32;
            let length = header as u32;
            chunk::check_header(kind, length).map_err(|cause| self.damaged(offset, cause))?;
            if u64::from(length) > left {
                return Err(cut_short());
            }
            bytes.resize(length as usize, 0);
            reader.read_exact(&mut bytes).map_err(|error| self.failed(error))?;
            let chunk = Chunk::decode(kind, self.version, &bytes, &mut scratch);
            visit(offset, chunk.map_err(|cause| self.damaged(offset, cause))?)?;
            offset += CHUNK_HEADER_BYTES + u64::from(length);
        }
        Ok(())
    }

    pub fn damaged(&self, offset: u64, source: Corruption) -> DatabaseError {
        DatabaseError::Damaged { path: self.path.clone(), offset, source }
    }

    fn failed(&self, source: io::Error) -> DatabaseError {
        DatabaseError::Read { path: self.path.clone(), source }
    }
}
