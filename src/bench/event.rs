//! The events that a connection reports to the load that drives it.

use super::{BenchError, BenchResult};
use crate::codec::QoS;

#[derive(Clone, Copy)]
pub enum PoolEvent<'a> {
    Connected,
    Delivery(ReceivedMessage<'a>),
    /// The PUBACK or PUBCOMP of a publish has arrived.
    Acknowledged,
    /// A SUBSCRIBE, UNSUBSCRIBE or PINGREQ was answered.
    Answered,
    /// The connection closed as expected. Any other close fails the run.
    Closed,
}

#[derive(Clone, Copy)]
pub struct ReceivedMessage<'a> {
    pub topic: &'a [u8],
    pub payload: &'a [u8],
    pub qos: QoS,
    pub retain: bool,
    /// When it was read, on the run's clock.
    pub at_ns: u64,
}

/// A received message that fails a check.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("stray: a message on {topic:?} reached a client that expected none")]
    Stray { topic: String },
    #[error("corrupt: the {part} of a message of {bytes} bytes on {topic:?} is not what was sent")]
    Corrupt { part: &'static str, bytes: usize, topic: String },
    #[error("repeated: {what} {topic:?}")]
    Repeated { what: &'static str, topic: String },
}

impl PoolEvent<'_> {
    /// Handles the events of connections that expect no message.
    pub fn reject_delivery(_slot: usize, event: PoolEvent) -> BenchResult {
        let PoolEvent::Delivery(delivery) = event else { return Ok(()) };
        Err(DeliveryError::Stray { topic: delivery.topic_text() }.into())
    }
}

impl ReceivedMessage<'_> {
    /// Returns the error for a message whose `part` differs from what was sent.
    #[cold]
    pub fn corrupt(&self, part: &'static str) -> BenchError {
        DeliveryError::Corrupt { part, bytes: self.payload.len(), topic: self.topic_text() }.into()
    }

    /// Returns the error for a message that came twice. `what` precedes the topic in its text.
    #[cold]
    pub fn repeated(&self, what: &'static str) -> BenchError {
        DeliveryError::Repeated { what, topic: self.topic_text() }.into()
    }

    fn topic_text(&self) -> String {
        String::from_utf8_lossy(self.topic).into_owned()
    }
}
