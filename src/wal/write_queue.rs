use super::health::Health;
use crate::model::{Histogram, ShardId, StoredId, SyncPoint};
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Room left before each frame, which the store's thread fills with its length and checksums.
pub const FRAME_HEADER_BYTES: usize = 12;

/// Where shards hand frames to the store. The order in which they get its lock is the log's order.
/// The lock covers a copy and nothing slower.
pub struct WriteQueue {
    pending: Mutex<Pending>,
    wake: Condvar,
    /// Submitted and not yet written.
    unwritten_bytes: AtomicUsize,
    buffer_bytes: usize,
    state: CachePadded<Flags>,
    live_bytes: AtomicIsize,
    pub syncs: Histogram,
    pub health: Health,
}

/// What shards read all the time, and what seldom changes.
#[derive(Default)]
struct Flags {
    stalled: AtomicBool,
    full: AtomicBool,
    reserve_spent: AtomicBool,
    credit_bytes: AtomicUsize,
    capacity_bytes: AtomicU64,
}

/// The store's reading of its disk budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreSpace {
    pub budget_bytes: u64,
    /// What the log's files take.
    pub used_bytes: u64,
    /// About how much live state fits before the store is full.
    pub capacity_bytes: u64,
    /// What may wait to be written before the clients that add to it are paused.
    pub credit_bytes: u64,
    /// What may still be added. Below 0 the store is full.
    pub until_full_bytes: i64,
    /// Below 0 the reserve is spent.
    pub until_spent_bytes: i64,
}

#[derive(Default)]
struct Pending {
    submitted: Submitted,
    /// Less what has been submitted and not yet written. `None` until a store has read its disk.
    room: Option<StoreSpace>,
    /// The store's thread waits for any frame at all, and not only for one that is awaited.
    eager: bool,
    is_woken: bool,
    closed: bool,
}

#[derive(Default)]
pub struct Submitted {
    pub bytes: Vec<u8>,
    pub frames: Vec<FrameSpan>,
    /// What shards wait for. Each stands for all frames so far.
    pub sync_points: Vec<(ShardId, SyncPoint)>,
}

pub struct FrameSpan {
    /// In `bytes`, with the header.
    pub range: Range<usize>,
    /// The first and last message in it.
    pub messages: Option<(StoredId, StoredId)>,
}

impl Submitted {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.sync_points.is_empty()
    }
}

impl WriteQueue {
    pub fn new(buffer_bytes: usize) -> Self {
        Self {
            pending: Mutex::default(),
            wake: Condvar::new(),
            unwritten_bytes: AtomicUsize::new(0),
            buffer_bytes,
            state: CachePadded::new(Flags {
                credit_bytes: buffer_bytes.into(),
                capacity_bytes: u64::MAX.into(),
                ..Flags::default()
            }),
            live_bytes: AtomicIsize::new(0),
            syncs: Histogram::default(),
            health: Health::default(),
        }
    }

    pub(super) fn submit(&self, records: &[u8], messages: Option<(StoredId, StoredId)>) {
        let mut pending = self.pending.lock();
        self.unwritten_bytes.fetch_add(FRAME_HEADER_BYTES + records.len(), Relaxed);
        if let Some(room) = &mut pending.room {
            self.take_room(room, FRAME_HEADER_BYTES + records.len());
        }
        let Submitted { bytes, frames, .. } = &mut pending.submitted;
        let start = bytes.len();
        bytes.extend_from_slice(&[0; FRAME_HEADER_BYTES]);
        bytes.extend_from_slice(records);
        frames.push(FrameSpan { range: start..bytes.len(), messages });
    }

    /// The flags change only under the lock that `room` is behind.
    fn take_room(&self, room: &mut StoreSpace, bytes: usize) {
        room.until_full_bytes -= bytes as i64;
        room.until_spent_bytes -= bytes as i64;
        let flags = [
            (&self.state.full, room.until_full_bytes < 0),
            (&self.state.reserve_spent, room.until_spent_bytes < 0),
        ];
        for (flag, value) in flags {
            if flag.load(Relaxed) != value {
                flag.store(value, Relaxed);
            }
        }
    }

