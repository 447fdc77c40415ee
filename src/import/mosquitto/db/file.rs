//! The header of `mosquitto.db`, and the chunks that follow it: a kind, a length and that many bytes.

use super::chunk::{self, Chunk};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

const MAGIC: &[u8; 15] = b"\x00\xb5\x00mosquitto db";
/// The magic, a checksum that is always 0, and the version.
const HEADER_BYTES: u64 = 23;
const VERSION_OFFSET: u64 = 19;
const CHUNK_HEADER_BYTES: u64 = 8;

/// It stays open between readings. A Mosquitto that still runs replaces the file and never writes
/// into it, so both see the same.
pub struct DbFile {
    pub path: String,
    pub bytes: u64,
    file: File,
    version: u32,
}

impl DbFile {
    pub fn open(path: &str) -> Result<Self, String> {
        let failed = |error| format!("cannot read {path}: {error}");
        let file = File::open(path).map_err(failed)?;
        let bytes = file.metadata().map_err(failed)?.len();
        let mut header = Vec::new();
        (&file).take(HEADER_BYTES).read_to_end(&mut header).map_err(failed)?;
        let version = header.last_chunk().map_or(0, |&bytes| u32::from_be_bytes(bytes));
        let opened = Self { path: path.into(), bytes, file, version };
        let refused = |offset, what: &str| format!("{path} is refused at offset {offset}: {what}");
        if !MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) {
            return Err(refused(0, "it does not start like a Mosquitto database"));
        }
        match version {
            _ if header.len() < HEADER_BYTES as usize => {
                Err(opened.damage(header.len() as u64, "the file ends within its header"))
            }
            5 | 6 => Ok(opened),
            ..5 => Err(refused(
                VERSION_OFFSET,
                &format!(
                    "its format {version} is older than Mosquitto 1.6; let a newer one load and save it"
                ),
            )),
            _ => Err(refused(
                VERSION_OFFSET,
                &format!("its format {version} is unknown; we read 5 and 6"),
            )),
        }
    }

    pub fn share(&self) -> Result<Self, String> {
        let file = self.file.try_clone().map_err(|error| self.failed(error))?;
        Ok(Self { path: self.path.clone(), file, ..*self })
    }

    /// Shows `visit` each chunk with its offset.
    pub fn read(
        &self,
        mut visit: impl FnMut(u64, Chunk) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut reader = BufReader::with_capacity(1 << 18, &self.file);
        let mut offset = reader.seek(SeekFrom::Start(HEADER_BYTES)).map_err(|e| self.failed(e))?;
        let (mut bytes, mut scratch) = (Vec::new(), chunk::Scratch::default());
        while offset < self.bytes {
            let cut_short = || self.damage(offset, "the file ends within this chunk");
            let left =
                (self.bytes - offset).checked_sub(CHUNK_HEADER_BYTES).ok_or_else(cut_short)?;
            let mut header = [0; CHUNK_HEADER_BYTES as usize];
            reader.read_exact(&mut header).map_err(|error| self.failed(error))?;
            let header = u64::from_be_bytes(header);
            let (kind, length) = ((header >> 32) as u32, header as u32);
            chunk::check_header(kind, length).map_err(|cause| self.damage(offset, &cause))?;
            if u64::from(length) > left {
                return Err(cut_short());
            }
            bytes.resize(length as usize, 0);
            reader.read_exact(&mut bytes).map_err(|error| self.failed(error))?;
            let chunk = Chunk::decode(kind, self.version, &bytes, &mut scratch);
            visit(offset, chunk.map_err(|cause| self.damage(offset, &cause))?)?;
            offset += CHUNK_HEADER_BYTES + u64::from(length);
        }
        Ok(())
    }

    pub fn damage(&self, offset: u64, cause: &str) -> String {
        format!(
            "{} is damaged at offset {offset}: {cause}. Nothing was imported; \
             if Mosquitto still loads it, have it save the file again",
            self.path
        )
    }

    fn failed(&self, error: io::Error) -> String {
        format!("cannot read {}: {error}", self.path)
    }
}
