//! The limits that no single message trips: memory over all queues, age, and expiry.

use super::Shard;
use super::timers::Chore;
use crate::model::Class;
use crate::model::{DropReason, NoRoom, Origin, StoredId};
use crate::routing::{Backlog, Group};
use crate::session::Queue;
use crate::wal::Record;
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How many messages one sweep removes from one place before it lets others have a turn.
const SWEEP_MESSAGES: u64 = 4096;
/// The total of all queues may be off by one part in this many of its limit.
const TOTAL_STEPS: usize = 1024;
const SWEEP_INTERVAL_MS: u64 = 1000;
/// What it counts for in a turn to drop an expired message.
const EXPIRY_WORK: usize = 96;

impl Shard {
    /// While all queues together are over their limit, the largest ones lose an eighth at a time,
    /// on whichever shard they are.
    pub(super) fn enforce_total_bytes(&mut self) {
        // The total is on a cache line that all shards share, so it is told of changes in steps.
        let step = self.settings.queue.total_bytes.0 / self.shared.shards() / TOTAL_STEPS;
        self.counters.untold_queued_bytes.set(self.accounting.memory_change as u64);
        if self.accounting.memory_change.unsigned_abs() <= step
            && !mem::take(&mut self.shed_requested)
        {
            return;
        }
        self.counters.untold_queued_bytes.set(0);
        let shared = self.shared.clone();
        let own = &shared.queue_gauges[usize::from(self.id)];
        loop {
            own.largest_bytes.store(self.accounting.largest_queue_bytes, SeqCst);
            let change = mem::take(&mut self.accounting.memory_change);
            let total = shared.queued_bytes.fetch_add(change, Relaxed) + change;
            if total <= self.settings.queue.total_bytes.0 as isize {
                return;
            }
            let largest = shared.queue_gauges.iter().map(|gauge| gauge.largest_bytes.load(SeqCst));
            let level = largest.max().unwrap_or(0) / 8 * 7;
            for shard in self.links.others() {
                let gauge = &shared.queue_gauges[usize::from(shard)];
                if gauge.largest_bytes.load(SeqCst) > level && !gauge.asked.swap(true, SeqCst) {
                    self.links.batch(shard).shed = true;
                }
            }
            if self.accounting.largest_queue_bytes <= level {
                return;
            }
            self.shed(level);
        }
    }

    pub(super) fn handle_shed_request(&mut self) {
        self.shared.queue_gauges[usize::from(self.id)].asked.store(false, SeqCst);
        self.shed_requested = true;
    }

    fn shed(&mut self, level: usize) {
        let over = self.flows.iter().filter(|flows| flows.queue.memory_bytes() > level);
        for session in over.map(|flows| flows.session).collect::<Vec<_>>() {
            // Ending one session publishes a will, which may have ended another.
            let Some(flows) = self.sessions.get(session).and_then(|state| state.flows) else {
                continue;
            };
            let overflow = self.queue_limits(session).overflow;
            let lost = self.flows[flows].queue.shed(level, overflow, &mut self.accounting);
            self.note_drops(session, DropReason::MemoryFull, lost, Origin::Client);
            self.mark_hungry(session);
            if self.flows[flows].queue.memory_bytes() > level
                && !self.sessions[session].is_persistent
            {
                self.end_for_overflow(session, NoRoom::Memory);
            }
        }
        // What stays above the level has been promised, and publishers are refused for it.
        let sizes = self.flows.iter().map(|flows| flows.queue.memory_bytes());
        let mut largest = sizes.filter(|&bytes| bytes <= level).max().unwrap_or(0);
        for group in self.local_groups().into_iter().filter(|group| group.has_backlog()) {
            group.with_backlog(self, |shard, backlog| {
                if backlog.queue.memory_bytes() > level {
                    let overflow = shard.backlog_limits(&group, backlog).overflow;
                    let lost = backlog.queue.shed(level, overflow, &mut shard.accounting);
                    shard.note_group_drops(&group, DropReason::MemoryFull, lost, Origin::Client);
                }
                if backlog.queue.memory_bytes() <= level {
                    largest = largest.max(backlog.queue.memory_bytes());
                }
            });
        }
        self.accounting.largest_queue_bytes = largest;
    }

    pub(super) fn sweep(&mut self) {
        self.sweep_retained();
        let has_age_limit = self.settings.queue.application.age.is_some();
        let aging = self.applications.iter().copied().take_while(|_| has_age_limit);
        for session in aging.collect::<Vec<_>>() {
            let (owner, Some(flows)) = (self.sessions[session].id, self.sessions[session].flows)
            else {
                continue;
            };
            let mut queue = mem::take(&mut self.flows[flows].queue);
            let lost = self.sweep_queue(owner, &mut queue);
            self.flows[flows].queue = queue;
            self.note_drops(session, DropReason::TooOld, lost, Origin::Client);
            self.rest_flows(session);
            self.mark_hungry(session);
        }
        for group in self.local_groups().into_iter().filter(|group| group.has_backlog()) {
            group.with_backlog(self, |shard, backlog| shard.sweep_backlog(&group, backlog));
            self.poke_if_awaited(&group);
        }
    }

