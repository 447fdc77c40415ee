//! How much room persistent queues have: in the store, or in memory if there is no store.

use super::Context;
use crate::model::{MemoryUse, MessageRef, NoRoom};

/// One queue may take one part in this many of the store.
const SHARES: usize = 4;

impl Context {
    /// Returns what one persistent queue may hold.
    #[inline]
    pub fn queue_share_bytes(&self) -> usize {
        let wal = &self.accounting.wal;
        if wal.is_on() {
            wal.capacity_bytes().map_or(usize::MAX, |bytes| bytes as usize / SHARES)
        } else {
            self.memory_capacity_bytes() / SHARES
        }
    }

    /// Returns whether all persistent queues together can take this message.
    #[inline(always)]
    pub fn has_room_to_store(&self, message: &MessageRef) -> bool {
        if self.accounting.wal.is_on() {
            return self.accounting.wal.has_room_for(message.encoded_bytes())
                && !self.memory.pressure().is_full;
        }
        self.used_bytes(MemoryUse::Queues) < self.memory_capacity_bytes() as isize
            && !self.memory.pressure().is_full
    }

    /// Returns whether the room for what cannot be refused is used up, over all queues.
    pub fn is_reserve_spent(&self) -> bool {
        if self.accounting.wal.is_on() {
            return self.accounting.wal.is_reserve_spent();
        }
        self.used_bytes(MemoryUse::Queues).max(0) as usize >= self.queue_total_bytes()
    }

    /// Returns what has run out when there is no room.
    pub fn what_is_full(&self) -> NoRoom {
        if self.memory.pressure().is_full {
            NoRoom::Budget
        } else if self.accounting.wal.is_on() {
            NoRoom::Disk
        } else {
            self.limit_of_queues()
        }
    }

    /// The rest of the total is for what cannot be refused, and for clean sessions.
    #[inline]
    fn memory_capacity_bytes(&self) -> usize {
        self.queue_total_bytes() / 4 * 3
    }
}
