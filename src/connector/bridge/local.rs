//! What a bridge asks of its own broker, apart from forwarding.

use super::memo::Memo;
use crate::client::link::{Granted, Loss, Poller};
use crate::codec::{OutPublish, PacketId, QoS, ReasonCode, RetainHandling, ServerPacket};
use crate::codec::{SubscriptionOptions, Version};
use crate::connector::local::{ANSWER_TIMEOUT, Local};
use crate::model::{BRIDGE_ID_PREFIX, MessageRef};
use crate::topic::{TopicFilter, TopicName};
use std::time::Instant;

const ID: PacketId = PacketId::MAX;

impl Local {
    /// Subscribes without retained messages, and returns a filter that is refused, if one is.
    /// Messages that come meanwhile are left unacknowledged, and so come again.
    pub fn subscribe<'a>(
        &mut self,
        filters: impl Iterator<Item = (&'a str, SubscriptionOptions)>,
        poller: &mut Poller,
    ) -> Result<Option<(&'a str, ReasonCode)>, Loss> {
        let all: Vec<_> = filters.map(|(text, how)| (text, how, RetainHandling::Never)).collect();
        if all.is_empty() {
            return Ok(None);
        }
        self.granted.encoder.subscribe(&mut self.wire.output, ID, &all);
        self.await_answer(poller, |packet| {
            let ServerPacket::SubAck(_, codes) = packet else { return None };
            let answers = all.iter().zip(codes).map(|(entry, &code)| (entry.0, ReasonCode(code)));
            Some(answers.into_iter().find(|(_, code)| code.is_error()))
        })
    }

    pub fn unsubscribe<'a>(
        &mut self,
        filters: impl Iterator<Item = &'a String>,
        poller: &mut Poller,
    ) -> Result<(), Loss> {
        let filters: Vec<_> = filters.map(String::as_str).collect();
        if filters.is_empty() {
            return Ok(());
        }
        self.granted.encoder.unsubscribe(&mut self.wire.output, ID, &filters);
        self.await_answer(poller, |packet| {
            matches!(packet, ServerPacket::UnsubAck(..)).then_some(())
        })
    }

    pub(super) fn read_memo(&mut self, topic: &str, poller: &mut Poller) -> Result<Memo, Loss> {
        let filters = [topic, BRIDGE_ID_PREFIX]
            .map(|filter| (filter, SubscriptionOptions::default(), RetainHandling::Always));
        let out = &mut self.wire.output;
        self.granted.encoder.subscribe(out, ID, &filters);
        // This comes back behind the retained message, if there is one.
        let end = TopicName::trusted(BRIDGE_ID_PREFIX.as_bytes());
        self.granted.put(out, MessageRef::new(end, &[], QoS::AtMostOnce), ID);
        let mut memo = Memo::default();
        self.await_answer(poller, |packet| {
            let ServerPacket::Publish(publish) = packet else { return None };
            if publish.topic != Some(end) {
                memo = serde_json::from_slice(publish.payload).unwrap_or_default();
            }
            (publish.topic == Some(end) && !publish.retain).then_some(())
        })?;
        memo.remote.retain(|filter| TopicFilter::new(filter).is_ok());
        Ok(memo)
    }

    /// A packet id that is far from those which the session has in flight. These run on from the
    /// first that is sent again, and with none of them PINGRESP comes first.
    pub fn spare_id(&mut self, poller: &mut Poller) -> Result<PacketId, Loss> {
        self.granted.encoder.pingreq(&mut self.wire.output);
        let frame = self.wire.await_frame(Instant::now() + ANSWER_TIMEOUT, poller)?;
        let first = match ServerPacket::decode(frame, Version::V5)? {
            ServerPacket::Publish(publish) => publish.id,
            ServerPacket::Ack(release) => Some(release.id),
            _ => None,
        };
        Ok(first.and_then(|id| PacketId::new(id.get() ^ 0x8000)).unwrap_or(PacketId::MAX))
    }

    fn await_answer<T>(
        &mut self,
        poller: &mut Poller,
        mut pick: impl FnMut(ServerPacket) -> Option<T>,
    ) -> Result<T, Loss> {
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        loop {
            let frame = self.wire.await_frame(deadline, poller)?;
            let (size, answer) = match ServerPacket::decode(frame, Version::V5)? {
                ServerPacket::Disconnect(code, why) => return Err(Loss::told(code, why)),
                packet => (frame.size, pick(packet)),
            };
            self.wire.consume(size);
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }
}

impl Granted {
    /// Writes a message of the bridge's own, as far as the broker allows its QoS and retain flag.
    pub(super) fn put(&self, out: &mut Vec<u8>, message: MessageRef, id: PacketId) -> QoS {
        let qos = message.qos.min(self.maximum_qos);
        let packet = OutPublish {
            topic: message.topic.as_bytes(),
            qos,
            id: (qos > QoS::AtMostOnce).then_some(id),
            retain: message.retain && self.retain_available,
            payload_bytes: message.payload.len(),
            ..OutPublish::default()
        };
        self.encoder.publish(out, &packet);
        out.extend_from_slice(message.payload);
        qos
    }
}
