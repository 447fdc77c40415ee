use super::{Histogram, ShardId, StoredId, Ticket};
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Room left before each frame, which the store's thread fills with its length and checksums.
pub const FRAME_HEADER_BYTES: usize = 12;

/// Where shards hand frames to the store. The order in which they get its lock is the log's order.
/// The lock covers a copy and nothing slower.
pub struct Intake {
    inbox: Mutex<Inbox>,
    wake: Condvar,
    /// Submitted and not yet written.
    unwritten_bytes: AtomicUsize,
    credit_bytes: usize,
    /// Every shard reads it in every turn.
    stalled: CachePadded<AtomicBool>,
    live_bytes: AtomicIsize,
    wants_compaction: AtomicBool,
    pub syncs: Histogram,
}

#[derive(Default)]
struct Inbox {
    submitted: Submitted,
    /// The store's thread waits for any frame at all, and not only for one that is awaited.
    eager: bool,
    nudged: bool,
    closed: bool,
}

#[derive(Default)]
pub struct Submitted {
    pub bytes: Vec<u8>,
    pub frames: Vec<FrameSpan>,
    /// What shards wait for. Each stands for all frames so far.
    pub tickets: Vec<(ShardId, Ticket)>,
}

pub struct FrameSpan {
    /// In `bytes`, with the header.
    pub range: Range<usize>,
    /// The first and last message in it.
    pub messages: Option<(StoredId, StoredId)>,
}

impl Submitted {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.tickets.is_empty()
    }
}

impl Intake {
    pub fn new(credit_bytes: usize) -> Self {
        Self {
            inbox: Mutex::default(),
            wake: Condvar::new(),
            unwritten_bytes: AtomicUsize::new(0),
            credit_bytes,
            stalled: CachePadded::default(),
            live_bytes: AtomicIsize::new(0),
            wants_compaction: AtomicBool::new(false),
            syncs: Histogram::default(),
        }
    }

    pub(super) fn submit(&self, records: &[u8], messages: Option<(StoredId, StoredId)>) {
        self.unwritten_bytes.fetch_add(FRAME_HEADER_BYTES + records.len(), Relaxed);
        let Submitted { bytes, frames, .. } = &mut self.inbox.lock().submitted;
        let start = bytes.len();
        bytes.extend_from_slice(&[0; FRAME_HEADER_BYTES]);
        bytes.extend_from_slice(records);
        frames.push(FrameSpan { range: start..bytes.len(), messages });
    }

    /// Ends a shard's turn, and wakes the store if there is cause.
    pub(super) fn commit(&self, awaited: Option<(ShardId, Ticket)>, live_change: isize) {
        self.live_bytes.fetch_add(live_change, Relaxed);
        let mut inbox = self.inbox.lock();
        if let Some((shard, ticket)) = awaited {
            inbox.submitted.tickets.retain(|&(other, _)| other != shard);
            inbox.submitted.tickets.push((shard, ticket));
        }
        let wake = inbox.eager || awaited.is_some();
        drop(inbox);
        if wake {
            self.wake.notify_one();
        }
    }

    /// Swaps what has been submitted for `empty`.
    pub fn take(&self, empty: &mut Submitted) {
        mem::swap(&mut self.inbox.lock().submitted, empty);
    }

    /// Waits until a frame is awaited or, if `eager`, until there is any. False once closed.
    pub fn wait(&self, eager: bool, timeout: Option<Duration>) -> bool {
        let mut inbox = self.inbox.lock();
        let ready = !inbox.submitted.tickets.is_empty() || (eager && !inbox.submitted.is_empty());
        if !mem::take(&mut inbox.nudged) && !ready && !inbox.closed {
            inbox.eager = eager;
            match timeout {
                Some(timeout) => drop(self.wake.wait_for(&mut inbox, timeout)),
                None => self.wake.wait(&mut inbox),
            }
            inbox.eager = false;
        }
        !inbox.closed
    }

    /// Ends the present or the next `wait`.
    pub fn nudge(&self) {
        self.inbox.lock().nudged = true;
        self.wake.notify_one();
    }

    /// Has all files replaced, however little is dead in them.
    #[cfg(feature = "cluster")]
    pub fn ask_for_compaction(&self) {
        self.wants_compaction.store(true, Relaxed);
        self.nudge();
    }

    /// Whether one was asked for since the last call.
    pub fn take_compaction(&self) -> bool {
        self.wants_compaction.load(Relaxed) && self.wants_compaction.swap(false, Relaxed)
    }

    pub fn close(&self) {
        self.inbox.lock().closed = true;
        self.wake.notify_one();
    }

    /// For a new log, once the store and all journals of the old one are gone.
    pub fn reset(&self) {
        *self.inbox.lock() = Inbox::default();
        self.unwritten_bytes.store(0, Relaxed);
        self.live_bytes.store(0, Relaxed);
        self.set_stalled(false);
    }

    pub fn is_closed(&self) -> bool {
        self.inbox.lock().closed
    }

    pub fn return_credit(&self, written_bytes: usize) {
        self.unwritten_bytes.fetch_sub(written_bytes, Relaxed);
    }

    /// Whether more than `times` the credit waits to be written.
    #[inline]
    pub(super) fn exceeds_credit(&self, times: usize) -> bool {
        self.unwritten_bytes.load(Relaxed) > self.credit_bytes.saturating_mul(times)
    }

    /// Says whether the store is unable to write.
    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, Relaxed);
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Relaxed)
    }

    /// The shards' estimate of what a snapshot would hold. It counts a body once for each queue.
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.load(Relaxed).max(0) as u64
    }
}
