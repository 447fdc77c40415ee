//! Reads the log into a state, fetches the bodies that it refers to, and writes both as a snapshot.

use super::catalog::Index;
use super::format::{self, FileName, Header};
use super::layout::Layout;
use super::read::{self, LogFile, TornTail, Visitor};
use super::replay::ReplayedState;
use super::{Disk, StoreError};
use crate::model::{MessageRef, StoredId};
use crate::topic::{TopicFilter, TopicName};
use crate::wal::{FRAME_HEADER_BYTES, Page, QueueEntry, Record, StoredSession};
use ahash::HashMap;
use roaring::RoaringTreemap;
use std::borrow::Cow;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const FRAME_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 1 << 20;
/// Syncing as it goes keeps the log's own syncs from queueing behind one long one.
const SYNC_BYTES: u64 = 16 << 20;

/// What to do on the way through a log.
#[derive(Clone, Copy, Default)]
pub struct ReadOptions<'a> {
    /// Note damage and read on.
    pub salvage: bool,
    pub cancel: Option<&'a AtomicBool>,
}

/// A log that has been read once.
#[derive(Default)]
pub struct LogScan<'a> {
    pub state: ReplayedState,
    pub index: Index,
    pub torn: Option<TornTail>,
    pub damage: Vec<StoreError>,
    /// In a salvage, the messages that could be read.
    pub present: RoaringTreemap,
    options: ReadOptions<'a>,
}

impl ReadOptions<'_> {
    fn check_cancelled(self) -> io::Result<()> {
        let cancelled = self.cancel.is_some_and(|cancel| cancel.load(Relaxed));
        if cancelled { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}

impl Visitor for LogScan<'_> {
    #[inline]
    fn record(&mut self, file: FileName, offset: u64, record: Record) -> Result<(), StoreError> {
        if let Record::Message { id, .. } = record {
            self.index.note(file, offset, id, id);
            self.present.extend(self.options.salvage.then(|| id.get()));
        }
        self.state.apply(record);
        Ok(self.options.check_cancelled()?)
    }

    fn damage(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !self.options.salvage {
            return Err(error);
        }
        self.damage.push(error);
        Ok(())
    }
}

struct BodyFinder<'a, F> {
    wanted: &'a RoaringTreemap,
    found: F,
    options: ReadOptions<'a>,
}

impl<F: FnMut(StoredId, MessageRef) -> io::Result<()>> Visitor for BodyFinder<'_, F> {
    #[inline]
    fn record(&mut self, _: FileName, _: u64, record: Record) -> Result<(), StoreError> {
        match record {
            Record::Message { id, body, .. } if self.wanted.contains(id.get()) => {
                (self.found)(id, body)?
            }
            _ => {}
        }
        Ok(self.options.check_cancelled()?)
    }

    fn damage(&mut self, error: StoreError) -> Result<(), StoreError> {
        if self.options.salvage { Ok(()) } else { Err(error) }
    }
}

impl<'a> LogScan<'a> {
    pub fn of(
        disk: &dyn Disk,
        layout: &Layout,
        options: ReadOptions<'a>,
    ) -> Result<Self, StoreError> {
        let mut scan = Self { options, ..Self::default() };
        let (files, torn) = read::read_log(disk, layout, &mut scan)?;
        scan.index.files = files.into_iter().map(|file| (file.name, file)).collect();
        scan.torn = torn;
        scan.state.finish();
        Ok(scan)
    }

    /// Returns the messages that the state refers to, with or without those that only sessions and
    /// groups do.
    pub fn referenced(&self, queued: bool) -> RoaringTreemap {
        let ReplayedState { owners, retained, lanes, held, .. } = &self.state;
        let mut ids: Vec<u64> = retained.values().map(|id| id.get()).collect();
        ids.extend(lanes.values().flat_map(|lane| &lane.unsettled).map(|(_, u)| u.id.get()));
        let inflight = owners.values().flat_map(|owner| &owner.inflight).take_while(|_| queued);
        ids.extend(inflight.filter_map(|inflight| Some(inflight.entry.as_ref()?.stored?.get())));
        ids.extend(
            held.values().flat_map(|held| held.keys()).take_while(|_| queued).map(|id| id.get()),
        );
        ids.sort_unstable();
        let mut referenced = RoaringTreemap::from_iter(ids);
        let pages = owners.values().flat_map(|owner| &owner.queue).take_while(|_| queued);
        referenced.extend(pages.flat_map(Page::iter).filter_map(|entry| Some(entry.stored?.get())));
        referenced
    }

