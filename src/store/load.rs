use super::catalog::EXTENT_BYTES;
use super::read::Frames;
use super::{Catalog, Disk};
use crate::model::{Bodies, MessageBuf, StoredId};
use crate::wal::{FRAME_HEADER_BYTES, Record};
use ahash::HashMap;
use std::io;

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
