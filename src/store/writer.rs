use super::format::{self, FileName, HEADER_BYTES, Header};
use super::read::LogFile;
use super::{Catalog, Compaction, Disk};
use crate::model::{Intake, ShardId, Submitted, Ticket};
use std::io;
use std::mem;
use std::sync::Arc;

/// A buffer that a burst has grown past this is given back.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

/// Appends what shards submit to the last segment.
pub struct Writer {
    pub disk: Arc<dyn Disk>,
    pub catalog: Arc<Catalog>,
    pub intake: Arc<Intake>,
    segment: LogFile,
    segment_bytes: u64,
    synced_bytes: u64,
    /// Records, and not just a mark, lie past `synced_bytes`.
    has_unsynced: bool,
    /// Taken from the intake, and kept here for as long as it cannot be written.
    batch: Submitted,
    /// Those whose frames are written.
    tickets: Vec<(ShardId, Ticket)>,
    failed: bool,
}

impl Writer {
    /// `segment` must be synced to its end.
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        catalog: Arc<Catalog>,
        intake: Arc<Intake>,
        segment: LogFile,
        segment_bytes: usize,
    ) -> Self {
        Self {
            disk,
            catalog,
            intake,
            segment,
            segment_bytes: segment_bytes as u64,
            synced_bytes: segment.bytes,
            has_unsynced: false,
            batch: Submitted::default(),
            tickets: Vec::new(),
            failed: false,
        }
    }

    /// Whether a sync has failed. From then on nothing is written and no ticket is given out: the
    /// kernel may have dropped the bytes, and would report a second sync as a success.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn has_unsynced(&self) -> bool {
        self.has_unsynced
    }

    pub fn is_awaited(&self) -> bool {
        !self.tickets.is_empty()
    }

    /// Writes all that has been submitted, and says whether that was anything. After an error, the
    /// next call tries the same frames again.
    pub fn write(&mut self) -> io::Result<bool> {
        self.check()?;
        if self.batch.is_empty() {
            self.intake.take(&mut self.batch);
        }
        let wrote = !self.batch.frames.is_empty();
        if wrote {
            if self.segment.bytes >= self.segment_bytes {
                self.roll()?;
            }
            self.write_batch()?;
        }
        self.tickets.append(&mut self.batch.tickets);
        Ok(wrote)
    }

    fn write_batch(&mut self) -> io::Result<()> {
        let (mut bytes, start) = (mem::take(&mut self.batch.bytes), self.segment.bytes);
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
        self.intake.return_credit(self.batch.bytes.len());
        self.batch.bytes.clear();
        if self.batch.bytes.capacity() > KEPT_BUFFER_BYTES {
            (self.batch.bytes, self.batch.frames) = Default::default();
        }
        Ok(())
    }

    /// All of `bytes`, or none.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let name = self.segment.name.to_string();
        if let Err(error) = self.disk.append(&name, bytes) {
            self.failed |= self.disk.truncate(&name, self.segment.bytes).is_err();
            return Err(error);
        }
        self.segment.bytes += bytes.len() as u64;
        self.catalog.index.lock().files.insert(self.segment.name, self.segment);
        Ok(())
    }

    /// The tickets whose frames are written, and which are synced as well right after `sync`.
    pub fn take_tickets(&mut self) -> Vec<(ShardId, Ticket)> {
        if self.failed { Vec::new() } else { mem::take(&mut self.tickets) }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.check()?;
        if self.has_unsynced { self.sync_all() } else { Ok(()) }
    }

    fn sync_all(&mut self) -> io::Result<()> {
        let name = self.segment.name.to_string();
        if let Err(error) = self.intake.syncs.time(|| self.disk.sync(&name)) {
            self.failed = true;
            // Else a restart would read these bytes from the page cache, and believe them.
            let _ = self.disk.truncate(&name, self.synced_bytes);
            return Err(error);
        }
        (self.synced_bytes, self.has_unsynced) = (self.segment.bytes, false);
        Ok(())
    }

    /// Says in the file that all of it is synced, so that damage there is not taken for a torn tail.
    /// It is to be called after `sync`, and does no harm if it is lost.
    pub fn mark(&mut self) {
        if !self.failed && self.synced_bytes == self.segment.bytes {
            let mark = format::mark(self.segment.salt, self.segment.bytes);
            let _ = self.append(&mark);
        }
    }

    /// Seals all files so far for a compaction.
    pub fn cut(&mut self) -> io::Result<Compaction> {
        self.check()?;
        self.roll()?;
        Ok(Compaction { before: self.segment.name.number })
    }

    /// The old segment is synced first, so only the last can ever be torn.
    fn roll(&mut self) -> io::Result<()> {
        self.sync_all()?;
        let next = draft_segment(&*self.disk, self.segment.name.number + 1, self.segment.bytes)?;
        // If this fails the name may or may not last, and neither segment can be written to.
        let named = self.disk.rename(&next.name.draft(), &next.name.to_string());
        named.inspect_err(|_| self.failed = true)?;
        (self.segment, self.synced_bytes) = (next, next.bytes);
        self.catalog.index.lock().files.insert(next.name, next);
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        if self.failed { Err(io::Error::other("an earlier sync failed")) } else { Ok(()) }
    }
}

/// An empty segment, synced, under its draft name.
pub(super) fn draft_segment(
    disk: &dyn Disk,
    number: u64,
    previous_bytes: u64,
) -> io::Result<LogFile> {
    let (name, header) = (FileName::segment(number), Header::new(previous_bytes));
    let draft = name.draft();
    let _ = disk.remove(&draft);
    disk.append(&draft, &header.encode())?;
    disk.sync(&draft)?;
    Ok(LogFile { name, bytes: HEADER_BYTES as u64, salt: header.salt })
}
