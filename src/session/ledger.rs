use crate::model::Journal;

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
}
