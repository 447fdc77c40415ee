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
/// After this long without room for anyone, even holders that make progress have to pay.
const OVERDUE_MS: u64 = 5000;
/// What an ordinary client needs is overdue at once.
const ORDINARY_BYTES: usize = 64 << 10;
/// Nobody who holds less pays for one that waits.
const PAYER_BYTES_MIN: usize = 256 << 10;

/// One load takes one part in this many of the free memory, within these bounds.
const LOAD_PARTS: isize = 256;
const LOAD_BYTES_MIN: isize = 16 << 10;
const LOAD_BYTES_MAX: isize = 1 << 20;

#[derive(Default)]
pub(super) struct Waiters {
    list: BTreeMap<Ticket, Waiter>,
    last_number: u64,
    /// When the list began, or last moved.
    moved_at_ms: u64,
}

/// A place among those who wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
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
    is_overdue: bool,
}

impl Demand {
    /// Returns whether a holder has to pay for it. One that is stalled makes no progress.
    pub fn is_owed_by(self, held_bytes: usize, is_stalled: bool) -> bool {
        let is_as_heavy = held_bytes >= self.bytes / 2;
        let is_owed =
            if self.is_overdue { is_as_heavy || is_stalled } else { is_as_heavy && is_stalled };
        is_owed && held_bytes >= PAYER_BYTES_MIN
    }
}

impl Context {
    /// Returns whether `bytes` of working memory may be taken now, ahead of all who wait.
    pub fn may_take_memory(&mut self, bytes: usize) -> bool {
        self.measure_memory();
        let first = self.memory.waiters.list.first_key_value();
        first.is_none_or(|(ticket, _)| bytes < ticket.bytes) && self.fits(bytes)
    }

    /// Has [`Context::next_with_room`] return `waiter` once `bytes` fit.
    pub fn wait_for_memory(&mut self, bytes: usize, waiter: Waiter) -> Ticket {
        let waiters = &mut self.memory.waiters;
        if waiters.list.is_empty() {
            waiters.moved_at_ms = self.now.ms;
        }
        waiters.last_number += 1;
        let ticket = Ticket { bytes, number: waiters.last_number };
        waiters.list.insert(ticket, waiter);
        self.timers.schedule(PeriodicTask::Wake, self.now.ms + RETRY_MS);
        self.timers.schedule(PeriodicTask::DemandMemory, self.now.ms + RETRY_MS);
        ticket
    }

    pub fn stop_waiting(&mut self, ticket: Ticket) {
        self.memory.waiters.list.remove(&ticket);
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.memory.waiters.list.is_empty()
    }

    /// Returns the first who waits, if there is room for it. The caller charges it before the next call.
    pub fn next_with_room(&mut self) -> Option<Waiter> {
        self.measure_memory();
        let (ticket, _) = self.memory.waiters.list.first_key_value()?;
        if !self.fits(ticket.bytes) {
            self.timers.schedule(PeriodicTask::Wake, self.now.ms + RETRY_MS);
            return None;
        }
        self.memory.waiters.moved_at_ms = self.now.ms;
        self.memory.waiters.list.pop_first().map(|(_, waiter)| waiter)
    }

    /// Returns what the first who waits needs, and has this called again later.
    pub fn next_demand(&mut self) -> Option<Demand> {
        let waiters = &self.memory.waiters;
        let bytes = waiters.list.first_key_value()?.0.bytes;
        let is_overdue = bytes <= ORDINARY_BYTES || self.now.ms >= waiters.moved_at_ms + OVERDUE_MS;
        self.timers.schedule(PeriodicTask::DemandMemory, self.now.ms + DEMAND_MS);
        Some(Demand { bytes, is_overdue })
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
