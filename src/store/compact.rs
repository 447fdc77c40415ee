//! Compaction: all files before some segment are replaced by a snapshot of what is live in them.

use super::format::{FileName, Kind};
use super::layout::Layout;
use super::snapshot::{Manner, Survey};
use super::{Catalog, Disk, StoreError};
use std::sync::atomic::AtomicBool;

/// The files before one segment, which nothing writes to any more.
pub struct Compaction {
    pub(super) before: u64,
}

impl Compaction {
    /// Stops early once `cancel` is set. After an error nothing has changed, and it can be run again.
    pub fn run(
        &self,
        disk: &dyn Disk,
        catalog: &Catalog,
        wall_ms: u64,
        cancel: &AtomicBool,
    ) -> Result<(), StoreError> {
        let sealed = catalog
            .index
            .lock()
            .files
            .range(..FileName::snapshot(self.before))
            .map(|(&name, file)| (name, file.bytes))
            .collect();
        let layout = Layout { files: sealed, stale: Vec::new() };
        let survey =
            Survey::of(disk, &layout, wall_ms, Manner { salvage: false, cancel: Some(cancel) })?;
        if let Some(torn) = survey.torn {
            let (file, offset) = (torn.file.to_string(), torn.offset);
            return Err(StoreError::Damaged { file, offset, what: "a checksum does not match" });
        }
        let (snapshot, index) = survey.write_snapshot(disk, self.before)?;
        drop(survey);
        let replaced = {
            let _no_readers = catalog.files_in_use.write();
            catalog.index.lock().replace_with(snapshot, index)
        };
        for name in replaced {
            if let Err(error) = disk.remove(&name.to_string()) {
                log::warn!("{name} is no longer needed, and stays until the next start: {error}");
            }
        }
        Ok(())
    }
}

/// Decides when to compact, so that the log stays within about twice its live data, and each byte
/// that is written or dropped pays for copying a bounded number of others.
pub struct Trigger {
    floor_bytes: u64,
    /// The most that was live since the last compaction began.
    peak_live_bytes: Option<u64>,
}

impl Trigger {
    pub fn new(segment_bytes: usize) -> Self {
        Self { floor_bytes: 2 * segment_bytes as u64, peak_live_bytes: None }
    }

    pub fn is_due(&mut self, catalog: &Catalog, live_bytes: u64) -> bool {
        let index = catalog.index.lock();
        let (snapshot, segments) = (index.bytes_of(Kind::Snapshot), index.bytes_of(Kind::Segment));
        let total = snapshot + segments;
        // After a restart, all that is known of the past is that the snapshot was live once.
        let peak = self.peak_live_bytes.unwrap_or(snapshot).max(live_bytes);
        let freed = peak - live_bytes;
        let has_doubled = segments >= snapshot.max(self.floor_bytes);
        // The estimate counts a shared body many times and leaves out the framing, so either of
        // the two sizes can be the smaller.
        let has_halved =
            total >= self.floor_bytes && freed >= total.min(peak).max(self.floor_bytes / 2) / 2;
        self.peak_live_bytes = Some(peak);
        has_doubled || has_halved
    }

    /// A compaction has begun.
    pub fn restart(&mut self, live_bytes: u64) {
        self.peak_live_bytes = Some(live_bytes);
    }
}
