//! The limit on the memory of all queues together. Above it, the largest queues lose an eighth at a
//! time, on whichever shard they are.

use super::Context;
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The total of all queues may be off by one part in this many of its limit.
const TOTAL_STEPS: usize = 1024;

impl Context {
    /// Returns whether the total has to be checked in this turn. It is on a cache line that all shards
    /// share, so small changes are added to it later.
    #[inline]
    pub fn take_memory_check(&mut self) -> bool {
        let step = self.settings.queue.total_bytes.0 / self.shared.shards() / TOTAL_STEPS;
        let change = self.accounting.memory_change;
        let is_due = change.unsigned_abs() > step || mem::take(&mut self.is_memory_check_due);
        self.counters.untold_queued_bytes.set(if is_due { 0 } else { change as u64 });
        is_due
    }

    /// Updates the total. If it is over the limit, this asks the shards with the largest queues to
    /// shed, and returns the size that this shard's queues have to come down to.
    pub fn next_shed_level(&mut self) -> Option<usize> {
        let gauges = &self.shared.queue_gauges;
        gauges[usize::from(self.id)]
            .largest_bytes
            .store(self.accounting.largest_queue_bytes, SeqCst);
        let change = mem::take(&mut self.accounting.memory_change);
        let total = self.shared.queued_bytes.fetch_add(change, Relaxed) + change;
        if total <= self.settings.queue.total_bytes.0 as isize {
            return None;
        }
        let largest = gauges.iter().map(|gauge| gauge.largest_bytes.load(SeqCst)).max();
        let level = largest.unwrap_or(0) / 8 * 7;
        for shard in self.links.others() {
            let gauge = &gauges[usize::from(shard)];
            if gauge.largest_bytes.load(SeqCst) > level && !gauge.asked.swap(true, SeqCst) {
                self.links.batch(shard).shed = true;
            }
        }
        (self.accounting.largest_queue_bytes > level).then_some(level)
    }

    /// Another shard has found the queues over their total.
    pub fn handle_shed_request(&mut self) {
        self.shared.queue_gauges[usize::from(self.id)].asked.store(false, SeqCst);
        self.is_memory_check_due = true;
    }
}
