//! Large packets and reads from the disk wait here until they fit in working memory, smallest first.
//!
//! Each has to leave room for three times its size. That covers the copies that a message takes on its
//! way, and it keeps room for smaller ones however many large ones wait.

use crate::model::{MemoryUse, StoredId};
use crate::shard::context::{Context, PeriodicTask};
use crate::shard::effect::{Effect, LoadFor, LoadTarget};
use crate::shard::keys::ConnectionSlot;
use std::collections::BTreeMap;

/// How often those who wait look for room that another shard has freed.
const RETRY_MS: u64 = 5;
/// How often holders are asked to make room for them.
const DEMAND_MS: u64 = 100;
/// An ordinary client needs no more than this at once.
const ORDINARY_BYTES: usize = 64 << 10;
/// After this long without room for anyone, more holders have to pay.
const OVERDUE_MS: u64 = 5000;
const ORDINARY_OVERDUE_MS: u64 = 1000;
/// After this long, all pay who hold more than an ordinary client needs.
const LAST_RESORT_MS: u64 = 30_000;
/// A holder of less pays only for a demand that is overdue.
const HEAVY_PAYER_BYTES: usize = 256 << 10;
/// A holder of less never pays for one who waits.
const LIGHT_PAYER_BYTES: usize = 16 << 10;

/// One load takes one part in this many of the free memory, within these bounds.
const LOAD_PARTS: isize = 256;
const LOAD_BYTES_MIN: isize = 16 << 10;
const LOAD_BYTES_MAX: isize = 1 << 20;

#[derive(Default)]
pub(super) struct Waiters {
    list: BTreeMap<WaiterKey, Waiter>,
    last_number: u64,
    /// When the list began, or last moved.
    moved_at_ms: u64,
}

/// A place among those who wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterKey {
    bytes: usize,
    number: u64,
}

pub enum Waiter {
    /// A connection that has begun a large packet.
    Packet(ConnectionSlot),
    Load(LoadFor, Vec<StoredId>),
}

/// What the first who waits needs.
#[derive(Clone, Copy)]
pub struct Demand {
    pub bytes: usize,
    /// For how long nobody has found room.
    waited_ms: u64,
}

impl Demand {
    /// Returns whether a holder has to pay for it. One that is stalled makes no progress.
    pub fn applies_to(self, held_bytes: usize, is_stalled: bool) -> bool {
        let is_heavy = held_bytes >= HEAVY_PAYER_BYTES.max(self.bytes / 2);
        (is_heavy && (is_stalled || self.is_ordinary() || self.is_overdue()))
            || (is_stalled && self.is_overdue() && held_bytes >= LIGHT_PAYER_BYTES)
            || (self.waited_ms >= LAST_RESORT_MS && held_bytes > ORDINARY_BYTES)
    }

    fn is_ordinary(self) -> bool {
        self.bytes <= ORDINARY_BYTES
    }

    fn is_overdue(self) -> bool {
        self.waited_ms >= if self.is_ordinary() { ORDINARY_OVERDUE_MS } else { OVERDUE_MS }
    }
}

impl Waiters {
    fn first_demand(&self, now_ms: u64) -> Option<Demand> {
        let (key, _) = self.list.first_key_value()?;
        Some(Demand { bytes: key.bytes, waited_ms: now_ms - self.moved_at_ms })
    }
}

impl Context {
    /// Returns whether `bytes` of working memory may be taken now, ahead of all who wait.
    pub fn may_take_memory(&mut self, bytes: usize) -> bool {
        self.measure_memory();
        let first = self.memory.waiters.list.first_key_value();
        first.is_none_or(|(key, _)| bytes < key.bytes) && self.fits(bytes)
    }

