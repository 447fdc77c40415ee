//! What a heavy client does.

use crate::bench::target::ConnectParams;
use crate::codec::QoS;

/// The life of one connection.
pub struct Script {
    pub connect: ConnectParams,
    /// Each action is built when it is due, so a long script takes neither memory nor a long step.
    pub actions: Box<dyn Iterator<Item = Action>>,
}

pub enum Action {
    Subscribe {
        filters: Vec<String>,
        qos: QoS,
    },
    /// Publishes at QoS 1. The payload shrinks to fit the broker's Maximum Packet Size.
    Publish {
        topic: String,
        payload_bytes: usize,
        retain: bool,
    },
    /// Sends all of a PUBLISH but its last byte. Nothing can follow it.
    PublishPartly {
        topic: String,
        payload_bytes: usize,
    },
    /// Waits until this many messages have arrived in all. None is ever acknowledged.
    AwaitDeliveries(u64),
    /// Waits for all replies, and then never reads again.
    StopReading,
    /// Waits for all replies, and closes the socket without DISCONNECT.
    HangUp,
    /// Waits for all replies, sends DISCONNECT, and waits until the broker closes the socket.
    Disconnect,
}

impl Script {
    /// Returns a script whose client stays connected, unless its last action ends the connection.
    pub fn new(
        connect: ConnectParams,
        actions: impl IntoIterator<Item = Action> + 'static,
    ) -> Self {
        Self { connect, actions: Box::new(actions.into_iter()) }
    }
}
