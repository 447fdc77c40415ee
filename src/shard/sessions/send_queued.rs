//! Sends what a session has waiting: first the messages in flight that its connection has not had,
//! and then its queue.

use super::Sessions;
use super::deliver::{publish_packet, resend_after_ms};
use crate::codec::{OutPublish, QoS};
use crate::model::{Bodies, DropReason, Origin, StoredId, SyncPoint};
use crate::session::{Amount, Front, QueuedMessage, SessionKey};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::effect::{Effect, LoadFor};
use crate::shard::keys::Client;
use crate::shard::outgoing::{DeliveryOptions, Outgoing};
use crate::shard::pool::Handle;
use crate::shard::text::{disallowed_in_message, salvage};
use crate::wal::{QueueEntry, Record};
use std::mem;

/// How many small messages one step takes from the tail of a queue.
const TAIL_STEP: usize = 64;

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
            let Some(at) = flows.inflight.take_unsent(connections[client.slot].window) else {
                return Progress::Blocked;
            };
            self.resend(cx, connections, client, handle, at);
            return Progress::Sent;
        }
        match flows.queue.front() {
            Front::Empty => Progress::Empty,
            Front::Tail => self.send_tail(cx, connections, client, handle),
            Front::Replay(_) => self.send_retained(cx, connections, client, handle),
            Front::OnDisk(qos) => {
                if self.has_room(connections, client, qos)
                    && let Some(ids) = self.flows[handle].queue.start_load()
                {
                    cx.emit(Effect::Load(LoadFor::Session(client.session, owner), ids));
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
                    self.send_stored(
                        cx,
                        connections,
                        client,
                        &mut out,
                        DeliveryOptions::of(&entry),
                    );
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

    /// Sends a PUBLISH again with DUP, or its PUBREL. Returns false if it had to leave the window.
    fn resend(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        handle: Handle,
        at: usize,
    ) -> bool {
        let window = &mut self.flows[handle].inflight;
        window.note_resent(at, cx.now.ms);
        let id = window.get(at).id;
        let Some((entry, body)) = window.get(at).message.clone() else {
            connections.resend_pubrel(client.slot, id, SyncPoint::NONE);
            return true;
        };
        let is_whole = disallowed_in_message(cx, &body.view()).is_none();
        let sendable = if is_whole { Some(body) } else { salvage(cx, &body.view()) };
        if let Some(body) = &sendable {
            let mut out = Outgoing::from_body(body, None);
            let packet = publish_packet(cx, &out.message, DeliveryOptions::of(&entry));
            let packet = OutPublish { id: Some(id), dup: true, ..packet }; // [MQTT-3.3.1-1]
            cx.work.add(out.work());
            if self.check_send(cx, connections, client, &out, &packet) {
                connections.send_publish(cx, client.slot, packet, &mut out, SyncPoint::NONE);
                return true;
            }
        }
        let durable_id = self[client.session].durable_id();
        let window = &mut self.flows[handle].inflight;
        if entry.qos == QoS::ExactlyOnce {
            // The client may have had the first copy, and would take the next with this id for it.
            window.release(at, cx.now.ms);
            if let Some(session) = durable_id {
                cx.accounting.wal.record(Record::Received { session, id });
            }
            let sync_point = cx.accounting.wal.sync_point_if(durable_id.is_some());
            connections.resend_pubrel(client.slot, id, sync_point);
            return true;
        }
        window.remove(at);
        cx.accounting.end_hold(&entry);
        if let Some(session) = durable_id {
            cx.accounting.wal.record(Record::InflightDone { session, id });
        }
        false
    }

    /// Returns when to look for messages to send again, if `mqtt.resend_after` applies to the client.
    pub fn next_resend_ms(
        &self,
        cx: &Context,
        connections: &Connections,
        client: Client,
    ) -> Option<u64> {
        let after_ms = resend_after_ms(cx, connections, client)?;
        let sent = self.flows(client.session).into_iter().flat_map(|flows| flows.inflight.sent());
        let due = sent.map(|inflight| inflight.sent_at_ms + after_ms).filter(|&at| at > cx.now.ms);
        Some(due.min().unwrap_or(cx.now.ms + after_ms))
    }

    pub fn resend_overdue(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
    ) {
        let Some(after_ms) = resend_after_ms(cx, connections, client) else { return };
        let Some(handle) = self.entries[client.session].flows else { return };
        let mut at = 0;
        while let Some(sent_at_ms) = self.flows[handle].inflight.sent_at_ms(at) {
            let is_due = sent_at_ms + after_ms <= cx.now.ms && connections.has_room(client.slot);
            if !is_due || self.resend(cx, connections, client, handle, at) {
                at += 1;
            }
        }
    }

    /// Takes in bodies that the store has read for a session's queue.
    pub fn handle_loaded(
        &mut self,
        cx: &mut Context,
        key: SessionKey,
        id: StoredId,
        bodies: Bodies,
    ) {
        let Some(entry) = self.entries.get(key).filter(|entry| entry.session.id() == id) else {
            return;
        };
        let Some(handle) = entry.flows else { return };
        let bodies = if entry.connection.is_some() { bodies } else { Vec::new() };
        let lost = self.flows[handle].queue.finish_load(id, bodies, &mut cx.accounting);
        self.report_drops(cx, key, DropReason::StoreFailed, lost, Origin::Client);
        self.settle_flows(cx, key);
        self.mark_sendable(key);
    }
}