    fn sweep_backlog(&mut self, group: &Group, backlog: &mut Backlog) {
        self.expire_backlog(group, backlog);
        self.watch_backlog(backlog);
        if backlog.class == Class::Application {
            let lost = self.sweep_queue(group.id, &mut backlog.queue);
            self.note_group_drops(group, DropReason::TooOld, lost, Origin::Client);
        }
        self.review_backlog(group, backlog);
    }

    pub(super) fn expire_backlog(&mut self, group: &Group, backlog: &mut Backlog) {
        let now_ms = self.message_time_ms();
        let expired = backlog.queue.drop_expired(group.id, now_ms, &mut self.accounting);
        self.counters.count_drops(DropReason::Expired, expired);
    }

    /// Has a backlog swept when a message in it expires or grows too old.
    pub(super) fn watch_backlog(&mut self, backlog: &Backlog) {
        self.watch_age(backlog.class);
        if let Some(deadline_ms) = backlog.queue.next_expiry().at_ms() {
            self.timers.schedule(Chore::Sweep, self.monotonic_after(deadline_ms));
        }
    }

    #[inline]
    pub(super) fn watch_age(&mut self, class: Class) {
        if let (Class::Application, Some(age)) = (class, self.settings.queue.application.age) {
            self.timers.schedule(Chore::Sweep, self.now.ms + age.ms());
        }
    }

    /// Has a session's queue looked at when a message in it expires.
    #[inline]
    pub(super) fn watch_expiry(&mut self, session: u32) {
        let Some(flows) = self.sessions[session].flows else { return };
        let Some(deadline_ms) = self.flows[flows].queue.next_expiry().at_ms() else { return };
        let at_ms = self.monotonic_after(deadline_ms);
        let set_ms = self.flows[flows].deadline_ms;
        if set_ms == 0 || at_ms < set_ms {
            self.set_queue_timer(flows, Some(at_ms));
        }
    }

    pub(super) fn expire_queue(&mut self, session: u32) {
        let flows = self.flows_of(session);
        let now_ms = self.message_time_ms();
        let owner = self.sessions[session].id;
        let expired = self.flows[flows].queue.drop_expired(owner, now_ms, &mut self.accounting);
        self.count_drops(session, DropReason::Expired, expired); // [MQTT-3.3.2-5]
        self.work += expired as usize * EXPIRY_WORK;
    }

    pub(super) fn handle_queue_timer(&mut self, session: u32) {
        let flows = self.flows_of(session);
        self.set_queue_timer(flows, None);
        self.expire_queue(session);
        self.watch_expiry(session);
        self.rest_flows(session);
        self.mark_hungry(session);
        self.accounting.wal.boundary();
    }

    fn sweep_queue(&mut self, owner: StoredId, queue: &mut Queue) -> u64 {
        let Some(age) = self.settings.queue.application.age else { return 0 };
        let age_s = age.0.as_secs() as u32;
        let cut_s = self.message_time_s().saturating_sub(age_s);
        let lost = queue.drop_older(owner, cut_s, SWEEP_MESSAGES, &mut self.accounting);
        self.accounting.wal.boundary();
        let too_old_at_ms = |queued_at_s| (u64::from(queued_at_s) + u64::from(age_s) + 1) * 1000;
        self.sweep_again(queue.oldest().map(|entry| too_old_at_ms(entry.queued_at_s)), lost);
        lost
    }

    /// The removals are logged, since the store knows no clock.
    pub(super) fn sweep_retained(&mut self) {
        let mut retained = self.shared.retained.write();
        let (bytes_before, now_ms) = (retained.bytes(), self.message_time_ms());
        let mut removed = 0;
        while removed < SWEEP_MESSAGES
            && let Some(message) = retained.remove_expired(now_ms)
        {
            self.accounting.wal.record(Record::Unretain { topic: message.topic() });
            self.accounting.wal.boundary();
            removed += 1;
        }
        if removed > 0 {
            self.accounting.wal.submit();
        }
        self.accounting.wal.note_live(retained.bytes() as isize - bytes_before as isize);
        let next_ms = retained.first_expiry_ms();
        drop(retained);
        self.sweep_again(next_ms, removed);
    }

    fn sweep_again(&mut self, deadline_ms: Option<u64>, removed: u64) {
        let Some(deadline_ms) = deadline_ms else { return };
        let rest_ms = if removed == SWEEP_MESSAGES { 1 } else { SWEEP_INTERVAL_MS };
        self.timers
            .schedule(Chore::Sweep, self.monotonic_after(deadline_ms).max(self.now.ms + rest_ms));
    }
}
