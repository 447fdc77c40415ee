//! Writes packets into a connection's outbox.

use super::Connections;
use crate::codec::{Ack, AckKind, OutPublish, PacketId, ReasonCode};
use crate::model::{EndReason, SyncPoint};
use crate::session::Output;
use crate::shard::context::Context;
use crate::shard::keys::ConnectionSlot;
use crate::shard::outgoing::{Outgoing, SHARED_PAYLOAD_BYTES};
use crate::topic::TopicName;

/// Even for one recipient, a larger payload is shared: a partial write would move all the rest.
const COPIED_BYTES_MAX: usize = 64 << 10;

impl Connections {
    /// Returns whether the outbox takes another message.
    #[inline(always)]
    pub fn has_room(&self, slot: ConnectionSlot) -> bool {
        self[slot].outbox.is_none_or(|outbox| self.outboxes[outbox].has_room())
    }

    /// Sends a PUBLISH with the payload of `out`, once `sync_point` is reached.
    #[inline(always)]
    pub fn send_publish(
        &mut self,
        cx: &mut Context,
        slot: ConnectionSlot,
        mut packet: OutPublish,
        out: &mut Outgoing,
        sync_point: SyncPoint,
    ) {
        let connection = &self[slot];
        let encoder = connection.encoder;
        if connection.takes_aliases() {
            self.apply_alias(cx, slot, &mut packet, out.message.topic);
        }
        cx.counters.sent.add(1);
        cx.counters.payload_bytes_sent.add(packet.payload_bytes as u64);
        let output = self.outbox(slot).publish(sync_point);
        encoder.publish(&mut output.bytes, &packet);
        let is_only_use =
            || out.is_for_one && out.shared.is_none() && packet.payload_bytes < COPIED_BYTES_MAX;
        if packet.payload_bytes < SHARED_PAYLOAD_BYTES || is_only_use() {
            output.bytes.extend_from_slice(out.message.payload);
        } else {
            output.share(out.shared().into(), packet.payload_bytes, &mut cx.accounting.memory);
        }
    }

    /// Returns where to append PUBLISH packets that are already encoded, and wait for no sync.
    #[inline(always)]
    pub fn publish_output(&mut self, slot: ConnectionSlot) -> &mut Output {
        self.outbox(slot).publish(SyncPoint::NONE)
    }

    fn apply_alias(
        &mut self,
        cx: &mut Context,
        slot: ConnectionSlot,
        packet: &mut OutPublish,
        topic: TopicName,
    ) {
        let connection = &self[slot];
        // With a very short topic, an alias can make the packet longer than the client takes.
        if !connection.encoder.accepts(&OutPublish { alias: Some(1), ..*packet }) {
            return;
        }
        let maximum = connection.alias_maximum;
        let aliases = connection.buffers.as_ref().and_then(|buffers| buffers.aliases.as_ref());
        packet.alias = aliases.and_then(|aliases| aliases.known(topic));
        if packet.alias.is_some() {
            packet.topic = &[];
        } else {
            packet.alias = self.change_buffers(cx, slot, |buffers| {
                buffers.aliases.get_or_insert_default().assign(topic, maximum)
            });
        }
    }

    /// Sends an acknowledgement. If it rests on the log, it waits for the next sync.
    #[inline(always)]
    pub fn send_ack(&mut self, cx: &mut Context, slot: ConnectionSlot, ack: Ack, is_logged: bool) {
        let sync_point = cx.accounting.wal.sync_point_if(is_logged);
        let encoder = self[slot].encoder;
        cx.counters.replies.add(1);
        let ends_flow = matches!(ack.kind, AckKind::PubAck | AckKind::PubComp);
        encoder.ack(self.outbox(slot).ack(sync_point, ends_flow), ack.kind, ack.id, ack.code);
    }

    /// Sends an acknowledgement that refuses a PUBLISH.
    pub fn send_nack(&mut self, cx: &Context, slot: ConnectionSlot, ack: Ack, why: &str) {
        let encoder = self[slot].encoder;
        cx.counters.replies.add(1);
        encoder.nack(self.outbox(slot).ack(SyncPoint::NONE, true), ack.kind, ack.id, ack.code, why);
    }

    /// Sends a PUBREL again, in its place among the messages that are sent again.
    pub fn resend_pubrel(&mut self, slot: ConnectionSlot, id: PacketId, sync_point: SyncPoint) {
        let encoder = self[slot].encoder;
        let outbox = self.outbox(slot);
        outbox.behind_acks();
        encoder.ack(
            &mut outbox.publish(sync_point).bytes,
            AckKind::PubRel,
            id,
            ReasonCode::SUCCESS,
        );
    }

    /// Sends a SUBACK, and keeps all later messages behind it.
    pub fn send_suback(
        &mut self,
        slot: ConnectionSlot,
        id: PacketId,
        codes: &[ReasonCode],
        why: Option<&str>,
        sync_point: SyncPoint,
    ) {
        let encoder = self[slot].encoder;
        let outbox = self.outbox(slot);
        encoder.suback(outbox.ack(sync_point, false), id, codes, why);
        outbox.behind_acks();
    }

    pub fn send_unsuback(
        &mut self,
        slot: ConnectionSlot,
        id: PacketId,
        codes: &[ReasonCode],
        sync_point: SyncPoint,
    ) {
        let encoder = self[slot].encoder;
        encoder.unsuback(self.outbox(slot).ack(sync_point, false), id, codes);
    }

    /// Sends an AUTH, or fails if it is larger than the client takes. [MQTT-3.1.2-24]
    pub fn send_auth(
        &mut self,
        slot: ConnectionSlot,
        code: ReasonCode,
        method: &str,
        data: &[u8],
    ) -> Result<(), EndReason> {
        let encoder = self[slot].encoder;
        if !encoder.accepts_auth(method, data) {
            return Err(EndReason::AnswerTooLarge("AUTH"));
        }
        encoder.auth(self.outbox(slot).ack(SyncPoint::NONE, false), code, method, data);
        Ok(())
    }
}
