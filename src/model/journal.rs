use super::{Intake, MessageRef, Record, Room, Routing, ShardId, StoredId, Ticket};
use std::mem;
use std::sync::Arc;

/// A frame is read whole to load one message of it, so frames are kept to about this size.
const FRAME_BYTES: usize = 32 * 1024;

/// One shard's end of the log. Without a store it records nothing, and every ticket is synced.
///
/// Records gather in a frame, which recovery has whole or not at all. A frame ends only where the
/// shard says so, which is how several records make one atomic change.
pub struct Journal {
    intake: Option<Arc<Intake>>,
    shard: ShardId,
    next_id: StoredId,
    frame: Vec<u8>,
    messages: Option<(StoredId, StoredId)>,
    turn: Turn,
    ticket: Ticket,
    synced: Ticket,
}

/// What has happened since the last commit.
#[derive(Default)]
struct Turn {
    submitted: bool,
    awaited: bool,
    live_change: isize,
}

impl Journal {
    pub fn new(intake: Option<Arc<Intake>>, shard: ShardId, last_counter: u64) -> Self {
        let next_id = StoredId::new(shard.into(), last_counter + 1);
        Self {
            intake,
            shard,
            next_id: next_id.expect("shards and counters are within their limits"),
            frame: Vec::new(),
            messages: None,
            turn: Turn::default(),
            ticket: Ticket(1),
            synced: Ticket::default(),
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.intake.is_some()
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

    /// `None` without a store.
    #[inline]
    pub fn record_message(
        &mut self,
        body: MessageRef,
        routing: Option<Routing>,
        retained: bool,
    ) -> Option<StoredId> {
        self.intake.as_ref()?;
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
        let Some(intake) = self.intake.as_ref().filter(|_| !self.frame.is_empty()) else { return };
        intake.submit(&self.frame, self.messages.take());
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

    /// A ticket for all that any shard has submitted, and all that this one records in this turn.
    #[inline]
    pub fn ticket(&mut self) -> Ticket {
        self.turn.awaited = true;
        self.unawaited_ticket()
    }

    /// The same, without asking for a sync. It is reached only with a later one that does.
    #[inline]
    pub fn unawaited_ticket(&self) -> Ticket {
        if self.is_on() { self.ticket } else { Ticket::default() }
    }

    /// `ticket()` if `durable`, and otherwise one that waits for nothing.
    #[inline]
    pub fn ticket_if(&mut self, durable: bool) -> Ticket {
        if durable { self.ticket() } else { Ticket::default() }
    }

    /// Ends a turn, and says whether it has logged anything.
    pub fn commit(&mut self) -> bool {
        self.submit();
        let turn = mem::take(&mut self.turn);
        let Some(intake) = &self.intake else { return false };
        if turn.submitted || turn.awaited || turn.live_change != 0 {
            intake.commit(turn.awaited.then_some((self.shard, self.ticket)), turn.live_change);
            self.ticket.0 += 1;
        }
        turn.submitted
    }

    #[inline]
    pub fn synced(&self) -> Ticket {
        self.synced
    }

    pub fn set_synced(&mut self, ticket: Ticket) {
        self.synced = self.synced.max(ticket);
    }

    /// Whether a client that would add to the log has to wait.
    #[inline]
    pub fn lacks_credit(&self) -> bool {
        self.intake.as_ref().is_some_and(|intake| intake.exceeds_credit())
    }

    /// Whether even a connection's last packets, which cannot wait, have no room.
    pub fn is_overdrawn(&self) -> bool {
        self.intake.as_ref().is_some_and(|intake| intake.is_stalled() && intake.overflows_buffer())
    }

    /// Whether the store is not full, and a message of this size would not overrun the budget.
    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let Some(intake) = &self.intake else { return true };
        let fits = |room: Room| room.until_full_bytes >= bytes as i64;
        !intake.is_full() && (bytes <= FRAME_BYTES || intake.room().is_none_or(fits))
    }

    /// Whether the room for what cannot be refused is used up too, so that only draining may write.
    #[inline]
    pub fn is_reserve_spent(&self) -> bool {
        self.intake.as_ref().is_some_and(|intake| intake.is_reserve_spent())
    }

    /// About how much live state fits before the store is full. `None` without a store.
    #[inline]
    pub fn capacity_bytes(&self) -> Option<u64> {
        self.intake.as_ref()?.capacity_bytes()
    }
}
