//! Conversions between messages and PUBLISH packets.

use super::connection::ConnectionError;
use super::properties::{deadline_ms, seconds_left};
use crate::codec::{OutPublish, PacketId, Publish, QoS};
use crate::model::{MessageBuf, MessageRef};
use std::time::Duration;

/// Returns the PUBLISH for a message, without its payload. At QoS 0 it has no packet id.
pub fn to_publish<'a>(message: &MessageRef<'a>, id: PacketId) -> OutPublish<'a> {
    OutPublish {
        topic: message.topic.as_bytes(),
        qos: message.qos,
        id: (message.qos > QoS::AtMostOnce).then_some(id),
        retain: message.retain,
        // Some brokers take 0 for no expiry.
        expiry_s: seconds_left(message).map(|seconds| seconds.max(1)),
        properties: message.properties,
        payload_bytes: message.payload.len(),
        ..OutPublish::default()
    }
}

/// Copies the message out of a PUBLISH that has just arrived.
pub fn to_message(publish: &Publish) -> Result<MessageBuf, ConnectionError> {
    let topic = publish.topic.ok_or(ConnectionError::TopicAlias)?;
    let lifetime = publish.properties.expiry_s.map(|seconds| Duration::from_secs(seconds.into()));
    let mut scratch = Vec::new();
    let message = MessageRef {
        retain: publish.retain,
        expires_at_ms: lifetime.map(deadline_ms),
        properties: publish.properties.forwarded(&mut scratch),
        ..MessageRef::new(topic, publish.payload, publish.qos)
    };
    Ok(message.to_message())
}
