//! What a connection tells the load that drives it.

use super::Outcome;
use crate::codec::QoS;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Admitted,
    Delivery(Delivery<'a>),
    /// A publish's flow is complete.
    Acknowledged,
    /// A SUBSCRIBE, UNSUBSCRIBE or PINGREQ has its answer.
    Answered,
    /// As was expected. Any other end fails the run.
    Closed,
}

#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub topic: &'a [u8],
    pub payload: &'a [u8],
    pub qos: QoS,
    pub retain: bool,
    /// When it was read, on the run's clock.
    pub at_ns: u64,
}

impl Event<'_> {
    /// The handler for connections that are owed no message.
    pub fn nothing_delivered(_slot: usize, event: Event) -> Outcome {
        let Event::Delivery(delivery) = event else { return Ok(()) };
        let topic = delivery.quoted_topic();
        Err(format!("stray: a message on {topic} reached a client that was owed none"))
    }
}

impl Delivery<'_> {
    #[cold]
    pub fn corrupt(&self, part: &str) -> String {
        let (bytes, topic) = (self.payload.len(), self.quoted_topic());
        format!("corrupt: the {part} of a message of {bytes} bytes on {topic} is not what was sent")
    }

    pub fn quoted_topic(&self) -> String {
        format!("{:?}", String::from_utf8_lossy(self.topic))
    }
}
