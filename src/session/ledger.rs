use crate::model::{Journal, Record, Share, Slip};
use std::borrow::Cow;

/// Where a shard's queues report their changes: to the log, and to the count of their memory.
pub struct Ledger {
    pub journal: Journal,
    /// Since the shard last added it to the broker's total.
    pub memory_change: isize,
    /// How many more messages this shard has queued than it has taken out.
    pub messages: i64,
    /// No queue that this shard has added to holds more memory than this.
    pub largest_queue_bytes: usize,
}

impl Ledger {
    pub fn new(journal: Journal) -> Self {
        Self { journal, memory_change: 0, messages: 0, largest_queue_bytes: 0 }
    }

    /// If a member that is not logged has this slip from a group that is, the log keeps the message
    /// for the group until [`Ledger::end_hold`].
    #[inline]
    pub fn hold(&mut self, slip: &Slip) {
        if let Some(Share { group, qos, retain, held: stored @ Some(_) }) = slip.share() {
            let Slip { bytes, queued_at_s, expiry, .. } = *slip;
            let slip = Slip { stored, bytes, queued_at_s, expiry, qos, retain, extras: None };
            self.journal.record(Record::Hold { group, slip: Cow::Owned(slip) });
            self.journal.note_live(bytes as isize);
        }
    }

    #[inline]
    pub fn end_hold(&mut self, slip: &Slip) {
        if let Some(Share { group, held: Some(message), .. }) = slip.share() {
            self.journal.record(Record::HoldEnded { group, message });
            self.journal.note_live(-(slip.bytes as isize));
        }
    }
}
