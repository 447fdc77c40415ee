//! Where in the log a message's body is.

use super::Phase;
use super::error::DamagedPlace;
use super::format::{FileName, Kind};
use super::read::LogFile;
use crate::model::StoredId;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A lane gets a new extent when this much of the file has passed since its last began.
pub const EXTENT_BYTES: u64 = 32 << 10;

/// Shared by the writer, the compactor and the loader.
#[derive(Default)]
pub struct Catalog {
    pub(super) index: Mutex<Index>,
    /// Held for reading from a look-up until its bytes are read, so that no file goes in between.
    pub(super) files_in_use: RwLock<()>,
    pub(super) compaction: Mutex<Phase>,
    /// A read has met damage, so a compaction is due.
    pub(super) is_damaged: AtomicBool,
    /// Damage after which the shards have logged their state again, for the writer to take.
    pub(super) relogged: Mutex<Vec<DamagedPlace>>,
}

impl Catalog {
    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged.load(Relaxed)
    }

    pub(super) fn set_damaged(&self, is_damaged: bool) {
        self.is_damaged.store(is_damaged, Relaxed);
    }
}

/// Sparse, since a lane's ids rise through the log: about 1 KB for each MB.
#[derive(Default)]
pub struct Index {
    pub files: BTreeMap<FileName, LogFile>,
    lanes: BTreeMap<u64, LaneExtents>,
    /// Ids with a counter up to this are from an earlier run.
    pub old_counter: u64,
}

#[derive(Default)]
struct LaneExtents {
    extents: Vec<Extent>,
    last_written: Option<StoredId>,
}

/// The lane's messages from `first` to `last` are in frames that start within `EXTENT_BYTES` of here.
#[derive(Clone, Copy)]
pub struct Extent {
    pub first: StoredId,
    pub last: StoredId,
    pub file: FileName,
    pub offset: u64,
}

impl Index {
    /// Notes a run of one lane's messages in the frame at `offset`.
    pub fn note(&mut self, file: FileName, offset: u64, first: StoredId, last: StoredId) {
        debug_assert!(
            first.lane() == last.lane() && first <= last,
            "{first:?} to {last:?} is no run"
        );
        let lane = self.lanes.entry(first.lane()).or_default();
        lane.last_written = Some(last);
        match lane.extents.last_mut() {
            Some(open) if open.file == file && offset < open.offset + EXTENT_BYTES => {
                open.last = last
            }
            _ => lane.extents.push(Extent { first, last, file, offset }),
        }
    }

    pub fn find(&self, id: StoredId) -> Option<(Extent, LogFile)> {
        let extents = &self.lanes.get(&id.lane())?.extents;
        let extent = *extents.get(extents.partition_point(|extent| extent.last < id))?;
        (extent.first <= id).then_some((extent, *self.files.get(&extent.file)?))
    }

    /// Returns false while the message is still on its way to the file.
    pub fn is_written(&self, id: StoredId) -> bool {
        let last = self.lanes.get(&id.lane()).and_then(|lane| lane.last_written);
        id.counter() <= self.old_counter || Some(id) <= last
    }

    /// For each file, the first and last id that it has of each lane.
    pub fn ranges(&self) -> impl Iterator<Item = (FileName, StoredId, StoredId)> {
        let runs =
            self.lanes.values().flat_map(|lane| lane.extents.chunk_by(|a, b| a.file == b.file));
        runs.map(|run| (run[0].file, run[0].first, run[run.len() - 1].last))
    }

    /// Puts the index of one snapshot in place of all files before it, and returns those.
    pub fn replace_with(&mut self, snapshot: LogFile, mut index: Index) -> Vec<FileName> {
        assert_eq!(snapshot.name.kind, Kind::Snapshot);
        for (number, lane) in &mut self.lanes {
            let new = index.lanes.remove(number).map_or(Vec::new(), |lane| lane.extents);
            let replaced = lane.extents.partition_point(|extent| extent.file < snapshot.name);
            lane.extents.splice(..replaced, new);
        }
        let kept = self.files.split_off(&snapshot.name);
        let replaced = std::mem::replace(&mut self.files, kept).into_keys().collect();
        self.files.insert(snapshot.name, snapshot);
        replaced
    }

    pub fn bytes_of(&self, kind: Kind) -> u64 {
        self.files.values().filter(|file| file.name.kind == kind).map(|file| file.bytes).sum()
    }
}
