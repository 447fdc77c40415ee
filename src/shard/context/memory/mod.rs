//! The memory budget, `limits.memory_bytes`.
//!
//! Lasting state, such as sessions and retained messages, cannot be taken back. So more of it is
//! refused at a mark below the budget, and the mark is the lower the more the client holds already.
//!
//! The rest of the budget is working memory, for messages on their way. Large packets and reads from
//! the disk wait until they fit: see `waiting`. What cannot wait, such as a message for a slow
//! subscriber, may fill it, and the heaviest holders then give memory back: see `holders`.

mod holders;
mod waiting;

pub use holders::{Charge, Holder, Shortage, Weight};
pub use waiting::{Demand, Waiter, WaiterKey};

use super::Context;
use crate::model::{ByUse, MemoryUse, NoRoom};
use crate::shard::settings::Settings;
use crossbeam_utils::CachePadded;
use holders::{Gauge, Holders};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicIsize, AtomicU64};
use waiting::Waiters;

/// The totals may be off by one part in this many of the budget.
const TOTAL_STEPS: usize = 1024;

/// A client that holds this much has the lowest mark for lasting state.
const HEAVY_BYTES: usize = 64 << 10;

/// What the shards tell each other of their memory.
pub struct SharedMemory {
    totals: CachePadded<Totals>,
    gauges: Box<[CachePadded<Gauge>]>,
    budget_bytes: AtomicU64,
}

#[derive(Default)]
struct Totals {
    by_use: ByUse<AtomicIsize>,
    /// Counts the changes.
    version: AtomicU64,
}

/// One shard's view of the budget.
pub struct MemoryMeter {
    shared: Arc<SharedMemory>,
    budget: Budget,
    /// This shard's count, as far as the totals have it.
    told: ByUse,
    /// The totals without this shard, at `version`.
    others: ByUse,
    version: u64,
    reading: Reading,
    holders: Holders,
    waiters: Waiters,
}

#[derive(Clone, Copy)]
struct Budget {
    bytes: isize,
    /// There is this much working memory even if lasting state has taken more than its part, as
    /// after the budget has been lowered.
    least_working_bytes: isize,
    /// A smaller change is added to the totals later, since all shards share their cache lines.
    step_bytes: usize,
}

/// The broker's memory when it was last measured.
#[derive(Clone, Copy, Default)]
struct Reading {
    lasting_bytes: isize,
    working_bytes: isize,
    queued_bytes: isize,
    /// What the store has yet to write.
    unwritten_bytes: isize,
    pressure: Pressure,
}

/// What is done to save memory, once three quarters of the budget are in use.
#[derive(Clone, Copy, Default)]
pub struct Pressure {
    /// Messages that are on disk leave memory, and spare buffers are freed.
    pub is_tight: bool,
    /// Input takes much of the budget, so sockets are read in small pieces.
    pub limits_reads: bool,
    /// Messages in flight may take much of it, so a session is sent few at once.
    pub limits_windows: bool,
    /// Lasting state alone makes memory tight, and much of it is persistent queues. They take no more
    /// messages, so that light clients keep their room above that.
    pub is_full: bool,
}

impl SharedMemory {
    pub fn new(settings: &Settings, shards: usize) -> Self {
        let gauges = (0..shards).map(|_| CachePadded::default()).collect();
        let budget_bytes = AtomicU64::new(settings.limits.memory_bytes() as u64);
        Self { totals: CachePadded::default(), gauges, budget_bytes }
    }

    pub fn budget_bytes(&self) -> u64 {
        self.budget_bytes.load(Relaxed)
    }
}

impl MemoryMeter {
    pub fn new(settings: &Settings, shared: Arc<SharedMemory>) -> Self {
        Self {
            budget: Budget::new(settings, shared.gauges.len()),
            shared,
            told: ByUse::default(),
            others: ByUse::default(),
            version: 0,
            reading: Reading::default(),
            holders: Holders::default(),
            waiters: Waiters::default(),
        }
    }

    #[inline(always)]
    pub fn pressure(&self) -> Pressure {
        self.reading.pressure
    }

    /// Returns how much working memory there is in all.
    fn working_capacity_bytes(&self) -> isize {
        (self.budget.bytes - self.reading.lasting_bytes).max(self.budget.least_working_bytes)
    }

    fn free_bytes(&self) -> isize {
        self.working_capacity_bytes() - self.reading.working_bytes
    }
}

/// All that a shard holds goes with it.
impl Drop for MemoryMeter {
    fn drop(&mut self) {
        let totals = &self.shared.totals;
        for usage in MemoryUse::ALL {
            totals.by_use[usage].fetch_sub(self.told[usage], Relaxed);
        }
        totals.version.fetch_add(1, Release);
    }
}

impl Budget {
    fn new(settings: &Settings, shards: usize) -> Self {
        let bytes = settings.limits.memory_bytes();
        Self {
            bytes: bytes as isize,
            least_working_bytes: (bytes / 8).max(2 * settings.limits.packet_bytes.0) as isize,
            step_bytes: bytes.min(settings.queue.total_bytes.0) / shards / TOTAL_STEPS,
        }
    }

    /// Returns up to where lasting state may grow for a client that holds `held_bytes` of it: from
    /// seven eighths of the budget for a light one, down to half for a heavy one.
    fn mark_bytes(&self, held_bytes: usize) -> isize {
        let eighth = self.bytes / 8;
        let lowered = 3 * eighth / HEAVY_BYTES as isize * held_bytes.min(HEAVY_BYTES) as isize;
        7 * eighth - lowered
    }
}

