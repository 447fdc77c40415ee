use super::end::{self, End};
use super::format::{FileName, Kind};
use super::{Disk, StoreError, reserve};
use std::io;

/// Which of a disk's files make up the log.
#[derive(Default)]
pub struct Layout {
    /// The newest snapshot and the segments from there on, with their lengths.
    pub files: Vec<(FileName, u64)>,
    /// Left over from an interrupted compaction.
    pub stale: Vec<String>,
    /// How far the log is known to have been synced.
    pub end: Option<End>,
    /// There has been a log, whether or not `end` could be read.
    pub has_end_file: bool,
}

/// Returns the names and lengths of the files that make up a disk's log, oldest first.
pub fn log_files(disk: &dyn Disk) -> Result<Vec<(String, u64)>, StoreError> {
    let layout = Layout::read(disk)?;
    if layout.is_gone() {
        return Err(StoreError::Gone);
    }
    Ok(layout.files.into_iter().map(|(name, bytes)| (name.to_string(), bytes)).collect())
}

/// Removes what a disk keeps beside its log, before the log is moved elsewhere.
pub fn remove_log_metadata(disk: &dyn Disk) -> io::Result<()> {
    for name in [end::NAME, reserve::NAME] {
        match disk.remove(name) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

impl Layout {
    pub fn read(disk: &dyn Disk) -> io::Result<Self> {
        let listing = disk.list()?;
        let length = listing.iter().find(|(name, _)| name == end::NAME).map(|&(_, bytes)| bytes);
        let end = length.map(|length| End::read(disk, length)).transpose()?.flatten();
        Ok(Self { end, has_end_file: length.is_some(), ..Self::of(listing) })
    }

    /// Without its end.
    pub fn of(listing: Vec<(String, u64)>) -> Self {
        let mut layout = Self::default();
        for (text, bytes) in listing {
            match FileName::parse(&text) {
                Some(name) => layout.files.push((name, bytes)),
                None if FileName::is_draft(&text) => layout.stale.push(text),
                None => {}
            }
        }
        layout.files.sort();
        let newest = layout.files.iter().rposition(|(name, _)| name.kind == Kind::Snapshot);
        let replaced = layout.files.drain(..newest.unwrap_or(0));
        layout.stale.extend(replaced.map(|(name, _)| name.to_string()));
        layout
    }

    pub fn is_gone(&self) -> bool {
        self.has_end_file && self.files.is_empty()
    }

    /// Returns how much of a file is known to have been synced.
    pub fn synced_bytes(&self, name: FileName) -> u64 {
        self.end.filter(|end| end.file == name).map_or(0, |end| end.bytes)
    }

    /// Returns a segment that has to be there and is not.
    pub fn first_missing(&self) -> Option<FileName> {
        let last = self.files.last().map(|&(name, _)| name);
        self.first_gap().or(self.end.map(|end| end.file).filter(|&file| Some(file) > last))
    }

    fn first_gap(&self) -> Option<FileName> {
        let &(first, _) = self.files.first()?;
        let has_snapshot = first.kind == Kind::Snapshot;
        let segments = &self.files[usize::from(has_snapshot)..];
        let wanted = (if has_snapshot { first.number } else { 1 }..).map(FileName::segment);
        let mut wanted = wanted.take(segments.len().max(1)).enumerate();
        wanted
            .find(|&(at, name)| segments.get(at).is_none_or(|s| s.0 != name))
            .map(|(_, name)| name)
    }
}
