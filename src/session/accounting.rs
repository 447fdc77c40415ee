use crate::wal::{GroupDelivery, LogWriter, QueueEntry, Record};
use std::borrow::Cow;

/// Where a shard's queues report their changes: to the log, and to the count of their memory.
pub struct QueueAccounting {
    pub wal: LogWriter,
    /// Since the shard last added it to the broker's total.
    pub memory_change: isize,
    /// How many more messages this shard has queued than it has taken out.
    pub messages: i64,
    /// No queue that this shard has added to holds more memory than this.
    pub largest_queue_bytes: usize,
}

impl QueueAccounting {
    pub fn new(wal: LogWriter) -> Self {
        Self { wal, memory_change: 0, messages: 0, largest_queue_bytes: 0 }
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
