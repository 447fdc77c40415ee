//! What a client has been sent, until its program takes it. It does no I/O.
//!
//! A message is acknowledged when it is taken, so a kept session still has those that never were.

use super::link::{Granted, Loss};
use super::properties::deadline_ms;
use crate::codec::{AckKind, Encoder, PacketId, Publish, QoS, ReasonCode, Version};
use crate::model::{MessageBuf, MessageRef};
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

/// What a message takes in a queue, beside its bytes.
pub const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub struct Inbox {
    messages: VecDeque<(MessageBuf, Option<PacketId>)>,
    pub bytes: usize,
    /// The ids of messages that wait here, and of QoS 2 messages until their PUBREL.
    known: HashSet<PacketId>,
    /// For the present connection.
    pub acks: Vec<u8>,
}

impl Inbox {
    /// A connection has begun. `may_resume` is for MQTT 3.1, whose CONNACK does not say.
    pub fn begin(&mut self, granted: &Granted, may_resume: bool) {
        self.acks.clear();
        if !(granted.session_present || (may_resume && granted.encoder.version == Version::V31)) {
            self.known.clear();
            self.messages.iter_mut().for_each(|(_, id)| *id = None);
        }
    }

    /// `may_repeat` is false where the broker is known not to have sent it before.
    pub fn add(&mut self, publish: &Publish, may_repeat: bool) -> Result<(), Loss> {
        let topic = publish.topic.ok_or_else(|| Loss::Failed("it used a topic alias".into()))?;
        if let Some(id) = publish.id
            && !self.known.insert(id)
            && may_repeat
        {
            // [MQTT-4.3.3-10]
            if !self.messages.iter().any(|&(_, waiting)| waiting == Some(id)) {
                self.ack(AckKind::PubRec, id);
            }
            return Ok(());
        }
        let (mut scratch, lifetime_s) = (Vec::new(), publish.properties.expiry_s);
        let message = MessageRef {
            retain: publish.retain,
            expires_at_ms: lifetime_s.map(|s| deadline_ms(Duration::from_secs(s.into()))),
            properties: publish.properties.forwarded(&mut scratch),
            ..MessageRef::new(topic, publish.payload, publish.qos)
        };
        self.bytes += message.encoded_bytes() + ENTRY_BYTES;
        self.messages.push_back((message.to_message(), publish.id));
        Ok(())
    }

    pub fn release(&mut self, id: PacketId) {
        self.known.remove(&id);
        self.ack(AckKind::PubComp, id);
    }

    pub fn take(&mut self) -> Option<MessageBuf> {
        let (message, id) = self.messages.pop_front()?;
        self.bytes -= message.bytes().len() + ENTRY_BYTES;
        match id {
            Some(id) if message.view().qos == QoS::ExactlyOnce => self.ack(AckKind::PubRec, id),
            Some(id) => {
                self.known.remove(&id);
                self.ack(AckKind::PubAck, id);
            }
            None => {}
        }
        Some(message)
    }

    /// Whether a QoS 2 message that was taken still waits for its PUBREL.
    pub fn awaits_release(&self) -> bool {
        self.known.len() > self.messages.iter().filter(|(_, id)| id.is_some()).count()
    }

    fn ack(&mut self, kind: AckKind, id: PacketId) {
        // Success reads the same in every version.
        Encoder::new(Version::V5).ack(&mut self.acks, kind, id, ReasonCode::SUCCESS);
    }
}