    /// Has [`Context::next_with_room`] return `waiter` once `bytes` fit.
    pub fn wait_for_memory(&mut self, bytes: usize, waiter: Waiter) -> WaiterKey {
        let waiters = &mut self.memory.waiters;
        if waiters.list.is_empty() {
            waiters.moved_at_ms = self.now.ms;
        }
        waiters.last_number += 1;
        let key = WaiterKey { bytes, number: waiters.last_number };
        waiters.list.insert(key, waiter);
        self.timers.schedule(PeriodicTask::Wake, self.now.ms + RETRY_MS);
        self.timers.schedule(PeriodicTask::DemandMemory, self.now.ms + RETRY_MS);
        key
    }

    pub fn stop_waiting(&mut self, key: WaiterKey) {
        self.memory.waiters.list.remove(&key);
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.memory.waiters.list.is_empty()
    }

    /// Returns the first who waits, if there is room for it. The caller charges it before the next call.
    pub fn next_with_room(&mut self) -> Option<Waiter> {
        self.measure_memory();
        let demand = self.memory.waiters.first_demand(self.now.ms)?;
        // Holders that are too light to pay for it may have all the room. It then goes over the
        // budget, where the heaviest of them pay.
        let may_overdraw = demand.is_ordinary()
            && demand.is_overdue()
            && self.memory.free_bytes() >= self.memory.reading.unwritten_bytes;
        if self.fits(demand.bytes) {
            self.memory.waiters.moved_at_ms = self.now.ms;
        } else if !may_overdraw {
            self.timers.schedule(PeriodicTask::Wake, self.now.ms + RETRY_MS);
            return None;
        }
        self.memory.waiters.list.pop_first().map(|(_, waiter)| waiter)
    }

    /// Returns what the first who waits needs, and has this called again later.
    pub fn next_demand(&mut self) -> Option<Demand> {
        let demand = self.memory.waiters.first_demand(self.now.ms)?;
        self.timers.schedule(PeriodicTask::DemandMemory, self.now.ms + DEMAND_MS);
        Some(demand)
    }

    /// Returns whether holders have left room for a demand. Nobody pays for what the store is behind with.
    pub fn is_met(&mut self, demand: Demand) -> bool {
        self.measure_memory();
        self.memory.free_bytes() >= self.room_needed(demand.bytes)
    }

    /// Returns how much a queue may read from the disk at once.
    pub fn load_bytes(&self) -> usize {
        let part = self.memory.free_bytes() / LOAD_PARTS;
        let most = if self.memory.pressure().is_tight { LOAD_BYTES_MIN } else { LOAD_BYTES_MAX };
        part.clamp(LOAD_BYTES_MIN, most) as usize
    }

    /// Has the store read `bytes` of messages, once they fit.
    pub fn load(&mut self, target: LoadTarget, (ids, bytes): (Vec<StoredId>, usize)) {
        let load = LoadFor { target, bytes };
        if self.may_take_memory(bytes) {
            self.begin_load(load, ids);
        } else {
            self.wait_for_memory(bytes, Waiter::Load(load, ids));
        }
    }

    pub fn begin_load(&mut self, load: LoadFor, ids: Vec<StoredId>) {
        self.accounting.memory.add(MemoryUse::Loads, load.bytes as isize);
        self.emit(Effect::Load(load, ids));
    }

    /// Frees what was set aside for a load, and returns the queue that it is for.
    pub fn finish_load(&mut self, load: LoadFor) -> LoadTarget {
        self.accounting.memory.add(MemoryUse::Loads, -(load.bytes as isize));
        load.target
    }

    fn fits(&self, bytes: usize) -> bool {
        self.memory.free_bytes() - self.memory.reading.unwritten_bytes >= self.room_needed(bytes)
    }

    fn room_needed(&self, bytes: usize) -> isize {
        let capacity = self.memory.working_capacity_bytes();
        let bytes = bytes as isize;
        // A stored message can be larger than a limit that has been lowered since.
        (bytes + (3 * bytes).min(capacity / 4)).min(capacity / 4 * 3)
    }
}
