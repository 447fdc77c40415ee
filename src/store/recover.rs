use super::catalog::Index;
use super::format::FORMAT;
use super::layout::Layout;
use super::read::{LogFile, TornTail};
use super::snapshot::{LogScan, ReadOptions};
use super::writer::draft_segment;
use super::{Catalog, Disk, StoreError, StoreSettings, Writer};
use crate::wal::{Recovered, StoredGroup, WriteQueue};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;

/// A log that has been read, and has yet to be readied for writing.
pub struct ScannedLog {
    layout: Layout,
    index: Index,
    torn: Option<TornTail>,
}

/// Reads the log and readies it for writing. If it is damaged, nothing is changed.
pub fn recover(
    disk: Arc<dyn Disk>,
    settings: &StoreSettings,
) -> Result<(Recovered, Writer), StoreError> {
    let (recovered, scanned) = ScannedLog::read(&*disk)?;
    Ok((recovered, scanned.open(disk, settings)?))
}

impl ScannedLog {
    /// Reads the log, and changes nothing.
    pub fn read(disk: &dyn Disk) -> Result<(Recovered, Self), StoreError> {
        let layout = Layout::read(disk)?;
        let scan = LogScan::of(disk, &layout, ReadOptions::default())?;
        let mut recovered = Recovered::default();
        scan.find_bodies(disk, &scan.referenced(false), |id, body| {
            recovered.bodies.insert(id, body.to_message());
            Ok(())
        })?;
        let LogScan { state, mut index, torn, .. } = scan;
        index.old_counter = state.last_counter;
        fill(&mut recovered, state);
        Ok((recovered, Self { layout, index, torn }))
    }

    /// Readies the log for writing. `disk` must have the files that were read.
    pub fn open(self, disk: Arc<dyn Disk>, settings: &StoreSettings) -> io::Result<Writer> {
        let Self { layout, mut index, torn } = self;
        if layout.has_end_file && layout.end.is_none() {
            log::warn!("the file `end` is not sound, so a removed end of the log would not show");
        }
        if let Some(torn) = torn {
            log::warn!(
                "cut a torn tail of {} bytes from {} at offset {}; nothing in it had been synced",
                torn.bytes,
                torn.file,
                torn.offset
            );
            disk.truncate(&torn.file.to_string(), torn.offset)?;
        }
        let mut segment = match index.files.values().next_back() {
            // What is about to be acted on has to stay, also if only the page cache had it.
            Some(&last) => disk.sync(&last.name.to_string()).map(|()| last)?,
            None => {
                log::info!("the store is empty, so a new log is created");
                create_segment(&*disk, 1, 0)?
            }
        };
        // The same goes for the names of files, if the last run was killed within a rename.
        disk.rename(&segment.name.to_string(), &segment.name.to_string())?;
        for name in &layout.stale {
            disk.remove(name)
                .or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })?;
        }
        if segment.format < FORMAT {
            // An earlier release then refuses the log, and does not take the new records for damage.
            segment = create_segment(&*disk, segment.name.number + 1, segment.bytes)?;
        }
        index.files.insert(segment.name, segment);

        let catalog = Arc::new(Catalog { index: Mutex::new(index), ..Catalog::default() });
        let write_queue = Arc::new(WriteQueue::new(settings.buffer_bytes.0));
        Ok(Writer::new(disk, catalog, write_queue, segment, settings))
    }
}

pub(super) fn create_segment(
    disk: &dyn Disk,
    number: u64,
    previous_bytes: u64,
) -> io::Result<LogFile> {
    let segment = draft_segment(disk, number, previous_bytes)?;
    disk.rename(&segment.name.draft(), &segment.name.to_string())?;
    Ok(segment)
}

fn fill(recovered: &mut Recovered, mut state: super::replay::ReplayedState) {
    recovered.last_counter = state.last_counter;
    recovered.last_retained_version = state.last_version;
    recovered.epoch_ceiling = state.epoch_ceiling;
    recovered.clock = state.clock;
    recovered.heard = state.heard;
    recovered.stamps = state.stamps;
    let body = |id| Some((id, recovered.bodies.get(&id)?.clone()));
    recovered.retained = state.retained.into_values().filter_map(body).collect();
    for (id, filter) in state.groups {
        let queue = state.owners.swap_remove(&id).unwrap_or_default().queue;
        let held = state.held.remove(&id).unwrap_or_default();
        recovered.groups.push((id, StoredGroup { filter, queue, held }));
    }
    recovered.sessions = state.owners;
    recovered.sessions.sort_by_cached_key(|id, _| (id.counter(), id.lane()));

    let mut unsettled = Vec::new();
    for (number, lane) in state.lanes {
        unsettled.extend(lane.unsettled);
        let routed = lane.routed_up_to.into_iter().map(|(session, id)| ((number, session), id));
        recovered.routed_up_to.extend(routed);
    }
    unsettled.sort_unstable_by_key(|&(place, _)| place);
    recovered.unsettled = unsettled.into_iter().map(|(_, message)| message).collect();
}
