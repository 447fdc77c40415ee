//! A new log that starts with state from elsewhere.

use super::Disk;
use super::format::FileName;
use super::snapshot::DraftFile;
use crate::wal::Record;
use std::io;

/// The first segment of a log. It gets its name in one step, so the log has all of it or does not
/// exist. Dropping it unfinished removes the draft.
pub struct Seed<'a> {
    disk: &'a dyn Disk,
    draft: DraftFile<'a>,
}

impl<'a> Seed<'a> {
    /// Begins a log on a disk that holds none.
    pub fn new(disk: &'a dyn Disk) -> Self {
        Self { disk, draft: DraftFile::new(disk, FileName::segment(1)) }
    }

    /// Returns whether this is the file that is left if the process is killed before the log is whole.
    pub fn is_leftover(name: &str) -> bool {
        name == FileName::segment(1).draft()
    }

    /// Returns the name that the file has once it is finished.
    pub fn name() -> String {
        FileName::segment(1).to_string()
    }

    /// Adds a record. Messages have to come in the order of their ids.
    pub fn put(&mut self, record: Record) -> io::Result<()> {
        self.draft.put(record)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.draft.finish().map(drop)
    }
}

impl Drop for Seed<'_> {
    fn drop(&mut self) {
        let _ = self.disk.remove(&FileName::segment(1).draft());
    }
}