    /// For the thread that writes. `room` counts what has been written, and nothing that waits.
    pub fn set_room(&self, mut room: StoreSpace) {
        let mut pending = self.pending.lock();
        if pending.room.is_none_or(|old| old.budget_bytes != room.budget_bytes) {
            self.state.capacity_bytes.store(room.capacity_bytes, Relaxed);
            self.state.credit_bytes.store(room.credit_bytes as usize, Relaxed);
        }
        self.take_room(&mut room, self.unwritten_bytes.load(Relaxed));
        pending.room = Some(room);
    }

    /// Returns `None` until a store has read its disk.
    pub fn room(&self) -> Option<StoreSpace> {
        self.pending.lock().room
    }

    /// Returns whether the broker has to refuse all that it can refuse.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.state.full.load(Relaxed)
    }

    /// Returns whether the room for what cannot be refused is used up too, so that only draining may write.
    #[inline]
    pub fn is_reserve_spent(&self) -> bool {
        self.state.reserve_spent.load(Relaxed)
    }

    /// Returns about how much live state fits before the store is full. It follows the disk's free space.
    #[inline]
    pub fn capacity_bytes(&self) -> Option<u64> {
        Some(self.state.capacity_bytes.load(Relaxed)).filter(|&bytes| bytes != u64::MAX)
    }

    /// Ends a shard's turn, and wakes the store if there is cause.
    pub(super) fn commit(&self, awaited: Option<(ShardId, SyncPoint)>, live_change: isize) {
        self.live_bytes.fetch_add(live_change, Relaxed);
        let mut pending = self.pending.lock();
        if let Some((shard, sync_point)) = awaited {
            pending.submitted.sync_points.retain(|&(other, _)| other != shard);
            pending.submitted.sync_points.push((shard, sync_point));
        }
        let wake = pending.eager || awaited.is_some();
        drop(pending);
        if wake {
            self.wake.notify_one();
        }
    }

    /// Swaps what has been submitted for `empty`.
    pub fn take(&self, empty: &mut Submitted) {
        assert!(empty.is_empty(), "frames that were taken before would be written out of order");
        mem::swap(&mut self.pending.lock().submitted, empty);
    }

    /// Waits until a frame is awaited or, if `eager`, until there is any. False once closed.
    pub fn wait(&self, eager: bool, timeout: Duration) -> bool {
        let mut pending = self.pending.lock();
        let ready =
            !pending.submitted.sync_points.is_empty() || (eager && !pending.submitted.is_empty());
        if !mem::take(&mut pending.is_woken) && !ready && !pending.closed {
            pending.eager = eager;
            self.wake.wait_for(&mut pending, timeout);
            pending.eager = false;
        }
        !pending.closed
    }

    /// Returns whether a shard waits for a sync of what has not been taken yet.
    pub fn is_awaited(&self) -> bool {
        !self.pending.lock().submitted.sync_points.is_empty()
    }

    /// Ends the present or the next `wait`.
    pub fn wake_writer(&self) {
        self.pending.lock().is_woken = true;
        self.wake.notify_one();
    }

    pub fn close(&self) {
        self.pending.lock().closed = true;
        self.wake.notify_one();
    }

    /// For a new log, once the store and all log writers of the old one are gone.
    pub fn reset(&self) {
        *self.pending.lock() = Pending::default();
        self.unwritten_bytes.store(0, Relaxed);
        self.live_bytes.store(0, Relaxed);
        self.set_stalled(false);
        self.health.set_compaction_error(None);
    }

    pub fn is_closed(&self) -> bool {
        self.pending.lock().closed
    }

    pub fn return_credit(&self, written_bytes: usize) {
        let before = self.unwritten_bytes.fetch_sub(written_bytes, Relaxed);
        debug_assert!(before >= written_bytes, "more was written than submitted");
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes.load(Relaxed)
    }

    #[inline]
    pub(super) fn exceeds_credit(&self) -> bool {
        self.unwritten_bytes.load(Relaxed) > self.state.credit_bytes.load(Relaxed)
    }

    /// Returns whether twice `store.buffer_bytes` wait to be written.
    pub(super) fn overflows_buffer(&self) -> bool {
        self.unwritten_bytes.load(Relaxed) > self.buffer_bytes.saturating_mul(2)
    }

    /// Says whether the store is unable to write.
    pub fn set_stalled(&self, stalled: bool) {
        self.state.stalled.store(stalled, Relaxed);
    }

    pub fn is_stalled(&self) -> bool {
        self.state.stalled.load(Relaxed)
    }

    /// Returns the shards' estimate of what a snapshot would hold. It counts a body once for each queue.
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.load(Relaxed).max(0) as u64
    }
}
