//! Holds the messages that a client has received, until its program takes them. It does no I/O.
//!
//! A message is acknowledged when it is taken, so a persistent session still has those that never
//! were.

use super::connection::{ConnectionError, Negotiated};
use super::packets;
use crate::codec::{AckKind, Encoder, PacketId, Publish, QoS, ReasonCode, Version};
use crate::model::MessageBuf;
use std::collections::{HashSet, VecDeque};

/// The memory that a queued message takes, beside its own bytes.
pub const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub struct ReceiveQueue {
    messages: VecDeque<(MessageBuf, Option<PacketId>)>,
    pub bytes: usize,
    /// The ids of messages that wait here, and of QoS 2 messages until their PUBREL.
    known: HashSet<PacketId>,
    /// Encoded acknowledgements to send on the current connection.
    pub acks: Vec<u8>,
}

impl ReceiveQueue {
    /// Starts a new connection. `may_resume` is for MQTT 3.1, whose CONNACK does not say whether
    /// the session is present.
    pub fn begin(&mut self, negotiated: &Negotiated, may_resume: bool) {
        self.acks.clear();
        if !(negotiated.session_present
            || (may_resume && negotiated.encoder.version == Version::V31))
        {
            self.known.clear();
            for (_, id) in &mut self.messages {
                *id = None;
            }
        }
    }

    /// Queues a message, unless it is a duplicate. `may_repeat` is false if the broker cannot have
    /// sent it before.
    pub fn add(&mut self, publish: &Publish, may_repeat: bool) -> Result<(), ConnectionError> {
        let message = packets::to_message(publish)?;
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
        self.bytes += message.bytes().len() + ENTRY_BYTES;
        self.messages.push_back((message, publish.id));
        Ok(())
    }

    /// Handles a PUBREL.
    pub fn release(&mut self, id: PacketId) {
        self.known.remove(&id);
        self.ack(AckKind::PubComp, id);
    }

    /// Removes the oldest message, and acknowledges it.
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

    /// Returns whether a QoS 2 message that was taken still waits for its PUBREL.
    pub fn awaits_release(&self) -> bool {
        self.known.len() > self.messages.iter().filter(|(_, id)| id.is_some()).count()
    }

    fn ack(&mut self, kind: AckKind, id: PacketId) {
        // A successful acknowledgement has the same bytes in every version.
        Encoder::new(Version::V5).ack(&mut self.acks, kind, id, ReasonCode::SUCCESS);
    }
}
