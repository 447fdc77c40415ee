//! Space that is allocated to the data folder, so that nothing else can take it.

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const NAME: &str = "reserve";

/// The least that is given back at a time. It is also a multiple of every usual block size.
const STEP_BYTES: u64 = 64 << 10;

/// An empty file with blocks allocated past its end, so a copy of the folder leaves them out.
pub struct Reserve {
    path: PathBuf,
    bytes: Mutex<u64>,
}

impl Reserve {
    pub fn in_folder(folder: &Path) -> Self {
        let path = folder.join(NAME);
        let bytes = path.metadata().map_or(0, |metadata| metadata.blocks() * 512);
        Self { path, bytes: Mutex::new(bytes - bytes % STEP_BYTES) }
    }

    pub fn bytes(&self) -> u64 {
        *self.bytes.lock()
    }

    pub fn resize(&self, bytes: u64) -> io::Result<()> {
        self.allocate(&mut self.bytes.lock(), bytes)
    }

    /// Runs `attempt` until it finds room, or nothing is left to give it.
    pub fn draw_for<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match attempt() {
                Err(error) if is_lack_of_space(&error) && self.release_some() => {}
                result => return result,
            }
        }
    }

    /// Not all at once, since whatever has filled the disk may still be writing.
    fn release_some(&self) -> bool {
        let mut bytes = self.bytes.lock();
        let before = *bytes;
        let mut wanted = before.saturating_sub(STEP_BYTES.max(before / 16));
        // It is freed whole and allocated again, and some of the space may be taken in between.
        while self.allocate(&mut bytes, wanted).is_err() && *bytes < wanted / 2 {
            wanted /= 2;
        }
        *bytes < before
    }

    fn allocate(&self, bytes: &mut u64, wanted: u64) -> io::Result<()> {
        let wanted = wanted - wanted % STEP_BYTES;
        if wanted == *bytes {
            return Ok(());
        }
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)?;
        // Blocks past the end of a file can only be freed together.
        if wanted < *bytes {
            file.set_len(0)?;
            *bytes = 0;
        }
        if wanted == 0 {
            return Ok(());
        }
        let allocated = fallocate(&file, FallocateFlags::KEEP_SIZE, *bytes, wanted - *bytes);
        *bytes = wanted.min(file.metadata()?.blocks() * 512);
        Ok(allocated?)
    }
}

fn is_lack_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
