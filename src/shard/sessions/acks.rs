//! The QoS 1 and 2 flows, in both directions, past their PUBLISH.

use super::{Flows, Sessions};
use crate::access::ObserverEvent;
use crate::codec::{Ack, AckKind, DecodeError, PacketId, QoS, ReasonCode};
use crate::model::EndReason;
use crate::session::{Awaiting, InflightWindow, QueuedMessage, Session};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::keys::{Client, ConnectionSlot};
use crate::wal::Record;

/// What it counts for to log one acknowledgement. The others are charged with their deliveries.
const LOGGED_ACK_WORK: usize = 128;

impl Sessions {
    /// Checks a QoS 1 or 2 PUBLISH against Receive Maximum. Returns false if it repeats a QoS 2
    /// message, which is acknowledged again and not delivered again. [MQTT-4.3.3-10]
    #[inline(always)]
    pub fn admit_publish(
        &self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        qos: QoS,
        id: PacketId,
    ) -> Result<bool, EndReason> {
        let is_known = |flows: &Flows| flows.awaiting_release.contains(id);
        if qos == QoS::ExactlyOnce && self.flows(client.session).is_some_and(is_known) {
            let ack = Ack { kind: AckKind::PubRec, id, code: ReasonCode::SUCCESS };
            connections.send_ack(cx, client.slot, ack, self[client.session].is_durable());
            return Ok(false);
        }
        connections.check_receive_maximum(cx, client.slot)?;
        Ok(true)
    }

    /// Answers a PUBLISH that has been taken.
    #[inline(always)]
    pub fn acknowledge(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        ack: Ack,
        is_logged: bool,
    ) {
        if ack.kind == AckKind::PubRec {
            let handle = self.lend_flows(client.session);
            self.flows[handle].awaiting_release.insert(ack.id);
            connections.count_unreleased(client.slot, 1);
        }
        connections.send_ack(cx, client.slot, ack, is_logged);
    }

    /// Handles an acknowledgement, and those without a reason code at the start of `rest`. A busy
    /// client's come in such runs, which look the session up once.
    #[inline(never)]
    pub fn handle_acks(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        mut ack: Ack,
        rest: &mut &[u8],
    ) -> Result<(), EndReason> {
        let entry = &self.entries[client.session];
        let mut flows = entry.flows.map(|handle| &mut self.flows[handle]);
        let mut peer = AckPeer { cx, connections, slot: client.slot, session: &entry.session };
        let mut following = 0;
        let result = loop {
            if let Err(reason) = peer.handle(flows.as_deref_mut(), ack) {
                break Err(reason);
            }
            let Some((next, behind)) = Ack::split_plain(rest) else { break Ok(()) };
            ack = next;
            *rest = behind;
            following += 1;
        };
        cx.counters.packets_received.add(following);
        if entry.session.is_durable() {
            cx.work.add((1 + following as usize) * LOGGED_ACK_WORK);
        }
        result
    }
}

/// The client that acknowledgements come from, and that their answers go to.
struct AckPeer<'a> {
    cx: &'a mut Context,
    connections: &'a mut Connections,
    slot: ConnectionSlot,
    session: &'a Session,
}

impl AckPeer<'_> {
    #[inline(always)]
    fn handle(&mut self, flows: Option<&mut Flows>, ack: Ack) -> Result<(), EndReason> {
        if ack.kind == AckKind::PubRel {
            self.handle_pubrel(flows, ack.id);
            return Ok(());
        }
        if let Some(flows) = flows
            && let Some(at) = flows.inflight.position(ack.id)
        {
            return self.advance(&mut flows.inflight, at, ack);
        }
        // Resending makes for spare answers. Only a PUBREC expects one in turn.
        if ack.kind == AckKind::PubRec && !ack.code.is_error() {
            self.answer(AckKind::PubRel, ack.id, ReasonCode::PACKET_ID_NOT_FOUND);
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_pubrel(&mut self, flows: Option<&mut Flows>, id: PacketId) {
        if !flows.is_some_and(|flows| flows.awaiting_release.remove(id)) {
            return self.answer(AckKind::PubComp, id, ReasonCode::PACKET_ID_NOT_FOUND);
        }
        if let Some(session) = self.session.durable_id() {
            self.log(Record::Released { session, id });
        }
        self.connections.count_unreleased(self.slot, -1);
        self.answer(AckKind::PubComp, id, ReasonCode::SUCCESS);
    }

    /// Moves on the flow of the message that is in flight at `at`.
    #[inline(always)]
    fn advance(
        &mut self,
        window: &mut InflightWindow,
        at: usize,
        ack: Ack,
    ) -> Result<(), EndReason> {
        let Ack { kind, id, code } = ack;
        let message = match (kind, window.awaiting(at)) {
            (AckKind::PubRec, Awaiting::Rec | Awaiting::Comp) if !code.is_error() => {
                if let Some(session) = self.session.durable_id() {
                    self.log(Record::Received { session, id });
                }
                self.answer(AckKind::PubRel, id, ReasonCode::SUCCESS);
                window.release(at, self.cx.now.ms, &mut self.cx.accounting.memory)
            }
            // A PUBREC with an error ends the flow. [MQTT-4.4.0-2]
            (AckKind::PubAck, Awaiting::Ack)
            | (AckKind::PubRec, Awaiting::Rec)
            | (AckKind::PubComp, Awaiting::Comp) => {
                if let Some(session) = self.session.durable_id() {
                    self.log(Record::InflightDone { session, id });
                }
                window.remove(at, &mut self.cx.accounting.memory)
            }
            _ => return Err(DecodeError::Protocol("an acknowledgement of the wrong kind").into()),
        };
        if let Some(message) = message {
            self.finish_message(message, code);
        }
        Ok(())
    }

    #[inline(never)]
    fn finish_message(&mut self, message: QueuedMessage, code: ReasonCode) {
        self.cx.accounting.end_hold(&message.entry);
        match message.body {
            _ if code.is_error() => {}
            Some(body) => self.cx.observe_message(self.session, body, ObserverEvent::Acknowledged),
            None => self.cx.monitor.skip_message_call(),
        }
    }

    #[inline(always)]
    fn answer(&mut self, kind: AckKind, id: PacketId, code: ReasonCode) {
        let is_logged = self.session.is_durable();
        self.connections.send_ack(self.cx, self.slot, Ack { kind, id, code }, is_logged);
    }

    #[inline(never)]
    fn log(&mut self, record: Record) {
        self.cx.accounting.wal.record(record);
        self.cx.accounting.wal.boundary();
    }
}