    /// Shows `found` the wanted messages in the order logged. Files that have none are not read.
    pub fn find_bodies(
        &self,
        disk: &dyn Disk,
        wanted: &RoaringTreemap,
        found: impl FnMut(StoredId, MessageRef) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        let has_any = |&(_, first, last): &(_, StoredId, StoredId)| {
            wanted.rank(last.get()) > wanted.rank(first.get() - 1)
        };
        let names: std::collections::BTreeSet<_> =
            self.index.ranges().filter(has_any).map(|r| r.0).collect();
        let mut finder = BodyFinder { wanted, found, options: self.options };
        for file in self.index.files.values().filter(|file| names.contains(&file.name)) {
            read::read_file(disk, *file, u64::MAX, &mut finder)?;
        }
        Ok(())
    }

    /// Writes all that is live as snapshot `number`, and gives it that name once it is synced.
    pub fn write_snapshot(
        &self,
        disk: &dyn Disk,
        number: u64,
    ) -> Result<(LogFile, Index), StoreError> {
        let name = FileName::snapshot(number);
        let mut draft = DraftFile::new(disk, name);
        let written = self.fill(&mut draft).and_then(|()| Ok(draft.finish()?));
        if written.is_err() {
            let _ = disk.remove(&name.draft());
        }
        written
    }

    fn fill(&self, draft: &mut DraftFile) -> Result<(), StoreError> {
        let state = &self.state;
        let counter = state.last_counter;
        let version = state.last_version;
        draft.put(Record::Ceiling { epoch: state.epoch_ceiling, counter, version })?;

        draft.put(Record::Clock(state.clock))?;
        let unsettled = state.lanes.values().flat_map(|lane| &lane.unsettled);
        let unsettled: HashMap<_, _> =
            unsettled.map(|(_, message)| (message.id, message)).collect();
        let mut copied = RoaringTreemap::new();
        self.find_bodies(draft.disk, &self.referenced(true), |id, body| {
            copied.insert(id.get());
            let retained = body.retain && state.retained.get(body.topic.as_bytes()) == Some(&id);
            let unsettled = unsettled.get(&id);
            draft.put(Record::Message {
                id,
                routing: unsettled.map(|u| u.routing),
                retained,
                body,
            })?;
            for &group in unsettled.into_iter().flat_map(|unsettled| &unsettled.served) {
                draft.put(Record::Served { message: id, group })?;
            }
            Ok(())
        })?;

        for lane in state.lanes.values() {
            let Some((_, oldest)) = lane.unsettled.front() else { continue };
            for (&session, &up_to) in lane.routed_up_to.iter().filter(|(_, id)| **id >= oldest.id) {
                draft.put(Record::Routed { session, up_to })?;
            }
        }
        for (&(node, _), &up_to) in &state.heard {
            draft.put(Record::Heard { node, up_to })?;
        }
        for (topic, &stamp) in &state.stamps {
            draft.put(Record::Stamp { topic: TopicName::trusted(topic), stamp })?;
        }
        for (&id, filter) in &state.groups {
            draft.put(Record::Group { id, filter: TopicFilter::trusted(filter) })?;
        }
        let has_body =
            |entry: &QueueEntry| entry.stored.is_some_and(|id| copied.contains(id.get()));
        for (&group, held) in &state.held {
            for entry in held.values().filter(|entry| has_body(entry)) {
                draft.put(Record::Hold { group, entry: Cow::Borrowed(entry) })?;
            }
        }
        for (&id, owner) in &state.owners {
            self.options.check_cancelled()?;
            put_settings(draft, id, owner)?;
            put_flows(draft, id, owner, has_body)?;
        }
        Ok(())
    }
}

pub(super) fn put_settings(
    draft: &mut DraftFile,
    session: StoredId,
    stored: &StoredSession,
) -> io::Result<()> {
    let client_id = stored.client_id.as_str();
    if let Some(expiry_s) = stored.expiry_s {
        let owner = stored.owner.as_deref();
        let application = stored.application;
        draft.put(Record::Session { id: session, client_id, expiry_s, owner, application })?;
        if stored.queue_caps != Default::default() {
            draft.put(Record::Caps { session, caps: stored.queue_caps })?;
        }
    }
    if let Some(login) = &stored.last_login {
        let claimed_name = login.claimed_name.as_deref();
        draft.put(Record::Login { session, claimed_name, reads_system: login.reads_system })?;
    }
    if let Some(will) = &stored.will {
        draft.put(Record::Will { session, client_id, will: Cow::Borrowed(will) })?;
    }
    draft.put(match &stored.presence {
        Some(presence) => Record::Connected { session, presence: Cow::Borrowed(presence) },
        None => Record::Disconnected { session, at_ms: stored.disconnected_at_ms },
    })?;
    if stored.epoch != Default::default() {
        draft.put(Record::Claimed { session, epoch: stored.epoch })?;
    }
    for subscription in &stored.subscriptions {
        let filter = TopicFilter::trusted(&subscription.filter);
        let options = subscription.options;
        draft.put(Record::Subscribe { session, filter, options, since: subscription.since })?;
    }
    Ok(())
}

