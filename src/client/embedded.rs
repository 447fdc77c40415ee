//! Publishes and subscribes for the embedding program and the admin port.

use super::connection::{Blocking, ConnectionError, LocalConnection};
use super::packets;
use crate::codec::{AckKind, Connect, Encoder, PacketId, QoS, ReasonCode, RetainHandling};
use crate::codec::{ServerPacket, SubscriptionOptions, Version};
use crate::model::MessageBuf;
use crate::reactor::ShardHandle;
use crate::topic::TopicFilter;
use crate::{Error, InvalidTopic, Message};
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

/// A [`LocalConnection`] with a clean session, whose calls block until the broker has answered.
pub struct Embedded {
    connection: LocalConnection,
}

/// A subscription of the embedding program. Dropping it unsubscribes.
///
/// Messages wait in a clean session's queue until they are received. If that queue overflows at QoS
/// 1 or 2, the subscription ends with [`Error::Refused`] and 0x97, so it never skips a message.
pub struct Subscription {
    client: Embedded,
    /// The reason code that it was ended with, unless that was a shutdown.
    refusal: Option<u8>,
}

// The connection's TLS layers and stored I/O error hold trait objects, which rule out the automatic
// implementations. A local connection has no layers, and the error is only ever returned.
impl UnwindSafe for Subscription {}
impl RefUnwindSafe for Subscription {}

// These traits are part of the public API, and a private field can remove one unnoticed.
const _: () = {
    const fn assert_auto_traits<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    assert_auto_traits::<Subscription>();
};

impl Embedded {
    pub fn connect(shard: &ShardHandle) -> Result<Self, Error> {
        let connect = Connect::new(Version::V5, "");
        let connection = LocalConnection::open(shard, &connect, None, &mut Blocking);
        Ok(Self { connection: connection.map_err(library_error)? })
    }

    /// Returns when the broker has taken the message.
    pub fn publish(&mut self, message: &Message) -> Result<(), Error> {
        let message = message.0.view();
        let packet = packets::to_publish(&message, PacketId::MAX);
        // The broker enforces its own size limit, which a reload may have changed since CONNACK.
        let encoder = Encoder::new(Version::V5);
        if !encoder.accepts(&packet) {
            return Err(Error::Refused(ReasonCode::PACKET_TOO_LARGE.value()));
        }
        let out = &mut self.connection.stream.output;
        encoder.publish(out, &packet);
        out.extend_from_slice(message.payload);
        if message.qos == QoS::AtMostOnce {
            // Only the PINGRESP shows that the message was taken.
            encoder.pingreq(out);
        }
        self.await_acknowledgement()?;
        if message.qos == QoS::ExactlyOnce {
            self.connection.ack(AckKind::PubRel, PacketId::MAX);
            self.await_acknowledgement()?;
        }
        Ok(())
    }

    pub fn subscribe(mut self, filter: &str, qos: QoS) -> Result<Subscription, Error> {
        TopicFilter::new(filter).map_err(InvalidTopic)?;
        let options = SubscriptionOptions { qos, ..SubscriptionOptions::default() };
        let filters = [(filter, options, RetainHandling::Always)];
        match self.connection.subscribe(&filters, &mut Blocking).map_err(library_error)? {
            Some((_, code)) => Err(refusal(code)),
            None => Ok(Subscription { client: self, refusal: None }),
        }
    }

    fn await_acknowledgement(&mut self) -> Result<(), Error> {
        let code = self.connection.await_reply(&mut Blocking, |packet| match packet {
            ServerPacket::Ack(ack) => Some(ack.code),
            ServerPacket::PingResp => Some(ReasonCode::SUCCESS),
            _ => None,
        });
        let code = code.map_err(library_error)?;
        if code.is_error() { Err(refusal(code)) } else { Ok(()) }
    }

    /// Waits for the next message, and acknowledges it.
    fn next_message(&mut self, deadline: Option<Instant>) -> Result<MessageBuf, ConnectionError> {
        loop {
            let (message, ack) =
                self.connection.next_packet(deadline, &mut Blocking, |packet| match packet {
                    ServerPacket::Publish(publish) => {
                        let is_qos_2 = publish.qos == QoS::ExactlyOnce;
                        let kind = if is_qos_2 { AckKind::PubRec } else { AckKind::PubAck };
                        (Some(packets::to_message(&publish)), publish.id.map(|id| (kind, id)))
                    }
                    ServerPacket::Ack(release) => (None, Some((AckKind::PubComp, release.id))),
                    _ => (None, None),
                })?;
            if let Some((kind, id)) = ack {
                self.connection.ack(kind, id);
                self.connection.stream.write();
            }
            if let Some(message) = message {
                return message;
            }
        }
    }
}

fn library_error(error: ConnectionError) -> Error {
    match error {
        ConnectionError::Refused(code, _) | ConnectionError::Disconnected(code, _) => refusal(code),
        ConnectionError::Io(error) => Error::System(error),
        _ => Error::Stopped,
    }
}

fn refusal(code: ReasonCode) -> Error {
    match code {
        ReasonCode::SERVER_SHUTTING_DOWN | ReasonCode::SERVER_UNAVAILABLE => Error::Stopped,
        code => Error::Refused(code.value()),
    }
}

impl Subscription {
    /// Returns the next message, or `None` if none comes in time. Once the subscription has ended,
    /// every call returns the reason.
    pub fn receive_timeout(&mut self, timeout: Duration) -> Result<Option<Message>, Error> {
        self.receive_by(Instant::now().checked_add(timeout))
    }

    /// Waits for the next message. Once the subscription has ended, every call returns the reason.
    pub fn receive(&mut self) -> Result<Message, Error> {
        self.receive_by(None)?.ok_or(Error::Stopped)
    }

    fn receive_by(&mut self, deadline: Option<Instant>) -> Result<Option<Message>, Error> {
        if let Some(code) = self.refusal {
            return Err(Error::Refused(code));
        }
        let error = match self.client.next_message(deadline) {
            Ok(message) => return Ok(Some(Message(message))),
            Err(ConnectionError::TimedOut) => return Ok(None),
            Err(error) => library_error(error),
        };
        if let Error::Refused(code) = error {
            self.refusal = Some(code);
        }
        Err(error)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// Waits for each message, and ends with the subscription. [`Subscription::receive`] then says why.
impl Iterator for Subscription {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let received = self.receive();
        if let Err(error @ Error::Refused(_)) = &received {
            log::warn!("a subscription of the embedding program has ended: {error}");
        }
        received.ok()
    }
}
