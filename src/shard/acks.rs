//! The QoS 1 and 2 flows, in both directions, past their PUBLISH.

use super::Shard;
use super::input::{Client, Handled};
use super::registry::Flows;
use crate::access::Event;
use crate::codec::{Ack, AckKind, DecodeError, PacketId, QoS, ReasonCode};
use crate::model::{EndReason, SyncPoint};
use crate::session::Awaiting;
use crate::wal::Record;

impl Shard {
    /// Checks a QoS 1 or 2 PUBLISH against Receive Maximum. False if it repeats a QoS 2 message,
    /// which is acknowledged again and not delivered again. [MQTT-4.3.3-10]
    #[inline(always)]
    pub(super) fn admit_flow(
        &mut self,
        client: Client,
        qos: QoS,
        id: PacketId,
    ) -> Result<bool, EndReason> {
        let session = &self.sessions[client.session];
        let is_known = |flows| self.flows[flows].awaiting_release.contains(id);
        if qos == QoS::ExactlyOnce && session.flows.is_some_and(is_known) {
            let durable = session.is_durable();
            self.send_ack(client, AckKind::PubRec, id, ReasonCode::SUCCESS, durable);
            return Ok(false);
        }
        let connection = &self.connections[client.slot];
        if connection.is_v5() {
            let held = connection.outbox.map_or(0, |outbox| self.outboxes[outbox].held_quota());
            let maximum = self.settings.mqtt.receive_maximum.get();
            if held + usize::from(connection.unreleased) >= maximum.into()
                && !connection.has_open_window
            {
                return Err(EndReason::ReceiveMaximumExceeded(maximum)); // [MQTT-3.3.4-7]
            }
        }
        Ok(true)
    }

    /// Answers a PUBLISH that has been taken.
    #[inline(always)]
    pub(super) fn acknowledge(
        &mut self,
        client: Client,
        qos: QoS,
        id: PacketId,
        code: ReasonCode,
        logged: bool,
    ) {
        if qos == QoS::AtLeastOnce {
            return self.send_ack(client, AckKind::PubAck, id, code, logged);
        }
        let flows = self.flows_of(client.session);
        self.flows[flows].awaiting_release.insert(id);
        let unreleased = &mut self.connections[client.slot].unreleased;
        *unreleased = unreleased.saturating_add(1);
        self.send_ack(client, AckKind::PubRec, id, code, logged);
    }

    #[inline(always)]
    fn send_ack(
        &mut self,
        client: Client,
        kind: AckKind,
        id: PacketId,
        code: ReasonCode,
        logged: bool,
    ) {
        let sync_point = self.accounting.wal.sync_point_if(logged);
        let encoder = self.connections[client.slot].encoder;
        self.counters.replies.add(1);
        let ends_flow = matches!(kind, AckKind::PubAck | AckKind::PubComp);
        encoder.ack(self.outbox_of(client.slot).ack(sync_point, ends_flow), kind, id, code);
    }

    /// Takes the acknowledgements at the start of `bytes` that only move a flow on, with nothing to
    /// log or to tell. That is how a busy client's come. `handle_ack` has all that this leaves.
    #[inline(always)]
    pub(super) fn take_plain_acks(&mut self, client: Client, bytes: &mut &[u8]) {
        let (session, connection) =
            (&self.sessions[client.session], &mut self.connections[client.slot]);
        let Some(flows) = session.flows.filter(|_| !session.is_durable()) else { return };
        let Flows { flights, awaiting_release, .. } = &mut self.flows[flows];
        // The packet before has listed the connection for a write, if it was answered.
        let mut outbox =
            connection.outbox.filter(|_| connection.dirty).map(|at| &mut self.outboxes[at]);
        let (offered, encoder, mut replies) = (bytes.len(), connection.encoder, 0);
        while let Some((Ack { kind, id, code }, rest)) = Ack::split_plain(bytes) {
            let reply = match (kind, &mut outbox) {
                (AckKind::PubAck, _) if flights.land_first(id, Awaiting::Ack) => None,
                (AckKind::PubComp, _) if flights.land_first(id, Awaiting::Comp) => None,
                (AckKind::PubRec, Some(outbox)) if flights.release_unkept(id, self.now.ms) => {
                    Some((AckKind::PubRel, outbox.ack(SyncPoint::default(), false)))
                }
                (AckKind::PubRel, Some(outbox)) if awaiting_release.remove(id) => {
                    connection.unreleased = connection.unreleased.saturating_sub(1);
                    Some((AckKind::PubComp, outbox.ack(SyncPoint::default(), true)))
                }
                _ => break,
            };
            if let Some((kind, out)) = reply {
                encoder.ack(out, kind, id, code);
                replies += 1;
            }
            *bytes = rest;
        }
        self.counters.replies.add(replies);
        self.counters.packets_received.add(((offered - bytes.len()) / Ack::PLAIN_BYTES) as u64);
    }

    #[inline(always)]
    pub(super) fn handle_ack(&mut self, client: Client, Ack { kind, id, code }: Ack) -> Handled {
        let session = &self.sessions[client.session];
        let (stored, durable) = (session.id, session.is_durable());
        let flows = session.flows.map(|flows| &mut self.flows[flows]);
        let wal = &mut self.accounting.wal;

        if kind == AckKind::PubRel {
            let known = flows.is_some_and(|flows| flows.awaiting_release.remove(id));
            if known && durable {
                wal.record(Record::Released { session: stored, id });
            }
            let unreleased = &mut self.connections[client.slot].unreleased;
            *unreleased = unreleased.saturating_sub(known.into());
            self.send_ack(client, AckKind::PubComp, id, found(known), durable);
            return Ok(None);
        }

        let flights = flows.map(|flows| &mut flows.flights);
        let Some((at, flights)) = flights.and_then(|f| Some((f.position(id)?, f))) else {
            // Resending makes for spare answers. Only a PUBREC expects one in turn.
            if kind == AckKind::PubRec && !code.is_error() {
                self.send_ack(client, AckKind::PubRel, id, found(false), durable);
            }
            return Ok(None);
        };
        let is_taken = self.hooked.messages && !code.is_error();
        let taken = is_taken
            .then(|| flights.get_mut(at).kept.as_ref().map(|(_, body)| body.clone()))
            .flatten();
        match (kind, flights.awaiting(at)) {
            (AckKind::PubRec, Awaiting::Rec | Awaiting::Comp) if !code.is_error() => {
                flights.release(at, self.now.ms);
                if durable {
                    wal.record(Record::Received { session: stored, id });
                }
                self.send_ack(client, AckKind::PubRel, id, ReasonCode::SUCCESS, durable);
            }
            // A PUBREC with an error ends the flow. [MQTT-4.4.0-2]
            (AckKind::PubAck, Awaiting::Ack)
            | (AckKind::PubRec, Awaiting::Rec)
            | (AckKind::PubComp, Awaiting::Comp) => {
                if durable {
                    wal.record(Record::InflightDone { session: stored, id });
                }
                if let Some((entry, _)) = flights.remove(at).and_then(|flight| flight.kept) {
                    self.accounting.end_hold(&entry);
                }
            }
            _ => return Err(DecodeError::Protocol("an acknowledgement of the wrong kind").into()),
        }
        if let Some(body) = taken {
            self.observe_message(client.session, body, Event::Acknowledged);
        }
        Ok(None)
    }
}

fn found(known: bool) -> ReasonCode {
    if known { ReasonCode::SUCCESS } else { ReasonCode::PACKET_ID_NOT_FOUND }
}
