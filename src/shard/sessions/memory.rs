//! What sessions and their flows are charged, and how flows give memory back.

use super::entry::SessionEntry;
use super::{Flows, Sessions};
use crate::model::{DropReason, Origin, SharedBytes};
use crate::session::SessionKey;
use crate::shard::context::{Context, Holder, Weight};
use crate::shard::pool::Handle;

/// About what a session takes in the table and its index.
const SESSION_BYTES: usize = size_of::<SessionEntry>() + 16;
/// About what a compaction takes for a logged session, beside a copy of all that the session owns.
const COMPACTION_BYTES: usize = 384;

impl Flows {
    #[inline]
    fn own_bytes(&self) -> usize {
        let Self { queue, inflight, awaiting_release, .. } = self;
        let buffers = queue.index_bytes()
            + inflight.index_bytes()
            + awaiting_release.memory_bytes()
            + self.overwritten.as_ref().map_or(0, |it| it.memory_bytes());
        if buffers == 0 { 0 } else { size_of::<Self>() + buffers }
    }

    #[inline]
    fn message_bytes(&self) -> usize {
        self.queue.memory_bytes() + self.inflight.body_bytes()
    }

    #[inline]
    fn weight(&self) -> Weight {
        let logged_bytes = self.queue.logged_bytes() + self.inflight.logged_bytes();
        let spare_bytes = self.queue.spare_bytes() + self.inflight.spare_bytes();
        Weight::of_messages(self.message_bytes(), logged_bytes, spare_bytes)
    }

    fn bodies(&self) -> impl Iterator<Item = &SharedBytes> {
        self.queue.bodies().chain(self.inflight.bodies())
    }

    #[inline]
    fn recharge(&mut self, cx: &mut Context, handle: Handle, weight: Weight) -> bool {
        let own_bytes = self.own_bytes();
        cx.charge(Holder::Flows(handle), &mut self.charge, own_bytes, weight)
    }

    pub(super) fn evict_bodies(&mut self, cx: &mut Context) {
        self.queue.evict_bodies(&mut cx.accounting);
        self.inflight.evict_bodies(&mut cx.accounting.memory);
    }
}

impl Sessions {
    /// Returns how much of a session's memory lasts and is its own choice: its names, its will and its
    /// filters.
    pub fn lasting_bytes(&self, key: SessionKey) -> usize {
        let entry = &self.entries[key];
        entry.session.owned_bytes() + entry.filter_weight.bytes()
    }

    /// Returns the memory of a session and its messages.
    pub fn memory_bytes(&self, key: SessionKey) -> usize {
        let flows_bytes = self.flows(key).map_or(0, |it| it.own_bytes() + it.message_bytes());
        SESSION_BYTES + self.lasting_bytes(key) + flows_bytes
    }

    /// Charges a session, after its rights, its will or its filters have changed.
    pub fn charge_session(&mut self, cx: &mut Context, key: SessionKey) {
        let weight = Weight::Fixed(self.lasting_bytes(key));
        let SessionEntry { session, charge, .. } = &mut self.entries[key];
        let owned_bytes = session.owned_bytes();
        let copy_bytes = if session.is_logged() { COMPACTION_BYTES + owned_bytes } else { 0 };
        cx.charge(Holder::Session(key), charge, SESSION_BYTES + owned_bytes + copy_bytes, weight);
    }

    /// Has flows charged at the end of the turn, when most are empty again.
    #[inline(always)]
    pub(super) fn note_flows_changed(&mut self, handle: Handle) {
        if !self.flows[handle].is_changed {
            self.flows[handle].is_changed = true;
            self.changed_flows.push(handle);
        }
    }

    #[inline]
    pub fn charge_changed_flows(&mut self, cx: &mut Context) {
        while let Some(handle) = self.changed_flows.pop() {
            let flows = &mut self.flows[handle];
            flows.is_changed = false;
            flows.recharge(cx, handle, flows.weight());
        }
        self.limits_windows = cx.memory.pressure().limits_windows;
    }

    /// Frees the buffers of the flows that are not in use.
    pub fn free_idle_flows(&mut self, cx: &mut Context) {
        self.charge_changed_flows(cx);
        self.flows.free_idle(|handle, it| cx.discharge(Holder::Flows(handle), &mut it.charge));
    }

    /// Returns the session that flows are lent to, and its part of what their messages take.
    pub fn weigh_flows(&self, handle: Handle) -> Option<(SessionKey, usize)> {
        let flows = &self.flows[handle];
        self.entries.get(flows.session).filter(|entry| entry.flows == Some(handle))?;
        Some((
            flows.session,
            Weight::Held(flows.message_bytes()).without_others_share(flows.bodies()).bytes(),
        ))
    }

    /// Has flows that are next to pay free what they can without loss, or take the rank that they
    /// deserve. Returns false if they are still next.
    pub fn evict_or_rerank_flows(&mut self, cx: &mut Context, handle: Handle) -> bool {
        let flows = &mut self.flows[handle];
        if let Weight::Cached(_) = flows.weight() {
            flows.evict_bodies(cx);
            flows.queue.shrink();
            flows.inflight.shrink();
        }
        flows.recharge(cx, handle, flows.weight().without_others_share(flows.bodies()))
    }

    /// Drops a part of a session's queue, as far as its policy allows. Returns whether the session has
    /// to end, since nothing may go and it is not persistent.
    pub fn shed(&mut self, cx: &mut Context, key: SessionKey) -> bool {
        let Some(handle) = self.entries[key].flows else { return false };
        let overflow = self.queue_limits(cx, key).overflow;
        let lost = self.flows[handle].queue.shed(overflow, &mut cx.accounting);
        self.report_drops(cx, key, DropReason::MemoryFull, lost, Origin::Client);
        if lost > 0 {
            self.mark_sendable(key);
        }
        let flows = &mut self.flows[handle];
        // What may not go has been acknowledged, and publishers are refused for it.
        let weight = if lost > 0 { flows.weight() } else { Weight::Fixed(flows.message_bytes()) };
        flows.recharge(cx, handle, weight);
        lost == 0 && !self[key].is_persistent()
    }

    #[cfg(feature = "internals")]
    pub fn charges(&self) -> Vec<(Holder, crate::shard::context::Charge)> {
        let sessions =
            self.entries.keys().map(|key| (Holder::Session(key), self.entries[key].charge));
        let flows = self.flows.iter().map(|(handle, flows)| (Holder::Flows(handle), flows.charge));
        sessions.chain(flows).collect()
    }
}
