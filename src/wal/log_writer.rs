use super::{Record, RoutingInfo, StoreSpace, WriteQueue};
use crate::model::{MessageRef, ShardId, StoredId, SyncPoint};
use std::mem;
use std::sync::Arc;

/// A frame is read whole to load one message of it, so frames are kept to about this size.
const FRAME_BYTES: usize = 32 * 1024;

/// One shard's end of the log. Without a store it records nothing, and every sync point is synced.
///
/// Records gather in a frame, which recovery has whole or not at all. A frame ends only where the
/// shard says so, which is how several records make one atomic change.
pub struct LogWriter {
    write_queue: Option<Arc<WriteQueue>>,
    shard: ShardId,
    next_id: StoredId,
    frame: Vec<u8>,
    messages: Option<(StoredId, StoredId)>,
    turn: Turn,
    sync_point: SyncPoint,
    synced: SyncPoint,
}

/// What has happened since the last commit.
#[derive(Default)]
struct Turn {
    submitted: bool,
    awaited: bool,
    live_change: isize,
}

impl LogWriter {
    pub fn new(write_queue: Option<Arc<WriteQueue>>, shard: ShardId, last_counter: u64) -> Self {
        let next_id = StoredId::new(shard.into(), last_counter + 1);
        Self {
            write_queue,
            shard,
            next_id: next_id.expect("shards and counters are within their limits"),
            frame: Vec::new(),
            messages: None,
            turn: Turn::default(),
            sync_point: SyncPoint(1),
            synced: SyncPoint::NONE,
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.write_queue.is_some()
    }

    #[inline]
    pub fn new_id(&mut self) -> StoredId {
        let id = self.next_id;
        self.next_id = id.next();
        id
    }

    #[inline(always)]
    pub fn record(&mut self, record: Record) {
        if self.is_on() {
            record.encode(&mut self.frame);
        }
    }

    /// Logs a message, and returns its id. Without a store it returns `None`.
    #[inline]
    pub fn record_message(
        &mut self,
        body: MessageRef,
        routing: Option<RoutingInfo>,
        retained: bool,
    ) -> Option<StoredId> {
        self.write_queue.as_ref()?;
        let id = self.new_id();
        self.messages = Some((self.messages.map_or(id, |(first, _)| first), id));
        self.record(Record::Message { id, routing, retained, body });
        Some(id)
    }

    /// Notes that live data grew or shrank, which tells the store when to compact.
    #[inline]
    pub fn note_live(&mut self, change: isize) {
        self.turn.live_change += change;
    }

    /// Ends the frame and gives it its place in the log. State that shards share is logged under its
    /// own lock with this, so that the log has its changes in the order that they were made.
    pub fn submit(&mut self) {
        let Some(write_queue) = self.write_queue.as_ref().filter(|_| !self.frame.is_empty()) else {
            return;
        };
        write_queue.submit(&self.frame, self.messages.take());
        self.turn.submitted = true;
        self.frame.clear();
        self.frame.shrink_to(4 * FRAME_BYTES);
    }

    /// Marks a point between two changes, where a full frame may end.
    #[inline]
    pub fn boundary(&mut self) {
        if self.frame.len() >= FRAME_BYTES {
            self.submit();
        }
    }

    /// Returns a sync point for all that any shard has submitted, and all that this one records in this turn.
    #[inline]
    pub fn sync_point(&mut self) -> SyncPoint {
        self.turn.awaited = true;
        self.unawaited_sync_point()
    }

    /// Returns the same, without asking for a sync. It is reached only with a later one that does.
    #[inline]
    pub fn unawaited_sync_point(&self) -> SyncPoint {
        if self.is_on() { self.sync_point } else { SyncPoint::NONE }
    }

    /// Returns `sync_point()` if `durable`, and otherwise one that waits for nothing.
    #[inline]
    pub fn sync_point_if(&mut self, durable: bool) -> SyncPoint {
        if durable { self.sync_point() } else { SyncPoint::NONE }
    }

    /// Ends a turn, and says whether it has logged anything.
    pub fn commit(&mut self) -> bool {
        self.submit();
        let turn = mem::take(&mut self.turn);
        let Some(write_queue) = &self.write_queue else { return false };
        if turn.submitted || turn.awaited || turn.live_change != 0 {
            write_queue
                .commit(turn.awaited.then_some((self.shard, self.sync_point)), turn.live_change);
            self.sync_point.0 += 1;
        }
        turn.submitted
    }

    #[inline]
    pub fn synced(&self) -> SyncPoint {
        self.synced
    }

    pub fn set_synced(&mut self, sync_point: SyncPoint) {
        self.synced = self.synced.max(sync_point);
    }

    /// Returns how much all shards have submitted that the store has yet to write.
    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.write_queue.as_ref().map_or(0, |write_queue| write_queue.unwritten_bytes())
    }

    /// Returns whether a client that would add to the log has to wait.
    #[inline]
    pub fn lacks_credit(&self) -> bool {
        self.write_queue.as_ref().is_some_and(|write_queue| write_queue.exceeds_credit())
    }

    /// Returns whether even a connection's last packets, which cannot wait, have no room.
    pub fn is_buffer_full(&self) -> bool {
        self.write_queue
            .as_ref()
            .is_some_and(|write_queue| write_queue.is_stalled() && write_queue.overflows_buffer())
    }

    /// Returns whether the store is not full, and a message of this size would not overrun the budget.
    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let Some(write_queue) = &self.write_queue else { return true };
        let fits = |room: StoreSpace| room.until_full_bytes >= bytes as i64;
        !write_queue.is_full() && (bytes <= FRAME_BYTES || write_queue.room().is_none_or(fits))
    }

    /// Returns whether the room for what cannot be refused is used up too, so that only draining may write.
    #[inline]
    pub fn is_reserve_spent(&self) -> bool {
        self.write_queue.as_ref().is_some_and(|write_queue| write_queue.is_reserve_spent())
    }

    /// Returns about how much live state fits before the store is full. `None` without a store.
    #[inline]
    pub fn capacity_bytes(&self) -> Option<u64> {
        self.write_queue.as_ref()?.capacity_bytes()
    }
}
