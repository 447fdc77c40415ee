//! Sends what a session has waiting: flights to repeat, then its queue, then its groups' backlogs.

use super::deliver::{DeliveryOptions, Outgoing};
use super::input::Client;
use super::pool::Handle;
use super::{Effect, LoadFor, Shard};
use crate::codec::{AckKind, OutPublish, PacketId, QoS, ReasonCode};
use crate::model::{DropReason, Origin, SyncPoint};
use crate::session::{Amount, Front, QueuedMessage};
use crate::wal::Record;
use std::mem;

/// After this many steps a session waits for the next turn.
const STEPS_PER_TURN: usize = 2048;

const TAIL_STEP: usize = 64;

impl Shard {
    pub(super) fn mark_hungry(&mut self, session: u32) {
        if !mem::replace(&mut self.sessions[session].hungry, true) {
            self.hungry.push_back(session);
        }
    }

    pub(super) fn feed_hungry(&mut self) {
        let share = self.work + super::SHARE_OF_TURN;
        for _ in 0..self.hungry.len() {
            let Some(session) = self.hungry.pop_front() else { break };
            if self.sessions.get(session).is_some() {
                self.sessions[session].hungry = false;
                self.pump(session);
            }
            if self.work > share {
                break;
            }
        }
    }

    #[inline]
    pub(super) fn pump(&mut self, session: u32) {
        let state = &self.sessions[session];
        let Some(slot) = state.connection else { return };
        if state.flows.is_none() && state.subscriptions.shared().next().is_none() {
            return;
        }
        let client = Client { slot, session };
        if (0..STEPS_PER_TURN).all(|_| self.step(client)) {
            self.mark_hungry(session);
        }
        self.rest_flows(session);
    }

    /// False when there is nothing to send or no room for it.
    fn step(&mut self, client: Client) -> bool {
        self.accounting.wal.boundary();
        if !self.has_room(client, QoS::AtMostOnce) {
            return false;
        }
        let session = &self.sessions[client.session];
        let (owner, Some(handle)) = (session.id, session.flows) else {
            return self.pull_from_groups(client);
        };
        let flows = &mut self.flows[handle];
        if !flows.flights.is_caught_up() {
            let at = flows.flights.take_unsent(self.connections[client.slot].window);
            return at.map(|at| self.resend(client, handle, at)).is_some();
        }
        match flows.queue.front() {
            Front::Empty => self.pull_from_groups(client),
            Front::Tail => self.send_tail(client, handle),
            Front::Replay(_) => self.replay_retained(client, handle),
            Front::OnDisk(qos) => {
                if !self.has_room(client, qos) {
                    return false;
                }
                let target = LoadFor::Session { slot: client.session, id: owner };
                let ids = self.flows[handle].queue.start_load();
                self.effects.extend(ids.map(|ids| Effect::Load(target, ids)));
                false
            }
            Front::Ready(&crate::wal::QueueEntry { qos, .. }) => {
                if !self.has_room(client, qos) {
                    return false;
                }
                let queued = self.flows[handle].queue.pop(owner, &mut self.accounting);
                if let Some(QueuedMessage { entry, body: Some(body) }) = queued {
                    let mut out = Outgoing::from_body(&body, entry.stored);
                    self.send_unless_expired(client, &mut out, DeliveryOptions::of(&entry));
                }
                true
            }
        }
    }

    /// False if there was room for none.
    fn send_tail(&mut self, client: Client, flows: Handle) -> bool {
        let mut tail = self.flows[flows].queue.lend_tail();
        let mut taken = Amount::default();
        let mut promised = Amount::default();
        while let Some(entry) = tail
            .front()
            .filter(|entry| taken.messages < TAIL_STEP && self.has_room(client, entry.qos))
        {
            self.send_unless_expired(
                client,
                &mut Outgoing::new(tail.pop(&entry)),
                DeliveryOptions::of(&entry),
            );
            taken = taken.with_one(entry.bytes);
            if entry.qos > QoS::AtMostOnce {
                promised = promised.with_one(entry.bytes);
            }
        }
        self.flows[flows].queue.return_tail(tail, taken, promised, &mut self.accounting);
        taken.messages > 0
    }

    #[inline(always)]
    pub(super) fn send_unless_expired(
        &mut self,
        client: Client,
        out: &mut Outgoing,
        terms: DeliveryOptions,
    ) {
        self.work += out.work();
        if out.message.is_expired(self.message_time_ms()) {
            return self.count_drops(client.session, DropReason::Expired, 1); // [MQTT-3.3.2-5]
        }
        if self.disallowed_text(&out.message).is_some() {
            return self.send_salvaged(client, &out.message, terms);
        }
        self.send(client, out, terms);
    }

