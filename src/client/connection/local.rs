use super::{ConnectionError, Negotiated, PacketStream, Wait};
use crate::codec::{AckKind, Connect, PacketId, ReasonCode, RetainHandling, ServerPacket};
use crate::codec::{SubscriptionOptions, Version};
use crate::reactor::{ReactorInput, ShardHandle};
use mio::net::UnixStream;
use std::time::{Duration, Instant};

/// A connection to the broker of this process: MQTT 5 over a socket pair, exempt from login and
/// access rules. The embedding program, the admin port and the connectors all use it.
///
/// It has the order, the back-pressure and the durability of any other client.
pub struct LocalConnection {
    pub stream: PacketStream<UnixStream>,
    pub negotiated: Negotiated,
    reply_timeout: Option<Duration>,
}

impl LocalConnection {
    /// Connects, and waits for CONNACK. `reply_timeout` limits that wait and each later one for a reply.
    pub fn open(
        shard: &ShardHandle,
        connect: &Connect,
        reply_timeout: Option<Duration>,
        waiter: &mut impl Wait,
    ) -> Result<Self, ConnectionError> {
        let (client_end, broker_end) = UnixStream::pair()?;
        shard.send(ReactorInput::Embedded(broker_end.into()));
        let mut stream = PacketStream::new(client_end, None, waiter)?;
        let deadline = reply_timeout.map(|timeout| Instant::now() + timeout);
        let negotiated = Negotiated::handshake(&mut stream, connect, deadline, waiter)?;
        Ok(Self { stream, negotiated, reply_timeout })
    }

    /// Subscribes, and returns the first filter that the broker refuses, if there is one.
    pub fn subscribe<'a>(
        &mut self,
        filters: &[(&'a str, SubscriptionOptions, RetainHandling)],
        waiter: &mut impl Wait,
    ) -> Result<Option<(&'a str, ReasonCode)>, ConnectionError> {
        if filters.is_empty() {
            return Ok(None);
        }
        self.negotiated.encoder.subscribe(&mut self.stream.output, PacketId::MAX, filters);
        self.await_reply(waiter, |packet| {
            let ServerPacket::SubAck(_, codes) = packet else { return None };
            let mut results =
                filters.iter().zip(codes).map(|(&(filter, ..), &code)| (filter, ReasonCode(code)));
            Some(results.find(|(_, code)| code.is_error()))
        })
    }

    pub fn unsubscribe(
        &mut self,
        filters: &[&str],
        waiter: &mut impl Wait,
    ) -> Result<(), ConnectionError> {
        if filters.is_empty() {
            return Ok(());
        }
        self.negotiated.encoder.unsubscribe(&mut self.stream.output, PacketId::MAX, filters);
        self.await_reply(waiter, |packet| {
            matches!(packet, ServerPacket::UnsubAck(..)).then_some(())
        })
    }

    /// Queues an acknowledgement for the next write.
    pub fn ack(&mut self, kind: AckKind, id: PacketId) {
        self.negotiated.encoder.ack(&mut self.stream.output, kind, id, ReasonCode::SUCCESS);
    }

    /// Reads packets until `select` returns a value. Messages among the others stay unacknowledged,
    /// so a persistent session gets them again.
    pub fn await_reply<T>(
        &mut self,
        waiter: &mut impl Wait,
        mut select: impl FnMut(ServerPacket) -> Option<T>,
    ) -> Result<T, ConnectionError> {
        let deadline = self.reply_deadline();
        loop {
            if let Some(reply) = self.next_packet(deadline, waiter, &mut select)? {
                return Ok(reply);
            }
        }
    }

    /// Writes what is queued, waits for one packet, and passes it to `handle`. DISCONNECT is an error.
    pub fn next_packet<T>(
        &mut self,
        deadline: Option<Instant>,
        waiter: &mut impl Wait,
        handle: impl FnOnce(ServerPacket) -> T,
    ) -> Result<T, ConnectionError> {
        let frame = self.stream.await_frame(deadline, waiter)?;
        let size = frame.size;
        let result = match ServerPacket::decode(frame, Version::V5)? {
            ServerPacket::Disconnect(code, reason) => {
                Err(ConnectionError::disconnected(code, reason))
            }
            packet => Ok(handle(packet)),
        };
        self.stream.input.consume(size);
        result
    }

    /// Returns when the reply to a request that is sent now is overdue.
    pub fn reply_deadline(&self) -> Option<Instant> {
        self.reply_timeout.map(|timeout| Instant::now() + timeout)
    }
}
