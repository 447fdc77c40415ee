//! Compaction: all files before some segment are replaced by a snapshot of what is live in them.

use super::end::End;
use super::error::DamagedPlace;
use super::format::FileName;
use super::layout::Layout;
use super::snapshot::{LogScan, ReadOptions};
use super::{Catalog, Disk, Phase, StoreError};
use roaring::RoaringTreemap;
use std::io;
use std::sync::atomic::AtomicBool;

/// The files before one segment, which nothing writes to any more.
pub struct Compaction {
    pub(super) before: u64,
    /// The damage that it may leave out, since the shards have logged their state again after it.
    pub(super) known_damage: Vec<DamagedPlace>,
}

/// What a compaction could not get past.
pub struct Damage {
    pub places: Vec<DamagedPlace>,
    /// The messages that can still be read.
    pub readable: RoaringTreemap,
}

impl Compaction {
    /// Replaces the files with a snapshot, and stops early once `cancel` is set. After an error nothing has changed. If it meets new damage,
    /// it reads on to find all of it, and gives that to `on_damage`.
    pub fn run(
        self,
        disk: &dyn Disk,
        catalog: &Catalog,
        cancel: &AtomicBool,
        on_damage: Option<&dyn Fn(Damage)>,
    ) -> Result<(), StoreError> {
        let result = self.replace_files(disk, catalog, cancel);
        if let (Err(StoreError::Damaged { .. }), Some(on_damage)) = (&result, on_damage) {
            let options = ReadOptions { salvage: true, cancel: Some(cancel) };
            if let Ok(scan) = self.scan(disk, catalog, options) {
                let places = scan.damage.iter().filter_map(StoreError::damaged_place).collect();
                on_damage(Damage { places, readable: scan.present });
            }
        }
        *catalog.compaction.lock() = if result.is_ok() { Phase::Idle } else { Phase::Failed };
        result
    }

    fn replace_files(
        &self,
        disk: &dyn Disk,
        catalog: &Catalog,
        cancel: &AtomicBool,
    ) -> Result<(), StoreError> {
        let options = ReadOptions { salvage: !self.known_damage.is_empty(), cancel: Some(cancel) };
        let mut scan = self.scan(disk, catalog, options)?;
        let is_new = |damage: &StoreError| {
            damage.damaged_place().is_none_or(|place| !self.known_damage.contains(&place))
        };
        if let Some(damage) = scan.damage.drain(..).find(is_new) {
            return Err(damage);
        }
        let (snapshot, index) = scan.write_snapshot(disk, self.before)?;
        drop(scan);
        let replaced = {
            let _no_readers = catalog.files_in_use.write();
            catalog.set_damaged(false);
            catalog.index.lock().replace_with(snapshot, index)
        };
        for name in replaced {
            if let Err(error) = disk.remove(&name.to_string())
                && error.kind() != io::ErrorKind::NotFound
            {
                log::warn!("{name} is no longer needed, and stays until the next start: {error}");
            }
        }
        Ok(())
    }

    /// Reads the sealed files as they are on the disk, where one may have been cut or removed.
    fn scan<'a>(
        &self,
        disk: &dyn Disk,
        catalog: &Catalog,
        options: ReadOptions<'a>,
    ) -> Result<LogScan<'a>, StoreError> {
        let listing: ahash::HashMap<_, _> = disk.list()?.into_iter().collect();
        let mut layout = Layout::default();
        for (&name, file) in catalog.index.lock().files.range(..FileName::snapshot(self.before)) {
            if let Some(&bytes) = listing.get(&name.to_string()) {
                layout.files.push((name, bytes.min(file.bytes)));
            }
            layout.end = Some(End { file: name, bytes: file.bytes });
        }
        LogScan::of(disk, &layout, options)
    }
}
