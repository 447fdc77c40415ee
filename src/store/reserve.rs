//! Space that is allocated to the data folder, so that nothing else can take it.
//!
//! Whatever has filled the disk may still be writing, and takes any space that stays free. So what
//! the reserve gives up goes straight to a file of the log, and what the log frees comes straight back.

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const NAME: &str = "reserve";

/// What is given up at a time. It is also a multiple of every usual block size.
const STEP_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: u64 = 4096;

/// A file with blocks allocated past its end, so a copy of the folder leaves them out.
pub struct Reserve {
    path: PathBuf,
    allocation: Mutex<Allocation>,
}

struct Allocation {
    bytes: u64,
    /// What has been drawn, and not yet put back.
    drawn_bytes: u64,
}

impl Reserve {
    pub fn in_folder(folder: &Path) -> Self {
        let path = folder.join(NAME);
        let bytes = path.metadata().map_or(0, |metadata| metadata.blocks() * 512);
        Self { path, allocation: Mutex::new(Allocation { bytes, drawn_bytes: 0 }) }
    }

    pub fn bytes(&self) -> u64 {
        self.allocation.lock().bytes
    }

    pub fn resize(&self, bytes: u64) -> io::Result<()> {
        let allocation = &mut *self.allocation.lock();
        let wanted = bytes - bytes % STEP_BYTES;
        if wanted == allocation.bytes - allocation.bytes % STEP_BYTES {
            return Ok(());
        }
        let file = self.open()?;
        let is_tight = free_bytes(&file)? < allocation.bytes.max(STEP_BYTES);
        if is_tight && wanted < allocation.bytes {
            // It would not get the space back.
            return Ok(());
        }
        if !is_tight && (wanted < allocation.bytes || file.metadata()?.len() > 0) {
            allocation.shrink(&file, 0)?;
        }
        allocation.grow(&file, wanted)
    }

    /// Runs `attempt` until it finds room, or nothing is left to give it. Each step is allocated to
    /// the end of `target`, if there is one.
    pub fn draw_for<T>(
        &self,
        target: Option<&File>,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match attempt() {
                Err(error) if is_lack_of_space(&error) && self.draw(target).unwrap_or(false) => {}
                result => return result,
            }
        }
    }

    /// Runs `free`, and takes what that frees to make up for what has been drawn.
    pub fn refill_after(&self, free: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let file = (self.allocation.lock().drawn_bytes > 0).then(|| self.open());
        free()?;
        if let Some(Ok(file)) = file {
            let allocation = &mut *self.allocation.lock();
            let gain = free_bytes(&file)?.min(allocation.drawn_bytes);
            let _ = allocation.grow(&file, allocation.bytes + gain - gain % BLOCK_BYTES);
        }
        Ok(())
    }

    /// Returns whether there was anything left.
    fn draw(&self, target: Option<&File>) -> io::Result<bool> {
        let allocation = &mut *self.allocation.lock();
        let file = self.open()?;
        let step = allocation.bytes.min(if target.is_some() { STEP_BYTES } else { BLOCK_BYTES });
        let end = target.map(File::metadata).transpose()?.map(|metadata| metadata.len());
        allocation.shrink(&file, allocation.bytes - step)?;
        allocation.drawn_bytes += step;
        if let Some((target, end)) = target.zip(end) {
            let start = end.next_multiple_of(BLOCK_BYTES);
            let _ = fallocate(target, FallocateFlags::KEEP_SIZE, start, step);
        }
        Ok(step > 0)
    }

    fn open(&self) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&self.path)
    }
}

impl Allocation {
    /// Only a file's end can be freed, so this gives it a length.
    fn shrink(&mut self, file: &File, bytes: u64) -> io::Result<()> {
        file.set_len(self.bytes)?;
        file.set_len(bytes)?;
        self.bytes = bytes;
        Ok(())
    }

    fn grow(&mut self, file: &File, bytes: u64) -> io::Result<()> {
        let Some(more @ 1..) = bytes.checked_sub(self.bytes) else { return Ok(()) };
        let allocated = fallocate(file, FallocateFlags::KEEP_SIZE, self.bytes, more);
        let now = bytes.min(file.metadata()?.blocks() * 512);
        self.drawn_bytes = self.drawn_bytes.saturating_sub(now.saturating_sub(self.bytes));
        self.bytes = now;
        Ok(allocated?)
    }
}

fn free_bytes(file: &File) -> io::Result<u64> {
    let status = fstatvfs(file)?;
    Ok(status.f_bavail.saturating_mul(status.f_frsize))
}

fn is_lack_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
