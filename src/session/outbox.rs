use super::Output;
use crate::codec::{PINGRESP, remove_packets};
use crate::model::{MemoryTally, SharedBytes, SyncPoint};
use std::collections::VecDeque;

/// With this much unsent, further messages wait in the session's queue.
const READY_BYTES: usize = 64 << 10;
/// The same for messages that wait for a sync, and for acknowledgements that are not being read.
const BACKLOG_BYTES: usize = 1 << 20;

/// What a connection is owed. Packets that rest on durable state are held until it is synced.
///
/// Acknowledgements leave through one FIFO and messages through another, so that neither kind
/// waits for the other's sync.
#[derive(Default)]
pub struct Outbox {
    pub ready: Output,
    acks: HeldPackets,
    publishes: HeldPackets,
    /// Held acknowledgements that end a flow, and so count against Receive Maximum.
    held_quota: usize,
}

#[derive(Default)]
struct HeldPackets {
    held: VecDeque<Held>,
    /// Of all but the last, which still grows.
    earlier_bytes: usize,
    /// The memory of their buffers.
    earlier_capacity_bytes: usize,
    /// The buffer of the last one that was released.
    spare: Vec<u8>,
}

struct Held {
    sync_point: SyncPoint,
    output: Output,
    quota: usize,
}

impl HeldPackets {
    /// Returns where a packet that waits for `sync_point` goes, unless it need not wait at all.
    #[inline(always)]
    fn place(&mut self, sync_point: SyncPoint) -> Option<&mut Held> {
        if sync_point > self.last_sync_point() {
            self.open(sync_point);
        }
        self.held.back_mut()
    }

    fn open(&mut self, sync_point: SyncPoint) {
        self.earlier_bytes = self.len();
        self.earlier_capacity_bytes += self.last_capacity_bytes();
        self.held.push_back(Held {
            sync_point,
            output: Output::over(std::mem::take(&mut self.spare)),
            quota: 0,
        });
    }

    #[inline(always)]
    fn last_sync_point(&self) -> SyncPoint {
        self.held.back().map_or(SyncPoint::NONE, |held| held.sync_point)
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.held.back().map_or(0, |last| self.earlier_bytes + last.output.len())
    }

    #[inline]
    fn last_capacity_bytes(&self) -> usize {
        self.held.back().map_or(0, |last| last.output.capacity_bytes())
    }

    #[inline]
    fn capacity_bytes(&self) -> usize {
        let list_bytes = self.held.capacity() * size_of::<Held>();
        list_bytes
            + self.spare.capacity()
            + self.earlier_capacity_bytes
            + self.last_capacity_bytes()
    }

    #[inline]
    fn clear(&mut self, memory: &mut MemoryTally) {
        while let Some(mut held) = self.held.pop_front() {
            held.output.clear(memory);
        }
        self.earlier_capacity_bytes = 0;
    }

    /// Moves what is synced to `ready`, and returns its quota.
    fn release(&mut self, synced: SyncPoint, ready: &mut Output) -> usize {
        let mut quota = 0;
        while self.held.front().is_some_and(|held| held.sync_point <= synced) {
            let Some(mut held) = self.held.pop_front() else { break };
            self.earlier_bytes = self.earlier_bytes.saturating_sub(held.output.len());
            self.earlier_capacity_bytes =
                self.earlier_capacity_bytes.saturating_sub(held.output.capacity_bytes());
            quota += held.quota;
            ready.append(&mut held.output);
            self.spare = held.output.bytes;
        }
        quota
    }
}

impl Outbox {
    /// Returns where to write an acknowledgement that waits for `sync_point`, which is `NONE` or not yet synced.
    #[inline(always)]
    pub fn ack(&mut self, sync_point: SyncPoint, ends_flow: bool) -> &mut Vec<u8> {
        let Some(held) = self.acks.place(sync_point) else { return &mut self.ready.bytes };
        held.quota += usize::from(ends_flow);
        self.held_quota += usize::from(ends_flow);
        &mut held.output.bytes
    }

    /// Returns where to write a PUBLISH that waits for `sync_point`.
    #[inline(always)]
    pub fn publish(&mut self, sync_point: SyncPoint) -> &mut Output {
        self.publishes.place(sync_point).map_or(&mut self.ready, |held| &mut held.output)
    }

    /// Keeps messages from here on behind the acknowledgements so far, and returns their place.
    pub fn behind_acks(&mut self) -> &mut Output {
        self.publish(self.acks.last_sync_point())
    }

    pub fn release(&mut self, synced: SyncPoint) {
        self.held_quota -= self.acks.release(synced, &mut self.ready);
        self.publishes.release(synced, &mut self.ready);
    }

    /// Lets each PINGRESP pass the acknowledgements that it waits behind.
    pub fn release_pings(&mut self) {
        let last = self.acks.held.len().saturating_sub(1);
        for (at, held) in self.acks.held.iter_mut().enumerate() {
            let count = remove_packets(&mut held.output.bytes, PINGRESP);
            self.ready.bytes.extend(PINGRESP.repeat(count));
            if at < last {
                self.acks.earlier_bytes -= count * PINGRESP.len();
            }
        }
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        !self.acks.held.is_empty() || !self.publishes.held.is_empty()
    }

    #[inline]
    pub fn held_quota(&self) -> usize {
        self.held_quota
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.ready.len() < READY_BYTES && self.publishes.len() < BACKLOG_BYTES
    }

    /// Returns whether the client sends without reading the answers, or faster than they are synced.
    pub fn is_clogged(&self) -> bool {
        self.ready.bytes.len() + self.acks.len() > 2 * BACKLOG_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && !self.is_holding()
    }

    /// Returns the memory of its own buffers.
    #[inline]
    pub fn capacity_bytes(&self) -> usize {
        self.ready.capacity_bytes() + self.acks.capacity_bytes() + self.publishes.capacity_bytes()
    }

    /// Returns how much memory it holds for a client that has not read it, or cannot be sent it yet.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        let ready_bytes = if self.ready.is_empty() { 0 } else { self.ready.capacity_bytes() };
        ready_bytes + self.ready.body_bytes() + self.publishes.len()
    }

    /// Returns the memory of its buffers that are empty.
    #[inline]
    pub fn spare_bytes(&self) -> usize {
        let ready_bytes = if self.ready.is_empty() { self.ready.capacity_bytes() } else { 0 };
        ready_bytes + self.acks.spare.capacity() + self.publishes.spare.capacity()
    }

    pub fn bodies(&self) -> impl Iterator<Item = &SharedBytes> {
        self.ready.bodies().chain(self.publishes.held.iter().flat_map(|held| held.output.bodies()))
    }

    /// Frees its spare room.
    pub fn shrink(&mut self) {
        self.ready.shrink();
        self.acks.spare = Vec::new();
        self.publishes.spare = Vec::new();
    }

    /// Keeps its buffers for the next user, if they are modest or else within `large_bytes`.
    pub fn clear(&mut self, large_bytes: usize, memory: &mut MemoryTally) {
        self.ready.clear(memory);
        for buffer in [&mut self.ready.bytes, &mut self.acks.spare, &mut self.publishes.spare] {
            if buffer.capacity() > large_bytes.max(READY_BYTES / 4) {
                *buffer = Vec::new();
            }
        }
        self.acks.clear(memory);
        self.publishes.clear(memory);
        self.held_quota = 0;
    }
}
