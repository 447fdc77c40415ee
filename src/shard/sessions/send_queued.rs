//! Sends what a session has waiting: first the messages in flight that its connection has not had,
//! and then its queue.

use super::Sessions;
use super::resend::Resent;
use crate::codec::QoS;
use crate::model::{Bodies, DropReason, MessageBuf, Origin, StoredId};
use crate::session::{Amount, Front, QueuedMessage, SessionKey};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::effect::LoadTarget;
use crate::shard::keys::Client;
use crate::shard::outgoing::{DeliveryOptions, Outgoing};
use crate::shard::pool::Handle;
use crate::shard::text::{disallowed_in_message, salvage};
use crate::topic::TopicFilter;
use crate::wal::QueueEntry;
use std::mem;
use std::num::NonZeroU32;

/// How many small messages one step takes from the tail of a queue.
const TAIL_STEP: usize = 64;

/// What it counts for to compare a topic with one filter, beside the filter's length.
const MATCH_WORK: usize = 128;

/// What came of one step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Sent,
    /// There is no room, or the next message is being read from the disk.
    Blocked,
    /// The session's own queue is empty.
    Empty,
}

impl Sessions {
    /// Lists a session that may be able to send more, for the end of the turn.
    pub fn mark_sendable(&mut self, key: SessionKey) {
        if !mem::replace(&mut self.entries[key].is_sendable, true) {
            self.sendable.push_back(key);
        }
    }

    pub fn count_sendable(&self) -> usize {
        self.sendable.len()
    }

    /// Takes the first session off that list, and returns it if it is still there.
    pub fn pop_sendable(&mut self) -> Option<SessionKey> {
        let key = self.sendable.pop_front().filter(|&key| self.entries.get(key).is_some())?;
        self.entries[key].is_sendable = false;
        Some(key)
    }

    /// Returns false if neither the session nor a group of it can have anything waiting.
    #[inline]
    pub fn may_have_queued(&self, key: SessionKey) -> bool {
        let entry = &self.entries[key];
        entry.flows.is_some() || entry.subscriptions.shared().next().is_some()
    }

    /// Notes that one of a member's groups may have a backlog, or count it as behind.
    pub fn set_may_pull(&mut self, key: SessionKey) {
        self.entries[key].may_pull = true;
    }

    #[inline]
    pub fn take_may_pull(&mut self, key: SessionKey) -> bool {
        mem::take(&mut self.entries[key].may_pull)
    }

    /// Sends the next message, or the next few small ones.
    pub fn send_next(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
    ) -> Progress {
        cx.accounting.wal.boundary();
        if !connections.has_room(client.slot) {
            return Progress::Blocked;
        }
        let Some(handle) = self.entries[client.session].flows else { return Progress::Empty };
        let owner = self[client.session].id();
        let flows = &mut self.flows[handle];
        if !flows.inflight.is_caught_up() {
            let Some(at) = flows.inflight.next_unsent(connections[client.slot].window) else {
                return Progress::Blocked;
            };
            let is_loading = self.resend(cx, connections, client, handle, at) == Resent::Loading;
            return if is_loading { Progress::Blocked } else { Progress::Sent };
        }
        match flows.queue.front() {
            Front::Empty => Progress::Empty,
            Front::Tail => self.send_tail(cx, connections, client, handle),
            Front::Replay => self.send_retained(cx, connections, client, handle),
            Front::OnDisk(qos) => {
                if self.has_room(connections, client, qos)
                    && let Some(load) = self.flows[handle].queue.start_load(cx.load_bytes())
                {
                    cx.load(LoadTarget::Queue(client.session, owner), load);
                }
                Progress::Blocked
            }
            Front::Ready(&QueueEntry { qos, .. }) => {
                if !self.has_room(connections, client, qos) {
                    return Progress::Blocked;
                }
                let queued = self.flows[handle].queue.pop(owner, &mut cx.accounting);
                if let Some(QueuedMessage { entry, body: Some(body) }) = queued {
                    let mut out = Outgoing::from_body(&body, entry.stored);
                    let ids = self.unlisted_ids(cx, client.session, &entry, &body);
                    let options = DeliveryOptions::of(&entry).with_ids(ids.as_deref());
                    self.send_stored(cx, connections, client, &mut out, options);
                }
                Progress::Sent
            }
        }
    }

