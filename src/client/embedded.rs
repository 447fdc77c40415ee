//! The embedding program as a client of its own broker. It speaks MQTT 5 over a socket pair, so it
//! has the order, the back-pressure and the durability of any other client.

use super::properties::{deadline_ms, seconds_left};
use crate::codec::{
    AckKind, Encoder, Frame, OutPublish, Packet, PacketId, QoS, ReasonCode, Version, put_varint,
};
use crate::model::MessageRef;
use crate::reactor::{ReactorInput, ShardHandle};
use crate::topic::TopicFilter;
use crate::{Error, InvalidTopic, Message};
use std::fmt;
use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// A clean start, no keep-alive, and an id for the broker to assign.
const CONNECT: &[u8] = b"\x10\x0d\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x00";
const CONNACK: u8 = 0x20;
const SUBACK: u8 = 0x90;
const PINGREQ: &[u8] = b"\xc0\x00";
const PINGRESP: u8 = 0xd0;
const DISCONNECT: u8 = 0xe0;
const READ_BYTES: usize = 32 << 10;
/// How soon acknowledgements are sent again that the socket had no room for.
const ACK_RETRY: Duration = Duration::from_millis(2);

pub struct Embedded {
    stream: UnixStream,
    input: Vec<u8>,
    /// How much of `input` has been handled.
    handled: usize,
    /// Acknowledgements that the socket had no room for.
    acks: Vec<u8>,
}

/// Messages for the embedding program. Dropping it unsubscribes.
///
/// Those that it has not taken wait in a clean session's queue. If that overflows at QoS 1 or 2, the
/// subscription ends with [`Error::Refused`] and 0x97, so there is never a gap in what it has given.
pub struct Subscription {
    client: Embedded,
    /// The reason code that it was ended with, unless that was a shutdown.
    refusal: Option<u8>,
}

impl Embedded {
    pub fn connect(reactor: &ShardHandle) -> Result<Self, Error> {
        let (stream, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        reactor.send(ReactorInput::Embedded(theirs));
        let mut client = Self { stream, input: Vec::new(), handled: 0, acks: Vec::new() };
        client.send(CONNECT);
        client.await_code(CONNACK, 1).map(|()| client)
    }

    pub fn publish(&mut self, message: &Message) -> Result<(), Error> {
        let (view, encoder, mut out) = (message.0.view(), Encoder::new(Version::V5), Vec::new());
        let packet = OutPublish {
            topic: view.topic.as_bytes(),
            qos: view.qos,
            id: (view.qos > QoS::AtMostOnce).then_some(PacketId::MAX),
            retain: view.retain,
            expiry_s: seconds_left(&view).map(|seconds| seconds.max(1)),
            properties: view.properties,
            payload_bytes: view.payload.len(),
            ..OutPublish::default()
        };
        if !encoder.accepts(&packet) {
            return Err(Error::Refused(ReasonCode::PACKET_TOO_LARGE.value()));
        }
        encoder.publish(&mut out, &packet);
        out.extend_from_slice(view.payload);
        self.send(&out);
        match view.qos {
            // Nothing else would show whether the message was taken.
            QoS::AtMostOnce => {
                self.send(PINGREQ);
                self.await_code(PINGRESP, 0)
            }
            QoS::AtLeastOnce => self.await_code(AckKind::PubAck as u8, 2),
            QoS::ExactlyOnce => {
                self.await_code(AckKind::PubRec as u8, 2)?;
                self.ack(AckKind::PubRel, PacketId::MAX);
                self.await_code(AckKind::PubComp as u8, 2)
            }
        }
    }

    pub fn subscribe(mut self, filter: &str, qos: QoS) -> Result<Subscription, Error> {
        TopicFilter::new(filter).map_err(InvalidTopic)?;
        let mut out = vec![0x82];
        put_varint(&mut out, 6 + filter.len() as u64);
        out.extend([0, 1, 0].into_iter().chain((filter.len() as u16).to_be_bytes()));
        out.extend(filter.bytes().chain([qos as u8]));
        self.send(&out);
        self.await_code(SUBACK, usize::MAX).map(|()| Subscription { client: self, refusal: None })
    }

    fn ack(&mut self, kind: AckKind, id: PacketId) {
        Encoder::new(Version::V5).ack(&mut self.acks, kind, id, ReasonCode::SUCCESS);
        self.send_acks();
    }

    /// It never waits: the broker stops reading from a client that is behind with its own reading.
    fn send_acks(&mut self) {
        if self.acks.is_empty() {
            return;
        }
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        let sent = socket2::SockRef::from(&self.stream).send_with_flags(&self.acks, flags);
        self.acks.drain(..sent.unwrap_or(0));
    }

    /// A failure shows at the next read, with the broker's reason if it gave one.
    fn send(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match socket2::SockRef::from(&self.stream).send_with_flags(bytes, libc::MSG_NOSIGNAL) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => break,
            }
        }
    }

    /// Reads the answer that starts with `first`. Its reason code is at `at`, or at its end.
    fn await_code(&mut self, first: u8, at: usize) -> Result<(), Error> {
        let frame =
            self.next_frame(None)?.filter(|frame| frame.first == first).ok_or(Error::Stopped)?;
        match if at == usize::MAX { frame.body.last() } else { frame.body.get(at) } {
            Some(&code @ 0x80..) => Err(refusal(code)),
            _ => Ok(()),
        }
    }

    /// `None` if the deadline passes.
    fn next_frame(&mut self, deadline: Option<Instant>) -> Result<Option<Frame<'_>>, Error> {
        while matches!(Frame::split(&self.input[self.handled..], u32::MAX), Ok(None)) {
            self.input.drain(..std::mem::take(&mut self.handled));
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            self.send_acks();
            let wait = left.into_iter().chain((!self.acks.is_empty()).then_some(ACK_RETRY)).min();
            self.stream.set_read_timeout(wait.map(|wait| wait.max(Duration::from_micros(1))))?;
            let mut buffer = [0; READ_BYTES];
            match self.stream.read(&mut buffer).map_err(|error| error.kind()) {
                Ok(count @ 1..) => self.input.extend_from_slice(&buffer[..count]),
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) if wait != left => {}
                Err(ErrorKind::WouldBlock) => return Ok(None),
                _ => return Err(Error::Stopped),
            }
        }
        let frame = Frame::split(&self.input[self.handled..], u32::MAX)
            .ok()
            .flatten()
            .ok_or(Error::Stopped)?;
        self.handled += frame.size;
        if frame.first == DISCONNECT {
            return Err(refusal(frame.body.first().copied().unwrap_or(0)));
        }
        Ok(Some(frame))
    }
}