    /// Sends a flight's PUBLISH again with DUP, or its PUBREL. False if the flight had to be dropped.
    fn resend(&mut self, client: Client, flows: Handle, at: usize) -> bool {
        let flight = self.flows[flows].flights.get_mut(at);
        flight.sent_at_ms = self.now.ms;
        let id = flight.id;
        let Some((entry, body)) = flight.kept.clone() else {
            self.resend_release(client, id, SyncPoint::default());
            return true;
        };
        let is_whole = self.disallowed_text(&body.view()).is_none();
        let salvaged = if is_whole { None } else { self.salvage(&body.view()) };
        let mut out = Outgoing::from_body(salvaged.as_ref().unwrap_or(&body), None);
        let packet = self.packet(&out.message, DeliveryOptions::of(&entry));
        let packet = OutPublish { id: Some(id), dup: true, ..packet }; // [MQTT-3.3.1-1]
        self.work += out.work();
        if (is_whole || salvaged.is_some()) && self.may_send(client, &out, &packet) {
            self.write_publish(client.slot, packet, &mut out, SyncPoint::default());
            return true;
        }
        let (flights, session) = (&mut self.flows[flows].flights, &self.sessions[client.session]);
        let logged = Some(session.id).filter(|_| session.is_durable());
        if entry.qos == QoS::ExactlyOnce {
            // The client may have had the first copy, and would take the next with this id for it.
            flights.release(at, self.now.ms);
            if let Some(session) = logged {
                self.accounting.wal.record(Record::Received { session, id });
            }
            let sync_point = self.accounting.wal.sync_point_if(logged.is_some());
            self.resend_release(client, id, sync_point);
            return true;
        }
        flights.remove(at);
        self.accounting.end_hold(&entry);
        if let Some(session) = logged {
            self.accounting.wal.record(Record::InflightDone { session, id });
        }
        false
    }

    fn resend_release(&mut self, client: Client, id: PacketId, sync_point: SyncPoint) {
        let encoder = self.connections[client.slot].encoder;
        let outbox = self.outbox_of(client.slot);
        outbox.behind_acks();
        encoder.ack(
            &mut outbox.publish(sync_point).bytes,
            AckKind::PubRel,
            id,
            ReasonCode::SUCCESS,
        );
    }

    /// MQTT 5 forbids resending on an open connection. [MQTT-4.4.0-1]
    #[inline(always)]
    pub(super) fn resend_after_ms(&self, slot: u32) -> Option<u64> {
        let after = self.settings.mqtt.resend_after?;
        (!self.connections[slot].is_v5()).then(|| after.ms())
    }

    pub(super) fn next_resend_at(&self, slot: u32) -> Option<u64> {
        let after_ms = self.resend_after_ms(slot)?;
        let flows = self.sessions[self.connections[slot].session()?].flows;
        let sent = flows.into_iter().flat_map(|flows| self.flows[flows].flights.sent());
        let due = sent.map(|flight| flight.sent_at_ms + after_ms).filter(|&at| at > self.now.ms);
        Some(due.min().unwrap_or(self.now.ms + after_ms))
    }

    pub(super) fn resend_overdue(&mut self, slot: u32, session: u32) {
        let (Some(after_ms), Some(flows)) =
            (self.resend_after_ms(slot), self.sessions[session].flows)
        else {
            return;
        };
        let (client, mut at) = (Client { slot, session }, 0);
        while let Some(sent_at_ms) = self.flows[flows].flights.sent_at_ms(at) {
            let overdue = sent_at_ms + after_ms <= self.now.ms;
            let kept = !overdue
                || !self.has_room(client, QoS::AtMostOnce)
                || self.resend(client, flows, at);
            at += usize::from(kept);
        }
    }

    /// Takes in bodies that the store has read.
    pub(super) fn handle_loaded(&mut self, target: LoadFor, bodies: crate::model::Bodies) {
        let (slot, id) = match target {
            LoadFor::Session { slot, id } => (slot, id),
            LoadFor::Group(group) => return self.fill_backlog(&group, bodies),
        };
        let session = self.sessions.get(slot).filter(|session| session.id == id);
        let Some((away, Some(flows))) = session.map(|s| (s.connection.is_none(), s.flows)) else {
            return;
        };
        let bodies = if away { Vec::new() } else { bodies };
        let lost = self.flows[flows].queue.finish_load(id, bodies, &mut self.accounting);
        self.note_drops(slot, DropReason::StoreFailed, lost, Origin::Client);
        self.rest_flows(slot);
        self.mark_hungry(slot);
    }
}
