use std::io;

/// The error of a [`Disk`] that has been closed on purpose, as when a node's term has ended.
#[derive(Debug, thiserror::Error)]
#[error("the log has been closed")]
pub struct DiskClosed;

impl DiskClosed {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

/// Where the log is kept: a flat set of named files that grow at their end.
///
/// The broker calls it from a few side threads and never from a reactor, so a call may block. After
/// a crash a file must hold all that was synced. Of later appends any part may be missing or garbled.
pub trait Disk: Send + Sync {
    /// Every file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    /// Fills all of `buffer`, from bytes that may not be synced yet.
    fn read(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Creates the file if need be. After an error the broker truncates it and tries again later.
    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()>;

    fn truncate(&self, name: &str, length: u64) -> io::Result<()>;

    /// Makes the file's bytes and length survive a crash. An error is final for that file.
    fn sync(&self, name: &str) -> io::Result<()>;

    /// Atomic, and survives a crash once it returns. Every file that matters gets its name this way.
    /// At start-up a file is renamed to itself, which has to make all earlier renames last.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Need not survive a crash.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Writes a few bytes at the start of a file, and creates it if need be. Need not survive a
    /// crash. Without it the broker cannot tell that the end of the log has been removed.
    fn overwrite(&self, _name: &str, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Returns how much room there is, if that is known. Without it only `store.disk_bytes` bounds the log.
    fn space(&self) -> Option<DiskSpace> {
        None
    }

    /// Sets aside about this much of the free space, in place of what was set aside before, also
    /// across a restart. An append that finds no other room uses it.
    fn reserve(&self, _bytes: u64) -> io::Result<()> {
        Ok(())
    }
}

/// The room on a [`Disk`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskSpace {
    pub total_bytes: u64,
    /// What anyone may still take.
    pub free_bytes: u64,
    /// What is left of the last [`Disk::reserve`]. It is not part of `free_bytes`.
    pub reserved_bytes: u64,
}
