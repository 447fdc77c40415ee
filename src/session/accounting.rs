use super::Queue;
use crate::model::MemoryTally;
use crate::wal::{GroupDelivery, LogWriter, QueueEntry, Record};
use std::borrow::Cow;
use std::collections::VecDeque;

/// Where a shard's queues report their changes: to the log, and to the count of their memory.
pub struct QueueAccounting {
    pub wal: LogWriter,
    pub memory: MemoryTally,
    /// How many more messages this shard has queued than it has taken out.
    pub messages: i64,
    /// Long queues that have been cleared, and are still being taken apart.
    pub(super) discarded: VecDeque<Queue>,
}

impl QueueAccounting {
    pub fn new(wal: LogWriter) -> Self {
        Self { wal, memory: MemoryTally::default(), messages: 0, discarded: VecDeque::new() }
    }

    #[inline]
    pub fn has_discarded(&self) -> bool {
        !self.discarded.is_empty()
    }

    /// Frees the next few messages of a long queue that has been cleared, and counts them.
    pub fn free_discarded(&mut self) -> usize {
        let Some(mut queue) = self.discarded.pop_front() else { return 0 };
        let freed = queue.free_some(self);
        if !queue.is_empty() {
            self.discarded.push_front(queue);
        }
        freed
    }

    /// If a member that is not logged has this entry from a group that is, the log keeps the message
    /// for the group until [`QueueAccounting::end_hold`].
    #[inline]
    pub fn hold(&mut self, entry: &QueueEntry) {
        if let Some(GroupDelivery { group, qos, retain, held: stored @ Some(_) }) = entry.share() {
            let QueueEntry { bytes, queued_at_s, expiry, .. } = *entry;
            let entry =
                QueueEntry { stored, bytes, queued_at_s, expiry, qos, retain, extras: None };
            self.wal.record(Record::Hold { group, entry: Cow::Owned(entry) });
            self.wal.note_live(bytes as isize);
        }
    }

    #[inline]
    pub fn end_hold(&mut self, entry: &QueueEntry) {
        if let Some(GroupDelivery { group, held: Some(message), .. }) = entry.share() {
            self.wal.record(Record::HoldEnded { group, message });
            self.wal.note_live(-(entry.bytes as isize));
        }
    }
}