    fn send_tail(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        handle: Handle,
    ) -> Progress {
        let mut tail = self.flows[handle].queue.lend_tail();
        let mut taken = Amount::default();
        let mut reliable = Amount::default();
        while taken.messages < TAIL_STEP
            && let Some(entry) = tail.front()
            && self.has_room(connections, client, entry.qos)
        {
            let mut out = Outgoing::new(tail.pop(&entry));
            self.send_stored(cx, connections, client, &mut out, DeliveryOptions::of(&entry));
            taken = taken.with_one(entry.bytes);
            if entry.qos > QoS::AtMostOnce {
                reliable = reliable.with_one(entry.bytes);
            }
        }
        self.flows[handle].queue.return_tail(tail, taken, reliable, &mut cx.accounting);
        if taken.messages > 0 { Progress::Sent } else { Progress::Blocked }
    }

    /// Sends a message that has been waiting, unless it has expired meanwhile. There must be room.
    #[inline(always)]
    pub fn send_stored(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        out: &mut Outgoing,
        options: DeliveryOptions,
    ) {
        cx.work.add(out.work());
        if out.message.is_expired(cx.message_time_ms()) {
            return self.count_drops(cx, client.session, DropReason::Expired, 1); // [MQTT-3.3.2-5]
        }
        if disallowed_in_message(cx, &out.message).is_some() {
            return self.send_salvaged(cx, connections, client, out, options);
        }
        self.send(cx, connections, client, out, options);
    }

    #[cold]
    fn send_salvaged(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        out: &Outgoing,
        options: DeliveryOptions,
    ) {
        if let Some(rest) = salvage(cx, &out.message) {
            return self.send(
                cx,
                connections,
                client,
                &mut Outgoing::from_body(&rest, None),
                options,
            );
        }
        self.note_presence_gap(cx, client.session, DropReason::DisallowedText);
        cx.monitor.record_drops(&self[client.session], DropReason::DisallowedText, 1);
    }

    /// Returns the identifiers of the subscriptions that a message matches, if its entry has no room
    /// for them.
    #[inline]
    pub(super) fn unlisted_ids(
        &self,
        cx: &Context,
        key: SessionKey,
        entry: &QueueEntry,
        body: &MessageBuf,
    ) -> Option<Vec<NonZeroU32>> {
        if !entry.has_unlisted_ids() {
            return None;
        }
        let mut ids = Vec::new();
        for subscription in self.subscriptions(key).filter(|it| !it.key.is_shared()) {
            cx.work.add(MATCH_WORK + 8 * subscription.filter.len());
            if TopicFilter::trusted(subscription.filter).matches(body.topic()) {
                ids.extend(subscription.member.options.id);
            }
        }
        Some(ids)
    }

    /// Returns the flows that a load is for, with what they still want of it.
    pub(super) fn wanted_bodies(
        &self,
        key: SessionKey,
        id: StoredId,
        bodies: Bodies,
    ) -> Option<(Handle, Bodies)> {
        let entry = self.entries.get(key).filter(|entry| entry.session.id() == id)?;
        Some((entry.flows?, if entry.connection.is_some() { bodies } else { Vec::new() }))
    }

    /// Takes in bodies that the store has read for a session's queue.
    pub fn handle_loaded(
        &mut self,
        cx: &mut Context,
        key: SessionKey,
        id: StoredId,
        bodies: Bodies,
    ) {
        let Some((handle, bodies)) = self.wanted_bodies(key, id, bodies) else { return };
        let lost = self.flows[handle].queue.finish_load(id, bodies, &mut cx.accounting);
        self.report_drops(cx, key, DropReason::StoreFailed, lost, Origin::Client);
        self.settle_flows(cx, key);
        self.mark_sendable(key);
    }
}
