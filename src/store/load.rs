use super::catalog::EXTENT_BYTES;
use super::read::Frames;
use super::{Catalog, Disk};
use crate::model::{Bodies, MessageBuf, StoredId};
use crate::wal::{FRAME_HEADER_BYTES, Record};
use ahash::HashMap;
use std::io;

/// A body of this size is worth looking up before it is read again.
const SHARED_BODY_BYTES: usize = 16 << 10;
const SHARED_BODIES_MAX: usize = 4096;

/// Reads bodies for queues. Those that ask for the same large message share one copy of it.
#[derive(Default)]
pub(super) struct Loader {
    shared: HashMap<StoredId, MessageBuf>,
}

impl Loader {
    /// Does what [`load`] does.
    pub fn load(
        &mut self,
        disk: &dyn Disk,
        catalog: &Catalog,
        ids: &[StoredId],
    ) -> io::Result<Option<Bodies>> {
        let unread: Vec<_> =
            ids.iter().copied().filter(|id| !self.shared.contains_key(id)).collect();
        let Some(read) = load(disk, catalog, &unread)? else { return Ok(None) };
        let mut read = read.into_iter().map(|(_, body)| body);
        let body_of = |&id: &StoredId| (id, self.shared.get(&id).cloned().or_else(|| read.next()?));
        let bodies: Bodies = ids.iter().map(body_of).collect();
        for (id, body) in &bodies {
            if let Some(body) = body.as_ref().filter(|body| body.bytes().len() >= SHARED_BODY_BYTES)
                && self.shared.len() < SHARED_BODIES_MAX
            {
                self.shared.insert(*id, body.clone());
            }
        }
        Ok(Some(bodies))
    }

    /// Returns whether [`Loader::forget_unused`] has to be called soon.
    pub fn keeps_bodies(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn forget_unused(&mut self) {
        self.shared.retain(|_, body| !body.bytes().is_unique());
    }
}

/// Reads message bodies back. `None` until all have been written.
///
/// A body is missing from the answer if compaction has dropped it, which means that its queue has
/// dropped it too, or if its frame is damaged.
pub fn load(disk: &dyn Disk, catalog: &Catalog, ids: &[StoredId]) -> io::Result<Option<Bodies>> {
    let _files = catalog.files_in_use.read();
    let mut extents = Vec::new();
    {
        let index = catalog.index.lock();
        if !ids.iter().all(|&id| index.is_written(id)) {
            return Ok(None);
        }
        for &id in ids {
            if extents
                .last()
                .is_none_or(|(e, _): &(super::catalog::Extent, _)| id < e.first || e.last < id)
            {
                extents.extend(index.find(id));
            }
        }
    }
    extents.sort_by_key(|(extent, _)| (extent.file, extent.offset));

    let mut bodies: HashMap<StoredId, Option<MessageBuf>> =
        ids.iter().map(|&id| (id, None)).collect();
    for in_file in extents.chunk_by(|a, b| a.0.file == b.0.file) {
        let file = in_file[0].1;
        let read_ahead = (in_file.len().min(4) + 1) * EXTENT_BYTES as usize;
        let mut frames = Frames::new(disk, file, read_ahead);
        let mut offset = 0;
        for (extent, _) in in_file {
            offset = offset.max(extent.offset);
            while offset < file.bytes.min(extent.offset + EXTENT_BYTES) {
                let Some(mut records) = frames.frame(offset)? else {
                    log::error!("{} is damaged at offset {offset}", file.name);
                    catalog.set_damaged(true);
                    offset = frames.search(offset, false)?.unwrap_or(file.bytes);
                    continue;
                };
                offset += (FRAME_HEADER_BYTES + records.len()) as u64;
                while let Some(record) = Record::decode(&mut records) {
                    if let Record::Message { id, body, .. } = record {
                        bodies.entry(id).and_modify(|wanted| *wanted = Some(body.to_message()));
                    }
                }
            }
        }
    }
    Ok(Some(ids.iter().map(|id| (*id, bodies.get(id).cloned().flatten())).collect()))
}
