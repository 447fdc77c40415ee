use super::end::End;
use super::error::DamagedPlace;
use super::format::{self, FileName, HEADER_BYTES, Header, Kind};
use super::read::LogFile;
use super::{Budget, Catalog, Compaction, Disk, Phase, StoreSettings, Usage};
use crate::model::{ShardId, SyncPoint};
use crate::wal::{Submitted, WriteQueue};
use std::io;
use std::mem;
use std::sync::Arc;

/// A buffer that a burst has grown past this is given back.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

/// Appends what shards submit to the last segment.
pub struct Writer {
    pub disk: Arc<dyn Disk>,
    pub catalog: Arc<Catalog>,
    pub write_queue: Arc<WriteQueue>,
    segment: LogFile,
    segment_bytes: u64,
    synced_bytes: u64,
    /// Records, and not just a mark, lie past `synced_bytes`.
    has_unsynced: bool,
    /// Taken from the write queue, and kept here for as long as it cannot be written.
    batch: Submitted,
    /// Those whose frames are written.
    sync_points: Vec<(ShardId, SyncPoint)>,
    failed: bool,
    budget: Budget,
    /// The shards' estimate of what is live, from just before `batch` was taken.
    live_bytes: u64,
    /// Damage after which the shards have logged their state again, in `batch` or before.
    relogged: Vec<DamagedPlace>,
    /// The same once `batch` is written. Compactions may leave it out.
    known_damage: Vec<DamagedPlace>,
    is_salvage_due: bool,
    /// Written since the free space was read.
    unmeasured_bytes: u64,
    /// The compaction's phase when the free space was read.
    measured_in: Phase,
    is_holding: bool,
    can_reserve: bool,
}