impl Context {
    /// Returns whether a client may add `added_bytes` of lasting state to the `held_bytes` that it has.
    pub fn has_room_to_keep(&self, held_bytes: usize, added_bytes: usize) -> bool {
        let lasting = MemoryUse::ALL.into_iter().filter(|usage| usage.is_lasting());
        let mut kept_bytes: isize = lasting.map(|usage| self.used_bytes(usage)).sum();
        if !self.accounting.wal.is_on() {
            // Persistent queues have no disk to go to.
            kept_bytes += self.used_bytes(MemoryUse::Queues);
        }
        kept_bytes + added_bytes as isize <= self.memory.budget.mark_bytes(held_bytes + added_bytes)
    }

    /// Returns the limit on the memory of all queues together.
    #[inline]
    pub(super) fn queue_total_bytes(&self) -> usize {
        let total_bytes = self.settings.queue.total_bytes.0;
        if self.accounting.wal.is_on() {
            total_bytes
        } else {
            total_bytes.min(self.memory.budget.bytes as usize / 2)
        }
    }

    /// Returns the setting that `queue_total_bytes` comes from.
    pub fn limit_of_queues(&self) -> NoRoom {
        let is_lowered = self.queue_total_bytes() < self.settings.queue.total_bytes.0;
        if is_lowered { NoRoom::Budget } else { NoRoom::Memory }
    }

    /// Returns what all shards use for one purpose.
    #[inline(always)]
    pub(super) fn used_bytes(&self, usage: MemoryUse) -> isize {
        self.memory.others[usage] + self.accounting.memory.by_use()[usage]
    }

    /// Brings this shard's view of the budget up to date.
    #[inline]
    pub fn measure_memory(&mut self) {
        let version = self.memory.shared.totals.version.load(Acquire);
        if self.accounting.memory.take_changed()
            || version != self.memory.version
            || self.memory.reading.unwritten_bytes > 0
        {
            self.read_memory();
        }
    }

    /// Has the next measurement look at what the store has yet to write, which has just grown.
    #[inline]
    pub(super) fn note_unwritten(&mut self) {
        self.memory.reading.unwritten_bytes += 1;
    }

    /// Applies the settings, and shows the other shards this one's state.
    pub(super) fn change_budget(&mut self) {
        self.memory.holders.has_changed = true;
        self.handle_reclaim_request();
        self.memory.budget = Budget::new(&self.settings, self.shared.shards());
        self.memory.shared.budget_bytes.store(self.memory.budget.bytes as u64, Relaxed);
        self.read_memory();
        if self.id == 0 && !self.has_room_to_keep(0, 0) {
            log::warn!(
                "sessions, subscriptions and retained messages fill limits.memory_bytes, so new \
                 clients are refused; raise it, or delete some"
            );
        }
    }

    fn read_memory(&mut self) {
        self.exchange_totals(self.memory.budget.step_bytes);
        let mut lasting_bytes = 0;
        let mut working_bytes = 0;
        for usage in MemoryUse::ALL {
            self.counters.memory[usage].set(self.accounting.memory.by_use()[usage] as u64);
            let part = if usage.is_lasting() { &mut lasting_bytes } else { &mut working_bytes };
            *part += self.used_bytes(usage);
        }
        let budget = self.memory.budget;
        let unwritten_bytes = self.accounting.wal.unwritten_bytes() as isize;
        let tight_bytes = budget.bytes / 4 * 3;
        let is_tight = lasting_bytes + working_bytes + unwritten_bytes > tight_bytes;
        let is_much = |bytes: isize| is_tight && bytes > budget.bytes / 8;
        let queued_bytes = self.used_bytes(MemoryUse::Queues);
        // Without a store, persistent queues last too.
        let kept_bytes = lasting_bytes + if self.accounting.wal.is_on() { 0 } else { queued_bytes };
        let pressure = Pressure {
            is_tight,
            limits_reads: is_much(self.used_bytes(MemoryUse::Input) + unwritten_bytes),
            limits_windows: is_much(self.used_bytes(MemoryUse::QueueIndexes)),
            is_full: kept_bytes > tight_bytes
                && is_much(self.used_bytes(MemoryUse::QueueIndexes) + kept_bytes - lasting_bytes),
        };
        self.memory.reading =
            Reading { lasting_bytes, working_bytes, queued_bytes, unwritten_bytes, pressure };
    }

    /// Adds this shard's changes to the totals if they exceed `step_bytes`, and reads the others'.
    fn exchange_totals(&mut self, step_bytes: usize) {
        let own = self.accounting.memory.by_use();
        let meter = &mut self.memory;
        let totals = &meter.shared.totals;
        let untold = own.0.iter().zip(&meter.told.0).map(|(own, told)| own.abs_diff(*told));
        if untold.sum::<usize>() > step_bytes {
            for usage in MemoryUse::ALL.into_iter().filter(|&it| own[it] != meter.told[it]) {
                totals.by_use[usage].fetch_add(own[usage] - meter.told[usage], Relaxed);
            }
            totals.version.fetch_add(1, Release);
            meter.told = *own;
        }
        let version = totals.version.load(Acquire);
        if version != meter.version {
            meter.version = version;
            for usage in MemoryUse::ALL {
                meter.others[usage] = totals.by_use[usage].load(Relaxed) - meter.told[usage];
            }
        }
    }
}
