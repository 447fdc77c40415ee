//! Compaction: all files before some segment are replaced by a snapshot of what is live in them.

use super::format::FileName;
use super::layout::Layout;
use super::snapshot::{Manner, Survey};
use super::{Catalog, Disk, Phase, StoreError};
use std::sync::atomic::AtomicBool;

/// The files before one segment, which nothing writes to any more.
pub struct Compaction {
    pub(super) before: u64,
}

impl Compaction {
    /// Stops early once `cancel` is set. After an error nothing has changed.
    pub fn run(
        self,
        disk: &dyn Disk,
        catalog: &Catalog,
        wall_ms: u64,
        cancel: &AtomicBool,
    ) -> Result<(), StoreError> {
        let result = self.replace_files(disk, catalog, wall_ms, cancel);
        *catalog.compaction.lock() = if result.is_ok() { Phase::Idle } else { Phase::Failed };
        result
    }

    fn replace_files(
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
