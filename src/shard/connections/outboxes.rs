//! The pool of outboxes, and what they are charged.

use super::Connections;
use super::buffers::STALL_MS;
use crate::session::Outbox;
use crate::shard::context::{Charge, Context, Holder, Weight};
use crate::shard::keys::ConnectionSlot;
use crate::shard::pool::Handle;
use std::ops::{Deref, DerefMut};

#[derive(Default)]
pub(super) struct PooledOutbox {
    outbox: Outbox,
    /// Set from its first write until it is taken back.
    owner: Option<ConnectionSlot>,
    /// When its socket last took bytes, while that is full.
    pub blocked_since_ms: Option<u64>,
    pub charge: Charge,
}

impl PooledOutbox {
    #[inline]
    fn weight(&self) -> Weight {
        Weight::of_messages(self.unsent_bytes(), 0, self.spare_bytes())
    }

    #[inline]
    fn recharge(&mut self, cx: &mut Context, handle: Handle, weight: Weight) -> bool {
        cx.charge(Holder::Output(handle), &mut self.charge, self.outbox.capacity_bytes(), weight)
    }
}

impl Connections {
    /// Charges a connection's outbox, which still has packets after a write.
    #[inline]
    pub(super) fn charge_outbox(&mut self, cx: &mut Context, slot: ConnectionSlot, handle: Handle) {
        let outbox = &mut self.outboxes[handle];
        outbox.owner = Some(slot);
        outbox.recharge(cx, handle, outbox.weight());
    }

    /// Empties an outbox, and returns it to the pool.
    #[inline]
    pub(super) fn take_back_outbox(&mut self, cx: &mut Context, handle: Handle) {
        let large_bytes = self.outboxes.large_bytes();
        let outbox = &mut self.outboxes[handle];
        outbox.clear(large_bytes, &mut cx.accounting.memory);
        outbox.owner = None;
        outbox.blocked_since_ms = None;
        outbox.recharge(cx, handle, outbox.weight());
        self.outboxes.take_back(handle, |it| cx.discharge(Holder::Output(handle), &mut it.charge));
    }

    /// Frees the buffers of the outboxes that are not in use.
    pub fn free_idle_outboxes(&mut self, cx: &mut Context) {
        self.outboxes.free_idle(|handle, it| cx.discharge(Holder::Output(handle), &mut it.charge));
    }

    /// Returns the connection that an outbox is lent to, and its part of what the outbox holds.
    pub fn weigh_outbox(&self, handle: Handle) -> Option<(ConnectionSlot, usize)> {
        let outbox = &self.outboxes[handle];
        let weight = Weight::Held(outbox.unsent_bytes()).without_others_share(outbox.bodies());
        Some((outbox.owner?, weight.bytes()))
    }

    /// Has an outbox that is next to pay free its spare room, or take the rank that it deserves.
    /// Returns false if it is still next.
    pub fn evict_or_rerank_outbox(&mut self, cx: &mut Context, handle: Handle) -> bool {
        let outbox = &mut self.outboxes[handle];
        if let Weight::Cached(_) = outbox.weight() {
            outbox.shrink();
        }
        outbox.recharge(cx, handle, outbox.weight().without_others_share(outbox.bodies()))
    }

    pub fn output_bytes(&self, slot: ConnectionSlot) -> usize {
        self[slot].outbox.map_or(0, |handle| self.outboxes[handle].unsent_bytes())
    }

    /// Returns whether a connection's socket is full, and has taken nothing lately.
    pub fn is_output_stalled(&self, slot: ConnectionSlot, now_ms: u64) -> bool {
        let since_ms = self[slot].outbox.and_then(|handle| self.outboxes[handle].blocked_since_ms);
        since_ms.is_some_and(|since_ms| now_ms >= since_ms + STALL_MS)
    }
}

impl Deref for PooledOutbox {
    type Target = Outbox;

    #[inline(always)]
    fn deref(&self) -> &Outbox {
        &self.outbox
    }
}

impl DerefMut for PooledOutbox {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }
}