pub(super) fn put_flows(
    draft: &mut DraftFile,
    session: StoredId,
    stored: &StoredSession,
    has_body: impl Fn(&QueueEntry) -> bool,
) -> io::Result<()> {
    for inflight in &stored.inflight {
        let id = inflight.id;
        match &inflight.entry {
            None => draft.put(Record::Received { session, id })?,
            Some(entry) if has_body(entry) => {
                draft.put(Record::Inflight {
                    session,
                    id,
                    routed: false,
                    entry: Cow::Borrowed(entry),
                })?;
            }
            Some(_) => {}
        }
    }
    for entry in stored.queue.iter().flat_map(Page::iter).filter(&has_body) {
        draft.put(Record::PushBack { owner: session, routed: false, entry: Cow::Owned(entry) })?;
    }
    for replay in &stored.replays {
        let filter = TopicFilter::trusted(&replay.filter);
        draft.put(Record::Replay { session, filter })?;
        if !replay.from.is_empty() {
            draft.put(Record::Replayed { session, filter, next: Some(&replay.from) })?;
        }
    }
    for &id in &stored.awaiting_release {
        draft.put(Record::Accepted { session, id })?;
    }
    Ok(())
}

/// A file that is written in one go, and counts only once it is whole.
pub(super) struct DraftFile<'a> {
    disk: &'a dyn Disk,
    /// Its length is what has been appended.
    file: LogFile,
    index: Index,
    buffer: Vec<u8>,
    /// Where in `buffer` the open frame starts.
    frame_at: usize,
}

impl<'a> DraftFile<'a> {
    pub fn new(disk: &'a dyn Disk, name: FileName) -> Self {
        let _ = disk.remove(&name.draft());
        let header = Header::new(0);
        let mut buffer = header.encode();
        let frame_at = buffer.len();
        buffer.extend([0; FRAME_HEADER_BYTES]);
        let file = LogFile { name, bytes: 0, salt: header.salt, format: header.format };
        Self { disk, file, index: Index::default(), buffer, frame_at }
    }

    pub fn put(&mut self, record: Record) -> io::Result<()> {
        if self.buffer.len() - self.frame_at >= FRAME_BYTES {
            self.next_frame()?;
        }
        if let Record::Message { id, .. } = record {
            self.index.note(self.file.name, self.file.bytes + self.frame_at as u64, id, id);
        }
        record.encode(&mut self.buffer);
        Ok(())
    }

    fn next_frame(&mut self) -> io::Result<()> {
        self.seal();
        if self.buffer.len() >= WRITE_BYTES {
            self.append()?;
        }
        self.frame_at = self.buffer.len();
        self.buffer.extend([0; FRAME_HEADER_BYTES]);
        Ok(())
    }

    fn seal(&mut self) {
        let offset = self.file.bytes + self.frame_at as u64;
        format::seal(&mut self.buffer[self.frame_at..], self.file.salt, offset);
    }

    fn append(&mut self) -> io::Result<()> {
        let name = self.file.name.draft();
        let before = self.file.bytes;
        self.disk.append(&name, &self.buffer)?;
        self.file.bytes += self.buffer.len() as u64;
        self.buffer.clear();
        if before / SYNC_BYTES != self.file.bytes / SYNC_BYTES {
            self.disk.sync(&name)
        } else {
            Ok(())
        }
    }

    /// Ends it with a mark, by which a reader knows that it is whole.
    pub fn finish(&mut self) -> io::Result<(LogFile, Index)> {
        self.next_frame()?;
        self.seal();
        self.append()?;
        let name = self.file.name;
        self.disk.sync(&name.draft())?;
        self.disk.rename(&name.draft(), &name.to_string())?;
        Ok((self.file, std::mem::take(&mut self.index)))
    }
}