impl Writer {
    /// Goes on with `segment`, which must be synced to its end.
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        catalog: Arc<Catalog>,
        write_queue: Arc<WriteQueue>,
        segment: LogFile,
        settings: &StoreSettings,
    ) -> Self {
        let mut writer = Self {
            disk,
            catalog,
            write_queue,
            segment,
            segment_bytes: settings.segment_bytes.0 as u64,
            synced_bytes: segment.bytes,
            has_unsynced: false,
            batch: Submitted::default(),
            sync_points: Vec::new(),
            failed: false,
            budget: Budget::new(settings),
            live_bytes: 0,
            relogged: Vec::new(),
            known_damage: Vec::new(),
            is_salvage_due: false,
            unmeasured_bytes: 0,
            measured_in: Phase::Idle,
            is_holding: false,
            can_reserve: true,
        };
        let _ = writer.end().write_and_sync(&*writer.disk);
        let usage = writer.usage();
        if let Some(space) = writer.disk.space() {
            writer.budget.set_space(space, usage);
        }
        writer.write_queue.set_room(writer.budget.room(usage));
        writer
    }

    /// Returns whether a sync has failed. From then on nothing is written and no sync point is given out: the
    /// kernel may have dropped the bytes, and would report a second sync as a success.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn has_unsynced(&self) -> bool {
        self.has_unsynced
    }

    pub fn is_awaited(&self) -> bool {
        !self.sync_points.is_empty()
    }

    /// Returns whether the last `write` left its frames to wait for the running compaction.
    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Writes all that has been submitted, and says whether that was anything. After an error, or
    /// while the budget holds them back, the next call tries the same frames again.
    pub fn write(&mut self) -> io::Result<bool> {
        self.check()?;
        if self.batch.is_empty() {
            self.live_bytes = self.write_queue.live_bytes();
            self.relogged.append(&mut self.catalog.relogged.lock());
            self.write_queue.take(&mut self.batch);
        }
        let batch_bytes = self.batch.bytes.len() as u64;
        self.budget.note_batch(batch_bytes);
        self.is_holding = batch_bytes > 0
            && self.budget.holds_back(self.usage(), batch_bytes)
            && !self.write_queue.is_closed();
        let written = if self.is_holding { Ok(false) } else { self.write_frames() };

        let usage = self.usage();
        if written.is_err()
            || usage.compaction != self.measured_in
            || self.unmeasured_bytes > self.budget.measure_bytes()
        {
            self.measure();
        } else {
            self.write_queue.set_room(self.budget.room(usage));
        }
        written
    }

    fn write_frames(&mut self) -> io::Result<bool> {
        let wrote = !self.batch.frames.is_empty();
        if wrote {
            if self.segment.bytes >= self.segment_bytes {
                self.roll()?;
            }
            self.write_batch()?;
        }
        self.sync_points.append(&mut self.batch.sync_points);
        if !self.relogged.is_empty() {
            self.known_damage = mem::take(&mut self.relogged);
            self.is_salvage_due = true;
        }
        Ok(wrote)
    }

    /// Reads the free space, fits the disk's reserve to the log, and tells the shards their room.
    pub fn measure(&mut self) {
        let usage = self.usage();
        self.unmeasured_bytes = 0;
        self.measured_in = usage.compaction;
        if let Some(space) = self.disk.space() {
            self.budget.set_space(space, usage);
            if let Some(bytes) =
                self.budget.reserve_bytes(space, usage).filter(|_| self.can_reserve)
            {
                self.reserve(bytes);
                self.budget.set_space(self.disk.space().unwrap_or(space), usage);
            }
        }
        self.write_queue.set_room(self.budget.room(usage));
    }

    /// Has a compaction mend the log if one of its files has been removed or cut. Writes to such a
    /// file succeed, so nothing else would show it.
    pub fn verify_files(&self) {
        let is_idle = *self.catalog.compaction.lock() == Phase::Idle;
        let Some(Ok(listing)) = is_idle.then(|| self.disk.list()) else { return };
        let listing: ahash::HashMap<_, _> = listing.into_iter().collect();
        let is_whole = |file: &LogFile| listing.get(&file.name.to_string()) >= Some(&file.bytes);
        if !self.catalog.index.lock().files.values().all(is_whole) {
            self.catalog.set_damaged(true);
        }
    }

    fn reserve(&mut self, bytes: u64) {
        if let Err(error) = self.disk.reserve(bytes)
            && error.kind() == io::ErrorKind::Unsupported
        {
            log::warn!("no disk space can be reserved, so other programs can take it all: {error}");
            self.can_reserve = false;
        }
    }

    pub fn usage(&self) -> Usage {
        // The phase first: once it says that a compaction is over, the files show its result.
        let compaction = *self.catalog.compaction.lock();
        let index = self.catalog.index.lock();
        let snapshot_bytes = index.bytes_of(Kind::Snapshot);
        let log_bytes = snapshot_bytes + index.bytes_of(Kind::Segment);
        Usage { log_bytes, snapshot_bytes, live_bytes: self.live_bytes, compaction }
    }

    /// Returns whether it is time for [`Self::cut`]. [`Budget::wants_compaction`] explains `has_backed_off`.
    pub fn wants_compaction(&mut self, has_backed_off: bool) -> bool {
        let usage = self.usage();
        match usage.compaction {
            Phase::Idle => {
                self.budget.wants_compaction(usage, has_backed_off) || self.catalog.is_damaged()
            }
            Phase::Running { .. } => false,
            Phase::Failed => has_backed_off || self.is_salvage_due,
        }
    }

    /// Has the shards refuse what they can until the running compaction ends, so that the rest
    /// need not wait for it.
    pub fn stop_holding(&mut self) {
        if let Phase::Running { is_overdue, .. } = &mut *self.catalog.compaction.lock() {
            *is_overdue = true;
        }
    }

    fn write_batch(&mut self) -> io::Result<()> {
        let mut bytes = mem::take(&mut self.batch.bytes);
        let start = self.segment.bytes;
        for frame in &self.batch.frames {
            format::seal(
                &mut bytes[frame.range.clone()],
                self.segment.salt,
                start + frame.range.start as u64,
            );
        }
        let appended = self.append(&bytes);
        self.batch.bytes = bytes;
        appended?;
        self.has_unsynced = true;

        let mut index = self.catalog.index.lock();
        for frame in self.batch.frames.drain(..) {
            if let Some((first, last)) = frame.messages {
                index.note(self.segment.name, start + frame.range.start as u64, first, last);
            }
        }
        drop(index);
        self.write_queue.return_credit(self.batch.bytes.len());
        self.batch.bytes.clear();
        if self.batch.bytes.capacity() > KEPT_BUFFER_BYTES {
            self.batch.bytes = Vec::new();
            self.batch.frames = Vec::new();
        }
        Ok(())
    }

    /// Appends all of `bytes`, or none.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let name = self.segment.name.to_string();
        if let Err(error) = self.disk.append(&name, bytes) {
            self.failed |= self.disk.truncate(&name, self.segment.bytes).is_err();
            return Err(error);
        }
        self.segment.bytes += bytes.len() as u64;
        self.unmeasured_bytes += bytes.len() as u64;
        self.catalog.index.lock().files.insert(self.segment.name, self.segment);
        Ok(())
    }

    /// Returns the sync points whose frames are written, and which are synced as well right after `sync`.
    pub fn take_sync_points(&mut self) -> Vec<(ShardId, SyncPoint)> {
        if self.failed { Vec::new() } else { mem::take(&mut self.sync_points) }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.check()?;
        if self.has_unsynced { self.sync_all() } else { Ok(()) }
    }

    fn sync_all(&mut self) -> io::Result<()> {
        assert!(self.synced_bytes <= self.segment.bytes, "a segment only grows");
        let name = self.segment.name.to_string();
        if let Err(error) = self.write_queue.syncs.time(|| self.disk.sync(&name)) {
            self.failed = true;
            // Else a restart would read these bytes from the page cache, and believe them.
            let _ = self.disk.truncate(&name, self.synced_bytes);
            return Err(error);
        }
        self.synced_bytes = self.segment.bytes;
        self.has_unsynced = false;
        Ok(())
    }

    /// Says that all of the log is synced, so that damage or a cut is not taken for a torn tail.
    /// It is to be called after `sync`, and does no harm if it is lost.
    pub fn mark(&mut self) {
        if !self.failed && self.synced_bytes == self.segment.bytes {
            let _ = self.end().write(&*self.disk);
            let mark = format::mark(self.segment.salt, self.segment.bytes);
            let _ = self.append(&mark);
        }
    }

    /// Writes and syncs what is left, and records where the log ends.
    pub fn close(&mut self) -> io::Result<()> {
        while self.write()? {}
        self.sync()?;
        self.mark();
        self.sync_all()?;
        let _ = self.end().write_and_sync(&*self.disk);
        Ok(())
    }

    fn end(&self) -> End {
        End { file: self.segment.name, bytes: self.synced_bytes }
    }

    /// Seals all files so far for a compaction. It has to be run, or writes may wait for ever.
    pub fn cut(&mut self) -> io::Result<Compaction> {
        self.check()?;
        let is_running = matches!(*self.catalog.compaction.lock(), Phase::Running { .. });
        assert!(!is_running, "one compaction runs at a time");
        self.roll()?;
        let Usage { log_bytes: sealed_bytes, compaction: last, .. } = self.usage();
        if last == Phase::Idle {
            self.known_damage.clear();
        }
        *self.catalog.compaction.lock() = Phase::Running { sealed_bytes, is_overdue: false };
        self.budget.note_compaction(self.live_bytes);
        self.measure();
        self.is_salvage_due = false;
        let known_damage = self.known_damage.clone();
        Ok(Compaction { before: self.segment.name.number, known_damage })
    }

    /// Begins a new segment. The old one is synced first, so only the last can ever be torn.
    fn roll(&mut self) -> io::Result<()> {
        self.sync_all()?;
        assert_eq!(self.synced_bytes, self.segment.bytes, "only the last segment may be unsynced");
        let next = draft_segment(&*self.disk, self.segment.name.number + 1, self.segment.bytes)?;
        // If this fails the name may or may not last, and neither segment can be written to.
        let named = self.disk.rename(&next.name.draft(), &next.name.to_string());
        named.inspect_err(|_| self.failed = true)?;
        self.segment = next;
        self.synced_bytes = next.bytes;
        self.catalog.index.lock().files.insert(next.name, next);
        let _ = self.end().write(&*self.disk);
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        if self.failed { Err(io::Error::other("an earlier sync failed")) } else { Ok(()) }
    }
}

/// Returns an empty segment, synced, under its draft name.
pub(super) fn draft_segment(
    disk: &dyn Disk,
    number: u64,
    previous_bytes: u64,
) -> io::Result<LogFile> {
    if number > format::FILE_NUMBER_MAX {
        return Err(io::Error::other("the log has used up its file numbers"));
    }
    let name = FileName::segment(number);
    let header = Header::new(previous_bytes);
    let draft = name.draft();
    let _ = disk.remove(&draft);
    disk.append(&draft, &header.encode())?;
    disk.sync(&draft)?;
    Ok(LogFile { name, bytes: HEADER_BYTES as u64, salt: header.salt, format: header.format })
}
