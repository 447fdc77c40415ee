//! A new log that starts with state from elsewhere.

use super::Disk;
use super::format::FileName;
use super::snapshot::Draft;
use crate::wal::Record;
use std::io;

/// The first segment of a log. It gets its name in one step, so the log has all of it or does not
/// exist. Dropping it unfinished removes the draft.
pub struct Seed<'a> {
    disk: &'a dyn Disk,
    draft: Draft<'a>,
}

impl<'a> Seed<'a> {
    /// The disk must hold no log.
    pub fn new(disk: &'a dyn Disk) -> Self {
        Self { disk, draft: Draft::new(disk, FileName::segment(1)) }
    }

    /// What a seed leaves behind if its process is killed.
    pub fn is_leftover(name: &str) -> bool {
        name == FileName::segment(1).draft()
    }

    /// The name that the file has once it is finished.
    pub fn name() -> String {
        FileName::segment(1).to_string()
    }

    /// Messages have to come in the order of their ids.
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