fn refusal(code: u8) -> Error {
    let stopping = [ReasonCode::SERVER_SHUTTING_DOWN, ReasonCode::SERVER_UNAVAILABLE];
    if stopping.iter().any(|stopping| stopping.value() == code) {
        Error::Stopped
    } else {
        Error::Refused(code)
    }
}

impl Subscription {
    /// The next message, or `None` if none comes in time. Once the subscription has ended, every
    /// call gives the reason.
    pub fn receive_timeout(&mut self, timeout: Duration) -> Result<Option<Message>, Error> {
        self.receive_by(Instant::now().checked_add(timeout))
    }

    /// Waits for the next message. Once the subscription has ended, every call gives the reason.
    pub fn receive(&mut self) -> Result<Message, Error> {
        self.receive_by(None)?.ok_or(Error::Stopped)
    }

    fn receive_by(&mut self, deadline: Option<Instant>) -> Result<Option<Message>, Error> {
        if let Some(code) = self.refusal {
            return Err(Error::Refused(code));
        }
        let received = self.read_message(deadline);
        if let Err(Error::Refused(code)) = received {
            self.refusal = Some(code);
        }
        received
    }

    fn read_message(&mut self, deadline: Option<Instant>) -> Result<Option<Message>, Error> {
        loop {
            let Some(frame) = self.client.next_frame(deadline)? else { return Ok(None) };
            match Packet::decode(frame, Version::V5) {
                Ok(Packet::Publish(publish)) => {
                    let (topic, mut scratch) = (publish.topic.ok_or(Error::Stopped)?, Vec::new());
                    let properties = publish.properties.forwarded(&mut scratch);
                    let plain = MessageRef::new(topic, publish.payload, publish.qos);
                    let lifetime =
                        publish.properties.expiry_s.map(|s| Duration::from_secs(s.into()));
                    let expires_at_ms = lifetime.map(deadline_ms);
                    let retain = publish.retain;
                    let message =
                        MessageRef { retain, expires_at_ms, properties, ..plain }.to_message();
                    let kind = if publish.qos == QoS::ExactlyOnce {
                        AckKind::PubRec
                    } else {
                        AckKind::PubAck
                    };
                    if let Some(id) = publish.id {
                        self.client.ack(kind, id);
                    }
                    return Ok(Some(Message(message)));
                }
                Ok(Packet::Ack(release)) => self.client.ack(AckKind::PubComp, release.id),
                _ => return Err(Error::Stopped),
            }
        }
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
