//! The limits that no single message trips: memory over all queues, age, and retained expiry.

use super::Shard;
use super::timers::Chore;
use crate::model::{DropReason, Origin, StoredId};
use crate::session::{Class, Queue};
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How many messages one sweep removes from one place before it lets others have a turn.
const SWEEP_MESSAGES: u64 = 4096;
/// The total of all queues may be off by one part in this many of its limit.
const TOTAL_STEPS: usize = 1024;
const SWEEP_INTERVAL_MS: u64 = 1000;

impl Shard {
    /// While all queues together are over their limit, the largest ones lose an eighth at a time,
    /// on whichever shard they are.
    pub(super) fn enforce_total_bytes(&mut self) {
        // The total is on a cache line that all shards share, so it is told of changes in steps.
        let step = self.settings.queue.total_bytes.0 / self.commons.shards() / TOTAL_STEPS;
        self.counters.untold_queued_bytes.set(self.ledger.memory_change as u64);
        if self.ledger.memory_change.unsigned_abs() <= step && !mem::take(&mut self.shed_requested)
        {
            return;
        }
        self.counters.untold_queued_bytes.set(0);
        let commons = self.commons.clone();
        let own = &commons.queue_gauges[usize::from(self.id)];
        loop {
            own.largest_bytes.store(self.ledger.largest_queue_bytes, SeqCst);
            let change = mem::take(&mut self.ledger.memory_change);
            let total = commons.queued_bytes.fetch_add(change, Relaxed) + change;
            if total <= self.settings.queue.total_bytes.0 as isize {
                return;
            }
            let largest = commons.queue_gauges.iter().map(|gauge| gauge.largest_bytes.load(SeqCst));
            let level = largest.max().unwrap_or(0) / 8 * 7;
            for shard in self.links.others() {
                let gauge = &commons.queue_gauges[usize::from(shard)];
                if gauge.largest_bytes.load(SeqCst) > level && !gauge.asked.swap(true, SeqCst) {
                    self.links.batch(shard).shed = true;
                }
            }
            if self.ledger.largest_queue_bytes <= level {
                return;
            }
            self.shed(level);
        }
    }

    pub(super) fn handle_shed_request(&mut self) {
        self.commons.queue_gauges[usize::from(self.id)].asked.store(false, SeqCst);
        self.shed_requested = true;
    }

    fn shed(&mut self, level: usize) {
        let over = self.flows.iter().filter(|flows| flows.queue.memory_bytes() > level);
        for session in over.map(|flows| flows.session).collect::<Vec<_>>() {
            let overflow = self.settings.queue.limits(self.sessions[session].class).overflow;
            let flows = self.flows_of(session);
            let lost = self.flows[flows].queue.shed(level, overflow, &mut self.ledger);
            self.note_drops(session, DropReason::MemoryFull, lost, Origin::Client);
            self.mark_hungry(session);
        }
        let mut largest =
            self.flows.iter().map(|flows| flows.queue.memory_bytes()).max().unwrap_or(0);
        for group in self.local_groups().into_iter().filter(|group| group.has_backlog()) {
            group.with_backlog(self, |shard, backlog| {
                if backlog.queue.memory_bytes() > level {
                    let overflow = shard.settings.queue.limits(backlog.class).overflow;
                    let lost = backlog.queue.shed(level, overflow, &mut shard.ledger);
                    shard.note_group_drops(&group, DropReason::MemoryFull, lost, Origin::Client);
                }
                largest = largest.max(backlog.queue.memory_bytes());
            });
        }
        self.ledger.largest_queue_bytes = largest;
    }

    pub(super) fn sweep(&mut self) {
        self.sweep_retained();
        for session in self.applications.iter().copied().collect::<Vec<_>>() {
            let (owner, Some(flows)) = (self.sessions[session].id, self.sessions[session].flows)
            else {
                continue;
            };
            let mut queue = mem::take(&mut self.flows[flows].queue);
            let lost = self.sweep_queue(owner, &mut queue);
            self.flows[flows].queue = queue;
            self.note_drops(session, DropReason::TooOld, lost, Origin::Client);
            self.mark_hungry(session);
        }
        for group in self.local_groups().into_iter().filter(|group| group.has_backlog()) {
            let lost = group.with_backlog(self, |shard, backlog| match backlog.class {
                Class::Application => shard.sweep_queue(group.id, &mut backlog.queue),
                Class::Device => 0,
            });
            self.note_group_drops(&group, DropReason::TooOld, lost, Origin::Client);
        }
    }

    fn sweep_queue(&mut self, owner: StoredId, queue: &mut Queue) -> u64 {
        let age_s = self.settings.queue.limits(Class::Application).age_s;
        let cut_s = self.now.wall_s().saturating_sub(age_s);
        let lost = queue.drop_older(owner, cut_s, SWEEP_MESSAGES, &mut self.ledger);
        self.ledger.journal.boundary();
        let too_old_at_ms = |queued_at_s| (u64::from(queued_at_s) + u64::from(age_s) + 1) * 1000;
        self.sweep_again(queue.oldest().map(|slip| too_old_at_ms(slip.queued_at_s)), lost);
        lost
    }

    /// The log needs no record of this: whoever reads it sees that the message has expired.
    pub(super) fn sweep_retained(&mut self) {
        let mut retained = self.commons.retained.write();
        let (bytes_before, wall_ms) = (retained.bytes(), self.now.wall_ms());
        let removed = (0..SWEEP_MESSAGES).take_while(|_| retained.remove_expired(wall_ms)).count();
        self.ledger.journal.note_live(retained.bytes() as isize - bytes_before as isize);
        let next_ms = retained.first_expiry_ms();
        drop(retained);
        self.sweep_again(next_ms, removed as u64);
    }

    fn sweep_again(&mut self, wall_ms: Option<u64>, removed: u64) {
        let Some(wall_ms) = wall_ms else { return };
        let rest_ms = if removed == SWEEP_MESSAGES { 1 } else { SWEEP_INTERVAL_MS };
        self.timers.schedule(Chore::Sweep, self.now.monotonic(wall_ms).max(self.now.ms + rest_ms));
    }
}
