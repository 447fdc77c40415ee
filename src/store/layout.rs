use super::Disk;
use super::format::{FileName, Kind};

/// Which of a disk's files make up the log.
#[derive(Default)]
pub struct Layout {
    /// The newest snapshot and the segments from there on, with their lengths.
    pub files: Vec<(FileName, u64)>,
    /// Left over from an interrupted compaction.
    pub stale: Vec<String>,
}

/// The names and lengths of the files that make up a disk's log, oldest first.
pub fn log_files(disk: &dyn Disk) -> std::io::Result<Vec<(String, u64)>> {
    let files = Layout::of(disk.list()?).files.into_iter();
    Ok(files.map(|(name, bytes)| (name.to_string(), bytes)).collect())
}

impl Layout {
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

    /// A segment that has to be there and is not.
    pub fn first_missing(&self) -> Option<FileName> {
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
